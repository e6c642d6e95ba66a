import arviz
import numpy as np
import pytest
from scipy.signal import lfilter

from bayes_m2tv.inference.diagnostics import Diagnostics, compute_diagnostics


def simulate_chains(chain_count, draw_count):
    rng = np.random.default_rng(chain_count * draw_count)
    noise = rng.standard_normal((11, chain_count, draw_count))
    return np.array(
        [
            noise[0],
            lfilter([1], [1, -0.9], noise[1]),
            lfilter([1], [1, 0.6], noise[2]),
            noise[3].cumsum(1),
            noise[4] + np.arange(chain_count)[:, None],
            noise[5] * 3.0 ** np.arange(chain_count)[:, None],
            np.round(2 * noise[6]),
            noise[7] / rng.standard_normal((chain_count, draw_count)),
            noise[8] > 0.5,
            lfilter([1], [1, 0.6], noise[9]) > 0,
            1e6 + 1e-3 * noise[10],
        ]
    )


@pytest.mark.parametrize("shape", [(4, 400), (2, 101), (3, 24), (1, 201), (4, 9), (4, 3000)])
def test_compute_diagnostics_equals_arviz_summary(shape):
    values = simulate_chains(*shape)
    expected = arviz.summary(arviz.from_dict({"posterior": {"x": np.moveaxis(values, 0, -1)}}), round_to="none")
    actual = compute_diagnostics(values)
    np.testing.assert_allclose(actual.r_hat, expected.r_hat, rtol=1e-6)
    np.testing.assert_allclose(actual.ess_bulk, expected.ess_bulk, rtol=1e-4)
    np.testing.assert_allclose(actual.ess_tail, expected.ess_tail, rtol=1e-4)


@pytest.mark.parametrize("dtype", [np.float32, int, bool])
def test_compute_diagnostics_accepts_other_dtypes(dtype):
    values = simulate_chains(2, 50)[:8].astype(dtype)
    np.testing.assert_array_equal(compute_diagnostics(values), compute_diagnostics(values.astype(float)))


def test_compute_diagnostics_returns_nan_for_constant_missing_or_short_chains():
    values = simulate_chains(2, 100)[:3]
    values[0], values[2, 0, 0] = 3.0, np.nan
    assert np.isnan(compute_diagnostics(values)).tolist() == [[True, False, True]] * 3
    assert np.isnan(compute_diagnostics(values[:, :, :5])).all()
    assert compute_diagnostics(values[:1]).estimate_draw_ratio(1.01, 400) == np.inf


def test_estimate_draw_ratio_is_infinite_for_one_chain():
    values = np.random.default_rng(0).standard_normal((1, 2, 2000))
    assert compute_diagnostics(values).estimate_draw_ratio(1.01, 400) < 1
    assert compute_diagnostics(values.reshape(1, 1, -1)).estimate_draw_ratio(1.01, 400) == np.inf


@pytest.mark.parametrize(
    ("row", "expected"), [((1, 4000, 100), 4), ((1, 200, 4000), 2), ((1.5, 4000, 4000), 50), ((1, 4000, 4000), 0.1)]
)
def test_estimate_draw_ratio_takes_maximum_over_r_hat_and_ess(row, expected):
    diagnostics = Diagnostics(*(np.array([value, np.nan]) for value in row))
    assert diagnostics.estimate_draw_ratio(1.01, 400) == pytest.approx(expected)
