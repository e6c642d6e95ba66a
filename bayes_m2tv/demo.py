"""The `demo` command: a fit on scikit-learn's bundled diabetes data set."""

import textwrap

import numpy as np
import pandas as pd
from sklearn.datasets import load_diabetes

from bayes_m2tv.estimators.regressor import M2TVRegressor
from bayes_m2tv.evaluation.holdout import hold_out
from bayes_m2tv.evaluation.scores import build_score_table
from bayes_m2tv.evaluation.study import read_study
from bayes_m2tv.posterior.summary import describe_convergence

_LABELS_PER_TASK = 10
_VIEWS = {"examination": ["age", "bmi", "bp"], "blood": ["s1", "s2", "s3", "s4", "s5", "s6"]}
_LEVEL = 0.9
_HEADINGS = {
    "rows": "held out",
    "rmse": "M2TV",
    "pooled_rmse": "pooled ridge",
    "per_task_rmse": "per-task ridge",
    "coverage": f"in {_LEVEL:.0%} interval",
}


def run_demo(seed: int = 0) -> str:
    """Fit on `_LABELS_PER_TASK` random patients of each group, and return a report of the held-out scores."""
    patients = _load_patients()
    labelled = patients.groupby("group").sample(_LABELS_PER_TASK, random_state=seed).index
    is_held_out = ~patients.index.isin(labelled)
    model = M2TVRegressor(views=_VIEWS, task_column="group", random_state=seed)
    study = read_study(model, patients, "target")
    fitted, forecasts = hold_out(model, study, is_held_out, _LEVEL)

    scores = build_score_table(study, np.flatnonzero(is_held_out), forecasts, _LEVEL)
    scores = scores[list(_HEADINGS)].rename(columns=_HEADINGS)
    examples = (
        patients.loc[is_held_out, ["group", "target"]].rename(columns={"target": "actual"}).rename_axis("patient")
    )
    examples["predicted"] = forecasts["model"]["point"]
    examples[["lower", "upper"]] = forecasts["model"]["interval"]
    introduction = (
        f"How far has diabetes progressed after a year? The data are {len(patients)} patients (Efron, Hastie, "
        f"Johnstone and Tibshirani 2004). The tasks are {len(scores) - 1} groups by sex and age, and the views are an "
        f"examination and a blood test. The fit sees the outcome of {_LABELS_PER_TASK} random patients in each group."
    )
    return "\n\n".join(
        [
            textwrap.fill(introduction, 100),
            f"Root mean squared error on the other {is_held_out.sum()} patients (lower is better):",
            scores.reset_index().to_string(
                index=False, float_format="{:.1f}".format, formatters={_HEADINGS["coverage"]: "{:.0%}".format}
            ),
            f"The first few of them, with {_LEVEL:.0%} credible intervals:",
            examples.head().reset_index().to_string(index=False, float_format="{:.0f}".format),
            textwrap.fill(describe_convergence(fitted.fit_, fitted.converged_), 100),
        ]
    )


def _load_patients() -> pd.DataFrame:
    table = load_diabetes(as_frame=True, scaled=False).frame
    age = pd.cut(table["age"], [0, 44, 54, np.inf], labels=["19-44", "45-54", "55-79"]).astype(str)
    return table.assign(group=table["sex"].map("sex {:.0f}, age ".format) + age)
