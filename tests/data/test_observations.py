"""Group, exposure, event and weight columns, ordered outcomes, and tables with no features."""

import numpy as np
import pandas as pd
import pytest

from bayes_m2tv.data.reading import read_outcomes, read_rows, read_training
from bayes_m2tv.data.schema import Roles

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
TABLE = pd.DataFrame(
    {
        "x": [0.3, -1.2, 0.8, 0.1],
        "room": ["b", "a", None, "b"],
        "years": [0.5, 2, 1, 3],
        "died": ["yes", "No", "no", None],
        "count": [2, 0, 1, None],
        "y": [3.0, 1.0, 7.0, None],
    },
    index=[10, 11, 12, 13],
)
ROLES = {"group_columns": "room", "exposure_column": "years", "event_column": "died"}


def read_table(table=TABLE, y="y", sample_weight="count", **roles):
    return read_training(table, y, Roles(**ROLES | roles), classification=False, sample_weight=sample_weight)


def test_role_columns_are_read_and_are_not_features():
    schema, data = read_table()
    assert schema.list_feature_names(0) == ["x"]
    assert (schema.group_columns, schema.group_levels, schema.weight_column) == (("room",), (("a", "b"),), "count")
    assert data.groups[0].tolist() == [1, 0, -1, 1]
    assert data.exposure.tolist() == [0.5, 2, 1, 3]
    assert data.event.tolist() == [1, 0, 0, 0]
    assert data.weight.tolist() == [2, 0, 1, 1]


def test_group_column_is_a_feature_only_if_named_exactly():
    assert read_table(views={"a": "*"})[0].list_feature_names(0) == ["x"]
    assert read_table(views={"a": ["x", "room", "died"]})[0].list_feature_names(0) == ["x", "room=a", "room=b"]


def test_new_rows_keep_fitted_codes_and_require_exposure_but_not_event():
    schema, _ = read_table()
    data = read_rows(schema, TABLE[["x", "years"]].assign(room=["z", "b", None, "z"]))
    assert data.groups[0].tolist() == [2, 1, -1, 2]
    assert (data.event, data.weight) == (None, None)
    assert read_rows(schema, TABLE).event.tolist() == [1, 0, 0, 0]
    for name in ("years", "room"):
        with pytest.raises(ValueError, match=f"X has no .* '{name}'"):
            read_rows(schema, TABLE.drop(columns=name))


@pytest.mark.parametrize("event", [[1, 0, 0, 1], [True, False, False, True], ["1", "0.0", "FALSE", "Yes"]])
def test_event_accepts_numbers_booleans_and_words(event):
    assert read_table(TABLE.assign(died=event))[1].event.tolist() == [1, 0, 0, 1]


@pytest.mark.parametrize(
    ("name", "value"),
    [("years", 0), ("years", None), ("years", "long"), ("died", 2), ("died", None), ("died", "maybe"), ("count", -1)],
)
def test_invalid_value_error_names_column_and_row(name, value):
    with pytest.raises(ValueError, match=rf"'{name}' must be .*\(index 11\)"):
        read_table(TABLE.assign(**{name: [1, value, 1, 1]}))


def test_conflicting_roles_and_zero_weights_are_errors():
    with pytest.raises(ValueError, match="'years' cannot be both the exposure and a group"):
        read_table(group_columns="years")
    with pytest.raises(ValueError, match="sample_weight is zero in every labelled row"):
        read_table(sample_weight=[0, 0, 0, 1])


def test_several_outcomes_tile_every_row_value():
    _, single = read_table()
    _, data = read_table(TABLE.assign(z=[4.0, 5, 2, None]), ["y", "z"])
    for name in ("exposure", "event", "weight"):
        assert getattr(data, name).tolist() == 2 * getattr(single, name).tolist()
    assert data.groups[0].tolist() == 2 * single.groups[0].tolist()


def test_table_without_features_has_placeholder_view():
    schema, data = read_training(TABLE[["room", "y"]], "y", Roles(group_columns=["room"]), classification=False)
    assert schema.describe_columns().index.tolist() == ["room", "y"]
    for dataset in (data, read_rows(schema, TABLE[["room"]])):
        np.testing.assert_array_equal(dataset.views, np.zeros((1, 4, 1)))


def test_ordered_categorical_keeps_its_order():
    y = pd.Categorical(["high", "low", "mid", None], ["low", "mid", "unused", "high"], ordered=True)
    schema, data = read_training(TABLE[["x"]], y, Roles(), classification=True)
    assert (schema.ordered, schema.classes) == (True, ("low", "mid", "high"))
    np.testing.assert_array_equal(data.y, [2, 0, 1, np.nan])
    np.testing.assert_array_equal(read_outcomes(schema, TABLE, y), data.y)
