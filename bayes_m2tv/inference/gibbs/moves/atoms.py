"""The conjugate inverse-Wishart step for the atoms, given the components. An unused atom is drawn from the prior."""

from typing import Annotated, NamedTuple

import jax.numpy as jnp
import numpy as np

from bayes_m2tv.inference.coordinates import get_slices, unconstrain_bartlett
from bayes_m2tv.inference.gibbs.state import Plan, Workspace
from bayes_m2tv.inference.problem import Problem
from bayes_m2tv.model.arrays import Array
from bayes_m2tv.model.matrix_dp import get_bartlett_freedom
from bayes_m2tv.solvers.linear_algebra import invert_triangles, map_stack


class Variates(NamedTuple):
    """Sums of chi-squared variates give the Bartlett factor any number of degrees of freedom."""

    normal: Annotated[Array, "atoms atom_rank atom_rank"]
    prior_chi_squared: Annotated[Array, "atoms atom_rank"]
    pair_chi_squared: Annotated[Array, "pairs atom_rank"]


def is_needed(problem: Problem, plan: Plan) -> bool:
    return True


def draw_variates(rng: np.random.Generator, problem: Problem, plan: Plan) -> Variates:
    structure, count = problem.structure, plan.sweep_count
    atom_count, rank, _ = structure.atom_shape
    row_count = len(problem.sites.value) * (structure.task_count + structure.kernel_rank)
    return Variates(
        np.tril(rng.standard_normal((count, *structure.atom_shape)), -1),
        rng.chisquare(get_bartlett_freedom(rank, float(structure.atom_freedom)), (count, atom_count, rank)),
        rng.chisquare(row_count, (count, len(structure.views.pairs), rank)),
    )


def apply_move(problem: Problem, workspace: Workspace, variates: Variates) -> Workspace:
    state, point, structure = workspace.state, workspace.point, problem.structure
    assert point is not None
    selector, assignment, excess = (
        structure.views.atom_selector,
        point.covariance.views.assignment,
        structure.atom_freedom,
    )
    roots = point.continuous.atom_roots / jnp.sqrt(excess - 1)
    identity, white = np.eye(selector.shape[1]), state.white.components @ selector
    scatter = jnp.tensordot(assignment, (white.mT @ white).sum(0), (0, 0))
    posterior_root = map_stack(jnp.linalg.cholesky, identity + roots @ scatter @ roots.mT)
    diagonal = jnp.sqrt(variates.prior_chi_squared + assignment.T @ variates.pair_chi_squared)
    bartlett = (variates.normal + diagonal[:, :, None] * identity) @ invert_triangles(posterior_root)
    # The components stay as they are, so their white noise changes with the atom.
    change = jnp.tensordot(assignment, bartlett @ roots - identity, 1)
    components = state.white.components + white @ change.mT @ selector.T
    position = jnp.asarray(state.position).at[get_slices(structure).atoms].set(unconstrain_bartlett(bartlett, excess))
    return workspace._replace(
        state=state._replace(position=position, white=state.white._replace(components=components))
    )
