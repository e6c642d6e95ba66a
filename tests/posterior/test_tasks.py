import itertools

import numpy as np
import pytest

from bayes_m2tv.posterior import tasks
from tests.posterior import simulated


@pytest.mark.parametrize("engine", ["ridge", pytest.param("gibbs", marks=[pytest.mark.slow, pytest.mark.unoptimized])])
def test_task_correlation_recovers_related_unrelated_and_opposed_tasks(engine):
    table = simulated.fit_table(engine).task_correlation()
    assert table.index.names == ["task", "other"]
    assert list(table) == ["mean", "lower", "upper", "verdict"]
    assert list(table.index) == list(itertools.combinations(sorted(simulated.TASKS), 2))
    truth = dict(zip(simulated.TASKS, simulated.build_table()[2], strict=True))
    for pair, row in table.iterrows():
        assert row["verdict"] == ("unrelated" if "apart" in pair else "opposed" if "contrary" in pair else "related")
        first, second = (truth[task] / np.linalg.norm(truth[task]) for task in pair)
        assert row["mean"] == pytest.approx(first @ second, abs=0.2)


@pytest.mark.parametrize("level", [0.3, 0.9])
def test_noise_gets_no_verdict(level):
    for model in (simulated.fit_noise(), simulated.fit_documents(is_shuffled=True)):
        assert set(model.task_correlation(level)["verdict"]) == {"unclear"}


def test_task_without_labels_is_unclear_whatever_its_draws():
    X, y, _ = simulated.build_table()
    model = simulated.fit_ridge(simulated.build_regressor(), X, np.where(X.site == "east", np.nan, y))
    coefficients, names = model.fit_.posterior.draws["coefficients/views"], model.schema_.task_names
    coefficients[..., names.index("east"), :] = coefficients[..., names.index("north"), :]
    table = model.task_correlation()
    assert table.loc[("east", "north"), "lower"] > 0.99
    assert {verdict for pair, verdict in table["verdict"].items() if "east" in pair} == {"unclear"}
    assert table.loc[("north", "south"), "verdict"] == "related"


def test_words_and_several_outcomes_are_related():
    assert simulated.fit_documents().task_correlation()["verdict"].tolist() == ["related"]
    assert simulated.fit_panel().task_correlation()["verdict"].tolist() == ["related"] * 3


def test_intercepts_groups_and_missingness_play_no_part():
    model = simulated.fit_sales()
    names = [f"coefficients/{name}" for name in ("intercept", "task intercept", "group agent", "missingness")]
    changed = simulated.replace_draws(model, **{name: 100 * model.fit_.posterior.draws[name] for name in names})
    assert changed.task_correlation().equals(model.task_correlation())


def test_one_task_has_no_pairs():
    table = simulated.fit_species().task_correlation()
    assert table.empty
    assert table.index.names == ["class", "task", "other"]


def test_batch_size_changes_nothing(monkeypatch):
    expected = simulated.fit_table().task_correlation()
    monkeypatch.setattr(tasks, "_BATCH_SIZE", 6000)
    np.testing.assert_allclose(simulated.fit_table().task_correlation().iloc[:, :3], expected.iloc[:, :3], atol=1e-5)


def test_level_is_checked():
    with pytest.raises(ValueError, match="level must be between 0 and 1"):
        simulated.fit_table().task_correlation(90)
