import numpy as np
import pytest

from bayes_m2tv.inference.compiled import numerics
from bayes_m2tv.inference.gibbs.coefficients import solve_all_terms
from bayes_m2tv.inference.problem import build_gaussian_sites, build_problem
from bayes_m2tv.model.hyperparameters import compute_covariance
from tests.dense_model import compute_label_covariance
from tests.programs import run_compiled
from tests.small_problems import build_small_layout, draw_hyperparameters, get_small_model


def factorize_and_solve(problem, covariance, values):
    factor = problem.solver.factorize(covariance, problem.compute_task_weight(covariance))
    return solve_all_terms(problem, covariance, factor, values)[0]


@pytest.mark.slow
@pytest.mark.parametrize("size", [1.0, 1e-4], ids=["draw", "kick"])
def test_solve_all_terms_matches_dense_solve_at_any_size(size):
    model = get_small_model("groups")
    layout, structure = build_small_layout(model, "blocks", is_indexed=True), model.structure
    problem = build_problem(model, layout, build_gaussian_sites(model, layout))
    continuous, mixture = draw_hyperparameters(structure)
    continuous = continuous._replace(scales=structure.scale_prior, noise_scales=structure.noise_prior / 2)
    covariance, rows = compute_covariance(structure, continuous, mixture), layout.label_index
    root = problem.compute_root_precision(covariance)[0] * layout.is_observed
    matrix = np.outer(root, root) * compute_label_covariance(model, continuous, mixture)[0][np.ix_(rows, rows)]
    values = np.random.default_rng(0).standard_normal((1, len(rows)))
    with numerics():
        solved = run_compiled(factorize_and_solve, problem, covariance, size * values)
    np.testing.assert_allclose(solved[0] / size, np.linalg.solve(np.eye(len(rows)) + matrix, values[0]), atol=0.05)
