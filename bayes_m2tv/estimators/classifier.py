"""The Bayesian classifier."""

from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from bayes_m2tv.data.dataset import Dataset
from bayes_m2tv.data.schema import Schema
from bayes_m2tv.estimators.bayesian import M2TVEstimator
from bayes_m2tv.estimators.class_order import compute_class_order, rank_classes


class M2TVClassifier(ClassifierMixin, M2TVEstimator):
    __doc__ = f"A model of two classes, ordered classes or unordered ones. {M2TVEstimator.__doc__}"
    _default_quantity = "mean"
    # The mixin's `score` comes first in the MRO, and accepts neither `task` nor missing labels.
    score = M2TVEstimator.score

    @property
    def classes_(self) -> np.ndarray:
        """The labels as the user wrote them, in `np.unique`'s order even if they are ordinal."""
        check_is_fitted(self)
        return self.schema_.get_class_array()[compute_class_order(self.schema_)]

    def predict_proba(self, X: Any, task: Any = None, subject: Any = None, observed: Any = None) -> np.ndarray:
        """Posterior mean probabilities, as (rows, [outcomes], classes), in the order of `classes_`."""
        probabilities = self._compute_predictions(X, task, subject, observed).point
        return self._unstack_outcomes(probabilities[:, compute_class_order(self.schema_)])

    def _read_training(
        self, X: Any, y: Any, task: Any, subject: Any, classification: bool, sample_weight: Any = None
    ) -> tuple[Schema, Dataset]:
        training = super()._read_training(X, y, task, subject, classification, sample_weight)
        return rank_classes(*training) if self.family == "ordinal" else training

    def _compute_point_predictions(self, mean: np.ndarray) -> np.ndarray:
        return self.schema_.get_class_array()[mean.argmax(1)]

    def _build_table_columns(self, mean: np.ndarray, interval: Any) -> dict[str, np.ndarray]:
        columns = {f"P({label})": mean[:, index] for index, label in enumerate(self.schema_.get_class_array())}
        if interval.ndim == 2:
            return columns | {"lower": interval[:, 0], "upper": interval[:, 1]}
        for index, label in enumerate(self.schema_.get_class_array()):
            columns |= {f"lower({label})": interval[:, index, 0], f"upper({label})": interval[:, index, 1]}
        return columns

    def _compute_score(self, truth: np.ndarray, mean: np.ndarray, weight: np.ndarray) -> float:
        return float(np.average(mean.argmax(1) == truth, weights=weight))
