"""The demo and the tutorial script."""

import re
import runpy
from pathlib import Path

import pytest
from click.testing import CliRunner

from bayes_m2tv.cli import main

pytestmark = pytest.mark.slow


@pytest.mark.unoptimized
def test_the_demo_prints_scores_intervals_and_convergence():
    result = CliRunner().invoke(main, "demo", catch_exceptions=False)
    assert (result.exit_code, result.stderr) == (0, "")
    rows, model, pooled, alone, coverage = map(float, re.search(r"overall(.*)%", result.stdout)[1].split())
    assert rows == 442 - 60
    assert model < min(1.1 * pooled, alone)
    assert 80 <= coverage <= 97
    intervals = re.findall(r"(-?\d+) +(-?\d+) +(-?\d+)$", result.stdout, re.MULTILINE)
    assert [int(lower) < int(mean) < int(upper) for mean, lower, upper in intervals] == [True] * 5
    assert "Converged" in result.stdout


def test_the_heart_example_errs_on_under_23_percent(data_directory, capsys):
    runpy.run_path(str(Path(__file__).parents[1] / "examples" / "heart.py"))
    assert float(re.search(r"error on 720 patients: (.*)", capsys.readouterr().out)[1]) < 0.23
