"""The paper's parameters beside their prior: which views depend on each other, and what the data have not moved."""

from collections.abc import Sequence

import numpy as np

from bayes_m2tv.data.schema import Schema
from bayes_m2tv.model.hyperparameters import draw_continuous, draw_mixture
from bayes_m2tv.posterior.convergence import find_unmixed_parameters
from bayes_m2tv.posterior.findings import Findings
from bayes_m2tv.posterior.formatting import format_count, format_name, format_number
from bayes_m2tv.posterior.parameters import (
    compute_spike_prior,
    compute_spikes,
    describe_subsampling,
    find_reported_pairs,
    get_reported_scalars,
)
from bayes_m2tv.posterior.posterior import Posterior
from bayes_m2tv.posterior.summary.section import LEVEL, Section, get_task_noun, truncate_lines

_PRIOR_DRAWS = 2000
_UNMIXED = "too few effective draws to report. Call extend() for more."
# The data have moved a parameter if its distribution function differs from the prior's by this much somewhere.
_MIN_KOLMOGOROV_DISTANCE = 0.25
# They have moved a spike flag if they change its odds by this factor.
_MIN_BAYES_FACTOR = 4.0


def describe_view_dependence(findings: Sequence[Findings], schema: Schema) -> Section:
    title, posterior = "Dependence of views: whether their slopes vary together", findings[0].fit.posterior
    if not len(chosen := find_reported_pairs(posterior)):
        return Section(title, [])
    if "spike" in find_unmixed_parameters(findings[0].predictor.posterior):
        return Section(title, [f"Spike flags: {_UNMIXED}"])
    pairs, probabilities = posterior.model.structure.views.pairs[chosen], compute_spikes(posterior)[chosen].mean(1)
    shifts = _classify_spikes(posterior) * any(each.has_signal for each in findings)
    lines = truncate_lines(
        [
            f"{' and '.join(format_name(schema.view_names[view]) for view in pairs[index])}: probably "
            f"{'independent' if shifts[index] > 0 else 'dependent'}, with P(independent) = {probabilities[index]:.2f}"
            for index in np.argsort(probabilities, kind="stable")
            if shifts[index]
        ]
    )
    if not lines:
        lines.append("The data cannot tell whether any two views depend on each other.")
    elif unclear_count := np.count_nonzero(shifts == 0):
        lines.append(f"For {format_count(int(unclear_count), 'other pair')}, the data cannot tell.")
    if note := describe_subsampling(posterior).get("spike"):
        lines.append(f"This covers {note}; get_view_dependence() has all.")
    return Section(title, lines, ("spike",))


def describe_prior_shifts(posterior: Posterior, schema: Schema) -> Section:
    meanings = {
        "sigma2": f"σ² (how closely one {get_task_noun(schema)} follows another)",
        "alpha": "α (how many patterns the pairs of views use)",
        "pi": "π (the chance that a pattern is zero)",
    }
    scalars, lines = get_reported_scalars(posterior), []
    unmixed = find_unmixed_parameters(posterior)
    prior = _draw_prior_scalars(posterior) if scalars else {}
    for name, values in scalars.items():
        if name in unmixed:
            lines.append(f"{meanings[name]}: {_UNMIXED}")
            continue
        is_moved = compute_kolmogorov_distance(values, prior[name]) >= _MIN_KOLMOGOROV_DISTANCE
        verdict = "moved by the data" if is_moved else "the data have hardly moved the prior"
        lines.append(
            f"{meanings[name]}: {verdict}. Median {_format_quantiles(values)}; prior {_format_quantiles(prior[name])}."
        )
    if "spike" not in unmixed and len(shifts := _classify_spikes(posterior)):
        lines.append(
            f"Spike flags: the data have hardly moved the prior for {np.count_nonzero(shifts == 0):,} of "
            f"{format_count(len(shifts), 'pair')} of views. "
            f"The prior has P(independent) = {compute_spike_prior(posterior):.2f}."
        )
    return Section("Prior and posterior", lines, tuple(scalars))


def compute_kolmogorov_distance(first: np.ndarray, second: np.ndarray) -> float:
    """max |F - G| for the distribution functions of two samples."""
    points = np.r_[first, second]
    lower, upper = (np.searchsorted(np.sort(sample), points, "right") / len(sample) for sample in (first, second))
    return float(np.abs(lower - upper).max())


def _classify_spikes(posterior: Posterior) -> np.ndarray:
    """For each reported pair, +1 or -1 where the data raise or lower the odds of a spike by `_MIN_BAYES_FACTOR`."""
    if not len(chosen := find_reported_pairs(posterior)):
        return np.zeros(0, int)
    probability, prior = compute_spikes(posterior)[chosen].mean(1), compute_spike_prior(posterior)
    spike, slab = probability / prior, (1 - probability) / (1 - prior)
    return 1 * (spike >= _MIN_BAYES_FACTOR * slab) - (slab >= _MIN_BAYES_FACTOR * spike)


def _draw_prior_scalars(posterior: Posterior) -> dict[str, np.ndarray]:
    # σ², α and π do not depend on the atoms, whose draws would take most of the time.
    structure, rng = posterior.model.structure._replace(atom_count=1, has_free_kernels=False), np.random.default_rng(0)
    mixture = draw_mixture(
        rng, structure._replace(views=structure.views._replace(pairs=structure.views.pairs[:1])), _PRIOR_DRAWS
    )
    sigma2 = draw_continuous(rng, structure, _PRIOR_DRAWS).sigma2[:, 0]
    return {"sigma2": np.asarray(sigma2), "alpha": np.asarray(mixture.alpha), "pi": np.asarray(mixture.pi)}


def _format_quantiles(values: np.ndarray) -> str:
    quantiles = np.quantile(values, [0.5, (1 - LEVEL) / 2, (1 + LEVEL) / 2])
    return "{} ({} to {})".format(*(format_number(value, digits=2) for value in quantiles))
