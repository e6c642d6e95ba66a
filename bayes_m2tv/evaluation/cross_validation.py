"""Cross-validation by rows, subjects or tasks."""

import warnings
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.exceptions import ConvergenceWarning

from bayes_m2tv.estimators.options import check_choice, check_level
from bayes_m2tv.evaluation.folds import split_cells
from bayes_m2tv.evaluation.forecasts import Forecast, concatenate_forecasts
from bayes_m2tv.evaluation.holdout import hold_out
from bayes_m2tv.evaluation.scores import build_score_table
from bayes_m2tv.evaluation.study import Study, read_study


def evaluate(
    model: Any,
    X: Any,
    y: Any,
    split: str | None = None,
    cv: int = 5,
    *,
    task: Any = None,
    subject: Any = None,
    sample_weight: Any = None,
    level: float = 0.9,
    n_jobs: int | None = None,
    random_state: Any = 0,
) -> pd.DataFrame:
    """Cross-validate clones of `model` beside a pooled and a per-task linear baseline.

    Parameters
    ----------
    model : M2TVClassifier, M2TVRegressor or IteM2Classifier
    X, y, task, subject, sample_weight
        As for `fit`. `sample_weight` weights the scores too.
    split : {"rows", "subjects", "tasks"} or None
        What a fold holds out. None means subjects when they are named or there are several outcomes, else rows.
    cv : int
        The number of folds; fewer if there are fewer units to hold out.
    level : float
        The probability of the intervals.
    n_jobs : int or None
        Folds to run at once, through joblib.
    random_state : int, Generator or None
        Seeds the split. The fits use the model's own.

    Returns
    -------
    A row for each task that has labels, and "overall". The prefixes `pooled_` and `per_task_` mark the baselines.

    - Numbers and counts: `score` is R², beside `rmse` and `crps`. `coverage` and `width` are those of the intervals
      for a new outcome.
    - Survival times: `brier` is the censoring-weighted Brier score at the quartiles of the event times, and `score` is
      1 - `brier` over that of a constant. In `coverage`, a censored time counts by its probability of being inside.
    - Classes: `score` is accuracy, beside `log_loss`. `confidence` is the predicted class's mean probability, which
      should be near `score`; `width` is that of its interval; and `coverage` is how often the label is among the
      fewest classes that hold `level` of the probability, which should be at least `level`.
    """
    check_choice("split", split, (None, "rows", "subjects", "tasks"))
    if not isinstance(cv, Integral) or cv < 2:
        raise ValueError(f"cv must be a whole number of folds, 2 or more, not {cv!r}.")
    level = check_level(level)
    study = read_study(model, X, y, task, subject, sample_weight)
    split = split or ("rows" if study.subject is None else "subjects")
    folds = split_cells(study, split, cv, np.random.default_rng(random_state))
    # Folds that share a process can restore each other's warning filters out of order.
    with warnings.catch_warnings():
        results = Parallel(n_jobs)(delayed(_run_fold)(model, study, held, level, split == "tasks") for held in folds)
    converged, parts = zip(*results, strict=True)
    if not all(converged):
        warnings.warn(
            f"The fits of {converged.count(False)} of {len(folds)} folds did not converge, so their scores may be off. "
            "Allow more draws or time.",
            ConvergenceWarning,
            stacklevel=2,
        )
    forecasts = {method: concatenate_forecasts([part[method] for part in parts]) for method in parts[0]}
    return build_score_table(study, np.concatenate([np.flatnonzero(held) for held in folds]), forecasts, level)


def _run_fold(
    model: Any, study: Study, held: np.ndarray, level: float, new_tasks: bool
) -> tuple[bool, dict[str, Forecast]]:
    fitted, forecasts = hold_out(model, study, held, level, new_tasks)
    return getattr(fitted, "converged_", True), forecasts
