"""The report's plots, as images that the page holds within itself."""

import base64
import io
import warnings
from collections.abc import Callable
from typing import NamedTuple

import pandas as pd
lazy from matplotlib import rc_context
lazy from matplotlib.axes import Axes

from bayes_m2tv import plots
from bayes_m2tv.estimators.bayesian import M2TVEstimator
from bayes_m2tv.plots.heatmaps import draw_correlations
from bayes_m2tv.plots.tables import select_class
from bayes_m2tv.posterior.estimands.population import get_task_label
from bayes_m2tv.posterior.summary.section import get_task_noun
from bayes_m2tv.report.forests import MAX_PARTS
from bayes_m2tv.report.redaction import find_reportable_tasks, is_placeholder

_MAX_DRAWN_TASKS = 300


class Picture(NamedTuple):
    title: str
    source: str
    width: float
    """In inches."""


def draw_pictures(model: M2TVEstimator, include_rows: bool) -> dict[str, list[Picture]]:
    """Each section's pictures. A model with one task, or one view, has no pairs of them to draw."""
    schema = model.schema_
    labels = (schema.classes or ())[:MAX_PARTS] if model.family_ == "multinomial" else [None]

    def draw_pairs(build_table: Callable[[], pd.DataFrame], count: int, noun: str) -> list[Axes]:
        if not 1 < count <= _MAX_DRAWN_TASKS or schema.views[0].placeholder:
            return []
        table = build_table()
        table = table.loc[[not any(map(is_placeholder, names)) for names in table.index]]
        parts = [select_class(table, schema, label) for label in labels]
        return [
            draw_correlations(rows, f"Correlation of effects, by {noun}{note}") for rows, note in parts if len(rows)
        ]

    sections = {
        "fit": [plots.plot_predictive_check(model), plots.plot_calibration(model)],
        "groups": [],
        "relations": draw_pairs(model.task_correlation, len(schema.task_names), get_task_noun(schema))
        + draw_pairs(model.view_consistency, len(schema.views), "view"),
        "traces": [plots.plot_traces(model)],
    }
    if include_rows:
        sections["fit"].append(plots.plot_predictions(model))
    if model.family_ == "survival":
        is_by_task = include_rows or find_reportable_tasks(model).all()
        sections["groups"].append(plots.plot_survival(model, by=get_task_label(schema) if is_by_task else None))
    return {name: list(map(_encode_picture, axes)) for name, axes in sections.items()}


def _encode_picture(ax: Axes) -> Picture:
    image = io.BytesIO()
    # Text stays text, so the browser's fonts draw the scripts that Matplotlib's font lacks.
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "m2tv"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        ax.figure.canvas.print_figure(image, format="svg", metadata={"Date": None})
    source = f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"
    return Picture(ax.get_title(), source, ax.figure.bbox.width / ax.figure.dpi)
