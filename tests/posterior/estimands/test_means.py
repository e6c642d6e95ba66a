"""Means, contrasts and survival curves against sums over `predict_draws`."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

from bayes_m2tv.posterior.estimands import means
from tests.posterior.estimands.prior_models import (
    DRAW_COUNT,
    FAMILIES,
    assert_summarizes,
    build_estimator,
    build_table,
    draw_means,
    get_estimator,
    get_panel_estimator,
)

pytestmark = pytest.mark.filterwarnings("ignore:New task")


def average_by(draws, groups, weights):
    """(*classes, groups, draws), with the groups sorted."""
    masks = [np.asarray(groups == group) for group in np.unique(groups)]
    return np.stack([np.average(draws[mask], 0, np.asarray(weights)[mask]) for mask in masks], -2)


@pytest.mark.parametrize("family", FAMILIES)
def test_weighted_means_match_predict_draws(family):
    model, X = get_estimator(family), build_table(50, seed=3)
    X.loc[:9, ["site", "ward"]] = "new"
    table = model.estimate_means(X, by="area", weights="years", level=0.8)
    assert table.index.names == ["class"] * (family in ("ordinal", "multinomial")) + ["area"]
    assert list(table) == ["mean", "lower", "upper"]
    assert_summarizes(table, average_by(draw_means(model, X), X["area"], X["years"]), 0.8)


@pytest.mark.parametrize("by", [None, "site", "Ward", "area", ["area", "site"]])
@pytest.mark.parametrize("family", ["count", "multinomial"])
def test_default_rows_are_the_labelled_rows(family, by):
    model = get_estimator(family)
    pd.testing.assert_frame_equal(model.estimate_means(by=by), model.estimate_means(build_table(), by=by))


def test_default_rows_have_frequency_weights_for_counts():
    X, y = build_table(), np.arange(90) % 4
    model = build_estimator(X[["dose"]], y, family="count", fit_arguments={"sample_weight": X["years"].to_numpy()})
    pd.testing.assert_frame_equal(model.estimate_means(), model.estimate_means(X, weights="years"))


def test_batch_size_does_not_change_the_result(monkeypatch):
    model, X = get_estimator("ordinal"), build_table(seed=4).assign(ward="new")
    expected = model.estimate_means(X, by=["site", "area"])
    monkeypatch.setattr(means, "_MAX_BATCH_ROWS", 7)
    monkeypatch.setattr(means, "_MAX_ACCUMULATOR_SIZE", 2 * 3 * DRAW_COUNT)
    pd.testing.assert_frame_equal(model.estimate_means(X, by=["site", "area"]), expected)


def test_range_is_read_as_row_values():
    model, X = get_estimator("ordinal"), build_table(seed=4)[:5]
    pd.testing.assert_frame_equal(model.estimate_means(X, by=range(5)), model.estimate_means(X, by=np.arange(5)))


def test_memory_is_less_than_one_array_of_rows_by_draws():
    model, X = get_estimator("multinomial", smooth=False), build_table(100_000)
    tracemalloc.start()
    model.estimate_means(X, by="area")
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 0.6 * len(X) * 3 * DRAW_COUNT * 8


def test_groups_keep_categorical_order_and_missing_values():
    model, X = get_estimator("gaussian"), build_table()
    bands = pd.cut(X["dose"], [400, 500, 900], labels=["low", "high"])
    table = model.estimate_means(X, by=bands)
    assert table.index[:2].tolist() == ["low", "high"]
    assert pd.isna(table.index[2])
    assert_summarizes(table, average_by(draw_means(model, X), bands.cat.codes % 3, np.ones(90)))


def test_several_outcomes_have_an_outcome_level():
    model, X = get_panel_estimator(), build_table(30, seed=2)
    table = model.estimate_means(X, by="area")
    assert (table.index.names, table.index[0]) == (["outcome", "area"], ("low", "city"))
    assert_summarizes(table, average_by(draw_means(model, X), X["area"], np.ones(30)))


@pytest.mark.parametrize("family", ["gaussian", "count", "multinomial"])
def test_contrast_between_two_new_tasks_uses_joint_draws(family):
    model, X = get_estimator(family), build_table(20, seed=5)
    first, second = X.assign(site="alpha", ward="u"), X[:12].assign(site="beta", ward="v")
    draws = draw_means(model, pd.concat([first, second]))
    expected = np.average(draws[:20], 0, first["years"]) - np.average(draws[20:], 0, second["years"])
    assert_summarizes(model.estimate_contrast(first, second, weights="years"), expected)


def test_two_new_tasks_differ_and_one_new_task_cancels():
    model, X = get_estimator("gaussian"), build_table(20).assign(site="alpha", ward=None)
    np.testing.assert_allclose(model.estimate_contrast(X, X)[["lower", "upper"]], 0, atol=1e-9)
    different = model.estimate_contrast(X, X.assign(site="beta")).iloc[0]
    assert different["lower"] < -0.1 < 0.1 < different["upper"]


def test_unnamed_subjects_cancel_in_a_contrast():
    table = get_panel_estimator("count").estimate_contrast(build_table(20), build_table(20))
    assert table.index.tolist() == ["low", "high"]
    np.testing.assert_allclose(table[["lower", "upper"]], 0, atol=1e-6)


@pytest.mark.parametrize("to_matrix", [np.asarray, sparse.csr_array])
def test_contrast_on_a_wide_view_is_linear_in_the_change(to_matrix):
    rng = np.random.default_rng(0)
    X, new, change = rng.standard_normal((30, 200)), rng.standard_normal((10, 200)), np.eye(200)[7]
    options = {"family": "gaussian", "smooth": False, "fit_arguments": {"task": np.arange(30) % 2}}
    model = build_estimator({"wide": X}, rng.standard_normal(30), **options)
    assert model.fit_.model.terms[0].spans[0] is not None
    first, second = ({"wide": to_matrix(rows)} for rows in (new + change, new))
    table = model.estimate_contrast(first, second, task_first=1, task_second=1)
    # Any other row gives the same draws, which independent noise for each row would not.
    assert_summarizes(table, np.diff(draw_means(model, {"wide": np.outer([0, 1], change)}, task=1), axis=0), rtol=1e-5)


def test_survival_matches_the_normal_distribution_function():
    model, X, times = get_estimator("survival"), build_table(6, seed=2).set_axis(list("uvwxyz")), [0.5, 1.0, 4.0]
    likelihood, latent = (
        model.fit_.model.likelihood,
        model._build_predictor(X, None, None, None).compute_latent(np.arange(6)),
    )
    location = likelihood.to_outcome_units(latent.eta[0], latent.task)[:, None]
    transformed = stats.boxcox(np.add(times, likelihood.shift), likelihood.power)[:, None]
    expected = stats.norm.sf(transformed, location, likelihood.scale[0] * latent.noise[:, None])
    table = model.predict_survival(X.drop(columns="died"), times)
    assert (table.index.names, table.index[1]) == (["row", "time"], ("u", 1.0))
    assert_summarizes(table, expected)
    by_smoker = average_by(expected, X["smoker"], np.ones(6)).swapaxes(0, 1)
    assert_summarizes(model.predict_survival(X, times, by="smoker"), by_smoker)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model, X: model.estimate_means(X, by="arae"), "Did you mean 'area'"),
        (lambda model, X: model.estimate_means(by="dose"), "Pass X to group by any other column"),
        (lambda model, X: model.estimate_means(weights="years"), "With X=None"),
        (lambda model, X: model.estimate_means(X, weights=-X["years"]), "weights must be non-negative"),
        (lambda model, X: model.estimate_means(X, weights=np.ones(3)), "weights has 3 rows"),
        (lambda model, X: model.estimate_means(X, "area", X["area"].ne("farm") * 1), "0 in every row of .*'farm'"),
        (lambda model, X: model.estimate_means(X, level=90), "level must be between 0 and 1"),
        (lambda model, X: model.estimate_contrast(X, X.drop(columns="dose")), "lacks the columns 'dose'"),
        (lambda model, X: model.estimate_contrast(X, np.ones((2, 7))), "must have the same form"),
        (lambda model, X: model.estimate_contrast(X, X, task_first="east"), "must be given together"),
        (lambda model, X: model.estimate_effects(columns="years"), "matches no column"),
        (lambda model, X: model.predict_survival(X, [-1]), "times must be finite non-negative"),
        (lambda _, X: get_estimator("count").predict_survival(X, [1]), "needs a model fitted with event_column"),
    ],
)
def test_invalid_arguments_raise_value_error(call, message):
    with pytest.raises(ValueError, match=message):
        call(get_estimator("survival"), build_table())
