"""Two classes, by a probit: y = 1[η + ε > 0]."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from scipy.special import ndtr

from bayes_m2tv.features.family_selection import FamilyChoice
from bayes_m2tv.model.arrays import Array, compute_log_normal_cdf
from bayes_m2tv.model.likelihoods.likelihood import Labels, Latent, Likelihood, Outcomes, Variates


@dataclass(frozen=True)
class Binary(Likelihood):
    family: ClassVar[str] = "binary"
    is_categorical: ClassVar[bool] = True
    has_gain: ClassVar[bool] = True
    default_amplitudes: ClassVar[tuple[float, float]] = (3.0, 6.0)

    @classmethod
    def from_outcomes(cls, outcomes: Outcomes, choice: FamilyChoice | None, class_count: int) -> Self:
        return cls()

    @property
    def supports_correlated_errors(self) -> bool:
        return True

    def encode(self, outcomes: Outcomes) -> Labels:
        """A class is a latent that is censored at 0."""
        zeros = np.zeros(len(outcomes.y))
        return Labels(zeros, outcomes.weight, zeros, 2.0 * outcomes.y - 1)

    def guess_eta(self, labels: Labels) -> np.ndarray:
        return np.asarray(labels.censoring)[None]

    def compute_log_density(self, labels: Labels, eta: Array, noise: Array, parameters: Array) -> Array:
        return labels.weight * compute_log_normal_cdf(labels.censoring * eta[0] / noise)

    def compute_mean(self, latent: Latent) -> np.ndarray:
        return ndtr(latent.eta[0] / latent.noise)

    def draw_outcomes(self, latent: Latent, variates: Variates) -> np.ndarray:
        return (latent.eta[0] + latent.noise * variates.draw_normal() > 0).astype(int)
