"""Any accepted form of X as tables and matrices that share their rows."""

import warnings
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from bayes_m2tv.data.frames import convert_to_pandas, take_frame_rows
from bayes_m2tv.data.matrices import check_matrix
from bayes_m2tv.data.names import Names
from bayes_m2tv.data.schema import Source
from bayes_m2tv.data.spelling import format_values, to_native


class Inputs:
    """The parts of X by key: a dict's keys, or None for a single table or matrix."""

    def __init__(self, X: Any) -> None:
        parts = _split_parts(X)
        index = next((part.index for part in parts.values() if isinstance(part, pd.DataFrame | pd.Series)), None)
        parts = {key: _convert_part(part, key, index) for key, part in parts.items()}
        if not parts:
            raise ValueError("X has no views; it must contain at least one table or matrix.")
        self.parts = {
            key: part if isinstance(part, pd.DataFrame) else check_matrix(part, key) for key, part in parts.items()
        }
        self.tables = {key: part for key, part in self.parts.items() if isinstance(part, pd.DataFrame)}
        self.names = Names(to_native(name) for table in self.tables.values() for name in table.columns)
        row_counts = {key: part.shape[0] for key, part in self.parts.items()}
        if len(set(row_counts.values())) > 1:
            raise ValueError(f"All views of X must have equal row counts; got {row_counts}.")
        self.n_rows = max(row_counts.values())
        if not self.n_rows:
            raise ValueError("X has 0 rows, while a minimum of 1 is required.")
        self.index = next((table.index for table in self.tables.values()), None)
        for key, table in self.tables.items():
            self.check_rows(table, f"View {key!r}")

    def get_sources(self) -> tuple[Source, ...]:
        """The shape and header of each part."""
        return tuple(
            Source(key, part.shape[1], tuple(map(to_native, part.columns)) if key in self.tables else None)
            for key, part in self.parts.items()
        )

    def get_column(self, name: Hashable) -> pd.Series:
        """The column of exactly this name, from the first table that has it."""
        return get_table_column(next(table for table in self.tables.values() if name in table.columns), name)

    def check_rows(self, values: Any, description: str) -> None:
        """Raise ValueError unless `values` align with X's rows."""
        if len(values) != self.n_rows:
            raise ValueError(
                f"Found inconsistent numbers of samples: {description} has {len(values)} rows, but X has {self.n_rows}."
            )
        has_index = self.index is not None and isinstance(values, pd.Series | pd.DataFrame)
        if has_index and not values.index.equals(self.index):
            raise ValueError(
                f"{description} has a different index from X, so its rows may not be X's rows. "
                "Reindex it like X, or pass its values as an array to match rows by position."
            )

    def read_row_values(self, values: Any, description: str) -> pd.Series:
        """One value per row of X, as a Series. A tuple is one value."""
        values = convert_to_pandas(values, self.index)
        if isinstance(values, list | tuple | range):
            values = np.fromiter(values, dtype=object, count=len(values))
        elif isinstance(values, pd.MultiIndex):
            values = values.to_flat_index()
        elif not isinstance(
            values, np.ndarray | pd.Series | pd.DataFrame | pd.Index | pd.api.extensions.ExtensionArray
        ):
            values = np.asarray(values)
        if values.ndim == 2 and values.shape[1] == 1:
            values = values.iloc[:, 0] if isinstance(values, pd.DataFrame) else np.asarray(values)[:, 0]
        if values.ndim != 1:
            raise ValueError(f"{description} must have one value for each row of X, but has shape {values.shape}.")
        self.check_rows(values, description)
        return pd.Series(values, dtype=object if values.dtype == object else None, copy=False)

    def find_part(self, source: Source, fitted_keys: set[Hashable], estimator_name: str) -> Any:
        """The part that corresponds to `source`, converted to its fitted form; None if it is absent."""
        if (source.key is None) != (None in self.parts):
            fitted_form = (
                "one table or matrix" if source.key is None else f"a dict of the views {format_values(fitted_keys)}"
            )
            raise ValueError(f"{estimator_name} was fitted on {fitted_form}, and X must have the same form.")
        key = None if source.key is None else Names(self.parts).find(source.key, fitted_keys)
        if key not in self.parts:
            return None
        part, description = self.parts[key], "X" if key is None else f"View {key!r}"
        if source.column_names is not None and key in self.tables:
            return part
        if part.shape[1] != source.width:
            raise ValueError(
                f"{description} has {part.shape[1]} features, "
                f"but {estimator_name} is expecting {source.width} features as input."
            )
        if source.column_names is None:
            return check_matrix(part, key) if key in self.tables else part
        if sparse.issparse(part):
            raise ValueError(f"{description} is a sparse matrix, but {estimator_name} was fitted on a DataFrame.")
        if source.column_names != tuple(range(source.width)):
            warnings.warn(f"{description} has no column names, so its columns are matched by position.", stacklevel=2)
        return pd.DataFrame(part, columns=pd.Index(source.column_names, tupleize_cols=False), copy=False)


def get_table_column(table: pd.DataFrame, name: Hashable) -> pd.Series:
    """The column `name` of `table`. A duplicated name is a ValueError."""
    column = table[name]
    if isinstance(column, pd.DataFrame):
        raise ValueError(f"X has {column.shape[1]} columns named {name!r}. Column names must be unique.")
    return column


def get_row_index(X: Any) -> pd.Index:
    """X's index, or a RangeIndex where it has none."""
    parts = list(_split_parts(X).values())
    for part in parts:
        if isinstance(part, pd.DataFrame) or (isinstance(part, pd.Series) and part is not X):
            return part.index
    return pd.RangeIndex(Inputs(X).n_rows if not parts or not hasattr(parts[0], "shape") else parts[0].shape[0])


def take_rows(X: Any, rows: Any) -> Any:
    """Select `rows` (indices or a mask) from any form of X, y, task or subject."""
    if X is None:
        return None
    if isinstance(X, pd.DataFrame | pd.Series):
        return X.iloc[rows]
    if sparse.issparse(X):
        return X.tocsr()[rows]
    if isinstance(X, Mapping):
        return {key: take_rows(part, rows) for key, part in X.items()}
    if isinstance(X, list | tuple):
        return [X[row] for row in np.arange(len(X))[rows]]
    if (selected := take_frame_rows(X, rows)) is not None:
        return selected
    return X[rows] if isinstance(X, pd.Index | pd.api.extensions.ExtensionArray) else np.asanyarray(X)[rows]


def _split_parts(X: Any) -> dict[Hashable, Any]:
    # SciPy's DOK matrices are dicts too.
    if not isinstance(X, Mapping) or sparse.issparse(X):
        return {None: X}
    if None in X:
        raise ValueError("None cannot name a view.")
    return {to_native(key): part for key, part in X.items() if part is not None}


def _convert_part(part: object, key: Hashable, index: pd.Index | None) -> object:
    """Any DataFrame, and a Series that is a dict's value, as a pandas DataFrame."""
    part = convert_to_pandas(part, index)
    if key is not None and isinstance(part, pd.Series):
        return part.to_frame(key if part.name is None else part.name)
    return part
