"""The links of format 1's classifiers. They predict, and are never fitted."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.special import log_ndtr

from bayes_m2tv.model.arrays import Array
from bayes_m2tv.model.likelihoods.binary import Binary
from bayes_m2tv.model.likelihoods.likelihood import Labels, Latent
from bayes_m2tv.model.likelihoods.multinomial import Multinomial

# The point prediction counts this fraction of one draw at equal class probabilities.
_PSEUDO_DRAW_COUNT = 0.2


@dataclass(frozen=True)
class SmoothedBinary(Binary):
    def compute_prediction(self, latent: Latent) -> np.ndarray:
        return _compute_smoothed_mean(self.compute_mean(latent), 2)


@dataclass(frozen=True)
class OneVsRest(Multinomial):
    """P(y = k) ∝ Φ(η_k), where each η_k is a separate probit of class k against the rest."""

    family: ClassVar[str] = "one_vs_rest"
    default_amplitudes: ClassVar[tuple[float, float]] = (3.0, 6.0)
    error_variance: ClassVar[float] = 1.0

    def compute_log_density(self, labels: Labels, eta: Array, noise: Array, parameters: Array) -> Array:
        return super().compute_log_density(labels, log_ndtr(eta), noise, parameters)

    def compute_mean(self, latent: Latent) -> np.ndarray:
        return super().compute_mean(latent._replace(eta=log_ndtr(latent.eta)))

    def compute_prediction(self, latent: Latent) -> np.ndarray:
        return _compute_smoothed_mean(self.compute_mean(latent), self.class_count)


def _compute_smoothed_mean(probabilities: np.ndarray, class_count: int) -> np.ndarray:
    return (probabilities.sum(-1) + _PSEUDO_DRAW_COUNT / class_count) / (probabilities.shape[-1] + _PSEUDO_DRAW_COUNT)
