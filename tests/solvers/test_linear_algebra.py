import jax
import numpy as np
import pytest
from scipy.linalg import block_diag

from bayes_m2tv.inference.compiled import numerics
from bayes_m2tv.solvers.bordered import factorize_bordered
from bayes_m2tv.solvers.linear_algebra import prepare_repeated_solves
from tests.programs import run_compiled

WIDTH = 4


def draw_system(rng, size):
    """Two outputs of three blocks, with a right-hand side."""
    blocks, corner = rng.standard_normal((2, 3, size, size)), rng.standard_normal((2, WIDTH, WIDTH))
    border, upper, lower = (rng.standard_normal(shape) for shape in [(2, 3, size, WIDTH), (2, 3, size), (2, WIDTH)])
    return np.eye(size) + blocks @ blocks.mT, border, np.eye(WIDTH) + corner @ corner.mT, upper, lower


def solve_dense(blocks, border, corner, upper, lower):
    stacked = border.reshape(2, -1, WIDTH)
    matrices = np.block([[np.array([block_diag(*each) for each in blocks]), stacked], [stacked.mT, -corner]])
    solution = np.linalg.solve(matrices, np.hstack([upper.reshape(2, -1), lower])[..., None])[..., 0]
    return np.linalg.slogdet(matrices)[1].sum(), solution[:, :-WIDTH].reshape(upper.shape), solution[:, -WIDTH:]


def differentiate_system(arrays, tangents):
    def solve(*arrays):
        system = factorize_bordered(*arrays[:3])
        return system.log_determinant, *system.solve(*arrays[3:])

    repeated = prepare_repeated_solves(factorize_bordered(*arrays[:3])).solve(*arrays[3:])
    return *jax.jvp(solve, arrays, tangents), repeated


@pytest.mark.slow
@pytest.mark.parametrize("size", [5, 21], ids=["elimination", "cholesky"])
def test_bordered_system_matches_dense_matrix_and_finite_differences(size):
    rng, step = np.random.default_rng(0), 1e-6
    arrays, tangents = draw_system(rng, size), draw_system(rng, size)
    with numerics():
        values, derivatives, repeated = run_compiled(differentiate_system, arrays, tangents)
    upper, centre, lower = (
        solve_dense(*(array + shift * tangent for array, tangent in zip(arrays, tangents, strict=True)))
        for shift in (step, 0, -step)
    )
    for index in range(3):
        np.testing.assert_allclose(values[index], centre[index], atol=1e-10)
        np.testing.assert_allclose(derivatives[index], (upper[index] - lower[index]) / (2 * step), atol=1e-6)
    for actual, expected in zip(repeated, centre[1:], strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-10)
