"""What warm-up tunes. Chains pool their statistics, so a short warm-up is enough."""

import math

import numpy as np

from bayes_m2tv.inference.coordinates import exponentiate_position, get_slices
from bayes_m2tv.inference.gibbs.planning import SWEEPS_PER_BLOCK, TYPICAL_STEP_COUNT
from bayes_m2tv.inference.gibbs.state import Plan, Tuning
from bayes_m2tv.inference.gibbs.sweep import SweepResult
from bayes_m2tv.inference.mode import Mode
from bayes_m2tv.inference.problem import Problem
from bayes_m2tv.model.hyperparameters import Structure

_TRAJECTORY_LENGTH = 4.0
# A short trajectory makes a random walk. To reach this length, one can take the typical count at any cost.
_MIN_TRAJECTORY_LENGTH = 2.4
_INITIAL_STEP_SIZE, _MAX_STEP_SIZE, _TARGET_ACCEPTANCE = 0.45, 1.0, 0.8
_INITIAL_COEFFICIENT_STEPS, _MAX_COEFFICIENT_STEPS, _TARGET_COEFFICIENT_ACCEPTANCE = 6.0, 100.0, 0.8
# A chain can reach scales far above those of warm-up, where fewer steps would leave it stuck.
_MIN_STRETCHED_COEFFICIENT_STEPS = 12.0
_ADAPTATION_GAIN = 2.5
_STEP_SCALE_RANGE = (0.02, 1.8)


def build_initial_tuning(mode: Mode) -> Tuning:
    """For the first block, in which only the coefficients and the matrix DP move."""
    return Tuning(
        root_covariance=mode.root_covariance,
        step_scale=np.ones(len(mode.position)),
        step_size=np.array(0.0),
        step_count=np.array(1),
        coefficient_step_count=np.array(4 * _INITIAL_COEFFICIENT_STEPS),
        acceptance_floor=np.array(1.0),
        centre=mode.position,
    )


def exponentiate_tuning(structure: Structure, tuning: Tuning) -> Tuning:
    """From the log position to the position, by the Jacobian at the centre."""
    centre, slopes = exponentiate_position(structure, tuning.centre)
    slopes = np.pad(slopes, (0, len(centre)), constant_values=1)[: len(tuning.root_covariance)]
    return tuning._replace(centre=centre, root_covariance=slopes[:, None] * tuning.root_covariance)


def adapt_tuning(problem: Problem, plan: Plan, tuning: Tuning, result: SweepResult, block_index: int) -> Tuning:
    """`result` has leading axes of chains and sweeps. The mass matrix follows E[gradient²], which is E[curvature]."""
    if block_index == 0:
        step_size, step_scale, coefficient_steps = _INITIAL_STEP_SIZE, tuning.step_scale, _INITIAL_COEFFICIENT_STEPS
    else:
        gain = _ADAPTATION_GAIN * (plan.sweep_count / SWEEPS_PER_BLOCK / (1 + block_index)) ** 0.5
        step_size = min(
            float(tuning.step_size) * math.exp(gain * (result.acceptance.mean() - _TARGET_ACCEPTANCE)), _MAX_STEP_SIZE
        )
        shortfall = _TARGET_COEFFICIENT_ACCEPTANCE - result.record.coefficient_acceptance.mean()
        min_steps = _MIN_STRETCHED_COEFFICIENT_STEPS if problem.sites.is_stretched else 1
        coefficient_steps = np.clip(
            tuning.coefficient_step_count * math.exp(gain * shortfall), min_steps, _MAX_COEFFICIENT_STEPS
        )
        step_scale = tuning.step_scale
        if plan.updates_scales:
            curvature = np.nan_to_num(result.squared_gradient, nan=1.0).mean((0, 1))
            # Allocations change, so every atom gets the mass of each chain's most constrained one.
            atoms = get_slices(problem.structure).atoms
            by_atom = result.squared_gradient[..., atoms].reshape(
                *result.acceptance.shape, problem.structure.atom_count, -1
            )
            curvature[atoms] = np.nan_to_num(by_atom, nan=1.0).mean(3).max(2).mean()
            step_scale = (step_scale * curvature.clip(1e-2, 1e2) ** (-1 / (2 + block_index))).clip(*_STEP_SCALE_RANGE)
    max_step_count = max(plan.max_step_count, min(round(_MIN_TRAJECTORY_LENGTH / step_size), TYPICAL_STEP_COUNT))
    return tuning._replace(
        step_scale=step_scale,
        step_size=np.array(step_size, float),
        step_count=np.array(min(math.ceil(_TRAJECTORY_LENGTH / step_size), max_step_count)),
        coefficient_step_count=np.array(coefficient_steps, float),
        acceptance_floor=np.array(0.0),
    )
