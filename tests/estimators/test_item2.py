import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.utils.estimator_checks import parametrize_with_checks

from bayes_m2tv import IteM2Classifier, split_vocabulary

VIEWS = {"left": ["x0", "x1", "x2"], "right": ["x3", "x4", "x5"]}


def simulate_table(seed, row_count=180):
    rng = np.random.default_rng(seed)
    sign = np.tile([1, -1], row_count // 2)
    table = pd.DataFrame(sign[:, None] + rng.normal(size=(row_count, 6))).add_prefix("x")
    return table.assign(site=np.repeat(["b", "a", "c"], row_count // 3), ill=np.where(sign > 0, "yes", "no"))


@pytest.fixture
def table():
    table = simulate_table(0)
    return table.assign(ill=table.ill.where(table.index % 60 < 6))


def fit_model(table, **options):
    return IteM2Classifier(views=VIEWS, task_column="site", **options).fit(table, "ill")


@parametrize_with_checks([IteM2Classifier()])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def test_transduction_is_algorithm_3(table):
    table.loc[6:9, "ill"] = "no"
    model = fit_model(table)
    assert model.classes_.tolist() == ["no", "yes"]
    for site, positives in {"b": 18, "a": 30, "c": 30}.items():
        rows = table.site == site
        ranked = model.transduction_[rows][np.argsort(-model.scores_[rows])]
        assert ranked.tolist() == ["yes"] * positives + ["no"] * (60 - positives)


def test_predict_equals_transduction_on_unlabelled_rows(table):
    model, unlabelled = fit_model(table), table.ill.isna()
    np.testing.assert_array_equal(model.predict(table)[unlabelled], model.transduction_[unlabelled])
    np.testing.assert_allclose(
        (model.decision_function(table) + model.thresholds_[table.site])[unlabelled.to_numpy()],
        model.scores_[unlabelled],
    )


def test_new_row_scores_are_independent_of_batch_and_pickling(table):
    model, new = fit_model(table), simulate_table(1)
    assert model.score(new, "ill") > 0.93
    unpickled = pickle.loads(pickle.dumps(model))
    assert unpickled.decision_function(new.iloc[[77]]) == pytest.approx(model.decision_function(new)[77])


def test_score_skips_unlabelled_rows_and_applies_weights(table):
    model, new = fit_model(table), simulate_table(1)
    truth = model.predict(new).astype(object)
    truth[0], truth[4:] = "no" if truth[0] == "yes" else "yes", None
    assert model.score(new, truth) == 0.75
    assert model.score(new, truth, sample_weight=np.r_[3, np.ones(179)]) == 0.5
    with pytest.raises(ValueError, match="label"):
        model.score(new, [None] * 180)


def test_new_task_is_predicted_from_fitted_tasks(table):
    with pytest.warns(UserWarning, match="elsewhere"):
        assert fit_model(table).score(simulate_table(1).assign(site="elsewhere"), "ill") > 0.93


def test_b_transfers_labels_to_unlabelled_task(table):
    rows = table.site == "c"
    table.loc[rows, "ill"] = None
    assert np.mean(fit_model(table).transduction_[rows] == simulate_table(0).ill[rows]) > 0.93
    assert not fit_model(table, b=0).scores_[rows].any()


def reverse_labels(table, site):
    return table.assign(ill=table.ill.mask(table.site == site, table.ill.map({"yes": "no", "no": "yes"})))


def test_default_equals_b_1_without_opposed_tasks(table):
    model, expected = fit_model(table), fit_model(table, b=1)
    assert model.task_signs_.tolist() == expected.task_signs_.tolist() == [1, 1, 1]
    np.testing.assert_array_equal(model.scores_, expected.scores_)


def test_default_reverses_opposed_task_and_b_1_does_not(table):
    opposed, test_rows = reverse_labels(table, "a"), reverse_labels(simulate_table(1), "a").query("site == 'a'")
    model, paper_model = fit_model(opposed), fit_model(opposed, b=1)
    assert model.task_signs_.to_dict() == {"a": -1, "b": 1, "c": 1}
    assert model.score(test_rows, "ill") > 0.93
    assert paper_model.task_signs_.tolist() == [1, 1, 1]
    assert paper_model.score(test_rows, "ill") < 0.5


def test_new_task_follows_majority_sign(table):
    table.loc[66:69, "ill"] = "no"
    new_rows = simulate_table(1).assign(site="elsewhere")
    with pytest.warns(UserWarning, match="elsewhere"):
        actual, expected = (
            fit_model(training).decision_function(new_rows) for training in (reverse_labels(table, "a"), table)
        )
    np.testing.assert_allclose(actual, expected, atol=1e-12)


def test_missing_views_and_values_are_ignored(table):
    table.loc[table.site == "a", VIEWS["right"]] = np.nan
    table.loc[::7, "x0"] = np.nan
    assert np.mean(fit_model(table).transduction_ == simulate_table(0).ill) > 0.9


def test_scores_are_invariant_to_row_order_and_task_names(table):
    shuffled = table.sample(frac=1, random_state=0).assign(site=lambda t: t.site.map({"a": 9, "b": 2, "c": 5}))
    model, other = fit_model(table), fit_model(shuffled)
    np.testing.assert_allclose(other.scores_, model.scores_[shuffled.index], atol=1e-12)
    np.testing.assert_array_equal(other.transduction_, model.transduction_[shuffled.index])


@pytest.mark.parametrize(
    "a",
    [
        {"left": 2, "right": {"b": 3}},
        pd.DataFrame({"right": {"b": 3, "c": np.nan}, "left": {"c": 2, "b": 2, "a": 2}}),
    ],
)
def test_named_weights_apply_to_their_task_and_view(table, a):
    model = fit_model(table, a=a, mu=pd.Series({"C ": 0.5}), n_iter=1, b=0)
    norm = pd.Series(np.diag(np.linalg.inv(model.kernel())), model.kernel().index)
    assert norm["b", "right", 0] == pytest.approx(3)
    assert norm["c", "right", 0] == pytest.approx(1)
    assert norm["a", "left", 0] == pytest.approx(2)
    np.testing.assert_allclose(norm.iloc[[0, 59, 179]], [5, 5.01, 3.5])


def test_kernel_regression_equals_scores_and_objective_decreases(table):
    model, rows = fit_model(table, mu=0.5, n_iter=300), np.flatnonzero(table.ill.notna())
    kernel, y = model.kernel().to_numpy(), np.where(table.ill[rows] == "yes", 1, -1)
    dual = np.linalg.solve(kernel[np.ix_(rows, rows)] + np.eye(len(rows)) / 0.5, y)
    np.testing.assert_allclose(kernel[:180, rows] @ dual, model.scores_, atol=1e-10)
    assert model.objective_[-1] == pytest.approx(y @ dual)
    assert len(model.objective_) == 300
    assert np.diff(model.objective_).max() < 1e-12

    gram = model.kernel(label_term=False).to_numpy()[:180, :180]
    padded = np.bincount(rows, y, 180)
    np.testing.assert_allclose(gram @ np.linalg.solve(gram + np.eye(180) / 0.5, padded), model.scores_, atol=1e-10)


def test_kernel_raises_if_unfitted_or_above_max_points():
    with pytest.raises(NotFittedError):
        IteM2Classifier().kernel()
    with pytest.raises(ValueError, match="limited to 4,000"):
        fit_model(simulate_table(0, 4200), n_iter=1).kernel()


def test_several_outcomes_have_one_column_each(table):
    truth = simulate_table(0).ill
    table["well"] = table.ill.map({"yes": "no", "no": "yes"})
    model = IteM2Classifier(b=0, views=VIEWS).fit(table, ["ill", "well"])
    for labels in model.transduction_, model.predict(table):
        assert np.mean(labels[:, 0] == truth) > 0.93
        assert np.mean(labels[:, 1] != truth) > 0.93
    assert model.score(table, ["ill", "well"]) > 0.9


def test_split_vocabulary_views_fit_and_predict():
    rng, task, y = np.random.default_rng(0), np.arange(400) // 2 % 2, np.arange(400) % 2
    topic, owner = np.arange(60) % 2, np.arange(60) // 20
    rate = np.where(topic == y[:, None], 0.6, 0.1) * ((owner == 2) | (owner == task[:, None]))
    words = sparse.csr_array(rng.poisson(rate))
    views = split_vocabulary(words[:200], task[:200])
    model = IteM2Classifier().fit(views, np.where(np.arange(200) < 20, y[:200], np.nan), task=task[:200])
    assert model.score(split_vocabulary(words[200:], task[200:], like=views), y[200:], task=task[200:]) > 0.95


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"a": 0}, "a must be a positive"),
        ({"a": np.ones((3, 2))}, "a must be a positive"),
        ({"a": {"top": 1}}, "'top', which is not a view"),
        ({"a": {"left": {"a": -1}}}, r"a\['left'\]\['a'\] must be"),
        ({"mu": {"z": 1}}, "'z', which is not a task"),
        ({"mu": np.nan}, "mu must be"),
        ({"b": -1}, "b must be"),
        ({"b": "automatic"}, "b must be 'auto' or"),
        ({"n_iter": 0}, "n_iter must be"),
    ],
)
def test_invalid_option_raises_value_error(table, options, message):
    with pytest.raises(ValueError, match=message):
        fit_model(table, **options)


def test_three_classes_raise_and_preserve_previous_fit(table):
    model = fit_model(table)
    expected_scores = model.decision_function(table)
    with pytest.raises(ValueError, match="3 classes"):
        model.fit(table.assign(ill=table.ill.fillna("maybe")), "ill")
    np.testing.assert_array_equal(model.decision_function(table), expected_scores)
    assert model.classes_.tolist() == ["no", "yes"]


def test_heart_accuracy_with_20_percent_of_labels(data_directory):
    heart = pd.read_csv(data_directory / "heart.csv", na_values="?")
    is_held_out = np.random.default_rng(0).random(len(heart)) > 0.2
    model = IteM2Classifier(task_column="hospital").fit(
        heart.assign(disease=heart.disease.mask(is_held_out)), "disease"
    )
    assert model.score(heart[is_held_out], "disease") > 0.75
