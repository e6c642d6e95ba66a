"""One model of one data set: its terms, likelihood and graph, and the labelled rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np

from bayes_m2tv.features.features import Design, Features
from bayes_m2tv.model.hyperparameters import Structure
from bayes_m2tv.model.likelihoods.likelihood import Likelihood, Outcomes
from bayes_m2tv.model.matrix_dp import build_view_structure
from bayes_m2tv.model.prior import Prior
from bayes_m2tv.model.task_graph import TaskGraph
from bayes_m2tv.model.terms.term import Term


@dataclass(frozen=True)
class Model:
    """η = Σ terms and y ~ likelihood(η). Both engines, prediction and simulation read this one definition."""

    features: Features
    terms: tuple[Term, ...]
    likelihood: Likelihood
    graph: TaskGraph
    prior: Prior
    truncation: int
    view_prior: str
    task_prior: str
    design: Design
    """The labelled rows."""
    outcomes: Outcomes
    error_subject: Annotated[np.ndarray, "labels"] | None
    """Each label's subject, where K_ε correlates its errors. A repeat within a task has a negative code of its own."""
    is_aligned: bool
    """Whether every task has the same features for a subject, as with several outcomes."""
    has_free_kernels: bool

    @property
    def task_count(self) -> int:
        return len(self.graph.degree)

    @cached_property
    def scale_offsets(self) -> dict[str, int]:
        """The index of each term's first scale among all the scales."""
        offsets = np.cumsum([0, *(len(term.scales) for term in self.terms)])
        return {term.name: int(offset) for term, offset in zip(self.terms, offsets[:-1], strict=True)}

    def offset_scale_indices(self, term: Term, indices: np.ndarray | int) -> np.ndarray:
        """From indices among `term`'s scales to indices among all the scales. -1, for no scale, stays -1."""
        return np.where(indices < 0, -1, indices + self.scale_offsets[term.name])

    @cached_property
    def structure(self) -> Structure:
        prior, scales = self.prior, [scale for term in self.terms for scale in term.scales]
        sigma2_ratios = [prior.coupling] if self.error_subject is None else [prior.coupling, 1.0]
        return Structure(
            graph=self.graph,
            views=build_view_structure(self.features, self.view_prior == "matrix_dp"),
            scale_prior=np.array([scale.prior for scale in scales]),
            scale_power=np.array([scale.power for scale in scales]),
            noise_prior=np.array([prior.noise, prior.noise_spread] if self.likelihood.has_noise else []),
            label_counts=np.bincount(self.design.task, minlength=self.task_count).astype(float),
            sigma2_median=self.task_count * np.array(sigma2_ratios),
            decay_prior=np.array(prior.decay, float),
            likelihood_prior=self.likelihood.get_parameter_prior(),
            concentration_rate=np.array(prior.concentration_rate, float),
            spike_prior=np.array(prior.spike, float),
            atom_freedom=np.array(prior.atom_freedom, float),
            atom_count=int(self.truncation),
            has_free_kernels=self.has_free_kernels,
            has_gain=self.likelihood.has_gain,
        )
