"""Atomic file writes: an exception or a killed process never corrupts an existing file."""

import os
import secrets
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

if sys.platform != "win32":
    import fcntl

FilePath = str | os.PathLike[str]

_TEMPORARY_NAME = ".m2tv-{}.tmp"
_TOKEN_BYTES = 8


def check_writable(path: FilePath) -> None:
    """Raise ValueError if `atomic_write` could not write `path`. No file is created or changed."""
    try:
        with _open_temporary_file(_resolve_target(path).parent, 0o600):
            pass
    except OSError as error:
        raise ValueError(f"cannot write {path}: {error.strerror}") from error


@contextmanager
def atomic_write(path: FilePath, *, private: bool = True) -> Iterator[BinaryIO]:
    """Yield a binary file that replaces `path`, or the target of its symbolic link, only if the block succeeds.

    A `private` file has mode 0o600. Any other keeps the mode of the file that it replaces, or follows the umask.
    """
    check_writable(path)
    try:
        target = _resolve_target(path)
        _remove_stale_files(target.parent)
        with _open_temporary_file(target.parent, 0o600 if private else 0o666) as file:
            if not private and target.exists():
                os.chmod(file.name, stat.S_IMODE(target.stat().st_mode))
            yield file
            file.flush()
            os.fsync(file.fileno())
            if sys.platform == "win32":
                # Windows cannot rename an open file. Elsewhere the lock must be held until the rename.
                file.close()
            os.replace(file.name, target)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from error


def _resolve_target(path: FilePath) -> Path:
    expanded = Path(path).expanduser()
    target = Path(os.path.realpath(expanded))
    if target.is_dir() or os.fspath(path).endswith(("/", os.sep)):
        raise ValueError(f"cannot write {path}: the path is a directory; pass a file name")
    if not target.parent.is_dir() and not expanded.exists():
        raise ValueError(f"cannot write {path}: the directory {target.parent} does not exist")
    # Unlike Path.exists, stat reports an invalid name.
    with suppress(FileNotFoundError):
        if not stat.S_ISREG(expanded.stat().st_mode):
            raise ValueError(f"cannot write {path}: the path is not a regular file")
        if not os.access(target, os.W_OK):
            raise ValueError(f"cannot write {path}: the file is read-only")
    return target


@contextmanager
def _open_temporary_file(directory: Path, mode: int) -> Iterator[BinaryIO]:
    """A new file, locked so that `_remove_stale_files` skips it. tempfile would ignore `mode` and the umask."""
    while True:
        path = directory / _TEMPORARY_NAME.format(secrets.token_hex(_TOKEN_BYTES))
        try:
            with open(path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
                if sys.platform != "win32":
                    with suppress(OSError):
                        fcntl.flock(file, fcntl.LOCK_EX)
                # Another writer can remove the file between its creation and the lock.
                if path.exists():
                    yield file
                    return
        finally:
            path.unlink(missing_ok=True)


def _remove_stale_files(directory: Path) -> None:
    """Remove the temporary files of killed writers, which hold no lock. Windows cannot remove an open file."""
    for path in directory.glob(_TEMPORARY_NAME.format("[0-9a-f]" * 2 * _TOKEN_BYTES)):
        with suppress(OSError):
            if sys.platform == "win32":
                path.unlink()
            elif path.is_file():
                with path.open("r+b") as file:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    path.unlink()
