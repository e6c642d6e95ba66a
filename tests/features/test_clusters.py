import numpy as np
import pytest

from bayes_m2tv.features.clusters import COMPONENT_COUNTS, fit_clusters
from tests.small_problems import draw_word_counts


@pytest.fixture(scope="module")
def corpus():
    """The last task has too few rows for a mixture."""
    rng, task = np.random.default_rng(0), np.repeat([0, 1, 2], [60, 50, 5])
    topic = rng.integers(2, size=len(task))
    return draw_word_counts(rng, topic) / 6, task, topic


def test_memberships_recover_topics_and_are_centred_and_scaled(corpus):
    words, task, topic = corpus
    memberships = fit_clusters(words, task, 3).compute_memberships(words, task)
    for t in (0, 1):
        assert abs(np.corrcoef(memberships[task == t, 0], topic[task == t])[0, 1]) > 0.99
        np.testing.assert_allclose(memberships[task == t].mean(0), 0, atol=1e-5)
    np.testing.assert_allclose(memberships[:, : COMPONENT_COUNTS[0]].sum(1), 0, atol=1e-9)
    assert (memberships[task < 2] ** 2).sum(1).mean() == pytest.approx(1, abs=1e-4)
    assert not memberships[task == 2].any()


def test_fit_clusters_is_invariant_to_row_order(corpus):
    words, task, _ = corpus
    order = np.random.default_rng(1).permutation(len(task))
    first, second = (
        fit_clusters(words[rows], task[rows], 3).compute_memberships(words, task) for rows in (order, order[::-1])
    )
    np.testing.assert_allclose(first @ first.T, second @ second.T, atol=1e-3)


def test_fit_clusters_returns_none_below_min_row_count(corpus):
    words, task, _ = corpus
    assert fit_clusters(words[:10], task[:10], 1) is None


def test_compute_slopes_matches_finite_differences(corpus):
    words, task, _ = corpus
    clusters, rows, step = fit_clusters(words, task, 3), words[task == 1], 1e-5 * np.eye(words.shape[1])[7]
    higher, lower = (clusters.compute_memberships(rows.toarray() + change, task[task == 1]) for change in (step, -step))
    np.testing.assert_allclose(clusters.compute_slopes(rows, 1)[7], (higher - lower).mean(0) / 2e-5, atol=1e-6)
