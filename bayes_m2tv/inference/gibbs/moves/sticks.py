"""Conjugate steps for the matrix DP's sticks γ, its concentration α, and the spike probability π."""

from typing import Annotated, NamedTuple

import jax.numpy as jnp
import numpy as np

from bayes_m2tv.inference.gibbs.state import Plan, Workspace
from bayes_m2tv.inference.problem import Problem
from bayes_m2tv.model.arrays import Array

# Each attempt of the gamma sampler succeeds with probability over .95, so all fail less than once in 10¹⁰ draws.
_GAMMA_ATTEMPTS = 8


class GammaVariates(NamedTuple):
    normal: Annotated[Array, "*shape attempts"]
    log_uniform: Annotated[Array, "*shape attempts"]
    log_boost: Annotated[Array, "*shape"]


class Variates(NamedTuple):
    gate_uniform: Annotated[Array, "pairs atoms-1"]
    beta: GammaVariates
    """Two for each stick, then two for π."""
    concentration: Annotated[Array, ""]
    flag_uniform: Annotated[Array, "atoms"]


def is_needed(problem: Problem, plan: Plan) -> bool:
    return True


def draw_variates(rng: np.random.Generator, problem: Problem, plan: Plan) -> Variates:
    (pair_count, view_count), atom_count = problem.structure.views.membership.shape, problem.structure.atom_count
    count, stick_count = plan.sweep_count, view_count * (atom_count - 1)
    attempts = (count, 2, stick_count + 1, _GAMMA_ATTEMPTS)
    return Variates(
        rng.random((count, pair_count, atom_count - 1)),
        GammaVariates(
            rng.standard_normal(attempts), -rng.standard_exponential(attempts), -rng.standard_exponential(attempts[:-1])
        ),
        rng.standard_gamma(1 + stick_count, count),
        rng.random((count, atom_count)),
    )


def apply_move(problem: Problem, workspace: Workspace, variates: Variates) -> Workspace:
    """Also redraws the flags of unused atoms, on which nothing else depends."""
    structure, mixture = problem.structure, workspace.state.mixture
    successes, failures = _count_gates(structure.views.pairs, mixture.sticks, mixture.allocation, variates.gate_uniform)
    spike_count = mixture.is_spiked.sum()
    first = jnp.append(1 + successes, structure.spike_prior[0] + spike_count)
    second = jnp.append(mixture.alpha + failures, structure.spike_prior[1] + structure.atom_count - spike_count)
    # A plain Beta draw rounds to 1 when α is small, and α then collapses to 0. Logs of gamma variates do not.
    log_first, log_second = compute_log_gamma(jnp.stack([first, second]), variates.beta)
    log_complement = -jnp.logaddexp(0.0, log_first - log_second)
    drawn = -jnp.expm1(log_complement)
    is_used = (mixture.allocation[:, None] == np.arange(structure.atom_count)).any(0)
    mixture = mixture._replace(
        is_spiked=jnp.where(is_used, mixture.is_spiked, variates.flag_uniform < drawn[-1]),
        sticks=drawn[:-1].reshape(successes.shape),
        alpha=variates.concentration / (structure.concentration_rate - log_complement[:-1].sum()),
        pi=drawn[-1],
    )
    return workspace._replace(state=workspace.state._replace(mixture=mixture))


def compute_log_gamma(shape: Array, variates: GammaVariates) -> Array:
    """The log of a Gamma(shape) variate: Marsaglia and Tsang's for shape + 1, × U^(1/shape). JAX's compiles slowly."""
    mode = shape[..., None] + 2 / 3
    cube = (1 + variates.normal / jnp.sqrt(9 * mode)).clip(np.finfo(np.float32).tiny) ** 3
    is_accepted = variates.log_uniform < variates.normal**2 / 2 + mode * (1 - cube + jnp.log(cube))
    first = jnp.take_along_axis(cube, is_accepted.argmax(-1)[..., None], -1)
    return jnp.log(mode * first)[..., 0] + variates.log_boost / shape


def _count_gates(pairs: Array, sticks: Array, allocation: Array, uniform: Array) -> Array:
    """Each stick's successes and failures.

    At every atom that it reaches, the last excepted, a pair has a Bernoulli(γ) trial on each of its two sticks. Both
    succeed at its own atom, and not both at the atoms that it passed.
    """
    left, right = sticks[pairs.T]
    atom = np.arange(sticks.shape[1])
    is_passed, is_chosen = atom < allocation[:, None], atom == allocation[:, None]
    level = uniform * (1 - left * right)
    only_left = level < left * (1 - right)
    trials = jnp.stack([only_left, ~only_left & (level < left * (1 - right) + right * (1 - left))])
    on_stick = 1.0 * (pairs.T[:, :, None] == np.arange(len(sticks)))
    return jnp.einsum("spv,osph->ovh", on_stick, 1.0 * jnp.stack([is_chosen | is_passed & trials, is_passed & ~trials]))
