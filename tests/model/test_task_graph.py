import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from bayes_m2tv import Prior, task_kernel
from bayes_m2tv.model.task_graph import (
    KERNEL_TOLERANCE,
    build_adjacency_graph,
    build_complete_graph,
    build_empty_graph,
    build_feature_graph,
    compute_kernel,
    truncate_graph,
)
from tests.dense_model import compute_dense_kernel
from tests.small_problems import build_dataset, build_small_model

seeds, couplings = st.integers(0, 10**6), st.floats(1e-3, 1e5)


def compute_expected_kernel(adjacency, sigma2):
    """Of the graph without loops, scaled to mean degree 1."""
    adjacency = adjacency * (1 - np.eye(len(adjacency)))
    adjacency = adjacency / (adjacency.sum(1).mean() or 1)
    return compute_dense_kernel(adjacency, connected_components(adjacency > 0)[1], sigma2)


def compute_kernel_matrix(graph, sigma2):
    return compute_kernel(graph, sigma2)[0].to_matrix()


def test_task_kernel_of_two_tasks():
    expected = np.array([[3.5, 3.0], [3.0, 3.5]]) / (3.5**2 - 9) / 4
    np.testing.assert_allclose(task_kernel([[7, 3], [3, 0]], beta=4, sigma2=2), expected)
    np.testing.assert_allclose(task_kernel(sparse.csr_array([[0, 3], [3, 0]]), 4, 2), expected)


@pytest.mark.parametrize(
    ("adjacency", "beta", "message"),
    [
        (np.ones((2, 3)), 1, "square"),
        ([[0, -1], [-1, 0]], 1, "non-negative"),
        ([[0, np.nan], [np.nan, 0]], 1, "finite"),
        ([[0, 1], [2, 0]], 1, "symmetric"),
        (np.ones((2, 2)), 0, "positive"),
    ],
)
def test_task_kernel_refuses_bad_input(adjacency, beta, message):
    with pytest.raises(ValueError, match=message):
        task_kernel(adjacency, beta, 1.0)


@given(seeds, couplings, st.integers(1, 8), st.integers(1, 12), st.sampled_from([0.0, 0.15, 0.4, 1.0]))
def test_feature_graph_kernel_equals_dense_inverse(seed, sigma2, task_count, width, density):
    rng = np.random.default_rng(seed)
    profiles = rng.random((task_count, width)) * (rng.random((task_count, width)) < density)
    kernel = compute_kernel_matrix(build_feature_graph(sparse.csr_array(profiles)), sigma2)
    np.testing.assert_allclose(kernel, compute_expected_kernel(profiles @ profiles.T, sigma2), atol=1e-6)


@given(seeds, couplings, st.integers(1, 8), st.sampled_from([0.0, 0.2, 0.5, 1.0]))
def test_adjacency_graph_kernel_equals_dense_inverse(seed, sigma2, task_count, density):
    rng, shape = np.random.default_rng(seed), (task_count, task_count)
    upper = np.triu(rng.lognormal(0, 2, shape) * (rng.random(shape) < density))
    kernel = compute_kernel_matrix(build_adjacency_graph(upper + upper.T), sigma2)
    np.testing.assert_allclose(kernel, compute_expected_kernel(upper + upper.T, sigma2), atol=1e-6)


@pytest.mark.parametrize("task_count", [1, 5])
def test_complete_and_empty_graphs_equal_dense_inverse(task_count):
    expected = compute_expected_kernel(np.ones((task_count, task_count)), 7.0)
    np.testing.assert_allclose(compute_kernel_matrix(build_complete_graph(task_count), 7.0), expected)
    np.testing.assert_allclose(compute_kernel_matrix(build_empty_graph(task_count), 7.0), np.eye(task_count))


def test_beta_gives_kernel_of_paper():
    adjacency = np.array([[0, 1, 0], [1, 0, 0.5], [0, 0.5, 0]])
    kernel, beta = compute_kernel(build_adjacency_graph(adjacency), 4.0)
    np.testing.assert_allclose(kernel.to_matrix(), task_kernel(adjacency, beta[0], 4.0))


@pytest.mark.parametrize("is_split", [False, True])
def test_truncate_graph_lowers_rank_within_tolerance(is_split):
    profiles = np.random.default_rng(0).gamma(2, size=(40, 12))
    if is_split:
        profiles[:25, :6] = profiles[25:, 6:] = profiles[39] = 0
    graph = truncate_graph(build_feature_graph(sparse.csr_array(profiles)), 40.0)
    assert graph.root.shape[1] < 12
    expected = compute_expected_kernel(profiles @ profiles.T, 40.0)
    np.testing.assert_allclose(compute_kernel_matrix(graph, 40.0), expected, atol=KERNEL_TOLERANCE)


@pytest.mark.parametrize("task_count", [30, 300])
@pytest.mark.parametrize("bridge", [1e-4, 1e-2, 1.0])
def test_model_kernel_meets_tolerance_at_prior_median(task_count, bridge):
    """Three cliques, joined by edges of weight `bridge`. The largest σ² is the most sensitive to those."""
    rng, clique = np.random.default_rng(0), np.arange(task_count) % 3
    upper = np.triu(np.where(clique[:, None] == clique, 1.0, bridge) * rng.uniform(0.5, 1.5, (task_count,) * 2), 1)
    task = np.repeat(np.arange(task_count), 2)
    dataset = build_dataset([rng.standard_normal((len(task), 2))], task, rng.standard_normal(len(task)))
    model = build_small_model(dataset, prior=Prior(), adjacency=upper + upper.T, smooth=False)
    sigma2 = model.structure.sigma2_median[0]
    assert model.graph.root.shape[1] < task_count
    expected = compute_expected_kernel(upper + upper.T, sigma2)
    np.testing.assert_allclose(compute_kernel_matrix(model.graph, sigma2), expected, atol=KERNEL_TOLERANCE)
