"""The truncated matrix Dirichlet process over the blocks of Ψ, the covariance between views.

Each pair p of views has a component w_p ~ N(0, D Θ_{z_p} D), which is 0 if its atom is spiked. A view's coefficients
are the sum of its components, scaled to a constant total variance. So Ψ_vv' = 0 exactly when the pair's atom is spiked.
A view whose pairs are all spiked keeps its own component, since Ψ_vv = 0 would give the scales a second mode.
"""

from itertools import combinations_with_replacement
from typing import Annotated, NamedTuple

import numpy as np

from bayes_m2tv.features.features import Features
from bayes_m2tv.model.arrays import Array, get_namespace

# Atoms are inverse-Wishart on this many leading basis vectors of numbers and of words, and the identity on the rest.
_ATOM_RANKS = np.array([16, 4])


class ViewStructure(NamedTuple):
    """The pairs of views that occur together, and the shared basis in which their atoms are square."""

    pairs: Annotated[np.ndarray, "pairs 2"]
    membership: Annotated[np.ndarray, "pairs views"]
    block: Annotated[np.ndarray, "rank blocks"]
    """1 where a basis vector belongs to a block: numbers, or words."""
    log_order: Annotated[np.ndarray, "rank"]
    """log k, for the k-th vector of its block."""
    score_variance: Annotated[np.ndarray, "rank"]
    atom_selector: Annotated[np.ndarray, "rank atom_rank"]


class ViewCovariance(NamedTuple):
    """Ψ in factored form."""

    weights: Annotated[Array, "*draws pairs views"]
    """√c_pv, the weight of component p in view v."""
    assignment: Annotated[Array, "*draws pairs atoms"]
    roots: Annotated[Array, "*draws atoms rank rank"]
    """Roots of D Θ_h D."""

    def to_matrix(self) -> Annotated[Array, "views*rank views*rank"]:
        """Ψ_vv' = Σ_p √(c_pv c_pv') D Θ_{z_p} D, for one draw."""
        xp = get_namespace(*self)
        shares = xp.einsum("pv,pwh->vwh", self.weights, self.weights[:, :, None] * self.assignment[:, None])
        size = self.weights.shape[1] * self.roots.shape[1]
        return xp.einsum("vwh,hij->viwj", shares, self.roots @ self.roots.mT).reshape(size, size)

    def correlate(self, white: Annotated[Array, "*draws pairs rows rank"]) -> Annotated[Array, "*draws rows scores"]:
        """Map independent components to rows with covariance Ψ."""
        leading, rank = self.roots.shape[:-3], self.roots.shape[-1]
        roots = (self.assignment @ self.roots.reshape(*leading, -1, rank * rank)).reshape(*leading, -1, rank, rank)
        components = (white @ roots.mT).reshape(*white.shape[:-2], -1)
        scores = (self.weights.mT @ components).reshape(*white.shape[:-3], -1, *white.shape[-2:])
        return scores.swapaxes(-2, -3).reshape(*white.shape[:-3], white.shape[-2], -1)


def build_view_structure(features: Features, are_views_dependent: bool) -> ViewStructure:
    has_view = np.array([scaler.has for scaler in features.scalers])
    view_count = len(has_view)
    is_paired = (has_view @ has_view.T & are_views_dependent) | np.eye(view_count, dtype=bool)
    pairs = np.array([pair for pair in combinations_with_replacement(range(view_count), 2) if is_paired[pair]])
    kinds, sizes = np.unique(features.block, return_counts=True)
    order = np.concatenate([np.arange(1, size + 1) for size in sizes])
    return ViewStructure(
        pairs=pairs,
        membership=(pairs[:, :, None] == np.arange(view_count)).any(1).astype(float),
        block=(features.block[:, None] == kinds).astype(float),
        log_order=np.log(order),
        score_variance=features.score_variance,
        atom_selector=np.eye(len(order))[:, order <= _ATOM_RANKS[features.block]],
    )


def compute_view_covariance(
    views: ViewStructure,
    amplitude: Annotated[Array, "*draws blocks"],
    decay: Annotated[Array, "*draws blocks"],
    atom_roots: Annotated[Array, "*draws atoms atom_rank atom_rank"],
    allocation: Annotated[Array, "*draws pairs"],
    is_spiked: Annotated[Array, "*draws atoms"],
) -> ViewCovariance:
    """D = a diag(k^-κ), scaled within each block so that the scores have variance a²."""
    xp = get_namespace(amplitude, atom_roots, allocation, is_spiked)
    shape = xp.exp(-(decay @ views.block.T) * views.log_order)
    damping = shape * ((amplitude / xp.sqrt((shape**2 * views.score_variance) @ views.block)) @ views.block.T)
    selector = views.atom_selector
    roots = selector @ (atom_roots - np.eye(selector.shape[1])) @ selector.T + np.eye(len(selector))
    is_allocated = allocation[..., None] == np.arange(is_spiked.shape[-1])
    is_slab = (is_allocated & ~is_spiked[..., None, :]).any(-1, keepdims=True)
    is_uncovered = (is_slab * views.membership).sum(-2, keepdims=True) == 0
    is_own_pair = views.membership.sum(1, keepdims=True) == 1
    membership = views.membership * (is_slab | (is_own_pair & is_uncovered))
    weights, assignment = (
        membership / xp.sqrt(membership.sum(-2, keepdims=True)),
        is_allocated * membership.max(-1, keepdims=True),
    )
    return ViewCovariance(weights, assignment, damping[..., None, :, None] * roots)


def compute_allocation_probabilities(
    sticks: Annotated[Array, "*draws views atoms-1"], pairs: Annotated[Array, "pairs 2"]
) -> Annotated[Array, "*draws pairs atoms"]:
    """P(z_p = h) = W_ph Π_{l<h} (1 - W_pl), with W_ph = γ_vh γ_v'h. The last atom takes the remainder."""
    xp = get_namespace(sticks, pairs)
    breaks = sticks[..., pairs[:, 0], :] * sticks[..., pairs[:, 1], :]
    ones = xp.ones((*breaks.shape[:-1], 1))
    return xp.concatenate([breaks, ones], -1) * xp.concatenate([ones, xp.cumprod(1 - breaks, -1)], -1)


def get_bartlett_freedom(size: int, excess: Array | float) -> Annotated[Array, "size"]:
    """Degrees of freedom of the squared diagonal of a lower-triangular A with A'A ~ Wishart(size + excess, I)."""
    return excess + 1.0 + np.arange(size)
