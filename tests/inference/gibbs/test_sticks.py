import numpy as np
import pytest
from scipy import stats

from bayes_m2tv.inference.compiled import numerics
from bayes_m2tv.inference.gibbs.moves.sticks import GammaVariates, compute_log_gamma
from tests.programs import run_compiled


@pytest.mark.slow
def test_log_gamma_matches_scipy_where_gamma_underflows():
    rng, shapes, size = np.random.default_rng(0), np.array([1e-4, 0.05, 1.0, 3.5, 400.0]), (20_000, 5, 8)
    variates = GammaVariates(rng.standard_normal(size), np.log(rng.random(size)), np.log(rng.random(size[:2])))
    with numerics():
        draws = run_compiled(compute_log_gamma, shapes, variates)
    for shape, column in zip(shapes, draws.T, strict=True):
        assert stats.kstest(column, stats.loggamma(shape).cdf).pvalue > 1e-3
