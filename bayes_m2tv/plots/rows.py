"""The rows behind a plot of predictions: the caller's, or else the labelled rows that the model holds."""

from copy import copy
from dataclasses import fields, replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.validation import check_is_fitted

from bayes_m2tv.data.dataset import Dataset
from bayes_m2tv.data.reading import read_outcomes
from bayes_m2tv.data.subsampling import sample_rows
from bayes_m2tv.estimators.bayesian import M2TVEstimator
from bayes_m2tv.model.likelihoods.likelihood import Outcomes
from bayes_m2tv.posterior.estimands.population import rebuild_labelled_dataset
from bayes_m2tv.posterior.predictor import Predictor

_MAX_LABELLED_ROWS = 2000


class Rows(NamedTuple):
    predictor: Predictor
    outcomes: Outcomes
    """`y` is NaN where it is unknown."""
    note: str
    """What a title must say about these rows."""


def read_plot_rows(model: M2TVEstimator, X: Any, y: Any, task: Any, subject: Any) -> Rows:
    check_is_fitted(model)
    if X is None:
        if not (y is None and task is None and subject is None):
            raise ValueError("y, task and subject describe the rows of X, so X is needed too.")
        fit = model.fit_
        rows = sample_rows(len(fit.model.design), _MAX_LABELLED_ROWS)
        predictor = Predictor(fit.posterior, rebuild_labelled_dataset(fit.model, model.schema_, rows))
        return Rows(predictor, fit.model.outcomes.take(rows), "\nin-sample: the model was fitted on these rows")
    predictor = model._build_predictor(X, task, subject, None)
    dataset = predictor.dataset
    if y is not None and model.schema_.event_column is not None and dataset.event is None:
        raise ValueError(f"With y, X needs the event_column {model.schema_.event_column!r}, to mark censored times.")
    truth = dataset.y if y is None else read_outcomes(model.schema_, X, y)
    return Rows(predictor, Outcomes.from_dataset(dataset)._replace(y=truth), "")


def select_rows(dataset: Dataset, rows: np.ndarray) -> Dataset:
    changes: dict[str, Any] = {
        field.name: tuple(part[rows] for part in values) if isinstance(values, tuple) else values[rows]
        for field in fields(dataset)
        if field.name != "task_names" and (values := getattr(dataset, field.name)) is not None
    }
    return replace(dataset, **changes)


def replace_dataset(predictor: Predictor, dataset: Dataset) -> Predictor:
    """A predictor of other rows of the same tasks."""
    result = copy(predictor)
    result.dataset = dataset
    return result
