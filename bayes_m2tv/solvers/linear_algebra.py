"""Factorisations of stacks of positive definite matrices, in NumPy or JAX, with cheap derivatives.

Compiled code on a CPU must never hand LAPACK a stack. jaxlib spreads one over its thread pool and blocks a pool thread
until that is done, so chains that run side by side can take every thread and deadlock.
"""

from collections.abc import Callable
from functools import partial
from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from jax.scipy.linalg import cho_solve, solve_triangular

from bayes_m2tv.model.arrays import Array, get_namespace
from bayes_m2tv.solvers.device import get_device

type Arrays = tuple[Array, ...]

# Up to this size, elimination across the whole stack is faster than a LAPACK call for each matrix.
_MAX_ELIMINATION_SIZE = 20


class Cholesky(NamedTuple):
    """Carries no derivative. Solvers supply theirs with `attach_gradient` and `solve_implicitly`."""

    root: Annotated[Array, "outputs size size"]
    """Upper triangles."""

    def compute_log_determinant(self) -> Annotated[Array, ""]:
        return 2 * get_namespace(self.root).log(self.root.diagonal(0, 1, 2)).sum()

    def solve(self, values: Annotated[Array, "outputs size *columns"]) -> Annotated[Array, "outputs size *columns"]:
        if get_namespace(self.root, values) is np:
            pairs = zip(self.root, values, strict=True)
            return np.array([scipy.linalg.cho_solve((root.T, True), each, check_finite=False) for root, each in pairs])
        return map_stack(lambda root, each: cho_solve((root, False), each), self.root, values)

    def invert(self) -> Annotated[Array, "outputs size size"]:
        return self.solve(jnp.broadcast_to(jnp.eye(self.root.shape[1]), self.root.shape))

    def invert_root(self) -> Annotated[np.ndarray, "outputs size size"]:
        return np.array([scipy.linalg.lapack.dtrtri(root.T, lower=1)[0] for root in self.root])


class InverseRoot(NamedTuple):
    """R⁻¹, for a Cholesky factor R. XLA copies a factor for each triangular solve, so products are faster."""

    matrix: Annotated[Array, "outputs size size"]

    def solve(self, values: Annotated[Array, "outputs size"]) -> Annotated[Array, "outputs size"]:
        return (self.matrix @ (values[:, None] @ self.matrix).mT)[:, :, 0]


def prepare_repeated_solves[Tree](factor: Tree) -> Tree:
    """Replace each `Cholesky` in a solver's factor by its `InverseRoot`."""

    def invert(node: object) -> object:
        return InverseRoot(invert_triangles(node.root.mT).mT) if isinstance(node, Cholesky) else node

    return jax.tree.map(invert, factor, is_leaf=lambda node: isinstance(node, Cholesky))


def factorize_cholesky(matrix: Annotated[Array, "outputs size size"]) -> Cholesky:
    if get_namespace(matrix) is np:
        return Cholesky(np.linalg.cholesky(matrix, upper=True))
    return Cholesky(map_stack(lambda each: _compute_root(each.T).T, stop_gradient(matrix)))


def invert_stack(matrices: Annotated[Array, "*stack size size"]) -> tuple[Array, Annotated[Array, ""]]:
    """The inverses, and the sum of the log determinants, with no derivative."""
    if get_namespace(matrices) is np:
        return np.linalg.inv(matrices), np.asarray(np.linalg.slogdet(matrices)[1].sum())
    inverses, log_determinant = _invert_stack(stop_gradient(matrices).reshape(-1, *matrices.shape[-2:]))
    return inverses.reshape(matrices.shape), log_determinant


def stop_gradient(array: Array) -> Array:
    return array if get_namespace(array) is np else jax.lax.stop_gradient(array)


def attach_gradient(
    value: Annotated[Array, ""], inputs: Arrays, compute_gradient: Callable[..., Arrays], *arguments: object
) -> Annotated[Array, ""]:
    """`value`, whose gradient in `inputs` is `compute_gradient(*arguments)`. Only differentiation calls that."""
    return value if get_namespace(*inputs) is np else _attach_gradient(compute_gradient, value, inputs, arguments)


def solve_implicitly[Operator, Tree](
    multiply: Callable[[Operator, Tree], Tree],
    solve: Callable[[Operator, Tree], Tree],
    operator: Operator,
    values: Tree,
) -> Tree:
    """A⁻¹ values for a symmetric A, with the derivative A⁻¹ (d values - dA A⁻¹ values). `multiply` gives dA."""
    if get_namespace(*jax.tree.leaves((operator, values))) is np:
        return solve(operator, values)
    return jax.lax.custom_linear_solve(
        partial(multiply, operator), values, lambda _, each: solve(operator, each), symmetric=True
    )


def compute_row_gram(rows: Annotated[Array, "*stack size columns"]) -> Annotated[Array, "*stack size size"]:
    """rows rows'. Its gradient takes one product, where automatic differentiation would take two."""
    return rows @ rows.mT if get_namespace(rows) is np else _compute_row_gram(rows)


def map_stack(function: Callable[..., jax.Array], *stacks: Array) -> jax.Array:
    """`function` of each matrix: in turn on a CPU, and at once on an accelerator."""
    if get_device().is_batched:
        return jax.vmap(function)(*stacks)
    if len(stacks[0]) == 1:
        return function(*(stack[0] for stack in stacks))[None]
    return jax.lax.map(lambda matrices: function(*matrices), stacks)


@jax.custom_jvp
def invert_triangles(lower: Array) -> jax.Array:
    """The inverses of a stack of lower-triangular matrices."""
    return map_stack(lambda matrix: solve_triangular(matrix, jnp.eye(len(matrix)), lower=True), lower)


@invert_triangles.defjvp
def _differentiate_triangles(primals: tuple[Array], tangents: tuple[jax.Array]) -> tuple[jax.Array, jax.Array]:
    inverse = invert_triangles(primals[0])
    return inverse, -inverse @ tangents[0] @ inverse


def _compute_root(matrix: jax.Array) -> jax.Array:
    return jax.lax.linalg.cholesky(matrix, symmetrize_input=False)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _attach_gradient(compute_gradient: Callable[..., Arrays], value: Array, inputs: Arrays, arguments: tuple) -> Array:
    return value


@_attach_gradient.defjvp
def _apply_gradient(compute_gradient: Callable[..., Arrays], primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    value, _, arguments = primals
    pairs = zip(compute_gradient(*arguments), tangents[1], strict=True)
    return value, sum(((gradient * tangent).sum() for gradient, tangent in pairs), jnp.zeros(()))


@jax.custom_jvp
def _compute_row_gram(rows: Array) -> Array:
    return rows @ rows.mT


@_compute_row_gram.defjvp
def _differentiate_row_gram(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    half = tangents[0] @ primals[0].mT
    return _compute_row_gram(*primals), half + half.mT


def _invert_stack(matrices: Array) -> tuple[jax.Array, jax.Array]:
    size = matrices.shape[-1]
    if size > _MAX_ELIMINATION_SIZE:
        inverse_roots = map_stack(
            lambda matrix: solve_triangular(_compute_root(matrix), jnp.eye(size), lower=True), matrices
        )
        return inverse_roots.mT @ inverse_roots, -2 * jnp.log(inverse_roots.diagonal(0, 1, 2)).sum()

    def eliminate(stack: jax.Array, pivot: jax.Array) -> tuple[jax.Array, jax.Array]:
        # The symmetric sweep operator, with the stack along the last axis, where it vectorises.
        row, is_pivot = stack[pivot], (jnp.arange(size) == pivot)[:, None]
        line = jnp.where(is_pivot, -1.0, row)
        return jnp.where(is_pivot[:, None] | is_pivot, 0.0, stack) - line[:, None] * (line / row[pivot]), row[pivot]

    swept, pivots = jax.lax.scan(eliminate, jnp.moveaxis(matrices, 0, -1), jnp.arange(size))
    return -jnp.moveaxis(swept, -1, 0), jnp.log(pivots).sum()
