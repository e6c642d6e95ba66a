"""Two tuned linear models: "pooled" has one set of slopes for all tasks, and "per_task" has a set for each.

Both have an intercept for each task and each group level, and the likelihood of the model that they are compared with.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import sparse
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from bayes_m2tv.data.dataset import Matrix
from bayes_m2tv.model.likelihoods.likelihood import Latent, Likelihood, Outcomes
from bayes_m2tv.posterior.baselines.ridge import Dispersion, fit_ridge, predict_eta, tune_ridge

# An indicator's value. Above 1, it gives intercepts a weaker penalty than slopes.
_INDICATOR_SCALE = 3.0


def predict_baselines(
    likelihood: Likelihood,
    views: Sequence[Matrix],
    groups: Sequence[np.ndarray],
    outcomes: Outcomes,
    train: np.ndarray,
    test: np.ndarray,
) -> dict[str, Latent]:
    """Each baseline's prediction for the rows at the indices `test`, from the labels of those at `train`."""
    training, latents = outcomes.take(train), {}
    for name, design in _build_designs(views, groups, outcomes.task, train):
        tuned = tune_ridge(likelihood, design[train], training)
        labels = likelihood.encode(training)
        coefficients = fit_ridge(likelihood, design[train], labels, tuned.penalty, tuned.fit_dispersion)
        latents[name] = _build_latent(predict_eta(design[test], coefficients), tuned.dispersion, outcomes.take(test))
    return latents


def cross_validate_baselines(
    likelihood: Likelihood, views: Sequence[Matrix], groups: Sequence[np.ndarray], outcomes: Outcomes
) -> dict[str, Latent]:
    """Each baseline's out-of-fold prediction for every row. The same folds pick the penalty."""
    latents = {}
    for name, design in _build_designs(views, groups, outcomes.task, np.arange(len(outcomes.y))):
        tuned = tune_ridge(likelihood, design, outcomes)
        latents[name] = _build_latent(tuned.eta, tuned.dispersion, outcomes)
    return latents


def _build_latent(eta: np.ndarray, dispersion: Dispersion, outcomes: Outcomes) -> Latent:
    """A point estimate is a posterior with one draw."""
    noise = np.full((len(outcomes.task), 1), dispersion.noise)
    return Latent(eta[..., None], noise, dispersion.parameters[:, None], outcomes.task, outcomes.exposure)


def _build_designs(
    views: Sequence[Matrix], groups: Sequence[np.ndarray], task: np.ndarray, train: np.ndarray
) -> Iterator[tuple[str, sparse.csr_array]]:
    features = sparse.hstack([sparse.csr_array(view) for view in _scale_views(views, train)], format="coo")
    task_columns = np.unique(
        task[features.row].astype(np.int64) * features.shape[1] + features.col, return_inverse=True
    )
    task_features = sparse.coo_array(
        (features.data, (features.row, task_columns[1])), (len(task), len(task_columns[0]))
    )
    indicators = [_build_indicators(levels) for levels in (task, *groups)]
    for name, slopes in {"pooled": features, "per_task": task_features}.items():
        design = sparse.hstack([slopes, *indicators], format="csr")
        yield name, design[:, np.unique(design[train].indices)]


def _build_indicators(levels: np.ndarray) -> sparse.coo_array:
    """Level -1, which is missing, has no column."""
    rows = np.flatnonzero(levels >= 0)
    return sparse.coo_array(
        (np.full(len(rows), _INDICATOR_SCALE), (rows, levels[rows])), (len(levels), levels.max() + 1)
    )


def _scale_views(views: Sequence[Matrix], train: np.ndarray) -> list[Matrix]:
    """Dense columns are standardised. Sparse views get entries of one size, and together rows of about unit length.

    With equal norms for all sparse views, one with a few rare words would dominate the others.
    """
    entries = sum(view[train].nnz for view in views if not isinstance(view, np.ndarray)) / len(train)

    def scale_view(view: Matrix) -> Matrix:
        if isinstance(view, np.ndarray):
            imputer = SimpleImputer(add_indicator=True, keep_empty_features=True)
            return make_pipeline(imputer, StandardScaler()).fit(view[train]).transform(view)
        values = view[train].data
        return view / (np.linalg.norm(values) * np.sqrt(entries / max(len(values), 1)) or 1.0)

    return [scale_view(view) for view in views]
