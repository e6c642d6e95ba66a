"""Heatmaps of how tasks and views relate."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib import colormaps
lazy from matplotlib.axes import Axes
lazy from scipy.cluster import hierarchy
lazy from scipy.spatial.distance import pdist

from bayes_m2tv.estimators.bayesian import M2TVEstimator
from bayes_m2tv.plots.canvas import PLAIN_TEXT, create_axes, join_names, select_spaced_indices, set_title
from bayes_m2tv.plots.tables import select_class
from bayes_m2tv.posterior.parameters import compute_spike_prior, find_reported_pairs
from bayes_m2tv.posterior.summary.section import get_task_noun

_MAX_ANNOTATED, _MAX_TICKS, _MAX_SLANTED = 6, 40, 9
_MAX_OPTIMALLY_ORDERED, _MAX_ORDERING_COLUMNS = 300, 200
_BASE_INCHES, _CELL_INCHES, _CHARACTER_INCHES = 3.4, 0.06, 0.06
_MAX_DARK_BRIGHTNESS = 0.5


def plot_task_correlation(
    model: M2TVEstimator, ax: Axes | None = None, *, level: float = 0.9, label: Hashable = None
) -> Axes:
    """`model.task_correlation()` as a grid, with the tasks that are most like the others first."""
    table, note = select_class(model.task_correlation(level), model.schema_, label)
    return draw_correlations(table, f"Correlation of effects, by {get_task_noun(model.schema_)}{note}", ax)


def plot_view_consistency(
    model: M2TVEstimator, ax: Axes | None = None, *, level: float = 0.9, label: Hashable = None
) -> Axes:
    """`model.view_consistency()` as a grid. Views that share no task have a grey cell."""
    table, note = select_class(model.view_consistency(level), model.schema_, label)
    return draw_correlations(table, f"Correlation of effects, by view{note}", ax)


def plot_task_kernel(model: M2TVEstimator, ax: Axes | None = None) -> Axes:
    """`model.get_task_kernel()` as a grid, with similar tasks adjacent."""
    kernel = order_by_similarity(model.get_task_kernel())
    limits, title = (min(0, kernel.min(axis=None)), kernel.max(axis=None)), "Task kernel K, posterior mean"
    if len(between := kernel.to_numpy()[np.triu_indices(len(kernel), 1)]):
        title += f"\noff the diagonal: {between.min():.3g} to {between.max():.3g}"
    return _draw_heatmap(ax, kernel, title, "Blues", limits)


def plot_view_dependence(model: M2TVEstimator, ax: Axes | None = None) -> Axes:
    """`model.get_view_dependence()` as a grid of 1 - `spike_probability`, with the strengths of a few views."""
    table = model.get_view_dependence()
    probability, strength = 1 - _build_matrix(table["spike_probability"]), _build_matrix(table["strength"])

    def describe_cell(row: int, column: int) -> str:
        return f"strength {strength.iat[row, column]:.2f}"

    title, posterior = "Probability that two views are dependent", model.fit_.posterior
    if len(find_reported_pairs(posterior)):
        title += f"\nunder the prior: {1 - compute_spike_prior(posterior):.2f}"
    return _draw_heatmap(ax, probability, title, "Blues", (0, 1), describe_cell)


def plot_view_clusters(model: M2TVEstimator, ax: Axes | None = None) -> Axes:
    """`model.get_view_clusters()` as a grid, with the pairs of views that share an atom adjacent."""
    clusters = order_by_similarity(model.get_view_clusters())
    return _draw_heatmap(ax, clusters, "Probability that two pairs\nof views share an atom", "Blues", (0, 1))


def draw_correlations(table: pd.DataFrame, title: str, ax: Axes | None = None) -> Axes:
    """A table of pairs of tasks or of views."""
    mean = _build_matrix(table["mean"])
    order = np.argsort(-mean.mean().to_numpy(), kind="stable")
    mean, lower, upper = (_build_matrix(table[name]).iloc[order, order] for name in ("mean", "lower", "upper"))

    def describe_cell(row: int, column: int) -> str:
        return f"{lower.iat[row, column]:z.2f} to {upper.iat[row, column]:z.2f}"

    ax = _draw_heatmap(ax, mean, title, "RdBu", (-1, 1), describe_cell)
    if len(mean) > _MAX_TICKS:
        last_names = "\n".join(join_names(mean.index[:-4:-1]))
        ax.set_xlabel(f"least like the others:\n{last_names}", fontsize="small", **PLAIN_TEXT)
    return ax


def order_by_similarity(matrix: pd.DataFrame) -> pd.DataFrame:
    """The rows and columns of a symmetric matrix, in the leaf order of a clustering of its rows."""
    if len(matrix) < 3:
        return matrix
    rows = matrix.to_numpy()[:, select_spaced_indices(len(matrix), _MAX_ORDERING_COLUMNS)]
    tree = hierarchy.ward(pdist(rows))
    if len(matrix) <= _MAX_OPTIMALLY_ORDERED:
        tree = hierarchy.optimal_leaf_ordering(tree, pdist(rows))
    order = hierarchy.leaves_list(tree)
    return matrix.iloc[order, order]


def _build_matrix(pairs: pd.Series) -> pd.DataFrame:
    """A symmetric matrix from values indexed by two names. Absent pairs are NaN."""
    if pairs.empty:
        raise ValueError(f"The model has no pair of {pairs.index.names[0]}s to compare.")
    members, indices = np.unique(pairs.index.codes, return_inverse=True)
    (first, second), names = indices.reshape(2, -1), pairs.index.levels[0][members]
    matrix = np.full((len(names), len(names)), np.nan)
    matrix[first, second] = matrix[second, first] = pairs
    return pd.DataFrame(matrix, names, names)


def _draw_heatmap(
    ax: Axes | None,
    matrix: pd.DataFrame,
    title: str,
    colormap: str,
    limits: tuple[float, float],
    describe_cell: Callable[[int, int], str] | None = None,
) -> Axes:
    size, ticks = len(matrix), select_spaced_indices(len(matrix), _MAX_TICKS)
    names = join_names(matrix.index[ticks])
    inches = _BASE_INCHES + _CELL_INCHES * len(ticks) + _CHARACTER_INCHES * max(map(len, names))
    ax, colours = create_axes(ax, inches, inches + 1), colormaps[colormap].with_extremes(bad="#e6e6e6")
    image = ax.imshow(matrix, cmap=colours, vmin=limits[0], vmax=limits[1], interpolation="none", aspect="auto")
    ax.figure.colorbar(image, cax=ax.inset_axes((1.03, 0, 0.035, 1)))
    slant: dict[str, Any] = {"rotation": 35, "ha": "right"} if size <= _MAX_SLANTED else {"rotation": 90}
    ax.set_xticks(ticks, names, **slant, **PLAIN_TEXT)
    ax.set_yticks(ticks, names, **PLAIN_TEXT)
    ax.tick_params(length=2 * (len(ticks) < size), labelsize="small" if len(ticks) < _MAX_TICKS else "x-small")
    ax.spines[:].set_visible(False)
    for row, column in np.argwhere(matrix.notna().to_numpy()).tolist() if size <= _MAX_ANNOTATED else ():
        value = matrix.iat[row, column]
        is_dark = np.mean(colours(image.norm(value))[:3]) < _MAX_DARK_BRIGHTNESS
        style: dict[str, Any] = {"ha": "center", "color": "white" if is_dark else "black"}
        ax.text(column, row, f"{value:z.2f}", va="bottom" if describe_cell else "center", **style)
        if describe_cell:
            ax.text(column, row + 0.06, describe_cell(row, column), va="top", fontsize=min(9, 29 / size), **style)
    set_title(ax, title if len(ticks) == size else f"{title}\n{len(ticks)} of {size:,} named")
    return ax
