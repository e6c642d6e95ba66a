"""Held-out forecasts as a table of scores, with a row for each task and one for all."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
lazy from scipy.stats import CensoredData, ecdf

from bayes_m2tv.evaluation.forecasts import Forecast, choose_horizons
from bayes_m2tv.evaluation.study import Study
from bayes_m2tv.model.likelihoods.likelihood import Outcomes
from bayes_m2tv.posterior.labelling import choose_overall_label

_PREFIXES = {"model": "", "pooled": "pooled_", "per_task": "per_task_"}
_COMPARED_METRICS = ("score", "rmse", "crps", "brier", "log_loss")

type Scorer = Callable[[Outcomes, Forecast], dict[str, float]]


def build_score_table(study: Study, cells: np.ndarray, forecasts: dict[str, Forecast], level: float) -> pd.DataFrame:
    """`forecasts` are those of `hold_out`, for the cells at these indices. What it lacks is NaN in the table."""
    schema, outcomes = study.schema, study.outcomes.take(cells)
    scorer: Scorer = _score_numbers
    if schema.classes:
        scorer = partial(score_classes, level=level)
    elif "survival" in forecasts["model"]:
        scorer = _build_survival_scorer(study.outcomes.take(study.labelled))

    def score_rows(rows: np.ndarray) -> dict[str, float]:
        scores = {
            method: scorer(outcomes.take(rows), {name: values[rows] for name, values in forecast.items()})
            for method, forecast in forecasts.items()
        }
        return {"rows": len(rows)} | {
            f"{prefix}{metric}": scores[method][metric] if method in scores else np.nan
            for metric in scores["model"]
            for method, prefix in _PREFIXES.items()
            if method == "model" or metric in _COMPARED_METRICS
        }

    task_rows = pd.Series(outcomes.task).groupby(outcomes.task).indices
    table = pd.DataFrame(map(score_rows, [*task_rows.values(), np.arange(len(cells))]))
    if schema.several_outcomes:
        # As in the estimators' `score`: one R² over outcomes in different units would mean nothing.
        columns = [f"{prefix}score" for prefix in _PREFIXES.values()]
        table.loc[len(task_rows), columns] = table[columns].iloc[:-1].mean()
    names = [*(schema.task_names[code] for code in task_rows), choose_overall_label(schema)]
    return table.set_axis(pd.Index(names, name="task", tupleize_cols=False))


def score_classes(outcomes: Outcomes, forecast: Forecast, level: float) -> dict[str, float]:
    average, probabilities = partial(np.average, weights=outcomes.weight), forecast["point"]
    accuracy = average(probabilities.argmax(1) == outcomes.y)
    if "interval" not in forecast:
        # A model without intervals has no probabilities either, only labels.
        return {"score": accuracy} | dict.fromkeys(["log_loss", "confidence", "coverage", "width"], np.nan)
    actual = probabilities[np.arange(len(probabilities)), outcomes.y.astype(int)]
    return {
        "score": accuracy,
        "log_loss": average(-np.log(actual.clip(np.finfo(float).eps))),
        "confidence": average(probabilities.max(1)),
        "coverage": average(np.sum(probabilities, 1, where=probabilities > actual[:, None]) < level),
        "width": average(np.diff(forecast["interval"])[:, 0]),
    }


def _score_numbers(outcomes: Outcomes, forecast: Forecast) -> dict[str, float]:
    average, y = partial(np.average, weights=outcomes.weight), outcomes.y
    error = average((forecast["point"] - y) ** 2)
    variance = average((y - average(y)) ** 2) if np.ptp(y) else np.nan
    scores = {"score": 1 - error / variance, "rmse": np.sqrt(error), "crps": average(forecast["crps"])}
    return scores | _score_intervals(outcomes, forecast)


def _score_intervals(outcomes: Outcomes, forecast: Forecast) -> dict[str, float]:
    average = partial(np.average, weights=outcomes.weight)
    return {"coverage": average(forecast["coverage"]), "width": average(np.diff(forecast["interval"])[:, 0])}


def _build_survival_scorer(labelled: Outcomes) -> Scorer:
    """Brier = mean of w (1[y > t] - S(t))², with w = 1 / G(min(y, t)), or 0 if censored by t (Graf et al. 1999).

    G is the Kaplan-Meier estimate of the probability of being uncensored, from all `labelled` cells.
    """
    horizons = choose_horizons(labelled)
    compute_uncensored = ecdf(CensoredData.right_censored(labelled.y, labelled.event > 0)).sf.evaluate

    def score_survival(outcomes: Outcomes, forecast: Forecast) -> dict[str, float]:
        time, weight = outcomes.y[:, None], outcomes.weight[:, None] / outcomes.weight.sum()
        is_alive = time > horizons
        uncensored = np.where(is_alive, compute_uncensored(horizons), compute_uncensored(np.nextafter(time, -np.inf)))
        weight = weight * (is_alive | (outcomes.event[:, None] > 0)) / uncensored
        rate = np.sum(weight * is_alive, 0) / weight.sum(0).clip(np.finfo(float).tiny)
        brier, null_brier = (np.sum(weight * (is_alive - p) ** 2, 0).mean() for p in (forecast["survival"], rate))
        scores = {"score": 1 - brier / (null_brier or np.nan), "brier": brier}
        return scores | _score_intervals(outcomes, forecast)

    return score_survival
