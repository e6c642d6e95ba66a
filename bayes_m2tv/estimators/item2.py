"""IteM² as a scikit-learn classifier."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_consistent_length, check_is_fitted

from bayes_m2tv.data.reading import read_outcomes
from bayes_m2tv.estimators.base import TableEstimator
from bayes_m2tv.estimators.item2_weights import read_task_weights, read_view_weights
from bayes_m2tv.item2.graph import build_graph
from bayes_m2tv.item2.kernel import compute_exact_kernel, compute_theorem_kernel, list_feature_points
from bayes_m2tv.item2.propagation import DEFAULT_A, DEFAULT_B, DEFAULT_MU, Weights, broadcast_weights, propagate
from bayes_m2tv.item2.scoring import RowScorer, fit_scorer
from bayes_m2tv.item2.signs import estimate_task_signs
from bayes_m2tv.item2.threshold import compute_new_row_thresholds, estimate_thresholds
from bayes_m2tv.posterior.labelling import build_index


class IteM2Classifier(ClassifierMixin, TableEstimator):
    """Graph-based multi-task, multi-view classification of two classes (He and Lawrence, ICML 2011).

    Parameters
    ----------
    a : float, mapping or DataFrame
        The weight of each view's graph: one number, `{view: number}`, `{view: {task: number}}`, or a DataFrame
        of tasks × views. An omitted entry is 1.
    mu : float, mapping or Series
        The weight of the labels: one number or `{task: number}`. An omitted entry is 0.01.
    b : float or "auto"
        The coupling between tasks that share a view; 0 fits each task alone. A number gives the paper's algorithm.
        "auto" is 1, with the coupling reversed for any task whose labels are opposed to the other tasks'.
    n_iter : int
        The number of iterations.
    views, task_column, subject_column, text_columns, categorical_columns, ignore_columns
        How X is read, as in `M2TVClassifier`. IteM² makes no use of subjects.

    Attributes
    ----------
    classes_ : the two labels; positive scores mean `classes_[1]`.
    transduction_ : Algorithm 3's label for every training row.
    scores_ : g for every training row.
    thresholds_ : a Series of the threshold that `decision_function` subtracts in each task.
    task_signs_ : a Series, −1 for each task whose coupling `b="auto"` reversed and 1 for the others.
    objective_ : the GraM² objective (Equation 2) after each iteration.
    """

    classes_: np.ndarray
    thresholds_: pd.Series
    _scorer: RowScorer
    _weights: Weights
    _labelled: np.ndarray
    _new_task_threshold: np.ndarray

    def __init__(
        self,
        a: float | Mapping | pd.Series | pd.DataFrame = DEFAULT_A,
        mu: float | Mapping | pd.Series = DEFAULT_MU,
        b: float | Literal["auto"] = "auto",
        n_iter: int = 100,
        *,
        views: Mapping | None = None,
        task_column: Hashable | None = None,
        subject_column: Hashable | None = None,
        text_columns: Any = None,
        categorical_columns: Any = None,
        ignore_columns: Any = None,
    ) -> None:
        self.a = a
        self.mu = mu
        self.b = b
        self.n_iter = n_iter
        self.views = views
        self.task_column = task_column
        self.subject_column = subject_column
        self.text_columns = text_columns
        self.categorical_columns = categorical_columns
        self.ignore_columns = ignore_columns

    def fit(self, X: Any, y: Any, task: Any = None, subject: Any = None) -> Self:
        """Propagate the labels to every row. A missing label marks an unlabelled row."""
        is_auto = isinstance(self.b, str) and self.b == "auto"
        if not is_auto and not (isinstance(self.b, Real) and 0 <= float(self.b) < np.inf):
            raise ValueError(f"b must be 'auto' or a finite non-negative number; got {self.b!r}")
        if not isinstance(self.n_iter, Integral) or self.n_iter < 1:
            raise ValueError(f"n_iter must be a positive integer; got {self.n_iter!r}")
        schema, dataset = self._read_training(X, y, task, subject, classification=True)
        classes = schema.get_class_array()
        if len(classes) != 2:
            raise ValueError(
                f"Only binary classification is supported by IteM2Classifier, but y has {len(classes)} classes. "
                "Use M2TVClassifier"
            )
        a = read_view_weights(self.a, schema.task_names, schema.view_names)
        mu = read_task_weights(self.mu, schema.task_names, "mu", DEFAULT_MU)

        graph, targets = build_graph(dataset), 2 * dataset.y - 1
        if not graph.links.nnz:
            raise ValueError("IteM²'s graph has no edges: every feature of X is constant, empty or missing")
        weights = broadcast_weights(graph, a, mu, DEFAULT_B if is_auto else float(self.b))
        if is_auto:
            weights = replace(weights, signs=estimate_task_signs(graph, targets, weights))
        solution = propagate(graph, targets, weights, self.n_iter)
        scorer = fit_scorer(graph, weights, solution)
        thresholds = estimate_thresholds(solution.scores, targets, graph.row_task, graph.n_tasks)
        is_positive = solution.scores > thresholds[graph.row_task]
        feature_scores = solution.scores - weights.compute_label_weights(graph) * np.nan_to_num(targets)
        new_row_threshold = compute_new_row_thresholds(feature_scores, is_positive, thresholds, targets, graph.row_task)
        pooled_task, aligned_targets = np.zeros_like(graph.row_task), weights.signs[graph.row_task] * targets
        new_task_threshold = estimate_thresholds(
            scorer.compute_new_task_scores(dataset), aligned_targets, pooled_task, 1
        )

        self.schema_, self.classes_, self.objective_ = schema, classes, solution.objective
        self.scores_ = self._unstack_outcomes(solution.scores)
        self.transduction_ = classes[self._unstack_outcomes(is_positive).astype(int)]
        self.thresholds_ = pd.Series(new_row_threshold, build_index(schema.task_names, "task"), name="threshold")
        self.task_signs_ = pd.Series(weights.signs.astype(int), self.thresholds_.index, name="sign")
        self._scorer, self._weights, self._labelled = scorer, weights, dataset.labelled
        self._new_task_threshold = new_task_threshold
        return self

    def decision_function(self, X: Any, task: Any = None, subject: Any = None) -> np.ndarray:
        """Each row's score through its features, minus its task's threshold. Positive means `classes_[1]`."""
        dataset = self._read_rows(X, task, subject)
        thresholds = np.append(self.thresholds_, self._new_task_threshold)
        return self._unstack_outcomes(
            self._scorer.compute_scores(dataset) - thresholds[np.minimum(dataset.task, len(thresholds) - 1)]
        )

    def predict(self, X: Any, task: Any = None, subject: Any = None) -> np.ndarray:
        """Each row's label. For an unlabelled training row it is the one in `transduction_`."""
        is_positive = self.decision_function(X, task, subject) > 0
        return self.classes_[is_positive.astype(int)]

    def score(self, X: Any, y: Any, sample_weight: Any = None, task: Any = None, subject: Any = None) -> float:
        """Accuracy on the rows that have a label. `y` may name a column of X."""
        is_positive = self.decision_function(X, task, subject) > 0
        truth = self._unstack_outcomes(read_outcomes(self.schema_, X, y))
        is_labelled = ~np.isnan(truth)
        if not is_labelled.any():
            raise ValueError("score requires at least one labelled row in y")
        if sample_weight is not None:
            check_consistent_length(truth, sample_weight)
            sample_weight = np.asarray(sample_weight, float)[np.nonzero(is_labelled)[0]]
        return float(np.average((is_positive == truth)[is_labelled], weights=sample_weight))

    def kernel(self, label_term: bool = True) -> pd.DataFrame:
        """GraM²'s reproducing kernel over the training rows, then each task's features; at most 4,000 in all.

        With `label_term`, the norm includes μ g² for each unlabelled row, and kernel regression on the labelled
        rows with ridge 1/μ gives the minimum of Equation 2. Without it, this is Theorem 4.2 with 2b for b.
        Both axes are labelled (task, view, position); a row has no view.
        """
        check_is_fitted(self)
        graph = self._scorer.graph
        points = list_feature_points(graph)
        if label_term:
            matrix = compute_exact_kernel(graph, points, self._weights, self._labelled)
        else:
            matrix = compute_theorem_kernel(graph, points, self._weights)
        row_count, view = len(graph.row_task), graph.block_view[points.block]
        position = np.concatenate([np.arange(row_count), points.feature - graph.feature_offsets[view]])
        index = pd.MultiIndex(
            levels=[self.thresholds_.index, build_index(self.schema_.view_names), np.arange(position.max() + 1)],
            codes=[
                np.append(graph.row_task, graph.block_task[points.block]),
                np.append([-1] * row_count, view),
                position,
            ],
            names=["task", "view", "position"],
        )
        return pd.DataFrame(matrix, index, index)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags
