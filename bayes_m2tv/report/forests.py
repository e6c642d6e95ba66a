"""The report's tables of estimates. The page draws each row's interval itself, so that it fits any width."""

from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayes_m2tv.data.schema import Schema
from bayes_m2tv.estimators.bayesian import M2TVEstimator
from bayes_m2tv.plots.tables import select_class, tabulate_effects, tabulate_means
from bayes_m2tv.posterior.estimands.changes import is_word_view
from bayes_m2tv.posterior.estimands.effects import MAX_EFFECTS
from bayes_m2tv.posterior.estimands.population import get_task_label
from bayes_m2tv.posterior.estimands.words import WORD_COUNT
from bayes_m2tv.posterior.formatting import format_interval, format_name, format_number
from bayes_m2tv.posterior.quantities import INTERVAL
from bayes_m2tv.posterior.summary.section import describe_expectation, get_outcome_name, get_task_noun
from bayes_m2tv.report.redaction import find_reportable_tasks, is_placeholder

MAX_PARTS = 5
"""Classes or outcomes that get tables and pictures of their own."""
_MAX_EFFECT_ROWS, _MAX_GROUP_ROWS = 100, 2000


class Row(NamedTuple):
    name: str
    note: str
    estimate: str
    positions: np.ndarray
    """Of the mean, the lower limit and the upper limit, in percent of the axis."""
    is_clear: bool


class Forest(NamedTuple):
    title: str
    rows: list[Row]
    zero: float | None
    """The position of 0 on the axis, for effects."""
    omitted_count: int
    """Rows that are left out for their number."""


def build_effect_forests(model: M2TVEstimator, include_rows: bool) -> list[Forest]:
    """Largest first. There are none without features, or with more than one table can hold."""
    schema = model.schema_
    widths = [WORD_COUNT if is_word_view(model.fit_.model, schema, i) else v.width for i, v in enumerate(schema.views)]
    part_count = len(schema.classes or [None]) * len(schema.outcome_names)
    if schema.views[0].placeholder or sum(widths) * part_count > MAX_EFFECTS:
        return []
    table, forests = tabulate_effects(model, model.estimate_effects()), []
    table = table.loc[[not is_placeholder(name) for name in table.index.get_level_values(-1)]]
    for label, by_class in _split_classes(table, schema):
        for outcome, part in _split_outcomes(by_class, model, include_rows):
            part = part.sort_values("mean", key=abs, ascending=False)
            title = f"Change in {describe_expectation(schema, label, outcome)}"
            forests.append(_build_forest(title, part, part["change"], bool(schema.classes), is_effect=True))
    return [forest for forest in forests if forest.rows][:MAX_PARTS]


def build_group_forests(model: M2TVEstimator, include_rows: bool) -> list[Forest]:
    """Highest first: by task, and with `include_rows` by each group column. Survival has a probability, not a mean."""
    schema, forests = model.schema_, []
    reportable = [name for name, flag in zip(schema.task_names, find_reportable_tasks(model), strict=True) if flag]
    for column in [None, *schema.group_columns * include_rows]:
        table = tabulate_means(model, by=column)
        if is_survival := model.family_ == "survival":
            time = float(f"{np.median(model.fit_.model.outcomes.y):.1g}")
            table[INTERVAL] = model.predict_survival(None, time, by=column or get_task_label(schema)).to_numpy()
        if column is None and not include_rows:
            table = table[table.index.get_level_values(-1).isin(reportable)]
        for label, part in _split_classes(table, schema):
            quantity = describe_expectation(schema, label)
            if is_survival:
                quantity = f"the probability that {get_outcome_name(schema)} exceeds {time:,.10g}"
            part = part if schema.several_outcomes else part.sort_values("mean", ascending=False)
            notes = [_describe_labels(row, bool(schema.classes)) for _, row in part.iterrows()]
            noun = get_task_noun(schema) if column is None else format_name(column)
            title = f"By {noun}: {quantity}" if len(schema.task_names) > 1 or column else f"Overall: {quantity}"
            forests.append(_build_forest(title, part, notes, is_survival or bool(schema.classes)))
    return [forest for forest in forests if forest.rows]


def _split_classes(table: pd.DataFrame, schema: Schema) -> Iterator[tuple[Hashable, pd.DataFrame]]:
    classes = schema.classes or (None,)
    if len(classes) > 2:
        yield from ((label, select_class(table, schema, label)[0]) for label in classes[:MAX_PARTS])
    else:
        yield classes[-1], table


def _split_outcomes(
    table: pd.DataFrame, model: M2TVEstimator, include_rows: bool
) -> Iterator[tuple[Hashable, pd.DataFrame]]:
    if not model.schema_.several_outcomes:
        yield None, table
        return
    for index in np.flatnonzero(find_reportable_tasks(model) | include_rows)[:MAX_PARTS]:
        name = model.schema_.outcome_names[index]
        yield name, table[table.index.get_level_values(0).isin([name])].droplevel(0)


def _describe_labels(row: pd.Series, is_probability: bool) -> str:
    count = f"{row['labels']:,.0f} {'row' if row['labels'] == 1 else 'rows'}"
    if np.isnan(row["raw"]):
        return count
    return f"{count}, raw {format(row['raw'], '.0%') if is_probability else format_number(row['raw'])}"


def _build_forest(
    title: str, table: pd.DataFrame, notes: Sequence[str] | pd.Series, is_probability: bool, is_effect: bool = False
) -> Forest:
    max_rows = _MAX_EFFECT_ROWS if is_effect else _MAX_GROUP_ROWS
    values = table[INTERVAL].to_numpy()[:max_rows] * (100 if is_probability else 1)
    if not len(values):
        return Forest(title, [], None, 0)
    limits = [values.min(), values.max(), *[0] * is_effect]
    start, length = min(limits), np.ptp(limits) or 1.0
    rows = []
    for name, note, (mean, lower, upper) in zip(table.index, notes, values, strict=False):
        text = format_interval(mean, lower, upper, is_effect)
        if is_probability:
            text = "{:{sign}z.1f} ({:{sign}z.1f} to {:{sign}z.1f})".format(mean, lower, upper, sign="+" * is_effect)
        name = " | ".join(map(str, name)) if table.index.nlevels > 1 else str(name)
        positions = 100 * (np.array([mean, lower, upper]) - start) / length
        rows.append(Row(name, note, text, positions, not is_effect or lower > 0 or upper < 0))
    unit = (", in percentage points" if is_effect else ", in percent") * is_probability
    return Forest(title + unit, rows, -100 * start / length if is_effect else None, len(table) - len(rows))
