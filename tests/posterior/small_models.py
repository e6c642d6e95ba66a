"""Unfitted models of each family and term, and the dense prior covariance of their η."""

from functools import cache

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier

from bayes_m2tv.estimators.preparation import prepare_fit
from bayes_m2tv.model.task_graph import TaskCovariance
from examples.benchmarks.agreement import build_case


def prepare_case(case):
    """The schema, the dataset and the fit without draws."""
    estimator, arguments = case
    rows = (arguments.get(name) for name in ("X", "y", "task", "subject"))
    schema, dataset = estimator._read_training(*rows, is_classifier(estimator), arguments.get("sample_weight"))
    return schema, dataset, prepare_fit(schema, dataset, estimator.get_params(deep=False))


@cache
def build_small_model(name, row_count=36):
    return prepare_case(build_case(name, row_count))[2].model


def compute_eta_covariance(posterior, index):
    """Over the labels, for one draw of the hyperparameters and one output."""
    model, draw = posterior.model, {name: values[index] for name, values in posterior.flat.items()}
    task, views = model.design.task, posterior.compute_view_covariance()
    kernel = TaskCovariance(draw["task_own"], draw["task_shared"]).to_matrix()[np.ix_(task, task)]
    scores = model.features.compute_scores(model.design)
    covariance = kernel * (scores @ views._make(field[index] for field in views).to_matrix() @ scores.T)
    for term in model.terms:
        columns = sparse.csr_array(term.compute_columns(model.design)).toarray()
        indices = term.get_scale_indices(columns.shape[1])
        columns = columns * draw["scales"][model.scale_offsets[term.name] + indices] * (indices >= 0)
        covariance += columns @ columns.T * {"kernel": kernel, "own": task[:, None] == task, "common": 1}[term.sharing]
    return covariance


def compute_error_covariance(posterior, index):
    model, task = posterior.model, posterior.model.design.task
    if model.error_subject is None:
        return np.diag(posterior.flat["noise"][index, task] ** 2 / model.outcomes.weight)
    own, shared = (posterior.flat[name][index, task] for name in ("error_own", "error_shared"))
    return np.diag(own**2) + shared @ shared.T * (model.error_subject[:, None] == model.error_subject)
