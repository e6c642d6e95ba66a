"""Redraw the missing cells of a table of outcomes."""

import numpy as np

from bayes_m2tv.inference.gibbs.state import Plan, Workspace
from bayes_m2tv.inference.gibbs.target import fill_pseudo_data
from bayes_m2tv.inference.imputation import draw_missing_cells
from bayes_m2tv.inference.problem import Problem
from bayes_m2tv.solvers.solver import RowArray


def is_needed(problem: Problem, plan: Plan) -> bool:
    return len(problem.missing_cells) > 0


def draw_variates(rng: np.random.Generator, problem: Problem, plan: Plan) -> np.ndarray:
    return rng.standard_normal((plan.sweep_count, *problem.sites.value.shape))


def apply_move(problem: Problem, workspace: Workspace, variates: RowArray) -> Workspace:
    point, state = workspace.point, workspace.state
    assert point is not None
    values = fill_pseudo_data(problem, point.covariance, state)
    values = draw_missing_cells(problem, point.covariance, point.factor, values, variates)
    return workspace._replace(state=state._replace(imputed=values[0, problem.missing_cells]))
