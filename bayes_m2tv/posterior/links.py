"""The unit, slope and noise of η in each family. A family that needs more than the defaults registers here."""

from collections.abc import Callable
from functools import singledispatch
from typing import Annotated

import numpy as np

from bayes_m2tv.model.likelihoods import Count, Gaussian, Multinomial, Positive, Student, Survival
from bayes_m2tv.model.likelihoods.likelihood import Labels, Latent, Likelihood

type Broadcast = Annotated[np.ndarray, "rows|1 draws|1"]

_ETA_STEP = 1e-3


@singledispatch
def get_eta_units(likelihood: Likelihood, task: np.ndarray) -> Annotated[np.ndarray, "rows"]:
    """The slope of `likelihood.to_outcome_units` in each row's task."""
    return np.ones(len(task))


@get_eta_units.register
def _get_gaussian_units(likelihood: Gaussian, task: np.ndarray) -> np.ndarray:
    return likelihood.get_units(task)[1]


def has_identity_link(likelihood: Likelihood) -> bool:
    """Whether E[y | η] is affine in η. It is not if the outcome has a bound."""
    bounds = [getattr(likelihood, name, np.inf) for name in ("lower", "upper")]
    return _is_affine(likelihood) and bool(np.isinf(bounds).all())


def compute_link_slopes(likelihood: Likelihood, task: int, compute_latent: Callable[[], Latent]) -> Broadcast:
    """g'(η) in one task, where g maps η to the prediction, bounds aside, or for classes to itself.

    `compute_latent` gives the task's rows. It is called only where the slope is not constant.
    """
    if likelihood.is_categorical or _is_affine(likelihood):
        return get_eta_units(likelihood, np.array([task]))[:, None]
    latent = compute_latent()
    above, below = (
        _compute_point(likelihood, latent._replace(eta=latent.eta + step)) for step in (_ETA_STEP, -_ETA_STEP)
    )
    return (above - below) / (2 * _ETA_STEP)


@singledispatch
def compute_noise_variance(likelihood: Likelihood, latent: Latent) -> Broadcast:
    """The squared scale of each row's error, on the scale of η."""
    return latent.noise.astype(float) ** 2


@compute_noise_variance.register
def _compute_count_noise_variance(likelihood: Count, latent: Latent) -> Broadcast:
    """log(1 + 1/μ + 1/φ): that of the logarithm of a log-normal variable with the mean count's moments."""
    return np.log1p(1 / likelihood.compute_mean(latent).mean(0) + np.exp(-latent.parameters[:1]))


@compute_noise_variance.register
def _get_class_noise_variance(likelihood: Multinomial, latent: Latent) -> Broadcast:
    return np.full((1, 1), likelihood.error_variance)


@singledispatch
def compute_error_variance(likelihood: Likelihood, latent: Latent, labels: Labels) -> Broadcast:
    """The variance of each label's error, on the scale of η."""
    return compute_noise_variance(likelihood, latent)


@compute_error_variance.register
def _compute_student_error_variance(likelihood: Student, latent: Latent, labels: Labels) -> Broadcast:
    """The squared errors themselves, because the distribution's variance is infinite for ν ≤ 2."""
    return (np.asarray(labels.value)[:, None] - latent.eta[0]) ** 2


def _is_affine(likelihood: Likelihood) -> bool:
    return isinstance(likelihood, Gaussian) and not isinstance(likelihood, Positive)


def _compute_point(likelihood: Likelihood, latent: Latent) -> Annotated[np.ndarray, "rows draws"]:
    """Each draw's prediction: the mean, or the median survival time, which is the time at an error of 0."""
    if isinstance(likelihood, Survival):
        return likelihood.decode(latent.eta[0], latent.task)
    return likelihood.compute_mean(latent)
