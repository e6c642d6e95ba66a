"""Error after one batch of suggested labels, against the same number of random ones, from a few labels a task.

BAYES_M2TV_DATA=path/to/data python examples/benchmarks/suggestions.py [--settings webkb@4 spam-a@4] [--splits 5]
"""

from dataclasses import replace

import numpy as np
import pandas as pd
from benchmarking import Table, add_chain_options, describe_chains, fit_quietly, get_fit_options, make_parser
from scipy.stats import gmean
from trials import make_trial

SETTINGS = ["news-p1@4", "news-p2@4", "news-p3@4", "webkb@4", "spam-a@4", "spam-b@4"]


def compare_batches(trial, batch_size, rng):
    """Each batch's error, on the rows that neither labelled."""

    def fit_model(labelled):
        return fit_quietly(trial.build_model(), **replace(trial, labelled=labelled).get_fit_arguments())

    rows, start = trial.select_rows(trial.fitted), trial.labelled
    batches = {
        "suggested": fit_model(start).suggest_labels(n=batch_size, **rows)["position"],
        "random": rng.choice(np.flatnonzero(~start), batch_size, replace=False),
    }
    labelled = {name: start | np.isin(np.arange(len(start)), batch) for name, batch in batches.items()}
    held_out = ~(labelled["suggested"] | labelled["random"])
    return {name: (fit_model(mask).predict(**rows) != trial.case.y)[held_out].mean() for name, mask in labelled.items()}


def main():
    parser = make_parser(__doc__)
    parser.add_argument("--settings", nargs="+", default=SETTINGS, help="a data set @ its first labels for each task")
    parser.add_argument("--splits", type=int, default=5, help="random choices of the first labels")
    parser.add_argument("--batch", type=int, default=20, help="labels to add, over all tasks")
    add_chain_options(parser)
    options = parser.parse_args()
    columns = {"setting": "", "suggested": ".4f", "random": ".4f", "ratio": ".2f"}
    table, ratios = Table(f"Mean error over {options.splits} splits. {describe_chains(options)}", columns), []
    for setting in options.settings:
        errors = pd.DataFrame(
            compare_batches(
                make_trial(setting, seed, **get_fit_options(options)), options.batch, np.random.default_rng(seed)
            )
            for seed in range(options.splits)
        ).mean()
        ratios.append(errors["suggested"] / errors["random"])
        table.add_row({"setting": setting, **errors, "ratio": ratios[-1]})
    table.add_row({"setting": "geometric mean", "ratio": gmean(ratios)})


if __name__ == "__main__":
    main()
