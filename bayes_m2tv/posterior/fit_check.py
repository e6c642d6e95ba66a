"""Whether the model fits the data, judged by each label's leave-one-out predictive distribution."""

from collections.abc import Iterator
from typing import Annotated, Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats
from scipy.optimize import minimize
from scipy.special import logsumexp, ndtri

from bayes_m2tv.data.schema import Schema
from bayes_m2tv.data.subsampling import sample_rows
from bayes_m2tv.model.model import Model
from bayes_m2tv.posterior.labelling import build_index, choose_overall_label
from bayes_m2tv.posterior.pointwise import BUDGET_SECONDS, compute_pointwise, integrate_pointwise
from bayes_m2tv.posterior.posterior import Posterior
from bayes_m2tv.posterior.predictions import draw_replicates

type RowValues = Annotated[np.ndarray, "rows"]

_DRAW_COUNT = 512
_MAX_CHECKED_VALUES, _MAX_QUICK_VALUES = 2**24, 2**20
_QUICK_BUDGET_SECONDS, _QUICK_LEVEL = 0.5, 0.9
# A misfit is reported if it exceeds its tolerance, and is also significant at this level.
_SIGNIFICANCE = 0.001
_MAX_SHARE_ERROR, _MAX_ZERO_SHARE_ERROR, _MAX_SKEWNESS, _MAX_EXCESS_KURTOSIS = 0.05, 0.03, 0.5, 1.0
_MIN_SHAPE_LABELS = 20


class QuickCheck(NamedTuple):
    overall: dict[str, Any]
    """As the last row of `build_fit_table`."""
    misfits: list[str]
    """One sentence for each way in which the model clearly misses the data."""


def check_label_sample(posterior: Posterior) -> QuickCheck:
    """At most about 2,000 random labels, and fewer integrated draws than `build_fit_table`: about a second."""
    rows = _score_labels(posterior, _QUICK_LEVEL, _MAX_QUICK_VALUES, _QUICK_BUDGET_SECONDS)
    arguments = (rows, _QUICK_LEVEL, _SIGNIFICANCE)
    return QuickCheck(_summarize_labels(*arguments), list(_find_misfits(*arguments)))


def build_fit_table(posterior: Posterior, schema: Schema, level: float) -> pd.DataFrame:
    """One row for each task that has labels, and then "overall". See `check_fit` for the columns."""
    rows = _score_labels(posterior, level, _MAX_CHECKED_VALUES, BUDGET_SECONDS)
    by_task = list(rows.groupby("task"))
    summaries = [_summarize_labels(part, level, _SIGNIFICANCE / len(by_task)) for _, part in by_task]
    index = build_index([*(schema.task_names[task] for task, _ in by_task), choose_overall_label(schema)], "task")
    return pd.DataFrame([*summaries, _summarize_labels(rows, level, _SIGNIFICANCE)], index)


def _score_labels(posterior: Posterior, level: float, max_values: int, budget_seconds: float) -> pd.DataFrame:
    """A table with one row for each checked label."""
    posterior, model = posterior.thin_draws(_DRAW_COUNT), posterior.model
    likelihood, rng = model.likelihood, np.random.default_rng(posterior.seed)
    rows = sample_rows(len(model.design), max_values // (_DRAW_COUNT * likelihood.output_count))
    outcomes, plain = model.outcomes.take(rows), compute_pointwise(posterior, rows)
    _, latent, variance, log_density = integrate_pointwise(posterior, rows, plain.log_density, budget_seconds) or plain
    # Truncated importance sampling: no ratio exceeds √draws times the mean ratio.
    draw_count = log_density.shape[1]
    log_weights = np.minimum(-log_density, logsumexp(-log_density, 1, keepdims=True) - np.log(draw_count) / 2)
    log_weights -= logsumexp(log_weights, 1, keepdims=True)
    frequency = likelihood.get_frequencies(outcomes.weight)
    table = pd.DataFrame({"task": outcomes.task, "frequency": frequency})
    table["log_score"] = logsumexp(log_weights + log_density, 1) / frequency
    repeat_count = 1
    if variance is not None:
        repeat_count = -(-_DRAW_COUNT // draw_count)
        eta, noise, parameters, variance = (np.repeat(each, repeat_count, -1) for each in (*latent[:3], variance))
        eta += np.sqrt(variance) * rng.standard_normal(eta.shape)
        latent = latent._replace(eta=eta, noise=noise, parameters=parameters)
    weights = np.repeat(np.exp(log_weights), repeat_count, 1) / repeat_count
    mean = np.einsum("i...s,is->i...", likelihood.compute_mean(latent), weights)
    if likelihood.is_categorical:
        probabilities = np.column_stack([1 - mean, mean]) if mean.ndim == 1 else mean
        return table.assign(**_score_classes(model, rows, probabilities, level))

    replicates, y = draw_replicates(likelihood, latent, outcomes.weight, rng), outcomes.y
    below, equal = (np.vecdot(weights, compare(replicates, y[:, None])) for compare in (np.less, np.equal))
    # The randomised probability integral transform is uniform for counts and censored times too.
    pit = below + rng.random(len(y)) * np.where(outcomes.event > 0, equal, 1 - below)
    table["baseline_log_score"] = _score_constant_model(model, rows) / frequency
    table["coverage"] = np.abs(pit - 1 / 2) <= level / 2
    table["normal_score"] = ndtri(pit.clip(1 / (2 * _DRAW_COUNT), 1 - 1 / (2 * _DRAW_COUNT)))
    if model.outcomes.event.all():
        labelled = model.outcomes
        rate = _average_other_labels(labelled.y / labelled.exposure, labelled.task, labelled.weight * labelled.exposure)
        table["mse"], table["baseline_mse"] = (mean - y) ** 2, (rate[rows] * outcomes.exposure - y) ** 2
    if model.outcomes.y.min() == 0:
        table["is_zero"], table["zero_probability"] = y == 0, np.vecdot(weights, replicates == 0)
    return table


def _score_classes(
    model: Model, rows: np.ndarray, probabilities: Annotated[np.ndarray, "rows classes"], level: float
) -> dict[str, RowValues]:
    outcomes, class_count = model.outcomes, probabilities.shape[1]
    classes, indices = outcomes.y[rows].astype(int), np.arange(len(rows))
    shares = np.array(
        [
            _average_other_labels(outcomes.y == index, outcomes.task, outcomes.weight)[rows]
            for index in range(class_count)
        ]
    )
    # One more label of no known class keeps the share of a class with a single label positive.
    baseline = (shares[classes, indices] * len(outcomes.y) + 1 / class_count) / (len(outcomes.y) + 1)
    is_more_probable = probabilities > probabilities[indices, classes, None]
    return {
        "baseline_log_score": np.log(baseline),
        "coverage": (probabilities * is_more_probable).sum(1) < level,
        "accuracy": probabilities.argmax(1) == classes,
        "confidence": probabilities.max(1),
    }


def _average_other_labels(values: RowValues, task: np.ndarray, weight: RowValues) -> RowValues:
    """The weighted mean over the task's other labels, with the mean over all other labels as one more."""
    weighted = weight * values
    pooled = (weighted.sum() - weighted) / (weight.sum() - weight).clip(np.finfo(float).tiny)
    total, total_weight = np.bincount(task, weighted)[task] - weighted, np.bincount(task, weight)[task] - weight
    return (total + weight.mean() * pooled) / (total_weight + weight.mean())


def _score_constant_model(model: Model, rows: np.ndarray) -> RowValues:
    """The log density in the same family, with η at the task's mean, and one shift, noise and shape for all tasks."""
    likelihood, outcomes = model.likelihood, model.outcomes.take(rows)
    guess = likelihood.guess_eta(likelihood.encode(model.outcomes))[0]
    eta, labels = (
        _average_other_labels(guess, model.outcomes.task, model.outcomes.weight)[None, rows],
        likelihood.encode(outcomes),
    )
    start = np.r_[0.0, 0.0, likelihood.get_parameter_prior()[0]]

    def compute_log_density(position: np.ndarray) -> np.ndarray:
        return np.asarray(likelihood.compute_log_density(labels, eta + position[0], np.exp(position[1]), position[2:]))

    # A unit normal penalty keeps the optimum finite for a few labels, or for constant ones.
    best = minimize(
        lambda position: np.sum((position - start) ** 2) / 2 - compute_log_density(position).sum(),
        start,
        method="Nelder-Mead",
    )
    return compute_log_density(best.x) + likelihood.compute_log_jacobian(outcomes)


def _summarize_labels(rows: pd.DataFrame, level: float, significance: float) -> dict[str, Any]:
    summary: dict[str, Any] = {"rows": len(rows)}
    for name in ("log_score", "baseline_log_score", "coverage", "accuracy", "confidence", "mse", "baseline_mse"):
        if name in rows:
            mean = np.average(rows[name], weights=rows["frequency"])
            summary[name.replace("mse", "rmse")] = np.sqrt(mean) if name.endswith("mse") else mean
    return summary | {"misfit": " ".join(_find_misfits(rows, level, significance))}


def _find_misfits(rows: pd.DataFrame, level: float, significance: float) -> Iterator[str]:
    columns, threshold = {name: rows[name].to_numpy(float) for name in rows}, -ndtri(significance / 2)

    def is_miscalibrated(observed: np.ndarray, expected: np.ndarray, tolerance: float) -> bool:
        """By the binomial test, which is conservative where the probabilities differ."""
        count, share = int(observed.sum()), expected.mean().clip(0, 1)
        return (
            abs(observed.mean() - share) > tolerance and stats.binomtest(count, len(rows), share).pvalue < significance
        )

    if "accuracy" in columns:
        accuracy, confidence = columns["accuracy"], columns["confidence"]
        if is_miscalibrated(accuracy, confidence, _MAX_SHARE_ERROR):
            yield (
                f"The probabilities are {'over' if confidence.mean() > accuracy.mean() else 'under'}confident: "
                f"they expect {confidence.mean():.0%} of left-out labels to be predicted correctly, "
                f"and {accuracy.mean():.0%} are."
            )
    elif is_miscalibrated(is_covered := columns["coverage"], np.array(level), _MAX_SHARE_ERROR):
        yield (
            f"The intervals are too {'narrow' if is_covered.mean() < level else 'wide'}: "
            f"{level:.0%} intervals cover {is_covered.mean():.0%} of left-out labels."
        )
    if "is_zero" in columns and is_miscalibrated(
        columns["is_zero"], columns["zero_probability"], _MAX_ZERO_SHARE_ERROR
    ):
        yield (
            f"{columns['is_zero'].mean():.0%} of the outcomes are 0, and the model expects "
            f"{columns['zero_probability'].mean():.0%}."
        )
    if len(rows) < _MIN_SHAPE_LABELS:
        return
    if "normal_score" in columns and np.ptp(scores := columns["normal_score"]) > 0:
        if abs(skewness := stats.skew(scores)) > _MAX_SKEWNESS and stats.skewtest(scores).pvalue < significance:
            yield (
                f"The errors are skewed: outcomes lie far {'above' if skewness > 0 else 'below'} their predictions "
                "more often than the family allows. Compare other values of family."
            )
        elif stats.kurtosis(scores) > _MAX_EXCESS_KURTOSIS and stats.kurtosistest(scores).pvalue < significance:
            yield "The errors have heavier tails than the family allows. Compare other values of family."
    loss = columns["baseline_log_score"] - columns["log_score"]
    if loss.mean() > threshold * stats.sem(loss):
        yield "The model predicts left-out labels worse than each task's average does."
