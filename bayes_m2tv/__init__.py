"""Bayesian multi-task, multi-view learning. Public names load on first use, which keeps the import quick."""

from importlib import import_module
from typing import Any

_HOMES = {
    "IteM2Classifier": "estimators.item2",
    "M2TVClassifier": "estimators.classifier",
    "M2TVRegressor": "estimators.regressor",
    "Prior": "model.prior",
    "compare_starts": "evaluation.starts",
    "evaluate": "evaluation",
    "load": "estimators.saving",
    "plot_starts": "plots.starts",
    "simulate": "posterior.simulation",
    "split_vocabulary": "data.vocabulary",
    "task_kernel": "model.task_graph",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
