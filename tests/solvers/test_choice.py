import numpy as np
import pytest

from bayes_m2tv.solvers.choice import choose_solver
from bayes_m2tv.solvers.solver import Shape

FEW_LABELS = Shape(
    task_labels=np.full(4, 10),
    kernel_columns=160,
    own_columns=1,
    common_columns=1,
    level_count=0,
    scores=48,
    scales=6,
    kernel_rank=2,
    subjects=0,
    is_aligned_gaussian=False,
)
TALL = FEW_LABELS._replace(task_labels=np.full(4, 25_000), kernel_columns=30)
PANEL = TALL._replace(
    task_labels=np.full(4, 1000), own_columns=0, common_columns=0, subjects=1000, is_aligned_gaussian=True
)


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        (FEW_LABELS, "examples"),
        (TALL, "blocks"),
        (TALL._replace(task_labels=np.full(2000, 50)), "blocks"),
        (PANEL, "kronecker"),
        (PANEL._replace(task_labels=np.full(4, 100), subjects=100, is_aligned_gaussian=False), "examples"),
        (PANEL._replace(task_labels=np.full(4, 100), subjects=100, level_count=100), "examples"),
    ],
)
def test_choose_solver_selects_supported_solver(shape, expected):
    name, cost = choose_solver(shape)
    assert name == expected
    assert 0 < cost < np.inf


def test_unsupported_shape_has_infinite_cost():
    assert (
        choose_solver(PANEL._replace(task_labels=np.full(4, 10_000), subjects=10_000, is_aligned_gaussian=False))[1]
        == np.inf
    )
