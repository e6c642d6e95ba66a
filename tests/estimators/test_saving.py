"""A fitted model is the same after saving, pickling or copying, and `extend` continues its chains."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from bayes_m2tv import load
from tests.estimators.studies import (
    COLUMNS,
    IGNORE_CONVERGENCE_WARNINGS,
    assert_same_draws,
    build_estimator,
    fit_estimator,
    get_cached_fit,
    get_cached_panel_fit,
    simulate_panel,
    simulate_study,
)

pytestmark = pytest.mark.filterwarnings(IGNORE_CONVERGENCE_WARNINGS)
CASES = [("regression", "gibbs"), ("probit", "gibbs"), ("probit", "variational")]
PREDICT_SCRIPT = """
import sys, bayes_m2tv, numpy, pandas
for name in sys.argv[1:]:
    numpy.save(name, bayes_m2tv.load(name).predict_interval(pandas.read_parquet("rows.parquet")))
"""


def save_and_load(model, directory):
    model.save(directory / "model.m2tv")
    return load(directory / "model.m2tv")


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "inference"), CASES)
def test_load_pickle_deepcopy_and_refit_preserve_draws(kind, inference, tmp_path):
    model, data = get_cached_fit(kind, inference), simulate_study(kind)
    refitted = clone(model).fit(data.X, data.y)
    for other in (save_and_load(model, tmp_path), pickle.loads(pickle.dumps(model)), copy.deepcopy(model), refitted):
        assert other.get_params() == model.get_params()
        assert (type(other), other.inference_, other.converged_) == (type(model), inference, model.converged_)
        assert_same_draws(other, model, data.X)


@pytest.mark.slow
def test_new_process_predicts_identically(tmp_path):
    models = {f"{kind}-{inference}": get_cached_fit(kind, inference) for kind, inference in CASES}
    X = simulate_study("probit").X
    X.to_parquet(tmp_path / "rows.parquet")
    for name, model in models.items():
        model.save(tmp_path / name)
    subprocess.run([sys.executable, "-c", PREDICT_SCRIPT, *models], cwd=tmp_path, check=True, timeout=300)
    for name, model in models.items():
        np.testing.assert_array_equal(np.load(tmp_path / f"{name}.npy"), model.predict_interval(X))


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "inference"), CASES)
def test_extended_fit_equals_longer_fit(kind, inference, tmp_path):
    model, longer, X = (
        fit_estimator(kind, inference=inference, draws=100),
        get_cached_fit(kind, inference),
        simulate_study(kind).X,
    )
    assert_same_draws(save_and_load(model, tmp_path).extend(33).extend(67), longer, X)
    assert model.extend(100) is model
    assert_same_draws(model, longer, X)


@pytest.mark.slow
def test_several_outcomes_extend_after_loading(tmp_path):
    model, X = get_cached_panel_fit("regression"), simulate_panel("regression").X
    longer = save_and_load(model, tmp_path).extend(10).predict_draws(X, of="mean")
    assert longer.sizes["draw"] == 210
    np.testing.assert_allclose(longer[:, :200], model.predict_draws(X, of="mean"), atol=1e-5)


def test_unfitted_model_cannot_be_saved_or_extended(tmp_path):
    with pytest.raises(NotFittedError):
        build_estimator("probit").save(tmp_path / "model.m2tv")
    with pytest.raises(NotFittedError):
        build_estimator("probit").extend(10)
    assert not list(tmp_path.iterdir())


def draw_names(count):
    words = st.text("abcxyzé字=<", min_size=1, max_size=5).map("k{}".format)
    return st.one_of(
        st.lists(kind, min_size=count, max_size=count, unique=True)
        for kind in (words, st.integers(-(2**60), 2**60), st.tuples(words, st.integers(0, 9)))
    )


@pytest.mark.slow
@settings(max_examples=10)
@given(
    draw_names(3),
    draw_names(2),
    st.floats(1e-6, 1e6),
    st.sets(st.tuples(st.integers(0, 299), st.integers(0, 3)), max_size=2),
)
def test_round_trip_preserves_any_valid_names(tmp_path_factory, tasks, classes, unit, missing_cells):
    data = simulate_study("probit")
    values = data.X[COLUMNS].to_numpy() * unit
    for cell in missing_cells:
        values[cell] = np.nan
    X = pd.DataFrame(values, columns=COLUMNS).assign(site=[tasks[row // 100] for row in range(300)])
    y = pd.Series([None if np.isnan(code) else classes[int(code)] for code in data.y], dtype=object)
    model = fit_estimator("probit", X, y, draws=10, warmup=8)
    loaded = save_and_load(model, tmp_path_factory.mktemp("saved"))
    pd.testing.assert_frame_equal(loaded.predict_table(X), model.predict_table(X), check_exact=True)
    assert set(loaded.classes_.tolist()) == set(classes)
