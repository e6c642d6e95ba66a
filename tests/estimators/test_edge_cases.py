"""Awkward data under default options, apart from short chains.

`line` has y = 2a - b + noise of sd 0.5, in three alike sites. A right fit has an RMSE near 0.53 on new rows.
"""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import norm
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import get_scorer, log_loss

from bayes_m2tv import M2TVClassifier, M2TVRegressor
from tests.estimators.studies import IGNORE_CONVERGENCE_WARNINGS, SITES, compute_rms

pytestmark = pytest.mark.filterwarnings(IGNORE_CONVERGENCE_WARNINGS)
SHORT_CHAINS = {"chains": 2, "draws": 300, "n_jobs": 1, "random_state": 0}
FEATURES = ["a", "b", "c"]
MAX_RMSE = 0.65
NOMINAL_COVERAGE = pytest.approx(0.9, abs=0.05)


def build_line(row_count=200, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.standard_normal((row_count, 3)), columns=FEATURES)
    return table.assign(site=np.resize(SITES, row_count), y=2 * table.a - table.b + rng.normal(0, 0.5, row_count))


def build_new_rows():
    return build_line(3000, seed=1)


def fit_table(table, estimator=M2TVRegressor, sample_weight=None, **options):
    return estimator(**SHORT_CHAINS | {"task_column": "site"} | options).fit(table, "y", sample_weight=sample_weight)


@cache
def fit_line():
    return fit_table(build_line())


def compute_rmse(model, table):
    return compute_rms(model.predict(table) - table.y)


def compute_coverage(model, table):
    return table.y.between(*model.predict_interval(table).T).mean()


def assert_near_noise(model, table):
    assert compute_rmse(model, table) < MAX_RMSE
    assert compute_coverage(model, table) == NOMINAL_COVERAGE


@pytest.mark.slow
def test_line_is_predicted_to_its_noise():
    assert_near_noise(fit_line(), build_new_rows())


@pytest.mark.slow
def test_feature_missing_at_prediction_widens_intervals():
    assert compute_coverage(fit_line(), build_new_rows().assign(a=np.nan)) == NOMINAL_COVERAGE


@pytest.mark.slow
@pytest.mark.unoptimized
def test_feature_missing_in_fitting_is_covered_where_known_and_where_missing():
    table, new = build_line(), build_new_rows()
    model = fit_table(table.assign(a=table.a.mask(table.index % 20 < 3)))
    assert_near_noise(model, new)
    assert compute_coverage(model, new.assign(a=np.nan)) == NOMINAL_COVERAGE


@pytest.mark.slow
def test_missingness_informs():
    def hide_c(table):
        is_missing = table.index % 10 < 3
        return table.assign(c=table.c.mask(is_missing), y=table.y + 4 * is_missing)

    assert_near_noise(fit_table(hide_c(build_line())), hide_c(build_new_rows()))


@pytest.mark.slow
def test_difference_of_two_dates_is_learned():
    def convert_to_stays(table):
        rng = np.random.default_rng(len(table))
        start, length = rng.integers(3650, size=len(table)), rng.integers(1, 15, len(table))
        a, b = (pd.to_datetime(days, unit="D", origin="2010-01-01") for days in (start, start + length))
        return table.assign(a=a, b=b, y=length / 2 + rng.normal(0, 0.5, len(table)))

    assert compute_rmse(fit_table(convert_to_stays(build_line())), convert_to_stays(build_new_rows())) < MAX_RMSE


@pytest.mark.slow
@pytest.mark.parametrize(("value", "row"), [(99999, 17), (9999, 200)], ids=["labelled", "unlabelled"])
def test_out_of_bounds_cell_is_named_and_harmless(value, row):
    table = pd.concat([build_line(), build_line(1, seed=2).assign(y=np.nan)], ignore_index=True)
    table.loc[row, "a"] = value
    with pytest.warns(UserWarning, match=f"{value} in column 'a'.* row {row}"):
        model = fit_table(table)
    assert_near_noise(model, build_new_rows())


@pytest.mark.slow
def test_one_chain_predicts_and_claims_no_convergence():
    with pytest.warns(ConvergenceWarning, match="chains=2 or more"):
        model = fit_table(build_line(), chains=1, draws=None)
    assert not model.converged_
    assert "can be trusted" not in model.summary()
    assert_near_noise(model, build_new_rows())


@pytest.mark.slow
def test_sample_weight_is_precision():
    table = build_line()
    is_noisy = table.index % 2 == 0
    table["y"] += is_noisy * np.random.default_rng(2).normal(0, np.sqrt(10**2 - 0.5**2), len(table))
    assert_near_noise(fit_table(table, sample_weight=np.where(is_noisy, (0.5 / 10) ** 2, 1)), build_new_rows())


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:New task")
def test_new_task_follows_its_row_of_task_graph():
    table, new, names = build_line(), build_new_rows(), [*SITES, "by east", "by west"]
    graph = pd.DataFrame(0.0, names, names)
    for edge in (["east", "north"], ["east", "by east"], ["west", "by west"]):
        graph.loc[edge, edge] = 1 - np.eye(2)
    model = fit_table(table.assign(y=table.y.where(table.site != "west", -table.y)), task_graph=graph)
    east_slope, west_slope = (np.polyfit(new.y, model.predict(new.assign(site=name)), 1)[0] for name in names[3:])
    assert east_slope > 0.4
    assert west_slope < -0.4


@cache
def fit_with_outliers(value):
    table, rows = build_line(), {-999: [5, 60, 130], 99: [42]}[value]
    table.loc[rows, "y"] = value
    with pytest.warns(UserWarning, match=f"row positions {', '.join(map(str, rows))} lie far"):
        return fit_table(table)


@pytest.mark.slow
@pytest.mark.parametrize("value", [-999, 99])
@pytest.mark.unoptimized
def test_outlying_outcomes_are_named_and_leave_the_error(value):
    assert compute_rmse(fit_with_outliers(value), build_new_rows()) < MAX_RMSE


@pytest.mark.slow
@pytest.mark.parametrize("value", [-999, 99])
@pytest.mark.unoptimized
def test_outlying_outcomes_leave_the_coverage(value):
    assert compute_coverage(fit_with_outliers(value), build_new_rows()) == NOMINAL_COVERAGE


@pytest.mark.slow
def test_five_separated_classes_are_no_worse_than_logistic_regression():
    def convert_to_classes(table):
        codes = table.index % 5
        return pd.DataFrame({"a": table.a + 4 * codes, "b": table.b, "c": table.c, "y": np.array(list("vwxyz"))[codes]})

    table, new = convert_to_classes(build_line()), convert_to_classes(build_new_rows())
    baseline = LogisticRegression(max_iter=1000).fit(table[FEATURES], table.y).predict_proba(new[FEATURES])
    model = fit_table(table, M2TVClassifier, task_column=None)
    assert log_loss(new.y, model.predict_proba(new)) <= log_loss(new.y, baseline)


@pytest.mark.slow
@pytest.mark.unoptimized
def test_ordered_categorical_gets_one_ordinal_fit_that_scorers_read():
    cutpoints = [-np.inf, -2, 0, 1.5, np.inf]

    def convert_to_grades(table):
        return table.assign(y=pd.cut(table.y, cutpoints, labels=["poor", "fair", "good", "best"]))

    model, new = fit_table(convert_to_grades(build_line()), M2TVClassifier), convert_to_grades(build_new_rows())
    assert (model.family_, model.fit_.model.likelihood.output_count) == ("ordinal", 1)
    true_probabilities = np.diff(norm.cdf(cutpoints, (2 * new.a - new.b).to_numpy()[:, None], 0.5))
    true_loss = log_loss(new.y.cat.codes, true_probabilities)
    assert -get_scorer("neg_log_loss")(model, new.drop(columns="y"), new.y) < 1.15 * true_loss


@pytest.mark.slow
@pytest.mark.unoptimized
def test_three_labels_do_not_fix_an_outcomes_mean_and_scale():
    new, errors, coverages = build_new_rows(), [], []
    for seed in range(2, 8):
        table = build_line(seed=seed)
        z = 2 * table.a - table.b + np.random.default_rng(100 + seed).normal(0, 0.5, len(table))
        model = M2TVRegressor(**SHORT_CHAINS).fit(
            table[FEATURES], pd.DataFrame({"y": table.y, "z": z.where(z.index < 3)})
        )
        predictions = model.predict_table(new[FEATURES])
        errors.append(compute_rms(predictions["z mean"] - new.y))
        coverages.append(new.y.between(predictions["z lower"], predictions["z upper"]).mean())
    assert min(coverages) > 0.7, (coverages, errors)
    assert np.median(errors) < MAX_RMSE, (coverages, errors)


def build_readings(person_count, reading_count, seed):
    """Each person has an effect of sd 1, and readings with noise of sd 0.1."""
    people, rng = build_line(person_count, seed), np.random.default_rng(100 + seed)
    people = people.assign(y=2 * people.a - people.b + rng.standard_normal(person_count))
    readings = people.assign(person=[f"{seed}-{index}" for index in people.index]).loc[
        people.index.repeat(reading_count)
    ]
    return readings.assign(y=readings.y + rng.normal(0, 0.1, len(readings))).reset_index(drop=True)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"subject_column": "person"}, {"group_columns": ["person"]}], ids=str)
def test_repeated_readings_cover_new_people_and_narrow_for_known_ones(options):
    coverages = []
    for seed in range(4):
        readings = build_readings(30, 9, seed)
        is_held_out = readings.index % 9 == 8
        model = fit_table(readings[~is_held_out], **options)
        assert compute_rmse(model, readings[is_held_out]) < 0.16
        coverages.append(compute_coverage(model, build_readings(500, 1, 9)))
    assert np.mean(coverages) == NOMINAL_COVERAGE


@pytest.mark.slow
@pytest.mark.unoptimized
def test_model_without_features_estimates_task_means():
    def convert_to_means(table):
        return table[["site"]].assign(y=table.site.map({"east": -1, "north": 0, "west": 3}) + table.c / 2)

    assert_near_noise(fit_table(convert_to_means(build_line())), convert_to_means(build_new_rows()))


@pytest.mark.usefixtures("fake_engine")
def test_pasted_rows_count_once():
    table, new = build_line(24), build_new_rows()
    with pytest.warns(UserWarning, match="24 labelled rows are exact copies"):
        pasted = fit_table(pd.concat([table, table], ignore_index=True))
    np.testing.assert_array_equal(pasted.fit_.labelled_rows, np.arange(24))
    np.testing.assert_allclose(pasted.predict_interval(new), fit_table(table).predict_interval(new), atol=0.15)


@pytest.mark.usefixtures("fake_engine")
def test_rows_that_repeat_by_nature_all_count():
    survey = build_line()
    survey[[*FEATURES, "y"]] = np.sign(survey[[*FEATURES, "y"]])
    assert len(fit_table(survey).fit_.labelled_rows) == len(survey)


@pytest.mark.usefixtures("fake_engine")
@pytest.mark.parametrize(
    ("transform", "options", "bounds"),
    [
        pytest.param(np.exp, {}, (0, np.inf), id="amounts"),
        pytest.param(lambda y: np.random.default_rng(0).poisson(np.exp(y / 2)), {}, (0, np.inf), id="counts"),
        pytest.param(lambda y: 100 * np.exp(y / 2), {"family": "survival"}, (0, np.inf), id="days"),
        pytest.param(lambda y: y.clip(lower=0), {}, (0, np.inf), id="zero floor"),
        pytest.param(expit, {}, (0, 1), id="proportions"),
        pytest.param(lambda y: (50 + 20 * y).clip(0, 100), {}, (0, 100), id="percentages"),
    ],
)
def test_draws_and_limits_stay_in_outcome_range(transform, options, bounds):
    table, new = build_line(), build_line(seed=1)
    model, new = fit_table(table.assign(y=transform(table.y)), **options), new.assign(a=2 * new.a)
    for values in (model.predict_table(new, 0.99), model.predict_draws(new), model.predict_draws(new, of="mean")):
        assert bounds[0] <= np.min(values) < np.max(values) <= bounds[1]


@cache
def fit_planted_views():
    """Two views share each task's slopes, and the third has its own."""
    rng, task = np.random.default_rng(0), np.repeat(np.arange(40), 150)
    views = {name: rng.standard_normal((len(task), 3)) for name in ("first", "second", "third")}
    shared, own = rng.standard_normal((2, 40, 3))[:, task]
    y = ((views["first"] + views["second"]) * shared + views["third"] * own).sum(1) + rng.standard_normal(len(task))
    return M2TVRegressor(**SHORT_CHAINS | {"chains": 4, "draws": 400}).fit(views, y, task=task)


@pytest.mark.slow
@pytest.mark.unoptimized
def test_planted_view_dependence_is_recovered():
    dependent, *independent = fit_planted_views().get_view_dependence()["spike_probability"]
    assert dependent < 0.1
    assert np.mean(independent) > 0.7


@pytest.mark.slow
@pytest.mark.unoptimized
def test_chains_agree_on_planted_view_dependence():
    model = fit_planted_views()
    draws, pairs = model.fit_.posterior.draws, model.fit_.model.structure.views.pairs
    by_chain = np.take_along_axis(draws["is_spiked"], draws["allocation"], 2).mean(1)[:, pairs[:, 0] != pairs[:, 1]]
    assert np.ptp(by_chain, 0).max() < 0.3, by_chain
