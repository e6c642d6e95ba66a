"""Each solver against B = I + W^½ Σ W^½, with Σ written densely from the model's definition."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from scipy import stats

from bayes_m2tv.inference.compiled import numerics
from bayes_m2tv.inference.coordinates import constrain_position
from bayes_m2tv.inference.problem import build_gaussian_sites, build_problem
from bayes_m2tv.model.arrays import get_namespace
from bayes_m2tv.model.hyperparameters import compute_covariance
from bayes_m2tv.model.terms import TERMS
from tests.dense_model import compute_label_covariance
from tests.programs import run_compiled
from tests.small_problems import (
    build_grouped_dataset,
    build_panel_dataset,
    build_small_layout,
    build_small_model,
    compute_positions,
    draw_hyperparameters,
    get_small_model,
)

UNCORRELATED_MODELS = ("words", "sparse ridge", "groups", "pooled ridge")
CASES = [(name, solver) for name in UNCORRELATED_MODELS for solver in ("examples", "blocks")]
CASES += [(name, "examples") for name in ("subjects", "binary subjects", "panel")]


def assert_matches_dense_matrices(model, layout, precision, seed):
    rng, rows = np.random.default_rng(seed), layout.label_index
    continuous, mixture = draw_hyperparameters(model.structure, seed)
    sites = build_gaussian_sites(model, layout)._replace(precision=precision)
    solver, covariance = (
        build_problem(model, layout, sites).solver,
        compute_covariance(model.structure, continuous, mixture),
    )
    task_weight, values = rng.uniform(0.5, 3, model.task_count), rng.standard_normal(precision.shape)
    factor = solver.factorize(covariance, task_weight)

    sigma, noise = compute_label_covariance(model, continuous, mixture)
    root = np.sqrt(precision * task_weight[model.design.task[rows]]) * layout.is_observed
    matrices = np.eye(len(rows)) + root[:, :, None] * sigma[np.ix_(rows, rows)] * root[:, None]
    inverses = np.linalg.inv(matrices)
    np.testing.assert_allclose(covariance.noise[model.design.task], noise)
    np.testing.assert_allclose(factor.log_determinant, np.linalg.slogdet(matrices)[1].sum(), atol=1e-7)
    np.testing.assert_allclose(solver.solve(factor, values), np.matvec(inverses, values), atol=1e-7)
    np.testing.assert_allclose(solver.compute_inverse_diagonal(factor), inverses.diagonal(0, 1, 2), atol=1e-7)


@pytest.mark.parametrize("output_count", [1, 3])
@pytest.mark.parametrize(("name", "solver"), CASES)
def test_solver_matches_dense_matrices(name, solver, output_count):
    model = get_small_model(name)
    layout = build_small_layout(model, solver)
    assert model.structure.kernel_rank > 1
    precision = np.random.default_rng(0).lognormal(size=(output_count, len(layout.is_observed)))
    assert_matches_dense_matrices(model, layout, precision, seed=output_count)


def test_small_models_have_every_term_and_padding():
    assert {term.kind for name, _ in CASES for term in get_small_model(name).terms} == set(TERMS)
    assert not build_small_layout(get_small_model("groups"), "blocks").is_observed.all()


@pytest.mark.parametrize("task_prior", ["graph", "exchangeable", "independent"])
@pytest.mark.parametrize("subject_count", [4, 12], ids=["wide", "tall"])
def test_kronecker_matches_dense_matrices(task_prior, subject_count):
    dataset = build_panel_dataset(np.random.default_rng(0), subject_count)
    dataset = replace(dataset, y=np.sin(np.arange(len(dataset.y))))
    model = build_small_model(dataset, several_outcomes=True, task_prior=task_prior)
    assert model.has_free_kernels == (task_prior == "graph")
    assert_matches_dense_matrices(model, build_small_layout(model, "kronecker"), np.ones((1, len(dataset.y))), seed=0)


def compute_log_evidence(structure, position, mixture, problem):
    """log N(labels; 0, Σ + noise² / weight), less the constants in 2π and the weights."""
    covariance = compute_covariance(structure, constrain_position(structure, position)[0], mixture)
    task_weight = problem.compute_task_weight(covariance)
    factor, scaled = problem.solver.factorize(covariance, task_weight), problem.compute_root_precision(covariance)
    scaled = scaled * problem.sites.value
    quadratic = (scaled * problem.solver.solve(factor, scaled)).sum()
    log_weight = get_namespace(task_weight).log(task_weight)
    return (structure.label_counts @ log_weight - factor.log_determinant - quadratic) / 2


def build_evidence_arguments(model, layout):
    continuous, mixture = draw_hyperparameters(model.structure)
    position = compute_positions(model.structure, jax.tree.map(lambda field: field[None], continuous))[0]
    return model.structure, position, mixture, build_problem(model, layout, build_gaussian_sites(model, layout))


@pytest.mark.parametrize("unlabelled_task", [None, 0, 2])
def test_compressed_rows_preserve_marginal_likelihood(unlabelled_task):
    dataset = build_grouped_dataset(np.random.default_rng(0))
    y = np.where(dataset.task == unlabelled_task, np.nan, dataset.y)
    model = build_small_model(replace(dataset, y=y, groups=()), smooth=False)
    layout = build_small_layout(model, "blocks", compress=True)
    assert layout.is_observed.sum() < len(model.design)
    sigma, noise = compute_label_covariance(model, *draw_hyperparameters(model.structure))
    labels = model.likelihood.encode(model.outcomes)
    expected = stats.multivariate_normal.logpdf(labels.value, cov=sigma + np.diag(noise**2 / labels.weight))
    constant = np.log(labels.weight / (2 * np.pi)).sum() / 2
    assert compute_log_evidence(*build_evidence_arguments(model, layout)) + constant == pytest.approx(expected)


def compute_value_and_gradient(*arguments):
    return jax.value_and_grad(compute_log_evidence, 1)(*arguments)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "solver"), [("subjects", "examples"), ("groups", "blocks"), ("panel", "kronecker")])
def test_compiled_gradient_matches_finite_differences(name, solver):
    """Each solver has hand-written derivatives. The differences are of the NumPy code."""
    model = get_small_model(name)
    structure, position, *rest = build_evidence_arguments(model, build_small_layout(model, solver))
    with numerics():
        value, gradient = run_compiled(compute_value_and_gradient, structure, position, *rest)
    step = 1e-5
    differences = [
        compute_log_evidence(structure, position + shift, *rest)
        - compute_log_evidence(structure, position - shift, *rest)
        for shift in step * np.eye(len(position))
    ]
    assert value == pytest.approx(compute_log_evidence(structure, position, *rest))
    np.testing.assert_allclose(gradient, np.array(differences) / (2 * step), rtol=1e-4, atol=1e-5)
