"""How time and memory grow with the input, on simulated data. Each size runs in a process of its own.

    python examples/benchmarks/scaling.py [--sizes numbers:100000:100 numbers:1000000:100] [--calls]

A size is kind:rows:tasks, and the kinds are numbers, counts and words. "first fit" compiles, and "fit" does not.
"intervals" predicts up to 5,000 of the rows. "growth" is fit and intervals over those of the kind's first size.
"""

import tempfile
from functools import partial
from pathlib import Path

import simulated
from benchmarking import (
    Table,
    add_chain_options,
    call_in_subprocess,
    describe_chains,
    fit_quietly,
    get_fit_options,
    get_peak_memory,
    make_parser,
    time_call,
)

import bayes_m2tv
lazy from bayes_m2tv.report import write_report

SIZES = ["numbers:100000:100", "numbers:1000000:100", "numbers:100000:1000"]
SIZES += ["counts:100000:10", "counts:1000000:10", "words:5000:15", "words:50000:15"]
METHODS = (
    "summary",
    "diagnostics",
    "check_fit",
    "estimate_effects",
    "estimate_means",
    "decompose_variance",
    "to_arviz",
)
_PREDICTED_COUNT = 5000


def measure_size(size, options):
    kind, row_count, task_count = size.split(":")
    model, X, y, task = getattr(simulated, f"simulate_{kind}")(int(row_count), int(task_count))
    model.set_params(random_state=0, **get_fit_options(options))
    row = {name: time_call(fit_quietly, model, X, y, task=task)[1] for name in ("first fit", "fit")}
    row["intervals"] = time_call(model.predict_interval, X[:_PREDICTED_COUNT], task=task[:_PREDICTED_COUNT])[1]
    row |= {"engine": model.inference_, "converged": "yes" if model.converged_ else "no", "peak MB": get_peak_memory()}
    if options.calls:
        with tempfile.TemporaryDirectory() as directory:
            calls, path = {name: getattr(model, name) for name in METHODS}, Path(directory, "model.m2tv")
            calls |= {"report": partial(write_report, model, path.with_suffix(".html"))}
            calls |= {"save": partial(model.save, path), "load": partial(bayes_m2tv.load, path)}
            row |= {name: time_call(call)[1] for name, call in calls.items()}
    return row


def main():
    parser = make_parser(__doc__)
    parser.add_argument("--sizes", nargs="+", default=SIZES, help="kind:rows:tasks")
    parser.add_argument("--calls", action="store_true", help="also time the methods of the fitted model")
    add_chain_options(parser)
    options = parser.parse_args()
    columns = {"size": "", "engine": "", "converged": ""} | dict.fromkeys(["first fit", "fit", "intervals"], ".1f")
    columns |= {"growth": ".1f", "peak MB": ".0f"}
    columns |= dict.fromkeys([*METHODS, "report", "save", "load"] if options.calls else [], ".2f")
    table, first_seconds = Table(f"Seconds. {describe_chains(options)}", columns), {}
    for size in options.sizes:
        row = call_in_subprocess(measure_size, size, options)
        seconds = row["fit"] + row["intervals"]
        table.add_row({"size": size, "growth": seconds / first_seconds.setdefault(size.split(":")[0], seconds)} | row)


if __name__ == "__main__":
    main()
