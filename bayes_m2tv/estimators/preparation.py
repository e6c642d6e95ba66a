"""From a validated dataset and the estimator's options to a fit that has a model and no draws."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse

from bayes_m2tv.data.dataset import Dataset
from bayes_m2tv.data.schema import Schema
from bayes_m2tv.data.spelling import format_values
from bayes_m2tv.estimators.options import read_task_graph
from bayes_m2tv.features.scaling import describe_out_of_bounds_cells
from bayes_m2tv.model.building import ModelOptions, build_model
from bayes_m2tv.model.prior import Prior
from bayes_m2tv.posterior.posterior import Fit, Posterior

_PROBE_COUNT = 200
_MAX_LISTED_ROWS = 10
_MAX_EXCESS_MISSING_SHARE = 0.1


def prepare_fit(schema: Schema, dataset: Dataset, options: Mapping[str, Any]) -> Fit:
    if schema.several_outcomes and (options["family"] == "survival" or dataset.event is not None):
        raise ValueError(
            f"family='survival' and event_column support one outcome; got {format_values(schema.outcome_names)}. "
            "Fit each outcome separately, or give each its own rows and task."
        )
    family, reason = _choose_class_family(schema, options["family"]) if schema.classes else (options["family"], "")
    model_options = ModelOptions(
        family=family,
        class_count=len(schema.classes or ()),
        prior=options["prior"] or Prior(),
        adjacency=read_task_graph(options["task_graph"], schema.task_names),
        smooth=bool(options["smooth"]),
        group_names=schema.group_columns,
        several_outcomes=schema.several_outcomes,
        **{name: options[name] for name in ("rank", "truncation", "view_prior", "task_prior")},
    )
    model, labelled_rows, choice = build_model(dataset, model_options)
    if choice is not None and len(rows := choice.outlier_rows):
        listed_rows = ", ".join(map(str, rows[:_MAX_LISTED_ROWS])) + ", ..." * (len(rows) > _MAX_LISTED_ROWS)
        warnings.warn(
            f"The outcomes at row positions {listed_rows} lie far from all others. Check these values of y.",
            stacklevel=4,
        )
    if message := describe_out_of_bounds_cells(model.features.scalers, dataset, schema):
        warnings.warn(message, stacklevel=4)
    weighted_count = np.count_nonzero(dataset.labelled if dataset.weight is None else dataset.labelled * dataset.weight)
    if duplicate_count := weighted_count - len(labelled_rows):
        warnings.warn(
            f"{duplicate_count:,} labelled rows are exact copies of other rows, and are dropped as duplicates. "
            "If they are separate observations, give each its own subject, or use sample_weight.",
            stacklevel=4,
        )
    probe_rows = _choose_probe_rows(dataset)
    probes = model.features.build_design(dataset, probe_rows)
    return Fit(
        options["inference"],
        Posterior(model, {}, 0),
        probes,
        probe_rows,
        labelled_rows,
        choice.reason if choice else reason,
    )


def _choose_probe_rows(dataset: Dataset) -> np.ndarray:
    """The rows on which convergence is judged. Unlabelled rows have priority, since they will be predicted.

    Where the unlabelled rows lack a column or a sparse view more often than the labelled ones, those that lack it
    are left out, because they would hide its contribution.
    """
    is_labelled, is_incomplete = dataset.labelled, np.zeros(len(dataset.y), bool)
    for view in dataset.views if not is_labelled.all() else ():
        is_missing = sparse.csr_array(view).count_nonzero(1)[:, None] == 0 if sparse.issparse(view) else np.isnan(view)
        excess = is_missing[~is_labelled].mean(0) - is_missing[is_labelled].mean(0)
        is_incomplete |= is_missing[:, excess > _MAX_EXCESS_MISSING_SHARE].any(1)
    order = np.argsort(is_labelled + np.random.default_rng(0).random(len(is_labelled)))
    return np.sort(order[(is_labelled | ~is_incomplete)[order]][:_PROBE_COUNT])


def _choose_class_family(schema: Schema, requested: str) -> tuple[str, str]:
    """The family and the reason for it. With two classes, every family is the binary one."""
    class_count = len(schema.classes or ())
    if class_count == 2:
        return "binary", "The outcome has two classes."
    if requested == "binary":
        raise ValueError(f"family='binary' requires 2 classes; got n_classes={class_count}.")
    if requested != "auto":
        return requested, f"family={requested!r} was requested."
    if schema.ordered:
        return "ordinal", "The outcome is an ordered Categorical."
    return "multinomial", f"The outcome has {class_count} unordered classes."
