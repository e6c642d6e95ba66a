"""The one kind of posterior that both engines give."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, NamedTuple, Self

import numpy as np

from bayes_m2tv.features.features import Design
from bayes_m2tv.model.matrix_dp import ViewCovariance, compute_view_covariance
from bayes_m2tv.model.model import Model


class Moments(NamedTuple):
    """Independent normal coefficients, for a term too wide to draw."""

    mean: Annotated[np.ndarray, "outputs columns"]
    sd: Annotated[np.ndarray, "outputs columns"]


@dataclass(frozen=True)
class Posterior:
    model: Model
    draws: dict[str, np.ndarray]
    """Arrays of (chain, draw, ...), in the model's standardised units.

    coefficients/<term>      (outputs, tasks or 1, columns)
    scales                   every term's scales; see `Model.scale_offsets`
    gain, decay, noise_scales, likelihood_parameters, atom_roots   as in `Continuous`
    sigma2                   of K, and then of K_ε if there is one
    beta                     K's β, averaged over tasks
    allocation, is_spiked, sticks, alpha, pi                   as in `Mixture`
    task_own, task_shared    K = diag(task_own²) + task_shared task_shared'
    noise                    each task's error scale
    error_own, error_shared  a subject's error covariance, in the form of K, where K_ε correlates errors
    log_density, acceptance_rate
    """
    seed: int
    """For the noise that is added at prediction, so that predictions repeat exactly."""
    moments: dict[str, Moments] = field(default_factory=dict)
    """For the terms that have no draws."""

    @property
    def shape(self) -> tuple[int, int]:
        """Chains, and draws in each."""
        return self.draws["sigma2"].shape[:2]

    @property
    def draw_count(self) -> int:
        return self.shape[0] * self.shape[1]

    @cached_property
    def flat(self) -> dict[str, np.ndarray]:
        """`draws`, with one axis for chains × draws."""
        return {name: values.reshape(self.draw_count, *values.shape[2:]) for name, values in self.draws.items()}

    def select_draws(self, draws: slice) -> Self:
        """The same draws of each chain."""
        return replace(self, draws={name: values[:, draws] for name, values in self.draws.items()})

    def thin_draws(self, max_count: int) -> Self:
        """Evenly spaced draws from every chain, at most `max_count` in all unless there are more chains than that."""
        chain_count, draw_count = self.shape
        step = -(-draw_count // max(1, max_count // chain_count))
        return self if step == 1 else self.select_draws(slice(None, None, step))

    def discard_draws(self) -> Posterior:
        """What a new run starts from: a model that the engines can fit, and no draws."""
        return Posterior(self.model, {}, self.seed)

    def draw_noise(self, key: tuple[int, ...], shape: tuple[int, ...] = (), uniform: bool = False) -> np.ndarray:
        """Normal or uniform variates as (chains × draws, *shape). A key always gives the same ones for a draw."""
        rng, (chain_count, draw_count) = np.random.RandomState([self.seed % 2**32, *key]), self.shape
        values = (rng.random_sample if uniform else rng.standard_normal)((draw_count, chain_count, *shape))
        return values.swapaxes(0, 1).reshape(self.draw_count, *shape)

    def compute_view_covariance(self, draws: slice = slice(None)) -> ViewCovariance:
        """Ψ for these of the chains × draws."""
        scales, decay, *rest = (
            self.flat[name][draws] for name in ("scales", "decay", "atom_roots", "allocation", "is_spiked")
        )
        return compute_view_covariance(self.model.structure.views, scales[:, : decay.shape[1]], decay, *rest)


class Approximation(NamedTuple):
    """How the variational engine did."""

    elbo: Annotated[np.ndarray, "rounds"]
    """The mean ELBO of each round of steps, up to a constant."""
    steps: int
    has_levelled_off: bool
    log_ratios: Annotated[np.ndarray, "guide_draws"]
    """log p - log q, up to a constant, from which PSIS estimates Pareto k."""
    pareto_k: float


@dataclass(frozen=True)
class Fit:
    """All that fitting leaves behind, the schema aside."""

    inference: str
    posterior: Posterior
    probes: Design
    """Rows on which convergence and the views' contributions are judged."""
    probe_rows: Annotated[np.ndarray, "probes"]
    labelled_rows: Annotated[np.ndarray, "labels"]
    """Both are indices among the training rows."""
    family_reason: str
    approximation: Approximation | None = None
    solver: str | None = None
    """The one for whose rows and columns `engine_state` is laid out."""
    engine_state: dict[str, np.ndarray] = field(default_factory=dict)
    """Named arrays from which the engine goes on. `extend` refits without them."""

    @property
    def model(self) -> Model:
        return self.posterior.model
