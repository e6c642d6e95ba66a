"""The mode of the scales with the coefficients integrated out, and the curvature there. Both engines start from it.

Every position in this module is a log position.
"""

import time
from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logsumexp
from scipy.optimize import minimize

from bayes_m2tv.inference.compiled import compile_for, put_on_device
from bayes_m2tv.inference.coordinates import (
    Position,
    constrain_position,
    exponentiate_position,
    get_slices,
    unconstrain_bartlett,
)
from bayes_m2tv.inference.imputation import draw_missing_cells
from bayes_m2tv.inference.layout import Layout
from bayes_m2tv.inference.problem import Problem, Sites, build_gaussian_sites, build_problem
from bayes_m2tv.inference.propagation import Marginals, Propagation, compute_tilted_log_weights, propagate
from bayes_m2tv.model.arrays import Array
from bayes_m2tv.model.hyperparameters import FREE_EXCESS, Covariance, Mixture, Structure, compute_covariance
from bayes_m2tv.model.model import Model

_INITIAL_SCALE_COORDINATE = -0.5
# A strong effect along a direction in which the features hardly vary has a mode of its own, at a far larger amplitude.
_AMPLITUDE_BOOSTS, _NOISE_REDUCTIONS = (0.0, 3.5, 7.0), (0.0, -1.0)
_ROUND_ITERATIONS, _EXACT_ITERATIONS = 6, 15
_PRECONDITIONING_ROUNDS = (0, 3)
_INITIAL_PROPAGATIONS, _ROUND_PROPAGATIONS = 4, 2
_RELAXATION_FACTORS, _RELAXATION_RANGE = np.array([0.4, 1.0, 1.3]), (0.1, 2.5)
_MAX_ROUND_STEP = 1.0
_GRADIENT_TOLERANCE, _MIN_GAIN = 0.05, 0.1
_MAX_DENSE_COORDINATES = 80
_STRETCH_STEP, _STRETCH_ITERATIONS, _MIN_STRETCH_EXPONENT, _MIN_STRETCH_SHARE = 0.7, 6, 0.45, 1e-6
_MAX_PRECISION = 2 / np.pi
"""Of a probit's site."""
# A smaller floor is dropped, which lets the gain move along with the coefficients.
_MIN_STRETCH_FLOOR, _MAX_STRETCH_FLOOR = 0.25, 0.9
# Separable labels allow any larger η than the mode's, and not a much smaller one.
_MIN_STRETCH = 0.9
_DIFFERENCE_STEP, _MIN_CURVATURE = 1e-3, 0.3


class Mode(NamedTuple):
    position: Annotated[np.ndarray, "coordinates"]
    root_covariance: Annotated[np.ndarray, "dense_coordinates dense_coordinates"]
    """A root of the inverse Hessian of the leading coordinates."""
    sites: Sites


def build_slab_mixture(structure: Structure) -> Mixture:
    """Every pair on one atom, which is not spiked."""
    views, atom_count = structure.views, structure.atom_count
    sticks = np.ones((views.membership.shape[1], atom_count - 1))
    return Mixture(np.zeros(len(views.pairs), int), np.zeros(atom_count, bool), sticks, np.array(1.0), np.array(0.0))


def compute_log_evidence(position: Position, mixture: Mixture, problem: Problem, marginals: Marginals | None) -> Array:
    """log prior + log marginal likelihood. With `marginals`, EP's approximation, whose gradient holds sites fixed."""
    position, slopes = exponentiate_position(problem.structure, position)
    continuous, log_density = constrain_position(problem.structure, position)
    log_density += jnp.log(slopes).sum()
    covariance = compute_covariance(problem.structure, continuous, mixture)
    if marginals is None:
        task_weight = problem.compute_task_weight(covariance)
        scaled = problem.sites.value * problem.compute_root_precision(covariance)
    else:
        stretch = jnp.maximum(problem.compute_stretch(covariance), _MIN_STRETCH)
        task_weight = jnp.full_like(covariance.noise, stretch**-2)
        scaled = problem.sites.value * jnp.sqrt(problem.sites.precision)
    factor = problem.solver.factorize(covariance, task_weight)
    log_density -= (factor.log_determinant + (scaled * problem.solver.solve(factor, scaled)).sum()) / 2
    if marginals is None:
        return log_density + problem.count_task_rows() @ jnp.log(task_weight) / 2
    prior_variance = covariance.scales[problem.indexed.scale_index] ** 2
    ratio = prior_variance * problem.sites.level_precision
    log_density += (problem.sites.level_shift**2 * prior_variance / (1 + ratio) - jnp.log1p(ratio)).sum() / 2
    if problem.structure.has_likelihood_parameters:
        log_weights = compute_tilted_log_weights(problem, marginals, covariance, continuous.likelihood_parameters, 0)[1]
        log_density += logsumexp(log_weights, 0).sum()
    return log_density


def evaluate_position(structure: Structure, position: np.ndarray) -> tuple[Covariance, np.ndarray]:
    """The covariance and the likelihood's parameters, in NumPy, with no atom spiked."""
    continuous = constrain_position(structure, exponentiate_position(structure, position)[0])[0]
    return compute_covariance(structure, continuous, build_slab_mixture(structure)), np.asarray(
        continuous.likelihood_parameters
    )


def guess_mode(model: Model, layout: Layout) -> Mode:
    """The start of the search, which has the shapes of its result."""
    structure = model.structure
    slices = get_slices(structure)
    position = np.zeros(slices.atoms.stop)
    position[: slices.noise_scales.stop] = _INITIAL_SCALE_COORDINATE
    for part, shape, excess in (
        (slices.free, structure.free_shape, FREE_EXCESS),
        (slices.atoms, structure.atom_shape, structure.atom_freedom),
    ):
        if shape[0]:
            position[part] = unconstrain_bartlett(
                np.broadcast_to(np.sqrt(excess - 1) * np.eye(shape[1]), shape), excess
            )
    size = slices.atoms.start if slices.atoms.start <= _MAX_DENSE_COORDINATES else slices.free.stop
    return Mode(position, np.eye(min(size, _MAX_DENSE_COORDINATES)), build_gaussian_sites(model, layout))


def find_mode(
    model: Model, layout: Layout, initial_eta: np.ndarray | None = None, deadline: float = np.inf, max_rounds: int = 8
) -> tuple[Mode, Propagation | None]:
    """Alternate expectation propagation with L-BFGS. Every pair of views has the first atom, which is fitted too.

    The second result is None where the labels are their own pseudo-data. `initial_eta` has a value for each label.
    """
    structure, start = model.structure, guess_mode(model, layout)
    position, sites = start.position, start.sites
    if initial_eta is not None:
        sites = sites._replace(value=initial_eta[:, layout.label_index] * layout.is_observed)
    is_exact = model.likelihood.is_gaussian and not layout.indexed.shape[1]
    problem, rng = build_problem(model, layout, sites) if is_exact else None, np.random.default_rng(0)
    state: Propagation | None = None

    def update_objective(position: np.ndarray, propagation_count: int) -> Objective:
        nonlocal problem, state
        covariance, parameters = evaluate_position(structure, position)
        if problem is None:
            state = propagate(model, layout, covariance, parameters, state or sites, propagation_count)
            return Objective(state.dense_problem, state.marginals, deadline)
        if len(problem.missing_cells):
            # This makes the search a stochastic EM.
            factor = problem.solver.factorize(covariance, problem.compute_task_weight(covariance))
            white = rng.standard_normal(sites.value.shape)
            values = draw_missing_cells(problem, covariance, factor, problem.sites.value, white)
            problem = problem._replace(sites=sites._replace(value=values))
        return Objective(problem, None, deadline)

    objective = update_objective(position, _INITIAL_PROPAGATIONS)
    position, max_step = objective.choose_start(position), _get_max_step(structure)
    relaxation, last_step = np.ones(len(position)), np.zeros(len(position))
    for round_index in range(max_rounds):
        if round_index in _PRECONDITIONING_ROUNDS:
            step_unit = objective.compute_step_units(position)
        iterations = _EXACT_ITERATIONS if is_exact else _ROUND_ITERATIONS
        target, gain = objective.maximize(position, iterations, max_step, step_unit)
        if not is_exact:
            # Fixed sites make steps too short for separable labels, and too long for collinear terms.
            agreement = np.sign((target - position) * last_step).astype(int)
            relaxation = (relaxation * _RELAXATION_FACTORS[1 + agreement]).clip(*_RELAXATION_RANGE)
        last_step = (relaxation * (target - position)).clip(-max_step, max_step)
        position = position + last_step
        del objective  # Frees its device arrays before the next propagation allocates its own.
        objective = update_objective(position, _ROUND_PROPAGATIONS)
        if gain < _MIN_GAIN or time.monotonic() > deadline:
            break
    sites = state.sites if state else problem.sites if problem else sites
    if state is not None and model.likelihood.has_gain and not structure.has_correlated_errors:
        sites = _fit_stretch(model, layout, position, state, deadline)
        if sites.is_stretched:
            # Under fixed sites, the Hessian would claim that the labels determine the size of η.
            objective = Objective(state.dense_problem.copy_stretch(sites), state.marginals, deadline)
    return Mode(position, objective.compute_root_covariance(position, len(start.root_covariance)), sites), state


def _get_max_step(structure: Structure) -> Annotated[np.ndarray, "coordinates"]:
    """For one round. A coordinate of δ_t is in units of its posterior sd, which shrinks with the task's labels."""
    slices = get_slices(structure)
    max_step = np.full(slices.atoms.stop, _MAX_ROUND_STEP)
    if structure.has_noise:
        max_step[slices.noise_deviations] *= np.sqrt(1 + structure.label_counts / 2)
    return max_step


def _fit_stretch(model: Model, layout: Layout, position: np.ndarray, state: Propagation, deadline: float) -> Sites:
    """Measure how the size of η responds to each scale, by expectation propagation at a larger scale."""
    if time.monotonic() > deadline:
        return state.sites
    covariance, parameters = evaluate_position(model.structure, position)
    scales = covariance.scales[:-1]

    def compute_mean_square(is_raised: np.ndarray) -> float:
        raised = position + _STRETCH_STEP * np.pad(is_raised, (0, len(position) - len(scales)))
        covariance = evaluate_position(model.structure, raised)[0]
        return propagate(model, layout, covariance, parameters, state, _STRETCH_ITERATIONS).marginals.mean_square

    growth = compute_mean_square(np.ones(len(scales))) / state.marginals.mean_square
    if np.log(growth) < 2 * _STRETCH_STEP * _MIN_STRETCH_EXPONENT:
        return state.sites
    # With separable labels η also grows from one iteration to the next, which is no scale's share.
    baseline = compute_mean_square(np.zeros(len(scales)))
    responses = np.array([compute_mean_square(is_raised) / baseline - 1 for is_raised in np.eye(len(scales))])
    shares = responses.clip(_MIN_STRETCH_SHARE)
    # As the scales shrink, a label's precision rises no further than its value at η = 0.
    floor = (
        np.average(state.sites.precision.mean(0) / layout.labels.weight, weights=layout.is_observed) / _MAX_PRECISION
    )
    floor = np.array(min(floor, _MAX_STRETCH_FLOOR) if floor > _MIN_STRETCH_FLOOR else 0.0)
    return state.sites._replace(stretch_weights=(1 - floor) * shares / shares.sum() / scales**2, stretch_floor=floor)


def _compute_value_and_gradient(
    position: Position, mixture: Mixture, problem: Problem, marginals: Marginals | None
) -> tuple[Array, Array]:
    return jax.value_and_grad(compute_log_evidence)(position, mixture, problem, marginals)


class Objective:
    """The negative log evidence of one problem. Past the deadline, each method returns what it has."""

    def __init__(self, problem: Problem, marginals: Marginals | None, deadline: float) -> None:
        self._slices, self._deadline = get_slices(problem.structure), deadline
        atoms = self._slices.atoms
        self._fitted_size = atoms.start + (atoms.stop - atoms.start) // problem.structure.atom_count
        self._arguments = put_on_device((build_slab_mixture(problem.structure), problem, marginals))
        self._program = compile_for(_compute_value_and_gradient, np.zeros(self._slices.atoms.stop), *self._arguments)

    def evaluate(self, position: Position) -> tuple[float, np.ndarray]:
        value, gradient = map(np.asarray, self._program(position, *self._arguments))
        if not np.isfinite(value) or not np.isfinite(gradient).all():
            return float(np.finfo(np.float32).max), np.zeros(len(position))
        return -float(value), -gradient

    def choose_start(self, position: np.ndarray) -> np.ndarray:
        is_noise = np.arange(len(position)) == self._slices.noise_scales.start
        reductions = _NOISE_REDUCTIONS if self._slices.noise_scales.stop > self._slices.noise_scales.start else (0.0,)
        is_amplitude = np.arange(len(position)) == 0
        starts = [
            position + boost * is_amplitude + change * is_noise for boost in _AMPLITUDE_BOOSTS for change in reductions
        ]
        return min(starts, key=lambda start: self.evaluate(start)[0] if time.monotonic() < self._deadline else np.inf)

    def compute_step_units(self, position: np.ndarray) -> np.ndarray:
        """A diagonal preconditioner. The coordinates after those of a free K and K_ε have a curvature near 1 already.

        Beyond `_MAX_DENSE_COORDINATES`, several coordinates share one finite difference.
        """
        indices = np.arange(self._slices.free.stop)
        directions = indices % _MAX_DENSE_COORDINATES == indices[:_MAX_DENSE_COORDINATES, None]
        curvature = np.abs((directions * self._multiply_hessian(position, directions)).sum(0)).clip(1)
        return np.pad(curvature**-0.5, (0, len(position) - len(curvature)), constant_values=1)

    def maximize(
        self, position: np.ndarray, iterations: int, max_step: np.ndarray, step_unit: np.ndarray
    ) -> tuple[np.ndarray, float]:
        """The new position, and the gain in log evidence."""
        size, values = self._fitted_size, []

        def move(step: np.ndarray) -> np.ndarray:
            return position + np.pad(step, (0, len(position) - size)) * step_unit

        def evaluate_step(step: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = self.evaluate(move(step))
            values.append(value)
            return value, (gradient * step_unit)[:size]

        def check_deadline(_: np.ndarray) -> None:
            if time.monotonic() > self._deadline:
                raise StopIteration

        result = minimize(
            evaluate_step,
            np.zeros(size),
            method="L-BFGS-B",
            jac=True,
            bounds=np.outer((max_step / step_unit)[:size], [-1, 1]),
            options={"maxiter": iterations, "gtol": _GRADIENT_TOLERANCE, "ftol": 0.0},
            callback=check_deadline,
        )
        return move(result.x), values[0] - result.fun

    def compute_root_covariance(self, position: np.ndarray, size: int) -> np.ndarray:
        hessian = self._multiply_hessian(position, np.eye(size))
        values, vectors = np.linalg.eigh((hessian + hessian.T) / 2)
        return vectors / np.sqrt(np.abs(values).clip(_MIN_CURVATURE))

    def _multiply_hessian(self, position: np.ndarray, directions: Annotated[np.ndarray, "count size"]) -> np.ndarray:
        """`directions` times the Hessian of the first `size` coordinates, by forward differences."""
        products, size, gradient = directions.astype(float), directions.shape[1], self.evaluate(position)[1]
        for index, direction in enumerate(directions):
            if time.monotonic() < self._deadline:
                shifted = position + _DIFFERENCE_STEP * np.pad(direction, (0, len(position) - size))
                products[index] = (self.evaluate(shifted)[1] - gradient)[:size] / _DIFFERENCE_STEP
        return products
