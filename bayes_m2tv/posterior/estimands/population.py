"""The weighted rows over which an estimand averages, and the groups into which they fall."""

from collections.abc import Hashable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Annotated, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse

from bayes_m2tv.data.dataset import Dataset, Matrix
from bayes_m2tv.data.names import Names
from bayes_m2tv.data.schema import Schema
from bayes_m2tv.data.spelling import format_values
from bayes_m2tv.features.scaling import ScaledView, Scaler
from bayes_m2tv.model.model import Model
from bayes_m2tv.posterior.labelling import build_index
from bayes_m2tv.posterior.posterior import Fit
from bayes_m2tv.posterior.predictor import Predictor, build_linear_predictors

_SORTING_DRAWS = 16
_GOLDEN_RATIO = (1 + 5**0.5) / 2
# Unscaling a stored 0 or 1 is exact to within this.
ROUNDING_TOLERANCE = 1e-6


class GroupKey(NamedTuple):
    """One column by which rows are grouped."""

    levels: pd.Index
    """Named after the column."""
    codes: Annotated[np.ndarray, "rows"]
    """Indices into `levels`, and -1 for a missing value."""


@dataclass(frozen=True)
class Population:
    """The rows of `predictor.dataset`."""

    predictor: Predictor
    group: Annotated[np.ndarray, "rows"]
    weight: Annotated[np.ndarray, "rows"]
    """An estimand is Σ weight × value over a group's rows."""
    index_levels: tuple[Annotated[pd.Index, "groups"], ...]
    """Each group's value of each key. Without keys there is one group."""

    @property
    def group_count(self) -> int:
        return len(self.index_levels[0]) if self.index_levels else 1

    def thin_draws(self, max_count: int) -> Self:
        predictor, new_tasks = copy(self.predictor), self.predictor.linear_predictors[0].new_tasks
        predictor.posterior = predictor.posterior.thin_draws(max_count)
        links = np.array([task.links for task in new_tasks]) if new_tasks else None
        predictor.linear_predictors = build_linear_predictors(predictor.posterior, links)
        return replace(self, predictor=predictor)

    def build_averaging_matrix(self, rows: np.ndarray) -> tuple[np.ndarray, sparse.csr_array]:
        """The groups of `rows`, and the weights as a (those groups, rows) matrix."""
        groups, inverse = np.unique(self.group[rows], return_inverse=True)
        return groups, sparse.csr_array((self.weight[rows], (inverse, np.arange(len(rows)))))

    def approximate_eta(self) -> Annotated[np.ndarray, "rows"]:
        """The first output's η, averaged over a few draws."""
        predictor, eta = self.predictor, np.empty(len(self.group))
        linear_predictor = self.thin_draws(_SORTING_DRAWS).predictor.linear_predictors[0]
        for rows in predictor.split_rows():
            eta[rows] = linear_predictor(predictor.model.features.build_design(predictor.dataset, rows)).mean(1)
        return eta

    def subsample_rows(self, rows_per_group: int) -> Self:
        """Move each group's weight onto about `rows_per_group` of its rows, with at least one from each task.

        Each task keeps its weight. Its rows are a systematic sample in order of η, with probability ∝ weight.
        """
        if np.bincount(self.group).max() <= rows_per_group:
            return self
        dataset, weight = self.predictor.dataset, np.zeros(len(self.group))
        # An expected count is proportional to exposure × exp(η).
        key = self.approximate_eta() + (0 if dataset.exposure is None else np.log(dataset.exposure))
        order = np.lexsort([key, dataset.task, self.group])
        is_boundary = (np.diff(self.group[order]) != 0) | (np.diff(dataset.task[order]) != 0)
        stratum_counts = np.zeros(self.group_count)
        for rows in np.split(order, np.flatnonzero(is_boundary) + 1):
            cumulative = self.weight[rows].cumsum()
            count = int(np.ceil(rows_per_group * cumulative[-1]))
            if count >= len(rows):
                weight[rows] = self.weight[rows]
            elif count:
                # Offsets spread evenly over a group's tasks, since midpoints alone would leave out the tails of each.
                offset = (0.5 + stratum_counts[self.group[rows[0]]] * _GOLDEN_RATIO) % 1
                stratum_counts[self.group[rows[0]]] += 1
                chosen = np.searchsorted(cumulative, (np.arange(count) + offset) / count * cumulative[-1])
                np.add.at(weight, rows[chosen], cumulative[-1] / count)
        return replace(self, weight=weight)


def build_population(
    predictor: Predictor, schema: Schema, keys: Sequence[GroupKey] = (), weight: np.ndarray | None = None
) -> Population:
    """Weights are normalised within each group. Several outcomes are grouped by outcome first."""
    task = predictor.dataset.task
    if schema.several_outcomes:
        keys = [GroupKey(build_index(schema.outcome_names, "outcome"), task), *keys]
    group = np.zeros(len(task), np.intp)
    first_rows = group[:1]
    for key in keys:
        # The remainder sorts a missing value last.
        combined = group * (len(key.levels) + 1) + key.codes % (len(key.levels) + 1)
        _, first_rows, group = np.unique(combined, return_index=True, return_inverse=True)
    index_levels = tuple(_take_levels(key.levels, key.codes[first_rows]) for key in keys)
    weight = np.ones(len(task)) if weight is None else weight
    totals = np.bincount(group, weight)
    if not totals.all():
        where = f" of the groups {format_values(index_levels[-1][totals == 0])}" if keys else ""
        raise ValueError(f"weights is 0 in every row{where}. A mean needs a positive weight.")
    return Population(predictor, group, weight / totals[group], index_levels)


def build_labelled_population(fit: Fit, schema: Schema, by: Sequence[Hashable] = ()) -> Population:
    """The labelled rows. `by` names the task, group columns or categorical features."""
    return group_labelled_rows(Predictor(fit.posterior, rebuild_labelled_dataset(fit.model, schema)), schema, by)


def group_labelled_rows(predictor: Predictor, schema: Schema, by: Sequence[Hashable] = ()) -> Population:
    """`build_labelled_population` for a predictor that already holds all the labelled rows."""
    keys = [_find_stored_key(name, predictor.dataset, schema) for name in by]
    weight = predictor.model.likelihood.get_frequencies(predictor.model.outcomes.weight)
    return build_population(predictor, schema, keys, weight)


def rebuild_labelled_dataset(model: Model, schema: Schema, rows: np.ndarray | None = None) -> Dataset:
    """The labels at the indices `rows`, or all of them, in the user's units.

    Subjects stay among the groups, so that each keeps its effect and none is conditioned on its own labels.
    """
    design, outcomes = model.design, model.outcomes
    if rows is not None:
        design, outcomes = design.take(rows), outcomes.take(rows)
    parts = zip(design.views, model.features.scalers, design.missing or [None] * len(design.views), strict=True)
    views = tuple(_unscale_view(*part) for part in parts)
    exposure = None if schema.exposure_column is None else outcomes.exposure
    return Dataset(views, design.task, schema.task_names, None, outcomes.y, design.groups, exposure)


def get_task_label(schema: Schema) -> Hashable:
    """The name by which `by` refers to the task."""
    return "task" if schema.task_column is None else schema.task_column


def build_task_key(dataset: Dataset, schema: Schema) -> GroupKey:
    return GroupKey(build_index(dataset.task_names).rename(get_task_label(schema)), dataset.task)


def _take_levels(levels: pd.Index, codes: np.ndarray) -> pd.Index:
    return (levels.astype(object).insert(len(levels), np.nan) if codes.min() < 0 else levels).take(codes)


def _unscale_view(view: ScaledView, scaler: Scaler, missing: np.ndarray | None) -> Matrix:
    inverse_scale = np.divide(1, scaler.scale, out=np.zeros(len(scaler.scale)), where=scaler.scale > 0)
    if scaler.is_sparse:
        values = sparse.csr_array(
            view.weight_rows(1 / np.where(view.present > 0, view.present, 1)).values * inverse_scale
        )
        values.eliminate_zeros()
        return values
    values = view.values * inverse_scale + scaler.centre
    return values if missing is None else np.where(missing, np.nan, values)


def _find_stored_key(name: Hashable, dataset: Dataset, schema: Schema) -> GroupKey:
    categories: dict[Hashable, tuple[tuple, Matrix, int]] = {}
    for view, matrix in zip(schema.views, dataset.views, strict=True):
        starts = np.cumsum([0, *(column.width for column in view.columns)])
        for column, start in zip(view.columns, starts[:-1], strict=True):
            if column.kind == "category":
                categories[column.name] = (column.levels, matrix, start)
    task_labels = [] if schema.several_outcomes else [get_task_label(schema)]
    names = Names([*task_labels, *schema.group_columns, *categories])
    found = names.find(name)
    if found in schema.group_columns:
        index = schema.group_columns.index(found)
        return GroupKey(build_index(schema.group_levels[index]).rename(found), dataset.groups[index])
    if found in categories:
        levels, matrix, start = categories[found]
        is_level = matrix[:, start : start + len(levels)] > 1 - ROUNDING_TOLERANCE
        return GroupKey(build_index(levels).rename(found), is_level @ np.arange(1, len(levels) + 1) - 1)
    if found is not None or (name == "task" and task_labels):
        return build_task_key(dataset, schema)
    raise ValueError(
        f"With X=None, by must name the task, a group column or a categorical feature "
        f"({format_values(names.names, 10)}); got by={name!r}. Pass X to group by any other column."
    )
