import numpy as np
import pytest
from scipy import stats

from bayes_m2tv.posterior.predictor import build_linear_predictors
from bayes_m2tv.posterior.prior_draws import draw_prior, draw_prior_outcomes
from examples.benchmarks.agreement import FAMILIES, build_case
from tests.posterior.small_models import (
    build_small_model,
    compute_error_covariance,
    compute_eta_covariance,
    prepare_case,
)


def assert_standard_normal(values, covariances):
    """`values[s]` ~ N(0, covariances[s]), along fixed directions and along the extreme eigenvectors."""
    directions = np.random.default_rng(0).standard_normal((3, values.shape[1]))
    directions = [np.vstack([directions, np.linalg.eigh(each)[1].T[[-1, -3]]]) for each in covariances]
    scores = [
        each @ value / np.sqrt(np.vecdot(each @ covariance, each))
        for each, value, covariance in zip(directions, values, covariances, strict=True)
    ]
    assert stats.kstest(np.array(scores), "norm").pvalue.min() > 1e-3
    np.testing.assert_allclose(np.var(scores, 0), 1, atol=4 * np.sqrt(2 / len(values)))


@pytest.mark.parametrize("name", ["groups", "outcomes", "words", "multinomial"])
def test_eta_has_the_covariance_of_its_hyperparameters(name):
    model = build_small_model(name, 18)
    prior = draw_prior(model, 400, 0)
    eta = build_linear_predictors(prior)[-1](model.design, model.terms)
    assert_standard_normal(eta.T, [compute_eta_covariance(prior, index) for index in range(400)])


def test_errors_are_correlated_within_a_subject():
    _, dataset, fit = prepare_case(build_case("subjects", 12))
    prior = draw_prior(fit.model, 400, 0)
    latent, y = draw_prior_outcomes(prior, dataset)
    centre, scale = fit.model.likelihood.get_units(dataset.task)
    errors = (y.T - centre) / scale - latent.eta[0].T
    assert_standard_normal(errors, [compute_error_covariance(prior, index) for index in range(400)])


@pytest.mark.parametrize("name", [*FAMILIES, "outcomes"])
def test_sample_prior_predictive_stays_in_the_outcomes_range(name):
    estimator, arguments = build_case(name)
    draws = estimator.sample_prior_predictive(**arguments, draws=30)
    assert dict(draws.sizes) == {"chain": 1, "draw": 30, "row": 36} | ({"outcome": 2} if name == "outcomes" else {})
    assert np.isfinite(draws).all()
    assert not hasattr(estimator, "fit_")
    if name in ("binary", "ordinal", "multinomial"):
        assert set(np.unique(draws)) == set(arguments["y"])
    else:
        assert (draws.min() >= 0) == (name in ("positive", "count", "survival"))


def test_too_many_prior_draws_are_refused():
    estimator, arguments = build_case("words")
    with pytest.raises(ValueError, match="Lower draws"):
        estimator.sample_prior_predictive(**arguments, draws=10**6)
