"""The mean change in the expected outcome when one column changes and the others stay as they are."""

from collections.abc import Collection, Hashable
from dataclasses import replace
from typing import Annotated

import numpy as np
import pandas as pd
from scipy import sparse

from bayes_m2tv.data.schema import Schema
from bayes_m2tv.features.features import Design
from bayes_m2tv.model.terms import Term
from bayes_m2tv.posterior.estimands.changes import Changes, find_changes, is_word_view, iterate_columns
from bayes_m2tv.posterior.estimands.population import Population
from bayes_m2tv.posterior.estimands.shifting import average_rows, compute_shifted_means
from bayes_m2tv.posterior.estimands.tables import build_table, count_reported_classes, summarize_draws
from bayes_m2tv.posterior.estimands.words import WORD_COUNT, summarize_word_effects
from bayes_m2tv.posterior.linear_predictor import build_direction_design, compute_output_etas
from bayes_m2tv.posterior.links import has_identity_link
from bayes_m2tv.posterior.predictor import Predictor
from bayes_m2tv.posterior.term_roles import find_nonlinear_terms

MAX_EFFECTS = 100_000
MAX_EVALUATIONS = 2**25
"""Rows × changes × classes × draws. Beyond this many, draws are thinned and then rows are subsampled."""
_MIN_DRAWS, _MAX_DRAWS = 400, 2000
_MIN_ROWS_PER_GROUP, _PREFERRED_ROW_COUNT = 32, 4000
_BATCH_SIZE = 2**20


def estimate_effects(
    population: Population,
    schema: Schema,
    level: float = 0.9,
    columns: Collection[Hashable] | None = None,
    max_evaluations: int = MAX_EVALUATIONS,
) -> pd.DataFrame:
    """Indexed by feature within each group: the changes of `columns` in their order, and then the ranked words.

    The last column, `change`, says which change each effect is of.
    """
    model, class_count = population.predictor.model, count_reported_classes(schema)
    changes = find_changes(model, schema, population.predictor.dataset, columns)
    word_views = [
        view
        for view in range(len(schema.views))
        if is_word_view(model, schema, view)
        and (columns is None or any(column.name in columns for column, _ in iterate_columns(schema, view)))
    ]
    count = population.group_count * class_count * (len(changes.items) + WORD_COUNT * len(word_views))
    if count > MAX_EFFECTS:
        raise ValueError(
            f"estimate_effects would return {count:,} effects; the limit is {MAX_EFFECTS:,}. "
            "Pass columns= to choose fewer, or a by= with fewer levels."
        )
    names, descriptions = [change.name for change in changes.items], [change.description for change in changes.items]
    summaries = [np.zeros((population.group_count, 0, class_count, 4))]
    if changes.items:
        sample = _reduce_population(population, changes, class_count, max_evaluations)
        summaries.append(summarize_draws(_draw_effects(sample, changes, class_count), level))
    for view in word_views:
        words, word_summaries = summarize_word_effects(population, schema, view, level, columns)
        names, descriptions = names + words, descriptions + ["from absent to present"] * len(words)
        summaries.append(word_summaries)
    items = pd.Index(names, name="feature", dtype=str)
    table = build_table(np.concatenate(summaries, 1), schema, population.index_levels, items)
    return table.assign(change=descriptions * (population.group_count * class_count))


def _reduce_population(population: Population, changes: Changes, class_count: int, max_evaluations: int) -> Population:
    model = population.predictor.model
    if has_identity_link(model.likelihood) and not find_nonlinear_terms(model):
        # Every row of a task has the same effects.
        row_count = len(np.unique(population.predictor.dataset.task)) + population.group_count
        draw_count = max_evaluations // (len(changes.items) * row_count)
        return population.thin_draws(max(draw_count, _MIN_DRAWS)).subsample_rows(1)
    row_draws = max_evaluations // ((len(changes.items) + changes.variable_count) * class_count)
    draw_count = np.clip(row_draws // min(len(population.group), _PREFERRED_ROW_COUNT), _MIN_DRAWS, _MAX_DRAWS)
    population = population.thin_draws(int(draw_count))
    row_count = row_draws // population.predictor.posterior.draw_count
    return population.subsample_rows(max(_MIN_ROWS_PER_GROUP, row_count // population.group_count))


def _draw_effects(
    population: Population, changes: Changes, class_count: int
) -> Annotated[np.ndarray, "groups changes classes draws"]:
    predictor = population.predictor
    draw_count, used = predictor.posterior.draw_count, np.flatnonzero(population.weight)
    effects = np.zeros((population.group_count, len(changes.items), class_count, draw_count))
    nonlinear_terms = find_nonlinear_terms(predictor.model)
    batch_size = max(1, _BATCH_SIZE // max(class_count * draw_count, changes.variable_count))
    for task, indices in pd.Series(used).groupby(predictor.dataset.task[used]).indices.items():
        slopes = _compute_linear_slopes(predictor, changes, task)
        for rows in np.split(used[indices], np.arange(batch_size, len(indices), batch_size)):
            groups, means = _compute_point_means(population, changes, slopes, nonlinear_terms, rows)
            differences = means[:, changes.variable_count :] - means[:, changes.variable]
            effects[groups] += differences / changes.step[:, None, None]
    return effects


def _compute_linear_slopes(
    predictor: Predictor, changes: Changes, task: int
) -> Annotated[np.ndarray, "outputs changes draws"]:
    """What one unit of each change adds to η in a task, through the terms that are linear in the views."""
    model, directions, parts = predictor.model, sparse.hstack(changes.directions, format="csr"), []
    terms = [term for term in model.terms if term.is_linear_in_views]
    batch_size = max(1, _BATCH_SIZE // min(directions.shape[1], len(model.design)))
    for start in range(0, len(changes.items), batch_size):
        batch = directions[start : start + batch_size]
        design = build_direction_design(model.design, np.full(batch.shape[0], task), batch)
        parts.append(compute_output_etas(predictor.linear_predictors, design, terms))
    return np.concatenate(parts, 1)


def _compute_point_means(
    population: Population, changes: Changes, slopes: np.ndarray, nonlinear_terms: list[Term], rows: np.ndarray
) -> tuple[np.ndarray, Annotated[np.ndarray, "groups points classes draws"]]:
    """The groups of one task's `rows`, and Σ weight × E[y] at each variable's start point, then each change's end."""
    predictor, row_count = population.predictor, len(rows)
    latent, design = predictor.compute_latent(rows), predictor.model.features.build_design(predictor.dataset, rows)
    nonlinear_eta = compute_output_etas(predictor.linear_predictors, design, nonlinear_terms)
    groups, averaging = population.build_averaging_matrix(rows)
    start_moves = changes.compute_start_moves(predictor.dataset, rows)
    point_variable = np.r_[np.arange(changes.variable_count), changes.variable]
    point_steps = sparse.diags_array(
        changes.step, offsets=-changes.variable_count, shape=(len(point_variable), len(changes.step)), format="csr"
    )
    # A sparse row is scaled by `present`, which is 0 in a task that lacks the view.
    presence = np.array([view.present for view in design.views])
    dense_width = sum(len(view.offset) for view in design.views if isinstance(view.values, np.ndarray))
    batch_size, parts = max(1, _BATCH_SIZE // max(latent.eta.size, row_count * dense_width)), []
    for points in np.split(np.arange(len(point_variable)), np.arange(batch_size, len(point_variable), batch_size)):
        point, row = np.repeat(points, row_count), np.tile(np.arange(row_count), len(points))
        moves = sparse.coo_array(start_moves[point_variable[point] * row_count + row] + point_steps[point])
        moves.data *= presence[changes.view[moves.col], row[moves.row]]
        moves = moves.tocsr()
        shifts = np.stack([moves @ part for part in slopes])
        if nonlinear_terms:
            moved = _move_rows(design.take(row), moves, changes)
            shifts += compute_output_etas(predictor.linear_predictors, moved, nonlinear_terms)
            shifts -= nonlinear_eta[:, row]
        parts.append(average_rows(averaging, compute_shifted_means(predictor.model.likelihood, latent, shifts)))
    return groups, np.concatenate(parts, 1)


def _move_rows(design: Design, moves: Annotated[sparse.csr_array, "rows changes"], changes: Changes) -> Design:
    pairs = zip(design.views, changes.directions, strict=True)
    return replace(design, views=tuple(replace(view, values=view.values + moves @ part) for view, part in pairs))
