"""A fast ridge regression, for the decisions that must be made before the model is fitted.

z = μ + a_t + x'w + ε, where the task intercepts a_t are shrunk and the evidence chooses the prior variance of w.
A second ridge regression, on the first one's leave-one-out residuals, adds task slopes where tasks clearly differ.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import ndtri

from bayes_m2tv.data.subsampling import sample_rows

MAX_PILOT_LABELS = 4000

# Candidates for the ratio of the variance that the slopes explain to the noise variance.
_SIGNAL_RATIOS = np.geomspace(1e-4, 1e6, 41)
_MIN_INTERCEPT_RATIO, _MAX_INTERCEPT_RATIO = 0.05, 1e4
_MIN_RELATIVE_EIGENVALUE = 1e-10
_MIN_VARIANCE = 1e-12
_MIN_TASK_SLOPE_LABELS, _MAX_TASK_SLOPE_RANK = 15, 24
_MIN_TASK_SLOPE_LOG_EVIDENCE = 10.0
_MIN_MISSING_VARIANCE_LABELS = 10
_REWEIGHTING_PASSES = 2
_MIN_CORRELATION_SHRINKAGE = 0.01
_CHUNK_SIZE = 2**21


class PilotFit(NamedTuple):
    """The last axis of each field indexes the outcomes that were fitted."""

    mean: np.ndarray
    """(labels, outcomes): each label's leave-one-out prediction."""
    relative_variance: np.ndarray
    """(labels, outcomes): the leave-one-out predictive variance, divided by the noise variance."""
    log_evidence: np.ndarray
    """(outcomes,): the log marginal likelihood, up to a constant that is the same for all outcomes."""
    slopes: np.ndarray
    """(columns, outcomes): the posterior mean of w."""


class _Ridge(NamedTuple):
    shrinkage: np.ndarray
    """(rank, outcomes): the share of each singular direction that the fit keeps."""
    log_evidence: np.ndarray
    null_log_evidence: np.ndarray
    """The log evidence with no slopes."""


class Pilot:
    """The decomposition of one design, which then fits any number of outcomes at little cost."""

    def __init__(self, z: np.ndarray, task: np.ndarray, columns: np.ndarray, weight: np.ndarray | None = None) -> None:
        """`z` only sets `intercept_ratio`, the variance of a_t over that of ε. `weight` is each label's precision."""
        self.task = np.unique(task, return_inverse=True)[1]
        self.intercept_ratio = _estimate_intercept_ratio(z, self.task)
        weight = np.ones(len(task)) if weight is None else weight / weight.mean()
        self._root_weight, task_weight = np.sqrt(weight)[:, None], np.bincount(self.task, weight)
        entries = np.sqrt(weight / task_weight[self.task])
        self._task_directions = sparse.csr_array((entries, (np.arange(len(task)), self.task)))
        retained = 1 / (1 + self.intercept_ratio * task_weight)
        self._demeaning = (1 - np.sqrt(retained))[:, None]

        constant = self._whiten(self._root_weight)
        self._constant = constant / np.linalg.norm(constant)
        self._eigenvalues, self._rotation, self._basis = _decompose(self._project(columns))
        self._squared_basis = self._whiten(self._basis) ** 2
        self._null_precision = (1 - (1 - retained[self.task]) * entries**2)[:, None] - self._whiten(self._constant) ** 2
        self._decompose_tasks(columns)

    def fit(self, z: np.ndarray) -> PilotFit:
        """Fit each column of `z`, which is (labels, outcomes) and of about unit variance."""
        projected, label_count = self._project(z), len(z)
        coordinates = self._basis.T @ projected
        ridge = _tune_ridge(self._eigenvalues, coordinates, (projected**2).sum(0), label_count - 1)
        coordinates *= ridge.shrinkage
        # With C the covariance of z, the leave-one-out residual is (C⁻¹ z)_i / (C⁻¹)_ii, of variance 1 / (C⁻¹)_ii.
        precision = (self._null_precision - self._squared_basis @ ridge.shrinkage).clip(_MIN_VARIANCE)
        residual = self._whiten(projected - self._basis @ coordinates) / precision
        slopes = self._rotation @ coordinates

        coordinates = self._task_basis.T @ residual
        task_ridge = _tune_ridge(self._task_eigenvalues, coordinates, (residual**2).sum(0), label_count)
        gain = task_ridge.log_evidence - task_ridge.null_log_evidence
        tasks_differ = gain > _MIN_TASK_SLOPE_LOG_EVIDENCE
        shrinkage = task_ridge.shrinkage * tasks_differ
        task_precision = (1 - self._task_basis**2 @ shrinkage).clip(_MIN_VARIANCE)
        residual = (residual - self._task_basis @ (coordinates * shrinkage)) / task_precision
        relative_variance = 1 / (precision * task_precision * self._root_weight**2)
        mean = z - residual / self._root_weight
        return PilotFit(mean, relative_variance, ridge.log_evidence + gain * tasks_differ, slopes)

    def _whiten(self, values: np.ndarray) -> np.ndarray:
        """V^(-1/2) values, where V is the covariance of a_t + ε on the weighted rows."""
        return values - self._task_directions @ (self._demeaning * (self._task_directions.T @ values))

    def _project(self, values: np.ndarray) -> np.ndarray:
        """Weight and whiten the rows, and remove μ."""
        whitened = self._whiten(values * self._root_weight)
        whitened -= self._constant * (self._constant.T @ whitened)
        return whitened

    def _decompose_tasks(self, columns: np.ndarray) -> None:
        """A block-diagonal basis of each larger task's intercept and leading principal components."""
        leading = slice(-_MAX_TASK_SLOPE_RANK, None)
        scores = columns @ (self._rotation[:, leading] * np.sqrt(self._eigenvalues[leading]))
        scores -= scores.mean(0)
        intercept = np.full(len(scores), scores.std() if scores.size else 1.0)
        scores = np.column_stack([intercept, scores]) * self._root_weight
        order, counts = np.argsort(self.task, kind="stable"), np.bincount(self.task)
        eigenvalues, blocks = [np.zeros(0)], [sparse.coo_array((0, 0))]
        for rows in np.split(order, counts.cumsum()[:-1]):
            if _MIN_TASK_SLOPE_LABELS <= len(rows) < len(order):
                values, _, basis = _decompose(scores[rows])
                eigenvalues.append(values)
                blocks.append(basis)
            else:
                blocks.append(np.zeros((len(rows), 0)))
        self._task_eigenvalues = np.concatenate(eigenvalues)
        self._task_basis = sparse.block_diag(blocks, format="csr")[np.argsort(order)]


def estimate_missing_variance(z: np.ndarray, task: np.ndarray, columns: np.ndarray, missing: np.ndarray) -> np.ndarray:
    """For each label, the ratio r by which its error variance is (1 + r) times that of a complete row.

    r = w_M' Cov(x_M | the row's other columns) w_M / σ², where M holds the row's cells that `missing` marks as imputed
    with 0, and the pilot gives the slopes w and the noise variance σ².
    """
    ratio = np.zeros(len(z))
    if len(z) < _MIN_MISSING_VARIANCE_LABELS or not missing.any() or np.ptp(z) == 0:
        return ratio
    rows = sample_rows(len(z), MAX_PILOT_LABELS)
    outcome, sample, is_missing = (z[rows] - z.mean()) / z.std(), columns[rows], missing[rows]
    precision, deviation = _estimate_column_precision(sample, is_missing)
    # The first fit takes all rows to be equally precise. Each later one weights them by the last estimate.
    for is_last in np.arange(_REWEIGHTING_PASSES + 1) == _REWEIGHTING_PASSES:
        weight = 1 / (1 + ratio[rows])
        fit = Pilot(outcome, task[rows], sample, weight).fit(outcome[:, None])
        squares = (outcome - fit.mean[:, 0]) ** 2 / fit.relative_variance[:, 0] * weight.mean()
        is_complete = ~is_missing.any(1)
        noise_variance = squares[is_complete if is_complete.sum() >= _MIN_MISSING_VARIANCE_LABELS else ...].mean()
        updated = slice(None) if is_last else rows
        variance = _compute_conditional_variance(fit.slopes[:, 0] * deviation, precision, missing[updated])
        ratio[updated] = variance / max(noise_variance, _MIN_VARIANCE)
    return ratio


def _estimate_column_precision(columns: np.ndarray, missing: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The inverse of the columns' shrunk correlation matrix, and their standard deviations."""
    counts = np.count_nonzero(~missing, axis=0).clip(1)
    centred = np.where(missing, 0.0, columns - columns.sum(0) / counts)
    norms = np.linalg.norm(centred, axis=0)
    centred /= np.where(norms > 0, norms, 1.0)
    correlation = centred.T @ centred
    correlation *= 1 - max(_MIN_CORRELATION_SHRINKAGE, columns.shape[1] / sum(columns.shape))
    np.fill_diagonal(correlation, 1.0)
    return np.linalg.inv(correlation), norms / np.sqrt(counts)


def _compute_conditional_variance(slopes: np.ndarray, precision: np.ndarray, missing: np.ndarray) -> np.ndarray:
    """w_M' (P_MM)⁻¹ w_M for each row. Solving for all of M at once keeps a category's indicators from cancelling."""
    variance, sizes = np.zeros(len(missing)), missing.sum(1)
    for size in np.unique(sizes[sizes > 0]):
        rows = np.flatnonzero(sizes == size)
        patterns, inverse = np.unique(missing[rows].nonzero()[1].reshape(-1, size), axis=0, return_inverse=True)
        results = []
        for chunk in np.array_split(patterns, 1 + len(patterns) * size**2 // _CHUNK_SIZE):
            solved = np.linalg.solve(precision[chunk[:, :, None], chunk[:, None]], slopes[chunk, None])
            results.append((solved[..., 0] * slopes[chunk]).sum(1))
        variance[rows] = np.concatenate(results)[inverse]
    return variance


def _estimate_intercept_ratio(z: np.ndarray, task: np.ndarray) -> float:
    """The variance between tasks over that within them, from normal scores so that outliers have no effect."""
    _, inverse, ties = np.unique(z, return_inverse=True, return_counts=True)
    scores, counts = ndtri((ties.cumsum() - ties / 2) / len(z))[inverse], np.bincount(task)
    means = np.bincount(task, scores) / counts
    within = ((scores - means[task]) ** 2).sum() / max(len(z) - len(counts), 1)
    if within < _MIN_VARIANCE:
        return 1.0
    return float(np.clip(scores.var() / within - 1, _MIN_INTERCEPT_RATIO, _MAX_INTERCEPT_RATIO))


def _decompose(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The non-zero eigenvalues of X'X in ascending order, R, and X's left singular vectors U = X R."""
    eigenvalues, vectors = np.linalg.eigh(matrix.T @ matrix)
    is_kept = eigenvalues > max(_MIN_RELATIVE_EIGENVALUE * eigenvalues.max(initial=0.0), _MIN_VARIANCE)
    rotation = vectors[:, is_kept] / np.sqrt(eigenvalues[is_kept])
    return eigenvalues[is_kept], rotation, matrix @ rotation


def _tune_ridge(eigenvalues: np.ndarray, coordinates: np.ndarray, total: np.ndarray, degrees_of_freedom: int) -> _Ridge:
    """Maximise the evidence over _SIGNAL_RATIOS, with the noise variance profiled out. `total` is each z'z."""
    signal = np.outer(_SIGNAL_RATIOS, eigenvalues * degrees_of_freedom / (eigenvalues.sum() or 1.0))
    shrinkage = signal / (1 + signal)
    unexplained = (total - shrinkage @ coordinates**2).clip(_MIN_VARIANCE)
    log_evidence = -(degrees_of_freedom * np.log(unexplained) + np.log1p(signal).sum(1)[:, None]) / 2
    null_log_evidence = -degrees_of_freedom * np.log(total.clip(_MIN_VARIANCE)) / 2
    return _Ridge(shrinkage[log_evidence.argmax(0)].T, log_evidence.max(0), null_log_evidence)
