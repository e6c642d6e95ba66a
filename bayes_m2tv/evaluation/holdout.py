"""One fit without some cells, and the predictions of those cells."""

import warnings
from typing import Any

import numpy as np
from sklearn.base import clone

from bayes_m2tv.data.reading import read_rows
from bayes_m2tv.estimators.bayesian import M2TVEstimator
from bayes_m2tv.evaluation.forecasts import (
    Forecast,
    choose_horizons,
    compute_baseline_forecast,
    compute_forecast,
    concatenate_forecasts,
)
from bayes_m2tv.evaluation.study import Study
from bayes_m2tv.model.likelihoods.multinomial import Multinomial
from bayes_m2tv.model.likelihoods.ordinal import Ordinal
from bayes_m2tv.posterior.baselines.linear import predict_baselines


def hold_out(
    model: Any, study: Study, held: np.ndarray, level: float, new_tasks: bool = False
) -> tuple[Any, dict[str, Forecast]]:
    """A fitted clone of `model`, and the forecasts of the `held` cells by "model", "pooled" and "per_task".

    Held rows stay in the fit as unlabelled rows, unless their tasks are to be new at prediction.
    """
    task = study.outcomes.task
    kept = ~np.isin(task, task[held]) if new_tasks else np.ones_like(held)
    # Reading the study has warned about the data, new tasks are intended, and the caller reports convergence.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        fitted = fit_clone(model, study, study.select_fit_arguments(kept, held))
        forecasts = {"model": forecast_cells(fitted, study, held, level)}
        forecasts |= _forecast_baselines(fitted, study, held, level)
    if new_tasks:
        del forecasts["per_task"]
    return fitted, forecasts


def fit_clone(model: Any, study: Study, arguments: dict[str, Any]) -> Any:
    fitted = clone(model)
    if isinstance(fitted, M2TVEstimator):
        # The labels in `arguments` are class indices, which do not say that the classes are ordered.
        is_ordinal = study.schema.ordered and fitted.family == "auto"
        fitted.set_params(checkpoint=None, family="ordinal" if is_ordinal else fitted.family)
    if getattr(fitted.fit(**arguments), "interrupted_", False):
        raise KeyboardInterrupt
    return fitted


def forecast_cells(fitted: Any, study: Study, held: np.ndarray, level: float) -> Forecast:
    """In the order of `np.flatnonzero(held)`. IteM² gives only labels, as probabilities of 0 and 1."""
    arguments, class_count = study.select_arguments(held), len(study.schema.classes or ())
    is_held = study.split_outcomes(held)
    is_held = is_held[:, is_held.any(0)].ravel()
    if not isinstance(fitted, M2TVEstimator):
        return {"point": np.eye(class_count)[fitted.predict(**arguments).T.ravel()[is_held].astype(int)]}
    observed = study.select_labels(held, held) if study.schema.several_outcomes else None
    predictor = fitted._build_predictor(**arguments, observed=observed)
    outcomes, horizons, held_index = study.outcomes.take(held), choose_horizons(study.outcomes), is_held.cumsum() - 1
    batches = [rows[is_held[rows]] for rows in predictor.split_rows() if is_held[rows].any()]
    parts = [
        compute_forecast(
            predictor.model.likelihood, predictor.compute_latent(rows), outcomes.take(held_index[rows]), level, horizons
        )
        for rows in batches
    ]
    order = np.argsort(np.concatenate(batches))
    forecast = {name: values[order] for name, values in concatenate_forecasts(parts).items()}
    if class_count:
        label_count = np.count_nonzero(study.labelled & ~held)
        forecast["point"] = add_unseen_classes(
            forecast["point"], fitted.schema_.get_class_array(), class_count, int(label_count)
        )
    return forecast


def add_unseen_classes(probabilities: np.ndarray, seen: np.ndarray, class_count: int, label_count: int) -> np.ndarray:
    """Probabilities of the `seen` classes, widened to all. A class that had no label gets Laplace's estimate."""
    unseen = 1 / (label_count + class_count)
    result = np.full((len(probabilities), class_count), unseen)
    result[:, seen.astype(int)] = probabilities * (1 - unseen * (class_count - len(seen)))
    return result


def _forecast_baselines(fitted: Any, study: Study, held: np.ndarray, level: float) -> dict[str, Forecast]:
    dataset = read_rows(fitted.schema_, **study.select_arguments(np.ones_like(held)))
    outcomes = study.outcomes._replace(task=dataset.task)
    train, test = np.flatnonzero(study.labelled & ~held), np.flatnonzero(held)
    if study.schema.classes:
        family = Ordinal if getattr(fitted, "family_", None) == "ordinal" else Multinomial
        likelihood = family.from_outcomes(outcomes.take(train), None, len(study.schema.classes))
    else:
        likelihood = fitted.fit_.model.likelihood
    latents = predict_baselines(likelihood, dataset.views, dataset.groups, outcomes, train, test)
    return {
        name: compute_baseline_forecast(likelihood, latent, outcomes.take(test), level, choose_horizons(outcomes))
        for name, latent in latents.items()
    }
