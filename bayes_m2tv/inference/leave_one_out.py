"""Each label's cavity, p(η_i | y_-i, hyperparameters), and its likelihood integrated over that cavity."""

from collections.abc import Iterable, Iterator
from typing import Annotated

import numpy as np
from scipy.special import expit, logsumexp, ndtri
from scipy.stats import qmc

from bayes_m2tv.inference.layout import Layout, build_layout
from bayes_m2tv.inference.problem import build_gaussian_sites, build_problem
from bayes_m2tv.inference.propagation import Marginals, Propagation, propagate
from bayes_m2tv.model.hyperparameters import Covariance
from bayes_m2tv.model.likelihoods.likelihood import Labels, Likelihood
from bayes_m2tv.model.model import Model
from bayes_m2tv.solvers.device import OPERATIONS_PER_SECOND

type Draws = Iterable[tuple[Covariance, np.ndarray]]
"""Each draw's covariance and likelihood parameters."""

_INITIAL_ITERATIONS, _ITERATIONS_PER_DRAW = 8, 3
_PROBE_COUNT, _VARIANCE_RATIOS = 8, np.geomspace(0.25, 2, 121)
_MAX_EXAMPLE_LABELS = 1500
_SCALAR_NODE_COUNT, _VECTOR_NODE_COUNT = 32, 128
_ITERATION_OVERHEAD_SECONDS, _SECONDS_PER_NODE, _SECONDS_PER_INDEXED_ENTRY = 1e-3, 1e-7, 3e-7


def build_cavity_layout(model: Model) -> Layout | None:
    """None where the only practical solver imputes missing cells, which its cavities would take for labels."""
    layout = build_layout(model, compress=False)
    if layout.solver != "kronecker" or layout.is_observed.all():
        return layout
    return build_layout(model, "examples", compress=False) if len(model.design) <= _MAX_EXAMPLE_LABELS else None


def estimate_cavity_seconds(model: Model, layout: Layout) -> float:
    """For one draw of the hyperparameters. Nothing is timed, so the estimate is the same on every machine."""
    likelihood, label_count = model.likelihood, len(model.design)
    width = sum(part.shape[2] for part in (layout.columns.kernel, layout.columns.own, layout.columns.common))
    row_operations = {"examples": label_count**3, "blocks": 4 * label_count * width**2}.get(layout.solver, 0)
    seconds = (layout.cost + likelihood.output_count * row_operations) / OPERATIONS_PER_SECOND
    seconds += _ITERATION_OVERHEAD_SECONDS + likelihood.output_count * layout.indexed.nnz * _SECONDS_PER_INDEXED_ENTRY
    if likelihood.is_gaussian and not layout.indexed.nnz:
        return seconds
    node_seconds = _SECONDS_PER_NODE * label_count * likelihood.output_count * _count_nodes(likelihood)
    return (1 + _ITERATIONS_PER_DRAW) * seconds + 2 * node_seconds


def compute_cavities(model: Model, layout: Layout, draws: Draws) -> Iterator[Marginals]:
    """For each draw, in the order of the labels. The first draw should be typical.

    They are exact for a Gaussian likelihood without indexed terms, and otherwise by expectation propagation.
    """
    is_exact = model.likelihood.is_gaussian and not layout.indexed.nnz
    rows = np.flatnonzero(layout.is_observed)[np.argsort(layout.label_index[layout.is_observed])]
    for marginals in (_solve_cavities if is_exact else _propagate_cavities)(model, layout, draws):
        yield Marginals._make(field[:, rows] for field in marginals)


def integrate_likelihood(
    likelihood: Likelihood,
    labels: Labels,
    marginals: Marginals,
    noise: Annotated[np.ndarray, "rows"],
    parameters: np.ndarray,
    rng: np.random.Generator,
) -> Annotated[np.ndarray, "rows"]:
    """log ∫ p(label | η) cavity(η) dη.

    Quasi-random nodes come from both the cavity c and the marginal m, with weights c / (c + m). That resolves a
    likelihood that is far narrower than the cavity, and one that peaks in its tail.
    """
    cavity_mean, cavity_variance, mean, variance = (np.asarray(field)[:, None] for field in marginals)
    if likelihood.is_gaussian:
        total_noise = np.sqrt(noise**2 + labels.weight * cavity_variance[0, 0])
        return np.asarray(likelihood.compute_log_density(labels, cavity_mean[:, 0], total_noise, parameters))
    node_count = _count_nodes(likelihood)
    white = ndtri(qmc.Sobol(len(mean), rng=rng).random(node_count)).T[:, :, None]
    nodes = np.concatenate([cavity_mean + np.sqrt(cavity_variance) * white, mean + np.sqrt(variance) * white], 1)
    log_ratio = (nodes - mean) ** 2 / variance - (nodes - cavity_mean) ** 2 / cavity_variance
    weights = expit((log_ratio + np.log(variance / cavity_variance)).sum(0) / 2)
    log_density = likelihood.compute_log_density(labels, nodes, noise, parameters)
    return np.asarray(logsumexp(log_density, 0, weights / weights.sum(0)))


def _solve_cavities(model: Model, layout: Layout, draws: Draws) -> Iterator[Marginals]:
    """With P the labels' precision matrix, a label given the others has mean y - P y / P_ii and variance 1 / P_ii."""
    problem = build_problem(model, layout, build_gaussian_sites(model, layout))
    solver, y = problem.solver, problem.sites.value
    for covariance, _ in draws:
        root = problem.compute_root_precision(covariance)
        factor = solver.factorize(covariance, problem.compute_task_weight(covariance))
        dual, variance = root * solver.solve(factor, root * y), root**-2 / solver.compute_inverse_diagonal(factor)
        cavity_variance = (variance - root**-2).clip(0)
        marginal = y - dual / root**2, cavity_variance / (variance * root**2)
        yield Marginals(y - dual * variance, cavity_variance, *marginal)


def _propagate_cavities(model: Model, layout: Layout, draws: Draws) -> Iterator[Marginals]:
    start, output_count = None, model.likelihood.output_count
    for draw in draws:
        if start is None:
            start = propagate(model, layout, *draw, build_gaussian_sites(model, layout), _INITIAL_ITERATIONS)
            ratio = _estimate_variance_ratio(model, layout, draw, start) if layout.indexed.nnz else 1.0
        state = propagate(model, layout, *draw, start, _ITERATIONS_PER_DRAW)
        if output_count > 1:
            # Independent sites hold (K - 1) / K of a softmax's information on the contrasts between K classes.
            sites, mean, share = state.sites, state.marginals.mean, 1 - 1 / output_count
            sites = sites._replace(value=mean + share * (sites.value - mean), precision=sites.precision / share)
            state = propagate(model, layout, *draw, state._replace(sites=sites), 0)
        cavity_mean, cavity_variance, mean, _ = state.marginals
        yield state.marginals._replace(
            cavity_mean=mean + ratio * (cavity_mean - mean), cavity_variance=ratio * cavity_variance
        )


def _estimate_variance_ratio(
    model: Model, layout: Layout, draw: tuple[Covariance, np.ndarray], state: Propagation
) -> float:
    """Of the true cavity variances to those from messages, which are too large where indexed columns share rows.

    Means are exact, so random ±1 probes estimate the sum of the rows' leverages, which the ratio then reproduces.
    """
    rng, precision, leverage = np.random.default_rng(0), state.sites.precision, 0.0
    for _ in range(_PROBE_COUNT):
        probe = rng.choice([-1.0, 1.0], precision.shape) * layout.is_observed / np.sqrt(precision)
        mean = propagate(
            model, layout, *draw, state._replace(sites=state.sites._replace(value=probe)), 0
        ).marginals.mean
        leverage += np.sum(probe * precision * mean) / _PROBE_COUNT
    odds = (precision * state.marginals.cavity_variance)[:, layout.is_observed]
    errors = [abs(np.sum(1 - 1 / (1 + ratio * odds)) - leverage) for ratio in _VARIANCE_RATIOS]
    return float(_VARIANCE_RATIOS[np.argmin(errors)])


def _count_nodes(likelihood: Likelihood) -> int:
    return _SCALAR_NODE_COUNT if likelihood.output_count == 1 else _VECTOR_NODE_COUNT
