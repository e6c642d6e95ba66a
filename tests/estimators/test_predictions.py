"""Accuracy of predictions, their labels and units, and their invariance to the encoding of the data."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_wine
from sklearn.metrics import get_scorer

from bayes_m2tv import M2TVClassifier
from tests.estimators.studies import (
    ENGINES,
    IGNORE_CONVERGENCE_WARNINGS,
    KINDS,
    NOISE,
    compute_rms,
    convert_to_outcome,
    fit_estimator,
    get_cached_fit,
    predict_interval_width,
    predict_mean,
    simulate_study,
)

pytestmark = pytest.mark.filterwarnings(IGNORE_CONVERGENCE_WARNINGS)


@pytest.mark.slow
@pytest.mark.parametrize("inference", ENGINES)
def test_regression_rmse_and_interval_coverage(inference):
    model, data = get_cached_fit("regression", inference), simulate_study("regression")
    X, truth = data.X[~data.labelled], data.truth[~data.labelled]
    table = model.predict_table(X)
    assert table.index.equals(X.index)
    assert compute_rms(table["mean"] - truth) < 1.35 * NOISE
    assert 0.8 < ((table["lower"] < truth) & (truth < table["upper"])).mean() < 0.98
    np.testing.assert_allclose(model.predict_draws(X, of="mean").mean(("chain", "draw")), table["mean"], atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_predict_interval_is_independent_of_batch(kind):
    model, X = get_cached_fit(kind), simulate_study(kind).X
    np.testing.assert_allclose(model.predict_interval(X[::-7]), model.predict_interval(X)[::-7], atol=1e-6)


@pytest.mark.usefixtures("fake_engine")
@pytest.mark.parametrize("labels", [("no", "yes"), (False, True), (-1, 1), (1.0, 2.0), "categorical"])
def test_label_type_preserves_probabilities_and_round_trips(labels):
    data, categorical = simulate_study("probit"), labels == "categorical"
    labels = ("no", "yes") if categorical else labels
    y = [None if np.isnan(code) else labels[int(code)] for code in data.y]
    model = fit_estimator("probit", y=pd.Categorical(y) if categorical else y)
    expected = fit_estimator("probit").predict_proba(data.X)
    np.testing.assert_array_equal(model.predict_proba(data.X), expected)
    predictions = model.predict(data.X).tolist()
    assert predictions == [labels[code] for code in expected.argmax(1)]
    assert type(predictions[0]) is type(labels[0])


@cache
def get_cached_reference_fit(kind):
    return fit_estimator(kind, draws=2400)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("change", ["row order", "task names", "units"])
def test_predictions_are_invariant_to_row_order_task_names_and_units(kind, change):
    data = simulate_study(kind)
    X, rows, scale, shift = data.X, np.arange(300), 1.0, 0.0
    if change == "row order":
        rows = np.random.default_rng(0).permutation(300)
    elif change == "task names":
        X = X.assign(site=X["site"].map({"east": 30, "north": 10, "west": 20}))
    else:
        X = X.assign(a1=X["a1"] * 1e6 + 3e7, b2=X["b2"] * 1e-5 - 2)
        scale, shift = (1e4, -5e5) if kind == "regression" else (1.0, 0.0)
    changed = fit_estimator(kind, X.iloc[rows], data.y[rows] * scale + shift, draws=2400, random_state=1)
    reference = get_cached_reference_fit(kind)
    sd = reference.predict_draws(data.X, of="mean").std(("chain", "draw")).to_numpy()
    # With 300 effective draws each, two means differ by 0.08 posterior standard deviations.
    assert compute_rms(
        (predict_mean(changed, X) - shift) / scale - predict_mean(reference, data.X)
    ) < 0.1 * compute_rms(sd)
    assert predict_interval_width(changed, X).mean() / scale == pytest.approx(
        predict_interval_width(reference, data.X).mean(), rel=0.08
    )


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.filterwarnings("ignore:.*exact copies")
@pytest.mark.parametrize("repeated", ["columns", "some rows", "every row"])
def test_duplicates_give_finite_intervals_and_correlated_predictions(kind, repeated):
    # Of 13 labels in a task, 3 become duplicates, which leaves the shape of the other studies.
    data = simulate_study(kind, labels=13 if repeated == "some rows" else 10)
    X, rows = data.X, np.arange(300)
    if repeated == "columns":
        X = X.assign(b2=X["a1"])
    elif repeated == "some rows":
        rows -= rows % 5 == 1
    else:
        rows = np.tile(rows, 2)
    model = fit_estimator(kind, X.iloc[rows].reset_index(drop=True), data.y[rows])
    assert np.isfinite(model.predict_interval(X)).all()
    assert np.corrcoef(predict_mean(model, X), data.eta)[0, 1] > 0.8


@pytest.mark.slow
@pytest.mark.parametrize("inference", ENGINES)
def test_separable_classes_have_probabilities_strictly_between_0_and_1(inference):
    data = simulate_study("probit")
    truth = convert_to_outcome("probit", data.X["a1"].to_numpy())
    X = data.X.assign(a1=data.X["a1"] + 4 * truth)
    model = fit_estimator("probit", X, np.where(data.labelled, truth, np.nan), inference=inference)
    probability = predict_mean(model, X)
    assert ((probability > 0) & (probability < 1)).all()
    assert model.score(X, truth) > 0.98


@pytest.mark.slow
@pytest.mark.parametrize("inference", ENGINES)
@pytest.mark.parametrize("outcome", ["zero", "constant", "noise-free"])
def test_noise_free_outcome_is_predicted_exactly(outcome, inference):
    data = simulate_study("regression")
    exact = {"zero": 0.0, "constant": 7.5, "noise-free": data.X["a1"] - 2 * data.X["b1"]}[outcome] + np.zeros(300)
    model = fit_estimator("regression", y=np.where(data.labelled, exact, np.nan), inference=inference)
    np.testing.assert_allclose(model.predict(data.X), exact, atol=0.02)
    assert np.diff(model.predict_interval(data.X)).max() < 0.2


@pytest.mark.usefixtures("fake_engine")
def test_three_classes_have_consistent_probabilities_intervals_and_draws():
    X, codes = load_wine(return_X_y=True, as_frame=True)
    truth, labelled = codes.map(dict(enumerate(["barolo", "grignolino", "barbera"]))), X.index % 4 == 0
    model = M2TVClassifier(chains=2, draws=150, n_jobs=1, random_state=0)
    model.fit(X, truth.where(labelled))
    assert model.score(X[~labelled], truth[~labelled]) > 0.9
    probabilities, intervals, draws = model.predict_proba(X), model.predict_interval(X), model.predict_draws(X)
    np.testing.assert_allclose(probabilities.sum(1), 1)
    np.testing.assert_allclose(draws.sum("class"), 1)
    np.testing.assert_allclose(intervals, np.moveaxis(np.quantile(draws, [0.05, 0.95], axis=(0, 1)), 0, -1))
    np.testing.assert_array_equal(model.predict_table(X)["upper(barolo)"], intervals[:, 1, 1])
    assert set(np.unique(model.predict_draws(X, of="outcome"))) == set(truth)


@pytest.mark.usefixtures("fake_engine")
@pytest.mark.parametrize("labels", [["low", "medium", "high"], [30, 20, 100], ["5", "10", "20"]], ids=str)
def test_ordinal_classes_are_fitted_by_rank_and_reported_in_sorted_order(labels):
    data = simulate_study("regression")
    ranks = np.digitize(data.truth, [-0.5, 0.5])
    y, is_numerals = np.array(labels)[ranks], labels[0] == "5"
    ordinal = y if is_numerals else pd.Categorical(y, labels, ordered=True)
    model = fit_estimator("probit", y=ordinal, family="ordinal" if is_numerals else "auto")
    by_rank, order = fit_estimator("probit", y=ranks, family="ordinal"), np.argsort(labels)
    assert model.classes_.tolist() == model.predict_draws(data.X)["class"].values.tolist() == sorted(labels)
    np.testing.assert_allclose(model.predict_proba(data.X), by_rank.predict_proba(data.X)[:, order])
    np.testing.assert_allclose(model.predict_interval(data.X), by_rank.predict_interval(data.X)[:, order])
    np.testing.assert_array_equal(model.predict(data.X), np.array(labels)[by_rank.predict(data.X)])
    np.testing.assert_allclose(model.predict_table(data.X)[f"P({labels[2]})"], by_rank.predict_proba(data.X)[:, 2])
    assert model.score(data.X, y) == by_rank.score(data.X, ranks)
    for scorer in map(get_scorer, ["neg_log_loss", "roc_auc_ovr"]):
        assert scorer(model, data.X, y) == pytest.approx(scorer(by_rank, data.X, ranks))


def test_ordinal_family_rejects_unordered_strings():
    with pytest.raises(ValueError, match=r"needs classes with an order; got 'high'.*ordered=True"):
        fit_estimator("probit", y=np.resize(["low", "medium", "high"], 300), family="ordinal")


@pytest.mark.usefixtures("fake_engine")
@pytest.mark.parametrize("shortest_time", [0.0, 1.0])
def test_survival_mean_is_restricted_to_longest_follow_up(shortest_time):
    data = simulate_study("regression")
    times = np.r_[shortest_time, 100 * np.exp(2 * data.truth[1:])]
    X = data.X.assign(died=times < 200)
    model = fit_estimator("regression", X, times.clip(max=200), event_column="died", draws=2000)
    expected = model.predict_draws(X[:20]).clip(max=200)
    error = abs(model.predict_draws(X[:20], of="mean").mean(("chain", "draw")) - expected.mean(("chain", "draw")))
    assert (error < 4 * expected.std(("chain", "draw")) / np.sqrt(4000) + 0.05).all()


@pytest.mark.usefixtures("fake_engine")
@pytest.mark.parametrize(
    ("keywords", "message"), [({"level": 90}, "level"), ({"level": None}, "level"), ({"of": "median"}, "of must be")]
)
def test_predict_interval_rejects_invalid_arguments(keywords, message):
    with pytest.raises(ValueError, match=message):
        fit_estimator("regression").predict_interval(simulate_study("regression").X, **keywords)
