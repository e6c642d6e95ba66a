"""Forest plots: a row for each estimate, with its interval."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes

from bayes_m2tv.estimators.bayesian import M2TVEstimator
from bayes_m2tv.plots import canvas
from bayes_m2tv.plots.canvas import (
    BLUE,
    GREY,
    ORANGE,
    PLAIN_TEXT,
    join_names,
    select_spaced_indices,
    set_title,
    shorten_name,
)
from bayes_m2tv.plots.tables import describe_mean, select_class, tabulate_effects, tabulate_means

_MAX_GROUPS, _MAX_EFFECTS, _MAX_VIEWS = 200, 30, 25
_ROW_INCHES, _MARGIN_INCHES, _CHARACTER_INCHES, _PLOT_INCHES = 0.19, 1.7, 0.07, 4.8
_MIN_LABEL_POINTS = 11
_MAX_RAW_EXCESS = 0.4


def plot_means(
    model: M2TVEstimator,
    X: Any = None,
    y: Any = None,
    by: Any = None,
    ax: Axes | None = None,
    *,
    weights: Any = None,
    level: float = 0.9,
    label: Hashable = None,
    task: Any = None,
) -> Axes:
    """`model.estimate_means` for each task, or each group of `by`, in order and beside the raw means.

    Without X the rows are the labelled ones. Of more than 200 groups, 200 are shown, evenly spaced in rank.
    """
    table = select_class(tabulate_means(model, X, y, by, weights, level, task), model.schema_, label)[0]
    shown = table.sort_values("mean", ascending=False).iloc[select_spaced_indices(len(table), _MAX_GROUPS)]
    has_raw = shown["raw"].notna().any()
    names = [
        f"{name} ({count:,})" if has_raw else name
        for name, count in zip(join_names(shown.index), shown["labels"], strict=True)
    ]
    ax = draw_forest(ax, shown, names, describe_mean(model.schema_, label))
    if has_raw:
        _draw_raw_means(ax, shown)
    groups = " and ".join(map(shorten_name, table.index.names)) + " (labels in brackets)" * bool(has_raw)
    set_title(ax, f"By {groups}\n{100 * level:g}% intervals{_describe_subset(len(shown), len(table))}")
    return ax


def plot_effects(
    model: M2TVEstimator,
    X: Any = None,
    by: Any = None,
    ax: Axes | None = None,
    *,
    columns: Any = None,
    weights: Any = None,
    level: float = 0.9,
    label: Hashable = None,
    task: Any = None,
) -> Axes:
    """The largest of `model.estimate_effects`. A slope is shown for a step of about one standard deviation."""
    table = model.estimate_effects(X, by, level, weights=weights, columns=columns, task=task)
    table = tabulate_effects(model, select_class(table, model.schema_, label)[0])
    if table.empty:
        raise ValueError("The model has no feature whose effect could be shown.")
    features = table.index.get_level_values(-1)
    size = table["mean"].abs().groupby(features).mean()
    rank = size.rank(method="first", ascending=False)[features].to_numpy()
    order = np.lexsort([-table["mean"], rank])
    order = order[rank[order] <= max(1, _MAX_EFFECTS * len(size) // len(table))]
    shown = table.iloc[order[select_spaced_indices(len(order), _MAX_GROUPS)]]
    names = [
        f"{name} ({shorten_name(change)})"
        for name, change in zip(join_names(shown.index), shown["change"], strict=True)
    ]
    is_clear = (shown["lower"] > 0) | (shown["upper"] < 0)
    ax = draw_forest(ax, shown, names, f"change in {describe_mean(model.schema_, label)}", is_clear)
    ax.axvline(0, color="black", linewidth=0.6)
    set_title(ax, f"Effects\n{100 * level:g}% intervals{_describe_subset(len(shown), len(table))}")
    return ax


def plot_view_importance(
    model: M2TVEstimator, ax: Axes | None = None, *, level: float = 0.9, label: Hashable = None
) -> Axes:
    """`model.view_importance()` for the 25 largest views, with intervals."""
    table, note = select_class(model.view_importance(level), model.schema_, label)
    shown = table.nlargest(_MAX_VIEWS, "mean")
    names = [f"{shorten_name(name)} ({verdict})" for name, verdict in shown["verdict"].items()]
    ax = draw_forest(ax, shown, names, "share of the variance", shown["verdict"] == "useful")
    ax.set_xlim(left=0)
    ax.xaxis.set_major_formatter(lambda share, _: f"{100 * share:.3g}%")
    set_title(ax, f"Importance of the views{_describe_subset(len(shown), len(table))}{note}")
    return ax


def draw_forest(
    ax: Axes | None, table: pd.DataFrame, names: Sequence[str], quantity: str, is_clear: pd.Series | None = None
) -> Axes:
    """A new figure is tall enough to name every row. On the caller's axes, as many are named as fit."""
    is_new, rows = ax is None, np.arange(len(table))
    width = _PLOT_INCHES + _CHARACTER_INCHES * max(map(len, names), default=0)
    ax = canvas.create_axes(ax, _MARGIN_INCHES + _ROW_INCHES * len(table), width)
    colours = np.where(np.ones(len(table)) if is_clear is None else is_clear, BLUE, GREY).tolist()
    ax.hlines(rows, table["lower"], table["upper"], colors=colours, linewidth=1.6)
    ax.scatter(table["mean"], rows, 18, colours, zorder=3, clip_on=False, label="estimate")
    label_count = int(ax.bbox.height / ax.figure.dpi * canvas.POINTS_PER_INCH / _MIN_LABEL_POINTS)
    ticks = rows if is_new else rows[:: 1 + len(table) // (1 + label_count)]
    ax.set_yticks(ticks, [names[tick] for tick in ticks.tolist()], fontsize="small", **PLAIN_TEXT)
    ax.set_ylim(len(table) - 0.4, -0.6)
    ax.set_xlabel(quantity, **PLAIN_TEXT)
    ax.locator_params("x", nbins=5)
    ax.xaxis.set_major_formatter(canvas.format_tick)
    ax.tick_params("x", labeltop=len(table) > _MAX_EFFECTS)
    ax.grid(color="#eceff2", linewidth=0.6)
    ax.set_axisbelow(True)
    return ax


def _draw_raw_means(ax: Axes, table: pd.DataFrame) -> None:
    """A raw mean far outside all the intervals is drawn as an arrow at the edge, so that it does not set the scale."""
    lowest, highest, raw = table["lower"].min(), table["upper"].max(), table["raw"].to_numpy()
    clipped = raw.clip(*np.add([lowest, highest], np.multiply([-1, 1], _MAX_RAW_EXCESS * (highest - lowest))))
    series = [
        (raw == clipped, "x", "raw mean"),
        (raw > clipped, ">", "raw mean, higher"),
        (raw < clipped, "<", "raw mean, lower"),
    ]
    for mask, marker, name in series:
        if mask.any():
            ax.plot(clipped[mask], np.flatnonzero(mask), marker, color=ORANGE, markersize=4, zorder=4, label=name)
    canvas.add_legend(ax, "lower right")


def _describe_subset(shown_count: int, count: int) -> str:
    return "" if shown_count == count else f"; {shown_count} of {count:,} shown"
