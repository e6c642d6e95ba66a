"""How well the model predicts held-out labels, beside the baselines."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayes_m2tv.data.schema import Schema
from bayes_m2tv.model.model import Model
from bayes_m2tv.posterior.baselines.comparison import compare_baselines
from bayes_m2tv.posterior.formatting import format_number
from bayes_m2tv.posterior.summary.section import Section, get_task_noun

_MIN_LABELS = 10
_MAX_BASELINE_VALUES = 2**18
"""Stored feature values × outputs, up to which the summary fits the linear baselines."""
_METRIC_NAMES = {"log_score": "log score", "accuracy": "accuracy", "rmse": "typical error"}


def describe_scores(model: Model, schema: Schema, overall: Mapping[str, Any]) -> Section:
    """`overall` has the leave-one-out figures of some or all of the labels."""
    title, label_count = "Held-out rows: a higher log score is better", len(model.design)
    if label_count < _MIN_LABELS:
        return Section(title, [])
    value_count = sum(view.values.size for view in model.design.views) * model.likelihood.output_count
    # Baselines that learned from a sample of the labels would make the model look better than it is.
    with_linear = overall["rows"] == label_count and value_count <= _MAX_BASELINE_VALUES
    table = format_scores(compare_baselines(model, schema, overall, with_linear), schema)
    lines = [
        f"{method}: {', '.join(f'{metric} {text}' for metric, text in row.items() if text)}"
        for method, row in table.iterrows()
    ]
    if not with_linear:
        lines.append(f"These cover {overall['rows']:,} labels. evaluate() and write_report() add linear baselines.")
    return Section(title, lines)


def format_scores(scores: pd.DataFrame, schema: Schema) -> pd.DataFrame:
    """A table of `compare_baselines` as text, with descriptive labels. A score that does not apply is ""."""
    noun, has_tasks = get_task_noun(schema), len(schema.task_names) > 1
    methods = {
        "model": "This model",
        "pooled": f"Linear model, with the same slopes for every {noun}" if has_tasks else "Linear model",
        "per_task": f"Linear model, with separate slopes for each {noun}",
        "average": f"The average of each {noun}" if has_tasks else "The average",
    }
    texts = {
        _METRIC_NAMES[metric]: [_format_score(metric, value) for value in scores[metric]] for metric in scores.columns
    }
    return pd.DataFrame(texts, scores.index.map(methods))


def _format_score(metric: str, value: float) -> str:
    if not np.isfinite(value):
        return ""
    return format_number(value) if metric == "rmse" else format(value, ".1%" if metric == "accuracy" else ".3f")
