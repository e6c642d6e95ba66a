"""Decide the model from the data and the options. Neither the engine nor the solver plays a part."""

from collections.abc import Callable, Hashable
from functools import cache
from typing import NamedTuple

import numpy as np

from bayes_m2tv.data.dataset import Dataset
from bayes_m2tv.features.duplicates import find_duplicate_rows
from bayes_m2tv.features.family_selection import FamilyChoice, select_family
from bayes_m2tv.features.features import Design, Features, fit_features
from bayes_m2tv.features.pilot import estimate_missing_variance
from bayes_m2tv.model.likelihoods import LIKELIHOODS
from bayes_m2tv.model.likelihoods.likelihood import Likelihood, Outcomes
from bayes_m2tv.model.model import Model
from bayes_m2tv.model.prior import Prior
from bayes_m2tv.model.task_graph import (
    TaskGraph,
    build_adjacency_graph,
    build_complete_graph,
    build_empty_graph,
    build_feature_graph,
    truncate_graph,
)
from bayes_m2tv.model.terms import TERMS
from bayes_m2tv.model.terms.term import RidgeForm, TermContext

MAX_TASKS, MAX_VIEWS, MAX_CLASSES = 5000, 100, 100
SUBJECT_GROUP = "(subject)"
# K links the ridge term, and K_ε a subject's errors, wherever the labels' covariance is this small.
_MAX_GRAM_LABELS = 1000
_MAX_ALIGNED_SIZE, MAX_FREE_TASKS, _MIN_ALIGNED_FILL = 3000, 30, 0.3
_MAX_POOLED_COLUMNS, _MAX_LINKED_RIDGE_COST = 600, 5e7
_MAX_POOLED_SCORES, _MIN_POOLED_RANK, _NUMBER_RANK = 32, 4, 16
_MAX_PILOT_COLUMNS = 300
_MIN_DISTINCT_SHARE = 0.45
_RIDGE_SCALE, _MAX_WORD_RIDGE_SCALE, _LABELS_PER_RIDGE_UNIT = 0.2, 2.0, 1000


class ModelOptions(NamedTuple):
    family: str = "auto"
    """A key of `LIKELIHOODS`, or "auto" for numbers."""
    class_count: int = 0
    prior: Prior = Prior()
    rank: int | None = None
    truncation: int = 6
    view_prior: str = "matrix_dp"
    task_prior: str = "graph"
    adjacency: np.ndarray | None = None
    smooth: bool = True
    group_names: tuple[Hashable, ...] = ()
    several_outcomes: bool = False


class BuiltModel(NamedTuple):
    model: Model
    labelled_rows: np.ndarray
    """The dataset's rows that `model.design` holds: those with a label and a positive weight, less pasted copies."""
    choice: FamilyChoice | None


class _ErrorStructure(NamedTuple):
    """The fields `error_subject` and `is_aligned` of `Model`."""

    subject: np.ndarray | None = None
    is_aligned: bool = False


def build_model(dataset: Dataset, options: ModelOptions) -> BuiltModel:
    task_count = len(dataset.task_names)
    _check_counts(
        tasks=(task_count, MAX_TASKS), views=(len(dataset.views), MAX_VIEWS), classes=(options.class_count, MAX_CLASSES)
    )
    rows = _find_weighted_rows(dataset)
    ridge_form = _choose_ridge_form(dataset, rows)
    features = fit_features(dataset, options.rank, _choose_number_rank(dataset, ridge_form))
    rows, design = _build_labelled_design(dataset, rows, features, options)
    outcomes = Outcomes.from_dataset(dataset).take(rows)
    get_pilot_columns = cache(lambda: _compute_pilot_columns(features, design))
    errors, choice = _find_error_structure(dataset, rows, design), None
    if not options.class_count:
        choice = _select_number_family(dataset, rows, get_pilot_columns(), errors, options)
    family = options.family if choice is None else choice.family
    likelihood = LIKELIHOODS[family].from_outcomes(outcomes, choice, options.class_count)
    errors = _restrict_error_structure(errors, dataset, likelihood)
    if errors.subject is None and choice is not None and likelihood.has_noise:
        outcomes = outcomes._replace(weight=outcomes.weight * choice.precision)
        outcomes = _discount_incomplete_rows(features, design, outcomes, likelihood, get_pilot_columns)
    context = TermContext(
        features=features,
        design=design,
        task_count=task_count,
        prior=options.prior,
        amplitudes=choose_amplitudes(likelihood, options.prior),
        ridge_scale=_choose_ridge_scale(features, len(rows), options),
        ridge_form=ridge_form if errors.subject is None else "kernel",
        is_aligned=errors.is_aligned,
        group_names=_name_groups(dataset, rows, errors, options),
        smooth_targets=likelihood.guess_eta(likelihood.encode(outcomes)).T if options.smooth else None,
        has_link=likelihood.is_categorical or likelihood.is_discrete,
        get_pilot_columns=get_pilot_columns,
    )
    return BuiltModel(_assemble_model(context, likelihood, outcomes, errors, options), rows, choice)


def _assemble_model(
    context: TermContext, likelihood: Likelihood, outcomes: Outcomes, errors: _ErrorStructure, options: ModelOptions
) -> Model:
    return Model(
        features=context.features,
        terms=tuple(term for kind in TERMS.values() for term in kind.build_terms(context)),
        likelihood=likelihood,
        graph=_build_graph(context.features, options, context.task_count),
        prior=options.prior,
        truncation=options.truncation,
        view_prior=options.view_prior,
        task_prior=options.task_prior,
        design=context.design,
        outcomes=outcomes,
        error_subject=errors.subject,
        is_aligned=errors.is_aligned,
        has_free_kernels=errors.is_aligned and context.task_count <= MAX_FREE_TASKS and options.task_prior == "graph",
    )


def _find_weighted_rows(dataset: Dataset) -> np.ndarray:
    rows = np.flatnonzero(dataset.labelled if dataset.weight is None else dataset.labelled & (dataset.weight > 0))
    if not len(rows):
        raise ValueError("sample_weight is 0 for every labelled row.")
    return rows


def _choose_number_rank(dataset: Dataset, ridge_form: RidgeForm) -> int:
    if ridge_form != "pooled" or dataset.subject is not None:
        return _NUMBER_RANK
    return int(np.clip(_MAX_POOLED_SCORES // len(dataset.views), _MIN_POOLED_RANK, _NUMBER_RANK))


def _build_labelled_design(
    dataset: Dataset, rows: np.ndarray, features: Features, options: ModelOptions
) -> tuple[np.ndarray, Design]:
    """`rows` less the pasted copies, and their design."""
    design = features.build_design(dataset, slice(None) if len(rows) == len(dataset.y) else rows)
    is_pasted = _find_pasted_rows(dataset, rows, design.compute_fingerprints(), options)
    return (rows[~is_pasted], design.take(np.flatnonzero(~is_pasted))) if is_pasted.any() else (rows, design)


def _select_number_family(
    dataset: Dataset, rows: np.ndarray, pilot_columns: np.ndarray, errors: _ErrorStructure, options: ModelOptions
) -> FamilyChoice:
    task_count = len(dataset.task_names)
    optional = {"weight": dataset.weight, "exposure": dataset.exposure, "event": dataset.event}
    return select_family(
        options.family,
        dataset.y[rows],
        dataset.task[rows],
        pilot_columns,
        **{name: None if values is None else values[rows] for name, values in optional.items()},
        scale_by_task=options.several_outcomes or errors.is_aligned,
        task_count=task_count,
        row_indices=rows % (len(dataset.y) // task_count) if options.several_outcomes else rows,
    )


def _find_error_structure(dataset: Dataset, rows: np.ndarray, design: Design) -> _ErrorStructure:
    """What the subjects allow, whatever the likelihood and the size."""
    if dataset.subject is None or (subject := _code_error_subjects(dataset.subject[rows], design.task)) is None:
        return _ErrorStructure()
    return _ErrorStructure(subject, _has_same_features(np.hstack([design.compute_fingerprints(), design.own]), subject))


def _restrict_error_structure(errors: _ErrorStructure, dataset: Dataset, likelihood: Likelihood) -> _ErrorStructure:
    """K_ε needs a likelihood that supports it, equal weights, and either aligned Gaussian outcomes or few labels."""
    subject = errors.subject
    if subject is None or not likelihood.supports_correlated_errors or dataset.weight is not None:
        return _ErrorStructure()
    subject_count, width = len(np.unique(subject)), sum(view.shape[1] for view in dataset.views)
    is_aligned = bool(
        errors.is_aligned
        and likelihood.is_gaussian
        and not dataset.groups
        and subject.min() >= 0
        and len(subject) >= _MIN_ALIGNED_FILL * subject_count * len(dataset.task_names)
        and min(subject_count, width) <= _MAX_ALIGNED_SIZE
    )
    return _ErrorStructure(subject, is_aligned) if is_aligned or len(subject) <= _MAX_GRAM_LABELS else _ErrorStructure()


def _name_groups(
    dataset: Dataset, rows: np.ndarray, errors: _ErrorStructure, options: ModelOptions
) -> tuple[str | None, ...]:
    """A subject has an effect of its own where it has repeated labels that K_ε does not correlate."""
    names = tuple(map(str, options.group_names))
    if dataset.subject is None:
        return names
    subject_count = len(np.unique(dataset.subject[rows]))
    has_repeats = subject_count < len(rows) if errors.subject is None else errors.subject.min() < 0
    return (*names, SUBJECT_GROUP if has_repeats else None)


def choose_amplitudes(likelihood: Likelihood, prior: Prior) -> tuple[float, float]:
    number_amplitude, word_amplitude = likelihood.default_amplitudes
    return prior.amplitude or number_amplitude, prior.word_amplitude or word_amplitude


def _choose_ridge_scale(features: Features, label_count: int, options: ModelOptions) -> float:
    classifies_words = options.class_count > 0 and features.is_words.any()
    default = np.clip(classifies_words * label_count / _LABELS_PER_RIDGE_UNIT, _RIDGE_SCALE, _MAX_WORD_RIDGE_SCALE)
    return options.prior.ridge or float(default)


def _check_counts(**counts: tuple[int, int]) -> None:
    for name, (count, limit) in counts.items():
        if count > limit:
            raise ValueError(f"The data has {count:,} {name}, and the limit is {limit:,}. Merge or drop some of them.")


def _choose_ridge_form(dataset: Dataset, rows: np.ndarray) -> RidgeForm:
    width, counts = sum(view.shape[1] for view in dataset.views), np.bincount(dataset.task[rows])
    linked_cost = len(dataset.task_names) * min(width, counts.max()) * width**2
    if len(rows) <= _MAX_GRAM_LABELS or (linked_cost <= _MAX_LINKED_RIDGE_COST and width <= _MAX_POOLED_COLUMNS):
        return "kernel"
    return "pooled" if width <= _MAX_POOLED_COLUMNS else "sparse"


def _build_graph(features: Features, options: ModelOptions, task_count: int) -> TaskGraph:
    if options.task_prior != "graph":
        return (build_complete_graph if options.task_prior == "exchangeable" else build_empty_graph)(task_count)
    graph = (
        build_feature_graph(features.profiles)
        if options.adjacency is None
        else build_adjacency_graph(options.adjacency)
    )
    return truncate_graph(graph, options.prior.coupling * task_count)


def _find_pasted_rows(
    dataset: Dataset, rows: np.ndarray, fingerprints: np.ndarray, options: ModelOptions
) -> np.ndarray:
    """Rows that differ in their subject, group, exposure or event are no copies."""
    keys = [
        values[rows]
        for values in (dataset.subject, *dataset.groups, dataset.exposure, dataset.event)
        if values is not None
    ]
    if keys and not options.several_outcomes:
        fingerprints = fingerprints + np.transpose(keys) @ np.random.default_rng(0).standard_normal((len(keys), 2))
    sample = [view[rows[:_MAX_GRAM_LABELS]] for view in dataset.views if isinstance(view, np.ndarray)]
    counts = [len(np.unique(column)) for view in sample for column in view.T[:_MAX_PILOT_COLUMNS]]
    is_continuous = max(counts, default=0) >= _MIN_DISTINCT_SHARE * min(len(rows), _MAX_GRAM_LABELS)
    return find_duplicate_rows(fingerprints, dataset.y[rows], dataset.task[rows], is_continuous)


def _code_error_subjects(subject: np.ndarray, task: np.ndarray) -> np.ndarray | None:
    """None if no subject has labels in two tasks. A repeat within a task gets a code, and so an error, of its own."""
    first = np.unique(subject * (task.max() + 1) + task, return_index=True)[1]
    if len(np.unique(subject)) == len(first):
        return None
    codes = -1 - np.arange(len(subject))
    codes[first] = subject[first]
    return codes


def _has_same_features(fingerprints: np.ndarray, subject: np.ndarray) -> bool:
    _, first, inverse = np.unique(subject, return_index=True, return_inverse=True)
    return bool(np.allclose(fingerprints, fingerprints[first][inverse], rtol=0, atol=1e-6))


def _compute_pilot_columns(features: Features, design: Design) -> np.ndarray:
    """The views as they are if they are narrow, and otherwise their scores."""
    if sum(len(view.offset) for view in design.views) <= _MAX_PILOT_COLUMNS:
        return np.hstack([view.to_dense() for view in design.views])
    return features.compute_scores(design)[:, :_MAX_PILOT_COLUMNS]


def _discount_incomplete_rows(
    features: Features,
    design: Design,
    outcomes: Outcomes,
    likelihood: Likelihood,
    get_pilot_columns: Callable[[], np.ndarray],
) -> Outcomes:
    """A missing feature adds its unknown effect to the row's error, which lowers the row's precision."""
    widths = [len(view.offset) for view in design.views]
    if sum(widths) > _MAX_PILOT_COLUMNS or not any(cells is not None and cells.any() for cells in design.missing):
        return outcomes
    parts = zip(design.missing, features.scalers, widths, strict=True)
    missing = np.hstack(
        [
            np.zeros((len(design), width), bool) if cells is None else cells & scaler.has[design.task, None]
            for cells, scaler, width in parts
        ]
    )
    guess = likelihood.guess_eta(likelihood.encode(outcomes))[0]
    return outcomes._replace(
        weight=outcomes.weight / (1 + estimate_missing_variance(guess, design.task, get_pilot_columns(), missing))
    )
