"""The model of nuts_peer.py as a Bambi formula, with Bambi's default priors, sampled by nutpie.

It runs in an environment of its own, whose Python can be older, and imports nothing from bayes_m2tv.
"""

import time

import numpy as np
import pandas as pd
from benchmarking import get_peak_memory

_FAMILIES = {"binary": "bernoulli", "count": "negativebinomial", "number": "gaussian"}


def run_bambi(features, data, chain_count, warmup, draw_count):
    """To intervals. `features` has no column of ones. Call it in a new process."""
    import bambi

    columns = [f"x{index}" for index in np.flatnonzero(features.std(0))]
    table = pd.DataFrame(features).add_prefix("x").assign(y=data["y"])
    table = table.assign(
        **{name: pd.Categorical(codes) for name, codes in ({"task": data["task"]} | data["groups"]).items()}
    )
    slopes = " + ".join(columns)
    formula = " + ".join([f"y ~ {slopes} + (1 + {slopes} | task)", *(f"(1 | {name})" for name in data["groups"])])
    model = bambi.Model(formula, table.dropna(subset="y"), family=_FAMILIES[data["kind"]])
    draws = model.fit(
        draw_count, warmup, inference_method="nutpie", chains=chain_count, random_seed=0, progressbar=False
    )
    predictions = model.predict(
        draws, data=table.iloc[data["new_rows"]].drop(columns="y"), inplace=False, sample_new_groups=True
    )
    predictions["posterior"][model.family.likelihood.parent].quantile([0.05, 0.95], ("chain", "draw"))
    return {"end_time": time.time(), "peak MB": get_peak_memory()}, []
