from unittest.mock import Mock

import pandas as pd
import pytest
from click.testing import CliRunner

import bayes_m2tv
from bayes_m2tv.cli import main
from bayes_m2tv.cli.inputs import read_new_rows, read_training_file
from bayes_m2tv.data.reading import read_rows, read_training
from bayes_m2tv.data.schema import Roles

DEFAULT_OPTIONS = dict.fromkeys(
    ["task", "subject", "kind", "sheet", "decimal", "family", "exposure", "event", "weight"]
) | dict.fromkeys(["target", "view", "text", "categorical", "ignore", "group"], ())


@pytest.fixture
def read_training_text(tmp_path):
    def read_text(name, text, **options):
        (tmp_path / name).write_text(text)
        return read_training_file(str(tmp_path / name), **DEFAULT_OPTIONS | options)

    return read_text


@pytest.mark.parametrize(
    ("values", "options", "classification"),
    [
        ("0 1 ? 1.0", {}, True),
        ("a b c", {}, True),
        ("01 02 03", {}, True),
        ("1 2 3", {}, False),
        ("$7 $8 $12", {}, False),
        ("NA EU APAC", {}, True),
        ("1 NA 2 3", {}, False),
        ("0 1", {"family": "count"}, False),
        ("0 1", {"exposure": "x"}, False),
        ("1 2 3", {"family": "ordinal"}, True),
        ("1,5 2,5 3 oops", {}, False),
        ("1 2 3", {"categorical": ["y"]}, True),
        ("1 2 3", {"kind": "classification"}, True),
    ],
)
def test_kind_is_inferred_from_outcome_values_and_options(read_training_text, values, options, classification):
    text = "x;y\n" + "".join(f"1;{value}\n" for value in values.split())
    assert read_training_text("t.csv", text, target=["Y"], **options).classification == classification


def test_column_options_accept_names_globs_and_names_with_commas(read_training_text):
    text = "kg, net;a1;a2;y1;y2\n1;2;3;4;5\n"
    training = read_training_text("t.csv", text, target=["y*"], view=["v=kg, net", "v=a1", "w=a*, a2"])
    assert (training.y, training.roles["views"]) == (["y1", "y2"], {"v": ["kg, net", "a1"], "w": ["a*", "a2"]})


def test_only_numeric_columns_are_normalized(read_training_text, tmp_path):
    text = "id;ward;x;code;y\n1.001;1,1;0,5;2,1;a\n1.002;1,2;1,5;2,2;b\n1.003;1,2;-2,5;2,2;b\n"
    training = read_training_text("t.csv", text, target=["y"], task="ward", categorical=["code"], ignore=["id"])
    schema, fitted = read_training(training.X, training.y, Roles(**training.roles), classification=True)
    new = read_new_rows(schema, str(tmp_path / "t.csv"), keep=["id,x"], observed=(), sheet=None, decimal=None)
    assert schema.task_names == ("1,1", "1,2")
    assert new.kept_columns.iloc[0].tolist() == ["1.001", "0,5"]
    expected = [[0.5, 1, 0], [1.5, 0, 1], [-2.5, 0, 1]]
    assert fitted.views[0].tolist() == read_rows(schema, new.X).views[0].tolist() == expected


def test_svmlight_views_are_feature_numbers_and_classes_are_integers(read_training_text):
    training = read_training_text("t.svm", "+1 qid:3 1:1 4:2\n-1 qid:5 2:1\nnan qid:5 3:1\n", view=["a=1-2,4", "b=3"])
    schema, dataset = read_training(
        training.X, training.y, Roles(**training.roles), **training.fit_arguments, classification=True
    )
    assert repr((schema.classes, schema.task_names)) == "((-1, 1), (3, 5))"
    assert dataset.views[0].toarray().tolist() == [[1, 0, 2], [0, 1, 0], [0, 0, 0]]
    assert dataset.labelled.tolist() == [True, True, False]


def test_weight_is_not_feature_and_uses_decimal_mark_of_file(read_training_text, tmp_path):
    text = "x;w;years;class;y\n1,5;0,5;2,5;1,1;3\n0,5;2;1;1,2;5\n4;1;3;1,2;4\n"
    training = read_training_text("t.csv", text, target=["y"], weight="W", exposure="years", group=["class"])
    schema, dataset = read_training(
        training.X, training.y, Roles(**training.roles), classification=False, **training.fit_arguments
    )
    assert [column.name for view in schema.views for column in view.columns] == ["x"]
    assert (dataset.weight.tolist(), schema.group_levels) == ([0.5, 2, 1], (("1,1", "1,2"),))
    new = read_new_rows(schema, str(tmp_path / "t.csv"), keep=(), observed=(), decimal=None)
    assert read_rows(schema, new.X).exposure.tolist() == dataset.exposure.tolist() == [2.5, 1, 3]


@pytest.mark.parametrize(
    ("options", "expected_parameters", "expected_arguments"),
    [
        ("", {}, {}),
        ("--no-smooth --family student", {"smooth": False, "family": "student"}, {}),
        ("--view-prior independent --task-prior graph", {"view_prior": "independent", "task_prior": "graph"}, {}),
        ("--group A,b --weight c", {"group_columns": ["a", "b"]}, {"sample_weight": "c"}),
        ("--exposure a --event B", {"exposure_column": "a", "event_column": "b"}, {}),
    ],
)
def test_model_options_are_passed_only_when_given(
    tmp_path, monkeypatch, options, expected_parameters, expected_arguments
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "t.csv").write_text("a,b,c,y\n1,1,1,1\n2,0,1,2\n3,1,2,3\n")
    estimator, evaluate = Mock(return_value=Mock(interrupted_=False, random_state=0)), Mock(return_value=pd.DataFrame())
    monkeypatch.setitem(vars(bayes_m2tv), "M2TVRegressor", estimator)
    monkeypatch.setitem(vars(bayes_m2tv), "evaluate", evaluate)
    for command in ("fit --out m --no-checkpoint", "evaluate"):
        assert CliRunner().invoke(main, f"{command} t.csv --target y {options}", catch_exceptions=False).exit_code == 0
        assert estimator.call_args.kwargs == {"random_state": 0} | expected_parameters
    assert estimator.return_value.fit.call_args.kwargs == expected_arguments
    assert evaluate.call_args.kwargs == {"random_state": 0} | expected_arguments
