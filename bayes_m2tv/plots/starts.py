"""The learning curves that `compare_starts` measures."""

from scipy.special import stdtrit
lazy from matplotlib.axes import Axes
lazy from matplotlib.ticker import LogLocator

from bayes_m2tv.estimators.options import check_choice
from bayes_m2tv.plots.canvas import BLUE, ORANGE, add_legend, create_axes, set_title
lazy from bayes_m2tv.evaluation.starts import StartComparison

_COLOURS = {"prior": BLUE, "item2": ORANGE}
_LINE_STYLES = {"gibbs": "-", "variational": "--"}
_BAND_LEVEL = 0.95


def plot_starts(comparison: StartComparison, ax: Axes | None = None, *, metric: str = "log_loss") -> Axes:
    """Held-out "log_loss" or "score" against sweeps or steps: the mean over seeds, with its 95% Student interval."""
    check_choice("metric", metric, ("log_loss", "score"))
    ax, seed_count = create_axes(ax), comparison.curve["seed"].nunique()
    for (engine, start), fits in comparison.curve.groupby(["engine", "start"], sort=False):
        lengths, colour = fits.groupby("length"), _COLOURS[start]
        iterations, mean = lengths["iterations"].mean(), lengths[metric].mean()
        margin = stdtrit(seed_count - 1, (1 + _BAND_LEVEL) / 2) * lengths[metric].sem()
        ax.plot(iterations, mean, f"o{_LINE_STYLES[engine]}", color=colour, label=f"{engine}, from {start}")
        ax.fill_between(iterations, mean - margin, mean + margin, color=colour, alpha=0.15, linewidth=0)
    ax.set(xscale="log", xlabel="sweeps or steps", ylabel="accuracy" if metric == "score" else "log-loss")
    ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_minor_formatter("")
    note = f"bands: {_BAND_LEVEL:.0%} Monte Carlo error over {seed_count} seeds"
    set_title(ax, f"Held-out rows, from each start\n{note if seed_count > 1 else 'one seed, so no error bands'}")
    add_legend(ax, "best")
    return ax
