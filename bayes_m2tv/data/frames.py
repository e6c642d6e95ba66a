"""DataFrames and Series of other libraries, such as polars and pyarrow, as pandas objects."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse
lazy import narwhals as nw


def convert_to_pandas[T](values: T, index: pd.Index | None = None) -> T | pd.DataFrame | pd.Series:
    """Convert another library's DataFrame or Series, and return any other object unchanged.

    Those libraries have no index, so the result takes `index` if it has that many rows.
    """
    wrapped = _wrap_frame(values)
    if wrapped is None:
        return values
    converted = wrapped.to_pandas()
    if isinstance(converted, pd.Series) and converted.name == "":
        converted.name = None
    return converted.set_axis(index) if index is not None and len(index) == len(converted) else converted


def take_frame_rows(values: object, rows: ArrayLike) -> object | None:
    """Select `rows` of another library's DataFrame or Series, keeping its type; None for any other object."""
    wrapped = _wrap_frame(values)
    return None if wrapped is None else wrapped[np.arange(len(wrapped))[np.asarray(rows)]].to_native()


def _wrap_frame(values: object) -> nw.DataFrame | nw.Series | None:
    if isinstance(values, pd.DataFrame | pd.Series | np.ndarray | list | tuple | str) or sparse.issparse(values):
        return None
    wrapped = nw.from_native(values, allow_series=True, pass_through=True)
    if isinstance(wrapped, nw.LazyFrame):
        return wrapped.collect()
    return wrapped if isinstance(wrapped, nw.DataFrame | nw.Series) else None
