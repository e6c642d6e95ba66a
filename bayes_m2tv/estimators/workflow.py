"""The estimators' methods for a Bayesian workflow: prior and leave-one-out checks, and export to ArviZ and NumPyro."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted
lazy import xarray

from bayes_m2tv.data.dataset import Dataset
from bayes_m2tv.data.inputs import get_row_index
from bayes_m2tv.data.schema import Schema
from bayes_m2tv.estimators.base import unstack_outcomes
from bayes_m2tv.estimators.options import check_count, check_level
from bayes_m2tv.model.arrays import Array
from bayes_m2tv.posterior.posterior import Fit
lazy from bayes_m2tv.estimators.preparation import prepare_fit
lazy from bayes_m2tv.inference.numpyro_export import build_numpyro_model
lazy from bayes_m2tv.posterior.fit_check import build_fit_table
lazy from bayes_m2tv.posterior.inference_data import build_inference_data
lazy from bayes_m2tv.posterior.labelling import label_draws
lazy from bayes_m2tv.posterior.prior_draws import draw_prior, draw_prior_outcomes


class Workflow:
    """A mixin for the Bayesian estimators."""

    schema_: Schema
    fit_: Fit
    random_state: int | np.random.Generator | np.random.RandomState | None
    _check_options: Callable[..., dict[str, Any]]
    _read_training: Callable[..., tuple[Schema, Dataset]]

    def check_fit(self, level: float = 0.9) -> pd.DataFrame:
        """How well each label is predicted from all the others, by task and then "overall", without refitting.

        rows                  the labels checked: all of them, up to a random 32,768, or fewer beyond two classes
        log_score             the mean log predictive density or probability; higher is better
        baseline_log_score    the same for each task's average, which ignores the features
        coverage              of the `level` intervals; for classes, of the smallest sets with that probability
        accuracy, confidence  for classes: the share predicted correctly, and the share that the model expects
        rmse, baseline_rmse   for numbers, unless some are censored
        misfit                where the model clearly misses the data, in words; "" if the checks find nothing
        """
        check_is_fitted(self)
        return build_fit_table(self.fit_.posterior, self.schema_, check_level(level))

    def to_arviz(self, max_labels: int | None = None) -> xarray.DataTree:
        """The posterior, the prior, the pointwise log likelihood and predictive draws, as ArviZ's groups.

        Groups with a value for each label hold a random `max_labels` of them at most. By default that is as many as
        fit in about 400 MB, with a warning if some are left out.
        """
        check_is_fitted(self)
        if max_labels is not None:
            check_count("max_labels", max_labels, (1, 10**9))
        return build_inference_data(self.fit_, self.schema_, max_labels)

    def sample_prior_predictive(
        self, X: Any, y: Any, task: Any = None, subject: Any = None, draws: int = 500
    ) -> xarray.DataArray:
        """Draws of every row's outcome from the prior, as (chain, draw, row, [outcome]). Nothing is fitted.

        As in `fit`, `y` determines the family, the outcome's units and range, and the terms.
        """
        check_count("draws", draws)
        schema, dataset = self._read_training(X, y, task, subject, is_classifier(self))
        model = prepare_fit(schema, dataset, self._check_options()).model
        prior = draw_prior(model, draws, int(np.random.default_rng(self.random_state).integers(2**31)))
        values = draw_prior_outcomes(prior, dataset)[1]
        if schema.classes:
            values = schema.get_class_array()[values]
        return label_draws(unstack_outcomes(schema, values), prior.shape, schema, get_row_index(X), "outcome")

    def numpyro_model(
        self, X: Any, y: Any, task: Any = None, subject: Any = None, sample_weight: Any = None
    ) -> Callable[..., Array]:
        """The exact model for this data and these options, as a NumPyro model function. Nothing is fitted.

        Run it with `DiscreteHMCGibbs(NUTS(model))` in float64. The site `y` has one value for each label, and is drawn
        if the function is called with y=None. `eta` has η for every row, with a column for each class of a
        multinomial. Other sites are `alpha`, `pi`, `spike`, `beta`, `sigma2`, `task_kernel` and `view_covariance`.
        """
        schema, dataset = self._read_training(X, y, task, subject, is_classifier(self), sample_weight)
        fit = prepare_fit(schema, dataset, self._check_options())
        return build_numpyro_model(fit.model, fit.model.features.build_design(dataset), fit.labelled_rows)
