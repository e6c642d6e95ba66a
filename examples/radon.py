"""Rank counties by radon level, with small counties shrunk towards their state. It writes radon.png.

    BAYES_M2TV_DATA=path/to/data python examples/radon.py

The data are the US EPA's survey of homes, as in Gelman and Hill 2007.
"""

import os
from pathlib import Path

import pandas as pd

from bayes_m2tv import M2TVRegressor
from bayes_m2tv.plots import plot_means

homes = pd.read_csv(Path(os.environ["BAYES_M2TV_DATA"]) / "radon.csv.gz").query("state in ['MN', 'ND']")
model = M2TVRegressor(
    views={"house": ["floor", "has_basement"], "county": ["county_uranium"]},
    task_column="county",
    group_columns=["state"],
    random_state=0,
).fit(homes, "radon")

print(model.estimate_effects().round(2), end="\n\n")
print(model.estimate_means(homes, by="county").nlargest(10, "mean").round(1))
plot_means(model, homes, "radon", by="county").figure.savefig("radon.png")
