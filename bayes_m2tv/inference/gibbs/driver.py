"""Runs the chains side by side, in rounds short enough to report progress and to stop on."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np
from joblib import Parallel, delayed

from bayes_m2tv.inference.compiled import compile_for, numerics, put_on_device
from bayes_m2tv.inference.coordinates import exponentiate_position, get_slices
from bayes_m2tv.inference.gibbs.adaptation import adapt_tuning, exponentiate_tuning
from bayes_m2tv.inference.gibbs.coefficients import White, get_white_shapes
from bayes_m2tv.inference.gibbs.recording import name_draws
from bayes_m2tv.inference.gibbs.state import Plan, State, Tuning
from bayes_m2tv.inference.gibbs.sweep import SweepResult, SweepVariates, draw_sweep_variates, run_sweeps
from bayes_m2tv.inference.problem import Problem
from bayes_m2tv.model.hyperparameters import Mixture, draw_mixture
from bayes_m2tv.solvers.device import get_device

_ROUND_SECONDS, _MAX_ROUND_GROWTH = 1.0, 16
_ATOM_JITTER = 0.3


class Progress(NamedTuple):
    """All that a sampler needs to go on from where it stopped, apart from the problem."""

    seed: int
    plan: Plan
    tuning: Tuning
    states: tuple[State, ...]
    warmup_blocks: int
    completed_blocks: int = 0
    stride: int = 1
    """One draw in this many is kept."""

    @property
    def block_draws(self) -> int:
        return self.plan.sweep_count * self.plan.draws_per_sweep

    @property
    def kept_draws(self) -> int:
        """For each chain. Draws come in whole blocks, so this can exceed the number that was requested."""
        return -(-max(self.completed_blocks - self.warmup_blocks, 0) * self.block_draws // self.stride)


def start_chains(problem: Problem, plan: Plan, tuning: Tuning, chain_count: int, warmup: int, seed: int) -> Progress:
    """Chains start apart around the mode, each with allocations and spike flags from the prior.

    A chain's atoms start equal, so that its first flags follow the labels and not one atom's fit to them.
    `tuning` is for the log position. Chains that draw from a guide start at its centre.
    """
    structure, states, atoms = problem.structure, [], get_slices(problem.structure).atoms
    atom = tuning.centre[atoms].reshape(structure.atom_count, -1)[0]
    for chain in range(chain_count):
        rng = np.random.default_rng([seed, chain])
        position = tuning.centre + plan.updates_scales * tuning.multiply_root(rng.standard_normal(len(tuning.centre)))
        position = np.asarray(exponentiate_position(structure, position)[0])
        position[atoms] = np.tile(atom + _ATOM_JITTER * rng.standard_normal(len(atom)), structure.atom_count)
        mixture = Mixture(*(np.asarray(field[0]) for field in draw_mixture(rng, structure, 1)))
        white, eta = White(*map(np.zeros, get_white_shapes(problem))), np.zeros(problem.sites.value.shape)
        states.append(State(position, mixture, white, eta, problem.sites.value[0, problem.missing_cells]))
    if plan.updates_scales:
        tuning = exponentiate_tuning(structure, tuning)
    return Progress(seed, plan, tuning, tuple(states), 1 + math.ceil(warmup / plan.sweep_count))


class Sampler:
    """`draws` holds named arrays of (chain, draw, ...). `slices` is `Layout.slices`."""

    def __init__(
        self,
        problem: Problem,
        slices: dict[str, tuple[str, slice]],
        progress: Progress,
        draws: dict[str, np.ndarray],
        n_jobs: int | None,
        is_batched: bool | None = None,
    ) -> None:
        """`is_batched` runs all chains in one program, which is the default on an accelerator."""
        self._problem, self._slices, self._n_jobs = problem, slices, n_jobs
        self._batches = _batch_chains(progress, is_batched)
        self.progress, self._parts, self._round_blocks = progress, [draws] if draws else [], 1

    def run_until(self, draw_count: int, deadline: float = np.inf) -> Iterator[tuple[int, int]]:
        """Advance until every chain has this many draws. Yields the sweeps completed and required, with warm-up."""
        sampling_blocks = (draw_count - 1) * self.progress.stride // self.progress.block_draws + 1
        with Parallel(self._n_jobs, prefer="threads", batch_size=1, pre_dispatch="all") as parallel:
            while (completed := self.progress.completed_blocks) < (
                goal := self.progress.warmup_blocks + sampling_blocks
            ):
                is_warmup, start_time = completed < self.progress.warmup_blocks, time.monotonic()
                block_count = 1 if is_warmup else min(self._round_blocks, goal - completed)
                self._advance(parallel, block_count, is_warmup)
                block_seconds = (time.monotonic() - start_time) / block_count
                round_seconds = min(_ROUND_SECONDS, deadline - time.monotonic())
                self._round_blocks = int(np.clip(round_seconds / block_seconds, 1, _MAX_ROUND_GROWTH * block_count))
                yield (completed + block_count) * self.progress.plan.sweep_count, goal * self.progress.plan.sweep_count

    def end_warmup(self) -> None:
        progress = self.progress
        self.progress = progress._replace(warmup_blocks=min(progress.warmup_blocks, progress.completed_blocks))

    def thin_draws(self) -> None:
        """Keep every second draw, of those so far and of those to come."""
        draws = {name: values[:, ::2].copy() for name, values in self.collect_draws().items()}
        self.progress, self._parts = self.progress._replace(stride=2 * self.progress.stride), [draws]

    def collect_draws(self) -> dict[str, np.ndarray]:
        if len(self._parts) > 1:
            self._parts = [{name: np.concatenate([part[name] for part in self._parts], 1) for name in self._parts[0]}]
        return self._parts[0] if self._parts else {}

    def _advance(self, parallel: Parallel, block_count: int, is_warmup: bool) -> None:
        progress = self.progress
        outputs = parallel(delayed(_run_blocks)(self._problem, progress, batch, block_count) for batch in self._batches)
        states = tuple(state for batch_states, _ in outputs for state in batch_states)
        result = jax.tree.map(lambda *parts: np.concatenate(parts), *(result for _, result in outputs))
        tuning, parts = progress.tuning, self._parts
        if is_warmup:
            tuning = adapt_tuning(self._problem, progress.plan, tuning, result, progress.completed_blocks)
        else:
            first_kept = -(progress.completed_blocks - progress.warmup_blocks) * progress.block_draws % progress.stride
            parts = [*parts, name_draws(result, self._slices, slice(first_kept, None, progress.stride))]
        progress = progress._replace(
            tuning=tuning, states=states, completed_blocks=progress.completed_blocks + block_count
        )
        # One statement, so that Ctrl-C cannot separate the states from their draws.
        self.progress, self._parts = progress, parts


def compile_sweeps(problem: Problem, progress: Progress) -> None:
    """Compile the program that a `Sampler` runs. Only the shapes of the arguments matter."""
    chains = _batch_chains(progress, None)[0]
    state = _stack([progress.states[chain] for chain in chains])
    _compile_block(problem, progress.tuning, state, _draw_block_variates(problem, progress, chains, 0))


def _batch_chains(progress: Progress, is_batched: bool | None) -> list[Sequence[int]]:
    chains = range(len(progress.states))
    is_batched = get_device().is_batched if is_batched is None else is_batched
    return [chains] if is_batched else [[chain] for chain in chains]


def _run_blocks(
    problem: Problem, progress: Progress, chains: Sequence[int], block_count: int
) -> tuple[list[State], SweepResult]:
    """New states, and results with leading axes of chains and sweeps."""

    def add_chain_axis(leaf: jax.Array) -> np.ndarray:
        return np.asarray(leaf) if len(chains) > 1 else np.asarray(leaf)[None]

    with numerics():
        constants, results = put_on_device((problem, progress.tuning)), []
        state, program = _stack([progress.states[chain] for chain in chains]), None
        for block in range(progress.completed_blocks, progress.completed_blocks + block_count):
            variates = _draw_block_variates(problem, progress, chains, block)
            program = program or _compile_block(*constants, state, variates)
            state, result = program(*constants, state, variates)
            results.append(jax.tree.map(add_chain_axis, result))
        state = jax.tree.map(add_chain_axis, state)
    states = [jax.tree.map(lambda leaf, index=index: np.array(leaf[index]), state) for index in range(len(chains))]
    return states, jax.tree.map(lambda *parts: np.concatenate(parts, 1), *results)


def _draw_block_variates(problem: Problem, progress: Progress, chains: Sequence[int], block: int) -> SweepVariates:
    """Each chain has a random stream of its own for each block."""
    rngs = [np.random.default_rng([progress.seed, chain, 1 + block]) for chain in chains]
    return _stack([draw_sweep_variates(rng, problem, progress.plan) for rng in rngs])


def _stack[Tree](trees: Sequence[Tree]) -> Tree:
    """One tree gets no axis of chains."""
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees) if len(trees) > 1 else trees[0]


def _compile_block(
    problem: Problem, tuning: Tuning, state: State, variates: SweepVariates
) -> Callable[..., tuple[State, SweepResult]]:
    return compile_for(_run_batched_sweeps if state.position.ndim > 1 else run_sweeps, problem, tuning, state, variates)


def _run_batched_sweeps(
    problem: Problem, tuning: Tuning, states: State, variates: SweepVariates
) -> tuple[State, SweepResult]:
    return jax.vmap(lambda state, own: run_sweeps(problem, tuning, state, own))(states, variates)
