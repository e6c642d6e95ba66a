"""Tasks that are new at prediction join the graph, and their coefficients are drawn given the fitted tasks'."""

from typing import Annotated, NamedTuple

import numpy as np

from bayes_m2tv.data.dataset import Dataset
from bayes_m2tv.features.scaling import compute_task_profiles
from bayes_m2tv.model.model import Model
from bayes_m2tv.posterior.posterior import Posterior


class NewTask(NamedTuple):
    """In each draw, coefficients that K links are weight × links @ the fitted tasks', plus spread × a prior draw."""

    links: Annotated[np.ndarray, "tasks"]
    weight: Annotated[np.ndarray, "draws"]
    spread: Annotated[np.ndarray, "draws"]


def compute_links(
    model: Model, dataset: Dataset, given: np.ndarray | None = None
) -> Annotated[np.ndarray, "new_tasks tasks"]:
    """Edge weights, in the units in which the fitted tasks have mean degree 1.

    `given` holds those from the user's graph, with a row of NaN for a task that it lacks.
    """
    task_count, features = model.task_count, model.features
    shape, rows = (len(dataset.task_names) - task_count, task_count), np.flatnonzero(dataset.task >= task_count)
    if not len(rows) or model.task_prior != "graph":
        return np.full(shape, (model.task_prior == "exchangeable") / max(task_count - 1, 1))
    profiles = compute_task_profiles(
        features.scalers, features.scale_views(dataset, rows), dataset.task[rows], len(dataset.task_names)
    )
    links, total = (profiles[task_count:] @ features.profiles.T).toarray(), features.profiles.sum(0)
    mean_degree = (total @ total - features.profiles.power(2).sum()) / task_count
    links /= mean_degree if mean_degree > 1e-12 * (total @ total) else links.sum(1, keepdims=True).clip(1e-300)
    return links if given is None else np.where(np.isnan(given), links, given)


def build_new_tasks(posterior: Posterior, links: Annotated[np.ndarray, "new_tasks tasks"]) -> list[NewTask]:
    """K's precision, β (Δ + I/σ²), gives each new task's conditional distribution."""
    precisions = links.sum(1)[:, None] + 1 / posterior.flat["sigma2"][:, 0]
    spreads = np.sqrt((1 / (posterior.flat["beta"] * precisions)).clip(max=1))
    return list(map(NewTask, links, 1 / precisions, spreads, strict=True))
