"""The common intercept b_0 and the tasks' intercepts b_t."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from bayes_m2tv.features.features import Design
from bayes_m2tv.model.terms.term import Scale, Term, TermContext

# One coefficient says little about its scale, so the prior keeps that scale away from 0.
_COMMON_POWER = 3.0


@dataclass(frozen=True)
class Intercept(Term):
    kind: ClassVar[str] = "intercept"

    @classmethod
    def build_terms(cls, context: TermContext) -> Iterator[Self]:
        prior, unit = context.prior, context.unit
        yield cls(
            "intercept", context.choose_sharing("common"), (Scale("intercept", prior.intercept * unit, _COMMON_POWER),)
        )
        if not context.is_aligned:
            yield cls("task intercept", "own", (Scale("task intercept", prior.task_intercept * unit),))

    def compute_columns(self, design: Design) -> np.ndarray:
        return design.own[:, :1] if self.sharing == "own" else design.common
