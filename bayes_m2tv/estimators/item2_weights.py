"""IteM²'s options `a` and `mu`, from the user's names to arrays over tasks and views."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from numbers import Real

import numpy as np
import pandas as pd

from bayes_m2tv.data.spelling import find_name_indices, format_values
from bayes_m2tv.item2.propagation import DEFAULT_A


def read_view_weights(a: object, tasks: Sequence[Hashable], views: Sequence[Hashable]) -> float | np.ndarray:
    """`a` as a number or a tasks × views array."""
    if not isinstance(a, Mapping | pd.Series | pd.DataFrame):
        return _validate_positive(a, "a")
    table = np.full((len(tasks), len(views)), DEFAULT_A)
    for index, (view, weights) in zip(_find_required_indices(a.keys(), views, "a", "view"), a.items(), strict=True):
        table[:, index] = read_task_weights(weights, tasks, f"a[{view!r}]", DEFAULT_A)
    return table


def read_task_weights(weights: object, tasks: Sequence[Hashable], name: str, default: float) -> float | np.ndarray:
    """A number, or a mapping from tasks to numbers as an array. NaN is an empty cell of a table."""
    if not isinstance(weights, Mapping | pd.Series):
        return _validate_positive(weights, name)
    values = np.full(len(tasks), default)
    for index, (task, weight) in zip(
        _find_required_indices(weights.keys(), tasks, name, "task"), weights.items(), strict=True
    ):
        if pd.isna(weight) is not True:
            values[index] = _validate_positive(weight, f"{name}[{task!r}]")
    return values


def _find_required_indices(keys: Iterable[Hashable], names: Sequence[Hashable], name: str, kind: str) -> np.ndarray:
    indices = find_name_indices(keys, names, kind)
    for key, index in zip(keys, indices, strict=True):
        if index is None:
            raise ValueError(f"{name} names {key!r}, which is not a {kind}; the {kind}s are {format_values(names)}")
    return np.array(indices, int)


def _validate_positive(value: object, name: str) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < np.inf:
        raise ValueError(f"{name} must be a positive, finite number, or map names to such numbers; got {value!r}")
    return float(value)
