"""The manual's Python blocks run, a page at a time; its links resolve; and the reference matches the code."""

import inspect
import re
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import bayes_m2tv
from bayes_m2tv import M2TVClassifier, M2TVRegressor, Prior, plots, simulate
from bayes_m2tv.estimators import fitting, sampling
from bayes_m2tv.estimators.preparation import prepare_fit
from bayes_m2tv.model.likelihoods import LIKELIHOODS
from bayes_m2tv.posterior.prior_draws import draw_prior
from bayes_m2tv.posterior.simulation import Truth
from tests.small_problems import LIGHT

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
DATA_FILE = re.compile(r'read_(?:csv|table|svmlight)\("([^"]+)"')
NAMESPACE_FIXTURES = {"results.md": "results_namespace", "item2.md": "item2_namespace", "how-to.md": "how_to_namespace"}
"""For each page, the fixture that supplies the objects which it expects the reader to have."""
CHAIN_DRAWS, SHORT_CHAIN_DRAWS = {"README.md": 400, "tutorial.md": 400}, 25
"""Pages that quote or plot their results sample up to the stopping rule's first check."""
SHORT_WARMUP_SWEEPS = 8
UNOPTIMIZED_PAGES = ("README.md", "how-to.md")
SAMPLED_RECIPES = ("How to", "Manage a long run", "Run on a Dask cluster")
"""These share one compiled program. Each other recipe would compile its own, so prior draws replace its sampler."""


def read_prose(page):
    return FENCE.sub("", page.read_text("utf-8"))


def list_headings(text):
    return re.findall(r"^#+ (.+)$", FENCE.sub("", text), re.MULTILINE)


def list_anchors(page):
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in list_headings(read_prose(page))}


def list_blocks(page):
    """Each Python block's heading and code, after enough empty lines that a traceback gives its line in the page."""
    text = page.read_text("utf-8")
    return [
        (list_headings(text[: match.start()])[-1], "\n" * text.count("\n", 0, match.start(2)) + match[2])
        for match in FENCE.finditer(text)
        if match[1] == "python"
    ]


CODE_PAGES = [page for page in PAGES if list_blocks(page) and not (ROOT / f"tests/test_{page.stem}_page.py").exists()]


def fit_with_prior_draws(schema, dataset, options, start_time):
    """`fitting.fit_model` without an engine: it checks the input and builds the model, which then predicts."""
    fit = prepare_fit(schema, dataset, options | {"prior": LIGHT})
    return sampling.Outcome(replace(fit, inference="gibbs", posterior=draw_prior(fit.model, 40, 0)), True, "draws")


def simulate_hospitals():
    """A simulated substitute for the tutorial's table, with the shapes of `studies.simulate_study`."""
    data = simulate(3, 20, (2, 2), classification=True, random_state=0)
    table = pd.DataFrame(np.hstack(list(data.X.values())), columns=["age", "weight", "max_rate", "st_depression"])
    disease = pd.Series(np.where(data.eta > np.median(data.eta), "yes", "no"))
    return table.assign(hospital=np.array(["budapest", "cleveland", "zurich"])[data.task], disease=disease[::2])


@pytest.fixture
def results_namespace():
    table, views = simulate_hospitals(), {"history": ["age", "weight"], "exercise": ["max_rate", "st_*"]}
    model = M2TVClassifier(views=views, task_column="hospital", random_state=0).fit(table, "disease")
    return {"table": table, "model": model}


@pytest.fixture
def item2_namespace():
    table = simulate_hospitals()
    rows, task = np.flatnonzero(table["disease"].notna()), table["hospital"]
    words = sparse.random_array((len(table), 60), density=0.1, format="csr", random_state=0)
    names = {"table": table, "new": table[:5], "rows": rows, "signs": np.where(table["disease"][rows] == "yes", 1, -1)}
    return names | {"words": words, "task": task, "y": table["disease"], "new_words": words[:5], "new_task": task[:5]}


@pytest.fixture
def how_to_namespace(monkeypatch):
    """Posts and their embeddings, a cluster inside this process, and a NUTS of a few draws."""
    import numpyro.infer

    distributed = pytest.importorskip("distributed")
    mcmc, short_run = numpyro.infer.MCMC, {"num_warmup": 2, "num_samples": 2, "progress_bar": False}
    monkeypatch.setattr(numpyro.infer, "MCMC", lambda kernel, **options: mcmc(kernel, **options | short_run))
    rng, row = np.random.default_rng(0), np.arange(60)
    topic, forum = row % 2, row // 30
    words = rng.integers(60, size=(60, 12)) + 50 * topic[:, None] + 10 * forum[:, None]
    bodies = [" ".join(f"word{number}" for number in post) for post in words]
    posts = pd.DataFrame({"forum": forum, "body": bodies, "topic": np.where(row % 30 < 8, topic, np.nan)})
    local = {"processes": False, "protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=1, **local) as cluster:
        yield {
            "posts": posts,
            "embeddings": rng.normal(topic[:, None], size=(60, 4)),
            "address": cluster.scheduler_address,
        }


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning", "ignore:New task")
@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[pytest.mark.unoptimized] * (page.name in UNOPTIMIZED_PAGES))
        for page in CODE_PAGES
    ],
)
def test_page_code_runs(page, request, tmp_path, monkeypatch):
    blocks = list_blocks(page)
    for name in {name for _, code in blocks for name in DATA_FILE.findall(code)}:
        source = request.getfixturevalue("data_directory") / name
        if not source.exists():
            pytest.skip(f"{name} is not in BAYES_M2TV_DATA")
        (tmp_path / name).write_bytes(source.read_bytes())
    if any("BAYES_M2TV_DATA" in code for _, code in blocks):
        monkeypatch.setenv("BAYES_M2TV_DATA", str(request.getfixturevalue("data_directory")))
    monkeypatch.chdir(tmp_path)
    draw_count = CHAIN_DRAWS.get(page.name, SHORT_CHAIN_DRAWS)
    monkeypatch.setattr(sampling, "FIRST_CHECK_DRAWS", M2TVClassifier().chains * draw_count)
    monkeypatch.setattr(sampling, "MAX_CHAIN_DRAWS", draw_count)
    if page.name not in CHAIN_DRAWS:
        monkeypatch.setattr(fitting, "_WARMUP_SWEEPS", SHORT_WARMUP_SWEEPS)
    namespace = request.getfixturevalue(NAMESPACE_FIXTURES[page.name]) if page.name in NAMESPACE_FIXTURES else {}
    for heading, code in blocks:
        with monkeypatch.context() as patch:
            if page.name == "how-to.md" and heading not in SAMPLED_RECIPES:
                patch.setattr(fitting, "fit_model", fit_with_prior_draws)
            exec(compile(code, page, "exec"), namespace)
    if page.name == "README.md":
        quoted = re.search(r"([\d.]+) points\s+\(90% interval ([\d.]+) to ([\d.]+)\)", read_prose(page)).groups()
        # The posterior standard deviation is about 0.7, so this is several Monte Carlo errors of a quantile.
        np.testing.assert_allclose(
            namespace["effect"].loc["bmi", ["mean", "lower", "upper"]].astype(float), np.array(quoted, float), atol=0.4
        )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_links_resolve(page):
    broken_links = []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", read_prose(page))):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in list_anchors(target)):
            broken_links.append(link)
    assert not broken_links


def test_reference_lists_every_public_name():
    methods = [
        name
        for estimator in (M2TVClassifier, M2TVRegressor)
        for name, member in inspect.getmembers(estimator)
        if name[0] != "_" and getattr(member, "fget", member).__module__.startswith("bayes_m2tv")
    ]
    names = [*M2TVClassifier().get_params(), *methods, *bayes_m2tv.__all__, *plots.__all__, *Truth._fields]
    text = read_prose(ROOT / "docs" / "api.md")
    assert not [name for name in names if not re.search(rf"`{name}[`(]", text)]
    assert not [family for family in LIKELIHOODS if f'`"{family}"`' not in text]


def test_reference_has_prior_defaults():
    text = read_prose(ROOT / "docs" / "api.md")
    assert not [field.name for field in fields(Prior) if f"| `{field.name}` | {field.default} |" not in text]
    for family, likelihood in LIKELIHOODS.items():
        amplitudes = ", ".join(f"{amplitude:g}" for amplitude in likelihood.default_amplitudes)
        assert re.search(rf'^\| `"{family}"` \|.*\| {amplitudes} \|$', text, re.MULTILINE), family
