"""Programs are compiled once, and a cache that cannot be used changes no result."""

import gc
import os
import subprocess
import sys
import threading
import weakref
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from bayes_m2tv.inference import compiled
from bayes_m2tv.model.arrays import allocate_aligned
from tests.estimators.studies import ENGINES, KINDS, fit_estimator, get_cached_fit, simulate_study
from tests.programs import run_compiled

pytestmark = pytest.mark.skipif(not hasattr(os, "getuid"), reason="the cache needs POSIX owners")
MATRIX = np.array([[4.0, 2.0], [2.0, 10.0]])
TIMEOUT_SECONDS = 120
REFIT_SCRIPT = """
import sys, numpy
from bayes_m2tv.inference import compiled
from tests.estimators.studies import fit_estimator, simulate_study

del compiled._Program._compile
numpy.save(sys.argv[1], fit_estimator("probit").predict_proba(simulate_study("probit").X))
"""
SCRIPT_HEADER = """
import contextlib, multiprocessing, shutil
import jax, jax.numpy as jnp, numpy as np
from bayes_m2tv.inference import compiled, disk_cache
from tests.programs import run_compiled

def sum_factor(matrix):
    return jnp.linalg.cholesky(matrix).sum(0)

def run_program():
    compiled._programs.clear()
    with compiled.numerics():
        return run_compiled(sum_factor, 4 * np.eye(2)).tolist()
"""
JAX_CACHE_SCRIPT = """
run_program()
shutil.rmtree(disk_cache.get_cache_directory())
run_program()
del compiled._Program._compile
print(run_program())
"""
BAD_ENTRY_SCRIPT = """
compiled.enable_compilation_cache, original = contextlib.nullcontext, compiled.enable_compilation_cache
run_program()
shutil.rmtree(disk_cache.get_cache_directory())
run_program()
compiled.enable_compilation_cache = original
(path,) = disk_cache.get_cache_directory().iterdir()
bad_entry = path.read_bytes()
print(run_program(), path.read_bytes() != bad_entry)
del compiled._Program._compile
print(run_program())
"""
FORK_SCRIPT = """
def run_in_child():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        try:
            return pool.apply_async(run_program).get(60)
        except RuntimeError as error:
            return error

print(run_in_child())
jnp.ones(1)
print(run_in_child())
print(run_program())
"""


def compute_factor(matrix):
    return jnp.linalg.cholesky(matrix)


@pytest.fixture
def empty_caches(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(compiled, "_programs", OrderedDict())


@pytest.fixture
def count_compilations(empty_caches, monkeypatch):
    """A function that runs `compute_factor` with an empty memory cache, and counts its compilations."""
    original, calls = compiled._Program._compile, []
    monkeypatch.setattr(compiled._Program, "_compile", lambda *arguments: calls.append(1) or original(*arguments))

    def run_program():
        calls.clear()
        compiled._programs.clear()
        with compiled.numerics():
            np.testing.assert_allclose(run_compiled(compute_factor, MATRIX), [[2, 0], [1, 3]], rtol=1e-14)
        return len(calls)

    assert run_program() == 1
    return run_program


@pytest.fixture
def run_script(empty_caches, tmp_path, pytestconfig, monkeypatch):
    """A function that runs a script in a new process with JAX's persistent cache on, and returns its output lines."""
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path / "jax"))
    monkeypatch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    return lambda script: subprocess.check_output(
        [sys.executable, "-c", SCRIPT_HEADER + script], cwd=pytestconfig.rootpath, timeout=TIMEOUT_SECONDS, text=True
    ).splitlines()


@pytest.mark.parametrize("inference", ENGINES)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.slow
def test_second_fit_of_same_shape_compiles_nothing(kind, inference, caplog):
    get_cached_fit(kind, inference)
    data = simulate_study(kind, seed=1)
    with jax.log_compiles():
        fit_estimator(kind, data.X, data.y, inference=inference, random_state=1, draws=30, chains=3).predict_interval(
            data.X
        )
    assert not [record for record in caplog.records if "compil" in record.getMessage().lower()]


@pytest.mark.slow
def test_fit_in_new_process_loads_programs_from_disk(tmp_path, pytestconfig):
    expected, path = get_cached_fit("probit").predict_proba(simulate_study("probit").X), tmp_path / "result.npy"
    subprocess.run([sys.executable, "-c", REFIT_SCRIPT, path], cwd=pytestconfig.rootpath, check=True, timeout=300)
    np.testing.assert_array_equal(np.load(path), expected)


def test_changed_environment_recompiles(count_compilations, monkeypatch):
    assert count_compilations() == 0
    monkeypatch.setattr(compiled, "_describe_environment", lambda: "another release")
    assert count_compilations() == 1


def test_truncated_entry_is_recompiled_and_replaced(count_compilations, tmp_path):
    (entry,) = (tmp_path / "bayes_m2tv").iterdir()
    entry.write_bytes(entry.read_bytes()[:-100])
    assert [count_compilations(), count_compilations()] == [1, 0]


@pytest.mark.parametrize("mode", [0o770, 0o707])
def test_cache_writable_by_others_is_never_loaded(count_compilations, tmp_path, mode):
    (tmp_path / "bayes_m2tv").chmod(mode)
    assert [count_compilations(), count_compilations()] == [1, 1]


def test_jax_persistent_cache_leaves_no_bad_entry(run_script):
    assert run_script(JAX_CACHE_SCRIPT) == ["[2.0, 2.0]"]


def test_entry_that_fails_to_run_is_evicted_and_recompiled(run_script):
    assert run_script(BAD_ENTRY_SCRIPT) == ["[2.0, 2.0] True", "[2.0, 2.0]"]


def test_forked_child_raises_only_after_parent_used_jax(run_script):
    child_before, child_after, parent = run_script(FORK_SCRIPT)
    assert child_before == parent == "[2.0, 2.0]"
    assert '"spawn" start method' in child_after


@pytest.mark.usefixtures("empty_caches")
def test_different_programs_compile_concurrently_and_each_once():
    barrier, traced_sizes = threading.Barrier(2, timeout=TIMEOUT_SECONDS), []

    def sum_after_barrier(values):
        traced_sizes.append(len(values))
        barrier.wait()
        return values.sum()

    with ThreadPoolExecutor(4) as pool:
        sums = pool.map(lambda size: run_compiled(sum_after_barrier, np.ones(size, np.float32)), [2, 2, 3, 3])
    assert list(sums) == [2, 2, 3, 3]
    assert sorted(traced_sizes) == [2, 3]


@pytest.mark.usefixtures("empty_caches")
def test_evicted_programs_free_their_executables(monkeypatch):
    monkeypatch.setattr(compiled, "_MAX_PROGRAMS_IN_MEMORY", 2)
    client = jax.devices()[0].client
    with compiled.numerics():
        run_compiled(compute_factor, MATRIX)
        compiled._programs.clear()
        gc.collect()
        initial_count = len(client.live_executables())
        for size in range(3, 8):
            np.testing.assert_array_equal(run_compiled(compute_factor, np.eye(size)), np.eye(size))
    gc.collect()
    assert len(client.live_executables()) == initial_count + 2


@pytest.mark.usefixtures("empty_caches")
def test_cached_program_does_not_retain_arguments():
    matrix = MATRIX.copy()
    reference = weakref.ref(matrix)
    with compiled.numerics():
        compiled.compile_for(compute_factor, matrix)
    del matrix
    gc.collect()
    assert reference() is None


def test_put_on_device_shares_the_memory_of_an_aligned_array():
    array = allocate_aligned((3, 1000))
    with compiled.numerics(), jax.default_device(jax.devices("cpu")[0]):
        assert compiled.put_on_device(array).unsafe_buffer_pointer() == array.ctypes.data
