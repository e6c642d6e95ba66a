"""Small fitted models with awkward names, shared by the tests of the plots and of the report."""

from functools import cache

import numpy as np
import pandas as pd

from tests.estimators import studies

MARKUP, MATHS = "<b>x</b><script>document.title='run'</script>", r"$\oops$"
TASKS = [MATHS, "<b>north</b>", "東京"]
CLASSES = [MATHS, "<i>b</i>", "_c"]
VIEWS = {MATHS: [MARKUP, "a2"], "<u>v</u>": ["b1", "b2"]}
SHORT = {"draws": 60, "warmup": 8}


def simulate_table():
    """The rows of `studies.simulate_study`, so that fits share its compiled programs."""
    data = studies.simulate_study("regression")
    level = 10 + data.truth
    return data.X.rename(columns={"a1": MARKUP}).assign(
        site=np.repeat(TASKS, 100),
        level=level,
        two=np.take(CLASSES, level > 10),
        three=np.take(CLASSES, np.digitize(level, [9.5, 10.5])),
    )


def select_labelled_rows():
    return simulate_table()[studies.simulate_study("regression").labelled]


@cache
def get_model(outcome, inference="gibbs"):
    """A short fit of "level", "two" or "three", which has not converged."""
    table, kind = simulate_table(), "regression" if outcome == "level" else "probit"
    labels = table[outcome].where(studies.simulate_study(kind).labelled)
    return studies.fit_estimator(kind, table, labels, views=VIEWS, inference=inference, **SHORT)


def simulate_patients():
    """Survival times of 20 named people. One has a site and a town of their own, and each has 6 rows."""
    rng, person = np.random.default_rng(0), np.repeat(np.arange(20), 6)
    dose, noise = rng.normal(size=(2, len(person)))
    days = 100 * np.exp(dose + 0.5 * noise)
    return pd.DataFrame(
        {
            "person": [f"Secret person {index}" for index in person],
            "site": np.where(person == 0, "Secret site", np.take(["east", "west"], person % 2)),
            "town": np.where(person == 0, "Secret town", np.take(["Leeds", "York"], person > 8)),
            "doctor": [f"Secret doctor {index % 3}" for index in person],
            "dose": dose,
            "days": days.clip(max=300),
            "died": days < 300,
        }
    )


@cache
def get_survival_model():
    roles = {"subject_column": "person", "group_columns": ["doctor"], "event_column": "died"}
    return studies.fit_estimator("regression", simulate_patients(), "days", views=None, smooth=False, **roles, **SHORT)
