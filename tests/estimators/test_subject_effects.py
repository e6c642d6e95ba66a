"""`observed=` in models of several outcomes that have a subject effect in place of K_ε."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

from bayes_m2tv import Prior
from bayes_m2tv.model.likelihoods.likelihood import Latent, Outcomes
from bayes_m2tv.posterior import predictor
from bayes_m2tv.posterior.posterior import Posterior
from bayes_m2tv.posterior.subject_effects import SubjectRows, condition_subject_effects
from tests.estimators.studies import OUTCOMES, build_estimator, compute_rms, simulate_panel
from tests.small_problems import build_likelihood

DRAW_COUNT, ORACLE_DRAW_COUNT = 4000, 200_000
SCALE, NOISE = 1.5, 0.4


@pytest.mark.parametrize(
    ("family", "y"),
    [
        ("gaussian", [2.0, 3.0]),
        ("student", [-1.0, -0.5]),
        ("count", [9, 14]),
        ("binary", [1, 1]),
        ("ordinal", [0, 1]),
        ("multinomial", [2, 2]),
    ],
)
def test_conditional_effect_matches_importance_sampling(family, y):
    likelihood, rng = build_likelihood(family), np.random.default_rng(0)
    output_count, parameters = likelihood.output_count, likelihood.get_parameter_prior()[0]
    model = SimpleNamespace(likelihood=likelihood, task_count=3)
    posterior = Posterior(model, {"sigma2": np.ones((1, DRAW_COUNT))}, 0)
    effect = SCALE * rng.standard_normal((output_count, 1, DRAW_COUNT))

    def build_rows(task):
        eta = effect.repeat(len(task), 1)
        latent = Latent(eta, np.full((1, 1), NOISE), parameters[:, None].repeat(DRAW_COUNT, 1), task, None)
        return SubjectRows(0 * task, latent, eta)

    labels = likelihood.encode(Outcomes(np.array(y, float), np.zeros(2, int), *np.ones((3, 2))))
    rows = build_rows(np.arange(3)), build_rows(np.arange(2))
    actual = condition_subject_effects(posterior, np.full(DRAW_COUNT, SCALE), *rows, labels).eta
    candidates = SCALE * rng.standard_normal((output_count, ORACLE_DRAW_COUNT))
    log_density = likelihood.compute_log_density(labels, candidates[..., None], NOISE, parameters)
    for row, other_rows in enumerate([[1], [0], [0, 1]]):
        weight = softmax(log_density[:, other_rows].sum(1))
        mean = candidates @ weight
        sd = np.sqrt(candidates**2 @ weight - mean**2)
        assert np.abs((actual[:, row].mean(1) - mean) / sd).max() < 0.1
        np.testing.assert_allclose(actual[:, row].std(1), sd, rtol=0.07)


@pytest.mark.usefixtures("fake_engine")
@pytest.mark.parametrize("family", ["count", "student", "gaussian", "ordinal", "multinomial"])
def test_observed_conditions_on_other_outcomes_only(family, monkeypatch):
    data, is_class = simulate_panel("regression"), family in ("ordinal", "multinomial")
    values = np.digitize(data.truth, [-0.5, 0.5]) if is_class else data.truth
    truth = pd.DataFrame(np.round(3 * np.exp(values)) if family == "count" else values, columns=OUTCOMES)
    model = build_estimator(
        "probit" if is_class else "regression", family=family, task_column=None, smooth=False, draws=50
    )
    # The fake engine does not learn scales, so the prior sets that of the subjects' effects.
    model.set_params(prior=Prior(group=1.0))
    model.fit(data.X[:40], truth[:40], sample_weight=1.0 if family == "gaussian" else None)
    assert model.fit_.model.error_subject is None
    X, truth = data.X[40:], truth[40:]

    def compute_errors(observed):
        if is_class:
            return model.predict_proba(X, observed=observed)[:, 0] - np.eye(3)[truth["first"]]
        return model.predict(X, observed=observed)[:, 0] - truth["first"]

    conditional, marginal = compute_errors(truth[OUTCOMES[1:]]), compute_errors(None)
    assert compute_rms(conditional) < 0.85 * compute_rms(marginal)
    np.testing.assert_allclose(compute_errors(truth[["first"]]), marginal, atol=1e-5)
    monkeypatch.setattr(predictor, "_BATCH_SIZE", 100 * 100)
    np.testing.assert_allclose(compute_errors(truth), conditional, atol=1e-5)
