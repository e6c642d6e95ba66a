"""Leave-one-out log scores of the pilot regression under each family, on the outcome's own scale."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import betaln, boxcox, gammaln, log_ndtr, ndtr

from bayes_m2tv.features.outcome_range import OutcomeRange
from bayes_m2tv.features.outcome_scale import MAD_TO_DEVIATION, fit_outcome_scale
from bayes_m2tv.features.pilot import Pilot

POWERS = np.linspace(1, 0, 11)

_STUDENT_DF = 4.0
_SCALE_ITERATIONS, _CENSORING_ITERATIONS, _TRIMMING_ITERATIONS, _NEWTON_ITERATIONS = 8, 5, 2, 8
# A task's noise variance is shrunk towards the pooled one, which counts as this many labels.
_NOISE_PRIOR_LABEL_COUNT = 10
_TRIMMING_DEVIATIONS = 6.0
_MIN_TASK_MEDIAN_LABELS = 3
_MIN_DEVIATION, _MIN_PROBABILITY = 1e-6, 1e-300
_COUNT_SHAPES = np.geomspace(0.05, 1e4, 20)
_NEWTON_DAMPING = 1e-6
_LOG_ROOT_TWO_PI = np.log(2 * np.pi) / 2


class RobustFit(NamedTuple):
    scores: np.ndarray
    """(powers,): the log score with Student errors."""
    distances: np.ndarray
    """(labels, powers): each absolute residual, in robust standard deviations."""


class FamilyScores:
    """Scores for each power of z = boxcox(y + shift, power). The first power is 1, and stands for z = y."""

    def __init__(
        self,
        y: np.ndarray,
        task: np.ndarray,
        columns: np.ndarray,
        weight: np.ndarray | None,
        *,
        shift: float | None,
        bounds: OutcomeRange,
        scale_by_task: bool,
    ) -> None:
        """With `shift=None`, the outcome has no power transform and only z = y is scored."""
        self._y, self._shift, self._task = y, shift, np.unique(task, return_inverse=True)[1]
        self._counts = np.bincount(self._task)
        self._is_integer = bool((y % 1 == 0).all())
        self._bound_side = (y >= bounds.upper).astype(int) - (y <= bounds.lower)
        self._side = bounds.is_censored * self._bound_side
        z = self._transform(y)
        moments = [
            fit_outcome_scale(column, self._task, len(self._counts), by_task=scale_by_task, is_robust=True)
            for column in z.T
        ]
        self._centre, self._scale = np.transpose(moments, (1, 2, 0))[:, self._task]
        self._z = (z - self._centre) / self._scale
        self._log_jacobian = -np.log(self._scale) + (0 if shift is None else np.outer(np.log(y + shift), POWERS - 1))
        self._pilot = Pilot(self._z[:, 0], self._task, columns, weight)

        self._fit = self._pilot.fit(self._z)
        self._deviation = self._estimate_deviation((self._z - self._fit.mean) ** 2, self._fit.relative_variance)
        for _ in range(_CENSORING_ITERATIONS if self._side.any() else 0):
            self._impute_censored()
        self.normal_scores = self._sum_log_scores(self._fit.mean, self._deviation, is_student=False)
        """(powers,): the log score with Gaussian errors."""

    def find_best_power_index(self) -> int:
        """By the marginal likelihood; with censored labels, which it would take for exact ones, by the log score."""
        log_evidence = self._fit.log_evidence + self._log_jacobian.sum(0)
        return int((self.normal_scores if self._side.any() else log_evidence).argmax())

    @cached_property
    def robust_fit(self) -> RobustFit:
        """The pilot refitted with each outlier replaced by its prediction."""
        median = self._compute_task_medians(self._z)
        radius = _TRIMMING_DEVIATIONS * self._estimate_robust_deviation(self._z - median)
        trimmed = np.clip(self._z, median - radius, median + radius)
        for _ in range(_TRIMMING_ITERATIONS + 1):
            fit = self._pilot.fit(trimmed)
            residual = (self._z - fit.mean) / np.sqrt(fit.relative_variance)
            spread = self._estimate_robust_deviation(residual)
            trimmed = np.where(np.abs(residual) > _TRIMMING_DEVIATIONS * spread, fit.mean, self._z)
        squares, deviation = (self._z - fit.mean) ** 2, spread * np.sqrt(fit.relative_variance)
        for _ in range(_SCALE_ITERATIONS):
            precision = (_STUDENT_DF + 1) / (_STUDENT_DF + squares / deviation**2)
            deviation = self._estimate_deviation(precision * squares, fit.relative_variance)
        return RobustFit(self._sum_log_scores(fit.mean, deviation, is_student=True), np.abs(residual) / spread)

    def compute_count_score(self) -> float:
        """The log score of a negative binomial whose log mean is linear in the pilot's prediction of log(y + shift)."""
        y, prediction = self._y, self._centre[:, -1] + self._scale[:, -1] * self._fit.mean[:, -1]
        design = np.column_stack([np.ones(len(y)), prediction - prediction.mean()])
        coefficients = np.array([np.log(y.mean()), 0.0])
        # Newton's method on the geometric likelihood, which large counts do not dominate as they do Poisson's.
        for _ in range(_NEWTON_ITERATIONS):
            mean = np.exp(design @ coefficients)
            hessian = design.T * (mean * (1 + y) / (1 + mean) ** 2) @ design + _NEWTON_DAMPING * np.eye(2)
            step = np.linalg.solve(hessian, design.T @ ((y - mean) / (1 + mean)))
            coefficients += step / max(1.0, (design @ step).std())
        mean, shape = np.exp(design @ coefficients), _COUNT_SHAPES[:, None]
        log_mass = gammaln(y + shape) - gammaln(shape) - gammaln(y + 1)
        return float((log_mass - shape * np.log1p(mean / shape) - y * np.log1p(shape / mean)).sum(1).max())

    def _transform(self, y: np.ndarray) -> np.ndarray:
        return y[:, None] if self._shift is None else boxcox((y[:, None] + self._shift).clip(0), POWERS)

    def _impute_censored(self) -> None:
        """One EM step, which replaces each censored label by its conditional mean."""
        side, mean, deviation = self._side[:, None], self._fit.mean, self._deviation
        distance = side * (self._z - mean) / deviation
        hazard = np.exp(-(distance**2) / 2 - _LOG_ROOT_TWO_PI - log_ndtr(-distance))
        imputed = np.where(side != 0, mean + side * deviation * hazard, self._z)
        variance = (side != 0) * deviation**2 * (1 + distance * hazard - hazard**2).clip(0, 1)
        self._fit = self._pilot.fit(imputed)
        squares = (imputed - self._fit.mean) ** 2 + variance
        self._deviation = self._estimate_deviation(squares, self._fit.relative_variance)

    def _estimate_deviation(self, squares: np.ndarray, relative_variance: np.ndarray) -> np.ndarray:
        """Each label's predictive standard deviation, with a noise variance from the other labels of its task."""
        squares = squares / relative_variance
        totals = np.column_stack([np.bincount(self._task, column) for column in squares.T])[self._task]
        counts = self._counts[self._task, None]
        # A geometric mean over tasks keeps one noisy task from inflating the others' variances.
        variance = (totals + _NOISE_PRIOR_LABEL_COUNT * squares.mean(0)) / (counts + _NOISE_PRIOR_LABEL_COUNT)
        pooled = np.exp(np.log(variance.clip(_MIN_DEVIATION**2)).mean(0))
        variance = (totals - squares + _NOISE_PRIOR_LABEL_COUNT * pooled) / (counts - 1 + _NOISE_PRIOR_LABEL_COUNT)
        return np.sqrt(variance * relative_variance).clip(_MIN_DEVIATION)

    def _estimate_robust_deviation(self, residual: np.ndarray) -> np.ndarray:
        """From the median absolute residual of the label's task or of all tasks, whichever is larger."""
        absolute_residual = np.abs(residual)
        return (
            MAD_TO_DEVIATION
            * np.maximum(self._compute_task_medians(absolute_residual), np.median(absolute_residual, 0))
        ).clip(_MIN_DEVIATION)

    def _compute_task_medians(self, values: np.ndarray) -> np.ndarray:
        """For each label, the median of its task; of all tasks if its own has too few labels."""
        medians = np.tile(np.median(values, 0), (len(self._counts), 1))
        order, ends = np.argsort(self._task, kind="stable"), self._counts.cumsum()
        for index in np.flatnonzero(self._counts >= _MIN_TASK_MEDIAN_LABELS):
            count = self._counts[index]
            medians[index] = np.sort(values[order[ends[index] - count : ends[index]]], axis=0)[count // 2]
        return medians[self._task]

    def _sum_log_scores(self, mean: np.ndarray, deviation: np.ndarray, *, is_student: bool) -> np.ndarray:
        """A label scores its density; an integer or a censored label, its mass, which at a bound includes the tail."""
        squares = ((self._z - mean) / deviation) ** 2
        if is_student:
            constant = betaln(_STUDENT_DF / 2, 0.5) + np.log(_STUDENT_DF) / 2
            scores = -(_STUDENT_DF + 1) / 2 * np.log1p(squares / _STUDENT_DF) - constant
        else:
            scores = -squares / 2 - _LOG_ROOT_TWO_PI
        scores += self._log_jacobian - np.log(deviation)
        rows = np.flatnonzero(self._is_integer | (self._side != 0))
        low, high = (
            ((self._transform(self._y + sign * self._is_integer / 2) - self._centre) / self._scale - mean)[rows]
            / deviation[rows]
            for sign in (-1, 1)
        )
        low[self._bound_side[rows] < 0], high[self._bound_side[rows] > 0] = -np.inf, np.inf
        # The distribution function is accurate in the lower tail, so an interval above 0 is reflected.
        limits = np.where(low > 0, [-high, -low], [low, high])
        mass = np.diff(_compute_student_cdf(limits) if is_student else ndtr(limits), axis=0)[0]
        scores[rows] = np.where(mass > _MIN_PROBABILITY, np.log(mass.clip(_MIN_PROBABILITY)), scores[rows])
        return scores.sum(0)


def _compute_student_cdf(t: np.ndarray) -> np.ndarray:
    """The closed form for 4 degrees of freedom."""
    sine = np.sin(np.arctan(t / 2))
    return (1 + sine) ** 2 * (2 - sine) / 4
