"""Draws from the prior, held as a `Posterior`, so that whatever reads a fit reads the prior too."""

from typing import Annotated

import numpy as np

from bayes_m2tv.data.dataset import Dataset
from bayes_m2tv.model.coefficients import draw_coefficients
from bayes_m2tv.model.hyperparameters import (
    Continuous,
    Mixture,
    compute_covariance,
    draw_continuous,
    draw_mixture,
    name_covariance,
    name_hyperparameters,
)
from bayes_m2tv.model.likelihoods.likelihood import Latent, Variates
from bayes_m2tv.model.model import Model
from bayes_m2tv.model.terms.term import Term
from bayes_m2tv.model.terms.views import Views
from bayes_m2tv.posterior.posterior import Posterior
from bayes_m2tv.posterior.predictor import build_linear_predictors, compute_latent

MAX_PRIOR_VALUES = 10**8
"""Of draws × coefficients, and of draws × rows."""


def draw_prior(model: Model, count: int, seed: int, with_coefficients: bool = True) -> Posterior:
    """One chain of `count` independent draws, with every array of `Posterior.draws` but the sampler's statistics."""
    rng, structure, terms = np.random.default_rng(seed), model.structure, []
    if with_coefficients:
        _check_size(count, count_coefficients(model), "coefficients")
        terms = [
            (
                term,
                term.get_scale_indices(_count_columns(model, term)),
                term.get_score_basis() if isinstance(term, Views) else None,
            )
            for term in model.terms
        ]
    continuous, mixture = draw_continuous(rng, structure, count), draw_mixture(rng, structure, count)
    draws = {name: np.asarray(values) for name, values in name_hyperparameters(continuous, mixture).items()}
    for index in range(count):
        covariance = compute_covariance(
            structure,
            Continuous(*(field[index] for field in continuous)),
            Mixture(*(field[index] for field in mixture)),
        )
        named = name_covariance(covariance)
        for term, indices, basis in terms:
            named[f"coefficients/{term.name}"] = np.asarray(
                draw_coefficients(model, term, indices, basis, covariance, lambda _, shape: rng.standard_normal(shape))
            )
        for name, values in named.items():
            if name not in draws:
                draws[name] = np.empty((count, *np.shape(values)))
            draws[name][index] = values
    return Posterior(model, {name: values[None] for name, values in draws.items()}, seed)


def count_coefficients(model: Model) -> int:
    """In one draw, over all terms, tasks and outputs."""
    sizes = (
        _count_columns(model, term) * (1 if term.sharing == "common" else model.task_count) for term in model.terms
    )
    return sum(sizes) * model.likelihood.output_count


def draw_prior_outcomes(prior: Posterior, dataset: Dataset) -> tuple[Latent, Annotated[np.ndarray, "rows draws"]]:
    """η and the outcome of every row, conditioned on no label. A class is its index."""
    model, rng = prior.model, np.random.default_rng([prior.seed, 1])
    _check_size(prior.draw_count, len(dataset.y) * model.likelihood.output_count, "linear predictors")
    design = model.features.build_design(dataset)
    latent = with_errors = compute_latent(build_linear_predictors(prior), design, dataset.exposure)
    if model.error_subject is not None and dataset.subject is not None:
        subjects, subject_index = np.unique(dataset.subject, return_inverse=True)
        errors = sum(
            loading[design.task] * rng.standard_normal((len(subjects), prior.draw_count))[subject_index]
            for loading in prior.flat["error_shared"].T
        )
        with_errors = latent._replace(eta=latent.eta + errors, noise=prior.flat["error_own"].T[design.task])
    return latent, model.likelihood.draw_outcomes(with_errors, Variates(rng, (len(design), prior.draw_count)))


def _count_columns(model: Model, term: Term) -> int:
    return term.compute_columns(model.design.take(slice(1))).shape[1]


def _check_size(draw_count: int, size: int, unit: str) -> None:
    if draw_count * size > MAX_PRIOR_VALUES:
        raise ValueError(
            f"{draw_count:,} prior draws of {size:,} {unit} exceed the limit of {MAX_PRIOR_VALUES:,} values. "
            "Lower draws, or pass fewer rows."
        )
