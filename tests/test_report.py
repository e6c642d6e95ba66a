"""The report, as a file and in a browser."""

import base64
import copy
import html
import os
import re
import shutil
import subprocess
import warnings
from pathlib import Path
from xml.etree import ElementTree

import matplotlib
import pytest

from bayes_m2tv import IteM2Classifier, M2TVRegressor, load
from bayes_m2tv.posterior.baselines.comparison import compare_baselines
from bayes_m2tv.posterior.formatting import format_interval
from bayes_m2tv.report import redaction, write_report
from tests.estimators import studies
from tests.plot_models import MARKUP, MATHS, TASKS, get_model, get_survival_model

FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"
)
# The page forbids scripts, so it is inspected from a frame around it.
FRAME = """<iframe src="report.html" width="375" onload="
const page = this.contentDocument, root = page.documentElement;
document.body.textContent = JSON.stringify([
  page.title, [...page.images].filter(image => image.naturalWidth).length, page.querySelectorAll('b,u,script').length,
  this.contentWindow.performance.getEntriesByType('resource').length, root.scrollWidth - root.clientWidth])
"></iframe>"""


def render_report(model, directory, **options):
    write_report(model, directory / "report.html", **options)
    return (directory / "report.html").read_text(encoding="utf-8")


def extract_picture_texts(page):
    images = map(base64.b64decode, re.findall(r'src="data:image/svg\+xml;base64,([^"]+)"', page))
    return [[text.strip() for text in ElementTree.fromstring(image).itertext()] for image in images]


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    with warnings.catch_warnings(action="error", category=UserWarning):
        return render_report(get_model("level"), tmp_path_factory.mktemp("report"), include_rows=True)


@pytest.mark.slow
def test_sections_are_in_reading_order_and_convergence_is_apart_from_fit(page, tmp_path):
    headings = re.findall("<h[12]>(.*?)</h", page)
    keywords = ["Model of level", "converge", "held-out", "effects", "by group", "together", "Details"]
    assert all(keyword in heading for keyword, heading in zip(keywords, headings, strict=True))
    assert re.search(r'id="convergence" class="status stop">\s*<h3>The computation has not converged', page)
    assert re.search(r'id="fit" class="status ">\s*<h3>The checks find no clear misfit', page)
    model = copy.copy(get_model("level"))
    model.converged_ = True
    assert "<h3>The computation converged</h3>" in render_report(model, tmp_path)


@pytest.mark.slow
def test_figures_are_those_of_the_public_methods(page):
    model = get_model("level")
    assert "By site: the mean of level" in page
    for row in model.estimate_means(by="site").to_numpy():
        assert format_interval(*row) in page
    assert f"{model.check_fit()['log_score'].iloc[-1]:.3f}" in page


@pytest.mark.slow
@pytest.mark.parametrize("outcome", ["level", "two", "three"])
def test_baseline_scores_are_on_the_model_s_scale(outcome):
    model = get_model(outcome)
    scores = compare_baselines(model.fit_.model, model.schema_, model.check_fit().iloc[-1].to_dict())["log_score"]
    assert scores["average"] < scores["pooled"] == pytest.approx(scores["model"], abs=0.25)
    assert scores["per_task"] < scores["pooled"]


@pytest.mark.slow
def test_every_column_is_named_as_text(page):
    used = page[page.index('id="used"') :].partition("</table>")[0]
    assert [html.unescape(name) for name in re.findall("<tr><td>(.*?)</td>", used)] == [MARKUP, "a2", "b1", "b2"]
    assert not re.search("<(b|u|script)>", page)


@pytest.mark.slow
def test_the_page_refers_to_nothing_outside_itself(page):
    assert set(re.findall(r'(?:src|href)="(.{5})', page)) == {"data:"}
    assert "://" not in page


@pytest.mark.slow
def test_pictures_keep_names_as_text_and_say_when_they_are_in_sample(page):
    check, calibration, predictions, tasks, views, _ = extract_picture_texts(page)
    assert set(TASKS) <= set(tasks)
    assert MATHS in views
    assert all("in-sample" in " ".join(texts) for texts in (check, calibration, predictions))
    assert matplotlib.rcParams["svg.fonttype"] == "path"


@pytest.mark.slow
def test_each_of_three_classes_has_its_own_pictures(tmp_path):
    assert len(extract_picture_texts(render_report(get_model("three"), tmp_path))) == 2 * 3 + 3


@pytest.mark.slow
def test_variational_fit_shows_its_elbo(tmp_path):
    assert "ELBO" in extract_picture_texts(render_report(studies.get_cached_fit("probit", "variational"), tmp_path))[-1]


@pytest.mark.slow
def test_several_outcomes_have_their_own_effects_and_no_common_rmse(tmp_path):
    page = render_report(studies.get_cached_panel_fit("regression"), tmp_path)
    assert re.findall("<h3>Change in the mean of (.*?)</h3>", page) == studies.OUTCOMES
    assert "typical error" not in page


@pytest.mark.slow
def test_page_names_no_subject_group_level_or_rare_value_unless_requested(tmp_path):
    model = get_survival_model()
    for include_rows in (False, True):
        page = render_report(model, tmp_path, include_rows=include_rows)
        texts = [text for picture in extract_picture_texts(page) for text in picture]
        names = set(re.findall(r"Secret \w+", " ".join([page, *texts])))
        assert names == ({"Secret site", "Secret town", "Secret doctor"} if include_rows else set())
        assert ("actual" in texts) == include_rows
        assert all(name in page for name in ("east", "west", "Leeds", "York"))
    assert (tmp_path / "report.html").stat().st_mode & 0o077 == 0
    assert "Secret site" in model.schema_.task_names


@pytest.mark.slow
def test_task_with_few_labels_has_no_estimate_or_raw_mean(page, tmp_path, monkeypatch):
    assert page.count("10 rows, raw") == 3
    monkeypatch.setattr(redaction, "MIN_UNITS", 11)
    redacted = render_report(get_model("level"), tmp_path)
    assert "rows, raw" not in redacted
    assert "to protect individuals: 3 of 3" in redacted


@pytest.mark.slow
@pytest.mark.parametrize("name", ["binary_outcomes", "subjects_regression"])
def test_format_1_model_with_subjects_has_a_report(tmp_path, name):
    page = render_report(load(Path(__file__).parent / "fixtures" / "format_1" / f"{name}.m2tv"), tmp_path)
    assert "This model</td>" in page
    assert "rows, raw" in page


@pytest.mark.parametrize(("model", "cause"), [(M2TVRegressor(), "not fitted"), (IteM2Classifier(), "needs an M2TV")])
def test_a_refused_report_keeps_the_earlier_file(tmp_path, model, cause):
    (tmp_path / "report.html").write_text("earlier")
    with pytest.raises(ValueError, match=cause):
        write_report(model, tmp_path / "report.html")
    assert (tmp_path / "report.html").read_text() == "earlier"


@pytest.mark.slow
def test_a_narrow_browser_shows_every_picture_runs_no_name_and_fetches_nothing(page, tmp_path):
    browser = shutil.which("chromium") or shutil.which("chromium-browser") or pytest.skip("Chromium is not on PATH")
    (tmp_path / "report.html").write_text(page, encoding="utf-8")
    (tmp_path / "frame.html").write_text(FRAME)
    command = [browser, *FLAGS.split(), "--disable-sync", f"--user-data-dir={tmp_path / 'profile'}"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        command.append("--no-sandbox")
    command += ["--allow-file-access-from-files", "--dump-dom", (tmp_path / "frame.html").as_uri()]
    shown = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    assert '["Model of level",6,0,0,0]' in shown
