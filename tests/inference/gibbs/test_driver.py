"""Draws depend on the seed alone. The model has the shape of the calibration test's, so that one program is shared."""

import numpy as np
import pytest

from bayes_m2tv.inference.compiled import numerics
from bayes_m2tv.inference.engine_state import flatten_engine_state, restore_engine_state
from bayes_m2tv.inference.gibbs.adaptation import build_initial_tuning
from bayes_m2tv.inference.gibbs.driver import Sampler, start_chains
from bayes_m2tv.inference.gibbs.planning import build_plan
from bayes_m2tv.inference.layout import build_layout
from bayes_m2tv.inference.mode import find_mode
from bayes_m2tv.inference.problem import build_problem
from examples.benchmarks.calibration import CASES, build_template

pytestmark = pytest.mark.slow
DRAW_COUNT = 64


@pytest.fixture(scope="module")
def arguments():
    """The problem, the terms' slices and the chains' start."""
    model = build_template(CASES["probit"]).model
    layout = build_layout(model)
    with numerics():
        mode = find_mode(model, layout)[0]
    problem = build_problem(model, layout, mode.sites)
    plan, tuning = build_plan(problem, layout.cost), build_initial_tuning(mode)
    return problem, layout.slices, start_chains(problem, plan, tuning, 2, 4, 0)


def run_sampler(sampler, draw_count=DRAW_COUNT):
    list(sampler.run_until(draw_count))
    return sampler.collect_draws()


@pytest.fixture(scope="module")
def expected(arguments):
    return run_sampler(Sampler(*arguments, {}, n_jobs=1, is_batched=False))


@pytest.mark.unoptimized
def test_batched_chains_equal_separate_chains(arguments, expected):
    """The two programs round differently, and trajectories amplify that exponentially, so the run is short."""
    draw_count = DRAW_COUNT // 2
    draws = run_sampler(Sampler(*arguments, {}, n_jobs=1, is_batched=True), draw_count)
    assert draws.keys() == expected.keys()
    assert not np.allclose(*expected["scales"])
    for name, values in draws.items():
        np.testing.assert_allclose(values, expected[name][:, :draw_count], rtol=1e-6, atol=1e-6, err_msg=name)


def test_threads_change_no_draw(arguments, expected):
    np.testing.assert_equal(run_sampler(Sampler(*arguments, {}, n_jobs=2, is_batched=False)), expected)


def test_restored_engine_state_continues_chains(arguments, expected):
    (problem, slices, _), first = arguments, Sampler(*arguments, {}, n_jobs=1, is_batched=False)
    draws = run_sampler(first, DRAW_COUNT // 2)
    progress, sites = restore_engine_state(flatten_engine_state(first.progress, problem.sites))
    np.testing.assert_equal(sites, problem.sites)
    np.testing.assert_equal(run_sampler(Sampler(problem, slices, progress, draws, 1, is_batched=False)), expected)


def test_thin_draws_keeps_every_second_draw(arguments, expected):
    sampler = Sampler(*arguments, {}, n_jobs=1, is_batched=False)
    run_sampler(sampler, DRAW_COUNT // 4)
    sampler.thin_draws()
    thinned = {name: values[:, ::2] for name, values in expected.items()}
    np.testing.assert_equal(run_sampler(sampler, DRAW_COUNT // 2), thinned)


def remove_stretch(problem):
    stretch = {"stretch_weights": 0 * problem.sites.stretch_weights, "stretch_floor": np.array(1.0)}
    return problem._replace(sites=problem.sites._replace(**stretch))


def test_first_block_rejects_divergent_trajectories(arguments):
    """A large amplitude and weak pseudo-data make every step far too coarse."""
    problem, slices, progress = arguments
    problem = remove_stretch(problem)
    problem = problem._replace(sites=problem.sites._replace(precision=1e-6 * problem.sites.precision))
    problem = problem._replace(solver=problem.solver._replace(root_precision=np.sqrt(problem.sites.precision)))
    shift = 5.0 * (np.arange(len(progress.tuning.centre)) == 0)
    states = tuple(state._replace(position=state.position + shift) for state in progress.states)
    sampler = Sampler(problem, slices, progress._replace(states=states), {}, n_jobs=1, is_batched=False)
    next(sampler.run_until(1))
    assert max(np.abs(state.eta).max() for state in sampler.progress.states) < 1e5
