"""Ridge regression under any likelihood: b minimises α‖b‖² / 2 - Σ log p(y | Xb), and cross-validation picks α.

scikit-learn has no such estimator for censored, ordinal, Student or negative binomial outcomes.
"""

from typing import Annotated, NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

from bayes_m2tv.data.dataset import Matrix
from bayes_m2tv.inference.blas import limit_blas_threads
from bayes_m2tv.model.likelihoods.likelihood import Labels, Likelihood, Outcomes

FOLD_COUNT = 5
_PENALTIES = np.logspace(4, -3, 15)
# The search over `_PENALTIES` ends once the loss of a label exceeds the best by this many nats.
_MAX_EXCESS_LOSS = 0.02
_INTERCEPT_PENALTY = 0.1
_LOG_NOISE_PRIOR = (0.0, 3.0)
_MAX_LOG_DISPERSION = 10.0
_DIFFERENCE_STEP = 1e-6
_SOLVER_OPTIONS = {"maxiter": 100, "ftol": 1e-6}


class Dispersion(NamedTuple):
    """The arguments of `Likelihood.compute_log_density` beside η."""

    noise: np.ndarray
    parameters: Annotated[np.ndarray, "likelihood_parameters"]


class TunedRidge(NamedTuple):
    loss: float
    """The cross-validated negative log-likelihood of a label."""
    eta: Annotated[np.ndarray, "outputs rows"]
    """Each row's η from the fit that held it out."""
    dispersion: Dispersion
    """Fitted to `eta`, so it includes the coefficients' error."""
    penalty: float
    fit_dispersion: Dispersion
    """What the coefficients were fitted with."""


@limit_blas_threads()
def tune_ridge(likelihood: Likelihood, design: Matrix, outcomes: Outcomes) -> TunedRidge:
    """Search from the largest penalty down, starting each fit from the one before."""
    labels, classes = likelihood.encode(outcomes), outcomes.y * likelihood.is_categorical
    fold = rank_within_strata(np.random.default_rng(0), classes, outcomes.task) % FOLD_COUNT
    masks = [fold == index for index in np.unique(fold)]
    coefficients: list[np.ndarray | None] = [None] * len(masks)
    dispersion, best = Dispersion(np.ones(()), likelihood.get_parameter_prior()[0]), None
    for penalty in _PENALTIES:
        eta, fit_dispersion = np.empty((likelihood.output_count, len(fold))), dispersion
        for index, held in enumerate(masks):
            training = Labels(*(field[~held] for field in labels))
            coefficients[index] = fitted = fit_ridge(
                likelihood, design[~held], training, penalty, dispersion, coefficients[index]
            )
            eta[:, held] = predict_eta(design[held], fitted)
        dispersion = _fit_dispersion(likelihood, labels, eta, dispersion)
        label_count = likelihood.get_frequencies(outcomes.weight).sum()
        loss = -float(likelihood.compute_log_density(labels, eta, *dispersion).sum() / label_count)
        if best is None or loss < best.loss:
            best = TunedRidge(loss, eta, dispersion, penalty, fit_dispersion)
        elif not loss < best.loss + _MAX_EXCESS_LOSS:
            break
    assert best is not None
    return best


def fit_ridge(
    likelihood: Likelihood,
    design: Matrix,
    labels: Labels,
    penalty: float,
    dispersion: Dispersion,
    start: np.ndarray | None = None,
) -> Annotated[np.ndarray, "1+columns outputs"]:
    """The intercept and the coefficients, by L-BFGS with a diagonal preconditioner."""
    penalties = np.r_[_INTERCEPT_PENALTY, np.full(design.shape[1], penalty)][:, None]
    curvature = np.r_[labels.weight.sum(), labels.weight @ design**2][:, None] / dispersion.noise**2
    scale, transposed = 1 / np.sqrt(curvature + penalties), design.T

    def compute_objective(position: np.ndarray) -> tuple[float, np.ndarray]:
        coefficients = position.reshape(len(scale), -1) * scale
        density, score = _differentiate_density(likelihood, labels, predict_eta(design, coefficients), dispersion)
        gradient = penalties * coefficients - np.vstack([score.sum(1), transposed @ score.T])
        return np.sum(penalties * coefficients**2) / 2 - density.sum(), (gradient * scale).ravel()

    position = np.zeros((len(scale), likelihood.output_count)) if start is None else start / scale
    result = minimize(compute_objective, position.ravel(), jac=True, method="L-BFGS-B", options=_SOLVER_OPTIONS)
    return result.x.reshape(position.shape) * scale


def predict_eta(design: Matrix, coefficients: np.ndarray) -> Annotated[np.ndarray, "outputs rows"]:
    return (coefficients[0] + design @ coefficients[1:]).T


def rank_within_strata(rng: np.random.Generator, *strata: np.ndarray) -> np.ndarray:
    """A random permutation in which each stratum is contiguous, so that `rank % folds` spreads every stratum evenly."""
    return np.argsort(np.lexsort((rng.random(len(strata[0])), *strata)))


def _differentiate_density(
    likelihood: Likelihood, labels: Labels, eta: np.ndarray, dispersion: Dispersion
) -> tuple[np.ndarray, np.ndarray]:
    """log p(y | η) and its derivative in η. Several outputs are the logits of a softmax."""
    density = np.asarray(likelihood.compute_log_density(labels, eta, *dispersion))
    if len(eta) > 1:
        return density, np.asarray(labels.weight) * ((labels.value == np.arange(len(eta))[:, None]) - softmax(eta, 0))
    step = _DIFFERENCE_STEP * dispersion.noise
    return density, np.asarray(likelihood.compute_log_density(labels, eta + step, *dispersion) - density)[None] / step


def _fit_dispersion(likelihood: Likelihood, labels: Labels, eta: np.ndarray, start: Dispersion) -> Dispersion:
    """The posterior mode given η. The position is log(noise), then the likelihood's parameters."""
    if not likelihood.has_noise and not len(start.parameters):
        return start
    mean, sd = np.column_stack([_LOG_NOISE_PRIOR, likelihood.get_parameter_prior()])

    def compute_objective(position: np.ndarray) -> float:
        density = likelihood.compute_log_density(labels, eta, np.exp(position[0]), position[1:])
        return (np.sum(((position - mean) / sd) ** 2) / 2 - density.sum()) / len(density)

    bounds = [(-_MAX_LOG_DISPERSION, _MAX_LOG_DISPERSION)] * len(mean)
    position = np.r_[np.log(start.noise), start.parameters]
    position = minimize(compute_objective, position, method="L-BFGS-B", bounds=bounds, options=_SOLVER_OPTIONS).x
    return Dispersion(np.exp(position[0]), position[1:])
