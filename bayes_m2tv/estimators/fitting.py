"""One fit, from a validated dataset through either engine."""

import threading
import time
import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import joblib
import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from bayes_m2tv.data.dataset import Dataset
from bayes_m2tv.data.schema import Schema
from bayes_m2tv.estimators.engine_choice import choose_device_solver, choose_engine
from bayes_m2tv.estimators.preparation import prepare_fit
from bayes_m2tv.estimators.progress import ProgressCallback, open_progress_bar
from bayes_m2tv.estimators.sampling import Outcome, Run, sample
from bayes_m2tv.inference.compiled import numerics
from bayes_m2tv.inference.engine_state import flatten_engine_state, restore_engine_state
from bayes_m2tv.inference.gibbs.adaptation import build_initial_tuning
from bayes_m2tv.inference.gibbs.driver import Progress, Sampler, compile_sweeps, start_chains
from bayes_m2tv.inference.gibbs.planning import build_plan, estimate_sweep_seconds
from bayes_m2tv.inference.gibbs.state import Tuning
from bayes_m2tv.inference.layout import Layout, build_layout
from bayes_m2tv.inference.mode import evaluate_position, find_mode, guess_mode
from bayes_m2tv.inference.problem import Problem, Sites, build_dense_problem, build_problem
from bayes_m2tv.model.model import Model
from bayes_m2tv.posterior.convergence import estimate_draw_ratio
from bayes_m2tv.posterior.posterior import Approximation, Fit, Moments
from bayes_m2tv.solvers.device import get_jax_device
lazy from bayes_m2tv.inference.variational import svi
lazy from bayes_m2tv.item2.initialization import compute_initial_scores
lazy from bayes_m2tv.serialization.checkpoints import read_checkpoint, write_checkpoint

_WARMUP_SWEEPS, _VARIATIONAL_WARMUP_SWEEPS, _VARIATIONAL_DRAWS = 40, 8, 1000
# The sampler only starts from the mode, whereas the guide depends on its pseudo-data.
_MODE_ROUNDS = {"gibbs": 8, "variational": 30}
# Of `max_time`, the share by which the mode search and the guide end, and then warm-up.
_SEARCH_TIME_SHARE = 0.4
# Compiling early takes a second copy of the solver's arrays, and saves little beside a long fit.
_MAX_PRECOMPILED_ENTRIES = 10**6
_RUN_OPTIONS = ("n_jobs", "progress", "max_time", "checkpoint")
_STOP_DESCRIPTIONS = {
    "draws": "after the requested draws",
    "cap": "at the cap on its length",
    "slow": "early, because it mixes too slowly to converge soon",
    "time": "at max_time",
    "interrupt": "on Ctrl-C",
}


def fit_model(schema: Schema, dataset: Dataset, options: Mapping[str, Any], start_time: float) -> Outcome:
    """`start_time`, on the monotonic clock, is when `max_time` began."""
    path, max_time = options["checkpoint"], options["max_time"] or np.inf
    save = fit = None
    if path is not None:
        digest = joblib.hash((dataset, {name: value for name, value in options.items() if name not in _RUN_OPTIONS}))
        fit, save = read_checkpoint(path, digest), lambda fit: write_checkpoint(path, digest, fit)
    with numerics():
        fit = fit or prepare_fit(schema, dataset, options)
        layout = _build_fit_layout(fit)
        fit = replace(fit, inference=choose_engine(fit.model, layout, options["inference"]))
        with open_progress_bar(options["progress"], fit.inference) as report:
            initial_eta = _compute_initial_eta(fit, dataset) if options["init"] == "item2" else None
            run = _resume_run(fit, layout, options) or _start_run(
                fit, layout, options, initial_eta, start_time + _SEARCH_TIME_SHARE * max_time, report
            )
            draws = options["draws"] or (
                None if fit.inference == "gibbs" else -(-_VARIATIONAL_DRAWS // options["chains"])
            )
            outcome = sample(run, draws, start_time + max_time, report, save)
    if path is not None and outcome.stop_reason != "interrupt":
        Path(path).expanduser().unlink(missing_ok=True)
    _warn_if_unconverged(outcome)
    return outcome


def extend_fit(fit: Fit, draws: int, options: Mapping[str, Any]) -> Outcome:
    max_time, start_time = options["max_time"] or np.inf, time.monotonic()
    chain_count, draw_count = fit.posterior.shape
    if not fit.engine_state:
        fit = replace(fit, posterior=fit.posterior.discard_draws())
    with numerics(), open_progress_bar(options["progress"], fit.inference) as report:
        layout = _build_fit_layout(fit)
        if (run := _resume_run(fit, layout, options)) is None:
            message = (
                "The model was saved by a release with another sampler, so extend() refits it from its stored rows."
            )
            warnings.warn(message, stacklevel=3)
            options, deadline = {**options, "chains": chain_count}, start_time + _SEARCH_TIME_SHARE * max_time
            run = _start_run(fit, layout, options, None, deadline, report)
        outcome = sample(run, draw_count + draws, start_time + max_time, report, None)
    _warn_if_unconverged(outcome)
    return outcome


def _build_fit_layout(fit: Fit) -> Layout:
    """A stored solver takes precedence, because the engine's state is laid out for it."""
    return build_layout(fit.model, fit.solver or choose_device_solver(fit.model))


def _start_run(
    fit: Fit,
    layout: Layout,
    options: Mapping[str, Any],
    initial_eta: np.ndarray | None,
    deadline: float,
    report: ProgressCallback,
) -> Run:
    model, seed, is_sampled = fit.model, _draw_seed(options["random_state"]), fit.inference == "gibbs"

    def start_sampler(problem: Problem, tuning: Tuning, warmup: int) -> Progress:
        plan = build_plan(problem, layout.cost, is_sampled)
        return start_chains(problem, plan, tuning, options["chains"], warmup, seed)

    def compile_sampler(device: jax.Device) -> None:
        """Runs beside the search for the mode, which leaves a core idle. The default device is thread-local."""
        with numerics(), jax.default_device(device):
            guess = guess_mode(model, layout)
            problem = build_problem(model, layout, guess.sites)
            problem = build_dense_problem(problem) if keeps_moments else problem
            compile_sweeps(problem, start_sampler(problem, build_initial_tuning(guess), 0))

    keeps_moments = not is_sampled and layout.indexed.shape[1] > 0
    compilation = threading.Thread(target=compile_sampler, args=(get_jax_device(),))
    if layout.columns.kernel.size + layout.columns.common.size <= _MAX_PRECOMPILED_ENTRIES:
        compilation.start()
    mode, propagation = find_mode(model, layout, initial_eta, deadline, _MODE_ROUNDS[fit.inference])
    tuning, moments, approximation = build_initial_tuning(mode), {}, None
    if keeps_moments and propagation is not None:
        problem = build_dense_problem(propagation.dense_problem)
        moments = _compute_level_moments(model, layout, mode.position, propagation.sites)
    else:
        problem = build_problem(model, layout, mode.sites)
    warmup = _WARMUP_SWEEPS if options["warmup"] is None else options["warmup"]
    is_interrupted = False
    if not is_sampled:
        objective = problem if propagation is None else propagation.dense_problem
        # Moments hold at the mode's scales, so they cannot follow a stretch.
        objective = objective if keeps_moments else objective.copy_stretch(mode.sites)
        marginals = None if propagation is None else propagation.marginals
        max_steps = svi.DEFAULT_MAX_STEPS if options["warmup"] is None else options["warmup"]
        try:
            guide = svi.fit_guide(objective, marginals, tuning, layout.cost, seed, max_steps, deadline, report)
        except KeyboardInterrupt:
            # The optimiser's state is lost, so the guide is one round of steps from the Laplace approximation.
            guide = svi.fit_guide(objective, marginals, tuning, layout.cost, seed, max_steps, -np.inf, lambda *_: None)
            is_interrupted = True
        tuning, elbo, has_levelled_off, log_ratios = guide
        approximation = Approximation(
            elbo, len(elbo) * svi.ROUND_STEPS, has_levelled_off, log_ratios, svi.estimate_pareto_k(log_ratios)
        )
        warmup = _VARIATIONAL_WARMUP_SWEEPS
    if compilation.is_alive():
        compilation.join()
    progress = start_sampler(problem, tuning, warmup)
    fit = replace(
        fit, posterior=replace(fit.posterior, draws={}, seed=seed, moments=moments), approximation=approximation
    )
    return _build_run(fit, layout, problem, progress, {}, options)._replace(is_interrupted=is_interrupted)


def _compute_level_moments(model: Model, layout: Layout, position: np.ndarray, sites: Sites) -> dict[str, Moments]:
    """Of each indexed term's coefficients, from expectation propagation at this log position."""
    prior_variance = evaluate_position(model.structure, position)[0].scales[layout.indexed_scale] ** 2
    variance = prior_variance / (1 + prior_variance * sites.level_precision)
    mean = np.asarray(sites.level_shift * variance)
    return {
        name: Moments(mean[:, part], np.sqrt(variance[:, part]))
        for name, (field, part) in layout.slices.items()
        if field == "indexed"
    }


def _resume_run(fit: Fit, layout: Layout, options: Mapping[str, Any]) -> Run | None:
    """The draws beyond those in use, which complete the last block, are stored with the engine's state."""
    spare = {
        name.removeprefix("spare/"): values for name, values in fit.engine_state.items() if name.startswith("spare/")
    }
    state = restore_engine_state(
        {name: values for name, values in fit.engine_state.items() if not name.startswith("spare/")}
    )
    if state is None:
        return None
    problem = build_problem(fit.model, layout, state[1])
    draws = {name: np.concatenate([values, spare[name]], 1) for name, values in fit.posterior.draws.items()}
    return _build_run(
        fit, layout, build_dense_problem(problem) if fit.posterior.moments else problem, state[0], draws, options
    )


def _build_run(
    fit: Fit,
    layout: Layout,
    problem: Problem,
    progress: Progress,
    draws: dict[str, np.ndarray],
    options: Mapping[str, Any],
) -> Run:
    slices = {name: part for name, part in layout.slices.items() if name not in fit.posterior.moments}
    sampler = Sampler(problem, slices, progress, draws, options["n_jobs"])

    def build_fit(draw_count: int) -> Fit:
        posterior = replace(fit.posterior, draws=sampler.collect_draws())
        spare = {f"spare/{name}": values[:, draw_count:] for name, values in posterior.draws.items()}
        state = flatten_engine_state(sampler.progress, problem.sites) | spare
        return replace(
            fit, posterior=posterior.select_draws(slice(draw_count)), engine_state=state, solver=layout.solver
        )

    return Run(sampler, estimate_sweep_seconds(problem, progress.plan, layout.cost), build_fit, estimate_draw_ratio)


def _compute_initial_eta(fit: Fit, dataset: Dataset) -> np.ndarray | None:
    """IteM²'s scores for the labelled rows, one class against the rest. None for the other families."""
    likelihood = fit.model.likelihood
    if not likelihood.is_categorical or likelihood.has_noise:
        return None
    guesses = likelihood.guess_eta(likelihood.encode(fit.model.outcomes))
    targets = np.full((len(guesses), len(dataset.y)), np.nan)
    targets[:, fit.labelled_rows] = guesses
    return np.array([2 * compute_initial_scores(dataset, target)[fit.labelled_rows] for target in targets])


def _draw_seed(random_state: int | np.random.Generator | np.random.RandomState | None) -> int:
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(2**31))
    return int(check_random_state(random_state).randint(2**31 - 1))


def _warn_if_unconverged(outcome: Outcome) -> None:
    if not outcome.converged or outcome.stop_reason == "interrupt":
        state = "It has converged" if outcome.converged else "It has not converged, so intervals may be off"
        advice = (
            "call extend() for more draws"
            if outcome.fit.inference == "gibbs"
            else "raise warmup or max_time, or use inference='gibbs'"
        )
        if outcome.fit.inference == "gibbs" and outcome.fit.posterior.shape[0] == 1:
            advice = "set chains=2 or more, since one chain cannot show that chains agree"
        warnings.warn(
            f"The fit stopped {_STOP_DESCRIPTIONS[outcome.stop_reason]}, with {outcome.fit.posterior.shape[1]:,} draws "
            f"a chain. {state}. See diagnostics(), and {advice}.",
            ConvergenceWarning,
            stacklevel=4,
        )
