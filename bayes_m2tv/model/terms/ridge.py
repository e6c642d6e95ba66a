"""The ridge term where labels and columns are too many to link it through K."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, ClassVar, Self

import numpy as np
from scipy import sparse

from bayes_m2tv.features.features import Design
from bayes_m2tv.model.terms.term import SKETCH_WIDTH, PriorColumns, Scale, Term, TermContext, build_sketch


@dataclass(frozen=True)
class PooledRidge(Term):
    """e_v ~ N(0, τ_v² I), the same in all tasks."""

    kind: ClassVar[str] = "pooled_ridge"
    is_linear_in_views: ClassVar[bool] = True

    widths: tuple[int, ...]

    @classmethod
    def build_terms(cls, context: TermContext) -> Iterator[Self]:
        if context.ridge_form == "pooled":
            widths = tuple(len(view.offset) for view in context.design.views)
            scales = tuple(Scale(f"ridge {view}", context.ridge_scale) for view in range(len(widths)))
            yield cls("ridge", "common", scales, widths)

    def compute_columns(self, design: Design) -> np.ndarray:
        return np.hstack([view.to_dense() for view in design.views])

    def get_scale_indices(self, column_count: int) -> np.ndarray:
        return np.repeat(np.arange(len(self.widths)), self.widths)


@dataclass(frozen=True)
class SparseRidge(Term):
    """A pooled coefficient for each column that a labelled row uses, plus one per task if several tasks use it."""

    kind: ClassVar[str] = "sparse_ridge"
    is_linear_in_views: ClassVar[bool] = True

    widths: tuple[int, ...]
    keys: Annotated[np.ndarray, "columns"]
    """Sorted. Column j of the stacked views has the key j when pooled, and (1 + t) × their width + j in task t."""

    @classmethod
    def build_terms(cls, context: TermContext) -> Iterator[Self]:
        if context.ridge_form == "sparse":
            design, values = context.design, _stack_views(context.design)
            own = np.unique((1 + design.task[values.row]) * values.shape[1] + values.col)
            pooled, inverse, task_counts = np.unique(own % values.shape[1], return_inverse=True, return_counts=True)
            widths = tuple(len(view.offset) for view in design.views)
            scales = [Scale(f"ridge {view}", context.ridge_scale) for view in range(len(widths))]
            scales.append(Scale("task ridge", context.ridge_scale))
            yield cls("ridge", "common", tuple(scales), widths, np.r_[pooled, own[task_counts[inverse] > 1]])

    def compute_columns(self, design: Design) -> sparse.csr_array:
        values = _stack_views(design)
        keys = np.r_[values.col, (1 + design.task[values.row]) * values.shape[1] + values.col]
        columns = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        entries = np.flatnonzero(self.keys[columns] == keys)
        cells = (values.row[entries % max(values.nnz, 1)], columns[entries])
        return sparse.csr_array((values.data[entries % max(values.nnz, 1)], cells), (len(design), len(self.keys)))

    def get_scale_indices(self, column_count: int) -> np.ndarray:
        return np.searchsorted(np.cumsum(self.widths), self.keys, side="right")

    def compute_prior_columns(self, design: Design) -> Iterator[PriorColumns]:
        is_unused = np.ones(sum(self.widths))
        is_unused[self.keys[self.keys < len(is_unused)]] = 0
        for index, (view, mask) in enumerate(
            zip(design.views, np.split(is_unused, np.cumsum(self.widths)[:-1]), strict=True)
        ):
            sketched = (sparse.csr_array(view.values) * mask) @ build_sketch(len(mask), index)
            if sketched.count_nonzero():
                yield PriorColumns(index, sketched.toarray(), index * SKETCH_WIDTH + np.arange(SKETCH_WIDTH))


def _stack_views(design: Design) -> sparse.coo_array:
    """Not centred, which keeps the rows sparse. The intercepts absorb the means."""
    return sparse.coo_array(sparse.hstack([sparse.csr_array(view.values) for view in design.views]))
