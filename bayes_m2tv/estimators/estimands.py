"""The estimators' methods for estimands: quantities averaged over groups of rows."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from bayes_m2tv.data.inputs import Inputs
from bayes_m2tv.data.labels import learn_labels
from bayes_m2tv.data.names import Names
from bayes_m2tv.data.numeric import parse_numbers
from bayes_m2tv.data.observations import check_row_values
from bayes_m2tv.data.schema import Schema
from bayes_m2tv.estimators.options import check_level
from bayes_m2tv.model.terms.groups import UNNAMED_LEVEL_COUNT
from bayes_m2tv.posterior.labelling import build_index
from bayes_m2tv.posterior.posterior import Fit
from bayes_m2tv.posterior.predictor import Predictor
lazy from bayes_m2tv.posterior.estimands import effects, means, variance
lazy from bayes_m2tv.posterior.estimands.changes import iterate_columns
lazy from bayes_m2tv.posterior.estimands.population import (
    GroupKey,
    Population,
    build_labelled_population,
    build_population,
    build_task_key,
    get_task_label,
)

MAX_SURVIVAL_ESTIMATES = 10_000_000


class Estimands:
    """A mixin for estimators with `schema_` and `fit_`.

    A table has an outer "class" level beyond two classes, and then an "outcome" level for several outcomes.
    """

    schema_: Schema
    fit_: Fit
    _build_predictor: Callable[..., Predictor]

    def estimate_effects(
        self,
        X: Any = None,
        by: Any = None,
        level: float = 0.9,
        *,
        weights: Any = None,
        columns: Any = None,
        task: Any = None,
    ) -> pd.DataFrame:
        """The mean change in the expected outcome for each feature, over X's rows or the labelled ones.

        A number's effect is its mean slope. That of a 0/1 column, a level or a word is a mean difference, which the
        column `change` describes. `by` and `weights` are as in `estimate_means`. `columns` chooses features by name or
        glob pattern.
        """
        level, population = check_level(level), self._read_population(X, by, weights, task)
        schema = self.schema_
        if columns is not None:
            names = Names(
                column.name for view in range(len(schema.views)) for column, _ in iterate_columns(schema, view)
            )
            columns = set(names.select(columns, "columns"))
        return effects.estimate_effects(population, schema, level, columns)

    def estimate_means(
        self, X: Any = None, by: Any = None, weights: Any = None, level: float = 0.9, *, task: Any = None
    ) -> pd.DataFrame:
        """The weighted mean of the expected outcome in each group of X's rows, or of the labelled rows.

        `by` is a column's name, a value for each row, or a list of these. With X=None it can name the task, a group
        column or a categorical feature. `weights` is a column's name, or a number for each row.
        """
        level, population = check_level(level), self._read_population(X, by, weights, task)
        return means.estimate_means(population, self.schema_, level)

    def estimate_contrast(
        self,
        X_first: Any,
        X_second: Any,
        weights: Any = None,
        level: float = 0.9,
        *,
        task_first: Any = None,
        task_second: Any = None,
    ) -> pd.DataFrame:
        """The mean expected outcome over the rows of `X_first`, less that over the rows of `X_second`.

        `weights` is the name of a column of both, or a number for each row if they have equally many rows.
        """
        check_is_fitted(self)
        level, schema, sides = check_level(level), self.schema_, (Inputs(X_first), Inputs(X_second))
        # One predictor for both sides gives a new task or level the same draws in each.
        predictor = self._build_predictor(
            _stack_inputs(*sides), _stack_tasks(sides, (task_first, task_second)), None, None
        )
        if sides[0].n_rows == sides[1].n_rows:
            _pair_missing_levels(predictor, schema, sides[0].n_rows)
        is_first = np.repeat([True, False], [side.n_rows for side in sides])
        weight = np.concatenate([_read_weights(side, weights) for side in sides])
        outcome_count = len(schema.outcome_names)
        return means.estimate_contrast(
            predictor, schema, np.tile(is_first, outcome_count), np.tile(weight, outcome_count), level
        )

    def decompose_variance(self, level: float = 0.9) -> pd.DataFrame:
        """The outcome's variance over the labelled rows by source, on the scale of the link, with its sd and share."""
        check_is_fitted(self)
        return variance.decompose_variance(self.fit_, self.schema_, check_level(level))

    def predict_survival(
        self, X: Any, times: Any, level: float = 0.9, *, by: Any = None, weights: Any = None, task: Any = None
    ) -> pd.DataFrame:
        """The probability of no event by each time, indexed by X's row and the time.

        With `by`, as in `estimate_means`, each group has the weighted mean of its rows' curves. X=None stands for the
        labelled rows, which are one group unless `by` is given.
        """
        check_is_fitted(self)
        if (family := self.fit_.model.likelihood.family) != "survival":
            raise ValueError(f"predict_survival needs a model fitted with event_column; got family_={family!r}.")
        level, times = check_level(level), _check_times(times)
        population = self._read_population(X, by, weights, task, by_row=by is None and weights is None)
        if (count := population.group_count * len(times)) > MAX_SURVIVAL_ESTIMATES:
            raise ValueError(
                f"predict_survival would return {count:,} estimates; the limit is {MAX_SURVIVAL_ESTIMATES:,}. "
                "Pass by=, or fewer times."
            )
        return means.estimate_survival(population, self.schema_, times, level)

    def _read_population(self, X: Any, by: Any, weights: Any, task: Any, by_row: bool = False) -> Population:
        check_is_fitted(self)
        schema, by = self.schema_, [] if by is None else by if isinstance(by, list) else [by]
        if X is None:
            if weights is not None or task is not None or not all(isinstance(name, Hashable) for name in by):
                raise ValueError("With X=None, by must be column names, and weights and task must be None. Pass X.")
            return build_labelled_population(self.fit_, schema, by)
        inputs, predictor = Inputs(X), self._build_predictor(X, task, None, None)
        keys = [_read_group_key(inputs, values, predictor, schema) for values in by]
        if by_row:
            index = pd.RangeIndex(inputs.n_rows) if inputs.index is None else inputs.index.to_flat_index()
            keys = [GroupKey(index.rename("row" if index.name is None else index.name), np.arange(inputs.n_rows))]
        outcome_count = len(schema.outcome_names)
        keys = [key._replace(codes=np.tile(key.codes, outcome_count)) for key in keys]
        return build_population(predictor, schema, keys, np.tile(_read_weights(inputs, weights), outcome_count))


def _read_values(inputs: Inputs, argument: Any, option: str) -> pd.Series:
    """The column that `argument` names, or else `argument` as a value for each row."""
    if isinstance(argument, range) or not isinstance(argument, Hashable):
        return inputs.read_row_values(argument, option)
    if not inputs.tables:
        raise ValueError(f"{option}={argument!r} names a column, which requires X to be a DataFrame.")
    return inputs.get_column(inputs.names.require_name(argument, option))


def _read_group_key(inputs: Inputs, by: Any, predictor: Predictor, schema: Schema) -> GroupKey:
    if isinstance(by, Hashable) and not schema.several_outcomes:
        is_default_label = by == "task" and by not in inputs.names
        if is_default_label or (schema.task_column is not None and by == get_task_label(schema)):
            return build_task_key(predictor.dataset, schema)
    values = _read_values(inputs, by, "by")
    name = "group" if values.name is None else values.name
    if isinstance(values.dtype, pd.CategoricalDtype):
        return GroupKey(values.cat.categories.rename(name), values.cat.codes.to_numpy(np.intp))
    levels, codes = learn_labels(values, f"by={name!r}")
    return GroupKey(build_index(levels).rename(name), codes)


def _read_weights(inputs: Inputs, weights: Any) -> np.ndarray:
    if weights is None:
        return np.ones(inputs.n_rows)
    values = _read_values(inputs, weights, "weights")
    numbers = parse_numbers(values, "weights").numbers
    check_row_values(values, np.isfinite(numbers) & (numbers >= 0), "weights must be non-negative numbers")
    return numbers


def _check_times(times: Any) -> np.ndarray:
    values = np.atleast_1d(times)
    if (
        values.ndim > 1
        or not values.size
        or values.dtype.kind not in "iuf"
        or not np.all((values >= 0) & (values < np.inf))
    ):
        raise ValueError(f"times must be finite non-negative numbers in the outcome's units; got {times!r}.")
    return values


def _stack_inputs(first: Inputs, second: Inputs) -> Any:
    """The rows of both as one X. A column that only one side has is dropped, so a needed one is reported as absent."""
    if set(first.parts) != set(second.parts) or set(first.tables) != set(second.tables):
        raise ValueError("X_first and X_second must have the same form: tables, matrices, or dicts of the same views.")
    stacked = {}
    for key, part in first.parts.items():
        pair = [part, second.parts[key]]
        if key in first.tables:
            stacked[key] = pd.concat(pair, join="inner", ignore_index=True)
        elif pair[0].shape[1] != pair[1].shape[1]:
            raise ValueError(f"X_first has {pair[0].shape[1]} features, but X_second has {pair[1].shape[1]}.")
        else:
            stacked[key] = (
                sparse.vstack(list(map(sparse.csr_array, pair))) if any(map(sparse.issparse, pair)) else np.vstack(pair)
            )
    return stacked.get(None, stacked)


def _stack_tasks(sides: tuple[Inputs, Inputs], tasks: tuple[Any, Any]) -> pd.Series | None:
    if all(task is None for task in tasks):
        return None
    if any(task is None for task in tasks):
        raise ValueError("task_first and task_second must be given together.")
    parts = zip(sides, tasks, ("task_first", "task_second"), strict=True)
    return pd.concat(
        [side.read_row_values([task] * side.n_rows if np.isscalar(task) else task, name) for side, task, name in parts],
        ignore_index=True,
    )


def _pair_missing_levels(predictor: Predictor, schema: Schema, row_count: int) -> None:
    """Row i of both sides is taken to be one unit, so an unnamed subject or group level gets one effect in both."""
    dataset = predictor.dataset
    row = np.arange(len(dataset.task)) % row_count
    groups = tuple(
        np.where(codes < 0, max(codes.max() + 1, len(levels)) + row % UNNAMED_LEVEL_COUNT, codes)
        for codes, levels in zip(dataset.groups, schema.group_levels, strict=True)
    )
    subject = dataset.subject
    if subject is not None and (schema.several_outcomes or schema.subject_column is None):
        subject = subject[row]
    predictor.dataset = replace(dataset, groups=groups, subject=subject)
