"""The position's prior density against `draw_continuous`, and both against the distributions that `Prior` names."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from scipy import stats

from bayes_m2tv.inference.coordinates import constrain_position, exponentiate_position
from bayes_m2tv.model.hyperparameters import FREE_EXCESS, draw_continuous
from tests.small_problems import LIGHT, build_likelihood, compute_positions, get_small_model


@pytest.fixture(scope="module")
def structure():
    """With every block of the position, and scales of a power other than 1."""
    return replace(get_small_model("panel"), likelihood=build_likelihood("student")).structure


def test_draws_follow_documented_distributions(structure):
    draws = draw_continuous(np.random.default_rng(0), structure, 5000)
    atoms, free = (roots[:, 0] @ roots[:, 0].mT for roots in (draws.atom_roots, draws.free_roots))
    uniforms = [
        2 * stats.t.cdf(draws.scales[:, 0] / LIGHT.amplitude, 3) - 1,
        stats.betaprime.cdf((draws.scales / structure.scale_prior) ** 2 / 3, structure.scale_power / 2, 1.5),
        2 * stats.t.cdf(draws.noise_scales[:, 0] / LIGHT.noise, 3) - 1,
        stats.betaprime.cdf((draws.noise_scales[:, 1] / LIGHT.noise_spread) ** 2 / 3, 6, 1.5),
        stats.norm.cdf(draws.noise_deviations / draws.noise_scales[:, 1:]),
        stats.norm.cdf(draws.decay, *LIGHT.decay),
        stats.betaprime.cdf(draws.sigma2[:, 0] / (3 * LIGHT.coupling), 1, 1),
        # The diagonal of an inverse-Wishart matrix of mean I, with size + excess degrees of freedom, is inverse-gamma.
        *(
            stats.invgamma.cdf(matrices.diagonal(0, 1, 2), (excess + 1) / 2, scale=(excess - 1) / 2)
            for matrices, excess in ((atoms, LIGHT.atom_freedom), (free, FREE_EXCESS))
        ),
    ]
    assert min(stats.kstest(column, "uniform").pvalue for column in np.column_stack(uniforms).T) > 1e-3


def test_gain_multiplies_scales_and_has_log_mean_zero():
    structure = get_small_model("binary subjects").structure
    draws = draw_continuous(np.random.default_rng(0), structure, 5000)
    ratios = draws.scales / draws.gain / structure.scale_prior
    assert stats.kstest(ratios[:, 0] ** 2 / 3, stats.betaprime(structure.scale_power[0] / 2, 1.5).cdf).pvalue > 1e-3
    assert abs(np.log(draws.gain).mean()) < 4 * np.log(draws.gain).std() / np.sqrt(len(ratios))


def test_constrain_position_inverts_unconstraining(structure):
    draws = draw_continuous(np.random.default_rng(0), structure, 3)
    for index, position in enumerate(compute_positions(structure, draws)):
        for actual, expected in zip(constrain_position(structure, position)[0], draws, strict=True):
            np.testing.assert_allclose(actual, expected[index], atol=1e-10)


def test_exponentiate_position_returns_its_derivative(structure):
    log_position, step = np.random.default_rng(0).normal(0, 3, 100), 1e-6
    upper, lower = (exponentiate_position(structure, log_position + shift)[0] for shift in (step, -step))
    slopes = exponentiate_position(structure, log_position)[1]
    expected = np.pad(slopes, (0, len(log_position) - len(slopes)), constant_values=1)
    np.testing.assert_allclose((upper - lower) / (2 * step), expected, rtol=1e-6)


def compute_log_prior(position, structure):
    return constrain_position(structure, position)[1]


@pytest.mark.slow
def test_log_prior_is_density_of_draws(structure):
    """Stein's identity: E[f(x) ∂ log p / ∂x_i + ∂f / ∂x_i] = 0, here for f = 1 and for f = tanh(x_j)."""
    positions = compute_positions(structure, draw_continuous(np.random.default_rng(0), structure, 20_000))
    with jax.enable_x64(True):
        compute_scores = jax.jit(
            lambda rows: jax.lax.map(lambda row: jax.grad(compute_log_prior)(row, structure), rows)
        )
        scores = np.asarray(compute_scores(positions))
    squashed = np.tanh(positions)
    for index, score in enumerate(scores.T):
        residuals = np.column_stack([squashed, np.ones(len(score))]) * score[:, None]
        residuals[:, index] += 1 - squashed[:, index] ** 2
        assert np.abs(residuals.mean(0) / residuals.std(0)).max() * np.sqrt(len(score)) < 4.5, index
