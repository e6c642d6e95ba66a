"""How well the matrix DP recovers which views depend on each other, and which pairs of views share an atom.

The first tables are for data from `simulate`, fitted under the prior that drew them. The last one plants
the dependence: the first two of three views share each task's slopes, with equal or opposite signs, and the third has
its own.

    python examples/benchmarks/recovery.py [--repeats 40] [--seeds 3]
"""

import numpy as np
from benchmarking import Table, add_chain_options, describe_chains, fit_quietly, get_fit_options, make_parser
from sklearn.metrics import roc_auc_score

from bayes_m2tv import M2TVRegressor, Prior, simulate

TASK_COUNT, TASK_ROW_COUNT, VIEW_WIDTHS = 30, 200, (3, 3, 3, 3)
PRIORS = {"default": Prior(), "informative": Prior(decay=(1.5, 0.2), coupling=0.3, noise=0.3, ridge=0.03)}
"""Under the second, tasks differ by far more than the noise, and along a few directions that all views share."""
PROBABILITY_BINS = [0, 0.2, 0.5, 0.8, 1.001]
FACTOR_COUNT = 3
PLANTED_CASES = {"equal": (1, 3), "opposite": (-1, 3), "equal, wide": (1, 24), "opposite, wide": (-1, 24)}
"""The sign between the first two views' slopes, and the width of every view."""


def fit_regression(X, y, task, seed, options, prior=None):
    model = M2TVRegressor(family="gaussian", smooth=False, prior=prior, random_state=seed, **get_fit_options(options))
    return fit_quietly(model, X, y, task=task)


def compare_with_truth(prior, seed, options):
    """The true flags and their posterior probabilities: of a spike, and then of sharing an atom."""
    data = simulate(TASK_COUNT, TASK_ROW_COUNT, VIEW_WIDTHS, prior=prior, random_state=seed)
    model, truth = fit_regression(data.X, data.y, data.task, seed, options, prior), data.truth
    first, second = np.triu_indices(len(truth.pairs), 1)
    return (
        truth.spike[truth.pairs[:, 0] != truth.pairs[:, 1]],
        model.get_view_dependence()["spike_probability"].to_numpy(),
        truth.allocation[first] == truth.allocation[second],
        model.get_view_clusters().to_numpy()[first, second],
    )


def plant_dependence(sign, width, seed):
    """Each view measures three factors of its own, through random loadings if it is wider than that."""
    rng, task = np.random.default_rng(seed), np.repeat(np.arange(TASK_COUNT), TASK_ROW_COUNT)
    factors = rng.standard_normal((3, len(task), FACTOR_COUNT))
    shared, own = rng.standard_normal((2, TASK_COUNT, FACTOR_COUNT))[:, task]
    y = ((factors[0] + sign * factors[1]) * shared + factors[2] * own).sum(1) + rng.standard_normal(len(task))
    if width > FACTOR_COUNT:
        noise = rng.standard_normal((3, len(task), width))
        factors = factors @ rng.standard_normal((3, FACTOR_COUNT, width)) + noise
    return dict(zip(("first", "second", "third"), factors, strict=True)), y, task


def print_simulated(name, prior, options):
    parts = zip(*(compare_with_truth(prior, seed, options) for seed in range(options.repeats)), strict=True)
    is_spiked, spike_probability, is_shared, share_probability = map(np.concatenate, parts)
    columns = {"event": "", "cases": "d", "AUC": ".2f", "Brier score": ".3f", "of the base rate": ".3f"}
    table = Table(f"{options.repeats} data sets from the {name} prior. {describe_chains(options)}", columns)
    events = {"spike": (is_spiked, spike_probability), "shared atom": (is_shared, share_probability)}
    for event, (flags, probability) in events.items():
        figures = [len(flags), roc_auc_score(flags, probability), np.mean((flags - probability) ** 2), flags.var()]
        table.add_row(dict(zip(columns, [event, *figures], strict=True)))
    table = Table("Calibration of P(spike)", {"pairs": "d", "mean probability": ".2f", "share spiked": ".2f"})
    bins = np.digitize(spike_probability, PROBABILITY_BINS)
    for rows in (bins == index for index in np.unique(bins)):
        figures = [rows.sum(), spike_probability[rows].mean(), is_spiked[rows].mean()]
        table.add_row(dict(zip(table.columns, figures, strict=True)))


def print_planted(options):
    columns = {"slopes": "", "dependent pair": ".2f", "its largest": ".2f", "other pairs": ".2f"}
    table = Table(f"Mean P(spike) over {options.seeds} seeds", columns)
    for name, (sign, width) in PLANTED_CASES.items():
        fits = (fit_regression(*plant_dependence(sign, width, seed), seed, options) for seed in range(options.seeds))
        spikes = np.array([model.get_view_dependence()["spike_probability"] for model in fits])
        figures = [spikes[:, 0].mean(), spikes[:, 0].max(), spikes[:, 1:].mean()]
        table.add_row(dict(zip(columns, [name, *figures], strict=True)))


def main():
    parser = make_parser(__doc__)
    parser.add_argument("--repeats", type=int, default=40, help="data sets from the prior; 0 leaves them out")
    parser.add_argument("--seeds", type=int, default=3, help="for each planted case; 0 leaves them out")
    add_chain_options(parser, draws=400)
    options = parser.parse_args()
    if options.repeats:
        for name, prior in PRIORS.items():
            print_simulated(name, prior, options)
    if options.seeds:
        print_planted(options)


if __name__ == "__main__":
    main()
