"""An engine that compiles nothing, for tests of the code around the engines."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from bayes_m2tv.estimators.preparation import prepare_fit
from bayes_m2tv.estimators.sampling import Outcome
from bayes_m2tv.posterior.prior_draws import draw_prior

NOISE = 0.5
HYPERPARAMETER_DRAWS = 4


def fit_pseudo_data(schema, dataset, options, start_time):
    """Replaces `fitting.fit_model`: draws at the prior's scales, given `guess_eta` with errors of sd NOISE."""
    fit = prepare_fit(schema, dataset, options)
    model, rng, shape = fit.model, np.random.default_rng(0), (options["chains"], options["draws"])
    indices = rng.integers(HYPERPARAMETER_DRAWS, size=shape)
    draws = {name: values[indices] for name, values in draw_prior(model, HYPERPARAMETER_DRAWS, 0, False).flat.items()}
    draws["scales"][:] = model.structure.scale_prior
    draws["noise"] = np.full_like(draws["noise"], NOISE if model.likelihood.has_noise else 1)
    draws["likelihood_parameters"][:] = model.likelihood.get_parameter_prior()[0]
    is_task, blocks = model.design.task[:, None, None] == np.arange(model.task_count)[:, None], []
    for term in model.terms:
        columns = sparse.csr_array(term.compute_columns(model.design)).toarray()[:, None]
        blocks.append(columns if term.sharing == "common" else columns * is_task)
    matrix, labels = (
        np.hstack([block.reshape(len(block), -1) for block in blocks]),
        model.likelihood.encode(model.outcomes),
    )
    weighted = matrix.T * labels.weight / NOISE**2
    sizes = [block[0].size for block in blocks]
    prior_sd = np.repeat([max(scale.prior for scale in term.scales) for term in model.terms], sizes)
    covariance = np.linalg.inv(weighted @ matrix + np.diag(prior_sd**-2.0))
    mean = model.likelihood.guess_eta(labels) @ weighted.T @ covariance
    coefficients = mean + rng.standard_normal((*shape, *mean.shape)) @ np.linalg.cholesky(covariance).T
    parts = np.split(coefficients, np.cumsum(sizes)[:-1], -1)
    for term, block, part in zip(model.terms, blocks, parts, strict=True):
        draws[f"coefficients/{term.name}"] = part.reshape(*part.shape[:3], *block.shape[1:])
    return Outcome(replace(fit, inference="gibbs", posterior=replace(fit.posterior, draws=draws)), False, "draws")
