from dataclasses import replace

import numpy as np
import pytest
from scipy.special import logsumexp
from scipy.stats import norm

from bayes_m2tv import Prior
from bayes_m2tv.posterior.pointwise import integrate_pointwise, interpolate_log_density
from bayes_m2tv.posterior.prior_draws import draw_prior
from examples.benchmarks.agreement import build_case
from tests.posterior.small_models import (
    build_small_model,
    compute_error_covariance,
    compute_eta_covariance,
    prepare_case,
)


def integrate_labels(posterior, **options):
    label_count = len(posterior.model.design)
    high_variance = np.tile([0.0, 9.0], (label_count, 1))
    return integrate_pointwise(posterior, np.arange(label_count), high_variance, **options)


def compute_exact_conditionals(posterior, index):
    model = posterior.model
    z, scale = model.likelihood.encode(model.outcomes).value, model.likelihood.get_units(model.design.task)[1]
    precision = np.linalg.inv(compute_eta_covariance(posterior, index) + compute_error_covariance(posterior, index))
    variance = 1 / precision.diagonal()
    return norm.logpdf(scale * variance * (precision @ z), 0, scale * np.sqrt(variance))


def assert_exact_conditionals(model):
    prior = draw_prior(model, 4, 0, with_coefficients=False)
    expected = [compute_exact_conditionals(prior, index) for index in range(4)]
    np.testing.assert_allclose(integrate_labels(prior).log_density.T, expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "row_count"),
    [("weights", 36), ("weights", 300), ("groups", 36), ("subjects", 36), ("outcomes", 36), ("words", 36)],
)
def test_gaussian_densities_are_exact_conditionals(name, row_count):
    assert_exact_conditionals(build_small_model(name, row_count))


def test_a_sparse_ridge_term_gives_nearly_exact_conditionals():
    model = build_small_model("sparse_ridge")
    prior = draw_prior(model, 1, 0, with_coefficients=False)
    fixed = {"scales": 2 * model.structure.scale_prior[None, None], "noise": np.full((1, 1, 3), 0.6)}
    prior = replace(prior, draws=prior.draws | fixed)
    errors = integrate_labels(prior).log_density[:, 0] - compute_exact_conditionals(prior, 0)
    assert abs(errors.mean()) < 0.02
    assert errors.std() < 0.1


def test_missing_outcomes_are_not_taken_for_labels():
    case = build_case("outcomes")
    case.arguments["y"].iloc[:5, 0] = np.nan
    assert_exact_conditionals(prepare_case(case)[2].model)


@pytest.mark.parametrize("name", ["student", "count", "survival", "binary", "ordinal", "multinomial"])
def test_other_densities_match_monte_carlo_integration(name):
    case = build_case(name, 12)
    case.estimator.set_params(prior=Prior(amplitude=1.0))
    model = prepare_case(case)[2].model
    likelihood, prior = model.likelihood, draw_prior(model, 1, 0, with_coefficients=False)
    # Fixed scales keep the prior close enough to the posterior for plain Monte Carlo.
    fixed = {"scales": model.structure.scale_prior[None, None], "noise": np.ones((1, 1, model.task_count))}
    prior = replace(prior, draws=prior.draws | fixed)
    shape = (likelihood.output_count, 300_000)
    eta = np.random.default_rng(0).multivariate_normal(np.zeros(12), compute_eta_covariance(prior, 0), shape)
    terms = likelihood.compute_log_density(
        likelihood.encode(model.outcomes), eta, 1.0, prior.flat["likelihood_parameters"][0]
    )
    joint = terms.sum(1, keepdims=True)
    expected = logsumexp(joint) - logsumexp(joint - terms, 0) + likelihood.compute_log_jacobian(model.outcomes)
    # The quadrature's nodes differ between draws, so its error averages out over them.
    repeated = replace(prior, draws={key: np.repeat(values, 8, 1) for key, values in prior.draws.items()})
    errors = integrate_labels(repeated).log_density.mean(1) - expected
    assert abs(errors.mean()) < 0.03
    # A multinomial's sites ignore the correlation between classes.
    assert np.abs(errors).max() < (0.15 if name == "multinomial" else 0.1)


@pytest.mark.parametrize(("label_count", "is_plain"), [(36, False), (600, True)])
def test_only_many_labels_of_low_variance_keep_the_plain_likelihood(label_count, is_plain):
    prior = draw_prior(build_small_model("gaussian", label_count), 4, 0, with_coefficients=False)
    low_variance = np.tile([0.0, 0.1], (label_count, 1))
    assert (integrate_pointwise(prior, np.arange(label_count), low_variance) is None) == is_plain


def test_interpolation_reproduces_a_linear_dependence_on_the_hyperparameters():
    prior = draw_prior(build_small_model("gaussian"), 1000, 0, with_coefficients=False)
    pointwise = integrate_labels(prior, budget_seconds=0.1)
    expected = np.log(prior.flat["scales"][:, :2].T)
    result = interpolate_log_density(prior, pointwise._replace(log_density=expected[:, pointwise.draw_indices]))
    assert 30 < len(pointwise.draw_indices) < 200
    np.testing.assert_allclose(result[:, pointwise.draw_indices], expected[:, pointwise.draw_indices])
    assert np.std(result - expected) < 0.1 * np.std(expected)
