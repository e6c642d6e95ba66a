"""Survival curves by disease group, from censored times. It writes survival.png and survival.html.

    BAYES_M2TV_DATA=path/to/data python examples/survival.py

The data are SUPPORT (Knaus et al. 1995).
"""

import os
from pathlib import Path

import pandas as pd

from bayes_m2tv import M2TVRegressor
from bayes_m2tv.plots import plot_survival
from bayes_m2tv.report import write_report

patients = pd.read_csv(Path(os.environ["BAYES_M2TV_DATA"]) / "support.csv.gz").sample(1000, random_state=0)
# `death` is 1 where `days` is the time of death, and 0 where follow-up ended first.
model = M2TVRegressor(
    views={"history": ["age", "sex", "cancer"], "vitals": ["blood_pressure", "heart_rate", "coma_score"]},
    task_column="disease_group",
    event_column="death",
    random_state=0,
).fit(patients, "days")

print(model.predict_survival(patients, [30, 365], by="disease_group").round(2))
plot_survival(model, patients, range(0, 1500, 30), by="disease_group").figure.savefig("survival.png")
write_report(model, "survival.html")
