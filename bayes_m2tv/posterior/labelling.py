"""The user's names on arrays and tables. A name is any hashable value, and a tuple stays one name."""

from collections.abc import Hashable, Iterable, Sequence

import numpy as np
import pandas as pd
lazy import xarray

from bayes_m2tv.data.schema import Schema


def build_index(names: Iterable[Hashable], name: str | None = None) -> pd.Index:
    return pd.Index(list(names), name=name, tupleize_cols=False)


def build_multi_index(**levels: tuple[Sequence[Hashable], np.ndarray]) -> pd.MultiIndex:
    """Each level is given as its distinct names, and every entry's index into them."""
    names, codes = zip(*levels.values(), strict=True)
    return pd.MultiIndex(list(map(build_index, names)), list(codes), names=list(levels))


def join_levels(index: pd.Index) -> list[str]:
    """Each entry as text, with " | " between its levels."""
    return [" | ".join(map(str, entry)) if index.nlevels > 1 else str(entry) for entry in index]


def concat_by_class(tables: Sequence[pd.DataFrame], schema: Schema) -> pd.DataFrame:
    """The table of the only output, or those of the classes under an outer index level."""
    if len(tables) == 1:
        return tables[0]
    table = pd.concat(tables, keys=range(len(tables)), names=["class"])
    return table.set_axis(table.index.set_levels([build_index(schema.classes or ()), *table.index.levels[1:]]))


def label_draws(
    values: np.ndarray, shape: tuple[int, int], schema: Schema, index: pd.Index, of: str
) -> xarray.DataArray:
    """(rows, [outcomes], [classes], chains × draws) becomes (chain, draw, row, [outcome], [class])."""
    axes: dict[str, np.ndarray | pd.Index] = {"chain": np.arange(shape[0]), "draw": np.arange(shape[1])}
    axes["row"] = build_index(index) if isinstance(index, pd.MultiIndex) else index.rename(None)
    if schema.several_outcomes:
        axes["outcome"] = build_index(schema.outcome_names)
    if values.ndim + 1 > len(axes):
        axes["class"] = build_index(schema.classes or ())
    values = np.moveaxis(values.reshape(*values.shape[:-1], *shape), (-2, -1), (0, 1))
    draws = xarray.DataArray(values, axes, list(axes), name=of)
    # Levels become coordinates, unless their names are missing or taken: then each row keeps its tuple.
    if 1 < index.nlevels == len({name for name in index.names if isinstance(name, str)} - set(axes)):
        return draws.assign_coords(xarray.Coordinates.from_pandas_multiindex(index, "row"))
    return draws


def choose_overall_label(schema: Schema) -> str:
    """The label of a table's row for all tasks, which differs from every task's name."""
    label = "overall"
    while label in schema.task_names:
        label = f"({label})"
    return label
