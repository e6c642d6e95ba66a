"""Expectation propagation: Gaussian pseudo-data for any likelihood, by quadrature, at fixed hyperparameters."""

from collections.abc import Callable
from itertools import product
from typing import Annotated, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, gmres
from scipy.special import softmax

from bayes_m2tv.inference.layout import Layout
from bayes_m2tv.inference.problem import ALL_ROWS, Problem, Sites, build_problem
from bayes_m2tv.model.arrays import Array
from bayes_m2tv.model.hyperparameters import Covariance
from bayes_m2tv.model.model import Model

type RowFunction = Callable[[Array], np.ndarray]

_NODES = np.linspace(-4.8, 4.8, 25)[:, None]
# The quadrature runs in batches of rows, since it has several temporary arrays of nodes × rows.
_MIN_BATCH_ROWS, _MAX_BATCH_COUNT = 2**14, 64
_STEP_SIZE = 0.7
# As shares of the cavity's precision and of the marginal's variance. They keep sites positive and updates bounded.
_MIN_PRECISION_SHARE, _MIN_VARIANCE_SHARE = 1e-3, 0.05
_MIN_VARIANCE = 1e-10
_SOLVE_TOLERANCE, _MAX_SOLVE_ITERATIONS = 1e-4, 40


class Marginals(NamedTuple):
    """The Gaussian approximation to each row's η."""

    cavity_mean: Annotated[Array, "outputs rows"]
    cavity_variance: Annotated[Array, "outputs rows"]
    """Without the row's own site."""
    mean: Annotated[Array, "outputs rows"]
    variance: Annotated[Array, "outputs rows"]

    @property
    def mean_square(self) -> float:
        return float((self.mean**2 + self.variance).mean())


class Propagation(NamedTuple):
    sites: Sites
    marginals: Marginals
    dense_problem: Problem
    """What the solver sees: the sites, with the indexed terms' means subtracted and their variances added."""
    entry_precision: Annotated[np.ndarray, "outputs entries"]
    """Each row's message to each of its indexed coefficients."""


def propagate(
    model: Model,
    layout: Layout,
    covariance: Covariance,
    parameters: np.ndarray,
    start: Sites | Propagation,
    iterations: int,
) -> Propagation:
    """Parallel updates of every site. The marginals that are returned are those under the returned sites."""
    state = _compute_marginals(model, layout, covariance, start)
    for _ in range(iterations):
        state = _compute_marginals(
            model, layout, covariance, state._replace(sites=_update_sites(state, covariance, parameters))
        )
    return state


def compute_tilted_log_weights(
    problem: Problem,
    marginals: Marginals,
    covariance: Covariance,
    parameters: Array,
    output: int,
    rows: slice = ALL_ROWS,
) -> tuple[Annotated[Array, "nodes rows"], Annotated[Array, "nodes rows"]]:
    """Quadrature of cavity × likelihood over one output's η, with the others at their means: nodes and log weights."""
    cavity_mean, cavity_variance, mean, variance = (field[:, rows] for field in marginals)
    nodes = mean[output] + variance[output] ** 0.5 * _NODES
    is_output = (np.arange(len(mean)) == output)[:, None, None]
    log_likelihood = problem.compute_log_likelihood(
        is_output * nodes + ~is_output * mean[:, None], covariance, parameters, rows
    )
    return nodes, log_likelihood - (nodes - cavity_mean[output]) ** 2 / (2 * cavity_variance[output])


def _update_sites(state: Propagation, covariance: Covariance, parameters: np.ndarray) -> Sites:
    problem, marginals, sites = state.dense_problem, state.marginals, state.sites
    if problem.is_exact:
        return sites
    mean, variance = np.empty((2, *sites.value.shape))
    batch_size = max(_MIN_BATCH_ROWS, -(-mean.shape[1] // _MAX_BATCH_COUNT))
    for output, start in product(range(len(mean)), range(0, mean.shape[1], batch_size)):
        rows = slice(start, start + batch_size)
        nodes, log_weights = compute_tilted_log_weights(problem, marginals, covariance, parameters, output, rows)
        weights = softmax(log_weights, 0)
        mean[output, rows] = (weights * nodes).sum(0)
        variance[output, rows] = (weights * (nodes - mean[output, rows]) ** 2).sum(0)
    cavity_precision = 1 / marginals.cavity_variance
    precision = 1 / np.maximum(variance, _MIN_VARIANCE_SHARE * marginals.variance) - cavity_precision
    precision = np.maximum(precision, _MIN_PRECISION_SHARE * np.minimum(cavity_precision, 1))
    shift = mean * (precision + cavity_precision) - marginals.cavity_mean * cavity_precision
    precision = sites.precision + _STEP_SIZE * (precision - sites.precision)
    shift = sites.precision * sites.value + _STEP_SIZE * (shift - sites.precision * sites.value)
    return sites._replace(
        value=shift / precision * problem.is_observed, precision=np.where(problem.is_observed, precision, 1.0)
    )


def _compute_marginals(model: Model, layout: Layout, covariance: Covariance, start: Sites | Propagation) -> Propagation:
    """Variances pass between the solver and the indexed terms as messages. Means are exact."""
    entries, previous = layout.indexed.tocoo(), start if isinstance(start, Propagation) else None
    sites = start.sites if isinstance(start, Propagation) else start
    precision = sites.precision * (sites.noise / covariance.noise)[layout.columns.row_task] ** 2
    prior_variance, squares = covariance.scales[layout.indexed_scale] ** 2, entries.data**2
    entry_precision = precision[:, entries.row] * squares if previous is None else previous.entry_precision
    level_precision = _sum_entries(entry_precision, entries.col, entries.shape[1])
    entry_variance = squares / (
        1 / prior_variance[entries.col] + (level_precision[:, entries.col] - entry_precision).clip(0)
    )
    indexed_variance = _sum_entries(entry_variance, entries.row, entries.shape[0])
    dense_precision = 1 / (1 / precision + indexed_variance)
    sites = sites._replace(precision=precision, noise=covariance.noise)
    problem = build_problem(
        model, layout, sites._replace(precision=dense_precision), previous and previous.dense_problem
    )
    factor, root = problem.solver.factorize(covariance, np.ones(model.task_count)), np.sqrt(dense_precision)

    def multiply_correction(dual: Array) -> np.ndarray:
        """By the indexed terms' covariance between rows, less the part that `dense_precision` holds."""
        return (dual @ layout.indexed * prior_variance) @ layout.indexed.T - indexed_variance * dual

    dual = _solve_rows(
        lambda values: root * problem.solver.solve(factor, root * values), multiply_correction, sites.value, entries
    )
    total_variance = 1 / (dense_precision * problem.solver.compute_inverse_diagonal(factor).clip(_MIN_VARIANCE))
    cavity_variance = (total_variance - 1 / precision).clip(_MIN_VARIANCE)
    entry_precision = squares / np.maximum(
        total_variance[:, entries.row] - entry_variance, 1 / precision[:, entries.row]
    )
    level_precision = _sum_entries(entry_precision, entries.col, entries.shape[1])
    marginals = Marginals(
        cavity_mean=sites.value - dual * total_variance,
        cavity_variance=cavity_variance,
        mean=sites.value - dual / precision,
        variance=1 / (1 / cavity_variance + precision),
    )
    messages = {
        "level_precision": level_precision,
        "level_shift": dual @ layout.indexed * (1 + prior_variance * level_precision),
    }
    dense_sites = problem.sites._replace(value=sites.value - multiply_correction(dual), **messages)
    return Propagation(sites._replace(**messages), marginals, problem._replace(sites=dense_sites), entry_precision)


def _solve_rows(
    solve_dense: RowFunction, multiply_correction: RowFunction, values: Array, entries: sparse.coo_array
) -> np.ndarray:
    """(C + correction)⁻¹ values, preconditioned by the solver's C."""
    dual = solve_dense(values)
    if not entries.nnz:
        return dual

    def multiply(flat: np.ndarray) -> np.ndarray:
        return flat + solve_dense(multiply_correction(flat.reshape(values.shape))).ravel()

    operator = LinearOperator((values.size,) * 2, multiply, dtype=float)
    return gmres(operator, dual.ravel(), rtol=_SOLVE_TOLERANCE, restart=_MAX_SOLVE_ITERATIONS, maxiter=3)[0].reshape(
        values.shape
    )


def _sum_entries(values: np.ndarray, index: np.ndarray, size: int) -> np.ndarray:
    return np.array([np.bincount(index, output, size) for output in values], float)
