"""Converting a view to non-negative edge weights."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from bayes_m2tv.data.dataset import Matrix

# A column whose standard deviation is below this fraction of its largest magnitude is constant.
_MIN_RELATIVE_DEVIATION = 1e-14
_ZERO_TOLERANCE = 1e-8


@dataclass(frozen=True)
class PositiveEdges:
    """A non-negative sparse view, used unchanged. A negative value in a new row has no edge."""

    def __call__(self, view: Matrix) -> sparse.csr_array:
        return sparse.csr_array(view).maximum(0)


@dataclass(frozen=True)
class SignedEdges:
    """A signed sparse view: its positive parts, then its negative parts, divided by each column's `max_magnitude`."""

    max_magnitude: np.ndarray

    def __call__(self, view: Matrix) -> sparse.csr_array:
        scaled = sparse.csr_array(view, copy=True)
        scaled.data /= self.max_magnitude[scaled.indices]
        return _split_by_sign(scaled)


@dataclass(frozen=True)
class DenseEdges:
    """A dense view: the parts of its standardised values above the mean, then those below. NaN has no edge."""

    mean: np.ndarray
    deviation: np.ndarray
    """NaN for a constant column, which gets no edges."""

    def __call__(self, view: Matrix) -> sparse.csr_array:
        standardized = (view - self.mean) / self.deviation
        # A value at the mean has no edge, regardless of rounding error.
        standardized = np.where(np.abs(standardized) > _ZERO_TOLERANCE, standardized, 0)
        return _split_by_sign(sparse.csr_array(standardized))


Edges = PositiveEdges | SignedEdges | DenseEdges


def learn_edges(view: Matrix) -> Edges:
    """Fit the conversion from a view to edge weights on its training rows."""
    if isinstance(view, np.ndarray):
        return _learn_dense_edges(view)
    if view.data.min(initial=0) >= 0:
        return PositiveEdges()
    max_magnitude = abs(view).max(axis=0).toarray().ravel()
    return SignedEdges(np.where(max_magnitude > 0, max_magnitude, np.inf))


def _learn_dense_edges(view: np.ndarray) -> DenseEdges:
    # Moments are taken in units of the largest value, so that no choice of units overflows a square.
    max_magnitude = np.nanmax(np.abs(view), axis=0, initial=np.finfo(float).tiny)
    count = np.maximum((~np.isnan(view)).sum(axis=0), 1)
    scaled = view / max_magnitude
    mean = np.nansum(scaled, axis=0) / count
    deviation = np.sqrt(np.nansum((scaled - mean) ** 2, axis=0) / count)
    return DenseEdges(
        mean * max_magnitude, np.where(deviation > _MIN_RELATIVE_DEVIATION, deviation * max_magnitude, np.nan)
    )


def _split_by_sign(view: sparse.csr_array) -> sparse.csr_array:
    return sparse.hstack([view.maximum(0), (-view).maximum(0)], format="csr")
