import numpy as np
import pandas as pd
import pytest

from bayes_m2tv.posterior import coefficients
from tests.posterior import simulated


@pytest.mark.parametrize("engine", ["ridge", pytest.param("gibbs", marks=[pytest.mark.slow, pytest.mark.unoptimized])])
def test_slopes_are_in_user_units(engine):
    table = simulated.fit_table(engine).coefficients(view="main", level=0.99)
    assert table.index.names == ["task", "view", "feature"]
    truth = simulated.build_table()[2][np.argsort(simulated.TASKS)].ravel() * 10 / 4
    np.testing.assert_allclose(table["mean"], truth, atol=1.3)
    assert ((table["lower"] < truth) & (truth < table["upper"])).mean() >= 0.8


def test_linear_slope_is_the_change_in_the_prediction():
    model, row = simulated.fit_table(), simulated.build_table()[0].iloc[[0]]
    change = model.predict_draws(row.assign(echo2=row.echo2 + 1), "mean") - model.predict_draws(row, "mean")
    actual = model.coefficients(task="North ", view="echo").loc[("north", "echo", "echo2")]
    np.testing.assert_allclose(actual, [change.mean(), *np.quantile(change, [0.05, 0.95])], rtol=1e-3)


@pytest.mark.parametrize("family", ["gaussian", "positive", "count", "survival"])
@pytest.mark.parametrize(("view", "feature"), [("size", "area"), ("history", "age")])
def test_nonlinear_slope_is_the_mean_finite_difference(family, view, feature):
    model, X = simulated.fit_sales(family), simulated.build_sales()[0]
    assert "smooth" in [term.kind for term in model.fit_.model.terms]
    rows, step, actual = X.assign(years=1 + X.index % 3)[X.neighborhood == "B"], 1e-3, model.coefficients("B", view)
    if family == "survival":
        # With negligible noise, a draw's mean time is its median time.
        model = simulated.replace_draws(model, noise=1e-9 * model.fit_.posterior.draws["noise"])
    above, below = (model.predict_draws(rows.assign(**{feature: rows[feature] + h}), "mean") for h in (step, -step))
    slopes = ((above - below) / (2 * step)).mean("row")
    expected = [slopes.mean(), *np.quantile(slopes, [0.05, 0.95])]
    np.testing.assert_allclose(actual.loc[("B", view, feature)], expected, rtol=2e-3)


def test_outcomes_have_their_own_units_and_levels_are_contrasts():
    table, share = simulated.fit_panel().coefficients(), (simulated.build_panel()[0].group == "b").mean()
    assert "same" not in table.index.get_level_values("feature")
    for outcome, unit in {"low": 1, "middle": 10, "high": 100}.items():
        own = table.loc[(outcome, "features")] / unit
        assert own.loc["dose", "mean"] == pytest.approx(0.2, abs=0.03)
        np.testing.assert_allclose(own.loc[["group=a", "group=b"], "mean"], [-2 * share, 2 - 2 * share], atol=0.25)
        assert own.loc["group=a", "upper"] - own.loc["group=a", "lower"] < 0.7


def test_words_have_the_signs_of_their_topics():
    mean = simulated.fit_documents().coefficients(task=0, view="body")["mean"].to_numpy()
    assert len(mean) == 3000
    assert mean[:20].max() < 0 < mean[20:40].min()
    assert np.abs(mean[:40]).mean() > 3 * np.abs(mean[40:]).mean()


def test_batch_size_changes_nothing(monkeypatch):
    expected = simulated.fit_documents().coefficients(task=1)
    monkeypatch.setattr(coefficients, "_BATCH_SIZE", 200_000)
    pd.testing.assert_frame_equal(simulated.fit_documents().coefficients(task=1), expected, atol=1e-6)


def test_each_class_has_slopes_of_eta():
    mean = simulated.fit_species().coefficients()["mean"].droplevel(["task", "view"])
    assert mean["long", "length"] > 0.3 > -0.3 > mean["small", "length"]


def test_table_past_the_limit_is_refused_unless_for_one_task_and_view(monkeypatch):
    monkeypatch.setattr(coefficients, "MAX_COEFFICIENTS", 4)
    with pytest.raises(ValueError, match=r"100 coefficients.*limit.* 4\. Pass task= or view="):
        simulated.fit_table().coefficients()
    assert len(simulated.fit_table().coefficients("north", "main")) == 5


def test_names_are_checked_and_may_be_lists():
    model = simulated.fit_table()
    assert len(model.coefficients(["north", "south"], ["main", "junk"])) == 20
    with pytest.raises(ValueError, match="view='mian' is not among the views, which are 'main'"):
        model.coefficients(view="mian")
    with pytest.raises(ValueError, match="task='west' is not among the tasks"):
        model.coefficients(task="west")
