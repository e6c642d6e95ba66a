"""The symmetric system [[diag(B_b), L], [L', -C]], by block elimination."""

from typing import Annotated, NamedTuple

from bayes_m2tv.model.arrays import Array
from bayes_m2tv.solvers.linear_algebra import (
    Cholesky,
    attach_gradient,
    factorize_cholesky,
    invert_stack,
    solve_implicitly,
    stop_gradient,
)

type Vector = tuple[Annotated[Array, "outputs blocks size"], Annotated[Array, "outputs width"]]


class Bordered(NamedTuple):
    """Derivatives flow through the first three fields."""

    blocks: Annotated[Array, "outputs blocks size size"]
    border: Annotated[Array, "outputs blocks size width"]
    corner: Annotated[Array, "outputs width width"]
    block_inverse: Annotated[Array, "outputs blocks size size"]
    solved_border: Annotated[Array, "outputs blocks size width"]
    """B_b⁻¹ L_b."""
    core: Cholesky
    """Of C + L' diag(B_b)⁻¹ L."""
    log_determinant: Annotated[Array, ""]
    """Of the absolute value."""

    def solve(self, upper: Array, lower: Array) -> Vector:
        return solve_implicitly(_multiply, _eliminate, self, (upper, lower))


def factorize_bordered(blocks: Array, border: Array, corner: Array) -> Bordered:
    block_inverse, log_determinant = invert_stack(blocks)
    solved = block_inverse @ stop_gradient(border)
    core = factorize_cholesky(corner + _stack_blocks(border).mT @ _stack_blocks(solved))
    log_determinant = attach_gradient(
        log_determinant + core.compute_log_determinant(),
        (blocks, border, corner),
        _compute_gradients,
        block_inverse,
        solved,
        core,
    )
    return Bordered(blocks, border, corner, block_inverse, solved, core, log_determinant)


def _compute_gradients(block_inverse: Array, solved: Array, core: Cholesky) -> tuple[Array, Array, Array]:
    """Of the log determinant: the matching parts of the system's inverse."""
    core_inverse = core.invert()
    border_inverse = (_stack_blocks(solved) @ core_inverse).reshape(solved.shape)
    return block_inverse - border_inverse @ solved.mT, 2 * border_inverse, core_inverse


def _multiply(system: Bordered, vector: Vector) -> Vector:
    """Elementwise, so that the gradient's outer products fuse with their consumers."""
    upper, lower = vector
    return (
        (system.blocks * upper[:, :, None]).sum(3) + (system.border * lower[:, None, None]).sum(3),
        (system.border * upper[..., None]).sum((1, 2)) - (system.corner * lower[:, None]).sum(2),
    )


def _eliminate(system: Bordered, vector: Vector) -> Vector:
    (upper, lower), solved = vector, _stack_blocks(system.solved_border)
    shared = system.core.solve((upper.reshape(len(upper), 1, -1) @ solved)[:, 0] - lower)
    return (system.block_inverse @ upper[..., None])[..., 0] - (solved @ shared[..., None]).reshape(upper.shape), shared


def _stack_blocks(blocks: Annotated[Array, "outputs blocks size width"]) -> Annotated[Array, "outputs rows width"]:
    return blocks.reshape(len(blocks), -1, blocks.shape[3])
