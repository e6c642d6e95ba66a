"""Held-out scores of a model, beside two linear baselines."""

from bayes_m2tv.evaluation.cross_validation import evaluate

__all__ = ["evaluate"]
