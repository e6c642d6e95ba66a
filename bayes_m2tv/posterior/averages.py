"""Averages of η that need no schema, computed by averaging the columns before they meet the stored coefficients.

They stand in for the summary's effects and means when convergence is judged, at a small part of the cost.
"""

from typing import Annotated

import numpy as np
from scipy import sparse

from bayes_m2tv.features.scaling import build_task_averager
from bayes_m2tv.posterior.linear_predictor import LinearPredictor, build_direction_design
from bayes_m2tv.posterior.quantities import count_labels

_MAX_ROWS, _MIN_ROWS_PER_TASK = 1000, 4


def compute_task_means(predictor: LinearPredictor) -> Annotated[np.ndarray, "labelled_tasks draws"]:
    """The mean of η over a sample of each task's labelled rows."""
    model, draws = predictor.model, predictor.posterior.flat
    tasks, inverse = np.unique(model.design.task, return_inverse=True)
    order = np.lexsort([np.random.default_rng(0).random(len(inverse)), inverse])
    rank = np.arange(len(order)) - np.searchsorted(inverse[order], inverse[order])
    rows = order[rank < max(_MIN_ROWS_PER_TASK, _MAX_ROWS // len(tasks))]
    design, averaging = model.design.take(rows), build_task_averager(inverse[rows], len(tasks))
    means = np.zeros((len(tasks), predictor.posterior.draw_count))
    for term in model.terms:
        columns, stored = averaging @ term.compute_columns(design), draws[f"coefficients/{term.name}"]
        if term.sharing == "common":
            means += columns @ stored[:, predictor.output, 0].T
        else:
            for index, task in enumerate(tasks):
                means[index] += stored[:, predictor.output, task] @ columns[index].astype(stored.dtype)
    return means


def compute_mean_slopes(predictor: LinearPredictor, columns: np.ndarray) -> Annotated[np.ndarray, "columns draws"]:
    """The slopes of η's linear terms along these columns of the stacked views, averaged over the labels' tasks."""
    model, counts = predictor.model, count_labels(predictor.model)
    directions = sparse.eye_array(sum(len(view.offset) for view in model.design.views), format="csr")[columns]
    design = build_direction_design(model.design, np.full(len(columns), counts.argmax()), directions)
    slopes = np.zeros((len(columns), predictor.posterior.draw_count))
    for term in model.terms:
        if term.is_linear_in_views:
            stored = predictor.posterior.flat[f"coefficients/{term.name}"][:, predictor.output]
            mean = stored[:, 0] if term.sharing == "common" else (counts / counts.sum()).astype(stored.dtype) @ stored
            slopes += term.compute_columns(design) @ mean.T
    return slopes
