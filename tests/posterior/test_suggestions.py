import numpy as np
import pandas as pd
import pytest

from bayes_m2tv.posterior import suggestions
from tests.posterior import simulated


def test_the_batch_is_greedy_variance_reduction():
    model, (X, y, _) = simulated.fit_table(), simulated.build_table()
    pool = X[np.isnan(y)]
    table = model.suggest_labels(pool, 5)
    assert list(table.index) == list(pool.index[table["position"]])
    covariance = np.cov(model.predict_draws(pool, "mean").to_numpy().reshape(-1, len(pool)).T, ddof=0)
    sd = model.fit_.posterior.flat["noise"] * model.fit_.model.likelihood.scale
    noise, total = (sd**2).mean(0)[np.searchsorted(model.schema_.task_names, pool.site)], covariance.trace()
    for position, score in zip(table["position"], table["score"], strict=True):
        variance = covariance.diagonal() + noise
        gains = (covariance**2).sum(0) / variance
        assert (position, score) == (gains.argmax(), pytest.approx(gains.max() / total, rel=1e-3))
        covariance = covariance - np.outer(covariance[position], covariance[position]) / variance[position]


def test_labelled_rows_are_recognised_in_any_order_and_never_suggested():
    X, y, _ = simulated.build_table()
    shuffled = X.sample(frac=1, random_state=0)
    assert set(simulated.fit_table().suggest_labels(shuffled, 750).index) == set(np.flatnonzero(np.isnan(y)))
    assert simulated.fit_table().suggest_labels(X[~np.isnan(y)]).empty
    views, _, task = simulated.build_documents()
    assert set(simulated.fit_documents().suggest_labels(views, 240, task=task).index) == {
        i for i in range(240) if i % 120 >= 24
    }


def test_the_same_features_in_another_task_are_a_new_row():
    assert len(simulated.fit_table().suggest_labels(simulated.build_table()[0][:5].assign(site="south"))) == 5


def test_copies_are_suggested_once():
    X, y, _ = simulated.build_table()
    assert simulated.fit_table().suggest_labels(pd.concat([X[np.isnan(y)]] * 3), 20).index.is_unique


def test_a_new_task_comes_first():
    X, y, _ = simulated.build_table()
    pool = X[np.isnan(y)].replace({"site": {"north": "west"}})
    with pytest.warns(UserWarning, match="west"):
        assert set(pool.site[simulated.fit_table().suggest_labels(pool, 3).index]) == {"west"}


def test_several_outcomes_and_three_classes():
    table = simulated.fit_panel().suggest_labels(simulated.build_panel()[0], 30)
    assert sorted(table.index) == list(range(80, 100))
    model, (X, _) = simulated.fit_species(), simulated.build_species()
    table = model.suggest_labels(X, 5)
    assert table.index.min() >= 1080
    draws = model.predict_draws(X, "mean").to_numpy().reshape(-1, len(X), 3).T
    covariances = np.array([np.cov(each, ddof=0) for each in draws])
    gains = ((covariances**2).sum(1) / (draws.mean(2) * (1 - draws.mean(2)))).sum(0)
    assert table["position"].iloc[0] == 80 + gains[80:].argmax()
    assert table["score"].iloc[0] == pytest.approx(gains[80:].max() / np.einsum("cii", covariances).sum(), rel=1e-3)


def test_a_large_pool_is_sampled(monkeypatch):
    monkeypatch.setattr(suggestions, "MAX_CANDIDATES", 30)
    X, y, _ = simulated.build_table()
    table = simulated.fit_table().suggest_labels(X, 10)
    assert len(table) == 10
    assert np.isnan(y[table["position"]]).all()


@pytest.mark.parametrize("n", [0, 2.5, 2001])
def test_n_is_checked(n):
    with pytest.raises(ValueError, match="n must be an integer from 1 to 2,000"):
        simulated.fit_table().suggest_labels(simulated.build_table()[0], n)


@pytest.mark.parametrize("family", ["positive", "count", "survival"])
def test_a_row_far_from_the_labels_comes_first_in_every_family(family):
    pool = simulated.build_sales()[0].dropna()[:30].assign(years=2, age=lambda table: table.age + 0.1)
    pool.loc[pool.index[7], "area"] = 4000
    table = simulated.fit_sales(family).suggest_labels(pool, 3)
    assert table["position"].iloc[0] == 7
    assert 0 < table["score"].sum() < 1
