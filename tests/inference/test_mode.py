"""The parts of the mode search that compile nothing."""

from types import SimpleNamespace

import numpy as np
import pytest

from bayes_m2tv.inference import mode
from bayes_m2tv.inference.coordinates import get_slices
from bayes_m2tv.inference.propagation import propagate
from bayes_m2tv.model.prior import Prior
from tests.small_problems import build_dataset, build_small_layout, build_small_model, get_small_model


def fit_stretch(noise, iterations, amplitude=None):
    """The floor, and each scale's share of the rest, for labels that follow one column with errors of sd `noise`."""
    x, errors = np.random.default_rng(0).standard_normal((2, 24, 2))
    dataset = build_dataset([x], np.arange(24) % 2, 1.0 * (x[:, 0] + noise * errors[:, 0] > 0))
    prior = Prior(amplitude=amplitude, ridge=1e-3)
    model = build_small_model(dataset, family="binary", class_count=2, smooth=False, prior=prior)
    layout = build_small_layout(model, "examples")
    start = mode.guess_mode(model, layout)
    covariance, parameters = mode.evaluate_position(model.structure, start.position)
    state = propagate(model, layout, covariance, parameters, start.sites, iterations)
    sites = mode._fit_stretch(model, layout, start.position, state, np.inf)
    names = [scale.name for term in model.terms for scale in term.scales]
    return sites.stretch_floor, dict(zip(names, sites.stretch_weights * covariance.scales[:-1] ** 2, strict=True))


@pytest.mark.parametrize("iterations", [2, 30], ids=["drifting", "converged"])
def test_stretch_gives_no_share_to_a_negligible_scale(iterations):
    floor, shares = fit_stretch(0, iterations)
    assert floor + sum(shares.values()) == pytest.approx(1)
    assert shares["amplitude"] > 0.5 * (1 - floor)
    assert shares["ridge 0"] < 1e-4


def test_stretch_has_a_floor_only_where_the_signal_is_weak():
    assert fit_stretch(0, 30, amplitude=20)[0] == 0
    assert 0.25 < fit_stretch(1, 30, amplitude=0.5)[0] < 1


@pytest.mark.parametrize("max_differences", [80, 5])
def test_step_units_precondition_the_free_kernels(max_differences, monkeypatch):
    monkeypatch.setattr(mode, "_MAX_DENSE_COORDINATES", max_differences)
    structure = get_small_model("panel").structure
    slices = get_slices(structure)
    curvature = 1.0 + np.arange(slices.atoms.stop)
    monkeypatch.setattr(mode, "compile_for", lambda *_: lambda position, *_: (0.0, -curvature * position))
    monkeypatch.setattr(mode, "put_on_device", lambda tree: tree)
    objective = mode.Objective(SimpleNamespace(structure=structure), None, np.inf)
    expected = np.where(np.arange(len(curvature)) < slices.free.stop, curvature**-0.5, 1)
    assert slices.free.stop > slices.free.start
    np.testing.assert_allclose(objective.compute_step_units(np.ones(len(curvature))), expected, rtol=1e-6)
