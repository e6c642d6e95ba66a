"""Point predictions, intervals and draws in the user's units. Every array has the dataset's rows first."""

from collections.abc import Callable
from typing import Annotated, NamedTuple

import numpy as np
from joblib import Parallel, delayed
from scipy.special import ndtr

from bayes_m2tv.model.likelihoods.binary import Binary
from bayes_m2tv.model.likelihoods.likelihood import Latent, Likelihood, Variates
from bayes_m2tv.posterior.predictor import Predictor
from bayes_m2tv.posterior.quantities import compute_quantiles


class Predictions(NamedTuple):
    point: Annotated[np.ndarray, "rows *classes"]
    """Every class's probability, or the point prediction of a number."""
    interval: Annotated[np.ndarray, "rows *classes 2"] | None
    """It has a class axis only beyond two classes."""


def compute_predictions(predictor: Predictor, level: float | None, of: str, n_jobs: int | None) -> Predictions:
    """With no level, only the point predictions."""
    likelihood, draw_count = predictor.model.likelihood, predictor.posterior.draw_count
    tails = np.array([1 - (level or 0), 1 + (level or 0)]) / 2

    def compute_batch(rows: np.ndarray) -> tuple[np.ndarray, ...]:
        latent = predictor.compute_latent(rows)
        point = likelihood.compute_prediction(latent)
        if level is None:
            return (point,)
        if of == "mean" and isinstance(likelihood, Binary):
            # Adjacent draws of a probability can differ by orders of magnitude, so the margins are interpolated.
            return point, ndtr(compute_quantiles(latent.eta[0] / latent.noise, tails))
        if of == "mean":
            return point, compute_quantiles(likelihood.compute_mean(latent), tails)
        if likelihood.is_categorical:
            return point, (point[..., None] > 1 - tails).astype(float)
        variates = Variates(np.random.default_rng(0), (1, draw_count), is_stratified=True)
        return point, compute_quantiles(likelihood.draw_outcomes(latent, variates), tails, likelihood.is_discrete)

    point, *interval = map_batches(predictor, compute_batch, n_jobs)
    if likelihood.is_categorical and point.ndim == 1:
        point = np.column_stack([1 - point, point])
    return Predictions(point, interval[0] if interval else None)


def draw_predictions(predictor: Predictor, of: str, n_jobs: int | None) -> Annotated[np.ndarray, "rows *classes draws"]:
    """A class is its index."""
    likelihood = predictor.model.likelihood

    def draw_batch(rows: np.ndarray) -> tuple[np.ndarray]:
        latent, rng = predictor.compute_latent(rows), np.random.default_rng([predictor.posterior.seed, rows[0]])
        if of == "mean":
            return (likelihood.compute_mean(latent),)
        return (likelihood.draw_outcomes(latent, Variates(rng, latent.eta.shape[1:])),)

    return map_batches(predictor, draw_batch, n_jobs)[0]


def draw_replicates(
    likelihood: Likelihood, latent: Latent, weight: np.ndarray, rng: np.random.Generator
) -> Annotated[np.ndarray, "rows draws"]:
    """A new outcome for each row and draw. Where `weight` is a precision, the outcomes have that precision."""
    return likelihood.draw_outcomes(likelihood.apply_weights(latent, weight), Variates(rng, latent.eta.shape[1:]))


def map_batches(
    predictor: Predictor, function: Callable[[np.ndarray], tuple[np.ndarray, ...]], n_jobs: int | None
) -> list[np.ndarray]:
    """Each of the arrays that `function` returns for a batch of row indices, assembled over all rows."""
    first, *rest = batches = predictor.split_rows()
    # The first batch runs alone, because it fills the caches that the others share.
    first_parts = function(first)
    results = [np.empty((sum(map(len, batches)), *part.shape[1:]), part.dtype) for part in first_parts]

    def store_batch(rows: np.ndarray, parts: tuple[np.ndarray, ...] | None = None) -> None:
        for result, part in zip(results, parts or function(rows), strict=True):
            result[rows] = part

    store_batch(first, first_parts)
    if rest:
        Parallel(n_jobs, backend="threading")(map(delayed(store_batch), rest))
    return results
