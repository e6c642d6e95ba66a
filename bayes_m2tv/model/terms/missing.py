"""An effect for each pattern of missing cells, because a value's being missing can inform."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, ClassVar, Self

import numpy as np

from bayes_m2tv.features.features import Design
from bayes_m2tv.model.terms.term import Scale, Term, TermContext

_MAX_INDICATORS = 16
# A pattern must be missing, and present, in this many labelled rows of one task, or it only names tasks.
_MIN_ROWS = 3


@dataclass(frozen=True)
class Missingness(Term):
    kind: ClassVar[str] = "missingness"

    cells: Annotated[np.ndarray, "columns 2"]
    """The view and column of each indicator."""
    centre: Annotated[np.ndarray, "columns"]

    @classmethod
    def build_terms(cls, context: TermContext) -> Iterator[Self]:
        design, counts = context.design, np.bincount(context.design.task, minlength=context.task_count)
        patterns: dict[bytes, tuple[int, tuple[int, int], float]] = {}
        for view, cells in enumerate(design.missing):
            for column in np.flatnonzero(cells.any(0)) if cells is not None else ():
                assert cells is not None
                missing = np.bincount(design.task, cells[:, column], context.task_count)
                if (support := int(np.minimum(missing, counts - missing).sum())) >= _MIN_ROWS:
                    patterns.setdefault(
                        cells[:, column].tobytes(), (support, (view, int(column)), cells[:, column].mean())
                    )
        if chosen := sorted(patterns.values(), key=lambda pattern: -pattern[0])[:_MAX_INDICATORS]:
            scale = Scale("missingness", context.prior.missing * context.amplitudes[0])
            _, indices, shares = zip(*chosen, strict=True)
            yield cls("missingness", context.choose_sharing("common"), (scale,), np.array(indices), np.array(shares))

    def compute_columns(self, design: Design) -> np.ndarray:
        columns = np.zeros((len(design), len(self.cells)))
        for index, (view, column) in enumerate(self.cells if design.missing else ()):
            if (cells := design.missing[view]) is not None:
                columns[:, index] = cells[:, column] - self.centre[index]
        return columns
