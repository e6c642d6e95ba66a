"""Effective draws a second, beside NUTS on the same model with its atoms frozen at their prior mean.

    BAYES_M2TV_DATA=path/to/data python examples/benchmarks/efficiency.py [--settings heart@50 school@5] [--seeds 3]

ESS is the smallest bulk ESS of η over 100 unlabelled rows. Seconds include warm-up and exclude compilation, and both
sides use every core. Figures are medians over the seeds, and the ratio is ours over the faster form of NUTS.
"""

import os
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from benchmarking import Table, fit_quietly, make_parser, summarize_runs, time_call
from jax.scipy.linalg import solve_triangular
from numpyro import handlers
from numpyro.infer import MCMC, NUTS, init_to_median
from trials import make_trial

from bayes_m2tv.data.dataset import to_dense
from bayes_m2tv.inference.compiled import numerics
from bayes_m2tv.inference.mode import build_slab_mixture
from bayes_m2tv.inference.numpyro_export import sample_hyperparameters
from bayes_m2tv.inference.numpyro_outcomes import observe_outcomes
from bayes_m2tv.model.hyperparameters import compute_covariance
from bayes_m2tv.model.terms.views import Views
from bayes_m2tv.posterior.predictor import build_linear_predictors

SETTINGS = ["heart@50", "news-p1@10", "school@5", "landmine@0.5"]
FORMS = ["centred", "non-centred"]
COLUMNS = {"setting": "", "sampler": "", "fit, s": ".1f", "ESS": ".0f", "R-hat": ".3f", "ESS/s": ".1f", "ratio": ".1f"}
_FROZEN_SITES = ["alpha", "pi", "stick exponentials", "allocation", "is_spiked", "atoms diagonal", "atoms off-diagonal"]
_JITTER = 1e-12


def sample_rows(name, mean, row_scale, root, is_centred):
    """Row i is N(mean_i, row_scale_i² root root')."""
    if not is_centred:
        return mean + row_scale[:, None] * numpyro.sample(name, dist.Normal().expand(mean.shape).to_event()) @ root.T
    rows = numpyro.sample(name, dist.Normal().expand(mean.shape).to_event().mask(False))
    white = solve_triangular(root, (rows - mean).T / row_scale, lower=True)
    numpyro.factor(f"{name} prior", -(white**2 / 2 + jnp.log(root.diagonal()[:, None] * row_scale)).sum())
    return rows


def sample_coefficients(model, term, column_count, covariance, is_centred):
    """As (tasks, columns)."""
    scales = covariance.scales[model.offset_scale_indices(term, term.get_scale_indices(column_count))]
    root, row_count = jnp.diag(scales), 1 if term.sharing == "common" else model.task_count
    if isinstance(term, Views):
        basis = term.get_score_basis()
        root = jnp.linalg.cholesky(jnp.diag(scales**2 + _JITTER) + basis @ covariance.views.to_matrix() @ basis.T)
    mean, row_scale = jnp.zeros((row_count, column_count)), np.ones(row_count)
    if term.sharing == "kernel":
        row_scale, loadings = covariance.tasks
        zeros = np.zeros((loadings.shape[1], column_count))
        mean = loadings @ sample_rows(f"{term.name} shared", zeros, np.ones(len(zeros)), root, is_centred)
    rows = sample_rows(term.name, mean, row_scale, root, is_centred)
    return jnp.broadcast_to(rows, (model.task_count, column_count))


def build_frozen_model(model, probes, is_centred):
    """For one output. "unseen sd" is that of the part of η on which no label bears, which NUTS need not sample."""
    structure, designs = model.structure, (model.design, probes)
    columns = [[to_dense(term.compute_columns(design)) for design in designs] for term in model.terms]
    unseen_variances = np.zeros((len(structure.scale_prior), len(probes)))
    for term in model.terms:
        for prior in term.compute_prior_columns(probes):
            unseen_variances[model.scale_offsets[term.name] + prior.scale_index] += (prior.values**2).sum(1)

    def run_model():
        with handlers.seed(rng_seed=0), handlers.block(hide=_FROZEN_SITES):
            continuous = sample_hyperparameters(structure)[0]
        identities = np.broadcast_to(np.eye(structure.atom_shape[1]), structure.atom_shape)
        covariance = compute_covariance(
            structure, continuous._replace(atom_roots=identities), build_slab_mixture(structure)
        )
        etas = [0.0, 0.0]
        for term, matrices in zip(model.terms, columns, strict=True):
            coefficients = sample_coefficients(model, term, matrices[0].shape[1], covariance, is_centred)
            for index, (design, matrix) in enumerate(zip(designs, matrices, strict=True)):
                is_common = term.sharing == "common"
                etas[index] += matrix @ coefficients[0] if is_common else (matrix * coefficients[design.task]).sum(1)
        numpyro.deterministic("eta", etas[1])
        numpyro.deterministic("unseen sd", jnp.sqrt(continuous.scales**2 @ unseen_variances))
        noise = covariance.noise[model.design.task]
        observe_outcomes(model, etas[0][None], noise, continuous.likelihood_parameters, model.outcomes.y)

    return run_model


def compile_nuts(model, options):
    """A function from a seed to draws of η, as (chain, draw, row)."""

    def sample_chain(key):
        kernel = NUTS(model, init_strategy=init_to_median)
        mcmc = MCMC(kernel, num_warmup=options.nuts_warmup, num_samples=options.nuts_draws, progress_bar=False)
        mcmc.run(key)
        draws = mcmc.get_samples()
        return draws["eta"] + draws["unseen sd"] * jax.random.normal(jax.random.fold_in(key, 1), draws["eta"].shape)

    with numerics():
        program = jax.jit(sample_chain).lower(jax.random.key(0)).compile()

    def sample_chains(seed):
        with ThreadPoolExecutor(os.process_cpu_count()) as pool:
            keys = jax.random.split(jax.random.key(seed), options.nuts_chains)
            return np.array(list(pool.map(lambda key: np.asarray(program(key)), keys)))

    return sample_chains


def compare_setting(setting, options, table):
    trial = make_trial(setting, 0)
    estimator, arguments, runs = trial.build_model(), trial.get_fit_arguments(), []
    fit = fit_quietly(estimator, **arguments).fit_
    for seed in range(options.seeds):
        seconds = time_call(fit_quietly, estimator.set_params(random_state=1 + seed), **arguments)[1]
        posterior = estimator.fit_.posterior
        (predictor,) = build_linear_predictors(posterior)
        runs.append((predictor(fit.probes).T.reshape(*posterior.shape, -1), seconds))
    row, best_rate = summarize_runs(runs), 0.0
    for form in options.forms:
        sample_chains = compile_nuts(build_frozen_model(fit.model, fit.probes, form == "centred"), options)
        nuts = summarize_runs([time_call(sample_chains, seed) for seed in range(options.seeds)])
        table.add_row({"setting": setting, "sampler": f"NUTS, {form}"} | nuts)
        best_rate = max(best_rate, nuts["ESS/s"])
    table.add_row({"setting": setting, "sampler": "bayes_m2tv", "ratio": row["ESS/s"] / best_rate} | row)


def main():
    parser = make_parser(__doc__)
    parser.add_argument("--settings", nargs="+", default=SETTINGS, help="a data set @ its labels")
    parser.add_argument("--seeds", type=int, default=3, help="runs of each sampler")
    parser.add_argument("--forms", nargs="+", choices=FORMS, default=FORMS, help="NUTS's parameterizations")
    parser.add_argument("--nuts-chains", type=int, default=os.process_cpu_count(), help="one for each core")
    parser.add_argument("--nuts-warmup", type=int, default=300, help="under 150 leaves NUTS poorly tuned")
    parser.add_argument("--nuts-draws", type=int, default=300, help="for each chain")
    options = parser.parse_args()
    table = Table(f"On {os.process_cpu_count()} cores.", COLUMNS)
    for setting in options.settings:
        compare_setting(setting, options, table)


if __name__ == "__main__":
    main()
