"""Detection of accidentally duplicated labelled rows, as opposed to separate observations with equal values."""

import numpy as np

# Matrix products can round the fingerprints of equal rows differently.
_FINGERPRINT_TOLERANCE = 1e-12
# With fewer distinct rows, a pattern of repeats can be chance or design.
_MIN_DISTINCT_ROWS = 10
_MIN_EXCESS_OVER_CHANCE = 20.0
_MIN_AGREEING_PAIR_SHARE = 0.95
# Two normal values rounded to a step h are equal with probability h / (2 √π sd).
_NORMAL_COLLISION_FACTOR = 0.5 / np.sqrt(np.pi)


def find_duplicate_rows(fingerprints: np.ndarray, y: np.ndarray, task: np.ndarray, is_continuous: bool) -> np.ndarray:
    """The mask of labels that are duplicates of earlier ones.

    `fingerprints` is (labels, 2), and `is_continuous` says whether the features take so many values that two rows
    are not equal by chance. If rows can be equal by chance, only a repetition of the whole table is marked.
    """
    inputs = _encode_rows(task, *map(_encode_close_values, fingerprints.T))
    codes = _encode_rows(inputs, y)
    counts = np.bincount(codes)
    if len(counts) < _MIN_DISTINCT_ROWS or len(counts) == len(codes):
        return np.zeros(len(y), bool)
    order, occurrence = np.argsort(codes, kind="stable"), np.empty(len(codes), int)
    occurrence[order] = np.arange(len(codes)) - (counts.cumsum() - counts)[codes[order]]

    if (table_repeats := np.gcd.reduce(counts)) > 1:
        return occurrence >= counts[codes] // table_repeats

    equal_pairs, equal_input_pairs = _count_equal_pairs(codes), _count_equal_pairs(inputs)
    # Replicates of a design have equal features too, but their outcomes often disagree.
    has_unique_features = is_continuous and equal_pairs >= _MIN_AGREEING_PAIR_SHARE * equal_input_pairs
    chance_pairs = equal_input_pairs * _estimate_collision_probability(y, occurrence == 0)
    return (occurrence > 0) & (has_unique_features or equal_pairs > _MIN_EXCESS_OVER_CHANCE * chance_pairs)


def _encode_close_values(values: np.ndarray) -> np.ndarray:
    """Integer codes that are equal for values within _FINGERPRINT_TOLERANCE of each other."""
    distinct, inverse = np.unique(values, return_inverse=True)
    is_new = np.diff(distinct, prepend=-np.inf) > _FINGERPRINT_TOLERANCE * np.abs(distinct).max(initial=0.0)
    return is_new.cumsum()[inverse]


def _encode_rows(*keys: np.ndarray) -> np.ndarray:
    """Consecutive codes from 0 that are equal where all `keys` are."""
    codes = np.zeros(len(keys[0]), np.int64)
    for key in keys:
        codes = np.unique(codes * len(key) + np.unique(key, return_inverse=True)[1], return_inverse=True)[1]
    return codes


def _count_equal_pairs(codes: np.ndarray) -> int:
    counts = np.bincount(codes)
    return int(counts @ (counts - 1)) // 2


def _estimate_collision_probability(y: np.ndarray, is_first: np.ndarray) -> float:
    """The probability that two outcomes are equal by chance: from ties between distinct rows, or from y's rounding."""
    distinct, codes = np.unique(y[is_first], return_inverse=True)
    if len(distinct) == 1:
        return 1.0
    tie_share = 2 * _count_equal_pairs(codes) / (len(codes) * (len(codes) - 1))
    return float(max(tie_share, _NORMAL_COLLISION_FACTOR * np.diff(distinct).min() / y.std()))
