"""Unsupervised topics: for each task, mixtures of multinomials over its words."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.cluster.vq import kmeans, vq
from scipy.linalg import block_diag
from scipy.sparse.linalg import svds
from scipy.special import softmax

from bayes_m2tv.features.basis import compute_degree_weights

COMPONENT_COUNTS = (2, 3, 4)
MEMBERSHIP_COUNT = sum(COMPONENT_COUNTS)
# Mixtures with fewer components are more likely to predict the label, so they get a larger prior variance.
_MEMBERSHIP_WEIGHTS = np.repeat([1.0, 0.65, 0.55], COMPONENT_COUNTS)
_MIN_ROW_COUNT, _MIN_WORD_COUNT = 20, 20
# Each component's uniform pseudo-counts sum to this share of the task's word count, which shrinks unsupported ones.
_SMOOTHING = 0.5
_EM_ITERATIONS = 15
_KMEANS_RESTARTS = 5
_MIN_MEAN_SQUARE = 1e-3


@dataclass(frozen=True)
class Clusters:
    """The mixtures of all tasks, concatenated. A task with too few rows has none, and memberships of 0."""

    log_rates: sparse.csr_array
    """(tasks × MEMBERSHIP_COUNT, words): each component's log word rates, over the words that its task uses."""
    log_shares: np.ndarray
    centre: np.ndarray
    scale: np.ndarray

    def compute_memberships(self, words: sparse.csr_array, task: np.ndarray) -> np.ndarray:
        """Centred memberships, with unit root mean squared norm on the rows that were fitted."""
        memberships = np.zeros((len(task), MEMBERSHIP_COUNT))
        for index in np.intersect1d(task, np.flatnonzero(self.scale)):
            rows = np.flatnonzero(task == index)
            centred = np.hstack(self._compute_responsibilities(words[rows], index)) - self.centre[index]
            memberships[rows] = centred * _MEMBERSHIP_WEIGHTS * self.scale[index]
        return memberships

    def compute_slopes(self, words: sparse.csr_array, task: int) -> np.ndarray:
        """(words, MEMBERSHIP_COUNT): d membership / d word, averaged over the rows of `words`, all in `task`."""
        jacobians = [(np.diag(p.sum(0)) - p.T @ p) / len(p) for p in self._compute_responsibilities(words, task)]
        return self._get_log_rates(task) @ block_diag(*jacobians) * _MEMBERSHIP_WEIGHTS * self.scale[task]

    def _compute_responsibilities(self, words: sparse.csr_array, task: int) -> list[np.ndarray]:
        logits = words @ self._get_log_rates(task) + self.log_shares[task]
        return [softmax(part, 1) for part in np.split(logits, np.cumsum(COMPONENT_COUNTS)[:-1], 1)]

    def _get_log_rates(self, task: int) -> np.ndarray:
        return self.log_rates[task * MEMBERSHIP_COUNT : (task + 1) * MEMBERSHIP_COUNT].toarray().T


def fit_clusters(words: sparse.csr_array, task: np.ndarray, task_count: int) -> Clusters | None:
    """Fit each task's mixtures by EM from a spectral initialisation. None if no task has memberships that vary."""
    rates = [sparse.csr_array((MEMBERSHIP_COUNT, words.shape[1]), dtype=np.float32)] * task_count
    log_shares, centre = np.zeros((task_count, MEMBERSHIP_COUNT)), np.zeros((task_count, MEMBERSHIP_COUNT))
    is_fitted, sum_of_squares = np.zeros(task_count), 0.0
    for index in np.flatnonzero(np.bincount(task, np.diff(words.indptr) > 0) >= _MIN_ROW_COUNT):
        task_words = words[np.flatnonzero(task == index)]
        used_words, columns = np.unique(task_words.indices, return_inverse=True)
        if len(used_words) < _MIN_WORD_COUNT:
            continue
        task_words = sparse.csr_array(
            (task_words.data, columns, task_words.indptr), shape=(task_words.shape[0], len(used_words))
        )
        graph = (
            task_words
            * compute_degree_weights(task_words, 1, 1.0)[:, None]
            * compute_degree_weights(task_words, 0, 1.0)
        )
        left, values, _ = svds(graph.tocsr(), max(COMPONENT_COUNTS), tol=1e-2, v0=np.ones(min(task_words.shape)))
        embedding = (left * values)[:, np.argsort(-values)[1:]]
        mixtures = [
            _fit_mixture(task_words, _initialize_responsibilities(embedding[:, : size - 1]))
            for size in COMPONENT_COUNTS
        ]
        log_rates, log_shares[index], responsibilities = (
            np.concatenate(parts, -1) for parts in zip(*mixtures, strict=True)
        )
        indices = (np.repeat(np.arange(MEMBERSHIP_COUNT), len(used_words)), np.tile(used_words, MEMBERSHIP_COUNT))
        rates[index] = sparse.csr_array((log_rates.T.ravel().astype(np.float32), indices), shape=rates[index].shape)
        centre[index], is_fitted[index] = responsibilities.mean(0), 1.0
        sum_of_squares += responsibilities.var(0) @ _MEMBERSHIP_WEIGHTS**2 * len(responsibilities)
    mean_square = sum_of_squares / max(is_fitted[task].sum(), 1)
    if mean_square < _MIN_MEAN_SQUARE:
        return None
    return Clusters(sparse.csr_array(sparse.vstack(rates)), log_shares, centre, is_fitted / np.sqrt(mean_square))


def _initialize_responsibilities(embedding: np.ndarray) -> np.ndarray:
    """Hard memberships from k-means on the unit sphere, invariant to the row order and the columns' signs."""
    component_count = embedding.shape[1] + 1
    points = embedding * np.where((embedding**3).sum(0) < 0, -1, 1)
    points /= np.linalg.norm(points, axis=1, keepdims=True).clip(1e-12)
    order, rng = np.lexsort(embedding.T**2), np.random.default_rng(0)
    # Unlike `kmeans2`, `kmeans` drops an empty cluster without a warning. EM accepts an empty component.
    centres = kmeans(points[order], component_count, _KMEANS_RESTARTS, rng=rng)[0]
    return np.eye(component_count)[vq(points, centres)[0]]


def _fit_mixture(words: sparse.csr_array, responsibilities: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Log word rates, log component shares and memberships after EM."""
    smoothing = _SMOOTHING * words.sum() / words.shape[1]
    for _ in range(_EM_ITERATIONS):
        # With two components, pseudo-counts are proportional to component size, so that neither collapses.
        relative_size = 2 * responsibilities.mean(0) + 1e-9 if responsibilities.shape[1] == 2 else 1
        counts = words.T @ responsibilities + smoothing * relative_size
        log_rates, log_shares = np.log(counts / counts.sum(0)), np.log(responsibilities.mean(0) + 1e-3)
        responsibilities = softmax(words @ log_rates + log_shares, 1)
    return log_rates - log_rates.mean(1, keepdims=True), log_shares, responsibilities
