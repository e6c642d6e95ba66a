"""A tiny run of the simulation-based calibration, which goes through the mode search, warm-up and sampling."""

import numpy as np
import pytest

from bayes_m2tv.inference.layout import build_layout
from examples.benchmarks import calibration


def test_cases_cover_every_solver_and_simulate_finite_quantities():
    solvers = set()
    for case in calibration.CASES.values():
        template = calibration.build_template(case)
        truth = calibration.simulate_truth(np.random.default_rng(0), template.model)
        quantities = calibration.compute_quantities(truth, template.probes)
        assert np.isfinite(list(quantities.values())).all()
        assert ("K_ε₁₂" in quantities) == case.several_outcomes
        solvers.add(build_layout(truth.model).solver)
    assert solvers == {"examples", "blocks", "kronecker"}


@pytest.mark.slow
def test_short_run_has_uniform_ranks(tmp_path, capsys):
    path = tmp_path / "ranks.png"
    arguments = "--cases probit --inference gibbs --replicates 12 --draws 100"
    calibration.main([*arguments.split(), "--output", str(path)])
    coverage, *p_values = map(float, capsys.readouterr().out.splitlines()[-1].split()[2:])
    assert coverage > 0.65
    assert min(p_values) > 0.001
    assert path.read_bytes().startswith(b"\x89PNG")
