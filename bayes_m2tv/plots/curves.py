"""Curves with intervals: the expected outcome against one column, and survival against time."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils.validation import check_is_fitted
lazy from matplotlib.axes import Axes

from bayes_m2tv.data.dataset import Matrix, to_dense
from bayes_m2tv.data.names import Names
from bayes_m2tv.data.schema import Column, Schema
from bayes_m2tv.estimators.bayesian import M2TVEstimator
from bayes_m2tv.estimators.options import check_level
from bayes_m2tv.plots import canvas
from bayes_m2tv.plots.canvas import LIGHT_GREY, PLAIN_TEXT, join_names, select_spaced_indices, shorten_name
from bayes_m2tv.plots.forests import draw_forest
from bayes_m2tv.plots.rows import replace_dataset, select_rows
from bayes_m2tv.plots.tables import describe_mean, get_outcome_label, select_class
from bayes_m2tv.posterior.estimands.changes import iterate_columns
from bayes_m2tv.posterior.estimands.means import estimate_means
from bayes_m2tv.posterior.estimands.population import Population

_GRID_SIZE, _GRID_QUANTILES = 25, (0.02, 0.98)
_MAX_LEVELS = 200
_SAMPLED_ROWS, _MIN_ROWS_PER_GROUP, _MAX_DRAWS = 500, 20, 1000
_MAX_COLOURED_CURVES, _MAX_CURVES = 8, 300
_LEGEND_INCHES = 1.0


def plot_curve(
    model: M2TVEstimator,
    column: Hashable,
    X: Any = None,
    by: Any = None,
    ax: Axes | None = None,
    *,
    weights: Any = None,
    level: float = 0.9,
    label: Hashable = None,
    task: Any = None,
) -> Axes:
    """Partial dependence: the mean expected outcome over X's rows, or the labelled ones, with `column` set to a value.

    `by` and `weights` are as in `estimate_means`. A categorical column gives a forest plot of its levels.
    """
    level, population, schema = check_level(level), model._read_population(X, by, weights, task), model.schema_
    view, found, start = _find_column(schema, column)
    if found.kind == "category":
        grid, settings = pd.Index(found.levels, tupleize_cols=False), np.eye(found.width)
    else:
        values = to_dense(population.predictor.dataset.views[view][:, [start]])
        if np.isnan(values).all():
            raise ValueError(f"column={column!r} is missing in every row, so it has no range to plot.")
        lowest, highest = np.nanquantile(values, _GRID_QUANTILES)
        grid = pd.Index(np.linspace(lowest, highest, _GRID_SIZE))
        settings = grid.to_numpy()[:, None]
    if found.kind == "category" and len(grid) * population.group_count > _MAX_LEVELS:
        raise ValueError(
            f"column={column!r} has {len(grid):,} levels in {population.group_count:,} groups; "
            f"the limit is {_MAX_LEVELS} rows in all."
        )
    population = _sample_population(population)
    tables = [
        select_class(estimate_means(_set_columns(population, view, start, setting), schema, level), schema, label)[0]
        for setting in settings
    ]
    quantity, groups = describe_mean(schema, label), tables[0].index
    if found.kind == "category":
        table = pd.concat(tables)
        names = [
            f"{shorten_name(value)} | {group}" if len(groups) > 1 else shorten_name(value)
            for value in grid
            for group in join_names(groups)
        ]
        ax = draw_forest(ax, table, names, quantity)
    else:
        x = pd.to_datetime(grid, unit="D") if found.kind == "date" and found.date_format != "duration" else grid
        ax = _draw_curves(ax, x, np.stack(tables, 1), groups)
        ax.set_xlabel(
            f"{shorten_name(found.name)} ({found.unit})" if found.unit else shorten_name(found.name), **PLAIN_TEXT
        )
        ax.set_ylabel(quantity, **PLAIN_TEXT)
    canvas.set_title(ax, f"Dependence on {shorten_name(found.name)}\n{100 * level:g}% intervals")
    return ax


def plot_survival(
    model: M2TVEstimator,
    X: Any = None,
    times: Any = None,
    by: Any = None,
    ax: Axes | None = None,
    *,
    weights: Any = None,
    level: float = 0.9,
    task: Any = None,
) -> Axes:
    """`model.predict_survival`: a curve for each row of X, or for each group of `by`.

    `times` defaults to a grid over the labelled rows' times.
    """
    check_is_fitted(model)
    if times is None:
        times = np.linspace(0, 1, _GRID_SIZE) ** 2 * np.quantile(model.fit_.model.outcomes.y, _GRID_QUANTILES[1])
    times = np.unique(times)
    table = model.predict_survival(X, times, level, by=by, weights=weights, task=task)
    groups = table.index[:: len(times)].droplevel(-1) if table.index.nlevels > 1 else pd.Index(["all"])
    ax = _draw_curves(ax, times, table.to_numpy().reshape(len(groups), len(times), -1), groups)
    ax.set(ylim=(0, 1), ylabel="probability of no event")
    ax.set_xlabel(get_outcome_label(model.schema_), **PLAIN_TEXT)
    canvas.set_title(ax, f"Survival\n{100 * level:g}% intervals")
    return ax


def _draw_curves(ax: Axes | None, x: np.ndarray | pd.Index, curves: np.ndarray, groups: pd.Index) -> Axes:
    """`curves` is (groups, points, mean/lower/upper). Of many groups, 8 evenly spaced in rank have colours."""
    ax = canvas.create_axes(ax, 3.8 + _LEGEND_INCHES * (len(groups) > 1))
    order = np.argsort(-curves[..., 0].mean(1), kind="stable")
    coloured = order[select_spaced_indices(len(order), _MAX_COLOURED_CURVES)]
    if len(coloured) < len(order):
        ax.plot(
            x, curves[order[select_spaced_indices(len(order), _MAX_CURVES)], :, 0].T, color=LIGHT_GREY, linewidth=0.5
        )
    lines = []
    for mean, lower, upper in curves[coloured].swapaxes(1, 2):
        lines += ax.plot(x, mean)
        ax.fill_between(x, lower, upper, color=lines[-1].get_color(), alpha=0.15, linewidth=0)
    if len(groups) > 1:
        title = " | ".join(shorten_name(name) for name in groups.names)
        title += f" ({len(coloured)} of {len(order):,})" * (len(coloured) < len(order))
        options = {"handles": lines, "labels": join_names(groups[coloured]), "title": title, "frameon": False}
        canvas.add_legend(ax, "upper center", bbox_to_anchor=(0.5, -0.16), ncols=2, **options)
    ax.yaxis.set_major_formatter(canvas.format_tick)
    ax.margins(x=0)
    return ax


def _find_column(schema: Schema, name: Hashable) -> tuple[int, Column, int]:
    """Its view, the column, and the index of its first feature."""
    columns = {
        column.name: (view, column, start)
        for view in range(len(schema.views))
        for column, start in iterate_columns(schema, view)
        if column.kind != "text" and not schema.views[view].placeholder
    }
    return columns[Names(columns).require_name(name, "column (a numeric or categorical feature)")]


def _sample_population(population: Population) -> Population:
    row_count = max(_MIN_ROWS_PER_GROUP, _SAMPLED_ROWS // population.group_count)
    population = population.thin_draws(_MAX_DRAWS).subsample_rows(row_count)
    rows, predictor = np.flatnonzero(population.weight), population.predictor
    predictor = replace_dataset(predictor, select_rows(predictor.dataset, rows))
    return replace(population, predictor=predictor, group=population.group[rows], weight=population.weight[rows])


def _set_columns(population: Population, view: int, start: int, values: np.ndarray) -> Population:
    """The same rows, with `values` in the view's features from `start` on."""
    dataset = population.predictor.dataset
    matrix: Matrix = dataset.views[view]
    parts = [matrix[:, :start], np.tile(values, (matrix.shape[0], 1)), matrix[:, start + len(values) :]]
    matrix = sparse.hstack(list(map(sparse.csr_array, parts)), "csr") if sparse.issparse(matrix) else np.hstack(parts)
    dataset = replace(dataset, views=(*dataset.views[:view], matrix, *dataset.views[view + 1 :]))
    return replace(population, predictor=replace_dataset(population.predictor, dataset))
