import csv
import datetime as dt
import gzip
import io
import subprocess
import sys
import zipfile

import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from bayes_m2tv.data.files import read_table, source
from bayes_m2tv.data.files.tables import open_table

CLEAN_CSV = "id,site,dose,y\n007,a,1.5,yes\n008,b,?,no\n010,a,-0.25,NA\n"
EXPECTED = {
    "id": ["007", "008", "010"],
    "site": ["a", "b", "a"],
    "dose": ["1.5", "?", "-0.25"],
    "y": ["yes", "no", "NA"],
}


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("tables")


@pytest.fixture(scope="module")
def read_content(directory):
    def read_content(content, name="t.csv", **options):
        (directory / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(directory / name, **options).to_dict("list")

    return read_content


def build_workbook(rows, edit_sheet=lambda sheet: None):
    book, saved = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    edit_sheet(book.active)
    book.save(saved)
    return saved.getvalue()


CSV_VARIANTS = {
    "clean": CLEAN_CSV,
    "gzip": gzip.compress(CLEAN_CSV.encode()),
    "bom and crlf": "\ufeff" + CLEAN_CSV.replace("\n", "\r\n"),
    "cr": CLEAN_CSV.replace("\n", "\r"),
    "tabs": CLEAN_CSV.replace(",", "\t"),
    "decimal commas": CLEAN_CSV.replace(",", ";").replace(".", ","),
    "declared separator": "sep=:\n" + CLEAN_CSV.replace(",", ":"),
    "spaces": CLEAN_CSV.replace(",", ", ").replace("site", "site "),
    "empty rows": "\n" + CLEAN_CSV.replace("yes\n", "yes\n\n , ,,\n") + ",,,\n",
    "empty columns": "".join(f",{line},\n" for line in CLEAN_CSV.splitlines()),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_csv_variant_reads_as_clean_file(read_content, variant):
    assert read_content(CSV_VARIANTS[variant]) == EXPECTED


@pytest.mark.parametrize("title", ["Trial\n", "Trial,,,\n,,,\n", "Trial\nBy,Ann,2024\n\n", "Patient,,Result,\n"])
def test_title_rows_are_skipped_with_warning(read_content, title):
    with pytest.warns(UserWarning, match=f"using row {title.count(chr(10)) + 1} as the header"):
        assert read_content(title + CLEAN_CSV) == EXPECTED


def test_unusual_header_is_detected(read_content):
    assert read_content(",a\n0,5\n1,6\n") == {"unnamed": ["0", "1"], "a": ["5", "6"]}
    assert read_content("0,1\n0,1\n") == {"0": ["0"], "1": ["1"]}
    assert read_content("kg, net;cm, net\n1,5;2,5\n") == {"kg, net": ["1.5"], "cm, net": ["2.5"]}
    assert read_content("note\none; two\nthree\nfour\nfive\n") == {"note": ["one; two", "three", "four", "five"]}


def test_long_cell_is_read_and_field_limit_is_restored(read_content):
    assert read_content(f"text,y\n{'word ' * 50_000},1\n")["text"] == ["word " * 50_000]
    assert csv.field_size_limit() < 250_000


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "the file is empty"),
        ("a,b\n", "no rows"),
        ("a,b,a \n1,2,3\n", "2 columns are named 'a'"),
        ("a,,c\n1,2,3\n", "column 2 has values but no name"),
        (CLEAN_CSV + "011,a,1\n", "row 5 has 3 cells, but the header has 4"),
        (CLEAN_CSV + "011,a,1,5,no\n", "row 5 has 5 cells"),
        ("x\n1,5\n2,5\n", "row 2 has 2 cells"),
        (CLEAN_CSV + CLEAN_CSV, "row 5 repeats the header"),
        (CLEAN_CSV + "Total,,1.25,\n", "row 5 .* totals"),
        (CLEAN_CSV + "\nSource: us,,,\n", "row 6 .* note"),
        (CLEAN_CSV.replace("yes", '"yes'), "row 2 has a quotation mark"),
        (CLEAN_CSV.replace("b", "é").encode("latin-1"), "line 3 is not UTF-8"),
        (CLEAN_CSV.encode("utf-16-le"), "NUL"),
        (gzip.compress(CLEAN_CSV.encode())[:-9], "truncated"),
        ("x,y\n(1.5),a\n2,b\n", "leading minus sign"),
        ("x,y\n15-,a\n2,b\n", "leading minus sign"),
        ("x;y\n1,5;a\n2.5;b\n", "column 'x' mixes decimal marks"),
        ("x;y\n1.234;a\n", "'1.234' could have a decimal mark or a thousands separator"),
        ('x,y\n"1,234",a\n', "'1,234' could have"),
        ('x,y\n1.5,"1,2"\n', "column 'y' has '1,2', but other columns have decimal points"),
        ('x,y\n1.234,"1,2"\n', "'1.234' could have"),
        ("x;y\n1.500;1,5\n2.250;2,5\n", "column 'x', '1.500' could have"),
        ("x;y\n1,500;1.5\n2,250;2.5\n", "column 'x', '1,500' could have"),
        ("x\ty\n1,500\t1.5\n2,250\t2.5\n", "column 'x', '1,500' could have"),
        ('x\ty\na\t"open\nb\tc\n', "quotation mark .* line 2"),
        ('x\ty\na\t"two\nlines"\nb\t"open\nc\td\ne\t5"\n', "row 3 has a quotation mark .* line 4"),
        ('x,y\n1,"\n2,b\n3,"\n', "quotation mark .* line 2"),
    ],
)
def test_malformed_or_ambiguous_file_raises_value_error(read_content, content, message):
    with pytest.raises(ValueError, match=rf"t\.csv: .*{message}"):
        read_content(content)


@pytest.mark.parametrize(
    ("content", "decimal", "expected"),
    [
        ("x,y\n1.234,a\n", None, ["1.234"]),
        ("x;y\n1.234;0.5\n", None, ["1.234"]),
        ("x;y\n1.234;0,5\n", None, ["1234"]),
        ("x;y\n1,234;0,5\n", None, ["1.234"]),
        ('x,y\n"1,234",0.5\n', None, ["1234"]),
        ("x;y\n1.234,5;a\n1.234;b\n-1\u202f000;c\n1,5E-3;d\n", None, ["1234.5", "1234", "-1000", "1.5E-3"]),
        ("x,y\n−3,a\n2,b\n", None, ["-3", "2"]),
        ("x;y\n1.234;a\n", ",", ["1234"]),
        ("x;y\n1,5;1.5\n", None, ["1.5"]),
        ("x;y\n1.5;1,5\n", None, ["1.5"]),
        ("x;y\n1.234,50 €;a\n2.000 €;b\n", None, ["1234.50 €", "2000 €"]),
        ("x;y\n12,5%;a\n", None, ["12.5%"]),
        ('x,y\n"$1,234",a\n', None, ["$1,234"]),
        ("x;y\n1.234;a\n", ".", ["1.234"]),
        ("x;y\n01.02.2024;0,5\nroom 1,5;1\n", None, ["01.02.2024", "room 1,5"]),
    ],
)
@pytest.mark.filterwarnings("ignore:in column")
def test_decimal_mark_is_inferred_from_column_option_or_file(read_content, content, decimal, expected):
    assert read_content(content, decimal=decimal)["x"] == expected


def test_to_frame_rewrites_only_numeric_columns(directory):
    (directory / "codes.csv").write_text("code;x\n1.100;1,5\n")
    assert open_table(directory / "codes.csv").to_frame(["x"]).to_dict("list") == {"code": ["1.100"], "x": ["1.5"]}


@given(
    st.lists(st.tuples(*[st.text('ab é,;\t|"\n').map("x{}x".format)] * 3), min_size=1, max_size=5),
    st.sampled_from(",;\t|"),
)
def test_csv_round_trip_preserves_text_with_any_separator(read_content, rows, separator):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([("p", "q", "r"), *rows])
    assert list(zip(*read_content(text.getvalue()).values(), strict=True)) == rows


def test_excel_cells_are_read_as_displayed(read_content):
    def edit_sheet(sheet):
        sheet["A2"].number_format = "000"
        sheet.merge_cells("B2:B3")

    rows = [["id", "site", "x", "day", "ok"], [7, "a", 1.234, dt.date(2024, 2, 1), True], ["008", None, "0,5"]]
    assert read_content(build_workbook(rows, edit_sheet), "t.XLSX") == {
        "id": ["007", "008"],
        "site": ["a", "a"],
        "x": ["1.2340", "0.5"],
        "day": ["2024-02-01", ""],
        "ok": ["TRUE", ""],
    }


def test_several_sheets_require_sheet_argument(read_content):
    content = build_workbook(
        [["a", "b"], [1, 2]], lambda sheet: sheet.parent.create_sheet("Notes").append(["hello", 1])
    )
    assert read_content(content, "t.xlsx", sheet="Sheet") == {"a": ["1"], "b": ["2"]}
    for sheet, message in [(None, r"several sheets \(Sheet, Notes\)"), ("Data", "no sheet 'Data'")]:
        with pytest.raises(ValueError, match=message):
            read_content(content, "t.xlsx", sheet=sheet)


def test_single_column_sheet_is_skipped(read_content):
    content = build_workbook(
        [["a", "b"], [1, 2]], lambda sheet: sheet.parent.create_sheet("Notes", 0).append(["hello"])
    )
    assert read_content(content, "t.xlsx") == {"a": ["1"], "b": ["2"]}


def test_decimal_applies_only_to_excel_text_cells(read_content):
    content = build_workbook([["typed", "text", "other"], [1.234, "1.234", "0,5"]])
    assert [float(value) for (value,) in read_content(content, "t.xlsx", decimal=",").values()] == [1.234, 1234, 0.5]
    for ambiguous in (content, build_workbook([["x"], [0.5], ["1,234"]])):
        with pytest.raises(ValueError, match="--decimal"):
            read_content(ambiguous, "t.xlsx")


def test_formula_without_cached_value_is_rejected(read_content):
    with pytest.raises(ValueError, match="formula in cell B2"):
        read_content(build_workbook([["a", "b"], [1, "=A2*2"]]), "t.xlsx")


def replace_xml(content, old, new):
    result = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as archive, zipfile.ZipFile(result, "w") as changed:
        assert any(old in archive.read(name) for name in archive.namelist())
        for name in archive.namelist():
            changed.writestr(name, archive.read(name).replace(old, new))
    return result.getvalue()


def test_formula_with_empty_string_result_is_empty_cell(read_content):
    content = replace_xml(build_workbook([["a", "b"], [1, '=""']]), b'<c r="B2">', b'<c r="B2" t="str">')
    assert read_content(content, "t.xlsx")["b"] == [""]
    with pytest.raises(ValueError, match="formula in cell B2"):
        read_content(replace_xml(content, b"<v />", b""), "t.xlsx")


def test_formula_with_placeholder_zero_is_rejected(read_content):
    content = replace_xml(build_workbook([["a", "b"], [0, "=A2*2"], [2, "=A3*2"]]), b"<v />", b"<v>0</v>")
    with pytest.raises(ValueError, match="formula in cell B2"):
        read_content(content, "t.xlsx")
    assert read_content(replace_xml(content, b'fullCalcOnLoad="1"', b""), "t.xlsx")["b"] == ["0", "0"]
    assert read_content(replace_xml(content, b"A3*2</f><v>0", b"A3*2</f><v>4"), "t.xlsx")["b"] == ["0", "4"]


@pytest.mark.parametrize("serial", [99_999_999, -5])
@pytest.mark.parametrize("cell", ["B2", "B4"])
def test_out_of_range_date_error_names_cell(read_content, serial, cell):
    def edit_sheet(sheet):
        sheet[cell] = serial

    rows = [["x", "day"], *([day, dt.date(2024, 1, day)] for day in (1, 2, 3))]
    with pytest.raises(ValueError, match=f"cell {cell} is in a column of dates"):
        read_content(build_workbook(rows, edit_sheet), "t.xlsx")


def test_excel_escapes_are_decoded_and_durations_are_days(read_content):
    rows = [["note", "stay"], ["a_x000D_\nb", dt.timedelta(hours=36)], ["NA", dt.time(6)], ["#DIV/0!", dt.timedelta(2)]]
    assert read_content(build_workbook(rows), "t.xlsx") == {
        "note": ["a\r\nb", "NA", "#DIV/0!"],
        "stay": ["1.5", "0.25", "2"],
    }


def test_oversized_sheet_is_rejected_before_allocation(read_content):
    with pytest.raises(ValueError, match=r"exceeds the size limit .* far outside the table"):
        read_content(build_workbook([["a", "b"], [1, 2]], lambda sheet: sheet.cell(1_000_000, 100, "note")), "t.xlsx")


def test_thousands_separator_inferred_from_other_column_warns(read_content):
    with pytest.warns(UserWarning, match=r"column 'x', read '1\.234' as 1234"):
        assert read_content("x;y\n1.234;0,5\n950;1\n")["x"] == ["1234", "950"]


def test_quoted_cell_can_span_lines_with_commas(read_content):
    assert read_content('y,text\n1,"Dear Ann\nthanks, Bo"\n')["text"] == ["Dear Ann\nthanks, Bo"]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_non_utf_8_file_requires_encoding_argument(read_content, encoding):
    content = "site,y\nZürich,1\n".encode(encoding)
    assert read_content(content, encoding=encoding) == {"site": ["Zürich"], "y": ["1"]}
    with pytest.raises(ValueError, match="--encoding"):
        read_content(content)
    with pytest.raises(ValueError, match="not a known text encoding"):
        read_content(content, encoding="klingon")


def test_parquet_preserves_named_range_index(read_content):
    frame = pd.DataFrame({"x": [0.5, 1.5]}, index=pd.RangeIndex(5, 9, 2, name="id"))
    assert read_content(frame.to_parquet(), "t.parquet") == {"id": [5, 7], "x": [0.5, 1.5]}


def test_parquet_string_views_are_text(read_content):
    content = io.BytesIO()
    parquet.write_table(pa.table({"x": pa.array(["1,5", "2"], pa.string_view())}), content)
    assert read_content(content.getvalue(), "t.parquet") == {"x": ["1.5", "2"]}


def test_parquet_periods_are_read_in_new_process(tmp_path):
    pd.DataFrame({"month": pd.period_range("2020-01", periods=2, freq="M")}).to_parquet(tmp_path / "t.parquet")
    program = "import sys; from bayes_m2tv.data.files import read_table; print(*read_table(sys.argv[1])['month'])"
    output = subprocess.check_output([sys.executable, "-c", program, tmp_path / "t.parquet"], text=True)
    assert output.split() == ["2020-01", "2020-02"]


def test_parquet_preserves_dtypes_long_ids_and_named_index(read_content):
    frame = pd.DataFrame({"id": pd.array([2**60 + 1, None]), "x ": [0.5, 1.5]}, index=pd.Index(["a", "b"], name="site"))
    assert read_content(frame.to_parquet(), "t.parquet") == {
        "id": [2**60 + 1, None],
        "x": [0.5, 1.5],
        "site": ["a", "b"],
    }
    assert list(read_content(frame.set_axis([7, 3]).to_parquet(), "t.parquet")) == ["id", "x"]


VALID_FILES = {
    "t.csv": CLEAN_CSV.encode(),
    "t.csv.gz": gzip.compress(CLEAN_CSV.encode(), mtime=0),
    "t.xlsx": build_workbook(csv.reader(CLEAN_CSV.splitlines())),
    "t.parquet": pd.DataFrame(EXPECTED).to_parquet(),
}


@pytest.mark.filterwarnings("ignore:using row")
@pytest.mark.parametrize("name", VALID_FILES)
@settings(max_examples=100)
@given(offset_per_mille=st.integers(0, 999), xor_mask=st.integers(0, 255))
def test_corrupt_file_returns_table_or_raises_value_error(read_content, name, offset_per_mille, xor_mask):
    raw = bytearray(VALID_FILES[name])
    index = len(raw) * offset_per_mille // 1000
    raw[index] ^= xor_mask
    try:
        result = read_content(bytes(raw if xor_mask % 4 else raw[:index]), name)
    except ValueError as error:
        result = str(error)
    assert isinstance(result, dict) or result.startswith("cannot read")


def test_size_limit_applies_to_uncompressed_bytes(read_content, monkeypatch):
    rows = [["a"]] + [["x" * 100]] * 2000
    text = "\n".join(row[0] for row in rows).encode()
    files = {
        "t.csv": text,
        "t.csv.gz": gzip.compress(text),
        "two-parts.csv.gz": gzip.compress(text) + gzip.compress(b"\n"),
        "t.xlsx": build_workbook(rows),
        "t.parquet": pd.DataFrame(rows, columns=["a"]).to_parquet(),
    }
    monkeypatch.setattr(source, "MAX_TABLE_BYTES", 50_000)
    for name, content in files.items():
        with pytest.raises(ValueError, match=f"{name}: the table exceeds the size limit"):
            read_content(content, name)


def test_url_and_unsupported_extension_are_rejected(read_content, directory):
    with pytest.raises(ValueError, match="URLs are not supported"):
        read_table((directory / "t.csv").as_uri())
    with pytest.raises(ValueError, match="save the data as CSV"):
        read_content(CLEAN_CSV, "t.xls")


@pytest.mark.parametrize("name", ["heart.csv", "webkb.csv.gz", "gdsc.csv.gz"])
def test_real_files_match_pandas_read_csv(data_directory, name):
    expected = pd.read_csv(data_directory / name, dtype=str, na_filter=False, skipinitialspace=True)
    assert read_table(data_directory / name).to_dict("list") == expected.to_dict("list")
