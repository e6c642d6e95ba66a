"""The rows of a CSV or TSV file.

The csv module tokenises, because both faster readers accept malformed input: pyarrow.csv merges all the rows after an
unclosed quote into one cell, and pandas.read_csv pads a row that has too few cells.
"""

import csv
import re
import threading
from _csv import Reader
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice

from bayes_m2tv.data.files.layout import NUMBER, SAMPLE_ROW_COUNT, Row

# In order of preference: a file with decimal commas can have equal-width rows at its commas too.
_SEPARATORS = "\t;,|"
_DECLARATION = re.compile(r'"?sep=([^\w"\r\n])"?\s')
_LINE = re.compile(r"[^\r\n]+(?:\r\n?|\n)?|\r\n?|\n")
_field_limit_lock = threading.Lock()


@contextmanager
def disable_field_limit() -> Iterator[None]:
    """A cell can be a whole document, and the csv module's `field_size_limit` is global to the process."""
    with _field_limit_lock:
        previous_limit = csv.field_size_limit(2**31 - 1)
        try:
            yield
        finally:
            csv.field_size_limit(previous_limit)


def find_separator(text: str) -> str:
    """The separator that `text` declares, as Excel's `sep=;` does, or else the one with most equal-width rows."""
    # csv.Sniffer fails on a title row, and selects the comma in "1,5;2,5".
    if declaration := _DECLARATION.match(text):
        return declaration[1]

    def count_equal_width_rows(separator: str) -> int:
        rows = filter(None, _create_reader(text, separator, strict=False))
        widths = Counter(map(len, islice(rows, SAMPLE_ROW_COUNT)))
        return max((count for width, count in widths.items() if width > 1 and count >= widths[1] / 2), default=0)

    separator = max(_SEPARATORS, key=count_equal_width_rows)
    return separator if count_equal_width_rows(separator) else ","


def read_delimited_rows(text: str, separator: str) -> Iterator[Row]:
    """The rows of `text`, numbered as a spreadsheet would show them."""
    reader, row_number, line_number = _create_reader(text, separator, strict=True), 1, 1
    try:
        for cells in reader:
            if reader.line_num > line_number and _has_merged_rows(cells, separator):
                raise csv.Error("a quoted cell spans complete rows")
            if row_number > 1 or not _DECLARATION.match(text):
                yield row_number, cells
            row_number, line_number = row_number + 1, reader.line_num + 1
    except csv.Error as error:
        raise ValueError(
            f"row {row_number} has a quotation mark that is not closed or not doubled, from line {line_number}; "
            'remove it, or enclose the cell in quotation marks and write each inner one as ""'
        ) from error


def _has_merged_rows(cells: list[str], separator: str) -> bool:
    """Whether each line of a multi-line row is a complete row, as between two unescaped quotation marks."""
    lines = [line.split(separator) for line in re.split(r"[\r\n]+", separator.join(cells))]
    if len(lines) < 2 or any(len(line) != len(cells) for line in lines):
        return False
    # Prose contains commas, so other separators than the tab need a numeric column as evidence.
    return separator == "\t" or any(all(map(NUMBER.fullmatch, column)) for column in zip(*lines, strict=True))


def _create_reader(text: str, separator: str, *, strict: bool) -> Reader:
    # io.StringIO would copy the text at four bytes a character.
    lines = map(re.Match.group, _LINE.finditer(text))
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
