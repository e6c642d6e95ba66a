"""From a command's data file and options to the arguments of the estimators."""

import re
from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import bayes_m2tv
from bayes_m2tv.cli.options import FAMILY_KINDS
from bayes_m2tv.data.files.svmlight import is_svmlight, read_svmlight
from bayes_m2tv.data.files.tables import open_table
from bayes_m2tv.data.groups import DEFAULT_TASK
from bayes_m2tv.data.names import Names
from bayes_m2tv.data.numeric import parse_numbers
from bayes_m2tv.data.schema import Schema

_ESTIMATOR_OPTIONS = (
    *("inference", "init", "chains", "draws", "warmup", "max_time", "checkpoint", "random_state"),
    *("smooth", "view_prior", "task_prior"),
)
_FEATURE_RANGE = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9}))?")


class TrainingInput(NamedTuple):
    """A training file's data, with the options that describe its columns."""

    X: Any
    y: Any
    fit_arguments: dict[str, Any]
    """`task` or `sample_weight`, where given."""
    roles: dict[str, Any]
    """The estimator's column options, where given."""
    classification: bool


class NewRows(NamedTuple):
    """A file of rows to predict."""

    X: Any
    task: np.ndarray | None = None
    observed: pd.DataFrame | None = None
    kept_columns: pd.DataFrame | None = None
    """The columns to copy to the output, as they were written."""


def prepare_training(path: str, **options: Any) -> tuple[Any, TrainingInput]:
    """The unfitted estimator that the options describe, and its data."""
    parameters = {name: options.pop(name, None) for name in _ESTIMATOR_OPTIONS} | {"family": options["family"]}
    training = read_training_file(path, **options)
    estimator = bayes_m2tv.M2TVClassifier if training.classification else bayes_m2tv.M2TVRegressor
    return estimator(**training.roles, **_drop_unset(parameters)), training


def read_training_file(path: str, **options: Any) -> TrainingInput:
    """Read a table or an SVMlight file according to the column and file options."""
    options["kind"] = _resolve_kind(options)
    if is_svmlight(path):
        del options["family"]
        return _read_sparse_training(path, **options)
    return _read_table_training(path, **options)


def read_new_rows(schema: Schema, path: str, **options: Any) -> NewRows:
    """The rows of a file, in the form that the model with this schema was fitted on."""
    if any(source.key is not None for source in schema.sources):
        raise ValueError("the model was fitted on a dict of views, which one file cannot hold; predict from Python")
    has_names = schema.sources[0].column_names is not None
    if has_names == is_svmlight(path):
        fitted, expected = ("a table", "a table") if has_names else ("a matrix", "an SVMlight file (.svm)")
        raise ValueError(f"the model was fitted on {fitted}, so the new rows must be {expected}, which {path} is not")
    if has_names:
        return _read_table_rows(schema, path, **options)
    _reject_table_options(options)
    X, _, task = read_svmlight(path, schema.n_features_in)
    if task is None and len(schema.task_names) > 1:
        raise ValueError(f"the model has {len(schema.task_names)} tasks, but the rows of {path} have no qid")
    return NewRows(X, task if _has_named_tasks(schema) else None)


def _drop_unset(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _resolve_kind(options: dict[str, Any]) -> str | None:
    """The kind that --kind, --family, --exposure and --event imply; None leaves it to the outcome's values."""
    implied = {
        f"--kind {options['kind']}": options["kind"],
        f"--family {options['family']}": FAMILY_KINDS.get(options["family"]),
        **{f"--{name}": "regression" for name in ("exposure", "event") if options[name] is not None},
    }
    option_by_kind = {kind: option for option, kind in implied.items() if kind}
    if len(option_by_kind) > 1:
        raise ValueError(
            f"{option_by_kind['regression']} is for a regression, but {option_by_kind['classification']} is not"
        )
    return next(iter(option_by_kind), None)


def _has_named_tasks(schema: Schema) -> bool:
    return not schema.several_outcomes and schema.task_names != (DEFAULT_TASK,)


def _read_table_training(
    path: str,
    *,
    target: Sequence[str],
    task: str | None,
    subject: str | None,
    view: Sequence[str],
    text: Sequence[str],
    categorical: Sequence[str],
    ignore: Sequence[str],
    group: Sequence[str],
    exposure: str | None,
    event: str | None,
    weight: str | None,
    kind: str | None,
    family: str | None,
    decimal: str | None,
    **file_options: str | None,
) -> TrainingInput:
    if not target:
        raise ValueError("--target is required for a table; pass the name of the outcome column")
    file = open_table(path, **file_options)
    names = Names(file.cells.columns)
    outcomes = _select_columns(names, target, "--target")
    # The patterns are not expanded, since only an exact name, not a glob, overrides the exclusion of an id or a leak.
    views = {name: _split_patterns(names, comma_lists) for name, comma_lists in _parse_views(view).items()}
    name_by_role = _drop_unset(
        {"task": task, "subject": subject, "exposure": exposure, "event": event, "weight": weight}
    )
    columns = {role: names.require_name(name, f"--{role}") for role, name in name_by_role.items()}
    declared = {
        "text_columns": _select_columns(names, text, "--text"),
        "categorical_columns": _select_columns(names, categorical, "--categorical"),
        "ignore_columns": _select_columns(names, ignore, "--ignore"),
        "group_columns": _select_columns(names, group, "--group"),
    }
    view_columns = [column for name, patterns in views.items() for column in names.select(patterns, f"--view {name}")]
    non_numeric = {columns.get("task"), columns.get("subject"), *chain.from_iterable(declared.values())}
    numeric = [name for name in [*outcomes, *(view_columns or names.names)] if name not in non_numeric]
    numeric += [columns[role] for role in ("exposure", "event", "weight") if role in columns]
    table = file.to_frame(dict.fromkeys(map(str, numeric)), decimal)
    if family == "ordinal":
        _check_ordered(table[outcomes])
    if kind is None:
        declared_classes = any(name in declared["categorical_columns"] for name in outcomes)
        kind = "classification" if declared_classes else _infer_kind(table[outcomes])
    fit_arguments = _drop_unset({"sample_weight": columns.pop("weight", None)})
    roles: dict[str, object] = {role: value for role, value in {"views": views, **declared}.items() if value}
    roles |= {f"{role}_column": name for role, name in columns.items()}
    y = outcomes[0] if len(outcomes) == 1 else outcomes
    return TrainingInput(table, y, fit_arguments, roles, kind == "classification")


def _check_ordered(outcomes: pd.DataFrame) -> None:
    for name, values in outcomes.items():
        is_ordered = isinstance(values.dtype, pd.CategoricalDtype) and values.cat.ordered
        if not is_ordered and parse_numbers(values, f"The outcome {name!r}").invalid:
            raise ValueError(f"--family ordinal requires ordered classes; write {name!r} as numbers: 1, 2, 3")


def _read_sparse_training(
    path: str, *, view: Sequence[str], kind: str | None, task: str | None, **table_options: Any
) -> TrainingInput:
    _reject_table_options({**table_options, "task": None if task == "qid" else task})
    X, y, qid = read_svmlight(path)
    if kind is None and set(y[~np.isnan(y)]) == {-1, 0, 1}:
        raise ValueError(
            f"the labels of {path} are -1, 0 and 1: write nan for 0 if it means unlabelled, or else pass --kind"
        )
    classification = (kind or _infer_kind(pd.DataFrame({"label": y}))) == "classification"
    is_integer = classification and np.isfinite(y[~np.isnan(y)]).all() and not (np.nan_to_num(y) % 1).any()
    views = {
        name: _parse_feature_numbers(name, comma_lists, X.shape[1]) for name, comma_lists in _parse_views(view).items()
    }
    return TrainingInput(
        X, pd.Series(y, dtype="Int64") if is_integer else y, {"task": qid}, {"views": views or None}, classification
    )


def _read_table_rows(
    schema: Schema,
    path: str,
    *,
    keep: Sequence[str] = (),
    observed: Sequence[str] = (),
    weight: str | None = None,
    decimal: str | None,
    **file_options: str | None,
) -> NewRows:
    file = open_table(path, **file_options)
    names = Names(file.cells.columns)
    fitted = set(schema.sources[0].column_names or ())
    if len(schema.task_names) > 1 and _has_named_tasks(schema):
        if schema.task_column is None:
            raise ValueError("the model was fitted with task= and has no task_column; predict from Python")
        if names.find(schema.task_column, fitted) is None:
            raise ValueError(f"{path} has no column {schema.task_column!r}, which names each row's task")
    observed_columns = _select_columns(names, observed, "--observed")
    numeric_names = [column.name for view in schema.views for column in view.columns if column.kind == "number"]
    numeric_names += [name for name in (schema.exposure_column, schema.event_column) if name is not None]
    matched_names: list[Any] = [*observed_columns, *(names.find(name, fitted) for name in numeric_names)]
    matched_names += [] if weight is None else [names.require_name(weight, "--weight")]
    table = file.to_frame(dict.fromkeys(name for name in matched_names if name is not None), decimal)
    kept_columns = file.cells[_select_columns(names, keep, "--keep")] if keep else None
    return NewRows(table, None, table[observed_columns] if observed_columns else None, kept_columns)


def _infer_kind(outcomes: pd.DataFrame) -> str:
    """Regression if the outcomes are numbers and one has more than two values."""
    parsed = [parse_numbers(values, f"The outcome {name!r}") for name, values in outcomes.items()]
    counts = [len(np.unique(column.numbers[~np.isnan(column.numbers)])) + len(column.invalid) for column in parsed]
    return "regression" if all(column.numeric for column in parsed) and max(counts) > 2 else "classification"


def _split_patterns(names: Names, comma_lists: Sequence[str]) -> list[str]:
    """The items of comma-separated lists. A column name that contains a comma is not split."""
    parts = ([text] if names.find(text) is not None else text.split(",") for text in comma_lists)
    return [item.strip() for items in parts for item in items if item.strip()]


def _select_columns(names: Names, comma_lists: Sequence[str], option: str) -> list[Any]:
    return names.select(_split_patterns(names, comma_lists), option)


def _parse_views(options: Sequence[str]) -> dict[str, list[str]]:
    """Each view's comma-separated lists. A name that is given again adds to its view."""
    views: dict[str, list[str]] = {}
    for option in options:
        name, _, columns = option.partition("=")
        if not name.strip() or not columns.strip(", "):
            raise ValueError(f"--view {option!r} must be NAME=COLUMNS, such as history=age,sex")
        views.setdefault(name.strip(), []).append(columns)
    return views


def _parse_feature_numbers(view: str, comma_lists: Sequence[str], width: int) -> np.ndarray:
    spans = []
    for item in _split_patterns(Names(()), comma_lists):
        match = _FEATURE_RANGE.fullmatch(item)
        if not match or not int(match[1]) <= int(match[2] or match[1]) < width:
            raise ValueError(f"--view {view}: {item!r} is not a feature number or a range within 0-{width - 1}")
        spans.append(np.arange(int(match[1]), int(match[2] or match[1]) + 1))
    return np.unique(np.concatenate(spans))


def _reject_table_options(options: dict[str, Any]) -> None:
    for name, value in options.items():
        if value:
            raise ValueError(f"--{name} does not apply to SVMlight, where a line is a label, a qid and features")
