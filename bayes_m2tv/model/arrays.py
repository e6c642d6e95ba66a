"""The model's maths runs on NumPy and JAX arrays alike, so that prediction never imports JAX."""

import math
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np
from scipy import special
lazy import jax.numpy as jnp
lazy import jax.scipy.special as jax_special

lazy from bayes_m2tv.model import normal_tail

if TYPE_CHECKING:
    import jax

type Array = np.ndarray | jax.Array

_ALIGNMENT_BYTES = 64


def allocate_aligned(shape: tuple[int, ...]) -> np.ndarray:
    """Zeros that JAX on a CPU reads without a copy. They must not change once a program has been given them."""
    size = math.prod(shape) * np.float64().nbytes
    buffer = np.zeros(size + _ALIGNMENT_BYTES, np.uint8)
    start = -buffer.ctypes.data % _ALIGNMENT_BYTES
    return buffer[start : start + size].view(np.float64).reshape(shape)


def get_namespace(*arrays: object) -> ModuleType:
    """`jax.numpy` if any argument is a JAX array or tracer, else `numpy`."""
    return np if all(isinstance(array, np.ndarray | np.generic | float | int) for array in arrays) else jnp


def get_special_functions(*arrays: object) -> ModuleType:
    """The `scipy.special` that matches `get_namespace`."""
    return special if get_namespace(*arrays) is np else jax_special


def compute_log_normal_cdf(x: Array) -> Array:
    return special.log_ndtr(x) if get_namespace(x) is np else normal_tail.compute_log_normal_cdf(x)
