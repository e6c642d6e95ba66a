"""Input validation that the commands do before fitting or loading a model."""

import subprocess
import sys

import pytest
from click.testing import CliRunner

from bayes_m2tv.cli import main

FILES = {
    "notes.txt": "earlier",
    "old.m2tv": "earlier",
    "t.csv": "site,x,y\na,1,yes\nb,2,no\n",
    "euro.csv": "x;y\n1.234;yes\n",
    "t.svm": "1 qid:1 1:1\n0 qid:1 2:1\n-1 qid:2 1:2\n",
}


def test_help_imports_no_numerical_library():
    command = [sys.executable, "-X", "importtime", "-m", "bayes_m2tv", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert all(name in result.stdout for name in ("demo", "fit", "predict", "report", "evaluate", "extend"))
    assert all(f"estimate-{name}" in result.stdout for name in ("effects", "means"))
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"numpy", "pandas", "jax", "sklearn"}


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fly", "No such command"),
        ("fit t.csv --target y", "--out"),
        ("fit t.csv --out m", "--target"),
        ("fit none.csv --target y --out m", "none.csv: No such file"),
        ("fit . --target y --out m", "Is a directory"),
        ("fit t.csv --target z --out m", "--target: 'z' matches no column"),
        ("fit t.csv --target y --task sites --out m", "Did you mean 'site'"),
        ("fit t.csv --target y --view x --out m", "NAME=COLUMNS"),
        ("fit t.csv --target y --view a=z* --out m", "--view a: 'z*' matches no column"),
        ("fit t.csv --target y --draws 0 --out m", "--draws"),
        ("fit t.csv --target y --out t.csv", "would overwrite t.csv"),
        ("fit t.csv --target y --out m --checkpoint t.csv", "would overwrite t.csv"),
        ("fit t.csv --target y --out nowhere/m", "does not exist"),
        ("fit euro.csv --target y --out m", "--decimal"),
        ("fit t.svm --out m", "-1, 0 and 1"),
        ("fit t.svm --target y --out m", "--target does not apply"),
        ("evaluate t.svm --kind regression --view a=1-3", "within 0-2"),
        ("predict m t.csv --level 90", "--level"),
        ("predict m t.csv --out t.csv", "would overwrite t.csv"),
        ("predict m t.csv --out p.xlsx", "written as CSV"),
        ("fit t.csv --target y --out euro.csv", "ends in .m2tv"),
        ("fit t.csv --target y --out notes.txt", "exists and is not a model"),
        ("report m --out old.m2tv", "ends in .html"),
        ("report m --out euro.csv", "ends in .html"),
        ("predict m new.csv --out t.csv", "exists and is not a table of predictions"),
        ("fit t.csv --target y --family count --kind classification --out m", "--family count is for a regression"),
        ("fit t.csv --target y --family binary --event x --out m", "--event is for a regression"),
        ("fit t.csv --target y --family ordinal --out m", "write 'y' as numbers"),
        ("fit t.csv --target y --weight w --out m", "--weight: 'w' matches no column"),
        ("fit t.svm --weight w --out m", "--weight does not apply"),
        ("estimate-means m --weight w", "--weight requires DATA"),
        ("estimate-effects m t.csv --out t.csv", "would overwrite t.csv"),
        ("estimate-effects m --out t.csv", "exists and is not a table of estimates"),
        ("extend t.csv", "not a bayes-m2tv model"),
        ("report m --out m", "would overwrite m"),
    ],
)
def test_invalid_input_prints_one_line_exits_2_and_changes_no_file(tmp_path, monkeypatch, command, message):
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    result = CliRunner().invoke(main, command)
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert message in result.stderr
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == FILES


def test_messages_are_one_line_with_control_characters_escaped(tmp_path):
    (tmp_path / "t.csv").write_text("Title\n\na,b,c\n1,2,3\n4,\x1b[31m\n")
    result = CliRunner().invoke(main, ["evaluate", str(tmp_path / "t.csv"), "--target", "a"], color=True)
    assert result.stderr.endswith("4 | \\x1b[31m\n")
    (tmp_path / "t.csv").write_text("Title\n\na,b,c\n1,2,3\n")
    result = CliRunner().invoke(main, ["evaluate", str(tmp_path / "t.csv"), "--target", "z"])
    assert result.stderr.splitlines()[0] == "warning: using row 3 as the header; earlier rows are skipped"
