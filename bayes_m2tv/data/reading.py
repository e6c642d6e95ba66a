"""Input validation: every form of input becomes a `Dataset`."""

import warnings
from collections import Counter
from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from bayes_m2tv.data.dataset import Dataset, Matrix
from bayes_m2tv.data.groups import (
    find_fitted_column,
    get_training_values,
    learn_group,
    learn_subjects,
    learn_tasks,
    read_groups,
    read_subjects,
    read_tasks,
)
from bayes_m2tv.data.inputs import Inputs
from bayes_m2tv.data.leaks import LeakDetector
from bayes_m2tv.data.matrices import learn_matrix_views, read_matrix_view
from bayes_m2tv.data.observations import read_event, read_exposure, read_weight
from bayes_m2tv.data.outcomes import Outcomes, encode_outcomes, find_outcomes, is_ordinal, learn_outcomes
from bayes_m2tv.data.schema import GROUP_ROLE, LeftOut, Roles, Schema, View
from bayes_m2tv.data.spelling import format_values
from bayes_m2tv.data.tables import TableLearner, read_table_views

_TASK_WITH_OUTCOMES_MESSAGE = "With several outcomes each outcome is a task, so task and task_column must be None."


def read_training(
    X: Any,
    y: Any,
    roles: Roles,
    *,
    task: Any = None,
    subject: Any = None,
    classification: bool,
    sample_weight: Any = None,
) -> tuple[Schema, Dataset]:
    """Validate the training data, and learn how to read more rows like it."""
    inputs = Inputs(X)
    _check_roles(roles, inputs)
    names = inputs.names
    task_column, subject_column, exposure_column, event_column = (
        None if getattr(roles, option) is None else names.require_name(getattr(roles, option), option)
        for option in ("task_column", "subject_column", "exposure_column", "event_column")
    )
    group_columns = tuple(names.select(roles.group_columns, "group_columns"))
    weights = _find_weights(inputs, sample_weight)
    weight_column = _find_source_column(inputs, weights)
    tasks = get_training_values(inputs, task, task_column, "task")
    subjects = get_training_values(inputs, subject, subject_column, "subject")
    outcomes = find_outcomes(inputs, y, classification=classification)
    has_several_outcomes = len(outcomes.columns) > 1
    if has_several_outcomes and tasks is not None:
        raise ValueError(_TASK_WITH_OUTCOMES_MESSAGE)
    column_roles = {_find_source_column(inputs, subjects): "the subject", subject_column: "the subject"}
    column_roles |= {_find_source_column(inputs, tasks): "the task", task_column: "the task"}
    column_roles.pop(None, None)
    other_roles = [(exposure_column, "the exposure"), (event_column, "the event")]
    for name, role in [*other_roles, *((name, GROUP_ROLE) for name in group_columns)]:
        if name is not None and column_roles.setdefault(name, role) != role:
            raise ValueError(f"Column {name!r} cannot be both {column_roles[name]} and {role}.")
    if weight_column is not None:
        column_roles.setdefault(weight_column, "the weight")
    reserved = column_roles | _find_outcome_columns(inputs, outcomes, column_roles)

    categorical = names.select(roles.categorical_columns, "categorical_columns")
    classes, coded = learn_outcomes(outcomes, classification=classification, categorical=categorical)
    task_names, task_codes = learn_tasks(
        tasks, inputs.n_rows, keep_case=_find_source_column(inputs, tasks) in categorical
    )
    leak_detector = LeakDetector(coded, task_codes, classes=classes, n_columns=len(names.names))
    views, features, left_out = _learn_views(inputs, roles, TableLearner(names, roles, reserved, leak_detector))
    if not views:
        structure_columns = (tasks, subjects, exposure_column, event_column, *group_columns)
        if not has_several_outcomes and all(part is None for part in structure_columns):
            reasons = "; ".join(f"{column.name!r}: {column.reason}" for column in left_out[:10])
            raise ValueError(f"X has no column that can be a feature ({reasons or 'it has no columns'}).")
        views, features = [View("features", None, 1, False, placeholder=True)], [np.zeros((inputs.n_rows, 1))]
    group_labels = [learn_group(inputs, name, keep_case=name in categorical) for name in group_columns]

    subject_names: tuple = ()
    subject_codes = None
    if has_several_outcomes:
        task_names, subject_codes = tuple(outcomes.columns), np.arange(inputs.n_rows)
    elif subjects is not None:
        subject_names, subject_codes = learn_subjects(subjects, ~np.isnan(coded[0]))
    schema = Schema(
        sources=inputs.get_sources(),
        views=tuple(views),
        left_out=tuple(left_out),
        task_names=task_names,
        classes=classes,
        outcome_names=tuple(outcomes.columns),
        several_outcomes=has_several_outcomes,
        task_column=task_column,
        subject_column=subject_column,
        subject_names=subject_names,
        n_subjects=0 if subject_codes is None else int(subject_codes.max()) + 1,
        group_columns=group_columns,
        group_levels=tuple(levels for levels, _ in group_labels),
        exposure_column=exposure_column,
        event_column=event_column,
        weight_column=weight_column,
        ordered=is_ordinal(outcomes, classes),
    )
    labelled = ~np.isnan(coded).all(0)
    dataset = Dataset(
        tuple(features),
        task_codes,
        task_names,
        subject_codes,
        coded.ravel(),
        groups=tuple(codes for _, codes in group_labels),
        exposure=None if exposure_column is None else read_exposure(inputs.get_column(exposure_column)),
        event=None if event_column is None else read_event(inputs.get_column(event_column), labelled),
        weight=None if weights is None else read_weight(weights, labelled),
    )
    return schema, _tile_rows(dataset) if has_several_outcomes else dataset


def read_rows(
    schema: Schema, X: Any, *, task: Any = None, subject: Any = None, observed: Any = None, name: str = "Estimator"
) -> Dataset:
    """Read new rows as the training data was read. `name` is the estimator's, for messages."""
    inputs = Inputs(X)
    features = _read_views(schema, inputs, name)
    if not schema.several_outcomes:
        if observed is not None:
            raise ValueError("observed= passes some of several outcomes, but the model was fitted on one outcome.")
        task_names, task_codes = read_tasks(schema, inputs, task)
    elif task is not None:
        raise ValueError(_TASK_WITH_OUTCOMES_MESSAGE)
    else:
        task_names, task_codes = schema.task_names, np.zeros(inputs.n_rows, dtype=np.intp)
    if observed is None:
        y = np.full(len(schema.outcome_names) * inputs.n_rows, np.nan)
    else:
        y = encode_outcomes(schema, inputs, observed, partial=True)
    exposure = find_fitted_column(schema, inputs, schema.exposure_column)
    if exposure is None and schema.exposure_column is not None:
        raise ValueError(f"X has no exposure_column {schema.exposure_column!r}. Add it; use 1 to predict a rate.")
    event = find_fitted_column(schema, inputs, schema.event_column)
    dataset = Dataset(
        tuple(features),
        task_codes,
        task_names,
        read_subjects(schema, inputs, subject),
        y,
        groups=read_groups(schema, inputs),
        exposure=None if exposure is None else read_exposure(exposure),
        event=None if event is None or event.isna().all() else read_event(event, np.zeros(inputs.n_rows, bool)),
    )
    return _tile_rows(dataset) if schema.several_outcomes else dataset


def read_outcomes(schema: Schema, X: Any, y: Any) -> np.ndarray:
    """The true outcomes of new rows, coded and stacked like `Dataset.y`."""
    return encode_outcomes(schema, Inputs(X), y)


def _check_roles(roles: Roles, inputs: Inputs) -> None:
    if roles.views is not None:
        if not isinstance(roles.views, Mapping) or not roles.views:
            raise ValueError(f"views must be a dict from each view's name to its columns, not {roles.views!r}.")
        if None not in inputs.parts:
            raise ValueError("X is a dict, whose keys already name the views. Leave views as None.")
    if not inputs.tables:
        for option, value in vars(roles).items():
            if option != "views" and inputs.names.normalize_patterns(value):
                raise ValueError(f"{option} names columns, which requires X to be a DataFrame.")


def _find_weights(inputs: Inputs, sample_weight: Any) -> pd.Series | None:
    """`sample_weight` for each row, from a column's name, one number or an array."""
    if sample_weight is None:
        return None
    if isinstance(sample_weight, str):
        if not inputs.tables:
            raise ValueError(f"sample_weight={sample_weight!r} names a column, which requires X to be a DataFrame.")
        return inputs.get_column(inputs.names.require_name(sample_weight, "sample_weight"))
    if np.isscalar(sample_weight):
        sample_weight = np.full(inputs.n_rows, sample_weight)
    return inputs.read_row_values(sample_weight, "sample_weight")


def _find_source_column(inputs: Inputs, values: pd.Series | None) -> Hashable:
    """The column of X that has the name of the Series `values`, or None."""
    return values.name if values is not None and isinstance(values.name, str) and values.name in inputs.names else None


def _find_outcome_columns(inputs: Inputs, outcomes: Outcomes, column_roles: dict[Hashable, str]) -> dict[Hashable, str]:
    """The columns of X that hold an outcome, also where y was passed as values taken from them."""
    reserved = {}
    for name, values in outcomes.columns.items():
        if outcomes.are_x_columns and name in column_roles:
            raise ValueError(f"Column {name!r} cannot be both the outcome and {column_roles[name]}.")
        if not outcomes.are_x_columns:
            if _find_source_column(inputs, values) is None:
                continue
            labelled = values.notna().to_numpy()
            if inputs.get_column(name)[labelled].dropna().tolist() != values[labelled].tolist():
                message = f"Column {name!r} is left out, since y has its name. Rename y if the column is a feature."
                warnings.warn(message, stacklevel=3)
        reserved[name] = "the outcome"
    return reserved


def _learn_views(
    inputs: Inputs, roles: Roles, table_learner: TableLearner
) -> tuple[list[View], list[Matrix], list[LeftOut]]:
    views, features, left_out = [], [], []
    for key, part in inputs.parts.items():
        if key in inputs.tables:
            learned, matrices = table_learner.learn(part, key)
        else:
            learned, matrices, unused = learn_matrix_views(part, key, roles.views)
            left_out += unused
        views += learned
        features += matrices
    left_out += table_learner.left_out
    if duplicates := [name for name, count in Counter(view.name for view in views).items() if count > 1]:
        raise ValueError(f"Two views would be named {format_values(duplicates)}. Rename one of them.")
    return views, features, left_out


def _read_views(schema: Schema, inputs: Inputs, estimator_name: str) -> list[Matrix]:
    if schema.views[0].placeholder:
        return [np.zeros((inputs.n_rows, 1))]
    features: list[Matrix] = []
    unseen: dict[Hashable, tuple[tuple, int]] = {}
    keys = {source.key for source in schema.sources}
    absent = []
    for source in schema.sources:
        views = [view for view in schema.views if view.source == source.key]
        part = inputs.find_part(source, keys, estimator_name) if views else None
        if part is None:
            absent += [source.key] if views else []
            shapes = [(view.sparse, (inputs.n_rows, view.width)) for view in views]
            features += [
                sparse.csr_array(shape) if is_sparse else np.full(shape, np.nan) for is_sparse, shape in shapes
            ]
        elif source.column_names is None:
            features += [read_matrix_view(view, part) for view in views]
        else:
            features += read_table_views(views, part, source, unseen)
    if absent:
        if unknown := [key for key in inputs.parts if key not in keys]:
            raise ValueError(
                f"X lacks the views {format_values(absent)}, and has the unknown views {format_values(unknown)}."
            )
        warnings.warn(f"X lacks the views {format_values(absent)}, which are treated as missing.", stacklevel=3)
    if unseen:
        counts = "; ".join(f"{rows} in {name!r} ({format_values(levels)})" for name, (levels, rows) in unseen.items())
        warnings.warn(f"Categories not seen in fitting are treated as missing: {counts}.", stacklevel=3)
    return features


def _tile_rows(dataset: Dataset) -> Dataset:
    """Repeat the rows for each of several outcomes. `dataset.y` is already stacked."""
    outcome_count = len(dataset.task_names)

    def tile_values(values: np.ndarray | None) -> np.ndarray | None:
        return None if values is None else np.tile(values, outcome_count)

    return replace(
        dataset,
        views=tuple(
            np.tile(view, (outcome_count, 1))
            if isinstance(view, np.ndarray)
            else sparse.vstack([view] * outcome_count, format="csr")
            for view in dataset.views
        ),
        task=np.repeat(np.arange(outcome_count), len(dataset.task)),
        subject=tile_values(dataset.subject),
        groups=tuple(np.tile(codes, outcome_count) for codes in dataset.groups),
        exposure=tile_values(dataset.exposure),
        event=tile_values(dataset.event),
        weight=tile_values(dataset.weight),
    )
