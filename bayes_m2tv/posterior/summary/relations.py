"""Which tasks and views belong together, judged by what they add to η."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from bayes_m2tv.data.schema import Schema
from bayes_m2tv.posterior.findings import Findings
from bayes_m2tv.posterior.formatting import format_name
from bayes_m2tv.posterior.quantities import compute_intervals, find_leading_tasks
from bayes_m2tv.posterior.summary.section import (
    LEVEL,
    MAX_LINES,
    Section,
    format_fixed_row,
    get_task_noun,
    join_names,
    truncate_lines,
)
from bayes_m2tv.posterior.tasks import build_task_correlation_table

_MAX_TASKS = 200


def describe_relations(findings: Sequence[Findings], schema: Schema) -> Iterator[Section]:
    """With several outputs, a line starts with its class. An output without a signal has no lines."""
    kinds = {
        "task_correlation": (
            f"Correlation of the effects between one {get_task_noun(schema)} and another",
            _describe_tasks,
        ),
        "view_importance": ("Views: share of the variance", _describe_shares),
        "view_consistency": ("Pairs of views: correlation of their effects", _describe_consistency),
    }
    for kind, (title, describe) in kinds.items():
        lines = [
            f"{format_name(schema.classes[each.output])} | {line}" if schema.classes and len(findings) > 1 else line
            for each in findings
            if each.has_signal
            for line in describe(each, schema)
        ]
        yield Section(title, lines, (kind,))


def _describe_tasks(findings: Findings, schema: Schema) -> list[str]:
    tasks = find_leading_tasks(findings.model, _MAX_TASKS)
    table = build_task_correlation_table(findings.predictor, schema, LEVEL, True, tasks)
    if len(table) <= MAX_LINES:
        return _describe_verdicts(table, "z.2f")
    among = "" if len(tasks) == findings.model.task_count else f" among the {len(tasks)} with the most labels"
    counts = ", ".join(f"{count:,} {verdict}" for verdict, count in table["verdict"].value_counts().items())
    lines = [f"Of {len(table):,} pairs{among}: {counts}. The median is {table['mean'].median():z.2f}."]
    for verdict in ("opposed", "unrelated"):
        pair_counts = np.bincount(np.concatenate(table.index[table["verdict"] == verdict].codes))
        if names := [schema.task_names[task] for task in np.flatnonzero(2 * pair_counts >= len(tasks))]:
            lines.append(f"{verdict.capitalize()} to most others: {join_names(names)}.")
    return lines


def _describe_shares(findings: Findings, schema: Schema) -> list[str]:
    table = findings.contributions.build_importance_table(schema, LEVEL, True)
    lines = _describe_verdicts(table.sort_values("mean", ascending=False), ".0%")
    if findings.model.features.clusters is not None:
        # Words and their clusters can stand in for each other, so their sum is far better known than either.
        (row,) = compute_intervals(findings.contributions.compute_word_share(), LEVEL)
        lines.append(f"Words and their clusters together: {format_fixed_row(pd.Series(row, table.columns[:3]), '.0%')}")
    return lines


def _describe_consistency(findings: Findings, schema: Schema) -> list[str]:
    table = findings.contributions.build_consistency_table(schema, LEVEL, True, findings.leading_view_pairs)
    return _describe_verdicts(
        table[table["verdict"] != "unclear"].sort_values("mean", key=abs, ascending=False), "z.2f"
    )


def _describe_verdicts(table: pd.DataFrame, style: str) -> list[str]:
    lines = []
    for label, row in table.iterrows():
        name = " and ".join(map(format_name, label)) if table.index.nlevels > 1 else format_name(label)
        lines.append(f"{name}: {row['verdict']}, {format_fixed_row(row, style)}")
    return truncate_lines(lines)
