"""Checks of the predictive distribution. Without X the rows are the labelled ones, and the title says so."""

from typing import Annotated, Any

import numpy as np
lazy from matplotlib.axes import Axes
lazy from matplotlib.ticker import MaxNLocator
lazy from scipy.stats import CensoredData, ecdf

from bayes_m2tv.estimators.bayesian import M2TVEstimator
from bayes_m2tv.estimators.options import check_level
from bayes_m2tv.evaluation.forecasts import draw_repeated_replicates
from bayes_m2tv.plots import canvas
from bayes_m2tv.plots.canvas import BLUE, GREY, ORANGE, PLAIN_TEXT
from bayes_m2tv.plots.predictions import define_events
from bayes_m2tv.plots.rows import Rows, read_plot_rows, replace_dataset, select_rows
from bayes_m2tv.plots.tables import get_outcome_label
from bayes_m2tv.posterior.predictions import compute_predictions, map_batches

_MAX_PROBABILITY_BINS, _ROWS_PER_BIN = 10, 20
_MAX_REPLICATES, _MAX_OUTCOME_BINS, _SURVIVAL_TIME_COUNT = 400, 24, 20
_TAIL_SHARE = 0.01
_MAX_UNROTATED_CHARACTERS = 40


def plot_calibration(
    model: M2TVEstimator, X: Any = None, y: Any = None, ax: Axes | None = None, *, task: Any = None, subject: Any = None
) -> Axes:
    """Observed frequency against predicted probability; a calibrated model follows the diagonal."""
    rows, classes = _read_labelled_rows(model, X, y, task, subject), model.schema_.classes
    ax, outcomes = canvas.create_axes(ax), rows.outcomes
    if classes:
        mean = compute_predictions(rows.predictor, None, "mean", model.n_jobs).point
        probability, occurred, quantity = define_events(mean, outcomes.y, classes)
        bin_count = np.clip(len(probability) // _ROWS_PER_BIN, 1, _MAX_PROBABILITY_BINS)
        bins = np.array_split(np.argsort(probability), bin_count)
        predicted, observed = (
            np.array([np.average(values[part], weights=outcomes.weight[part]) for part in bins])
            for values in (probability, occurred)
        )
        axis_labels = quantity, "observed frequency"
    else:
        # The probability integral transform is randomised over ties, and over the times beyond a censored one.
        replicates, y = _draw_outcomes(rows, model.n_jobs), outcomes.y[:, None]
        below, at_most = np.mean(replicates < y, 1), np.where(outcomes.event > 0, np.mean(replicates <= y, 1), 1)
        rank, predicted = np.random.default_rng(0).uniform(below, at_most), np.arange(1, 20) / 20
        observed = (np.abs(2 * rank[:, None] - 1) <= predicted).mean(0)
        axis_labels = "level of the interval", "share of outcomes inside it"
    ax.plot([0, 1], [0, 1], "--", color=GREY, linewidth=1, label="calibrated")
    ax.plot(predicted, observed, "o-", color=BLUE, markersize=4, label=f"this model, on {len(outcomes.y):,} rows")
    ax.set_xlabel(axis_labels[0], **PLAIN_TEXT)
    ax.set_ylabel(axis_labels[1])
    canvas.add_legend(ax, "upper left")
    canvas.set_title(ax, f"Calibration{rows.note}")
    return ax


def plot_predictive_check(
    model: M2TVEstimator,
    X: Any = None,
    y: Any = None,
    ax: Axes | None = None,
    *,
    level: float = 0.9,
    task: Any = None,
    subject: Any = None,
) -> Axes:
    """The outcomes' histogram, or their Kaplan-Meier curve, beside those of data sets simulated from the posterior.

    Bins come from the simulations, and the outer ones are open. Several outcomes are standardised and pooled.
    """
    level, rows, schema = check_level(level), _read_labelled_rows(model, X, y, task, subject), model.schema_
    ax, outcomes, replicates = canvas.create_axes(ax), rows.outcomes, _draw_outcomes(rows, model.n_jobs)
    values, quantity = np.column_stack([outcomes.y, replicates]), get_outcome_label(schema)
    is_discrete, tails = rows.predictor.model.likelihood.is_discrete, np.array([1 - level, 1 + level]) / 2
    if schema.several_outcomes and not schema.classes and not is_discrete:
        for own in (outcomes.task == code for code in np.unique(outcomes.task)):
            values[own] = (values[own] - replicates[own].mean()) / replicates[own].std()
        quantity = "standardised outcome"
    band_label = f"simulated, {100 * level:g}% interval"
    if model.family_ == "survival":
        times = np.linspace(0, np.quantile(outcomes.y, 1 - 5 * _TAIL_SHARE), _SURVIVAL_TIME_COUNT)
        observed = ecdf(CensoredData.right_censored(outcomes.y, outcomes.event == 0)).sf.evaluate(times)
        band = np.quantile([np.mean(replicates > time, 0) for time in times], tails, 1)
        ax.fill_between(times, *band, color=BLUE, alpha=0.3, linewidth=0, label=band_label)
        ax.plot(times, observed, "o", color=ORANGE, markersize=4, label="observed (Kaplan-Meier)")
        ax.set_ylabel("share with no event")
    else:
        # Bins that hold unequal numbers of integers would make an integer outcome's histogram jagged.
        is_integer = bool((values[:, 0] % 1 == 0).all())
        edges = np.arange(len(schema.classes) + 1) - 0.5 if schema.classes else _choose_edges(values[:, 1:], is_integer)
        weight = rows.predictor.model.likelihood.get_frequencies(outcomes.weight)
        bins = np.digitize(values, edges[1:-1])
        shares = np.array([weight @ (bins == index) for index in range(len(edges) - 1)]) / weight.sum()
        (lower, upper), centres = np.quantile(shares[:, 1:], tails, 1), (edges[:-1] + edges[1:]) / 2
        ax.bar(centres, upper - lower, 0.85 * np.diff(edges), lower, color=BLUE, alpha=0.3, label=band_label)
        ax.plot(centres, shares[:, 0], "o", color=ORANGE, markersize=4, label="observed", clip_on=False)
        ax.set_ylabel("share of rows")
    if schema.classes:
        ticks = canvas.select_spaced_indices(len(schema.classes), _MAX_OUTCOME_BINS)
        names = [canvas.shorten_name(schema.classes[tick]) for tick in ticks]
        is_rotated = len(names) * max(map(len, names)) > _MAX_UNROTATED_CHARACTERS
        ax.set_xticks(ticks, names, rotation=30 * is_rotated, ha="right" if is_rotated else "center", **PLAIN_TEXT)
    else:
        ax.xaxis.set_major_locator(MaxNLocator(6, integer=is_discrete))
        ax.xaxis.set_major_formatter(canvas.format_tick)
    ax.set_ylim(bottom=0)
    ax.yaxis.set_major_formatter(lambda share, _: f"{100 * share:.3g}%")
    ax.set_xlabel(quantity, **PLAIN_TEXT)
    canvas.add_legend(ax, "best")
    canvas.set_title(ax, f"Predictive check{rows.note}")
    return ax


def _read_labelled_rows(model: M2TVEstimator, X: Any, y: Any, task: Any, subject: Any) -> Rows:
    predictor, outcomes, note = read_plot_rows(model, X, y, task, subject)
    if not len(known := np.flatnonzero(~np.isnan(outcomes.y))):
        raise ValueError("This plot needs y, with at least one known outcome.")
    return Rows(replace_dataset(predictor, select_rows(predictor.dataset, known)), outcomes.take(known), note)


def _draw_outcomes(rows: Rows, n_jobs: int | None) -> Annotated[np.ndarray, "rows replicates"]:
    """Each column is one simulated data set."""

    def draw_batch(batch: np.ndarray) -> tuple[np.ndarray]:
        likelihood, latent = rows.predictor.model.likelihood, rows.predictor.compute_latent(batch)
        draws = draw_repeated_replicates(
            likelihood, latent, rows.outcomes.weight[batch], np.random.default_rng(batch[0])
        )
        return (draws[:, canvas.select_spaced_indices(draws.shape[1], _MAX_REPLICATES)],)

    return map_batches(rows.predictor, draw_batch, n_jobs)[0]


def _choose_edges(replicates: np.ndarray, is_integer: bool) -> np.ndarray:
    lowest, highest = np.quantile(replicates, [_TAIL_SHARE, 1 - _TAIL_SHARE])
    if is_integer:
        step = np.ceil((highest - lowest + 2) / _MAX_OUTCOME_BINS)
        return np.arange(np.floor(lowest), highest + step + 2, step) - 0.5
    bin_count = int(np.clip(len(replicates) // _ROWS_PER_BIN, 5, _MAX_OUTCOME_BINS))
    return np.histogram_bin_edges([lowest, highest], bin_count)
