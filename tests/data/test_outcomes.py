import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.exceptions import DataConversionWarning

from bayes_m2tv.data.reading import read_outcomes, read_rows, read_training
from bayes_m2tv.data.schema import Roles

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
NAN = np.nan
X = np.random.default_rng(0).normal(size=(4, 2))
TABLE = pd.DataFrame({"x": X[:, 0], "drug_b": [1.0, NAN, 3, 4], "drug_a": [8.0, 6, NAN, 7]})


def read_data(X, y, classification=False, **roles):
    return read_training(X, y, Roles(**roles), classification=classification)


@pytest.mark.parametrize(
    ("y", "classes", "kind"),
    [
        (["yes", "no", None, "yes"], ("no", "yes"), "U"),
        (["some", "none", "?", "some"], ("none", "some"), "U"),
        (np.array(["yes", "no", NAN, "yes"]), ("no", "yes"), "U"),
        ([True, False, pd.NA, True], (False, True), "b"),
        (pd.array([True, False, None, True]), (False, True), "b"),
        ([1, -1, None, 1], (-1, 1), "i"),
        (pd.Series([1, -1, None, 1], dtype="Int64"), (-1, 1), "i"),
        (np.array([2.0, 1.0, NAN, 2.0]), (1.0, 2.0), "f"),
        (["5", "10", "NA", "5"], ("10", "5"), "U"),
        (pd.Categorical(["b", "a", None, "b"], ["unused", "b", "a"]), ("a", "b"), "U"),
        (pd.Categorical([1.5, 0.5, None, 1.5]), (0.5, 1.5), "f"),
        ([(1, 2), (0, 5), None, (1, 2)], ((0, 5), (1, 2)), "O"),
    ],
)
def test_label_types_give_same_codes(y, classes, kind):
    schema, data = read_data(X, y, True)
    np.testing.assert_array_equal(data.y, [1, 0, NAN, 1])
    np.testing.assert_array_equal(read_outcomes(schema, X, y), data.y)
    assert schema.classes == classes
    assert (schema.get_class_array().tolist(), schema.get_class_array().dtype.kind) == (list(classes), kind)


def test_numeric_strings_are_parsed():
    np.testing.assert_array_equal(read_data(X, ["1.5", "?", " -1", ""])[1].y, [1.5, NAN, -1, NAN])


@pytest.mark.parametrize(
    ("y", "classification", "message"),
    [
        ([None] * 4, False, "no labels"),
        (["?"] * 4, True, "no labels"),
        (["a", "a", None, "a"], True, "1 class"),
        ([0.5, 1.2, 3, 4], True, "Unknown label type"),
        (["0.5", "1.2", "3", "4"], True, "Unknown label type"),
        (["0", "1", "1", "oops"], True, "'oops'"),
        (["1", "2", "3", "high"], False, "'high'"),
        ([1, 2, 3, np.inf], False, "infinity"),
        ([1, 2], False, "y has 2 rows, but X has 4"),
        (np.zeros((4, 2, 2)), False, "shape"),
        (pd.Series([1, 2, 3, 4], index=[3, 2, 1, 0]), False, "different index"),
        ("dose_*", False, r"'dose_\*' matches no column"),
        ([["a", 0], ["b", 1]] * 2, True, "share no class"),
    ],
)
def test_invalid_outcome_raises_value_error(y, classification, message):
    with pytest.raises(ValueError, match=message):
        read_data(TABLE, y, classification)


def test_column_vector_is_one_outcome():
    with pytest.warns(DataConversionWarning):
        schema, data = read_data(X, X[:, :1])
    assert (schema.several_outcomes, data.y.shape) == (False, (4,))


def test_source_column_of_outcome_series_is_not_feature():
    assert read_data(TABLE, TABLE.drug_a.where(TABLE.x > 0))[0].list_feature_names(0) == ["x", "drug_b"]
    with pytest.warns(UserWarning, match="y has its name"):
        assert read_data(TABLE, np.log(TABLE.drug_a))[0].list_feature_names(0) == ["x", "drug_b"]


def test_unknown_class_raises_value_error():
    with pytest.raises(ValueError, match="has 'c'"):
        read_outcomes(read_data(X, list("abab"), True)[0], X, list("abca"))


@pytest.mark.parametrize("y", ["drug_*", ["drug_b", "drug_a"], TABLE.columns[1:], TABLE[["drug_b", "drug_a"]]])
def test_several_outcomes_are_stacked(y):
    schema, data = read_data(TABLE, y, views={"all": "*"})
    assert schema.several_outcomes
    assert schema.task_names == schema.outcome_names == ("drug_b", "drug_a")
    np.testing.assert_array_equal(data.y, [1, NAN, 3, 4, 8, 6, NAN, 7])
    np.testing.assert_array_equal(data.views[0], np.tile(X[:, :1], (2, 1)))
    assert (data.task.tolist(), data.subject.tolist()) == ([0] * 4 + [1] * 4, [0, 1, 2, 3] * 2)
    np.testing.assert_array_equal(read_outcomes(schema, TABLE, TABLE[["drug_a", "drug_b"]]), data.y)


def test_several_class_outcomes_are_read_from_array():
    schema, data = read_data(sparse.csr_array(X), np.array([[5, 7], [7, NAN], [5, 5], [7, 5]]), True)
    assert (schema.outcome_names, schema.classes) == (("y0", "y1"), (5, 7))
    np.testing.assert_array_equal(data.y, [0, 1, 0, 1, 1, NAN, 0, 0])
    assert isinstance(data.views[0], sparse.csr_array)
    np.testing.assert_array_equal(data.views[0].toarray(), np.tile(X, (2, 1)))


@pytest.mark.parametrize(
    "observed",
    ["*_a", ["drug_a"], TABLE[["x", "drug_a"]], TABLE.drug_a, np.c_[np.full(4, NAN), TABLE.drug_a]],
)
def test_observed_outcomes_are_encoded(observed):
    schema, _ = read_data(TABLE, "drug_*")
    data = read_rows(schema, TABLE, observed=observed)
    np.testing.assert_array_equal(data.y, [NAN] * 4 + [8, 6, NAN, 7])
    assert data.subject.tolist() == [4, 5, 6, 7] * 2


def test_outcomes_in_new_rows_are_used_only_when_passed():
    assert not read_rows(read_data(TABLE, "drug_*")[0], TABLE).labelled.any()


def test_invalid_arguments_with_several_outcomes_raise_value_error():
    schema, _ = read_data(TABLE, "drug_*")
    with pytest.raises(ValueError, match="each outcome is a task"):
        read_training(TABLE, "drug_*", Roles(), task=list("abab"), classification=False)
    with pytest.raises(ValueError, match="each outcome is a task"):
        read_rows(schema, TABLE, task="drug_a")
    with pytest.raises(ValueError, match="observed has 'drug_c'"):
        read_rows(schema, TABLE, observed=TABLE.rename(columns={"drug_b": "drug_c"}))
    with pytest.raises(ValueError, match="lacks the outcomes 'drug_b'"):
        read_outcomes(schema, TABLE, "drug_a")
    with pytest.raises(ValueError, match="fitted on one outcome"):
        read_rows(read_data(TABLE, "drug_a")[0], TABLE, observed="drug_b")
