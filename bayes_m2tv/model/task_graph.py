"""The task graph B and its kernel K = [β(Δ + I/σ²)]⁻¹, held as a diagonal plus a low-rank part."""

from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from bayes_m2tv.model.arrays import Array, get_namespace

KERNEL_TOLERANCE = 0.02
_MAX_CHECKED_TASKS = 200


class TaskGraph(NamedTuple):
    """B = root root'. Its diagonal cancels in Δ = diag(degree) - B; without it, the mean degree is 1."""

    root: Annotated[np.ndarray, "tasks graph_rank"]
    degree: Annotated[np.ndarray, "tasks"]
    component: Annotated[np.ndarray, "tasks"]
    """Each task's connected component."""


class TaskCovariance(NamedTuple):
    """diag(own²) + shared shared'."""

    own: Annotated[Array, "*draws tasks"]
    shared: Annotated[Array, "*draws tasks graph_rank"]

    def to_matrix(self) -> Annotated[Array, "*draws tasks tasks"]:
        return self.own[..., None] ** 2 * np.eye(self.own.shape[-1]) + self.shared @ self.shared.mT

    def correlate(self, white: Annotated[Array, "tasks+graph_rank columns"]) -> Annotated[Array, "tasks columns"]:
        """Map independent rows to one row per task, with this covariance."""
        task_count = self.own.shape[-1]
        return self.own[..., None] * white[..., :task_count, :] + self.shared @ white[..., task_count:, :]


def task_kernel(adjacency: ArrayLike, beta: float, sigma2: float) -> np.ndarray:
    """Return K = [β(Δ + I/σ²)]⁻¹ for the Laplacian Δ = diag(A 1) - A of the adjacency A, with no rescaling."""
    matrix = check_adjacency(adjacency)
    if not (beta > 0 and sigma2 > 0):
        raise ValueError(f"beta and sigma2 must be positive, not {beta!r} and {sigma2!r}.")
    return np.linalg.inv(beta * (np.diag(matrix.sum(1) + 1 / sigma2) - matrix))


def check_adjacency(adjacency: ArrayLike) -> np.ndarray:
    matrix = np.array(sparse.csr_array(adjacency).toarray() if sparse.issparse(adjacency) else adjacency, float)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"A task graph must be a square matrix; this one has shape {matrix.shape}.")
    if not np.isfinite(matrix).all() or (matrix < 0).any():
        raise ValueError("A task graph's weights must be finite and non-negative.")
    if not np.allclose(matrix, matrix.T, atol=0):
        raise ValueError("A task graph must be symmetric.")
    return matrix


def build_feature_graph(profiles: sparse.csr_array) -> TaskGraph:
    """B = M M', the mean inner product of two tasks' rows."""
    task_count, width = profiles.shape
    root = _compute_root((profiles @ profiles.T).toarray()) if width > task_count else profiles.toarray()
    links = profiles > 0
    components = connected_components(sparse.block_array([[None, links], [links.T, None]]), directed=False)[1]
    return _normalize_graph(root, np.unique(components[:task_count], return_inverse=True)[1])


def build_adjacency_graph(adjacency: np.ndarray) -> TaskGraph:
    off_diagonal = adjacency - np.diag(adjacency.diagonal())
    # Loops cancel in Δ; these are the smallest that give B a root, in proportion to the degrees.
    degree = off_diagonal.sum(1)
    weight = np.where(degree > 0, degree, 1.0) ** -0.5
    loops = -np.linalg.eigvalsh(off_diagonal * np.outer(weight, weight))[0] * degree
    return _normalize_graph(_compute_root(off_diagonal + np.diag(loops)), connected_components(off_diagonal > 0)[1])


def build_complete_graph(task_count: int) -> TaskGraph:
    return _normalize_graph(np.ones((task_count, 1)), np.zeros(task_count, int))


def build_empty_graph(task_count: int) -> TaskGraph:
    return _normalize_graph(np.zeros((task_count, 1)), np.arange(task_count))


def truncate_graph(graph: TaskGraph, sigma2: float) -> TaskGraph:
    """Keep the fewest singular vectors of degree^-½ root that hold K within `KERNEL_TOLERANCE` at this σ²."""
    weight = np.where(graph.degree > 0, graph.degree, np.inf) ** -0.5
    root = graph.root @ np.linalg.svd(graph.root * weight[:, None], full_matrices=False)[2].T
    exact = _compute_checked_rows(graph, sigma2)
    rank = max(1, int((np.bincount(graph.component) > 1).sum()))
    while rank < root.shape[1]:
        candidate = _normalize_graph(root[:, :rank], graph.component)
        if np.abs(_compute_checked_rows(candidate, sigma2) - exact).max() <= KERNEL_TOLERANCE:
            return candidate
        rank += 1 + rank // 2
    return graph


def compute_kernel(graph: TaskGraph, sigma2: Array | float) -> tuple[TaskCovariance, Annotated[Array, "tasks"]]:
    """K by Woodbury's identity, and the β that gives it mean diagonal 1 in each task's connected component."""
    xp = get_namespace(sigma2, graph.root)
    diagonal = 1 / (graph.degree + 1 / sigma2)
    weighted = graph.root * diagonal[:, None]
    core = xp.eye(weighted.shape[1]) - graph.root.T @ weighted
    shared = weighted / xp.sqrt(core) if len(core) == 1 else xp.linalg.solve(xp.linalg.cholesky(core), weighted.T).T
    length = {} if xp is np else {"length": len(diagonal)}
    beta = xp.bincount(graph.component, diagonal + (shared**2).sum(1), **length)[graph.component]
    beta /= xp.bincount(graph.component, **length)[graph.component]
    return TaskCovariance(xp.sqrt(diagonal / beta), shared / xp.sqrt(beta)[:, None]), beta


def _compute_checked_rows(graph: TaskGraph, sigma2: float) -> np.ndarray:
    task_count = len(graph.degree)
    tasks = np.linspace(0, task_count - 1, min(task_count, _MAX_CHECKED_TASKS)).astype(int)
    own, shared = compute_kernel(graph, sigma2)[0]
    return shared[tasks] @ shared.T + (tasks[:, None] == np.arange(task_count)) * own**2


def _compute_root(matrix: np.ndarray) -> np.ndarray:
    values, vectors = np.linalg.eigh(matrix)
    return vectors * np.sqrt(values.clip(0))


def _normalize_graph(root: np.ndarray, component: np.ndarray) -> TaskGraph:
    root = root * (np.bincount(component)[component] > 1)[:, None]
    mean_degree = (root @ root.sum(0) - (root**2).sum(1)).mean()
    root = root / np.sqrt(mean_degree) if mean_degree > 0 else np.zeros_like(root)
    return TaskGraph(root, root @ root.sum(0), component.astype(np.int64))
