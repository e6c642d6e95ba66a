"""Rank-normalized split R-hat and effective sample sizes (Vehtari et al. 2021), equal to `arviz.summary`'s."""

# Not arviz_stats, because this runs several times in a 2-second fit. On 500 quantities × 4 chains × 500 draws its array
# interface took 1.13 CPU seconds against 0.09 here, and its import took another 0.66, even without xarray.

from typing import NamedTuple

import numpy as np
from scipy import fft
from scipy.special import ndtri

# The ends of ArviZ's default 89% interval. `arviz.summary` uses these; `arviz.ess` defaults to others.
_TAIL_PROBABILITIES = (0.055, 0.945)
_BLOM_OFFSET = 3 / 8
_MIN_DRAWS = 8
# Batches of this many values keep the temporaries in the processor's cache.
_BATCH_SIZE = 2**14


class Diagnostics(NamedTuple):
    """One value per quantity: NaN for a constant or with fewer than 8 draws, and `r_hat` is NaN with one chain."""

    r_hat: np.ndarray
    ess_bulk: np.ndarray
    ess_tail: np.ndarray

    def estimate_draw_ratio(self, max_r_hat: float, min_ess: float) -> float:
        """Draws required to meet both targets over draws made: at most 1 once converged, inf without any `r_hat`."""
        if np.isnan(self.r_hat).all():
            return np.inf
        lowest_ess = np.nanmin([self.ess_bulk, self.ess_tail])
        return float(max((np.nanmax(self.r_hat) - 1) / (max_r_hat - 1), min_ess / lowest_ess))


def compute_diagnostics(values: np.ndarray) -> Diagnostics:
    """`values` has shape (quantities, chains, draws)."""
    quantity_count, chain_count, draw_count = values.shape
    result = np.full((3, quantity_count), np.nan)
    if draw_count >= _MIN_DRAWS:
        varying = np.flatnonzero(values.max((1, 2)) > values.min((1, 2)))
        size = chain_count * (draw_count - draw_count % 2)
        # Φ⁻¹((r − 3/8) / (S + 1/4)) for the ranks r = 1, 1½, 2, ..., S.
        score_table = ndtri((np.arange(2, 2 * size + 1) / 2 - _BLOM_OFFSET) / (size + 1 - 2 * _BLOM_OFFSET))
        step = max(1, _BATCH_SIZE // size)
        with np.errstate(invalid="ignore", divide="ignore"):
            for start in range(0, len(varying), step):
                batch = varying[start : start + step]
                result[:, batch] = _diagnose_batch(values[batch], score_table)
    if chain_count == 1:
        result[0] = np.nan
    return Diagnostics(*result)


def _diagnose_batch(values: np.ndarray, score_table: np.ndarray) -> Diagnostics:
    quantity_count, half = len(values), values.shape[2] // 2
    halves = np.concatenate([values[..., :half], values[..., -half:]], 1)
    size = halves[0].size
    offsets = size * np.arange(quantity_count)[:, None]
    order = np.argsort(halves.reshape(-1, size)) + offsets
    ordered = halves.take(order).astype(float, copy=False)
    scores = _compute_normal_scores(ordered, order, score_table).reshape(halves.shape)

    # Distances from the median form two sorted runs, which a stable sort merges in linear time.
    distances = np.abs(ordered - ordered[:, size // 2 - 1 : size // 2 + 1].mean(1, keepdims=True))
    merged = np.argsort(distances, kind="stable") + offsets
    folded = _compute_normal_scores(distances.take(merged), order.take(merged), score_table).reshape(halves.shape)

    # The quantiles include the middle draw of an odd-length chain, which the halves omit.
    pooled = np.sort(values.reshape(quantity_count, -1)) if values.shape[2] % 2 else ordered
    tails = [halves <= pooled[:, int(p * (pooled.shape[1] - 1)), None, None] for p in _TAIL_PROBABILITIES]
    bulk, lower, upper = _compute_ess(np.concatenate([scores, *tails], dtype=np.float32)).reshape(3, -1)
    return Diagnostics(np.fmax(_compute_r_hat(scores), _compute_r_hat(folded)), bulk, np.minimum(lower, upper))


def _compute_normal_scores(ordered: np.ndarray, order: np.ndarray, score_table: np.ndarray) -> np.ndarray:
    """The normal score of each value's rank in its sorted row of `ordered`, stored at its flat index in `order`."""
    size = ordered.shape[1]
    scores = np.empty(ordered.size)
    scores[order] = score_table[::2]
    # Each run of ties shares its mean rank.
    is_repeat = np.zeros(ordered.shape, bool)
    np.equal(ordered[:, 1:], ordered[:, :-1], out=is_repeat[:, 1:])
    repeats = np.flatnonzero(is_repeat)
    run_starts = np.flatnonzero(np.diff(repeats, prepend=-1) > 1)
    first, repeat_counts = repeats[run_starts] - 1, np.diff(run_starts, append=len(repeats))
    run_scores = score_table[2 * (first % size) + repeat_counts]
    scores[order.take(first)] = run_scores
    scores[order.take(repeats)] = np.repeat(run_scores, repeat_counts)
    return scores


def _compute_r_hat(scores: np.ndarray) -> np.ndarray:
    """√(B/W + (N − 1)/N), for the variance B of the chains' means and the mean W of their variances."""
    draw_count, means = scores.shape[2], scores.mean(2)
    centered = scores - means[..., None]
    within = np.vecdot(centered, centered).mean(1) / (draw_count - 1)
    return np.sqrt(means.var(1, ddof=1) / within + (draw_count - 1) / draw_count)


def _compute_ess(values: np.ndarray) -> np.ndarray:
    """MN / τ, with the autocorrelation time τ from Geyer's initial monotone sequence; MN for a constant."""
    _, chain_count, draw_count = values.shape
    means, length = values.mean(2), fft.next_fast_len(2 * draw_count, real=True)
    padded = np.zeros((*means.shape, length), values.dtype)
    np.subtract(values, means[..., None], out=padded[..., :draw_count])
    parts = fft.rfft(padded).view(values.dtype)
    power = np.einsum("qcf,qcf->qf", parts, parts).astype(float)
    covariance = fft.irfft(power[:, ::2] + power[:, 1::2], length)[:, :draw_count] / (chain_count * draw_count)
    within = covariance[:, :1] * draw_count / (draw_count - 1)
    variance = covariance[:, :1] + means.var(1, float, ddof=1, keepdims=True)
    correlation = 1 - (within - covariance) / variance
    correlation[:, 0] = 1

    end = (draw_count - 1) // 2 * 2
    even = correlation[:, :end:2]
    pairs = even + correlation[:, 1:end:2]
    is_initial = np.logical_and.accumulate(pairs > 0, 1)
    is_initial[:, -1] = False
    stop = (np.arange(len(values)), is_initial.sum(1))
    last = np.where(pairs[stop] >= 0, even[stop], even[stop].clip(0))
    time = 2 * (np.minimum.accumulate(pairs, 1) * is_initial).sum(1) - 1 + last
    size = chain_count * draw_count
    return np.where(variance[:, 0] > 0, size / np.maximum(time, 1 / np.log10(size)), size)
