import dataclasses
import datetime
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.linear_model import Ridge
from sklearn.utils.estimator_checks import parametrize_with_checks
from sklearn.utils.validation import check_is_fitted

from bayes_m2tv.data.inputs import get_row_index, take_rows
from bayes_m2tv.data.reading import read_rows, read_training
from bayes_m2tv.data.schema import Roles

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
X = np.random.default_rng(0).normal(size=(12, 5))
Y = np.random.default_rng(1).normal(size=12)


def read_data(X, y=Y, **roles):
    return read_training(X, y, Roles(**roles), classification=False)


def test_slices_and_indices_select_matrix_views():
    schema, data = read_data(X, views={"a": slice(0, 2), "b": [4, 2]})
    assert (schema.view_names, schema.task_names, schema.outcome_names) == (("a", "b"), ("all",), ("y",))
    assert schema.list_feature_names(1) == ["x4", "x2"]
    assert (schema.n_features_in, schema.feature_names_in) == (5, None)
    assert schema.describe_columns().loc["x3", "reason"] == "in no view"
    np.testing.assert_array_equal(data.views[1], X[:, [4, 2]])
    np.testing.assert_array_equal(read_rows(schema, X[:3]).views[0], X[:3, :2])


def test_matrix_view_shares_memory_and_is_read_only():
    _, data = read_data(X, views={"a": slice(0, 2)})
    assert np.shares_memory(data.views[0], X)
    assert X.flags.writeable
    assert not data.views[0].flags.writeable
    assert not np.shares_memory(data.y, Y)


@pytest.mark.parametrize("selector", [[7], ["age"], slice(3, 3), slice(2, 9), [], None])
def test_invalid_selector_error_names_view(selector):
    with pytest.raises(ValueError, match="View 'a'"):
        read_data(X, views={"a": selector})


def test_sparse_input_is_canonicalized_without_mutation():
    words = sparse.csr_matrix(([2.0, np.nan, 1.0, 3.0], [2, 0, 1, 1], [0, 2, 4]), shape=(2, 3))
    _, data = read_data(words, [0.0, 1.0])
    assert isinstance(data.views[0], sparse.csr_array)
    assert data.views[0].has_canonical_format
    assert data.views[0].toarray().tolist() == [[0, 0, 2], [0, 4, 0]]
    np.testing.assert_array_equal(words.data, [2, np.nan, 1, 3])
    assert words.indices.tolist() == [2, 0, 1, 1]


def test_masked_entries_are_missing():
    _, data = read_data(np.ma.masked_greater(X, 1), np.ma.masked_less(Y, 0))
    np.testing.assert_array_equal(np.isnan(data.views[0]), X > 1)
    np.testing.assert_array_equal(data.labelled, Y >= 0)


def test_dict_accepts_tables_and_matrices():
    views = {"dense": X, "words": sparse.coo_array(X > 1), "table": pd.DataFrame({"colour": list("rgb") * 4})}
    schema, data = read_data(views)
    assert schema.view_names == ("dense", "words", "table")
    assert schema.list_feature_names(2) == ["colour=b", "colour=g", "colour=r"]
    swapped = read_rows(schema, {"table": views["table"], "Words ": X > 1, "dense": sparse.csr_array(X)})
    np.testing.assert_array_equal(swapped.views[0], X)
    assert (swapped.views[1] != data.views[1]).nnz == 0


def test_absent_view_warns_and_unknown_view_raises():
    schema, _ = read_data({"a": X, "b": X, "c": sparse.csr_array(X)})
    with pytest.warns(UserWarning, match="'b', 'c'"):
        data = read_rows(schema, {"a": X, "b": None})
    assert np.isnan(data.views[1]).all()
    assert (data.views[2].shape, data.views[2].nnz) == ((12, 5), 0)
    with pytest.raises(ValueError, match="'cc'"):
        read_rows(schema, {"a": X, "b": X, "cc": X})
    with pytest.raises(ValueError, match="dict of the views"):
        read_rows(schema, X)


@pytest.mark.parametrize(
    ("views", "roles", "message"),
    [
        ({"a": X, "b": X[:5]}, {}, "equal row counts"),
        ({"a": X, "b": sparse.csr_array(np.full((12, 1), np.inf))}, {}, "View 'b'.*infinity"),
        ({"a": pd.DataFrame(X), "b": pd.DataFrame(X)[::-1]}, {}, "different index"),
        ({}, {}, "no views"),
        ({"a": X}, {"views": {"a": [0]}}, "already name the views"),
        (X, {"views": [[0], [1]]}, "must be a dict"),
        (X, {"task_column": "site"}, "task_column.*DataFrame"),
        (pd.DataFrame(X).iloc[:0], {}, "0 rows"),
    ],
)
def test_invalid_input_raises_value_error(views, roles, message):
    with pytest.raises(ValueError, match=message):
        read_data(views, **roles)


def test_wide_and_high_cardinality_input_stays_sparse():
    rng = np.random.default_rng(0)
    row_count = 40_000
    table = pd.DataFrame({"shop": [f"s{i % 20_000}" for i in range(row_count)], "price": rng.normal(size=row_count)})
    words = sparse.random_array((row_count, 200_000), density=1e-5, rng=rng, format="csr")
    tracemalloc.start()
    schema, data = read_training(
        {"table": table, "words": words},
        table.price.to_numpy() ** 2,
        Roles(),
        task=np.arange(row_count) % 2000,
        classification=False,
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert schema.view_names == ("table", "table (shop)", "words")
    assert (data.views[1].shape, data.views[1].nnz, len(schema.task_names)) == ((row_count, 20_000), row_count, 2000)
    assert data.views[1].has_canonical_format
    assert schema.list_feature_names(1)[data.views[1][[20_007]].indices[0]] == "shop=s7"
    assert peak < 60e6


@pytest.mark.parametrize("convert", [np.array, pd.DataFrame, sparse.coo_array, sparse.dok_matrix, np.ndarray.tolist])
@pytest.mark.parametrize("rows", [[7, 2], np.arange(12) % 5 == 2])
def test_take_rows_supports_every_input_type(convert, rows):
    for all_rows in (convert(X), {"view": convert(X)}):
        part = take_rows(all_rows, rows)
        view = read_rows(read_data(all_rows)[0], part).views[0]
        np.testing.assert_array_equal(view.toarray() if sparse.issparse(view) else view, X[rows])
        assert list(get_row_index(part)) == (list(np.arange(12)[rows]) if convert is pd.DataFrame else [0, 1])


def test_schema_is_plain_data_without_unused_values():
    table = pd.DataFrame(
        {
            "x": X[:, 0],
            "colour": pd.Categorical(list("rgb") * 4),
            "note": ["red fox", "blue fox", "red hen"] * 4,
            "secret": ["hidden-a", "hidden-b"] * 6,
            "site": [(np.int64(1), "a"), (2, "b")] * 6,
            "who": [f"person-{i}" for i in range(12)],
        }
    )
    roles = Roles(task_column="site", subject_column="who", text_columns="note", ignore_columns="secret")
    schema, _ = read_training(table, np.where(np.arange(12) < 6, Y, np.nan), roles, classification=False)

    def collect_leaves(value):
        if dataclasses.is_dataclass(value):
            value = tuple(vars(value).values())
        return [leaf for part in value for leaf in collect_leaves(part)] if isinstance(value, tuple) else [value]

    for leaf in collect_leaves(schema) + collect_leaves(read_data(X, views={"a": slice(1, 3)})[0]):
        assert type(leaf) in (type(None), bool, int, float, str, datetime.date) or leaf.dtype.kind in "if"
        assert not isinstance(leaf, np.generic)
    text = repr(schema)
    assert "person-5" in text
    assert "person-6" not in text
    assert "hidden" not in text


@given(st.permutations(range(12)))
def test_schema_is_invariant_to_row_order(order):
    table = pd.DataFrame({"x": X[:, 0], "c": ["a", "A", "b"] * 4, "t": ["p", "q ", "Q", 3] * 3, "y": Y})
    with pytest.warns(UserWarning, match="spellings are merged"):
        (schema, data), (other, shuffled) = (
            read_data(t, "y", task_column="t") for t in (table, table.iloc[list(order)])
        )
    assert other == schema
    np.testing.assert_array_equal(shuffled.views[0], data.views[0][order])
    np.testing.assert_array_equal(shuffled.task, data.task[order])


class Reader(BaseEstimator):
    """A minimal estimator around `read_training` and `read_rows`."""

    def fit(self, X, y):
        self.schema_, data = read_training(X, y, Roles(), classification=isinstance(self, ClassifierMixin))
        self.n_features_in_ = self.schema_.n_features_in
        target = data.y
        if self.schema_.classes:
            self.classes_ = self.schema_.get_class_array()
            target = np.eye(len(self.classes_))[data.y.astype(int)]
        self.ridge_ = Ridge(solver="lsqr").fit(self.get_features(data), target)
        return self

    def predict(self, X):
        check_is_fitted(self)
        scores = self.ridge_.predict(self.get_features(read_rows(self.schema_, X, name=type(self).__name__)))
        return self.classes_[scores.argmax(1)] if self.schema_.classes else scores

    def get_features(self, data):
        return data.views[0] if sparse.issparse(data.views[0]) else np.nan_to_num(data.views[0])

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags


class Classifier(ClassifierMixin, Reader):
    pass


class Regressor(RegressorMixin, Reader):
    pass


@pytest.mark.filterwarnings("default::UserWarning")
@parametrize_with_checks([Classifier(), Regressor()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)
