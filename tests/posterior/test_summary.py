import copy
import re
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import ks_2samp
from sklearn.exceptions import ConvergenceWarning, NotFittedError

from bayes_m2tv import M2TVRegressor, load
from bayes_m2tv.posterior.formatting import format_interval
from bayes_m2tv.posterior.summary import FEW_DRAWS
from bayes_m2tv.posterior.summary.estimates import NO_SIGNAL
from bayes_m2tv.posterior.summary.priors import compute_kolmogorov_distance
from tests.estimators import studies
from tests.posterior import simulated

TABLES = ["task_correlation", "view_consistency", "view_importance", "coefficients", "describe_features", "diagnostics"]
TABLES += ["get_task_adjacency", "get_task_kernel", "get_view_dependence", "get_view_clusters"]
FORMAT_1_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "format_1"


def read_sections(model):
    """From the first word of each title to the whole section."""
    return {re.match(r"\w+", section)[0]: section for section in model.summary().split("\n\n")}


def test_summary_follows_the_reading_order_and_states_the_findings():
    model = simulated.fit_table()
    sections = read_sections(model)
    expected = {
        "Model": f"550 labels and 20 features in 4 views (main, echo, mirror, junk).\n"
        f"  Family: gaussian. {model.fit_.family_reason}",
        "Convergence": "Gibbs sampling: 2 chains of 200 draws",
        "Fit": "check_fit()",
        "Held": "Linear model, with separate slopes for each site: log score",
        "Overall": "echo0 (per unit): +",
        "By": f"north: {format_interval(*model.estimate_means(by='site').loc['north'])}",
        "Correlation": "Opposed to most others: contrary.\n  Unrelated to most others: apart.",
        "Views": "junk: little use",
        "Pairs": "main and mirror: opposed",
        "Dependence": "The data cannot tell",
        "Prior": "for 6 of 6 pairs of views",
    }
    assert list(sections) == list(expected)
    for title, phrase in expected.items():
        assert phrase in sections[title]
    assert "junk" not in sections["Overall"]


def test_held_out_scores_rank_separate_slopes_above_pooled_ones_for_opposed_tasks():
    model = simulated.fit_table()
    lines = read_sections(model)["Held"].splitlines()[1:]
    _, pooled, per_task, average = (float(line.split("typical error ")[1]) for line in lines)
    assert per_task < pooled / 2
    assert average == pytest.approx(model.check_fit().loc["overall", "baseline_rmse"], abs=0.05)


def test_summary_uses_the_users_names_and_readable_numbers():
    text = simulated.fit_sales().summary()
    for phrase in ["of price", "By neighborhood", "for each agent (12 in all)", "curves and interactions"]:
        assert phrase in text
    assert re.search(r"A: \d{3},\d00 \(", text)
    assert not re.search(r"\btask|\de[+-]\d", text)


def test_summary_takes_every_name_from_the_schema():
    model = copy.copy(simulated.fit_table())
    model.schema_ = replace(model.schema_, task_names=tuple(f"[hidden {index}]" for index in range(5)))
    assert not re.search("|".join(rf"\b{name}\b" for name in simulated.TASKS), model.summary())


def test_noise_gets_no_findings():
    for model in (simulated.fit_noise(), simulated.fit_documents(is_shuffled=True)):
        sections = read_sections(model)
        assert sections["Overall"].endswith(NO_SIGNAL)
        assert not {"Correlation", "Views", "Pairs"} & set(sections)


def test_misfit_is_reported_apart_from_convergence():
    X, y = simulated.build_sales()
    estimator = M2TVRegressor(family="gaussian", smooth=False, task_column="neighborhood")
    sections = read_sections(simulated.fit_ridge(estimator, X.drop(columns="junk"), y**2, noise=0.8))
    assert "The errors are skewed" in sections["Fit"]
    assert "skewed" not in sections["Convergence"]


def test_clearest_words_are_the_topics_and_words_are_summed_with_clusters():
    model = simulated.fit_documents()
    sections, shares = read_sections(model), model.view_importance().loc[["body", "(word clusters)"], "mean"]
    words = re.findall(r"x(\d+) \(from absent to present\)", sections["Overall"])
    assert len(words) == 8
    assert max(map(int, words)) < 40
    assert f"Words and their clusters together: {shares.sum():.0%} (" in sections["Views"]


def test_parameters_are_compared_with_their_prior():
    model = simulated.fit_table()
    draws = model.fit_.posterior.draws
    # Only the pair (main, echo) has the atom that is not spiked.
    allocation = np.broadcast_to(1 * (np.arange(10) != 1), draws["allocation"].shape)
    is_spiked = np.broadcast_to(np.arange(draws["is_spiked"].shape[-1]) > 0, draws["is_spiked"].shape)
    sections = read_sections(
        simulated.replace_draws(model, sigma2=draws["sigma2"] / 100, allocation=allocation, is_spiked=is_spiked)
    )
    assert "main and echo: probably dependent" in sections["Dependence"]
    assert sections["Dependence"].count("probably independent") == 5
    verdicts = re.findall(r"\): (moved|the data have hardly moved)", sections["Prior"])
    assert verdicts == ["moved", "the data have hardly moved", "the data have hardly moved"]


@pytest.mark.parametrize("name", ["get_view_dependence", "get_view_clusters"])
def test_matrix_dp_tables_warn_only_if_chains_disagree_on_the_spike_flags(name):
    model = simulated.fit_table()
    with warnings.catch_warnings(action="error", category=ConvergenceWarning):
        getattr(model, name)()
    is_spiked = np.zeros_like(model.fit_.posterior.draws["is_spiked"])
    is_spiked[0] = True
    with pytest.warns(ConvergenceWarning, match="spike flags have too few effective draws"):
        getattr(simulated.replace_draws(model, is_spiked=is_spiked), name)()


def test_kolmogorov_distance_equals_scipy():
    first, second = np.random.default_rng(0).poisson([[3], [4]], (2, 50))
    assert compute_kolmogorov_distance(first, second[:30]) == pytest.approx(ks_2samp(first, second[:30]).statistic)


@pytest.mark.parametrize("draw_count", [3, 20])
def test_every_finding_from_few_draws_is_flagged(draw_count):
    model = simulated.fit_table()
    sections = read_sections(
        simulated.replace_draws(model, **model.fit_.posterior.select_draws(slice(draw_count)).draws)
    )
    assert "Not converged" in sections["Convergence"]
    for title in ("Overall", "By", "Correlation", "Views", "Pairs"):
        assert sections[title].splitlines()[0].endswith(FEW_DRAWS)
    assert "too few effective draws to report" in sections["Prior"]


def test_each_class_and_outcome_has_lines():
    for model, names in ((simulated.fit_species(), "long small wide"), (simulated.fit_panel(), "low middle high")):
        assert set(re.findall(r"(\w+) \| ", read_sections(model)["Overall"])) == set(names.split())


def test_many_tasks_make_a_short_summary():
    rng, task = np.random.default_rng(0), np.repeat(np.arange(210), 10)
    X = rng.standard_normal((len(task), 3))
    y = X @ [2.0, -1, 1] * np.where(task == 17, -1, 1) + 0.3 * rng.standard_normal(len(task))
    model = simulated.fit_ridge(M2TVRegressor(family="gaussian", smooth=False), X, y, task, shape=(2, 50))
    text = model.summary()
    assert "Opposed to most others: 17." in text
    assert "... 202 more ..." in text
    assert "These cover 2,048 labels." in text
    assert "Linear model" not in text
    assert len(text.splitlines()) < 50
    assert len(model.diagnostics()) < 1300
    verdicts = model.task_correlation()["verdict"]
    assert (len(verdicts), (verdicts == "opposed").sum()) == (210 * 209 // 2, 209)


@pytest.mark.slow
def test_variational_summary_gives_the_reason_for_the_engine():
    model = studies.get_cached_fit("regression", "variational")
    assert np.isfinite(model.diagnostics().to_numpy(float)).all()
    assert all(phrase in model.summary() for phrase in ["ELBO", "Pareto k", "variational inference, as asked"])
    assert "too slow" in copy.copy(model).set_params(inference="auto").summary()


@pytest.mark.parametrize("name", ["three_classes", "wide_regression", "kronecker_outcomes", "text"])
def test_format_1_model_has_a_summary_without_view_dependence(name):
    sections = read_sections(load(FORMAT_1_DIRECTORY / f"{name}.m2tv"))
    assert list(sections)[:5] == ["Model", "Convergence", "Fit", "Held", "Overall"]
    assert "Dependence" not in sections


def test_loaded_model_gives_the_same_tables(tmp_path):
    model = simulated.fit_sales()
    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert loaded.summary() == model.summary()
    for name in TABLES:
        pd.testing.assert_frame_equal(getattr(loaded, name)(), getattr(model, name)())


@pytest.mark.parametrize("name", [*TABLES, "summary"])
def test_model_must_be_fitted(name):
    with pytest.raises(NotFittedError):
        getattr(M2TVRegressor(), name)()
