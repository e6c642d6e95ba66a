import numpy as np
import pytest
from scipy import sparse
from scipy.linalg import subspace_angles

from bayes_m2tv.features.basis import compute_numeric_directions, compute_word_directions
from bayes_m2tv.features.scaling import ScaledView


def build_views(*matrices):
    return [ScaledView(matrix, np.zeros(matrix.shape[1]), np.ones(matrix.shape[0])) for matrix in matrices]


def compute_expected_directions(matrix, task, rank, weight=1.0):
    centred = matrix - np.array([matrix[task == t].mean(0) for t in range(task.max() + 1)])[task]
    return np.linalg.svd(centred * weight, full_matrices=False)[2][:rank].T


def assert_same_directions(actual, expected):
    assert actual.shape == expected.shape
    assert max(subspace_angles(a[:, None], b[:, None])[0] for a, b in zip(actual.T, expected.T, strict=True)) < 1e-3


@pytest.mark.parametrize(
    ("row_count", "column_count"), [(90, 12), (20, 50), (620, 640)], ids=["tall", "wide", "iterative"]
)
def test_numeric_directions_equal_within_task_singular_vectors(row_count, column_count):
    rng = np.random.default_rng(0)
    task = rng.integers(3, size=row_count)
    matrix = rng.standard_normal((row_count, 4)) * [8, 4, 2, 1] @ rng.standard_normal((4, column_count))
    matrix += rng.standard_normal((row_count, column_count)) + 100 * rng.standard_normal((3, column_count))[task]
    actual = compute_numeric_directions(build_views(matrix[:, :5], sparse.csr_array(matrix[:, 5:])), task, 4)
    assert_same_directions(actual, compute_expected_directions(matrix, task, 4))


@pytest.mark.parametrize(
    ("row_count", "column_count"), [(200, 120), (60, 150), (620, 640)], ids=["tall", "wide", "iterative"]
)
def test_word_directions_use_damped_degree_weights(row_count, column_count):
    rng = np.random.default_rng(0)
    task, rates = rng.integers(2, size=row_count), rng.gamma(0.2, 1, (4, column_count))
    words = rng.poisson(rates[rng.choice(4, row_count, p=[0.5, 0.3, 0.15, 0.05])]).astype(float)
    column_weight, row_weight = (
        (words.sum(0) + 4 * words.sum(0).mean()) ** -0.5,
        (words.sum(1) + words.sum(1).mean()) ** -0.5,
    )
    expected = column_weight[:, None] * compute_expected_directions(words * column_weight, task, 3, row_weight[:, None])
    views = build_views(sparse.csr_array(words[:, :40]), sparse.csr_array(words[:, 40:]))
    assert_same_directions(compute_word_directions(views, task, 3), expected)


@pytest.mark.parametrize(("row_count", "column_count"), [(50, 6), (8, 30), (620, 640)])
@pytest.mark.parametrize("rank", [0, 2])
def test_direction_count_equals_matrix_rank(row_count, column_count, rank):
    rng, task = np.random.default_rng(0), np.arange(row_count) % 2
    matrix = (
        rng.standard_normal((row_count, rank)) @ rng.standard_normal((rank, column_count))
        + rng.random((2, column_count))[task]
    )
    assert compute_numeric_directions(build_views(matrix / np.sqrt(column_count)), task, 5).shape == (
        column_count,
        rank,
    )
