from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bayes_m2tv.model.hyperparameters import compute_covariance, draw_mixture
from bayes_m2tv.model.matrix_dp import compute_allocation_probabilities
from tests.dense_model import compute_psi
from tests.small_problems import build_dataset, build_small_model, draw_hyperparameters, get_small_model

allocations = st.lists(st.integers(0, 2), min_size=6, max_size=6).map(np.array)
spike_flags = st.lists(st.booleans(), min_size=3, max_size=3).map(np.array)


def compute_psi_blocks(model, continuous, mixture):
    """As (views, views, rank, rank)."""
    view_count, rank = len(model.features.basis), len(model.features.block)
    psi = compute_covariance(model.structure, continuous, mixture).views.to_matrix()
    return psi.reshape(view_count, rank, view_count, rank).swapaxes(1, 2)


@given(allocations, spike_flags)
def test_block_is_zero_exactly_when_its_atom_is_spiked(allocation, is_spiked):
    model = get_small_model("words")
    continuous, mixture = draw_hyperparameters(model.structure)
    mixture = mixture._replace(allocation=allocation, is_spiked=is_spiked)
    psi = compute_psi_blocks(model, continuous, mixture)
    np.testing.assert_allclose(psi, compute_psi(model, continuous, mixture), atol=1e-12)
    for (first, second), atom in zip(model.structure.views.pairs, allocation, strict=True):
        if first != second:
            assert psi[first, second].any() != is_spiked[atom]


@given(allocations, spike_flags)
def test_spikes_preserve_total_variance_of_each_view(allocation, is_spiked):
    """With atoms at their prior mean, a block's scores have variance a², whichever pairs are spiked."""
    model = get_small_model("words")
    (continuous, mixture), views = draw_hyperparameters(model.structure), model.structure.views
    continuous = continuous._replace(atom_roots=0 * continuous.atom_roots + np.eye(views.atom_selector.shape[1]))
    psi = compute_psi_blocks(model, continuous, mixture._replace(allocation=allocation, is_spiked=is_spiked))
    variances = np.einsum("vvrr,r,rb->vb", psi, views.score_variance, views.block)
    np.testing.assert_allclose(variances, np.broadcast_to(continuous.scales[:2] ** 2, variances.shape))


def test_atoms_are_identity_beyond_leading_basis_vectors():
    rng = np.random.default_rng(0)
    dataset = build_dataset(rng.standard_normal((2, 60, 12)), np.arange(60) % 2, rng.standard_normal(60))
    model = build_small_model(dataset, rank=20)
    assert model.structure.atom_shape[1] < 20
    arguments = model, *draw_hyperparameters(model.structure)
    np.testing.assert_allclose(compute_psi_blocks(*arguments), compute_psi(*arguments), atol=1e-12)


def test_correlate_has_covariance_psi():
    model = get_small_model("words")
    views = compute_covariance(model.structure, *draw_hyperparameters(model.structure)).views
    pair_count, rank = len(views.weights), len(model.features.block)
    root = views.correlate(np.eye(pair_count * rank).reshape(-1, pair_count, rank).swapaxes(0, 1))
    np.testing.assert_allclose(root.T @ root, views.to_matrix(), atol=1e-12)


@pytest.mark.parametrize(("view_prior", "expected_count"), [("matrix_dp", 5), ("independent", 3)])
def test_pairs_are_views_that_share_a_task(view_prior, expected_count):
    rng, task = np.random.default_rng(0), np.arange(20) % 2
    views = rng.standard_normal((3, 20, 2))
    views[0, task == 0] = views[2, task == 1] = np.nan
    model = build_small_model(build_dataset(views, task, rng.standard_normal(20)), view_prior=view_prior)
    pairs = model.structure.views.pairs.tolist()
    assert len(pairs) == expected_count
    assert [0, 2] not in pairs


def test_allocation_probabilities_follow_stick_breaking():
    sticks, pairs = np.random.default_rng(0).random((2, 3)), np.array([[0, 0], [0, 1], [1, 1]])
    probabilities = compute_allocation_probabilities(sticks, pairs)
    for (index, (first, second)), atom in product(enumerate(pairs), range(4)):
        breaks = np.append(sticks[first] * sticks[second], 1)
        assert probabilities[index, atom] == pytest.approx(breaks[atom] * np.prod(1 - breaks[:atom]))


def test_draw_mixture_matches_prior_means():
    structure, count = get_small_model("words").structure, 20_000
    mixture = draw_mixture(np.random.default_rng(0), structure, count)
    probabilities = compute_allocation_probabilities(mixture.sticks, structure.views.pairs)
    residuals = (
        mixture.alpha - 1 / structure.concentration_rate,
        mixture.pi - structure.spike_prior[0] / structure.spike_prior.sum(),
        mixture.sticks - 1 / (1 + mixture.alpha[:, None, None]),
        mixture.is_spiked - mixture.pi[:, None],
        (mixture.allocation[..., None] == np.arange(structure.atom_count)) - probabilities,
    )
    for residual in residuals:
        assert (np.abs(residual.mean(0)) < 4 * residual.std(0) / np.sqrt(count)).all()
