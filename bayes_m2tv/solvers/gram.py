"""The covariance of x' b between rows, from one precomputed Gram matrix for each scale."""

from typing import Annotated, NamedTuple

import numpy as np

from bayes_m2tv.model.arrays import Array
from bayes_m2tv.model.hyperparameters import Covariance


class Grams(NamedTuple):
    matrices: Annotated[Array, "scales rows*rows"]
    scale_index: Annotated[Array, "scales"]

    def combine(self, covariance: Covariance) -> Annotated[Array, "rows rows"]:
        row_count = round(self.matrices.shape[1] ** 0.5)
        return (covariance.scales[self.scale_index] ** 2 @ self.matrices).reshape(row_count, row_count)


def build_grams(columns: Annotated[Array, "rows columns"], scale_index: Array) -> Grams:
    indices = np.unique(scale_index[scale_index >= 0])
    parts = (columns[:, scale_index == index] for index in indices)
    return Grams(np.array([part @ part.T for part in parts]).reshape(len(indices), len(columns) ** 2), indices)


def compute_kernel_gram(scores: Array, grams: Grams, covariance: Covariance) -> Annotated[Array, "rows rows"]:
    """For the columns that K links: scores Ψ scores' + Σ_k scale_k² Gram_k."""
    return scores @ covariance.views.to_matrix() @ scores.T + grams.combine(covariance)
