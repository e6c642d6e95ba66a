"""A known subject's errors in other tasks shift and narrow a prediction."""

from collections import defaultdict
from collections.abc import Iterator
from functools import singledispatch
from typing import Annotated, NamedTuple

import numpy as np
from scipy.special import log_ndtr, ndtri_exp

from bayes_m2tv.model.likelihoods.likelihood import Labels, Latent
from bayes_m2tv.posterior.posterior import Posterior

_GIBBS_PASSES = 6
_UNIFORM_STREAM = 1


class KnownRows(NamedTuple):
    """Rows with labels, and their draws of η."""

    task: Annotated[np.ndarray, "rows"]
    subject: Annotated[np.ndarray, "rows"]
    labels: Labels
    eta: Annotated[np.ndarray, "outputs rows draws"]


@singledispatch
def condition_on_subjects(posterior: Posterior, latent: Latent, subject: np.ndarray, known: KnownRows) -> Latent:
    """Condition each row's error on its subject's labels in the other tasks, never on its own."""
    eta, noise = latent.eta.copy(), np.broadcast_to(latent.noise, latent.eta.shape[1:]).copy()
    uniform = posterior.draw_noise((_UNIFORM_STREAM,), uniform=True)
    for tasks, rows, others in _group_by_pattern(latent.task, subject, known, posterior.model.task_count):
        shared, own = posterior.flat["error_shared"][:, tasks], posterior.flat["error_own"][:, tasks]
        covariance = shared @ shared.mT + own[:, :, None] ** 2 * np.eye(len(tasks))
        among, cross = covariance[:, 1:, 1:], covariance[:, 1:, :1]
        weights = np.linalg.solve(among, cross)
        if posterior.model.likelihood.is_gaussian:
            errors = known.labels.value[others, None] - known.eta[0, others]
        else:
            direction, sign = np.abs(cross[:, :, 0]) + 1e-9, np.asarray(known.labels.censoring)[others]
            errors = _draw_probit_errors(np.linalg.inv(among), direction, known.eta[0, others], sign, uniform)
        eta[0, rows] += np.einsum("sk,kns->ns", weights[:, :, 0], errors)
        noise[rows] = np.sqrt((covariance[:, 0, 0] - (weights * cross).sum((1, 2))).clip(1e-12))
    return latent._replace(eta=eta, noise=noise)


def _group_by_pattern(
    task: np.ndarray, subject: np.ndarray, known: KnownRows, task_count: int
) -> Iterator[tuple[list[int], np.ndarray, Annotated[np.ndarray, "known_tasks rows"]]]:
    """Rows by their task and their subject's other known tasks. Yields those tasks, the rows and the known rows."""
    by_subject, groups = defaultdict(list), defaultdict(list)
    for row in np.argsort(known.task, kind="stable"):
        by_subject[known.subject[row]].append(row)
    for row in np.flatnonzero(task < task_count):
        if others := [other for other in by_subject[subject[row]] if known.task[other] != task[row]]:
            groups[task[row], *known.task[others]].append([row, *others])
    for tasks, members in groups.items():
        rows = np.transpose(members)
        yield list(tasks), rows[0], rows[1:]


def _draw_probit_errors(
    precision: np.ndarray, direction: np.ndarray, eta: np.ndarray, sign: np.ndarray, uniform: np.ndarray
) -> np.ndarray:
    """Correlated errors mix slowly one at a time, so each pass also moves them together along `direction`."""
    errors, rng = np.zeros_like(eta), np.random.RandomState(0)
    for _ in range(_GIBBS_PASSES if len(eta) > 1 else 1):
        for k in range(len(eta)):
            sd, side = precision[:, k, k] ** -0.5, sign[k, :, None]
            mean = errors[k] - sd**2 * np.einsum("sk,kns->ns", precision[:, k], errors)
            log_uniform = np.log(rng.permutation(uniform).clip(1e-300))
            errors[k] = mean - side * sd * ndtri_exp(log_uniform + log_ndtr(side * (eta[k] + mean) / sd))
        if len(eta) > 1:
            errors += _draw_joint_step(precision, direction, errors, eta + errors, sign, rng.permutation(uniform))
    return errors


def _draw_joint_step(
    precision: np.ndarray,
    direction: np.ndarray,
    errors: np.ndarray,
    latents: np.ndarray,
    sign: np.ndarray,
    uniform: np.ndarray,
) -> np.ndarray:
    """A Gibbs step along a positive direction for each draw: a normal variate between the two nearest bounds."""
    gradient = np.einsum("skj,sj->sk", precision, direction)
    sd = (gradient * direction).sum(1) ** -0.5
    step, current = (direction.T * sd)[:, None], sd * np.einsum("sk,kns->ns", gradient, errors)
    bounds, positive = current - latents / step, sign[:, :, None] > 0
    low, high = bounds.max(0, where=positive, initial=-np.inf), bounds.min(0, where=~positive, initial=np.inf)
    # The lower tail is the accurate one.
    side, share = np.where(low + high > 0, -1.0, 1.0), uniform.clip(1e-16, 1 - 1e-16)
    log_mass = np.logaddexp(np.log(share) + log_ndtr(side * low), np.log1p(-share) + log_ndtr(side * high))
    return step * (side * ndtri_exp(log_mass) - current)
