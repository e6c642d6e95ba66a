"""Simulation-based calibration: draw a truth from the default prior, simulate labels, fit, and rank it among the draws.

If the fit is right, the ranks are uniform. The features of a case are fixed, so it compiles once.
"""

import argparse
import time
import warnings
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import jax
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats
from sklearn.exceptions import ConvergenceWarning

from bayes_m2tv import M2TVRegressor
from bayes_m2tv.data.dataset import Dataset
from bayes_m2tv.estimators import fitting
from bayes_m2tv.inference.gibbs.coefficients import compute_coefficients, draw_white
from bayes_m2tv.inference.layout import build_layout
from bayes_m2tv.inference.problem import build_gaussian_sites, build_problem
from bayes_m2tv.model.building import ModelOptions, build_model
from bayes_m2tv.model.hyperparameters import compute_covariance, draw_continuous, draw_mixture
from bayes_m2tv.model.likelihoods.gaussian import Gaussian
from bayes_m2tv.model.task_graph import TaskCovariance
from bayes_m2tv.posterior.linear_predictor import LinearPredictor
from bayes_m2tv.posterior.posterior import Fit, Posterior

TASK_COUNT, VIEW_WIDTH, HELD_OUT_COUNT = 3, 2, 2
RANKED_DRAW_COUNT = 19
"""A truth whose rank among this many draws is from 1 to 18 lies inside their 90% interval."""
BIN_COUNT = 10
MISSING_CELL_SHARE = 0.2


class Case(NamedTuple):
    family: str
    task_label_count: int
    several_outcomes: bool = False


CASES = {
    "gaussian": Case("gaussian", 8),
    "gaussian-tall": Case("gaussian", 100),
    "probit": Case("binary", 8),
    "probit-tall": Case("binary", 100),
    "gaussian-outcomes": Case("gaussian", 20, several_outcomes=True),
    "probit-outcomes": Case("binary", 12, several_outcomes=True),
}


def build_template(case):
    """A fit without draws, whose labels are placeholders and whose probes are the held-out rows."""
    rng, row_count = np.random.default_rng(0), case.task_label_count + HELD_OUT_COUNT
    task, subject = np.divmod(np.arange(TASK_COUNT * row_count), row_count)
    views = rng.standard_normal((2, len(task), VIEW_WIDTH))[:, subject if case.several_outcomes else slice(None)]
    is_held_out = subject >= case.task_label_count
    is_missing = case.several_outcomes & (rng.random(len(task)) < MISSING_CELL_SHARE)
    y = np.where(is_held_out | is_missing, np.nan, subject % 2)
    dataset = Dataset(tuple(views), task, tuple(range(TASK_COUNT)), subject if case.several_outcomes else None, y)
    is_binary = case.family == "binary"
    options = ModelOptions(case.family, 2 * is_binary, smooth=False, several_outcomes=case.several_outcomes)
    model, labelled_rows, _ = build_model(dataset, options)
    if not is_binary:
        # Standardising by the labels, as a user's fit does, would make the prior depend on them.
        model = replace(model, likelihood=Gaussian(np.zeros(TASK_COUNT), np.ones(TASK_COUNT), -np.inf, np.inf, False))
    rows = np.flatnonzero(is_held_out)
    return Fit("auto", Posterior(model, {}, 0), model.features.build_design(dataset, rows), rows, labelled_rows, "")


def simulate_truth(rng, model):
    """One draw from the prior, as a `Posterior` of the model with labels that were simulated from that draw."""
    structure, layout, task = model.structure, build_layout(model), model.design.task
    problem = build_problem(model, layout, build_gaussian_sites(model, layout))
    draws = draw_continuous(rng, structure, 1), draw_mixture(rng, structure, 1)
    continuous, mixture = jax.tree.map(lambda field: field[0], draws)
    covariance = compute_covariance(structure, continuous, mixture)
    coefficients = compute_coefficients(problem, covariance, draw_white(rng, problem, ()))
    arrays = continuous._asdict() | mixture._asdict()
    arrays |= {"task_own": covariance.tasks.own, "task_shared": covariance.tasks.shared, "noise": covariance.noise}
    for name, (field, columns) in layout.slices.items():
        arrays[f"coefficients/{name}"] = getattr(coefficients, field)[..., columns]
    errors = covariance.noise[task] * rng.standard_normal(len(task))
    if covariance.errors is not None:
        own, shared = np.hypot(covariance.errors.own, covariance.noise), covariance.errors.shared
        arrays |= {"error_own": own, "error_shared": shared, "noise": np.sqrt(own**2 + (shared**2).sum(1))}
        white = rng.standard_normal((sum(shared.shape), model.error_subject.max() + 1))
        errors += covariance.errors.correlate(white)[task, model.error_subject]
    truth = Posterior(model, {name: np.asarray(values)[None, None] for name, values in arrays.items()}, 0)
    latent = LinearPredictor(truth)(model.design)[:, 0] + errors
    y = 1.0 * (latent > 0) if model.likelihood.is_categorical else latent
    return replace(truth, model=replace(model, outcomes=model.outcomes._replace(y=y)))


def fit_posterior(template, model, **options):
    """All of a user's fit after the model is built: the mode search, warm-up and sampling."""
    prepared = replace(template, posterior=Posterior(model, {}, 0))
    with (
        patch.object(fitting, "prepare_fit", lambda *_: prepared),
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
    ):
        return fitting.fit_model(None, None, M2TVRegressor(progress=False, **options).get_params(), time.monotonic())


def compute_quantities(posterior, held_out):
    """What is ranked, for each draw. The likelihood depends on the labels, so it catches a fit that ignores them."""
    model, draws, predictor = posterior.model, posterior.flat, LinearPredictor(posterior)
    labels, noise = model.likelihood.encode(model.outcomes), draws["noise"][:, model.design.task]
    held_out_eta = predictor(held_out)
    quantities = {
        "η first": held_out_eta[0],
        "η last": held_out_eta[-1],
        "likelihood": model.likelihood.compute_log_density(labels, predictor(model.design).T[None], noise, None).sum(1),
        "K₁₂": TaskCovariance(draws["task_own"], draws["task_shared"]).to_matrix()[:, 0, 1],
        "amplitude": draws["scales"][:, 0],
        "ridge": draws["scales"][:, 1],
        "spike₁₂": np.take_along_axis(draws["is_spiked"], draws["allocation"], 1)[:, 1],
    }
    if model.likelihood.has_noise:
        quantities["noise"] = draws["noise"][:, 0]
    if "error_own" in draws:
        quantities["K_ε₁₂"] = TaskCovariance(draws["error_own"], draws["error_shared"]).to_matrix()[:, 0, 1]
    return quantities


def compute_ranks(template, replicate_count, seed, **options):
    """A row for each replicate, with each true quantity's rank among evenly spaced draws. Ties are broken at random."""
    rows = []
    for replicate in range(replicate_count):
        rng = np.random.default_rng([seed, replicate])
        truth = simulate_truth(rng, template.model)
        posterior = fit_posterior(template, truth.model, random_state=rng, **options).fit.posterior
        kept = np.linspace(0, posterior.draw_count - 1, RANKED_DRAW_COUNT).astype(int)
        actual, drawn = (compute_quantities(each, template.probes) for each in (truth, posterior))
        if not all(np.isfinite(values).all() for values in drawn.values()):
            raise FloatingPointError(f"The fit has draws that are not finite at {seed=}, {replicate=}.")
        rows.append(
            {
                name: (drawn[name][kept] < value).sum() + rng.integers((drawn[name][kept] == value).sum() + 1)
                for name, value in actual.items()
            }
        )
    return pd.DataFrame(rows)


def count_bins(ranks):
    return np.bincount(ranks * BIN_COUNT // (RANKED_DRAW_COUNT + 1), minlength=BIN_COUNT)


def summarize_ranks(ranks):
    """How often the 90% interval of held-out η holds the truth, and each quantity's χ² p-value for uniform ranks."""
    eta = ranks.filter(like="η").to_numpy()
    p_values = {name: stats.chisquare(count_bins(column)).pvalue for name, column in ranks.items()}
    return {"coverage": ((eta > 0) & (eta < RANKED_DRAW_COUNT)).mean(), **p_values}


def plot_ranks(results, path):
    names = list(pd.concat(results.values()))
    figure = Figure((1.3 * len(names) + 0.8, 1.2 * len(results) + 0.8), layout="constrained")
    grid = figure.subplots(len(results), len(names), sharex=True, sharey=True, squeeze=False)
    for row, (case, ranks) in zip(grid, results.items(), strict=True):
        row[0].set_ylabel("\n".join(case), fontsize="small")
        for axes, name in zip(row, names, strict=True):
            axes.set(xticks=[], title=name if axes in grid[0] else None)
            if name in ranks:
                axes.axhspan(*stats.binom.interval(0.99, len(ranks), 1 / BIN_COUNT), color="0.85")
                axes.bar(range(BIN_COUNT), count_bins(ranks[name]), 0.8, color="C0")
            else:
                axes.set_axis_off()
    figure.supxlabel("Rank of the truth among the draws. With uniform ranks, 99% of the bars end in the grey band.")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=100)


def main(arguments=None):
    engines = ("gibbs", "variational")
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--replicates", type=int, default=200, help="simulated data sets for each case and engine")
    parser.add_argument("--cases", choices=CASES, nargs="+", default=list(CASES), help="models to check")
    parser.add_argument("--inference", choices=engines, nargs="+", default=engines, help="engines to check")
    parser.add_argument("--chains", type=int, default=2, help="for each fit")
    parser.add_argument("--draws", type=int, default=400, help="for each chain")
    parser.add_argument("--n-jobs", type=int, default=1, help="chains to run at once")
    parser.add_argument("--seed", type=int, default=0, help="for the truths, the labels and the fits")
    parser.add_argument("--output", type=Path, default=Path("calibration.png"), help="the rank plots")
    options = parser.parse_args(arguments)
    if min(options.replicates, options.chains) < 1 or options.chains * options.draws < RANKED_DRAW_COUNT:
        parser.error(f"--replicates and --chains must be positive, and chains × draws at least {RANKED_DRAW_COUNT}")
    fit_options, results = {name: getattr(options, name) for name in ("chains", "draws", "n_jobs")}, {}
    for name in options.cases:
        template = build_template(CASES[name])
        for engine in options.inference:
            start_time = time.process_time()
            ranks = compute_ranks(template, options.replicates, options.seed, inference=engine, **fit_options)
            results[name, engine] = ranks
            solver, seconds = build_layout(template.model).solver, time.process_time() - start_time
            print(f"{name}, {engine}, {solver} solver: {seconds:.0f} CPU seconds", flush=True)
    print("Coverage of held-out η by 90% intervals, then the p-value of each quantity's ranks being uniform:")
    table = pd.DataFrame({case: summarize_ranks(ranks) for case, ranks in results.items()}).T
    print(table.to_string(float_format="{:.3f}".format, na_rep=""))
    plot_ranks(results, options.output)


if __name__ == "__main__":
    main()
