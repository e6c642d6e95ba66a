"""The commands from end to end. The files have the shapes of `studies`, so that they share its compiled programs."""

import io
import os
import shutil
import stat
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import bayes_m2tv
from bayes_m2tv.cli import main
from tests.estimators.studies import OUTCOMES, simulate_panel

pytestmark = pytest.mark.slow
SHORT_FIT_OPTIONS = "--chains 2 --draws 50 --warmup 8"
ROLE_OPTIONS = "--target sick --task site --view body=dose,sex --view lab=lab_*"


def run_command(command):
    result = CliRunner().invoke(main, command, catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return result.stdout


def read_predictions(command):
    return pd.read_csv(io.StringIO(run_command(f"predict {command}")), dtype={"id": str})


def simulate_table(row_count):
    rng = np.random.default_rng(0)
    dose, first, noise = rng.normal(size=(3, row_count)).round(2)
    return pd.DataFrame(
        {
            "id": [f"{number:04}" for number in rng.permutation(row_count)],
            "site": np.resize(["north", "south", "east"], row_count),
            "dose": dose,
            "sex": rng.choice(["f", "m"], row_count),
            "lab_a": first,
            "sick": np.where(dose + first + 0.5 * noise > 0, "=yes", "no"),
        }
    )


@pytest.fixture(scope="module")
def table():
    return simulate_table(30)


@pytest.fixture(scope="module")
def directory(tmp_path_factory, table):
    directory = tmp_path_factory.mktemp("cli")
    table.to_csv(directory / "t.csv", index=False)
    return directory


@pytest.fixture(autouse=True)
def change_directory(directory, monkeypatch):
    monkeypatch.chdir(directory)


@pytest.fixture(scope="module")
def fit_output(directory):
    """The standard output of `fit`, which saves t.m2tv."""
    return run_command(f"fit '{directory}/t.csv' {ROLE_OPTIONS} {SHORT_FIT_OPTIONS} --out '{directory}/t.m2tv'")


def test_fit_prints_columns_and_summary_and_removes_checkpoint(fit_output):
    assert fit_output.splitlines()[2].split()[:3] == ["dose", "body", "number"]
    assert fit_output.rstrip().endswith(bayes_m2tv.load("t.m2tv").summary().rstrip())
    assert not os.path.exists("t.m2tv.checkpoint")


def test_predict_matches_predict_table_and_keeps_ids_verbatim(fit_output, table):
    written = read_predictions("t.m2tv t.csv --keep id --level 0.8")
    expected = bayes_m2tv.load("t.m2tv").predict_table(table, level=0.8)
    assert written["id"].tolist() == table["id"].tolist()
    np.testing.assert_allclose(written[["lower", "upper"]], expected[["lower", "upper"]], rtol=1e-6)
    assert set(written["prediction"]) == {"'=yes", "no"}
    assert (written["prediction"].str.lstrip("'") == table["sick"]).mean() > 0.8
    assert not any(name.startswith("=") for name in written.columns)


@pytest.mark.parametrize("name", ["euro.csv", "t.tsv.gz", "t.xlsx", "t.parquet"])
def test_predictions_are_independent_of_file_format(fit_output, table, name):
    upper_case_table = table.rename(columns=lambda column: column if column == "id" else f"{column.upper()} ")
    {
        "euro.csv": lambda: upper_case_table.to_csv(name, index=False, sep=";", decimal=",", encoding="utf-8-sig"),
        "t.tsv.gz": lambda: table.to_csv(name, index=False, sep="\t"),
        "t.xlsx": lambda: table.drop(columns="sick").to_excel(name, index=False, startrow=2),
        "t.parquet": lambda: table.to_parquet(name),
    }[name]()
    assert run_command(f"predict t.m2tv {name} --keep id --out p.csv") == ""
    with open("p.csv") as file:
        assert file.read() == run_command("predict t.m2tv t.csv --keep id")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("t.m2tv no-dose.csv", "'dose'"),
        ("t.m2tv no-site.csv", "no column 'site'"),
        ("t.m2tv t.csv --keep nothing", "--keep"),
        ("t.m2tv new.svm", "fitted on a table"),
        ("t.csv t.csv", "not a bayes-m2tv model"),
        ("cut.m2tv t.csv", "truncated"),
    ],
)
def test_failed_predict_reports_cause_and_keeps_existing_output(fit_output, table, directory, command, message):
    table.drop(columns="dose").to_csv("no-dose.csv", index=False)
    table.drop(columns="site").to_csv("no-site.csv", index=False)
    (directory / "cut.m2tv").write_bytes((directory / "t.m2tv").read_bytes()[:1000])
    (directory / "p.csv").write_text("earlier")
    result = CliRunner().invoke(main, f"predict {command} --out p.csv")
    assert (result.exit_code, result.stderr.count("\n")) == (2, 1)
    assert message in result.stderr
    assert (directory / "p.csv").read_text() == "earlier"


def test_report_writes_html(fit_output, directory):
    run_command("report t.m2tv --out report.html")
    assert "lab_a" in (directory / "report.html").read_text(encoding="utf-8")


def test_model_file_has_mode_600(fit_output):
    assert stat.S_IMODE(os.stat("t.m2tv").st_mode) == 0o600


def test_extend_adds_draws_in_place(fit_output, table):
    shutil.copy("t.m2tv", "longer.m2tv")
    result = CliRunner().invoke(main, "extend longer.m2tv --draws 10", catch_exceptions=False)
    before, after = (bayes_m2tv.load(name).predict_draws(table) for name in ("t.m2tv", "longer.m2tv"))
    assert (result.exit_code, before.sizes["draw"], after.sizes["draw"]) == (0, 50, 60)
    assert "converge" in result.stderr


@pytest.mark.parametrize("converged", [False, True])
@pytest.mark.parametrize(
    "command",
    [
        "predict flagged.m2tv t.csv",
        "report flagged.m2tv --out flagged.html",
        "estimate-effects flagged.m2tv",
        "estimate-means flagged.m2tv t.csv",
    ],
)
def test_only_unconverged_model_warns_on_stderr(fit_output, command, converged):
    model = bayes_m2tv.load("t.m2tv")
    model.converged_ = converged
    model.save("flagged.m2tv")
    result = CliRunner().invoke(main, command, catch_exceptions=False)
    assert (result.exit_code, "has not converged" in result.stderr) == (0, not converged)


def test_predict_imports_no_plotting_libraries_or_other_file_readers(fit_output):
    command = [sys.executable, "-X", "importtime", "-m", "bayes_m2tv", "predict", "t.m2tv", "t.csv"]
    stderr = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in stderr.splitlines()}
    assert "pandas" in imported
    assert not imported & {"jax", "numpyro", "arviz", "matplotlib", "jinja2", "python_calamine"}


def test_evaluate_prints_every_task():
    """Each fold trains on as many rows as `fit_output`, and so shares its compiled programs."""
    simulate_table(60).to_csv("twice.csv", index=False)
    printed = run_command(f"evaluate twice.csv {ROLE_OPTIONS} {SHORT_FIT_OPTIONS} --cv 2")
    assert all(site in printed for site in ("north", "south", "east"))


def test_observed_outcome_reduces_error_of_other_outcome():
    panel = simulate_panel("regression")
    panel = panel._replace(truth=panel.truth - [10, 0, 0])
    names = [f"out_{name}" for name in OUTCOMES]
    table = panel.X.join(pd.DataFrame(panel.truth, columns=names))
    table.to_csv("complete.csv", index=False)
    panel.X.join(pd.DataFrame(panel.y, columns=names)).to_csv("panel.csv", index=False)
    run_command(f"fit panel.csv --target out_* --view a=a* --view b=b* {SHORT_FIT_OPTIONS} --out panel.m2tv")

    def compute_error(options):
        written = read_predictions(f"panel.m2tv complete.csv {options}")
        return (written["out_second prediction"] - table["out_second"]).abs().mean()

    assert compute_error("--observed out_first") < 0.6 * compute_error("")


@pytest.mark.unoptimized
def test_svmlight_rows_of_another_width_are_predicted_by_feature_number(table, directory):
    lines = [
        f"{1 if row.dose > 0 else -1} qid:{row.Index % 2} 1:{row.dose} 5:{row.lab_a}" for row in table.itertuples()
    ]
    (directory / "t.svm").write_text("\n".join(lines))
    (directory / "new.svm").write_text("0 qid:0 1:2\n0 qid:1 0:0 1:-2\n")
    run_command(f"fit t.svm --view first=1-2 --view rest=3-5 {SHORT_FIT_OPTIONS} --out svm.m2tv")
    output = run_command("predict svm.m2tv new.svm")
    assert [line.split(",")[0] for line in output.splitlines()] == ["prediction", "1", "-1"]
