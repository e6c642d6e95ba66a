"""The continuous hyperparameters as one vector, the position, whose prior has a curvature near 1.

Around its prior size, a scale's coordinate is linear. A log would give a term that the labels may not need a long flat
tail beside a narrow peak, and no one step size suits both. The prior's upper tail is then too heavy for a Gaussian, so
the mode search and the variational guide use a *log position*, which `exponentiate_position` maps to a position.
"""

from typing import Annotated, NamedTuple

import jax.numpy as jnp
import numpy as np

from bayes_m2tv.model.arrays import Array, get_namespace
from bayes_m2tv.model.hyperparameters import FREE_EXCESS, GAIN_SCALE, Continuous, Structure
from bayes_m2tv.model.matrix_dp import get_bartlett_freedom
from bayes_m2tv.solvers.linear_algebra import invert_triangles

type Position = Annotated[Array, "coordinates"]

_LINEAR_RANGE = 3.0
"""In units of its prior scale, the size above which a scale's coordinate turns from linear to logarithmic."""
# These map a standard normal nearly onto the priors of a log scale and of log σ².
_LOWER_TAIL_RATE = 0.4
_SIGMA2_SPREAD, _SIGMA2_RATE = 3.4, 0.47


class Parts[Part](NamedTuple):
    """The position's blocks, in order."""

    scales: Part
    noise_scales: Part
    gain: Part
    decay: Part
    likelihood: Part
    sigma2: Part
    free: Part
    noise_deviations: Part
    atoms: Part


def get_slices(structure: Structure) -> Parts[slice]:
    sizes = Parts(
        scales=len(structure.scale_prior),
        noise_scales=len(structure.noise_prior),
        gain=int(structure.has_gain),
        decay=structure.views.block.shape[1],
        likelihood=structure.likelihood_prior.shape[1],
        sigma2=len(structure.sigma2_median),
        free=_count_entries(structure.free_shape),
        noise_deviations=structure.task_count * structure.has_noise,
        atoms=_count_entries(structure.atom_shape),
    )
    ends = np.cumsum(sizes).tolist()
    return Parts(*(slice(end - size, end) for size, end in zip(sizes, ends, strict=True)))


def constrain_position(structure: Structure, position: Position) -> tuple[Continuous, Annotated[Array, ""]]:
    """The hyperparameters, and the log prior density of the position, up to a constant."""
    xp, parts = get_namespace(position), Parts(*(position[part] for part in get_slices(structure)))
    log_ratios, log_prior = _constrain_scales(position[: len(power := _get_powers(structure))], power)
    log_sigma2 = _SIGMA2_SPREAD * xp.sinh(_SIGMA2_RATE * parts.sigma2)
    log_prior += (log_sigma2 - 2 * xp.logaddexp(0.0, log_sigma2) + xp.log(xp.cosh(_SIGMA2_RATE * parts.sigma2))).sum()
    ratios, noise_ratios = xp.split(xp.exp(log_ratios), [len(parts.scales)])
    log_prior += compute_gain_log_prior(parts.gain) - ((parts.decay**2).sum() + (parts.likelihood**2).sum()) / 2
    noise_scales, deviations = structure.noise_prior * noise_ratios, parts.noise_deviations
    if structure.has_noise:
        # A coordinate is δ_t over its posterior sd given ω: centred with many labels, and non-centred with few.
        shrinkage = (1 + 2 * structure.label_counts * noise_scales[1] ** 2) ** -0.5
        log_prior += (xp.log(shrinkage) - (deviations * shrinkage) ** 2 / 2).sum()
        deviations = deviations * shrinkage * noise_scales[1]
    atom_roots, log_density = _compute_roots(parts.atoms, structure.atom_shape, structure.atom_freedom)
    log_prior, free_roots = log_prior + log_density, parts.free
    if structure.has_free_kernels:
        free_roots, log_density = _compute_roots(parts.free, structure.free_shape, FREE_EXCESS)
        log_prior += log_density
    continuous = Continuous(
        scales=structure.scale_prior * ratios * xp.exp(parts.gain.sum()),
        gain=xp.exp(parts.gain),
        decay=structure.decay_prior[0] + structure.decay_prior[1] * parts.decay,
        sigma2=structure.sigma2_median * xp.exp(log_sigma2),
        noise_scales=noise_scales,
        likelihood_parameters=structure.likelihood_prior[0] + structure.likelihood_prior[1] * parts.likelihood,
        free_roots=free_roots,
        noise_deviations=deviations,
        atom_roots=atom_roots,
    )
    return continuous, log_prior


def exponentiate_position(structure: Structure, log_position: Position) -> tuple[Position, Annotated[Array, "scales"]]:
    """The position, and the derivative of each scale's coordinate, which is unchanged far below the prior size."""
    xp = get_namespace(log_position)
    coordinates, rest = xp.split(log_position, [len(_get_powers(structure))])
    ratios = xp.exp(coordinates)
    expanded = coordinates + _LINEAR_RANGE * xp.arcsinh(ratios / _LINEAR_RANGE) - xp.log1p(ratios)
    return xp.concatenate([expanded, rest]), 1 / (1 + ratios) + ratios / xp.sqrt(1 + (ratios / _LINEAR_RANGE) ** 2)


def compute_gain_log_prior(log_gain: Annotated[Array, "1|0"]) -> Annotated[Array, ""]:
    return (2 * log_gain - get_namespace(log_gain).exp(2 * log_gain) / GAIN_SCALE**2).sum()


def _get_powers(structure: Structure) -> Annotated[Array, "scales+noise_scales"]:
    return get_namespace(structure.scale_power).concatenate([structure.scale_power, structure.noise_power])


def _constrain_scales(coordinates: Array, power: Array) -> tuple[Array, Annotated[Array, ""]]:
    """log(a / prior), where (a / prior)² / 3 ~ BetaPrime(power / 2, 3 / 2), and the coordinates' log density.

    The log has an exponential lower tail, in which a chain stays long. The quadratic makes that tail Gaussian.
    """
    xp = get_namespace(coordinates)
    depth, rate = xp.logaddexp(0.0, -coordinates), _LOWER_TAIL_RATE / power
    size = xp.logaddexp(0.0, coordinates - rate * depth**2)
    log_ratios = xp.log(_LINEAR_RANGE * xp.sinh(size / _LINEAR_RANGE))
    log_density = power * log_ratios - (power + 3) / 2 * xp.logaddexp(0.0, 2 * log_ratios - np.log(3))
    slope = -xp.expm1(-size) / xp.tanh(size / _LINEAR_RANGE) * (1 - 2 * rate * depth * xp.expm1(-depth))
    return log_ratios, (log_density + xp.log(slope)).sum()


def unconstrain_bartlett(bartlett: Annotated[Array, "count size size"], excess: Array | float) -> Array:
    """The coordinates of lower-triangular factors A, with (excess - 1) (A'A)⁻¹ inverse-Wishart of mean I."""
    xp, size = get_namespace(bartlett), bartlett.shape[1]
    freedom, (rows, columns) = get_bartlett_freedom(size, excess), np.tril_indices(size, -1)
    diagonal = xp.log(bartlett.diagonal(0, 1, 2) / xp.sqrt(freedom)) * xp.sqrt(2 * freedom)
    return xp.concatenate([diagonal, bartlett[:, rows, columns]], 1).ravel()


def _count_entries(shape: tuple[int, int, int]) -> int:
    return shape[0] * shape[1] * (shape[1] + 1) // 2


def _compute_roots(coordinates: Array, shape: tuple[int, int, int], excess: Array | float) -> tuple[Array, Array]:
    xp, (count, size, _) = get_namespace(coordinates), shape
    freedom, entries = get_bartlett_freedom(size, excess), coordinates.reshape(count, -1)
    log_ratio, below = entries[:, :size] / xp.sqrt(2 * freedom), entries[:, size:]
    index = np.full((size, size), entries.shape[1])
    index[np.diag_indices(size)], index[np.tril_indices(size, -1)] = np.arange(size), np.arange(size, entries.shape[1])
    bartlett = xp.concatenate([xp.sqrt(freedom) * xp.exp(log_ratio), below, xp.zeros((count, 1))], 1)[:, index]
    inverse = invert_triangles(bartlett) if xp is jnp else np.linalg.inv(bartlett)
    return inverse * xp.sqrt(excess - 1), (freedom * (log_ratio - xp.expm1(2 * log_ratio) / 2)).sum() - (
        below**2
    ).sum() / 2
