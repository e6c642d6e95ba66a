"""From what sweeps return to the posterior's named arrays."""

import numpy as np

from bayes_m2tv.inference.gibbs.sweep import SweepResult
from bayes_m2tv.model.hyperparameters import name_covariance, name_hyperparameters


def name_draws(result: SweepResult, slices: dict[str, tuple[str, slice]], kept: slice) -> dict[str, np.ndarray]:
    """Arrays of (chain, draw, ...), named as `Posterior.draws` describes. `result` has axes of chains and sweeps."""
    record = result.record
    by_sweep = name_hyperparameters(record.continuous, record.mixture) | name_covariance(record.covariance)
    by_sweep |= {"log_density": record.log_density, "acceptance_rate": result.acceptance}
    sweep_count, draws_per_sweep = record.coefficients.kernel.shape[1:3]
    sweep_index, draw_index = np.divmod(np.arange(sweep_count * draws_per_sweep)[kept], draws_per_sweep)
    draws = {name: np.asarray(values)[:, sweep_index] for name, values in by_sweep.items()}
    factor = np.exp(record.log_factor[:, sweep_index, draw_index, None])
    draws |= {name: draws[name] * factor for name in ("scales", "gain")}
    draws["atom_roots"] = draws["atom_roots"].astype(np.float32)
    for name, (field, columns) in slices.items():
        values = getattr(record.coefficients, field)[..., columns][:, sweep_index, draw_index]
        # Only differences between several outputs are identified.
        draws[f"coefficients/{name}"] = values - values.mean(2, keepdims=True) if values.shape[2] > 1 else values
    return {name: np.ascontiguousarray(values) for name, values in draws.items()}
