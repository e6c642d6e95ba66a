import io
import json
import stat
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bayes_m2tv.serialization import archive
from bayes_m2tv.serialization.archive import read_archive, translate_load_errors, write_archive

ARRAYS = {"a.npy": np.arange(5.0), "b.npy": np.arange(5)}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("archive") / "saved.m2tv"


def rewrite_member(path, name, change):
    with zipfile.ZipFile(path) as saved:
        members = {member: saved.read(member) for member in saved.namelist()}
    members[name] = change(members[name])
    with zipfile.ZipFile(path, "w") as saved:
        for member, content in members.items():
            saved.writestr(member, content)


def test_manifest_is_first_and_only_incompressible_floats_are_stored(path):
    names = ["draws/scales.npy", "draws/coefficients/views.npy", "model/values.npy"]
    write_archive(path, {}, dict.fromkeys(names, np.zeros(3)) | {"model/task.npy": np.zeros(3, int)})
    with zipfile.ZipFile(path) as saved:
        assert saved.namelist()[0] == "manifest.json"
        assert [member.filename for member in saved.infolist() if member.compress_type == zipfile.ZIP_STORED] == names[
            1:
        ]
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


@settings(max_examples=300)
@given(st.data())
def test_corrupt_file_is_rejected_or_read_correctly(path, data):
    write_archive(path, {"label": "text"}, ARRAYS)
    raw = bytearray(path.read_bytes())
    index = data.draw(st.integers(0, len(raw) - 1))
    if data.draw(st.booleans()):
        del raw[index:]
    else:
        raw[index] ^= data.draw(st.integers(1, 255))
    path.write_bytes(raw)
    try:
        manifest, arrays = read_archive(path)
        with translate_load_errors(path):
            result = repr((manifest["label"], {name: arrays[name] for name in ARRAYS}))
    except ValueError as error:
        result = str(error)
    assert result == repr(("text", ARRAYS)) or result.startswith(str(path))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 3}, "newer release, in format 3"),
        ({"version": "2"}, "no valid format version"),
        ({"version": 0}, "no valid format version"),
        ({"format": "other"}, "not a bayes-m2tv model"),
    ],
)
def test_wrong_manifest_is_rejected(path, change, message):
    write_archive(path, {}, {})
    rewrite_member(path, "manifest.json", lambda text: json.dumps(json.loads(text) | change))
    with pytest.raises(ValueError, match=message):
        read_archive(path)


def test_files_of_other_formats_are_rejected(path):
    other_zip = io.BytesIO()
    np.savez(other_zip, a=[1])
    for content in (b"", b"age,sex\n63,male\n", other_zip.getvalue()):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="not a bayes-m2tv model"):
            read_archive(path)


@pytest.mark.parametrize(("dtype", "shape", "message"), [("<f8", (10**12,), "shape"), ("|O", (0,), "dtype object")])
def test_array_header_is_checked_before_allocation(path, dtype, shape, message):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": dtype, "fortran_order": False, "shape": shape})
    write_archive(path, {}, ARRAYS)
    rewrite_member(path, "a.npy", lambda _: header.getvalue())
    with pytest.raises(ValueError, match=message):
        read_archive(path)


@pytest.mark.parametrize("limit", ["MAX_UNCOMPRESSED_BYTES", "MAX_MANIFEST_BYTES"])
def test_size_limits_apply_to_writing_and_reading(path, monkeypatch, limit):
    content = {"label": "x" * 2000}, {"a.npy": np.zeros(1000, int)}
    write_archive(path, *content)
    monkeypatch.setattr(archive, limit, 1000)
    with pytest.raises(ValueError, match="the limit for a model"):
        read_archive(path)
    with pytest.raises(ValueError, match="the limit for a model"):
        write_archive(path, *content)
