"""From format 1's records to the options, schema and fit of an estimator."""

from collections.abc import Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from bayes_m2tv.features.span import Span
from bayes_m2tv.model.likelihoods.gaussian import Gaussian
from bayes_m2tv.model.likelihoods.likelihood import Likelihood, Outcomes
from bayes_m2tv.model.model import Model
from bayes_m2tv.model.prior import Prior
from bayes_m2tv.model.task_graph import compute_kernel
from bayes_m2tv.model.terms.clusters import WordClusters
from bayes_m2tv.model.terms.intercepts import Intercept
from bayes_m2tv.model.terms.term import Scale
from bayes_m2tv.model.terms.views import Views
from bayes_m2tv.posterior.posterior import Approximation, Fit, Moments
from bayes_m2tv.serialization.archive import Archive
from bayes_m2tv.serialization.format_1.decoding import decode_tree
from bayes_m2tv.serialization.format_1.likelihoods import OneVsRest, SmoothedBinary
from bayes_m2tv.serialization.format_1.posterior import ConvertedPosterior, build_term_context

type Record = SimpleNamespace
"""A record of format 1, with its fields as attributes."""

# The model has no loadings, and the other two now parametrise different distributions.
_DROPPED_PRIOR_FIELDS = ("loadings", "decay", "noise_spread")
_DRAW_NAMES = {
    "task_own": "task_own",
    "task_shared": "task_shared",
    "decay": "decay",
    "log_density": "log_density",
    "acceptance": "acceptance_rate",
    "loadings": "loadings",
    "view_covariance": "view_covariance",
    "span_coefficients": "ridge/coefficients",
    "dual": "ridge/dual",
    "seed": "ridge/seed",
}


def convert_model(archive: Archive) -> dict[str, Any]:
    """The fields of a `SavedModel`."""
    tree = decode_tree(archive)
    options, fitted = tree["options"], tree["fitted"]
    return {
        "options": options | {"prior": options["prior"] and _convert_prior(options["prior"])},
        "schema": fitted["schema_"],
        "fit": _convert_fit(fitted["fit_"]),
        "converged": fitted["converged_"],
        "interrupted": fitted["interrupted_"],
    }


def _convert_prior(prior: Record) -> Prior:
    return Prior(**{name: value for name, value in vars(prior).items() if name not in _DROPPED_PRIOR_FIELDS})


def _convert_fit(fit: Record) -> Fit:
    """With more than two classes, `fit` has a training and a run for each class. Their seeds are consecutive."""
    training, model, is_variational = fit.trainings[0], _convert_model(fit), fit.inference == "variational"
    span = training.span
    posterior = ConvertedPosterior(
        model=model,
        draws=_join_outputs([_convert_draws(run.draws, fit.count, model) for run in fit.runs]),
        seed=int(fit.runs[0].seed),
        moments=_convert_moments([run.ridge for run in fit.runs]) if training.solver == "wide" else {},
        spans=() if span is None else tuple(map(Span, span.anchors, span.whitening, strict=True)),
        loading_prior=tuple(training.prior.loadings),
    )
    return Fit(
        inference=fit.inference,
        posterior=posterior,
        probes=fit.probes,
        probe_rows=fit.probe_rows,
        labelled_rows=fit.labelled_rows,
        family_reason="The model was fitted by a release that had only Gaussian errors and probits.",
        approximation=_convert_approximation(fit.runs) if is_variational else None,
    )


def _convert_model(fit: Record) -> Model:
    training, likelihood = fit.trainings[0], _convert_likelihood(fit)
    design, subject = training.design, training.subject
    if not training.probit:
        y = fit.centre[design.task] + fit.scale[design.task] * training.outcome
    elif likelihood.output_count == 1:
        y = 1.0 * (training.outcome > 0)
    else:
        y = np.argmax([output.outcome for output in fit.trainings], 0).astype(float)
    is_aligned = bool(training.solver == "kronecker" and likelihood.is_gaussian and subject.min() >= 0)
    model = Model(
        features=training.features,
        terms=(),
        likelihood=likelihood,
        graph=training.graph,
        prior=_convert_prior(training.prior),
        truncation=training.truncation,
        view_prior="matrix_dp",
        task_prior="graph",
        design=design,
        outcomes=Outcomes(y, design.task, *np.ones((3, len(y)))),
        error_subject=subject,
        is_aligned=is_aligned,
        has_free_kernels=is_aligned,
    )
    # Only the "blocks" solver stored a coefficient for each column. The others stored one for each score.
    context, view_count = build_term_context(model, False)._replace(is_aligned=False), len(design.views)
    scales = [
        Scale(("amplitude", "word amplitude")[kind], context.amplitudes[kind], context.powers[kind])
        for kind in np.unique(model.features.block)
    ]
    scales += [Scale(f"ridge {view}", context.ridge_scale) for view in range(view_count)]
    is_raw = (training.solver == "blocks",) * view_count
    views = Views("views", "kernel", tuple(scales), model.features.basis, is_raw, (None,) * view_count, True)
    return replace(model, terms=(views, *Intercept.build_terms(context), *WordClusters.build_terms(context)))


def _convert_likelihood(fit: Record) -> Likelihood:
    if not fit.trainings[0].probit:
        return Gaussian(fit.centre, fit.scale, -np.inf, np.inf, is_censored_at_bounds=False)
    return SmoothedBinary() if len(fit.trainings) == 1 else OneVsRest(len(fit.trainings))


def _convert_draws(record: Record, draw_count: int, model: Model) -> dict[str, np.ndarray]:
    """One output's draws. A run can hold more than the `draw_count` that were in use."""
    stored = {name: values[:, :draw_count] for name, values in vars(record).items() if values is not None}
    draws = {new_name: stored[name] for name, new_name in _DRAW_NAMES.items() if name in stored}

    own_width = model.features.own_width
    columns = {"task intercept": slice(1), "word clusters": slice(1, own_width)}
    columns |= {"intercept": slice(own_width, own_width + 1), "views": slice(own_width + 1, None)}
    for term in model.terms:
        tasks = slice(1 if term.sharing == "common" else None)
        draws[f"coefficients/{term.name}"] = stored["coefficients"][:, :, None, tasks, columns[term.name]]
        draws[f"prior_draws/{term.name}"] = stored["newcomer"][..., columns[term.name]]

    # The common intercept's standard deviation was a constant.
    intercept_scale = np.full_like(stored["own"][..., :1], model.terms[1].scales[0].prior)
    draws["scales"] = np.concatenate([stored["amplitude"], stored["ridge"], intercept_scale, stored["own"]], -1)
    draws["likelihood_parameters"] = intercept_scale[..., :0]

    sigma2_values, indices = np.unique(stored["coupling"].astype(float), return_inverse=True)
    betas = (compute_kernel(model.graph, sigma2)[1] for sigma2 in sigma2_values)
    beta_means = np.transpose([(beta.mean(), (1 / beta).mean()) for beta in betas])
    draws["beta"], draws["inverse_beta"] = beta_means[:, indices]
    draws["sigma2"] = sigma2_values[indices, None]

    noise = draws["noise"] = stored["noise"].astype(float)
    if "error_own" in stored:
        own, shared = stored["error_own"], stored["error_shared"]
        draws |= {"error_own": own * noise, "error_shared": shared * noise[..., None]}
        if model.likelihood.has_noise:
            draws["noise"] = noise * np.sqrt(own**2 + (shared**2).sum(-1))

    if "allocation" in stored:
        # A view that no task has was in no pair, and the last component was common to all views.
        is_stored = np.array([scaler.has.any() for scaler in model.features.scalers]).all()
        draws |= {"allocation": stored["allocation"][..., :-1].astype(int)} if is_stored else {}
        draws["is_spiked"] = stored["slab"] == 0
    return draws


def _join_outputs(outputs: Sequence[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    if len(outputs) == 1:
        return outputs[0]
    draws = {}
    for name, values in outputs[0].items():
        if name.startswith("coefficients/"):
            draws[name] = np.concatenate([output[name] for output in outputs], 2)
        elif name in ("noise", "likelihood_parameters"):
            draws[name] = values
        else:
            draws |= {f"outputs/{index}/{name}": output[name] for index, output in enumerate(outputs)}
    return draws


def _convert_moments(ridges: Sequence[Record]) -> dict[str, Moments]:
    return {
        f"ridge {view}": Moments(
            np.stack([ridge.mean[view].ravel() for ridge in ridges]),
            np.sqrt(np.stack([ridge.variance[view].ravel() for ridge in ridges]), dtype=float),
        )
        for view in range(len(ridges[0].mean))
    }


def _convert_approximation(runs: Sequence[Record]) -> Approximation:
    """The worst approximation over the classes. Format 1 did not store the log ratios."""
    run = max(runs, key=lambda run: (not run.converged, run.pareto_k))
    return Approximation(run.elbo, run.steps, run.converged, np.zeros(0), run.pareto_k)
