"""A limit of one BLAS thread that any number of Python threads can hold at once."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import scipy.linalg  # noqa: F401  # JAX calls SciPy's BLAS, which threadpoolctl finds only once it is loaded.
from threadpoolctl import LibController, OpenBLASController, ThreadpoolController

_lock = threading.Lock()
_holder_count = 0
_original_thread_counts: dict[LibController, int] = {}


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit every BLAS library to one thread. The last holder to exit restores the process-wide limits."""
    global _holder_count
    thread_local, process_wide = _find_blas_libraries()
    try:
        with _lock:
            _holder_count += 1
            for library in process_wide:
                if (thread_count := library.num_threads) != 1:
                    _original_thread_counts[library] = thread_count
                    _set_thread_count(library, 1)
        with thread_local.limit(limits=1):
            yield
    finally:
        with _lock:
            _holder_count -= 1
            while not _holder_count and _original_thread_counts:
                library, thread_count = _original_thread_counts.popitem()
                # Any other value was set by the caller in the meantime, and is newer than `thread_count`.
                if library.num_threads == 1:
                    _set_thread_count(library, thread_count)


def _set_thread_count(library: LibController, thread_count: int) -> None:
    # threadpoolctl ignores all threads but the first to set OpenBLAS's limit, so take that role and then release it.
    OpenBLASController.clear_controlling_thread(force=True)
    library.set_num_threads(thread_count)
    OpenBLASController.clear_controlling_thread()


@cache
def _find_blas_libraries() -> tuple[ThreadpoolController, list[LibController]]:
    """The libraries whose limit is thread-local, and those whose limit is process-wide."""
    libraries = ThreadpoolController().select(user_api="blas")
    thread_local = libraries.select(internal_api="mkl", threading_layer="openmp")
    return thread_local, [each for each in libraries.lib_controllers if each not in thread_local.lib_controllers]
