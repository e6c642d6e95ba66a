"""The kind of device that programs run on, and its nominal speed. Nothing is timed, so a seed fixes the draws."""

from typing import NamedTuple

import jax

OPERATIONS_PER_SECOND = 2e10
"""Of one CPU core."""


class Device(NamedTuple):
    is_batched: bool
    """Whether one kernel takes a whole stack of matrices, and one program all chains."""
    speedup: float
    """Of one chain's large float64 factorisations and products, over one CPU core."""


CPU = Device(is_batched=False, speedup=1.0)
# Nominal: four chains share 8e11 float64 operations a second.
ACCELERATOR = Device(is_batched=True, speedup=10.0)


def get_jax_device() -> jax.Device:
    """Unlike `jax.default_backend`, this follows `jax.default_device`."""
    with jax.ensure_compile_time_eval():
        return jax.device_put(0).device


def get_device() -> Device:
    return CPU if get_jax_device().platform == "cpu" else ACCELERATOR


def estimate_device_seconds(operation_count: float) -> float:
    """For one chain, on the device that runs compiled programs."""
    return operation_count / (OPERATIONS_PER_SECOND * get_device().speedup)
