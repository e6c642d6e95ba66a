"""A private, size-bounded cache of pickles in the user's cache directory. Any failure is a cache miss."""

import hashlib
import os
import pickle
import stat
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

MAX_CACHE_BYTES = 256 * 2**20
_DIGEST_BYTES = hashlib.sha256().digest_size


def get_cache_directory() -> Path:
    cache_home = os.environ.get("XDG_CACHE_HOME", "")
    return Path(cache_home, "bayes_m2tv") if os.path.isabs(cache_home) else user_cache_path("bayes_m2tv")


def load_entry[Value, Result](key: str, deserialize: Callable[[Value], Result]) -> Result | None:
    """`deserialize` applied to the value stored under `key`, or None."""
    with suppress(Exception):
        path = get_cache_directory() / key
        # Unpickling runs code, and opening a pipe blocks, so no other user may have write access to either of these.
        if not _is_private(path.parent.stat()):
            return None
        with path.open("rb") as file:
            if not _is_private(os.fstat(file.fileno())):
                return None
            digest, payload = file.read(_DIGEST_BYTES), file.read()
        if _compute_digest(key, payload) == digest:
            with suppress(OSError):
                os.utime(path)
            return deserialize(pickle.loads(payload))
    return None


def store_entry(key: str, serialize: Callable[[], object]) -> None:
    """Store the result of `serialize`, then evict the least recently used entries beyond `MAX_CACHE_BYTES`."""
    with suppress(Exception):
        directory = get_cache_directory()
        directory.mkdir(0o700, parents=True, exist_ok=True)
        if not _is_private(directory.stat()):
            return
        payload = pickle.dumps(serialize())
        if _DIGEST_BYTES + len(payload) > MAX_CACHE_BYTES:
            return
        with tempfile.NamedTemporaryFile(dir=directory, delete=False) as file:
            file.write(_compute_digest(key, payload) + payload)
        os.replace(file.name, directory / key)
        statuses = {path.name: path.stat() for path in directory.iterdir()}
        total_bytes = 0
        for name, status in sorted(statuses.items(), key=lambda entry: -entry[1].st_mtime):
            total_bytes += status.st_size
            if total_bytes > MAX_CACHE_BYTES:
                evict_entry(name)


def evict_entry(key: str) -> None:
    with suppress(OSError):
        (get_cache_directory() / key).unlink()


def _compute_digest(key: str, payload: bytes) -> bytes:
    return hashlib.sha256(key.encode() + payload).digest()


def _is_private(status: os.stat_result) -> bool:
    """False where there are no POSIX owners to check."""
    return hasattr(os, "getuid") and status.st_uid == os.getuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
