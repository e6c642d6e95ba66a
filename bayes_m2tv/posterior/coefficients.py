"""Coefficients in the user's units: the slope of the prediction along one unit of one feature."""

from collections.abc import Hashable, Iterable, Iterator
from functools import lru_cache, partial
from itertools import pairwise
from typing import Annotated

import numpy as np
import pandas as pd
from scipy import sparse

from bayes_m2tv.data.schema import Schema, View
from bayes_m2tv.data.spelling import find_name_indices, format_values
from bayes_m2tv.features.scaling import Scaler
from bayes_m2tv.model.model import Model
from bayes_m2tv.posterior.evidence import compute_targets, subtract_group_means
from bayes_m2tv.posterior.labelling import build_index, build_multi_index, concat_by_class
from bayes_m2tv.posterior.linear_predictor import LinearPredictor, RowDraws, build_direction_design
from bayes_m2tv.posterior.posterior import Posterior
from bayes_m2tv.posterior.predictor import build_linear_predictors
from bayes_m2tv.posterior.quantities import INTERVAL, Quantities, compute_intervals
from bayes_m2tv.posterior.slopes import TaskSlopes

type Selection = Hashable | Iterable[Hashable] | None
"""None for all, a name, or a list of names."""
type Cells = Annotated[np.ndarray, "2 cells"]
"""Each cell is a task and one of the stacked views' columns. A task's cells are adjacent."""

MAX_COEFFICIENTS = 1_000_000
_MAX_VALUES = 2**27
_MIN_DRAWS = 400
_BATCH_SIZE = 2**21
# With more levels than this, the constant that the labels cannot fix is a negligible part of each.
_MAX_CENTRED_LEVELS = 200


def build_coefficient_table(
    posterior: Posterior, schema: Schema, task: Selection, view: Selection, level: float
) -> pd.DataFrame:
    tasks, views = _find_indices(task, schema.task_names, "task"), _find_indices(view, schema.view_names, "view")
    columns = Columns(posterior.model, schema)
    chosen = np.flatnonzero(np.isin(columns.view, views) & (columns.scale > 0))
    count = posterior.model.likelihood.output_count * int(columns.has_view[:, tasks].sum(1)[columns.view[chosen]].sum())
    if count > MAX_COEFFICIENTS and len(tasks) * len(views) > 1:
        raise ValueError(
            f"The table would have {count:,} coefficients; the limit is {MAX_COEFFICIENTS:,}. "
            "Pass task= or view=, or both, to choose fewer."
        )
    cells = columns.build_cells(tasks, chosen)
    index, tables = columns.build_index(cells), []
    for predictor in build_linear_predictors(posterior.thin_draws(max(_MIN_DRAWS, _MAX_VALUES // max(count, 1)))):
        parts = [compute_intervals(values, level) for values in columns.iterate_draws(predictor, cells)]
        tables.append(pd.DataFrame(np.vstack([np.zeros((0, 3)), *parts]), index, INTERVAL))
    return concat_by_class(tables, schema)


def rank_columns(model: Model, output: int, tasks: np.ndarray | None = None) -> np.ndarray:
    """The stacked views' varying columns, by their covariance with the labels: in each of `tasks`, or else pooled."""
    design, scale = model.design, np.concatenate([scaler.scale for scaler in model.features.scalers])
    targets = subtract_group_means(compute_targets(model)[output][:, None], design.task)
    by_task = targets if tasks is None else targets * (design.task[:, None] == tasks)
    covariation = np.concatenate([(view.transposed_dot(by_task) ** 2).sum(1) for view in design.views])
    order = np.argsort(-covariation, kind="stable")
    return order[scale[order] > 0]


class Columns:
    """All views' columns side by side."""

    def __init__(self, model: Model, schema: Schema) -> None:
        self.model, self.schema, scalers = model, schema, model.features.scalers
        widths = [len(scaler.scale) for scaler in scalers]
        self.view, self.edges = np.repeat(np.arange(len(widths)), widths), np.cumsum([0, *widths])
        self.has_view = np.array([scaler.has for scaler in scalers])
        self.scale = np.concatenate([scaler.scale for scaler in scalers])
        self._unit_rows = sparse.block_diag(list(map(_build_unit_rows, schema.views, scalers, strict=True)), "csr")

    def build_cells(self, tasks: np.ndarray, columns: np.ndarray) -> Cells:
        """Without the views that a task lacks."""
        kept = [columns[self.has_view[self.view[columns], task]] for task in tasks]
        return np.array([np.repeat(tasks, list(map(len, kept))), np.concatenate(kept)])

    def build_index(self, cells: Cells) -> pd.MultiIndex:
        schema, (task, column) = self.schema, cells
        used, inverse = np.unique(column, return_inverse=True)
        names = {view: schema.list_feature_names(view) for view in np.unique(self.view[used])}
        codes, features = build_index(names[self.view[c]][c - self.edges[self.view[c]]] for c in used).factorize()
        return build_multi_index(
            task=(schema.task_names, task),
            view=(schema.view_names, self.view[column]),
            feature=(features, codes[inverse]),
        )

    def iterate_draws(self, predictor: LinearPredictor, cells: Cells) -> Iterator[RowDraws]:
        """The draws of `cells`, in batches of bounded size."""
        posterior, terms = predictor.posterior, [term for term in self.model.terms if term.is_linear_in_views]
        widths = (values.shape[-1] for name, values in posterior.draws.items() if name.startswith("coefficients/"))
        step, get_slopes = (
            max(1, _BATCH_SIZE // max(posterior.draw_count, *widths, 1)),
            lru_cache(1)(partial(TaskSlopes, predictor)),
        )
        for start in range(0, cells.shape[1], step):
            task, column = cells[:, start : start + step]
            rows = self._unit_rows[column]
            values = predictor(build_direction_design(self.model.design, task, rows), terms)
            for first, last in pairwise([*np.flatnonzero(np.diff(task, prepend=-1)), len(task)]):
                own = slice(first, last)
                values[own] = get_slopes(int(task[first])).compute_slopes(rows[own], column[own], values[own])
            yield values * self.scale[column, None]

    def compute_leading_draws(self, predictor: LinearPredictor, tasks: np.ndarray, max_count: int) -> Quantities:
        """The coefficients in `tasks` of the first `max_count` of `rank_columns`."""
        cells = self.build_cells(tasks, np.sort(rank_columns(self.model, predictor.output, tasks)[:max_count]))
        batches = self.iterate_draws(predictor, cells)
        return Quantities(self.build_index(cells), np.vstack([np.zeros((0, predictor.posterior.draw_count)), *batches]))


def _build_unit_rows(view: View, scaler: Scaler) -> sparse.csr_array:
    """A row for each column, in units of its scale. Only contrasts of a category's levels are identified."""
    rows, start = sparse.eye_array(view.width, format="csr"), 0
    entries = [(np.zeros(0), np.zeros(0, int), np.zeros(0, int))]
    for column in view.columns:
        levels, start = np.arange(start, start + column.width), start + column.width
        if column.kind == "category" and 1 < column.width <= _MAX_CENTRED_LEVELS and scaler.scale[levels].all():
            share, scale = scaler.centre[levels] / scaler.centre[levels].sum(), scaler.scale[levels]
            cells = np.repeat(levels, len(levels)), np.tile(levels, len(levels))
            entries.append((np.outer(1 / scale, share * scale).ravel(), *cells))
    values, *indices = map(np.concatenate, zip(*entries, strict=True))
    return rows - sparse.csr_array((values, tuple(indices)), shape=rows.shape)


def _find_indices(selection: Selection, names: tuple[Hashable, ...], kind: str) -> np.ndarray:
    if selection is None:
        return np.arange(len(names))
    indices = find_name_indices([selection] if isinstance(selection, Hashable) else selection, names, kind)
    if not indices or None in indices:
        raise ValueError(f"{kind}={selection!r} is not among the {kind}s, which are {format_values(names)}.")
    return np.unique(np.array(indices))
