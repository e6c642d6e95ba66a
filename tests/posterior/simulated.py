"""Data with a known answer, and estimators that hold a ridge regression's draws, so that no sampler is compiled."""

import copy
import warnings
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.exceptions import ConvergenceWarning

from bayes_m2tv import M2TVClassifier, M2TVRegressor
from bayes_m2tv.estimators.preparation import prepare_fit
from bayes_m2tv.posterior.evidence import compute_targets
from bayes_m2tv.posterior.prior_draws import draw_prior

TASKS = ["north", "south", "east", "apart", "contrary"]
VIEWS = {"main": "main*", "echo": "echo*", "mirror": "mirror*", "junk": "junk*"}
WIDTH = 5
SHAPE = (2, 200)
HYPERPARAMETER_DRAWS = 50


def fit_ridge(estimator, X, y, task=None, noise=0.15, prior_sds=None, shape=SHAPE):
    """Independent draws given N(0, 1) priors, or `prior_sds` by term. Hyperparameters are resampled prior draws."""
    schema, dataset = estimator._read_training(X, y, task, None, is_classifier(estimator), None)
    fit = prepare_fit(schema, dataset, estimator.get_params(deep=False))
    model, rng = fit.model, np.random.default_rng(0)
    prior, indices = draw_prior(model, HYPERPARAMETER_DRAWS, 0, False), rng.integers(HYPERPARAMETER_DRAWS, size=shape)
    draws = {name: values[indices] for name, values in prior.flat.items()}
    draws["scales"] = np.full_like(draws["scales"], 0.01)
    draws["noise"] = np.full_like(draws["noise"], noise if model.likelihood.has_noise else 1)
    blocks = []
    for term in model.terms:
        columns = sparse.csr_array(term.compute_columns(model.design)).toarray()[:, None]
        is_task = model.design.task[:, None, None] == np.arange(model.task_count)[:, None]
        blocks.append(columns if term.sharing == "common" else columns * is_task)
    matrix = np.hstack([block.reshape(len(block), -1) for block in blocks])
    sizes = [block[0].size for block in blocks]
    sds = np.repeat([(prior_sds or {}).get(term.name, 1.0) for term in model.terms], sizes)
    covariance = np.linalg.inv(matrix.T @ matrix / noise**2 + np.diag(sds**-2))
    mean = compute_targets(model) @ matrix @ covariance / noise**2
    coefficients = mean + rng.standard_normal((*shape, *mean.shape)) @ np.linalg.cholesky(covariance).T
    for term, block, part in zip(model.terms, blocks, np.split(coefficients, np.cumsum(sizes), -1), strict=False):
        draws[f"coefficients/{term.name}"] = part.reshape(*part.shape[:3], *block.shape[1:])
    estimator.fit_ = replace(fit, inference="gibbs", posterior=replace(fit.posterior, draws=draws))
    estimator.schema_, estimator.converged_, estimator.interrupted_ = schema, False, False
    return estimator


def replace_draws(estimator, **draws):
    """A copy of `estimator` with these arrays among its draws."""
    changed, posterior = copy.copy(estimator), estimator.fit_.posterior
    changed.fit_ = replace(estimator.fit_, posterior=replace(posterior, draws=posterior.draws | draws))
    return changed


def build_regressor(**options):
    return M2TVRegressor(views=VIEWS, task_column="site", family="gaussian", smooth=False, **options)


@cache
def build_table():
    """Three related tasks, one unrelated and one opposed; a consistent view, an opposed one and a useless one."""
    rng, task = np.random.default_rng(0), np.repeat(np.arange(5), 150)
    main, echo, mirror, junk = rng.standard_normal((4, len(task), WIDTH))
    echo, mirror = 0.75 * main + 0.66 * echo, 0.75 * main + 0.66 * mirror
    common, apart = np.array([1.0, -1, 0.8, 0.6, -0.5]), np.array([1.0, 0.9, -0.6, 0.9, 0.3])
    slopes = np.array([common, common, common, apart, -common]) + 0.05 * rng.standard_normal((5, WIDTH))
    y = 100 + 10 * (((main + echo - 0.8 * mirror) * slopes[task]).sum(1) + 0.7 * rng.standard_normal(len(task)))
    blocks = {"main": main * 4, "echo": echo, "mirror": mirror, "junk": junk}
    X = pd.DataFrame({f"{name}{k}": block[:, k] for name, block in blocks.items() for k in range(WIDTH)})
    X["site"] = np.array(TASKS)[task]
    return X, np.where(np.arange(len(y)) % 150 < 110, y, np.nan), slopes


@cache
def fit_table(engine="ridge"):
    """`engine` is "ridge", or "gibbs" for the package's own sampler, which is slow."""
    if engine == "ridge":
        return fit_ridge(build_regressor(), *build_table()[:2], noise=0.25)
    estimator = build_regressor(inference=engine, chains=2, draws=300, n_jobs=1, random_state=0)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return estimator.fit(*build_table()[:2])


@cache
def fit_noise():
    X, y, _ = build_table()
    return fit_ridge(build_regressor(), X, 0 * y + np.random.default_rng(0).normal(size=len(y)), noise=1.0)


@cache
def build_documents():
    """Two topics, with 20 words of their own each, among 3,000."""
    rng, topic = np.random.default_rng(1), np.arange(240) % 2
    words = np.hstack([rng.integers(40, 3000, (240, 15)), rng.integers(20, size=(240, 6)) + 20 * topic[:, None]])
    counts = sparse.csr_array((np.ones(words.size), (np.repeat(np.arange(240), 21), words.ravel())), (240, 3000))
    return {"body": counts, "extra": rng.standard_normal((240, 2))}, topic, np.arange(240) // 120


@cache
def fit_documents(is_shuffled=False):
    X, topic, task = build_documents()
    y = np.random.default_rng(2).permutation(topic) if is_shuffled else topic
    y = np.where(np.arange(240) % 120 < 24, y, np.nan)
    return fit_ridge(M2TVClassifier(smooth=False), X, y, task, prior_sds={"views": 0.05})


@cache
def build_species():
    rng = np.random.default_rng(3)
    X = pd.DataFrame(rng.standard_normal((120, 2)), columns=["length", "width"], index=np.arange(120) + 1000)
    X["colour"] = rng.choice(["red", "green", "blue"], 120)
    kind = np.array(["long", "wide", "small"], object)[np.argmax([X.length, X.width, -X.length - X.width], 0)]
    return X, np.where(np.arange(120) < 80, kind, None)


@cache
def fit_species():
    """Three classes, one task and one view."""
    return fit_ridge(M2TVClassifier(smooth=False), *build_species(), noise=0.6)


@cache
def build_panel():
    """Three outcomes whose errors have correlation 0.8, and a category whose levels are 2 apart."""
    rng = np.random.default_rng(4)
    X = pd.DataFrame({"dose": rng.normal(50, 10, 100), "group": rng.choice(["a", "b"], 100), "same": 1.0})
    errors = np.sqrt(0.8) * rng.standard_normal((100, 1)) + np.sqrt(0.2) * rng.standard_normal((100, 3))
    y = (0.2 * X.dose + 2 * (X.group == "b")).to_numpy()[:, None] + errors
    y[80:] = np.nan
    return X, pd.DataFrame(y * [1, 10, 100], columns=["low", "middle", "high"])


@cache
def fit_panel():
    return fit_ridge(M2TVRegressor(family="gaussian", smooth=False), *build_panel(), noise=0.4)


@cache
def build_sales():
    """A skewed outcome, with a curve in `age`, an effect of each agent and a useless column with missing cells."""
    rng, row_count = np.random.default_rng(5), 240
    X = pd.DataFrame({"area": rng.normal(1500, 300, row_count), "age": rng.uniform(0, 50, row_count)})
    X["junk"] = np.where(np.arange(row_count) % 8, rng.standard_normal(row_count), np.nan)
    X["neighborhood"], X["agent"] = rng.choice(list("ABC"), row_count), rng.integers(12, size=row_count)
    eta = X.area / 1000 + ((X.age - 20) / 25) ** 2 + 0.3 * rng.standard_normal(12)[X.agent]
    return X, np.exp(11 + eta + 0.1 * rng.standard_normal(row_count)).rename("price")


@cache
def fit_sales(family="positive"):
    X, y = build_sales()
    options = {"task_column": "neighborhood", "group_columns": ["agent"], "family": family}
    options["views"] = {"size": ["area"], "history": ["age", "junk"]}
    if family == "count":
        X, options["exposure_column"] = X.assign(years=1 + X.index % 3), "years"
        y = (y * X.years / 10**4).round()
    elif family == "survival":
        X, options["event_column"] = X.assign(sold=X.index % 7 > 0), "sold"
    elif family == "gaussian":
        y = np.log(y)
    return fit_ridge(M2TVRegressor(**options), X, y, prior_sds={"smooth": 0.2})
