"""The task graph as a chord diagram."""

import numpy as np
lazy from matplotlib.axes import Axes
lazy from matplotlib.collections import LineCollection
lazy from matplotlib.font_manager import FontProperties
lazy from matplotlib.textpath import text_to_path

from bayes_m2tv.estimators.bayesian import M2TVEstimator
from bayes_m2tv.plots.canvas import BLUE, PLAIN_TEXT, POINTS_PER_INCH, create_axes, join_names, set_title
from bayes_m2tv.plots.heatmaps import order_by_similarity

_EDGES_PER_TASK, _CHORD_POINTS = 3, 20
_FONT_POINTS, _LINE_HEIGHT = 8, 1.1
# Hinting and the layout's padding make a label wider, relative to the axes, than its outline.
_LABEL_MARGIN = 1.1
# A graph has no clusters if weight / (degree × degree) varies by less than this share of its mean.
_MAX_UNIFORM_RANGE = 0.1
_MIN_RADIUS_INCHES, _MAX_RADIUS_INCHES, _MAX_LABEL_SHARE = 1.5, 3.2, 0.7
_LABEL_RADIUS = 1.04
_TOTAL_EDGE_POINTS, _EDGE_POINTS_RANGE = 40, (0.5, 2.5)


def plot_task_graph(model: M2TVEstimator, ax: Axes | None = None) -> Axes:
    """`model.get_task_adjacency()`: similar tasks are adjacent on a circle, and an edge's width is its weight.

    Each task keeps the 3 edges that are largest relative to the other end's degree, so that hubs do not take them all.
    A graph without clusters has no such edges, and the title says so.
    """
    adjacency = order_by_similarity(model.get_task_adjacency())
    size, names, weights = len(adjacency), join_names(adjacency.index), adjacency.to_numpy()
    line_inches = _LINE_HEIGHT * _FONT_POINTS / POINTS_PER_INCH
    label_inches = _LABEL_MARGIN * max(map(_measure_text_width, names)) / POINTS_PER_INCH
    radius = float(np.clip(size * line_inches / (2 * np.pi), _MIN_RADIUS_INCHES, _MAX_RADIUS_INCHES))
    if ax is not None:
        half_size = min(ax.bbox.size) / ax.figure.dpi / 2
        radius = max(half_size - label_inches, (1 - _MAX_LABEL_SHARE) * half_size)
    extent = _LABEL_RADIUS + label_inches / radius
    ax = create_axes(ax, 2 * radius * extent + 0.8, 2 * radius * extent + 0.2)

    angle = 2 * np.pi * np.arange(size) / size
    points = np.column_stack([np.cos(angle), np.sin(angle)])
    first, second = _select_edges(weights)
    strength = weights[first, second] / (weights.max() or 1)
    chords = _build_chords(points[first], points[second])
    widths = (0.2 + strength) * np.clip(_TOTAL_EDGE_POINTS / size, *_EDGE_POINTS_RANGE)
    ax.add_collection(LineCollection(list(chords), linewidths=widths, colors=BLUE, alpha=0.5))
    ax.plot(*points.T, "o", color="black", markersize=3)
    named = range(0, size, int(np.ceil(size * line_inches / (2 * np.pi * _LABEL_RADIUS * radius))))
    for index in named:
        is_left = points[index, 0] < 0
        ax.annotate(
            names[index],
            (_LABEL_RADIUS * points[index, 0], _LABEL_RADIUS * points[index, 1]),
            rotation=np.degrees(angle[index]) + 180 * is_left,
            rotation_mode="anchor",
            ha="right" if is_left else "left",
            va="center",
            fontsize=_FONT_POINTS,
            in_layout=False,
            **PLAIN_TEXT,
        )
    ax.set(xlim=(-extent, extent), ylim=(-extent, extent), aspect=1, anchor="S")
    ax.set_axis_off()
    note = "" if len(named) == size else f"; {len(named)} of {size:,} named"
    if len(first):
        content = f"each task's {_EDGES_PER_TASK} closest neighbours"
    else:
        content = "no clusters, so no edge stands out" if weights.any() else "no edges"
    set_title(ax, f"Task graph\n{content}{note}")
    return ax


def _select_edges(weights: np.ndarray) -> tuple[np.ndarray, ...]:
    """The indices of both ends of each edge to draw."""
    degree = weights.sum(0).clip(np.finfo(float).tiny)
    relative = weights / degree / degree[:, None]
    between, is_selected = relative[np.triu_indices(len(weights), 1)], np.zeros(weights.shape, bool)
    if len(weights) <= _EDGES_PER_TASK + 1 or np.ptp(between) > _MAX_UNIFORM_RANGE * between.mean():
        np.put_along_axis(is_selected, np.argsort(-relative, 1)[:, :_EDGES_PER_TASK], True, 1)
    return np.nonzero(np.triu(is_selected | is_selected.T) & (weights > 0))


def _measure_text_width(text: str) -> float:
    """In points."""
    return text_to_path.get_text_width_height_descent(text, FontProperties(size=_FONT_POINTS), ismath=False)[0]


def _build_chords(start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """Quadratic Bézier curves as (edges, points, 2). They bend towards the centre, so short ones are visible too."""
    t = np.linspace(0, 1, _CHORD_POINTS)[:, None]
    control = (start + end) / 2 * (1 - np.linalg.norm(start - end, axis=1, keepdims=True) / 2) * 0.8
    return (1 - t) ** 2 * start[:, None] + 2 * t * (1 - t) * control[:, None] + t**2 * end[:, None]
