"""NumPyro's SVI for the continuous hyperparameters, with the coefficients integrated out.

The guide is Gaussian, in coordinates that the Hessian at the mode whitens, so it starts as the Laplace approximation.
It maximises the importance-weighted ELBO, which covers a skewed posterior better the more particles it has.
"""

import time
from collections.abc import Callable
from typing import Annotated, Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from arviz_stats.base import array_stats
from numpyro.infer import SVI, Trace_ELBO
from numpyro.optim import Adam

from bayes_m2tv.inference.compiled import compile_for, put_on_device
from bayes_m2tv.inference.coordinates import get_slices
from bayes_m2tv.inference.gibbs.state import Tuning
from bayes_m2tv.inference.mode import Objective, build_slab_mixture, compute_log_evidence
from bayes_m2tv.inference.problem import Problem
from bayes_m2tv.inference.propagation import Marginals
from bayes_m2tv.model.arrays import Array
from bayes_m2tv.solvers.device import estimate_device_seconds

type Parameters = dict[str, Array]

ROUND_STEPS, DEFAULT_MAX_STEPS = 25, 2000
_WINDOW_ROUNDS, _MIN_ELBO_GAIN = 3, 0.1
_LEARNING_RATE, _DECAY_STEPS, _MAX_GRADIENT = 0.06, 40, 10.0
_RATIO_COUNT = 200
_STEP_SECONDS, _MAX_PARTICLES = 0.1, 8
_QUADRATURE_COST = 25_000
"""For each row: the operations that take as long as the likelihood and its gradient at every node."""


def fit_guide(
    problem: Problem,
    marginals: Marginals | None,
    start: Tuning,
    cost: float,
    seed: int,
    max_steps: int,
    deadline: float,
    report: Callable[[int, int], None],
) -> tuple[Tuning, Annotated[np.ndarray, "rounds"], bool, Annotated[np.ndarray, "guide_draws"]]:
    """The guide, each round's mean ELBO, whether that levelled off, and the log importance ratios of its draws.

    `cost` is one gradient's floating-point operations, which sets the number of particles.
    """
    size, dense_size = get_slices(problem.structure).atoms.start, len(start.root_covariance)
    parameters = {"location": np.zeros(size), "log_scale": np.zeros(size), "lower": np.zeros((dense_size, dense_size))}
    optimizer_state = jax.tree.leaves(_build_optimizer().init(parameters))
    if marginals is not None and problem.structure.has_likelihood_parameters:
        cost += _QUADRATURE_COST * marginals.mean.size
    particle_count = int(np.clip(_STEP_SECONDS / estimate_device_seconds(cost), 1, _MAX_PARTICLES))
    constants, rng = put_on_device((problem, marginals, start, particle_count)), np.random.default_rng(seed)
    elbos, has_levelled_off = np.zeros((0, ROUND_STEPS)), False
    while not has_levelled_off and elbos.size < max_steps and (not elbos.size or time.monotonic() < deadline):
        arguments = (*constants, optimizer_state, rng.integers(2**32, size=2, dtype=np.uint32))
        optimizer_state, losses = compile_for(_run_steps, *arguments)(*arguments)
        # A step whose loss or gradient is not finite is skipped, and has a loss of NaN.
        elbos = np.vstack([elbos, -np.asarray(losses)])
        report(elbos.size, max_steps)
        if len(elbos) >= 2 * _WINDOW_ROUNDS:
            earlier, later = elbos[-2 * _WINDOW_ROUNDS :].reshape(2, -1)
            noise = np.sqrt((np.nanvar(earlier) + np.nanvar(later)) / len(later))
            has_levelled_off = bool(np.nanmean(later) - np.nanmean(earlier) < max(noise, _MIN_ELBO_GAIN))
    optimizer = _build_optimizer()
    parameters = optimizer.get_params(
        jax.tree.unflatten(jax.tree.structure(optimizer.init(parameters)), optimizer_state)
    )
    location, log_scale, lower = (np.asarray(parameters[name]) for name in ("location", "log_scale", "lower"))
    padding = (0, len(start.centre) - size)
    guide = start._replace(
        centre=start.centre + start.multiply_root(np.pad(location, padding)),
        root_covariance=start.root_covariance @ _build_unit_triangle(lower),
        step_scale=np.pad(np.exp(log_scale), padding),
    )
    objective = Objective(problem, marginals, deadline)
    ratios = [
        white @ white / 2 - objective.evaluate(guide.centre + guide.multiply_root(np.pad(white, padding)))[0]
        for white in rng.standard_normal((_RATIO_COUNT, size))
        if time.monotonic() < deadline
    ]
    return guide, np.nanmean(elbos, 1), has_levelled_off, np.array(ratios)


def estimate_pareto_k(log_ratios: np.ndarray) -> float:
    """ArviZ's PSIS estimate. It takes log likelihoods, and negates them."""
    if len(log_ratios) < ROUND_STEPS or not np.isfinite(log_ratios).all():
        return np.nan
    return float(array_stats.psislw(-log_ratios)[1])


def _build_optimizer() -> Adam:
    return numpyro.optim.ClippedAdam(lambda step: _LEARNING_RATE / (1 + step / _DECAY_STEPS), clip_norm=_MAX_GRADIENT)


def _build_unit_triangle(lower: Array) -> Array:
    size = len(lower)
    return np.eye(size) + np.tri(size, k=-1) * lower / size**0.5


class _ImportanceWeightedELBO(Trace_ELBO):
    """Particles run in turn. NumPyro's `RenyiELBO` would vmap them, and so hand LAPACK a stack."""

    def loss(self, rng_key: Array, *arguments: Any, **options: Any) -> Array:
        def compute_log_ratio(key: Array) -> Array:
            return -Trace_ELBO().loss(key, *arguments, **options)

        log_ratios = jax.lax.map(compute_log_ratio, jax.random.split(rng_key, self.num_particles))
        return -jax.nn.logmeanexp(log_ratios)


def _run_steps(
    problem: Problem, marginals: Marginals | None, start: Tuning, particle_count: int, state: list[Array], key: Array
) -> tuple[list[Array], Array]:
    size, dense_size = get_slices(problem.structure).atoms.start, len(start.root_covariance)

    def model() -> None:
        flat = dist.ImproperUniform(dist.constraints.real, (), (dense_size,))
        dense = numpyro.sample("dense", flat)
        rest = numpyro.sample("rest", dist.ImproperUniform(dist.constraints.real, (), (size - dense_size,)))
        position = start.centre + start.multiply_root(
            jnp.concatenate([dense, rest, jnp.zeros(len(start.centre) - size)])
        )
        numpyro.factor(
            "evidence", compute_log_evidence(position, build_slab_mixture(problem.structure), problem, marginals)
        )

    def guide() -> None:
        location, scale = (
            numpyro.param("location", jnp.zeros(size)),
            jnp.exp(numpyro.param("log_scale", jnp.zeros(size))),
        )
        root = _build_unit_triangle(numpyro.param("lower", jnp.zeros((dense_size, dense_size)))) * scale[:dense_size]
        numpyro.sample("dense", dist.MultivariateNormal(location[:dense_size], scale_tril=root, validate_args=False))
        numpyro.sample("rest", dist.Normal(location[dense_size:], scale[dense_size:], validate_args=False).to_event(1))

    svi = SVI(model, guide, _build_optimizer(), _ImportanceWeightedELBO(particle_count))
    initial = svi.init(jax.random.wrap_key_data(jnp.asarray(key), impl="threefry2x32"))
    initial = initial._replace(optim_state=jax.tree.unflatten(jax.tree.structure(initial.optim_state), state))
    final, losses = jax.lax.scan(lambda current, _: svi.stable_update(current), initial, length=ROUND_STEPS)
    return jax.tree.leaves(final.optim_state), losses
