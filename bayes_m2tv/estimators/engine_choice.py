"""The solver and the engine for a model, given the device's nominal speed."""

import numpy as np

from bayes_m2tv.inference.gibbs.planning import estimate_solve_seconds
from bayes_m2tv.inference.layout import Layout, measure_shape
from bayes_m2tv.model.model import Model
from bayes_m2tv.solvers.choice import choose_solver
from bayes_m2tv.solvers.device import estimate_device_seconds, get_device
from bayes_m2tv.solvers.examples import Examples

_MAX_SAMPLED_GRADIENT_SECONDS, _MAX_SAMPLED_INDEXED_SECONDS = 0.25, 0.5
_MAX_DENSE_LEVEL_VALUES = 250_000_000
"""Of labels × levels, which the examples solver holds as a dense matrix."""


def choose_device_solver(model: Model) -> str:
    """One row gives the terms' widths, so a refusal precedes every array of labels × columns."""
    row = model.design.take(slice(1))
    shape = measure_shape(model, {term.name: term.compute_columns(row) for term in model.terms})
    name, cost = choose_solver(shape)
    if not np.isfinite(cost):
        raise ValueError(
            f"No solver supports {len(model.design):,} labels in {model.task_count:,} tasks with "
            f"{shape.kernel_columns:,} columns for each task. Merge small tasks, or lower rank."
        )
    # Only the examples solver integrates indexed levels out, with one large factorisation, which suits an accelerator.
    is_affordable = (
        estimate_device_seconds(Examples.estimate_cost(shape) * model.likelihood.output_count)
        <= _MAX_SAMPLED_GRADIENT_SECONDS
    )
    has_levels = 0 < shape.labels * shape.level_count <= _MAX_DENSE_LEVEL_VALUES
    return "examples" if get_device().is_batched and has_levels and is_affordable else name


def choose_engine(model: Model, layout: Layout, requested: str) -> str:
    if requested != "auto":
        return requested
    is_slow = estimate_device_seconds(layout.cost) > _MAX_SAMPLED_GRADIENT_SECONDS
    if layout.indexed.shape[1]:
        # The variational engine keeps moments for indexed terms, and so avoids the sampler's conjugate gradients.
        likelihood = model.likelihood
        seconds = estimate_solve_seconds(len(model.design) * likelihood.output_count, True, likelihood.is_gaussian)
        is_slow |= seconds / get_device().speedup > _MAX_SAMPLED_INDEXED_SECONDS
        is_slow |= any(term.kind == "sparse_ridge" for term in model.terms)
    return "variational" if is_slow else "gibbs"
