"""What conversion adds to the recorded results that tests/fixtures/test_format_1.py compares."""

import json
import pickle
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from bayes_m2tv import load, task_kernel
from bayes_m2tv.serialization.checkpoints import read_checkpoint

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "format_1"
PREDICT = """
import pickle, sys, bayes_m2tv, pandas
rows = pandas.read_json("rows.json")
with open("model.pickle", "rb") as file:
    unpickled = pickle.load(file).predict_proba(rows)
assert (unpickled == bayes_m2tv.load(sys.argv[1]).predict_proba(rows)).all()
assert not {"jax", "arviz"} & sys.modules.keys()
"""


def load_fixture(name):
    return load(FIXTURE_DIRECTORY / f"{name}.m2tv")


def test_beta_reproduces_stored_kernel():
    """Where no loading is 0, K's diagonal is that of [β(Δ + I/σ²)]⁻¹."""
    model = load_fixture("blocks_regression")
    draws, adjacency = model.fit_.posterior.flat, model.get_task_adjacency()
    indices = np.flatnonzero(draws["loadings"].all(1))
    assert len(indices)
    for index in indices:
        expected = task_kernel(adjacency, draws["beta"][index], draws["sigma2"][index, 0]).diagonal()
        actual = draws["task_own"][index] ** 2 + (draws["task_shared"][index] ** 2).sum(1)
        np.testing.assert_allclose(actual, expected, rtol=1e-4)


def test_paper_parameters_equal_stored_draws():
    model = load_fixture("blocks_regression")
    quantities = set(model.diagnostics().index.unique("quantity"))
    assert {"beta", "sigma2", "task_kernel", "view_covariance", "spike"} <= quantities
    assert not {"alpha", "pi"} & quantities
    block = model.fit_.posterior.flat["view_covariance"][:, 0, 1]
    row = model.get_view_dependence().loc["a", "b"]
    np.testing.assert_allclose(row[["spike_probability", "strength"]], [np.mean(block == 0), block.mean()], rtol=1e-5)


def test_each_class_has_its_own_kernel():
    kernel = load_fixture("three_classes").get_task_kernel()
    assert kernel.index.unique("class").tolist() == ["5", "10", "20"]
    assert not np.allclose(kernel.loc["5"], kernel.loc["10"])


@pytest.mark.parametrize("name", ["wide_regression", "kronecker_outcomes", "text", "three_classes"])
def test_workflow_needs_only_stored_draws(name):
    model = load_fixture(name)
    data, label_count = model.to_arviz(), len(model.fit_.labelled_rows)
    (log_likelihood,) = data["log_likelihood"].data_vars.values()
    assert log_likelihood.shape[2:] == (label_count,)
    assert np.isfinite(log_likelihood).all()
    assert model.check_fit()["rows"].max() <= label_count
    assert model.family_ in model.summary() or model.fit_.family_reason in model.summary()


def test_checkpoint_is_recognised_and_not_resumed(tmp_path):
    path = tmp_path / "fit.checkpoint"
    tree = {"dict": [["checkpoint", "fit"], ["digest", None]]}
    with zipfile.ZipFile(path, "w") as saved:
        saved.writestr("manifest.json", json.dumps({"format": "bayes-m2tv", "version": 1, "tree": tree}))
    assert read_checkpoint(path, "digest") is None
    with pytest.raises(ValueError, match="is a checkpoint, not a model"):
        load(path)


def test_new_process_predicts_from_pickle_and_file_without_jax(tmp_path):
    record = json.loads((FIXTURE_DIRECTORY / "text.json").read_text())
    pd.DataFrame(record["predictions"]["new_task"]["rows"]).to_json(tmp_path / "rows.json")
    (tmp_path / "model.pickle").write_bytes(pickle.dumps(load_fixture("text")))
    subprocess.run(
        [sys.executable, "-c", PREDICT, FIXTURE_DIRECTORY / "text.m2tv"], cwd=tmp_path, check=True, timeout=300
    )
