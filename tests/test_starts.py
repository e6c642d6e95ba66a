"""The comparison of starts, against fits made by hand."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import log_loss

from bayes_m2tv import M2TVRegressor, compare_starts, plot_starts
from bayes_m2tv.evaluation.starts import StartComparison
from tests.estimators import studies

pytestmark = pytest.mark.filterwarnings(studies.IGNORE_CONVERGENCE_WARNINGS)
DATA = studies.simulate_study("probit")
HELD = ~DATA.labelled


@pytest.mark.slow
def test_gibbs_summary_is_that_of_a_fit_without_the_held_labels():
    model = studies.build_estimator("probit", draws=None)
    summary, curve = compare_starts(
        model, DATA.X, DATA.truth, seeds=1, engines=["gibbs"], held_out=HELD, sweeps=(0, 20)
    )
    row, fitted = summary.loc["gibbs", "item2"], studies.fit_estimator("probit", init="item2", draws=None)
    assert row["log_loss"] == pytest.approx(log_loss(DATA.truth[HELD], fitted.predict_proba(DATA.X[HELD])))
    assert row["score"] == pytest.approx(fitted.score(DATA.X[HELD], DATA.truth[HELD]))
    assert summary["converged"].tolist() == [1, 1]
    assert row["r_hat"] <= 1.01
    assert row["ess"] >= 400
    assert row["seconds_to_converge"] > 0
    assert curve.query("start == 'item2'")["iterations"].diff().iloc[-1] == 20


@pytest.mark.slow
def test_variational_fits_count_steps_and_have_no_r_hat():
    model = studies.build_estimator("probit", draws=40, warmup=50)
    summary, curve = compare_starts(
        model, DATA.X, DATA.truth, seeds=2, engines=["variational"], held_out=HELD, steps=(25,)
    )
    assert summary["iterations"].tolist() == [50, 50]
    assert curve["iterations"].tolist() == [25] * 4
    assert (summary["score"] > 0.75).all()
    assert (summary["log_loss_se"] > 0).all()
    assert summary[["r_hat", "ess"]].isna().all(axis=None)


def test_plot_band_is_the_student_interval_of_the_mean():
    values = np.random.default_rng(0).random((2, 5))
    curve = pd.DataFrame({"seed": np.tile(range(5), 2), "length": np.repeat([4, 8], 5), "score": values.ravel()})
    curve = curve.assign(engine="gibbs", start="prior", iterations=curve["length"])
    ax = plot_starts(StartComparison(pd.DataFrame(), curve), metric="score")
    np.testing.assert_allclose(ax.lines[0].get_xydata(), np.column_stack([[4, 8], values.mean(1)]))
    ax.figure.draw_without_rendering()
    assert not any(label.get_text() for label in ax.get_xticklabels(minor=True))
    expected = stats.ttest_1samp(values, 0, axis=1).confidence_interval(0.95)
    np.testing.assert_allclose(np.unique(ax.collections[0].get_paths()[0].vertices[:, 1]), np.unique(expected))


def test_a_share_is_held_out_of_each_task_and_class(monkeypatch):
    def check_labels(self, X, y, task, subject):
        assert X["sick"].isna().all()
        hidden = pd.Series(np.isnan(y)).groupby([DATA.X["site"], DATA.truth])
        assert hidden.sum().tolist() == np.round(hidden.size() / 4).tolist()
        raise InterruptedError

    monkeypatch.setattr(studies.M2TVClassifier, "fit", check_labels)
    with pytest.raises(InterruptedError):
        compare_starts(studies.build_estimator("probit"), DATA.X.assign(sick=DATA.truth), "sick")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": M2TVRegressor()}, "Only an M2TVClassifier"),
        ({"seeds": 0}, "seeds must be"),
        ({"engines": "gibbs"}, "engines must be a list"),
        ({"engines": ["auto"]}, "Each engine"),
        ({"sweeps": [-1]}, "Each of sweeps and steps"),
        ({"held_out": 1.5}, "mask of 300 rows"),
        ({"held_out": np.zeros(300, bool)}, "no labelled row"),
        ({"held_out": np.ones(300, bool)}, "fewer than two classes"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        compare_starts(**{"model": studies.build_estimator("probit"), "X": DATA.X, "y": DATA.truth} | options)
