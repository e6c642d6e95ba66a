"""Replace the continuous hyperparameters, apart from the atoms, by a draw from the variational guide."""

from typing import Annotated

import jax
import jax.numpy as jnp
import numpy as np

from bayes_m2tv.inference.coordinates import exponentiate_position, get_slices
from bayes_m2tv.inference.gibbs.state import Plan, Workspace
from bayes_m2tv.inference.gibbs.target import evaluate_point
from bayes_m2tv.inference.problem import Problem
from bayes_m2tv.model.arrays import Array

_MAX_DENSITY_DROP = 5.0
"""In standard deviations of the difference between the log densities of two Gaussian draws."""


def is_needed(problem: Problem, plan: Plan) -> bool:
    return not plan.updates_scales


def draw_variates(rng: np.random.Generator, problem: Problem, plan: Plan) -> np.ndarray:
    return rng.standard_normal((plan.sweep_count, get_slices(problem.structure).atoms.stop))


def apply_move(problem: Problem, workspace: Workspace, variates: Annotated[Array, "coordinates"]) -> Workspace:
    """A draw is rejected if it lowers the log density by far more than two draws of the guide should differ.

    Such a draw moves the coefficients far from separable labels, or has a covariance that rounding makes indefinite.
    """
    state, tuning, atoms = workspace.state, workspace.tuning, get_slices(problem.structure).atoms
    drawn = exponentiate_position(problem.structure, tuning.centre + tuning.multiply_root(variates))[0]
    positions = jnp.stack([state.position, drawn]).at[1, atoms].set(state.position[atoms])
    points = jax.lax.map(lambda position: evaluate_point(problem, workspace, position, state.mixture), positions)
    current, proposed = jnp.nan_to_num(points.log_density, nan=-jnp.inf, posinf=-jnp.inf, neginf=-jnp.inf)
    is_accepted = proposed > current - _MAX_DENSITY_DROP * np.sqrt(atoms.start)
    return workspace._replace(point=jax.tree.map(lambda leaf: leaf[is_accepted.astype(int)], points))
