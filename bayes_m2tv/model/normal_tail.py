"""log Φ in JAX, in a form that compiles and runs several times faster than `jax.scipy.special.log_ndtr`."""

import jax
import jax.numpy as jnp
import numpy as np

# Beyond this the tail's asymptotic series is exact to about 10⁻¹¹, and erfc soon underflows.
_ASYMPTOTIC_START = 30.0
_LOG_SQRT_TWO_PI = np.log(2 * np.pi) / 2


@jax.custom_jvp
def compute_log_normal_cdf(x: jax.Array) -> jax.Array:
    is_asymptotic, far = x < -_ASYMPTOTIC_START, jnp.maximum(-x, _ASYMPTOTIC_START)
    series = (-1 + (2.5 - 37 / 3 / far**2) / far**2) / far**2 - far**2 / 2 - _LOG_SQRT_TWO_PI
    near = jax.lax.erfc(-jnp.maximum(x, -_ASYMPTOTIC_START) / np.sqrt(2)) / 2
    return jnp.log(jnp.where(is_asymptotic, 1 / far, near)) + jnp.where(is_asymptotic, series, 0.0)


@compute_log_normal_cdf.defjvp
def _differentiate(primals: tuple[jax.Array], tangents: tuple[jax.Array]) -> tuple[jax.Array, jax.Array]:
    value = compute_log_normal_cdf(*primals)
    return value, jnp.exp(-(primals[0] ** 2) / 2 - _LOG_SQRT_TWO_PI - value) * tangents[0]
