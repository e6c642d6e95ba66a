"""Simulated inputs of any size, whose tasks share most of their coefficients. Each is (estimator, X, y, task)."""

import numpy as np
import pandas as pd
from scipy import sparse

from bayes_m2tv import M2TVClassifier, M2TVRegressor

_FEATURE_COUNT, _ROWS_PER_LEVEL = 20, 20
_TOPIC_COUNT, _WORDS_PER_ROW, _COLUMNS_PER_ROW = 8, 100, 4


def simulate_numbers(row_count, task_count):
    """A linear regression on 20 Gaussian columns in two views."""
    rng, task = np.random.default_rng(0), np.arange(row_count) % task_count
    X = rng.standard_normal((row_count, _FEATURE_COUNT))
    slopes = rng.standard_normal(_FEATURE_COUNT) + rng.normal(0, 0.5, (task_count, _FEATURE_COUNT))
    y = np.vecdot(X, slopes[task]) * 2 / np.sqrt(_FEATURE_COUNT) + rng.standard_normal(row_count)
    views = {"first": slice(_FEATURE_COUNT // 2), "second": slice(_FEATURE_COUNT // 2, None)}
    return M2TVRegressor(views=views), X, y, task


def simulate_counts(row_count, task_count):
    """Overdispersed counts with an exposure, a curve in one of five columns, and a group level for every 20 rows."""
    rng, task = np.random.default_rng(0), np.arange(row_count) % task_count
    X = pd.DataFrame(rng.standard_normal((row_count, 5)), columns=list("abcde"))
    level_effects = rng.normal(0, 0.3, -(-row_count // _ROWS_PER_LEVEL))
    X = X.assign(level=rng.integers(len(level_effects), size=row_count), years=rng.uniform(0.5, 2, row_count))
    eta = 0.5 * np.sin(2 * X["a"]) + rng.normal(0.3, 0.1, task_count)[task] * X["b"] + level_effects[X["level"]]
    y = rng.poisson(X["years"] * np.exp(eta) * rng.gamma(5, 1 / 5, row_count))
    return M2TVRegressor(group_columns=["level"], exposure_column="years"), X, y, task


def simulate_words(row_count, task_count):
    """Two classes of documents, with four columns for each row. Frequencies follow Zipf's law, shifted by topic."""
    rng, task, width = np.random.default_rng(0), np.arange(row_count) % task_count, _COLUMNS_PER_ROW * row_count
    topic, shape = rng.integers(_TOPIC_COUNT, size=row_count), (row_count, _WORDS_PER_ROW)
    shift = topic[:, None] * (width // _TOPIC_COUNT) * (rng.random(shape) < 1 / 3)
    columns = ((width ** rng.random(shape)).astype(int) - 1 + shift) % width
    cells = (np.repeat(np.arange(row_count), _WORDS_PER_ROW), columns.ravel())
    X = sparse.csr_array((np.ones(columns.size), cells), (row_count, width)).sign() / np.sqrt(_WORDS_PER_ROW)
    topic_effects = rng.normal(0, 1.5, _TOPIC_COUNT) + rng.normal(0, 0.5, (task_count, _TOPIC_COUNT))
    latent = topic_effects[task, topic] + 2 * (X @ rng.standard_normal(width)) + rng.standard_normal(row_count)
    return M2TVClassifier(), X, (latent > np.median(latent)).astype(int), task
