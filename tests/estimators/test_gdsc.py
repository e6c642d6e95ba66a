"""Seven drugs on the same cell lines (Garnett et al. 2012), where a poor start is very far from the posterior."""

import numpy as np
import pytest

from bayes_m2tv import M2TVRegressor
from examples.benchmarks.datasets import load_case


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.usefixtures("data_directory")
@pytest.mark.unoptimized
def test_every_chain_has_low_error_after_warmup():
    case = load_case("gdsc")
    held, groups = ~case.sample_labelled(0.8, 1), {"task": case.task, "subject": case.subject}
    model = M2TVRegressor(warmup=6, draws=8, random_state=1).fit(case.views, np.where(held, np.nan, case.y), **groups)
    means = model.predict_draws(case.views, of="mean", **groups).mean("draw").to_numpy()
    assert np.sqrt(((means - case.y)[:, held] ** 2).mean(1)).max() < 0.7 * case.y.std()
