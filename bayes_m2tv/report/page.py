"""Gathering the report's contents, and writing the page."""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted
lazy from jinja2 import Environment, PackageLoader, StrictUndefined

from bayes_m2tv.data.files.writing import FilePath, atomic_write, check_writable
from bayes_m2tv.estimators.bayesian import M2TVEstimator
from bayes_m2tv.posterior.baselines.comparison import compare_baselines
from bayes_m2tv.posterior.baselines.ridge import FOLD_COUNT
from bayes_m2tv.posterior.findings import build_findings
from bayes_m2tv.posterior.formatting import format_name
from bayes_m2tv.posterior.quantities import count_labels
from bayes_m2tv.posterior.summary.fitting import describe_convergence, describe_engine, describe_model
from bayes_m2tv.posterior.summary.priors import describe_prior_shifts, describe_view_dependence
from bayes_m2tv.posterior.summary.relations import describe_relations
from bayes_m2tv.posterior.summary.scores import format_scores
from bayes_m2tv.posterior.summary.section import get_outcome_name, get_task_noun, name_tasks
from bayes_m2tv.report.forests import MAX_PARTS, build_effect_forests, build_group_forests
from bayes_m2tv.report.pictures import draw_pictures
from bayes_m2tv.report.redaction import MIN_UNITS, find_reportable_tasks, redact_model


def write_report(model: object, path: FilePath, *, include_rows: bool = False) -> None:
    """Write one self-contained HTML file: the model, its convergence and fit, held-out scores, and its estimates.

    By default the page holds no row's values or ids: it omits the levels of group columns, and tasks, levels and words
    that describe fewer than 5 rows or subjects. With `include_rows` it has all of these and plots individual outcomes,
    and the file is readable by its owner alone.
    """
    if not isinstance(model, M2TVEstimator):
        raise ValueError(f"write_report needs an M2TVClassifier or M2TVRegressor; got {type(model).__name__}.")
    check_is_fitted(model)
    check_writable(path)
    templates = Environment(loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined)
    templates.filters |= {"name": format_name}
    page = templates.get_template("page.html").render(
        _build_context(model if include_rows else redact_model(model), include_rows)
    )
    with atomic_write(path, private=include_rows) as file:
        file.write(page.encode(errors="replace"))


def _build_context(model: M2TVEstimator, include_rows: bool) -> dict[str, Any]:
    schema, fit, checks = model.schema_, model.fit_, model.check_fit()
    findings, is_reportable = build_findings(fit, MAX_PARTS), find_reportable_tasks(model) | include_rows
    checks["misfit"] = [name_tasks(text, schema) for text in checks["misfit"]]
    overall = checks.iloc[-1].to_dict()
    misfits = checks["misfit"].iloc[:-1] if len(schema.task_names) > 1 else {}
    reportable = {name for name, flag in zip(schema.task_names, is_reportable, strict=True) if flag}
    columns = list(model.describe_features().itertuples())
    return {
        "schema": schema,
        "outcome": f"{len(schema.outcome_names):,} outcomes" if schema.several_outcomes else get_outcome_name(schema),
        "noun": get_task_noun(schema),
        "include_rows": include_rows,
        "min_units": MIN_UNITS,
        "max_parts": MAX_PARTS,
        "fold_count": FOLD_COUNT,
        "label_count": len(fit.labelled_rows),
        "unlabelled_task_count": np.count_nonzero(count_labels(fit.model) == 0),
        "hidden_task_count": np.count_nonzero(~is_reportable & (count_labels(fit.model) > 0)),
        "description": describe_model(fit, schema).lines,
        "converged": model.converged_,
        "interrupted": model.interrupted_,
        "sampled": model.inference_ == "gibbs",
        "convergence": describe_convergence(fit, model.converged_, findings),
        "engine": describe_engine(fit, model.inference),
        "check": overall,
        "task_misfits": [(name, text) for name, text in misfits.items() if text and name in reportable],
        "scores": format_scores(compare_baselines(fit.model, schema, overall), schema),
        "effects": build_effect_forests(model, include_rows),
        "groups": build_group_forests(model, include_rows),
        "variance": None if schema.several_outcomes else model.decompose_variance(),
        "relations": [*describe_relations(findings, schema), describe_view_dependence(findings, schema)],
        "prior_shifts": describe_prior_shifts(findings[0].predictor.posterior, schema),
        "used": [column for column in columns if column.features],
        "left_out": [column for column in columns if not column.features],
        "pictures": draw_pictures(model, include_rows),
    }
