"""In a model without K_ε, a new subject's observed outcomes inform its effect u ~ N(0, a²)."""

from typing import Annotated, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import ndtr, ndtri, softmax

from bayes_m2tv.model.likelihoods.likelihood import Labels, Latent
from bayes_m2tv.posterior.posterior import Posterior

_CANDIDATE_COUNT = 48
_CHUNK_SIZE = 2**21
_OFFSET_STREAM, _CANDIDATE_STREAM = 2, 3


class SubjectRows(NamedTuple):
    """At most one row for each subject and task."""

    subject: Annotated[np.ndarray, "rows"]
    latent: Latent
    effect: Annotated[np.ndarray, "outputs rows draws"]
    """The prior draw of u that `latent.eta` includes."""


def condition_subject_effects(
    posterior: Posterior, scale: Annotated[np.ndarray, "draws"], target: SubjectRows, known: SubjectRows, labels: Labels
) -> Latent:
    """Redraw each target row's u from p(u | its subject's `labels` in the other tasks), by importance resampling."""
    likelihood, task_count = posterior.model.likelihood, posterior.model.task_count
    by_subject = _build_matching(target.subject, known.subject)
    by_cell = _build_matching(*(each.subject * task_count + each.latent.task for each in (target, known)))
    by_other_task = by_subject - by_cell
    rows = np.flatnonzero(by_other_task.sum(1))
    by_other_task, eta = by_other_task[rows], target.latent.eta.copy()
    candidates, log_prior_ratio = _draw_candidates(posterior, len(eta))
    candidates *= scale
    known_eta, noise = known.latent.eta - known.effect, np.broadcast_to(known.latent.noise, known.effect.shape[1:])
    # The prior draw's quantile selects the candidate, so a subject's rows stay coupled and subjects independent.
    quantile = ndtr(target.effect[0, rows] / scale)
    step = max(1, _CHUNK_SIZE // (_CANDIDATE_COUNT * len(eta) * max(len(rows), len(known.subject))))
    for draws in np.split(np.arange(len(scale)), np.arange(step, len(scale), step)):
        log_density = likelihood.compute_log_density(
            labels,
            known_eta[:, None, :, draws].mT + candidates[:, :, draws, None],
            noise[:, draws].T,
            known.latent.parameters[:, draws, None],
        )
        log_weight = by_other_task @ log_density.reshape(-1, len(known.subject)).T
        weight = softmax(log_weight.reshape(len(rows), _CANDIDATE_COUNT, len(draws)) + log_prior_ratio[:, draws], 1)
        chosen = (quantile[:, None, draws] > weight.cumsum(1)[:, :-1]).sum(1)
        eta[:, rows[:, None], draws] += candidates[:, chosen, draws] - target.effect[:, rows[:, None], draws]
    return target.latent._replace(eta=eta)


def _build_matching(first: np.ndarray, second: np.ndarray) -> Annotated[sparse.csr_array, "first second"]:
    """1 where the codes are equal."""
    distinct, inverse = np.unique(np.r_[first, second], return_inverse=True)
    indicators = sparse.eye_array(len(distinct), format="csr")[inverse]
    return indicators[: len(first)] @ indicators[len(first) :].T


def _draw_candidates(
    posterior: Posterior, output_count: int
) -> tuple[Annotated[np.ndarray, "outputs candidates draws"], Annotated[np.ndarray, "candidates draws"]]:
    """Values of u / a from a widened prior, stratified in the first output, and log prior / proposal."""
    offset = posterior.draw_noise((_OFFSET_STREAM,), uniform=True)
    white = posterior.draw_noise((_CANDIDATE_STREAM,), (_CANDIDATE_COUNT, output_count)).T
    white[0] = ndtri((np.arange(_CANDIDATE_COUNT)[:, None] + offset) / _CANDIDATE_COUNT)
    proposal_sd = 1 + 1 / output_count
    return proposal_sd * white, (1 - proposal_sd**2) * (white**2).sum(0) / 2
