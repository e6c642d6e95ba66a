"""CSV, TSV, Excel and Parquet files as DataFrames."""

from collections.abc import Iterable
from dataclasses import dataclass

import pandas as pd
import pyarrow as pa
lazy from pyarrow import parquet

from bayes_m2tv.data.files.decimals import normalize_numbers
from bayes_m2tv.data.files.delimited import disable_field_limit, find_separator, read_delimited_rows
from bayes_m2tv.data.files.layout import build_table, check_names
from bayes_m2tv.data.files.source import (
    TableError,
    check_size,
    get_extension,
    prefix_errors,
    read_bytes,
    read_text,
    translate_parser_errors,
)
from bayes_m2tv.data.files.writing import FilePath
lazy from bayes_m2tv.data.files.excel import read_excel_rows

EXCEL_EXTENSIONS = {".xlsx", ".xlsm"}
PARQUET_EXTENSIONS = {".parquet", ".pq"}
_UNSUPPORTED_EXTENSIONS = {".xls", ".xlsb", ".ods", ".numbers", ".json", ".jsonl", ".zip", ".bz2", ".xz", ".m2tv"}


@dataclass(frozen=True)
class TableFile:
    """A file's table, before its numbers are normalized."""

    path: FilePath
    cells: pd.DataFrame
    separator: str | None
    """None for Excel and Parquet."""

    def to_frame(self, numeric: Iterable[str] | None = None, decimal: str | None = None) -> pd.DataFrame:
        """The table, with decimal commas rewritten in those of the `numeric` columns (None: all) that hold numbers."""
        if decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ',', not {decimal!r}")
        with prefix_errors(self.path):
            return normalize_numbers(self.cells, self.cells if numeric is None else numeric, self.separator, decimal)


def read_table(
    path: FilePath, *, sheet: str | None = None, decimal: str | None = None, encoding: str | None = None
) -> pd.DataFrame:
    """Read a local CSV, TSV, Excel or Parquet file, gzipped or not, into a DataFrame that the estimators take.

    Cells of text files and sheets are strings, so ids keep their leading zeros and `NA` is not parsed. `decimal`, "."
    or ",", disambiguates a value such as 1,234. `encoding` is a text file's, UTF-8 by default. An ambiguous file
    raises a ValueError that names the cause.
    """
    return open_table(path, sheet=sheet, encoding=encoding).to_frame(decimal=decimal)


def open_table(path: FilePath, *, sheet: str | None = None, encoding: str | None = None) -> TableFile:
    """Find the table in a file, whose extension identifies the format; an unknown one means delimited text."""
    extension = get_extension(path)
    with prefix_errors(path):
        if extension in _UNSUPPORTED_EXTENSIONS:
            raise ValueError(f"{extension} files are not supported; save the data as CSV, .xlsx or Parquet")
        if sheet is not None and extension not in EXCEL_EXTENSIONS:
            raise ValueError(f"{sheet=} applies only to Excel files")
        if extension in PARQUET_EXTENSIONS:
            return TableFile(path, _read_parquet(read_bytes(path)), None)
        if extension in EXCEL_EXTENSIONS:
            return TableFile(path, build_table(read_excel_rows(read_bytes(path), sheet)), None)
        text = read_text(path, encoding)
        with disable_field_limit():
            separator = find_separator(text)
            return TableFile(path, build_table(read_delimited_rows(text, separator)), separator)


@translate_parser_errors("a Parquet file")
def _read_parquet(content: bytes) -> pd.DataFrame:
    file, byte_count = parquet.ParquetFile(pa.BufferReader(content), page_checksum_verification=True), 0
    check_names(file.schema_arrow.names)
    check_size(8 * file.metadata.num_rows * file.metadata.num_columns)
    # Dictionary-encoded strings expand far beyond their size in the metadata, so a streaming pass measures them.
    for batch in file.iter_batches(batch_size=4096):
        batch.validate(full=True)
        check_size(byte_count := byte_count + batch.nbytes)
    # By default an integer column with nulls becomes float64, which rounds long ids.
    table = pd.read_parquet(pa.BufferReader(content), to_pandas_kwargs={"integer_object_nulls": True})
    if not len(table):
        raise TableError("the table has no rows")
    index_names = [name for name in table.index.names if name is not None and name not in table.columns]
    table = table.reset_index(index_names).reset_index(drop=True)
    names = [str(name).strip() for name in table.columns]
    check_names(names)
    return table.set_axis(names, axis=1)
