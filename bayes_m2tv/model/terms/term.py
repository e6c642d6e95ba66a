"""The interface of a term: some columns, whose coefficients are Gaussian given the term's scales."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated, ClassVar, Literal, NamedTuple, Self

import numpy as np
from scipy import sparse

from bayes_m2tv.data.dataset import Matrix
from bayes_m2tv.features.features import Design, Features
from bayes_m2tv.model.prior import Prior

type Sharing = Literal["kernel", "own", "common"]
"""A coefficient's covariance between tasks: K, the identity, or one value for all tasks."""
type RidgeForm = Literal["kernel", "pooled", "sparse"]

SKETCH_WIDTH = 64


class Scale(NamedTuple):
    """A standard deviation with the prior (a / prior)² / 3 ~ BetaPrime(power / 2, 3 / 2)."""

    name: str
    prior: float
    power: float = 1.0


class PriorColumns(NamedTuple):
    """Columns on which no label bears. Their coefficients are drawn from the prior at prediction."""

    scale_index: int
    values: Annotated[Matrix, "rows columns"]
    keys: Annotated[np.ndarray, "columns"]
    """Equal keys get equal draws, so that predictions are joint over batches of rows."""


class TermContext(NamedTuple):
    """What the terms are built from. `design` has the labelled rows."""

    features: Features
    design: Design
    task_count: int
    prior: Prior
    amplitudes: tuple[float, float]
    """The prior scales of a for numbers and for words."""
    ridge_scale: float
    ridge_form: RidgeForm
    is_aligned: bool
    """Whether the tasks are outcomes of the same subjects, in which case K links every coefficient."""
    group_names: tuple[str | None, ...]
    """For each of `design.groups`; None for one that has no effect of its own."""
    smooth_targets: Annotated[np.ndarray, "labels outputs"] | None
    """Rough values of η, against which the smooth term is screened. None leaves the term out."""
    has_link: bool
    """Whether `smooth_targets` are only a monotone function of η on average."""
    get_pilot_columns: Callable[[], Annotated[np.ndarray, "labels columns"]]

    @property
    def powers(self) -> tuple[float, float]:
        """`Scale.power` for numbers and for words."""
        return self.prior.mixed_kinds if len(set(self.features.block)) > 1 else (1.0, 1.0)

    @property
    def unit(self) -> float:
        """The larger amplitude in use."""
        return max(self.amplitudes[kind] for kind in set(self.features.block))

    def choose_sharing(self, preferred: Sharing) -> Sharing:
        return "kernel" if self.is_aligned else preferred


@dataclass(frozen=True)
class Term(ABC):
    """x_i' b_{t_i}. Its fields are arrays or plain constants, which are saved as they are."""

    kind: ClassVar[str]
    is_linear_in_views: ClassVar[bool] = False

    name: str
    sharing: Sharing
    scales: tuple[Scale, ...]

    @classmethod
    @abstractmethod
    def build_terms(cls, context: TermContext) -> Iterator[Self]:
        """The terms of this kind that the data call for."""

    @abstractmethod
    def compute_columns(self, design: Design) -> Annotated[Matrix, "rows columns"]:
        """Sparse columns must be "common", and may be too many for a solver."""

    def get_scale_indices(self, column_count: int) -> Annotated[np.ndarray, "columns"]:
        """Each column's index in `scales`, or -1 if it has no variance but Ψ's."""
        return np.zeros(column_count, int)

    def compute_prior_columns(self, design: Design) -> Iterator[PriorColumns]:
        return iter(())


@lru_cache(256)
def build_sketch(width: int, seed: int) -> Annotated[sparse.csr_array, "width sketch_width"]:
    """A random S with E[S S'] = I, so that S g is linear noise of unit variance. `RandomState`'s stream is frozen."""
    if width <= SKETCH_WIDTH:
        return sparse.eye_array(width, SKETCH_WIDTH, format="csr")
    rng = np.random.RandomState(seed)
    entries = (rng.choice([-1.0, 1.0], width), rng.randint(SKETCH_WIDTH, size=width), np.arange(width + 1))
    return sparse.csr_array(entries, shape=(width, SKETCH_WIDTH))
