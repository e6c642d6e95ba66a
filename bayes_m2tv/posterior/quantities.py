"""Named quantities with their draws, which tables, diagnostics and ArviZ all start from."""

from typing import Annotated, NamedTuple

import numpy as np
import pandas as pd

from bayes_m2tv.model.model import Model

INTERVAL = ["mean", "lower", "upper"]
MIN_CORRELATION = 0.2
"""A correlation counts as positive or negative if its interval lies beyond ± this."""
MAX_UNRELATED_CORRELATION = 0.3
"""A correlation counts as absent if its interval lies within ± this."""


class Quantities(NamedTuple):
    labels: pd.Index
    values: Annotated[np.ndarray, "quantities chains*draws"]

    def to_table(self, level: float) -> pd.DataFrame:
        return pd.DataFrame(compute_intervals(self.values, level), self.labels, INTERVAL)

    def take(self, indices: np.ndarray | slice) -> Quantities:
        return Quantities(self.labels[indices], self.values[indices])


def compute_quantiles(values: np.ndarray, levels: np.ndarray, is_discrete: bool = False) -> np.ndarray:
    """Along the last axis. One sort is several times faster than NumPy's selection."""
    ordered, rank = np.sort(values), levels * (values.shape[-1] - 1)
    if is_discrete:
        return ordered[..., np.rint(rank).astype(int)]
    below, above = ordered[..., np.floor(rank).astype(int)], ordered[..., np.ceil(rank).astype(int)]
    return below + (rank % 1) * (above - below)


def compute_intervals(values: Annotated[np.ndarray, "rows draws"], level: float) -> Annotated[np.ndarray, "rows 3"]:
    """The mean and the equal-tailed interval of each row of draws."""
    bounds = compute_quantiles(values, np.array([1 - level, 1 + level]) / 2)
    return np.column_stack([values.mean(1, dtype=float), bounds])


def classify_correlations(lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """0 for positive, 1 for none, 2 for negative and 3 for unclear."""
    is_unrelated = (lower > -MAX_UNRELATED_CORRELATION) & (upper < MAX_UNRELATED_CORRELATION)
    return np.select([lower > MIN_CORRELATION, upper < -MIN_CORRELATION, is_unrelated], [0, 2, 1], 3).astype(np.int8)


def count_labels(model: Model) -> np.ndarray:
    return np.bincount(model.design.task, minlength=model.task_count)


def find_leading_tasks(model: Model, max_count: int) -> np.ndarray:
    """The `max_count` tasks with the most labels, in ascending order of their codes."""
    return np.sort(np.argsort(-count_labels(model), kind="stable")[:max_count])
