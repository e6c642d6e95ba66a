"""The prior's constants."""

import math
from dataclasses import dataclass, fields

import numpy as np


@dataclass(frozen=True)
class Prior:
    """Constants of the prior. Features and a regression's outcome are standardised, so none has units.

    Every scale is that of a half-Student-t with 3 degrees of freedom, unless its entry says otherwise.
    """

    amplitude: float | None = None
    """a for numbers: the low-rank term's size. None is 3 for two classes, 6 for more unordered ones, and else 1."""
    word_amplitude: float | None = None
    """a for words. None is 6 for two classes, 10 for more unordered ones, and else 1."""
    mixed_kinds: tuple[float, float] = (0.5, 0.25)
    """Where numbers stand beside words, the density of each kind's scales near 0 goes as a^(this - 1).

    1 is the half-t₃. Smaller values keep its tail, and let a few labels switch off a kind that is of no use.
    """
    ridge: float | None = None
    """τ_v: the size of each view's ridge term. None is 0.2; to classify words it is labels / 1000, from 0.2 up to 2."""
    clusters: float = 2.5
    """The size of the term for clusters of words, as a multiple of `word_amplitude`."""
    task_intercept: float = 0.5
    """σ_b: the spread of the tasks' intercepts, as a multiple of the larger amplitude in use."""
    intercept: float = 1.0
    """The size of the common intercept b_0, as a multiple of the larger amplitude in use."""
    noise: float = 1.0
    """s: the typical error, in families that have one."""
    noise_spread: float = 0.065
    """ω, the spread of log s_t between tasks, has a median of about 3.8 times this, and is seldom under twice it."""
    decay: tuple[float, float] = (0.25, 0.35)
    """The mean and standard deviation of the normal prior on κ, the rate at which later basis vectors shrink."""
    coupling: float = 15.0
    """The median of σ²/T for K, which is this times a BetaPrime(1, 1) variable. Larger ties the tasks closer."""
    concentration_rate: float = 1.0
    """α_0: the rate of the Gamma(1, α_0) prior on the matrix DP's concentration."""
    spike: tuple[float, float] = (1.0, 2.0)
    """The Beta prior on π, the probability that an atom is 0."""
    atom_freedom: float = 15.0
    """ν - r for the inverse-Wishart atoms, whose mean is the identity. Large values freeze the atoms."""
    group: float = 0.3
    """The spread of the effects of a group column's levels, as a multiple of the larger amplitude in use."""
    smooth: float = 0.5
    """The size of the smooth term, as a multiple of `amplitude`."""
    missing: float = 0.1
    """The size of the effect of a value's being missing, as a multiple of `amplitude`."""

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            bounded = self.decay[1:] if field.name == "decay" else value
            numbers = () if bounded is None else np.ravel(bounded)
            if not all(math.isfinite(number) and number > 0 for number in numbers):
                raise ValueError(f"Prior.{field.name} must be positive and finite; got {value!r}.")
        if self.atom_freedom <= 1:
            raise ValueError(f"Prior.atom_freedom must exceed 1 for atoms to have a mean; got {self.atom_freedom!r}.")
