"""The rows of an Excel sheet, as text.

python-calamine reads the values, about six times as fast as openpyxl. It exposes neither formulas nor number formats,
so those come from the sheet's XML.
"""

import datetime as dt
import io
import re
from pathlib import PurePosixPath
from xml.etree import ElementTree
from zipfile import ZipFile

from python_calamine import CalamineSheet, CellError, SheetTypeEnum, SheetVisibleEnum, load_workbook

from bayes_m2tv.data.files.layout import Row
from bayes_m2tv.data.files.source import TableError, check_size, translate_parser_errors

_BYTES_PER_CELL = 32
_DAY = dt.timedelta(days=1)
_AMBIGUOUS_DECIMAL = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")
_CELL = rb'<(?:\w+:)?c (?=[^>]*?\br="([A-Z]+)(\d+)")'
_NON_EMPTY_CELL = re.compile(rb' r="([A-Z]+)(\d+)"[^>]*+(?<!/)>')
_STYLED_CELL = re.compile(_CELL + rb'[^>]*?\bs="(\d+)"')
_FORMULA_CELL = re.compile(
    _CELL + rb"([^>]*)>\s*<(?:\w+:)?f\b(?:[^>]*/>|[^<]*<[^>]*>)\s*(?:(<(?:\w+:)?v\b)[^>]*>([^<]*))?"
)


@translate_parser_errors("an Excel workbook")
def read_excel_rows(content: bytes, sheet_name: str | None) -> list[Row]:
    """The rows of the sheet `sheet_name`, or of the only visible sheet that holds a table."""
    archive = ZipFile(io.BytesIO(content))
    check_size(sum(member.file_size for member in archive.infolist()))
    workbook, members = load_workbook(io.BytesIO(content)), _find_sheet_members(archive)
    worksheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    if sheet_name is not None and sheet_name not in (names := [sheet.name for sheet in worksheets]):
        raise TableError(f"the workbook has no sheet {sheet_name!r}; its sheets are {', '.join(names)}")
    visible_names = [sheet.name for sheet in worksheets if sheet.visible == SheetVisibleEnum.Visible]
    sheets = []
    for name in visible_names if sheet_name is None else [sheet_name]:
        xml = archive.read(members[name])
        # calamine allocates the whole rectangle, and aborts the process if that fails.
        check_size(_count_cells(xml) * _BYTES_PER_CELL, f"; check sheet {name!r} for a cell far outside the table")
        sheets.append((workbook.get_sheet_by_name(name, load_merged_cells=True), xml))
    # A sheet of notes has one value per row.
    tables = [item for item in sheets if _has_row(item[0], 2)] or [item for item in sheets if _has_row(item[0], 1)]
    if len(tables) > 1:
        names = [sheet.name for sheet, _ in tables]
        raise TableError(f"the workbook has several sheets ({', '.join(names)}); select one with --sheet")
    return list(enumerate(_read_sheet(*tables[0], archive), 1)) if tables else []


def _read_sheet(sheet: CalamineSheet, xml: bytes, archive: ZipFile) -> list[list[str]]:
    values = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    rows = [list(map(_format_value, row)) for row in values]
    widths = _find_zero_padding(archive)
    for letters, number, style in _STYLED_CELL.findall(xml) if widths else ():
        row, column = int(number) - 1, _parse_column(letters)
        if int(style) in widths and row < len(rows) and column < len(rows[row]) and rows[row][column].isdigit():
            rows[row][column] = rows[row][column].zfill(widths[int(style)])
    for (first_row, column), (last_row, _) in sheet.merged_cell_ranges:
        for cells in rows[first_row + 1 : last_row + 1]:
            cells[column : column + 1] = rows[first_row][column : column + 1]
    workbook_xml = archive.read("xl/workbook.xml")
    _check_formulas(xml, recalculate_on_load=bool(re.search(rb'fullCalcOnLoad="(1|true)"', workbook_xml)))
    for column, column_values in enumerate(zip(*values, strict=True)):
        _check_dates(column_values, column)
    return rows


def _format_value(value: object) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, dt.time):
        value = dt.datetime.combine(dt.date.min, value) - dt.datetime.min
    if isinstance(value, dt.timedelta):
        value = value / _DAY
    if isinstance(value, float):
        if value.is_integer() and abs(value) < 10**16:
            return str(int(value))
        text = str(value)
        # The zero distinguishes this number from the text 1.234, whose point may be a thousands separator.
        return f"{text}0" if _AMBIGUOUS_DECIMAL.fullmatch(text) else text
    if isinstance(value, CellError):
        return value.value
    return str(value).upper() if isinstance(value, bool) else str(value)


def _check_formulas(xml: bytes, *, recalculate_on_load: bool) -> None:
    """Reject formulas without a cached value. Libraries store no value, or 0 with a request to recalculate."""
    formulas = _FORMULA_CELL.findall(xml) if b"f>" in xml else []
    computed_columns = {letters for letters, *_, value in formulas if value not in (b"", b"0")}
    for letters, number, attributes, value_tag, value in formulas:
        is_placeholder = recalculate_on_load and value == b"0" and letters not in computed_columns
        is_empty_text = value_tag and b't="str"' in attributes
        if is_placeholder or not (value or is_empty_text):
            raise TableError(
                f"the formula in cell {(letters + number).decode()} has no computed value; "
                "open the file in a spreadsheet, recalculate and save it"
            )


def _check_dates(values: tuple[object, ...], column: int) -> None:
    """Reject a date outside Excel's range, which calamine returns as a number or as a time."""
    if {dt.date, dt.datetime}.isdisjoint(map(type, values)):
        return
    non_empty = [(row_number, value) for row_number, value in enumerate(values, 1) if value != ""][1:]
    if 2 * sum(isinstance(value, dt.date) for _, value in non_empty) >= len(non_empty):
        for row_number, value in non_empty:
            if isinstance(value, int | float | dt.time):
                raise TableError(
                    f"cell {_format_column(column)}{row_number} is in a column of dates, "
                    "but is not a date from 1900 to 9999; correct it or clear it"
                )


def _has_row(sheet: CalamineSheet, value_count: int) -> bool:
    return sheet.height > 0 and any(len(row) - row.count("") >= value_count for row in sheet.iter_rows())


def _count_cells(xml: bytes) -> int:
    """The size of the rectangle from A1 that holds every value."""
    cells = _NON_EMPTY_CELL.findall(xml)
    column_count = max(map(_parse_column, {letters for letters, _ in cells}), default=0) + 1
    return column_count * max((int(number) for _, number in cells), default=0)


def _find_sheet_members(archive: ZipFile) -> dict[str, str]:
    """The name of each sheet's XML member in `archive`."""
    relationships = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    targets = {item.get("Id"): str("/xl" / PurePosixPath(item.attrib["Target"]))[1:] for item in relationships}
    sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind("{*}sheets/{*}sheet")
    return {
        item.attrib["name"]: targets[value] for item in sheets for key, value in item.items() if key.endswith("}id")
    }


def _find_zero_padding(archive: ZipFile) -> dict[int, int]:
    """The width of each style with a format such as 00000, with which a spreadsheet displays an id's leading zeros."""
    if "xl/styles.xml" not in archive.namelist():
        return {}
    styles = ElementTree.fromstring(archive.read("xl/styles.xml"))
    formats = {item.get("numFmtId"): item.get("formatCode", "") for item in styles.iterfind("{*}numFmts/{*}numFmt")}
    codes = (formats.get(item.get("numFmtId"), "") for item in styles.iterfind("{*}cellXfs/{*}xf"))
    return {style: len(code) for style, code in enumerate(codes) if set(code) == {"0"}}


def _parse_column(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(letters))) - 1


def _format_column(index: int) -> str:
    return (_format_column(index // 26 - 1) if index >= 26 else "") + chr(ord("A") + index % 26)
