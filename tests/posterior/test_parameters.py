import itertools

import numpy as np
import pytest

from bayes_m2tv import M2TVRegressor
from bayes_m2tv.model.task_graph import task_kernel
from bayes_m2tv.posterior import parameters
from bayes_m2tv.posterior.prior_draws import draw_prior
from tests.posterior import simulated

NAMES = {"beta", "sigma2", "task_kernel", "view_covariance", "alpha", "pi", "spike", "active_atom_count"}


def compute_parameters(model):
    return parameters.compute_paper_parameters(model.fit_.posterior, model.schema_)


def compute_dense_blocks(model):
    """Ψ as (draws, views, rank, views, rank)."""
    covariance, shape = model.fit_.posterior.compute_view_covariance(), (len(model.schema_.views), -1)
    matrices = np.array([covariance._make(fields).to_matrix() for fields in zip(*covariance, strict=True)])
    shape = (shape[0], matrices.shape[1] // shape[0])
    return matrices.reshape(-1, *shape, *shape)


def test_task_kernel_is_the_papers_formula_of_the_adjacency():
    model = simulated.fit_table()
    draws, adjacency = compute_parameters(model), model.get_task_adjacency()
    assert list(adjacency.index) == list(adjacency.columns) == sorted(simulated.TASKS)
    assert adjacency.sum().mean() == pytest.approx(1)
    scalars = zip(draws["beta"].values[0], draws["sigma2"].values[0], strict=True)
    expected = np.array([task_kernel(adjacency, beta, sigma2) for beta, sigma2 in scalars])
    np.testing.assert_allclose(draws["task_kernel"].values.T, expected[:, *np.triu_indices(5)], atol=1e-8)
    np.testing.assert_allclose(model.get_task_kernel(), expected.mean(0), atol=1e-8)
    assert draws["task_kernel"].labels[1] == ("apart", "contrary")


def test_strength_and_spike_describe_the_dense_blocks(monkeypatch):
    monkeypatch.setattr(parameters, "_BATCH_SIZE", 10**5)
    model = simulated.fit_table()
    draws, blocks, table = compute_parameters(model), compute_dense_blocks(model), model.get_view_dependence()
    strengths = np.einsum("svkwk,k->vws", blocks, model.fit_.model.features.score_variance)
    np.testing.assert_allclose(draws["view_covariance"].values, strengths[np.triu_indices(4)], atol=1e-12)
    is_zero = ~blocks.any((2, 4))[:, *np.triu_indices(4, 1)]
    np.testing.assert_array_equal(draws["spike"].values.T, is_zero)
    assert list(table.index) == list(draws["spike"].labels) == list(itertools.combinations(simulated.VIEWS, 2))
    np.testing.assert_allclose(table["spike_probability"], is_zero.mean(0))
    np.testing.assert_allclose(table["strength"], strengths[np.triu_indices(4, 1)].mean(1))


def test_view_clusters_and_active_atom_count_follow_the_allocations():
    model = simulated.fit_table()
    allocation, is_spiked = (model.fit_.posterior.flat[name] for name in ("allocation", "is_spiked"))
    table = model.get_view_clusters()
    assert list(table.index) == list(table.columns) == list(itertools.combinations_with_replacement(simulated.VIEWS, 2))
    np.testing.assert_allclose(table, (allocation[:, :, None] == allocation[:, None]).mean(0))
    expected = [sum(not flags[atom] for atom in set(atoms)) for atoms, flags in zip(allocation, is_spiked, strict=True)]
    assert compute_parameters(model)["active_atom_count"].values[0].tolist() == expected


def test_prior_draws_have_the_same_labels_as_a_posterior():
    model = simulated.fit_table()
    prior = parameters.compute_paper_parameters(draw_prior(model.fit_.model, 3, 0, False), model.schema_)
    assert set(prior) == NAMES
    assert all(prior[name].labels.equals(part.labels) for name, part in compute_parameters(model).items())
    assert set(model.diagnostics().index.unique("quantity")) >= NAMES


def test_independent_priors_give_zero_blocks_and_a_diagonal_kernel():
    estimator = simulated.build_regressor(view_prior="independent", task_prior="independent")
    model = simulated.fit_ridge(estimator, *simulated.build_table()[:2])
    assert model.get_view_dependence().to_numpy().tolist() == [[1, 0, 0, 0]] * 6
    assert "spike" not in compute_parameters(model)
    np.testing.assert_allclose(model.get_task_kernel(), np.eye(5))
    assert not model.get_task_adjacency().to_numpy().any()


@pytest.mark.filterwarnings("ignore:The spike flags")
def test_many_tasks_and_views_are_subsampled_and_say_so():
    rng, task = np.random.default_rng(0), np.repeat(np.arange(32), 2 + np.arange(32) // 2)
    X = {f"view {index}": rng.standard_normal((len(task), 1)) for index in range(22)}
    estimator = M2TVRegressor(family="gaussian", smooth=False, rank=2)
    model = simulated.fit_ridge(estimator, X, rng.standard_normal(len(task)), task, shape=(2, 5))
    draws, notes = compute_parameters(model), parameters.describe_subsampling(model.fit_.posterior)
    assert set(draws["task_kernel"].labels.get_level_values("task")) == set(range(2, 32))
    assert list(draws["spike"].labels) == list(itertools.combinations(list(X)[:20], 2))
    assert notes["task_kernel"] == "the 30 tasks with the most labels, of 32"
    assert notes["spike"] == notes["view_covariance"] == "the 210 blocks among the first views, of 253"
    assert (model.get_task_kernel().shape, len(model.get_view_dependence())) == ((32, 32), 231)
    assert not parameters.describe_subsampling(simulated.fit_table().fit_.posterior)
