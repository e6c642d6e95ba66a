"""`LinearPredictor` on prior draws at fixed hyperparameters, against the dense prior covariance of η."""

from dataclasses import replace
from functools import cache
from unittest.mock import patch

import jax
import numpy as np
import pytest
from scipy import sparse

from bayes_m2tv.features.scaling import ScaledView
from bayes_m2tv.model.terms import views as views_module
from bayes_m2tv.posterior import linear_predictor, prior_draws
from bayes_m2tv.posterior.predictor import build_linear_predictors
from tests import dense_model, small_problems

DRAW_COUNT = 1500
WORD_COUNT = 120
MAX_STANDARD_ERRORS = 5


@pytest.fixture
def identity_sketch(monkeypatch):
    """A sketch is exact only on average over its entries, so the dense comparisons use one as wide as the view."""
    monkeypatch.setattr(views_module, "SKETCH_WIDTH", WORD_COUNT)
    monkeypatch.setattr(
        views_module, "build_sketch", lambda width, _: sparse.eye_array(width, WORD_COUNT, format="csr")
    )


@cache
def draw_fixed_prior(name):
    """The draws, and the hyperparameters that all of them share. The ridge term is made the largest."""
    model = small_problems.get_small_model(name)
    continuous, mixture = small_problems.draw_hyperparameters(model.structure)
    is_ridge = ["ridge" in scale.name for term in model.terms for scale in term.scales]
    continuous = continuous._replace(scales=np.where(is_ridge, 1.5, 0.5))
    repeated = jax.tree.map(lambda field: np.repeat(np.asarray(field)[None], DRAW_COUNT, 0), (continuous, mixture))
    with patch.multiple(prior_draws, draw_continuous=lambda *_: repeated[0], draw_mixture=lambda *_: repeated[1]):
        return prior_draws.draw_prior(model, DRAW_COUNT, 0), continuous, mixture


def build_word_rows(model):
    """Rows of the labelled tasks, most of them unlabelled and so outside the labelled rows' span."""
    dataset = small_problems.build_word_dataset(np.random.default_rng(0))
    return model.features.build_design(dataset, np.flatnonzero((dataset.task != 2) & (np.arange(96) % 24 < 9)))


def get_linear_terms(model):
    return [term for term in model.terms if term.is_linear_in_views]


def assert_covariance(draws, expected):
    sd = np.sqrt(expected.diagonal())
    error = np.sqrt((np.outer(sd, sd) ** 2 + expected**2) / draws.shape[1])
    assert np.abs((draws @ draws.T / draws.shape[1] - expected) / error).max() < MAX_STANDARD_ERRORS


@pytest.mark.parametrize("name", ["words", "groups"])
def test_labelled_rows_have_the_dense_covariance(name):
    prior, *hyperparameters = draw_fixed_prior(name)
    covariances = dense_model.compute_term_covariances(prior.model, *hyperparameters)
    (predictor,) = build_linear_predictors(prior)
    assert_covariance(predictor(prior.model.design, prior.model.terms), sum(covariances.values()))


@pytest.mark.usefixtures("identity_sketch")
def test_rows_outside_the_span_have_the_dense_covariance():
    prior, *hyperparameters = draw_fixed_prior("words")
    model, rows = prior.model, build_word_rows(prior.model)
    expected = dense_model.compute_term_covariances(replace(model, design=rows), *hyperparameters)["views"]
    assert_covariance(build_linear_predictors(prior)[0](rows, get_linear_terms(model)), expected)


def test_wide_remainder_is_linear_in_the_rows():
    prior = draw_fixed_prior("words")[0]
    rows, terms = build_word_rows(prior.model).take(slice(9)), get_linear_terms(prior.model)
    assert any(columns.values.any() for term in terms for columns in term.compute_prior_columns(rows))
    weights, (predictor,) = np.random.default_rng(0).standard_normal((9, 9)), build_linear_predictors(prior)
    views = tuple(ScaledView(weights @ view.values, view.offset, weights @ view.present) for view in rows.views)
    expected = weights @ predictor(rows, terms)
    np.testing.assert_allclose(predictor(replace(rows, views=views), terms), expected, atol=1e-4)


def test_draws_are_joint_over_batches(monkeypatch):
    prior = draw_fixed_prior("words")[0].thin_draws(50)
    rows, links = build_word_rows(prior.model), np.full((2, 4), 0.25)
    rows = replace(rows, task=np.where(np.arange(len(rows)) % 3, rows.task, 4 + np.arange(len(rows)) % 2))
    expected = build_linear_predictors(prior, links)[0](rows)
    monkeypatch.setattr(linear_predictor, "_CHUNK_SIZE", 1)
    for batch in ([4, 0, 21], [3], [26, 9, 10]):
        actual = build_linear_predictors(prior, links)[0](rows.take(np.array(batch)))
        np.testing.assert_allclose(actual, expected[batch], atol=1e-4)


@pytest.mark.usefixtures("identity_sketch")
def test_unlinked_new_tasks_are_independent_of_each_other_and_of_fitted_tasks():
    prior, *hyperparameters = draw_fixed_prior("words")
    model, (predictor,) = prior.model, build_linear_predictors(prior, np.zeros((2, 4)))
    rows = build_word_rows(model).take(slice(4, 9))
    covariance = dense_model.compute_term_covariances(replace(model, design=rows), *hyperparameters)["views"]
    covariance /= dense_model.compute_task_kernels(model, hyperparameters[0])[0][0, 0]
    variances = [prior.flat["task_own"][0, 0] ** 2 + (prior.flat["task_shared"][0, 0] ** 2).sum()]
    variances += [task.spread[0] ** 2 for task in predictor.new_tasks]
    draws = np.vstack([predictor(replace(rows, task=rows.task + task), get_linear_terms(model)) for task in (0, 4, 5)])
    assert_covariance(draws, np.kron(np.diag(variances), covariance))


def test_new_levels_of_a_group_are_independent_draws_of_its_spread():
    prior = draw_fixed_prior("groups")[0]
    term, rows = next(term for term in prior.model.terms if term.kind == "group"), prior.model.design.take(slice(4))
    codes = np.array([0, 7, 7, 8])
    draws = build_linear_predictors(prior)[0](replace(rows, groups=(codes, rows.groups[1])), [term])
    assert_covariance(draws, 0.5**2 * (codes[:, None] == codes))
