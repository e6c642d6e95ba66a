"""Predictions beside the outcomes. Without X the rows are the labelled ones, and the title says so."""

from typing import Any

import numpy as np
lazy from matplotlib.axes import Axes

from bayes_m2tv.estimators.bayesian import M2TVEstimator
from bayes_m2tv.estimators.options import check_level
from bayes_m2tv.plots import canvas
from bayes_m2tv.plots.canvas import BLUE, GREY, LIGHT_GREY, ORANGE, PLAIN_TEXT, shorten_name
from bayes_m2tv.plots.rows import read_plot_rows
from bayes_m2tv.plots.tables import get_outcome_label
from bayes_m2tv.posterior.predictions import compute_predictions

_MAX_SHOWN_ROWS = 120


def plot_predictions(
    model: M2TVEstimator,
    X: Any = None,
    y: Any = None,
    ax: Axes | None = None,
    *,
    level: float = 0.9,
    task: Any = None,
    subject: Any = None,
) -> Axes:
    """Up to 120 rows, evenly spaced in order of prediction, with their intervals and any known outcomes."""
    level, rows = check_level(level), read_plot_rows(model, X, y, task, subject)
    classes, ax = model.schema_.classes, canvas.create_axes(ax)
    mean, interval = compute_predictions(rows.predictor, level, "mean" if classes else "outcome", model.n_jobs)
    assert interval is not None
    truth, quantity = rows.outcomes.y, get_outcome_label(model.schema_)
    if classes:
        if len(classes) > 2:
            interval = interval[np.arange(len(mean)), mean.argmax(1)]
        mean, truth, quantity = define_events(mean, truth, classes)
    shown = np.argsort(mean)[canvas.select_spaced_indices(len(mean), _MAX_SHOWN_ROWS)]
    positions, mean, truth = np.arange(len(shown)), mean[shown], truth[shown]
    is_known, is_censored = ~np.isnan(truth), rows.outcomes.event[shown] == 0

    ax.vlines(positions, *interval[shown].T, color=LIGHT_GREY, linewidth=1.5, label=f"{100 * level:g}% interval")
    if classes and is_known.any():
        names = [f"actually {shorten_name(label)}" for label in classes] if len(classes) == 2 else ["wrong", "right"]
        series = [(truth == 0, ORANGE, "X", names[0]), (truth == 1, BLUE, "o", names[1])]
        series, values = [*series, (~is_known, GREY, "o", "unknown")], mean
    else:
        ax.plot(positions, mean, ".-", color=BLUE, markersize=3, label="predicted")
        series = [(is_known & ~is_censored, ORANGE, "o", "actual"), (is_known & is_censored, GREY, "^", "censored")]
        values = truth
    for mask, colour, marker, name in series:
        if mask.any():
            ax.plot(positions[mask], values[mask], marker, color=colour, markersize=4, markeredgewidth=0, label=name)
    ax.set(xticks=[], xlabel=f"{len(shown)} rows, in order of prediction")
    if model.family_ == "survival":
        ax.set_yscale("log")
    ax.set_ylabel(quantity, **PLAIN_TEXT)
    ax.yaxis.set_major_formatter(canvas.format_tick)
    canvas.add_legend(ax, "upper left")
    canvas.set_title(ax, f"Predictions with intervals{rows.note}")
    return ax


def define_events(probabilities: np.ndarray, truth: np.ndarray, classes: tuple) -> tuple[np.ndarray, np.ndarray, str]:
    """One binary event for each row: its probability, whether it occurred, and its name."""
    if len(classes) == 2:
        return probabilities[:, 1], truth, f"probability of {shorten_name(classes[1])}"
    is_correct = np.where(np.isnan(truth), np.nan, probabilities.argmax(1) == truth)
    return probabilities.max(1), is_correct, "probability of the predicted class"
