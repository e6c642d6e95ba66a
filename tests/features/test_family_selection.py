import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, inv_boxcox

from bayes_m2tv.features.family_selection import FAMILIES, select_family
from bayes_m2tv.model.likelihoods.count import Count
from bayes_m2tv.model.likelihoods.likelihood import Outcomes

SEEDS = range(10)
FIRST_ROW = 1000


def simulate_line(seed=0, row_count=200):
    """The columns, η = 2a - b, and y = η + noise of sd 0.5."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((row_count, 3))
    eta = x @ [2, -1, 0]
    return x, eta, eta + 0.5 * rng.standard_normal(row_count)


def run_selection(x, y, requested="auto", task=None, **options):
    task = np.arange(len(y)) % 3 if task is None else task
    defaults = {"exposure": None, "event": None, "weight": None, "scale_by_task": False, "task_count": task.max() + 1}
    rows = FIRST_ROW + np.arange(len(y))
    return select_family(requested, y.astype(float), task, x, row_indices=rows, **defaults | options)


def assert_count_rate(choice, y, exposure):
    """Counts are not standardised: the likelihood holds their rate, with a pseudo-count of 0.5."""
    assert (choice.centre.tolist(), choice.scale.tolist()) == ([0] * 3, [1] * 3)
    outcomes = Outcomes(y, np.arange(len(y)) % 3, np.ones(len(y)), exposure, np.ones(len(y)))
    np.testing.assert_allclose(Count.from_outcomes(outcomes, choice, 0).rate, (y.sum() + 0.5) / exposure.sum())


@pytest.mark.parametrize("row_count", [5, 24, 200])
@pytest.mark.parametrize("offset", [0, 12])
def test_line_is_gaussian(row_count, offset):
    for seed in range(30):
        x, _, y = simulate_line(seed, row_count)
        choice = run_selection(x, y + offset)
        assert (choice.family, choice.power, choice.shift, choice.is_censored_at_bounds) == ("gaussian", 1, 0, False)
        assert choice.lower <= 0
        assert choice.upper == np.inf
        assert not len(choice.outlier_rows)
        np.testing.assert_allclose([choice.centre, choice.scale], np.tile([[y.mean() + offset], [y.std()]], 3))


@pytest.mark.parametrize("row_count", [40, 200, 9000])
@pytest.mark.parametrize(("offset", "outliers"), [(0, [-999] * 3), (0, [99]), (12, [-999] * 3), (12, [999])])
def test_gross_outliers_select_student_and_are_named(row_count, offset, outliers):
    for seed in range(10 if row_count < 1000 else 2):
        x, _, y = simulate_line(seed, row_count)
        y += offset
        expected_scale, rows = y.std(), 7 * np.arange(len(outliers)) + 3
        y[rows] = outliers
        choice = run_selection(x, y)
        assert (choice.family, choice.outlier_rows.tolist()) == ("student", (FIRST_ROW + rows).tolist())
        np.testing.assert_allclose(choice.scale, expected_scale, rtol=0.15)


def test_heavy_tails_select_student_except_for_several_outcomes():
    x, eta, _ = simulate_line(row_count=600)
    noise = np.random.default_rng(1).standard_t(1.5, 600).clip(-8, 8)
    assert run_selection(x, eta + noise).family == "student"
    assert run_selection(x, eta + noise, scale_by_task=True).family == "gaussian"


def test_rare_strong_effect_and_unequal_task_noise_are_not_outliers():
    x, eta, y = simulate_line(row_count=300)
    assert run_selection(x, eta + (y - eta) * np.resize([0.3, 1, 5], 300)).family == "gaussian"
    is_rare = np.arange(300) < 9
    choice = run_selection(np.column_stack([x, is_rare / is_rare.std()]), y + 100 * is_rare)
    assert (choice.family, len(choice.outlier_rows)) == ("gaussian", 0)


@pytest.mark.parametrize("power", [0.0, 0.5])
def test_skewed_amounts_select_positive_with_true_power(power):
    for seed in SEEDS:
        x, _, y = simulate_line(seed)
        z = 3 + y / 2
        choice = run_selection(x, inv_boxcox(z, power))
        assert (choice.family, choice.shift, choice.lower, len(choice.outlier_rows)) == ("positive", 0, 0, 0)
        assert choice.power == pytest.approx(power, abs=0.11)


def test_whole_dollar_prices_are_positive():
    x, _, y = simulate_line()
    assert run_selection(x, np.exp(10 + y / 4).round()).family == "positive"
    choice = run_selection(x, np.exp(6 + y / 2).round() * (y > -1))
    assert (choice.family, choice.lower, choice.is_censored_at_bounds) == ("positive", 0, True)
    assert choice.shift > 0


@pytest.mark.parametrize("log_mean", [-1, 1, 2])
@pytest.mark.parametrize("shape", [1, 1000])
def test_counts_select_count(log_mean, shape):
    for seed in SEEDS:
        (x, eta, _), rng = simulate_line(seed), np.random.default_rng(seed + 100)
        y = rng.poisson(np.exp(log_mean + eta / 3) * rng.gamma(shape, 1 / shape, 200))
        choice = run_selection(x, y)
        assert (choice.family, choice.lower, choice.upper, choice.is_censored_at_bounds) == ("count", 0, np.inf, False)
        assert_count_rate(choice, y, np.ones(200))


@pytest.mark.parametrize(
    ("transform", "expected"),
    [
        (lambda y: expit(y / 2), (0, 1, False)),
        (lambda y: expit(y / 2 - 1.5), (0, 1, False)),
        (lambda y: 100 * expit(y / 2), (0, 100, False)),
        (lambda y: (3 + y / 2).round().clip(1, 5), (1, 5, False)),
        (lambda y: (5 + 2 * y).round().clip(0, 10), (0, 10, True)),
        (lambda y: y.clip(0), (0, np.inf, True)),
        (lambda y: y.clip(max=2.5), (-np.inf, 2.5, True)),
        (lambda y: 1000 + y, (-np.inf, np.inf, False)),
    ],
)
def test_bounds_follow_outcome_range(transform, expected):
    x, _, y = simulate_line()
    choice = run_selection(x, transform(y))
    assert (choice.lower, choice.upper, choice.is_censored_at_bounds) == expected
    assert choice.family in (("gaussian",) if choice.is_censored_at_bounds else ("gaussian", "positive"))


def test_few_positive_labels_give_no_bounds():
    x, _, y = simulate_line(row_count=6)
    choice = run_selection(x, np.abs(y))
    assert (choice.lower, choice.upper) == (-np.inf, np.inf)


def test_outcome_with_three_labels_has_shrunk_centre_and_scale():
    for seed in range(30):
        x, _, y = simulate_line(seed, 203)
        choice = run_selection(x, y, task=np.repeat([0, 1], [200, 3]), scale_by_task=True)
        assert choice.family == "gaussian"
        assert (choice.centre[0], choice.scale[0]) == pytest.approx((y[:200].mean(), y[:200].std()))
        assert abs(choice.centre[1] - choice.centre[0]) < 0.25 * choice.scale[0]
        assert 0.8 < choice.scale[1] / choice.scale[0] < 1.25


@pytest.mark.parametrize(("offset", "unit"), [(5000, 1000), (0, 1000), (0, 0.001)])
def test_outcome_in_other_units_keeps_own_centre_and_scale(offset, unit):
    x, _, y = simulate_line(row_count=203)
    y[200:] = offset + unit * y[200:]
    choice = run_selection(x, y, task=np.repeat([0, 2], [200, 3]), scale_by_task=True)
    assert choice.family == "gaussian"
    assert (choice.centre[2], choice.scale[2]) == pytest.approx((y[200:].mean(), y[200:].std()))


def test_exposure_selects_count_and_event_selects_survival():
    x, _, y = simulate_line()
    counts, times = np.abs(y).round(), np.exp(y)
    choice = run_selection(x, counts, exposure=np.full(200, 2.0))
    assert choice.family == "count"
    assert_count_rate(choice, counts, np.full(200, 2.0))
    choice = run_selection(x, times, event=(y > 0).astype(float))
    assert (choice.family, choice.power, choice.shift, choice.lower) == ("survival", 0, 0, 0)
    np.testing.assert_allclose(choice.scale, y.std())


@pytest.mark.parametrize("requested", ["auto", *FAMILIES])
@pytest.mark.parametrize("values", [[3], [0, 0, 0], [2] * 30, [0] * 29 + [1], [0, 1] * 15, list(range(30))])
@pytest.mark.parametrize("column_count", [0, 50])
@pytest.mark.parametrize("scale_by_task", [False, True])
@pytest.mark.filterwarnings("error")
def test_degenerate_labels_give_finite_scales(requested, values, column_count, scale_by_task):
    x = np.random.default_rng(0).standard_normal((len(values), column_count))
    choice = run_selection(x, np.array(values), requested, scale_by_task=scale_by_task)
    assert requested in ("auto", choice.family)
    assert np.isfinite([choice.centre, np.log(choice.scale)]).all()
    assert choice.lower <= min(values) <= max(values) <= choice.upper


@pytest.mark.parametrize(
    ("requested", "value", "options", "message"),
    [
        ("count", -1, {}, "row 1004 has -1"),
        ("count", 2.5, {}, "row 1004 has 2.5"),
        ("positive", -3, {}, "row 1004 has -3"),
        ("auto", -2, {"event": np.ones(20)}, "family='survival'.* row 1004 has -2"),
        ("auto", 0.5, {"exposure": np.ones(20)}, "family='count'.* row 1004 has 0.5"),
        ("auto", 1, {"exposure": np.arange(20.0)}, "exposure_column.* row 1000 has 0"),
        ("auto", 1, {"event": np.arange(20.0)}, "event_column.* row 1002 has 2"),
        ("gaussian", 1, {"exposure": np.ones(20)}, "exposure_column requires family='count'"),
        ("count", 1, {"event": np.ones(20)}, "event_column requires family='survival'"),
        ("auto", 1, {"exposure": np.ones(20), "event": np.ones(20)}, "only one"),
        ("ordinal", 1, {}, "got family='ordinal'"),
    ],
)
def test_invalid_input_raises(requested, value, options, message):
    y = np.ones(20)
    y[4] = value
    with pytest.raises(ValueError, match=message):
        run_selection(np.zeros((20, 1)), y, requested, **options)


@pytest.mark.parametrize(
    ("name", "task_column", "outcome", "row_count", "expected"),
    [
        ("ames", "neighborhood", "sale_price", 300, {"positive"}),
        ("radon", "county", "radon", 2000, {"positive"}),
        ("doctor_visits", "region", "visits", 2000, {"count"}),
        ("motorcycle_claims", "zone", "claims", 30000, {"count"}),
        ("star", "school", "math", 2000, {"gaussian"}),
        ("school", "school", "score", 2000, {"gaussian", "positive"}),
        ("computers", "buyer", "rating", 2000, {"gaussian"}),
    ],
)
def test_real_outcomes_select_expected_family(data_directory, name, task_column, outcome, row_count, expected):
    table = pd.read_csv(data_directory / f"{name}.csv.gz").dropna(subset=outcome)
    for seed in range(3):
        sample = table.sample(row_count, random_state=seed)
        x = pd.get_dummies(sample.drop(columns=[task_column, outcome])).astype(float)
        x = ((x - x.mean()) / x.std()).fillna(0).to_numpy()[:, :300]
        assert run_selection(x, sample[outcome].to_numpy(), task=sample[task_column].factorize()[0]).family in expected
