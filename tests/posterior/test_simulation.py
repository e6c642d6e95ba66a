import numpy as np
import pytest
from scipy import stats

from bayes_m2tv import Prior, simulate


def test_truth_flags_the_zero_blocks_of_psi():
    flags = []
    for seed in range(8):
        truth = simulate(2, 10, (2, 2, 2), random_state=seed).truth
        blocks = np.abs(truth.view_covariance).reshape(3, 6, 3, 6).max((1, 3))
        first, second = truth.pairs.T
        np.testing.assert_array_equal(truth.spike[first < second], blocks[first, second][first < second] == 0)
        assert truth.task_kernel.diagonal().mean() == pytest.approx(1)
        flags += truth.spike.tolist()
    assert set(flags) == {False, True}


def test_a_simulated_regression_has_its_true_noise():
    data = simulate(3, 4000, (2, 5), same_subjects=True, random_state=0)
    assert {name: view.shape for name, view in data.X.items()} == {"view_0": (12_000, 2), "view_1": (12_000, 5)}
    np.testing.assert_array_equal(data.X["view_0"][data.task == 0], data.X["view_0"][data.task == 2])
    expected = data.truth.error_covariance
    np.testing.assert_allclose(np.cov((data.y - data.eta).reshape(3, -1)), expected, atol=0.08 * expected.max())


def test_simulated_classes_follow_the_probit_and_the_seed():
    first, second = (simulate(2, 5000, classification=True, prior=Prior(amplitude=1), random_state=1) for _ in range(2))
    np.testing.assert_array_equal(first.y, second.y)
    for side in (first.eta > np.median(first.eta), first.eta <= np.median(first.eta)):
        assert first.y[side].mean() == pytest.approx(stats.norm.cdf(first.eta[side]).mean(), abs=0.025)


@pytest.mark.parametrize("options", [{}, {"classification": True}, {"same_subjects": True}])
def test_the_smallest_simulation_is_finite(options):
    assert np.isfinite(simulate(1, 1, [1], **options, random_state=0).y).all()


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ((0, 5), "tasks must"),
        ((2, 2.5), "rows must"),
        ((2, 5, 3), "widths"),
        ((2, 5, [0]), "width"),
        ((9, 10**9), "up to"),
    ],
)
def test_bad_sizes_are_refused(sizes, message):
    with pytest.raises(ValueError, match=message):
        simulate(*sizes)
