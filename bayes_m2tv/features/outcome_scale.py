"""The centre and scale that standardise a numeric outcome in each task."""

import numpy as np
from scipy.special import chdtr, ndtri

MAD_TO_DEVIATION = 1 / ndtri(0.75)

# An outcome with fewer labels is shrunk towards a similar one, which counts as _PRIOR_LABEL_COUNT labels.
_MIN_UNSHRUNK_LABELS, _PRIOR_LABEL_COUNT = 30, 20
_MAX_REFERENCE_COUNT = 20
_MAX_CENTRE_STANDARD_ERRORS = 4.0
# Two outcomes have different units if their variance ratio has a smaller tail probability than these.
_MIN_TAIL_EQUAL_MEANS, _MIN_TAIL_UNEQUAL_MEANS = 0.001, 0.02
_MAX_INLIER_DEVIATIONS = 5.0


def fit_outcome_scale(
    z: np.ndarray, task: np.ndarray, task_count: int, *, by_task: bool, is_robust: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """(centre, scale) over tasks. A task without labels, and every task unless `by_task`, gets the pooled values."""
    centre, scale = (np.full(task_count, value) for value in _compute_moments(z, is_robust))
    if not by_task:
        return centre, scale
    counts = np.bincount(task, minlength=task_count)
    labelled, groups = np.flatnonzero(counts), np.split(z[np.argsort(task, kind="stable")], counts.cumsum()[:-1])
    for index in labelled:
        centre[index], scale[index] = _compute_moments(groups[index], is_robust)
    largest = labelled[np.argsort(-counts[labelled], kind="stable")[:_MAX_REFERENCE_COUNT]]
    own_centre, own_scale = centre.copy(), scale.copy()
    for index in labelled[counts[labelled] < _MIN_UNSHRUNK_LABELS] if len(labelled) > 1 else ():
        others = largest[largest != index]
        references = [(own_centre[other], own_scale[other]) for other in others if counts[other] > counts[index]]
        references.append(_compute_moments(np.concatenate([groups[other] for other in others]), is_robust))
        deviation = own_scale[index] if np.ptp(groups[index]) > 0 else 0.0
        shrunk = _shrink_moments(own_centre[index], deviation, len(groups[index]), *np.transpose(references))
        centre[index], scale[index] = shrunk[0], shrunk[1] or own_scale[index]
    return centre, scale


def _compute_moments(values: np.ndarray, is_robust: bool) -> tuple[float, float]:
    """The mean and standard deviation, without outliers if `is_robust`. Constant values are their own unit."""
    if is_robust:
        deviations = np.abs(values - np.median(values))
        if (spread := MAD_TO_DEVIATION * np.median(deviations)) > 0:
            values = values[deviations <= _MAX_INLIER_DEVIATIONS * spread]
    return float(values.mean()), float(values.std() if np.ptp(values) > 0 else abs(values[0]) or 1.0)


def _shrink_moments(
    mean: float, deviation: float, count: int, centres: np.ndarray, scales: np.ndarray
) -> tuple[float, float]:
    """Shrink towards the likeliest reference (centre, scale) that the labels do not contradict."""
    squares, distance = count * (deviation / scales) ** 2, np.sqrt(count) * np.abs(mean - centres) / scales
    has_equal_mean = distance < _MAX_CENTRE_STANDARD_ERRORS
    if deviation > 0:
        probability = chdtr(count - 1, squares)
        min_tail = np.where(has_equal_mean, _MIN_TAIL_EQUAL_MEANS, _MIN_TAIL_UNEQUAL_MEANS)
        is_compatible = np.minimum(probability, 1 - probability) > min_tail
    else:
        is_compatible = has_equal_mean
    if not is_compatible.any():
        return mean, deviation
    log_likelihood = -count * np.log(scales) - (squares + distance**2) / 2
    best = np.where(is_compatible, log_likelihood, -np.inf).argmax()
    prior_share = _PRIOR_LABEL_COUNT / (_PRIOR_LABEL_COUNT + count)
    scale = scales[best] * np.sqrt((_PRIOR_LABEL_COUNT + squares[best]) / (_PRIOR_LABEL_COUNT + count - 1))
    return mean + has_equal_mean[best] * prior_share * (centres[best] - mean), scale
