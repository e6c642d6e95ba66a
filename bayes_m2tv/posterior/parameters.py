"""The parameters of the paper's model, as labelled draws and tables: β, σ², K, Ψ, α, π and the spike flags."""

from collections.abc import Callable
from typing import Annotated

import numpy as np
import pandas as pd

from bayes_m2tv.data.schema import Schema
from bayes_m2tv.posterior.labelling import build_index, build_multi_index, concat_by_class
from bayes_m2tv.posterior.posterior import Posterior
from bayes_m2tv.posterior.predictor import build_linear_predictors
from bayes_m2tv.posterior.quantities import INTERVAL, Quantities, compute_intervals, find_leading_tasks

type PairDraws = Annotated[np.ndarray, "view_pairs draws"]

MAX_KERNEL_TASKS = 30
MAX_VIEW_PAIRS = 210
"""The blocks of Ψ for 20 views."""
MAX_CLUSTERED_PAIRS = 1275
"""The blocks of Ψ for 50 views."""
_BATCH_SIZE = 2**22


def compute_paper_parameters(posterior: Posterior, schema: Schema) -> dict[str, Quantities]:
    """Those that `posterior` stores. A scalar has the single label "", in an index without a name.

    task_kernel       K_tt' for t ≤ t', by (task, other)
    view_covariance   the strength of Ψ_vv' for v ≤ v', by (view, other); see `compute_block_strengths`
    spike             1 where Ψ_vv' = 0, for v < v', by (view, other)
    `describe_subsampling` says which tasks and views are left out.
    """
    draws, model = posterior.flat, posterior.model
    scalars: dict[str, np.ndarray] = {name: draws[name] for name in ("beta", "sigma2", "alpha", "pi") if name in draws}
    if has_allocations(posterior):
        scalars["active_atom_count"] = count_active_atoms(posterior)
    parameters = {
        name: Quantities(pd.Index([""]), values.reshape(len(values), -1).T[:1].astype(float))
        for name, values in scalars.items()
    }
    if "task_own" in draws:
        tasks = find_leading_tasks(model, MAX_KERNEL_TASKS)
        first, second = np.triu_indices(len(tasks))
        own, shared = draws["task_own"][:, tasks], draws["task_shared"][:, tasks]
        kernel = (shared @ shared.mT)[:, first, second] + own[:, first] ** 2 * (first == second)
        index = build_multi_index(task=(schema.task_names, tasks[first]), other=(schema.task_names, tasks[second]))
        parameters["task_kernel"] = Quantities(index, kernel.T)
    if has_allocations(posterior):
        chosen = find_leading_pairs(posterior, MAX_VIEW_PAIRS)
        index, pairs = _build_pair_index(posterior, schema)[chosen], model.structure.views.pairs[chosen]
        parameters["view_covariance"] = Quantities(index, compute_block_strengths(posterior, chosen))
        if (is_cross := pairs[:, 0] != pairs[:, 1]).any():
            parameters["spike"] = Quantities(index, 1.0 * compute_spikes(posterior)[chosen]).take(is_cross)
    return parameters


def split_by_class(posterior: Posterior) -> list[Posterior]:
    """`posterior` alone, or one for each class where the classes have separate hyperparameters."""
    if "task_own" in posterior.draws:
        return [posterior]
    return [predictor.posterior for predictor in build_linear_predictors(posterior)]


def build_class_tables(
    build_table: Callable[[Posterior, Schema], pd.DataFrame], posterior: Posterior, schema: Schema
) -> pd.DataFrame:
    """With an outer "class" level only where the classes have separate hyperparameters."""
    return concat_by_class([build_table(each, schema) for each in split_by_class(posterior)], schema)


def describe_subsampling(posterior: Posterior) -> dict[str, str]:
    """For each of `compute_paper_parameters` that is not complete, what it covers."""
    notes, task_count = {}, posterior.model.task_count
    if task_count > MAX_KERNEL_TASKS:
        notes["task_kernel"] = f"the {MAX_KERNEL_TASKS} tasks with the most labels, of {task_count:,}"
    if has_allocations(posterior) and (pair_count := len(posterior.model.structure.views.pairs)) > MAX_VIEW_PAIRS:
        note = f"the {MAX_VIEW_PAIRS} blocks among the first views, of {pair_count:,}"
        notes |= dict.fromkeys(("view_covariance", "spike"), note)
    return notes


def has_mixture(posterior: Posterior) -> bool:
    """Whether the draws hold the whole state of the matrix DP, which those of a converted model do not."""
    return "atom_roots" in posterior.draws


def has_allocations(posterior: Posterior) -> bool:
    """Whether the draws hold the allocations and spike flags, and the atoms or else the strengths of Ψ's blocks."""
    return "allocation" in posterior.draws


def find_leading_pairs(posterior: Posterior, max_count: int) -> np.ndarray:
    """Indices of `max_count` pairs of views, which cover every block among as many of the first views as possible."""
    return np.sort(np.argsort(posterior.model.structure.views.pairs[:, 1], kind="stable")[:max_count])


def get_reported_scalars(posterior: Posterior) -> dict[str, Annotated[np.ndarray, "draws"]]:
    """Those of σ², α and π that are stored and matter: σ² where the graph has an edge, α and π with several views."""
    scalars = {"sigma2": posterior.flat["sigma2"][:, 0]} if posterior.model.graph.root.any() else {}
    if len(find_reported_pairs(posterior)):
        scalars |= {name: posterior.flat[name] for name in ("alpha", "pi")}
    return scalars


def find_reported_pairs(posterior: Posterior) -> np.ndarray:
    """Indices of the pairs of different views whose spike probability the summary judges. That needs draws of π."""
    if "pi" not in posterior.draws:
        return np.zeros(0, int)
    chosen = find_leading_pairs(posterior, MAX_VIEW_PAIRS)
    return chosen[np.not_equal(*posterior.model.structure.views.pairs[chosen].T)]


def compute_spikes(posterior: Posterior) -> PairDraws:
    """Whether each pair's atom is spiked. For two different views, that is whether Ψ_vv' = 0."""
    if "view_covariance" in posterior.draws:
        return compute_block_strengths(posterior, np.arange(posterior.flat["allocation"].shape[1])) == 0
    return np.take_along_axis(posterior.flat["is_spiked"], posterior.flat["allocation"], 1).T


def compute_spike_prior(posterior: Posterior) -> float:
    """The prior P(Ψ_vv' = 0) = E[π], for two views that the model pairs."""
    spike, slab = posterior.model.prior.spike
    return spike / (spike + slab)


def count_active_atoms(posterior: Posterior) -> Annotated[np.ndarray, "draws"]:
    """The atoms that are not spiked and to which some pair is allocated."""
    is_used = np.zeros(posterior.flat["is_spiked"].shape, bool)
    np.put_along_axis(is_used, posterior.flat["allocation"], True, 1)
    return (is_used & ~posterior.flat["is_spiked"]).sum(1)


def compute_block_strengths(posterior: Posterior, chosen: np.ndarray) -> PairDraws:
    """Σ_k Var(s_k) Ψ_vv'[k, k] for the `chosen` pairs: the trace of the block, in units of the variance of η."""
    views, strengths = posterior.model.structure.views, []
    first, second = views.pairs[chosen].T
    if "view_covariance" in posterior.draws:
        return posterior.flat["view_covariance"][:, first, second].T
    step = max(1, _BATCH_SIZE // max(views.membership.size, posterior.model.truncation * len(views.block) ** 2))
    for start in range(0, posterior.draw_count, step):
        weights, assignment, roots = posterior.compute_view_covariance(slice(start, start + step))
        traces = assignment @ ((roots**2).sum(-1) @ views.score_variance)[..., None]
        strengths.append((weights.mT @ (weights * traces))[:, first, second])
    return np.concatenate(strengths).T


def build_task_adjacency(posterior: Posterior, schema: Schema) -> pd.DataFrame:
    """B without its diagonal, scaled to a mean degree of 1."""
    root = posterior.model.graph.root
    # The low-rank form leaves small negative weights where an edge is absent.
    adjacency = (root @ root.T).clip(0)
    np.fill_diagonal(adjacency, 0)
    return _label_task_matrix(adjacency, schema)


def build_task_kernel(posterior: Posterior, schema: Schema) -> pd.DataFrame:
    """The posterior mean of K = diag(own²) + shared shared'."""
    own, shared = posterior.flat["task_own"], posterior.flat["task_shared"]
    kernel, step = np.diag((own.astype(float) ** 2).sum(0)), max(1, _BATCH_SIZE // shared[0].size)
    for start in range(0, len(shared), step):
        roots = np.hstack(list(shared[start : start + step]), dtype=float)
        kernel += roots @ roots.T
    return _label_task_matrix(kernel / len(own), schema)


def build_view_dependence(posterior: Posterior, schema: Schema, level: float) -> pd.DataFrame:
    """For every two views. The block of two views that the model does not pair is 0 in every draw."""
    _check_allocations(posterior)
    pairs, view_count = posterior.model.structure.views.pairs, len(schema.views)
    chosen = np.flatnonzero(pairs[:, 0] != pairs[:, 1])
    figures = np.zeros((view_count, view_count, 1 + len(INTERVAL)))
    figures[..., 0] = 1
    figures[*pairs[chosen].T] = np.column_stack(
        [
            compute_spikes(posterior)[chosen].mean(1),
            compute_intervals(compute_block_strengths(posterior, chosen), level),
        ]
    )
    first, second = np.triu_indices(view_count, 1)
    index = build_multi_index(view=(schema.view_names, first), other=(schema.view_names, second))
    return pd.DataFrame(figures[first, second], index, ["spike_probability", "strength", *INTERVAL[1:]])


def build_view_clusters(posterior: Posterior, schema: Schema) -> pd.DataFrame:
    """P(z_p = z_q) for the pairs p and q of views, those of a view with itself included."""
    _check_allocations(posterior)
    chosen = find_leading_pairs(posterior, MAX_CLUSTERED_PAIRS)
    allocation, counts = posterior.flat["allocation"][:, chosen], np.zeros((len(chosen), len(chosen)))
    for atom in np.unique(allocation):
        is_allocated = (allocation == atom).astype(np.float32)
        counts += is_allocated.T @ is_allocated
    index = _build_pair_index(posterior, schema)[chosen]
    return pd.DataFrame(counts / len(allocation), index, index)


def _check_allocations(posterior: Posterior) -> None:
    if not has_allocations(posterior):
        raise ValueError(
            "This model's file does not store the draws of the matrix DP. "
            "Fit it again, or call extend(), which refits it from its stored rows."
        )


def _build_pair_index(posterior: Posterior, schema: Schema) -> pd.MultiIndex:
    first, second = posterior.model.structure.views.pairs.T
    return build_multi_index(view=(schema.view_names, first), other=(schema.view_names, second))


def _label_task_matrix(matrix: np.ndarray, schema: Schema) -> pd.DataFrame:
    return pd.DataFrame(matrix, build_index(schema.task_names, "task"), build_index(schema.task_names, "other"))
