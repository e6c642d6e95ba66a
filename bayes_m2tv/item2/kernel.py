"""The reproducing kernel of Theorem 4.2, for any number of tasks, as a dense matrix for small problems."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from bayes_m2tv.item2.graph import Graph
from bayes_m2tv.item2.propagation import Weights

MAX_POINTS = 4000
# An eigenvalue or pivot below this fraction of its scale is 0 up to rounding.
_SINGULAR_TOLERANCE = 1e-10


@dataclass(frozen=True)
class FeaturePoints:
    """The kernel's points after the rows: each block's copy of every feature in use in its view."""

    feature: np.ndarray
    block: np.ndarray


def list_feature_points(graph: Graph) -> FeaturePoints:
    """List the points by feature and then task. More than `MAX_POINTS`, rows included, is a ValueError."""
    used_features = np.unique(graph.node_feature)
    view = graph.feature_view[used_features]
    point_count = len(graph.row_task) + graph.view_task_counts[view].sum()
    if point_count > MAX_POINTS:
        raise ValueError(
            f"The kernel is dense and limited to {MAX_POINTS:,} points (rows plus each task's features); "
            f"this fit has {point_count:,}"
        )
    feature_index, block = np.nonzero(view[:, None] == graph.block_view)
    return FeaturePoints(used_features[feature_index], block)


def compute_exact_kernel(graph: Graph, points: FeaturePoints, weights: Weights, labelled: np.ndarray) -> np.ndarray:
    """The kernel whose norm also holds Equation 2's μ_i g² for each unlabelled row."""
    norm = _build_task_norms(graph, points, weights) + _build_coupling(graph, points, weights)
    unlabelled = np.flatnonzero(~labelled)
    norm[unlabelled, unlabelled] += weights.mu[graph.row_task[unlabelled]]
    factor, lapack_info = linalg.lapack.dpotrf(norm)
    if lapack_info or np.any(np.diag(factor) ** 2 < _SINGULAR_TOLERANCE * np.diag(norm)):
        raise ValueError(
            "No kernel gives IteM²'s solution here: a connected part of the graph has no unlabelled row, and its "
            "norm is singular. kernel(label_term=False) gives the pseudo-inverse form of Theorem 4.2"
        )
    return linalg.cho_solve((factor, False), np.eye(len(norm)))


def compute_theorem_kernel(graph: Graph, points: FeaturePoints, weights: Weights) -> np.ndarray:
    """Equations 3 to 6 with 2b for b, written as (I + M⁺C)⁻¹ M⁺ for the tasks' norms M and their coupling C."""
    uncoupled_kernel = np.linalg.pinv(
        _build_task_norms(graph, points, weights), rtol=_SINGULAR_TOLERANCE, hermitian=True
    )
    return np.linalg.solve(
        np.eye(len(uncoupled_kernel)) + uncoupled_kernel @ _build_coupling(graph, points, weights), uncoupled_kernel
    )


def _build_task_norms(graph: Graph, points: FeaturePoints, weights: Weights) -> np.ndarray:
    """Every task's M_i, the quadratic form of Σ_k a_ik C_ik."""
    n_rows = len(graph.row_task)
    norms = np.diag(np.concatenate([weights.sum_view_weights(graph)[graph.row_task], weights.a[points.block]]))
    keys = points.feature * graph.n_tasks + graph.block_task[points.block]
    nodes = n_rows + np.searchsorted(keys, graph.compute_node_keys())
    links = -weights.a[graph.node_block, None] * graph.links.toarray()
    norms[nodes, :n_rows], norms[:n_rows, nodes] = links, links.T
    return norms


def _build_coupling(graph: Graph, points: FeaturePoints, weights: Weights) -> np.ndarray:
    """The quadratic form of Equation 2's last term, which counts each pair of tasks twice."""
    is_same_feature = points.feature[:, None] == points.feature
    signs = weights.signs[graph.block_task[points.block]]
    laplacian = np.diag(is_same_feature.sum(axis=1)) - is_same_feature * np.outer(signs, signs)
    return np.pad(2 * weights.b * laplacian, (len(graph.row_task), 0))
