"""Guards against reading the prior, or noise, as a finding."""

from typing import Annotated

import numpy as np

from bayes_m2tv.data.dataset import to_dense
from bayes_m2tv.features.features import Design
from bayes_m2tv.features.scaling import ScaledView, build_task_averager
from bayes_m2tv.model.building import SUBJECT_GROUP
from bayes_m2tv.model.model import Model
from bayes_m2tv.model.terms import Group, Smooth

_SIGN_FLIP_COUNT = 399
_SIGNIFICANCE_LEVEL = 0.01
_MAX_ROWS = 10_000
_MAX_COLUMNS = 500
_TOLERANCE, _MIN_NORM = 1e-9, 1e-30


def compute_targets(model: Model) -> Annotated[np.ndarray, "outputs labels"]:
    """The labels on the scale of η: standardised numbers, or ±1 for unordered classes."""
    return model.likelihood.guess_eta(model.likelihood.encode(model.outcomes))


def has_signal(model: Model, targets: Annotated[np.ndarray, "labels"]) -> bool:
    """Whether the features explain `targets` better than 99% of the same targets with their signs flipped at random.

    The posterior cannot say: with more columns than labels, a probit separates any labels and keeps a large amplitude.
    The statistic is the largest standardised |X'y|² over groups of columns, both pooled and task by task.
    """
    rng = np.random.default_rng(0)
    rows = np.sort(rng.permutation(len(targets))[:_MAX_ROWS])
    design = model.design.take(rows)
    # Tasks with one label have nothing to be centred on but each other.
    group = np.where(np.bincount(design.task)[design.task] > 1, design.task, -1)
    signs = rng.choice(np.array([-1, 1], np.int8), (len(rows), _SIGN_FLIP_COUNT))
    if (subject := _get_subjects(model)) is not None:
        signs = signs[np.unique(subject[rows], return_inverse=True)[1]]
    blocks = _build_column_blocks(model, design)
    columns, starts = np.hstack(blocks), np.cumsum([0, *(block.shape[1] for block in blocks[:-1])])
    pooled, by_task = np.zeros((2, columns.shape[1], 1 + _SIGN_FLIP_COUNT))
    for members in (np.flatnonzero(group == code) for code in np.unique(group)):
        outcome = targets[rows[members]]
        # Flipping undoes the centring, and the factor gives back the variance that the centring took.
        flips = np.column_stack([np.ones(len(members)), signs[members] / np.sqrt(1 - 1 / max(len(members), 2))])
        product = (columns[members] - columns[members].mean(0)).T @ ((outcome - outcome.mean())[:, None] * flips)
        pooled += product
        by_task += product**2
    sizes = np.vstack([np.add.reduceat(squares, starts) for squares in (pooled**2, by_task)])
    scores = ((sizes - sizes.mean(1, keepdims=True)) / sizes.std(1, keepdims=True).clip(_TOLERANCE)).max(0)
    return bool(np.mean(scores >= scores[0] - _TOLERANCE) <= _SIGNIFICANCE_LEVEL)


def excludes_zero(values: Annotated[np.ndarray, "entries draws"], level: float) -> bool:
    """Whether 0 is outside the ball around the mean that holds `level` of the draws of a vector.

    Draws are scaled to length 1 first: labels that a probit separates fix its direction, but hardly its length.
    """
    directions = values / np.linalg.norm(values, axis=0).clip(_MIN_NORM)
    mean = directions.mean(1, keepdims=True)
    return bool((mean**2).sum() > np.quantile(((directions - mean) ** 2).sum(0), level))


def subtract_group_means(values: np.ndarray, group: np.ndarray) -> np.ndarray:
    codes, inverse = np.unique(group, return_inverse=True)
    return values - (build_task_averager(inverse, len(codes)) @ values)[inverse]


def compute_column_sd(view: ScaledView) -> np.ndarray:
    return np.sqrt(((view.values**2).mean(0) - view.values.mean(0) ** 2).clip(0))


def _get_subjects(model: Model) -> np.ndarray | None:
    """Each label's subject, where the labels of one subject are dependent."""
    if any(isinstance(term, Group) and term.name == f"group {SUBJECT_GROUP}" for term in model.terms):
        return model.design.groups[-1]
    return model.error_subject


def _build_column_blocks(model: Model, design: Design) -> list[np.ndarray]:
    """Each view's scores and its most variable columns, the clusters and the smooth term."""
    blocks = [design.own[:, 1:]]
    for view, basis in zip(design.views, model.features.basis, strict=True):
        columns = view.values[:, np.argsort(-compute_column_sd(view))[: _MAX_COLUMNS // len(design.views)]]
        blocks += [view.dot(basis), to_dense(columns)]
    blocks += [term.compute_columns(design) for term in model.terms if isinstance(term, Smooth)]
    return [block for block in blocks if block.shape[1]]
