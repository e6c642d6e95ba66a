"""The progress of a fit."""

import numpy as np
from sklearn.utils.validation import check_is_fitted
lazy from matplotlib.axes import Axes

from bayes_m2tv.estimators.bayesian import M2TVEstimator
from bayes_m2tv.plots.canvas import create_axes, select_spaced_indices, set_title
from bayes_m2tv.posterior.convergence import diagnose_probes
from bayes_m2tv.posterior.posterior import Fit
from bayes_m2tv.posterior.predictor import build_linear_predictors

_MAX_POINTS, _MAX_CHAINS = 500, 8


def plot_traces(model: M2TVEstimator, ax: Axes | None = None) -> Axes:
    """For Gibbs, up to 8 chains of the prediction with the worst R-hat; for the variational engine, the ELBO."""
    check_is_fitted(model)
    ax = create_axes(ax)
    if (approximation := model.fit_.approximation) is None:
        _draw_chains(model.fit_, ax)
    else:
        steps = np.linspace(0, approximation.steps, len(approximation.elbo) + 1)[1:]
        ax.plot(steps, approximation.elbo, ".-", linewidth=1, markersize=2)
        ax.set(xlabel="step", ylabel="ELBO")
        set_title(ax, "Progress of the variational fit")
    return ax


def _draw_chains(fit: Fit, ax: Axes) -> None:
    r_hat = diagnose_probes(fit).r_hat
    worst = int(np.nan_to_num(r_hat).argmax())
    output, probe = divmod(worst, len(fit.probes))
    eta = build_linear_predictors(fit.posterior)[output](fit.probes.take(np.array([probe]))).reshape(
        fit.posterior.shape
    )
    draws = select_spaced_indices(eta.shape[1], _MAX_POINTS)
    ax.plot(draws, eta[:_MAX_CHAINS, draws].T, linewidth=0.6, alpha=0.7)
    ax.set(xlabel="draw", ylabel="linear predictor η")
    figure = "too few draws for R-hat" if np.isnan(r_hat[worst]) else f"R-hat {r_hat[worst]:.3f}"
    set_title(ax, f"Chains of the prediction that mixed worst\n{figure}")
