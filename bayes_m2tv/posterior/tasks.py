"""How tasks relate: the correlation, over the same rows, of what two tasks' coefficients add to η.

K is only the prior of that. It gives nearly every pair one value, and can stay near 1 for tasks that differ.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated

import numpy as np
import pandas as pd

from bayes_m2tv.data.schema import Schema
from bayes_m2tv.data.subsampling import sample_rows
from bayes_m2tv.features.features import Design
from bayes_m2tv.model.model import Model
from bayes_m2tv.model.terms import Smooth, WordClusters
from bayes_m2tv.posterior.evidence import subtract_group_means
from bayes_m2tv.posterior.labelling import build_multi_index
from bayes_m2tv.posterior.linear_predictor import LinearPredictor
from bayes_m2tv.posterior.predictor import build_linear_predictors
from bayes_m2tv.posterior.quantities import (
    INTERVAL,
    MIN_CORRELATION,
    classify_correlations,
    compute_intervals,
    count_labels,
    find_leading_tasks,
)

VERDICTS = ("related", "unrelated", "opposed", "unclear")
_RELATED, _UNCLEAR = 0, 3
# The default prior gives odds of 9 to 1 that a task is related, and the labels must treble them.
_MIN_RELATED_PROBABILITY = 27 / 28
_REFERENCE_ROWS, _REFERENCE_TASKS = 200, 30
_MAX_EXACT_TASKS, _TRUNCATED_DIRECTIONS = 200, 32
_MAX_PAIR_VALUES, _MAX_TASK_VALUES, _BATCH_SIZE = 2**26, 2**25, 2**22
_MIN_DRAWS = 200
_RELATIVE_TOLERANCE, _MIN_NORM = 1e-9, 1e-30


def build_task_correlation_table(
    predictor: LinearPredictor, schema: Schema, level: float, has_signal: bool, tasks: np.ndarray | None = None
) -> pd.DataFrame:
    """Every pair of `tasks`, which default to all. Without `has_signal`, every verdict is "unclear"."""
    tasks = np.arange(predictor.model.task_count) if tasks is None else tasks
    index = build_task_pair_index(schema, tasks)
    max_draws = min(_MAX_PAIR_VALUES // max(len(index), 1), _MAX_TASK_VALUES // (len(tasks) * _REFERENCE_ROWS))
    if (posterior := predictor.posterior.thin_draws(max(_MIN_DRAWS, max_draws))) is not predictor.posterior:
        predictor = build_linear_predictors(posterior)[predictor.output]
    table, is_probable, start = np.empty((len(index), 3)), np.empty(len(index), bool), 0
    for values in _iterate_correlations(predictor, tasks):
        rows, start = slice(start, start + len(values)), start + len(values)
        table[rows] = compute_intervals(values, level)
        is_probable[rows] = np.mean(values > MIN_CORRELATION, 1) > _MIN_RELATED_PROBABILITY
    codes, has_labels = classify_correlations(table[:, 1], table[:, 2]), count_labels(predictor.model) > 0
    is_clear = (
        has_signal & has_labels[index.codes[0]] & has_labels[index.codes[1]] & (is_probable | (codes != _RELATED))
    )
    verdicts = np.array(VERDICTS, object)[np.where(is_clear, codes, _UNCLEAR)]
    return pd.DataFrame(table, index, INTERVAL, copy=False).assign(verdict=verdicts)


def compute_task_correlations(predictor: LinearPredictor, tasks: np.ndarray) -> Annotated[np.ndarray, "pairs draws"]:
    """In the order of `build_task_pair_index`."""
    return np.vstack([np.zeros((0, predictor.posterior.draw_count)), *_iterate_correlations(predictor, tasks)])


def build_task_pair_index(schema: Schema, tasks: np.ndarray) -> pd.MultiIndex:
    first, second = np.triu_indices(len(tasks), 1)
    return build_multi_index(task=(schema.task_names, tasks[first]), other=(schema.task_names, tasks[second]))


def _iterate_correlations(predictor: LinearPredictor, tasks: np.ndarray) -> Iterator[np.ndarray]:
    """(pairs, draws) for each task with those after it."""
    if len(tasks) < 2:
        return
    effects = _compute_unit_effects(predictor, tasks)
    step = max(1, _BATCH_SIZE // (len(tasks) * len(effects)))
    for start in range(0, len(tasks) - 1, step):
        products = (effects[:, start : start + step] @ effects[:, start:].mT).swapaxes(0, 1)
        for index, product in enumerate(products):
            yield np.ascontiguousarray(product[:, index + 1 :].T).clip(-1, 1)


def _compute_unit_effects(
    predictor: LinearPredictor, tasks: np.ndarray
) -> Annotated[np.ndarray, "draws tasks directions"]:
    """Each task's centred η on the reference rows, scaled to length 1."""
    model, draw_count = predictor.model, predictor.posterior.draw_count
    rows, directions = _build_reference(model)
    directions = directions[:, : _TRUNCATED_DIRECTIONS if len(tasks) > _MAX_EXACT_TASKS else None]
    # Intercepts, groups and missingness say nothing of how the tasks' effects of the features relate.
    terms = [term for term in model.terms if term.is_linear_in_views or isinstance(term, WordClusters | Smooth)]
    effects = np.empty((draw_count, len(tasks), directions.shape[1]), np.float32)
    row_size = max(draw_count, len(model.design.views) * _REFERENCE_ROWS)
    row_size = max(row_size, sum(view.values.size for view in rows.views) // len(rows))
    step, posterior = max(1, _BATCH_SIZE // (len(rows) * row_size) * predictor.is_joint_over_tasks), predictor.posterior
    for start in range(0, len(tasks), step):
        if not predictor.is_joint_over_tasks:
            predictor = build_linear_predictors(replace(posterior, seed=posterior.seed + start))[predictor.output]
        batch = tasks[start : start + step]
        tiled, task = rows.take(np.tile(np.arange(len(rows)), len(batch))), np.repeat(batch, len(rows))
        design = Design(task, tiled.views, model.features.compute_own_columns(tiled.views, task), 0 * tiled.common)
        values = directions.T @ predictor(design, terms).reshape(len(batch), len(rows), -1)
        effects[:, start : start + step] = values.transpose(2, 0, 1)
    effects /= np.sqrt(np.einsum("stk,stk->st", effects, effects)).clip(_MIN_NORM)[..., None]
    return effects


def _build_reference(model: Model) -> tuple[Design, np.ndarray]:
    """Labelled rows, on which η is exact, and orthonormal contrasts of them in descending order of variance."""
    pool = np.flatnonzero(np.isin(model.design.task, find_leading_tasks(model, _REFERENCE_TASKS)))
    rows = model.design.take(sample_rows(pool, _REFERENCE_ROWS))
    group = rows.task if len(rows) >= 2 * len(np.unique(rows.task)) else np.zeros(len(rows))
    smooth_columns = [term.compute_columns(rows) for term in model.terms if isinstance(term, Smooth)]
    gram = np.add.reduce(
        [view.compute_gram(view) for view in rows.views] + [columns @ columns.T for columns in smooth_columns], 0
    )
    values, vectors = np.linalg.eigh(subtract_group_means(subtract_group_means(gram, group).T, group))
    return rows, vectors[:, values > _RELATIVE_TOLERANCE * max(values[-1], 1.0)][:, ::-1]
