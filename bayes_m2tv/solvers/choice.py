"""The solver with the lowest estimated cost. Nothing is timed, so the choice is the same on every machine."""

from bayes_m2tv.solvers.blocks import Blocks
from bayes_m2tv.solvers.examples import Examples
from bayes_m2tv.solvers.kronecker import Kronecker
from bayes_m2tv.solvers.solver import Shape, Solver

SOLVERS: dict[str, type[Solver]] = {"examples": Examples, "blocks": Blocks, "kronecker": Kronecker}


def choose_solver(shape: Shape) -> tuple[str, float]:
    """Its name, and its cost in floating-point operations, which is infinite if no solver supports the shape."""
    costs = {name: solver.estimate_cost(shape) for name, solver in SOLVERS.items()}
    name = min(costs, key=costs.__getitem__)
    return name, costs[name]
