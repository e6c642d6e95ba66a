import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from bayes_m2tv import M2TVRegressor
from bayes_m2tv.posterior.findings import Findings
from tests.posterior import simulated

ENGINES = ["ridge", pytest.param("gibbs", marks=pytest.mark.slow)]


@pytest.mark.parametrize("engine", ENGINES)
def test_view_importance_recovers_shares(engine):
    table, (X, _, slopes) = simulated.fit_table(engine).view_importance(), simulated.build_table()
    assert table["verdict"].to_dict() == {"main": "useful", "echo": "useful", "mirror": "useful", "junk": "little use"}
    slope = np.repeat(slopes, 150, 0)
    sizes = {"main": 1 / 4, "echo": 1, "mirror": 0.8, "junk": 0}
    variances = np.array([(size * X.filter(like=view) * slope).sum(axis=1).var() for view, size in sizes.items()])
    np.testing.assert_allclose(table["mean"], variances / (variances.sum() + 0.7**2), atol=0.1)


@pytest.mark.parametrize("engine", ENGINES)
def test_view_consistency_recovers_consistent_and_opposed_views(engine):
    table = simulated.fit_table(engine).view_consistency()
    assert table.index.names == ["view", "other"]
    for pair, truth, verdict in [(("main", "echo"), 0.75, "consistent"), (("main", "mirror"), -0.75, "opposed")]:
        assert table.loc[pair, "verdict"] == verdict
        assert table.loc[pair, "lower"] < truth < table.loc[pair, "upper"]
    assert table.xs("junk", level="other")["verdict"].tolist() == ["unclear"] * 3


@pytest.mark.parametrize("level", [0.3, 0.9])
def test_noise_makes_no_view_useful(level):
    for model in (simulated.fit_noise(), simulated.fit_documents(is_shuffled=True)):
        assert "useful" not in set(model.view_importance(level)["verdict"])
        assert set(model.view_consistency(level)["verdict"]) == {"unclear"}


def test_word_clusters_have_a_row():
    table = simulated.fit_documents().view_importance()
    assert list(table.index) == ["body", "extra", "(word clusters)"]
    assert table["mean"].idxmax() == "(word clusters)"
    assert table.loc["extra", "verdict"] != "useful"


@pytest.mark.parametrize("family", ["positive", "count", "survival"])
def test_smooth_group_and_missingness_terms_have_rows(family):
    table = simulated.fit_sales(family).view_importance()
    assert list(table.index) == ["size", "history", "(group agent)", "(missingness)", "(smooth)"]
    assert set(table.loc[["size", "(group agent)", "(smooth)"], "verdict"]) == {"useful"}
    assert table.loc["(missingness)", "verdict"] == "little use"
    assert table["mean"].sum() < 1


def test_share_of_a_view_ignores_the_other_terms_on_blank_rows():
    model = simulated.fit_sales()
    names = [f"coefficients/{name}" for name in ("smooth", "group agent", "missingness")]
    changed = simulated.replace_draws(model, **{name: 0 * model.fit_.posterior.draws[name] for name in names})
    first, second = (Findings(each.fit_).contributions.values[:2] for each in (model, changed))
    np.testing.assert_array_equal(first, second)


def test_each_class_has_rows():
    model = simulated.fit_species()
    verdicts = model.view_importance().xs("features", level="view")["verdict"]
    assert verdicts.to_dict() == dict.fromkeys(model.classes_, "useful")
    assert model.view_consistency().empty


def test_views_that_share_no_task_have_no_pair_and_no_coefficients():
    X, y, _ = simulated.build_table()
    X = X.copy()
    X.loc[X.site == "north", X.columns.str.startswith("echo")] = np.nan
    X.loc[X.site != "north", X.columns.str.startswith("junk")] = np.nan
    model = simulated.fit_ridge(simulated.build_regressor(), X, y)
    pairs = model.view_consistency()
    assert len(pairs) == 5
    assert ("echo", "junk") not in pairs.index
    assert pairs.loc[("main", "echo"), "mean"] == pytest.approx(0.75, abs=0.1)
    assert set(model.coefficients(view="junk").index.get_level_values("task")) == {"north"}


def test_words_that_act_through_clusters_are_not_of_little_use():
    model = simulated.fit_documents()
    contributions = Findings(model.fit_).contributions
    contributions.values = np.multiply.outer([0, 0, 1], contributions.values.sum(0))
    table = contributions.build_importance_table(model.schema_, 0.9, True)
    assert table["verdict"].tolist() == ["unclear", "little use", "useful"]


@pytest.mark.parametrize("case", ["unlabelled rows lack it", "sparse and lacking", "constant", "constant beside noise"])
def test_useful_view_ranks_first(case):
    rng, row = np.random.default_rng(0), np.arange(900)
    task, is_labelled = row % 10, row < 120
    useful, weak, noise = rng.standard_normal((3, len(row), 1))
    useful = rng.standard_normal((10, 1))[task] if "constant" in case else useful
    y = np.where(is_labelled, 2 * useful[:, 0] / useful.std() + 1.5 * weak[:, 0], np.nan)
    view = {
        "unlabelled rows lack it": pd.DataFrame(np.where(is_labelled[:, None], useful, np.nan)),
        "sparse and lacking": sparse.csr_array(useful * is_labelled[:, None]),
        "constant": useful,
        "constant beside noise": np.hstack([useful, noise]),
    }[case]
    estimator = M2TVRegressor(family="gaussian", smooth=False)
    model = simulated.fit_ridge(estimator, {"weak": weak, "useful": view}, y, task, 0.05, {"task intercept": 0.01})
    table = model.view_importance()
    assert table.loc["useful", "mean"] == pytest.approx(2**2 / (2**2 + 1.5**2), abs=0.1)
    assert table.loc["useful", "verdict"] == "useful"
