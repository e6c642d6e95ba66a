"""A chain's state, and what the moves of one sweep pass to each other."""

from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayes_m2tv.inference.coordinates import Position
from bayes_m2tv.inference.gibbs.coefficients import Coefficients, White
from bayes_m2tv.model.arrays import Array, get_namespace
from bayes_m2tv.model.hyperparameters import Continuous, Covariance, Mixture
from bayes_m2tv.solvers.solver import Factor, RowArray


class State(NamedTuple):
    position: Position
    mixture: Mixture
    white: White
    eta: RowArray
    imputed: Annotated[Array, "missing_cells"]


class Tuning(NamedTuple):
    """What warm-up adapts. The inverse mass matrix is R R', with R = diag(root_covariance, I) diag(step_scale)."""

    root_covariance: Annotated[Array, "dense_coordinates dense_coordinates"]
    step_scale: Annotated[Array, "coordinates"]
    step_size: Annotated[Array, ""]
    step_count: Annotated[Array, ""]
    coefficient_step_count: Annotated[Array, ""]
    acceptance_floor: Annotated[Array, ""]
    """1 in the first block, whose coefficients start far from the posterior, and 0 afterwards."""
    centre: Position
    """The mode, or the mean of the variational guide."""

    def multiply_root(self, values: Position) -> Position:
        """R values."""
        size, scaled = len(self.root_covariance), self.step_scale * values
        return get_namespace(scaled).concatenate([self.root_covariance @ scaled[:size], scaled[size:]])


class Plan(NamedTuple):
    """The counts that shape a compiled block of sweeps."""

    sweep_count: int
    draws_per_sweep: int
    allocation_proposals: int
    max_step_count: int
    period_count: int
    """Whole periods that every second trajectory of the coefficients makes before its quarter period."""
    updates_scales: bool = True
    """False draws them from the variational guide, N(centre, R R')."""


class Residual(NamedTuple):
    """White noise that Matheron's rule maps to the coefficients. It stays fixed while hyperparameters move."""

    white: White
    errors: RowArray


class Point(NamedTuple):
    """One value of the hyperparameters, with what follows from it at a fixed `Residual`."""

    position: Position
    mixture: Mixture
    log_density: Annotated[Array, ""]
    continuous: Continuous
    covariance: Covariance
    factor: Factor
    eta: RowArray
    dual: RowArray


class Record(NamedTuple):
    """One sweep's draws, which share their hyperparameters."""

    continuous: Continuous
    mixture: Mixture
    covariance: Covariance
    coefficients: Coefficients
    """With a leading axis of draws."""
    log_factor: Annotated[Array, "draws"]
    """Each draw's terms have `continuous.scales` times exp(this)."""
    log_density: Annotated[Array, ""]
    coefficient_acceptance: Annotated[Array, ""]


class Workspace(NamedTuple):
    """The state during a sweep. Moves fill in the other fields for the moves after them."""

    state: State
    tuning: Tuning
    residual: Residual | None = None
    point: Point | None = None
    record: Record | None = None
    acceptance: Annotated[Array, ""] = np.array(1.0)
    squared_gradient: Annotated[Array, "coordinates"] = np.array(1.0)


def select_tree[Tree](condition: Array, if_true: Tree, if_false: Tree) -> Tree:
    """A conditional compiles no kernel, where a `where` would compile one for each array."""
    return jax.lax.cond(condition, lambda: if_true, lambda: if_false)


def compute_acceptance(log_ratio: Array, floor: Array | float = 0.0) -> Array:
    """`floor` is the lowest probability of any proposal whose density is finite. Others are rejected."""
    return jnp.where(jnp.isfinite(log_ratio), jnp.exp(jnp.minimum(log_ratio, 0.0)).clip(floor), 0.0)
