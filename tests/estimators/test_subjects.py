"""Several outcomes, and subjects that appear in several tasks."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

from tests.estimators.studies import (
    ENGINES,
    KINDS,
    OUTCOMES,
    assert_same_draws,
    compute_rms,
    fit_estimator,
    get_cached_panel_fit,
    predict_mean,
    simulate_panel,
)

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("kind", KINDS)]


def build_long_table(kind):
    """The panel with a row for each subject and outcome."""
    data = simulate_panel(kind)
    parts = [
        data.X.assign(site=name, person=data.X.index, y=data.y[:, index], truth=data.truth[:, index])
        for index, name in enumerate(OUTCOMES)
    ]
    return pd.concat(parts, ignore_index=True)


def fit_long_table(kind, table):
    return fit_estimator(kind, table.drop(columns="truth"), "y", subject_column="person")


@cache
def get_cached_long_fit(kind):
    return fit_long_table(kind, build_long_table(kind))


@pytest.mark.parametrize("inference", ENGINES)
def test_observed_reduces_error_of_other_outcomes(kind, inference):
    model, data = get_cached_panel_fit(kind, inference), simulate_panel(kind)
    X, truth = data.X[40:], pd.DataFrame(data.truth, columns=OUTCOMES)[40:]
    marginal, conditional = predict_mean(model, X), predict_mean(model, X, observed=truth[["second", "third"]])
    assert compute_rms(conditional[:, 0] - truth["first"]) < 0.8 * compute_rms(marginal[:, 0] - truth["first"])
    with_own_label = predict_mean(model, X, observed=truth)
    np.testing.assert_allclose(with_own_label[:, 0], conditional[:, 0], atol=1e-6)


@pytest.mark.parametrize("inference", ENGINES)
def test_predictions_have_one_column_per_outcome(kind, inference):
    model, X = get_cached_panel_fit(kind, inference), simulate_panel(kind).X[40:47]
    intervals, draws = model.predict_interval(X, of="mean"), model.predict_draws(X, of="mean")
    assert (model.predict(X).shape, intervals.shape) == ((7, 3), (7, 3, 2))
    second = draws.sel(outcome="second")
    np.testing.assert_allclose(second.mean(("chain", "draw")), predict_mean(model, X)[:, 1], atol=1e-3)
    np.testing.assert_allclose(second.quantile(0.05, ("chain", "draw")), intervals[:, 1, 0], atol=1e-3)
    np.testing.assert_array_equal(model.predict_table(X)["third prediction"], model.predict(X)[:, 2])


def test_y_as_array_or_column_names_gives_equal_draws(kind):
    data = simulate_panel(kind)
    table = data.X.join(pd.DataFrame(data.y, columns=OUTCOMES))
    assert_same_draws(fit_estimator(kind, data.X, data.y, task_column=None), get_cached_panel_fit(kind), data.X)
    assert_same_draws(fit_estimator(kind, table, OUTCOMES, task_column=None), get_cached_panel_fit(kind), table)


def test_known_subject_has_lower_error_than_new_subject(kind):
    table = build_long_table(kind)
    model, rows = get_cached_long_fit(kind), table[table["person"] < 40]
    new_subjects = rows.assign(person=rows["person"] + 1000)
    assert compute_rms(predict_mean(model, rows) - rows["truth"]) < 0.8 * compute_rms(
        predict_mean(model, new_subjects) - rows["truth"]
    )


def test_labelled_row_prediction_excludes_own_label(kind):
    data, rows = simulate_panel(kind), build_long_table(kind)[:40]
    others = pd.DataFrame(data.y, columns=OUTCOMES)[:40][["second", "third"]]
    expected = predict_mean(get_cached_panel_fit(kind), data.X[:40], observed=others)[:, 0]
    np.testing.assert_allclose(predict_mean(get_cached_long_fit(kind), rows), expected, atol=0.02)


@pytest.mark.unoptimized
def test_fit_supports_repeated_subject_within_task(kind):
    table = build_long_table(kind)
    table.loc[[0, 16]] = table.loc[[1, 1]].to_numpy()
    model = fit_long_table(kind, table)
    assert np.isfinite(model.predict_interval(table)).all()
    mean = predict_mean(model, table)
    assert mean[0] == pytest.approx(mean[1])
    assert np.corrcoef(mean, predict_mean(get_cached_long_fit(kind), table))[0, 1] > 0.95
