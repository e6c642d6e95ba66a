"""The one internal form of every input."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

type Matrix = Any
"""An `np.ndarray` or a `sparse.csr_array`. SciPy has no type information with which to tell them apart."""


@dataclass(frozen=True)
class Dataset:
    """Validated rows, one per example and task. Several outcomes are stacked outcome by outcome, one task each."""

    views: tuple[Matrix, ...]
    """One float64 matrix per view: dense with NaN for a missing value, or canonical CSR with finite entries."""
    task: np.ndarray
    """Each row's index into `task_names`."""
    task_names: tuple[Hashable, ...]
    """The tasks seen in fitting, in the schema's order, then any that are new in these rows."""
    subject: np.ndarray | None
    """Each row's subject code. Fitted subjects keep their codes; new subjects get larger ones."""
    y: np.ndarray
    """The outcome, or the index of the class, as float64. NaN marks an unlabelled row."""
    groups: tuple[np.ndarray, ...] = ()
    """Each row's level code in each group column: 0..L-1 if fitted, L and up if new, and -1 if missing."""
    exposure: np.ndarray | None = None
    """Each row's positive exposure, for counts."""
    event: np.ndarray | None = None
    """1.0 where `y` is the time of an event, and 0.0 where it is censored. None if new rows lack the column."""
    weight: np.ndarray | None = None
    """Each training row's non-negative `sample_weight`."""

    @property
    def labelled(self) -> np.ndarray:
        """The mask of rows that have an outcome."""
        return ~np.isnan(self.y)


def to_dense(matrix: Matrix) -> np.ndarray:
    return matrix.toarray() if sparse.issparse(matrix) else matrix
