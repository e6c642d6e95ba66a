"""The Bayesian regressor."""

from typing import Any

import numpy as np
from sklearn.base import RegressorMixin
lazy from sklearn.metrics import r2_score

from bayes_m2tv.estimators.bayesian import M2TVEstimator


class M2TVRegressor(RegressorMixin, M2TVEstimator):
    __doc__ = f"A model of numbers: measurements, amounts, counts or survival times. {M2TVEstimator.__doc__}"
    _default_quantity = "outcome"
    # The mixin's `score` comes first in the MRO, and accepts neither `task` nor missing labels.
    score = M2TVEstimator.score

    def _compute_point_predictions(self, mean: np.ndarray) -> np.ndarray:
        return mean

    def _build_table_columns(self, mean: np.ndarray, interval: Any) -> dict[str, np.ndarray]:
        return {"mean": mean, "lower": interval[:, 0], "upper": interval[:, 1]}

    def _compute_score(self, truth: np.ndarray, mean: np.ndarray, weight: np.ndarray) -> float:
        return float(r2_score(truth, mean, sample_weight=weight))
