"""A term's coefficients as a linear map of standard normal variates, in NumPy or JAX."""

from collections.abc import Callable
from typing import Annotated

import numpy as np

from bayes_m2tv.model.arrays import Array
from bayes_m2tv.model.hyperparameters import Covariance
from bayes_m2tv.model.model import Model
from bayes_m2tv.model.terms.term import Term

type NormalSource = Callable[[str, tuple[int, ...]], Array]
"""Standard normal variates, given a name and a shape."""


def draw_coefficients(
    model: Model,
    term: Term,
    scale_indices: Annotated[np.ndarray, "columns"],
    score_basis: Annotated[np.ndarray, "columns views*rank"] | None,
    covariance: Covariance,
    draw_normal: NormalSource,
) -> Annotated[Array, "outputs tasks|1 columns"]:
    """Their covariance is S ⊗ (diag(scales²) + score_basis Ψ score_basis'), where `term.sharing` gives S."""
    output_count, structure = model.likelihood.output_count, model.structure
    source_count = {"kernel": model.task_count + structure.kernel_rank, "own": model.task_count, "common": 1}[
        term.sharing
    ]
    scales = covariance.scales[model.offset_scale_indices(term, scale_indices)]
    values = scales * draw_normal("white", (output_count, source_count, len(scale_indices)))
    if score_basis is not None:
        shape = (output_count, len(structure.views.pairs), source_count, len(structure.views.block))
        values = values + covariance.views.correlate(draw_normal("components", shape)) @ score_basis.T
    return covariance.tasks.correlate(values) if term.sharing == "kernel" else values
