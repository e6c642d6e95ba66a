"""Finding the table among the rows of a text file or a sheet."""

import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice

import numpy as np
import pandas as pd
import pyarrow as pa

from bayes_m2tv.data.files.source import TableError

Row = tuple[int, list[str]]
"""A row's number in the file, from 1, and its cells."""

SAMPLE_ROW_COUNT = 60
"""The number of leading rows from which the separator and the header are inferred."""

_BATCH_CELL_COUNT = 2**18
_TOTAL = re.compile(r"(grand |sub-?)?totals?\b.*|(sum|summe|gesamt|average|mean)\W*", re.IGNORECASE)
NUMBER = re.compile(r"[-+]?[\d.,]*\d([eE][-+]?\d+)?")


def build_table(rows: Iterable[Row]) -> pd.DataFrame:
    """A table of strings, without the title, empty rows and empty unnamed columns around it."""
    non_empty = (row for row in rows if "".join(row[1]).strip())
    sample = list(islice(non_empty, SAMPLE_ROW_COUNT))
    if not sample:
        raise ValueError("the file is empty")
    header_index = _find_header_index(sample)
    header_row_number, header = sample[header_index]
    names = _trim_trailing_blanks([cell.strip() for cell in header])
    check_names([name for name in names if name])
    body = _validate_rows(chain(sample[header_index + 1 :], non_empty), header, len(names))
    batches = list(_split_batches(body, len(names)))
    columns = {}
    for index, name in enumerate(names):
        column = pa.chunked_array([batch[index] for batch in batches], pa.large_string())
        if name or any(cell.strip() for cell in column.unique().to_pylist()):
            # pandas and R leave the first column unnamed when it holds the row labels.
            if not name and (index > 0 or "unnamed" in names):
                raise ValueError(f"column {index + 1} has values but no name in the header (row {header_row_number})")
            columns[name or "unnamed"] = column
    if header_index:
        warnings.warn(f"using row {header_row_number} as the header; earlier rows are skipped", stacklevel=2)
    return pa.table(columns).to_pandas()


def check_names(names: list[str]) -> None:
    """Raise TableError if `names` contains a duplicate."""
    for name, count in Counter(names).items():
        if count > 1:
            raise TableError(f"{count} columns are named {name!r}; the header must be one row of unique names")


def _get_non_empty_cells(cells: list[str]) -> list[str]:
    return [cell.strip() for cell in cells if cell.strip()]


def _trim_trailing_blanks(cells: list[str]) -> list[str]:
    return cells[: max(index for index, cell in enumerate(cells) if cell.strip()) + 1]


def _find_header_index(sample: list[Row]) -> int:
    """The first row that is not a title: a title is far narrower than the table, or precedes an empty row."""
    counts = [len(_get_non_empty_cells(cells)) for _, cells in sample]
    # A quantile, so that one malformed wide row cannot cause the header to be classified as a title.
    width = np.quantile(counts, 0.8, method="higher")
    first_wide_index = next(index for index, count in enumerate(counts) if count > width / 2)
    first_full_index = next(index for index, count in enumerate(counts) if count >= width)
    follows_empty_row = first_full_index > 0 and sample[first_full_index][0] > sample[first_full_index - 1][0] + 1
    for index in (first_full_index if follows_empty_row else first_wide_index, first_wide_index):
        if not any(map(NUMBER.fullmatch, _get_non_empty_cells(sample[index][1]))):
            return index
    # Numbers can be names, such as years, but a row of nothing else is data.
    return 0 if all(map(NUMBER.fullmatch, _get_non_empty_cells(sample[first_wide_index][1]))) else first_wide_index


def _validate_rows(rows: Iterable[Row], header: list[str], width: int) -> Iterator[list[str]]:
    """Each row's `width` cells; a row that cannot be data is a ValueError."""
    header = header[:width]
    rejects_repeated_header = width > 1 and not all(map(NUMBER.fullmatch, _get_non_empty_cells(header)))
    previous = last = None
    for row in rows:
        row_number, cells = row
        if len(cells) != width:
            if _get_non_empty_cells(cells[width:]) or len(cells) < width:
                raise ValueError(
                    f"row {row_number} has {len(cells)} cells, but the header has {width}; "
                    f"check for a missing column name, an extra separator or a note: {' | '.join(cells):.60}"
                )
            cells = cells[:width]
        if cells == header and rejects_repeated_header:
            raise ValueError(f"row {row_number} repeats the header; remove it")
        previous, last = last, row
        yield cells
    if last is None:
        raise ValueError("the table has a header but no rows")
    if previous is not None:
        _check_last_row(previous, last, width)


def _check_last_row(previous: Row, last: Row, width: int) -> None:
    first, *others = _get_non_empty_cells(last[1])
    # A label such as "total knee" can be data, but then the row has text or the previous row has that label.
    is_total = (
        _TOTAL.fullmatch(first)
        and all(map(NUMBER.fullmatch, others))
        and first not in _get_non_empty_cells(previous[1])
    )
    if is_total and others:
        raise ValueError(
            f"row {last[0]} ({first!r:.40}) looks like a row of totals; remove it, or rename it if it is data"
        )
    if not others and width > 2 and last[0] > previous[0] + 1 and not NUMBER.fullmatch(first):
        raise ValueError(f"row {last[0]} ({first!r:.40}) looks like a note below the table; remove it")


def _split_batches(rows: Iterator[list[str]], width: int) -> Iterator[list[pa.Array]]:
    """The columns of one batch of rows at a time, since Python strings take ten times the memory of Arrow's."""
    size = max(_BATCH_CELL_COUNT // width, 256)
    while cells := list(chain.from_iterable(islice(rows, size))):
        yield [pa.array(cells[index::width], pa.large_string()) for index in range(width)]
