"""A sampler's progress as named arrays, which is how a fit stores it."""

from typing import Any

import jax
import numpy as np

from bayes_m2tv.inference.gibbs.coefficients import White
from bayes_m2tv.inference.gibbs.driver import Progress
from bayes_m2tv.inference.gibbs.state import Plan, State, Tuning
from bayes_m2tv.inference.problem import Sites
from bayes_m2tv.model.hyperparameters import Mixture


def flatten_engine_state(progress: Progress, sites: Sites) -> dict[str, np.ndarray]:
    """The chains' states are stacked."""
    states = jax.tree.map(lambda *leaves: np.stack(leaves), *progress.states)
    leaves = jax.tree.leaves_with_path({"progress": progress._replace(states=states), "sites": sites})
    return {_format_path(path): np.asarray(leaf) for path, leaf in leaves}


def restore_engine_state(arrays: dict[str, np.ndarray]) -> tuple[Progress, Sites] | None:
    """None if the arrays are from a release whose sampler held another state."""

    def build_blank(record: Any, **fields: object) -> Any:
        return record(**dict.fromkeys(record._fields, 0) | fields)

    state = build_blank(State, mixture=build_blank(Mixture), white=build_blank(White))
    progress = build_blank(Progress, plan=build_blank(Plan), tuning=build_blank(Tuning), states=state)
    template = {"progress": progress, "sites": build_blank(Sites)}
    if {_format_path(path) for path, _ in jax.tree.leaves_with_path(template)} != arrays.keys():
        return None
    restored = jax.tree.map_with_path(lambda path, _: arrays[_format_path(path)], template)
    seed, plan, tuning, stacked, *counts = restored["progress"]
    states = [
        jax.tree.map(lambda leaf, chain=chain: np.asarray(leaf[chain]), stacked)
        for chain in range(len(stacked.position))
    ]
    return Progress(
        int(seed), Plan(*(value.item() for value in plan)), tuning, tuple(states), *map(int, counts)
    ), restored["sites"]


def _format_path(path: jax.tree_util.KeyPath) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/")
