"""Which labelled cells each fold holds out."""

import numpy as np

from bayes_m2tv.data.spelling import format_values
from bayes_m2tv.evaluation.study import Study
from bayes_m2tv.posterior.baselines.ridge import rank_within_strata


def split_cells(study: Study, split: str, cv: int, rng: np.random.Generator) -> list[np.ndarray]:
    """A mask for each fold. Every labelled cell is in exactly one; with too few units there are fewer folds."""
    labelled = np.flatnonzero(study.labelled)
    if split == "rows":
        outcomes = study.outcomes.take(labelled)
        rank = rank_within_strata(rng, outcomes.task, outcomes.y if study.schema.classes else outcomes.event)
    else:
        _, unit, sizes = np.unique(_get_units(study, split)[labelled], return_inverse=True, return_counts=True)
        rank = rank_within_strata(rng, sizes)[unit]
    if not rank.any():
        raise ValueError(f"split={split!r} needs labels in at least two {split}.")
    fold = np.full(len(study.labelled), -1)
    fold[labelled] = rank % cv
    masks = [fold == index for index in range(fold.max() + 1)]
    for held in masks if study.schema.classes else ():
        _check_classes(study, held, split)
    return masks


def _get_units(study: Study, split: str) -> np.ndarray:
    if split == "tasks" and study.schema.several_outcomes:
        raise ValueError("split='tasks' does not apply to several outcomes: a new outcome cannot be predicted.")
    if split == "tasks":
        return study.outcomes.task
    if study.subject is None:
        raise ValueError("split='subjects' needs subjects, from a subject column or subject=.")
    return study.subject


def _check_classes(study: Study, held: np.ndarray, split: str) -> None:
    remaining = np.unique(study.outcomes.y[study.labelled & ~held]).astype(int)
    if len(remaining) < 2:
        raise ValueError(
            f"Holding out {split} leaves a fold with only the class "
            f"{format_values(study.schema.get_class_array()[remaining])} "
            f"to learn from. Another class needs labels in more {split}."
        )
