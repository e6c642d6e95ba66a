"""The fitted description of the input: plain data, sufficient to read new rows in the same way."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

GROUP_ROLE = "a group"
"""The `LeftOut.reason` of a group column."""


@dataclass(frozen=True)
class Roles:
    """The estimator's column options, as passed by the user."""

    views: Any = None
    task_column: Any = None
    subject_column: Any = None
    text_columns: Any = None
    categorical_columns: Any = None
    ignore_columns: Any = None
    group_columns: Any = None
    exposure_column: Any = None
    event_column: Any = None


@dataclass(frozen=True)
class Column:
    """How one column of a table becomes features."""

    name: Hashable
    kind: str
    """One of number, date, category and text."""
    missing: float
    """The fraction of training rows without a value."""
    sparse: bool = False
    levels: tuple = ()
    """A category's levels, or a text's vocabulary."""
    idf: np.ndarray | None = None
    """The inverse document frequency of each word of a text."""
    tokenizer_version: int = 1
    """How a text is split into words: 1 is scikit-learn's default with English stop words, and 2 is `tokenize`."""
    unit: str = ""
    """The unit or currency that a number may be written with."""
    date_format: str = "year-first"
    """For a date, one of year-first, day-first, month-first and duration."""
    checkbox: bool = False
    """Whether a missing value is the second of a category's two levels."""

    @property
    def width(self) -> int:
        """The number of features."""
        return len(self.levels) or 1

    def list_feature_names(self) -> list[str]:
        """One name per feature."""
        separator = "=" if self.kind == "category" else ": "
        return [f"{self.name}{separator}{level}" for level in self.levels] or [str(self.name)]


@dataclass(frozen=True)
class Source:
    """A table or matrix of the training input: X itself, or one value of a dict."""

    key: Hashable
    """The dict's key, or None."""
    width: int
    column_names: tuple | None
    """A table's header; None for a matrix."""


@dataclass(frozen=True)
class View:
    """The source of one matrix of `Dataset.views`."""

    name: Hashable
    source: Hashable
    """The key of its `Source`."""
    width: int
    sparse: bool
    columns: tuple[Column, ...] = ()
    """The columns taken from a table."""
    indices: np.ndarray | None = None
    """The columns taken from a matrix; None for all of them."""
    missing: float = 0.0
    """The fraction of a dense matrix's training entries that were NaN."""
    placeholder: bool = False
    """Whether this is the single column of zeros in a model with no features."""


@dataclass(frozen=True)
class LeftOut:
    """A column that is not a feature, and why."""

    name: Hashable
    reason: str
    missing: float


@dataclass(frozen=True)
class Schema:
    """The views, tasks, subjects and outcomes of the training data."""

    sources: tuple[Source, ...]
    views: tuple[View, ...]
    left_out: tuple[LeftOut, ...]
    task_names: tuple
    classes: tuple | None
    """The user's own labels, in `np.unique`'s order unless `ordered`; None for regression."""
    outcome_names: tuple
    several_outcomes: bool
    """Whether rows are stacked outcome by outcome (row = outcome * n + i), with outcomes as tasks."""
    task_column: Hashable = None
    subject_column: Hashable = None
    subject_names: tuple = ()
    """The ids of the subjects that have a label, by code. Empty for several outcomes, whose subjects are the rows."""
    n_subjects: int = 0
    """The number of subject codes assigned in fitting; 0 without subjects."""
    group_columns: tuple = ()
    group_levels: tuple[tuple, ...] = ()
    """The levels of each group column, by code."""
    exposure_column: Hashable = None
    event_column: Hashable = None
    weight_column: Hashable = None
    ordered: bool = False
    """Whether the outcome was an ordered Categorical of three or more classes; `classes` then follow its order."""

    @property
    def view_names(self) -> tuple:
        """The views' names, in the order of `Dataset.views`."""
        return tuple(view.name for view in self.views)

    @property
    def n_features_in(self) -> int:
        """The number of columns of X."""
        return sum(source.width for source in self.sources)

    @property
    def feature_names_in(self) -> tuple | None:
        """The columns of X, where it was one table whose columns are all named by strings."""
        source = self.sources[0]
        if source.key is None and source.column_names and all(isinstance(name, str) for name in source.column_names):
            return source.column_names
        return None

    def list_feature_names(self, view: int) -> list[str]:
        """One name per column of a view: "age", "pain=typical", "body: word", or "x0" for a matrix."""
        selected = self.views[view]
        if selected.columns:
            return [name for column in selected.columns for name in column.list_feature_names()]
        return [f"x{index}" for index in (range(selected.width) if selected.indices is None else selected.indices)]

    def describe_columns(self) -> pd.DataFrame:
        """One row per column of a table, or per view of a matrix: how it was read, or why it was left out."""
        rows: list[tuple] = []
        for view in self.views:
            rows += [(column.name, view.name, column.kind, column.width, column.missing, "") for column in view.columns]
            if not view.columns and not view.placeholder:
                span = format_column_range(range(view.width) if view.indices is None else view.indices)
                rows.append((span, view.name, "sparse" if view.sparse else "number", view.width, view.missing, ""))
        rows += [(column.name, "", "left out", 0, column.missing, column.reason) for column in self.left_out]
        header = ["column", "view", "read_as", "features", "missing", "reason"]
        return pd.DataFrame(rows, columns=header).set_index("column")

    def get_class_array(self) -> np.ndarray:
        """The classes in their natural dtype. Tuples, dates and mixed types have dtype object."""
        if self.classes is None:
            raise ValueError("A regression has no classes.")
        types = {type(label) for label in self.classes}
        if types in ({bool}, {int}, {float}, {int, float}, {str}):
            return np.array(self.classes)
        return np.fromiter(self.classes, dtype=object, count=len(self.classes))


def format_column_range(indices: range | np.ndarray) -> str:
    """The name of a matrix's columns `indices`: "x3" for one column, or "x3..x7" from the first to the last."""
    return f"x{indices[0]}" if len(indices) == 1 else f"x{indices[0]}..x{indices[-1]}"
