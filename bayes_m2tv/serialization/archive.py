"""The container: a zip of one JSON manifest and named `.npy` arrays. Nothing in it is pickled."""

import json
import math
import re
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.lib import format as npy

from bayes_m2tv.data.files.writing import FilePath, atomic_write

type Json = Any
"""What `json.loads` returns."""

FORMAT = "bayes-m2tv"
VERSION = 2
MAX_UNCOMPRESSED_BYTES = 16 * 10**9
MAX_MANIFEST_BYTES = 500 * 10**6
"""The manifest holds names and labels, which take many times their size once they are Python objects."""
PLAIN_KINDS = "biufcSUMm"
"""The NumPy dtype kinds that are stored as raw bytes."""

_MANIFEST = "manifest.json"
_ZIP_SIGNATURE = b"PK\x03\x04"
# Hyperparameters repeat between the draws of one sweep. Deflating other floats is slow and saves little.
_DEFLATED_FLOATS = re.compile(r"draws/(?!coefficients/)")


class Archive(NamedTuple):
    manifest: dict[str, Json]
    arrays: dict[str, np.ndarray]
    """By member name."""


class NewerFormatError(ValueError):
    """The file uses something that this release does not define."""


def write_archive(path: FilePath, content: Mapping[str, Json], arrays: Mapping[str, np.ndarray]) -> None:
    """Write atomically. The manifest is the first member, by which the command line recognises a model."""
    manifest = json.dumps({"format": FORMAT, "version": VERSION, **content}, separators=(",", ":")).encode()
    _check_size(path, len(manifest), len(manifest) + sum(array.nbytes for array in arrays.values()))
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_MANIFEST), manifest, zipfile.ZIP_DEFLATED)
        for name, array in arrays.items():
            member = zipfile.ZipInfo(name)
            if array.dtype.kind not in "fc" or _DEFLATED_FLOATS.match(name):
                member.compress_type = zipfile.ZIP_DEFLATED
            with archive.open(member, "w", force_zip64=True) as stream:
                npy.write_array(stream, array, version=(1, 0), allow_pickle=False)


def read_archive(path: FilePath) -> Archive:
    """Raise ValueError for a corrupt or oversized file, or one of another or newer format; OSError if unreadable."""
    format_error = ValueError(f"{path} is not a {FORMAT} model file")
    with Path(path).expanduser().open("rb") as file:
        if file.read(len(_ZIP_SIGNATURE)) != _ZIP_SIGNATURE:
            raise format_error
        with translate_load_errors(path):
            archive = zipfile.ZipFile(file)
        if _MANIFEST not in archive.namelist():
            raise format_error
        manifest_bytes = archive.getinfo(_MANIFEST).file_size
        _check_size(path, manifest_bytes, sum(member.file_size for member in archive.infolist()))
        with translate_load_errors(path), archive.open(_MANIFEST) as stream:
            manifest = json.loads(stream.read(manifest_bytes))
        if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
            raise format_error
        with translate_load_errors(path):
            version = manifest.get("version")
            if type(version) is not int or version < 1:
                raise ValueError(f"the manifest has no valid format version; got {version=}")
            if version > VERSION:
                raise NewerFormatError(f"in format {version}; this one reads formats up to {VERSION}")
            names = {name for name in archive.namelist() if name.endswith(".npy")}
            return Archive(manifest, {name: _read_array(archive, name) for name in names})


@contextmanager
def translate_load_errors(path: FilePath) -> Iterator[None]:
    """Re-raise any exception as a ValueError that names `path`: on corrupt input, parsers raise nearly any type."""
    try:
        yield
    except NewerFormatError as error:
        raise ValueError(f"{path} was saved by a newer release, {error!s:.200}. Upgrade {FORMAT}") from error
    except MemoryError as error:
        raise ValueError(f"there is not enough memory to load {path}") from error
    except Exception as error:
        raise ValueError(f"{path} is truncated or damaged: {error!s:.200}") from error


def _check_size(path: FilePath, manifest_bytes: int, total_bytes: int) -> None:
    if total_bytes > MAX_UNCOMPRESSED_BYTES:
        raise ValueError(
            f"{path} is {total_bytes / 1e9:,.1f} GB uncompressed; "
            f"the limit for a model is {MAX_UNCOMPRESSED_BYTES / 1e9:g} GB"
        )
    if manifest_bytes > MAX_MANIFEST_BYTES:
        raise ValueError(
            f"{path} has {manifest_bytes / 1e6:,.0f} MB of names and labels; "
            f"the limit for a model is {MAX_MANIFEST_BYTES / 1e6:g} MB"
        )


def _read_array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    with archive.open(name) as stream:
        # NumPy allocates the shape that the header declares, so the header must agree with the size that was checked.
        npy.read_magic(stream)
        shape, _, dtype = npy.read_array_header_1_0(stream)
        if dtype.kind not in PLAIN_KINDS or dtype.itemsize == 0:
            raise ValueError(f"{name} has the dtype {dtype}")
        if math.prod(shape) * dtype.itemsize != archive.getinfo(name).file_size - stream.tell():
            raise ValueError(f"{name} does not hold an array of shape {shape}")
    with archive.open(name) as stream:
        return npy.read_array(stream, allow_pickle=False)
