"""Small simulated studies, and fits of them. They share a few array shapes, because each new shape is compiled."""

import warnings
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from bayes_m2tv import M2TVClassifier, M2TVRegressor
from bayes_m2tv.estimators import fitting

ESTIMATORS = {"regression": M2TVRegressor, "probit": M2TVClassifier}
KINDS = tuple(ESTIMATORS)
ENGINES = ("gibbs", "variational")
VIEWS = {"a": ["a1", "a2"], "b": ["b1", "b2"]}
COLUMNS = ["a1", "a2", "b1", "b2"]
SITES = ["east", "north", "west"]
OUTCOMES = ["first", "second", "third"]
WEIGHTS = np.array([1.0, -0.7, 0.5, 0.3])
NOISE = 0.4
IGNORE_CONVERGENCE_WARNINGS = "ignore::sklearn.exceptions.ConvergenceWarning"


class Study(NamedTuple):
    X: pd.DataFrame
    eta: np.ndarray
    truth: np.ndarray
    labelled: np.ndarray

    @property
    def y(self):
        return np.where(self.labelled, self.truth, np.nan)


def simulate_study(kind, labels=10, seed=0):
    """Three sites of 100 rows, whose weights are nearly the same."""
    rng, task = np.random.default_rng(seed), np.repeat(np.arange(3), 100)
    x = rng.standard_normal((300, 4))
    eta = (x * (WEIGHTS + 0.1 * rng.standard_normal((3, 4)))[task]).sum(1)
    table = pd.DataFrame(x, columns=COLUMNS).assign(site=np.array(SITES)[task])
    return Study(
        table, eta, convert_to_outcome(kind, eta + NOISE * rng.standard_normal(300)), np.arange(300) % 100 < labels
    )


def simulate_panel(kind):
    """Three outcomes of 200 subjects, whose errors are large and mostly shared. 40 subjects have most outcomes."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((200, 4))
    eta = x @ (WEIGHTS + 0.1 * rng.standard_normal((3, 4))).T / 2
    latent = eta + rng.standard_normal((200, 1)) + 0.25 * rng.standard_normal((200, 3))
    labelled = (np.arange(200) < 40)[:, None] & (np.arange(600).reshape(200, 3) % 16 > 0)
    return Study(pd.DataFrame(x, columns=COLUMNS), eta, convert_to_outcome(kind, latent), labelled)


def convert_to_outcome(kind, latent):
    return latent if kind == "regression" else (latent > 0).astype(float)


def simulate_documents(row_count, column_count, length=20):
    """Word counts and their topics. Half of a document's words come from its topic's 100 words."""
    rng = np.random.default_rng(0)
    topic = rng.integers(2, size=row_count)
    topical = 100 * topic[:, None] + rng.integers(100, size=(row_count, length // 2))
    words = np.hstack([topical, rng.integers(column_count, size=(row_count, length // 2))])
    indices = (np.repeat(np.arange(row_count), length), words.ravel())
    return sparse.csr_array((np.ones(words.size), indices), (row_count, column_count)), topic


def build_estimator(kind, **options):
    defaults = {"views": VIEWS, "task_column": "site", "chains": 2, "draws": 200, "n_jobs": 1, "random_state": 0}
    return ESTIMATORS[kind](**defaults | options)


def fit_estimator(kind, X=None, y=None, **options):
    """A short fit, of `simulate_study(kind)` unless other data are given."""
    data = simulate_study(kind)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return build_estimator(kind, **options).fit(data.X if X is None else X, data.y if y is None else y)


@cache
def get_cached_fit(kind, inference="gibbs"):
    """Shared between tests, which must not mutate it."""
    return fit_estimator(kind, inference=inference)


@cache
def get_cached_panel_fit(kind, inference="gibbs"):
    data = simulate_panel(kind)
    return fit_estimator(kind, data.X, pd.DataFrame(data.y, columns=OUTCOMES), task_column=None, inference=inference)


def predict_mean(model, X, **keywords):
    """The expected outcome, or the probability of the second class."""
    if isinstance(model, M2TVRegressor):
        return model.predict(X, **keywords)
    return model.predict_proba(X, **keywords)[..., 1]


def predict_interval_width(model, X, **keywords):
    return np.diff(model.predict_interval(X, of="mean", **keywords))[..., 0]


def compute_rms(values):
    return np.sqrt(np.mean(np.square(values)))


def assert_same_draws(first, second, X):
    np.testing.assert_array_equal(first.predict_draws(X, of="mean"), second.predict_draws(X, of="mean"))


def patch_progress_callback(monkeypatch, report):
    """Call `report(done, total)` between a fit's rounds, in place of the progress bar."""

    @contextmanager
    def open_progress_bar(*_):
        yield report

    monkeypatch.setattr(fitting, "open_progress_bar", open_progress_bar)
