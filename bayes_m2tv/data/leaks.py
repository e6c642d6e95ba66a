"""Detection of table columns that must not be features: record ids, undeclared text and copies of the outcome."""

import re
from dataclasses import dataclass
from math import log

import numpy as np
import pandas as pd
from scipy.special import gammaln
lazy from scipy.stats import kstest, rankdata

from bayes_m2tv.data.schema import Column
from bayes_m2tv.data.spelling import parse_number
from bayes_m2tv.data.tokens import count_words

# Agreement with the outcome is measured as the log odds against any of the table's columns showing it by chance.
_CERTAIN_LOG_ODDS = log(1e8)
_SUSPICIOUS_LOG_ODDS = log(100)
_MAX_SAMPLE_ROWS = 20_000
_ID_NAME = re.compile(r"\b(id|idx|index|row|rownum|record|key|serial|no|nr|num|number|code|mrn|unnamed \d+)$|^id\b|^$")
_TIME_NAME = re.compile(r"\b(year|yr|quarter|month|week|day|date|hour|minute|second|time|timestamp|period|age)s?\b|^t$")
_YEAR_RANGE = (1500, 2100)
# Random integers have no collision with probability exp(-expected collisions).
_CERTAIN_ID_COLLISIONS = 25
_POSSIBLE_ID_COLLISIONS = 3
_MIN_ID_ROWS = 20
_MIN_RANDOM_ID = 10_000
_MIN_UNIFORM_P_VALUE = 0.01
_MIN_ASSOCIATION_Z_SCORE = 3
# The root mean square difference between a noisy copy and the outcome, in standard deviations of the outcome.
_MAX_COPY_NOISE = 0.15
_MAX_CLASS_COPY_NOISE = 0.25
_MIN_RESCALED_COPY_CORRELATION = 0.9995
_MIN_COPY_LEVELS = 10


@dataclass(frozen=True)
class LeakFinding:
    """Why a column may not be a valid feature. Unless `is_certain`, it may be chance, and the column is kept."""

    reason: str
    is_certain: bool = True


def detect_string_id(column: Column, codes: np.ndarray) -> LeakFinding | None:
    """Whether a column of strings is free text or a record id, and so would give about one indicator per row."""
    value_count, level_count = np.count_nonzero(~np.isnan(codes)), len(column.levels)
    mean_word_count = np.mean([count_words(str(level)) for level in column.levels[:: 1 + level_count // 1000]])
    is_nearly_unique = value_count >= 4 and level_count > 0.9 * value_count
    has_many_levels = is_nearly_unique or level_count > max(20, value_count / 2)
    if (mean_word_count >= 4 and has_many_levels) or (mean_word_count >= 12 and level_count > 20):
        return LeakFinding("it looks like free text; declare it as a text column to use its words")
    if is_nearly_unique:
        return LeakFinding("it looks like a record id; declare it as a text or categorical column to use it")
    return None


class LeakDetector:
    """Compares columns with the outcomes, on the labelled rows or an evenly spaced sample of them."""

    def __init__(self, outcomes: np.ndarray, task: np.ndarray, *, classes: tuple | None, n_columns: int) -> None:
        """`outcomes` has one row per outcome, coded as in the dataset."""
        self._outcomes = outcomes
        self._task = task
        self._classes = classes
        self._classification = classes is not None
        self._log_comparison_count = log(max(1, n_columns) * len(outcomes))
        labelled = [np.flatnonzero(~np.isnan(outcome)) for outcome in outcomes]
        self._samples = [rows[:: 1 + len(rows) // _MAX_SAMPLE_ROWS] for rows in labelled]

    def detect_leak(self, column: Column, values: np.ndarray) -> LeakFinding | None:
        """The strongest finding against a column of numbers or category codes."""
        non_missing = values[~np.isnan(values)]
        is_id_candidate = column.kind == "number" and not column.unit and _are_distinct_integers(non_missing)
        if is_id_candidate:
            name = " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(column.name)))).lower()
            is_id_candidate = not _is_time(name, non_missing)
            if is_id_candidate and (
                _is_record_number(name, non_missing) or self._is_uninformative_id(values, non_missing)
            ):
                return LeakFinding("it looks like a row number or record id")
        uncertain_finding = None
        for outcome, sample in zip(self._outcomes, self._samples, strict=True):
            rows = sample[~np.isnan(values[sample])]
            if len(rows) < 2:
                continue
            x, y = values[rows], outcome[rows]
            agreement = self._score_agreement(x, y, ordered=column.kind != "category")
            log_odds = agreement - self._log_comparison_count
            if log_odds > _CERTAIN_LOG_ODDS or (agreement > 0 and _has_same_missing_rows(values, outcome)):
                return LeakFinding("it is a copy or recoding of the outcome")
            if (
                is_id_candidate
                and (_are_nearly_consecutive(non_missing) or _is_increasing(non_missing))
                and self._score_sortedness(x, y, self._task[rows]) > _SUSPICIOUS_LOG_ODDS
            ):
                return LeakFinding("it looks like a row number in a file sorted by the outcome")
            has_same_labels = column.levels == self._classes and np.array_equal(x, y)
            if log_odds > (0 if has_same_labels else _SUSPICIOUS_LOG_ODDS):
                uncertain_finding = LeakFinding(
                    f"it matches the outcome on all {len(rows)} labelled rows, and may be a copy", False
                )
            elif column.kind == "number" and self._is_noisy_copy(x, y):
                uncertain_finding = LeakFinding("it nearly equals the outcome, and may be a copy with noise", False)
        return uncertain_finding

    def _is_uninformative_id(self, values: np.ndarray, non_missing: np.ndarray) -> bool:
        """Whether distinct integers may be ids, and are associated with no outcome."""
        if not _may_be_record_number(non_missing):
            return False
        for outcome, sample in zip(self._outcomes, self._samples, strict=True):
            rows = sample[~np.isnan(values[sample])]
            if _is_associated(values[rows], outcome[rows], self._task[rows], classification=self._classification):
                return False
        return True

    def _is_noisy_copy(self, x: np.ndarray, y: np.ndarray) -> bool:
        """Whether x is y plus small noise, or is almost perfectly correlated with y."""
        if self._classes is not None:
            y = np.array([parse_number(name) for name in self._classes], dtype=np.float64)[y.astype(np.intp)]
        if len(np.unique(x)) < _MIN_COPY_LEVELS or not np.ptp(y) > 0:
            return False
        max_noise = _MAX_CLASS_COPY_NOISE if self._classification else _MAX_COPY_NOISE
        with np.errstate(all="ignore"):
            is_close = np.sqrt(np.mean((x - y) ** 2)) < max_noise * y.std()
            return bool(is_close or abs(np.corrcoef(x, y)[0, 1]) > _MIN_RESCALED_COPY_CORRELATION)

    def _score_agreement(self, x: np.ndarray, y: np.ndarray, *, ordered: bool) -> float:
        """The log odds against x determining y as it does by chance; at most 0 if it is no recoding of y."""
        x_level_count, y_level_count = len(np.unique(x)), len(np.unique(y))
        if min(x_level_count, y_level_count) < 2:
            return 0.0
        order = np.argsort(x)
        x, y = x[order], y[order]
        if self._classification:
            # A few more levels than classes allows for grades that were merged into the outcome.
            has_few_levels = x_level_count <= y_level_count + 3
        else:
            has_few_levels = x_level_count == y_level_count <= (4 if ordered else 20)
        if has_few_levels and not np.diff(y)[np.diff(x) == 0].any():
            # Only a row that repeats a level is evidence.
            return min(
                _compute_log_permutations(y) - (x_level_count - y_level_count) * log(y_level_count),
                (len(x) - x_level_count) * log(2),
            )
        if self._classification or not ordered or min(x_level_count, y_level_count) < 5:
            return 0.0
        if _is_affine(x, y):
            return np.inf
        if min(x_level_count, y_level_count) >= 10 and _is_monotone(x, y):
            return min(_compute_log_permutations(x), _compute_log_permutations(y))
        return 0.0

    def _score_sortedness(self, x: np.ndarray, y: np.ndarray, task: np.ndarray) -> float:
        """The log odds against every task's outcomes being sorted along x by chance; 0 if they are not."""
        order = np.lexsort((x, task))
        log_odds = 0.0
        for run in np.split(y[order], np.flatnonzero(np.diff(task[order])) + 1):
            steps = np.diff(run)
            is_grouped = self._classification and np.count_nonzero(steps) < len(np.unique(run))
            if not (is_grouped or (steps >= 0).all() or (steps <= 0).all()):
                return 0.0
            log_odds += max(0.0, _compute_log_permutations(run) - log(2))
        return log_odds


def _compute_log_permutations(values: np.ndarray) -> float:
    """The log number of distinct orders, capped at one bit a row, since a strong feature often agrees too."""
    counts = np.unique(values, return_counts=True)[1]
    return float(min(gammaln(len(values) + 1) - gammaln(counts + 1).sum(), len(values) * log(2)))


def _is_affine(x: np.ndarray, y: np.ndarray) -> bool:
    """Whether y is x in other units, to rounding error. x is sorted."""
    with np.errstate(all="ignore"):
        line = y[0] + (x - x[0]) / (x[-1] - x[0]) * (y[-1] - y[0])
        return bool(np.abs(y - line).max() <= 1e-6 * np.ptp(y))


def _is_monotone(x: np.ndarray, y: np.ndarray) -> bool:
    """Whether y is non-decreasing or non-increasing in x. x is sorted."""
    starts = np.flatnonzero(np.diff(x, prepend=-np.inf))
    low, high = np.minimum.reduceat(y, starts), np.maximum.reduceat(y, starts)
    return bool((low[1:] >= high[:-1]).all() or (high[1:] <= low[:-1]).all())


def _has_same_missing_rows(values: np.ndarray, outcome: np.ndarray) -> bool:
    unlabelled = np.isnan(outcome)
    return bool(unlabelled.any() and np.array_equal(np.isnan(values), unlabelled))


def _are_distinct_integers(values: np.ndarray) -> bool:
    """Whether every row has a distinct integer. The first 500 rows decide it for most columns."""
    return all((part == np.round(part)).all() and len(np.unique(part)) == len(part) for part in (values[:500], values))


def _is_record_number(name: str, values: np.ndarray) -> bool:
    """Whether distinct integers are ids: by the column's name, by counting the rows, or by never colliding."""
    row_count, span = len(values), np.ptp(values) + 1
    has_id_name = row_count >= 10 and _ID_NAME.search(name)
    is_row_counter = row_count >= _MIN_ID_ROWS and span == row_count and values.min() in (0, 1)
    return bool(has_id_name or is_row_counter or _compute_expected_collisions(values) > _CERTAIN_ID_COLLISIONS)


def _may_be_record_number(values: np.ndarray) -> bool:
    """Whether distinct integers increase by row, are unexpectedly distinct, or are long and uniformly random."""
    if len(values) < _MIN_ID_ROWS or values.min() < 0:
        return False
    if _is_increasing(values) or _compute_expected_collisions(values) > _POSSIBLE_ID_COLLISIONS:
        return True
    low, high = values.min(), values.max()
    is_fixed_length = low >= _MIN_RANDOM_ID and int(np.log10(low)) == int(np.log10(high))
    return bool(is_fixed_length and kstest((values - low) / (high - low), "uniform").pvalue > _MIN_UNIFORM_P_VALUE)


def _is_increasing(values: np.ndarray) -> bool:
    return bool((np.diff(values) > 0).all())


def _compute_expected_collisions(values: np.ndarray) -> float:
    """n² / (2 × range): the expected number of equal pairs among n uniform integers."""
    return len(values) ** 2 / (2 * (np.ptp(values) + 1))


def _is_time(name: str, values: np.ndarray) -> bool:
    """Whether distinct integers are times, by the column's name or by lying in `_YEAR_RANGE`."""
    are_years = _YEAR_RANGE[0] <= values.min() and values.max() <= _YEAR_RANGE[1]
    return bool(_TIME_NAME.search(name) or (are_years and not _ID_NAME.search(name)))


def _is_associated(x: np.ndarray, y: np.ndarray, task: np.ndarray, *, classification: bool) -> bool:
    """Whether x's ranks, or their distance from the median, correlate with y within tasks; True with few rows."""
    if len(x) < _MIN_ID_ROWS or np.ptp(y) == 0:
        return True
    ranks = rankdata(x)
    targets = [y == code for code in np.unique(y)] if classification else [rankdata(y)]
    columns = pd.DataFrame(np.column_stack([ranks, np.abs(ranks - ranks.mean()), *targets]))
    correlations = (columns - columns.groupby(task).transform("mean")).corr().fillna(0).to_numpy()[:2, 2:]
    return bool(np.abs(correlations).max() * np.sqrt(len(x) - len(np.unique(task))) > _MIN_ASSOCIATION_Z_SCORE)


def _are_nearly_consecutive(values: np.ndarray) -> bool:
    """Whether distinct integers could be the row numbers of a file, some of whose rows were dropped or shuffled."""
    return bool(np.ptp(values) < 3 * len(values))
