"""Score rows that are not in the graph, through the values of their features."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bayes_m2tv.data.dataset import Dataset
from bayes_m2tv.item2.graph import Graph, compute_inverse_sqrt
from bayes_m2tv.item2.propagation import Solution, Weights


@dataclass(frozen=True)
class RowScorer:
    """Equation 8 for an unlabelled row, with the features' values and degrees held at their fitted values."""

    graph: Graph
    node_coefficient: np.ndarray
    """f / √degree × a_ik / (μ_i + Σ_k a_ik)."""
    new_task_coefficient: np.ndarray
    """Each feature's mean of s_i × coefficient over the tasks, less its view's mean; both are weighted by degree."""

    def compute_scores(self, dataset: Dataset) -> np.ndarray:
        """g for each row. A feature that a known task never used has degree 0 there, and so weight 0."""
        n_tasks, scores = self.graph.n_tasks, np.zeros(len(dataset.task))
        # The sentinel key exceeds every node's, so that a search always returns a valid index.
        keys = np.append(self.graph.compute_node_keys(), np.iinfo(np.int64).max)
        coefficients = np.append(self.node_coefficient, 0)
        for row, feature, weight in self._iterate_edges(dataset):
            task = dataset.task[row]
            key = feature * n_tasks + task
            node = np.searchsorted(keys, key)
            known_task_coefficient = coefficients[node] * (keys[node] == key)
            coefficient = np.where(task < n_tasks, known_task_coefficient, self.new_task_coefficient[feature])
            scores += np.bincount(row, weight * coefficient, len(scores))
        return scores

    def compute_new_task_scores(self, dataset: Dataset) -> np.ndarray:
        """g for each row, as if its task were new."""
        scores = np.zeros(len(dataset.task))
        for row, feature, weight in self._iterate_edges(dataset):
            scores += np.bincount(row, weight * self.new_task_coefficient[feature], len(scores))
        return scores

    def _iterate_edges(self, dataset: Dataset) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """For each view, the edges' rows, features, and weights divided by the square root of their row's degree."""
        for compute_edges, feature_offset, view in zip(
            self.graph.edges, self.graph.feature_offsets[:-1], dataset.views, strict=True
        ):
            edges = compute_edges(view).tocoo()
            row_weight = compute_inverse_sqrt(np.bincount(edges.row, edges.data))
            yield edges.row, feature_offset + edges.col.astype(np.int64), edges.data * row_weight[edges.row]


def fit_scorer(graph: Graph, weights: Weights, solution: Solution) -> RowScorer:
    """Compute the coefficients that score new rows from `solution`."""
    block_weight = weights.a / weights.compute_total_weights(graph)[graph.block_task]
    coefficient = block_weight[graph.node_block] * solution.node_values * compute_inverse_sqrt(graph.node_degree)
    # A view's mean coefficient carries little class information, and dominates in a task whose row degrees differ.
    node_view = graph.block_view[graph.node_block]
    aligned = coefficient * weights.signs[graph.node_task]
    view_mean = _compute_weighted_means(aligned, graph.node_degree, node_view, len(graph.edges))
    pooled = _compute_weighted_means(
        aligned - view_mean[node_view], graph.node_degree, graph.node_feature, graph.feature_offsets[-1]
    )
    # A view of one task does not transfer to another, unless no view is shared at all.
    is_shared = graph.view_task_counts >= min(2, graph.view_task_counts.max())
    return RowScorer(graph, coefficient, pooled * is_shared[graph.feature_view])


def _compute_weighted_means(values: np.ndarray, weights: np.ndarray, group: np.ndarray, n_groups: int) -> np.ndarray:
    total = np.bincount(group, weights, n_groups)
    return np.bincount(group, values * weights / total[group], n_groups)
