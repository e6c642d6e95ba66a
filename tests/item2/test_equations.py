"""IteM² against the paper's equations, written out densely."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, sparse

from bayes_m2tv.data.dataset import Dataset
from bayes_m2tv.item2.graph import build_graph
from bayes_m2tv.item2.kernel import compute_exact_kernel, compute_theorem_kernel, list_feature_points
from bayes_m2tv.item2.propagation import broadcast_weights, propagate
from bayes_m2tv.item2.scoring import fit_scorer

seeds = st.integers(0, 10**6)
MIXED_VIEWS = ((1, 1, 1, 0), (1, 1, 0, 0), (1, 0, 0, 1))


class Problem:
    """Random tasks, where `has_view[task][view]` is 1 if the task has the view, and Equation 2 as dense matrices."""

    def __init__(self, seed, has_view=MIXED_VIEWS, b=0.7, zero_fraction=0.5, n_rows=18, width=4, signs=(1, 1, 1)):
        rng, has_view = np.random.default_rng(seed), np.array(has_view)
        self.task = task = rng.permutation(np.arange(n_rows) % len(has_view))
        first_rows = np.unique(task, return_index=True)[1]
        self.views = []
        for column in has_view.T:
            view = rng.uniform(0.1, 2, (n_rows, width)) * (rng.random((n_rows, width)) >= zero_fraction)
            view[first_rows, 0] = view[first_rows[column.argmax()]] = 1
            self.views.append(view * column[task, None])
        self.a, self.mu, self.b = rng.uniform(0.5, 2, has_view.shape), rng.uniform(0.2, 1, len(has_view)), b
        self.targets = np.where(np.arange(n_rows) < 7, rng.choice([-1.0, 1.0], n_rows), np.nan)
        self.labelled, self.y, self.row_mu = ~np.isnan(self.targets), np.nan_to_num(self.targets), self.mu[task]
        views = tuple(map(sparse.csr_array, self.views))
        self.dataset = Dataset(views, task, tuple(range(len(has_view))), None, self.targets)
        self.graph = build_graph(self.dataset)
        self.weights = replace(
            broadcast_weights(self.graph, self.a, self.mu, b), signs=np.array(signs[: len(has_view)])
        )

        self.points = [
            (k, j, i) for k in range(has_view.shape[1]) for j in range(width) for i in np.flatnonzero(has_view[:, k])
        ]
        identity = np.eye(n_rows + len(self.points))
        self.rows = identity[:n_rows]
        self.selectors = {
            (i, k): identity[[n_rows + self.points.index((k, j, i)) for j in range(width)]]
            for i, k in np.argwhere(has_view)
        }
        self.norms, self.coupling = 0 * identity, 0 * identity
        for (i, k), f in self.selectors.items():
            edges, g = self.views[k][task == i], self.rows[task == i]
            links = edges / np.sqrt(np.outer(edges.sum(1), edges.sum(0)) + (edges == 0))
            self.norms += self.a[i, k] * (g.T @ g + f.T @ f - g.T @ links @ f - f.T @ links.T @ g)
            for other in np.flatnonzero(has_view[:, k]):
                difference = signs[i] * f - signs[other] * self.selectors[other, k]
                self.coupling += b * difference.T @ difference
        self.form = self.norms + self.coupling + self.rows.T @ np.diag(self.row_mu) @ self.rows
        self.linear_term = self.rows.T @ (self.row_mu * self.y)
        self.minimum = np.linalg.solve(self.form, self.linear_term)

    def compute_objective(self, h):
        return h @ (self.norms + self.coupling) @ h + self.row_mu @ (self.rows @ h - self.y) ** 2

    def solve(self, n_iter=600):
        return propagate(self.graph, self.targets, self.weights, n_iter)

    def fit_kernel_regression(self, kernel, rows):
        rows = np.flatnonzero(rows)
        gram = kernel[np.ix_(rows, rows)] + np.diag(1 / self.row_mu[rows])
        return kernel[:, rows] @ np.linalg.solve(gram, self.y[rows])

    def compute_theorem_kernel(self):
        return compute_theorem_kernel(self.graph, list_feature_points(self.graph), self.weights)

    def compute_exact_kernel(self, labelled):
        return compute_exact_kernel(self.graph, list_feature_points(self.graph), self.weights, labelled)


@given(seeds, st.sampled_from([0, 0.7, 100]), st.sampled_from([(1, 1, 1), (1, -1, 1)]))
def test_fixed_point_is_the_minimum_of_equation_2(seed, b, signs):
    problem = Problem(seed, b=b, signs=signs)
    solution, graph = problem.solve(), problem.graph
    np.testing.assert_allclose(solution.scores, problem.rows @ problem.minimum, atol=1e-9)
    nodes = zip(graph.node_feature, graph.node_task, strict=True)
    indices = [18 + problem.points.index((*divmod(feature, 4), task)) for feature, task in nodes]
    np.testing.assert_allclose(solution.node_values, problem.minimum[indices], atol=1e-9)
    assert solution.objective[-1] == pytest.approx(problem.compute_objective(problem.minimum))


@given(seeds)
def test_each_iteration_is_algorithm_1_and_reports_equation_2(seed):
    problem = Problem(seed)
    form, g, expected = problem.form, problem.y, []
    for _ in range(4):
        f = np.linalg.solve(form[18:, 18:], -form[18:, :18] @ g)
        g = np.linalg.solve(form[:18, :18], problem.linear_term[:18] - form[:18, 18:] @ f)
        expected.append(problem.compute_objective(np.concatenate([g, f])))
    solution = problem.solve(4)
    np.testing.assert_allclose(solution.scores, g, atol=1e-12)
    np.testing.assert_allclose(solution.objective, expected)


@given(seeds, st.floats(0, 100))
def test_objective_is_non_increasing(seed, b):
    objective = Problem(seed, b=b).solve(100).objective
    assert np.diff(objective).max() < 1e-12
    assert objective[-1] < objective[0]


@given(seeds)
def test_feature_scores_equal_g_minus_label_term(seed):
    problem = Problem(seed)
    solution = problem.solve(5)
    label_term = problem.y * (problem.mu / (problem.mu + (problem.a * MIXED_VIEWS).sum(axis=1)))[problem.task]
    scores = fit_scorer(problem.graph, problem.weights, solution).compute_scores(problem.dataset)
    np.testing.assert_allclose(scores, solution.scores - label_term, atol=1e-12)


@given(seeds, st.sampled_from([MIXED_VIEWS, ((1,), (1,)), ((1,),)]))
def test_exact_kernel_regression_equals_minimum(seed, has_view):
    problem = Problem(seed, has_view)
    if len(has_view[0]) == 1:
        problem = Problem(seed, has_view, zero_fraction=0)
    solution = problem.fit_kernel_regression(problem.compute_exact_kernel(problem.labelled), problem.labelled)
    np.testing.assert_allclose(solution, problem.minimum, atol=1e-9)
    np.testing.assert_allclose(solution[:18], problem.solve().scores, atol=1e-9)


@pytest.mark.parametrize("has_view", [((1, 1, 0), (1, 0, 1)), ((1,), (1,))])
def test_theorem_kernel_is_equations_3_to_6_with_twice_b(has_view):
    problem = Problem(0, has_view, zero_fraction=0)
    uncoupled_kernel, b = linalg.pinvh(problem.norms, rtol=1e-10), 2 * problem.b
    first, second = problem.selectors[0, 0], problem.selectors[1, 0]
    gram = first @ uncoupled_kernel @ first.T + second @ uncoupled_kernel @ second.T
    to_common = uncoupled_kernel @ (first - second).T
    expected = uncoupled_kernel - b * to_common @ np.linalg.solve(np.eye(4) + b * gram, to_common.T)
    np.testing.assert_allclose(problem.compute_theorem_kernel(), expected, atol=1e-7)


def test_theorem_kernel_requires_unlabelled_rows_as_zero_targets():
    problem = Problem(0)
    kernel = problem.compute_theorem_kernel()
    np.testing.assert_allclose(problem.fit_kernel_regression(kernel, np.ones(18)), problem.minimum, atol=1e-9)
    assert np.abs(problem.fit_kernel_regression(kernel, problem.labelled) - problem.minimum).max() > 0.1


def test_pseudo_inverse_kernel_differs_from_minimum_with_one_view():
    problem = Problem(0, ((1,), (1,)), zero_fraction=0)
    assert np.linalg.matrix_rank(problem.norms, tol=1e-10) == len(problem.norms) - 2
    assert (
        np.abs(problem.fit_kernel_regression(problem.compute_theorem_kernel(), np.ones(18)) - problem.minimum).max()
        > 0.01
    )


def test_exact_kernel_includes_task_signs():
    problem = Problem(0, signs=(-1, 1, 1))
    solution = problem.fit_kernel_regression(problem.compute_exact_kernel(problem.labelled), problem.labelled)
    np.testing.assert_allclose(solution, problem.minimum, atol=1e-9)


def test_exact_kernel_rejects_singular_norm():
    with pytest.raises(ValueError, match="no unlabelled row"):
        Problem(0, ((1,),), zero_fraction=0).compute_exact_kernel(np.ones(18, bool))


def test_graph_stores_only_used_features():
    rng, n_rows = np.random.default_rng(0), 6000
    words = sparse.csr_array(
        (np.ones(3 * n_rows), (np.arange(3 * n_rows) // 3, rng.integers(200_000, size=3 * n_rows))), (n_rows, 200_000)
    )
    targets = rng.choice([1, -1, np.nan], n_rows)
    graph = build_graph(Dataset((words,), np.arange(n_rows) % 2000, tuple(range(2000)), None, targets))
    assert graph.links.shape[0] <= graph.links.nnz == words.nnz
    scores = propagate(graph, targets, broadcast_weights(graph)).scores
    assert np.mean(np.sign(scores) == targets, where=~np.isnan(targets)) > 0.99
    with pytest.raises(ValueError, match="limited to 4,000 points"):
        list_feature_points(graph)
