"""Tuned linear models, beside whose held-out scores the summary, the report and `evaluate` put the model's."""
