"""Any failure is a cache miss, and a file that other users can write is never unpickled."""

import errno
import os
import pickle
import stat

import pytest

from bayes_m2tv.inference import disk_cache

pytestmark = pytest.mark.skipif(not hasattr(os, "getuid"), reason="the cache needs POSIX owners")


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    disk_cache.store_entry("key", lambda: "value")
    return tmp_path / "bayes_m2tv"


@pytest.fixture
def unpickled(monkeypatch):
    calls = []
    monkeypatch.setattr(pickle, "loads", calls.append)
    return calls


def load_value(key="key"):
    return disk_cache.load_entry(key, lambda value: value)


def test_load_entry_returns_value_from_private_file(directory):
    assert (load_value(), load_value("other")) == ("value", None)
    assert [stat.S_IMODE(path.stat().st_mode) for path in (directory, *directory.iterdir())] == [0o700, 0o600]


def test_get_cache_directory_ignores_relative_path(monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", "cache")
    assert disk_cache.get_cache_directory().is_absolute()


@pytest.mark.parametrize(
    "corrupt", [lambda data: b"", lambda data: data[:-3], lambda data: data.replace(b"val", b"vol")]
)
def test_load_entry_rejects_corrupt_entry(directory, corrupt, unpickled):
    (directory / "key").write_bytes(corrupt((directory / "key").read_bytes()))
    assert (load_value(), unpickled) == (None, [])


def test_load_entry_rejects_renamed_entry(directory, unpickled):
    (directory / "key").rename(directory / "other")
    assert (load_value("other"), unpickled) == (None, [])


def test_load_entry_misses_when_deserialize_raises():
    assert disk_cache.load_entry("key", int) is None


@pytest.mark.parametrize("bit", [stat.S_IWGRP, stat.S_IWOTH])
@pytest.mark.parametrize("name", [".", "key"])
def test_load_entry_rejects_path_writable_by_others(directory, name, bit, unpickled):
    (directory / name).chmod(0o700 | bit)
    assert (load_value(), unpickled) == (None, [])


def test_directory_of_other_user_is_not_read_or_written(directory, monkeypatch, unpickled):
    monkeypatch.setattr(os, "getuid", lambda: directory.stat().st_uid + 1)
    disk_cache.store_entry("other", lambda: 1)
    assert (load_value(), unpickled, os.listdir(directory)) == (None, [], ["key"])


def test_load_entry_does_not_block_on_pipe_in_shared_directory(directory):
    directory.chmod(0o777)
    os.mkfifo(directory / "pipe")
    assert load_value("pipe") is None


def test_load_entry_reads_read_only_cache(monkeypatch):
    def raise_read_only(*_, **__):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    # File modes do not bind root, so the writes themselves are refused.
    monkeypatch.setattr(disk_cache.tempfile, "NamedTemporaryFile", raise_read_only)
    monkeypatch.setattr(os, "utime", raise_read_only)
    disk_cache.store_entry("other", lambda: 1)
    assert (load_value(), load_value("other")) == ("value", None)


def test_store_entry_ignores_directory_creation_failure(directory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(directory / "key"))
    disk_cache.store_entry("other", lambda: 1)
    assert load_value("other") is None


def test_store_entry_evicts_least_recently_used(directory, monkeypatch):
    (directory / "key").unlink()
    monkeypatch.setattr(disk_cache, "MAX_CACHE_BYTES", 3500)
    for age, key in enumerate("abc"):
        disk_cache.store_entry(key, lambda: bytes(1000))
        os.utime(directory / key, (age, age))
    load_value("a")
    disk_cache.store_entry("d", lambda: bytes(1000))
    assert sorted(os.listdir(directory)) == ["a", "c", "d"]


def test_store_entry_skips_oversized_value(directory, monkeypatch):
    monkeypatch.setattr(disk_cache, "MAX_CACHE_BYTES", 3500)
    disk_cache.store_entry("huge", lambda: bytes(4000))
    assert os.listdir(directory) == ["key"]


def test_evict_entry_deletes_file_and_ignores_missing_key(directory):
    disk_cache.evict_entry("key")
    disk_cache.evict_entry("key")
    assert os.listdir(directory) == []
