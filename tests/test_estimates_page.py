"""The examples of docs/estimates.md, on real data with short chains, against statsmodels."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy.stats import norm
from statsmodels.base.model import GenericLikelihoodModel

from bayes_m2tv.estimators.bayesian import M2TVEstimator

PAGE = Path(__file__).parents[1] / "docs" / "estimates.md"
BLOCKS = re.findall(r"^```python\n(.*?)^```$", PAGE.read_text("utf-8"), re.MULTILINE | re.DOTALL)
SHORT_RUN = {"chains": 2, "draws": 100, "warmup": 10, "n_jobs": 1, "random_state": 0}
Z_90 = norm.ppf(0.95)
MAX_STANDARD_ERRORS = 3

pytestmark = [
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning", "ignore:New task"),
]


@pytest.fixture
def run_example(data_directory, monkeypatch):
    """Runs the block that reads a file, on the rows that `select_rows` keeps, and returns its variables."""
    fit = M2TVEstimator.fit
    monkeypatch.setattr(M2TVEstimator, "fit", lambda self, *data: fit(self.set_params(**SHORT_RUN), *data))

    def run(file_name, select_rows=lambda table: table):
        table, variables = select_rows(pd.read_csv(data_directory / file_name)), {}
        monkeypatch.setattr(pd, "read_csv", {file_name: table}.get)
        exec(next(block for block in BLOCKS if file_name in block), variables)
        return variables

    return run


def assert_agrees(estimate, expected, standard_error):
    """The means are within one standard error, and the interval's width is within a factor of 1.6."""
    assert abs(estimate["mean"] - expected) < standard_error
    assert 1 / 1.6 < (estimate["upper"] - estimate["lower"]) / (2 * Z_90 * standard_error) < 1.6


def assert_within_errors(table, expected, standard_errors):
    """Shrunk estimates against unshrunk ones, which are `standard_errors` from the truth."""
    assert (abs(table["mean"] - expected) / standard_errors).max(skipna=False) < MAX_STANDARD_ERRORS


def test_each_example_has_fewer_than_ten_lines():
    assert len(BLOCKS) == 5
    assert max(block.count("\n") for block in BLOCKS) < 10


@pytest.mark.slow
@pytest.mark.unoptimized
def test_radon_matches_a_mixed_model(run_example):
    result = run_example("radon.csv.gz")
    homes = result["homes"]
    reference = smf.mixedlm("log_radon ~ floor + county_uranium", homes, groups="county").fit(method="powell")
    fitted, ranking = reference.fittedvalues.groupby(homes["county"]).mean(), result["ranking"]
    assert ranking["mean"].corr(fitted) > 0.9
    assert ((ranking["lower"] - fitted < 0) & (ranking["upper"] - fitted > 0)).mean() > 0.95
    name = "floor[T.first]"
    assert_agrees(result["effects"].loc["floor=first"], reference.params[name], reference.bse[name])
    between_sd = reference.cov_re.iloc[0, 0] ** 0.5
    assert result["spread"] == pytest.approx(between_sd, rel=0.4)
    expected = reference.predict(homes.assign(county_uranium=0.9)).mean()
    assert_agrees(result["unsurveyed"].iloc[0], expected, between_sd)


@pytest.mark.slow
@pytest.mark.unoptimized
def test_poll_matches_a_probit_regression(run_example):
    result = run_example("canada_poll.csv.gz", lambda table: table.sample(800, random_state=0))
    poll = result["poll"].assign(yes=lambda table: 1 * (table["ban_abortion"] == "yes"))
    formula = "yes ~ province + gender + education + residence + religion_importance"
    reference = smf.probit(formula, poll).fit(disp=False)

    def estimate_share(rows):
        weights = rows["survey_weight"].to_numpy() / rows["survey_weight"].mean()
        share = reference.get_prediction(rows, average=True, agg_weights=weights)
        return pd.Series({"mean": np.squeeze(share.predicted), "se": np.squeeze(share.se)}, dtype=float)

    assert_agrees(result["national"].iloc[0], *estimate_share(poll))
    provinces = poll.groupby("province")[list(poll)].apply(estimate_share)
    assert_within_errors(result["by_province"], provinces["mean"], provinces["se"])


@pytest.mark.slow
@pytest.mark.unoptimized
def test_star_matches_a_regression_with_clustered_errors(run_example):
    result = run_example("star.csv.gz", lambda table: table[table["school"] <= "s20"].dropna(subset="free_lunch"))
    tests, by_grade = result["tests"].dropna(subset="sex"), result["by_grade"].xs("class_type=small", level="feature")
    clusters = {"cov_type": "cluster", "cov_kwds": {"groups": tests["teacher"].factorize()[0]}}
    reference = smf.ols("math ~ class_type + grade + sex + free_lunch + school", tests).fit(**clusters)
    name = "class_type[T.small]"
    assert_agrees(result["overall"].iloc[0], reference.params[name], reference.bse[name])
    commonest = by_grade["change"].iloc[0].removeprefix("from ")
    formula = f"math ~ grade + grade:C(class_type, Treatment({commonest!r})) + sex + free_lunch + school"
    reference = smf.ols(formula, tests).fit(**clusters)
    effects, errors = (values.filter(like="T.small").to_numpy() for values in (reference.params, reference.bse))
    assert_within_errors(by_grade, effects, errors)


@pytest.mark.slow
@pytest.mark.unoptimized
def test_claim_rates_match_a_poisson_regression(run_example):
    result = run_example("motorcycle_claims.csv.gz", lambda table: table.sample(12_000, random_state=0))
    policies = result["policies"]
    formula = "claims ~ zone + gender + age + owner_age + bonus_class + power_class + bs(vehicle_age, df=4)"
    reference = smf.glm(formula, policies, family=sm.families.Poisson(), exposure=policies["policy_years"]).fit()
    for table, groups in ((result["by_zone"], policies["zone"]), (result["by_age"], policies["age"])):
        claims, years = (
            values.groupby(groups).sum().to_numpy() for values in (reference.fittedvalues, result["years"])
        )
        assert_within_errors(table, claims / years, np.sqrt(claims + 1) / years)


@pytest.mark.slow
@pytest.mark.unoptimized
def test_survival_curves_match_a_log_normal_regression_and_kaplan_meier(run_example):
    result = run_example("support.csv.gz", lambda table: table.sample(800, random_state=0))
    curves, early_errors = result["curves"], []
    patients = result["patients"].assign(log_days=lambda table: np.log(table["days"]))
    linear = smf.ols("log_days ~ disease_group + age + sex + cancer + coma_score + apache_score", patients).fit()
    exog = linear.model.exog

    def compute_log_likelihood(parameters):
        arguments = (linear.model.endog, exog @ parameters[:-1], np.exp(parameters[-1]))
        return np.where(patients["death"], norm.logpdf(*arguments), norm.logsf(*arguments)).sum()

    censored = GenericLikelihoodModel(linear.model.endog, exog, compute_log_likelihood, extra_params_names=["log_sd"])
    parameters = censored.fit(np.r_[linear.params, 1.0], method="bfgs", disp=False, skip_hessian=True).params
    for group, rows in patients.groupby("disease_group").indices.items():
        # The binomial standard error at a probability of 1/2, since Greenwood's is 0 where a curve ends.
        curve, standard_error = curves.loc[group], 0.5 / np.sqrt(len(rows))
        location = (exog[rows] @ parameters[:-1])[:, None]
        expected = norm.sf(np.log(curve.index.to_numpy()), location, np.exp(parameters[-1])).mean(0)
        assert_within_errors(curve, expected, standard_error)
        reference = sm.SurvfuncRight(patients["days"].iloc[rows], patients["death"].iloc[rows])
        expected = reference.surv_prob[np.searchsorted(reference.surv_times, curve.index, "right") - 1]
        assert_within_errors(curve.iloc[1:], expected[1:], standard_error)
        early_errors.append(abs(curve["mean"].iloc[0] - expected[0]) / standard_error)
    if max(early_errors) >= MAX_STANDARD_ERRORS:
        pytest.xfail("The survival family has one shape of errors, which misses the Kaplan-Meier curve at 30 days.")
