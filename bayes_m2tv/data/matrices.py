"""Arrays and sparse matrices: validation, and views as sets of their columns."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from scipy import sparse
lazy from sklearn.utils import check_array

from bayes_m2tv.data.dataset import Matrix
from bayes_m2tv.data.schema import LeftOut, View, format_column_range


def check_matrix(values: Any, key: Hashable = None) -> Matrix:
    """A float64 array or canonical CSR matrix, which shares the caller's memory where it can."""
    if isinstance(values, np.ma.MaskedArray):
        values = np.ma.filled(values.astype(np.float64), np.nan)
    try:
        matrix = check_array(
            values, accept_sparse="csr", dtype=np.float64, ensure_all_finite="allow-nan", input_name="X"
        )
    except ValueError as error:
        if key is None:
            raise
        raise ValueError(f"View {key!r}: {error}") from error
    return _canonicalize_csr(sparse.csr_array(matrix)) if sparse.issparse(matrix) else matrix


def learn_matrix_views(
    matrix: Matrix, key: Hashable, views: Mapping | None
) -> tuple[list[View], list[Matrix], list[LeftOut]]:
    """The views that slices or indices select from a matrix, their features, and the unselected columns."""
    width = matrix.shape[1]
    indices_by_view: dict[Hashable, np.ndarray | None] = {"features" if key is None else key: None}
    left_out = []
    if views is not None:
        indices_by_view = {name: _resolve_indices(name, selector, width) for name, selector in views.items()}
        unused = np.setdiff1d(np.arange(width), np.concatenate(list(indices_by_view.values())))  # type: ignore[arg-type]
        for run in np.split(unused, np.flatnonzero(np.diff(unused) > 1) + 1) if len(unused) else ():
            left_out.append(LeftOut(format_column_range(run), "in no view", np.nan))
    learned_views, features = [], []
    for name, indices in indices_by_view.items():
        part = _take_columns(matrix, indices)
        missing = 0.0 if sparse.issparse(part) else float(np.count_nonzero(np.isnan(part)) / part.size)
        learned_views.append(View(name, key, part.shape[1], sparse.issparse(part), indices=indices, missing=missing))
        features.append(part)
    return learned_views, features, left_out


def read_matrix_view(view: View, matrix: Matrix) -> Matrix:
    """A view's features from new rows, dense or sparse as they were in fitting."""
    part = _take_columns(matrix, view.indices)
    if isinstance(part, np.ndarray):
        return _canonicalize_csr(sparse.csr_array(part)) if view.sparse else part
    return part if view.sparse else part.toarray()


def _canonicalize_csr(matrix: sparse.csr_array) -> sparse.csr_array:
    if matrix.has_canonical_format and not np.isnan(matrix.data).any():
        return matrix
    matrix = matrix.copy()
    matrix.data[np.isnan(matrix.data)] = 0
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix


def _resolve_indices(name: Hashable, selector: Any, width: int) -> np.ndarray:
    try:
        indices = np.atleast_1d(np.arange(width)[list(selector) if isinstance(selector, tuple | range) else selector])
    except (IndexError, TypeError, ValueError) as error:
        raise ValueError(
            f"View {name!r} must be a slice or indices of X's {width} columns, not {selector!r}. "
            "Column names require a DataFrame."
        ) from error
    if selector is None or indices.ndim != 1 or not len(indices):
        raise ValueError(f"View {name!r} selects none of X's {width} columns with {selector!r}.")
    if isinstance(selector, slice) and selector.stop is not None and selector.stop > width:
        raise ValueError(f"View {name!r} selects column {selector.stop - 1}, but X has only {width} columns.")
    return indices


def _take_columns(matrix: Matrix, indices: np.ndarray | None) -> Matrix:
    selector: Any = indices
    if indices is None:
        selector = slice(None)
    elif (np.diff(indices) == 1).all():
        selector = slice(indices[0], indices[-1] + 1)
    if not isinstance(matrix, np.ndarray):
        return matrix if indices is None else _canonicalize_csr(matrix[:, selector])
    part = matrix[:, selector]
    # `part` may share memory with the caller's array.
    part.flags.writeable = False
    return part
