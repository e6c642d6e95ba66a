"""Draws of estimands as labelled tables."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
import pandas as pd

from bayes_m2tv.data.schema import Schema
from bayes_m2tv.posterior.labelling import build_index
from bayes_m2tv.posterior.quantities import INTERVAL, compute_intervals

POSITIVE_PROBABILITY = "P(>0)"


def count_reported_classes(schema: Schema) -> int:
    """The number of values in a row's expected outcome: one for a number or two classes, else one for each class."""
    return len(schema.classes) if schema.classes and len(schema.classes) > 2 else 1


def summarize_draws(
    draws: Annotated[np.ndarray, "*entries draws"], level: float
) -> Annotated[np.ndarray, "*entries 4"]:
    """The mean, the equal-tailed interval and P(>0)."""
    flat = draws.reshape(-1, draws.shape[-1])
    return np.column_stack([compute_intervals(flat, level), (flat > 0).mean(1)]).reshape(*draws.shape[:-1], 4)


def build_table(
    summaries: Annotated[np.ndarray, "groups items classes 4"],
    schema: Schema,
    group_levels: Sequence[pd.Index],
    items: pd.Index | None = None,
) -> pd.DataFrame:
    """Indexed by class beyond two classes, then by group, then by `items`."""
    by_class = np.moveaxis(summaries, 2, 0)
    class_index, group_index, item_index = np.indices(by_class.shape[:3]).reshape(3, -1)
    levels = [build_index(schema.classes or (), "class")[class_index]] if len(by_class) > 1 else []
    levels += [level[group_index] for level in group_levels]
    levels += [] if items is None else [items[item_index]]
    return pd.DataFrame(by_class.reshape(-1, 4), combine_levels(levels), [*INTERVAL, POSITIVE_PROBABILITY])


def combine_levels(levels: Sequence[pd.Index]) -> pd.Index:
    """Codes follow the order of appearance, so pandas treats the index as sorted. No level gives the label "all"."""
    if len(levels) < 2:
        return levels[0] if levels else pd.Index(["all"])
    codes, distinct = zip(*(level.factorize() for level in levels), strict=True)
    return pd.MultiIndex(list(distinct), list(codes), names=[level.name for level in levels])
