"""Cross-validate a count model beside two baselines.

    BAYES_M2TV_DATA=path/to/data python examples/visits.py

The data are doctor visits of older Americans (Deb and Trivedi 1997).
"""

import os
from pathlib import Path

import pandas as pd

from bayes_m2tv import M2TVRegressor, evaluate

people = pd.read_csv(Path(os.environ["BAYES_M2TV_DATA"]) / "doctor_visits.csv.gz").sample(900, random_state=0)
model = M2TVRegressor(
    views={"health": ["health", "chronic_conditions"], "economy": ["school_years", "private_insurance", "medicaid"]},
    task_column="region",
    family="count",
    random_state=0,
)

# A lower CRPS is better. The 90% intervals of counts should cover at least 90%.
scores = evaluate(model, people, "visits", cv=3)
print(scores[["rows", "crps", "pooled_crps", "per_task_crps", "coverage"]].round(2))
