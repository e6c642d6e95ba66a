"""What a solver sees: the prior covariance Σ of η over some rows, and a precision W for each row."""

from typing import Annotated, NamedTuple, Protocol, Self

import numpy as np

from bayes_m2tv.model.arrays import Array, get_namespace
from bayes_m2tv.model.hyperparameters import Covariance

type RowArray = Annotated[Array, "outputs rows"]


class Columns(NamedTuple):
    """The terms' dense columns, by how tasks share their coefficients.

    Rows are in tiles of one task each, sorted by task, and padded with zeros. A scale index of -1 is a scale of 0.
    """

    tile_task: Annotated[Array, "tiles"]
    kernel: Annotated[Array, "tiles tile_size kernel_columns"]
    own: Annotated[Array, "tiles tile_size own_columns"]
    common: Annotated[Array, "tiles tile_size common_columns"]
    kernel_scale: Annotated[Array, "kernel_columns"]
    own_scale: Annotated[Array, "own_columns"]
    common_scale: Annotated[Array, "common_columns"]
    score_basis: Annotated[Array, "kernel_columns views*rank"]
    """Maps `kernel` to the scores whose coefficients have covariance Ψ."""
    subject: Annotated[Array, "rows"] | None
    """Rows with one code share errors."""
    subject_count: int

    @property
    def row_task(self) -> Annotated[Array, "rows"]:
        return get_namespace(self.tile_task).repeat(self.tile_task, self.kernel.shape[1])


class Shape(NamedTuple):
    """The sizes that a solver's cost depends on."""

    task_labels: Annotated[np.ndarray, "tasks"]
    kernel_columns: int
    own_columns: int
    common_columns: int
    level_count: int
    """The columns of sparse terms."""
    scores: int
    scales: int
    kernel_rank: int
    subjects: int
    """0 unless errors are correlated within subjects."""
    is_aligned_gaussian: bool

    @property
    def labels(self) -> int:
        return int(self.task_labels.sum())

    @property
    def tasks(self) -> int:
        return len(self.task_labels)


class Factor(Protocol):
    """A factorisation of B = I + W^½ Σ W^½ for each output."""

    @property
    def log_determinant(self) -> Annotated[Array, ""]: ...


class Solver[FactorType: Factor](Protocol):
    """W is a fixed precision for each row, times `task_weight`. Each method but the first two runs in NumPy or JAX."""

    @classmethod
    def estimate_cost(cls, shape: Shape) -> float:
        """Floating-point operations for one output's factorisation and gradient; infinite for an unsupported shape."""

    @classmethod
    def build(cls, columns: Columns, task_count: int, precision: RowArray, previous: Self | None) -> Self:
        """`previous` is a solver of the same columns, whose arrays can be reused."""

    def factorize(self, covariance: Covariance, task_weight: Annotated[Array, "tasks"]) -> FactorType: ...

    def solve(self, factor: FactorType, values: RowArray) -> RowArray:
        """B⁻¹ values."""

    def compute_inverse_diagonal(self, factor: FactorType) -> RowArray:
        """The diagonal of B⁻¹."""
