"""Model options and the estimate commands from end to end. Prior draws replace the sampler, so nothing compiles."""

import io
from dataclasses import replace
from operator import attrgetter

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import bayes_m2tv
from bayes_m2tv.cli import main
from bayes_m2tv.estimators import fitting
from bayes_m2tv.estimators.bayesian import M2TVEstimator
from bayes_m2tv.estimators.preparation import prepare_fit
from bayes_m2tv.posterior.prior_draws import draw_prior
from tests.posterior.estimands.prior_models import build_outcome, build_table

FIT = "fit t.csv --task site --view all=dose,smoker,area --out t.m2tv"


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch):
    def fit_prior(schema, dataset, options, _):
        fit = prepare_fit(schema, dataset, options)
        return replace(fit, inference="gibbs", posterior=draw_prior(fit.model, 20, 0)), True, "draws"

    monkeypatch.setattr(fitting, "fit_model", fit_prior)
    monkeypatch.setattr(M2TVEstimator, "summary", lambda _: "")
    monkeypatch.chdir(tmp_path)
    table = build_table().replace({"site": {"east": "=east"}})
    table = table.assign(**{name: build_outcome(table, name) for name in ("gaussian", "positive", "count", "ordinal")})
    table.to_csv("t.csv", index=False, sep=";", decimal=",")
    return table


def run_command(command):
    result = CliRunner().invoke(main, command, catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return result.stdout


def read_output(command):
    return pd.read_csv(io.StringIO(run_command(command)))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--target gaussian --family student --group ward", {"family_": "student", "schema_.group_columns": ("ward",)}),
        ("--target count --exposure years", {"family_": "count", "schema_.exposure_column": "years"}),
        ("--target positive --event died", {"family_": "survival"}),
        (
            "--target positive --family positive --weight years",
            {"family_": "positive", "schema_.weight_column": "years"},
        ),
        ("--target ordinal --family ordinal --no-smooth", {"family_": "ordinal", "smooth": False}),
        ("--target ordinal --family multinomial --task-prior exchangeable", {"fit_.model.task_prior": "exchangeable"}),
        ("--target died --view-prior independent", {"family_": "binary", "fit_.model.view_prior": "independent"}),
    ],
)
def test_model_options_apply_to_saved_model_and_estimates(table, options, expected):
    run_command(f"{FIT} {options}")
    model = bayes_m2tv.load("t.m2tv")
    assert {name: attrgetter(name)(model) for name in expected} == expected
    for command, result in {
        "predict t.m2tv t.csv --of mean": model.predict_table(table, of="mean"),
        "estimate-means t.m2tv t.csv": model.estimate_means(),
        "estimate-effects t.m2tv": model.estimate_effects(table),
    }.items():
        np.testing.assert_allclose(read_output(command).filter(like="upper"), result.filter(like="upper"), rtol=1e-4)


def test_estimate_means_writes_weighted_groups_as_escaped_csv(table):
    run_command(f"{FIT} --target died")
    for _ in range(2):
        assert (
            run_command("estimate-means t.m2tv t.csv --by site --by SMOKER --weight years --level 0.5 --out e.csv")
            == ""
        )
    written = pd.read_csv("e.csv")
    expected = bayes_m2tv.load("t.m2tv").estimate_means(table, ["site", "smoker"], "years", 0.5)
    assert list(written) == ["site", "smoker", "mean", "lower", "upper"]
    assert written.iloc[1, :2].tolist() == ["'=east", 1]
    np.testing.assert_allclose(written[list(expected)], expected)


def test_estimate_effects_writes_row_per_group_and_feature():
    run_command(f"{FIT} --target gaussian")
    written = read_output("estimate-effects t.m2tv --by site")
    assert list(written) == ["site", "feature", "mean", "lower", "upper", "P(>0)", "change"]
    assert written["feature"].tolist() == ["dose", "smoker", "area=city", "area=farm"] * 3


def test_svmlight_rows_are_grouped_by_qid(table, tmp_path):
    lines = [f"{row.died} qid:{row.Index % 2 + 5} 1:{row.dose}" for row in table.itertuples()]
    (tmp_path / "t.svm").write_text("\n".join(lines))
    run_command("fit t.svm --out t.m2tv")
    written = read_output("estimate-means t.m2tv t.svm --by task")
    assert written["task"].tolist() == [5, 6]
    pd.testing.assert_frame_equal(written, read_output("estimate-means t.m2tv --by task"))
