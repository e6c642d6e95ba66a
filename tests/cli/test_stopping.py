"""SIGINT and SIGKILL during `fit`, in a subprocess."""

import signal
import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner

import bayes_m2tv
from bayes_m2tv.cli import main
from bayes_m2tv.estimators import fitting
from tests.estimators.studies import simulate_study

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")]
STUDY = simulate_study("regression")
FIT = "fit t.csv --target y --task site --view a=a* --view b=b* --chains 2 --warmup 8 --draws 400 --no-smooth"
# The command, except that it signals itself after its first checkpoint with draws, so that no test depends on timing.
STOPPING_SCRIPT = """
import signal, sys
from bayes_m2tv.cli import main
from bayes_m2tv.estimators import fitting, sampling

number, write = int(sys.argv.pop(1)), fitting.write_checkpoint

def write_and_stop(path, digest, fit):
    write(path, digest, fit)
    if fit.posterior.draws:
        signal.raise_signal(number)

signal.signal(signal.SIGINT, signal.default_int_handler)
# A checkpoint is due after every round.
sampling._CHECKPOINT_SECONDS, sampling._MAX_CHECKPOINT_TIME_SHARE = 0.0, float("inf")
fitting.write_checkpoint = write_and_stop
main()
"""


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = STUDY.X.assign(y=STUDY.y)
    table.to_csv("t.csv", index=False)
    return table


def run_stopped_fit(signal_number):
    command = [sys.executable, "-c", STOPPING_SCRIPT, str(int(signal_number)), *FIT.split(), "--out", "m.m2tv"]
    return subprocess.run(command, capture_output=True, text=True, timeout=600)


def test_sigint_saves_partial_draws_and_exits_130(table):
    result = run_stopped_fit(signal.SIGINT)
    assert result.returncode == 130, result.stderr
    assert "stopped on Ctrl-C" in result.stderr
    model = bayes_m2tv.load("m.m2tv")
    assert model.interrupted_
    assert 0 < model.predict_draws(table).sizes["draw"] < 400
    assert np.corrcoef(model.predict(table), STUDY.eta)[0, 1] > 0.8


def test_killed_fit_keeps_existing_model_and_resumes_to_same_draws(table, tmp_path, monkeypatch):
    (tmp_path / "m.m2tv").write_text("earlier")
    assert run_stopped_fit(signal.SIGKILL).returncode == -signal.SIGKILL
    assert (tmp_path / "m.m2tv").read_text() == "earlier"
    assert CliRunner().invoke(main, f"{FIT} --out uninterrupted.m2tv").exit_code == 0
    monkeypatch.delattr(fitting, "start_chains")
    assert CliRunner().invoke(main, f"{FIT} --out m.m2tv", catch_exceptions=False).exit_code == 0
    np.testing.assert_array_equal(
        *(bayes_m2tv.load(name).predict_draws(table) for name in ("m.m2tv", "uninterrupted.m2tv"))
    )
    assert not (tmp_path / "m.m2tv.checkpoint").exists()
