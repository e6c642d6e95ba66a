"""How many steps a sweep has, how many sweeps a compiled block has, and how long a sweep is estimated to take."""

import numpy as np

from bayes_m2tv.inference.gibbs.coefficients import count_white
from bayes_m2tv.inference.gibbs.state import Plan
from bayes_m2tv.inference.problem import Problem
from bayes_m2tv.solvers.device import estimate_device_seconds

SWEEPS_PER_BLOCK, TYPICAL_STEP_COUNT = 4, 10
_DRAWS_PER_SWEEP = 4
_SWEEP_OVERHEAD_SECONDS, _SOLVE_OVERHEAD_SECONDS, _SOLVE_SECONDS_PER_ROW = 3e-3, 3e-5, 1.2e-7
_CONJUGATE_GRADIENT_ITERATIONS, _TYPICAL_KICK_COUNTS = 5, (5, 40)
_MAX_BLOCK_SECONDS, _MAX_BLOCK_VARIATES = 1.0, 2**22
# A sweep takes as many leapfrog steps and allocation proposals as it has time for, counted in gradients.
# Many pairs of views get more proposals, whatever they cost.
_TRAJECTORY_SECONDS, _STEP_COUNT_RANGE = 0.06, (4, 24)
_PROPOSAL_SECONDS, _PROPOSAL_COUNT_RANGE = 0.04, (2, 8)


def build_plan(problem: Problem, cost: float, updates_scales: bool = True) -> Plan:
    """`cost` is one gradient's floating-point operations."""
    seconds = estimate_device_seconds(cost)
    max_step_count = int(np.clip(_TRAJECTORY_SECONDS / seconds, *_STEP_COUNT_RANGE))
    pair_count = len(problem.structure.views.pairs)
    proposals = int(np.clip(max(_PROPOSAL_SECONDS / seconds, pair_count / 2), *_PROPOSAL_COUNT_RANGE))
    proposals = min(proposals, pair_count**2)
    # The block's length is that of the costlier trajectory, so that the program's shapes do not depend on the sites.
    period_count = int(problem.structure.has_gain)
    plan = Plan(SWEEPS_PER_BLOCK, _DRAWS_PER_SWEEP, proposals, max_step_count, period_count, updates_scales)
    variate_count = (1 + plan.draws_per_sweep) * (count_white(problem) + problem.sites.value.size)
    is_small = estimate_sweep_seconds(problem, plan, cost) * plan.sweep_count < _MAX_BLOCK_SECONDS
    if not is_small or variate_count * plan.sweep_count >= _MAX_BLOCK_VARIATES:
        plan = plan._replace(sweep_count=1)
    # Pseudo-data are too narrow for separable labels and for coupled outputs, which need longer trajectories.
    return plan._replace(period_count=int(problem.sites.is_stretched or len(problem.sites.value) > 1))


def estimate_sweep_seconds(problem: Problem, plan: Plan, cost: float) -> float:
    """For one chain. Run lengths depend on this and never on the clock, so that a seed always gives the same draws."""
    step_count = min(plan.max_step_count, TYPICAL_STEP_COUNT) * plan.updates_scales
    gradient_count = step_count + 2 + plan.allocation_proposals / 3
    solve_seconds = estimate_solve_seconds(
        problem.sites.value.size, problem.has_indexed_terms, problem.is_exact, plan.period_count
    )
    return _SWEEP_OVERHEAD_SECONDS + estimate_device_seconds(gradient_count * cost) + solve_seconds


def estimate_solve_seconds(value_count: int, has_indexed_terms: bool, is_exact: bool, period_count: int = 0) -> float:
    """For one sweep's draws of the coefficients. `value_count` is rows × outputs."""
    solve_count = _DRAWS_PER_SWEEP * (_CONJUGATE_GRADIENT_ITERATIONS if has_indexed_terms else 1)
    solve_count *= 1 if is_exact else _TYPICAL_KICK_COUNTS[period_count]
    return solve_count * (_SOLVE_OVERHEAD_SECONDS + _SOLVE_SECONDS_PER_ROW * value_count)
