"""The rows most worth labelling next, by the expected fall in the posterior variance of the predictions.

A label y_i removes Cov(p_j, y_i)² / Var(y_i) from row j's prediction p_j, which is exact for a binary label or a
Gaussian posterior. After each choice the draws are conditioned on that label, so that rows like it lose their worth.
"""

from typing import Annotated

import numpy as np
from scipy.spatial import KDTree

from bayes_m2tv.data.dataset import Dataset
from bayes_m2tv.features.features import Design
from bayes_m2tv.model.likelihoods import Count, Likelihood
from bayes_m2tv.model.likelihoods.likelihood import Latent
from bayes_m2tv.posterior.new_tasks import compute_links
from bayes_m2tv.posterior.posterior import Posterior
from bayes_m2tv.posterior.predictor import build_linear_predictors, compute_latent

MAX_SUGGESTIONS = 2000
MAX_CANDIDATES = 8000
"""Rows × outcomes × classes beyond two. A larger pool is sampled at random."""
_MAX_TARGETS, _MIN_TARGETS = 1000, 50
_MAX_DRAWS = 2000
_TOLERANCE, _MIN_NOISE_VARIANCE = 1e-9, 1e-6


def suggest_rows(
    posterior: Posterior, dataset: Dataset, outcome_count: int, class_count: int, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Positions and scores, best first. With several outcomes, a choice labels all of a row's."""
    model, row_count, rng = posterior.model, len(dataset.task) // outcome_count, np.random.default_rng(0)
    design, entry_count = model.features.build_design(dataset), outcome_count * (class_count if class_count > 2 else 1)
    unlabelled = _find_unlabelled_rows(design, model.design, outcome_count)
    candidates = np.sort(rng.permutation(unlabelled)[: max(MAX_CANDIDATES // entry_count, 2 * count)])
    if not len(candidates):
        return candidates, np.zeros(0)
    targets = rng.permutation(row_count)[: max(_MAX_TARGETS // entry_count, _MIN_TARGETS)]
    predictors = build_linear_predictors(posterior.thin_draws(_MAX_DRAWS), compute_links(model, dataset))

    def compute_moments(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        stacked = (row_count * np.arange(outcome_count)[:, None] + rows).ravel()
        exposure = None if dataset.exposure is None else dataset.exposure[stacked]
        return _compute_moments(model.likelihood, compute_latent(predictors, design.take(stacked), exposure))

    searches = list(map(_Search, *compute_moments(candidates), compute_moments(targets)[0], strict=True))
    chosen: list[int] = []
    scores = []
    for _ in range(min(count, len(candidates))):
        gains = np.sum([search.compute_gains().reshape(outcome_count, -1).sum(0) for search in searches], 0)
        gains[chosen] = -1
        chosen.append(best := int(gains.argmax()))
        entries = range(best, outcome_count * len(candidates), len(candidates))
        scores.append(sum(search.condition_on_label(entry) for search in searches for entry in entries))
    return candidates[chosen], np.array(scores) / (sum(search.total_variance for search in searches) or 1.0)


class _Search:
    """One class's or number's predictions for the candidates, and their covariance with the targets'."""

    def __init__(self, roots: np.ndarray, noise_variance: np.ndarray, target_roots: np.ndarray) -> None:
        self.roots, self.noise_variance = roots, noise_variance
        self.covariance, self.total_variance = roots @ target_roots.T, float(np.vdot(target_roots, target_roots))

    def compute_gains(self) -> np.ndarray:
        variance = np.einsum("is,is->i", self.roots, self.roots) + self.noise_variance
        return np.einsum("ij,ij->i", self.covariance, self.covariance) / variance

    def condition_on_label(self, row: int) -> float:
        """Condition on this candidate's label, whatever it turns out to be, and return the variance removed."""
        sd = np.sqrt(self.roots[row] @ self.roots[row] + self.noise_variance[row])
        direction, removed = self.roots[row] / sd, self.covariance[row] / sd
        shared = self.roots @ direction
        self.covariance -= np.outer(shared, removed)
        self.roots -= np.outer(shared, direction / (1 + np.sqrt(self.noise_variance[row]) / sd))
        return float(removed @ removed)


def _compute_moments(
    likelihood: Likelihood, latent: Latent
) -> tuple[Annotated[np.ndarray, "classes|1 rows draws"], Annotated[np.ndarray, "classes|1 rows"]]:
    """A root of the covariance of the rows' probabilities, or of η for numbers, and each label's variance around it."""
    if likelihood.is_categorical:
        probabilities = likelihood.compute_mean(latent)
        values = probabilities.reshape(len(probabilities), -1, probabilities.shape[-1]).swapaxes(0, 1)
        noise_variance = (values * (1 - values)).mean(2)
    elif isinstance(likelihood, Count):
        # The inverse of the Fisher information for η.
        values = latent.eta
        noise_variance = (1 / likelihood.compute_mean(latent).mean(1) + np.exp(-latent.parameters[0]).mean())[None]
    else:
        values, noise_variance = latent.eta, np.broadcast_to((latent.noise**2).mean(1), latent.eta.shape[:2])
    roots = (values - values.mean(2, keepdims=True)) / np.sqrt(values.shape[2])
    return np.ascontiguousarray(roots, np.float32), noise_variance.clip(_MIN_NOISE_VARIANCE).astype(np.float32)


def _find_unlabelled_rows(pool: Design, labelled: Design, outcome_count: int) -> np.ndarray:
    """The first of each set of rows with the same task and features, unless such a row was labelled in fitting."""
    keys, tree = _compute_row_keys(pool), KDTree(np.unique(_compute_row_keys(labelled), axis=0))
    is_labelled = tree.query(keys, distance_upper_bound=_TOLERANCE)[0] < np.inf
    rows = np.flatnonzero(~is_labelled.reshape(outcome_count, -1).any(0))
    return rows[np.unique(np.round(keys[rows] / _TOLERANCE), axis=0, return_index=True)[1]]


def _compute_row_keys(design: Design) -> np.ndarray:
    return np.column_stack([design.task, design.compute_fingerprints()])
