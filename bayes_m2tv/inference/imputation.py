"""Draw the missing cells of a table of outcomes given the others, with the coefficients integrated out."""

from typing import Annotated

import numpy as np
from jax.scipy.sparse import linalg as jax_linalg
from scipy.sparse import linalg

from bayes_m2tv.inference.problem import Problem
from bayes_m2tv.model.arrays import Array, get_namespace
from bayes_m2tv.model.hyperparameters import Covariance
from bayes_m2tv.solvers.kronecker import Kronecker, KroneckerFactor
from bayes_m2tv.solvers.solver import Factor, RowArray

_RELATIVE_TOLERANCE, _MAX_ITERATIONS = 1e-5, 500


def draw_missing_cells(
    problem: Problem, covariance: Covariance, factor: Factor, values: RowArray, white: RowArray
) -> RowArray:
    """`values` with those cells redrawn, by conjugate gradients on their block of the precision B⁻¹."""
    solver, root = problem.solver, problem.compute_root_precision(covariance)
    assert isinstance(solver, Kronecker)
    assert isinstance(factor, KroneckerFactor)
    is_missing = ~problem.is_observed

    def multiply(change: Annotated[Array, "rows"]) -> Array:
        return is_missing * solver.solve(factor, (is_missing * change)[None])[0]

    target = is_missing * (solver.draw_precision_noise(factor, white) - solver.solve(factor, root * values))[0]
    if get_namespace(target) is np:
        operator = linalg.LinearOperator((len(target),) * 2, multiply, dtype=float)
        return values + linalg.cg(operator, target, rtol=_RELATIVE_TOLERANCE, maxiter=_MAX_ITERATIONS)[0] / root
    return values + jax_linalg.cg(multiply, target, tol=_RELATIVE_TOLERANCE, maxiter=_MAX_ITERATIONS)[0] / root
