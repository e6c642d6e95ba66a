from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from bayes_m2tv.data.dataset import Dataset
from bayes_m2tv.data.schema import Column, Schema, View
from bayes_m2tv.features.scaling import compute_task_profiles, describe_out_of_bounds_cells, fit_scalers

TASK = np.repeat([0, 1, 2], [10, 14, 6])


def build_unlabelled_dataset(views, task):
    return Dataset(tuple(views), task, tuple(range(task.max() + 1)), None, np.zeros(len(task)))


def fit_view(matrix):
    """The scaler of a view with one task, and the scaled view as an array."""
    task = np.zeros(matrix.shape[0], int)
    (scaler,) = fit_scalers(build_unlabelled_dataset([matrix], task))
    return scaler, scaler.apply(matrix, task).to_dense()


def simulate_normal(row_count=200):
    return np.random.default_rng(0).standard_normal((row_count, 3))


def scale_views(*views):
    scalers = fit_scalers(build_unlabelled_dataset(views, TASK))
    return scalers, [scaler.apply(view, TASK) for scaler, view in zip(scalers, views, strict=True)]


@pytest.fixture
def views():
    """Task 0 lacks the numbers and task 2 the words."""
    rng = np.random.default_rng(0)
    numbers = rng.normal([5, -3, 0, 7], [1, 100, 0.01, 0], (30, 4))
    numbers[TASK == 0] = numbers[[12, 20], [0, 2]] = np.nan
    words = rng.poisson(0.4, (30, 25)).astype(float) * (TASK < 2)[:, None]
    return numbers, sparse.csr_array(words)


def test_scaled_views_match_dense_reference(views):
    numbers, words = views[0], views[1].toarray()
    standard = np.nan_to_num((numbers - np.nanmean(numbers, 0)) / np.nanstd(numbers, 0).clip(1e-9))
    centred = (words - words[TASK < 2].mean(0)) * (TASK < 2)[:, None]
    pairs = ((standard, TASK > 0), (centred, TASK < 2))
    expected = np.hstack([view / np.sqrt((view[has_view] ** 2).sum(1).mean()) for view, has_view in pairs])
    expected /= np.sqrt((expected**2).sum(1).mean())
    np.testing.assert_allclose(np.hstack([view.to_dense() for view in scale_views(*views)[1]]), expected, atol=1e-12)


def test_sparse_view_operations_match_dense_equivalents(views):
    view, rng = scale_views(*views)[1][1], np.random.default_rng(1)
    dense, right, left, rows = view.to_dense(), rng.random((25, 3)), rng.random((30, 2)), np.array([29, 3, 11])
    assert sparse.issparse(view.values)
    np.testing.assert_allclose(view.dot(right), dense @ right, atol=1e-12)
    np.testing.assert_allclose(view.transposed_dot(left), dense.T @ left, atol=1e-12)
    np.testing.assert_allclose(view.compute_gram(view.take(rows)), dense @ dense[rows].T, atol=1e-12)
    np.testing.assert_allclose(view.compute_squared_norms(), (dense**2).sum(1), atol=1e-12)


def test_profiles_are_means_of_non_negative_features(views):
    scalers, (numbers, words) = scale_views(*views)
    shifted = (numbers.to_dense() - numbers.to_dense().min(0)) * (TASK > 0)[:, None]
    rows = np.hstack([shifted, words.values.toarray()])
    expected = [rows[task == TASK].mean(0) for task in range(3)]
    np.testing.assert_allclose(
        compute_task_profiles(scalers, [numbers, words], TASK, 3).toarray(), expected, atol=1e-12
    )


@given(st.integers(-200, 200), st.floats(-1e3, 1e3))
def test_scaling_is_invariant_to_unit_and_origin(power, origin):
    numbers = np.random.default_rng(0).standard_normal((30, 3))
    changed = (numbers + origin) * [10.0**power, 1, 10.0**-power]
    np.testing.assert_allclose(scale_views(changed)[1][0].to_dense(), scale_views(numbers)[1][0].to_dense(), atol=1e-9)


@pytest.mark.parametrize("offset", [2e12, -2e12, 1e14])
def test_large_offset_keeps_column(offset):
    numbers = simulate_normal()
    np.testing.assert_allclose(fit_view(numbers + np.array([offset, 0, 0]))[1], fit_view(numbers)[1], atol=0.02)


def test_rounding_error_is_not_variation():
    numbers = simulate_normal(5000)
    numbers[:, 0], numbers[:, 1] = np.resize([0.3, 0.1 + 0.2], 5000), 2e12 + 0.1
    assert (fit_view(numbers)[0].scale != 0).tolist() == [False, False, True]


@pytest.mark.parametrize("transform", [np.positive, np.abs, lambda x: np.round(3 * np.abs(x)), lambda x: x * (x > 1)])
def test_sparse_measurements_scale_as_dense_array(transform):
    numbers = transform(simulate_normal()) * [1, 1, 1000]
    np.testing.assert_allclose(fit_view(sparse.csr_array(numbers))[1], fit_view(numbers)[1], atol=1e-12)


def test_sparse_measurements_stay_absent_in_task_without_view():
    numbers = simulate_normal(30) * [1, 1, 1000] * (TASK > 0)[:, None]
    values = scale_views(sparse.csr_array(numbers))[1][0].to_dense()
    assert not values[TASK == 0].any()
    np.testing.assert_allclose(values[TASK > 0].var(0), 30 / 20 / 3)


@pytest.mark.parametrize("width", [30, 2000])
@pytest.mark.parametrize("is_normalised", [False, True])
def test_word_counts_share_one_scale(width, is_normalised):
    counts = np.random.default_rng(0).poisson(6 / np.arange(1, width + 1), (200, width)).astype(float)
    counts[0, -1] = 300
    if is_normalised:
        counts /= np.linalg.norm(counts, axis=1, keepdims=True)
    scaler, _ = fit_view(sparse.csr_array(counts))
    assert scaler.is_sparse
    np.testing.assert_allclose(scaler.scale, counts.var(0).sum() ** -0.5)


def test_measurement_beside_word_counts_gets_own_scale():
    counts = np.random.default_rng(0).poisson(0.05, (200, 300))
    scaler, values = fit_view(sparse.csr_array(np.column_stack([counts, 1000 * simulate_normal()[:, 0]])))
    assert np.ptp(scaler.scale[:-1]) == 0
    np.testing.assert_allclose([values[:, :-1].var(0).sum(), values[:, -1].var()], 0.5)


@pytest.mark.parametrize("row_count", [40, 200, 5000])
@pytest.mark.parametrize("cells", [[99999], [9999], [-999, -999], [1e300, -9999]])
def test_out_of_bounds_cells_scale_as_missing(row_count, cells):
    numbers, with_nan = simulate_normal(row_count), simulate_normal(row_count)
    numbers[: len(cells), 0], with_nan[: len(cells), 0] = cells, np.nan
    numbers[9, 1] = with_nan[9, 1] = np.nan
    scaler, values = fit_view(numbers)
    np.testing.assert_array_equal(scaler.find_missing(numbers), np.isnan(with_nan))
    np.testing.assert_allclose(values, fit_view(with_nan)[1], atol=1e-12)


def test_bounds_apply_to_new_rows_and_allow_extrapolation():
    scaler, _ = fit_view(simulate_normal())
    rows, task = np.array([[99999.0, 20.0, np.nan]]), np.zeros(1, int)
    assert scaler.find_missing(rows).tolist() == [[True, False, True]]
    assert (scaler.apply(rows, task).to_dense() == 0).tolist() == [[True, False, True]]
    unbounded = replace(scaler, lower=None, upper=None)
    assert unbounded.apply(rows, task).to_dense()[0, 0] == pytest.approx((99999 - scaler.centre[0]) * scaler.scale[0])


@pytest.mark.parametrize("row_count", [1, 5, 50, 300, 3000])
def test_heavy_tails_and_rare_indicators_are_in_bounds(row_count):
    rng, shape = np.random.default_rng(0), (row_count, 30)
    columns = [rng.lognormal(0, sigma, shape) for sigma in (1, 2, 3)]
    columns += [
        rng.standard_t(3, shape),
        rng.random(shape) < 0.01,
        rng.lognormal(6, 1, shape) * (rng.random(shape) < 0.04),
    ]
    numbers = np.hstack(columns)
    assert not fit_view(numbers)[0].find_missing(numbers).any()


@pytest.mark.parametrize("row_count", [300, 2000])
def test_ames_columns_are_in_bounds(data_directory, row_count):
    table = pd.read_csv(data_directory / "ames.csv.gz").select_dtypes("number")
    for seed in range(10):
        scaler, _ = fit_view(table.sample(row_count, random_state=seed).to_numpy(float))
        assert not table.columns[scaler.find_out_of_bounds(table.to_numpy(float)).any(0)].tolist()


def test_description_names_out_of_bounds_cell():
    numbers, task = simulate_normal(), np.zeros(200, int)
    view = View("features", None, 3, False, tuple(Column(name, "number", 0.0) for name in "abc"))
    schema, dataset = Schema((), (view,), (), ("all",), None, ("y",), False), build_unlabelled_dataset([numbers], task)
    assert describe_out_of_bounds_cells(fit_scalers(dataset), dataset, schema) is None
    numbers[17, 1] = 99999
    message = describe_out_of_bounds_cells(fit_scalers(dataset), dataset, schema)
    assert "99999 in column 'b' of view 'features', row 17." in message
