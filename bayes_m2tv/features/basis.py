"""The basis P that all views share: top singular vectors of the stacked views, centred within each task."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, svds

from bayes_m2tv.data.dataset import Matrix
from bayes_m2tv.features.scaling import ScaledView, build_task_averager

# Up to this many rows or columns, a dense eigendecomposition is faster than an iterative SVD.
_MAX_DENSE_SIZE = 600
_RELATIVE_TOLERANCE = 1e-6
_CHUNK_SIZE = 2**22
_WORD_DAMPING, _ROW_DAMPING = 4.0, 1.0


def compute_degree_weights(words: sparse.csr_array, axis: int, damping: float) -> np.ndarray:
    """(degree + damping × mean degree)^-½ of the columns (axis 0) or rows (axis 1) of a bipartite graph."""
    degree = words.sum(axis)
    return (degree + damping * degree.mean()) ** -0.5


def compute_word_directions(views: Sequence[ScaledView], task: np.ndarray, rank: int) -> np.ndarray:
    """Directions for non-negative sparse views, normalised as a bipartite graph with damped degrees."""
    words = sparse.csr_array(sparse.hstack([view.values for view in views]))
    column_weight = compute_degree_weights(words, 0, _WORD_DAMPING)
    row_weight = compute_degree_weights(words, 1, _ROW_DAMPING)
    vectors = _compute_singular_vectors(sparse.csr_array(words * column_weight), task, row_weight, rank)
    return column_weight[:, None] * vectors


def compute_numeric_directions(views: Sequence[ScaledView], task: np.ndarray, rank: int) -> np.ndarray:
    """Principal directions of the views that are not words."""
    blocks = [view.values for view in views]
    if any(map(sparse.issparse, blocks)):
        stacked = sparse.csr_array(sparse.hstack([sparse.csr_array(block) for block in blocks]))
    else:
        stacked = blocks[0] if len(blocks) == 1 else np.hstack(blocks)
    return _compute_singular_vectors(stacked, task, np.ones(len(task)), rank)


def _compute_singular_vectors(matrix: Matrix, task: np.ndarray, weight: np.ndarray, rank: int) -> np.ndarray:
    """At most `rank` leading right singular vectors of diag(weight) (X - task means), with non-zero singular values."""
    averager = build_task_averager(task, task.max() + 1)
    transposed = matrix.T.tocsr() if sparse.issparse(matrix) else matrix.T

    def multiply(right: np.ndarray) -> np.ndarray:
        scores = matrix @ right.reshape(len(right), -1)
        scores -= (averager @ scores)[task]
        scores *= weight[:, None]
        return scores

    def multiply_transposed(left: np.ndarray) -> np.ndarray:
        weighted = weight[:, None] * left.reshape(len(left), -1)
        return transposed @ (weighted - (averager @ weighted)[task])

    row_count, column_count = matrix.shape
    if column_count <= min(row_count, _MAX_DENSE_SIZE) or rank >= column_count - 1:
        chunk_width = max(1, _CHUNK_SIZE // row_count)
        identity = np.eye(column_count)
        cross = np.hstack(
            [
                multiply_transposed(multiply(identity[:, j : j + chunk_width]))
                for j in range(0, column_count, chunk_width)
            ]
        )
        eigenvalues, right = np.linalg.eigh(cross)
    elif row_count <= _MAX_DENSE_SIZE or rank >= row_count - 1:
        centring = weight[:, None] * (np.eye(row_count) - averager.toarray()[task])
        gram = matrix @ transposed
        eigenvalues, left = np.linalg.eigh(centring @ (gram @ centring.T))
        eigenvalues, right = eigenvalues[-rank:], multiply_transposed(left[:, -rank:])
        right /= np.linalg.norm(right, axis=0).clip(1e-300)
    else:
        operator = LinearOperator(matrix.shape, multiply, multiply_transposed, multiply, float, multiply_transposed)
        initial_vector = np.random.default_rng(0).standard_normal(min(matrix.shape))
        if not multiply(multiply_transposed(initial_vector) if row_count < column_count else initial_vector).any():
            return np.zeros((column_count, 0))
        _, singular_values, vectors = svds(operator, rank, tol=1e-2, v0=initial_vector)
        eigenvalues, right = singular_values**2, vectors.T
    order = np.argsort(-eigenvalues)[:rank]
    # Scaled rows have norms near 1, so `weight @ weight` bounds the rounding error of a constant matrix.
    threshold = _RELATIVE_TOLERANCE**2 * max(eigenvalues.max() * column_count, weight @ weight)
    return right[:, order[eigenvalues[order] > threshold]]
