"""The commands. Imports are lazy, so that each command loads only what it uses."""

from collections.abc import Callable
from typing import Any

import click
lazy import pandas as pd

import bayes_m2tv
from bayes_m2tv.cli.console import EXIT_INTERRUPTED, ErrorReportingGroup, print_message
from bayes_m2tv.cli.options import (
    create_columns_option,
    csv_output_option,
    estimate_options,
    file_options,
    level_option,
    training_options,
)
lazy from bayes_m2tv.cli.inputs import NewRows, prepare_training, read_new_rows
lazy from bayes_m2tv.cli.outputs import check_output_kind, check_outputs, join_columns, move_index_to_columns, write_csv
lazy from bayes_m2tv.demo import run_demo
lazy from bayes_m2tv.estimators.bayesian import M2TVEstimator
lazy from bayes_m2tv.report import write_report


@click.group(
    cls=ErrorReportingGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(package_name="bayes-m2tv")
def main() -> None:
    """Bayesian multi-task, multi-view learning with credible intervals.

    Data files are CSV, TSV, Excel, Parquet or SVMlight, gzipped or not.
    """


@main.command()
def demo() -> None:
    """Fit a built-in data set and compare with baselines."""
    click.echo(run_demo())


@main.command()
@training_options
@click.option("--out", required=True, metavar="FILE", help="The path of the model file.")
@click.option("--checkpoint", metavar="FILE", help="The path of the checkpoint. [default: OUT.checkpoint]")
@click.option("--no-checkpoint", is_flag=True, help="Write no checkpoint.")
def fit(data: str, out: str, checkpoint: str | None, no_checkpoint: bool, **options: Any) -> None:
    """Fit a model to DATA and save it.

    COLUMNS are names or glob patterns, separated by commas; such options can be repeated.
    """
    if checkpoint and no_checkpoint:
        raise click.UsageError("--checkpoint and --no-checkpoint are mutually exclusive")
    checkpoint = None if no_checkpoint else checkpoint or f"{out}.checkpoint"
    check_outputs([out, checkpoint], inputs=[data])
    check_output_kind(out, "model")
    model, training = prepare_training(data, checkpoint=checkpoint, **options)
    model.fit(training.X, training.y, **training.fit_arguments)
    model.save(out)
    click.echo(f"{model.describe_features().to_string(float_format='{:.3g}'.format)}\n")
    _print_summary(model)


@main.command()
@click.argument("model_file", metavar="MODEL")
@click.option(
    "--draws", type=click.IntRange(1), default=1000, metavar="N", help="Draws to add per chain. [default: 1000]"
)
def extend(model_file: str, draws: int) -> None:
    """Add draws to MODEL, and save it in place."""
    model = bayes_m2tv.load(model_file)
    check_outputs([model_file], inputs=[])
    model.extend(draws).save(model_file)
    _print_summary(model)


@main.command()
@click.argument("model_file", metavar="MODEL")
@click.argument("data")
@level_option
@click.option(
    "--of",
    type=click.Choice(["mean", "outcome"]),
    help="The quantity that the interval bounds. [default: outcome for numbers, mean for classes]",
)
@create_columns_option("--keep", "Columns to copy to the output, such as an id.")
@create_columns_option("--observed", "Outcomes that are already known, for a model of several outcomes.")
@file_options
@csv_output_option
def predict(model_file: str, data: str, level: float, of: str | None, out: str | None, **options: Any) -> None:
    """Predict each row of DATA, with an interval, as CSV."""
    check_outputs([out], inputs=[model_file, data])
    check_output_kind(out, "table of predictions")
    model = bayes_m2tv.load(model_file)
    X, task, observed, kept_columns = read_new_rows(model.schema_, data, **options)
    write_csv(join_columns(kept_columns, model.predict_table(X, level=level, task=task, observed=observed, of=of)), out)
    _warn_if_unconverged(model, model_file)


@main.command()
@estimate_options
def estimate_effects(**options: Any) -> None:
    """Estimate each feature's mean effect, as CSV.

    The mean is over the rows of DATA, or else over the labelled rows that MODEL holds.
    """
    _write_estimates(M2TVEstimator.estimate_effects, **options)


@main.command()
@estimate_options
def estimate_means(**options: Any) -> None:
    """Estimate the mean outcome of groups of rows, as CSV.

    The rows are those of DATA, or else the labelled rows that MODEL holds.
    """
    _write_estimates(M2TVEstimator.estimate_means, **options)


@main.command()
@click.argument("model_file", metavar="MODEL")
@click.option("--out", required=True, metavar="FILE", help="The path of the HTML file.")
@click.option("--include-rows", is_flag=True, help="Show individual rows' outcomes, and levels that may identify them.")
def report(model_file: str, out: str, include_rows: bool) -> None:
    """Write one self-contained HTML page about MODEL."""
    check_outputs([out], inputs=[model_file])
    check_output_kind(out, "report")
    model = bayes_m2tv.load(model_file)
    write_report(model, out, include_rows=include_rows)
    _warn_if_unconverged(model, model_file)


@main.command()
@training_options
@click.option(
    "--split",
    type=click.Choice(["rows", "subjects", "tasks"]),
    help="What to hold out. [default: subjects when they are named, else rows]",
)
@click.option("--cv", type=click.IntRange(2), default=5, metavar="N", help="The number of folds. [default: 5]")
def evaluate(data: str, split: str | None, cv: int, **options: Any) -> None:
    """Score held-out rows of DATA, and compare with two baselines.

    COLUMNS are names or glob patterns, separated by commas; such options can be repeated.
    """
    model, training = prepare_training(data, **options)
    scores = bayes_m2tv.evaluate(
        model, training.X, training.y, split, cv, random_state=model.random_state, **training.fit_arguments
    )
    click.echo(scores.dropna(axis=1, how="all").to_string(float_format="{:.4g}".format))


def _write_estimates(
    estimate: Callable[..., pd.DataFrame],
    model_file: str,
    data: str | None,
    by: tuple[str, ...],
    weight: str | None,
    level: float,
    out: str | None,
    **options: Any,
) -> None:
    if data is None and (passed_options := [name for name, value in {"weight": weight, **options}.items() if value]):
        raise click.UsageError(f"--{passed_options[0]} requires DATA")
    check_outputs([out], inputs=[model_file] if data is None else [model_file, data])
    check_output_kind(out, "table of estimates")
    model = bayes_m2tv.load(model_file)
    rows = NewRows(None) if data is None else read_new_rows(model.schema_, data, weight=weight, **options)
    table = estimate(model, rows.X, by=list(by), weights=weight, level=level, task=rows.task)
    write_csv(move_index_to_columns(table), out)
    _warn_if_unconverged(model, model_file)


def _print_summary(model: M2TVEstimator) -> None:
    click.echo(model.summary())
    if model.interrupted_:
        raise click.exceptions.Exit(EXIT_INTERRUPTED)


def _warn_if_unconverged(model: M2TVEstimator, path: str) -> None:
    """For commands that only load a model; `fit`, `extend` and `evaluate` emit a ConvergenceWarning themselves."""
    if not model.converged_:
        advice = f"run `bayes-m2tv extend {path}`" if model.inference_ == "gibbs" else "refit with a larger --warmup"
        print_message("warning", f"the model has not converged, so its results may be inaccurate; {advice}")
