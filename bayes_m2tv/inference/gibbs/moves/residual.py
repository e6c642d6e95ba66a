"""Express the coefficients as the white noise that the next moves hold fixed."""

import numpy as np

from bayes_m2tv.inference.gibbs.coefficients import draw_white
from bayes_m2tv.inference.gibbs.state import Plan, Residual, Workspace
from bayes_m2tv.inference.gibbs.target import draw_residual
from bayes_m2tv.inference.problem import Problem


def is_needed(problem: Problem, plan: Plan) -> bool:
    return not problem.is_exact or problem.has_indexed_terms


def draw_variates(rng: np.random.Generator, problem: Problem, plan: Plan) -> Residual:
    count = plan.sweep_count
    return Residual(draw_white(rng, problem, (count,)), rng.standard_normal((count, *problem.sites.value.shape)))


def apply_move(problem: Problem, workspace: Workspace, variates: Residual) -> Workspace:
    return workspace._replace(residual=draw_residual(problem, workspace.state, variates))
