"""A row's memberships of its task's word clusters."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from bayes_m2tv.features.features import Design
from bayes_m2tv.model.terms.term import Scale, Term, TermContext


@dataclass(frozen=True)
class WordClusters(Term):
    kind: ClassVar[str] = "word_clusters"

    @classmethod
    def build_terms(cls, context: TermContext) -> Iterator[Self]:
        if context.features.clusters is not None:
            scale = Scale("word clusters", context.prior.clusters * context.amplitudes[1], context.powers[1])
            yield cls("word clusters", context.choose_sharing("own"), (scale,))

    def compute_columns(self, design: Design) -> np.ndarray:
        return design.own[:, 1:]
