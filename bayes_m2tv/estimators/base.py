"""The estimators' base class: input validation and scikit-learn's input attributes and tags."""

import traceback
from dataclasses import fields
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from bayes_m2tv.data.dataset import Dataset
from bayes_m2tv.data.reading import read_rows, read_training
from bayes_m2tv.data.schema import Roles, Schema


def unstack_outcomes(schema: Schema, values: np.ndarray) -> np.ndarray:
    """Reshape (outcomes × rows, ...) to (rows, outcomes, ...). With one outcome, `values` is returned unchanged."""
    if not schema.several_outcomes:
        return values
    return values.reshape(len(schema.outcome_names), -1, *values.shape[1:]).swapaxes(0, 1)


class TableEstimator(BaseEstimator):
    """An estimator that stores fields of `Roles` as parameters, and sets `schema_` once a fit has succeeded."""

    schema_: Schema

    def _read_training(
        self, X: Any, y: Any, task: Any, subject: Any, classification: bool, sample_weight: Any = None
    ) -> tuple[Schema, Dataset]:
        """Read the training rows without changing the estimator, so that a failed fit leaves an earlier one intact."""
        roles = Roles(**{field.name: getattr(self, field.name, None) for field in fields(Roles)})
        return read_training(
            X, y, roles, task=task, subject=subject, classification=classification, sample_weight=sample_weight
        )

    def _read_rows(self, X: Any, task: Any, subject: Any, observed: Any = None) -> Dataset:
        """Read new rows with the fitted `schema_`."""
        check_is_fitted(self)
        return read_rows(self.schema_, X, task=task, subject=subject, observed=observed, name=type(self).__name__)

    def _unstack_outcomes(self, values: Any) -> np.ndarray:
        """`unstack_outcomes` with the fitted schema. It raises if a scikit-learn scorer would misread the result."""
        if not self.schema_.several_outcomes:
            return values
        # A scorer would take `probabilities[:, 1]`, the second outcome, for the second class; it offers no other hook.
        modules = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(None))
        if values.ndim > 1 and "sklearn.utils._response" in modules:
            raise ValueError(
                "With several outcomes predict_proba has shape (rows, outcomes, classes), which scikit-learn's scorers "
                "misread. Use bayes_m2tv.evaluate, or pass as scoring a function of (estimator, X, y)."
            )
        return unstack_outcomes(self.schema_, values)

    @property
    def n_features_in_(self) -> int:
        """The number of columns seen in fitting."""
        return self._get_schema_field("n_features_in")

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The names of the columns seen in fitting, if they had names."""
        return np.asarray(self._get_schema_field("feature_names_in"), dtype=object)

    def _get_schema_field(self, name: str) -> Any:
        # NotFittedError is an AttributeError, so hasattr is false in both cases.
        check_is_fitted(self)
        value = getattr(self.schema_, name)
        if value is None:
            raise AttributeError(f"{type(self).__name__} has no {name}_ for the input it was fitted on")
        return value

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "schema_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = True
        return tags
