"""The density of the hyperparameters, with the coefficients integrated out under the pseudo-data.

With z = W^½ × pseudo-data and A = [W^½ J, I], Matheron's rule maps a white `Residual` v to the coefficients
v + A' B⁻¹ (z - A v). Moves hold v fixed. Their target is prior × evidence × likelihood / pseudo-likelihood, which is
exact for any pseudo-data, and does not depend on v for a Gaussian likelihood.
"""

import jax.numpy as jnp

from bayes_m2tv.inference.coordinates import Position, constrain_position
from bayes_m2tv.inference.gibbs.coefficients import (
    White,
    compute_eta,
    compute_level_mean,
    compute_level_ratio,
    multiply_indexed,
    shift_white,
)
from bayes_m2tv.inference.gibbs.state import Point, Residual, State, Workspace
from bayes_m2tv.inference.problem import Problem
from bayes_m2tv.model.hyperparameters import Covariance, Mixture, compute_covariance
from bayes_m2tv.solvers.solver import RowArray


def fill_pseudo_data(problem: Problem, covariance: Covariance, state: State) -> RowArray:
    return jnp.asarray(problem.compute_pseudo_data(covariance)).at[0, problem.missing_cells].set(state.imputed)


def evaluate_point(problem: Problem, workspace: Workspace, position: Position, mixture: Mixture) -> Point:
    structure, residual = problem.structure, workspace.residual
    continuous, log_density = constrain_position(structure, position)
    covariance = compute_covariance(structure, continuous, mixture)
    values = fill_pseudo_data(problem, covariance, workspace.state)
    task_weight, root = problem.compute_task_weight(covariance), problem.compute_root_precision(covariance)
    factor, scaled = problem.solver.factorize(covariance, task_weight), root * values
    eta, dual = values, scaled
    if residual is not None:
        white = _restore_levels(problem, covariance, residual.white)
        log_density -= (white.indexed**2 + jnp.log(compute_level_ratio(problem, covariance))).sum() / 2
        scaled -= root * multiply_indexed(problem, covariance, white.indexed)
    log_density -= (factor.log_determinant + (scaled * problem.solver.solve(factor, scaled)).sum()) / 2
    if residual is None or problem.is_exact:
        log_density += problem.count_task_rows() @ jnp.log(task_weight) / 2
    else:
        solved = problem.solver.solve(
            factor, root * (values - compute_eta(problem, covariance, white)) - residual.errors
        )
        errors, dual = solved + residual.errors, root * solved
        eta = values - errors / root
        log_density += problem.compute_log_likelihood(eta, covariance, continuous.likelihood_parameters).sum()
        log_density += (errors**2).sum() / 2
    return Point(position, mixture, log_density, continuous, covariance, factor, eta, dual)


def draw_residual(problem: Problem, state: State, fresh: Residual) -> Residual:
    """v given the coefficients: the directions that Matheron's rule discards are filled from `fresh` white noise."""
    continuous = constrain_position(problem.structure, state.position)[0]
    covariance = compute_covariance(problem.structure, continuous, state.mixture)
    white, errors = state.white, fresh.errors
    if not problem.is_exact:
        root, values = problem.compute_root_precision(covariance), problem.compute_pseudo_data(covariance)
        factor = problem.solver.factorize(covariance, problem.compute_task_weight(covariance))
        fresh_eta = compute_eta(problem, covariance, fresh.white._replace(indexed=white.indexed))
        solved = problem.solver.solve(factor, root * (values - fresh_eta) - fresh.errors)
        white = shift_white(problem, covariance, white, -root * solved)._replace(indexed=white.indexed)
        errors = root * (values - state.eta) - solved
    return Residual(_standardize_levels(problem, covariance, white), errors)


def restore_white(problem: Problem, point: Point, residual: Residual) -> White:
    """The inverse of `draw_residual`, at the hyperparameters of `point`."""
    white = _restore_levels(problem, point.covariance, residual.white)
    return shift_white(problem, point.covariance, white, point.dual)._replace(indexed=white.indexed)


def _standardize_levels(problem: Problem, covariance: Covariance, white: White) -> White:
    """No solver integrates the indexed coefficients out. A residual holds each one's rough posterior z-score."""
    deviation = white.indexed - compute_level_mean(problem, covariance)
    return white._replace(indexed=deviation * jnp.sqrt(compute_level_ratio(problem, covariance)))


def _restore_levels(problem: Problem, covariance: Covariance, white: White) -> White:
    deviation = white.indexed / jnp.sqrt(compute_level_ratio(problem, covariance))
    return white._replace(indexed=compute_level_mean(problem, covariance) + deviation)
