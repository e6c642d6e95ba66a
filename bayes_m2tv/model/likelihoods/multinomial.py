"""Unordered classes: P(y = k) = softmax(η)_k. The classes' coefficients share their hyperparameters."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from scipy.special import softmax

from bayes_m2tv.features.family_selection import FamilyChoice
from bayes_m2tv.model.arrays import Array, get_namespace
from bayes_m2tv.model.likelihoods.likelihood import Labels, Latent, Likelihood, Outcomes, Variates, draw_classes


@dataclass(frozen=True)
class Multinomial(Likelihood):
    family: ClassVar[str] = "multinomial"
    is_categorical: ClassVar[bool] = True
    has_gain: ClassVar[bool] = True
    default_amplitudes: ClassVar[tuple[float, float]] = (6.0, 10.0)
    error_variance: ClassVar[float] = np.pi**2 / 6
    """Of the Gumbel errors that, added to η, make the largest sum a draw from the softmax."""

    class_count: int

    @classmethod
    def from_outcomes(cls, outcomes: Outcomes, choice: FamilyChoice | None, class_count: int) -> Self:
        return cls(class_count)

    @property
    def output_count(self) -> int:
        return self.class_count

    def guess_eta(self, labels: Labels) -> np.ndarray:
        return 2.0 * (np.asarray(labels.value) == np.arange(self.class_count)[:, None]) - 1

    def compute_log_density(self, labels: Labels, eta: Array, noise: Array, parameters: Array) -> Array:
        xp = get_namespace(eta)
        is_class = labels.value == np.arange(self.class_count).reshape(-1, *(1,) * (eta.ndim - 1))
        shifted = eta - eta.max(0)
        return labels.weight * ((is_class * shifted).sum(0) - xp.log(xp.exp(shifted).sum(0)))

    def compute_mean(self, latent: Latent) -> np.ndarray:
        return softmax(latent.eta, 0).swapaxes(0, 1)

    def draw_outcomes(self, latent: Latent, variates: Variates) -> np.ndarray:
        return draw_classes(self.compute_mean(latent), variates)
