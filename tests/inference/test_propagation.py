"""Expectation propagation against exact posterior moments."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax

from bayes_m2tv.inference import propagation
from bayes_m2tv.inference.problem import build_gaussian_sites
from bayes_m2tv.inference.propagation import propagate
from bayes_m2tv.model.hyperparameters import compute_covariance
from tests.dense_model import compute_label_covariance, compute_term_covariances
from tests.small_problems import (
    build_dataset,
    build_likelihood,
    build_small_layout,
    build_small_model,
    draw_hyperparameters,
    get_small_model,
)

PARAMETERS = np.array([1.0, -0.3, 0.2])


def draw_typical_hyperparameters(model):
    """Every scale is that of its prior."""
    structure = model.structure
    continuous, mixture = draw_hyperparameters(structure)
    return continuous._replace(scales=structure.scale_prior, noise_scales=structure.noise_prior), mixture


def run_propagation(model, layout, hyperparameters):
    """The result, and the means and variances of η in the order of the labels."""
    covariance = compute_covariance(model.structure, *hyperparameters)
    result = propagate(model, layout, covariance, PARAMETERS, build_gaussian_sites(model, layout), 20)
    rows = np.argsort(layout.label_index)[-len(model.design) :]
    return result, result.marginals.mean[:, rows], result.marginals.variance[:, rows]


def build_grouped_model(row_count, level_count):
    rng, rows = np.random.default_rng(0), np.arange(row_count)
    groups = (rng.permutation(rows % level_count),)
    dataset = build_dataset([rng.standard_normal((row_count, 2))], rows % 2, np.sin(rows), groups=groups)
    return build_small_model(dataset, smooth=False)


@pytest.mark.parametrize(("solver", "is_indexed"), [("examples", False), ("blocks", False), ("blocks", True)])
def test_gaussian_marginals_match_dense_posterior(solver, is_indexed):
    """Means are exact. With indexed terms, variances pass as messages, which ignore some correlations."""
    model = build_grouped_model(300, 75)
    hyperparameters = draw_typical_hyperparameters(model)
    result, mean, variance = run_propagation(model, build_small_layout(model, solver, is_indexed), hyperparameters)
    sigma, noise = compute_label_covariance(model, *hyperparameters)
    inverse, values = np.linalg.inv(sigma + np.diag(noise**2)), model.likelihood.encode(model.outcomes).value
    np.testing.assert_allclose(mean[0], sigma @ inverse @ values, atol=1e-3 if is_indexed else 1e-8)
    np.testing.assert_allclose(variance[0], np.diag(sigma - sigma @ inverse @ sigma), 0.15 if is_indexed else 1e-6)
    if is_indexed:
        prior_variance = hyperparameters[0].scales[model.scale_offsets["group 0"]] ** 2
        level_variance = 1 / (1 / prior_variance + result.sites.level_precision[0])
        group, level = compute_term_covariances(model, *hyperparameters)["group 0"], model.design.groups[0]
        level_mean = result.sites.level_shift[0] * level_variance
        np.testing.assert_allclose(level_mean[level], group @ inverse @ values, atol=1e-3)
        np.testing.assert_allclose(level_variance[level], np.diag(group - group @ inverse @ group), 0.1)


def estimate_posterior_moments(model, hyperparameters, draw_count=100_000):
    """By importance sampling from the prior, which suits a few labels."""
    sigma, noise = compute_label_covariance(model, *hyperparameters)
    shape, labels = (model.likelihood.output_count, draw_count), model.likelihood.encode(model.outcomes)
    eta = np.random.default_rng(0).multivariate_normal(np.zeros(len(sigma)), sigma, shape)
    weights = softmax(model.likelihood.compute_log_density(labels, eta, noise, PARAMETERS).sum(1))
    assert 1 / (weights @ weights) > 1500
    mean = weights @ eta
    return mean, weights @ eta**2 - mean**2


@pytest.mark.parametrize("is_indexed", [False, True])
@pytest.mark.parametrize(
    ("family", "y"),
    [
        ("binary", [0, 1, 1, 0, 1, 1]),
        ("count", [0, 3, 1, 5, 0, 2]),
        ("ordinal", [0, 4, 2, 3, 1, 4]),
        ("student", [0.3, -1.0, 0.5, 2.0, 0.1, 0.8]),
        ("survival", [0.5, 2.0, 1.0, 3.0, 0.7, 1.5]),
        ("multinomial", [0, 1, 2, 1, 1, 0]),
    ],
)
def test_marginals_match_importance_sampling(family, y, is_indexed):
    """Errors are in posterior standard deviations. The outputs of a multinomial are matched one at a time."""
    model = build_grouped_model(6, 3)
    outcomes = model.outcomes._replace(y=np.array(y, float), event=1.0 * (np.arange(6) % 3 > 0))
    outcomes = outcomes if family == "survival" else outcomes._replace(event=np.ones(6))
    model = replace(model, likelihood=build_likelihood(family), outcomes=outcomes)
    hyperparameters = draw_typical_hyperparameters(model)
    _, mean, variance = run_propagation(model, build_small_layout(model, "blocks", is_indexed), hyperparameters)
    expected_mean, expected_variance = estimate_posterior_moments(model, hyperparameters)
    tolerance = 0.3 if family == "multinomial" else 0.2 if is_indexed else 0.08
    assert np.abs((mean - expected_mean) / np.sqrt(expected_variance)).max() < tolerance
    assert np.abs(np.log(variance / expected_variance) / 2).max() < tolerance


def test_probit_with_correlated_errors_matches_importance_sampling():
    model = get_small_model("binary subjects")
    rows = np.array([0, 1, 4, 6, 7, 8])
    subset = {"design": model.design.take(rows), "outcomes": model.outcomes.take(rows)}
    model = replace(model, **subset, error_subject=model.error_subject[rows])
    hyperparameters = draw_typical_hyperparameters(model)
    _, mean, variance = run_propagation(model, build_small_layout(model, "examples"), hyperparameters)
    expected_mean, expected_variance = estimate_posterior_moments(model, hyperparameters, 400_000)
    assert np.abs((mean - expected_mean) / np.sqrt(expected_variance)).max() < 0.1
    assert np.abs(np.log(variance / expected_variance) / 2).max() < 0.1


def test_batches_of_rows_change_no_marginal(monkeypatch):
    model = build_grouped_model(300, 75)
    model = replace(model, likelihood=build_likelihood("student"))
    arguments = model, build_small_layout(model, "blocks"), draw_typical_hyperparameters(model)
    expected = run_propagation(*arguments)[1:]
    monkeypatch.setattr(propagation, "_MIN_BATCH_ROWS", 7)
    np.testing.assert_allclose(run_propagation(*arguments)[1:], expected, atol=1e-12)
