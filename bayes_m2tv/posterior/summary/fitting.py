"""What was fitted to what, whether it converged, and whether it fits."""

from collections.abc import Sequence

import numpy as np

from bayes_m2tv.data.schema import Schema
from bayes_m2tv.inference.diagnostics import Diagnostics
from bayes_m2tv.model.terms import Group, Missingness, Smooth, WordClusters
from bayes_m2tv.posterior import convergence
from bayes_m2tv.posterior.findings import Findings, build_findings
from bayes_m2tv.posterior.formatting import format_count, format_name
from bayes_m2tv.posterior.posterior import Approximation, Fit
from bayes_m2tv.posterior.summary.section import LEVEL, Section, get_outcome_name, get_task_noun, join_names, name_tasks
from bayes_m2tv.posterior.term_roles import get_group_name

_TERM_DESCRIPTIONS = {
    WordClusters.kind: "clusters of words",
    Missingness.kind: "an effect of a value's being missing",
    Smooth.kind: "curves and interactions",
}
_KIND_DESCRIPTIONS = {
    "mean_slope": "the overall effects",
    "task_mean": "the means",
    "task_correlation": "the correlations of effects",
    "view_importance": "the views' shares",
    "view_consistency": "the correlations of views",
    "spike": "the dependence of views",
    "sigma2": "σ²",
    "alpha": "α",
    "pi": "π",
}


def describe_model(fit: Fit, schema: Schema) -> Section:
    model, noun = fit.model, get_task_noun(schema)
    outcome = join_names(schema.outcome_names) if schema.several_outcomes else get_outcome_name(schema)
    kind = "Classification" if schema.classes else "Regression"
    classes = f" into {join_names(schema.classes)}" if schema.classes else ""
    data = format_count(len(fit.labelled_rows), "label")
    terms = []
    if views := [view for view in schema.views if not view.placeholder]:
        data += f" and {format_count(sum(view.width for view in views), 'feature')}"
        data += f" in {len(views):,} views ({join_names([view.name for view in views])})" * (len(views) > 1)
        terms.append("a slope for each feature")
    if model.task_count > 1:
        pooling = "" if model.task_prior == "independent" else ", partly pooled"
        terms = [f"an intercept{' and slopes' * bool(views)} for each {noun} ({model.task_count:,} in all){pooling}"]
    for term in model.terms:
        if isinstance(term, Group):
            terms.append(
                f"an effect for each {format_name(get_group_name(term, schema))} ({len(term.levels):,} in all)"
            )
        elif term.kind in _TERM_DESCRIPTIONS:
            terms.append(_TERM_DESCRIPTIONS[term.kind])
    if model.error_subject is not None:
        terms.append("errors that are correlated within a subject")
    if schema.exposure_column is not None:
        terms.append(f"{format_name(schema.exposure_column)} as the exposure")
    lines = [
        f"{kind} of {outcome}{classes}, from {data}.",
        f"Family: {model.likelihood.family}. {fit.family_reason}",
        f"Terms: {'; '.join(terms or ['an intercept'])}.",
        f"Ranges in brackets are {LEVEL:.0%} credible intervals.",
    ]
    return Section("Model", lines)


def describe_convergence(
    fit: Fit, converged: bool, findings: Sequence[Findings] = (), reported: dict[str, Diagnostics] | None = None
) -> str:
    """Convergence in words, with the figures behind them. It is claimed only if `converged` and the figures agree.

    `findings`, and `reported` from `diagnose_reported`, are computed here unless they are given.
    """
    if fit.approximation is not None:
        return _describe_approximation(fit.approximation, converged)
    if fit.posterior.shape[0] == 1:
        return "Not converged: R-hat compares chains, and there is only one. Fit again with chains=2 or more."
    findings = findings or build_findings(fit, convergence.MAX_REPORTED_CLASSES)
    probes = convergence.diagnose_probes(fit, findings)
    if not np.isfinite(fit.posterior.draws["coefficients/intercept"]).all():
        return "Not converged: the sampler diverged to values that are not finite. Try another random_state."
    if np.isnan(probes.r_hat).all():
        return "Not converged: there are too few draws to judge. Call extend() for more."
    reported, problems = reported or convergence.diagnose_reported(findings), []
    if probes.estimate_draw_ratio(convergence.MAX_R_HAT, convergence.MIN_ESS) > 1:
        targets = f"{convergence.MAX_R_HAT} and {convergence.MIN_ESS}"
        problems.append(f"For the predictions, {_format_worst([probes])}; the targets are {targets}.")
    if failing := {kind: each for kind, each in reported.items() if convergence.estimate_reported_ratio(each) > 1}:
        names = ", ".join(_KIND_DESCRIPTIONS[kind] for kind in failing)
        targets = f"{convergence.MAX_REPORTED_R_HAT} and {convergence.MIN_REPORTED_ESS}"
        problems.append(f"For {names}, {_format_worst(list(failing.values()))}; the targets are {targets}.")
    if converged and not problems:
        return (
            f"Converged: the chains agree. For the predictions, {_format_worst([probes])}. "
            f"For the summary's figures, {_format_worst(list(reported.values()))}."
        )
    return " ".join(["Not converged, so intervals may be off.", *problems, "Call extend() for more draws."])


def describe_engine(fit: Fit, requested_inference: str) -> str:
    chain_count, draw_count = fit.posterior.shape
    if fit.inference == "gibbs":
        return f"Fitted by Gibbs sampling: {format_count(chain_count, 'chain')} of {format_count(draw_count, 'draw')}."
    if requested_inference == "variational":
        return "Fitted by variational inference, as asked."
    return "Fitted by variational inference, because Gibbs sampling would be too slow on data of this size."


def describe_fit(misfits: list[str], schema: Schema) -> Section:
    """Convergence says only that the posterior was computed well. This says whether the model suits the data."""
    lines = [name_tasks(sentence, schema) for sentence in misfits]
    lines = lines or ["Leave-one-out checks of the labels find no clear misfit."]
    return Section("Fit to the data", [*lines, "check_fit() has the figures."])


def _describe_approximation(approximation: Approximation, converged: bool) -> str:
    k, threshold = approximation.pareto_k, convergence.compute_pareto_k_threshold(approximation)
    elbo = "levelled off" if approximation.has_levelled_off else "had not levelled off"
    figures = f"the ELBO {elbo} after {approximation.steps:,} steps, and Pareto k " + (
        "is unknown"
        if np.isnan(k)
        else f"is {k:.2f}, {'within' if k <= threshold else 'above'} the limit of {threshold:.2f}"
    )
    if converged and approximation.has_levelled_off and k <= threshold:
        return f"Converged: {figures}. Intervals are approximate, and no R-hat was checked."
    advice = "Use inference='gibbs'." if approximation.has_levelled_off else "Raise warmup or max_time."
    return f"Not converged, so intervals may be off: {figures}. {advice}"


def _format_worst(parts: list[Diagnostics]) -> str:
    """Rounded away from the targets, so that a figure that misses one does not read as meeting it."""
    r_hat, bulk, tail = np.hstack(parts)
    max_r_hat, min_ess = np.ceil(1000 * np.nanmax(r_hat)) / 1000, np.floor(np.nanmin([bulk, tail]))
    return f"R-hat is at most {max_r_hat:.3f}, with at least {min_ess:,.0f} effective draws"
