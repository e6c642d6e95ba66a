"""Tables as views: which columns are features, and which view each belongs to."""

import warnings
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayes_m2tv.data.columns import (
    assemble_features,
    learn_column,
    read_column,
    sparsify_column,
    warn_unparsed_quantities,
)
from bayes_m2tv.data.dataset import Matrix
from bayes_m2tv.data.inputs import get_table_column
from bayes_m2tv.data.leaks import LeakDetector, LeakFinding, detect_string_id
from bayes_m2tv.data.names import Names
from bayes_m2tv.data.schema import GROUP_ROLE, Column, LeftOut, Roles, Source, View
from bayes_m2tv.data.spelling import format_values, to_native


class TableLearner:
    """Learns the views of each table of the training data, and records the excluded columns in `left_out`."""

    def __init__(
        self, names: Names, roles: Roles, reserved: Mapping[Hashable, str], leak_detector: LeakDetector
    ) -> None:
        """`reserved` gives the role of each column that has one, such as the outcome or the task."""
        self.left_out: list[LeftOut] = []
        self._leak_detector = leak_detector
        self._exclusion_reasons = dict.fromkeys(names.select(roles.ignore_columns, "ignore_columns"), "ignored") | dict(
            reserved
        )
        self._text_columns = [
            name for name in names.select(roles.text_columns, "text_columns") if name not in self._exclusion_reasons
        ]
        categorical = names.select(roles.categorical_columns, "categorical_columns")
        if conflicts := [name for name in self._text_columns if name in categorical]:
            raise ValueError(f"{format_values(conflicts)} cannot be in both text_columns and categorical_columns.")
        self._declared_kinds = dict.fromkeys(categorical, "category") | dict.fromkeys(self._text_columns, "text")
        self._view_members: dict[Hashable, list[Hashable]] | None = None
        self._exactly_named: set[Hashable] = set()
        if roles.views is not None and names.names:
            self._view_members = {}
            for view, patterns in roles.views.items():
                self._view_members[view] = names.select(patterns, f"View {view!r}")
                self._exactly_named |= {names.find(pattern) for pattern in names.normalize_patterns(patterns)}
                for name in self._exactly_named:
                    if self._exclusion_reasons.get(name) == GROUP_ROLE:
                        del self._exclusion_reasons[name]
                if all(name in self._exclusion_reasons for name in self._view_members[view]):
                    raise ValueError(
                        f"View {view!r} has no feature columns: outcome, task and ignored columns are excluded."
                    )

    def learn(self, table: pd.DataFrame, key: Hashable) -> tuple[list[View], list[Matrix]]:
        """A table's views and their features."""
        header = [to_native(name) for name in table.columns]
        members = self._select_view_members(header, key)
        selected = {name for names in members.values() for name in names}
        learned_columns = {}
        for name in header:
            values = get_table_column(table, name)
            if name in self._exclusion_reasons or name not in selected:
                self.left_out.append(
                    LeftOut(name, self._exclusion_reasons.get(name, "in no view"), float(values.isna().mean()))
                )
            elif learned := self._learn_feature(name, values):
                learned_columns[name] = learned
        views, features = [], []
        for view, names in members.items():
            columns = [learned_columns[name][0] for name in names if name in learned_columns]
            if not columns and names and (key is not None or self._view_members is not None):
                warnings.warn(f"View {view!r} is left out: none of its columns can be used.", stacklevel=2)
            for name, part in _split_by_kind(view, columns):
                views.append(View(name, key, sum(column.width for column in part), part[0].sparse, tuple(part)))
                features.append(assemble_features(part, [learned_columns[column.name][1] for column in part]))
        return views, features

    def _select_view_members(self, header: list[Hashable], key: Hashable) -> dict[Hashable, list[Hashable]]:
        if key is not None:
            return {key: [name for name in header if name not in self._exclusion_reasons]}
        members: dict[Hashable, list[Hashable]] = {
            "features": [name for name in header if name not in self._text_columns]
        }
        if self._view_members is not None:
            members = dict(self._view_members)
        assigned = {name for names in members.values() for name in names}
        for name in self._text_columns:
            if name not in assigned:
                members[f"{name} (text)" if name in members else name] = [name]
        return members

    def _learn_feature(self, name: Hashable, values: pd.Series) -> tuple[Column, Matrix] | None:
        column, parsed_values = learn_column(name, values, self._declared_kinds.get(name))
        reason = _explain_uninformative(column, parsed_values)
        if reason is not None and 0 < column.missing < 1:
            advice = "If its missing values have a meaning, fill them in."
            warnings.warn(f"Column {name!r} is left out: {reason}. {advice}", stacklevel=2)
        if reason is None and isinstance(parsed_values, np.ndarray):
            reason = self._check_suspect_column(column, parsed_values, isinstance(values.dtype, pd.CategoricalDtype))
        if reason is None:
            return column, sparsify_column(column, parsed_values)
        self.left_out.append(LeftOut(name, reason, column.missing))
        return None

    def _check_suspect_column(self, column: Column, values: np.ndarray, is_categorical: bool) -> str | None:
        """Warn about a suspect column, and return the reason if it is to be excluded."""
        finding: LeakFinding | None = None
        if column.kind == "category" and column.name not in self._declared_kinds:
            finding = detect_string_id(column, values)
            if finding is None and not is_categorical:
                warn_unparsed_quantities(column)
        advice = "Add it to ignore_columns to silence this warning"
        if finding is None:
            finding = self._leak_detector.detect_leak(column, values)
            if finding is None:
                return None
            if not finding.is_certain or column.name in self._exactly_named:
                message = f"Column {column.name!r} is used, but {finding.reason}. If so, add it to ignore_columns."
                warnings.warn(message, stacklevel=2)
                return None
            advice += ", or name it in a view to use it"
        warnings.warn(f"Column {column.name!r} is left out: {finding.reason}. {advice}.", stacklevel=2)
        return finding.reason


def read_table_views(views: Sequence[View], table: pd.DataFrame, source: Source, unseen: dict) -> list[Matrix]:
    """The features of new rows. Each column's new categories and their row count are added to `unseen`."""
    names, fitted_names = Names(table.columns), set(source.column_names or ())
    matched_names = {column.name: names.find(column.name, fitted_names) for view in views for column in view.columns}
    if absent := [name for name, matched_name in matched_names.items() if matched_name is None]:
        description = "X" if source.key is None else f"View {source.key!r}"
        raise ValueError(
            f"{description} lacks the columns {format_values(absent, 10)}. Add them, empty where they are unknown."
        )

    def read_features(column: Column) -> Any:
        values, levels, unseen_count = read_column(column, get_table_column(table, matched_names[column.name]))
        if unseen_count:
            unseen[column.name] = (levels, unseen_count)
        return sparsify_column(column, values)

    return [assemble_features(view.columns, [read_features(column) for column in view.columns]) for view in views]


def _explain_uninformative(column: Column, values: Matrix) -> str | None:
    if column.missing == 1:
        return "it has no values"
    if column.kind == "text":
        return None if column.levels else "it has no words"
    return "it has only one value" if np.nanmin(values) == np.nanmax(values) else None


def _split_by_kind(view: Hashable, columns: list[Column]) -> list[tuple[Hashable, list[Column]]]:
    """A view's dense columns, its sparse numbers, and each text or large category, as separate views."""
    dense = [column for column in columns if not column.sparse]
    numbers = [column for column in columns if column.sparse and column.kind == "number"]
    parts: list[tuple[Hashable, list[Column]]] = [(view, dense), (f"{view} (sparse)", numbers)]
    parts += [(f"{view} ({c.name})", [c]) for c in columns if c.sparse and c.kind != "number"]
    parts = [(name, part) for name, part in parts if part]
    return [(view, parts[0][1])] if len(parts) == 1 else parts
