"""The choice of a regressor's family. The outcome's values rule families out, and a pilot fit decides the rest."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import boxcox

from bayes_m2tv.data.subsampling import sample_rows
from bayes_m2tv.features.family_scores import POWERS, FamilyScores
from bayes_m2tv.features.outcome_range import OutcomeRange, find_outcome_range
from bayes_m2tv.features.outcome_scale import fit_outcome_scale
from bayes_m2tv.features.pilot import MAX_PILOT_LABELS

FAMILIES = ("gaussian", "student", "positive", "count", "survival")

_MIN_PILOT_LABELS = 8
# One of several outcomes with fewer labels has an uncertain scale, so its residuals could be misclassified as outliers.
_MIN_PILOT_OUTCOME_LABELS = 15
# Another family replaces the Gaussian if it gains this much log score in total, plus this much for each label.
_MIN_GAIN, _MIN_GAIN_PER_LABEL = 4.0, 0.01
# Curvature that the linear pilot misses looks like mildly heavy tails, so Student errors must gain more.
_MIN_STUDENT_GAIN_PER_LABEL = 0.12
# Student errors cannot be correlated between outcomes, so with several outcomes an outlier needs a larger residual.
_MIN_JOINT_OUTLIER_DEVIATIONS = 30.0
_MIN_OUTLIER_DEVIATIONS, _MAX_REGULAR_DEVIATIONS = 10.0, 3.5
# Where more labels share one value, the median absolute residual does not estimate the noise.
_MAX_TIED_SHARE = 0.5
# Integers are presumed to be counts if this share of the non-zero ones is at most _MAX_SMALL_COUNT.
_MIN_SMALL_COUNT_SHARE, _MAX_SMALL_COUNT = 0.1, 3
# The pilot only approximates a count regression, so presumed counts may score this much below a power scale.
_MAX_COUNT_LOSS_PER_LABEL = 0.08
# Integers that all exceed this are amounts in whole units.
_MAX_COUNT_MINIMUM = 30
_SHIFT_QUANTILE = 0.05
_EXTREME_QUANTILE, _MIN_EXTREME_RANGES, _MAX_EXTREME_LABELS = 0.01, 3.0, 100

_REASONS = {
    "gaussian": "No other family predicts held-out labels clearly better than Gaussian errors.",
    "student": "The errors have heavy tails or outliers, and Student errors predict held-out labels clearly better.",
    "positive": "The outcome is a skewed amount, and a power or log scale predicts held-out labels clearly better.",
    "count": "The outcome is a non-negative integer, and a count distribution predicts held-out labels well.",
}


@dataclass(frozen=True)
class FamilyChoice:
    """A family, and the constants that map the outcome y to its standardised value (z - centre) / scale."""

    family: str
    reason: str
    """One sentence for the summary."""
    power: float
    shift: float
    """z = boxcox(y + shift, power) for "positive" and "survival". Otherwise these are 1 and 0, and z = y."""
    lower: float
    upper: float
    """The range that y can take; infinite where it has no bound."""
    is_censored_at_bounds: bool
    """Whether labels have a point mass at a bound, and are to be treated as censored there."""
    centre: np.ndarray
    scale: np.ndarray
    """(tasks,). Counts are not standardised, so for "count" these are 0 and 1."""
    outlier_rows: np.ndarray
    """The `row_indices` of gross outliers."""
    precision: np.ndarray | float = 1.0
    """(labels,). Below 1 for outliers on a power scale, and for gross outliers under Student errors."""


class _Decision(NamedTuple):
    family: str
    power: float = 0.0
    outliers: np.ndarray = np.zeros(0, int)
    """Indices of labels."""
    precision: np.ndarray | float = 1.0


def select_family(
    requested: str,
    y: np.ndarray,
    task: np.ndarray,
    columns: np.ndarray,
    *,
    exposure: np.ndarray | None,
    event: np.ndarray | None,
    weight: np.ndarray | None,
    scale_by_task: bool,
    task_count: int,
    row_indices: np.ndarray,
) -> FamilyChoice:
    """Resolve `requested`, which is "auto" or one of FAMILIES. The arrays have one row for each label.

    `columns` holds dense scaled features, and `row_indices` each label's row in the user's table, for messages.
    `scale_by_task` says that the tasks are several outcomes, each in its own units.
    """
    family, reason = resolve_request(requested, exposure is not None, event is not None)
    _check_values(family, y, exposure, event, row_indices)
    bounds = find_outcome_range(y)
    rows = _select_pilot_rows(y, weight)
    if scale_by_task:
        rows = rows[np.bincount(task)[task[rows]] >= _MIN_PILOT_OUTCOME_LABELS]
    shift = _choose_shift(y) if y.min() >= 0 else None
    decision = _Decision("gaussian" if family == "auto" else family)
    if family not in ("count", "survival") and len(rows) >= _MIN_PILOT_LABELS and np.ptp(y[rows]) > 0:
        scores = FamilyScores(
            y[rows],
            task[rows],
            columns[rows],
            None if weight is None else weight[rows],
            shift=shift,
            bounds=bounds,
            scale_by_task=scale_by_task,
        )
        decision = _compare_families(
            family, scores, y[rows], _can_be_count(y, bounds), shift is not None, scale_by_task
        )
        reason = reason or _REASONS[decision.family]
    family = decision.family

    if family in ("count", "survival"):
        bounds = OutcomeRange(0.0, np.inf, False)
    elif family == "positive":
        bounds = bounds._replace(lower=max(bounds.lower, 0.0))
    power, shift = (decision.power, shift or 0.0) if family in ("positive", "survival") else (1.0, 0.0)
    if family == "count":
        centre, scale = np.zeros(task_count), np.ones(task_count)
    else:
        z = boxcox(y + shift, power) if family in ("positive", "survival") else y
        centre, scale = fit_outcome_scale(z, task, task_count, by_task=scale_by_task, is_robust=family == "student")
    reason = reason or "There are too few distinct labels to prefer another family to Gaussian errors."
    outlier_rows = np.unique(np.asarray(row_indices)[rows[decision.outliers]])
    precision = np.ones(len(y))
    precision[rows] = decision.precision
    return FamilyChoice(family, reason, power, shift, *bounds, centre, scale, outlier_rows, precision)


def resolve_request(requested: str, has_exposure: bool, has_event: bool) -> tuple[str, str | None]:
    """The family that the options determine, with the reason; ("auto", None) if they leave it open."""
    if requested not in ("auto", *FAMILIES):
        raise ValueError(f"A regressor's family must be 'auto' or one of {FAMILIES}; got family={requested!r}.")
    if has_exposure and has_event:
        raise ValueError("exposure_column is for counts and event_column is for survival times; pass only one of them.")
    for is_given, option, family in (has_exposure, "exposure_column", "count"), (has_event, "event_column", "survival"):
        if is_given and requested not in ("auto", family):
            raise ValueError(f"{option} requires family={family!r} or 'auto'; got family={requested!r}.")
        if is_given and requested == "auto":
            return family, f"{option} was given."
    return requested, None if requested == "auto" else f"family={requested!r} was requested."


def _check_values(
    family: str, y: np.ndarray, exposure: np.ndarray | None, event: np.ndarray | None, row_indices: np.ndarray
) -> None:
    def check_rows(is_valid: np.ndarray, values: np.ndarray, requirement: str) -> None:
        if len(invalid := np.flatnonzero(~is_valid)):
            others = f" ({len(invalid):,} rows are invalid)" if len(invalid) > 1 else ""
            raise ValueError(f"{requirement}; row {row_indices[invalid[0]]} has {values[invalid[0]]:.15g}{others}.")

    if family == "count":
        check_rows((y >= 0) & (y % 1 == 0), y, "family='count' requires outcomes that are non-negative integers")
    if family in ("positive", "survival"):
        check_rows(y >= 0, y, f"family={family!r} requires non-negative outcomes")
    if exposure is not None:
        is_valid = np.isfinite(exposure) & ((exposure > 0) | ((exposure == 0) & (y == 0)))
        check_rows(is_valid, exposure, "exposure_column must be positive, or 0 where the count is 0")
    if event is not None:
        check_rows((event == 0) | (event == 1), event, "event_column must be 0 or 1")


def _select_pilot_rows(y: np.ndarray, weight: np.ndarray | None) -> np.ndarray:
    """The pilot's labels: a random sample, and the extreme values, which a sample of a large table would miss."""
    low, high = np.quantile(y, [_EXTREME_QUANTILE, 1 - _EXTREME_QUANTILE])
    extreme = np.flatnonzero(np.maximum(low - y, y - high) > _MIN_EXTREME_RANGES * (high - low))
    rows = np.union1d(sample_rows(len(y), MAX_PILOT_LABELS), extreme[:_MAX_EXTREME_LABELS])
    return rows if weight is None else rows[weight[rows] > 0]


def _choose_shift(y: np.ndarray) -> float:
    """0 for positive labels. With zeros, a small label: the likelihood would grow without bound as the shift fell."""
    if y.min() > 0:
        return 0.0
    return float(np.quantile(y[y > 0], _SHIFT_QUANTILE)) if y.any() else 1.0


def _can_be_count(y: np.ndarray, bounds: OutcomeRange) -> bool:
    return bool(0 <= y.min() <= _MAX_COUNT_MINIMUM and bounds.upper == np.inf and (y % 1 == 0).all())


def _compare_families(
    requested: str, scores: FamilyScores, y: np.ndarray, can_be_count: bool, can_be_positive: bool, scale_by_task: bool
) -> _Decision:
    margin = _MIN_GAIN + _MIN_GAIN_PER_LABEL * len(y)
    power_index = scores.find_best_power_index()
    gaussian_score, positive_score = scores.normal_scores[[0, power_index]]
    student_score, is_outlier, is_skewed = -np.inf, np.zeros(len(y), bool), True
    if np.unique(y, return_counts=True)[1].max() <= _MAX_TIED_SHARE * len(y):
        robust = scores.robust_fit
        student_score = robust.scores[0]
        # A label in the tail of a skewed outcome is regular on some power's scale.
        threshold = _MIN_JOINT_OUTLIER_DEVIATIONS if scale_by_task else _MIN_OUTLIER_DEVIATIONS
        is_outlier = (robust.distances.min(1) > threshold) & (student_score > gaussian_score)
        # A few large outliers also favour a low power, but only under Gaussian errors.
        is_skewed = robust.scores.max() > student_score + margin / 2
    inliers = y[~is_outlier]
    is_extreme = np.maximum(inliers.min() - y, y - inliers.max()) > np.ptp(inliers) / 2

    family, score = "gaussian", gaussian_score
    has_heavy_tails = student_score > gaussian_score + _MIN_GAIN + _MIN_STUDENT_GAIN_PER_LABEL * len(y)
    if (is_outlier.any() and student_score > gaussian_score + margin) or (has_heavy_tails and not scale_by_task):
        family, score = "student", student_score
    # Student errors absorb skewness without modelling it, so they displace a power scale only for extreme labels.
    competing_score = score if is_extreme.any() else gaussian_score
    if can_be_positive and is_skewed and positive_score > competing_score + margin:
        family, score = "positive", positive_score
    if can_be_count:
        required_score = max(score, gaussian_score + margin)
        if np.mean(y[y > 0] <= _MAX_SMALL_COUNT) >= _MIN_SMALL_COUNT_SHARE:
            required_score = max(gaussian_score, score - _MAX_COUNT_LOSS_PER_LABEL * len(y)) - margin
        if scores.compute_count_score() > required_score:
            family = "count"
    family = family if requested == "auto" else requested
    outliers = np.flatnonzero(is_outlier if family in ("student", "gaussian") else is_extreme)
    precision: np.ndarray | float = 1.0
    if family == "positive" and np.isfinite(student_score):
        precision = (
            _MAX_REGULAR_DEVIATIONS / scores.robust_fit.distances[:, power_index].clip(_MAX_REGULAR_DEVIATIONS)
        ) ** 2
    elif family == "student" and is_outlier.any():
        # Gross outliers would otherwise pull the degrees of freedom down, and widen every interval.
        precision = (
            _MAX_REGULAR_DEVIATIONS / np.where(is_outlier, scores.robust_fit.distances[:, 0], _MAX_REGULAR_DEVIATIONS)
        ) ** 2
    return _Decision(family, round(float(POWERS[power_index]), 2), outliers, precision)
