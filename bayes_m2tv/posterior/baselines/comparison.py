"""Held-out scores of the labels: the model's by leave-one-out, and the baselines' by cross-validation."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayes_m2tv.data.schema import Schema
from bayes_m2tv.data.subsampling import sample_rows
from bayes_m2tv.model.model import Model
from bayes_m2tv.posterior.baselines.linear import cross_validate_baselines
from bayes_m2tv.posterior.estimands.population import rebuild_labelled_dataset


def compare_baselines(
    model: Model, schema: Schema, overall: Mapping[str, Any], with_linear: bool = True
) -> pd.DataFrame:
    """`log_score`, and `accuracy` or `rmse` if they apply, for "model", "pooled", "per_task" and "average".

    `overall` is the last row of `check_fit`. The baselines are scored on the same labels, and in the same way.
    """
    scores = {"model": dict(overall)}
    if with_linear:
        scores |= _score_linear_models(model, schema, sample_rows(len(model.design), overall["rows"]))
    scores["average"] = {"log_score": overall["baseline_log_score"], "rmse": overall.get("baseline_rmse")}
    if model.task_count == 1:
        scores.pop("per_task", None)
    # One RMSE over outcomes in different units would mean nothing.
    metrics = ["log_score", "accuracy", *["rmse"] * (not schema.several_outcomes)]
    return pd.DataFrame(scores).T[[name for name in metrics if name in overall]].astype(float)


def _score_linear_models(model: Model, schema: Schema, rows: np.ndarray) -> dict[str, dict[str, Any]]:
    likelihood, dataset, outcomes = (
        model.likelihood,
        rebuild_labelled_dataset(model, schema, rows),
        model.outcomes.take(rows),
    )
    frequency = likelihood.get_frequencies(outcomes.weight)
    scores: dict[str, dict[str, Any]] = {}
    for name, latent in cross_validate_baselines(likelihood, dataset.views, dataset.groups, outcomes).items():
        density = likelihood.compute_log_density(
            likelihood.encode(outcomes), latent.eta[..., 0], latent.noise[:, 0], latent.parameters[:, 0]
        )
        point = likelihood.compute_prediction(latent)
        scores[name] = {"log_score": np.sum(density + likelihood.compute_log_jacobian(outcomes)) / frequency.sum()}
        if likelihood.is_categorical:
            predicted = point.round() if point.ndim == 1 else point.argmax(1)
            scores[name]["accuracy"] = np.average(predicted == outcomes.y, weights=frequency)
        else:
            scores[name]["rmse"] = np.sqrt(np.average((point - outcomes.y) ** 2, weights=frequency))
    return scores
