"""Gaussian errors: z = (y - centre_t) / scale_t ~ N(η, s_t²), with y clipped to the range that it can take."""

from dataclasses import dataclass, fields
from typing import Annotated, ClassVar, Self

import numpy as np
from scipy.special import ndtr

from bayes_m2tv.features.family_selection import FamilyChoice
from bayes_m2tv.model.arrays import Array, compute_log_normal_cdf, get_namespace
from bayes_m2tv.model.likelihoods.likelihood import Labels, Latent, Likelihood, Outcomes, Variates

LOG_SQRT_TWO_PI = float(np.log(2 * np.pi) / 2)


@dataclass(frozen=True)
class Gaussian(Likelihood):
    family: ClassVar[str] = "gaussian"
    has_noise: ClassVar[bool] = True

    centre: Annotated[np.ndarray, "tasks"]
    scale: Annotated[np.ndarray, "tasks"]
    lower: float
    upper: float
    is_censored_at_bounds: bool
    """Whether a label at `lower` or `upper` says only that z lies beyond it."""

    @classmethod
    def from_outcomes(cls, outcomes: Outcomes, choice: FamilyChoice | None, class_count: int) -> Self:
        return cls(**{field.name: getattr(choice, field.name) for field in fields(cls)})

    @property
    def is_gaussian(self) -> bool:
        return not self.is_censored_at_bounds

    def get_units(self, task: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's centre and scale. A new task has the means over the fitted tasks."""
        index = np.minimum(task, len(self.centre))
        return np.append(self.centre, self.centre.mean())[index], np.append(self.scale, self.scale.mean())[index]

    def transform(self, y: np.ndarray) -> np.ndarray:
        return y

    def inverse_transform(self, transformed: np.ndarray) -> np.ndarray:
        return transformed

    def encode(self, outcomes: Outcomes) -> Labels:
        y, (centre, scale) = outcomes.y, self.get_units(outcomes.task)
        at_bound = (1.0 * (y >= self.upper) - (y <= self.lower)) * self.is_censored_at_bounds
        censoring = np.where(outcomes.event > 0, at_bound, 1.0)
        return Labels((self.transform(y) - centre) / scale, outcomes.weight, np.zeros(len(y)), censoring)

    def compute_log_jacobian(self, outcomes: Outcomes) -> np.ndarray:
        return -np.log(self.get_units(outcomes.task)[1]) * (self.encode(outcomes).censoring == 0)

    def to_outcome_units(self, eta: np.ndarray, task: np.ndarray) -> np.ndarray:
        centre, scale = self.get_units(task)
        return centre[:, None] + scale[:, None] * eta

    def guess_eta(self, labels: Labels) -> np.ndarray:
        return np.asarray(labels.value)[None]

    def compute_log_density(self, labels: Labels, eta: Array, noise: Array, parameters: Array) -> Array:
        xp = get_namespace(eta, noise)
        inverse_sd = xp.sqrt(labels.weight) / noise
        residual = (eta[0] - labels.value) * inverse_sd
        density = xp.log(inverse_sd) - residual**2 / 2 - LOG_SQRT_TWO_PI
        if self.is_gaussian:
            return density
        tail = compute_log_normal_cdf(labels.censoring * residual)
        return xp.where(labels.censoring == 0, density, tail)

    def compute_mean(self, latent: Latent) -> np.ndarray:
        """The mean of a normal variable that is clipped to [lower, upper]."""
        location = mean = self.to_outcome_units(latent.eta[0], latent.task)
        for side, bound in ((1, self.lower), (-1, self.upper)):
            if np.isfinite(bound):
                sd = self.get_units(latent.task)[1][:, None] * latent.noise
                excess = side * (bound - location) / sd
                mean = mean + side * sd * (excess * ndtr(excess) + np.exp(-(excess**2) / 2 - LOG_SQRT_TWO_PI))
        return mean.clip(self.lower, self.upper)

    def draw_outcomes(self, latent: Latent, variates: Variates) -> np.ndarray:
        return self.decode(latent.eta[0] + latent.noise * variates.draw_normal(), latent.task)

    def decode(self, z: Annotated[np.ndarray, "rows draws"], task: np.ndarray) -> np.ndarray:
        """The outcome, in the user's units, of each value of z."""
        return self.inverse_transform(self.to_outcome_units(z, task)).clip(self.lower, self.upper)
