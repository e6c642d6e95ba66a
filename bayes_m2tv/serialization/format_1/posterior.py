"""The posterior of a converted model, and the model that `extend` fits to replace it."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bayes_m2tv.features.span import Span
from bayes_m2tv.model.building import MAX_FREE_TASKS, choose_amplitudes
from bayes_m2tv.model.likelihoods.binary import Binary
from bayes_m2tv.model.likelihoods.likelihood import Likelihood
from bayes_m2tv.model.likelihoods.multinomial import Multinomial
from bayes_m2tv.model.model import Model
from bayes_m2tv.model.task_graph import truncate_graph
from bayes_m2tv.model.terms import TERMS
from bayes_m2tv.model.terms.term import TermContext
from bayes_m2tv.posterior.posterior import Posterior


@dataclass(frozen=True, kw_only=True)
class ConvertedPosterior(Posterior):
    """`draws` has those of `Posterior`'s arrays that format 1 stored, and these:

    loadings                   l_t in {1, 0, -1}, which multiplies task t's row of K; already part of `task_shared`
    inverse_beta               1 / β, averaged over tasks
    view_covariance            the trace of each block of Ψ, weighted by the variances of the scores
    prior_draws/<term>         (columns,), from which new tasks' coefficients are made
    ridge/coefficients         (tasks, coordinates): the ridge term within `spans`, or else
    ridge/dual, ridge/seed     the inputs from which it is recomputed

    With more than two classes, each class has its own hyperparameters, named outputs/<class index>/<name>.
    `moments` has "ridge <view>", flattened from (view columns, tasks), where the ridge term was too wide to draw.
    """

    spans: tuple[Span, ...]
    """One for each view, where the ridge term is drawn within the labelled rows' span."""
    loading_prior: tuple[float, ...]
    """The prior probabilities of the loadings 1, 0 and -1."""
    output: int = 0
    """The class that `select_output` chose."""

    @property
    def shape(self) -> tuple[int, int]:
        return self.draws["noise"].shape[:2]

    def select_output(self, output: int) -> Self:
        """A copy with this output's hyperparameters under their plain names."""
        prefix = f"outputs/{output}/"
        draws = {name.removeprefix(prefix): values for name, values in self.draws.items() if name.startswith(prefix)}
        return replace(self, draws=self.draws | draws, seed=self.seed - self.output + output, output=output)

    def discard_draws(self) -> Posterior:
        return Posterior(_rebuild_model(self.model, is_wide=bool(self.moments)), {}, self.seed)


def build_term_context(model: Model, is_wide: bool) -> TermContext:
    """The stored rows have no groups and no record of missing cells, and format 1 had no smooth term."""
    prior = model.prior
    assert prior.ridge is not None
    return TermContext(
        features=model.features,
        design=model.design,
        task_count=model.task_count,
        prior=prior,
        amplitudes=choose_amplitudes(model.likelihood, prior),
        ridge_scale=prior.ridge,
        ridge_form="sparse" if is_wide else "kernel",
        is_aligned=model.is_aligned,
        group_names=(),
        smooth_targets=None,
        has_link=model.likelihood.is_categorical,
        get_pilot_columns=lambda: np.zeros((len(model.design), 0)),
    )


def _rebuild_model(model: Model, is_wide: bool) -> Model:
    """The same features, rows and prior, with terms and a likelihood that the engines can fit."""
    likelihood: Likelihood = model.likelihood
    if likelihood.is_categorical:
        likelihood = Binary() if likelihood.output_count == 1 else Multinomial(likelihood.output_count)
    context, task_count = build_term_context(replace(model, likelihood=likelihood), is_wide), model.task_count
    return replace(
        model,
        terms=tuple(term for kind in TERMS.values() for term in kind.build_terms(context)),
        likelihood=likelihood,
        graph=truncate_graph(model.graph, model.prior.coupling * task_count),
        error_subject=model.error_subject if likelihood.supports_correlated_errors else None,
        has_free_kernels=model.has_free_kernels and task_count <= MAX_FREE_TASKS,
    )
