"""The mode and the guide against the dense marginal likelihood."""

from functools import partial

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import special, stats

from bayes_m2tv.inference.compiled import numerics
from bayes_m2tv.inference.coordinates import constrain_position, exponentiate_position, get_slices
from bayes_m2tv.inference.gibbs.adaptation import build_initial_tuning
from bayes_m2tv.inference.mode import build_slab_mixture, find_mode
from bayes_m2tv.inference.problem import build_problem
from bayes_m2tv.inference.variational.svi import _ImportanceWeightedELBO, estimate_pareto_k, fit_guide
from tests.dense_model import compute_label_covariance
from tests.small_problems import build_dataset, build_small_layout, build_small_model


@pytest.fixture(scope="module")
def model():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((30, 2))
    dataset = build_dataset([x], np.arange(30) % 2, x @ [1.0, -0.5] + 0.5 * rng.standard_normal(30))
    return build_small_model(dataset, smooth=False)


@pytest.fixture(scope="module")
def mode(model):
    with numerics():
        return find_mode(model, build_small_layout(model, "examples"))[0]


def compute_log_posterior(model, log_position):
    position, slopes = exponentiate_position(model.structure, log_position)
    continuous, log_prior = constrain_position(model.structure, position)
    sigma, noise = compute_label_covariance(model, continuous, build_slab_mixture(model.structure))
    values = model.likelihood.encode(model.outcomes).value
    return log_prior + np.log(slopes).sum() + stats.multivariate_normal.logpdf(values, cov=sigma + np.diag(noise**2))


@pytest.mark.slow
@pytest.mark.unoptimized
def test_mode_has_zero_gradient_and_unit_curvature_when_whitened(model, mode):
    step, size = 0.01, len(mode.root_covariance)
    shifts = np.pad(step * mode.root_covariance.T, ((0, 0), (0, len(mode.position) - size)))
    upper, lower = ([compute_log_posterior(model, mode.position + sign * x) for x in shifts] for sign in (1, -1))
    curvature = (2 * compute_log_posterior(model, mode.position) - np.add(upper, lower)) / step**2
    np.testing.assert_allclose(np.subtract(upper, lower) / (2 * step), 0, atol=0.15)
    np.testing.assert_allclose(curvature, 1, atol=0.05)


@pytest.mark.slow
@pytest.mark.unoptimized
def test_guide_matches_importance_sampled_posterior(model, mode):
    layout, size = build_small_layout(model, "examples"), get_slices(model.structure).atoms.start
    with numerics():
        guide, _, has_levelled_off, log_ratios = fit_guide(
            build_problem(model, layout, mode.sites),
            None,
            build_initial_tuning(mode),
            layout.cost,
            0,
            2000,
            np.inf,
            lambda *_: None,
        )

    def draw_log_ratios(count, inflation):
        white = np.random.default_rng(0).standard_normal((count, len(mode.position)))
        log_densities = [compute_log_posterior(model, guide.centre + guide.multiply_root(x)) for x in inflation * white]
        return inflation * white, log_densities + (white[:, :size] ** 2).sum(1) / 2

    # The guide's own draws are too narrow a proposal: one of them can take a quarter of the weight.
    white, inflated_ratios = draw_log_ratios(8000, 1.3)
    weights, expected_ratios = special.softmax(inflated_ratios), draw_log_ratios(2000, 1.0)[1]
    assert 1 / (weights @ weights) > 100
    mean = weights @ white[:, :size]
    assert has_levelled_off
    np.testing.assert_allclose(np.sqrt(weights @ white[:, :size] ** 2 - mean**2), 1.1, atol=0.4)
    # The reported ratios are of the returned guide, up to a constant.
    centred = (ratios - np.median(ratios) for ratios in (log_ratios, expected_ratios))
    assert stats.ks_2samp(*centred).pvalue > 0.01
    assert np.abs(mean).max() < 0.4


@pytest.mark.parametrize("shape", [0.3, 0.9])
def test_pareto_k_estimates_tail_of_ratios(shape):
    log_ratios = np.log(stats.genpareto.ppf((np.arange(4000) + 0.5) / 4000, shape))
    assert estimate_pareto_k(log_ratios) == pytest.approx(shape, abs=0.05)


@pytest.mark.parametrize("log_ratios", [np.zeros(0), np.append(np.arange(99.0), np.nan)])
def test_pareto_k_is_nan_without_usable_ratios(log_ratios):
    assert np.isnan(estimate_pareto_k(log_ratios))


@pytest.mark.slow
@pytest.mark.parametrize("particle_count", [1, 8])
def test_importance_weighted_elbo_matches_monte_carlo(particle_count):
    """The target is N(1, 1), and the guide N(0, 1), so the log importance ratio of x is x - 1/2."""

    def compute_loss(key):
        def sample_normal(mean):
            numpyro.sample("x", dist.Normal(mean))

        elbo = _ImportanceWeightedELBO(particle_count)
        return elbo.loss(key, {}, partial(sample_normal, 1.0), partial(sample_normal, 0.0))

    losses = np.asarray(jax.jit(jax.vmap(compute_loss))(jax.random.split(jax.random.key(0), 4000)), float)
    log_ratios = np.random.default_rng(0).standard_normal((200_000, particle_count)) - 0.5
    expected = special.logsumexp(log_ratios, 1).mean() - np.log(particle_count)
    assert -losses.mean() == pytest.approx(expected, abs=4 * stats.sem(losses))
