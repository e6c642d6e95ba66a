from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bayes_m2tv.posterior.labelling import build_index, build_multi_index, concat_by_class, label_draws

NAMES = st.one_of(st.integers(-9, 9), st.text(max_size=3), st.tuples(st.integers(0, 3), st.text(max_size=2)))
ONE_OUTCOME = SimpleNamespace(several_outcomes=False, classes=None)


@given(st.lists(NAMES, min_size=1, max_size=4), st.lists(NAMES, min_size=3, max_size=4, unique=True))
def test_draws_keep_any_names_and_their_positions(rows, classes):
    schema = SimpleNamespace(several_outcomes=True, outcome_names=(("a", 1), ("b", 2)), classes=tuple(classes))
    values = np.random.default_rng(0).random((len(rows), 2, len(classes), 6))
    draws = label_draws(values, (2, 3), schema, build_index(rows, "id"), "mean")
    assert draws.dims == ("chain", "draw", "row", "outcome", "class")
    assert [list(draws.indexes[name]) for name in draws.dims[2:]] == [rows, [("a", 1), ("b", 2)], classes]
    np.testing.assert_array_equal(draws[1, 2], values[..., 5])


@pytest.mark.parametrize("names", [["site", "visit"], [None, None], ["chain", "visit"], [0, 1], ["id", "id"]])
def test_rows_may_have_several_levels(names):
    index = pd.MultiIndex.from_product([["a", "b"], [1, 2]], names=names)
    draws = label_draws(np.arange(8.0).reshape(4, 2), (1, 2), ONE_OUTCOME, index, "mean")
    assert draws.dims == ("chain", "draw", "row")
    assert list(draws.indexes["row"]) == list(index)
    if names[0] == "site":
        assert draws.sel(site="b", visit=1).to_numpy().tolist() == [[4, 5]]


@given(st.lists(NAMES, min_size=3, max_size=3, unique=True), st.lists(NAMES, min_size=2, max_size=2, unique=True))
def test_tables_of_classes_keep_any_names(classes, names):
    schema = SimpleNamespace(classes=tuple(classes))
    flat = concat_by_class([pd.DataFrame({"mean": [0, 1]}, build_index(names, "view"))] * 3, schema)
    assert list(flat.index) == [(label, name) for label in classes for name in names]
    pair = build_multi_index(task=(names, np.array([0])), other=(names, np.array([1])))
    nested = concat_by_class([pd.DataFrame({"mean": [0]}, pair)] * 3, schema)
    assert list(nested.index) == [(label, *names) for label in classes]
    assert nested.index.names == ["class", "task", "other"]
