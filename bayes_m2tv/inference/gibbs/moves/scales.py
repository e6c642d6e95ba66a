"""Hamiltonian Monte Carlo for the continuous hyperparameters: scales, σ², atoms and the likelihood's parameters."""

from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayes_m2tv.inference.coordinates import Position, get_slices
from bayes_m2tv.inference.gibbs.state import Plan, Point, Workspace, compute_acceptance, select_tree
from bayes_m2tv.inference.gibbs.target import evaluate_point
from bayes_m2tv.inference.problem import Problem
from bayes_m2tv.model.arrays import Array

_STEP_JITTER = (0.6, 1.3)
# Some steps are much shorter, so that a chain can leave a high-curvature region.
_SHORT_STEP_PROBABILITY, _SHORT_STEP_FACTOR = 0.1, 0.3

# A divergent trajectory can end where rounding makes the density huge. Rejecting both signs keeps detailed balance.
_MAX_ENERGY_ERROR = 100.0


class Variates(NamedTuple):
    momentum: Annotated[Array, "coordinates"]
    step_factor: Annotated[Array, ""]
    uniform: Annotated[Array, ""]


def is_needed(problem: Problem, plan: Plan) -> bool:
    return plan.updates_scales


def draw_variates(rng: np.random.Generator, problem: Problem, plan: Plan) -> Variates:
    count = plan.sweep_count
    shortening = np.where(rng.random(count) < _SHORT_STEP_PROBABILITY, _SHORT_STEP_FACTOR, 1.0)
    momentum = rng.standard_normal((count, get_slices(problem.structure).atoms.stop))
    return Variates(momentum, rng.uniform(*_STEP_JITTER, count) * shortening, rng.random(count))


def apply_move(problem: Problem, workspace: Workspace, variates: Variates) -> Workspace:
    state, tuning = workspace.state, workspace.tuning
    root, size, step = tuning.root_covariance, len(tuning.root_covariance), tuning.step_size * variates.step_factor

    # The many coordinates after the dense ones are nearly standard normal. That part of their motion is a rotation,
    # which has no energy error, so their number does not limit the step size.
    indices, angle = np.arange(len(state.position)), step * tuning.step_scale
    is_rotated, cos, sin = indices >= size, jnp.cos(angle), jnp.sin(angle)
    centre = tuning.centre * (indices < get_slices(problem.structure).atoms.start)

    def evaluate_density(position: Position) -> tuple[Array, Point]:
        point = evaluate_point(problem, workspace, position, state.mixture)
        return point.log_density, point

    def take_step(index: Array, carry: tuple) -> tuple:
        """Step 0 only evaluates the start, so that the gradient is compiled once."""
        position, momentum, first, *_ = carry
        gradient, point = jax.grad(evaluate_density, has_aux=True)(position)
        gradient = tuning.step_scale * jnp.concatenate([gradient[:size] @ root, gradient[size:]])
        displacement = is_rotated * (position - centre)
        duration = jnp.where((index == 0) | (index == tuning.step_count), step / 2, step)
        momentum += duration * (gradient + tuning.step_scale * displacement)
        drift = step * tuning.multiply_root(momentum)
        position += jnp.where(is_rotated, (cos - 1) * displacement + sin * momentum, drift)
        turned = jnp.where(is_rotated & (index < tuning.step_count), cos * momentum - sin * displacement, momentum)
        return position, turned, select_tree(index == 0, (point, gradient), first), point

    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(evaluate_density, state.position)[1])
    start = (state.position, variates.momentum, (blank, variates.momentum), blank)
    _, momentum, (first, gradient), last = jax.lax.fori_loop(0, tuning.step_count + 1, take_step, start)
    kinetic_change = (momentum @ momentum - variates.momentum @ variates.momentum) / 2
    log_ratio = last.log_density - first.log_density - kinetic_change
    acceptance = compute_acceptance(jnp.where(jnp.abs(log_ratio) < _MAX_ENERGY_ERROR, log_ratio, -jnp.inf))
    point = select_tree(variates.uniform < acceptance, last, first)
    return workspace._replace(point=point, acceptance=acceptance, squared_gradient=gradient**2)
