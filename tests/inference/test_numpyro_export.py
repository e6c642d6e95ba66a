import jax
import numpy as np
import pytest
from numpyro import handlers
from numpyro.infer import Predictive, log_likelihood
from scipy import stats

from bayes_m2tv.inference import numpyro_export
from bayes_m2tv.inference.numpyro_outcomes import observe_outcomes
from bayes_m2tv.model.likelihoods.likelihood import Latent, Variates
from bayes_m2tv.model.task_graph import TaskCovariance
from bayes_m2tv.posterior.prior_draws import draw_prior, draw_prior_outcomes
from examples.benchmarks.agreement import FAMILIES, build_case
from tests.posterior.small_models import build_small_model, prepare_case

pytestmark = pytest.mark.slow
DRAW_COUNT = 2000
# Compiling takes far longer than running.


@pytest.fixture(autouse=True)
def enable_float64():
    with jax.enable_x64(True):
        yield


def assert_same_distribution(first, second, name):
    first, second = (np.reshape(values, (len(values), -1)).astype(float).round(9) for values in (first, second))
    assert stats.ks_2samp(first, second, method="asymp").pvalue.min() > 1e-3 / first.shape[1], name


@pytest.mark.parametrize("name", ["groups", "outcomes", "words"])
def test_predictive_matches_draw_prior(name):
    estimator, arguments = case = build_case(name, 18)
    if name != "outcomes":
        arguments["y"][:8] = np.nan
    _, dataset, fit = prepare_case(case)
    prior, function = draw_prior(fit.model, DRAW_COUNT, 0), estimator.numpyro_model(**arguments)
    sites = jax.jit(lambda key: Predictive(function, num_samples=DRAW_COUNT)(key, y=None))(jax.random.key(0))
    (latent, y), draws, views = draw_prior_outcomes(prior, dataset), prior.flat, prior.compute_view_covariance()
    expected = {
        key: draws[key] for key in ("scales", "noise_scales", "decay", "sigma2", "beta", "alpha", "pi", "allocation")
    }
    expected |= {
        "spike": np.take_along_axis(draws["is_spiked"], draws["allocation"], 1),
        "task_kernel": TaskCovariance(draws["task_own"], draws["task_shared"]).to_matrix(),
        "view_covariance": [views._make(draw).to_matrix() for draw in zip(*views, strict=True)],
        "eta": latent.eta[0].T,
        "y": y[fit.labelled_rows].T,
    }
    for key, values in expected.items():
        assert_same_distribution(sites[key], values, key)
    assert_same_distribution(np.diff(sites["y"][:, :: 18 // 2]), np.diff(expected["y"][:, :: 18 // 2]), "differences")


@pytest.mark.parametrize("name", [*FAMILIES, "bounded", "weights"])
def test_outcome_site_matches_the_likelihood(name):
    model, rng = build_small_model(name), np.random.default_rng(0)
    likelihood, outcomes = model.likelihood, model.outcomes
    eta, noise = rng.standard_normal((likelihood.output_count, 36)), rng.uniform(0.5, 1, 36)
    parameters = rng.normal(*likelihood.get_parameter_prior())

    @jax.jit
    def evaluate_site(eta, noise, parameters, y):
        site = handlers.trace(observe_outcomes).get_trace(model, eta, noise, parameters, y)["y"]
        return site["fn"].log_prob(site["value"]), site["fn"].sample(jax.random.key(0), (DRAW_COUNT,))

    log_density, draws = evaluate_site(eta, noise, parameters, outcomes.y)
    expected = likelihood.compute_log_density(likelihood.encode(outcomes), eta, noise, parameters)
    np.testing.assert_allclose(log_density, expected + likelihood.compute_log_jacobian(outcomes), atol=1e-6)
    if name == "count":
        # The site is NumPyro's own distribution, which its density identifies.
        return
    sd = (noise / np.sqrt(outcomes.weight))[:, None]
    latent = Latent(np.repeat(eta[..., None], DRAW_COUNT, 2), sd, parameters[:, None], outcomes.task, outcomes.exposure)
    assert_same_distribution(draws, likelihood.draw_outcomes(latent, Variates(rng, (36, DRAW_COUNT))).T, name)


def test_log_likelihood_has_a_value_for_each_label():
    estimator, arguments = build_case("multinomial")
    function = estimator.numpyro_model(**arguments)
    sites = jax.jit(Predictive(function, num_samples=3))(jax.random.key(0))
    eta, _ = sites.pop("eta"), sites.pop("y")
    expected = jax.nn.log_softmax(eta)[:, np.arange(36), arguments["y"]]
    np.testing.assert_allclose(jax.jit(lambda sites: log_likelihood(function, sites))(sites)["y"], expected, atol=1e-9)


def test_a_large_model_is_refused(monkeypatch):
    estimator, arguments = build_case("gaussian")
    monkeypatch.setattr(numpyro_export, "MAX_EXPORTED_VALUES", 100)
    with pytest.raises(ValueError, match="numpyro_model supports up to 100 values"):
        estimator.numpyro_model(**arguments)
