"""Effects against `predict_draws` of the changed rows."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from bayes_m2tv import M2TVClassifier
from bayes_m2tv.posterior.estimands import effects
from bayes_m2tv.posterior.estimands.words import WORD_COUNT
from tests.posterior.estimands.prior_models import (
    DRAW_COUNT,
    FAMILIES,
    assert_summarizes,
    build_estimator,
    build_table,
    draw_means,
    get_estimator,
    get_panel_estimator,
)

CHANGES = {"dose": "+1", "smoker": "from 0 to 1", "area=city": "from town", "area=farm": "from town"}


def draw_row_effects(model, X):
    """(rows, [outcomes], [classes], changes, draws)."""
    pairs = [
        ({"dose": X["dose"] + 0.0005}, {"dose": X["dose"] - 0.0005}),
        ({"smoker": 1}, {"smoker": 0}),
        *(({"area": area}, {"area": "town"}) for area in ("city", "farm")),
    ]
    differences = [draw_means(model, X.assign(**end)) - draw_means(model, X.assign(**start)) for end, start in pairs]
    return np.stack([differences[0] / 0.001, *differences[1:]], -2)


def assert_each_feature_matches(table, draws, rtol=1e-3):
    """Features have different units, so each has a tolerance of its own."""
    for index in range(draws.shape[-2]):
        assert_summarizes(table[index :: draws.shape[-2]], draws[..., index, :], rtol=rtol)


@pytest.mark.parametrize(
    ("family", "ridge_form", "smooth"),
    [
        *((family, "kernel", "auto") for family in FAMILIES),
        ("gaussian", "kernel", False),
        ("binary", "pooled", "auto"),
        ("count", "sparse", False),
    ],
)
def test_effects_match_changed_rows(family, ridge_form, smooth):
    model = get_estimator(family, ridge_form, smooth)
    assert ("smooth" in model.fit_.model.scale_offsets) == bool(smooth)
    table = model.estimate_effects()
    assert dict(zip(table.index.get_level_values("feature"), table["change"], strict=True)) == CHANGES
    assert_each_feature_matches(table, draw_row_effects(model, build_table()).mean(0))


@pytest.mark.filterwarnings("ignore:New task")
@pytest.mark.parametrize(("family", "smooth"), [("gaussian", False), ("binary", "auto")])
def test_weighted_effects_by_group_include_a_new_task(family, smooth, monkeypatch):
    monkeypatch.setattr(effects, "_BATCH_SIZE", 5 * DRAW_COUNT)
    # With a given task_graph, a new task's links do not depend on its changed rows.
    fitted, X = get_estimator(family, "kernel", smooth), build_table(40, seed=2).replace({"site": {"west": "new"}})
    graph = pd.DataFrame(1.0, *[["east", "north", "west", "new"]] * 2)
    monkeypatch.setattr(fitted, "task_graph", graph)
    draws, table = draw_row_effects(fitted, X), fitted.estimate_effects(X, by="died", weights="years")
    expected = [np.average(draws[X["died"] == died], 0, X["years"][X["died"] == died]) for died in (0, 1)]
    assert table.index.names == ["died", "feature"]
    assert_each_feature_matches(table, np.array(expected))


def test_several_outcomes_keep_their_units():
    model = get_panel_estimator()
    table = model.estimate_effects()
    assert table.index.names == ["outcome", "feature"]
    assert_each_feature_matches(table, draw_row_effects(model, build_table(40)).mean(0))


def test_subsampled_rows_give_nearly_the_mean_over_all_rows():
    model, X = get_estimator("binary", smooth=False), build_table(3000, seed=1)
    population = model._read_population(X, "site", None, None)
    assert np.count_nonzero(population.subsample_rows(100).weight) <= 303
    sampled = effects.estimate_effects(population, model.schema_, max_evaluations=300 * 7 * DRAW_COUNT)
    exact = model.estimate_effects(X, by="site")
    assert 0 < (abs(sampled["mean"] - exact["mean"]) / (exact["upper"] - exact["lower"])).max() < 0.05


def test_columns_selects_features_and_a_large_table_is_refused(monkeypatch):
    model = get_estimator("binary")
    pd.testing.assert_frame_equal(model.estimate_effects(columns="are*"), model.estimate_effects()[2:])
    monkeypatch.setattr(effects, "MAX_EFFECTS", 11)
    with pytest.raises(ValueError, match="would return 12 effects; the limit is 11"):
        model.estimate_effects(by="site")


def test_a_model_without_features_has_no_effects():
    model = build_estimator(build_table()[["site"]], np.sin(np.arange(90)), task_column="site")
    assert model.estimate_effects().empty
    assert model.decompose_variance().index.tolist() == ["tasks", "task slopes", "noise"]


def test_missing_cells_and_many_levels_match_changed_rows():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"flag": rng.choice([0, 1, np.nan], 400), "town": pd.Categorical(np.r_[0:120, 0:120, [3] * 160])})
    model = build_estimator(X, rng.standard_normal(400), family="gaussian", smooth=False)
    table = model.estimate_effects()
    assert table.loc[["flag", "town=7"], "change"].tolist() == ["from 0 to 1", "from 3"]
    rows = draw_means(model, pd.DataFrame({"flag": [0, 1, 0], "town": [3, 3, 7]}))
    assert_summarizes(table.loc[["flag", "town=7"]], rows[1:] - rows[0])


def build_texts():
    rng = np.random.default_rng(0)
    topic = np.arange(60) % 2
    words = [[f"term{number}" for number in rng.choice(100, 12, replace=False) + 50 * each] for each in topic]
    return pd.DataFrame({"forum": np.arange(60) // 30, "body": list(map(" ".join, words))}), topic


def test_a_word_s_effect_is_of_adding_it_to_the_text():
    X, topic = build_texts()
    model = build_estimator(X, topic, M2TVClassifier, task_column="forum", text_columns=["body"])
    table = model.estimate_effects()
    assert len(table) == WORD_COUNT
    assert table["mean"].is_monotonic_decreasing
    for feature in table.index[[0, -1]]:
        word = feature.removeprefix("body: ")
        absent = X["body"].str.replace(rf"\b{word}\b", "", regex=True)
        expected = draw_means(model, X.assign(body=absent + f" {word}")) - draw_means(model, X.assign(body=absent))
        assert_summarizes(table.loc[[feature]], expected.mean(0), rtol=1e-4)


def test_a_sparse_matrix_of_counts_is_ranked_as_words():
    counts = sparse.csr_array(1.0 * (np.random.default_rng(0).random((50, 150)) < 0.1))
    model = build_estimator(counts, np.arange(50) % 3, M2TVClassifier, "sparse")
    table = model.estimate_effects(counts, columns=["x5"])
    absent, present = counts.tolil(), counts.tolil()
    absent[:, 5], present[:, 5] = 0, 1
    assert table.index.tolist() == [(0, "x5"), (1, "x5"), (2, "x5")]
    assert_summarizes(table, (draw_means(model, present) - draw_means(model, absent)).mean(0), rtol=1e-4)
