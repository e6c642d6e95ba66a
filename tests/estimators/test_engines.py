"""The variational engine against the sampler, where the posterior of the scales is far from Gaussian."""

import numpy as np
import pytest

from bayes_m2tv.posterior.predictor import build_linear_predictors
from tests.estimators.studies import ENGINES, fit_estimator, predict_mean, simulate_study


def compute_eta_widths(model):
    (predictor,) = build_linear_predictors(model.fit_.posterior)
    return np.ptp(np.quantile(predictor(model.fit_.probes), [0.05, 0.95], 1), axis=0)


@pytest.mark.slow
def test_engines_agree_on_separable_classes():
    """Separable labels set no upper bound on the size of η."""
    width_ratios, differences = [], []
    for seed in range(3):
        data = simulate_study("probit", seed=seed)
        y = np.where(data.labelled, data.eta > 0, np.nan)
        sampled, approximate = (fit_estimator("probit", data.X, y, inference=engine) for engine in ENGINES)
        width_ratios.append(np.median(compute_eta_widths(approximate) / compute_eta_widths(sampled)))
        differences.append(np.abs(predict_mean(approximate, data.X) - predict_mean(sampled, data.X)).mean())
    assert 0.8 < np.median(width_ratios) < 1.25
    assert max(differences) < 0.04
