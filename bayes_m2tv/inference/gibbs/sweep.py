"""One sweep: a short list of moves, chosen once, outside the trace."""

from typing import Annotated, NamedTuple, Protocol

import jax
import numpy as np

from bayes_m2tv.inference.gibbs.moves import (
    allocations,
    atoms,
    coefficients,
    guide,
    imputation,
    residual,
    scales,
    sticks,
)
from bayes_m2tv.inference.gibbs.state import Plan, Record, State, Tuning, Workspace
from bayes_m2tv.inference.problem import Problem
from bayes_m2tv.model.arrays import Array

type SweepVariates = list[object | None]
"""One entry for each of `MOVES`, which is None for a move that the sweep leaves out."""


class Move[Variates](Protocol):
    def is_needed(self, problem: Problem, plan: Plan) -> bool: ...

    def draw_variates(self, rng: np.random.Generator, problem: Problem, plan: Plan) -> Variates:
        """With a leading axis of `plan.sweep_count` sweeps."""

    def apply_move(self, problem: Problem, workspace: Workspace, variates: Variates) -> Workspace: ...


MOVES: tuple[Move, ...] = (
    residual,  # the coefficients, as white noise
    scales,  # scales, σ², atoms and the likelihood's parameters | that noise
    guide,  # or, in the variational engine, a draw of those from its guide
    allocations,  # allocations and spike flags | that noise
    imputation,  # missing cells | hyperparameters
    coefficients,  # coefficients | hyperparameters, which gives the draws
    atoms,  # atoms | components
    sticks,  # γ, α and π | allocations and spike flags
)


class SweepResult(NamedTuple):
    record: Record
    acceptance: Annotated[Array, ""]
    squared_gradient: Annotated[Array, "coordinates"]


def draw_sweep_variates(rng: np.random.Generator, problem: Problem, plan: Plan) -> SweepVariates:
    return [move.draw_variates(rng, problem, plan) if move.is_needed(problem, plan) else None for move in MOVES]


def run_sweep(problem: Problem, tuning: Tuning, state: State, variates: SweepVariates) -> tuple[State, SweepResult]:
    """A pure function, which `jax.vmap` can batch over the states and variates of several chains."""
    workspace = Workspace(state, tuning)
    for move, own in zip(MOVES, variates, strict=True):
        if own is not None:
            workspace = move.apply_move(problem, workspace, own)
    assert workspace.record is not None
    return workspace.state, SweepResult(workspace.record, workspace.acceptance, workspace.squared_gradient)


def run_sweeps(problem: Problem, tuning: Tuning, state: State, variates: SweepVariates) -> tuple[State, SweepResult]:
    return jax.lax.scan(lambda state, own: run_sweep(problem, tuning, state, own), state, variates)
