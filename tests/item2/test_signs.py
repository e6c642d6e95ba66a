import numpy as np
import pytest
from scipy import sparse

from bayes_m2tv.data.dataset import Dataset
from bayes_m2tv.item2.graph import build_graph
from bayes_m2tv.item2.initialization import compute_initial_scores
from bayes_m2tv.item2.propagation import broadcast_weights
from bayes_m2tv.item2.signs import estimate_task_signs


def simulate_dataset(signs, seed=0):
    """40 rows for each task, of which 10 have a label, and every row's true label."""
    rng, row = np.random.default_rng(seed), np.arange(40 * len(signs))
    task, direction = row // 40, np.where(row % 2, 1.0, -1.0)
    labels = direction * np.array(signs)[task]
    features = 0.7 * direction[:, None] + rng.normal(size=(len(row), 6))
    return Dataset((features,), task, tuple(range(len(signs))), None, np.where(row % 40 < 10, labels, np.nan)), labels


def estimate_signs(dataset):
    graph = build_graph(dataset)
    return estimate_task_signs(graph, dataset.y, broadcast_weights(graph))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("signs", [[1], [1] * 5, [-1, 1, 1], [1, -1, 1, -1, 1], [-1] * 40 + [1] * 60], ids=len)
def test_estimate_task_signs_recovers_minority(signs, seed):
    assert estimate_signs(simulate_dataset(signs, seed)[0]).tolist() == signs


@pytest.mark.parametrize("signs", [[1, -1], [1, -1, 1, -1]])
def test_estimate_task_signs_separates_equal_groups(signs):
    assert abs(estimate_signs(simulate_dataset(signs)[0]) @ signs) == len(signs)


def test_tasks_that_lack_a_class_keep_positive_sign():
    dataset, _ = simulate_dataset([1, 1, -1, -1, -1])
    dataset.y[(dataset.task == 3) | ((dataset.task == 4) & (dataset.y < 0))] = np.nan
    assert estimate_signs(dataset).tolist() == [1, 1, -1, 1, 1]


def test_random_labels_rarely_reverse_a_task():
    rng, task = np.random.default_rng(0), np.arange(5000) % 200
    words = sparse.random_array((5000, 20_000), density=1e-3, format="csr", rng=rng)
    dataset = Dataset((words,), task, tuple(range(200)), None, rng.choice([1, -1, np.nan], 5000))
    assert np.mean(estimate_signs(dataset) < 0) <= 0.01


def test_compute_initial_scores_handles_opposed_task():
    dataset, labels = simulate_dataset([-1, 1, 1, 1])
    assert np.mean(np.sign(compute_initial_scores(dataset, dataset.y)) == labels, where=dataset.task == 0) > 0.85
