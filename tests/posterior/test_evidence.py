import numpy as np
import pytest

from bayes_m2tv.posterior.evidence import compute_targets, excludes_zero, has_signal
from tests.posterior import simulated


@pytest.mark.parametrize("fit", [simulated.fit_table, simulated.fit_documents, simulated.fit_panel])
def test_has_signal_accepts_real_labels_and_seldom_noise(fit):
    model, rng = fit().fit_.model, np.random.default_rng(0)
    assert has_signal(model, compute_targets(model)[0])

    def draw_noise():
        values = rng.standard_normal(len(model.design))
        if model.error_subject is not None:
            values += 3 * rng.standard_normal(len(values))[model.error_subject]
        # Tasks that differ only in their means say nothing about the features.
        values += model.design.task
        return np.sign(values) if model.likelihood.is_categorical else values

    assert sum(has_signal(model, draw_noise()) for _ in range(60)) <= 3


def test_has_signal_accepts_a_curve_without_a_linear_part():
    model = simulated.fit_sales().fit_.model
    age = model.design.views[1].to_dense()[:, 0]
    assert has_signal(model, age**2 - np.polyval(np.polyfit(age, age**2, 1), age))


def test_excludes_zero_ignores_the_length_of_a_draw():
    rng = np.random.default_rng(0)
    errors, lengths = rng.standard_normal((20, 1000)), rng.lognormal(0, 2, 1000)
    assert excludes_zero((3 + errors) * lengths, 0.95)
    assert not excludes_zero((0.5 + errors) * lengths, 0.95)
    assert not excludes_zero(0 * errors, 0.95)
