import datetime

import numpy as np
import pandas as pd
import pytest

from bayes_m2tv.data.reading import read_rows, read_training
from bayes_m2tv.data.schema import Roles

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def make_rows(count):
    return np.random.default_rng(0).normal(size=(count, 2))


def read_training_rows(task=None, subject=None, y=None):
    X = make_rows(len(subject if task is None else task))
    return read_training(X, X[:, 0] if y is None else y, Roles(), task=task, subject=subject, classification=False)


def test_task_spellings_merge_to_most_common():
    with pytest.warns(UserWarning, match="merged: 'Zurich ', 'zurich'"):
        schema, data = read_training_rows(["zurich", "Zurich ", "basel", "zurich", "10", 10.0, "10", 2])
    assert schema.task_names == (2, "10", "basel", "zurich")
    assert data.task.tolist() == [3, 3, 2, 3, 1, 1, 1, 0]


@pytest.mark.parametrize(
    ("fitted", "new"),
    [
        (["basel", "zurich"], "Zurich "),
        ([0, 1], "1"),
        (["0", "1"], 1.0),
        (["003", "007"], 7),
        ([3, 7], "007"),
        (["007", "7"], 7),
        ([False, True], "TRUE"),
        ([0.5, 1.5], "1.50"),
        (["EU", "NA"], "NA"),
        ([("a", 1), ("b", 2)], ("B", "2")),
        ([2**60, 2**60 + 1], str(2**60 + 1)),
        (pd.to_datetime(["2024-01-01", "2024-02-01"]), "2024-02-01"),
        (np.array(["2024-01-01", "2024-02-01"], "datetime64[D]"), datetime.date(2024, 2, 1)),
    ],
)
def test_task_matches_by_label_key(fitted, new):
    schema, _ = read_training_rows(fitted)
    data = read_rows(schema, make_rows(1), task=[new])
    assert (data.task.tolist(), len(data.task_names)) == ([1], 2)


def test_new_task_is_appended_with_warning():
    schema, _ = read_training_rows(["b", "c"])
    with pytest.warns(UserWarning, match="New task 'a'"):
        data = read_rows(schema, make_rows(3), task=["a", "c", "a"])
    assert (data.task_names, data.task.tolist()) == (("b", "c", "a"), [2, 1, 2])


def test_scalar_task_is_broadcast():
    assert read_rows(read_training_rows(["b", "c"])[0], make_rows(3), task="c").task.tolist() == [1, 1, 1]
    assert read_rows(read_training_rows([(1, 2), (3, 4)])[0], make_rows(2), task=(3, 4)).task.tolist() == [1, 1]
    assert read_rows(read_training_rows(["b", "b"])[0], make_rows(2)).task.tolist() == [0, 0]


@pytest.mark.parametrize(
    "task", [["a", None], ["a", " "], ["a", "?"], [1, np.nan], ["1", "NA"], ["yes", "NA"], ["a", pd.NA]]
)
def test_missing_task_raises_value_error(task):
    with pytest.raises(ValueError, match=r"missing in 1 of 2 rows \(index 1\)"):
        read_training_rows(task)
    with pytest.raises(ValueError, match="missing in 1 of 2 rows"):
        read_rows(read_training_rows(task[:1] * 2)[0], make_rows(2), task=task)


def test_multi_task_schema_requires_task():
    with pytest.raises(ValueError, match="no task is given"):
        read_rows(read_training_rows(["a", "b"])[0], make_rows(2))


def test_task_series_is_not_feature_and_must_align():
    table = pd.DataFrame({"x": make_rows(4)[:, 0], "site": list("abab"), "y": make_rows(4)[:, 1]})
    schema, _ = read_training(table, "y", Roles(), task=table.site, classification=False)
    assert schema.list_feature_names(0) == ["x"]
    for task, message in [(table.site[::-1], "different index"), ("site", "task_column='site'"), ([1], "1 rows")]:
        with pytest.raises(ValueError, match=message):
            read_training(table, "y", Roles(), task=task, classification=False)


def test_subject_codes_order_labelled_first_and_new_last():
    schema, data = read_training_rows(subject=["a", "b", "c", "b ", None, None], y=[None, 1.0, 2.0, None, None, 3.0])
    assert schema.subject_names == ("b", "c")
    assert data.subject.tolist() == [3, 0, 1, 0, 4, 2]
    assert read_rows(schema, make_rows(5), subject=["c", "z", "a", "z", None]).subject.tolist() == [1, 6, 5, 6, 7]
    assert read_rows(schema, make_rows(2)).subject.tolist() == [5, 6]


def test_subject_ids_merge_only_on_whitespace_and_number_type():
    schema, data = read_training_rows(subject=["ab", "AB", "007", "7", 7.0, "1.1", "1.10"])
    assert len(set(data.subject)) == 6
    assert data.subject[3] == data.subject[4]
    schema, _ = read_training_rows(subject=["007", "008"])
    assert read_rows(schema, make_rows(2), subject=["7", 8]).subject.tolist() == [2, 1]
