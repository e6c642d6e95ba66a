"""IteM² as a starting point for the Bayesian engines."""

from dataclasses import replace

import numpy as np

from bayes_m2tv.data.dataset import Dataset
from bayes_m2tv.item2.graph import build_graph
from bayes_m2tv.item2.propagation import broadcast_weights, propagate
from bayes_m2tv.item2.signs import estimate_task_signs
from bayes_m2tv.item2.threshold import estimate_thresholds


def compute_initial_scores(dataset: Dataset, targets: np.ndarray) -> np.ndarray:
    """Every row's g under `IteM2Classifier`'s defaults, centred in its task and scaled to unit root mean square.

    `targets` is ±1, or NaN for an unlabelled row. A task's centre is Algorithm 3's threshold.
    The result is finite, and all 0 if the labels are uninformative.
    """
    graph = build_graph(dataset)
    weights = broadcast_weights(graph)
    scores = propagate(graph, targets, replace(weights, signs=estimate_task_signs(graph, targets, weights))).scores
    if not scores.any():
        return scores
    centred = scores - estimate_thresholds(scores, targets, graph.row_task, graph.n_tasks)[graph.row_task]
    return centred / (np.sqrt(np.mean(centred**2)) or 1.0)
