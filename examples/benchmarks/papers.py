"""The experiments of He and Lawrence (ICML 2011) and Yang and He (KDD 2014): error against labels for each task.

    BAYES_M2TV_DATA=path/to/data python examples/benchmarks/papers.py [--quick] [--output papers]

It writes errors.md and errors.png for the methods, and b.md and b.png for IteM²'s coupling of tasks, b.
"""

import math
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from benchmarking import Table, add_chain_options, describe_chains, get_fit_options, make_parser
from datasets import NEWS_TASKS
from joblib import Parallel, delayed
from matplotlib.figure import Figure
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from trials import make_trial, score_item2, score_model

CASES = (*NEWS_TASKS, "webkb", "spam-a", "spam-b")
METHODS = {
    "gibbs": ["Gibbs"],
    "variational": ["variational"],
    "item2": ["IteM²"],
    "baselines": ["pooled", "per task"],
}
_BASELINE_PENALTY = 0.1
QUICK = {"cases": ["news-p1"], "sizes": [4, 8], "repeats": 2, "draws": 30, "warmup": 30, "steps": 50, "b": [0, 1, 100]}


def measure_methods(setting, seed, options):
    errors = []
    for method in options.methods:
        # The settings run side by side, so each fit keeps to one core.
        trial = make_trial(setting, seed, **get_fit_options(options, method), n_jobs=1)
        if method == "baselines":
            errors += measure_baselines(trial)
        else:
            errors.append((score_item2(trial) if method == "item2" else score_model(trial))["error"])
    return errors


def measure_baselines(trial):
    """Logistic regressions on all views: one for all tasks, and one for each."""
    case, errors = trial.case, []
    X = sparse.hstack(list(case.views.values()), format="csr")
    for masks in ([np.ones_like(trial.labelled)], [case.task == name for name in np.unique(case.task)]):
        mistake_count = 0
        for mask in masks:
            train, test = mask & trial.labelled, mask & ~trial.labelled
            model = LogisticRegression(alpha=_BASELINE_PENALTY).fit(X[train], case.y[train])
            mistake_count += np.count_nonzero(model.predict(X[test]) != case.y[test])
        errors.append(mistake_count / np.count_nonzero(~trial.labelled))
    return errors


def measure_couplings(setting, seed, options):
    trial = make_trial(setting, seed)
    return [score_item2(trial, b)["error"] for b in options.b]


def run_repeats(measure, case, size, columns, options):
    """A row for each repeat. They share a process, and so one compiled program."""
    errors = [measure(f"{case}@{size}", seed, options) for seed in range(options.repeats)]
    return pd.DataFrame(errors, pd.MultiIndex.from_tuples([(case, size)] * options.repeats), columns)


def run_experiment(name, title, measure, cases, columns, options):
    """Print the table row by row, and keep its file and the plot up to date."""
    table, results = Table(title, dict.fromkeys(["data", "labels a task", *columns], "")), []
    jobs = (delayed(run_repeats)(measure, *setting, columns, options) for setting in product(cases, options.sizes))
    for errors in Parallel(options.jobs, return_as="generator", batch_size=1)(jobs):
        results.append(errors)
        spreads = {column: f"{values.mean():.3f} ± {values.std():.3f}" for column, values in errors.items()}
        table.add_row(dict(zip(("data", "labels a task"), errors.index[0], strict=True)) | spreads)
        table.save(options.output / f"{name}.md")
    plot_errors(pd.concat(results), options.output / f"{name}.png")


def plot_errors(results, path):
    cases = results.index.unique(0)
    width, height = min(len(cases), 3), math.ceil(len(cases) / 3)
    figure = Figure((3.2 * width + 1.4, 2.6 * height + 0.4), layout="constrained")
    for number, case in enumerate(cases, 1):
        ax, sizes = figure.add_subplot(height, width, number), results.xs(case).groupby(level=0)
        for column, mean in sizes.mean().items():
            ax.errorbar(mean.index, mean, sizes[column].std(), marker="o", markersize=3, capsize=2, label=column)
        ax.set(title=case, xticks=list(sizes.groups), ylim=(0, None))
    figure.legend(*ax.get_legend_handles_labels(), loc="outside right upper", fontsize="small")
    figure.supxlabel("labels in each task", fontsize="medium")
    figure.supylabel("error, mean ± sd", fontsize="medium")
    figure.savefig(path, dpi=100)


def main():
    parser = make_parser(__doc__)
    parser.add_argument("--quick", action="store_true", help="change the defaults to one data set and tiny fits")
    parser.add_argument("--cases", nargs="*", choices=CASES, default=CASES, help="none skips the methods")
    parser.add_argument("--sizes", type=int, nargs="+", default=(4, 8, 16), help="labels for each task")
    parser.add_argument("--repeats", type=int, default=3, help="splits, at least 2")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS), help="methods to compare")
    parser.add_argument("--b", type=float, nargs="+", default=(0, 0.01, 0.1, 1, 10, 100), help="IteM²'s b")
    parser.add_argument("--b-cases", nargs="*", choices=CASES, default=["news-p1"], help="none skips the study of b")
    parser.add_argument("--jobs", type=int, default=-1, help="processes; -1 uses every core")
    parser.add_argument("--output", type=Path, default=Path("papers"), help="the directory for tables and plots")
    add_chain_options(parser, chains=2, draws=200)
    if parser.parse_args().quick:
        parser.set_defaults(**QUICK)
    options = parser.parse_args()
    if options.repeats < 2:
        parser.error("a standard deviation needs at least 2 repeats")
    options.output.mkdir(parents=True, exist_ok=True)
    title = f"Error on the unlabelled rows, as mean ± sd over {options.repeats} splits."
    if options.cases:
        columns = [column for method in options.methods for column in METHODS[method]]
        run_experiment(
            "errors", f"{title} {describe_chains(options)}", measure_methods, options.cases, columns, options
        )
    if options.b_cases:
        run_experiment(
            "b", f"IteM². {title}", measure_couplings, options.b_cases, [f"b = {b:g}" for b in options.b], options
        )


if __name__ == "__main__":
    main()
