"""Heavy-tailed errors: z ~ Student-t(ν, η, s_t), with ν = 1 + exp(parameter)."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from bayes_m2tv.model.arrays import Array, get_namespace, get_special_functions
from bayes_m2tv.model.likelihoods.gaussian import Gaussian
from bayes_m2tv.model.likelihoods.likelihood import Labels, Latent, Outcomes, Variates

_LOG_EXCESS_FREEDOM_PRIOR = (1.5, 1.0)
_MAX_GUESS = 4.0


@dataclass(frozen=True)
class Student(Gaussian):
    family: ClassVar[str] = "student"

    @property
    def is_gaussian(self) -> bool:
        return False

    def get_parameter_prior(self) -> np.ndarray:
        return np.array(_LOG_EXCESS_FREEDOM_PRIOR)[:, None]

    def encode(self, outcomes: Outcomes) -> Labels:
        return super().encode(outcomes)._replace(censoring=np.zeros(len(outcomes.y)))

    def guess_eta(self, labels: Labels) -> np.ndarray:
        return super().guess_eta(labels).clip(-_MAX_GUESS, _MAX_GUESS)

    def compute_log_density(self, labels: Labels, eta: Array, noise: Array, parameters: Array) -> Array:
        xp, gammaln = get_namespace(eta, noise, parameters), get_special_functions(parameters).gammaln
        freedom = 1 + xp.exp(parameters[0])
        precision = labels.weight / (noise**2 * freedom)
        constant = gammaln((freedom + 1) / 2) - gammaln(freedom / 2) + xp.log(precision / np.pi) / 2
        return constant - (freedom + 1) / 2 * xp.log1p(precision * (labels.value - eta[0]) ** 2)

    def compute_mean(self, latent: Latent) -> np.ndarray:
        return self.decode(latent.eta[0], latent.task)

    def draw_outcomes(self, latent: Latent, variates: Variates) -> np.ndarray:
        errors = variates.draw_normal() / np.sqrt(variates.draw_gamma((1 + np.exp(latent.parameters[0])) / 2))
        return self.decode(latent.eta[0] + latent.noise * errors, latent.task)
