"""Ordered classes, by a probit: y = k where c_k < η + s_t ε ≤ c_{k+1}."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Self

import numpy as np
from scipy.special import ndtr, ndtri

from bayes_m2tv.features.family_selection import FamilyChoice
from bayes_m2tv.model.arrays import Array, compute_log_normal_cdf, get_namespace
from bayes_m2tv.model.likelihoods.likelihood import Labels, Latent, Likelihood, Outcomes, Variates, draw_classes

_LOG_GAP_SD = 0.5
_PSEUDO_COUNT = 0.5
# Stands for an infinite cutpoint, whose gradient would be NaN.
_OUTER_CUTPOINT = 1e3


@dataclass(frozen=True)
class Ordinal(Likelihood):
    """The parameters multiply the gaps between cutpoints. Their mean and spread are fixed, which identifies η and s."""

    family: ClassVar[str] = "ordinal"
    is_categorical: ClassVar[bool] = True
    has_noise: ClassVar[bool] = True

    quantiles: Annotated[np.ndarray, "classes-1"]
    """The cutpoints of a standard normal variable with the labels' class frequencies."""

    @classmethod
    def from_outcomes(cls, outcomes: Outcomes, choice: FamilyChoice | None, class_count: int) -> Self:
        counts = np.bincount(outcomes.y.astype(int), outcomes.weight, class_count) + _PSEUDO_COUNT
        return cls(ndtri(counts.cumsum()[:-1] / counts.sum()))

    def get_parameter_prior(self) -> np.ndarray:
        return np.outer([0.0, _LOG_GAP_SD], np.ones(len(self.quantiles) - 1))

    def compute_cutpoints(self, parameters: Annotated[Array, "gaps *draws"]) -> Annotated[Array, "*draws classes+1"]:
        xp = get_namespace(parameters, self.quantiles)
        gaps = xp.exp(xp.moveaxis(parameters, 0, -1)) * xp.diff(self.quantiles)
        cutpoints = gaps @ np.triu(np.ones((len(parameters), len(parameters) + 1)), 1)
        weight = xp.exp(-(self.quantiles**2) / 2)
        weight = weight / weight.sum()
        mean = self.quantiles @ weight
        cutpoints = cutpoints - (cutpoints @ weight)[..., None]
        stretch = xp.sqrt((self.quantiles - mean) ** 2 @ weight / (cutpoints**2 @ weight))
        outer = xp.full((*gaps.shape[:-1], 1), _OUTER_CUTPOINT)
        return xp.concatenate([-outer, mean + cutpoints * stretch[..., None], outer], -1)

    def guess_eta(self, labels: Labels) -> np.ndarray:
        edges = np.r_[0.0, ndtr(self.quantiles), 1.0]
        return ndtri((edges[:-1] + edges[1:]) / 2)[labels.value.astype(int)][None]

    def compute_log_density(self, labels: Labels, eta: Array, noise: Array, parameters: Array) -> Array:
        xp = get_namespace(eta, noise, parameters)
        cutpoints = self.compute_cutpoints(parameters)
        is_class = labels.value[:, None] == np.arange(cutpoints.shape[-1] - 1)
        lower, upper = (
            ((is_class * edge).sum(-1) - eta[0]) / noise for edge in (cutpoints[..., :-1], cutpoints[..., 1:])
        )
        # The lower tail is the accurate one, so an interval in the upper tail is reflected.
        is_reflected = lower + upper > 0
        near, far = (
            compute_log_normal_cdf(xp.where(is_reflected, -lower, upper)),
            compute_log_normal_cdf(xp.where(is_reflected, -upper, lower)),
        )
        return labels.weight * (near + xp.log(-xp.expm1(far - near)))

    def compute_mean(self, latent: Latent) -> np.ndarray:
        cutpoints = self.compute_cutpoints(latent.parameters).T
        return np.diff(ndtr((cutpoints - latent.eta[0][:, None]) / latent.noise[:, None]), axis=1)

    def draw_outcomes(self, latent: Latent, variates: Variates) -> np.ndarray:
        return draw_classes(self.compute_mean(latent), variates)
