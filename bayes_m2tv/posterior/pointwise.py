"""Each label's log likelihood in each draw, in a form for which importance sampling gives leave-one-out estimates.

A label with high leverage moves the coefficients too far for importance sampling. So the coefficients are integrated
out, and the values are log p(y_i | y_-i, hyperparameters). Where leverage is low they are log p(y_i | η_i).
"""

from typing import Annotated, NamedTuple

import numpy as np

from bayes_m2tv.inference.blas import limit_blas_threads
from bayes_m2tv.model.hyperparameters import Covariance
from bayes_m2tv.model.likelihoods.likelihood import Latent
from bayes_m2tv.model.matrix_dp import ViewCovariance
from bayes_m2tv.model.task_graph import TaskCovariance
from bayes_m2tv.posterior.linear_predictor import compute_output_etas
from bayes_m2tv.posterior.parameters import has_mixture
from bayes_m2tv.posterior.posterior import Posterior
from bayes_m2tv.posterior.predictor import build_linear_predictors
from bayes_m2tv.posterior.subjects import KnownRows, condition_on_subjects
lazy from bayes_m2tv.inference import leave_one_out
lazy from bayes_m2tv.inference.propagation import Marginals

BUDGET_SECONDS = 4.0
"""Of estimated time, for integrating the coefficients out."""
_MIN_INTEGRATED_DRAWS, _MAX_INTEGRATED_DRAWS = 4, 600
# Leverage is low if the log likelihood has a variance below this, over draws, for all but this share of the labels.
_MAX_PLAIN_VARIANCE, _MAX_HIGH_VARIANCE_SHARE = 0.2, 0.01
# A few labels can be separable, which makes that variance small although each of them has high leverage.
_MIN_PLAIN_LABELS = 500
_RIDGE_PENALTY = 3.0


class Pointwise(NamedTuple):
    """For some labels and draws: the distribution of each label's η, and the label's log density under it."""

    draw_indices: Annotated[np.ndarray, "draws"]
    latent: Latent
    """Its `eta` is the mean of η."""
    variance: Annotated[np.ndarray, "outputs rows draws"] | None
    """None where η is the posterior's draw, and nothing is integrated out."""
    log_density: Annotated[np.ndarray, "rows draws"]
    """Of the outcome in the user's units."""


def compute_pointwise(posterior: Posterior, rows: np.ndarray) -> Pointwise:
    """Given each draw of η, and the subject's other labels where errors are correlated. `rows` index the labels."""
    model, predictors = posterior.model, build_linear_predictors(posterior)

    def compute_eta(indices: np.ndarray) -> np.ndarray:
        design = model.design.take(indices)
        return compute_output_etas(predictors, design, model.terms)

    outcomes, parameters = model.outcomes.take(rows), posterior.flat["likelihood_parameters"].T
    noise = posterior.flat["noise"].T[outcomes.task]
    latent = Latent(compute_eta(rows), noise, parameters, outcomes.task, outcomes.exposure)
    if (subject := model.error_subject) is not None:
        known = np.flatnonzero(np.isin(subject, subject[rows]))
        labels = model.likelihood.encode(model.outcomes.take(known))
        known_rows = KnownRows(model.design.task[known], subject[known], labels, compute_eta(known))
        latent = condition_on_subjects(posterior, latent, subject[rows], known_rows)
    log_density = model.likelihood.compute_log_density(
        model.likelihood.encode(outcomes), latent.eta.mT, latent.noise.T, parameters[:, :, None]
    )
    log_density = np.asarray(log_density + model.likelihood.compute_log_jacobian(outcomes)).T
    return Pointwise(np.arange(posterior.draw_count), latent, None, log_density)


@limit_blas_threads()
def integrate_pointwise(
    posterior: Posterior,
    rows: np.ndarray,
    plain_log_density: Annotated[np.ndarray, "rows draws"],
    budget_seconds: float = BUDGET_SECONDS,
) -> Pointwise | None:
    """For evenly spaced draws, as many as the budget allows. None if `plain_log_density` serves, or has to."""
    model = posterior.model
    has_low_leverage = np.mean(plain_log_density.var(1) > _MAX_PLAIN_VARIANCE) <= _MAX_HIGH_VARIANCE_SHARE
    has_low_leverage &= len(model.design) >= _MIN_PLAIN_LABELS
    # The draws of a term that is held as moments are independent of the rest, so their variance is no guide.
    if (has_low_leverage and not posterior.moments) or not has_mixture(posterior):
        return None
    if (layout := leave_one_out.build_cavity_layout(model)) is None:
        return None
    count = budget_seconds / leave_one_out.estimate_cavity_seconds(model, layout)
    count = min(int(np.clip(count, _MIN_INTEGRATED_DRAWS, _MAX_INTEGRATED_DRAWS)), posterior.draw_count)
    indices = (2 * np.arange(count) + 1) * posterior.draw_count // (2 * count)
    order = np.argsort((_standardize_hyperparameters(posterior)[indices] ** 2).sum(1))
    outcomes, parameters = model.outcomes.take(rows), posterior.flat["likelihood_parameters"]
    labels, rng = model.likelihood.encode(outcomes), np.random.default_rng(posterior.seed)
    noise = _get_independent_noise(posterior)[indices].T[outcomes.task]
    mean, variance = np.empty((2, model.likelihood.output_count, *noise.shape))
    log_density = np.empty(noise.shape)
    draws = ((_build_covariance(posterior, index), parameters[index]) for index in indices[order])
    for column, marginals in zip(order, leave_one_out.compute_cavities(model, layout, draws), strict=True):
        chosen = Marginals._make(field[:, rows] for field in marginals)
        mean[..., column], variance[..., column] = chosen.cavity_mean, chosen.cavity_variance
        log_density[:, column] = leave_one_out.integrate_likelihood(
            model.likelihood, labels, chosen, noise[:, column], parameters[indices[column]], rng
        )
    latent = Latent(mean, noise, parameters[indices].T, outcomes.task, outcomes.exposure)
    return Pointwise(indices, latent, variance, log_density + model.likelihood.compute_log_jacobian(outcomes)[:, None])


def interpolate_log_density(posterior: Posterior, pointwise: Pointwise) -> Annotated[np.ndarray, "rows draws"]:
    """For every draw: the value at the nearest integrated draw, plus a linear correction for its hyperparameters."""
    features, indices, values = _standardize_hyperparameters(posterior), pointwise.draw_indices, pointwise.log_density
    nearest = np.searchsorted((indices[:-1] + indices[1:]) / 2, np.arange(posterior.draw_count))
    centred = features[indices] - features[indices].mean(0)
    slopes = np.linalg.solve(centred.T @ centred + _RIDGE_PENALTY * np.eye(centred.shape[1]), centred.T @ values.T)
    result = values[:, nearest] + slopes.T @ (features - features[indices[nearest]]).T
    likelihood = posterior.model.likelihood
    # A log probability is at most 0. Reflection keeps that bound without the ties that clipping would give.
    return -np.abs(result) if likelihood.is_categorical or likelihood.is_discrete else result


def _get_independent_noise(posterior: Posterior) -> Annotated[np.ndarray, "draws tasks"]:
    return posterior.flat["noise" if posterior.model.error_subject is None else "error_own"]


def _build_covariance(posterior: Posterior, index: int) -> Covariance:
    """The errors that a subject's rows share count as part of η, and the rest as noise."""
    draw = {name: values[index] for name, values in posterior.flat.items()}
    noise, views = _get_independent_noise(posterior)[index], posterior.compute_view_covariance(slice(index, index + 1))
    return Covariance(
        tasks=TaskCovariance(draw["task_own"], draw["task_shared"]),
        beta=np.full(len(noise), draw["beta"]),
        views=ViewCovariance(*(field[0] for field in views)),
        scales=np.append(draw["scales"], 0.0),
        noise=noise,
        errors=TaskCovariance(np.zeros_like(noise), draw["error_shared"]) if "error_shared" in draw else None,
    )


def _standardize_hyperparameters(posterior: Posterior) -> Annotated[np.ndarray, "draws features"]:
    flat = posterior.flat
    positive = np.hstack([flat[name] for name in ("scales", "noise_scales", "sigma2")])
    features = np.hstack([np.log(positive), flat["decay"], flat["likelihood_parameters"]])
    return (features - features.mean(0)) / np.where(features.std(0) > 0, features.std(0), 1.0)
