"""The paper's term: Σ_v x_iv' (P_v u_tv + e_tv), with Cov(u) = K ⊗ Ψ and Cov(e_v) = K ⊗ τ_v² I."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, ClassVar, Self

import numpy as np
from scipy.linalg import block_diag

from bayes_m2tv.data.dataset import to_dense
from bayes_m2tv.features.features import Design
from bayes_m2tv.features.scaling import ScaledView
from bayes_m2tv.features.span import Span, fit_span
from bayes_m2tv.model.terms.term import SKETCH_WIDTH, PriorColumns, Scale, Term, TermContext, build_sketch


@dataclass(frozen=True)
class Views(Term):
    """A narrow view has its own columns. A wide one has its scores P_v' x, and coordinates in the labels' span."""

    kind: ClassVar[str] = "views"
    is_linear_in_views: ClassVar[bool] = True

    basis: tuple[Annotated[np.ndarray, "view_columns rank"], ...]
    is_raw: tuple[bool, ...]
    spans: tuple[Span | None, ...]
    has_ridge: bool
    """False where another term pools the ridge over tasks."""

    @classmethod
    def build_terms(cls, context: TermContext) -> Iterator[Self]:
        features, views, has_ridge = context.features, context.design.views, context.ridge_form == "kernel"
        scales = [
            Scale(("amplitude", "word amplitude")[kind], context.amplitudes[kind], context.powers[kind])
            for kind in np.unique(features.block)
        ]
        scales += [Scale(f"ridge {view}", context.ridge_scale) for view in range(len(views) * has_ridge)]
        is_raw = tuple(
            bool(len(view.offset) <= len(features.block) + has_ridge * np.count_nonzero(view.present)) for view in views
        )
        spans = tuple(
            fit_span(view) if has_ridge and not raw else None for view, raw in zip(views, is_raw, strict=True)
        )
        yield cls("views", "kernel", tuple(scales), features.basis, is_raw, spans, has_ridge)

    def compute_columns(self, design: Design) -> np.ndarray:
        columns = []
        for view, basis, is_raw, span in zip(design.views, self.basis, self.is_raw, self.spans, strict=True):
            columns.append(view.to_dense() if is_raw else view.dot(basis))
            columns += [] if span is None else [span.compute_coordinates(view)]
        return np.hstack(columns)

    def get_score_basis(self) -> Annotated[np.ndarray, "columns views*rank"]:
        """The matrix that maps this term's columns to every view's scores."""
        rank, widths = self.basis[0].shape[1], self._get_widths()
        parts = zip(self.basis, self.is_raw, widths, strict=True)
        return block_diag(*(basis if is_raw else np.eye(width, rank) for basis, is_raw, width in parts))

    def get_scale_indices(self, column_count: int) -> np.ndarray:
        indices = []
        for view, (is_raw, width) in enumerate(zip(self.is_raw, self._get_widths(), strict=True)):
            has_ridge = self.has_ridge & (is_raw | (np.arange(width) >= self.basis[view].shape[1]))
            indices.append(np.where(has_ridge, self._get_ridge_index(view), -1))
        return np.concatenate(indices)

    def compute_prior_columns(self, design: Design) -> Iterator[PriorColumns]:
        """The ridge term outside the labelled rows' span, through a sketch, which keeps it linear in x."""
        for index, (view, span) in enumerate(zip(design.views, self.spans, strict=True)):
            if span is not None and (view.present.any() or view.values.size):
                sketched = _sketch_rows(view, index)
                sketched -= span.compute_coordinates(view) @ (span.whitening.T @ _sketch_rows(span.anchors, index))
                yield PriorColumns(
                    self._get_ridge_index(index), sketched, index * SKETCH_WIDTH + np.arange(SKETCH_WIDTH)
                )

    def _get_ridge_index(self, view: int) -> int:
        return len(self.scales) - len(self.basis) + view

    def _get_widths(self) -> list[int]:
        parts = zip(self.basis, self.is_raw, self.spans, strict=True)
        return [
            len(basis) if is_raw else basis.shape[1] + (0 if span is None else span.whitening.shape[1])
            for basis, is_raw, span in parts
        ]


def _sketch_rows(view: ScaledView, seed: int) -> np.ndarray:
    sketch = build_sketch(len(view.offset), seed)
    return to_dense(view.values @ sketch) - np.outer(view.present, view.offset @ sketch)
