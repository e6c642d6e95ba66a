"""Plots of a fitted model. Each function draws on `ax`, or on a new figure outside pyplot, and returns the Axes.

Beyond two classes, `label` picks the class; the default is the first.
"""

from bayes_m2tv.plots.checks import plot_calibration, plot_predictive_check
from bayes_m2tv.plots.curves import plot_curve, plot_survival
from bayes_m2tv.plots.forests import plot_effects, plot_means, plot_view_importance
from bayes_m2tv.plots.graph import plot_task_graph
from bayes_m2tv.plots.heatmaps import (
    plot_task_correlation,
    plot_task_kernel,
    plot_view_clusters,
    plot_view_consistency,
    plot_view_dependence,
)
from bayes_m2tv.plots.predictions import plot_predictions
from bayes_m2tv.plots.traces import plot_traces

__all__ = [
    "plot_calibration",
    "plot_curve",
    "plot_effects",
    "plot_means",
    "plot_predictions",
    "plot_predictive_check",
    "plot_survival",
    "plot_task_correlation",
    "plot_task_graph",
    "plot_task_kernel",
    "plot_traces",
    "plot_view_clusters",
    "plot_view_consistency",
    "plot_view_dependence",
    "plot_view_importance",
]
