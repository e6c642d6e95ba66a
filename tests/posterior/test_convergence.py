import copy
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from bayes_m2tv.inference.diagnostics import compute_diagnostics
from bayes_m2tv.posterior import convergence, views
from bayes_m2tv.posterior.averages import compute_mean_slopes, compute_task_means
from bayes_m2tv.posterior.findings import Findings
from bayes_m2tv.posterior.posterior import Approximation
from bayes_m2tv.posterior.summary import FEW_DRAWS, describe_convergence
from tests.posterior import simulated

SHAPE = (4, 500)


@cache
def fit_independent_draws():
    return simulated.fit_ridge(simulated.build_regressor(), *simulated.build_table()[:2], noise=0.25, shape=SHAPE)


def assert_not_converged(model, phrase):
    assert convergence.estimate_draw_ratio(model.fit_) > 1
    text = describe_convergence(model.fit_, True)
    assert text.startswith("Not converged")
    assert phrase in text


def test_independent_draws_converge_and_no_section_is_flagged():
    model = copy.copy(fit_independent_draws())
    model.converged_ = convergence.estimate_draw_ratio(model.fit_) <= 1
    text = model.summary()
    assert "Converged: the chains agree." in text
    assert FEW_DRAWS not in text


def test_one_chain_never_converges():
    model = fit_independent_draws()
    draws = {name: values[None] for name, values in model.fit_.posterior.flat.items()}
    assert_not_converged(simulated.replace_draws(model, **draws), "there is only one")


def test_draws_that_are_not_finite_never_converge():
    model = fit_independent_draws()
    intercept = model.fit_.posterior.draws["coefficients/intercept"].copy()
    intercept[0, -1] = np.nan
    assert_not_converged(simulated.replace_draws(model, **{"coefficients/intercept": intercept}), "not finite")


def scale_first_chain(name):
    model = fit_independent_draws()
    values = model.fit_.posterior.draws[name].copy()
    values[0] *= 20
    return simulated.replace_draws(model, **{name: values})


def test_reported_figure_fails_while_eta_passes():
    model = scale_first_chain("noise")
    assert convergence.diagnose_probes(model.fit_).estimate_draw_ratio(1.01, 400) <= 1
    assert_not_converged(model, "For the views' shares")


@pytest.mark.parametrize(("name", "symbol"), [("sigma2", "σ²"), ("alpha", "α"), ("pi", "π")])
def test_summary_omits_an_unmixed_parameter(name, symbol):
    model = scale_first_chain(name)
    assert convergence.find_unmixed_parameters(model.fit_.posterior) == {name}
    (line,) = [line for line in model.summary().splitlines() if line.strip().startswith(f"{symbol} (")]
    assert "too few effective draws to report" in line
    assert "Median" not in line


@pytest.mark.parametrize(("spiked_count", "is_reported"), [(0, True), (40, True), (500, False)])
def test_spike_flags_are_omitted_only_if_their_probability_is_uncertain(spiked_count, is_reported):
    model = fit_independent_draws()
    is_spiked = np.zeros_like(model.fit_.posterior.draws["is_spiked"])
    is_spiked[0, :spiked_count] = True
    assert not compute_diagnostics(1.0 * is_spiked[None, ..., 0]).r_hat[0] <= 1.05
    summary = simulated.replace_draws(model, is_spiked=is_spiked).summary()
    assert ("Spike flags: too few effective draws" not in summary) == is_reported


def test_diagnose_probabilities_gives_the_monte_carlo_error():
    flags = np.repeat(np.random.default_rng(0).random((300, 4, 50)) < 0.2, 10, -1)
    error = 0.5 / np.sqrt(convergence.diagnose_probabilities(1.0 * flags).ess_bulk)
    assert error.mean() == pytest.approx(np.sqrt(0.2 * 0.8 / 200), rel=0.15)


@pytest.mark.parametrize(
    ("has_levelled_off", "pareto_k", "ratio_count", "phrase"),
    [
        (True, 0.6, 4000, None),
        (True, 0.6, 100, "above the limit of 0.50"),
        (True, 1.8, 4000, "above the limit of 0.70"),
        (True, np.nan, 4000, "Pareto k is unknown"),
        (False, 0.2, 4000, "had not levelled off"),
    ],
)
def test_variational_fit_needs_a_level_elbo_and_a_small_pareto_k(has_levelled_off, pareto_k, ratio_count, phrase):
    model = copy.copy(simulated.fit_table())
    approximation = Approximation(np.zeros(3), 300, has_levelled_off, np.zeros(ratio_count), pareto_k)
    model.fit_ = replace(model.fit_, inference="variational", approximation=approximation)
    assert list(model.diagnostics()) == ["elbo", "steps", "pareto_k", "levelled_off"]
    if phrase is None:
        assert convergence.estimate_draw_ratio(model.fit_) <= 1
        assert "no R-hat was checked" in describe_convergence(model.fit_, True)
    else:
        assert_not_converged(model, phrase)


@pytest.mark.parametrize("max_values", [2**25, 2**17])
def test_diagnostics_cover_what_is_reported_and_agree_with_converged(max_values, monkeypatch):
    monkeypatch.setattr(views, "_MAX_VALUES", max_values)
    model = simulated.fit_table()
    table = model.diagnostics()
    assert list(table) == ["r_hat", "ess_bulk", "ess_tail"]
    np.testing.assert_allclose(table.loc["eta"].T, convergence.diagnose_probes(model.fit_), rtol=1e-2)
    expected = {"task_correlation": 10, "view_consistency": 6, "coefficient": 100, "noise": 5, "intercept": 5}
    expected |= {"mean_slope": 20, "task_mean": 5, "spike": 6}
    assert table.groupby("quantity").size()[list(expected)].to_dict() == expected
    for kind, diagnostics in convergence.diagnose_reported([Findings(model.fit_)]).items():
        if kind != "spike":
            np.testing.assert_allclose(table.loc[kind].T, diagnostics, rtol=1e-2, err_msg=kind)


def test_diagnostics_have_a_class_level():
    assert simulated.fit_species().diagnostics().index.names == ["class", "quantity", "name"]


def test_task_means_average_eta_over_the_labelled_rows():
    findings = Findings(simulated.fit_sales().fit_)
    design = findings.model.design
    eta = findings.predictor(design, findings.model.terms)
    expected = [eta[design.task == task].mean(0) for task in range(3)]
    np.testing.assert_allclose(compute_task_means(findings.predictor), expected, atol=1e-9)


def test_mean_slopes_average_the_coefficients_over_tasks():
    model = simulated.fit_table()
    expected = model.coefficients()["mean"].groupby("feature", sort=False).mean()
    units = np.concatenate([scaler.scale for scaler in model.fit_.model.features.scalers])
    actual = compute_mean_slopes(Findings(model.fit_).predictor, np.arange(20)).mean(1)
    np.testing.assert_allclose(actual * units * model.fit_.model.likelihood.scale[0], expected)
