"""What each view adds to η on the probe rows, and from that its importance and its agreement with the others."""

from dataclasses import replace
from functools import cached_property
from typing import Annotated

import numpy as np
import pandas as pd

from bayes_m2tv.data.schema import Schema
from bayes_m2tv.features.features import Design
from bayes_m2tv.features.scaling import ScaledView
from bayes_m2tv.model.model import Model
from bayes_m2tv.model.terms import Group, Missingness, Smooth, Term, WordClusters
from bayes_m2tv.posterior.evidence import excludes_zero, subtract_group_means
from bayes_m2tv.posterior.labelling import build_index, build_multi_index
from bayes_m2tv.posterior.linear_predictor import LinearPredictor, RowDraws, build_view_design
from bayes_m2tv.posterior.links import compute_noise_variance
from bayes_m2tv.posterior.predictor import compute_latent
from bayes_m2tv.posterior.quantities import Quantities, classify_correlations
from bayes_m2tv.posterior.term_roles import find_extra_terms, get_importance_label

VERDICTS = ("consistent", "unrelated", "opposed", "unclear")
_MIN_USEFUL_SHARE, _MAX_NEGLIGIBLE_SHARE = 0.01, 0.05
_MIN_ROWS_PER_TASK, _MIN_SHARED_ROWS = 5, 3
# A column describes tasks, not rows, if at most this share of its variance is within tasks.
_MAX_WITHIN_TASK_SHARE = 0.05
_MAX_VALUES = 2**25
_WEIGHT_STREAM = 50
_TOLERANCE, _MIN_NORM = 1e-9, 1e-30


def compute_max_draws(probes: Design) -> int:
    """The number of draws for which `Contributions` holds a bounded number of values."""
    return _MAX_VALUES // (len(probes) * (len(probes.views) + 2))


class Contributions:
    """The parts of η but the intercepts: the linear terms of each view, and then `extra_terms`."""

    def __init__(self, predictor: LinearPredictor, probes: Design) -> None:
        self.predictor, self.model, self.probes = predictor, predictor.model, probes
        self.extra_terms = find_extra_terms(self.model)
        self.has_part: Annotated[np.ndarray, "parts rows"] = np.array(
            [scaler.has[probes.task] for scaler in self.model.features.scalers]
            + [np.ones(len(probes), bool)] * len(self.extra_terms)
        )
        # Centring within tasks would leave little of tasks that have a row or two among the probes.
        is_within_tasks = len(probes) >= _MIN_ROWS_PER_TASK * len(np.unique(probes.task))
        self.values = np.empty((*self.has_part.shape, predictor.posterior.draw_count), np.float32)
        for index, (view, has_view) in enumerate(zip(probes.views, self.has_part, strict=False)):
            values = subtract_group_means(self._compute_view(index, view), probes.task if is_within_tasks else has_view)
            if is_within_tasks and (is_task_level := _find_task_level_columns(self.model, probes, index)).any():
                between_tasks = self._compute_view(index, replace(view, values=view.to_dense() * is_task_level))
                between_tasks -= subtract_group_means(between_tasks, probes.task)
                values += subtract_group_means(between_tasks, has_view)
            self.values[index] = values * has_view[:, None]
        for index, term in enumerate(self.extra_terms, len(probes.views)):
            # A group's levels may be nested in the tasks, or be constant within them.
            group = probes.task * (is_within_tasks and not isinstance(term, Group))
            self.values[index] = subtract_group_means(predictor(probes, [term]), group)

    def compute_shares(self, weights: RowDraws | None = None) -> Annotated[np.ndarray, "parts draws"]:
        """Each part's variance, over the sum of all the parts' and the noise's."""
        weights = np.ones(self.values.shape[1:], np.float32) if weights is None else weights
        variances = np.einsum("vis,vis,is->vs", self.values, self.values, weights).astype(float)
        return variances / (variances.sum(0) + (self._noise_variance * weights).sum(0))

    def compute_word_share(self) -> Annotated[np.ndarray, "1 draws"]:
        """The sum of the shares of the word clusters and of the views that they are built from."""
        is_words = self._mark_parts(WordClusters, self.model.features.is_words)
        return self.compute_shares(self._bootstrap_weights)[is_words].sum(0, keepdims=True)

    def compute_correlations(
        self, weights: RowDraws | None = None, chosen: np.ndarray | slice = slice(None)
    ) -> Annotated[np.ndarray, "pairs draws"]:
        """For the `chosen` of `pairs`, over the rows of the tasks that have both views."""
        weights = np.ones(self.values.shape[1:], np.float32) if weights is None else weights
        pairs = self.pairs.T[chosen]
        values = np.empty((len(pairs), self.values.shape[2]))
        for index, views in enumerate(pairs):
            has_both = self.has_part[views].all(0)
            weight, parts = weights[has_both], (self.values[view, has_both] for view in views)
            first, second = ((part - np.average(part, 0, weight)) * np.sqrt(weight) for part in parts)
            norms = np.linalg.norm(first, axis=0) * np.linalg.norm(second, axis=0)
            values[index] = (first * second).sum(0) / norms.clip(_MIN_NORM)
        return values.clip(-1, 1)

    def build_part_index(self, schema: Schema) -> pd.Index:
        labels = [get_importance_label(term, schema) for term in self.extra_terms]
        return build_index([*schema.view_names, *labels], "view")

    def build_pair_index(self, schema: Schema) -> pd.MultiIndex:
        return build_multi_index(view=(schema.view_names, self.pairs[0]), other=(schema.view_names, self.pairs[1]))

    def build_importance_table(self, schema: Schema, level: float, has_signal: bool) -> pd.DataFrame:
        table = Quantities(self.build_part_index(schema), self.compute_shares(self._bootstrap_weights)).to_table(level)
        is_useful = self._find_clear_parts(level, has_signal) & (table["lower"] > _MIN_USEFUL_SHARE)
        is_negligible = (table["upper"].to_numpy() < _MAX_NEGLIGIBLE_SHARE) & self.has_part.any(1)
        # Words may act through their clusters, and numbers through the smooth term.
        is_words, view_count = self.model.features.is_words, len(self.probes.views)
        for kind, is_source in ((WordClusters, is_words), (Smooth, ~is_words)):
            is_negligible[:view_count] &= ~is_source | is_negligible[self._mark_parts(kind)].all()
        return table.assign(verdict=np.select([is_useful, is_negligible], ["useful", "little use"], "unclear"))

    def build_consistency_table(
        self, schema: Schema, level: float, has_signal: bool, chosen: np.ndarray | slice = slice(None)
    ) -> pd.DataFrame:
        values = self.compute_correlations(self._bootstrap_weights, chosen)
        table = Quantities(self.build_pair_index(schema)[chosen], values).to_table(level)
        is_clear = self._find_clear_parts(level, has_signal)
        verdicts = np.array(VERDICTS)[classify_correlations(table["lower"].to_numpy(), table["upper"].to_numpy())]
        return table.assign(verdict=np.where(is_clear[self.pairs[:, chosen]].all(0), verdicts, "unclear"))

    @cached_property
    def pairs(self) -> Annotated[np.ndarray, "2 pairs"]:
        """The pairs of views that vary together on at least `_MIN_SHARED_ROWS` probe rows."""
        view_count = len(self.probes.views)
        rows = self.has_part[:view_count] & (np.abs(self.values[:view_count]).max((1, 2)) > _TOLERANCE)[:, None]
        return np.array(np.nonzero(np.triu(rows.astype(int) @ rows.T >= _MIN_SHARED_ROWS, 1)))

    def _compute_view(self, index: int, view: ScaledView) -> RowDraws:
        design = build_view_design(self.probes, self.probes.task, index, view)
        return self.predictor(design, [term for term in self.model.terms if term.is_linear_in_views])

    def _mark_parts(self, kind: type[Term], views: np.ndarray | bool = False) -> np.ndarray:
        """The mask of the extra terms of this `kind`, after the mask `views`."""
        is_kind = np.array([isinstance(term, kind) for term in self.extra_terms], bool)
        return np.r_[np.broadcast_to(views, len(self.probes.views)), is_kind]

    def _find_clear_parts(self, level: float, has_signal: bool) -> np.ndarray:
        """Which parts the labels have shown to differ from 0. A group's spread can be known where no level is."""
        is_nonzero = np.array([excludes_zero(values, (1 + level) / 2) for values in self.values])
        return is_nonzero & (has_signal | self._mark_parts(Missingness)) | self._mark_parts(Group)

    @cached_property
    def _noise_variance(self) -> Annotated[np.ndarray, "rows|1 draws|1"]:
        exposure = np.full(len(self.probes), self.model.outcomes.exposure.mean())
        return compute_noise_variance(self.model.likelihood, compute_latent([self.predictor], self.probes, exposure))

    @cached_property
    def _bootstrap_weights(self) -> RowDraws:
        """Bayesian bootstrap weights, so that intervals allow for the probe rows being only a sample."""
        uniform = self.predictor.posterior.draw_noise((_WEIGHT_STREAM,), (len(self.probes),), uniform=True).T
        return np.ascontiguousarray(-np.log1p(-uniform), np.float32)


def _find_task_level_columns(model: Model, probes: Design, index: int) -> np.ndarray:
    """The mask of a dense view's columns that differ between tasks and hardly within them."""
    if model.features.scalers[index].is_sparse:
        return np.zeros(1, bool)
    values = probes.views[index].to_dense()
    variance = values.var(0)
    return (variance > _TOLERANCE) & (
        subtract_group_means(values, probes.task).var(0) <= _MAX_WITHIN_TASK_SHARE * variance
    )
