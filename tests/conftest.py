import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

lazy from bayes_m2tv.inference import compiled

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    """Keep compiled programs out of the user's cache. Subprocesses and xdist's workers inherit the directory."""
    if not hasattr(config, "workerinput"):
        cache_directory = tempfile.TemporaryDirectory(prefix="bayes-m2tv-cache-")
        config.add_cleanup(cache_directory.cleanup)
        os.environ["XDG_CACHE_HOME"] = cache_directory.name
    # xdist's workers fill the cores, and BLAS threads that spin beside them make small products ten times slower.
    os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"
    # For the oracles that call `jax.jit`. The package sets the optimization level of its own programs.
    os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"


@pytest.fixture(autouse=True)
def set_optimization_level(request, monkeypatch):
    """Level 0 compiles a third faster and runs three times slower. The level is part of a program's cache key."""
    if request.node.get_closest_marker("unoptimized"):
        monkeypatch.setitem(compiled._CPU_OPTIONS, "xla_backend_optimization_level", 0)


@pytest.fixture(scope="session")
def data_directory():
    """The directory of real data sets. Tests that request it skip unless BAYES_M2TV_DATA is set."""
    if "BAYES_M2TV_DATA" not in os.environ:
        pytest.skip("BAYES_M2TV_DATA is not set")
    return Path(os.environ["BAYES_M2TV_DATA"]).resolve()
