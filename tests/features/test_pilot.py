import numpy as np
import pytest

from bayes_m2tv.features.pilot import Pilot, estimate_missing_variance


def simulate_line(row_count, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((row_count, 3))
    return x, np.arange(row_count) % 3, x @ [2, -1, 0] + 0.5 * rng.standard_normal(row_count)


@pytest.mark.parametrize("column_count", [0, 3, 40])
def test_fit_equals_dense_gaussian_conditional(column_count):
    rng = np.random.default_rng(0)
    x, task, weight = rng.standard_normal((30, column_count)), np.arange(30) % 4, rng.uniform(0.5, 2, 30)
    z = x[:, :3].sum(1) + task + rng.standard_normal(30)
    pilot = Pilot(z, task, x, weight)
    fit = pilot.fit(z[:, None])

    def compute_conditionals(slope_variance):
        covariance = np.diag(weight.mean() / weight) + pilot.intercept_ratio * (task[:, None] == task) + 1e7
        precision = np.linalg.inv(covariance + slope_variance * x @ x.T)
        return precision @ z, np.diag(precision)

    # The slopes satisfy w = v X' C⁻¹ z, which gives the prior variance v that the pilot chose.
    dual = (z - fit.mean[:, 0]) / fit.relative_variance[:, 0]
    slope_variance = fit.slopes[0, 0] / (x[:, 0] @ dual) if column_count else 0.0
    expected_dual, precision = compute_conditionals(slope_variance)
    np.testing.assert_allclose(fit.mean[:, 0], z - expected_dual / precision, atol=1e-4)
    np.testing.assert_allclose(fit.relative_variance[:, 0], 1 / precision, rtol=1e-4)


def test_fit_adds_task_slopes_where_tasks_differ():
    x, task, y = simulate_line(300)
    y = np.where(task == 0, -y, y)
    fit = Pilot(y, task, x).fit(y[:, None])
    assert np.std(y - fit.mean[:, 0]) < 0.6


@pytest.mark.parametrize("row_count", [2000, 9000])
def test_missing_variance_equals_squared_slopes_over_noise(row_count):
    x, task, y = simulate_line(row_count)
    missing = np.random.default_rng(1).random(x.shape) < 0.15
    ratio = estimate_missing_variance(y, task, np.where(missing, 0, x), missing)
    np.testing.assert_allclose(ratio, missing @ [16, 4, 0], rtol=0.15, atol=0.01)
    assert not ratio[~missing.any(1)].any()


def test_missing_variance_is_conditional_on_other_columns():
    x, task, y = simulate_line(3000)
    x[:, 2] = 0.8 * x[:, 0] + 0.6 * x[:, 2]
    missing = np.zeros(x.shape, bool)
    missing[:30, 0] = True
    ratio = estimate_missing_variance(y, task, np.where(missing, 0, x), missing)
    assert ratio[0] == pytest.approx(16 * 0.6**2, rel=0.15)


def test_missing_category_has_variance_of_its_effects():
    rng = np.random.default_rng(0)
    x = np.eye(3)[rng.integers(3, size=3000)] - 1 / 3
    y, missing = x @ [-1, 0, 1] + 0.5 * rng.standard_normal(3000), np.tile(np.arange(3000)[:, None] < 300, 3)
    ratio = estimate_missing_variance(y, np.zeros(3000, int), np.where(missing, 0, x), missing)
    assert ratio[0] == pytest.approx(2 / 3 / 0.25, rel=0.15)


def test_missing_variance_is_zero_with_few_labels():
    x, task, y = simulate_line(6)
    missing = np.eye(6, 3, dtype=bool)
    assert not estimate_missing_variance(y, task, np.where(missing, 0, x), missing).any()
