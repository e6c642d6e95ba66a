"""The plots draw the model's own numbers, keep names as text and leave Matplotlib as it was."""

import io
import subprocess
import sys
from itertools import pairwise
from types import SimpleNamespace

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.exceptions import NotFittedError

from bayes_m2tv import M2TVRegressor, plots
from bayes_m2tv.plots.forests import draw_forest
from bayes_m2tv.plots.heatmaps import draw_correlations
from tests.plot_models import (
    CLASSES,
    MARKUP,
    MATHS,
    get_model,
    get_survival_model,
    select_labelled_rows,
    simulate_patients,
    simulate_table,
)
from tests.posterior import simulated

pytestmark = [pytest.mark.filterwarnings("ignore:Glyph", "ignore:The spike flags")]
LONG_NAMES = [f"A school with a very long name indeed, number {index}" for index in range(150)]


def get_line(ax, label):
    return next(line for line in ax.lines if line.get_label().startswith(label)).get_xydata().T


def get_row_names(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def get_intervals(ax):
    return np.array(ax.collections[0].get_segments())[:, :, 0]


def test_importing_the_plots_does_not_import_matplotlib():
    code = "import sys, bayes_m2tv.plots; sys.exit('matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.slow
@pytest.mark.parametrize("outcome", ["level", "two", "three"])
def test_every_plot_renders_invalid_mathtext_on_the_given_axes(outcome):
    settings = dict(matplotlib.rcParams.copy())
    for name in sorted(set(plots.__all__) - {"plot_survival"}):
        ax, arguments = Figure().subplots(), {"column": MARKUP, "by": "site"} if name == "plot_curve" else {}
        assert getattr(plots, name)(get_model(outcome), ax=ax, **arguments) is ax
        ax.figure.savefig(io.BytesIO(), format="svg")
        is_of_rows = name in ("plot_predictions", "plot_calibration", "plot_predictive_check")
        assert ("in-sample" in ax.get_title()) == is_of_rows
    assert dict(matplotlib.rcParams.copy()) == settings


@pytest.mark.slow
def test_each_heatmap_cell_is_under_its_own_names():
    def read_grid(ax):
        return pd.DataFrame(ax.images[0].get_array(), get_row_names(ax), get_row_names(ax))

    model = get_model("three")
    grid = read_grid(plots.plot_task_correlation(model, label=CLASSES[2]))
    for (task, other), mean in model.task_correlation().loc[CLASSES[2], "mean"].items():
        assert grid.loc[task, other] == grid.loc[other, task] == pytest.approx(mean)
    grid = read_grid(plots.plot_task_kernel(model))
    np.testing.assert_allclose(grid, model.get_task_kernel().loc[grid.index, grid.columns])
    spike_probability = model.get_view_dependence()["spike_probability"].item()
    ax = plots.plot_view_dependence(model)
    assert read_grid(ax).iloc[0, 1] == pytest.approx(1 - spike_probability)
    assert "under the prior: 0.67" in ax.get_title()


def test_large_heatmap_names_some_tasks_and_puts_an_opposed_one_last():
    first, second = np.triu_indices(139, 1)
    index = pd.MultiIndex([range(139), range(139)], [first, second], names=["task", "other"])
    mean = np.where((first == 7) | (second == 7), -0.9, 0.9)
    ax = draw_correlations(pd.DataFrame({"mean": mean, "lower": mean, "upper": mean}, index), "")
    assert "40 of 139" in ax.get_title()
    assert get_row_names(ax)[-1] == ax.get_xlabel().splitlines()[1] == "7"


@pytest.mark.parametrize("is_new_figure", [True, False])
def test_forest_labels_of_150_groups_do_not_overlap(is_new_figure):
    table = pd.DataFrame(np.arange(150)[:, None] + [0, -1, 1], columns=["mean", "lower", "upper"])
    ax = draw_forest(None if is_new_figure else Figure().subplots(), table, LONG_NAMES, "")
    ax.figure.draw_without_rendering()
    boxes = [label.get_window_extent() for label in ax.get_yticklabels()]
    assert (len(boxes) == 150) == is_new_figure
    assert not any(first.overlaps(second) for first, second in pairwise(boxes))


def test_task_graph_names_150_tasks_and_keeps_each_community_contiguous():
    community = np.arange(150) % 3
    adjacency = pd.DataFrame((community[:, None] == community) - np.eye(150), LONG_NAMES, LONG_NAMES)
    ax = plots.plot_task_graph(SimpleNamespace(get_task_adjacency=lambda: adjacency))
    order = [int(text.get_text().split()[-1]) for text in ax.texts]
    assert sorted(order) == list(range(150))
    assert np.count_nonzero(np.diff(community[order])) == 2
    ax.figure.draw_without_rendering()
    boxes = [text.get_window_extent() for text in ax.texts]
    assert not any(box.overlaps(ax.title.get_window_extent()) for box in boxes)
    assert all(ax.figure.bbox.contains(*corner) for box in boxes for corner in box.corners())


@pytest.mark.parametrize(("degree", "phrase"), [(np.linspace(0.8, 1.2, 30), "no clusters"), (np.zeros(30), "no edges")])
def test_task_graph_without_clusters_has_no_edges(degree, phrase):
    adjacency = pd.DataFrame(np.outer(degree, degree) * (1 - np.eye(30)))
    ax = plots.plot_task_graph(SimpleNamespace(get_task_adjacency=lambda: adjacency))
    assert phrase in ax.get_title()
    assert not ax.collections[0].get_segments()


def test_predictive_check_bins_hold_equally_many_integers():
    X = np.random.default_rng(0).standard_normal((530, 1))
    model = simulated.fit_ridge(M2TVRegressor(family="gaussian", smooth=False), X, np.arange(530) % 53, noise=1.0)
    centres, shares = get_line(plots.plot_predictive_check(model), "observed")
    assert len(set(shares[(centres > 5) & (centres < 47)].round(9))) == 1


@pytest.mark.slow
def test_most_important_view_comes_first_with_its_interval():
    ax, table = plots.plot_view_importance(get_model("level")), get_model("level").view_importance()
    assert get_row_names(ax)[0] == f"{MATHS} (useful)"
    np.testing.assert_allclose(get_intervals(ax)[0], table.loc[MATHS, ["lower", "upper"]].tolist())


@pytest.mark.slow
@pytest.mark.parametrize(("outcome", "label"), [("level", None), ("three", CLASSES[2])])
def test_means_are_ranked_beside_the_weighted_raw_means(outcome, label):
    model, table = get_model(outcome), simulate_table().assign(weight=np.arange(300) % 7)
    ax = plots.plot_means(model, table, outcome, weights="weight", label=label)
    expected = model.estimate_means(table, "site", "weight")
    expected = (expected if label is None else expected.loc[label]).sort_values("mean", ascending=False)
    assert get_row_names(ax) == [f"{site} (100)" for site in expected.index]
    np.testing.assert_allclose(get_intervals(ax), expected[["lower", "upper"]])
    values = table[outcome] if label is None else table[outcome] == label
    raw = (values * table["weight"]).groupby(table["site"]).sum() / table.groupby("site")["weight"].sum()
    np.testing.assert_allclose(get_line(ax, "raw mean")[0], raw[expected.index])


@pytest.mark.slow
def test_effects_are_scaled_by_the_step_that_their_label_names():
    model = get_survival_model()
    ax, expected = plots.plot_effects(model, columns="dose"), model.estimate_effects(columns="dose")
    step = float(f"{simulate_patients()['dose'].std():.1g}")
    assert get_row_names(ax) == [f"dose (+{step:g})"]
    np.testing.assert_allclose(get_intervals(ax), step * expected[["lower", "upper"]])


@pytest.mark.slow
def test_curve_is_the_mean_prediction_with_the_column_replaced():
    model, table = get_model("two"), simulate_table()
    x, y = plots.plot_curve(model, "a2", table).lines[0].get_xydata()[::12].T
    expected = [model.predict_proba(table.assign(a2=value))[:, 1].mean() for value in x]
    np.testing.assert_allclose(y, expected, atol=1e-4)
    model, table = get_survival_model(), simulate_patients()
    ax, expected = plots.plot_curve(model, "town", table), model.estimate_means(table.assign(town="York"))
    np.testing.assert_allclose(get_intervals(ax)[get_row_names(ax).index("York")], expected.iloc[0, 1:], 1e-4)


@pytest.mark.slow
def test_survival_curves_are_under_their_own_names():
    model, table, times = get_survival_model(), simulate_patients(), [10, 100, 200]
    ax, expected = plots.plot_survival(model, table, times, by="site"), model.predict_survival(table, times, by="site")
    assert len(ax.lines) == 3
    for line, name in zip(ax.lines, ax.get_legend().get_texts(), strict=True):
        np.testing.assert_allclose(line.get_ydata(), expected.loc[name.get_text(), "mean"])


@pytest.mark.slow
def test_predictive_check_shows_observed_shares_and_kaplan_meier():
    table = simulate_table()
    shares = get_line(plots.plot_predictive_check(get_model("three"), table, "three"), "observed")[1]
    np.testing.assert_allclose(shares, table["three"].value_counts(normalize=True)[get_model("three").classes_])
    # Nobody is censored before day 300, so until then Kaplan-Meier is the plain share.
    times, shares = get_line(plots.plot_predictive_check(get_survival_model()), "observed")[:, :-1]
    np.testing.assert_allclose(shares, [np.mean(simulate_patients()["days"] > time) for time in times])


@pytest.mark.slow
def test_predictions_are_the_model_s_in_order_beside_their_outcomes():
    model, new = get_model("level"), simulate_table().iloc[::6]
    ax, order = plots.plot_predictions(model, new, "level", level=0.8), np.argsort(model.predict(new))
    assert "in-sample" not in ax.get_title()
    np.testing.assert_allclose(get_line(ax, "actual")[1], new["level"].iloc[order])
    drawn = np.array(ax.collections[0].get_segments())[:, :, 1]
    np.testing.assert_allclose(drawn, model.predict_interval(new, 0.8)[order])


@pytest.mark.slow
@pytest.mark.parametrize(("outcome", "label"), [("level", "actual"), ("two", f"actually {MATHS}"), ("three", "right")])
def test_without_x_the_rows_are_the_labelled_ones(outcome, label):
    passed = plots.plot_predictions(get_model(outcome), select_labelled_rows(), outcome)
    stored = plots.plot_predictions(get_model(outcome))
    np.testing.assert_allclose(get_line(stored, label), get_line(passed, label), rtol=1e-4)


@pytest.mark.slow
def test_calibration_is_interval_coverage_or_class_frequency():
    model, new = get_model("level"), simulate_table()
    coverage = dict(zip(*get_line(plots.plot_calibration(model, new, "level"), "this model"), strict=True))
    for level in (0.5, 0.9):
        expected = new["level"].between(*model.predict_interval(new, level).T).mean()
        assert coverage[level] == pytest.approx(expected, abs=0.04)
    model = get_model("two")
    predicted, observed = get_line(plots.plot_calibration(model, new, "two"), "this model")
    assert predicted.mean() == pytest.approx(model.predict_proba(new)[:, 1].mean())
    assert observed.mean() == pytest.approx(np.mean(new["two"] == model.classes_[1]))


@pytest.mark.slow
def test_traces_show_each_chain_of_the_worst_prediction():
    model = get_model("level")
    ax = plots.plot_traces(model)
    assert [len(chain.get_ydata()) for chain in ax.lines] == [60, 60]
    assert float(ax.get_title().split()[-1]) == pytest.approx(model.diagnostics().loc["eta", "r_hat"].max(), abs=0.01)


@pytest.mark.slow
def test_bad_input_names_its_cause():
    with pytest.raises(NotFittedError):
        plots.plot_predictions(M2TVRegressor())
    with pytest.raises(ValueError, match="needs y"):
        plots.plot_calibration(get_model("level"), simulate_table())
    for plot in (plots.plot_predictions, plots.plot_means):
        with pytest.raises(ValueError, match="X is needed"):
            plot(get_model("level"), y="level")
    with pytest.raises(ValueError, match="label must be one of"):
        plots.plot_view_importance(get_model("three"), label="d")
    with pytest.raises(ValueError, match="'site' matches no column"):
        plots.plot_curve(get_model("level"), "site")
    with pytest.raises(ValueError, match="event_column"):
        plots.plot_survival(get_model("level"))
    with pytest.raises(ValueError, match="needs the event_column 'died'"):
        plots.plot_calibration(get_survival_model(), simulate_patients().drop(columns="died"), "days")
