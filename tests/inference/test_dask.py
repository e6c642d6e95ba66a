"""Chains on a real Dask cluster, on loopback."""

import os
import signal
import sys
import threading

import joblib
import pytest

from tests.estimators.studies import (
    assert_same_draws,
    fit_estimator,
    get_cached_fit,
    patch_progress_callback,
    simulate_study,
)

pytestmark = pytest.mark.slow
distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        yield client


def test_a_cluster_gives_the_draws_of_a_local_run(client):
    local = get_cached_fit("probit")
    with joblib.parallel_config(backend="dask"):
        remote = fit_estimator("probit", n_jobs=-1)
    assert any(client.run(lambda: "bayes_m2tv.inference.gibbs.driver" in sys.modules).values())
    assert_same_draws(remote, local, simulate_study("probit").X)


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_a_worker_killed_in_mid_fit_changes_no_draw(client, monkeypatch):
    local, before = fit_estimator("probit", draws=3000), list(client.run(os.getpid).values())
    killer = threading.Timer(0.05, os.kill, (before[0], signal.SIGKILL))
    patch_progress_callback(
        monkeypatch, lambda done, total: killer.start() if 100 < done < total and not killer.ident else None
    )
    with joblib.parallel_config(backend="dask"):
        remote = fit_estimator("probit", draws=3000, n_jobs=-1)
    killer.join()
    assert before[0] not in client.run(os.getpid, on_error="ignore").values()
    assert_same_draws(remote, local, simulate_study("probit").X[:20])
