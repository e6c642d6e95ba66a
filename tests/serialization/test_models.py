"""Models and checkpoints, on fits that have a model and no draws, so that nothing is compiled."""

import json
import re
import zipfile
from collections import OrderedDict
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Annotated, ClassVar

import numpy as np
import pandas as pd
import pytest

from bayes_m2tv import M2TVRegressor, Prior, load
from bayes_m2tv.estimators.preparation import prepare_fit
from bayes_m2tv.model.terms import TERMS
from bayes_m2tv.model.terms.intercepts import Intercept
from bayes_m2tv.serialization.checkpoints import read_checkpoint, write_checkpoint
from tests.serialization.test_archive import rewrite_member


@dataclass(frozen=True)
class Seasons(Intercept):
    kind: ClassVar[str] = "seasons"

    periods: tuple[float, ...]
    phases: Annotated[np.ndarray, "periods"] | None
    harmonic_count: int = 1


@pytest.fixture
def model():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.standard_normal((60, 3)), columns=list("abc"))
    X = X.assign(site=np.resize(["east", "west"], 60), ward=np.resize(list("xyz"), 60), c=X.c.mask(X.index % 5 == 0))
    model = M2TVRegressor(task_column="site", group_columns=["ward"], family="positive")
    model.schema_, dataset = model._read_training(X, np.exp(X.a.abs() * 2 + X.b / 9), None, None, False, None)
    model.fit_ = prepare_fit(model.schema_, dataset, model.get_params())
    model.converged_, model.interrupted_ = False, True
    return model


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.m2tv"


def add_term(model, term):
    posterior = model.fit_.posterior
    extended = replace(posterior.model, terms=(*posterior.model.terms, term))
    model.fit_ = replace(model.fit_, posterior=replace(posterior, model=extended))


def edit_manifest(path, edit):
    def rewrite_manifest(text):
        manifest = json.loads(text)
        edit(manifest)
        return json.dumps(manifest)

    rewrite_member(path, "manifest.json", rewrite_manifest)


def get_terms(manifest):
    return manifest["fit"]["posterior"]["model"]["terms"]


def test_round_trip_preserves_model(model, path):
    model.save(path)
    loaded = load(path)
    assert (type(loaded), loaded.get_params()) == (M2TVRegressor, model.get_params())
    assert (loaded.converged_, loaded.interrupted_) == (False, True)
    assert loaded.schema_ == model.schema_
    assert {"group", "missingness", "smooth"} <= {term.kind for term in loaded.fit_.model.terms}
    for original, term in zip(model.fit_.model.terms, loaded.fit_.model.terms, strict=True):
        assert (type(term), term.scales) == (type(original), original.scales)
        columns = term.compute_columns(loaded.fit_.probes) - original.compute_columns(model.fit_.probes)
        assert abs(columns).max() == 0


def test_file_has_named_arrays_and_names_no_class(model, path):
    draws = {"coefficients/views": np.ones((1, 2, 1, 2, 3))}
    model.fit_ = replace(model.fit_, posterior=replace(model.fit_.posterior, draws=draws))
    model.set_params(prior=Prior(ridge=1)).save(path)
    with zipfile.ZipFile(path) as saved:
        names, text = saved.namelist(), saved.read("manifest.json").decode()
    assert {"draws/coefficients/views.npy", "model/outcomes/y.npy"} <= set(names)
    assert [name for name in names if "basis" in name] == ["model/features/basis/0.npy"]
    assert not re.findall(r'"(?:[A-Z][a-z]+)+"|bayes_m2tv', text)
    assert json.loads(text)["fit"]["posterior"]["model"]["likelihood"]["family"] == "positive"


def test_new_term_needs_only_its_entry_in_terms(model, path, monkeypatch):
    add_term(model, Seasons("seasons", "common", (), (np.float64(7), 365.25), np.arange(2.0), 3))
    with pytest.raises(ValueError, match="cannot save a Seasons"):
        model.save(path)
    monkeypatch.setitem(TERMS, "seasons", Seasons)
    model.save(path)
    term = load(path).fit_.model.terms[-1]
    assert (type(term), term.periods, term.phases.tolist(), term.harmonic_count) == (Seasons, (7, 365.25), [0, 1], 3)
    edit_manifest(path, lambda manifest: get_terms(manifest)[-1].pop("harmonic_count"))
    assert load(path).fit_.model.terms[-1].harmonic_count == 1


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda manifest: get_terms(manifest)[0].update(kind="seasons"), "newer release, with the unknown kind"),
        (lambda manifest: get_terms(manifest)[0].update(period=7), "newer release, with the unknown field 'period'"),
        (lambda manifest: manifest["options"].update(period=7), "newer release, with the unknown option 'period'"),
        (lambda manifest: get_terms(manifest)[0].pop("basis"), "damaged"),
        (lambda manifest: manifest["fit"].update(probe_rows={"array": ["absent.npy"]}), "damaged"),
        (lambda manifest: manifest.pop("schema"), "damaged"),
    ],
)
def test_newer_or_incomplete_model_is_rejected(model, path, edit, message):
    model.save(path)
    edit_manifest(path, edit)
    with pytest.raises(ValueError, match=message):
        load(path)


def test_options_of_any_accepted_type_are_saved(model, path):
    graph = pd.DataFrame(1.0, ["east", "west"], ["east", "west"])
    options = {"views": OrderedDict(a=slice(0, 2), b=range(2, 4), c={"x"}), "prior": Prior(ridge=2)}
    options |= {"draws": np.int64(200), "random_state": np.int64(3), "ignore_columns": {"x"}}
    listed = {"text_columns": pd.Index(["t"]), "categorical_columns": {"c": 1}.keys()}
    model.set_params(task_graph=graph, **listed, **options).save(path)
    loaded = load(path)
    assert {name: getattr(loaded, name) for name in options} == options
    assert [*loaded.text_columns, *loaded.categorical_columns] == ["t", "c"]
    pd.testing.assert_frame_equal(loaded.task_graph, graph)


def test_generator_and_checkpoint_options_are_saved_as_none(model, path):
    model.set_params(random_state=np.random.default_rng(0), checkpoint=path).save(path)
    assert (load(path).random_state, load(path).checkpoint) == (None, None)


def test_failed_save_keeps_existing_file(model, path):
    model.save(path)
    earlier = path.read_bytes()
    with pytest.raises(ValueError, match="cannot save Fraction"):
        model.set_params(task_column=Fraction(1, 3)).save(path)
    assert path.read_bytes() == earlier


def test_checkpoint_is_read_only_with_its_digest(model, path):
    assert read_checkpoint(path, "digest") is None
    state = {"progress/seed": np.array(7), "spare/noise": np.zeros((2, 0, 3))}
    write_checkpoint(path, "digest", replace(model.fit_, engine_state=state))
    fit = read_checkpoint(path, "digest")
    assert fit.posterior.draws == {}
    np.testing.assert_equal(fit.engine_state, state)
    np.testing.assert_array_equal(fit.model.outcomes.y, model.fit_.model.outcomes.y)
    assert read_checkpoint(path, "other") is None
    with pytest.raises(ValueError, match="is a checkpoint, not a model"):
        load(path)


def test_other_files_are_not_checkpoints(model, path):
    for write_file in (model.save, lambda path: path.write_text("notes")):
        write_file(path)
        with pytest.raises(ValueError, match="is not a checkpoint, so it will not be overwritten"):
            read_checkpoint(path, "digest")
