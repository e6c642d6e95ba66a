"""The overall effects of the leading features, and the mean outcome in each task."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from bayes_m2tv.data.schema import Schema
from bayes_m2tv.posterior.convergence import MAX_REPORTED_CLASSES
from bayes_m2tv.posterior.estimands.changes import iterate_columns
from bayes_m2tv.posterior.estimands.effects import estimate_effects
from bayes_m2tv.posterior.estimands.means import estimate_means
from bayes_m2tv.posterior.estimands.population import get_task_label, group_labelled_rows
from bayes_m2tv.posterior.findings import Findings
from bayes_m2tv.posterior.formatting import format_name
from bayes_m2tv.posterior.predictor import Predictor
from bayes_m2tv.posterior.quantities import find_leading_tasks
from bayes_m2tv.posterior.summary.section import LEVEL, Section, describe_expectation, format_row, get_task_noun

NO_SIGNAL = "The labels show no clear link with the features yet, so nothing is claimed about them."
# With several classes or outcomes, each has the smaller number of lines.
_MAX_LINES, _MAX_LINES_EACH = 8, 4
_MAX_OUTCOMES = 5
_MAX_EVALUATIONS, _MIN_DRAWS, _MIN_ROWS_PER_TASK = 2**21, 400, 16


def describe_effects(findings: Sequence[Findings], predictor: Predictor, schema: Schema) -> Section:
    """`predictor` holds the labelled rows."""
    if all(view.placeholder for view in schema.views):
        return Section("Overall effects", [])
    if not any(each.has_signal for each in findings):
        return Section("Overall effects", [NO_SIGNAL])
    model, population = predictor.model, group_labelled_rows(predictor, schema)
    if schema.several_outcomes:
        is_leading = np.isin(model.design.task, find_leading_tasks(model, _MAX_OUTCOMES))
        population = replace(population, weight=population.weight * is_leading)
    columns = _find_column_names(schema, np.unique(np.concatenate([each.leading_columns for each in findings])))
    table = estimate_effects(population, schema, LEVEL, columns, _MAX_EVALUATIONS)
    table = table[table["upper"] > table["lower"]]
    lines = []
    for prefix, part in _split_outer_levels(table):
        # The distance from 0 in interval widths compares features whatever their units.
        part = part.iloc[np.argsort(-abs(part["mean"] / (part["upper"] - part["lower"])).to_numpy(), kind="stable")]
        is_clear = (part["lower"] > 0) | (part["upper"] < 0)
        quoted = (part[is_clear] if is_clear.any() else part).head(_MAX_LINES_EACH if prefix else _MAX_LINES)
        lines += [
            f"{prefix}{format_name(name)} ({_describe_change(row['change'])}): {format_row(row, is_signed=True)}"
            + ", not clearly different from 0" * (not is_clear.any())
            for name, row in quoted.iterrows()
        ]
    title = f"Overall effects: the change in {describe_expectation(schema)}, clearest first"
    return Section(title, lines and [*lines, "estimate_effects() has every feature."], ("mean_slope",))


def describe_task_means(predictor: Predictor, schema: Schema) -> Section:
    """`predictor` holds the labelled rows."""
    title = f"By {get_task_noun(schema)}: {describe_expectation(schema)}, averaged over its labelled rows"
    if predictor.model.task_count == 1:
        return Section(title, [])
    population = group_labelled_rows(predictor, schema, [] if schema.several_outcomes else [get_task_label(schema)])
    row_draws = _MAX_EVALUATIONS // len(schema.classes or [None])
    population = population.thin_draws(max(_MIN_DRAWS, row_draws // len(population.group)))
    population = population.subsample_rows(max(_MIN_ROWS_PER_TASK, row_draws // (_MIN_DRAWS * population.group_count)))
    lines = []
    for prefix, part in _split_outer_levels(estimate_means(population, schema, LEVEL)):
        # Several outcomes have different units, so they keep their order.
        part = part if schema.several_outcomes else part.sort_values("mean", ascending=False, kind="stable")
        half, rows = (_MAX_LINES_EACH if prefix else _MAX_LINES) // 2, np.arange(len(part))
        is_truncated = len(part) > 2 * half + 1
        quoted = part.iloc[np.r_[rows[:half], rows[-half:]] if is_truncated else rows]
        texts = [f"{prefix}{format_name(name)}: {format_row(row)}" for name, row in quoted.iterrows()]
        lines += [*texts[:half], f"... {len(part) - 2 * half:,} more ...", *texts[half:]] if is_truncated else texts
    return Section(title, lines, ("task_mean",))


def _describe_change(change: str) -> str:
    """Here "+1" becomes "per unit", and "+1 kg" becomes "per kg"."""
    return format_name(f"per {change.removeprefix('+1').strip() or 'unit'}" if change.startswith("+1") else change)


def _find_column_names(schema: Schema, columns: np.ndarray) -> set[Hashable]:
    """The names of the user's columns that hold these columns of the stacked views."""
    names, offset = set(), 0
    for index, view in enumerate(schema.views):
        described, starts = zip(*iterate_columns(schema, index), strict=True)
        own = columns[(columns >= offset) & (columns < offset + view.width)] - offset
        names |= {described[position - 1].name for position in np.searchsorted(starts, own, "right")}
        offset += view.width
    return names


def _split_outer_levels(table: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    """The parts of `table` by its innermost level, for the first classes or outcomes, each with a prefix of names."""
    if not isinstance(index := table.index, pd.MultiIndex):
        yield "", table
        return
    keys, inverse = np.unique(np.array(index.codes[:-1]), axis=1, return_inverse=True)
    for number, codes in enumerate(keys.T[: max(MAX_REPORTED_CLASSES, _MAX_OUTCOMES)]):
        prefix = ", ".join(format_name(level[code]) for level, code in zip(index.levels, codes, strict=False))
        yield f"{prefix} | ", table.set_axis(index.get_level_values(-1))[inverse == number]
