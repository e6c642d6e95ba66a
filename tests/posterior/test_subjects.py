from types import SimpleNamespace

import numpy as np
import pytest
from scipy.stats import norm

from bayes_m2tv.model.likelihoods.likelihood import Labels, Latent
from bayes_m2tv.posterior.posterior import Posterior
from bayes_m2tv.posterior.subjects import KnownRows, condition_on_subjects


def condition(own, shared, target_tasks, known_tasks, eta, value, censoring):
    """The errors' means and sds for one subject's rows in `target_tasks`. `eta` is (known rows, draws)."""
    model = SimpleNamespace(task_count=own.shape[1], likelihood=SimpleNamespace(is_gaussian=not censoring.any()))
    draws = {"error_own": own[None], "error_shared": shared[None], "sigma2": np.ones((1, len(own)))}
    latent = Latent(np.zeros((1, len(target_tasks), len(own))), np.ones((1, 1)), None, target_tasks, None)
    known = KnownRows(known_tasks, 0 * known_tasks, Labels(value, None, None, censoring), eta[None])
    conditioned = condition_on_subjects(Posterior(model, draws, 0), latent, 0 * target_tasks, known)
    return conditioned.eta[0], conditioned.noise


def test_gaussian_errors_follow_the_dense_conditional_on_other_tasks():
    rng, known_tasks, target_tasks = np.random.default_rng(0), np.array([3, 0]), np.array([1, 4, 3])
    own, shared = rng.random((6, 5)), rng.standard_normal((6, 5, 2))
    eta, value = rng.standard_normal((2, 6)), rng.standard_normal(2)
    mean, sd = condition(own, shared, target_tasks, known_tasks, eta, value, np.zeros(2))
    for draw in range(6):
        covariance = np.diag(own[draw] ** 2) + shared[draw] @ shared[draw].T
        for row, task in enumerate(target_tasks):
            is_other = known_tasks != task
            tasks = np.r_[task, known_tasks[is_other]]
            precision = np.linalg.inv(covariance[np.ix_(tasks, tasks)])[0]
            assert mean[row, draw] == pytest.approx(precision[1:] @ (eta[:, draw] - value)[is_other] / precision[0])
            assert sd[row, draw] == pytest.approx(precision[0] ** -0.5)


@pytest.mark.parametrize("correlation", [0.3, 0.8, 0.95, 0.995])
@pytest.mark.parametrize(
    ("eta", "sign"),
    [([0.4], [-1]), ([0.3, -0.2], [1, -1]), ([0.3, -0.2, 0.1], [1, 1, 1]), ([0.5] * 8, [1] * 8), ([2, 2.5], [-1, -1])],
)
def test_probit_errors_follow_quadrature(correlation, eta, sign):
    """With equal correlations the errors are independent given one common factor."""
    eta, sign, count, size = np.array(eta, float), np.array(sign, float), 20_000, len(eta) + 1
    own, shared, factor = np.sqrt(1 - correlation), np.sqrt(correlation), np.linspace(-8, 8, 8001)
    log_weight = norm.logpdf(factor) + norm.logcdf(sign * (eta + shared * factor[:, None]) / own).sum(1)
    weight = np.exp(log_weight - log_weight.max())
    roots, etas = (np.full((count, size), own), np.full((count, size, 1), shared)), np.repeat(eta[:, None], count, 1)
    mean, sd = condition(*roots, np.array([0]), np.arange(1, size), etas, 0 * sign, sign)
    for target in (-1.0, 0.0, 2.5):
        expected = np.average(norm.cdf((target + shared * factor) / own), weights=weight)
        assert norm.cdf((target + mean[0]) / sd[0]).mean() == pytest.approx(expected, abs=0.015)
