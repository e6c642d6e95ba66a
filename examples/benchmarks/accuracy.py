"""Held-out accuracy and calibration on real data, as means over splits, with or without parts of the model.

    BAYES_M2TV_DATA=path/to/data python examples/benchmarks/accuracy.py [--settings heart@50] [--ablations]

news-p1@10 has 10 labels in each task, and school@0.75 has labels on 75% of the rows. The other rows are given without
labels, and scored. Intervals hold 90%. `change` is an ablation's paired difference from the default model, in log-loss
or RMSE/sd, with its standard error over splits.
"""

from dataclasses import replace

import pandas as pd
from benchmarking import Table, add_chain_options, describe_chains, get_fit_options, make_parser
from trials import make_trial, score_model

TEXT_SETTINGS = ["news-p1@10", "news-p2@10", "news-p3@10", "webkb@4", "webkb@20", "spam-a@10", "spam-b@10"]
SETTINGS = [*TEXT_SETTINGS, "heart@10", "heart@50", "landmine@20", "school@5", "visits@100", "star@0.4"]
ABLATIONS = {
    "independent-tasks": {"task_prior": "independent"},
    "exchangeable-tasks": {"task_prior": "exchangeable"},
    "independent-views": {"view_prior": "independent"},
    "linear": {"smooth": False},
    "variational": {"inference": "variational"},
    "no-unlabelled-rows": {},
}
COLUMNS = {"setting": "", "variant": ""}
COLUMNS |= dict.fromkeys(["error", "log-loss", "confidence", "RMSE/sd", "coverage", "width"], ".3f")
COLUMNS |= {"change": "", "converged": ".0%", "seconds": ".1f"}


def score_splits(setting, variant, options):
    changes, scores = ABLATIONS.get(variant, {}), []
    for seed in range(options.splits):
        trial = make_trial(setting, seed, **get_fit_options(options, changes.get("inference", "auto")) | changes)
        scores.append(score_model(replace(trial, fitted=trial.labelled) if variant == "no-unlabelled-rows" else trial))
    return pd.DataFrame(scores)


def main():
    parser = make_parser(__doc__)
    parser.add_argument("--settings", nargs="+", default=SETTINGS, help="a data set @ its labels")
    parser.add_argument("--splits", type=int, default=5, help="random choices of the labelled rows")
    parser.add_argument("--ablations", nargs="*", choices=ABLATIONS, help="all of them, unless some are named")
    add_chain_options(parser)
    options = parser.parse_args()
    title = f"Means over {options.splits} splits; a shape's first fit also compiles. {describe_chains(options)}"
    table = Table(title, COLUMNS)
    for setting in options.settings:
        default = score_splits(setting, "default", options)
        table.add_row({"setting": setting, "variant": "default", **default.mean()})
        metric = "log-loss" if "log-loss" in default else "RMSE/sd"
        for variant in () if options.ablations is None else options.ablations or ABLATIONS:
            scores = score_splits(setting, variant, options)
            difference = scores[metric] - default[metric]
            change = f"{difference.mean():+.3f} ± {difference.sem():.3f}"
            table.add_row({"setting": setting, "variant": variant, "change": change, **scores.mean()})


if __name__ == "__main__":
    main()
