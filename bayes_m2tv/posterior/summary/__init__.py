"""A fit in plain words, for a reader who did not fit the model. Every name comes from the schema."""

from bayes_m2tv.data.schema import Schema
from bayes_m2tv.posterior.convergence import MAX_REPORTED_CLASSES, diagnose_reported, estimate_reported_ratio
from bayes_m2tv.posterior.estimands.population import rebuild_labelled_dataset
from bayes_m2tv.posterior.findings import build_findings
from bayes_m2tv.posterior.fit_check import check_label_sample
from bayes_m2tv.posterior.posterior import Fit
from bayes_m2tv.posterior.predictor import Predictor
from bayes_m2tv.posterior.summary.estimates import describe_effects, describe_task_means
from bayes_m2tv.posterior.summary.fitting import describe_convergence, describe_engine, describe_fit, describe_model
from bayes_m2tv.posterior.summary.priors import describe_prior_shifts, describe_view_dependence
from bayes_m2tv.posterior.summary.relations import describe_relations
from bayes_m2tv.posterior.summary.scores import describe_scores
from bayes_m2tv.posterior.summary.section import Section

__all__ = ["FEW_DRAWS", "build_summary", "describe_convergence"]

FEW_DRAWS = " [few effective draws]"


def build_summary(fit: Fit, schema: Schema, converged: bool, requested_inference: str) -> str:
    """`requested_inference` is the estimator's `inference` option."""
    sections = _build_sections(fit, schema, converged, requested_inference)
    return "\n\n".join("\n  ".join([section.title, *section.lines]) for section in sections)


def _build_sections(fit: Fit, schema: Schema, converged: bool, requested_inference: str) -> list[Section]:
    """In reading order. A title ends in `FEW_DRAWS` if a figure under it misses the targets for R-hat and ESS."""
    findings = build_findings(fit, MAX_REPORTED_CLASSES)
    diagnostics = diagnose_reported(findings) if fit.approximation is None else {}
    failing_kinds = {kind for kind, each in diagnostics.items() if estimate_reported_ratio(each) > 1}
    check = check_label_sample(fit.posterior)
    predictor = Predictor(fit.posterior, rebuild_labelled_dataset(fit.model, schema))
    sections = [
        describe_model(fit, schema),
        Section(
            "Convergence",
            [describe_convergence(fit, converged, findings, diagnostics), describe_engine(fit, requested_inference)],
        ),
        describe_fit(check.misfits, schema),
        describe_scores(fit.model, schema, check.overall),
        describe_effects(findings, predictor, schema),
        describe_task_means(predictor, schema),
        *describe_relations(findings, schema),
        describe_view_dependence(findings, schema),
        describe_prior_shifts(findings[0].predictor.posterior, schema),
    ]
    return [
        section._replace(title=section.title + FEW_DRAWS) if failing_kinds.intersection(section.kinds) else section
        for section in sections
        if section.lines
    ]
