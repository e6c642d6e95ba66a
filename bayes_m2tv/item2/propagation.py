"""Algorithms 1 and 2: minimise the GraM² objective by alternating between the feature values f and the row scores g."""

from dataclasses import dataclass

import numpy as np

from bayes_m2tv.item2.graph import Graph

DEFAULT_A = 1.0
DEFAULT_MU = 0.01
DEFAULT_B = 1.0


@dataclass(frozen=True)
class Weights:
    """The constants of Equation 2."""

    a: np.ndarray
    """The weight of each block's graph, a_ik."""
    mu: np.ndarray
    """The weight of each task's labels, μ_i."""
    b: float
    """The coupling between tasks that share a view."""
    signs: np.ndarray
    """Each task's s_i = ±1 in the coupling b ‖s_i f_ik − s_j f_jk‖². The paper has s_i = 1."""

    def sum_view_weights(self, graph: Graph) -> np.ndarray:
        """Each task's Σ_k a_ik."""
        return np.bincount(graph.block_task, self.a, graph.n_tasks)

    def compute_total_weights(self, graph: Graph) -> np.ndarray:
        """Each task's μ_i + Σ_k a_ik."""
        return self.mu + self.sum_view_weights(graph)

    def compute_label_weights(self, graph: Graph) -> np.ndarray:
        """The weight of each row's own label in its score, μ_i / (μ_i + Σ_k a_ik)."""
        return (self.mu / self.compute_total_weights(graph))[graph.row_task]


@dataclass(frozen=True)
class Solution:
    """The state after the last iteration."""

    scores: np.ndarray
    """g, for each row."""
    node_values: np.ndarray
    """f, for each node of the graph."""
    objective: np.ndarray
    """Equation 2 after each iteration."""


def broadcast_weights(
    graph: Graph, a: float | np.ndarray = DEFAULT_A, mu: float | np.ndarray = DEFAULT_MU, b: float = DEFAULT_B
) -> Weights:
    """Broadcast `a` to tasks × views and `mu` to tasks. The defaults are the paper's."""
    per_block = np.broadcast_to(a, (graph.n_tasks, len(graph.edges)))[graph.block_task, graph.block_view]
    return Weights(per_block.astype(float), np.full(graph.n_tasks, mu, float), b, np.ones(graph.n_tasks))


def propagate(graph: Graph, targets: np.ndarray, weights: Weights, n_iter: int = 100) -> Solution:
    """Run `n_iter` iterations from g = y, where y is `targets` with 0 for NaN.

    A_1 is diagonal plus rank one, so Equation 7 is f_i = w_i u_i + (1 − w_i) m, with u_i = L_i' g_i,
    w_i = a_i / (a_i + 2b|I_k|) and m the w-weighted mean of the u_i. That is Equation 9 for a view of one task.
    A task's value for a feature that it never uses affects no row, so it is never stored.
    """
    own_weight = weights.a / (weights.a + 2 * weights.b * graph.view_task_counts[graph.block_view])
    mean_weight = own_weight / np.bincount(graph.block_view, own_weight)[graph.block_view]
    node_a, node_own_weight, node_mean_weight = (
        values[graph.node_block] for values in (weights.a, own_weight, mean_weight)
    )
    row_total = weights.compute_total_weights(graph)[graph.row_task]
    # In terms of s_i g_i, s_i f_i and s_i y_i, the objective is the paper's.
    row_signs, node_signs = weights.signs[graph.row_task], weights.signs[graph.node_task]
    scores = row_signs * np.nan_to_num(targets)
    label_term = weights.mu[graph.row_task] * scores
    constant = label_term @ scores

    node_values, objective, transposed_links = np.zeros(len(node_a)), np.empty(n_iter), graph.links.T
    for iteration in range(n_iter):
        uncoupled_values = graph.links @ scores
        mean = np.bincount(graph.node_feature, node_mean_weight * uncoupled_values)[graph.node_feature]
        node_values = node_own_weight * uncoupled_values + (1 - node_own_weight) * mean
        weighted_values = node_a * node_values
        scores = (label_term + transposed_links @ weighted_values) / row_total
        # Both updates solve their normal equations, which reduces Equation 2 to these three terms.
        objective[iteration] = constant + np.sum(weighted_values * uncoupled_values) - np.sum(row_total * scores**2)
    return Solution(row_signs * scores, node_signs * node_values, objective)
