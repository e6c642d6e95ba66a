import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from bayes_m2tv.data.dataset import Dataset
from bayes_m2tv.item2.initialization import compute_initial_scores
from bayes_m2tv.item2.threshold import compute_new_row_thresholds, compute_positive_rates, compute_task_thresholds


def compute_scores(views, task, targets):
    return compute_initial_scores(Dataset(tuple(views), task, tuple(range(task.max() + 1)), None, targets), targets)


@pytest.fixture
def problem():
    rng = np.random.default_rng(0)
    sign = np.tile([1.0, -1.0], 90)
    features = sign[:, None] + rng.normal(size=(180, 6))
    return features, np.repeat(np.arange(3), 60), sign, np.arange(180) % 60 < 6


def test_classes_are_recovered_in_unlabelled_task(problem):
    features, task, sign, labelled = problem
    scores = compute_scores([features], task, np.where(labelled & (task < 2), sign, np.nan))
    assert np.mean(scores**2) == pytest.approx(1)
    assert np.bincount(task, scores > 0).tolist() == [30, 30, 30]
    assert np.mean(np.sign(scores) == sign, where=task == 2) > 0.9


@pytest.mark.parametrize("as_view", [np.asarray, sparse.csr_array])
def test_scores_are_invariant_to_units(problem, as_view):
    features, task, sign, labelled = problem
    targets = np.where(labelled, sign, np.nan)
    changed = features * [1e200, 1e-200, -3, 1, 7, 0.1] + (as_view is np.asarray) * np.array([0, 0, 5, -100, 0, 1])
    np.testing.assert_allclose(
        compute_scores([as_view(changed)], task, targets), compute_scores([as_view(features)], task, targets), atol=1e-9
    )


def test_scores_are_invariant_to_constant_and_empty_columns(problem):
    features, task, sign, labelled = problem
    targets, uninformative = np.where(labelled, sign, np.nan), np.tile([0.1, 0, np.nan], (180, 1))
    np.testing.assert_allclose(
        compute_scores(
            [np.hstack([features, uninformative]), uninformative, sparse.csr_array((180, 4))], task, targets
        ),
        compute_scores([features], task, targets),
        atol=1e-9,
    )


@given(st.integers(0, 10**6), st.integers(1, 12), st.floats(0, 1))
def test_scores_are_always_finite(seed, n_rows, missing):
    rng = np.random.default_rng(seed)
    dense = np.where(rng.random((n_rows, 2)) < missing, np.nan, rng.integers(3, size=(n_rows, 2)))
    words = sparse.csr_array(1.0 * (rng.random((n_rows, 3)) > missing))
    targets = rng.choice([1, -1, np.nan], n_rows)
    scores = compute_scores([dense, words], rng.integers(4, size=n_rows), targets)
    assert np.mean(scores**2) == pytest.approx(1) or not scores.any()


def test_thresholds_match_positive_rates():
    scores, task = np.array([5.0, 1, 3, 2, 10, 30, 20, 40]), np.repeat([0, 1], 4)
    assert compute_task_thresholds(scores, task, np.array([0.25, 0.75])).tolist() == [4, 15]


@pytest.mark.parametrize(("positive_rate", "threshold"), [(0.4, 2.5), (0.6, 1.5)])
def test_tied_rows_get_same_class(positive_rate, threshold):
    assert compute_task_thresholds(
        np.array([3.0, 2, 2, 2, 1]), np.zeros(5, int), np.array([positive_rate])
    ).tolist() == [threshold]


def test_tasks_that_lack_a_class_get_one_pseudo_label():
    targets, task = np.array([1, -1, -1, -1, 1, np.nan]), np.array([0, 0, 0, 0, 1, 2])
    np.testing.assert_allclose(compute_positive_rates(targets, task, 3), [0.25, 0.7, 0.4])


@pytest.mark.parametrize(("last_target", "expected"), [(-1, 2.5), (np.nan, 3.5)])
def test_threshold_for_new_rows_moves_only_if_no_unlabelled_row_changes_class(last_target, expected):
    scores, targets = np.array([4.0, 1, 2, 3]), np.array([1, -1, 1, last_target])
    positive, task = np.array([True, False, True, False]), np.zeros(4, int)
    assert compute_new_row_thresholds(scores, positive, np.array([3.5]), targets, task).tolist() == [expected]
