from dataclasses import replace
from functools import cache
from pathlib import Path

import arviz
import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy import stats

from bayes_m2tv import load
from bayes_m2tv.posterior import inference_data
from bayes_m2tv.posterior.inference_data import build_inference_data
from bayes_m2tv.posterior.pointwise import compute_pointwise
from bayes_m2tv.posterior.predictor import build_linear_predictors
from bayes_m2tv.posterior.prior_draws import draw_prior
from examples.benchmarks.agreement import FAMILIES, build_case
from tests.estimators import studies
from tests.posterior.small_models import build_small_model, compute_error_covariance, prepare_case

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:Estimated shape parameter")]
PAPER_PARAMETERS = {"beta", "sigma2", "task_kernel", "view_covariance", "alpha", "pi", "spike", "active_atom_count"}


@cache
def export_fit(kind):
    return studies.get_cached_fit(kind).to_arviz()


def export_prior(name, max_labels=None, inference="gibbs"):
    """Two chains of prior draws stand for a posterior, which saves a fit."""
    schema, _, fit = prepare_case(build_case(name))
    prior = draw_prior(fit.model, 8, 0)
    draws = {key: values.reshape(2, 4, *values.shape[2:]) for key, values in prior.draws.items()}
    return build_inference_data(
        replace(fit, posterior=replace(prior, draws=draws), inference=inference), schema, max_labels
    )


@pytest.mark.parametrize("kind", studies.KINDS)
def test_arviz_accepts_a_fit(kind):
    data = export_fit(kind)
    assert set(data["posterior"].data_vars) == set(data["prior"].data_vars) >= PAPER_PARAMETERS
    assert list(data["posterior"]["task"].to_numpy()) == studies.SITES
    assert data["sample_stats"]["lp"].shape == (2, 200)
    assert data["posterior_predictive"]["y"].shape == data["log_likelihood"]["y"].shape == (2, 200, 30)
    assert np.isfinite(arviz.rhat(data, var_names=["eta"])["eta"]).all()
    assert np.isfinite(arviz.psense_summary(data, var_names=["sigma2", "pi"])[["prior", "likelihood"]]).all(axis=None)
    check = studies.get_cached_fit(kind).check_fit().loc["overall"]
    assert arviz.loo(data).elpd / 30 == pytest.approx(check["log_score"], abs=0.02)
    assert check["log_score"] > check["baseline_log_score"]


def test_plots_draw():
    arviz.plot_prior_posterior(export_fit("regression"), var_names=["pi", "noise"])
    arviz.plot_ppc_dist(export_fit("regression"), num_samples=5)
    assert [any(axes.has_data() for axes in plt.figure(number).axes) for number in plt.get_fignums()[-2:]] == [True] * 2
    plt.close("all")


def test_log_prior_is_the_density_of_the_draws():
    data = export_fit("regression")
    posterior, log_prior = data["posterior"], data["log_prior"]
    np.testing.assert_allclose(log_prior["pi"], stats.beta.logpdf(posterior["pi"], 1, 2), atol=1e-9)
    np.testing.assert_allclose(log_prior["sigma2"], stats.betaprime.logpdf(posterior["sigma2"], 1, 1, scale=3 * 15))


def test_a_regression_is_in_the_users_units():
    model, study, data = (
        studies.get_cached_fit("regression"),
        studies.simulate_study("regression"),
        export_fit("regression"),
    )
    X, y = study.X[study.labelled], study.y[study.labelled]
    np.testing.assert_allclose(data["observed_data"]["y"], y)
    probes = study.X.iloc[data["posterior"]["probe"].to_numpy()]
    np.testing.assert_allclose(data["posterior"]["eta"], model.predict_draws(probes, "mean"), rtol=1e-5, atol=1e-6)
    mean, sd = (
        model.predict_draws(X, "mean").to_numpy(),
        data["posterior"]["noise"].sel(task=X.site.to_numpy(str)).to_numpy(),
    )
    plain = compute_pointwise(model.fit_.posterior, np.arange(30)).log_density
    np.testing.assert_allclose(plain.T.reshape(mean.shape), stats.norm.logpdf(y, mean, sd), rtol=1e-5, atol=1e-6)
    assert np.std((data["posterior_predictive"]["y"].to_numpy() - mean) / sd) == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize("name", [*FAMILIES, "outcomes"])
def test_every_family_has_finite_label_groups(name):
    data, y = export_prior(name), build_case(name).arguments["y"]
    np.testing.assert_allclose(data["observed_data"]["y"], np.ravel(y, "F"))
    for group in ("log_likelihood", "posterior_predictive"):
        assert data[group]["y"].shape == (2, 4, y.size)
        assert np.isfinite(data[group]["y"]).all()
    assert ("class" in data["posterior"]["eta"].dims) == (name == "multinomial")
    assert ("event" in data["constant_data"]) == (name == "survival")


def test_variational_draws_are_one_chain():
    data = export_prior("gaussian", inference="variational")
    for group in ("posterior", "log_prior", "log_likelihood", "posterior_predictive"):
        assert (data[group].sizes["chain"], data[group].sizes["draw"]) == (1, 8)


def test_a_label_is_conditioned_on_its_subjects_other_labels():
    model, rows = build_small_model("subjects"), np.array([1, 5, 20])
    prior = draw_prior(model, 1, 0)
    eta = np.array([predictor(model.design) for predictor in build_linear_predictors(prior)])[0, :, 0]
    errors, precision = (
        model.likelihood.encode(model.outcomes).value - eta,
        np.linalg.inv(compute_error_covariance(prior, 0)),
    )
    variance = 1 / precision.diagonal()
    expected = stats.norm.logpdf(variance * (precision @ errors), 0, np.sqrt(variance)) - np.log(
        model.likelihood.scale[0]
    )
    np.testing.assert_allclose(compute_pointwise(prior, rows).log_density[:, 0], expected[rows])


def test_many_labels_are_sampled_with_a_warning(monkeypatch):
    monkeypatch.setattr(inference_data, "MAX_VALUES", 80)
    with pytest.warns(UserWarning, match="random 10 of the 36 labels.*max_labels=36"):
        sampled = export_prior("gaussian")["log_likelihood"]
    assert sampled.attrs["subsampled"] == "10 of 36 labels"
    complete = export_prior("gaussian", 36)["log_likelihood"]["y"]
    np.testing.assert_allclose(sampled["y"], complete.sel(row=sampled["row"]), atol=1e-8)


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).parents[1].glob("fixtures/format_1/*.m2tv")), ids=lambda path: path.stem
)
def test_a_format_1_model_gives_what_it_stored(path):
    model = load(path)
    data = model.to_arviz()
    assert {"eta", "intercept"} <= set(data["posterior"].data_vars)
    assert "prior" not in data.children
    assert np.isfinite(data["log_likelihood"]["y"]).all()
    assert np.isfinite(model.check_fit()["log_score"]).all()
