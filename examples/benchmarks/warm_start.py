"""Starting from IteM² against starting from the prior, for both engines: a table, and a plot of the learning curves.

BAYES_M2TV_DATA=path/to/data python examples/benchmarks/warm_start.py [--settings news-p1@10 heart@50] [--seeds 5]
"""

from pathlib import Path

from benchmarking import Table, add_chain_options, describe_chains, get_fit_options, make_parser
from matplotlib.figure import Figure
from trials import make_trial

from bayes_m2tv import M2TVClassifier, compare_starts, plot_starts

ENGINES = ("gibbs", "variational")
FORMATS = {"iterations": ".0f", "converged": ".0%", "r_hat": ".3f", "ess": ".0f", "score": ".3f"}
FORMATS |= {"log_loss": ".4f", "log_loss_se": ".4f", "seconds_to_converge": ".2f", "seconds_to_converge_se": ".2f"}


def compare_setting(setting, engine, options):
    trial, model = make_trial(setting, 0), M2TVClassifier(progress=False, **get_fit_options(options, engine))
    lengths = {"sweeps": options.curve_sweeps, "steps": options.curve_steps}
    data = trial.select_rows(trial.fitted) | {"y": trial.case.y, "held_out": ~trial.labelled}
    return compare_starts(model, **data, seeds=options.seeds, engines=[engine], **lengths)


def main():
    parser = make_parser(__doc__)
    parser.add_argument("--settings", nargs="+", default=["news-p1@10"], help="a data set @ labels for each task")
    parser.add_argument("--seeds", type=int, default=5, help="fits for each engine and start")
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=ENGINES, help="engines to run")
    parser.add_argument("--curve-sweeps", type=int, nargs="+", default=(0, 10, 60), help="Gibbs's short fits")
    parser.add_argument("--curve-steps", type=int, nargs="+", default=(25, 50, 150), help="variational short fits")
    parser.add_argument("--output", type=Path, default=Path("."), help="the directory for warm-start.md and .png")
    add_chain_options(parser)
    options = parser.parse_args()
    options.output.mkdir(parents=True, exist_ok=True)
    title = f"Means over {options.seeds} seeds; seconds include IteM² and not compiling. {describe_chains(options)}"
    table = Table(title, {"setting": "", "engine": "", "start": ""} | FORMATS)
    figure = Figure((5 * len(options.settings), 3.8), layout="constrained")
    for setting, ax in zip(options.settings, figure.subplots(1, len(options.settings), squeeze=False)[0], strict=True):
        for engine in options.engines:
            comparison = compare_setting(setting, engine, options)
            for row in comparison.summary.reset_index().to_dict("records"):
                table.add_row(row | {"setting": setting})
            plot_starts(comparison, ax)
        ax.set_title(f"{setting}\n{ax.get_title().splitlines()[-1]}", fontsize="medium")
    table.save(options.output / "warm-start.md")
    figure.savefig(options.output / "warm-start.png", dpi=100)


if __name__ == "__main__":
    main()
