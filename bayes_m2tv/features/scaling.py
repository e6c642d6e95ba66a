"""Centring and scaling of views. A sparse view is centred implicitly, so that it stays sparse."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from bayes_m2tv.data.dataset import Dataset, Matrix, to_dense
from bayes_m2tv.data.schema import Schema

_MAX_STANDARD_SCORE, _MIN_INDICATOR_SPREAD = 8.0, 0.5
# A dense column whose standard deviation is below this fraction of its largest value varies only by rounding.
_DENSE_ROUNDING = 4 * np.finfo(float).eps
# The same for a sparse view's variance, which is a difference of two sums of squares.
_SPARSE_ROUNDING = 1e-12

# A cell is out of bounds at this multiple of the largest regular deviation from its column's median.
_MIN_GAP_RATIO = 20.0
# A column that is mostly one value shows little of its tail, so it needs a larger gap.
_MIN_GAP_RATIO_MOSTLY_CONSTANT = 200.0
# A Pareto tail of index γ has a gap above exp(12 γ) with probability exp(-12).
_TAIL_INDEX_MULTIPLE = 12.0
_MIN_TAIL_SIZE, _MAX_TAIL_SIZE = 4, 20
_MIN_DEVIATION_COUNT = 8
_MAX_OUT_OF_BOUNDS_SHARE = 0.05
_CHUNK_SIZE = 2**20
_MAX_LISTED_CELLS = 5

# Sparse views with fewer columns, or a larger share of non-zero entries, are cheap to hold as dense arrays.
_MAX_NARROW_WIDTH, _MIN_DENSE_SHARE = 100, 0.5
# The typical non-zero entries of word counts or weights differ between columns by less than these ratios.
_MAX_NARROW_UNIT_RATIO, _MAX_WIDE_UNIT_RATIO = 10.0, 50.0
_MIN_UNIT_ENTRY_COUNT = 10


@dataclass(frozen=True)
class ScaledView:
    """Rows of a scaled view: row i is `values[i] - present[i] * offset`."""

    values: Matrix
    offset: np.ndarray
    present: np.ndarray

    def take(self, rows: np.ndarray | slice) -> "ScaledView":
        return ScaledView(self.values[rows], self.offset, self.present[rows])

    def weight_rows(self, weight: np.ndarray) -> "ScaledView":
        """A sparse view with each row multiplied by its weight."""
        return ScaledView(sparse.diags_array(weight) @ self.values, self.offset, self.present * weight)

    def dot(self, matrix: np.ndarray) -> np.ndarray:
        """X B, for a matrix B."""
        product = self.values @ matrix
        if self.offset.any():
            product -= np.outer(self.present, self.offset @ matrix)
        return product

    def transposed_dot(self, matrix: np.ndarray) -> np.ndarray:
        """X' A, for a matrix A."""
        return self.values.T @ matrix - np.outer(self.offset, self.present @ matrix)

    def compute_gram(self, other: ScaledView) -> np.ndarray:
        """The inner products of these rows with the rows of `other`."""
        product = to_dense(self.values @ other.values.T)
        product -= np.outer(self.dot(other.offset[:, None]), other.present)
        product -= np.outer(self.present, other.values @ self.offset)
        return product

    def compute_squared_norms(self) -> np.ndarray:
        values = self.values
        squares = values.power(2).sum(1) if sparse.issparse(values) else np.einsum("ij,ij->i", values, values)
        return squares + self.present * (self.present * (self.offset @ self.offset) - 2 * (values @ self.offset))

    def to_dense(self) -> np.ndarray:
        if sparse.issparse(self.values):
            return self.values.toarray() - np.outer(self.present, self.offset)
        return self.values


@dataclass(frozen=True)
class Scaler:
    """The scaled value of a column is `(x - centre) * scale`, and 0 where it is missing or out of bounds."""

    centre: np.ndarray
    scale: np.ndarray
    floor: np.ndarray
    """Each scaled column's minimum, by which the task graph shifts it."""
    has: np.ndarray
    """Which tasks have the view."""
    is_sparse: bool
    """Whether scaled rows stay sparse. A sparse matrix of measurements may be scaled as a dense one."""
    lower: np.ndarray | None = None
    upper: np.ndarray | None = None
    """Each column's bounds, outside which a cell counts as missing. None means no bounds."""
    max_magnitude: float = np.inf
    """No scaled value of the rows given in fitting exceeds this."""

    def find_out_of_bounds(self, matrix: Matrix) -> np.ndarray:
        """The mask of a dense view's cells that lie outside [`lower`, `upper`]."""
        if self.lower is None or self.upper is None:
            return np.zeros(matrix.shape, bool)
        values = to_dense(matrix)
        return (values < self.lower) | (values > self.upper)

    def find_missing(self, matrix: Matrix) -> np.ndarray:
        """The mask of a dense view's cells that `apply` imputes: NaN or out of bounds."""
        values = to_dense(matrix)
        return np.isnan(values) | self.find_out_of_bounds(values)

    def clip_cells(self, matrix: Matrix) -> Matrix:
        """A dense view with its scaled values limited to ±`max_magnitude`. Missing cells stay missing."""
        if self.is_sparse:
            return matrix
        values = to_dense(matrix)
        radius = np.divide(self.max_magnitude, self.scale, out=np.full(len(self.scale), np.inf), where=self.scale > 0)
        lower, upper = self.centre - radius, self.centre + radius
        if not ((values < lower) | (values > upper)).any():
            return matrix
        return np.where(self.find_missing(values), values, values.clip(lower, upper))

    def apply(self, matrix: Matrix, task: np.ndarray) -> ScaledView:
        if not self.is_sparse:
            matrix = to_dense(matrix)
            values = matrix - self.centre
            values[self.find_missing(matrix)] = 0.0
            values *= self.scale
            return ScaledView(values, np.zeros(len(self.centre)), np.ones(len(task)))
        values = sparse.csr_array(matrix if sparse.issparse(matrix) else np.nan_to_num(matrix), copy=True)
        values.data *= self.scale[values.indices]
        has_view = np.append(self.has, False)[np.minimum(task, len(self.has))]
        return ScaledView(values, self.centre * self.scale, (has_view | (np.diff(values.indptr) > 0)).astype(float))


def build_task_averager(task: np.ndarray, task_count: int) -> sparse.csr_array:
    """The tasks × rows matrix that averages the rows of each task."""
    weights = 1 / np.bincount(task, minlength=task_count)[task]
    return sparse.csr_array((weights, (task, np.arange(len(task)))), shape=(task_count, len(task)))


def fit_scalers(dataset: Dataset) -> tuple[Scaler, ...]:
    """Give each view unit mean squared row norm over the tasks that have it, and then whole rows."""
    fitters = {True: _fit_sparse, False: _fit_dense}
    scalers = [fitters[sparse.issparse(view)](view, dataset.task, len(dataset.task_names)) for view in dataset.views]
    views_per_row = sum(scaler.has[dataset.task].mean() for scaler in scalers if scaler.scale.any())
    factor = (views_per_row or 1.0) ** -0.5
    return tuple(
        replace(each, scale=each.scale * factor, floor=each.floor * factor, max_magnitude=each.max_magnitude * factor)
        for each in scalers
    )


def compute_task_profiles(
    scalers: Sequence[Scaler], views: Sequence[ScaledView], task: np.ndarray, task_count: int
) -> Matrix:
    """M: each task's mean features, not centred and made non-negative."""
    averager, blocks = build_task_averager(task, task_count), []
    for scaler, view in zip(scalers, views, strict=True):
        if scaler.is_sparse:
            blocks.append(averager @ abs(view.values))
        else:
            means = averager @ view.values
            has_view = np.pad(scaler.has, (0, task_count - len(scaler.has))) | means.any(1)
            blocks.append(sparse.csr_array((means - scaler.floor).clip(0) * has_view[:, None]))
    return sparse.csr_array(sparse.hstack(blocks))


def describe_out_of_bounds_cells(scalers: Sequence[Scaler], dataset: Dataset, schema: Schema) -> str | None:
    """The text of a warning that names the cells that count as missing for being out of bounds; None if none do."""
    # Several outcomes repeat the user's rows once for each outcome.
    row_count = len(dataset.task) // (len(schema.outcome_names) if schema.several_outcomes else 1)
    cells: list[str] = []
    cell_count = 0
    for index, (scaler, view) in enumerate(zip(scalers, dataset.views, strict=True)):
        if scaler.lower is None:
            continue
        indices = np.argwhere(scaler.find_out_of_bounds(view[:row_count]))
        cell_count += len(indices)
        for row, column in indices[: _MAX_LISTED_CELLS - len(cells)]:
            name = schema.list_feature_names(index)[column]
            cells.append(f"{view[row, column]:g} in column {name!r} of view {schema.view_names[index]!r}, row {row}")
    if not cells:
        return None
    remainder = f"; and {cell_count - len(cells):,} more" if cell_count > len(cells) else ""
    return (
        f"Values far outside their column's range are treated as missing (rows count from 0): {'; '.join(cells)}"
        f"{remainder}. Correct them or leave them empty. If they are real, transform the column, as with a logarithm."
    )


def _fit_dense(matrix: Matrix, task: np.ndarray, task_count: int) -> Scaler:
    chunk_width = max(1, _CHUNK_SIZE // len(matrix))
    chunks = [_fit_bounds(matrix[:, start : start + chunk_width]) for start in range(0, matrix.shape[1], chunk_width)]
    lower, upper = np.hstack(chunks)
    is_observed = (matrix >= lower) & (matrix <= upper)
    counts = is_observed.sum(0)
    has_view = np.bincount(task, is_observed.any(1), task_count) > 0
    values = np.where(is_observed, matrix, 0.0)
    # Dividing by a power of 2 near the largest value is exact, and keeps squares of extreme units finite.
    unit = np.ldexp(0.5, np.frexp(np.maximum(values.max(0), -values.min(0)))[1])
    values /= unit
    centre = np.zeros(len(unit))
    # The second pass removes the rounding error of the first sum, which can exceed the spread of a far-offset column.
    for _ in range(2):
        mean = values.sum(0) / np.maximum(counts, 1)
        np.subtract(values, mean, out=values, where=is_observed)
        centre += mean
    spread = np.sqrt(np.einsum("ij,ij->j", values, values) / np.maximum(counts, 1))
    varies = spread > _DENSE_ROUNDING
    # Standardising a rare level's indicator, or a column of few non-zeros, would give those rows huge values.
    divisor = np.maximum(spread, np.abs(values).max(0) / _MAX_STANDARD_SCORE)
    is_binary = ((values == values.max(0)) | (values == values.min(0)) | ~is_observed).all(0)
    divisor = np.where(is_binary, np.maximum(spread, _MIN_INDICATOR_SPREAD * np.ptp(values, axis=0)), divisor)
    mean_square = counts[varies] @ (spread[varies] / divisor[varies]) ** 2 / max(has_view[task].sum(), 1)
    normaliser = float((mean_square or 1.0) ** -0.5)
    scale = np.divide(normaliser, divisor, out=np.zeros(len(spread)), where=varies)
    limits = {"lower": lower, "upper": upper, "max_magnitude": _MAX_STANDARD_SCORE * normaliser}
    return Scaler(centre * unit, scale / unit, values.min(0) * scale, has_view, is_sparse=False, **limits)


def _fit_bounds(matrix: np.ndarray) -> np.ndarray:
    """(2, columns): median ± d × max(_MIN_GAP_RATIO, exp(12 γ)).

    d is the largest deviation from the median below any gap of that ratio, and γ is Hill's estimate of the tail index
    from the deviations that follow d. So the heavier a column's tail, the wider its bounds.
    """
    columns, observed_count = np.arange(matrix.shape[1]), np.count_nonzero(~np.isnan(matrix), axis=0)
    ordered = np.sort(matrix.T)
    median = np.nan_to_num(ordered[columns, observed_count // 2])[:, None]
    deviations = np.nan_to_num(np.abs(ordered - median))
    deviations[deviations <= _DENSE_ROUNDING * np.abs(median)] = 0.0
    count = np.count_nonzero(deviations, axis=1)[:, None]
    # Candidate k takes the k largest deviations to be out of bounds.
    max_excluded = np.ceil(_MAX_OUT_OF_BOUNDS_SHARE * count).astype(int)
    candidates = np.arange(max_excluded.max() + 1)
    width = len(candidates) + _MAX_TAIL_SIZE + 1
    largest = np.pad(np.sort(deviations)[:, ::-1][:, :width], ((0, 0), (0, max(0, width - len(matrix)))))
    logs = np.log(largest.clip(np.finfo(float).tiny))
    tail_size = (count // 4).clip(_MIN_TAIL_SIZE, _MAX_TAIL_SIZE)
    sums, tail_end = np.cumulative_sum(logs, axis=1, include_initial=True), candidates + tail_size
    tail_mean = (np.take_along_axis(sums, tail_end, 1) - sums[:, candidates]) / tail_size
    tail_index = tail_mean - np.take_along_axis(logs, tail_end, 1)
    min_ratio = np.where(2 * count < observed_count[:, None], _MIN_GAP_RATIO_MOSTLY_CONSTANT, _MIN_GAP_RATIO)
    log_radius = logs[:, candidates] + np.maximum(np.log(min_ratio), _TAIL_INDEX_MULTIPLE * tail_index)
    is_gap = (logs[:, candidates - 1] > log_radius) & (candidates <= max_excluded)
    with np.errstate(over="ignore"):
        radius = np.exp(log_radius[columns, (is_gap * candidates).max(1)])
    radius[count[:, 0] < _MIN_DEVIATION_COUNT] = np.inf
    return median.T + np.outer([-1, 1], radius)


def _fit_sparse(matrix: Matrix, task: np.ndarray, task_count: int) -> Scaler:
    """Standardise each measurement. The other columns share one scale, with the total variance of a measurement."""
    matrix = sparse.csr_array(matrix)
    has_view = np.bincount(task, np.diff(matrix.indptr), task_count) > 0
    row_count, width = max(has_view[task].sum(), 1), matrix.shape[1]
    is_compact = width < _MAX_NARROW_WIDTH or matrix.nnz > _MIN_DENSE_SHARE * row_count * width
    is_measurement = _find_measurements(matrix, is_compact)
    if is_compact and is_measurement.all() and has_view[task].all():
        return _fit_dense(matrix.toarray(), task, task_count)
    centre = matrix.sum(0) / row_count
    raw_square = np.bincount(matrix.indices, matrix.data**2, width) / row_count
    group = np.where(is_measurement, np.arange(width), width)
    variance = np.bincount(group, raw_square - centre**2)
    varies = variance > _SPARSE_ROUNDING * np.bincount(group, raw_square)
    scale = np.power(variance * varies.sum(), -0.5, out=np.zeros(len(variance)), where=varies)
    return Scaler(centre, scale[group], np.zeros(width), has_view, is_sparse=True)


def _find_measurements(matrix: sparse.csr_array, is_compact: bool) -> np.ndarray:
    """The mask of columns that have units of their own, unlike word counts, word weights and indicators."""
    width, is_non_zero = matrix.shape[1], matrix.data != 0
    entries, columns = matrix.data[is_non_zero], matrix.indices[is_non_zero]
    if not len(entries):
        return np.zeros(width, bool)
    counts = np.bincount(columns, minlength=width)
    log_unit = np.bincount(columns, np.log(np.abs(entries)), width) / counts.clip(1)
    # A rare word can have a large count in its few rows.
    is_common = counts >= min(_MIN_UNIT_ENTRY_COUNT, int(counts.max()))
    if not is_compact:
        return is_common & (np.abs(log_unit - np.median(log_unit[counts > 0])) > np.log(_MAX_WIDE_UNIT_RATIO))
    is_filled = len(entries) > _MIN_DENSE_SHARE * matrix.shape[0] * width
    has_measured_values = entries.min() < 0 or (is_filled and (entries[entries > 1] % 1).any())
    return np.full(width, has_measured_values or np.ptp(log_unit[is_common]) > np.log(_MAX_NARROW_UNIT_RATIO))
