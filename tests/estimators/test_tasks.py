"""Tasks that are new, have few labels, lack a view, or differ from the others."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

from bayes_m2tv import M2TVClassifier, Prior
from tests.estimators.studies import (
    COLUMNS,
    ENGINES,
    KINDS,
    NOISE,
    SITES,
    WEIGHTS,
    compute_rms,
    convert_to_outcome,
    fit_estimator,
    get_cached_fit,
    predict_interval_width,
    predict_mean,
    simulate_documents,
    simulate_study,
)


def is_correlated(prediction, eta):
    return np.corrcoef(prediction, eta)[0, 1] > 0.8


@pytest.mark.slow
@pytest.mark.parametrize("inference", ENGINES)
@pytest.mark.parametrize("kind", KINDS)
def test_new_task_warns_and_has_wider_intervals(kind, inference):
    data = simulate_study(kind)
    model, known = get_cached_fit(kind, inference), data.X[:100]
    with pytest.warns(UserWarning, match="New task 'south'"):
        mean, width = (f(model, known.assign(site="south")) for f in (predict_mean, predict_interval_width))
    # A probit mean is a probability, so it is compared with eta on the link scale.
    assert is_correlated(special.ndtri(mean) if kind == "probit" else mean, data.eta[:100])
    assert width.mean() > 1.1 * predict_interval_width(model, known).mean()


@pytest.mark.usefixtures("fake_engine")
@pytest.mark.filterwarnings("ignore:New task")
@pytest.mark.parametrize("is_in_training", [True, False], ids=["without labels", "new"])
def test_word_clusters_transfer_to_unlabelled_task(is_in_training):
    (words, topic), task = simulate_documents(600, 600), np.arange(600) % 3
    y, training_rows = np.where((np.arange(600) < 60) & (task < 2), topic, np.nan), is_in_training | (task < 2)
    # The linear terms have negligible prior variance, so only the cluster term transfers between tasks.
    prior = Prior(word_amplitude=1e-3, clusters=1e4, ridge=1e-3)
    model = M2TVClassifier(prior=prior, chains=1, draws=200, rank=4, random_state=0)
    model.fit(words[training_rows], y[training_rows], task=task[training_rows])
    assert model.score(words[task == 2], topic[task == 2], task=2) > 0.95


@pytest.mark.usefixtures("fake_engine")
@pytest.mark.filterwarnings("error")
def test_task_name_ignores_case_and_whitespace():
    model, rows = fit_estimator("probit"), simulate_study("probit").X[:100]
    np.testing.assert_array_equal(predict_mean(model, rows.assign(site="East ")), predict_mean(model, rows))


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("case", ["no labels", "one class", "one row"])
def test_task_with_few_labels_is_pooled_with_other_tasks(kind, case):
    data, training_rows = simulate_study(kind, labels=15), slice(0, 201 if case == "one row" else 300)
    y = data.y
    y[200:] = np.nan
    if case != "no labels":
        rows = [200] if case == "one row" else 200 + np.flatnonzero(data.truth[200:] > 0)[:3]
        y[rows] = data.truth[rows]
        # Always 30 labels, which is the shape of `simulate_study`.
        y[: len(rows)] = np.nan
    model = fit_estimator(kind, data.X[training_rows], y[training_rows])
    assert is_correlated(predict_mean(model, data.X[200:]), data.eta[200:])
    assert np.isfinite(model.predict_interval(data.X)).all()
    assert predict_interval_width(model, data.X[200:]).mean() > predict_interval_width(model, data.X[:200]).mean()
    assert "nan" not in model.summary().lower().split()


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.unoptimized
def test_rows_with_missing_view_use_remaining_views(kind):
    data = simulate_study(kind)
    X = data.X.copy()
    X.loc[200:, ["b1", "b2"]] = np.nan
    X.loc[5:14, ["a1", "a2"]] = np.nan
    model = fit_estimator(kind, X)
    assert is_correlated(predict_mean(model, X[200:]), X[200:][["a1", "a2"]] @ WEIGHTS[:2])
    assert is_correlated(predict_mean(model, X[15:200]), data.eta[15:200])
    assert np.isfinite(model.predict_interval(X)).all()


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("relation", ["opposed", "unrelated"])
def test_differing_task_causes_no_negative_transfer(kind, relation):
    def compute_other_tasks_error(data, last):
        y = data.y
        y[200:] = last
        rest = np.flatnonzero(~data.labelled[:200])
        return compute_rms(predict_mean(fit_estimator(kind, data.X, y), data.X.iloc[rest]) - data.truth[rest])

    errors = []
    for seed in range(3):
        data = simulate_study(kind, seed=seed)
        weights = -WEIGHTS if relation == "opposed" else np.array([0.5, 0.3, -1.0, 0.7])
        latent = data.X[200:][COLUMNS] @ weights + NOISE * np.random.default_rng(seed).standard_normal(100)
        differing = np.where(data.labelled[200:], convert_to_outcome(kind, latent), np.nan)
        errors.append([compute_other_tasks_error(data, differing), compute_other_tasks_error(data, np.nan)])
    with_task, without_task = np.mean(errors, 0)
    assert with_task < 1.1 * without_task


@pytest.mark.slow
def test_unlabelled_task_follows_task_graph_neighbour():
    data = simulate_study("regression")
    y = data.y * np.repeat([1, -1, np.nan], 100)

    def compute_slope(neighbour, order):
        graph = pd.DataFrame(0.0, SITES, SITES)
        graph.loc["west", neighbour] = graph.loc[neighbour, "west"] = 1
        model = fit_estimator("regression", y=y, task_graph=graph.iloc[order, order[::-1]])
        return np.polyfit(data.eta[200:], model.predict(data.X[200:]), 1)[0]

    assert compute_slope("east", [2, 0, 1]) > 0.4
    assert compute_slope("north", [0, 1, 2]) < -0.4
