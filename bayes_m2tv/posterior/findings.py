"""One output's reported quantities, bounded in number, and each computed once."""

from functools import cached_property
from typing import Annotated

import numpy as np
import pandas as pd

from bayes_m2tv.data.schema import Schema
from bayes_m2tv.model.terms import Intercept
from bayes_m2tv.posterior.averages import compute_mean_slopes, compute_task_means
from bayes_m2tv.posterior.coefficients import Columns, rank_columns
from bayes_m2tv.posterior.evidence import compute_targets, has_signal
from bayes_m2tv.posterior.labelling import build_index
from bayes_m2tv.posterior.linear_predictor import build_blank_design
from bayes_m2tv.posterior.links import get_eta_units
from bayes_m2tv.posterior.posterior import Fit
from bayes_m2tv.posterior.predictor import build_linear_predictors
from bayes_m2tv.posterior.quantities import Quantities, find_leading_tasks
from bayes_m2tv.posterior.tasks import build_task_pair_index, compute_task_correlations
from bayes_m2tv.posterior.views import Contributions, compute_max_draws

MAX_TASKS = 30
MAX_VIEW_PAIRS = 200
MAX_COEFFICIENT_TASKS = 8
MAX_FEATURES = 40
_MAX_COMPARED_TASKS, _MAX_COMPARED_VIEWS = 6, 6


class Findings:
    """`posterior` is `fit.posterior`, thinned if there are many views. `output` is the class of a multinomial."""

    def __init__(self, fit: Fit, output: int = 0) -> None:
        self.fit, self.model, self.output = fit, fit.model, output
        self.posterior = fit.posterior.thin_draws(compute_max_draws(fit.probes))
        self.predictor = build_linear_predictors(self.posterior)[output]

    @cached_property
    def has_signal(self) -> bool:
        return has_signal(self.model, compute_targets(self.model)[self.output])

    @cached_property
    def contributions(self) -> Contributions:
        return Contributions(self.predictor, self.fit.probes)

    @cached_property
    def leading_columns(self) -> np.ndarray:
        """The stacked views' columns among which the summary finds effects: `MAX_FEATURES` of numbers, and of words."""
        features, order = self.model.features, rank_columns(self.model, self.output)
        is_word = np.repeat(features.is_words, [len(scaler.scale) for scaler in features.scalers])[order]
        return np.sort(np.r_[order[~is_word][:MAX_FEATURES], order[is_word][:MAX_FEATURES]])

    @cached_property
    def leading_view_pairs(self) -> np.ndarray:
        """Indices of the pairs among the views with the largest shares, which are those that the summary compares."""
        shares = self._shares[: len(self.fit.probes.views)].mean(1)
        return np.flatnonzero(np.isin(self.contributions.pairs, np.argsort(-shares)[:_MAX_COMPARED_VIEWS]).all(0))

    @cached_property
    def task_means(self) -> tuple[np.ndarray, Annotated[np.ndarray, "tasks draws"]]:
        """Up to `MAX_TASKS` tasks, which have the highest and the lowest mean η, and those means."""
        means = compute_task_means(self.predictor)
        order = np.argsort(means.mean(1))
        chosen = np.union1d(order[: MAX_TASKS // 2], order[-MAX_TASKS // 2 :])
        return np.unique(self.model.design.task)[chosen], means[chosen]

    @cached_property
    def reported_draws(self) -> dict[str, Annotated[np.ndarray, "quantities draws"]]:
        """The draws behind the summary's figures, on which convergence is judged. They need no schema."""
        tasks = find_leading_tasks(self.model, _MAX_COMPARED_TASKS)
        return {
            "mean_slope": compute_mean_slopes(self.predictor, self.leading_columns),
            "task_mean": self.task_means[1],
            "task_correlation": compute_task_correlations(self.predictor, tasks),
            "view_importance": self._shares,
            "view_consistency": self.contributions.compute_correlations(chosen=self.leading_view_pairs),
        }

    @cached_property
    def _shares(self) -> Annotated[np.ndarray, "parts draws"]:
        return self.contributions.compute_shares()

    def compute_quantities(self, schema: Schema) -> dict[str, Quantities]:
        """All that is identified, in the outcome's units where the link is linear. An empty kind is left out."""
        model, predictor, contributions, probes = self.model, self.predictor, self.contributions, self.fit.probes
        likelihood, tasks = model.likelihood, find_leading_tasks(model, MAX_TASKS)
        task_index = build_index((schema.task_names[task] for task in tasks), "task")
        average = build_blank_design(probes, tasks)
        average.own[:, 0] = average.common[:, 0] = 1
        intercept = predictor(average, [term for term in model.terms if isinstance(term, Intercept)])
        quantities = {
            "eta": Quantities(
                pd.Index(self.fit.probe_rows, name="probe"), likelihood.to_outcome_units(predictor(probes), probes.task)
            ),
            "intercept": Quantities(task_index, likelihood.to_outcome_units(intercept, tasks)),
            "task_correlation": Quantities(
                build_task_pair_index(schema, tasks), compute_task_correlations(predictor, tasks)
            ),
            "view_importance": Quantities(contributions.build_part_index(schema), self._shares),
            "view_consistency": Quantities(
                contributions.build_pair_index(schema)[:MAX_VIEW_PAIRS],
                contributions.compute_correlations(chosen=slice(MAX_VIEW_PAIRS)),
            ),
            "coefficient": Columns(model, schema).compute_leading_draws(
                predictor, find_leading_tasks(model, MAX_COEFFICIENT_TASKS), MAX_FEATURES
            ),
        }
        if likelihood.has_noise:
            unit = get_eta_units(likelihood, tasks)[:, None]
            quantities["noise"] = Quantities(task_index, self.posterior.flat["noise"].T[tasks].astype(float) * unit)
        return {name: part for name, part in quantities.items() if len(part.labels)}


def build_findings(fit: Fit, max_count: int) -> list[Findings]:
    """One for each of the first `max_count` outputs."""
    return [Findings(fit, output) for output in range(min(fit.model.likelihood.output_count, max_count))]
