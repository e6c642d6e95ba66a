"""The scripts in examples/. Those that fit share one shape of data, since each new shape compiles."""

import re
import runpy
import shlex
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"
BENCHMARKS = EXAMPLES / "benchmarks"
SHORT_RUN_ARGUMENTS = "--settings heart@50 --chains 2 --draws 40 --warmup 8"
PNG_SIGNATURE = b"\x89PNG"


@pytest.fixture
def run_benchmark(monkeypatch, tmp_path, capfd):
    """Runs a command line in this process and in an empty directory, and returns what it printed."""
    monkeypatch.syspath_prepend(BENCHMARKS)
    monkeypatch.chdir(tmp_path)

    def run_command_line(line):
        script, *arguments = shlex.split(line)
        monkeypatch.setattr(sys, "argv", [script, *arguments])
        runpy.run_path(str(BENCHMARKS / script), run_name="__main__")
        return capfd.readouterr().out

    return run_command_line


@pytest.fixture
def run_data_benchmark(data_directory, run_benchmark, monkeypatch):
    monkeypatch.setenv("BAYES_M2TV_DATA", str(data_directory))
    return run_benchmark


def parse_tables(text):
    """Each Markdown table, as text cells."""
    blocks = re.findall(r"(?:^\|.*\n)+", text, re.MULTILINE)
    rows = [[[cell.strip() for cell in line.split("|")[1:-1]] for line in block.splitlines()] for block in blocks]
    return [pd.DataFrame(body, columns=head) for head, _, *body in rows]


def parse_numbers(column):
    """The first number in each cell."""
    return column.str.extract(r"([-+]?[\d.]+)")[0].astype(float)


@pytest.mark.parametrize(
    "name", ["accuracy", "efficiency", "papers", "recovery", "scaling", "speed", "suggestions", "warm_start"]
)
def test_benchmark_imports_and_prints_help(run_benchmark, capfd, name):
    with pytest.raises(SystemExit, match="0"):
        run_benchmark(f"{name}.py --help")
    assert f"examples/benchmarks/{name}.py" in capfd.readouterr().out


@pytest.mark.slow
@pytest.mark.unoptimized
def test_accuracy_benchmark_reports_ablation(run_data_benchmark):
    (table,) = parse_tables(
        run_data_benchmark(f"accuracy.py {SHORT_RUN_ARGUMENTS} --splits 1 --ablations exchangeable-tasks")
    )
    assert table["variant"].tolist() == ["default", "exchangeable-tasks"]
    assert parse_numbers(table["error"]).between(0.1, 0.3).all()
    assert parse_numbers(table["change"])[1] == pytest.approx(parse_numbers(table["log-loss"]).diff()[1], abs=0.002)


@pytest.mark.slow
@pytest.mark.unoptimized
def test_warm_start_benchmark_writes_table_and_plot(run_data_benchmark):
    output = run_data_benchmark(f"warm_start.py {SHORT_RUN_ARGUMENTS} --seeds 1 --engines gibbs --curve-sweeps 0")
    (table,) = parse_tables(output)
    assert table["start"].tolist() == ["prior", "item2"]
    assert parse_numbers(table["score"]).between(0.7, 0.9).all()
    assert Path("warm-start.md").read_text() in output
    assert Path("warm-start.png").read_bytes().startswith(PNG_SIGNATURE)


@pytest.mark.slow
def test_papers_benchmark_writes_tables_and_plots(run_data_benchmark):
    output = run_data_benchmark("papers.py --quick --sizes 10 --jobs 1 --methods item2 baselines --b 0 1")
    errors, couplings = parse_tables(output)
    means = parse_numbers(errors.iloc[0, 2:])
    assert means["IteM²"] < means["per task"] < 0.5
    assert couplings["b = 1"].item() != couplings["b = 0"].item()
    for name in ("errors", "b"):
        assert Path(f"papers/{name}.md").read_text(encoding="utf-8") in output
        assert Path(f"papers/{name}.png").read_bytes().startswith(PNG_SIGNATURE)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["binary", "count", "number"])
def test_nuts_peer_adds_group_effects_to_eta(monkeypatch, kind):
    from numpyro import handlers

    monkeypatch.syspath_prepend(BENCHMARKS)
    build_model = runpy.run_path(str(BENCHMARKS / "nuts_peer.py"))["build_model"]
    x, codes, y = np.array([[-1.0], [1], [-1], [1]]), np.array([0, 0, 1, 1]), np.array([0, 1, 1, np.nan])
    model = build_model({"x": x}, codes, {"level": codes}, y, kind, np.array([3]))
    values = {"shared": [1.0, 2], "spread": [0.0, 0], "own": np.ones((2, 2)), "level": [0.0, 4], "level_spread": 0.5}
    values = {name: np.array(value) for name, value in (values | {"noise": 1.0, "concentration": 1.0}).items()}
    trace = handlers.trace(handlers.substitute(model, values)).get_trace()
    assert trace["eta"]["value"].tolist() == [5]
    assert trace["y"]["fn"].batch_shape == (3,)
