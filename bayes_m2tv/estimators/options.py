"""Validation of the estimators' options, which precedes reading the data."""

from collections.abc import Mapping
from numbers import Integral, Real
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from bayes_m2tv.data.spelling import format_values
from bayes_m2tv.model.prior import Prior
from bayes_m2tv.model.task_graph import check_adjacency

_CHOICES = {
    "inference": ("auto", "gibbs", "variational"),
    "init": ("prior", "item2"),
    "progress": (None, True, False),
    "view_prior": ("matrix_dp", "independent"),
    "task_prior": ("graph", "exchangeable", "independent"),
    "smooth": ("auto", False),
}
_INTEGER_BOUNDS = {
    "chains": (1, 1000),
    "draws": (1, 10**6),
    "warmup": (0, 10**6),
    "rank": (1, 256),
    "truncation": (1, 100),
}
_OPTIONAL_INTEGERS = ("draws", "warmup", "rank")


def check_options(options: Mapping[str, Any]) -> None:
    for name, choices in _CHOICES.items():
        check_choice(name, options[name], choices)
    for name in _INTEGER_BOUNDS:
        if options[name] is not None or name not in _OPTIONAL_INTEGERS:
            check_count(name, options[name])
    if options["max_time"] is not None and not (
        isinstance(options["max_time"], Real) and float(options["max_time"]) > 0
    ):
        raise ValueError(
            f"max_time must be a positive number of seconds or None; got max_time={options['max_time']!r}."
        )
    if options["prior"] is not None and not isinstance(options["prior"], Prior):
        raise ValueError(f"prior must be a bayes_m2tv.Prior or None; got prior={options['prior']!r}.")
    if options["n_jobs"] is not None and (not isinstance(options["n_jobs"], Integral) or options["n_jobs"] == 0):
        raise ValueError(f"n_jobs must be a non-zero integer or None; got n_jobs={options['n_jobs']!r}.")
    if not isinstance(options["checkpoint"], str | PathLike | None):
        raise ValueError(f"checkpoint must be a file path or None; got checkpoint={options['checkpoint']!r}.")
    if not isinstance(options["random_state"], np.random.Generator | np.random.RandomState | None):
        check_count("random_state", options["random_state"], (0, 2**32 - 1))


def check_choice(name: str, value: Any, choices: tuple) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")


def check_count(name: str, value: Any, bounds: tuple[int, int] | None = None) -> None:
    minimum, maximum = bounds or _INTEGER_BOUNDS[name]
    if not isinstance(value, Integral) or isinstance(value, bool) or not minimum <= int(value) <= maximum:
        raise ValueError(f"{name} must be an integer from {minimum} to {maximum:,}; got {value!r}.")


def check_level(level: Any) -> float:
    if not isinstance(level, Real) or not 0 < float(level) < 1:
        raise ValueError(f"level must be between 0 and 1, such as 0.9; got level={level!r}.")
    return float(level)


def read_new_task_links(graph: pd.DataFrame | None, fitted_names: tuple, new_names: tuple) -> np.ndarray | None:
    """The new tasks' rows of `graph`, divided by the fitted tasks' mean degree; NaN for an unlisted task."""
    if graph is None or not new_names:
        return None
    listed = tuple(name for name in new_names if name in graph.index and name in graph.columns)
    adjacency = read_task_graph(graph, fitted_names + listed)
    assert adjacency is not None
    links = np.full((len(new_names), len(fitted_names)), np.nan)
    fitted, new = np.split(adjacency[:, : len(fitted_names)], [len(fitted_names)])
    mean_degree = (fitted.sum() - fitted.trace()) / len(fitted) or new.sum(1, keepdims=True).clip(np.finfo(float).tiny)
    links[[name in listed for name in new_names]] = new / mean_degree
    return links


def read_task_graph(graph: Any, task_names: tuple) -> np.ndarray | None:
    """The user's adjacency, in the order of the tasks."""
    if graph is None:
        return None
    if not isinstance(graph, pd.DataFrame):
        raise ValueError(
            f"task_graph must be a DataFrame with task names as its index and columns; got {type(graph).__name__}."
        )
    indices = []
    for labels in (graph.index, graph.columns):
        lookup = {label: index for index, label in enumerate(labels)}
        if len(lookup) < len(labels):
            duplicates = list(labels[labels.duplicated()].unique())
            raise ValueError(f"task_graph has the duplicate task names {format_values(duplicates)}.")
        if missing := [name for name in task_names if name not in lookup]:
            raise ValueError(f"task_graph is missing the tasks {format_values(missing)}.")
        indices.append([lookup[name] for name in task_names])
    return check_adjacency(graph.iloc[indices[0], indices[1]])
