"""The coverage of the 90% intervals of estimate_effects, estimate_means and estimate_contrast.

    python examples/benchmarks/estimand_coverage.py --family gaussian --repeats 200

The features are fixed, so the model compiles once. Each repeat draws new coefficients and outcomes from a regression
with varying intercepts and slopes, which is not the model's own prior.
"""

import argparse
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.exceptions import ConvergenceWarning

from bayes_m2tv import M2TVClassifier, M2TVRegressor

SITE_SIZES = (10, 15, 20, 30, 40, 50, 60, 75)
VIEWS = {"person": ["age", "score"], "care": ["treated", "clinic"]}
AGE_MEAN, AGE_SD = 50.0, 10.0
SLOPE_SD, SITE_SLOPE_SD, SITE_INTERCEPT_SD = 0.4, 0.15, 0.4
FEATURE_COUNT = 5
STEP = 1e-4


class Truth(NamedTuple):
    """η = coefficients[site] · (1, features). The errors are standard normal, so a binary outcome is a probit."""

    coefficients: np.ndarray
    is_binary: bool

    def compute_eta(self, X):
        clinics = (X["clinic"] == "b", X["clinic"] == "c")
        columns = np.column_stack([np.ones(len(X)), (X["age"] - AGE_MEAN) / AGE_SD, X["score"], X["treated"], *clinics])
        return (columns * self.coefficients[X["site"]]).sum(1)

    def compute_mean(self, X):
        return stats.norm.cdf(self.compute_eta(X)) if self.is_binary else self.compute_eta(X)

    def compute_effects(self, X):
        """Each row's effect of each feature."""
        pairs = {name: ({name: X[name] + STEP}, {}, STEP) for name in ("age", "score")}
        pairs["treated"] = ({"treated": 1}, {"treated": 0}, 1)
        pairs |= {f"clinic={level}": ({"clinic": level}, {"clinic": "a"}, 1) for level in "bc"}
        return pd.DataFrame(
            {
                name: (self.compute_mean(X.assign(**end)) - self.compute_mean(X.assign(**start))) / step
                for name, (end, start, step) in pairs.items()
            }
        )


def build_features():
    rng, row_count = np.random.default_rng(0), sum(SITE_SIZES)
    return pd.DataFrame(
        {
            "site": np.repeat(np.arange(len(SITE_SIZES)), SITE_SIZES),
            "age": rng.normal(AGE_MEAN, AGE_SD, row_count),
            "score": rng.standard_normal(row_count),
            "treated": rng.integers(2, size=row_count),
            "clinic": rng.choice(["a", "b", "c"], row_count, p=[0.5, 0.3, 0.2]),
        }
    )


def draw_truth(rng, is_binary):
    """It has two more sites than the data, which are new to the model."""
    spreads = np.r_[SITE_INTERCEPT_SD, np.full(FEATURE_COUNT, SITE_SLOPE_SD)]
    common = np.r_[0, rng.normal(0, SLOPE_SD, FEATURE_COUNT)]
    return Truth(common + spreads * rng.standard_normal((len(SITE_SIZES) + 2, FEATURE_COUNT + 1)), is_binary)


def measure_coverage(model, X, truth):
    """The share of each estimand's intervals that hold the truth."""
    effects, means = truth.compute_effects(X), pd.Series(truth.compute_mean(X))
    new_site = len(SITE_SIZES)
    contrasts = {
        "contrast: treated": (X.assign(treated=1), X.assign(treated=0)),
        "contrast: two sites": (X.assign(site=1), X.assign(site=new_site - 1)),
        "contrast: two new sites": (X.assign(site=new_site), X.assign(site=new_site + 1)),
    }
    results = {
        "effects": (model.estimate_effects(), effects.mean()),
        "effects by site": (model.estimate_effects(by="site"), effects.groupby(X["site"]).mean().stack()),
        "means by site": (model.estimate_means(X, by="site"), means.groupby(X["site"]).mean()),
        "means by clinic": (model.estimate_means(X, by="clinic"), means.groupby(X["clinic"]).mean()),
    }
    for name, (first, second) in contrasts.items():
        difference = truth.compute_mean(first).mean() - truth.compute_mean(second).mean()
        results[name] = (model.estimate_contrast(first, second), pd.Series({"all": difference}))
    return {
        name: expected.loc[table.index].between(table["lower"].to_numpy(), table["upper"].to_numpy()).mean()
        for name, (table, expected) in results.items()
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--family", choices=["gaussian", "binary"], default="gaussian")
    parser.add_argument("--inference", choices=["gibbs", "variational"], default="gibbs")
    parser.add_argument("--repeats", type=int, default=200)
    parser.add_argument("--chains", type=int, default=2)
    parser.add_argument("--draws", type=int, default=250, help="for each chain")
    options = vars(parser.parse_args())
    repeat_count, is_binary = options.pop("repeats"), options["family"] == "binary"
    estimator, X, rows = M2TVClassifier if is_binary else M2TVRegressor, build_features(), []
    warnings.simplefilter("ignore", ConvergenceWarning)
    warnings.filterwarnings("ignore", "New task")
    for seed in range(repeat_count):
        rng = np.random.default_rng([1, seed])
        truth = draw_truth(rng, is_binary)
        latent = truth.compute_eta(X) + rng.standard_normal(len(X))
        model = estimator(views=VIEWS, task_column="site", smooth=False, random_state=seed, **options)
        rows.append(measure_coverage(model.fit(X, latent > 0 if is_binary else latent), X, truth))
    print("| estimand | coverage | standard error |\n|---|---|---|")
    for name, shares in pd.DataFrame(rows).items():
        print(f"| {name} | {shares.mean():.3f} | {shares.sem():.3f} |")


if __name__ == "__main__":
    main()
