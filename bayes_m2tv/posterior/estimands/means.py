"""Weighted means over groups of rows, draw by draw: means, contrasts and survival curves."""

from collections.abc import Callable
from dataclasses import replace
from typing import Annotated

import numpy as np
import pandas as pd

from bayes_m2tv.data.schema import Schema
from bayes_m2tv.model.likelihoods.likelihood import Latent
from bayes_m2tv.model.likelihoods.positive import Survival
from bayes_m2tv.posterior.estimands.population import Population, build_population
from bayes_m2tv.posterior.estimands.tables import build_table, count_reported_classes, summarize_draws
from bayes_m2tv.posterior.predictor import Predictor
from bayes_m2tv.posterior.quantities import INTERVAL

_BATCH_SIZE, _MAX_ACCUMULATOR_SIZE, _MAX_BATCH_ROWS = 2**21, 2**22, 2**12
# Beyond this many rows × values × draws, draws are thinned, down to _MIN_DRAWS.
_MAX_EVALUATIONS, _MIN_DRAWS = 2**28, 1000


def estimate_means(population: Population, schema: Schema, level: float = 0.9) -> pd.DataFrame:
    """Σ weight × E[y | η] over each group's rows."""
    return _estimate_weighted_sums(population, schema, level)[INTERVAL]


def estimate_contrast(
    predictor: Predictor, schema: Schema, is_first: np.ndarray, weight: np.ndarray, level: float = 0.9
) -> pd.DataFrame:
    """The weighted mean of E[y | η] over the rows under `is_first`, less that over the other rows."""
    first, second = (build_population(predictor, schema, (), weight * side) for side in (is_first, ~is_first))
    return _estimate_weighted_sums(replace(first, weight=first.weight - second.weight), schema, level)


def estimate_survival(population: Population, schema: Schema, times: np.ndarray, level: float = 0.9) -> pd.DataFrame:
    """Σ weight × P(y > time | η) over each group's rows."""
    likelihood = population.predictor.model.likelihood
    assert isinstance(likelihood, Survival)

    def compute_curves(latent: Latent) -> np.ndarray:
        return np.stack([likelihood.compute_survival(latent, time) for time in times], 1)

    summaries = _summarize_weighted_sums(population, compute_curves, len(times), level)
    return build_table(summaries[:, :, None], schema, population.index_levels, pd.Index(times, name="time"))[INTERVAL]


def _estimate_weighted_sums(population: Population, schema: Schema, level: float) -> pd.DataFrame:
    compute_mean = population.predictor.model.likelihood.compute_mean
    summaries = _summarize_weighted_sums(population, compute_mean, count_reported_classes(schema), level)
    return build_table(summaries[:, None], schema, population.index_levels)


def _summarize_weighted_sums(
    population: Population,
    compute_values: Callable[[Latent], Annotated[np.ndarray, "rows *values draws"]],
    value_count: int,
    level: float,
) -> Annotated[np.ndarray, "groups values 4"]:
    """Groups are summed a chunk at a time, so that memory is bounded however many rows and groups there are."""
    population = population.thin_draws(max(_MIN_DRAWS, _MAX_EVALUATIONS // (len(population.group) * value_count)))
    predictor, summaries = population.predictor, np.empty((population.group_count, value_count, 4))
    row_size = value_count * predictor.posterior.draw_count
    chunk_size = max(1, _MAX_ACCUMULATOR_SIZE // row_size)
    batch_size = int(np.clip(_BATCH_SIZE // row_size, 1, _MAX_BATCH_ROWS))
    order = np.concatenate(predictor.split_rows())
    order = order[population.weight[order] != 0]
    chunk = population.group[order] // chunk_size
    for index, chunk_rows in enumerate(
        np.split(order[np.argsort(chunk, kind="stable")], np.bincount(chunk).cumsum()[:-1])
    ):
        output = summaries[index * chunk_size : (index + 1) * chunk_size]
        sums = np.zeros((len(output), row_size))
        for rows in np.split(chunk_rows, np.arange(batch_size, len(chunk_rows), batch_size)):
            groups, averaging = population.build_averaging_matrix(rows)
            sums[groups % chunk_size] += averaging @ compute_values(predictor.compute_latent(rows)).reshape(
                -1, row_size
            )
        output[:] = summarize_draws(sums.reshape(len(output), value_count, -1), level)
    return summaries
