"""`numerics` limits BLAS to one thread from any Python thread, and restores the caller's limit."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from bayes_m2tv.inference.compiled import numerics


def get_thread_counts():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


@pytest.fixture
def run_in_worker():
    with ThreadPoolExecutor(1) as pool, threadpool_limits(3, "blas"):
        if not get_thread_counts():
            pytest.skip("threadpoolctl controls no BLAS library")
        yield lambda function, *arguments: pool.submit(function, *arguments).result()


def test_worker_is_limited_while_main_thread_holds_threadpool_limits(run_in_worker):
    assert run_in_worker(numerics()(get_thread_counts)) == {1}
    assert get_thread_counts() == {3}
    with threadpool_limits(2, "blas"):
        assert get_thread_counts() == {2}


def test_last_holder_restores_limit(run_in_worker):
    context = numerics()
    with numerics():
        run_in_worker(context.__enter__)
    assert run_in_worker(get_thread_counts) == {1}
    run_in_worker(context.__exit__, None, None, None)
    assert get_thread_counts() == {3}


def test_expired_limit_of_caller_is_not_restored(run_in_worker):
    context = numerics()
    with threadpool_limits(2, "blas"):
        run_in_worker(context.__enter__)
    run_in_worker(context.__exit__, None, None, None)
    assert get_thread_counts() == {3}
