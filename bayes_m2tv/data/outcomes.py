"""y in any accepted form as coded outcomes."""

import warnings
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
lazy from sklearn.exceptions import DataConversionWarning

from bayes_m2tv.data.frames import convert_to_pandas
from bayes_m2tv.data.inputs import Inputs, get_table_column
from bayes_m2tv.data.labels import learn_labels, match_labels, recode
from bayes_m2tv.data.names import Names
from bayes_m2tv.data.numeric import parse_numbers
from bayes_m2tv.data.schema import Schema
from bayes_m2tv.data.spelling import format_values, parse_number, to_native


@dataclass(frozen=True)
class Outcomes:
    """The outcomes as passed by the user, one column each."""

    columns: dict[Hashable, pd.Series]
    has_names: bool
    """Whether the names come from the input, rather than being generated."""
    are_x_columns: bool = False
    """Whether they were given as names of X's columns."""


def find_outcomes(inputs: Inputs, y: Any, *, classification: bool, parameter: str = "y") -> Outcomes:
    """Resolve `y`: values, a column's name, several names or a glob pattern. Messages call it `parameter`."""
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    if sparse.issparse(y):
        raise ValueError(f"{parameter} must be dense, with NaN for an unlabelled row.")
    y = convert_to_pandas(y, inputs.index)
    if _is_column_selector(inputs, y):
        if not inputs.tables:
            raise ValueError(f"{parameter}={y!r} names a column, which requires X to be a DataFrame.")
        return Outcomes({name: inputs.get_column(name) for name in inputs.names.select(y, parameter)}, True, True)
    if isinstance(y, list | tuple):
        row_types = (list, np.ndarray) if classification else (list, np.ndarray, tuple)
        if y and isinstance(y[0], row_types):
            y = np.array(y, dtype=object)
    elif not hasattr(y, "ndim"):
        y = np.asarray(y)
    if getattr(y, "ndim", 1) == 2 and y.shape[1] > 1:
        if isinstance(y, pd.DataFrame):
            inputs.check_rows(y, parameter)
            return Outcomes({to_native(name): get_table_column(y, name) for name in y.columns}, True)
        return Outcomes(
            {f"y{index}": inputs.read_row_values(y[:, index], parameter) for index in range(y.shape[1])}, False
        )
    values = inputs.read_row_values(y, parameter)
    if getattr(y, "ndim", 1) == 2 and parameter == "y":
        message = "A column-vector y was passed when a 1d array was expected. It is read as one outcome."
        warnings.warn(message, DataConversionWarning, stacklevel=2)
    return Outcomes({"y" if values.name is None else to_native(values.name): values}, values.name is not None)


def learn_outcomes(outcomes: Outcomes, *, classification: bool, categorical: list) -> tuple[tuple | None, np.ndarray]:
    """The classes, if any, and the coded outcomes, one row of the array each."""
    classes = None
    if classification:
        classes, codes = _learn_classes(outcomes, categorical)
        coded = np.where(codes < 0, np.nan, codes).reshape(len(outcomes.columns), -1)
    else:
        coded = np.array([_parse_outcome(values, name) for name, values in outcomes.columns.items()])
    if np.isnan(coded).all():
        raise ValueError("y has no labels: every value is missing (NaN). At least one row needs an outcome.")
    if classes is not None:
        _check_classes(classes, coded, list(outcomes.columns))
    return classes, coded


def is_ordinal(outcomes: Outcomes, classes: tuple | None) -> bool:
    """Whether there are three or more classes, and all outcomes are one ordered Categorical type."""
    first, *others = (values.dtype for values in outcomes.columns.values())
    ordered = isinstance(first, pd.CategoricalDtype) and bool(first.ordered)
    return ordered and len(classes or ()) > 2 and all(dtype == first for dtype in others)


def encode_outcomes(schema: Schema, inputs: Inputs, y: Any, *, partial: bool = False) -> np.ndarray:
    """New rows' outcomes, coded and stacked as in fitting. With `partial`, some of several outcomes may be absent."""
    parameter = "observed" if partial else "y"
    outcomes = find_outcomes(inputs, y, classification=schema.classes is not None, parameter=parameter)
    expected, columns = schema.outcome_names, list(outcomes.columns.values())
    matched_columns: list[pd.Series | None] = list(columns)
    if schema.several_outcomes and outcomes.has_names:
        names = Names(outcomes.columns)
        matched_names = [names.find(name, expected) for name in expected]
        absent = [name for name, matched_name in zip(expected, matched_names, strict=True) if matched_name is None]
        # A whole table may be passed, with the features beside the outcomes.
        unknown = [
            name
            for name in outcomes.columns
            if name not in matched_names and (outcomes.are_x_columns or name not in inputs.names)
        ]
        if partial and unknown:
            raise ValueError(
                f"observed has {format_values(unknown)}, but the outcomes are {format_values(expected, 10)}."
            )
        if len(absent) > (len(expected) - 1 if partial else 0):
            raise ValueError(f"{parameter} lacks the outcomes {format_values(absent)}.")
        matched_columns = [
            None if matched_name is None else outcomes.columns[matched_name] for matched_name in matched_names
        ]
    elif len(columns) != len(expected):
        raise ValueError(
            f"{parameter} has {len(columns)} columns, but the model has the outcomes {format_values(expected, 10)}."
        )
    coded = np.full((len(expected), inputs.n_rows), np.nan)
    for row, name, values in zip(coded, expected, matched_columns, strict=True):
        if values is not None:
            row[:] = (
                _parse_outcome(values, name)
                if schema.classes is None
                else _encode_classes(schema.classes, values, name)
            )
    return coded.ravel()


def _learn_classes(outcomes: Outcomes, categorical: list) -> tuple[tuple, np.ndarray]:
    """The classes, and the code of each row of the stacked outcomes."""
    undeclared = {
        name: values
        for name, values in outcomes.columns.items()
        if name not in categorical and not isinstance(values.dtype, pd.CategoricalDtype)
    }
    for name, values in undeclared.items():
        _check_discrete(values, _describe_outcome(name))
    first, *others = outcomes.columns.values()
    stacked = pd.concat([column.astype(object) for column in (first, *others)]) if others else first
    description = "y" if others else _describe_outcome(next(iter(outcomes.columns)))
    classes, codes = learn_labels(stacked, description, keep_case=not undeclared)
    negative = [number for number in map(parse_number, classes) if number is not None and number < 0]
    if undeclared and negative == [-1] and len(classes) > 2:
        warnings.warn(
            f"{description} has the label -1, which is read as one of {len(classes)} classes. To mark an unlabelled "
            "row, use NaN or None. To silence this warning, use a pandas Categorical or categorical_columns.",
            stacklevel=2,
        )
    if is_ordinal(outcomes, classes):
        order = np.argsort(first.cat.categories.get_indexer(pd.Index(classes, tupleize_cols=False)))
    elif classes and all(isinstance(name, str) for name in classes):
        # scikit-learn's scorers assume np.unique's order, in which "10" precedes "5".
        order = np.argsort(classes)
    else:
        return classes, codes
    return tuple(classes[index] for index in order), recode(codes, np.argsort(order))


def _is_column_selector(inputs: Inputs, y: Any) -> bool:
    if isinstance(y, str | int | np.integer) or (
        isinstance(y, tuple) and pd.api.types.is_hashable(y) and y in inputs.names
    ):
        return True
    if not inputs.tables or not isinstance(y, list | tuple | pd.Index) or not 0 < len(y) <= len(inputs.names.names):
        return False
    if not all(isinstance(name, str) for name in y) or len(set(y)) < len(y):
        return False
    return len(y) != inputs.n_rows or all(name in inputs.names for name in y)


def _describe_outcome(name: Hashable) -> str:
    return "y" if name == "y" else f"The outcome {name!r}"


def _parse_outcome(values: pd.Series, name: Hashable) -> np.ndarray:
    advice = "Leave an unknown outcome empty, and use a classifier for classes."
    return parse_numbers(values, _describe_outcome(name)).validate_numbers(_describe_outcome(name), advice)


def _encode_classes(classes: tuple, values: pd.Series, name: Hashable) -> np.ndarray:
    unseen, codes = match_labels(classes, values, _describe_outcome(name))
    if unseen:
        raise ValueError(
            f"{_describe_outcome(name)} has {format_values(unseen)}, "
            f"but the model's classes are {format_values(classes, 10)}."
        )
    return np.where(codes < 0, np.nan, codes)


def _check_discrete(values: pd.Series, description: str) -> None:
    parsed = parse_numbers(values, description)
    if not parsed.numeric or np.isnan(parsed.numbers).all():
        return
    advice = "Leave an unknown label empty, or declare the outcome as categorical."
    numbers = parsed.validate_numbers(description, advice)
    fractions = numbers[numbers % 1 > 0]
    if len(fractions):
        raise ValueError(
            f"Unknown label type: continuous. {description} has values such as {fractions[0]:g}, but a classifier "
            "requires classes. Use a regression, or declare the outcome as categorical."
        )


def _check_classes(classes: tuple, coded: np.ndarray, names: list) -> None:
    if len(classes) < 2:
        raise ValueError(f"y has only 1 class, {classes[0]!r}, but classification needs labels of at least two.")
    if len(names) == 1:
        return
    class_codes = [set(np.unique(row[~np.isnan(row)])) for row in coded]
    reference_index = int(np.argmax([len(codes) for codes in class_codes]))
    for name, codes in zip(names, class_codes, strict=True):
        if len(codes) > 1 and not codes & class_codes[reference_index]:
            raise ValueError(
                f"The outcomes {names[reference_index]!r} and {name!r} share no class. Use the same labels in both."
            )
