"""The task, the subject and the group levels of each row."""

import warnings
from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from bayes_m2tv.data.inputs import Inputs
from bayes_m2tv.data.labels import learn_labels, match_labels, recode
from bayes_m2tv.data.schema import Schema
from bayes_m2tv.data.spelling import format_values

DEFAULT_TASK = "all"


def get_training_values(inputs: Inputs, argument: Any, column: Hashable, role: str) -> pd.Series | None:
    """Each row's task or subject, from the argument or else from the column; None where neither is given."""
    if argument is None:
        return None if column is None else inputs.get_column(column)
    if not _is_array_like(argument):
        raise ValueError(
            f"{role} must have one value for each row of X. To name a column, use {role}_column={argument!r}."
        )
    return inputs.read_row_values(argument, role)


def learn_tasks(values: pd.Series | None, n_rows: int, *, keep_case: bool = False) -> tuple[tuple, np.ndarray]:
    """The sorted tasks and each row's code."""
    if values is None:
        return (DEFAULT_TASK,), np.zeros(n_rows, dtype=np.intp)
    names, codes = learn_labels(values, _describe_task(values), keep_case=keep_case, required=True)
    _check_no_missing_tasks(values, codes)
    return names, codes


def read_tasks(schema: Schema, inputs: Inputs, task: Any) -> tuple[tuple, np.ndarray]:
    """The known tasks followed by any new ones, and each row's code. A scalar `task` is broadcast to all rows."""
    known = schema.task_names
    if task is None:
        values = find_fitted_column(schema, inputs, schema.task_column)
        if values is None and len(known) == 1:
            return known, np.zeros(inputs.n_rows, dtype=np.intp)
        if values is None:
            cause = "no task is given" if schema.task_column is None else f"X has no column {schema.task_column!r}"
            raise ValueError(
                f"The model has {len(known)} tasks ({format_values(known)}), but {cause}. Pass task=, or fit with "
                "task_column and keep that column in X. scikit-learn's scorers, such as scoring='accuracy', need "
                "task_column: they pass no routed metadata to predict."
            )
    elif np.isscalar(task) or _is_one_task(task, known):
        values = pd.Series([task], dtype=object)
    else:
        values = inputs.read_row_values(task, "task")
    new, codes = match_labels(known, values, "The task", required=True)
    _check_no_missing_tasks(values, codes)
    if new:
        warnings.warn(
            f"New {'task' if len(new) == 1 else 'tasks'} {format_values(new, 10)}, not seen in fitting: "
            f"predictions borrow from the known tasks ({format_values(known)}) and are less certain.",
            stacklevel=2,
        )
    return known + new, codes if len(codes) == inputs.n_rows else np.repeat(codes, inputs.n_rows)


def learn_subjects(values: pd.Series, labelled: np.ndarray) -> tuple[tuple, np.ndarray]:
    """The ids of the subjects that have a label, and each row's code. Those subjects get the lowest codes."""
    names, codes = learn_labels(values, "The subject", keep_case=True)
    codes = _assign_unique_codes(codes, len(names))
    has_label = np.bincount(codes[labelled], minlength=codes.max() + 1) > 0
    order = np.argsort(~has_label, kind="stable")
    labelled_names = tuple(names[code] for code in np.flatnonzero(has_label[: len(names)]).tolist())
    return labelled_names, recode(codes, np.argsort(order))


def read_subjects(schema: Schema, inputs: Inputs, subject: Any) -> np.ndarray | None:
    """Each row's subject code, if the model has subjects. Unknown subjects get codes after the fitted ones."""
    if not schema.n_subjects:
        return None
    if schema.several_outcomes or (subject is None and schema.subject_column is None):
        return schema.n_subjects + np.arange(inputs.n_rows)
    values = (
        find_fitted_column(schema, inputs, schema.subject_column)
        if subject is None
        else inputs.read_row_values(subject, "subject")
    )
    if values is None:
        raise ValueError(f"X has no subject column {schema.subject_column!r}. Add it, empty for unknown subjects.")
    known_count = len(schema.subject_names)
    new, codes = match_labels(schema.subject_names, values, "The subject", keep_case=True)
    codes = _assign_unique_codes(codes, known_count + len(new))
    return np.where(codes < known_count, codes, codes - known_count + schema.n_subjects)


def learn_group(inputs: Inputs, name: Hashable, *, keep_case: bool) -> tuple[tuple, np.ndarray]:
    """The sorted levels of the group column `name`, and each row's code (-1 where missing)."""
    levels, codes = learn_labels(inputs.get_column(name), f"Group column {name!r}", keep_case=keep_case)
    if not levels:
        raise ValueError(f"Group column {name!r} is missing in every row.")
    return levels, codes


def read_groups(schema: Schema, inputs: Inputs) -> tuple[np.ndarray, ...]:
    """Each row's level code in each group column. New levels get the codes after the fitted ones."""
    groups = []
    for name, levels in zip(schema.group_columns, schema.group_levels, strict=True):
        values = find_fitted_column(schema, inputs, name)
        if values is None:
            raise ValueError(f"X has no group column {name!r}. Add it, empty where the level is unknown.")
        groups.append(match_labels(levels, values, f"Group column {name!r}")[1])
    return tuple(groups)


def find_fitted_column(schema: Schema, inputs: Inputs, name: Hashable) -> pd.Series | None:
    """The column of new rows that had this name in fitting, or None."""
    if name is None:
        return None
    matched_name = inputs.names.find(name, {other for source in schema.sources for other in source.column_names or ()})
    return None if matched_name is None else inputs.get_column(matched_name)


def _is_one_task(task: Any, known: tuple) -> bool:
    if isinstance(task, tuple):
        return pd.api.types.is_hashable(task) and task in known
    return not _is_array_like(task)


def _is_array_like(value: Any) -> bool:
    return pd.api.types.is_list_like(value) or hasattr(value, "__array__")


def _describe_task(values: pd.Series) -> str:
    return "The task" if values.name is None else f"The task {values.name!r}"


def _check_no_missing_tasks(values: pd.Series, codes: np.ndarray) -> None:
    missing = codes < 0
    if missing.any():
        raise ValueError(
            f"{_describe_task(values)} is missing in {missing.sum()} of {len(codes)} rows (index "
            f"{format_values(values.index[missing])}). Every row needs a task."
        )


def _assign_unique_codes(codes: np.ndarray, first_code: int) -> np.ndarray:
    """Give each row without an id a new code, counting from `first_code`."""
    missing = codes < 0
    return np.where(missing, first_code + np.cumsum(missing) - 1, codes)
