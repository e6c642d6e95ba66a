"""Removing from a model the names that could identify one row or subject. A unit is a subject, or else a row."""

import copy
from collections.abc import Hashable
from dataclasses import replace

import numpy as np
from scipy import sparse

from bayes_m2tv.data.dataset import Matrix
from bayes_m2tv.estimators.bayesian import M2TVEstimator

MIN_UNITS = 5
"""A name or an estimate that describes fewer units is left out."""
_PLACEHOLDER_PREFIX = "[hidden "


def redact_model(model: M2TVEstimator) -> M2TVEstimator:
    """A shallow copy of `model` in which placeholders replace rare levels, words and tasks, and all group levels.

    Units are counted over the rows that the model holds: the labelled ones and the probes.
    """
    schema, fit = model.schema_, model.fit_
    designs, views = (fit.model.design, fit.probes), []
    units = np.concatenate(_find_units(model))
    for index, view in enumerate(schema.views):
        if any(column.levels for column in view.columns):
            # Dense indicators are centred, so only a row that has the level is positive.
            present = sparse.vstack([sparse.csr_array(design.views[index].values > 0) for design in designs])
            counts = np.split(_count_units(present, units), np.cumsum([column.width for column in view.columns[:-1]]))
            pairs = zip(view.columns, counts, strict=True)
            view = replace(view, columns=tuple(replace(c, levels=_redact_names(c.levels, count)) for c, count in pairs))
        views.append(view)
    task_counts = _count_task_units(np.concatenate([design.task for design in designs]), units, len(schema.task_names))
    redacted = copy.copy(model)
    redacted.schema_ = replace(
        schema,
        views=tuple(views),
        task_names=schema.task_names if schema.several_outcomes else _redact_names(schema.task_names, task_counts),
        # The levels of a group column are often people, however many rows each has.
        group_levels=tuple(_redact_names(levels, np.zeros(len(levels))) for levels in schema.group_levels),
    )
    return redacted


def find_reportable_tasks(model: M2TVEstimator) -> np.ndarray:
    """The mask of tasks whose labels come from at least `MIN_UNITS` units."""
    task, task_count = model.fit_.model.design.task, len(model.schema_.task_names)
    return _count_task_units(task, _find_units(model)[0], task_count) >= MIN_UNITS


def is_placeholder(name: Hashable) -> bool:
    """Whether `name` is a redacted one, or the name of a feature that holds one."""
    return _PLACEHOLDER_PREFIX in str(name)


def _find_units(model: M2TVEstimator) -> tuple[np.ndarray, np.ndarray]:
    """The unit of each labelled row, and of each probe."""
    schema, fit = model.schema_, model.fit_
    if not schema.n_subjects:
        return fit.labelled_rows, fit.probe_rows
    if schema.several_outcomes:
        return fit.labelled_rows % schema.n_subjects, fit.probe_rows % schema.n_subjects
    if fit.model.design.groups:
        return fit.model.design.groups[-1], fit.probes.groups[-1]
    # Format 1 does not store every row's subject. Rows without one count as a single unit, which errs towards hiding.
    subject = np.full(len(fit.labelled_rows), -1) if fit.model.error_subject is None else fit.model.error_subject
    return subject.clip(-1), np.full(len(fit.probes), -1)


def _count_task_units(task: np.ndarray, units: np.ndarray, task_count: int) -> np.ndarray:
    return _count_units(sparse.eye_array(task_count, format="csr")[task], units)


def _count_units(present: Matrix, units: np.ndarray) -> np.ndarray:
    """For each column of `present`, the number of distinct units among the rows where it is not 0."""
    rows, columns = present.nonzero()
    return np.bincount(np.unique([columns, units[rows]], axis=1)[0], minlength=present.shape[1])


def _redact_names(names: tuple[Hashable, ...], unit_counts: np.ndarray) -> tuple[Hashable, ...]:
    return tuple(
        name if unit_counts[index] >= MIN_UNITS else f"{_PLACEHOLDER_PREFIX}{index + 1}]"
        for index, name in enumerate(names)
    )
