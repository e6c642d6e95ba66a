"""Cold start and effective draws a second, beside a hand-written NumPyro NUTS model in the same run.

    BAYES_M2TV_DATA=path/to/data python examples/benchmarks/speed.py [--settings heart@50 visits@50] [--seeds 3]

"first" and "again" are the wall time from a new process to 90% intervals for 500 rows, with an empty compile cache and
then a full one. ESS is the smallest bulk ESS of the predictions of 100 unlabelled rows. ESS/s counts a whole fit except
compiling, as the median over seeds. Both sides use every core. Above 1, a ratio means that bayes_m2tv is ahead.
"""

import os
import tempfile
import time

import numpy as np
from benchmarking import Table, call_in_subprocess, fit_quietly, get_peak_memory, make_parser, summarize_runs, time_call

# These are lazy so that the timed processes do not import them.
lazy from bambi_peer import run_bambi
lazy from nuts_peer import build_features, run_nuts
lazy from trials import make_trial

SETTINGS = ["heart@50", "news-p1@10", "landmine@0.5", "school@5", "visits@50", "star@0.1"]
COLUMNS = {"setting": "", "sampler": "", "first, s": ".1f", "again, s": ".1f", "fit, s": ".2f", "ESS": ".0f"}
COLUMNS |= {"R-hat": ".3f", "ESS/s": ".1f", "converged": "", "peak MB": ".0f", "ratios: first / again / ESS/s": ""}
_PREDICTED_COUNT = 500


def run_m2tv(model, training, new_rows, seed_count):
    """To intervals, and then again for each seed with the compiled programs. Call it in a new process."""
    fit_quietly(model, **training).predict_interval(**new_rows, of="mean")
    first = {"end_time": time.time(), "peak MB": get_peak_memory(), "converged": "yes" if model.converged_ else "no"}
    runs = []
    for seed in range(seed_count):
        seconds = time_call(fit_quietly, model.set_params(random_state=1 + seed), **training)[1]
        runs.append((model.predict_draws(**new_rows, of="mean").to_numpy(), seconds))
    return first, runs


def measure_process(function, *arguments, **environment):
    """The seconds from a process's start to its first intervals, and the medians over its later runs."""
    start_time = time.time()
    first, runs = call_in_subprocess(function, *arguments, **environment)
    return first["end_time"] - start_time, first | summarize_runs(runs)


def measure_cold_start(first_call, second_call, **options):
    """Two processes that share a compile cache, which is empty for the first. A call is a function and arguments."""
    with tempfile.TemporaryDirectory() as directory:
        options |= {"XDG_CACHE_HOME": directory, "NUMBA_CACHE_DIR": directory}
        options |= {"PYTENSOR_FLAGS": f"base_compiledir={directory}"}
        (first, _), (again, row) = (measure_process(*call, **options) for call in (first_call, second_call))
    return row | {"first, s": first, "again, s": again}


def compare_setting(setting, options, table):
    trial = make_trial(setting, 0, chains=options.chains, draws=options.draws)
    case, training = trial.case, trial.get_fit_arguments()
    new_rows = np.random.default_rng(0).permutation(np.flatnonzero(~trial.labelled))[:_PREDICTED_COUNT]
    data = {name: getattr(case, name) for name in ("views", "task", "groups", "kind")}
    data |= {"y": training["y"], "new_rows": new_rows}
    lengths = (options.chains, options.nuts_warmup, options.nuts_draws)
    nuts_seconds, nuts = measure_process(run_nuts, data, *lengths, options.seeds)
    table.add_row({"setting": setting, "sampler": "NUTS", "first, s": nuts_seconds} | nuts)
    if options.bambi_python:
        # Bambi's features are built here, and not timed.
        call = (run_bambi, build_features(data["views"])[:, 1:], data | {"views": None}, *lengths)
        row = measure_cold_start(call, call, executable=options.bambi_python)
        table.add_row({"setting": setting, "sampler": "Bambi"} | row)
    call = (run_m2tv, trial.build_model(), training, trial.select_rows(new_rows))
    row = measure_cold_start((*call, 0), (*call, options.seeds))
    ratios = [nuts_seconds / row["first, s"], nuts_seconds / row["again, s"]]
    ratios += [row["ESS/s"] / nuts["ESS/s"]] if options.seeds else []
    row["ratios: first / again / ESS/s"] = " / ".join(f"{ratio:.1f}" for ratio in ratios)
    table.add_row({"setting": setting, "sampler": "bayes_m2tv"} | row)


def main():
    parser = make_parser(__doc__)
    parser.add_argument("--settings", nargs="+", default=SETTINGS, help="a data set @ its labels")
    parser.add_argument("--seeds", type=int, default=3, help="runs for ESS/s; 0 measures only the cold start")
    parser.add_argument("--chains", type=int, default=4, help="on both sides")
    parser.add_argument("--draws", type=int, help="bayes_m2tv's, for each chain; None samples until converged")
    parser.add_argument("--nuts-warmup", type=int, default=500, help="under 150 leaves NUTS poorly tuned")
    parser.add_argument("--nuts-draws", type=int, default=500, help="for each chain")
    parser.add_argument("--bambi-python", help="a Python that has Bambi and nutpie, to time their cold start too")
    options = parser.parse_args()
    lengths = f"NUTS has {options.nuts_warmup} warm-up iterations and {options.nuts_draws} draws a chain."
    table = Table(f"{options.chains} chains on {os.process_cpu_count()} cores. {lengths}", COLUMNS)
    for setting in options.settings:
        compare_setting(setting, options, table)


if __name__ == "__main__":
    main()
