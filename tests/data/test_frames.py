"""polars and pyarrow input gives the same dataset as pandas input."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from bayes_m2tv.data.inputs import get_row_index, take_rows
from bayes_m2tv.data.reading import read_rows, read_training
from bayes_m2tv.data.schema import Roles

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
COLUMNS = {
    "a": [0.5, None, 2.5, 1.0],
    "colour": ["red", "blue", None, "red"],
    "day": [datetime.date(2020, 1, day) for day in (1, 9, 4, 2)],
    "site": ["p", "q", "p", "q"],
    "y": ["no", "yes", None, "yes"],
}
EXPECTED_SCHEMA, EXPECTED = read_training(pd.DataFrame(COLUMNS), "y", Roles(task_column="site"), classification=True)


@pytest.mark.parametrize("make_frame", [pl.DataFrame, pl.LazyFrame, pa.table])
def test_frame_is_read_by_name(make_frame):
    schema, data = read_training(make_frame(COLUMNS), "y", Roles(task_column="site"), classification=True)
    assert schema == EXPECTED_SCHEMA
    reordered = make_frame(dict(reversed(COLUMNS.items())))
    for dataset in (data, read_rows(schema, reordered)):
        np.testing.assert_array_equal(dataset.views[0], EXPECTED.views[0])
        np.testing.assert_array_equal(dataset.task, EXPECTED.task)
    subset = take_rows(reordered, [3, 0])
    np.testing.assert_array_equal(read_rows(schema, subset).views[0], EXPECTED.views[0][[3, 0]])
    assert get_row_index(subset).tolist() == [0, 1]


@pytest.mark.parametrize("make_frame", [pl.DataFrame, pa.table])
def test_series_and_dict_values_align_with_any_pandas_index(make_frame):
    frame, indexed = make_frame(COLUMNS), pd.DataFrame(COLUMNS, index=[9, 7, 5, 3])
    X = {"a": frame["a"], "colour": frame.select(["colour"]), "day": indexed[["day"]]}
    _, data = read_training(X, frame["y"], Roles(), task=frame["site"], classification=True)
    np.testing.assert_array_equal(np.hstack(data.views), EXPECTED.views[0])
    np.testing.assert_array_equal(data.y, EXPECTED.y)
    np.testing.assert_array_equal(data.task, EXPECTED.task)
    assert get_row_index(X).tolist() == [9, 7, 5, 3]


def test_frame_of_outcomes_keeps_its_names():
    y = pl.DataFrame({"u": [1.0, 2, None], "v": [3.0, 5, 4]})
    schema, data = read_training(np.eye(3), y, Roles(), classification=False)
    assert schema.outcome_names == ("u", "v")
    np.testing.assert_array_equal(data.y, [1, 2, np.nan, 3, 5, 4])


def test_arrow_string_view_is_text():
    table = pa.table(COLUMNS | {"colour": pa.array(COLUMNS["colour"], pa.string_view())})
    np.testing.assert_array_equal(read_rows(EXPECTED_SCHEMA, table).views[0], EXPECTED.views[0])
