import numpy as np
import pandas as pd
import pytest

from bayes_m2tv import Prior
from bayes_m2tv.model import building
from tests.estimators.studies import (
    ENGINES,
    KINDS,
    SITES,
    compute_rms,
    fit_estimator,
    get_cached_fit,
    predict_mean,
    simulate_panel,
    simulate_study,
)

GRAPH = pd.DataFrame(1.0, SITES, SITES)


@pytest.mark.slow
@pytest.mark.parametrize("inference", ENGINES)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("options", [{"chains": 1}, {"warmup": 0}, {"init": "item2"}], ids=str)
def test_run_options_preserve_predictions(kind, inference, options):
    if inference == "variational" and "warmup" in options:
        # For the variational engine, `warmup` is the maximum step count.
        options = {"warmup": 50}
    model, X = fit_estimator(kind, inference=inference, **options), simulate_study(kind).X
    assert compute_rms(predict_mean(model, X) - predict_mean(get_cached_fit(kind, inference), X)) < 0.1
    assert model.predict_draws(X).shape == (options.get("chains", 2), 200, 300)


@pytest.mark.slow
def test_init_item2_changes_first_draw():
    first, second = (fit_estimator("probit", init=init, warmup=0, draws=1) for init in ("prior", "item2"))
    assert not np.allclose(*(predict_mean(model, simulate_study("probit").X) for model in (first, second)))


@pytest.mark.slow
@pytest.mark.parametrize("inference", ENGINES)
@pytest.mark.unoptimized
def test_fit_supports_rank_1_and_truncation_1(inference):
    model, data = fit_estimator("regression", rank=1, truncation=1, inference=inference), simulate_study("regression")
    assert {basis.shape[1] for basis in model.fit_.model.features.basis} == {1}
    assert not model.fit_.posterior.draws["allocation"].any()
    assert model.score(data.X, data.truth) > 0.8


@pytest.mark.slow
def test_tight_prior_shrinks_effects_to_zero():
    data = simulate_study("regression")
    y = np.where(data.labelled, np.random.default_rng(0).standard_normal(300), np.nan)
    model = fit_estimator("regression", y=y, prior=Prior(amplitude=1e-4, ridge=1e-4), smooth=False)
    assert model.predict(data.X[:100]).std() < 0.01


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inference": "nuts"}, "inference must be one of"),
        ({"init": None}, "init must be one of"),
        ({"progress": "yes"}, "progress must be one of"),
        ({"chains": 0}, "chains must be"),
        ({"chains": None}, "chains must be"),
        ({"draws": 100.0}, "draws must be"),
        ({"draws": True}, "draws must be"),
        ({"warmup": -1}, "warmup must be"),
        ({"rank": 10**6}, "rank must be"),
        ({"truncation": 0}, "truncation must be"),
        ({"max_time": 0}, "max_time must be"),
        ({"max_time": np.nan}, "max_time must be"),
        ({"n_jobs": 0}, "n_jobs must be"),
        ({"prior": {"ridge": 1}}, "prior must be"),
        ({"random_state": "seed"}, "random_state must be"),
        ({"random_state": -1}, "random_state must be"),
        ({"checkpoint": True}, "checkpoint must be"),
        ({"smooth": True}, "smooth must be one of"),
        ({"view_prior": "dp"}, "view_prior must be one of"),
        ({"task_prior": "none"}, "task_prior must be one of"),
        ({"family": "ordinal"}, "family must be one of"),
        ({"family": "gaussian", "exposure_column": "a1"}, "exposure_column requires family='count'"),
        ({"family": "count", "event_column": "a1"}, "event_column requires family='survival'"),
        ({"exposure_column": "a1", "event_column": "a2"}, "pass only one"),
        ({"task_graph": np.ones((3, 3))}, "must be a DataFrame"),
        ({"task_graph": GRAPH.iloc[:2, :2]}, "is missing the tasks 'west'"),
        ({"task_graph": GRAPH.iloc[[0, 0, 1, 2]]}, "duplicate task names 'east'"),
        ({"task_graph": -GRAPH}, "non-negative"),
        ({"task_graph": GRAPH * np.tri(3)}, "symmetric"),
    ],
)
def test_invalid_option_raises_before_fit_features(options, message, monkeypatch):
    monkeypatch.setattr(building, "fit_features", None)
    with pytest.raises(ValueError, match=message):
        fit_estimator("regression", **options)


@pytest.mark.parametrize("option", ["exposure_column", "event_column"])
def test_classifier_rejects_regressor_columns(option):
    with pytest.raises(ValueError, match=f"{option}='a1' applies to M2TVRegressor only"):
        fit_estimator("probit", **{option: "a1"})


@pytest.mark.parametrize("options", [{"family": "survival"}, {"event_column": "died"}], ids=str)
def test_survival_rejects_several_outcomes(options, monkeypatch):
    monkeypatch.setattr(building, "fit_features", None)
    data = simulate_panel("regression")
    with pytest.raises(ValueError, match="family='survival' and event_column support one outcome"):
        fit_estimator("regression", data.X.assign(died=data.X.index % 2), np.exp(data.y), task_column=None, **options)


@pytest.mark.usefixtures("fake_engine")
@pytest.mark.parametrize("draws", [0, 1.5, None])
def test_extend_rejects_invalid_draws(draws):
    with pytest.raises(ValueError, match="draws must be"):
        fit_estimator("regression").extend(draws)
