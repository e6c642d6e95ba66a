"""From the predictive distribution of held-out cells to the values, one for each cell, that scores average."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np

from bayes_m2tv.model.likelihoods.likelihood import Latent, Likelihood, Outcomes
from bayes_m2tv.model.likelihoods.positive import Survival
from bayes_m2tv.posterior.predictions import draw_replicates
from bayes_m2tv.posterior.quantities import compute_quantiles

type Forecast = dict[str, np.ndarray]
"""Arrays with cells on the first axis.

point       the mean, the median survival time, or every class's probability
interval    of the outcome, or of the predicted class's probability
coverage    1 where `interval` holds the outcome; for a censored time, the probability that it does
crps        for numbers and counts
survival    for survival times, P(y > t) at each horizon t
"""

_MIN_DRAWS, _BATCH_ROWS = 400, 4096
_HORIZON_QUANTILES = (0.25, 0.5, 0.75)


def compute_forecast(
    likelihood: Likelihood, latent: Latent, outcomes: Outcomes, level: float, horizons: np.ndarray
) -> Forecast:
    tails, point = np.array([1 - level, 1 + level]) / 2, likelihood.compute_prediction(latent)
    if likelihood.is_categorical:
        probabilities = likelihood.compute_mean(latent)
        if point.ndim == 1:
            return {"point": np.column_stack([1 - point, point]), "interval": compute_quantiles(probabilities, tails)}
        return {
            "point": point,
            "interval": compute_quantiles(probabilities[np.arange(len(point)), point.argmax(1)], tails),
        }
    draws = draw_repeated_replicates(likelihood, latent, outcomes.weight, np.random.default_rng(0))
    interval = compute_quantiles(draws, tails, likelihood.is_discrete)
    coverage = 1.0 * (interval[:, 0] <= outcomes.y) * (outcomes.y <= interval[:, 1])
    if not isinstance(likelihood, Survival):
        return {"point": point, "interval": interval, "coverage": coverage, "crps": compute_crps(draws, outcomes.y)}
    below = np.minimum(np.mean(draws < outcomes.y[:, None], 1), tails[1])
    coverage = np.where(outcomes.event > 0, coverage, (tails[1] - np.maximum(below, tails[0])) / (1 - below))
    latent = likelihood.apply_weights(latent, outcomes.weight)
    survival = np.column_stack([likelihood.compute_survival(latent, time).mean(1) for time in horizons])
    return {"point": point, "interval": interval, "coverage": coverage, "survival": survival}


def compute_baseline_forecast(
    likelihood: Likelihood, latent: Latent, outcomes: Outcomes, level: float, horizons: np.ndarray
) -> Forecast:
    """`compute_forecast` in batches, for a `latent` that has one draw and any number of rows."""
    parts = []
    for rows in (slice(start, start + _BATCH_ROWS) for start in range(0, len(outcomes.y), _BATCH_ROWS)):
        batch = Latent(
            latent.eta[:, rows], latent.noise[rows], latent.parameters, latent.task[rows], latent.exposure[rows]
        )
        parts.append(compute_forecast(likelihood, batch, outcomes.take(rows), level, horizons))
    return concatenate_forecasts(parts)


def concatenate_forecasts(parts: Sequence[Forecast]) -> Forecast:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def draw_repeated_replicates(
    likelihood: Likelihood, latent: Latent, weight: np.ndarray, rng: np.random.Generator
) -> Annotated[np.ndarray, "rows replicates"]:
    """Predictive draws of the outcome: several for each posterior draw, if those are fewer than `_MIN_DRAWS`."""
    draw_count = latent.eta.shape[2]
    indices = np.tile(np.arange(draw_count), -(-_MIN_DRAWS // draw_count))
    eta, noise, parameters = (
        np.broadcast_to(values, (*values.shape[:-1], draw_count))[..., indices] for values in latent[:3]
    )
    return draw_replicates(likelihood, latent._replace(eta=eta, noise=noise, parameters=parameters), weight, rng)


def compute_crps(draws: Annotated[np.ndarray, "rows draws"], y: np.ndarray) -> np.ndarray:
    """The unbiased estimate of CRPS = E|Y - y| - E|Y - Y'| / 2."""
    errors, count = np.sort(draws) - y[:, None], draws.shape[1]
    return np.abs(errors).mean(1) - errors @ (2.0 * np.arange(count) - count + 1) / (count * (count - 1))


def choose_horizons(outcomes: Outcomes) -> np.ndarray:
    """The quartiles of the event times, at which survival is scored."""
    times = outcomes.y[(outcomes.event > 0) & ~np.isnan(outcomes.y)]
    return np.quantile(times, _HORIZON_QUANTILES) if len(times) else times
