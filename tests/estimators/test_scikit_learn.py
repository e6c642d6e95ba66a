import numpy as np
import pytest
import sklearn
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from bayes_m2tv import M2TVClassifier, M2TVRegressor
from tests.estimators.studies import (
    COLUMNS,
    IGNORE_CONVERGENCE_WARNINGS,
    KINDS,
    build_estimator,
    fit_estimator,
    predict_mean,
    simulate_panel,
    simulate_study,
)

pytestmark = pytest.mark.filterwarnings(IGNORE_CONVERGENCE_WARNINGS)
SHORT_RUN_OPTIONS = {"chains": 1, "draws": 20, "n_jobs": 1}
MATRIX_OPTIONS = {"views": {"a": slice(0, 2), "b": slice(2, 4)}, "task_column": None}
EXPECTED_FAILURES = {
    f"check_sample_weight_equivalence_on_{kind}_data": "Scaling ignores weights, and predictions are Monte Carlo."
    for kind in ("dense", "sparse")
}


@pytest.mark.usefixtures("fake_engine")
@parametrize_with_checks(
    [M2TVClassifier(**SHORT_RUN_OPTIONS), M2TVRegressor(**SHORT_RUN_OPTIONS)],
    expected_failed_checks=lambda _: EXPECTED_FAILURES,
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def split_labelled_rows(kind):
    """45 rows, and three folds that each train on ten rows of every site."""
    data = simulate_study(kind, labels=15)
    X = data.X[data.labelled]
    return X, data.truth[data.labelled], list(StratifiedKFold(3).split(X, X["site"]))


@pytest.mark.usefixtures("fake_engine")
@pytest.mark.parametrize("kind", KINDS)
def test_cross_val_score_is_equal_for_task_column_and_routed_task(kind):
    X, y, folds = split_labelled_rows(kind)
    scores = cross_val_score(build_estimator(kind), X, y, cv=folds, error_score="raise")
    assert scores.mean() > 0.7
    with sklearn.config_context(enable_metadata_routing=True):
        model = build_estimator(kind, task_column=None).set_fit_request(task=True).set_score_request(task=True)
        routed = cross_val_score(model, X[COLUMNS], y, cv=folds, params={"task": X["site"]}, error_score="raise")
    np.testing.assert_array_equal(routed, scores)


@pytest.mark.usefixtures("fake_engine")
def test_grid_search_selects_informative_views():
    X, y, folds = split_labelled_rows("regression")
    X = X.assign(**{f"n{k}": np.random.default_rng(k).standard_normal(45) for k in range(4)})
    grid = [{"a": ["n0", "n1"], "b": ["n2", "n3"]}, {"a": ["a*"], "b": ["b*"]}]
    search = GridSearchCV(build_estimator("regression"), {"views": grid}, cv=folds, refit=False, error_score="raise")
    assert search.fit(X, y).best_params_ == {"views": grid[1]}


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_pipeline_routes_task_and_subject(kind):
    data = simulate_panel(kind)
    X, y, truth = np.tile(data.X, (3, 1)), data.y.T.ravel(), data.truth.T.ravel()
    groups = {"task": np.repeat(np.arange(3), 200), "subject": np.tile(np.arange(200), 3)}
    scaled = StandardScaler().fit_transform(X)
    direct = build_estimator(kind, **MATRIX_OPTIONS).fit(scaled, y, **groups)
    with sklearn.config_context(enable_metadata_routing=True):
        model = build_estimator(kind, **MATRIX_OPTIONS)
        for method in ("fit", "predict", "score", *["predict_proba"] * (kind == "probit")):
            getattr(model, f"set_{method}_request")(task=True, subject=True)
        pipeline = make_pipeline(StandardScaler(), model).fit(X, y, **groups)
        np.testing.assert_array_equal(pipeline.predict(X, **groups), direct.predict(scaled, **groups))
        assert pipeline.score(X, truth, **groups) == direct.score(scaled, truth, **groups)
        if kind == "probit":
            np.testing.assert_array_equal(predict_mean(pipeline, X, **groups), predict_mean(direct, scaled, **groups))
    assert direct.score(scaled, y, **groups) > direct.score(
        scaled, y, task=groups["task"], subject=np.arange(600) + 999
    )


@pytest.mark.usefixtures("fake_engine")
def test_score_applies_sample_weight_to_labelled_rows():
    model, data = fit_estimator("probit"), simulate_study("probit", labels=50)
    is_correct, weight = model.predict(data.X) == data.truth, np.arange(300)
    assert model.score(data.X, data.y, weight) == pytest.approx(np.average(is_correct, weights=weight * data.labelled))
    with pytest.raises(ValueError, match="sample_weight"):
        model.score(data.X, data.y, weight[:5])
