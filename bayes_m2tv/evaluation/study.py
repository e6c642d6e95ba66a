"""The data of an evaluation, with the labels taken out of X so that each fit receives only some of them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier
from sklearn.utils.validation import has_fit_parameter

from bayes_m2tv.data.inputs import Inputs, get_row_index, take_rows
from bayes_m2tv.data.schema import GROUP_ROLE, Schema
from bayes_m2tv.estimators.base import TableEstimator
from bayes_m2tv.model.likelihoods.likelihood import Outcomes

_NEVER_FEATURES = (
    "the task",
    "the subject",
    GROUP_ROLE,
    "the exposure",
    "the event",
    "the weight",
    "ignored",
    "in no view",
)


@dataclass(frozen=True)
class Study:
    """A cell is one outcome of one row. Arrays over cells are stacked outcome by outcome, as in `Dataset`."""

    schema: Schema
    arguments: dict[str, Any]
    """X, task and subject."""
    sample_weight: Any
    subject: np.ndarray | None
    outcomes: Outcomes
    """For every cell. `y` is NaN where the cell has no label, or has weight 0."""

    @property
    def labelled(self) -> np.ndarray:
        return ~np.isnan(self.outcomes.y)

    def split_outcomes(self, cells: np.ndarray) -> np.ndarray:
        """An array over cells as (outcomes, rows)."""
        return cells.reshape(len(self.schema.outcome_names), -1)

    def select_arguments(self, cells: np.ndarray) -> dict[str, Any]:
        """X, task and subject for the rows that have any of `cells`."""
        rows = self._find_rows(cells)
        return {name: take_rows(values, rows) for name, values in self.arguments.items()}

    def select_fit_arguments(self, cells: np.ndarray, hidden: np.ndarray) -> dict[str, Any]:
        """The arguments of `fit` for the same rows, without the labels of the `hidden` cells."""
        arguments, weight = self.select_arguments(cells) | {"y": self.select_labels(cells, hidden)}, self.sample_weight
        if weight is not None:
            arguments["sample_weight"] = weight if np.isscalar(weight) else take_rows(weight, self._find_rows(cells))
        return arguments

    def select_labels(self, cells: np.ndarray, hidden: np.ndarray) -> np.ndarray | pd.DataFrame:
        """y for the same rows, with classes as their indices, and NaN in the `hidden` cells."""
        rows, names = self._find_rows(cells), self.schema.outcome_names
        values = self.split_outcomes(np.where(hidden, np.nan, self.outcomes.y)).T[rows]
        if not self.schema.several_outcomes:
            return values[:, 0]
        if names == tuple(f"y{index}" for index in range(len(names))):
            return values
        return pd.DataFrame(values, get_row_index(self.arguments["X"])[rows], pd.Index(names, tupleize_cols=False))

    def _find_rows(self, cells: np.ndarray) -> np.ndarray:
        return np.flatnonzero(self.split_outcomes(cells).any(0))


def read_study(model: Any, X: Any, y: Any, task: Any = None, subject: Any = None, sample_weight: Any = None) -> Study:
    """Validate the input once, as `model.fit` would."""
    if not isinstance(model, TableEstimator):
        raise ValueError(f"model must be an M2TVClassifier, M2TVRegressor or IteM2Classifier, not {model!r}.")
    if sample_weight is not None and not has_fit_parameter(model, "sample_weight"):
        raise ValueError(f"{type(model).__name__} does not support sample_weight.")
    schema, dataset = model._read_training(X, y, task, subject, is_classifier(model), sample_weight)
    outcomes = Outcomes.from_dataset(dataset)
    outcomes = outcomes._replace(y=np.where(outcomes.weight > 0, outcomes.y, np.nan))
    arguments = {"X": _remove_labels(Inputs(X), schema), "task": task, "subject": subject}
    return Study(schema, arguments, sample_weight, dataset.subject, outcomes)


def _remove_labels(inputs: Inputs, schema: Schema) -> Any:
    """X with its outcome columns emptied, and its copies of them too, which a fold's fewer labels might not expose."""
    suspects = {column.name for column in schema.left_out if column.reason not in _NEVER_FEATURES}
    parts = dict(inputs.parts)
    for key, table in inputs.tables.items():
        used = {column.name for view in schema.views if view.source == key for column in view.columns}
        parts[key] = table.copy(deep=False)
        for name in (suspects - used).intersection(table.columns):
            parts[key][name] = np.nan
    return parts.get(None, parts)
