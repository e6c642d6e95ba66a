"""The variance over the labelled rows of each part of η, and of the noise, draw by draw."""

from collections import defaultdict
from dataclasses import replace
from typing import Annotated

import numpy as np
import pandas as pd

from bayes_m2tv.data.schema import Schema
from bayes_m2tv.features.features import Design
from bayes_m2tv.features.scaling import build_task_averager
from bayes_m2tv.posterior.estimands.tables import combine_levels
from bayes_m2tv.posterior.labelling import build_index
from bayes_m2tv.posterior.linear_predictor import build_view_design, compute_output_etas
from bayes_m2tv.posterior.links import compute_error_variance, get_eta_units
from bayes_m2tv.posterior.posterior import Fit, Posterior
from bayes_m2tv.posterior.predictor import build_linear_predictors, compute_latent
from bayes_m2tv.posterior.quantities import INTERVAL, compute_intervals
from bayes_m2tv.posterior.term_roles import get_variance_source

type Draws = Annotated[np.ndarray, "draws"]
type Part = Annotated[np.ndarray, "outputs rows draws"]

_MAX_DRAWS, _MAX_PART_SIZE, _MIN_ROWS = 400, 2**22, 500


def decompose_variance(fit: Fit, schema: Schema, level: float = 0.9) -> pd.DataFrame:
    """Indexed by source, under an "outcome" level for several outcomes. Variances are on the scale of the link."""
    posterior = fit.posterior.thin_draws(_MAX_DRAWS)
    model = posterior.model
    rows = np.random.default_rng(0).permutation(len(model.design))
    max_rows = max(_MIN_ROWS, _MAX_PART_SIZE // (posterior.draw_count * model.likelihood.output_count))
    tasks = np.unique(model.design.task)
    subsets = [rows[model.design.task[rows] == task] for task in tasks] if schema.several_outcomes else [rows]
    tables = [_build_table(_draw_variances(posterior, schema, subset[:max_rows]), level) for subset in subsets]
    table = pd.concat(tables)
    if not schema.several_outcomes:
        return table
    outcomes = build_index(schema.outcome_names, "outcome")[np.repeat(tasks, list(map(len, tables)))]
    return table.set_axis(combine_levels([outcomes, table.index]))


def _build_table(variances: dict[str, Draws], level: float) -> pd.DataFrame:
    draws = np.array(list(variances.values()))
    table = pd.DataFrame(compute_intervals(draws, level), build_index(variances, "source"), INTERVAL)
    return table.assign(sd=np.sqrt(draws).mean(1), share=(draws / draws.sum(0)).mean(1))


def _draw_variances(posterior: Posterior, schema: Schema, rows: np.ndarray) -> dict[str, Draws]:
    """A view's part uses the slopes averaged over the rows' tasks. What a task adds is split at the task's mean."""
    model, design = posterior.model, posterior.model.design.take(rows)
    predictors = build_linear_predictors(posterior)
    tasks, task = np.unique(design.task, return_inverse=True)
    averaging = build_task_averager(task, len(tasks))
    view_variances, pooled = _draw_view_variances(posterior, schema, design)
    parts = defaultdict(list)
    for term in model.terms:
        parts[get_variance_source(term)].append(term)
    task_means, variances = np.zeros_like(pooled), {}
    for source, terms in parts.items():
        part = compute_output_etas(predictors, design, terms) - (source == "task slopes") * pooled
        if len(tasks) > 1 and any(term.sharing != "common" for term in terms):
            means = np.stack([averaging @ output for output in part])[:, task]
            task_means += means
            part -= means
        variances[source] = _compute_variance(part)
    del variances["tasks"]
    slopes = variances.pop("task slopes")
    between, own = ({"tasks": _compute_variance(task_means)}, {"task slopes": slopes}) if len(tasks) > 1 else ({}, {})
    groups = {source: variances.pop(source) for source in list(variances) if source.startswith("group: ")}
    variances = between | groups | view_variances | own | variances | {"noise": _draw_noise_variance(posterior, rows)}
    unit = get_eta_units(model.likelihood, design.task).mean()
    return {source: values * unit**2 for source, values in variances.items()}


def _draw_view_variances(posterior: Posterior, schema: Schema, design: Design) -> tuple[dict[str, Draws], Part]:
    """The views' variances, scaled to add up to the variance of their sum, which includes their covariances."""
    model, draws = posterior.model, dict(posterior.draws)
    terms = [term for term in model.terms if term.is_linear_in_views]
    shares = np.bincount(design.task, minlength=model.task_count) / len(design)
    for name in (f"coefficients/{term.name}" for term in terms if term.sharing != "common"):
        draws[name] = (shares.astype(draws[name].dtype) @ draws[name])[..., None, :]
    predictors = build_linear_predictors(replace(posterior, draws=draws))
    total, variances = np.zeros((len(predictors), len(design), posterior.draw_count)), {}
    for index, name in enumerate(schema.view_names):
        if schema.views[index].placeholder:
            continue
        alone = build_view_design(design, np.zeros(len(design), int), index, design.views[index])
        part = np.zeros_like(total)
        for term in terms:
            # In a common term, a task that was not fitted has the pooled coefficients alone.
            rows = replace(alone, task=alone.task + model.task_count * (term.sharing == "common"))
            part += compute_output_etas(predictors, rows, [term])
        total += part
        variances[f"view: {name}"] = _compute_variance(part)
    ratio = _compute_variance(total) / np.maximum(sum(variances.values()), np.finfo(float).tiny)
    return {source: values * ratio for source, values in variances.items()}, total


def _draw_noise_variance(posterior: Posterior, rows: np.ndarray) -> Draws:
    model, outcomes = posterior.model, posterior.model.outcomes.take(rows)
    latent = compute_latent(build_linear_predictors(posterior), model.design.take(rows), outcomes.exposure)
    variance = compute_error_variance(model.likelihood, latent, model.likelihood.encode(outcomes))
    return np.broadcast_to(variance.mean(0), posterior.draw_count)


def _compute_variance(part: Part) -> Draws:
    """Over rows. A softmax depends only on the differences between outputs, so several are centred first."""
    if len(part) == 1:
        return part[0].var(0)
    return (part - part.mean(0)).var(1).sum(0) / (len(part) - 1)
