"""Reading a local file as bytes or text, up to `MAX_TABLE_BYTES`."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bayes_m2tv.data.files.writing import FilePath

MAX_TABLE_BYTES = 2 * 10**9
_GZIP_SIGNATURE = b"\x1f\x8b"
_MAX_DEFLATE_RATIO = 1032
_READ_BLOCK_BYTES = 2**24


class TableError(ValueError):
    """A validation failure, as opposed to a parser's exception: `translate_parser_errors` lets it propagate."""


def get_extension(path: FilePath) -> str:
    """The extension that identifies the format: in lower case, and without a final `.gz`."""
    return Path(Path(path).name.lower().removesuffix(".gz")).suffix


@contextmanager
def prefix_errors(path: FilePath) -> Iterator[None]:
    """Prefix `path` to the message of any ValueError raised in the block."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"cannot read {path}: {error}") from error


@contextmanager
def translate_parser_errors(format_name: str) -> Iterator[None]:
    """Raise a ValueError for a corrupt file, on which parsers raise nearly any exception type, or panic in Rust."""
    try:
        yield
    except KeyboardInterrupt, SystemExit, MemoryError, TableError:
        raise
    except BaseException as error:
        raise ValueError(f"the file is corrupt or is not {format_name} ({error!s:.200})") from error


def check_size(byte_count: int, advice: str = "") -> None:
    """Raise TableError if the uncompressed `byte_count` exceeds `MAX_TABLE_BYTES`."""
    if byte_count > MAX_TABLE_BYTES:
        raise TableError(f"the table exceeds the size limit of {MAX_TABLE_BYTES / 1e9:g} GB uncompressed{advice}")


def read_bytes(path: FilePath) -> bytes:
    """The content of a local file, decompressed if it is gzipped."""
    if "://" in str(path):
        raise ValueError("URLs are not supported; download the file and pass its local path")
    local_path = Path(path).expanduser()
    check_size(local_path.stat().st_size)
    with local_path.open("rb") as file:
        content = _read_within_limit(file)
    if not content.startswith(_GZIP_SIGNATURE):
        return content
    # The last four bytes declare the uncompressed size modulo 2³², so most oversized files fail without decompression.
    declared_size = int.from_bytes(content[-4:], "little")
    if declared_size <= _MAX_DEFLATE_RATIO * len(content):
        check_size(declared_size, ", or the file is truncated")
    try:
        return _read_within_limit(gzip.GzipFile(fileobj=io.BytesIO(content)))
    except (OSError, EOFError, zlib.error) as error:
        raise ValueError(f"the gzip stream is truncated or corrupt ({error})") from error


def _read_within_limit(stream: io.BufferedIOBase) -> bytes:
    content = io.BytesIO()
    while block := stream.read(_READ_BLOCK_BYTES):
        content.write(block)
        check_size(content.tell())
    return content.getvalue()


def read_text(path: FilePath, encoding: str | None = None) -> str:
    """The text of a local file, without its byte-order mark. `encoding` is UTF-8 by default."""
    content, encoding = read_bytes(path), encoding or "UTF-8"
    advice = 'save the file as UTF-8 ("CSV UTF-8" in Excel), or for a table pass --encoding, such as cp1252 or utf-16'
    try:
        text = content.decode(encoding).removeprefix("\ufeff")
    except LookupError as error:
        raise ValueError(f"{encoding=} is not a known text encoding") from error
    except UnicodeDecodeError as error:
        line_number = content.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line_number} is not {encoding} text; {advice}") from error
    if (index := text.find("\0")) >= 0:
        raise ValueError(f"line {text.count('\n', 0, index) + 1} has a NUL character; {advice}")
    return text
