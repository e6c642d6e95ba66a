"""What the benchmarks share: options, Markdown tables and new processes. It is quick to import, since that is timed."""

import argparse
import os
import pickle
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from importlib import import_module
from pathlib import Path

_PROBE_COUNT = 100


def make_parser(description):
    class Formatter(argparse.ArgumentDefaultsHelpFormatter, argparse.RawDescriptionHelpFormatter):
        pass

    return argparse.ArgumentParser(description=description, formatter_class=Formatter)


def add_chain_options(parser, chains=4, draws=None, warmup=None):
    parser.add_argument("--chains", type=int, default=chains, help="chains in each fit")
    parser.add_argument("--draws", type=int, default=draws, help="for each chain; None samples until converged")
    parser.add_argument("--warmup", type=int, default=warmup, help="sweeps before the first draw")
    parser.add_argument("--steps", type=int, help="the most variational steps; None runs until the ELBO levels off")


def get_fit_options(options, inference="auto"):
    """An estimator's parameters, from those of `add_chain_options`."""
    warmup = options.steps if inference == "variational" else options.warmup
    return {"inference": inference, "chains": options.chains, "draws": options.draws, "warmup": warmup}


def describe_chains(options):
    draws = f"{options.draws} draws each (short: convergence is not awaited)" if options.draws else "until converged"
    warmup = "" if options.warmup is None else f", {options.warmup} warm-up sweeps"
    steps = "" if options.steps is None else f" At most {options.steps} variational steps."
    return f"{options.chains} chains, {draws}{warmup}.{steps}"


def fit_quietly(model, X, y, **arguments):
    """Fit without a progress bar or a warning about convergence, which the tables report. Ctrl-C ends the run."""
    from sklearn.exceptions import ConvergenceWarning

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        model.set_params(progress=False).fit(X, y, **arguments)
    if model.interrupted_:
        raise KeyboardInterrupt
    return model


def time_call(function, *arguments, **options):
    """The result and the wall seconds."""
    start_time = time.perf_counter()
    return function(*arguments, **options), time.perf_counter() - start_time


def summarize_runs(runs):
    """Medians over runs, each of draws as (chain, draw, row) and seconds. ESS and R-hat are the worst of 100 rows."""
    import numpy as np
    from arviz_stats import ess, rhat

    figures, axes = [], {"chain_axis": 0, "draw_axis": 1}
    for draws, seconds in runs:
        size, r_hat = (
            np.nanmin(ess(draws[..., :_PROBE_COUNT], **axes)),
            np.nanmax(rhat(draws[..., :_PROBE_COUNT], **axes)),
        )
        figures.append([seconds, size, r_hat, size / seconds])
    return dict(zip(["fit, s", "ESS", "R-hat", "ESS/s"], np.median(figures, 0), strict=True)) if runs else {}


class Table:
    """A Markdown table that prints each row as it comes. `columns` maps each heading to a format such as ".3f"."""

    def __init__(self, title, columns):
        self.columns, self.lines = columns, []
        print(f"\n{title}\n")
        self._print_row(columns)
        self._print_row("---" for _ in columns)

    def add_row(self, row):
        """A column that the row lacks stays empty."""
        self._print_row(format(row[name], form) if name in row else "" for name, form in self.columns.items())

    def save(self, path):
        path.write_text("\n".join([*self.lines, ""]), encoding="utf-8")

    def _print_row(self, cells):
        self.lines.append(f"| {' | '.join(cells)} |")
        print(self.lines[-1], flush=True)


def get_peak_memory():
    """This process's peak resident size, in MB."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def call_in_subprocess(function, *arguments, executable=sys.executable, **environment):
    """Call a function of a script in this directory in a new interpreter, with these environment variables added."""
    with tempfile.TemporaryDirectory() as directory:
        result = Path(directory, "result")
        command = [executable, __file__, Path(function.__code__.co_filename).stem, function.__name__, result]
        subprocess.run(command, input=pickle.dumps(arguments), env=os.environ | environment, check=True)
        return pickle.loads(result.read_bytes())


def _run_function(module, function, result):
    arguments = pickle.load(sys.stdin.buffer)
    Path(result).write_bytes(pickle.dumps(getattr(import_module(module), function)(*arguments)))


if __name__ == "__main__":
    _run_function(*sys.argv[1:])
