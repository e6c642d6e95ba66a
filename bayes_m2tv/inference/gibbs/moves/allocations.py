"""Metropolis steps for the matrix DP's allocations and spike flags, with the coefficients integrated out.

A view's total variance is the same under every proposal, so the scales need not move with them.
"""

from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayes_m2tv.inference.gibbs.state import Plan, Point, Workspace, compute_acceptance, select_tree
from bayes_m2tv.inference.gibbs.target import evaluate_point
from bayes_m2tv.inference.problem import Problem
from bayes_m2tv.model.arrays import Array
from bayes_m2tv.model.hyperparameters import Mixture, draw_mixture
from bayes_m2tv.model.matrix_dp import compute_allocation_probabilities

_REDRAW_ALL, _FLIP_ATOM, _REDRAW_PAIRS, _FLIP_PAIR = range(4)
_KIND_WEIGHTS = np.array([0.35, 0.15, 0.2, 0.3])
# The first two kinds change many pairs at once, so they are proposed less often with more pairs than this.
_FEW_PAIRS = 6


class Variates(NamedTuple):
    """With a leading axis of proposals."""

    kind: Annotated[Array, ""]
    mixture: Mixture
    pair: Annotated[Array, ""]
    is_redrawn: Annotated[Array, "pairs"]
    allocation_uniform: Annotated[Array, "pairs 1"]
    uniform: Annotated[Array, ""]


def is_needed(problem: Problem, plan: Plan) -> bool:
    return True


def draw_variates(rng: np.random.Generator, problem: Problem, plan: Plan) -> Variates:
    shape, pair_count = (plan.sweep_count, plan.allocation_proposals), len(problem.structure.views.pairs)
    mixture = draw_mixture(rng, problem.structure, shape[0] * shape[1])
    pair, share = rng.integers(pair_count, size=shape), rng.random((*shape, 1)) ** 3
    weights = _KIND_WEIGHTS * np.repeat([min(1, _FEW_PAIRS / pair_count) ** 0.5, 1], 2)
    return Variates(
        kind=rng.choice(len(weights), shape, p=weights / weights.sum()),
        mixture=Mixture(*(field.reshape(*shape, *field.shape[1:]) for field in mixture)),
        pair=pair,
        is_redrawn=(rng.random((*shape, pair_count)) < share) | (pair[..., None] == np.arange(pair_count)),
        allocation_uniform=rng.random((*shape, pair_count, 1)),
        uniform=rng.random(shape),
    )


def apply_move(problem: Problem, workspace: Workspace, variates: Variates) -> Workspace:
    state, start = workspace.state, workspace.point
    assert start is not None

    def take_step(point: Point, variates: Variates) -> tuple[Point, None]:
        proposal, log_prior_ratio = _propose_mixture(problem, point.mixture, variates)
        proposed = evaluate_point(problem, workspace, point.position, proposal)
        acceptance = compute_acceptance(proposed.log_density - point.log_density + log_prior_ratio)
        return select_tree(variates.uniform < acceptance, proposed, point), None

    point = jax.lax.scan(take_step, start, variates)[0]
    return workspace._replace(point=point, state=state._replace(position=point.position, mixture=point.mixture))


def _propose_mixture(problem: Problem, mixture: Mixture, variates: Variates) -> tuple[Mixture, Array]:
    """Redraws come from the prior, which then cancels. A flip needs the prior odds of the new flag."""
    kind, pair, is_spiked = variates.kind, variates.pair, mixture.is_spiked
    probabilities = compute_allocation_probabilities(mixture.sticks, problem.structure.views.pairs)
    was_spiked = is_spiked[mixture.allocation[pair]]
    # A pair flips by moving to one of the atoms with the other flag.
    cumulative = jnp.cumsum(probabilities * ((kind != _FLIP_PAIR) | (is_spiked != was_spiked)), 1)
    drawn = (variates.allocation_uniform * cumulative[:, -1:] >= cumulative[:, :-1]).sum(1)
    is_redrawn = jnp.where(
        kind == _FLIP_PAIR, np.arange(len(drawn)) == pair, variates.is_redrawn & (kind == _REDRAW_PAIRS)
    )
    is_flipped = (np.arange(len(is_spiked)) == mixture.allocation[pair]) & (kind == _FLIP_ATOM)
    chance = jnp.where(kind == _FLIP_PAIR, cumulative[pair, -1], jnp.where(was_spiked, 1 - mixture.pi, mixture.pi))
    log_odds = jnp.where((kind == _FLIP_PAIR) | (kind == _FLIP_ATOM), jnp.log(chance) - jnp.log1p(-chance), 0.0)
    changed = mixture._replace(
        allocation=jnp.where(is_redrawn, drawn, mixture.allocation), is_spiked=is_spiked ^ is_flipped
    )
    return select_tree(kind == _REDRAW_ALL, variates.mixture, changed), log_odds
