"""Cross-validation: its folds, its scores against scikit-learn's, and that no held-out label reaches a fit."""

import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, stats
from scipy.special import softmax
from sklearn import metrics
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge

from bayes_m2tv import IteM2Classifier, M2TVClassifier, M2TVRegressor, evaluate
from bayes_m2tv.evaluation.folds import split_cells
from bayes_m2tv.evaluation.forecasts import choose_horizons, compute_baseline_forecast, compute_crps
from bayes_m2tv.evaluation.holdout import add_unseen_classes, hold_out
from bayes_m2tv.evaluation.scores import build_score_table
from bayes_m2tv.evaluation.study import read_study
from bayes_m2tv.model.likelihoods import Count, Gaussian, Multinomial, Ordinal, Positive, Student, Survival
from bayes_m2tv.model.likelihoods.likelihood import Latent, Outcomes, Variates
from bayes_m2tv.posterior.baselines import ridge
from bayes_m2tv.posterior.baselines.linear import cross_validate_baselines, predict_baselines
from tests.estimators import studies

pytestmark = pytest.mark.filterwarnings(studies.IGNORE_CONVERGENCE_WARNINGS)
UNITS = (np.zeros(2), np.ones(2), -np.inf, np.inf, False)
GAUSSIAN = Gaussian(*UNITS)
ROLES = {"views": {"first": ["a"], "second": ["b"]}, "task_column": "site"}
SITES = ["east", "north", "south"]


@pytest.fixture(scope="module")
def table():
    a, b, noise, other = np.random.default_rng(0).normal(size=(4, 120))
    level = 10 + 2 * a - b + 0.5 * noise
    return pd.DataFrame(
        {
            "site": np.tile(SITES, 40),
            "person": np.repeat(np.arange(40), 3),
            "a": a,
            "b": b,
            "level": level,
            "twin": 100 * (a + noise + 0.1 * other),
            "sick": np.where(level > 10, "yes", "no"),
        },
        index=np.arange(120)[::-1] // 2,
    )


@pytest.fixture
def fits(monkeypatch):
    """The arguments of every fit of IteM², and the fitted model."""
    calls, fit = [], IteM2Classifier.fit

    def recorded(self, X, y, task=None, subject=None):
        calls.append((X, y, fit(self, X, y, task, subject)))
        return self

    monkeypatch.setattr(IteM2Classifier, "fit", recorded)
    return calls


def build_outcomes(y, task=None, **fields):
    defaults = dict.fromkeys(["weight", "exposure", "event"], np.ones(len(y)))
    return Outcomes(np.asarray(y, float), np.zeros(len(y), int) if task is None else task, **defaults | fields)


def score_forecast(study, forecast):
    return build_score_table(study, np.flatnonzero(study.labelled), {"model": forecast}, 0.9)


@pytest.mark.slow
def test_regression_is_scored_per_task_and_intervals_cover():
    data = studies.simulate_study("regression", labels=20)
    with pytest.warns(ConvergenceWarning, match="of 2 folds") as caught:
        scores = evaluate(studies.build_estimator("regression", draws=60), data.X, data.y, cv=2)
    assert len(caught) == 1
    assert list(scores.index) == [*studies.SITES, "overall"]
    assert scores["rows"].tolist() == [20, 20, 20, 60]
    overall = scores.loc["overall"]
    np.testing.assert_allclose(overall[["rmse", "pooled_rmse"]], 0.5, atol=0.12)
    # A calibrated normal forecast has CRPS = sd / √π.
    np.testing.assert_allclose(overall[["crps", "pooled_crps"]] * np.sqrt(np.pi), overall[["rmse", "pooled_rmse"]], 0.1)
    assert overall["coverage"] > 0.78


@pytest.mark.slow
def test_held_out_values_change_no_prediction_and_checkpoint_is_untouched(tmp_path):
    checkpoint, data = tmp_path / "mine", studies.simulate_study("regression", labels=20)
    checkpoint.write_text("another fit's")
    model = studies.build_estimator("regression", draws=20, warmup=8, checkpoint=checkpoint)
    study = read_study(model, data.X, data.y)
    held = split_cells(study, "rows", 2, np.random.default_rng(0))[0]
    changed = read_study(model, data.X, data.y + 1000 * held)
    first, second = (hold_out(model, each, held, 0.9)[1] for each in (study, changed))
    assert set(first) == {"model", "pooled", "per_task"}
    for method in first:
        for name in ("point", "interval"):
            np.testing.assert_array_equal(first[method][name], second[method][name])
    assert checkpoint.read_text() == "another fit's"
    assert not hasattr(model, "fit_")


@pytest.mark.parametrize("form", ["name", "series"])
@pytest.mark.parametrize("role", ["exposure_column", "event_column"])
def test_groups_exposure_event_and_weight_reach_each_fit(table, monkeypatch, form, role):
    def check_arguments(self, X, y, task, subject, sample_weight):
        assert X[["person", "one", "w"]].notna().all(axis=None)
        weight = X[sample_weight] if form == "name" else sample_weight
        np.testing.assert_array_equal(weight, 2 + X["a"] ** 2)
        assert X["site"].nunique() == 2
        raise InterruptedError

    monkeypatch.setattr(M2TVRegressor, "fit", check_arguments)
    X, model = (
        table.assign(one=1, w=2 + table["a"] ** 2),
        M2TVRegressor(**ROLES, group_columns="person", **{role: "one"}),
    )
    with pytest.raises(InterruptedError):
        evaluate(model, X, X["level"].round().to_numpy(), "tasks", sample_weight="w" if form == "name" else X["w"])


def test_ordered_classes_are_fitted_as_ordinal(table, monkeypatch):
    def report_family(self, **arguments):
        raise InterruptedError(self.family)

    monkeypatch.setattr(M2TVClassifier, "fit", report_family)
    with pytest.raises(InterruptedError, match="ordinal"):
        evaluate(M2TVClassifier(**ROLES), table, pd.qcut(table["level"], 3, ["low", "mid", "high"]).rename("grade"))


@pytest.mark.parametrize("form", ["name", "series", "array"])
def test_neither_the_outcome_column_nor_a_copy_of_it_reaches_a_fit(table, fits, form):
    X = table[["site", "a", "b", "sick"]].assign(copy=table["sick"].eq("yes") * 7)
    before = X.copy()
    y = {"name": "sick", "series": X["sick"], "array": X["sick"].to_numpy()}[form]
    with pytest.warns(UserWarning, match="copy or recoding"):
        evaluate(IteM2Classifier(task_column="site"), X, y, cv=3)
    assert all(seen[["sick", "copy"]].isna().all(axis=None) for seen, _, _ in fits)
    assert np.isnan([labels for _, labels, _ in fits]).sum(0).tolist() == [1] * 120
    pd.testing.assert_frame_equal(X, before)


def test_named_subjects_are_held_out_whole_by_default(table, fits):
    evaluate(IteM2Classifier(**ROLES, subject_column="person"), table, "sick", cv=4)
    for _, labels, _ in fits:
        assert sorted(np.isnan(labels).reshape(40, 3).sum(1)) == [0] * 30 + [3] * 10


def test_a_held_out_task_is_new_at_prediction_and_has_no_baseline_of_its_own(table, fits):
    with warnings.catch_warnings(action="error"):
        scores = evaluate(IteM2Classifier(**ROLES), table, "sick", split="tasks")
    assert sorted(model.schema_.task_names for _, _, model in fits) == [
        ("east", "north"),
        ("east", "south"),
        ("north", "south"),
    ]
    assert scores.loc["overall", "score"] > 0.75
    assert scores[["per_task_score", "log_loss", "confidence", "coverage", "width"]].isna().all(axis=None)


def test_every_form_of_input_and_any_number_of_jobs_give_the_same_scores(table):
    expected = evaluate(IteM2Classifier(**ROLES), table, "sick", cv=2)
    y, task, matrix = table["sick"].tolist(), table["site"].tolist(), table[["a", "b"]].to_numpy()
    views = {"first": table["a"], "second": matrix[:, 1:]}
    pd.testing.assert_frame_equal(evaluate(IteM2Classifier(), views, y, cv=2, task=task), expected)
    model = IteM2Classifier(views={"first": [0], "second": [1]})
    pd.testing.assert_frame_equal(evaluate(model, matrix, y, cv=2, task=task, n_jobs=2), expected)
    scores = evaluate(model, sparse.coo_matrix(matrix), y, cv=2, task=task)
    assert scores.loc["overall", "pooled_score"] > 0.85


@pytest.mark.slow
def test_class_absent_from_a_fit_has_finite_loss():
    data = studies.simulate_study("probit")
    y = np.where(np.arange(300) == 50, 2, data.truth)
    study = read_study(model := studies.build_estimator("probit", draws=60), data.X, y)
    forecasts = hold_out(model, study, ~data.labelled, 0.9)[1]
    overall = build_score_table(study, np.flatnonzero(~data.labelled), forecasts, 0.9).loc["overall"]
    assert overall["rows"] == 270
    assert overall["score"] > 0.75
    assert overall["log_loss"] < 0.6
    assert 0 < overall["width"] < 1
    assert overall.notna().all()


@pytest.mark.slow
def test_held_cells_of_several_outcomes_are_predicted_from_observed_ones():
    data = studies.simulate_panel("regression")
    model = studies.build_estimator("regression", task_column=None, draws=60)
    y = np.where(np.arange(200)[:, None] < 40, data.truth, np.nan)
    study, held = read_study(model, data.X, y), (~data.labelled & ~np.isnan(y)).T.ravel()
    fitted, forecasts = hold_out(model, study, held, 0.9)
    expected = fitted.predict(data.X, observed=data.y).T.ravel()[held]
    np.testing.assert_allclose(forecasts["model"]["point"], expected, atol=1e-4)
    scores = build_score_table(study, np.flatnonzero(held), forecasts, 0.9)
    assert scores.loc["overall", "rmse"] < 0.7 * scores.loc["overall", "pooled_rmse"]
    assert scores["score"].iloc[-1] == pytest.approx(scores["score"].iloc[:-1].mean(), nan_ok=True)


def test_ctrl_c_in_a_fold_stops_the_evaluation(table, monkeypatch):
    monkeypatch.setattr(IteM2Classifier, "interrupted_", True, raising=False)
    with pytest.raises(KeyboardInterrupt):
        evaluate(IteM2Classifier(**ROLES), table, "sick")


@given(st.lists(st.tuples(st.integers(0, 3), st.sampled_from([0, 1, 2, np.nan])), max_size=60), st.integers(2, 6))
def test_folds_partition_the_labels_evenly_within_each_task_and_class(rows, cv):
    task, y = np.array([(0, 0), (0, 0), (0, 1), (0, 1), *rows]).T
    study = read_study(IteM2Classifier(), np.arange(len(y))[:, None], y, task)
    folds = np.array(split_cells(study, "rows", cv, np.random.default_rng(0)))
    np.testing.assert_array_equal(folds.sum(0), ~np.isnan(y))
    for stratum in [(task == t) & (y == c) for t in range(4) for c in range(3)]:
        assert np.ptp(folds[:, stratum].sum(1)) <= 1


def test_class_scores_equal_scikit_learn_s_and_coverage_counts_the_likeliest_classes():
    y = np.array([0, 1, 2, 2])
    p = np.array([[0.7, 0.2, 0.1], [0.6, 0.3, 0.1], [0.5, 0.45, 0.05], [0.1, 0.1, 0.8]])
    study = read_study(M2TVClassifier(), np.eye(4), y, ["overall"] * 4)
    scores = score_forecast(study, {"point": p, "interval": np.tile([0.2, 0.5], (4, 1))})
    assert list(scores.index) == ["overall", "(overall)"]
    expected = {"score": 0.5, "log_loss": metrics.log_loss(y, p), "confidence": 0.65, "coverage": 0.75, "width": 0.3}
    assert scores.iloc[-1][list(expected)].to_dict() == pytest.approx(expected)


def test_weighted_regression_scores_equal_scikit_learn_s():
    y, mean, weight = np.array([1.0, 2, 4, 9]), np.array([1.5, 2, 2, 8.5]), np.array([1.0, 2, 3, 4])
    study = read_study(M2TVRegressor(), np.eye(4), y, sample_weight=weight)
    forecast = {"point": mean, "interval": np.add.outer(mean, [-1, 1]), "coverage": y != 4, "crps": y}
    expected = [score(y, mean, sample_weight=weight) for score in (metrics.r2_score, metrics.root_mean_squared_error)]
    overall = score_forecast(study, forecast).iloc[-1]
    np.testing.assert_allclose(overall[["score", "rmse", "crps", "coverage", "width"]], [*expected, 5.3, 0.7, 2])


def test_crps_equals_the_sum_over_pairs():
    draws, y = np.random.default_rng(0).poisson(3, (4, 30)), np.arange(4.0)
    spread = np.abs(draws[:, :, None] - draws[:, None]).sum((1, 2)) / (30 * 29)
    np.testing.assert_allclose(compute_crps(draws, y), np.abs(draws - y[:, None]).mean(1) - spread / 2)


def test_weight_narrows_the_interval_of_a_number():
    outcomes = build_outcomes(np.zeros(400), weight=np.repeat([1.0, 25], 200))
    latent = Latent(np.zeros((1, 400, 1)), np.ones((400, 1)), np.zeros((0, 1)), outcomes.task, outcomes.exposure)
    widths = np.diff(compute_baseline_forecast(GAUSSIAN, latent, outcomes, 0.9, np.zeros(0))["interval"])
    np.testing.assert_allclose(widths.reshape(2, -1).mean(1), 2 * stats.norm.ppf(0.95) / np.array([1, 5]), 0.03)


def test_censored_brier_score_and_coverage_estimate_the_uncensored_ones():
    eta, error, log_follow_up = np.random.default_rng(0).normal(size=(3, 6000))
    time, follow_up = np.exp(eta + error), np.exp(log_follow_up + 0.5)
    table = pd.DataFrame({"x": eta, "event": time <= follow_up})
    study = read_study(M2TVRegressor(event_column="event"), table, np.minimum(time, follow_up))
    outcomes, horizons = study.outcomes, choose_horizons(study.outcomes)
    latent = Latent(eta[None, :, None], np.ones((6000, 1)), np.zeros((0, 1)), outcomes.task, outcomes.exposure)
    forecast = compute_baseline_forecast(Survival(*UNITS, 0.0, 0.0), latent, outcomes, 0.9, horizons)
    overall, is_alive = score_forecast(study, forecast).iloc[-1], time[:, None] > horizons
    brier = np.mean((is_alive - stats.norm.sf(np.log(horizons) - eta[:, None])) ** 2)
    assert overall["brier"] == pytest.approx(brier, abs=0.003)
    assert overall["score"] == pytest.approx(1 - brier / is_alive.var(0).mean(), abs=0.02)
    assert overall["coverage"] == pytest.approx(0.9, abs=0.02)


def test_ridge_equals_scikit_learn_s_linear_logistic_and_poisson_regressions():
    rng = np.random.default_rng(0)
    x, weight = rng.normal(size=(300, 3)), rng.uniform(0.5, 2, 300)
    y = rng.poisson(np.exp(x @ [0.5, -0.3, 0])).clip(max=3)

    def fit_eta(likelihood, *parameters):
        labels = likelihood.encode(build_outcomes(y, weight=weight))
        dispersion = ridge.Dispersion(np.ones(()), np.array(parameters))
        return ridge.predict_eta(x, ridge.fit_ridge(likelihood, x, labels, 50.0, dispersion))

    np.testing.assert_allclose(fit_eta(GAUSSIAN)[0], Ridge(50).fit(x, y, weight).predict(x), atol=0.01)
    logistic = LogisticRegression(alpha=50).fit(x, y, weight)
    np.testing.assert_allclose(softmax(fit_eta(Multinomial(4)), 0).T, logistic.predict_proba(x), atol=0.01)
    poisson = PoissonRegressor(alpha=50 / weight.sum()).fit(x, y, weight)
    np.testing.assert_allclose(fit_eta(Count(np.ones(())), 9.0)[0], np.log(poisson.predict(x)), atol=0.01)


@pytest.mark.parametrize(
    ("likelihood", "parameters"),
    [
        (GAUSSIAN, []),
        (Student(*UNITS), [0.5]),
        (Positive(*UNITS, 0.0, 0.0), []),
        (Survival(*UNITS, 0.0, 0.0), []),
        (Count(np.array(2.0)), [1.0]),
        (Ordinal(np.array([-0.8, 0, 0.8])), [0.2, -0.2]),
    ],
    ids=lambda value: getattr(value, "family", ""),
)
def test_pooled_baseline_recovers_each_family(likelihood, parameters):
    rng = np.random.default_rng(0)
    x, outcomes = rng.normal(size=(1000, 2)), build_outcomes(np.zeros(1000), exposure=rng.uniform(0.2, 3, 1000))
    eta = (x @ [0.7, -0.4])[None, :, None]
    truth = Latent(eta, np.full((1, 1), 0.5), np.array(parameters)[:, None], outcomes.task, outcomes.exposure)
    y = likelihood.draw_outcomes(truth, Variates(rng, (1000, 1)))[:, 0].astype(float)
    limit = rng.lognormal(size=1000) if likelihood.family == "survival" else np.inf
    outcomes = outcomes._replace(y=np.minimum(y, limit), event=1.0 * (y <= limit))
    latent = cross_validate_baselines(likelihood, [x], [], outcomes)["pooled"]
    assert studies.compute_rms(latent.eta - eta) < 0.08
    np.testing.assert_allclose(latent.parameters[:, 0], parameters, atol=0.35)
    assert latent.noise[0, 0] == pytest.approx(0.5 if likelihood.has_noise else 1, rel=0.12)


def test_only_the_per_task_baseline_follows_opposed_tasks_and_both_follow_groups():
    x, task, group = np.random.default_rng(0).normal(size=(80, 1)), np.arange(80) % 2, np.arange(80) % 5
    slope, train, test = np.where(task, 1, -1) * x[:, 0], np.arange(60), np.arange(60, 80)
    latents = predict_baselines(GAUSSIAN, [x], [group], build_outcomes(slope + 2 * group, task), train, test)
    np.testing.assert_allclose(latents["per_task"].eta.ravel(), (slope + 2 * group)[test], atol=0.05)
    assert (
        0.9
        < studies.compute_rms(latents["pooled"].eta.ravel() - (slope + 2 * group)[test])
        / studies.compute_rms(slope[test])
        < 1.3
    )


def test_view_of_rare_words_does_not_dominate_the_baselines():
    words, topic = studies.simulate_documents(600, 300, 30)
    rare = sparse.random_array((600, 12), density=0.02, rng=0, format="csr") * 1e-3

    def predict_probabilities(views):
        latents = predict_baselines(Multinomial(2), views, [], build_outcomes(topic), np.arange(24), np.arange(24, 600))
        return softmax(latents["pooled"].eta, 0)

    both = predict_probabilities([words, rare])
    np.testing.assert_allclose(predict_probabilities([1e3 * words, 1e2 * rare]), both, atol=1e-4)
    assert np.abs(both - predict_probabilities([words])).mean() < 0.02


def test_an_unseen_class_gets_laplace_s_probability():
    np.testing.assert_allclose(
        add_unseen_classes(np.array([[0.25, 0.75]]), np.array([0, 2]), 3, 7), [[0.225, 0.1, 0.675]]
    )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"split": "columns"}, "split must be one of"),
        ({"split": "subjects"}, "needs subjects"),
        ({"cv": 1}, "cv must be"),
        ({"level": 90}, "level must be"),
        ({"model": Ridge()}, "model must be"),
        ({"model": IteM2Classifier(), "sample_weight": 2.0}, "does not support sample_weight"),
        ({"y": ["no"] * 119 + ["yes"]}, "only the class 'no'"),
        ({"y": ["no", None, None, "yes", None, None] * 20, "split": "tasks"}, "at least two tasks"),
        ({"model": M2TVRegressor(views={"v": "a"}), "y": ["level", "twin"], "split": "tasks"}, "several outcomes"),
    ],
)
def test_bad_input_names_its_cause(table, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        evaluate(**{"model": M2TVClassifier(**ROLES), "X": table, "y": "sick"} | arguments)
