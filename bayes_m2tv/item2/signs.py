"""Estimate the sign s_i of each task: −1 if its labels relate to the shared features in reverse, otherwise 1."""

import numpy as np
import pandas as pd

from bayes_m2tv.item2.graph import Graph
from bayes_m2tv.item2.propagation import Weights

_PRIOR_ODDS = 20
"""The prior odds of s_i = 1 against s_i = −1."""
# Diffusion steps in the predicting tasks and in the tested task, which let a few labels use the unlabelled rows.
_SOURCE_STEPS, _TARGET_STEPS = 8, 2
_MAX_ROUNDS = 20


def estimate_task_signs(graph: Graph, targets: np.ndarray, weights: Weights) -> np.ndarray:
    """s_i for each task. `targets` is ±1, or NaN for an unlabelled row.

    z_i is the rank statistic of task i's n_i labels against the other tasks' predictions. Under
    z_i ~ N(s_i ρ √n_i, 1), s_i = −1 needs its log Bayes factor, −2 ρ √n_i z_i, to exceed the log prior odds.
    """
    statistic = _AgreementStatistic(graph, targets, weights)
    label_counts, signs = statistic.label_counts, _maximize_agreement(statistic)
    # The search overfits, so reset the signs that lack evidence and test the rest again, until none changes.
    while (signs < 0).any():
        agreement = signs * statistic.compute_z_scores(signs)
        rho_squared = max(np.sum(agreement[label_counts > 0] ** 2 - 1), 0) / label_counts.sum()
        log_bayes_factor = 2 * np.sqrt(rho_squared * label_counts) * agreement
        is_unsupported = (signs < 0) & (log_bayes_factor <= np.log(_PRIOR_ODDS))
        if not is_unsupported.any():
            break
        signs[is_unsupported] = 1
    return signs


def _maximize_agreement(statistic: _AgreementStatistic) -> np.ndarray:
    """Search greedily for signs under which every s_i z_i is non-negative."""
    is_testable = statistic.label_counts > 0
    signs = np.ones(len(is_testable))
    for _ in range(_MAX_ROUNDS):
        agreement = signs * statistic.compute_z_scores(signs)
        opposed_count = np.count_nonzero(agreement < 0)
        if not opposed_count:
            break
        # Reverse only the lowest quarter: two opposed tasks that are reversed together stay opposed.
        signs[np.argsort(agreement)[: max(1, opposed_count // 4)]] *= -1
    # Only relative signs are identified. The majority keeps 1, which tasks without labels and new tasks follow.
    if signs[is_testable].sum() < 0:
        signs[is_testable] *= -1
    return signs


class _AgreementStatistic:
    """How well the other tasks' feature values, each learned from its own labels, rank a task's labelled rows."""

    def __init__(self, graph: Graph, targets: np.ndarray, weights: Weights) -> None:
        self._graph, self._sqrt_degree = graph, np.sqrt(graph.node_degree)
        self._node_weight = (weights.a / weights.sum_view_weights(graph)[graph.block_task])[graph.node_block]
        self._block_degree = np.bincount(graph.node_block, graph.node_degree)
        labels = pd.Series(targets)
        self._labels = (labels - labels.groupby(graph.row_task).transform("mean")).fillna(0).to_numpy()
        self.label_counts = self._sum_by_task(self._labels != 0)
        """n_i, or 0 for a task that lacks a class."""
        self._node_values = self._propagate_to_nodes(self._diffuse(self._labels, _SOURCE_STEPS - 1))

    def compute_z_scores(self, signs: np.ndarray) -> np.ndarray:
        """z_i against the other tasks multiplied by `signs`: about N(0, 1) for random labels, and 0 without any."""
        graph = self._graph
        values = signs[graph.node_task] * self._node_values
        others = np.bincount(graph.node_feature, values)[graph.node_feature] - values
        predictions = self._diffuse(self._propagate_to_rows(self._deflate(others)), _TARGET_STEPS)
        # Ranks make the statistic robust to an outlying row.
        by_task = pd.Series(predictions).groupby(graph.row_task)
        row_counts = by_task.transform("size").to_numpy()
        ranks = by_task.rank().to_numpy() - (row_counts + 1) / 2
        variance = self._sum_by_task(ranks**2 / row_counts) * self._sum_by_task(self._labels**2)
        return self._sum_by_task(ranks * self._labels) / np.sqrt(np.where(variance > 0, variance, np.inf))

    def _diffuse(self, scores: np.ndarray, step_count: int) -> np.ndarray:
        for _ in range(step_count):
            scores = self._propagate_to_rows(self._propagate_to_nodes(scores))
        return scores

    def _propagate_to_nodes(self, scores: np.ndarray) -> np.ndarray:
        return self._deflate(self._graph.links @ scores)

    def _propagate_to_rows(self, node_values: np.ndarray) -> np.ndarray:
        return self._graph.links.T @ (self._node_weight * node_values)

    def _deflate(self, node_values: np.ndarray) -> np.ndarray:
        """Remove each block's leading singular vector, √degree, which carries no class information."""
        block = self._graph.node_block
        projection = np.bincount(block, self._sqrt_degree * node_values) / self._block_degree
        return node_values - self._sqrt_degree * projection[block]

    def _sum_by_task(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self._graph.row_task, values, self._graph.n_tasks)
