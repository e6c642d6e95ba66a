"""A ranking of words: the mean expected outcome of a text with the word, less that of the same text without it."""

from collections.abc import Collection, Hashable
from dataclasses import replace
from typing import Annotated

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize

from bayes_m2tv.data.dataset import Dataset
from bayes_m2tv.data.schema import Schema
from bayes_m2tv.model.terms import Group, Missingness
from bayes_m2tv.posterior.estimands.population import Population
from bayes_m2tv.posterior.estimands.shifting import average_rows, compute_shifted_means
from bayes_m2tv.posterior.estimands.tables import count_reported_classes, summarize_draws
from bayes_m2tv.posterior.linear_predictor import compute_output_etas

WORD_COUNT = 30
_CANDIDATE_COUNT = 60
_MAX_DRAWS, _ROW_COUNT, _MIN_ROWS_PER_GROUP = 400, 128, 16
_SCREENING_DRAWS, _SCREENING_ROWS = 32, 5000
_BATCH_SIZE = 2**20


def summarize_word_effects(
    population: Population, schema: Schema, view: int, level: float, columns: Collection[Hashable] | None
) -> tuple[list[str], Annotated[np.ndarray, "groups words classes 4"]]:
    """The names of a view's strongest words, in descending order of effect, and their summaries."""
    names, described = schema.list_feature_names(view), schema.views[view].columns
    idf = described[0].idf if described else None
    matrix = sparse.csr_array(population.predictor.dataset.views[view])
    is_allowed = (population.predictor.model.features.scalers[view].scale > 0) & (matrix.count_nonzero(0) > 0)
    if columns is not None and idf is None:
        is_allowed &= np.isin(names, list(map(str, columns)))
    scores = _score_words(population, matrix)
    words = np.flatnonzero(is_allowed)[np.argsort(-scores[is_allowed], kind="stable")[:_CANDIDATE_COUNT]]
    sample = population.thin_draws(_MAX_DRAWS).subsample_rows(
        max(_MIN_ROWS_PER_GROUP, _ROW_COUNT // population.group_count)
    )
    effects = _draw_word_effects(sample, view, words, idf, count_reported_classes(schema))
    means = effects.mean((0, 3))
    chosen = np.argsort(-abs(means).max(1), kind="stable")[:WORD_COUNT]
    chosen = chosen[np.argsort(-means[chosen].max(1), kind="stable")]
    return [names[word] for word in words[chosen]], summarize_draws(effects[:, chosen], level)


def _score_words(population: Population, matrix: sparse.csr_array) -> Annotated[np.ndarray, "words"]:
    """|Σ (η - its task's mean)| / √count over the rows that have the word, at the output where that is largest."""
    predictor = population.thin_draws(_SCREENING_DRAWS).predictor
    rows = np.random.default_rng(0).permutation(np.flatnonzero(population.weight))[:_SCREENING_ROWS]
    eta, has_word = predictor.compute_latent(rows).eta.mean(2).T, (matrix[rows] != 0).astype(float)
    for task in np.unique(tasks := predictor.dataset.task[rows]):
        eta[tasks == task] -= eta[tasks == task].mean(0)
    return abs(has_word.T @ eta).max(1) / np.sqrt(has_word.sum(0).clip(1))


def _draw_word_effects(
    population: Population, view: int, words: np.ndarray, idf: np.ndarray | None, class_count: int
) -> Annotated[np.ndarray, "groups words classes draws"]:
    """A text's row weight and word clusters depend on all its words, so each changed text is scaled anew."""
    predictor = population.predictor
    model, dataset, draw_count = predictor.model, predictor.dataset, predictor.posterior.draw_count
    terms = [term for term in model.terms if not isinstance(term, Group | Missingness)]
    effects = np.zeros((population.group_count, len(words), class_count, draw_count))
    if not len(words):
        return effects
    matrix = sparse.csr_array(dataset.views[view])
    typical_values = matrix[:, words].sum(0) / matrix[:, words].count_nonzero(0)
    used = np.flatnonzero(population.weight)
    used = used[np.argsort(dataset.task[used], kind="stable")]
    batch_size = max(1, _BATCH_SIZE // (len(words) * class_count * draw_count))
    for rows in np.split(used, np.arange(batch_size, len(used), batch_size)):
        # The first copy of the rows is unchanged, and each other copy has one word toggled.
        copies, texts = np.tile(rows, len(words) + 1), matrix[rows]
        toggled = [_toggle_word(texts, word, value, idf) for word, value in zip(words, typical_values, strict=True)]
        views = [part[copies] for part in dataset.views]
        views[view] = sparse.vstack([texts, *toggled], format="csr")
        design = model.features.build_design(
            Dataset(tuple(views), dataset.task[copies], dataset.task_names, None, dataset.y[copies])
        )
        eta = compute_output_etas(predictor.linear_predictors, replace(design, missing=()), terms)
        shifts = eta - np.tile(eta[:, : len(rows)], (1, len(words) + 1, 1))
        means = compute_shifted_means(model.likelihood, predictor.compute_latent(rows), shifts)
        sign = np.where(texts[:, words].toarray().T != 0, -1, 1)
        groups, averaging = population.build_averaging_matrix(rows)
        effects[groups] += average_rows(averaging, sign[:, :, None, None] * (means[1:] - means[0]))
    return effects


def _toggle_word(texts: sparse.csr_array, word: int, typical_value: float, idf: np.ndarray | None) -> sparse.csr_array:
    """Remove `word` from the rows that have it, and add it to the others: once for tf-idf, else at `typical_value`."""
    row_count = texts.shape[0]
    current, added = texts[:, [word]].toarray()[:, 0], np.full(row_count, typical_value)
    if idf is not None:
        # A word that occurs once has the weight idf / norm, so a row's smallest weight / idf is 1 / norm.
        norms = sparse.csr_array((idf[texts.indices] / texts.data, texts.indices, texts.indptr), texts.shape).max(1)
        added = idf[word] / norms.toarray().clip(1)
    cells = (np.arange(row_count), np.full(row_count, word))
    toggled = texts + sparse.csr_array((np.where(current != 0, -current, added), cells), texts.shape)
    return toggled if idf is None else sparse.csr_array(normalize(toggled))
