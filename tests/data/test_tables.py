import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer

from bayes_m2tv.data.reading import read_rows, read_training
from bayes_m2tv.data.schema import Roles
from tests.data.single_column import learn_values, read_values

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore:Column .pain.. these spellings are merged")
NAN = np.nan
CSV = """site,age,pain,st_a,st_b,fit,zip,note,ill
x,63,none,1.5,?,True,007,chest pain at night,yes
x,?,Typical ,0.5,2,False,7,no pain at all,no
y,41,typical,NA,3,True,007,,?
y,50,,2.5,1,False,010,chest feels tight,yes
x,41,typical,1,n/a,,7,tight chest and pain,no
"""


@pytest.fixture
def table():
    return pd.read_csv(io.StringIO(CSV), dtype={"zip": str})


def read_table(table, **roles):
    roles = {"task_column": "site", "text_columns": "note"} | roles
    return read_training(table, "ill", Roles(**roles), classification=True)


def test_each_column_kind_is_encoded(table):
    before = table.copy(deep=True)
    schema, data = read_table(table)
    assert schema.view_names == ("features", "note")
    names = ["age", "pain=none", "pain=typical", "st_a", "st_b", "fit", "zip=007", "zip=7", "zip=010"]
    assert schema.list_feature_names(0) == names
    assert schema.list_feature_names(1) == ["note: chest", "note: pain", "note: tight"]
    expected = [
        [63, 1, 0, 1.5, NAN, 1, 1, 0, 0],
        [NAN, 0, 1, 0.5, 2, 0, 0, 1, 0],
        [41, 0, 1, NAN, 3, 1, 1, 0, 0],
        [50, NAN, NAN, 2.5, 1, 0, 0, 0, 1],
        [41, 0, 1, 1, NAN, NAN, 0, 1, 0],
    ]
    np.testing.assert_array_equal(data.views[0], expected)
    np.testing.assert_array_equal(data.y, [1, 0, NAN, 1, 0])
    assert schema.feature_names_in == tuple(table.columns)
    assert schema.describe_columns().loc["st_b"].tolist() == ["features", "number", 1, 0.4, ""]
    assert schema.describe_columns().loc[["site", "ill"], "reason"].tolist() == ["the task", "the outcome"]
    pd.testing.assert_frame_equal(table, before)


@pytest.mark.parametrize(
    "options",
    [
        {"dtype": str, "keep_default_na": False},
        {"dtype": object},
        {"dtype": {"zip": "string"}, "dtype_backend": "numpy_nullable", "na_values": "?"},
        {"dtype": {"zip": "string[pyarrow]"}, "dtype_backend": "pyarrow", "na_values": "?"},
    ],
)
def test_features_are_independent_of_dtype(table, options):
    other = pd.read_csv(io.StringIO(CSV), **options)
    schema, data = read_table(table)
    for dataset in (read_table(other)[1], read_rows(schema, other)):
        np.testing.assert_array_equal(dataset.views[0], data.views[0])
        np.testing.assert_allclose(dataset.views[1].toarray(), data.views[1].toarray())


@given(st.lists(st.none() | st.floats(-1e12, 1e12).map(lambda x: round(x, 3)), max_size=10))
def test_numbers_round_trip_through_text(numbers):
    schema, _ = learn_values([0.5, 1.5])
    texts = ["1"] + ["?" if x is None else f" {x}" for x in numbers]
    np.testing.assert_allclose(read_values(schema, texts)[1:, 0], np.array(numbers, float), rtol=1e-14)


def test_views_select_columns_by_name_and_glob(table):
    schema, _ = read_table(table, views={"history": ["AGE ", "pain"], "exercise": "s*"})
    assert schema.view_names == ("history", "exercise", "note")
    assert schema.list_feature_names(1) == ["st_a", "st_b"]
    assert schema.describe_columns().loc["zip", "reason"] == "in no view"


def test_view_of_numbers_and_text_is_split(table):
    assert read_table(table, views={"notes": ["age", "note"]})[0].view_names == ("notes", "notes (note)")
    assert read_table(table, views={"notes": "note"})[0].view_names == ("notes",)


@pytest.mark.parametrize(
    ("roles", "message"),
    [
        ({"views": {"a": "lab_*"}}, r"View 'a': 'lab_\*' matches no column"),
        ({"views": {"a": ["agee"]}}, "Did you mean 'age'"),
        ({"views": {"a": ["ill", "site"]}}, "View 'a' has no feature columns"),
        ({"ignore_columns": ["nope"]}, "ignore_columns: 'nope'"),
        ({"task_column": "ill"}, "both the outcome and the task"),
        ({"categorical_columns": "note"}, "both text_columns and categorical_columns"),
        ({"ignore_columns": "*", "task_column": None}, "no column that can be a feature"),
    ],
)
def test_invalid_roles_raise_value_error(table, roles, message):
    with pytest.raises(ValueError, match=message):
        read_table(table, **roles)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["1", "2", "high", "?"], "'c' must contain numbers, but has 'high'"),
        (["1,5", "2,5", "1,5"], "'c' must contain numbers, but has '1,5'"),
        (["10%", "20%", "0.1"], "'0.1'"),
        ([1.0, np.inf], "'c' contains infinity"),
        (["1", "-inf"], "'c' contains infinity"),
        ([[1], [2]], "'c' must contain one scalar"),
        ([1j, 2], "Complex"),
        (["2024-01-31", "2024-13-01"], "'2024-13-01'"),
    ],
)
def test_invalid_value_error_names_column(values, message):
    with pytest.raises(ValueError, match=message):
        learn_values(values)


def test_declared_or_non_numeric_column_is_categorical():
    assert learn_values(["1", "2", "3+", "1"], categorical_columns="c")[0].list_feature_names(0) == [
        "c=1",
        "c=2",
        "c=3+",
    ]
    assert learn_values(pd.Categorical([10, 2, 2], [2, 5, 10]))[0].list_feature_names(0) == ["c=2", "c=10"]
    assert learn_values(["true", "false", "maybe", "true"])[0].list_feature_names(0) == [
        "c=false",
        "c=maybe",
        "c=true",
    ]


def test_dates_and_durations_are_days():
    text = ["1970-01-11", None, "1970-01-02 12:00:00"]
    dates = pd.Series(pd.to_datetime(text, format="ISO8601"))
    for values in (text, dates, dates.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"), dates - pd.Timestamp(0)):
        schema, view = learn_values(values)
        np.testing.assert_array_equal(view[:, 0], [10, NAN, 1.5])
        assert np.isnan(read_values(schema, [NAN])).all()


def test_empty_and_constant_columns_are_excluded(table):
    with pytest.warns(UserWarning, match="'dose' is left out"):
        schema, _ = read_table(table.assign(empty=None, unit="mm", dose=[5, None, 5, None, None]))
    assert schema.describe_columns().loc[["empty", "unit"], "reason"].tolist() == [
        "it has no values",
        "it has only one value",
    ]
    with pytest.warns(UserWarning, match="View 'scan' is left out"):
        schema, _ = read_table(table.assign(empty=None), views={"scan": "empty", "rest": "age"})
    assert schema.view_names == ("rest", "note")


def test_sparse_columns_stay_sparse():
    _, view = learn_values(pd.arrays.SparseArray([0, 2.0, NAN, 0], fill_value=0))
    assert isinstance(view, sparse.csr_array)
    assert (view.toarray().ravel().tolist(), view.nnz) == ([0, 2, 0, 0], 1)


def test_tfidf_matches_scikit_learn():
    rng = np.random.default_rng(0)
    texts = [" ".join(f"w{word}" for word in rng.zipf(1.5, 12)) + " the" for _ in range(60)]
    oracle = TfidfVectorizer(min_df=2, sublinear_tf=True, stop_words="english").fit(texts[:40])
    schema, view = learn_values(texts[:40], text_columns=["c"])
    np.testing.assert_allclose(view.toarray(), oracle.transform(texts[:40]).toarray())
    new = read_values(schema, texts[40:])
    np.testing.assert_allclose(new.toarray(), oracle.transform(texts[40:]).toarray())
    assert view.has_canonical_format
    assert new.has_canonical_format


def test_corpus_without_repeated_words_keeps_all_words():
    assert learn_values(["fox", "hen"], text_columns="c")[1].toarray().tolist() == [[1, 0], [0, 1]]
    with pytest.raises(ValueError, match="'c': it has no words"):
        learn_values(["the", "a"], text_columns="c")


def test_new_rows_are_matched_by_name(table):
    schema, data = read_table(table)
    new = table.drop(columns="ill").iloc[:, ::-1].rename(columns=lambda name: f" {name.upper()}").assign(extra=1)
    np.testing.assert_array_equal(read_rows(schema, new).views[0], data.views[0])
    with pytest.raises(ValueError, match="lacks the columns 'age'"):
        read_rows(schema, table.drop(columns="age"))
    with pytest.raises(ValueError, match="'age' must contain numbers, but has 'old'"):
        read_rows(schema, table.assign(age="old"))
    with pytest.raises(ValueError, match="2 columns named 'age'"):
        read_rows(schema, pd.concat([table, table.age], axis=1))


def test_columns_that_differ_in_case_are_not_interchanged(table):
    schema, _ = read_table(table.assign(AGE=table.st_a))
    with pytest.raises(ValueError, match="lacks the columns 'AGE'"):
        read_rows(schema, table)


def test_all_missing_row_is_read(table):
    schema, _ = read_table(table)
    data = read_rows(schema, pd.DataFrame(NAN, index=[0], columns=table.columns), task="x")
    assert np.isnan(data.views[0]).all()
    assert data.views[1].nnz == 0


def test_unseen_categories_are_missing_and_counted_in_one_warning(table):
    schema, _ = read_table(table)
    with pytest.warns(UserWarning, match=r"2 in 'pain' \('sharp'\); 5 in 'zip'") as caught:
        data = read_rows(schema, table.assign(pain=["sharp", "sharp", "NONE", None, "none"], zip="999"))
    assert len(caught) == 1
    np.testing.assert_array_equal(data.views[0][:, 1], [NAN, NAN, 1, NAN, 1])


def test_heart_reads_identically_for_any_dtype(data_directory):
    tables = (
        pd.read_csv(data_directory / "heart.csv", **options) for options in ({}, {"na_values": "?"}, {"dtype": str})
    )
    raw, *others = (
        read_training(table, "disease", Roles(task_column="hospital"), classification=True)[1] for table in tables
    )
    assert raw.views[0].shape == (920, 23)
    for other in others:
        np.testing.assert_array_equal(other.views[0], raw.views[0])
