"""A section of the summary, and the wording that the sections share."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import pandas as pd

from bayes_m2tv.data.schema import Schema
from bayes_m2tv.posterior.formatting import format_interval, format_name

LEVEL = 0.9
MAX_LINES = 6


class Section(NamedTuple):
    title: str
    lines: list[str]
    """A section without lines is left out."""
    kinds: tuple[str, ...] = ()
    """The keys of `diagnose_reported` on which the lines rest."""


def get_task_noun(schema: Schema) -> str:
    if schema.several_outcomes:
        return "outcome"
    return "task" if schema.task_column is None else format_name(schema.task_column)


def name_tasks(text: str, schema: Schema) -> str:
    """`text` with the user's name for a task."""
    return text.replace("task", get_task_noun(schema))


def get_outcome_name(schema: Schema) -> str:
    name = schema.outcome_names[0]
    return "the outcome" if schema.several_outcomes or name is None else format_name(name)


def describe_expectation(schema: Schema, label: Hashable = None, outcome: Hashable = None) -> str:
    """What an estimate is of. `label` is a class, by default the second of two, and `outcome` one of several."""
    name = get_outcome_name(schema) if outcome is None else format_name(outcome)
    if schema.classes is None:
        return f"the mean of {name}" + ", up to the longest follow-up" * (schema.event_column is not None)
    if label is None and len(schema.classes) > 2:
        return "the probability of each class"
    return f"the probability that {name} is {format_name(schema.classes[1] if label is None else label)}"


def format_row(row: pd.Series, is_signed: bool = False) -> str:
    return format_interval(row["mean"], row["lower"], row["upper"], is_signed)


def format_fixed_row(row: pd.Series, style: str) -> str:
    """For a share or a correlation, whose precision is the format specification `style`."""
    return f"{row['mean']:{style}} ({row['lower']:{style}} to {row['upper']:{style}})"


def join_names(names: Sequence[object]) -> str:
    """The first `MAX_LINES` names, and a count of the rest."""
    text = ", ".join(map(format_name, names[:MAX_LINES]))
    return text if len(names) <= MAX_LINES else f"{text} and {len(names) - MAX_LINES:,} more"


def truncate_lines(lines: list[str]) -> list[str]:
    return lines if len(lines) <= MAX_LINES + 1 else [*lines[:MAX_LINES], f"and {len(lines) - MAX_LINES:,} more"]
