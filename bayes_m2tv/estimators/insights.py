"""The estimators' methods for posterior summaries and convergence diagnostics."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import pandas as pd
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from bayes_m2tv.data.dataset import Dataset
from bayes_m2tv.data.inputs import get_row_index
from bayes_m2tv.data.schema import Schema
from bayes_m2tv.estimators.options import check_count, check_level
from bayes_m2tv.posterior.labelling import concat_by_class
from bayes_m2tv.posterior.posterior import Fit
lazy from bayes_m2tv.posterior import parameters, suggestions
lazy from bayes_m2tv.posterior.coefficients import Selection, build_coefficient_table
lazy from bayes_m2tv.posterior.convergence import find_unmixed_parameters
lazy from bayes_m2tv.posterior.diagnostics import build_diagnostics_table
lazy from bayes_m2tv.posterior.findings import Findings
lazy from bayes_m2tv.posterior.summary import build_summary
lazy from bayes_m2tv.posterior.tasks import build_task_correlation_table


class Insights:
    """A mixin for estimators with `schema_` and `fit_`. A multinomial's tables have an outer "class" level."""

    schema_: Schema
    fit_: Fit
    converged_: bool
    inference: str
    _read_rows: Callable[..., Dataset]

    def task_correlation(self, level: float = 0.9) -> pd.DataFrame:
        """The correlation of each pair of tasks' effects: "related", "unrelated", "opposed" or "unclear"."""
        level = check_level(level)
        return self._build_table(
            lambda findings: build_task_correlation_table(findings.predictor, self.schema_, level, findings.has_signal)
        )

    def view_consistency(self, level: float = 0.9) -> pd.DataFrame:
        """The correlation over rows of two views' effects: "consistent", "unrelated", "opposed" or "unclear"."""
        level = check_level(level)
        return self._build_table(
            lambda findings: findings.contributions.build_consistency_table(self.schema_, level, findings.has_signal)
        )

    def view_importance(self, level: float = 0.9) -> pd.DataFrame:
        """Each view's share of the variance, of which noise has the rest: "useful", "little use" or "unclear"."""
        level = check_level(level)
        return self._build_table(
            lambda findings: findings.contributions.build_importance_table(self.schema_, level, findings.has_signal)
        )

    def coefficients(self, task: Selection = None, view: Selection = None, level: float = 0.9) -> pd.DataFrame:
        """The change in the outcome, or in η for classes, for one unit of a column; for a category, from its average.

        Where the model is not linear, it is the mean slope over the task's labelled rows.
        `task` and `view` are each a name or a list of names. A table holds at most 1,000,000 coefficients.
        """
        check_is_fitted(self)
        return build_coefficient_table(self.fit_.posterior, self.schema_, task, view, check_level(level))

    def get_task_adjacency(self) -> pd.DataFrame:
        """The task graph that the model uses, by task name. Its weights are scaled to a mean degree of 1."""
        check_is_fitted(self)
        return parameters.build_task_adjacency(self.fit_.posterior, self.schema_)

    def get_task_kernel(self) -> pd.DataFrame:
        """The posterior mean of K, the prior covariance of the tasks' coefficients, by task name."""
        check_is_fitted(self)
        return parameters.build_class_tables(parameters.build_task_kernel, self.fit_.posterior, self.schema_)

    def get_view_dependence(self, level: float = 0.9) -> pd.DataFrame:
        """For two views, `spike_probability` = P(Ψ_vv' = 0), and the block's mean `strength` with its interval."""
        self._check_spike_mixing()
        build_table = partial(parameters.build_view_dependence, level=check_level(level))
        return parameters.build_class_tables(build_table, self.fit_.posterior, self.schema_)

    def get_view_clusters(self) -> pd.DataFrame:
        """For two pairs of views, the probability that they share an atom. It covers 1,275 pairs, or 50 views."""
        self._check_spike_mixing()
        return parameters.build_class_tables(parameters.build_view_clusters, self.fit_.posterior, self.schema_)

    def describe_features(self) -> pd.DataFrame:
        """Each column: its view, how it was read, how much is missing, and why it was left out."""
        check_is_fitted(self)
        return self.schema_.describe_columns()

    def diagnostics(self) -> pd.DataFrame:
        """For Gibbs, R-hat and effective sample sizes of what is reported; otherwise the ELBO, steps and Pareto k."""
        check_is_fitted(self)
        return build_diagnostics_table(self.fit_, self.schema_)

    def summary(self) -> str:
        """The model, its convergence and fit, its estimates, and related tasks and views, in plain words."""
        check_is_fitted(self)
        return build_summary(self.fit_, self.schema_, self.converged_, self.inference)

    def suggest_labels(self, X: Any, n: int = 10, task: Any = None, subject: Any = None) -> pd.DataFrame:
        """Up to `n` rows of X to label next, best first, on X's index, and none that was labelled in fitting.

        `position` is the row's position in X. `score` is the share of the predictions' posterior variance on X that its
        label is expected to remove, after the labels above it.
        """
        check_count("n", n, (1, suggestions.MAX_SUGGESTIONS))
        dataset = self._read_rows(X, task, subject)
        rows, scores = suggestions.suggest_rows(
            self.fit_.posterior, dataset, len(self.schema_.outcome_names), len(self.schema_.classes or ()), n
        )
        return pd.DataFrame({"position": rows, "score": scores}, get_row_index(X)[rows])

    def _check_spike_mixing(self) -> None:
        """`converged_` does not cover the spike flags, so a table of the matrix DP needs its own warning."""
        check_is_fitted(self)
        posterior = self.fit_.posterior
        is_applicable = self.fit_.approximation is None and len(parameters.find_reported_pairs(posterior))
        if is_applicable and "spike" in find_unmixed_parameters(posterior):
            warnings.warn(
                "The spike flags have too few effective draws, so these probabilities may be inaccurate. "
                "See the rows 'spike' of diagnostics(), and call extend() for more draws.",
                ConvergenceWarning,
                stacklevel=3,
            )

    def _build_table(self, build: Callable[[Findings], pd.DataFrame]) -> pd.DataFrame:
        check_is_fitted(self)
        outputs = range(self.fit_.model.likelihood.output_count)
        return concat_by_class([build(Findings(self.fit_, output)) for output in outputs], self.schema_)
