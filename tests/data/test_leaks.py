import warnings

import numpy as np
import pandas as pd
import pytest

from bayes_m2tv.data.reading import read_training
from bayes_m2tv.data.schema import Roles

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
RNG = np.random.default_rng(0)
ROW_COUNT = 60
SCORE = RNG.normal(size=ROW_COUNT)
SICK = np.where(SCORE > 0, "sick", "well")
NOISE = RNG.normal(size=ROW_COUNT)
SPARSE_ROW_NUMBERS = 500 + np.sort(RNG.choice(90, ROW_COUNT, replace=False))


def get_used_columns(suspect, y, name="suspect", task=None, **roles):
    table = pd.DataFrame({"x": NOISE, name: suspect})
    schema, _ = read_training(table, y, Roles(**roles), task=task, classification=np.asarray(y).dtype.kind != "f")
    described = schema.describe_columns()
    return described.index[described.reason == ""].tolist()


@pytest.mark.parametrize(
    ("suspect", "y", "reason"),
    [
        ([f"P-{i}" for i in range(ROW_COUNT)], SICK, "record id"),
        ([f"{i:04}" for i in range(ROW_COUNT)], SICK, "record id"),
        (RNG.permutation(ROW_COUNT) + 1, SICK, "record id"),
        ([f"seen again on day {i % 40} at home" for i in range(ROW_COUNT)], SICK, "free text"),
        (SICK, SICK, "copy"),
        (np.where(SCORE > 0, 2, 7), SICK, "copy"),
        (np.where(NOISE > 1.5, None, SICK), SICK, "copy"),
        (np.where(SCORE > 0, RNG.integers(1, 5, ROW_COUNT), 0), SICK, "copy"),
        (32 + 1.8 * SCORE, SCORE, "copy"),
        (np.exp(-SCORE), SCORE, "copy"),
        (SCORE.round(1), SCORE, "copy"),
        (SICK, (SCORE > 0).astype(float), "copy"),
        (SPARSE_ROW_NUMBERS, np.sort(SICK), "sorted by the outcome"),
        (SPARSE_ROW_NUMBERS, np.sort(SCORE.round())[::-1], "sorted by the outcome"),
    ],
)
def test_leaking_column_is_excluded_with_reason(suspect, y, reason):
    with pytest.warns(UserWarning, match=f"'suspect' is left out: .*{reason}"):
        assert get_used_columns(suspect, y) == ["x"]


def test_row_number_in_file_sorted_by_task_and_outcome_is_excluded():
    y = np.concatenate([np.sort(part) for part in np.split(SICK, 3)])
    with pytest.warns(UserWarning, match="sorted by the outcome"):
        assert get_used_columns(SPARSE_ROW_NUMBERS, y, task=np.arange(ROW_COUNT) // 20) == ["x"]


@pytest.mark.parametrize("name", ["id", "patient_id", "PatientID", "Unnamed: 0"])
def test_distinct_integers_with_id_name_are_excluded(name):
    with pytest.warns(UserWarning, match="record id"):
        assert get_used_columns(RNG.choice(10**6, ROW_COUNT, replace=False), SICK, name) == ["x"]


def test_outcome_copy_is_detected_with_few_labels():
    few_labels = np.where(np.arange(ROW_COUNT) < 8, SICK, None)
    with pytest.warns(UserWarning, match="left out"):
        assert get_used_columns(few_labels, few_labels) == ["x"]
    with pytest.warns(UserWarning, match="left out"):
        assert get_used_columns(2 * SCORE, np.where(np.arange(ROW_COUNT) < 6, SCORE, np.nan)) == ["x"]
    with pytest.warns(UserWarning, match="is used, but .* all 8 labelled rows"):
        assert get_used_columns(SICK, few_labels) == ["x", "suspect"]


@pytest.mark.parametrize(
    ("feature", "y"),
    [
        (SCORE, SICK),
        (SCORE + 0.3 * NOISE, SCORE),
        (SCORE > 0, 5 * (SCORE > 0) + 0.1 * RNG.normal(size=ROW_COUNT)),
        (np.where(np.arange(ROW_COUNT) == 0, SCORE < 0, SCORE > 0), SICK),
        (RNG.choice(10**6, ROW_COUNT, replace=False), SICK),
        (np.repeat(SCORE[:10], 6), np.repeat(NOISE[:10], 6)),
        (np.repeat(SCORE[:15], 4), np.repeat(SICK[:15], 4)),
        (SCORE, np.arange(ROW_COUNT)),
    ],
)
def test_legitimate_features_are_kept(feature, y):
    assert get_used_columns(feature, y, "paid") == ["x", "paid"]


@pytest.mark.parametrize("label_count", [2, 4, 8, 16, 24])
@pytest.mark.parametrize("classification", [True, False])
def test_no_column_is_excluded_by_chance_with_few_labels(label_count, classification):
    rng = np.random.default_rng(label_count)
    y = np.arange(ROW_COUNT) % 2 + (0.0 if classification else SCORE)
    strong = y[:, None] + rng.normal(scale=0.3, size=(ROW_COUNT, 50))
    table = pd.DataFrame(np.c_[strong, strong > 0.5, rng.integers(3, size=(ROW_COUNT, 50))])
    y[label_count:] = np.nan
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Column .* is used")
        schema, _ = read_training(table, y, Roles(), classification=classification)
    assert schema.left_out == ()


def test_exact_name_overrides_exclusion_and_glob_does_not():
    with pytest.warns(UserWarning, match="is used, but it is a copy"):
        assert get_used_columns(SICK, SICK, views={"a": ["x", "suspect"]}) == ["x", "suspect"]
    with pytest.warns(UserWarning, match="left out"):
        assert get_used_columns(SICK, SICK, views={"a": "*"}) == ["x"]
    assert get_used_columns([f"P-{i}" for i in range(ROW_COUNT)], SICK, categorical_columns="suspect") == [
        "x",
        "suspect",
    ]


@pytest.mark.parametrize(
    ("suspect", "y"),
    [
        (SCORE + 0.01 * NOISE, SCORE),
        (SCORE + 0.1 * NOISE, SCORE),
        (32 + 1.8 * (SCORE + 0.02 * NOISE), SCORE),
        ((SCORE > 0) + 0.05 * NOISE, (SCORE > 0).astype(int)),
    ],
)
def test_noisy_copy_is_used_with_warning(suspect, y):
    with pytest.warns(UserWarning, match="'suspect' is used, but it nearly equals the outcome"):
        assert get_used_columns(suspect, y) == ["x", "suspect"]


@pytest.mark.parametrize(("name", "start"), [("year", 1820), ("Jahr", 1820), ("day", 1), ("weekNumber", 0)])
def test_consecutive_times_are_features(name, start):
    times = np.arange(start, start + ROW_COUNT)
    assert get_used_columns(times, 0.05 * times + SCORE, name) == ["x", name]


@pytest.mark.parametrize(
    ("name", "ids"),
    [
        ("customer", 10_000 + np.random.default_rng(1).integers(1, 900, ROW_COUNT).cumsum()),
        ("customer", np.random.default_rng(1).choice(np.arange(3000, 3400), ROW_COUNT, replace=False)),
        ("customer", np.random.default_rng(1).choice(np.arange(10**5, 10**6), ROW_COUNT, replace=False)),
        ("customer_no", np.random.default_rng(1).choice(10**6, ROW_COUNT, replace=False)),
        ("id", np.where(np.arange(ROW_COUNT) % 9, np.arange(ROW_COUNT) + 1900, np.nan)),
    ],
)
def test_integer_ids_with_gaps_are_excluded(name, ids):
    with pytest.warns(UserWarning, match=f"'{name}' is left out: .*record id"):
        assert get_used_columns(ids, SCORE, name) == ["x"]


def test_sorted_distinct_integers_that_predict_the_outcome_are_kept():
    population = 10_000 + np.random.default_rng(1).integers(1, 900, ROW_COUNT).cumsum()
    assert get_used_columns(population, population / 5000 + SCORE, "population") == ["x", "population"]


def test_arrays_skip_leak_detection():
    _, data = read_training(np.c_[SCORE, np.arange(ROW_COUNT)], SCORE, Roles(), classification=False)
    assert data.views[0].shape == (ROW_COUNT, 2)


@pytest.mark.parametrize(("file", "y", "task"), [("school", "score", "school"), ("landmine", "mine", "field")])
def test_real_features_are_all_kept(data_directory, file, y, task):
    table = pd.read_csv(data_directory / f"{file}.csv.gz")
    schema, _ = read_training(table, y, Roles(task_column=task), classification=file == "landmine")
    assert {column.name for column in schema.left_out} == {y, task}
