"""Few labels of any width: one Cholesky factor of the labels' covariance."""

from typing import Annotated, NamedTuple, Self

import numpy as np

from bayes_m2tv.model.arrays import Array, get_namespace
from bayes_m2tv.model.hyperparameters import Covariance
from bayes_m2tv.solvers.gram import Grams, build_grams, compute_kernel_gram
from bayes_m2tv.solvers.linear_algebra import Cholesky, attach_gradient, factorize_cholesky, solve_implicitly
from bayes_m2tv.solvers.solver import Columns, RowArray, Shape

_MAX_LABELS = 3000
# Passes over an n × n array are bound by memory, and take as long as this many operations per entry.
_COST_PER_GRAM_ENTRY = 25


class ExampleFactor(NamedTuple):
    matrix: Annotated[Array, "outputs rows rows"]
    cholesky: Cholesky
    log_determinant: Annotated[Array, ""]

    def multiply(self, values: RowArray) -> RowArray:
        return (self.matrix * values[:, None]).sum(2)

    def solve(self, values: RowArray) -> RowArray:
        return self.cholesky.solve(values)


class Examples(NamedTuple):
    task: Annotated[Array, "rows"]
    subject: Annotated[Array, "rows"] | None
    scores: Annotated[Array, "rows views*rank"]
    kernel: Grams
    unlinked: Grams
    """Of the own columns, within each task, and of the common columns."""
    root_precision: RowArray

    @classmethod
    def estimate_cost(cls, shape: Shape) -> float:
        rows = shape.labels
        cost = rows**2 * (2.4 * rows + 6 * shape.scores + _COST_PER_GRAM_ENTRY * (shape.scales + 4))
        return cost + 6 * rows * shape.scores**2 if rows <= _MAX_LABELS else np.inf

    @classmethod
    def build(cls, columns: Columns, task_count: int, precision: RowArray, previous: Self | None) -> Self:
        if previous is not None:
            return previous._replace(root_precision=np.sqrt(precision))
        task = columns.row_task
        kernel, own, common = (part.reshape(len(task), -1) for part in (columns.kernel, columns.own, columns.common))
        own_grams, common_grams = build_grams(own, columns.own_scale), build_grams(common, columns.common_scale)
        unlinked = Grams(
            np.vstack([own_grams.matrices * (task[:, None] == task).ravel(), common_grams.matrices]),
            np.r_[own_grams.scale_index, common_grams.scale_index],
        )
        scores, grams = kernel @ columns.score_basis, build_grams(kernel, columns.kernel_scale)
        return cls(task, columns.subject, scores, grams, unlinked, np.sqrt(precision))

    def factorize(self, covariance: Covariance, task_weight: Array) -> ExampleFactor:
        xp, task = get_namespace(task_weight, covariance.scales), self.task
        own, shared = (part[task] for part in covariance.tasks)
        linked = shared @ shared.T + (task[:, None] == task) * own**2
        gram = linked * compute_kernel_gram(self.scores, self.kernel, covariance) + self.unlinked.combine(covariance)
        if covariance.errors is not None and self.subject is not None:
            own, shared = (part[task] for part in covariance.errors)
            gram += (self.subject[:, None] == self.subject) * (shared @ shared.T) + xp.eye(len(task)) * own**2
        root = self.root_precision * xp.sqrt(task_weight)[task]
        matrix = xp.eye(len(task)) + root[:, :, None] * gram * root[:, None]
        cholesky = factorize_cholesky(matrix)
        log_determinant = attach_gradient(
            cholesky.compute_log_determinant(), (matrix,), lambda each: (each.invert(),), cholesky
        )
        return ExampleFactor(matrix, cholesky, log_determinant)

    def solve(self, factor: ExampleFactor, values: RowArray) -> RowArray:
        return solve_implicitly(ExampleFactor.multiply, ExampleFactor.solve, factor, values)

    def compute_inverse_diagonal(self, factor: ExampleFactor) -> RowArray:
        return (factor.cholesky.invert_root() ** 2).sum(1)
