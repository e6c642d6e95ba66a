"""The changes to a row whose effects are reported: a unit of a number, 0 to 1, and one level to another."""

from collections.abc import Collection, Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, NamedTuple

import numpy as np
from scipy import sparse

from bayes_m2tv.data.dataset import Dataset, Matrix, to_dense
from bayes_m2tv.data.schema import Column, Schema
from bayes_m2tv.model.model import Model
from bayes_m2tv.posterior.estimands.population import ROUNDING_TOLERANCE

# The step of a slope's forward difference, in scaled units. The truncation error is proportional to it, and below this
# size the rounding error of a smooth term's distances is larger.
_SCALED_STEP = 1e-6


class Change(NamedTuple):
    name: str
    description: str
    view: int
    column: int
    """The view's column that rises by `step`."""
    reference: int
    """The column of the commonest level, which falls as much; -1 for a number."""
    step: float
    variable: int
    """The changes of one variable start from the same point. Variable 0, the slopes, starts from the row as it is."""


@dataclass(frozen=True)
class Changes:
    """A change's effect is E[y] at its end point, less E[y] at its variable's start point, over its step."""

    model: Model
    items: list[Change]

    @cached_property
    def view(self) -> Annotated[np.ndarray, "changes"]:
        return np.array([change.view for change in self.items])

    @cached_property
    def step(self) -> Annotated[np.ndarray, "changes"]:
        return np.array([change.step for change in self.items])

    @cached_property
    def variable(self) -> Annotated[np.ndarray, "changes"]:
        return np.array([change.variable for change in self.items])

    @property
    def variable_count(self) -> int:
        return int(self.variable.max()) + 1

    @cached_property
    def directions(self) -> list[Annotated[sparse.csr_array, "changes view_columns"]]:
        """For each view, how one unit of each change moves the scaled row."""
        directions = []
        for view, scaler in enumerate(self.model.features.scalers):
            entries = [
                (sign * scaler.scale[column], index, column)
                for index, change in enumerate(self.items)
                for sign, column in ((1, change.column), (-1, change.reference))
                if change.view == view and column >= 0
            ]
            values, *cells = np.reshape(entries, (-1, 3)).T
            shape = (len(self.items), len(scaler.scale))
            directions.append(sparse.csr_array((values, tuple(np.array(cells, int))), shape=shape))
        return directions

    def compute_start_moves(
        self, dataset: Dataset, rows: np.ndarray
    ) -> Annotated[sparse.csr_array, "variables*rows changes"]:
        """The units of each change that take each row to each variable's start point: 0, or the commonest level."""
        entries, columns = [(np.zeros(0), np.zeros(0, int), np.zeros(0, int))], np.array([c.column for c in self.items])
        for view, scaler in enumerate(self.model.features.scalers):
            if len(indices := np.flatnonzero((self.view == view) & (self.variable > 0))):
                matrix = dataset.views[view][rows]
                if not scaler.is_sparse:
                    matrix = np.where(scaler.find_missing(matrix), scaler.centre, to_dense(matrix))
                cells = sparse.coo_array(matrix[:, columns[indices]])
                change = indices[cells.col]
                entries.append((-cells.data, self.variable[change] * len(rows) + cells.row, change))
        values, *coordinates = map(np.concatenate, zip(*entries, strict=True))
        return sparse.csr_array((values, tuple(coordinates)), shape=(self.variable_count * len(rows), len(self.items)))


def find_changes(model: Model, schema: Schema, dataset: Dataset, names: Collection[Hashable] | None) -> Changes:
    """The changes of the columns in `names`, or of all. Views of words have none, and nor has a constant column."""
    items: list[Change] = []
    variable = 0
    for view, scaler in enumerate(model.features.scalers):
        if is_word_view(model, schema, view):
            continue
        is_binary = _find_binary_columns(model, view, dataset.views[view])
        for column, start in iterate_columns(schema, view):
            block = np.arange(start, start + column.width)
            if (names is not None and column.name not in names) or not scaler.scale[block].any():
                continue
            name = str(column.name)
            if column.kind == "category":
                variable, reference = variable + 1, int(scaler.centre[block].argmax())
                description = f"from {column.levels[reference]}"
                items += [
                    Change(level_name, description, view, start + index, start + reference, 1.0, variable)
                    for index, level_name in enumerate(column.list_feature_names())
                    if index != reference
                ]
            elif is_binary[start]:
                variable += 1
                items.append(Change(name, "from 0 to 1", view, start, -1, 1.0, variable))
            else:
                description = f"+1 {'day' if column.kind == 'date' else column.unit}".strip()
                items.append(Change(name, description, view, start, -1, _SCALED_STEP / scaler.scale[start], 0))
    return Changes(model, items)


def is_word_view(model: Model, schema: Schema, view: int) -> bool:
    """Whether the view is a text, or a sparse matrix of word counts or the like."""
    kinds = {column.kind for column in schema.views[view].columns}
    return "text" in kinds or (bool(model.features.is_words[view]) and "category" not in kinds)


def iterate_columns(schema: Schema, view: int) -> Iterator[tuple[Column, int]]:
    """Each of the user's columns in a view, and the index of its first feature."""
    start = 0
    for column in schema.views[view].columns or (
        Column(name, "number", 0.0) for name in schema.list_feature_names(view)
    ):
        yield column, start
        start += column.width


def _find_binary_columns(model: Model, view: int, matrix: Matrix) -> np.ndarray:
    """The mask of columns that hold only 0 and 1, both in the labelled rows and in `matrix`."""
    scaler, labelled = model.features.scalers[view], model.design.views[view]
    if scaler.is_sparse:
        parts = [sparse.coo_array(matrix), sparse.coo_array(labelled.values)]
        units = [1.0, scaler.scale[parts[1].col] * labelled.present[parts[1].row]]
        other_columns = [part.col[_is_other_value(part.data, unit)] for part, unit in zip(parts, units, strict=True)]
        return ~np.isin(np.arange(len(scaler.scale)), np.concatenate(other_columns))
    # A missing cell is stored as 0.
    is_other = _is_other_value(labelled.values + scaler.centre * scaler.scale, scaler.scale) & (labelled.values != 0)
    is_binary = ~is_other.any(0) & (scaler.centre > 0) & (scaler.centre < 1)
    is_binary[is_binary] = ~_is_other_value(to_dense(matrix[:, is_binary]), 1.0).any(0)
    return is_binary


def _is_other_value(values: np.ndarray, unit: np.ndarray | float) -> np.ndarray:
    """Whether a value is neither 0, `unit` nor NaN."""
    return np.minimum(abs(values), abs(values - unit)) > ROUNDING_TOLERANCE * unit
