"""Checking output paths, and writing CSV that a spreadsheet can open safely."""

import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import pandas as pd

from bayes_m2tv.data.files.svmlight import SVMLIGHT_EXTENSIONS
from bayes_m2tv.data.files.tables import EXCEL_EXTENSIONS, PARQUET_EXTENSIONS
from bayes_m2tv.data.files.writing import atomic_write, check_writable

type OutputKind = Literal["model", "report", "table of predictions", "table of estimates"]

_FORMULA = re.compile(r"[\t\r]|\s*[-+=@－＋＝＠]")
_NUMBER_OR_DASH = re.compile(r"\s*[-+](\d[\d.,]*([eE][-+]?\d+)?|[.,]\d+)?\s*")
_EXTENSIONS_BY_KIND = {
    "model": (".m2tv",),
    "report": (".html", ".htm"),
    "table of predictions": (".csv",),
    "table of estimates": (".csv",),
}
_TABLE_EXTENSIONS = {".csv", ".tsv", ".xls", ".ods", *EXCEL_EXTENSIONS, *PARQUET_EXTENSIONS, *SVMLIGHT_EXTENSIONS}
_SIGNATURE_BYTES = 2**16
# The first match gives the kind of an existing file.
_SIGNATURES = {
    "model": rb"(?s)PK\x03\x04.{26}manifest\.json",
    "report": rb"(?i)\s*<(!doctype html|html)",
    "table of predictions": rb'[^\n]*(^|[, "])prediction[,"]',
    "table of estimates": rb"[^\n]*,mean,lower,upper(,P\(>0\),change)?\n",
    "table": rb"PK\x03\x04|PAR1|\x1f\x8b|(?:[^\n]*+\n)*?(?:[^\n,;\t|]*+[,;\t|][^\n]*+\n?){2}",
}


def check_outputs(outputs: Sequence[str | None], inputs: Sequence[str]) -> None:
    """Raise ValueError for an output that cannot be written, or that is the same file as an input or another output."""
    used_paths = list(inputs)
    for output in outputs:
        if output is None:
            continue
        check_writable(output)
        for other in used_paths:
            if _is_same_file(Path(output).expanduser(), Path(other).expanduser()):
                raise ValueError(f"cannot write {output}: it would overwrite {other}, which this command also uses")
        used_paths.append(output)


def check_output_kind(path: str | None, kind: OutputKind) -> None:
    """Raise ValueError if the extension or the existing content of `path` belongs to a kind other than `kind`."""
    if path is None:
        return
    file, expected_extensions = Path(path).expanduser(), _EXTENSIONS_BY_KIND[kind]
    extension = file.suffix.lower()
    if extension in {*_TABLE_EXTENSIONS, ".gz", ".m2tv"} - {*expected_extensions}:
        format_name = {"model": "a model file", "report": "HTML"}.get(kind, "CSV")
        raise ValueError(
            f"cannot write {path}: a {kind} is written as {format_name}; "
            f"pass a name that ends in {expected_extensions[0]}"
        )
    if not file.exists():
        return
    with file.open("rb") as stream:
        head = stream.read(_SIGNATURE_BYTES)
    existing_kind = next((name for name, signature in _SIGNATURES.items() if re.match(signature, head)), None)
    if head and existing_kind != kind and (existing_kind or extension not in expected_extensions):
        raise ValueError(f"cannot write {path}: the file exists and is not a {kind}; remove it or pass another path")


def _is_same_file(first: Path, second: Path) -> bool:
    if first.exists() and second.exists():
        return first.samefile(second)
    return os.path.realpath(first) == os.path.realpath(second)


def join_columns(kept_columns: pd.DataFrame | None, predictions: pd.DataFrame) -> pd.DataFrame:
    """`kept_columns` and then `predictions`, under one header row."""
    names = ["_".join(map(str, name)) if isinstance(name, tuple) else str(name) for name in predictions.columns]
    predictions = predictions.set_axis(names, axis=1)
    if kept_columns is None:
        return predictions
    renamed = kept_columns.rename(columns={name: f"input_{name}" for name in names})
    return pd.concat([renamed, predictions], axis=1)


def move_index_to_columns(estimates: pd.DataFrame) -> pd.DataFrame:
    """The index levels, then the estimates. An unnamed level gets the name "group"."""
    names = ["group" if name is None else str(name) for name in estimates.index.names]
    levels = estimates[[]].reset_index(names=names, allow_duplicates=True)
    return join_columns(levels, estimates.reset_index(drop=True))


def write_csv(table: pd.DataFrame, path: str | None) -> None:
    """Write UTF-8 CSV to `path`, or to standard output. Text that could start a formula gets an apostrophe."""
    columns = [
        column if column.dtype.kind in "biuf" else column.astype(object).map(_escape_formula, na_action="ignore")
        for _, column in table.items()
    ]
    escaped = pd.concat(columns, axis=1).set_axis([_escape_formula(name) for name in table.columns], axis=1)
    content = escaped.to_csv(index=False, lineterminator="\n").encode()
    if path is None:
        sys.stdout.buffer.write(content)
        sys.stdout.buffer.flush()
    else:
        with atomic_write(path, private=False) as file:
            file.write(content)


def _escape_formula(value: object) -> str:
    text = str(value)
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER_OR_DASH.fullmatch(text) else text
