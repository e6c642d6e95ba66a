"""The NumPyro model that a user would write by hand: intercepts and slopes that vary by task, and group effects.

It is non-centred and in float32, and text is first reduced to 16 LSA scores. It imports nothing from bayes_m2tv.
"""

import time

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from benchmarking import get_peak_memory, time_call
from numpyro.infer import MCMC, NUTS
from scipy import sparse
lazy from scipy.sparse.linalg import svds

_LSA_RANK = 16


def build_features(views):
    """Standardised, with 0 for a missing value, after a column of ones."""
    parts = list(views.values())
    x = svds(sparse.hstack(parts), _LSA_RANK, random_state=0)[0] if sparse.issparse(parts[0]) else np.hstack(parts)
    deviation = np.nanstd(x, 0)
    return np.column_stack([np.ones(len(x)), np.nan_to_num((x - np.nanmean(x, 0)) / np.where(deviation, deviation, 1))])


def build_model(views, task, groups, y, kind, new_rows):
    """`y` is NaN in unlabelled rows. The site "eta" is the linear predictor of `new_rows`."""
    x, task, labelled = build_features(views), np.unique(task, return_inverse=True)[1], np.flatnonzero(~np.isnan(y))
    y = y[labelled]

    def model():
        shared = numpyro.sample("shared", dist.Normal().expand([x.shape[1]]))
        spread = numpyro.sample("spread", dist.HalfNormal(0.5).expand([x.shape[1]]))
        slopes = shared + spread * numpyro.sample("own", dist.Normal().expand([task.max() + 1, x.shape[1]]))
        effects = {
            name: numpyro.sample(f"{name}_spread", dist.HalfNormal(0.5))
            * numpyro.sample(name, dist.Normal().expand([codes.max() + 1]))
            for name, codes in groups.items()
        }

        def compute_eta(rows):
            return (x[rows] * slopes[task[rows]]).sum(1) + sum(effects[name][groups[name][rows]] for name in groups)

        numpyro.deterministic("eta", compute_eta(new_rows))
        if kind == "binary":
            numpyro.sample("y", dist.Bernoulli(logits=compute_eta(labelled)), obs=y)
        elif kind == "count":
            concentration = numpyro.sample("concentration", dist.LogNormal(1, 2))
            numpyro.sample("y", dist.NegativeBinomial2(y.mean() * jnp.exp(compute_eta(labelled)), concentration), obs=y)
        else:
            noise = numpyro.sample("noise", dist.HalfNormal(1))
            numpyro.sample("y", dist.Normal(compute_eta(labelled), noise), obs=(y - y.mean()) / y.std())

    return model


def run_nuts(data, chain_count, warmup, draw_count, seed_count):
    """To intervals, and then again for each seed with the compiled program. Call it in a new process."""
    numpyro.set_host_device_count(chain_count)
    model = build_model(**data)

    def sample_chain(key):
        mcmc = MCMC(NUTS(model), num_warmup=warmup, num_samples=draw_count, progress_bar=False)
        mcmc.run(key)
        return mcmc.get_samples()["eta"]

    # On an accelerator, one program runs all chains, like NumPyro's chain_method="vectorized".
    program = jax.pmap(sample_chain) if jax.default_backend() == "cpu" else jax.jit(jax.vmap(sample_chain))

    def sample_chains(seed):
        return np.asarray(program(jax.random.split(jax.random.key(seed), chain_count)))

    np.quantile(sample_chains(0), [0.05, 0.95], axis=(0, 1))
    first = {"end_time": time.time(), "peak MB": get_peak_memory()}
    return first, [time_call(sample_chains, 1 + seed) for seed in range(seed_count)]
