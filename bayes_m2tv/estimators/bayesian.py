"""The base class of the Bayesian classifier and regressor: options, fitting and prediction."""

import time
import warnings
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from bayes_m2tv.data.files.writing import FilePath
from bayes_m2tv.data.inputs import get_row_index
from bayes_m2tv.data.reading import read_outcomes
from bayes_m2tv.estimators.base import TableEstimator
from bayes_m2tv.estimators.class_order import compute_class_order
from bayes_m2tv.estimators.estimands import Estimands
from bayes_m2tv.estimators.insights import Insights
from bayes_m2tv.estimators.options import check_choice, check_count, check_level, check_options, read_new_task_links
from bayes_m2tv.estimators.workflow import Workflow
from bayes_m2tv.features.family_selection import resolve_request
from bayes_m2tv.features.scaling import describe_out_of_bounds_cells
from bayes_m2tv.model.likelihoods import LIKELIHOODS
from bayes_m2tv.model.prior import Prior
from bayes_m2tv.posterior.labelling import label_draws
from bayes_m2tv.posterior.posterior import Fit
from bayes_m2tv.posterior.predictions import Predictions, compute_predictions, draw_predictions
from bayes_m2tv.posterior.predictor import Predictor
lazy from bayes_m2tv.estimators import fitting
lazy from bayes_m2tv.serialization.models import SavedModel, write_model

if TYPE_CHECKING:
    import xarray


class M2TVEstimator(Estimands, Insights, Workflow, TableEstimator):
    """Bayesian multi-task, multi-view learning.

    Parameters
    ----------
    views : dict or None
        From each view's name to its columns: names or glob patterns for a DataFrame, a slice or indices for a matrix.
    task_column, subject_column : hashable or None
        The columns that say which task, and which subject, a row belongs to.
    text_columns, categorical_columns, ignore_columns : list or None
        Columns to read as tf-idf, to read as indicators, and to leave out.
    family : str
        How the outcome is distributed around the linear predictor. "auto" chooses it from the outcome.
    group_columns : list or None
        Columns whose levels each get an effect, shrunk by a learned spread.
    exposure_column, event_column : hashable or None
        For counts, each row's exposure. For survival times, 1 at an event and 0 where follow-up ended first.
    smooth : "auto" or False
        Whether to add curves and interactions, as far as the labels support them.
    view_prior : {"matrix_dp", "independent"}
    task_prior : {"graph", "exchangeable", "independent"}
    inference : {"auto", "gibbs", "variational"}
        "auto" samples wherever that is practical.
    init : {"prior", "item2"}
        The initial point of a classifier's mode search.
    chains : int
    draws : int or None
        Draws for each chain. None samples until converged, up to a cap.
    warmup : int or None
        Sweeps before the first draw; for the variational engine, the maximum step count.
    max_time : float or None
        A time limit in seconds. A fit that reaches it keeps its draws so far.
    checkpoint : path or None
        A file that the sampler keeps up to date, and from which the same fit resumes if it was killed.
    rank : int or None
        The maximum number of vectors in the shared basis, for numbers and for words each.
    truncation : int
        Atoms in the matrix Dirichlet process.
    prior : Prior or None
    task_graph : DataFrame or None
        A labelled adjacency, in place of the one built from the features.
    n_jobs : int or None
        Chains to run at once; -1 uses every core.
    progress : bool or None
        None shows a bar on a terminal and in notebooks.
    random_state : int, Generator, RandomState or None
    """

    _default_quantity: ClassVar[str]
    fit_: Fit
    converged_: bool
    interrupted_: bool

    def __init__(
        self,
        *,
        views: Any = None,
        task_column: Any = None,
        subject_column: Any = None,
        text_columns: Any = None,
        categorical_columns: Any = None,
        ignore_columns: Any = None,
        family: str = "auto",
        group_columns: Any = None,
        exposure_column: Any = None,
        event_column: Any = None,
        smooth: str | bool = "auto",
        view_prior: str = "matrix_dp",
        task_prior: str = "graph",
        inference: str = "auto",
        init: str = "prior",
        chains: int = 4,
        draws: int | None = None,
        warmup: int | None = None,
        max_time: float | None = None,
        checkpoint: FilePath | None = None,
        rank: int | None = None,
        truncation: int = 6,
        prior: Prior | None = None,
        task_graph: pd.DataFrame | None = None,
        n_jobs: int | None = -1,
        progress: bool | None = None,
        random_state: Any = None,
    ) -> None:
        self.views = views
        self.task_column = task_column
        self.subject_column = subject_column
        self.text_columns = text_columns
        self.categorical_columns = categorical_columns
        self.ignore_columns = ignore_columns
        self.family = family
        self.group_columns = group_columns
        self.exposure_column = exposure_column
        self.event_column = event_column
        self.smooth = smooth
        self.view_prior = view_prior
        self.task_prior = task_prior
        self.inference = inference
        self.init = init
        self.chains = chains
        self.draws = draws
        self.warmup = warmup
        self.max_time = max_time
        self.checkpoint = checkpoint
        self.rank = rank
        self.truncation = truncation
        self.prior = prior
        self.task_graph = task_graph
        self.n_jobs = n_jobs
        self.progress = progress
        self.random_state = random_state

    def fit(self, X: Any, y: Any, task: Any = None, subject: Any = None, sample_weight: Any = None) -> Self:
        """Fit on every row. `y` is values, a column's name or several; a missing label marks an unlabelled row.

        `sample_weight` is a row's precision for numbers, and how many such rows there are for classes and counts.
        """
        start_time, options = time.monotonic(), self._check_options()
        schema, dataset = self._read_training(X, y, task, subject, is_classifier(self), sample_weight)
        self._store_fit(*fitting.fit_model(schema, dataset, options, start_time))
        self.schema_ = schema
        return self

    def extend(self, draws: int) -> Self:
        """Resume each chain and add `draws` draws to it."""
        check_is_fitted(self)
        check_count("draws", draws)
        self._store_fit(*fitting.extend_fit(self.fit_, draws, self.get_params(deep=False)))
        return self

    @property
    def inference_(self) -> str:
        """The engine that ran: "gibbs" or "variational"."""
        check_is_fitted(self)
        return self.fit_.inference

    @property
    def family_(self) -> str:
        """The family that was fitted."""
        check_is_fitted(self)
        return self.fit_.model.likelihood.family

    def predict(self, X: Any, task: Any = None, subject: Any = None, observed: Any = None) -> np.ndarray:
        """The most probable label, or the posterior mean. Several outcomes have a column each."""
        mean = self._compute_predictions(X, task, subject, observed).point
        return self._unstack_outcomes(self._compute_point_predictions(mean))

    def predict_interval(
        self,
        X: Any,
        level: float = 0.9,
        of: str | None = None,
        task: Any = None,
        subject: Any = None,
        observed: Any = None,
    ) -> np.ndarray:
        """Equal-tailed credible intervals, as (rows, [outcomes], [classes beyond two], 2).

        `of` is "outcome", a new observation, or "mean": the expected value, or a class's probability.
        """
        interval = self._compute_predictions(X, task, subject, observed, check_level(level), of).interval
        assert interval is not None
        return self._unstack_outcomes(interval[:, compute_class_order(self.schema_)] if interval.ndim > 2 else interval)

    def predict_table(
        self,
        X: Any,
        level: float = 0.9,
        task: Any = None,
        subject: Any = None,
        observed: Any = None,
        of: str | None = None,
    ) -> pd.DataFrame:
        """Predictions, means or probabilities, and intervals, on X's index."""
        mean, interval = self._compute_predictions(X, task, subject, observed, check_level(level), of)
        columns = {"prediction": self._compute_point_predictions(mean)} | self._build_table_columns(mean, interval)
        if self.schema_.several_outcomes:
            columns = {
                f"{outcome} {name}": self._unstack_outcomes(values)[:, index]
                for index, outcome in enumerate(self.schema_.outcome_names)
                for name, values in columns.items()
            }
        return pd.DataFrame(columns, index=get_row_index(X))

    def predict_draws(
        self, X: Any, of: str | None = None, task: Any = None, subject: Any = None, observed: Any = None
    ) -> "xarray.DataArray":
        """Posterior draws, as (chain, draw, row, [outcome], [class beyond two]). `of` is as for intervals."""
        of = self._resolve_quantity(of)
        values = draw_predictions(self._build_predictor(X, task, subject, observed), of, self.n_jobs)
        if of == "outcome" and is_classifier(self):
            values = self.schema_.get_class_array()[values]
        draws = label_draws(
            self._unstack_outcomes(values), self.fit_.posterior.shape, self.schema_, get_row_index(X), of
        )
        return draws.isel({"class": compute_class_order(self.schema_)}, missing_dims="ignore")

    def score(self, X: Any, y: Any, sample_weight: Any = None, task: Any = None, subject: Any = None) -> float:
        """Accuracy, or R², on the rows that have an outcome; the mean over outcomes if there are several."""
        mean = self._compute_predictions(X, task, subject, None).point
        outcome_count = len(self.schema_.outcome_names)
        truths, scores = read_outcomes(self.schema_, X, y).reshape(outcome_count, -1), []
        weight = np.ones(truths.shape[1]) if sample_weight is None else np.asarray(sample_weight, float)
        if weight.shape != truths.shape[1:]:
            raise ValueError(f"sample_weight has shape {weight.shape}, but X has {truths.shape[1]} rows.")
        for truth, outcome_mean in zip(truths, np.split(mean, outcome_count), strict=True):
            if (is_labelled := ~np.isnan(truth)).any():
                scores.append(self._compute_score(truth[is_labelled], outcome_mean[is_labelled], weight[is_labelled]))
        if not scores:
            raise ValueError("score requires at least one labelled row in y.")
        return float(np.mean(scores))

    def save(self, path: FilePath) -> None:
        """Write the fitted model to one file of arrays and JSON, which `bayes_m2tv.load` opens."""
        check_is_fitted(self)
        options = self.get_params(deep=False)
        write_model(path, SavedModel(options, self.schema_, self.fit_, self.converged_, self.interrupted_))

    def _check_options(self) -> dict[str, Any]:
        options = self.get_params(deep=False)
        check_options(options)
        families = [name for name, kind in LIKELIHOODS.items() if kind.is_categorical == is_classifier(self)]
        check_choice("family", self.family, ("auto", *families))
        for name in ("exposure_column", "event_column"):
            if is_classifier(self) and options[name] is not None:
                raise ValueError(f"{name}={options[name]!r} applies to M2TVRegressor only.")
        if not is_classifier(self):
            resolve_request(self.family, self.exposure_column is not None, self.event_column is not None)
        return options

    def _store_fit(self, fit: Fit, converged: bool, stop_reason: str) -> None:
        self.fit_, self.converged_, self.interrupted_ = fit, bool(converged), stop_reason == "interrupt"

    def _build_predictor(self, X: Any, task: Any, subject: Any, observed: Any) -> Predictor:
        dataset, fitted_names = self._read_rows(X, task, subject, observed), self.schema_.task_names
        if message := describe_out_of_bounds_cells(self.fit_.model.features.scalers, dataset, self.schema_):
            warnings.warn(message, stacklevel=4)
        links = read_new_task_links(self.task_graph, fitted_names, dataset.task_names[len(fitted_names) :])
        return Predictor(self.fit_.posterior, dataset, not self.schema_.several_outcomes, links)

    def _compute_predictions(
        self, X: Any, task: Any, subject: Any, observed: Any, level: float | None = None, of: str | None = None
    ) -> Predictions:
        return compute_predictions(
            self._build_predictor(X, task, subject, observed), level, self._resolve_quantity(of), self.n_jobs
        )

    def _resolve_quantity(self, of: str | None) -> str:
        check_choice("of", of, (None, "mean", "outcome"))
        return of or self._default_quantity

    def _compute_point_predictions(self, mean: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def _build_table_columns(self, mean: np.ndarray, interval: Any) -> dict[str, np.ndarray]:
        raise NotImplementedError

    def _compute_score(self, truth: np.ndarray, mean: np.ndarray, weight: np.ndarray) -> float:
        raise NotImplementedError
