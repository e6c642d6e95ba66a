"""A synthetic data set from one draw of the prior."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral
from typing import Annotated, NamedTuple

import numpy as np

from bayes_m2tv.data.dataset import Dataset
from bayes_m2tv.model.building import MAX_VIEWS, ModelOptions, build_model
from bayes_m2tv.model.likelihoods.gaussian import Gaussian
from bayes_m2tv.model.matrix_dp import ViewCovariance
from bayes_m2tv.model.prior import Prior
from bayes_m2tv.model.task_graph import TaskCovariance
from bayes_m2tv.posterior.posterior import Posterior
from bayes_m2tv.posterior.prior_draws import draw_prior, draw_prior_outcomes

MAX_TASKS = 2000
MAX_VALUES = 100_000_000
_FACTOR_COUNT = 2


class Truth(NamedTuple):
    """Every parameter that was drawn. Coefficients apply to the scaled features."""

    scales: dict[str, float]
    """Each term's standard deviations, by name."""
    decay: Annotated[np.ndarray, "blocks"]
    """κ."""
    beta: float
    sigma2: float
    task_kernel: Annotated[np.ndarray, "tasks tasks"]
    """K."""
    view_covariance: Annotated[np.ndarray, "views*rank views*rank"]
    """Ψ."""
    alpha: float
    pi: float
    sticks: Annotated[np.ndarray, "views atoms-1"]
    atoms: Annotated[np.ndarray, "atoms atom_rank atom_rank"]
    """Each Θ_h, spiked or not."""
    pairs: Annotated[np.ndarray, "pairs 2"]
    """The view indices v ≤ v' of each pair."""
    allocation: Annotated[np.ndarray, "pairs"]
    """Each pair's atom."""
    spike: Annotated[np.ndarray, "pairs"]
    """Whether each pair's atom is spiked. For v < v', this is Ψ_vv' = 0."""
    noise: Annotated[np.ndarray, "tasks"]
    """The standard deviation of each task's errors."""
    error_covariance: Annotated[np.ndarray, "tasks tasks"]
    """Of one subject's errors."""
    coefficients: dict[str, Annotated[np.ndarray, "tasks|1 columns"]]
    """By the name of the term."""


class Simulation(NamedTuple):
    """Simulated rows, ready for `fit(X, y, task, subject)`, and the parameters that generated them."""

    X: dict[str, np.ndarray]
    y: np.ndarray
    task: np.ndarray
    subject: np.ndarray | None
    eta: np.ndarray
    """Each row's mean outcome, or the probit of its probability."""
    truth: Truth


def simulate(
    tasks: int = 4,
    rows: int = 50,
    widths: Sequence[int] = (5, 5),
    *,
    classification: bool = False,
    same_subjects: bool = False,
    prior: Prior | None = None,
    random_state: int | np.random.Generator | None = None,
) -> Simulation:
    """Draw one data set from the model's prior, with no smooth term: `rows` rows in each task, a view of each width.

    With `same_subjects` every task measures the same subjects, whose errors are correlated across tasks.
    """
    _check_sizes(tasks, rows, widths)
    rng = np.random.default_rng(random_state)
    dataset = _draw_dataset(rng, tasks, rows, widths, same_subjects)
    options = ModelOptions("gaussian", prior=prior or Prior(), smooth=False)
    if classification:
        dataset, options = replace(dataset, y=1.0 * (dataset.y > 0)), options._replace(family="binary", class_count=2)
    model = build_model(dataset, options).model
    if not classification:
        model = replace(model, likelihood=Gaussian(np.zeros(tasks), np.ones(tasks), -np.inf, np.inf, False))
    draw = draw_prior(model, 1, int(rng.integers(2**31)))
    latent, outcomes = draw_prior_outcomes(draw, dataset)
    X = {f"view_{index}": view for index, view in enumerate(dataset.views)}
    return Simulation(X, outcomes[:, 0], dataset.task, dataset.subject, latent.eta[0, :, 0], _build_truth(draw))


def _draw_dataset(
    rng: np.random.Generator, tasks: int, rows: int, widths: Sequence[int], same_subjects: bool
) -> Dataset:
    """Gaussian views with common factors, and placeholder labels. Tasks differ in their means, or share subjects."""
    task = np.repeat(np.arange(tasks), rows)
    unit = np.tile(np.arange(rows), tasks) if same_subjects else np.arange(len(task))
    factors, views = rng.standard_normal((unit.max() + 1, _FACTOR_COUNT)), []
    for width in widths:
        values = factors @ rng.standard_normal((_FACTOR_COUNT, width)) + rng.standard_normal((len(factors), width))
        views.append(values[unit] if same_subjects else values + rng.standard_normal((tasks, width))[task])
    subject = unit if same_subjects else None
    return Dataset(tuple(views), task, tuple(range(tasks)), subject, rng.standard_normal(len(task)))


def _build_truth(draw: Posterior) -> Truth:
    model, values = draw.model, {name: array[0] for name, array in draw.flat.items()}
    views = draw.compute_view_covariance()
    errors = TaskCovariance(
        values.get("error_own", values["noise"]), values.get("error_shared", np.zeros((model.task_count, 0)))
    )
    scale_names = [scale.name for term in model.terms for scale in term.scales]
    return Truth(
        scales=dict(zip(scale_names, values["scales"].tolist(), strict=True)),
        sigma2=values["sigma2"][0],
        task_kernel=np.asarray(TaskCovariance(values["task_own"], values["task_shared"]).to_matrix()),
        view_covariance=np.asarray(ViewCovariance(*(field[0] for field in views)).to_matrix()),
        atoms=values["atom_roots"] @ values["atom_roots"].mT,
        pairs=model.structure.views.pairs,
        spike=values["is_spiked"][values["allocation"]],
        error_covariance=np.asarray(errors.to_matrix()),
        coefficients={term.name: values[f"coefficients/{term.name}"][0] for term in model.terms},
        **{name: values[name] for name in ("decay", "beta", "alpha", "pi", "sticks", "allocation", "noise")},
    )


def _check_sizes(tasks: int, rows: int, widths: Sequence[int]) -> None:
    if np.ndim(widths) != 1 or not len(widths):
        raise ValueError(f"widths must list the number of columns of each view, such as (5, 5); got {widths!r}.")
    for name, size in (("tasks", tasks), ("rows", rows), *(("Each width", width) for width in widths)):
        if not isinstance(size, Integral) or size < 1:
            raise ValueError(f"{name} must be a positive integer; got {size!r}.")
    if tasks > MAX_TASKS or len(widths) > MAX_VIEWS or tasks * rows * sum(widths) > MAX_VALUES:
        raise ValueError(f"simulate makes up to {MAX_TASKS:,} tasks, {MAX_VIEWS} views and {MAX_VALUES:,} values.")
