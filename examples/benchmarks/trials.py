"""One split of a real data set: a fit with most labels hidden, and its scores on the hidden ones."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from benchmarking import fit_quietly, time_call
from datasets import Case, load_case
from sklearn.metrics import log_loss

from bayes_m2tv import IteM2Classifier, M2TVClassifier, M2TVRegressor


@dataclass(frozen=True)
class Trial:
    case: Case
    labelled: np.ndarray
    fitted: np.ndarray
    """The rows that the fit sees, with or without a label."""
    options: dict
    """The estimator's parameters."""

    def select_rows(self, rows):
        """X, task and subject for a mask or for indices."""
        case = self.case
        X = {name: view[rows] for name, view in case.views.items()}
        if case.groups:
            X["groups"] = pd.DataFrame({name: codes[rows] for name, codes in case.groups.items()})
        return {"X": X, "task": case.task[rows], "subject": None if case.subject is None else case.subject[rows]}

    def get_fit_arguments(self):
        return self.select_rows(self.fitted) | {"y": np.where(self.labelled, self.case.y, np.nan)[self.fitted]}

    def build_model(self):
        return (M2TVClassifier if self.case.kind == "binary" else M2TVRegressor)(**self.options)


def make_trial(setting, seed, **options):
    """The setting heart@50 has 50 labels in each task, and school@0.75 has labels on 75% of the rows."""
    name, _, size = setting.partition("@")
    if not size:
        raise SystemExit(f"A setting is a data set and a size, such as heart@50, not {setting!r}.")
    case = load_case(name)
    labelled = case.sample_labelled(float(size), seed)
    options = {"random_state": seed, "group_columns": list(case.groups) or None} | options
    return Trial(case, labelled, np.ones_like(labelled), options)


def score_model(trial):
    """The Bayesian model's scores on the unlabelled rows. `width` is that of the 90% intervals."""
    model, seconds = time_call(fit_quietly, trial.build_model(), **trial.get_fit_arguments())
    mean, lower, upper = model.predict_table(**trial.select_rows(~trial.labelled)).iloc[:, -3:].to_numpy().T
    truth = trial.case.y[~trial.labelled]
    if trial.case.kind == "binary":
        scores = {
            "error": np.mean((mean > 0.5) != truth),
            "log-loss": log_loss(truth, mean),
            "confidence": np.maximum(mean, 1 - mean).mean(),
        }
    else:
        scores = {
            "RMSE/sd": np.sqrt(np.mean((mean - truth) ** 2)) / trial.case.y.std(),
            "coverage": np.mean((lower <= truth) & (truth <= upper)),
        }
    return scores | {"width": np.mean(upper - lower), "converged": float(model.converged_), "seconds": seconds}


def score_item2(trial, b="auto"):
    """The error of IteM²'s transduction, and the time of its fit."""
    model, seconds = time_call(IteM2Classifier(b=b).fit, **trial.get_fit_arguments())
    return {"error": np.mean((model.transduction_ != trial.case.y)[~trial.labelled]), "seconds": seconds}
