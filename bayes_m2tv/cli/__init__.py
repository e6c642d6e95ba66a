"""The `bayes-m2tv` command. Only click is imported before a command runs, which keeps `--help` fast."""

from bayes_m2tv.cli.commands import main

__all__ = ["main"]
