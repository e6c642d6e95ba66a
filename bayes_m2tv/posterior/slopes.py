"""A task's mean slope over its labelled rows, for the parts of the model that are not linear in the views."""

from dataclasses import replace
from functools import cached_property
from typing import Annotated

import numpy as np
from scipy import sparse

from bayes_m2tv.data.subsampling import sample_rows
from bayes_m2tv.features.features import Design
from bayes_m2tv.model.terms import Smooth, WordClusters
from bayes_m2tv.model.terms.smooth import compute_distances
from bayes_m2tv.posterior.linear_predictor import LinearPredictor, RowDraws
from bayes_m2tv.posterior.links import compute_link_slopes
from bayes_m2tv.posterior.predictor import compute_latent

_MAX_ROWS = 2000


class TaskSlopes:
    """mean_i g'(η_i) ∂η_i/∂x over one task's rows i. g maps η to the prediction, or for classes to itself."""

    def __init__(self, predictor: LinearPredictor, task: int) -> None:
        self.predictor, self.model, self.task = predictor, predictor.model, task

    def compute_slopes(
        self, directions: Annotated[sparse.csr_array, "rows columns"], columns: np.ndarray, linear_slopes: RowDraws
    ) -> RowDraws:
        """Along `directions` in the stacked, scaled views, which stand for `columns` and have these slopes of η."""
        slopes = linear_slopes
        for term in self.model.terms:
            if isinstance(term, WordClusters) and (self.model.design.task == self.task).any():
                is_word = np.repeat(self.model.features.is_words, np.diff(self._edges))
                if (chosen := is_word[columns]).any():
                    word_slopes = self._membership_slopes[is_word.cumsum()[columns[chosen]] - 1]
                    slopes[chosen] += word_slopes @ self._get_coefficients(term).T
        slopes = slopes * self._link_slopes.mean(0)
        for term in self.model.terms:
            if isinstance(term, Smooth):
                slopes += self._compute_smooth_slopes(term, directions)
        return slopes

    def _get_coefficients(self, term: Smooth | WordClusters) -> Annotated[np.ndarray, "draws columns"]:
        stored = self.predictor.posterior.flat[f"coefficients/{term.name}"]
        return stored[:, self.predictor.output, 0 if term.sharing == "common" else self.task]

    def _compute_smooth_slopes(self, term: Smooth, directions: sparse.csr_array) -> RowDraws:
        """The Matérn-3/2 kernel has the gradient 3 exp(-d) (anchor - x) / length_scale²."""
        views = [self._design.views[index] for index in term.view_indices]
        parts = [directions[:, self._edges[index] : self._edges[index + 1]] for index in term.view_indices]
        kernel = 3 / term.length_scale**2 * np.exp(-compute_distances(views, term.anchors, term.length_scale))
        row_projections, anchor_projections = (
            np.sum([side.dot(part.T.toarray()) for side, part in zip(sides, parts, strict=True)], 0)
            for sides in (views, term.anchors)
        )
        linear = np.sum([part @ slopes for part, slopes in zip(parts, term.linear_parts, strict=True)], 0)
        weights, coefficients = self._link_slopes / len(kernel), self._get_coefficients(term).T
        if weights.size == 1:
            gradient = anchor_projections.T * kernel.sum(0) - row_projections.T @ kernel
            return (gradient @ term.projection - len(kernel) * linear) @ coefficients * weights
        dual = term.projection @ coefficients
        return (
            anchor_projections.T @ (dual * (kernel.T @ weights))
            - row_projections.T @ (weights * (kernel @ dual))
            - linear @ coefficients * weights.sum(0)
        )

    @cached_property
    def _link_slopes(self) -> Annotated[np.ndarray, "rows|1 draws|1"]:
        exposure = self.model.outcomes.exposure[self._rows]
        return compute_link_slopes(
            self.model.likelihood, self.task, lambda: compute_latent([self.predictor], self._design, exposure)
        )

    @cached_property
    def _membership_slopes(self) -> Annotated[np.ndarray, "words clusters"]:
        features, design = self.model.features, self.model.design
        assert features.clusters is not None
        words = features.stack_unweighted_words(design.take(np.flatnonzero(design.task == self.task)))
        return features.clusters.compute_slopes(words, self.task)

    @cached_property
    def _rows(self) -> np.ndarray:
        """At most `_MAX_ROWS` of the task's labelled rows, or of all the tasks' if it has none."""
        is_own = self.model.design.task == self.task
        return sample_rows(np.flatnonzero(is_own | ~is_own.any()), _MAX_ROWS)

    @cached_property
    def _design(self) -> Design:
        return replace(self.model.design.take(self._rows), task=np.full(len(self._rows), self.task))

    @cached_property
    def _edges(self) -> np.ndarray:
        return np.cumsum([0, *(len(view.offset) for view in self.model.design.views)])
