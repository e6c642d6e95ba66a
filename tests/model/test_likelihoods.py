"""Densities against `scipy.stats`, and draws against those densities and the means."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from bayes_m2tv.model.likelihoods import LIKELIHOODS
from bayes_m2tv.model.likelihoods.count import compute_poisson_quantiles
from bayes_m2tv.model.likelihoods.likelihood import Latent, Outcomes, Variates
from tests.small_problems import build_likelihood

ETA, NOISE, EXPOSURE, DRAW_COUNT = np.array([0.4, -0.3, 1.1]), 0.6, 2.5, 40_000
CENTRE, SCALE = 1.0, 0.7
UNITS = {"centre": np.array([CENTRE]), "scale": np.array([SCALE])}
LOCATION, SD = CENTRE + SCALE * ETA[0], SCALE * NOISE
PARAMETERS = np.array([0.8, -0.5, 0.2])
ORDINAL = build_likelihood("ordinal")
ORDINAL_PROBABILITIES = np.diff(stats.norm.cdf(ORDINAL.compute_cutpoints(PARAMETERS), ETA[0], NOISE))
CONCENTRATION, COUNT_MEAN = np.exp(PARAMETERS[0]), 1.5 * EXPOSURE * np.exp(ETA[0])


def build_class_distribution(probabilities):
    return stats.rv_discrete(values=(np.arange(len(probabilities)), probabilities))


DISTRIBUTIONS = {
    "gaussian": (build_likelihood("gaussian", **UNITS), stats.norm(LOCATION, SD)),
    "student": (build_likelihood("student", **UNITS), stats.t(1 + np.exp(PARAMETERS[0]), LOCATION, SD)),
    "positive": (build_likelihood("positive", **UNITS), stats.lognorm(SD, scale=np.exp(LOCATION))),
    "survival": (build_likelihood("survival", **UNITS), stats.lognorm(SD, scale=np.exp(LOCATION))),
    "count": (build_likelihood("count"), stats.nbinom(CONCENTRATION, CONCENTRATION / (CONCENTRATION + COUNT_MEAN))),
    "binary": (build_likelihood("binary"), stats.bernoulli(stats.norm.cdf(ETA[0] / NOISE))),
    "ordinal": (ORDINAL, build_class_distribution(ORDINAL_PROBABILITIES)),
    "multinomial": (build_likelihood("multinomial"), build_class_distribution(special.softmax(ETA))),
}


def compute_log_density(likelihood, y, weight=1.0, event=1.0, eta=ETA):
    """In the user's units."""
    outcomes = Outcomes(*np.broadcast_arrays(np.asarray(y, float), 0, weight, EXPOSURE, event))
    eta = np.repeat(eta[: likelihood.output_count, None], len(y), 1)
    density = likelihood.compute_log_density(likelihood.encode(outcomes), eta, np.array(NOISE), PARAMETERS)
    return density + likelihood.compute_log_jacobian(outcomes)


def build_latent(likelihood, draw_count):
    eta, parameters = (np.repeat(values[..., None], draw_count, -1) for values in (ETA[:, None], PARAMETERS))
    noise = np.full((1, 1), NOISE)
    return Latent(eta[: likelihood.output_count], noise, parameters, np.zeros(1, int), np.array([EXPOSURE]))


def draw_outcomes(likelihood, is_stratified=False):
    variates = Variates(np.random.default_rng(0), (1, DRAW_COUNT), is_stratified)
    return likelihood.draw_outcomes(build_latent(likelihood, DRAW_COUNT), variates)[0]


def test_every_family_has_reference_distribution():
    assert DISTRIBUTIONS.keys() == LIKELIHOODS.keys()


@pytest.mark.parametrize("family", DISTRIBUTIONS)
def test_log_density_matches_scipy(family):
    likelihood, distribution = DISTRIBUTIONS[family]
    y = distribution.ppf([0.001, 0.05, 0.3, 0.5, 0.8, 0.999])
    is_discrete = likelihood.is_discrete or likelihood.is_categorical
    expected = distribution.logpmf(y) if is_discrete else distribution.logpdf(y)
    np.testing.assert_allclose(compute_log_density(likelihood, y), expected)
    if is_discrete:
        np.testing.assert_allclose(compute_log_density(likelihood, y, weight=3.0), 3 * expected)


@pytest.mark.parametrize("is_stratified", [False, True])
@pytest.mark.parametrize("family", DISTRIBUTIONS)
def test_draws_match_scipy(family, is_stratified):
    likelihood, distribution = DISTRIBUTIONS[family]
    points = distribution.ppf(np.linspace(0.01, 0.99, 30))
    frequencies = (draw_outcomes(likelihood, is_stratified) <= points[:, None]).mean(1)
    assert np.abs(frequencies - distribution.cdf(points)).max() < stats.kstwo.isf(1e-3, DRAW_COUNT)


@pytest.mark.parametrize("family", DISTRIBUTIONS)
def test_mean_matches_scipy(family):
    likelihood, distribution = DISTRIBUTIONS[family]
    mean = likelihood.compute_mean(build_latent(likelihood, 1))[0, ..., 0]
    np.testing.assert_allclose(mean, distribution.pmf(np.arange(len(mean))) if mean.ndim else distribution.mean(), 1e-6)


def test_weight_is_precision_of_numbers():
    y = np.array([-1.0, 2.0])
    gaussian, student = (compute_log_density(DISTRIBUTIONS[name][0], y, 4.0) for name in ("gaussian", "student"))
    np.testing.assert_allclose(gaussian, stats.norm.logpdf(y, LOCATION, SD / 2))
    np.testing.assert_allclose(student, stats.t.logpdf(y, 1 + np.exp(PARAMETERS[0]), LOCATION, SD / 2))


def test_censored_time_has_survival_probability():
    (likelihood, distribution), times = DISTRIBUTIONS["survival"], np.array([0.5, 4.0, 300.0])
    np.testing.assert_allclose(compute_log_density(likelihood, times, event=0.0), distribution.logsf(times))
    assert likelihood.compute_survival(build_latent(likelihood, 1), 4.0).item() == pytest.approx(distribution.sf(4.0))


@pytest.mark.parametrize("separation", [0.0, 1.0, 3.0, 10.0])
def test_survival_prediction_is_median_of_mixture(separation):
    """`separation` is the spread of the draws of η, in units of the noise."""
    likelihood = DISTRIBUTIONS["survival"][0]
    eta = separation * NOISE * np.random.default_rng(0).standard_exponential((1, 50, 100))
    latent = build_latent(likelihood, 100)._replace(eta=eta, task=np.zeros(50, int))
    z = (np.log(likelihood.compute_prediction(latent)) - CENTRE) / SCALE
    np.testing.assert_allclose(stats.norm.cdf(z[:, None], eta[0], NOISE).mean(1), 0.5, atol=1e-3)


def test_bounds_have_tail_probabilities_and_clip_mean():
    likelihood = build_likelihood("gaussian", **UNITS, lower=1.0, upper=1.8, is_censored_at_bounds=True)
    normal = stats.norm(LOCATION, SD)
    expected = [normal.logcdf(1.0), normal.logpdf(1.5), normal.logsf(1.8)]
    np.testing.assert_allclose(compute_log_density(likelihood, [1.0, 1.5, 1.8]), expected)
    draws = draw_outcomes(likelihood, is_stratified=True)
    assert (draws.min(), draws.max()) == (1.0, 1.8)
    assert likelihood.compute_mean(build_latent(likelihood, 1)).item() == pytest.approx(draws.mean(), abs=1e-4)


def test_power_scale_density_matches_draws():
    likelihood = build_likelihood("positive", centre=np.array([4.0]), power=0.5, shift=0.3)
    y, draws = np.linspace(0.01, 30, 3000), draw_outcomes(likelihood, is_stratified=True)
    density = np.exp(compute_log_density(likelihood, y))
    assert np.trapezoid(density, y) == pytest.approx(1)
    assert np.trapezoid(density * y, y) == pytest.approx(draws.mean(), rel=1e-4)
    assert likelihood.compute_mean(build_latent(likelihood, 1)).item() == pytest.approx(draws.mean(), rel=1e-4)


@given(st.sampled_from(["binary", "ordinal", "multinomial"]), st.floats(-200, 200))
def test_class_probabilities_sum_to_one_in_far_tails(family, shift):
    classes = np.arange({"binary": 2, "multinomial": 3, "ordinal": 5}[family])
    density = compute_log_density(DISTRIBUTIONS[family][0], classes, eta=shift * ETA)
    assert np.isfinite(density).all()
    assert special.logsumexp(density) == pytest.approx(0, abs=1e-9)


@given(st.lists(st.floats(-3, 3), min_size=3, max_size=3))
def test_cutpoints_increase_and_keep_mean_and_spread(parameters):
    cutpoints, quantiles = ORDINAL.compute_cutpoints(np.array(parameters))[1:-1], ORDINAL.quantiles
    assert (np.diff(cutpoints) > 0).all()
    for power in (1, 2):
        assert (cutpoints**power - quantiles**power) @ stats.norm.pdf(quantiles) == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize("rate", [0.0, 1e-3, 0.7, 12.0, 30.0, 30.5, 400.0, 1e6])
def test_poisson_quantiles_match_scipy(rate):
    probability = (np.arange(2000).reshape(2, -1) + 0.5) / 2000
    errors = compute_poisson_quantiles(np.full(probability.shape, rate), probability)
    errors -= stats.poisson.ppf(probability, rate)
    assert np.abs(errors).max() <= (rate > 30)
    assert np.abs(errors).mean() < 0.005
