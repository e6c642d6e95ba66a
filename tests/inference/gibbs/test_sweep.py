"""Geweke's test, with fixed seeds and no retry. Broken samplers reuse the compiled sweep of their case."""

import numpy as np
import pytest

from bayes_m2tv.inference.gibbs.sweep import MOVES
from bayes_m2tv.model.likelihoods import LIKELIHOODS
from bayes_m2tv.model.terms import TERMS
from bayes_m2tv.solvers.choice import SOLVERS
from tests.inference.gibbs.geweke import CASES, build_case_problem, get_move_names, run_geweke
from tests.small_problems import get_small_model

# A correct sampler exceeds this on one of the 1,000 or so statistics of all cases with probability under .01.
MAX_Z_SCORE = 4.5


def multiply_field(name, factor):
    return lambda variates: variates._replace(**{name: getattr(variates, name) * factor})


def multiply_constant(name, factor):
    return lambda problem: problem._replace(structure=multiply_field(name, factor)(problem.structure))


def corrupt_move(move, field, factor):
    return {"corrupt_variates": {move: multiply_field(field, factor)}}


def accept_coarse_trajectories(variates):
    return variates._replace(uniform=0 * variates.uniform, step_count_factor=variates.step_count_factor / 2)


def remove_proposed_spikes(variates):
    return variates._replace(mixture=multiply_field("is_spiked", False)(variates.mixture))


FAULTS = {
    "several outcomes": {
        "hot momentum": corrupt_move("scales", "momentum", 1.3),
        "proposals without spikes": {"corrupt_variates": {"allocations": remove_proposed_spikes}},
        "imputation without noise": {"corrupt_variates": {"imputation": np.zeros_like}},
        "wrong degrees of freedom": corrupt_move("atoms", "pair_chi_squared", 1.5),
        "wrong gamma shape": corrupt_move("sticks", "concentration", 1.3),
    },
    "probit, correlated errors": {
        "wide residual": corrupt_move("residual", "errors", 20.0),
        "coefficients always accepted": {"corrupt_variates": {"coefficients": accept_coarse_trajectories}},
        "wrong prior": {"corrupt_problem": multiply_constant("scale_power", 1.3)},
    },
    "classes and counts, indexed": {"hot gain": corrupt_move("coefficients", "factor_momentum", 2.0)},
}


def test_cases_cover_every_solver_move_likelihood_and_term():
    cases = CASES.values()
    moves = {move for name in CASES for move in get_move_names(build_case_problem(name))}
    assert {case.solver for case in cases} == set(SOLVERS)
    assert {member.family for case in cases for member in case.members} == set(LIKELIHOODS)
    assert {term.kind for case in cases for term in get_small_model(case.model).terms} == set(TERMS)
    # The variational engine's draw from its guide is an approximation, and does not preserve the posterior.
    assert moves == {move.__name__.rpartition(".")[2] for move in MOVES} - {"guide"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "fault"), [(case, fault) for case in CASES for fault in (None, *FAULTS.get(case, ()))]
)
def test_sweep_preserves_joint_distribution_unless_broken(case, fault):
    """The faults follow their case, while its program is still in memory."""
    result = run_geweke(case, **FAULTS[case][fault] if fault else {})
    z_scores = result.z_scores.abs()
    if fault:
        assert z_scores.max() > MAX_Z_SCORE
    else:
        assert np.isfinite(z_scores).all()
        assert z_scores.max() < MAX_Z_SCORE, z_scores.nlargest(5)
        assert min(result.scale_acceptance, result.coefficient_acceptance) > 0.5
        assert result.eta_error < 1e-4


@pytest.mark.slow
def test_sweep_preserves_joint_distribution_with_stretch_floor():
    def add_floor(problem):
        return problem._replace(sites=problem.sites._replace(stretch_floor=np.array(0.4)))

    assert run_geweke("classes and counts, indexed", corrupt_problem=add_floor).z_scores.abs().max() < MAX_Z_SCORE
