import numpy as np
import pytest

from bayes_m2tv.features.duplicates import find_duplicate_rows


def find_copies(x, y, rows, is_continuous):
    fingerprints = x[rows] @ np.random.default_rng(1).standard_normal((x.shape[1], 2))
    return find_duplicate_rows(fingerprints, y[rows].astype(float), np.zeros(len(rows), int), is_continuous)


@pytest.mark.parametrize("copy_count", [0, 1, 10, 24, 48])
@pytest.mark.parametrize("continuous", ["features", "outcome", "both"])
def test_duplicates_of_continuous_rows_are_marked(copy_count, continuous):
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((24, 8)), rng.standard_normal(24)
    rows = np.arange(24 + copy_count) % 24
    x, y = x > 0 if continuous == "outcome" else x, y > 0 if continuous == "features" else y
    np.testing.assert_array_equal(find_copies(x, y, rows, continuous != "outcome"), np.arange(len(rows)) >= 24)


@pytest.mark.parametrize("question_count", [1, 4, 12])
@pytest.mark.parametrize("level_count", [2, 5, 100])
def test_discrete_rows_are_duplicates_only_if_whole_table_repeats(question_count, level_count):
    rng = np.random.default_rng(0)
    x, y = rng.integers(2, size=(500, question_count)), rng.integers(level_count, size=500)
    assert not find_copies(x, y, np.arange(500), False).any()
    if question_count > 1:
        assert find_copies(x, y, np.arange(1000) % 500, False).sum() == 500


def test_replicates_of_continuous_design_are_not_duplicates():
    rng = np.random.default_rng(0)
    x = np.repeat(rng.standard_normal((20, 2)), 5, axis=0)
    assert not find_copies(x, x[:, 0] + rng.standard_normal(100) > 0, np.arange(100), True).any()


def test_rounded_outcomes_without_features_are_not_duplicates():
    y = np.random.default_rng(0).standard_normal(300).round(2)
    assert not find_copies(np.zeros((300, 1)), y, np.arange(300), False).any()


def test_equal_rows_in_different_tasks_are_not_duplicates():
    rng = np.random.default_rng(0)
    fingerprints, y = np.tile(rng.standard_normal((24, 2)), (2, 1)), np.tile(rng.standard_normal(24), 2)
    assert not find_duplicate_rows(fingerprints, y, np.repeat([0, 1], 24), True).any()
    fingerprints[24:] = np.nextafter(fingerprints[24:], np.inf)
    assert find_duplicate_rows(fingerprints, y, np.zeros(48, int), True).sum() == 24
