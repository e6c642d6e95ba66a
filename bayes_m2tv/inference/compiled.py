"""Compiled programs, cached in memory and on disk, and the numerical settings that they run under."""

import ctypes
import hashlib
import os
import platform
import sys
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax._src.config import enable_compilation_cache
from jax._src.xla_bridge import backends_are_initialized
from jax.experimental.serialize_executable import deserialize_and_load, serialize
from jax.stages import Compiled
from jax.tree_util import PyTreeDef

from bayes_m2tv.inference import disk_cache
from bayes_m2tv.inference.blas import limit_blas_threads
from bayes_m2tv.solvers.device import get_jax_device

_MAX_PROGRAMS_IN_MEMORY = 8
# Chains fill the cores, so products run on one thread. The lower optimization level shortens compilation.
# A YNNPACK fusion costs about 0.2 ms a call however small it is, which was a third of a small sweep.
_CPU_OPTIONS: dict[str, str | bool | int] = {
    "xla_cpu_multi_thread_eigen": False,
    "xla_backend_optimization_level": 1,
    "xla_cpu_experimental_ynn_fusion_type": "",
    "xla_cpu_prefer_vector_width": 512,
}
# The subpackages whose source can be traced into a program.
_TRACED_PACKAGES = ("model", "solvers", "inference")

_programs: OrderedDict[str, _Program] = OrderedDict()
_programs_lock = threading.Lock()
_jax_process_id: int | None = None
"""The process that had initialized JAX when it forked."""


@contextmanager
def numerics() -> Iterator[None]:
    """Float64 in this thread, and one BLAS thread: chains fill the cores, and draws must not depend on their number."""
    if _jax_process_id not in (None, os.getpid()):
        raise RuntimeError(
            "This process was forked after its parent had used JAX, which deadlocks in a forked child. "
            'Use the "spawn" start method, as in multiprocessing.get_context("spawn"), or joblib\'s default backend.'
        )
    with (
        limit_blas_threads(),
        jax.enable_x64(True),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
    ):
        yield


def compile_for[Result](function: Callable[..., Result], *arguments: object) -> Callable[..., Result]:
    """A module-level `function`, compiled for pytrees with the structure, shapes and dtypes of `arguments`.

    Leaves that are Python booleans, integers or strings are constants of the program.
    """
    leaves, tree = jax.tree.flatten(jax.tree.map(_wrap_constant, arguments))
    device = get_jax_device()
    key = _compute_key(function, tree, leaves, device)
    with _programs_lock:
        program = _programs.setdefault(key, _Program(key, function, tree, device))
        _programs.move_to_end(key)
        if len(_programs) > _MAX_PROGRAMS_IN_MEMORY:
            _programs.popitem(last=False)
    program.load_or_compile(leaves)
    return program


def put_on_device[Tree](tree: Tree) -> Tree:
    """Copy the arrays once, so that no call of a program copies them again."""
    return jax.tree.map(lambda leaf: leaf if _is_constant(leaf) else jax.device_put(leaf), tree)


@jax.tree_util.register_static
@dataclass(frozen=True)
class _Constant:
    value: object


def _is_constant(leaf: object) -> bool:
    return isinstance(leaf, int | str)


def _wrap_constant(leaf: object) -> object:
    return _Constant(leaf) if _is_constant(leaf) else leaf


def _unwrap_constants[Tree](tree: Tree) -> Tree:
    def is_wrapped(node: object) -> bool:
        return isinstance(node, _Constant)

    return jax.tree.map(lambda node: node.value if is_wrapped(node) else node, tree, is_leaf=is_wrapped)


class _Program[Result]:
    """One function's executable for one signature. Each has its own lock, so that two can compile concurrently."""

    _executable: Compiled

    def __init__(self, key: str, function: Callable[..., Result], tree: PyTreeDef, device: jax.Device) -> None:
        self._key, self._function, self._tree, self._device = key, function, tree, device
        self._lock = threading.Lock()
        self._is_verified = False

    def load_or_compile(self, leaves: list[jax.Array]) -> None:
        with self._lock:
            if hasattr(self, "_executable"):
                return
            # JAX's persistent cache still traces and lowers: a repeat fit took 1.8 CPU seconds with it, 0.5 with ours.
            if executable := disk_cache.load_entry(self._key, self._deserialize):
                self._executable = executable
            else:
                self._compile(leaves)

    def __call__(self, *arguments: object) -> Result:
        leaves = [leaf for leaf in jax.tree.leaves(arguments) if not _is_constant(leaf)]
        if not self._is_verified:
            try:
                # An entry that lacks its machine code deserializes without error, and fails only when it runs.
                result = jax.block_until_ready(self._executable(leaves))
            except jax.errors.JaxRuntimeError:
                with self._lock:
                    if not self._is_verified:
                        disk_cache.evict_entry(self._key)
                        self._compile(leaves)
            else:
                self._is_verified = True
                return result
        return self._executable(leaves)

    def _compile(self, leaves: list[jax.Array]) -> None:
        function, tree = self._function, self._tree
        # JAX caches traces by weak reference to the function, so those of a temporary lambda are freed with it.
        lowered = jax.jit(lambda leaves: function(*_unwrap_constants(jax.tree.unflatten(tree, leaves)))).lower(leaves)
        # The user's own flags take precedence.
        options = {name: value for name, value in _CPU_OPTIONS.items() if name not in os.environ.get("XLA_FLAGS", "")}
        # An executable from JAX's persistent cache serializes without its machine code. This setting is thread-local.
        with enable_compilation_cache(False):
            self._executable = lowered.compile(options if self._device.platform == "cpu" else None)
        self._is_verified = True
        disk_cache.store_entry(self._key, lambda: serialize(self._executable))
        del lowered
        _release_free_memory()

    def _deserialize(self, entry: tuple[bytes, PyTreeDef, PyTreeDef]) -> Compiled:
        # JAX registers its LAPACK kernels when it first lowers one; a loaded program crashes without them.
        jax.jit(jnp.linalg.cholesky).lower(np.ones((1, 1)))
        return deserialize_and_load(*entry, backend=self._device.client, execution_devices=[self._device])


def _compute_key(function: Callable[..., object], tree: PyTreeDef, leaves: list[jax.Array], device: jax.Device) -> str:
    signature = (function.__module__, function.__name__, tree, [str(jax.typeof(leaf)) for leaf in leaves])
    generator = [jax.config.values.get(name) for name in ("jax_default_prng_impl", "jax_threefry_partitionable")]
    description = (signature, generator, _CPU_OPTIONS, device, device.device_kind, _describe_environment())
    return hashlib.sha256(repr(description).encode()).hexdigest()


@cache
def _describe_environment() -> str:
    """All that a program depends on besides its arguments: versions, the processor and this package's source."""
    source = hashlib.sha256()
    for package in _TRACED_PACKAGES:
        for path in sorted((Path(__file__).parents[1] / package).rglob("*.py")):
            source.update(path.read_bytes())
    cpu_info = Path("/proc/cpuinfo")
    lines = cpu_info.read_text().split("\n\n")[0].splitlines() if cpu_info.exists() else [platform.node()]
    processor = [line for line in lines if not line.lower().startswith(("cpu mhz", "bogomips"))]
    versions = [version(name) for name in ("jax", "jaxlib", "numpyro")]
    return repr((versions, os.environ.get("XLA_FLAGS"), sys.version, platform.machine(), processor, source.hexdigest()))


def _release_free_memory() -> None:
    """Return the compiler's freed heap to the system: glibc keeps it in per-thread arenas, hundreds of MiB in all."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def _record_jax_process() -> None:
    global _jax_process_id
    if _jax_process_id is None and backends_are_initialized():
        _jax_process_id = os.getpid()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_record_jax_process)
