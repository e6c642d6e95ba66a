"""The normalised bipartite graphs of all tasks and views (Equation 1), held as one sparse matrix."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from bayes_m2tv.data.dataset import Dataset
from bayes_m2tv.item2.edges import Edges, learn_edges


@dataclass(frozen=True)
class Graph:
    """Rows, and a node for each task's copy of each feature that the task uses, sorted by feature and then task.

    Features are numbered through all views. A block is one task's part of one view, the paper's (i, k); a task
    with no edge in a view lacks the view and has no block there.
    """

    edges: tuple[Edges, ...]
    feature_offsets: np.ndarray
    """The index of each view's first feature, then the number of features."""
    n_tasks: int
    row_task: np.ndarray
    links: sparse.csr_array
    """Nodes × rows: every L_ik transposed."""
    node_feature: np.ndarray
    node_degree: np.ndarray
    node_block: np.ndarray
    block_task: np.ndarray
    block_view: np.ndarray

    @property
    def feature_view(self) -> np.ndarray:
        """The view of each feature."""
        return np.repeat(np.arange(len(self.edges)), np.diff(self.feature_offsets))

    @property
    def node_task(self) -> np.ndarray:
        """The task of each node."""
        return self.block_task[self.node_block]

    @property
    def view_task_counts(self) -> np.ndarray:
        """The number of tasks that have each view, |I_k|."""
        return np.bincount(self.block_view, minlength=len(self.edges))

    def compute_node_keys(self) -> np.ndarray:
        """Feature × number of tasks + task for each node, in ascending order."""
        return self.node_feature * self.n_tasks + self.node_task


def build_graph(dataset: Dataset) -> Graph:
    """Build the graph in time and memory linear in the non-zeros."""
    edges = tuple(learn_edges(view) for view in dataset.views)
    task, n_tasks = dataset.task.astype(np.int64), len(dataset.task_names)
    task_order = np.argsort(task, kind="stable").astype(np.int32)
    links, columns, tasks, degrees, widths = zip(
        *(
            _build_view_nodes(compute_edges(view), task, task_order)
            for compute_edges, view in zip(edges, dataset.views, strict=True)
        ),
        strict=True,
    )
    feature_offsets = _compute_offsets(widths)
    node_view = np.repeat(np.arange(len(edges)), [len(column) for column in columns])
    blocks, node_block = np.unique(node_view * n_tasks + np.concatenate(tasks), return_inverse=True)
    return Graph(
        edges=edges,
        feature_offsets=feature_offsets,
        n_tasks=n_tasks,
        row_task=task,
        links=sparse.vstack(links, format="csr"),
        node_feature=feature_offsets[node_view] + np.concatenate(columns),
        node_degree=np.concatenate(degrees),
        node_block=node_block,
        block_task=blocks % n_tasks,
        block_view=blocks // n_tasks,
    )


def compute_inverse_sqrt(degree: np.ndarray) -> np.ndarray:
    """Degree^-½, with weight 0 for degree 0."""
    return np.divide(1.0, np.sqrt(degree), out=np.zeros(len(degree)), where=degree > 0)


def _compute_offsets(widths: Sequence[int]) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(widths, dtype=np.int64)])


def _build_view_nodes(
    weights: sparse.csr_array, task: np.ndarray, task_order: np.ndarray
) -> tuple[sparse.csr_array, np.ndarray, np.ndarray, np.ndarray, int]:
    """One view's links, its nodes' columns, tasks and degrees, and its width."""
    # With rows sorted by task, each node's edges are one run of a column.
    columns = weights[task_order].tocsc()
    row = task_order[columns.indices]
    is_start = np.ones(columns.nnz + 1, bool)
    is_start[1:-1] = np.diff(task[row]) != 0
    is_start[columns.indptr] = True
    bounds = np.flatnonzero(is_start).astype(columns.indptr.dtype)
    starts = bounds[:-1]
    degree = np.add.reduceat(columns.data, starts)
    values = (
        columns.data
        * compute_inverse_sqrt(weights.sum(axis=1))[row]
        * np.repeat(compute_inverse_sqrt(degree), np.diff(bounds))
    )
    links = sparse.csr_array((values, row, bounds), shape=(len(starts), len(task)))
    return links, np.searchsorted(columns.indptr, starts, side="right") - 1, task[row[starts]], degree, weights.shape[1]
