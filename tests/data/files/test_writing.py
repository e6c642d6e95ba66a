import errno
import os
import signal
import stat
import subprocess
import sys

import pytest

from bayes_m2tv.data.files.writing import atomic_write, check_writable


def write_file(path, content, exception=None, **options):
    with atomic_write(path, **options) as file:
        file.write(content)
        if exception:
            raise exception


@pytest.mark.parametrize("exception", [RuntimeError, KeyboardInterrupt])
def test_exception_preserves_existing_file_and_removes_temporary_file(tmp_path, exception):
    path = tmp_path / "out"
    write_file(path, b"earlier")
    with pytest.raises(exception):
        write_file(path, b"later", exception)
    assert path.read_bytes() == b"earlier"
    assert list(tmp_path.iterdir()) == [path]


def test_public_file_follows_umask_or_keeps_existing_mode(tmp_path):
    path, plain = tmp_path / "out", tmp_path / "plain"
    plain.write_bytes(b"")
    write_file(path, b"1", private=False)
    assert path.stat().st_mode == plain.stat().st_mode
    path.chmod(0o640)
    write_file(path, b"2", private=False)
    assert (stat.S_IMODE(path.stat().st_mode), path.read_bytes()) == (0o640, b"2")


def test_atomic_write_follows_symbolic_link(tmp_path):
    (tmp_path / "latest").symlink_to("real")
    write_file(tmp_path / "latest", b"1")
    assert (tmp_path / "latest").is_symlink()
    assert (tmp_path / "real").read_bytes() == b"1"


def test_check_writable_reports_cause_and_creates_no_file(tmp_path):
    check_writable(tmp_path / "fine")
    assert list(tmp_path.iterdir()) == []
    os.mkfifo(tmp_path / "pipe")
    messages = {
        "": "is a directory",
        "new/": "is a directory",
        "no/out": "does not exist",
        "pipe": "not a regular file",
    }
    for name, message in {**messages, "x" * 300: "too long"}.items():
        with pytest.raises(ValueError, match=message):
            check_writable(f"{tmp_path}/{name}")


def test_private_file_has_mode_600_from_creation(tmp_path):
    path = tmp_path / "out"
    path.write_bytes(b"earlier")
    path.chmod(0o644)
    with atomic_write(path) as file:
        assert stat.S_IMODE(os.stat(file.name).st_mode) == 0o600
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_os_error_has_target_path(tmp_path):
    with pytest.raises(OSError, match="No space left") as raised:
        write_file(tmp_path / "out", b"1", OSError(errno.ENOSPC, "No space left on device"))
    assert (raised.value.errno, raised.value.filename) == (errno.ENOSPC, str(tmp_path / "out"))
    assert list(tmp_path.iterdir()) == []


def test_atomic_write_removes_temporary_file_of_killed_process(tmp_path):
    program = """
import signal, sys
from bayes_m2tv.data.files.writing import atomic_write
with atomic_write(sys.argv[1]):
    signal.raise_signal(signal.SIGKILL)
"""
    assert subprocess.run([sys.executable, "-c", program, tmp_path / "out"]).returncode == -signal.SIGKILL
    assert [path.suffix for path in tmp_path.iterdir()] == [".tmp"]
    write_file(tmp_path / "out", b"1")
    assert list(tmp_path.iterdir()) == [tmp_path / "out"]


def test_atomic_write_keeps_temporary_file_of_concurrent_writer(tmp_path):
    with atomic_write(tmp_path / "out") as file:
        file.write(b"outer")
        write_file(tmp_path / "out", b"inner")
    assert (tmp_path / "out").read_bytes() == b"outer"
