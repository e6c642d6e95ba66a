"""The support of a numeric outcome, inferred from its labels."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

# With fewer labels, an outcome can be all positive, or all below a round number, by chance.
_MIN_LABELS = 20
_MIN_ZERO_COUNT = 2
_MAX_DEVIATIONS_FROM_ZERO = 4.0
_SCALE_MAXIMA = (1.0, 10.0, 100.0)
# A scale's maximum is a bound if a normal distribution would put this many labels above it.
_MIN_EXPECTED_EXCEEDANCES = 1.0
_MIN_PROPORTION_MAXIMUM = 0.5
_MIN_MASS_COUNT, _MIN_MASS_SHARE, _MIN_MASS_STANDARD_ERRORS = 4, 0.01, 2.0
# The end of a rating scale has many labels beside the next value, where an unbounded tail has few.
_MIN_END_COUNT, _MIN_END_SHARE, _MIN_END_RATIO = 8, 0.02, 0.4
_RATING_MAXIMA, _MIN_TOP_RATING_COUNT, _MIN_TOP_RATING_SHARE = (5, 7, 10), 3, 0.03
_MIN_CENSORED_DISTINCT_VALUES = 5


class OutcomeRange(NamedTuple):
    lower: float
    upper: float
    is_censored: bool
    """Whether labels have a point mass at a bound."""


def find_outcome_range(y: np.ndarray) -> OutcomeRange:
    """Bounds that contain every label, and are infinite where the labels give no evidence of one."""
    values, counts = np.unique(y, return_counts=True)
    lower, upper = -np.inf, np.inf
    if len(values) == 1:
        return OutcomeRange(lower, upper, False)
    if values[0] == 0 and counts[0] >= _MIN_ZERO_COUNT:
        lower = 0.0
    if values[0] >= 0 and len(y) >= _MIN_LABELS:
        if values[0] < _MAX_DEVIATIONS_FROM_ZERO * y.std():
            lower = 0.0
        upper = _find_scale_maximum(y)
    has_lower_mass, has_upper_mass = _has_point_mass(counts), _has_point_mass(counts[::-1])
    is_rating = _is_rating_scale(values, counts)
    if has_lower_mass or is_rating or _is_scale_end(counts):
        lower = values[0]
    if has_upper_mass or is_rating or _is_scale_end(counts[::-1]):
        upper = values[-1]
    # Censoring an outcome of very few values would leave too few exact labels to identify its scale.
    is_censored = (has_lower_mass or has_upper_mass) and len(values) >= _MIN_CENSORED_DISTINCT_VALUES
    return OutcomeRange(float(lower), float(upper), is_censored)


def _find_scale_maximum(y: np.ndarray) -> float:
    """1, 10 or 100 for a non-negative outcome that looks like a proportion, a rating or a percentage; else infinity."""
    if _MIN_PROPORTION_MAXIMUM < y.max() <= 1:
        return 1.0
    maximum = next((maximum for maximum in _SCALE_MAXIMA if y.max() <= maximum), np.inf)
    return maximum if len(y) * ndtr((y.mean() - maximum) / y.std()) >= _MIN_EXPECTED_EXCEEDANCES else np.inf


def _has_point_mass(counts: np.ndarray) -> bool:
    """Whether the first distinct value has significantly more labels than the next two have on average."""
    neighbour_count = counts[1:3].mean()
    is_excess = counts[0] - neighbour_count > _MIN_MASS_STANDARD_ERRORS * np.sqrt(counts[0] + neighbour_count)
    return bool(is_excess and counts[0] >= max(_MIN_MASS_COUNT, _MIN_MASS_SHARE * counts.sum()))


def _is_scale_end(counts: np.ndarray) -> bool:
    """Whether the labels stop at the first distinct value while they are still frequent."""
    return bool(counts[0] >= max(_MIN_END_COUNT, _MIN_END_SHARE * counts.sum(), _MIN_END_RATIO * counts[1]))


def _is_rating_scale(values: np.ndarray, counts: np.ndarray) -> bool:
    """Whether the labels are the integers from 1 to one of _RATING_MAXIMA, and the top one is in regular use."""
    has_rating_values = len(values) in _RATING_MAXIMA and np.array_equal(values, np.arange(len(values)) + 1)
    return bool(has_rating_values and counts[-1] >= max(_MIN_TOP_RATING_COUNT, _MIN_TOP_RATING_SHARE * counts.sum()))
