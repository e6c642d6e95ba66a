"""Sources of variance against parts that are computed by hand from the coefficients."""

import numpy as np
import pandas as pd
import pytest

from tests.posterior.estimands.prior_models import (
    FAMILIES,
    assert_summarizes,
    build_table,
    draw_means,
    get_estimator,
    get_panel_estimator,
)


def test_each_source_matches_its_part_of_a_linear_model():
    model = get_estimator("gaussian", smooth=False)
    design, draws = model.fit_.model.design, model.fit_.posterior.flat
    x, task = np.hstack([view.to_dense() for view in design.views]), design.task
    slopes = draws["coefficients/views"][:, 0, task]
    pooled = slopes.mean(1)
    own = np.einsum("ij,dij->id", x, slopes - pooled[:, None])
    own_means = pd.DataFrame(own).groupby(task).transform("mean").to_numpy()
    views = np.array([(x[:, part] @ pooled[:, part].T).var(0) for part in (slice(2), slice(2, None))])
    expected = [
        (draws["coefficients/task intercept"][:, 0, task, 0].T + own_means).var(0),
        draws["coefficients/group ward"][:, 0, 0, design.groups[0]].var(1),
        *(views / views.sum(0) * (x @ pooled.T).var(0)),
        (own - own_means).var(0),
        (draws["noise"][:, task] ** 2).mean(1),
    ]
    table = model.decompose_variance()
    assert table.index.tolist() == ["tasks", "group: ward", "view: person", "view: place", "task slopes", "noise"]
    assert_summarizes(table, np.array(expected) * model.fit_.model.likelihood.scale[0] ** 2)


@pytest.mark.parametrize("ridge_form", ["kernel", "pooled", "sparse"])
def test_sources_nearly_add_up_to_the_variance_of_the_mean(ridge_form):
    model = get_estimator("gaussian", ridge_form)
    total = model.decompose_variance()["mean"].drop("noise").sum()
    # The covariances between sources have a prior mean near 0.
    assert total == pytest.approx(draw_means(model, build_table()).var(0).mean(), rel=0.15)


@pytest.mark.parametrize("family", FAMILIES)
def test_shares_add_up_to_one(family):
    table = get_estimator(family).decompose_variance()
    assert table.index[-2:].tolist() == ["smooth", "noise"]
    assert (table > 0).all(axis=None)
    assert table["share"].sum() == pytest.approx(1)


def test_each_of_several_outcomes_has_its_own_units():
    model = get_panel_estimator()
    table, scale = model.decompose_variance(), model.fit_.model.likelihood.scale
    assert_summarizes(table.xs("noise", level="source"), (model.fit_.posterior.flat["noise"] * scale).T ** 2)
    assert table["share"].groupby("outcome").sum().to_dict() == pytest.approx({"low": 1, "high": 1})
