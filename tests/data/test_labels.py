"""Letter case, "NA", -1 and the order of classes, alike for classes, tasks, groups and levels."""

import numpy as np
import pandas as pd
import pytest
from sklearn import config_context
from sklearn.base import ClassifierMixin
from sklearn.metrics import get_scorer

from bayes_m2tv.data.reading import read_outcomes, read_rows, read_training
from bayes_m2tv.data.schema import Roles
from bayes_m2tv.data.spelling import find_name_indices
from bayes_m2tv.estimators.base import TableEstimator

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
ROLES = ["class", "task", "group", "level"]


def decode_labels(values, role, **options):
    """Each row's label after fitting, which must also be its label when it is read alone as a new row."""
    table = pd.DataFrame({"x": np.linspace(0.5, 1, len(values)), "c": values})
    roles = Roles(**{"task": {"task_column": "c"}, "group": {"group_columns": "c"}}.get(role, {}), **options)
    y = "c" if role == "class" else np.random.default_rng(0).normal(size=len(table))
    schema, data = read_training(table, y, roles, classification=role == "class")

    def decode(dataset, y):
        if role == "level":
            levels = schema.views[0].columns[1].levels
            return [None if np.isnan(row[0]) else levels[row.argmax()] for row in dataset.views[0][:, 1:]]
        if role == "class":
            return [None if np.isnan(code) else schema.classes[int(code)] for code in y]
        levels, codes = (schema.task_names, dataset.task) if role == "task" else (*schema.group_levels, *dataset.groups)
        return [None if code < 0 else levels[code] for code in codes]

    labels = decode(data, data.y)
    for index, label in enumerate(labels):
        row = table.iloc[[index]]
        assert decode(read_rows(schema, row), read_outcomes(schema, row, "c" if role == "class" else [0])) == [label]
    return labels


@pytest.mark.parametrize("role", ROLES)
@pytest.mark.parametrize("labels", [["AA", "Aa", "aa"], ["NA", "EU", "APAC"], ["na", "eu", "apac"], ["NA", "NO", "SE"]])
def test_distinct_codes_stay_distinct(labels, role):
    assert decode_labels(2 * labels, role) == 2 * labels


@pytest.mark.parametrize("role", ROLES)
def test_spelling_merge_warns_and_can_be_disabled(role):
    values = ["AA", "AA", "Aa", "BB", "BB"]
    with pytest.warns(UserWarning, match="'c': these spellings are merged: 'AA', 'Aa'. To keep them distinct"):
        assert decode_labels(values, role) == ["AA", "AA", "AA", "BB", "BB"]
    assert decode_labels(values, role, categorical_columns="c") == values
    assert decode_labels(pd.Categorical(values), role) == values


@pytest.mark.parametrize("role", ["class", "group", "level"])
@pytest.mark.parametrize("labels", [["YES", "NO"], ["yes", "no"], ["M", "F"], ["red", "blue"]])
def test_na_is_missing_beside_words(labels, role):
    assert decode_labels([*labels, *labels, "NA"], role) == [*labels, *labels, None]


def test_find_name_indices_is_case_sensitive_only_with_case_variants():
    assert find_name_indices(["aa", "AA"], ["AA", "Aa", "aa"], "task") == [2, 0]
    assert find_name_indices(["aa"], ["AA", "BB"], "task") == [0]


@pytest.mark.parametrize("labels", [[-1, 0, 1], [-1.0, 1.0, 2.0], [-1, "no", "yes"]])
def test_minus_one_is_class_with_warning(labels):
    with pytest.warns(UserWarning, match="label -1.*unlabelled row, use NaN"):
        assert decode_labels(labels, "class") == labels
    assert decode_labels(labels, "class", categorical_columns="c") == labels


class MeanClassifier(ClassifierMixin, TableEstimator):
    """Predicts the class whose mean of the first feature is nearest."""

    def __init__(self, task_column=None):
        self.task_column = task_column

    def fit(self, X, y, task=None):
        self.schema_, data = self._read_training(X, y, task, None, True)
        self.classes_ = self.schema_.get_class_array()
        self.means_ = np.array([data.views[0][data.y == code, 0].mean() for code in range(len(self.classes_))])
        return self

    def predict_proba(self, X, task=None):
        weights = np.exp(-((self._read_rows(X, task, None).views[0][:, :1] - self.means_) ** 2))
        return self._unstack_outcomes(weights / weights.sum(1, keepdims=True))

    def predict(self, X, task=None):
        return self.classes_[self.predict_proba(X, task).argmax(-1)]


X = np.array([[0.1], [0.9], [0.2], [0.8]])


def test_numeric_strings_score_in_np_unique_order():
    y = np.array(["5", "10", "5", "10"])
    model = MeanClassifier().fit(X, y)
    assert model.classes_.tolist() == np.unique(y).tolist()
    assert get_scorer("roc_auc")(model, X, y) == 1


def test_probability_scorer_rejects_several_outcomes():
    y = np.array([[0, 0], [1, 1], [0, 0], [1, 1]])
    model = MeanClassifier().fit(X, y)
    assert model.predict_proba(X).shape == (4, 2, 2)
    with pytest.raises(ValueError, match="With several outcomes predict_proba"):
        get_scorer("roc_auc")(model, X, y)


def test_scorer_without_task_suggests_task_column():
    y, task = [0, 1, 0, 1], list("aabb")
    with config_context(enable_metadata_routing=True):
        model = MeanClassifier().set_predict_request(task=True).fit(X, y, task)
        with pytest.raises(ValueError, match="scoring='accuracy', need task_column"):
            get_scorer("accuracy")(model, X, y)
    table = pd.DataFrame({"x": X[:, 0], "site": task})
    assert get_scorer("accuracy")(MeanClassifier("site").fit(table, y), table, y) == 1
