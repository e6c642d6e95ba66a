"""The tables of estimates behind the plots and the report."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from bayes_m2tv.data.reading import read_outcomes
from bayes_m2tv.data.schema import Schema
from bayes_m2tv.data.spelling import format_values
from bayes_m2tv.data.subsampling import sample_rows
from bayes_m2tv.estimators.bayesian import M2TVEstimator
from bayes_m2tv.estimators.options import check_level
from bayes_m2tv.plots.canvas import shorten_name
from bayes_m2tv.posterior.estimands.changes import is_word_view
from bayes_m2tv.posterior.estimands.means import estimate_means
from bayes_m2tv.posterior.estimands.population import get_task_label, rebuild_labelled_dataset
from bayes_m2tv.posterior.quantities import INTERVAL

_MAX_STEP_ROWS = 5000


def get_outcome_label(schema: Schema) -> str:
    return "outcome" if schema.several_outcomes else shorten_name(schema.outcome_names[0])


def describe_mean(schema: Schema, label: Hashable = None) -> str:
    """What an estimate of the expected outcome is an estimate of."""
    if not schema.classes:
        return f"{'mean' if schema.event_column is None else 'restricted mean'} {get_outcome_label(schema)}"
    default = schema.classes[1 if len(schema.classes) == 2 else 0]
    return f"P({get_outcome_label(schema)} = {shorten_name(default if label is None else label)})"


def select_class(table: pd.DataFrame, schema: Schema, label: Hashable) -> tuple[pd.DataFrame, str]:
    """The rows of one class, and a line for the title that names it."""
    classes = schema.classes or ()
    if len(classes) <= 2 or table.index.names[0] != "class":
        if label is not None:
            raise ValueError(f"label={label!r} picks a class, but this table is not divided by class.")
        return table, ""
    label = classes[0] if label is None else label
    if label not in classes:
        raise ValueError(f"label must be one of {format_values(classes, 10)}; got label={label!r}.")
    rows = table[table.index.get_level_values(0).isin([label])]
    return rows.droplevel(0) if rows.index.nlevels > 1 else rows, f"\nclass {shorten_name(label)}"


def tabulate_means(
    model: M2TVEstimator,
    X: Any = None,
    y: Any = None,
    by: Any = None,
    weights: Any = None,
    level: float = 0.9,
    task: Any = None,
) -> pd.DataFrame:
    """`estimate_means`, by task unless `by` is given, with each group's `raw` mean and its number of `labels`.

    `raw` is NaN without labels, and for survival times, whose censoring would bias it.
    """
    check_is_fitted(model)
    schema = model.schema_
    if X is None and y is not None:
        raise ValueError("y describes the rows of X, so X is needed too.")
    by = get_task_label(schema) if by is None and not schema.several_outcomes else by
    population = model._read_population(X, by, weights, task)
    table = estimate_means(population, schema, check_level(level))
    outcome = population.predictor.dataset.y if y is None else read_outcomes(schema, X, y)
    known, class_count = ~np.isnan(outcome), len(schema.classes or ())
    values = outcome[known] == np.arange(class_count)[:, None] if class_count > 2 else outcome[None, known]
    group, weight, size = population.group[known], population.weight[known], population.group_count
    total = pd.Series(np.bincount(group, weight, size)).replace(0, np.nan).to_numpy()
    raw = np.concatenate([np.bincount(group, weight * row, size) / total for row in values])
    counts = np.tile(np.bincount(group, minlength=size), len(values))
    return table.assign(raw=np.nan if model.family_ == "survival" else raw, labels=counts)


def tabulate_effects(model: M2TVEstimator, table: pd.DataFrame) -> pd.DataFrame:
    """A result of `estimate_effects`, with each slope multiplied by a typical step, so that effects are comparable.

    The step is the column's standard deviation over the labelled rows, to one significant digit. `change` names it.
    """
    schema, fitted = model.schema_, model.fit_.model
    views = rebuild_labelled_dataset(fitted, schema, sample_rows(len(fitted.design), _MAX_STEP_ROWS)).views
    steps: dict = {}
    for index, view in enumerate(views):
        if not is_word_view(fitted, schema, index):
            deviations = (
                np.sqrt(((view**2).mean(0) - view.mean(0) ** 2).clip(0))
                if sparse.issparse(view)
                else pd.DataFrame(view).std().fillna(0)
            )
            rounded = (float(f"{deviation:.1g}") or 1.0 for deviation in deviations)
            steps |= dict(zip(schema.list_feature_names(index), rounded, strict=True))
    is_slope = table["change"].astype(str).str.startswith("+1").to_numpy(bool)
    step = np.where(is_slope, [steps.get(name, 1.0) for name in table.index.get_level_values(-1)], 1.0)
    changes = [
        f"+{size:,.10g}{change.removeprefix('+1')}" if is_scaled else change
        for size, change, is_scaled in zip(step, table["change"], is_slope, strict=True)
    ]
    return table.assign(**{name: table[name] * step for name in INTERVAL}, change=changes)
