"""An effect for each level of a group column, or for each subject: u_l ~ N(0, a²)."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, ClassVar, Self

import numpy as np
from scipy import sparse

from bayes_m2tv.features.features import Design
from bayes_m2tv.model.terms.term import PriorColumns, Scale, Term, TermContext

UNNAMED_LEVEL_COUNT = 1024


@dataclass(frozen=True)
class Group(Term):
    kind: ClassVar[str] = "group"

    index: int
    """Into `Design.groups`."""
    levels: Annotated[np.ndarray, "columns"]
    """The sorted codes of the levels that have a label."""

    @classmethod
    def build_terms(cls, context: TermContext) -> Iterator[Self]:
        for index, (name, codes) in enumerate(zip(context.group_names, context.design.groups, strict=True)):
            if name is not None and codes.max() >= 0:
                scale = Scale(f"group {name}", context.prior.group * context.unit)
                yield cls(scale.name, "common", (scale,), index, np.unique(codes[codes >= 0]))

    def compute_columns(self, design: Design) -> sparse.csr_array:
        return _encode_levels(self._get_codes(design), self.levels)

    def compute_prior_columns(self, design: Design) -> Iterator[PriorColumns]:
        codes = self._get_codes(design)
        # A row without a level is a level of its own. Such rows share a few draws, which keeps the cost bounded.
        codes = np.where(codes < 0, -1 - np.arange(len(codes)) % UNNAMED_LEVEL_COUNT, codes)
        if len(new_levels := np.setdiff1d(codes, self.levels)):
            yield PriorColumns(0, _encode_levels(codes, new_levels), new_levels + UNNAMED_LEVEL_COUNT)

    def _get_codes(self, design: Design) -> np.ndarray:
        return design.groups[self.index] if self.index < len(design.groups) else np.full(len(design), -1)


def _encode_levels(codes: np.ndarray, levels: np.ndarray) -> sparse.csr_array:
    columns = np.searchsorted(levels, codes).clip(max=len(levels) - 1)
    rows = np.flatnonzero(levels[columns] == codes)
    return sparse.csr_array((np.ones(len(rows)), (rows, columns[rows])), shape=(len(codes), len(levels)))
