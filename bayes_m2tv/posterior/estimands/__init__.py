"""Answers about groups of rows, in the user's units: means, contrasts, effects, survival and sources of variance."""
