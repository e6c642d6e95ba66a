import csv
import io
import os
import zipfile
from contextlib import nullcontext

import pandas as pd
import pytest

from bayes_m2tv.cli.outputs import check_output_kind, check_outputs, join_columns, write_csv


def write_and_read(tmp_path, table):
    write_csv(table, str(tmp_path / "out.csv"))
    with open(tmp_path / "out.csv", newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\t1", "\r=1", "＝1"])
def test_formula_prefix_is_escaped(tmp_path, text):
    table = pd.DataFrame({text: [text], "class": pd.Categorical([text])})
    assert write_and_read(tmp_path, table) == [[f"'{text}", "class"], [f"'{text}"] * 2]


@pytest.mark.parametrize("text", ["007", "-1", "+1.5e-3", "-1,5", "-", "a=b", "a\r=1", "Zürich", 'say "hi"\nnow', ""])
def test_other_text_and_negative_numbers_are_not_escaped(tmp_path, text):
    assert write_and_read(tmp_path, pd.DataFrame({"a": [text], "mean": [-0.25]})) == [["a", "mean"], [text, "-0.25"]]


def test_join_columns_renames_colliding_input_column():
    table = join_columns(pd.DataFrame({"id": ["a"], "mean": ["b"]}), pd.DataFrame({"mean": [1.0]}))
    assert table.to_dict("list") == {"id": ["a"], "input_mean": ["b"], "mean": [1.0]}


def test_output_cannot_alias_input_or_other_output(tmp_path):
    data = tmp_path / "data.csv"
    data.write_text("a\n1\n")
    (tmp_path / "symlink").symlink_to(data)
    os.link(data, tmp_path / "hardlink")
    for outputs in (["./data.csv"], ["symlink"], ["hardlink"], ["new", "./new"]):
        with pytest.raises(ValueError, match="would overwrite"):
            check_outputs([f"{tmp_path}/{name}" for name in outputs], [str(data)])


def build_zip(member_name):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr(member_name, "{}")
    return content.getvalue()


EXISTING_FILES = [
    ("model", build_zip("manifest.json")),
    ("report", b"<!DOCTYPE html>\n<html>"),
    ("table of predictions", b"id,prediction,mean\n1,2,2\n"),
    ("table of predictions", b"y prediction,y mean\n2,2\n"),
    ("table of predictions", b"prediction,mean,lower,upper\n2,2,1,3\n"),
    ("table of estimates", b"site,mean,lower,upper\na,2,1,3\n"),
    ("table of estimates", b"feature,mean,lower,upper,P(>0),change\na,2,1,3,1,+1\n"),
    ("table", b"Title\n\nsite;y\na;1\n"),
    ("table", build_zip("xl/workbook.xml")),
]


@pytest.mark.parametrize(("existing_kind", "content"), EXISTING_FILES, ids=lambda value: value[:4])
@pytest.mark.parametrize(
    ("kind", "name"),
    [("model", "a.m2tv"), ("report", "a.html"), ("table of predictions", "a.csv"), ("table of estimates", "a.csv")],
)
def test_output_replaces_only_file_of_same_kind(tmp_path, kind, name, existing_kind, content):
    for path in (tmp_path / name, tmp_path / "no_extension"):
        path.write_bytes(content)
        expectation = nullcontext() if kind == existing_kind else pytest.raises(ValueError, match=f"is not a {kind}")
        with expectation:
            check_output_kind(str(path), kind)
