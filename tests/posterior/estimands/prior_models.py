"""Estimators whose posterior is a sample of the prior. Nothing is compiled, and `predict_draws` is their oracle."""

from dataclasses import replace
from functools import cache
from unittest.mock import patch

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from bayes_m2tv import M2TVClassifier, M2TVRegressor
from bayes_m2tv.estimators.preparation import prepare_fit
from bayes_m2tv.model import building
from bayes_m2tv.posterior.prior_draws import draw_prior
from tests.small_problems import LIGHT

DRAW_COUNT = 40
FAMILIES = ("gaussian", "student", "positive", "count", "survival", "binary", "ordinal", "multinomial")
VIEWS = {"person": ["dose", "smoker"], "place": ["area"]}


def build_estimator(X, y, estimator=M2TVRegressor, ridge_form="kernel", fit_arguments=None, **options):
    model, arguments = estimator(prior=LIGHT, **options), fit_arguments or {}
    schema, dataset = model._read_training(
        X, y, arguments.get("task"), None, is_classifier(model), arguments.get("sample_weight")
    )
    with patch.object(building, "_choose_ridge_form", lambda *_: ridge_form):
        fit = prepare_fit(schema, dataset, model.get_params(deep=False))
    model.schema_, model.fit_ = schema, replace(fit, posterior=draw_prior(fit.model, DRAW_COUNT, 0))
    return model


def build_table(row_count=90, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "site": rng.choice(["east", "north", "west"], row_count, p=[0.5, 0.3, 0.2]),
            "ward": rng.choice(list("pqrst"), row_count),
            "dose": rng.normal(500, 100, row_count),
            "smoker": rng.integers(2, size=row_count),
            "area": rng.choice(["city", "farm", "town"], row_count, p=[0.2, 0.2, 0.6]),
            "years": rng.uniform(0.5, 2, row_count),
            "died": rng.integers(2, size=row_count),
        }
    )


def build_outcome(table, family):
    """Curved in `dose`, so that the model has a smooth term."""
    latent = ((table["dose"] - 500) / 100) ** 2 + 0.1 * np.random.default_rng(1).standard_normal(len(table)) - 1
    classes = np.digitize(latent, [-0.6, 0.3])
    amounts = dict.fromkeys(["positive", "survival"], np.exp(latent / 2)) | {"count": np.round(np.exp(latent / 2) * 4)}
    return np.array((amounts | {"binary": classes > 0, "ordinal": classes, "multinomial": classes}).get(family, latent))


@cache
def get_estimator(family, ridge_form="kernel", smooth="auto"):
    """Shared between tests, which must not change it. Every row of `build_table()` is labelled."""
    table, is_categorical = build_table(), family in ("binary", "ordinal", "multinomial")
    roles = {"count": {"exposure_column": "years"}, "survival": {"event_column": "died"}}.get(family, {})
    options = {"family": family, "views": VIEWS, "task_column": "site", "group_columns": ["ward"], "smooth": smooth}
    estimator = M2TVClassifier if is_categorical else M2TVRegressor
    # The oracles need the smooth term in every family, whatever its screen finds in so few rows.
    with patch("bayes_m2tv.model.terms.smooth._MIN_LOG_BAYES_FACTOR", -np.inf):
        return build_estimator(table, build_outcome(table, family), estimator, ridge_form, **options, **roles)


@cache
def get_panel_estimator(family="gaussian"):
    table = build_table(40)
    y = build_outcome(table, family)
    return build_estimator(table, pd.DataFrame({"low": y, "high": 100 * y[::-1]}), family=family, views=VIEWS)


def draw_means(model, X, **keywords):
    """(rows, [outcomes], [classes], draws)."""
    return np.moveaxis(model.predict_draws(X, of="mean", **keywords).to_numpy()[0], 0, -1)


def assert_summarizes(table, draws, level=0.9, rtol=1e-6):
    """`draws` is (*the table's rows, draws)."""
    draws = np.reshape(draws, (-1, DRAW_COUNT))
    expected = np.column_stack([draws.mean(1), *np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=1)])
    np.testing.assert_allclose(table[["mean", "lower", "upper"]], expected, rtol=0, atol=rtol * abs(expected).max())
    if "P(>0)" in table:
        np.testing.assert_allclose(table["P(>0)"], (draws > 0).mean(1), atol=1.5 / DRAW_COUNT)
