"""The accelerator's choices, made on a CPU by replacing the device's platform. Nothing goes into the compile cache."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from bayes_m2tv.estimators.engine_choice import choose_device_solver, choose_engine
from bayes_m2tv.inference.compiled import numerics
from bayes_m2tv.inference.gibbs.planning import build_plan, estimate_sweep_seconds
from bayes_m2tv.inference.layout import build_layout
from bayes_m2tv.inference.problem import build_gaussian_sites, build_problem
from bayes_m2tv.solvers import device
from bayes_m2tv.solvers.linear_algebra import factorize_cholesky, invert_stack, map_stack
from tests.posterior.small_models import build_small_model
from tests.small_problems import build_likelihood, build_small_layout, get_small_model


@pytest.fixture
def set_platform(monkeypatch):
    return lambda platform: monkeypatch.setattr(device, "get_jax_device", lambda: SimpleNamespace(platform=platform))


def test_get_device_follows_default_device_inside_trace():
    def record_device(value):
        devices.append(device.get_device())
        return value

    devices = []
    with jax.default_device(jax.devices("cpu")[0]):
        jax.make_jaxpr(jax.vmap(jax.grad(record_device)))(np.ones(2))
    assert devices == [device.CPU]


@pytest.mark.parametrize(("platform", "has_loop"), [("cpu", True), ("gpu", False)])
def test_map_stack_loops_only_on_cpu(set_platform, platform, has_loop):
    def multiply_stacks(left, right):
        return map_stack(jnp.matmul, left, right)

    set_platform(platform)
    left, right = np.arange(24, dtype=np.float32).reshape(2, 3, 2, 2)
    assert ("scan" in str(jax.make_jaxpr(multiply_stacks)(left, right))) == has_loop
    np.testing.assert_array_equal(multiply_stacks(left, right), left @ right)


def test_batched_factorizations_match_numpy(set_platform):
    def compute_results(matrices):
        factor = factorize_cholesky(matrices)
        return factor.compute_log_determinant(), factor.solve(np.ones(matrices.shape[:2])), *invert_stack(matrices)

    set_platform("gpu")
    roots = np.random.default_rng(0).standard_normal((2, 21, 21))
    matrices = np.eye(21) + roots @ roots.mT
    with numerics():
        results = jax.tree.map(np.array, jax.jit(compute_results)(matrices))
    for actual, expected in zip(results, compute_results(matrices), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-10)


@pytest.mark.parametrize(
    ("platform", "cost", "expected"),
    [("cpu", 4e9, "gibbs"), ("cpu", 2e10, "variational"), ("gpu", 2e10, "gibbs"), ("gpu", 1e13, "variational")],
)
def test_choose_engine_uses_device_speed(set_platform, platform, cost, expected):
    set_platform(platform)
    model = get_small_model("groups")
    layout = build_small_layout(model, "blocks")._replace(cost=cost)
    assert choose_engine(model, layout, "auto") == expected


@pytest.mark.parametrize(
    ("platform", "family", "is_indexed", "expected"),
    [
        ("cpu", "count", True, "variational"),
        ("cpu", "count", False, "gibbs"),
        ("cpu", "gaussian", True, "gibbs"),
        ("gpu", "count", True, "gibbs"),
    ],
)
def test_choose_engine_avoids_conjugate_gradients_on_many_rows(set_platform, platform, family, is_indexed, expected):
    set_platform(platform)
    layout = build_small_layout(get_small_model("groups"), "blocks", is_indexed)
    model = SimpleNamespace(terms=(), design=range(100_000), likelihood=build_likelihood(family))
    assert choose_engine(model, layout, "auto") == expected


def test_accelerator_plans_longer_trajectories_in_less_time(set_platform):
    model, cost = get_small_model("groups"), 2e9
    layout = build_small_layout(model, "blocks")
    problem, step_counts, seconds = build_problem(model, layout, build_gaussian_sites(model, layout)), {}, {}
    for platform in ("cpu", "gpu"):
        set_platform(platform)
        plan = build_plan(problem, cost)
        step_counts[platform], seconds[platform] = plan.max_step_count, estimate_sweep_seconds(problem, plan, cost)
    assert step_counts["gpu"] > step_counts["cpu"]
    assert seconds["gpu"] < seconds["cpu"]


@pytest.mark.parametrize(("platform", "expected"), [("cpu", ("blocks", "variational")), ("gpu", ("examples", "gibbs"))])
def test_accelerator_samples_over_1000_labelled_texts(set_platform, platform, expected):
    set_platform(platform)
    model = build_small_model("sparse_ridge")
    layout = build_layout(model, choose_device_solver(model))
    assert (layout.solver, choose_engine(model, layout, "auto")) == expected
