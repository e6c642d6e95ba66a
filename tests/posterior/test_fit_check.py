from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import norm

from bayes_m2tv import M2TVClassifier, M2TVRegressor
from bayes_m2tv.posterior.fit_check import build_fit_table, check_label_sample
from bayes_m2tv.posterior.prior_draws import draw_prior
from examples.benchmarks.agreement import FAMILIES, Case, build_case
from tests.posterior.small_models import prepare_case

pytestmark = pytest.mark.filterwarnings("ignore:The outcomes at row positions")
ROW_COUNT = 600
X = np.random.default_rng(0).standard_normal((ROW_COUNT, 2))
ERRORS = np.random.default_rng(1).standard_normal(ROW_COUNT)


def build_posterior(case, noise, scale=1.0):
    """Fixed hyperparameters stand for their posterior, and the checks integrate the coefficients out."""
    schema, _, fit = prepare_case(case)
    prior = draw_prior(fit.model, 4, 0)
    fixed = {"noise": noise, "scales": scale, "likelihood_parameters": fit.model.structure.likelihood_prior[0]}
    draws = {name: np.broadcast_to(value, prior.draws[name].shape) for name, value in fixed.items()}
    return replace(prior, draws=prior.draws | draws), schema


def build_regression(errors, noise_ratio=1.0):
    y = X[:, 0] + errors
    case = Case(M2TVRegressor(family="gaussian", smooth=False), {"X": X, "y": y, "task": np.arange(ROW_COUNT) % 2})
    return build_posterior(case, noise_ratio * errors.std() / y.std())


def test_a_correct_model_has_nominal_coverage_and_no_misfit():
    table = build_fit_table(*build_regression(ERRORS), 0.8)
    overall = table.loc["overall"]
    assert list(table.index) == [0, 1, "overall"]
    assert list(table["rows"]) == [300, 300, 600]
    assert list(table["misfit"]) == ["", "", ""]
    assert overall["coverage"] == pytest.approx(0.8, abs=0.05)
    assert overall["rmse"] == pytest.approx(ERRORS.std(), rel=0.03)
    assert overall["baseline_rmse"] == pytest.approx(sd := np.std(X[:, 0] + ERRORS), rel=0.01)
    assert overall["log_score"] == pytest.approx(-norm.entropy(scale=ERRORS.std()), abs=0.03)
    assert overall["baseline_log_score"] == pytest.approx(-norm.entropy(scale=sd), abs=0.01)


@pytest.mark.parametrize(
    ("errors", "noise_ratio", "phrase"),
    [
        (np.exp(ERRORS / 2), 1.0, "skewed: outcomes lie far above"),
        (-np.exp(ERRORS / 2), 1.0, "skewed: outcomes lie far below"),
        (np.sinh(ERRORS), 1.0, "heavier tails"),
        (ERRORS, 0.6, "too narrow"),
        (ERRORS, 1.6, "too wide"),
        (ERRORS, 0.3, "worse than each task's average"),
    ],
)
def test_check_label_sample_names_the_fault_in_the_errors(errors, noise_ratio, phrase):
    assert phrase in " ".join(check_label_sample(build_regression(errors, noise_ratio)[0]).misfits)


@pytest.mark.parametrize("zero_share", [0.0, 0.3])
def test_check_label_sample_finds_excess_zeros(zero_share):
    rng, concentration = np.random.default_rng(2), np.exp(1.5)
    y = rng.poisson(np.exp(1.5 + X[:, 0] / 2) * rng.gamma(concentration, 1 / concentration, ROW_COUNT))
    case = Case(M2TVRegressor(family="count", smooth=False), {"X": X, "y": y * (rng.random(ROW_COUNT) >= zero_share)})
    misfits = check_label_sample(build_posterior(case, 1.0)[0]).misfits
    assert ("of the outcomes are 0" in " ".join(misfits)) == (zero_share > 0)


@pytest.mark.parametrize(("scale", "is_underconfident"), [(1.0, False), (0.03, True)])
def test_check_label_sample_finds_miscalibrated_probabilities(scale, is_underconfident):
    case = Case(M2TVClassifier(smooth=False), {"X": X, "y": 2 * X[:, 0] + ERRORS > 0})
    sentences = check_label_sample(build_posterior(case, 1.0, scale)[0]).misfits
    assert ["underconfident" in sentence for sentence in sentences] == [True] * is_underconfident


@pytest.mark.parametrize("name", [*FAMILIES, "outcomes", "binary_subjects"])
def test_every_family_has_finite_scores(name):
    table = build_fit_table(*build_posterior(build_case(name), 0.8), 0.9)
    assert np.isfinite(table.drop(columns="misfit")).all(axis=None)
    assert table.loc["overall", "coverage"] > 0.75
