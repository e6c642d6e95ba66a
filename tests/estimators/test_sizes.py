"""Large, sparse problems stay sparse, and their models small."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest

from bayes_m2tv import M2TVClassifier, M2TVRegressor
from bayes_m2tv.estimators import fitting
from bayes_m2tv.solvers import blocks, examples
from tests.estimators.studies import IGNORE_CONVERGENCE_WARNINGS, fit_estimator, simulate_documents

pytestmark = pytest.mark.filterwarnings(IGNORE_CONVERGENCE_WARNINGS)
SHORT_RUN_OPTIONS = {"chains": 1, "warmup": 10, "draws": 12, "n_jobs": 1, "random_state": 0}


def build_many_tasks():
    x = np.random.default_rng(0).standard_normal((20_000, 3))
    return x[:, :2], x @ [1, -1, 0.3], np.arange(20_000) % 2000, 4000


def build_many_levels():
    rng = np.random.default_rng(0)
    x, noise = rng.standard_normal((2, 60_000))
    table = pd.DataFrame({"x": x, "level": rng.permutation(np.repeat([f"l{n}" for n in range(20_000)], 3))})
    return table, x + 0.2 * noise, np.arange(60_000) % 2, 48


def build_many_columns():
    words, topic = simulate_documents(2000, 200_000)
    return words, topic, np.arange(2000) % 2, 48


def test_unsupported_size_raises_before_build_layout(monkeypatch):
    monkeypatch.setattr(fitting, "build_layout", None)
    monkeypatch.setattr(blocks, "_MAX_ARRAY_SIZE", 10)
    monkeypatch.setattr(examples, "_MAX_LABELS", 10)
    with pytest.raises(ValueError, match="No solver supports 30 labels in 3 tasks with 4 columns"):
        fit_estimator("regression", smooth=False)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("build_data", "dense_values"),
    [
        (build_many_tasks, 20_000 * 2000),
        (build_many_levels, 60_000 * 20_000 // 20),
        (build_many_columns, 2000 * 200_000 // 5),
    ],
)
@pytest.mark.unoptimized
def test_peak_memory_is_below_dense_matrix_size(build_data, dense_values):
    X, truth, task, labels = build_data()
    tracemalloc.start()
    try:
        model = M2TVRegressor(**SHORT_RUN_OPTIONS).fit(
            X, np.where(np.arange(len(task)) < labels, truth, np.nan), task=task
        )
        score = model.score(X, truth, task=task)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 * dense_values
    assert score > 0.5
    if build_data is build_many_levels:
        assert sum(view.width for view in model.schema_.views) > 20_000


@pytest.mark.slow
@pytest.mark.unoptimized
def test_4000_draws_of_15_tasks_by_50000_features_take_under_200_megabytes():
    (words, topic), row = simulate_documents(900, 50_000, 200), np.arange(900)
    model = M2TVClassifier(**SHORT_RUN_OPTIONS | {"draws": 32}).fit(
        words, np.where(row < 150, topic, np.nan), task=row % 15
    )
    model_bytes = len(pickle.dumps(model))
    draw_bytes = (len(pickle.dumps(model.extend(32))) - model_bytes) / 32
    assert draw_bytes > 0
    assert model_bytes + 3968 * draw_bytes < 200e6
