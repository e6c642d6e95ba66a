"""Algorithm 3: in each task, the highest-scoring rows are positive, in the proportion found among its labels."""

import numpy as np
import pandas as pd


def compute_positive_rates(targets: np.ndarray, task: np.ndarray, n_tasks: int) -> np.ndarray:
    """Each task's fraction of positive labels, p_i.

    A task whose labels lack a class gets one pseudo-label, whose value is the positive rate over all tasks.
    """
    positive = np.bincount(task, targets > 0, n_tasks)
    labelled = np.bincount(task, ~np.isnan(targets), n_tasks)
    overall_rate = positive.sum() / labelled.sum() if labelled.any() else 0.5
    is_smoothed = (positive == 0) | (positive == labelled)
    return (positive + is_smoothed * overall_rate) / (labelled + is_smoothed)


def compute_task_thresholds(scores: np.ndarray, task: np.ndarray, positive_rates: np.ndarray) -> np.ndarray:
    """A finite threshold for each task, midway between its lowest positive and its highest negative row."""
    row_counts = np.bincount(task, minlength=len(positive_rates))
    # Ranks are ½, 1½, ... in each task. Ties share their mean rank, so the order of the rows never matters.
    rank = pd.Series(scores).groupby(task).rank(ascending=False).to_numpy() - 0.5
    positive = rank < (positive_rates * row_counts)[task]
    lowest_positive, highest_negative = np.full(len(positive_rates), np.inf), np.full(len(positive_rates), -np.inf)
    np.minimum.at(lowest_positive, task[positive], scores[positive])
    np.maximum.at(highest_negative, task[~positive], scores[~positive])
    # A threshold with no row on one side lies one standard deviation beyond the rows on the other.
    gap = 2 * (scores.std() or 1.0)
    highest_negative[row_counts == 0] = 0
    lowest_positive = np.where(np.isfinite(lowest_positive), lowest_positive, highest_negative + gap)
    highest_negative = np.where(np.isfinite(highest_negative), highest_negative, lowest_positive - gap)
    return (lowest_positive + highest_negative) / 2


def estimate_thresholds(scores: np.ndarray, targets: np.ndarray, task: np.ndarray, n_tasks: int) -> np.ndarray:
    """Algorithm 3's threshold in each task, for the positive rates among `targets`."""
    return compute_task_thresholds(scores, task, compute_positive_rates(targets, task, n_tasks))


def compute_new_row_thresholds(
    feature_scores: np.ndarray, positive: np.ndarray, thresholds: np.ndarray, targets: np.ndarray, task: np.ndarray
) -> np.ndarray:
    """Each task's threshold for scores that lack the label term, given Algorithm 3's `thresholds` and `positive` rows.

    Among labelled rows Algorithm 3's threshold lies in the gap that the label term opens, which new rows do not have.
    So the threshold is recomputed on `feature_scores`, and kept in each task where it relabels no unlabelled row.
    """
    refitted = estimate_thresholds(feature_scores, targets, task, len(thresholds))
    relabelled = np.isnan(targets) & ((feature_scores > refitted[task]) != positive)
    return np.where(np.bincount(task, relabelled, len(thresholds)) > 0, thresholds, refitted)
