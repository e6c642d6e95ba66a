"""Reproducible subsets of rows."""

import numpy as np


def sample_rows(rows: np.ndarray | int, max_count: int) -> np.ndarray:
    """At most `max_count` of the indices `rows`, or of `range(rows)`, sorted. The choice is deterministic."""
    return np.sort(np.random.default_rng(0).permutation(rows)[:max_count])
