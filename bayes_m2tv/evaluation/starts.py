"""Whether starting a classifier from IteM²'s scores beats starting it from the prior."""

import time
import warnings
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone

from bayes_m2tv.estimators.classifier import M2TVClassifier
from bayes_m2tv.estimators.options import check_choice, check_count
from bayes_m2tv.evaluation.holdout import fit_clone, forecast_cells
from bayes_m2tv.evaluation.scores import score_classes
from bayes_m2tv.evaluation.study import Study, read_study
from bayes_m2tv.posterior.convergence import diagnose_probes, estimate_draw_ratio
from bayes_m2tv.posterior.posterior import Fit

_STARTS = ("prior", "item2")
_ENGINES = ("gibbs", "variational")
_CURVE_DRAWS = 32
_LEVEL = 0.9
# The shares of a run's draws at which convergence is checked in hindsight.
_CHECKED_SHARES = np.geomspace(1 / 16, 1, 13)


class StartComparison(NamedTuple):
    """What `compare_starts` measured. `iterations` are one chain's sweeps, warm-up included, or variational steps."""

    summary: pd.DataFrame
    """For each engine and start, means over seeds.

    `iterations`, `seconds`, `converged`, `score` and `log_loss` describe whole fits. `r_hat` and `ess` are the worst
    over the probe rows, for Gibbs. `seconds_to_converge` is the time of the shortest fit that meets the stopping rule,
    and NaN unless every seed converged. `log_loss_se` and `seconds_to_converge_se` are standard errors over seeds.
    """
    curve: pd.DataFrame
    """For each engine, start, seed and requested `length`: the `iterations` that ran, `score` and `log_loss`."""


def compare_starts(
    model: M2TVClassifier,
    X: Any,
    y: Any,
    *,
    task: Any = None,
    subject: Any = None,
    sample_weight: Any = None,
    seeds: int = 5,
    engines: Sequence[str] = _ENGINES,
    held_out: Any = 0.25,
    sweeps: Sequence[int] = (0, 5, 20, 60),
    steps: Sequence[int] = (25, 50, 100, 200),
) -> StartComparison:
    """Fit clones of `model` with `init="prior"` and with `init="item2"`, and score both on held-out labels.

    Parameters
    ----------
    model : M2TVClassifier
        Its `draws`, `warmup` and `max_time` end the fits of the summary; by default they run until converged.
    X, y, task, subject, sample_weight
        As for `fit`.
    seeds : int
        Fits for each engine and start. They share one split, so their spread is Monte Carlo error.
    engines : sequence of "gibbs" and "variational"
    held_out : float or boolean mask over rows
        The rows to score, which stay in the fit without their labels. A float is a share of each task's and class's.
    sweeps, steps : sequences of int
        The lengths of the curve's short fits: warm-up sweeps before 32 draws a chain, and variational steps.

    Returns
    -------
    A summary and a curve. `score` is accuracy. `seconds` is a whole fit, with IteM²'s own time and without compiling.
    """
    if not isinstance(model, M2TVClassifier):
        raise ValueError(f"Only an M2TVClassifier has a start to compare, not {type(model).__name__}.")
    check_count("seeds", seeds, (1, 1000))
    for name, values in {"engines": engines, "sweeps": sweeps, "steps": steps}.items():
        if not pd.api.types.is_list_like(values, allow_sets=False) or not len(values):
            raise ValueError(f"{name} must be a list that is not empty, not {values!r}.")
    for engine in engines:
        check_choice("Each engine", engine, _ENGINES)
    for length in (*sweeps, *steps):
        check_count("Each of sweeps and steps", length, (0, 10**6))
    study = read_study(model, X, y, task, subject, sample_weight)
    held, whole_fits, short_fits = _select_held_cells(study, held_out), [], []
    # Reading the study has warned about the data, and the summary reports convergence.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        for engine, seed, start in product(engines, range(seeds), _STARTS):
            names = {"engine": engine, "start": start}
            chosen = clone(model).set_params(inference=engine, init=start, random_state=seed)
            # The short fits come first, so that the timed ones find every program compiled.
            for length in sweeps if engine == "gibbs" else steps:
                short = clone(chosen).set_params(
                    warmup=length, draws=_CURVE_DRAWS if engine == "gibbs" else model.draws
                )
                scores = _score_fit(_time_fit(short, study, held)[0], study, held)
                short_fits.append(names | {"seed": seed, "length": length} | scores)
            whole_fits.append(names | _measure_whole_fit(chosen, study, held))
    fits = pd.DataFrame(whole_fits).groupby(["engine", "start"], sort=False)
    errors = fits[["log_loss", "seconds_to_converge"]].sem(skipna=False).add_suffix("_se")
    return StartComparison(fits.mean(skipna=False).join(errors), pd.DataFrame(short_fits))


def _select_held_cells(study: Study, held_out: Any) -> np.ndarray:
    labels = study.split_outcomes(study.outcomes.y)
    rows = np.asarray(held_out)
    if isinstance(held_out, Real) and 0 < float(held_out) < 1:
        strata = [study.split_outcomes(study.outcomes.task)[0], np.nan_to_num(labels[0], nan=-1)]
        priorities = pd.Series(np.random.default_rng(0).random(labels.shape[1])).groupby(strata)
        size = priorities.transform("size")
        rows = (priorities.rank() <= np.minimum(np.round(size * held_out), size - 1)).to_numpy()
    if rows.dtype != bool or rows.shape != labels.shape[1:]:
        raise ValueError(f"held_out must be a share between 0 and 1, or a boolean mask of {labels.shape[1]:,} rows.")
    held = (rows & ~np.isnan(labels)).ravel()
    if not held.any():
        raise ValueError("held_out leaves no labelled row to score.")
    if len(np.unique(study.outcomes.y[study.labelled & ~held])) < 2:
        raise ValueError("held_out leaves fewer than two classes to learn from.")
    return held


def _time_fit(model: M2TVClassifier, study: Study, held: np.ndarray) -> tuple[M2TVClassifier, float]:
    arguments, start_time = study.select_fit_arguments(np.ones_like(held), held), time.perf_counter()
    return fit_clone(model, study, arguments), time.perf_counter() - start_time


def _score_fit(fitted: M2TVClassifier, study: Study, held: np.ndarray) -> dict[str, float]:
    scores = score_classes(study.outcomes.take(held), forecast_cells(fitted, study, held, _LEVEL), _LEVEL)
    state, approximation = fitted.fit_.engine_state, fitted.fit_.approximation
    sweep_count = int(state["progress/completed_blocks"] * state["progress/plan/sweep_count"])
    iterations = sweep_count if approximation is None else approximation.steps
    return {"iterations": iterations, "score": scores["score"], "log_loss": scores["log_loss"]}


def _measure_whole_fit(model: M2TVClassifier, study: Study, held: np.ndarray) -> dict[str, float]:
    fitted, seconds = _time_fit(model, study, held)
    row = _score_fit(fitted, study, held) | {"seconds": seconds, "converged": float(fitted.converged_)}
    row |= {"r_hat": np.nan, "ess": np.nan, "seconds_to_converge": seconds if fitted.converged_ else np.nan}
    if fitted.inference_ == "gibbs":
        diagnostics = pd.DataFrame(diagnose_probes(fitted.fit_)._asdict())
        row |= {"r_hat": diagnostics["r_hat"].max(), "ess": diagnostics[["ess_bulk", "ess_tail"]].min(axis=None)}
        if fitted.converged_:
            shortest = clone(model).set_params(draws=_count_required_draws(fitted.fit_))
            row["seconds_to_converge"] = _time_fit(shortest, study, held)[1]
    return row


def _count_required_draws(fit: Fit) -> int:
    """The fewest draws of each chain, before thinning, with which a converged fit meets the stopping rule."""
    for count in np.ceil(_CHECKED_SHARES * fit.posterior.shape[1]).astype(int):
        if estimate_draw_ratio(replace(fit, posterior=fit.posterior.select_draws(slice(count)))) <= 1:
            break
    return int(count * fit.engine_state["progress/stride"])
