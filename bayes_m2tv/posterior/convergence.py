"""Whether the chains agree on the predictions, and on what the summary reports."""

from collections.abc import Iterator, Sequence
from typing import Annotated

import numpy as np

from bayes_m2tv.inference.diagnostics import Diagnostics, compute_diagnostics
from bayes_m2tv.posterior.findings import Findings, build_findings
from bayes_m2tv.posterior.linear_predictor import compute_output_etas
from bayes_m2tv.posterior.parameters import compute_spikes, find_reported_pairs, get_reported_scalars
from bayes_m2tv.posterior.posterior import Approximation, Fit, Posterior
from bayes_m2tv.posterior.predictor import build_linear_predictors

MAX_R_HAT, MIN_ESS = 1.01, 400
MAX_REPORTED_R_HAT, MIN_REPORTED_ESS = 1.05, 100
MAX_PARETO_K = 0.7
MAX_REPORTED_CLASSES = 5
# The summary states these only where the labels show a signal.
_SIGNAL_KINDS = ("mean_slope", "task_correlation", "view_importance", "view_consistency")
_FAIR_COIN_VARIANCE = 0.25


def estimate_draw_ratio(fit: Fit) -> float:
    """The draws required for convergence over the draws made: at most 1 once converged, and inf with one chain."""
    if (approximation := fit.approximation) is not None:
        is_close = approximation.pareto_k <= compute_pareto_k_threshold(approximation)
        return 1.0 if approximation.has_levelled_off and is_close else np.inf
    findings = build_findings(fit, MAX_REPORTED_CLASSES)
    if (ratio := diagnose_probes(fit, findings).estimate_draw_ratio(MAX_R_HAT, MIN_ESS)) > 1:
        return ratio
    return max(ratio, *map(estimate_reported_ratio, diagnose_reported(findings).values()))


def estimate_reported_ratio(diagnostics: Diagnostics) -> float:
    return diagnostics.estimate_draw_ratio(MAX_REPORTED_R_HAT, MIN_REPORTED_ESS)


def compute_pareto_k_threshold(approximation: Approximation) -> float:
    """ArviZ's min(1 - 1 / log10(S), 0.7) for S importance ratios, or 0.7 where the ratios were not stored."""
    count = len(approximation.log_ratios)
    return min(1 - 1 / np.log10(count), MAX_PARETO_K) if count > 1 else MAX_PARETO_K


def diagnose_probes(fit: Fit, findings: Sequence[Findings] = ()) -> Diagnostics:
    """For η on the probe rows, output after output. Passing `findings` shares their predictors' cached noise."""
    predictors = build_linear_predictors(fit.posterior)
    for each in findings:
        if each.posterior is fit.posterior:
            predictors[each.output] = each.predictor
    eta = compute_output_etas(predictors, fit.probes)
    return compute_diagnostics(eta.reshape(-1, *fit.posterior.shape))


def diagnose_reported(findings: Sequence[Findings]) -> dict[str, Diagnostics]:
    """For each kind of figure that the summary quotes, over all of `findings`. A constant kind is left out."""
    parts: dict[str, list[Diagnostics]] = {}
    for kind, diagnostics in _iterate_reported(findings):
        parts.setdefault(kind, []).append(diagnostics)
    return {kind: Diagnostics(*np.hstack(each)) for kind, each in parts.items()}


def find_unmixed_parameters(posterior: Posterior) -> set[str]:
    """Those of σ², α, π and the spike flags that miss the targets for reported figures. The summary omits them.

    They can mix ten times more slowly than anything that depends on them, so a fit does not wait for them.
    """
    return {name for name, each in _diagnose_parameters(posterior) if not estimate_reported_ratio(each) <= 1}


def diagnose_probabilities(flags: Annotated[np.ndarray, "flags chains draws"]) -> Diagnostics:
    """R-hat and ESS for the means of 0/1 draws, with each flag's variance replaced by a fair coin's.

    So ESS ≥ 100 is a Monte Carlo error of at most 0.05, and R-hat ≤ 1.05 a standard deviation of at most 0.16 between
    the means of half-chains. The usual R-hat of a nearly constant flag is large however well its mean is known.
    """
    half = max(1, flags.shape[2] // 2)
    means = np.hstack([flags[..., :half].mean(2), flags[..., -half:].mean(2)])
    with np.errstate(divide="ignore", invalid="ignore"):
        ess = compute_diagnostics(flags).ess_bulk * _FAIR_COIN_VARIANCE / flags.var((1, 2))
    r_hat = np.sqrt(1 + means.var(1, ddof=1) / _FAIR_COIN_VARIANCE)
    return Diagnostics(np.where(np.isnan(ess), np.nan, r_hat), ess, ess)


def _iterate_reported(findings: Sequence[Findings]) -> Iterator[tuple[str, Diagnostics]]:
    for each in findings:
        for kind, values in each.reported_draws.items():
            if values.size and np.ptp(values, 1).any():
                diagnostics = compute_diagnostics(values.reshape(len(values), *each.posterior.shape))
                # The test for a signal costs more than the diagnostics, so it runs only where it matters.
                if kind not in _SIGNAL_KINDS or estimate_reported_ratio(diagnostics) <= 1 or each.has_signal:
                    yield kind, diagnostics
    for name, diagnostics in _diagnose_parameters(findings[0].predictor.posterior):
        if estimate_reported_ratio(diagnostics) <= 1:
            yield name, diagnostics


def _diagnose_parameters(posterior: Posterior) -> Iterator[tuple[str, Diagnostics]]:
    for name, values in get_reported_scalars(posterior).items():
        yield name, compute_diagnostics(values.reshape(1, *posterior.shape))
    pairs = find_reported_pairs(posterior)
    if len(pairs) and np.ptp(flags := 1.0 * compute_spikes(posterior)[pairs], 1).any():
        yield "spike", diagnose_probabilities(flags.reshape(len(flags), *posterior.shape))
