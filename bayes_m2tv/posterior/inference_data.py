"""A fit as ArviZ's groups. Atoms, sticks and amplitudes are left out, because the data does not identify them."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import xarray

from bayes_m2tv.data.schema import Schema
from bayes_m2tv.data.subsampling import sample_rows
from bayes_m2tv.posterior.findings import MAX_TASKS, MAX_VIEW_PAIRS, Findings
from bayes_m2tv.posterior.labelling import build_index, join_levels
from bayes_m2tv.posterior.parameters import compute_paper_parameters, describe_subsampling, has_mixture
from bayes_m2tv.posterior.pointwise import compute_pointwise, integrate_pointwise, interpolate_log_density
from bayes_m2tv.posterior.posterior import Fit, Posterior
from bayes_m2tv.posterior.predictions import draw_replicates
from bayes_m2tv.posterior.prior_draws import count_coefficients, draw_prior
from bayes_m2tv.posterior.quantities import Quantities
lazy from bayes_m2tv.inference.numpyro_export import compute_log_hyperpriors

MAX_VALUES = 2**25
"""Labels × draws, by default."""
_BYTES_PER_VALUE = 12
_BATCH_SIZE = 2**21
_MAX_PRIOR_DRAWS, _MAX_PRIOR_COEFFICIENTS = 1000, 2**24
_TIE_BREAK = 1e-10
_PAIRED_DIMENSIONS = {
    "task_correlation": "task_pair",
    "view_consistency": "view_pair",
    "coefficient": "term",
    "task_kernel": "kernel_entry",
    "view_covariance": "view_block",
    "spike": "cross_view_block",
}


def build_inference_data(fit: Fit, schema: Schema, max_labels: int | None) -> xarray.DataTree:
    """A variational fit's draws are one chain, because they say nothing of whether chains agree."""
    posterior, is_sampled = Findings(fit).posterior, fit.inference == "gibbs"
    shape = posterior.shape if is_sampled else (1, posterior.draw_count)
    groups = {"posterior": _build_parameter_group(fit, schema, with_findings=True)}
    if posterior.draw_count < fit.posterior.draw_count:
        groups["posterior"].attrs["thinned"] = f"{posterior.draw_count:,} of {fit.posterior.draw_count:,} draws"
    statistics = {"lp": "log_density"} | ({"acceptance_rate": "acceptance_rate"} if is_sampled else {})
    groups["sample_stats"] = xarray.Dataset(
        {name: ("sample", posterior.flat[key]) for name, key in statistics.items() if key in posterior.draws}
    )
    if has_mixture(posterior):
        count = min(_MAX_PRIOR_DRAWS, posterior.draw_count)
        with_coefficients = count * count_coefficients(fit.model) <= _MAX_PRIOR_COEFFICIENTS
        prior = draw_prior(fit.model, count, posterior.seed, with_coefficients)
        groups["prior"] = _build_parameter_group(replace(fit, posterior=prior), schema, with_coefficients)
        log_priors = compute_log_hyperpriors(fit.model.structure, posterior.flat)
        groups["log_prior"] = xarray.Dataset({name: ("sample", values) for name, values in log_priors.items()})
    groups |= _build_label_groups(posterior, schema, fit.labelled_rows, max_labels)
    return xarray.DataTree.from_dict(
        {
            name: _split_chains(group, 1 if name == "prior" else shape[0]).assign_attrs(
                inference_library="bayes_m2tv", inference=fit.inference, family=fit.model.likelihood.family
            )
            for name, group in groups.items()
            if group.data_vars
        }
    )


def _split_chains(group: xarray.Dataset, chain_count: int) -> xarray.Dataset:
    """The leading dimension "sample" becomes "chain" and "draw"."""
    if "sample" not in group.dims:
        return group
    shape = (chain_count, group.sizes["sample"] // chain_count)
    variables = {
        name: (("chain", "draw", *array.dims[1:]), array.to_numpy().reshape(*shape, *array.shape[1:]), array.attrs)
        for name, array in group.items()
    }
    return xarray.Dataset(variables, {"chain": range(shape[0]), "draw": range(shape[1]), **group.coords}, group.attrs)


def _build_parameter_group(fit: Fit, schema: Schema, with_findings: bool) -> xarray.Dataset:
    """A variable that does not cover everything says so in its attribute "subsampled"."""
    model, posterior, variables = fit.model, fit.posterior, {}
    if with_findings:
        findings = [Findings(fit, output) for output in range(model.likelihood.output_count)]
        posterior, by_output = findings[0].posterior, [each.compute_quantities(schema) for each in findings]
        if len(by_output) == 1:
            variables = {name: _label_draws(name, part) for name, part in by_output[0].items()}
        else:
            classes = xarray.DataArray(_build_coordinate(build_index(schema.classes or ())), dims="class")
            # Each class has its own shortlist of coefficients, and a dimension can hold only one.
            for name in (name for name in by_output[0] if name != "coefficient"):
                parts = [_label_draws(name, quantities[name]) for quantities in by_output]
                variables[name] = xarray.concat(parts, classes).transpose(..., "class")
    variables |= {name: _label_draws(name, part) for name, part in compute_paper_parameters(posterior, schema).items()}
    notes = describe_subsampling(posterior) | {"coefficient": "the leading features, in the tasks with the most labels"}
    notes["eta"] = f"{len(fit.probe_rows):,} of the training rows, the unlabelled ones first"
    if model.task_count > MAX_TASKS:
        note = f"the {MAX_TASKS} tasks with the most labels, of {model.task_count:,}"
        notes |= dict.fromkeys(("intercept", "noise", "task_correlation"), note)
    if len(schema.views) * (len(schema.views) - 1) // 2 > MAX_VIEW_PAIRS:
        notes["view_consistency"] = f"the first {MAX_VIEW_PAIRS} pairs of views"
    for name in notes.keys() & variables.keys():
        variables[name].attrs["subsampled"] = notes[name]
    return xarray.Dataset(variables)


def _label_draws(name: str, quantities: Quantities) -> xarray.DataArray:
    index, values = quantities.labels, quantities.values.T.astype(float)
    if (dimension := _PAIRED_DIMENSIONS.get(name, index.name)) is None:
        return xarray.DataArray(values[:, 0], dims="sample")
    return xarray.DataArray(values, {dimension: _build_coordinate(index)}, ["sample", dimension])


def _build_label_groups(
    posterior: Posterior, schema: Schema, labelled_rows: np.ndarray, max_labels: int | None
) -> dict[str, xarray.Dataset]:
    """The groups with a value for each label. A class is its index in `classes_`."""
    model, draw_count, rng = posterior.model, posterior.draw_count, np.random.default_rng(posterior.seed)
    rows, label_count = sample_rows(len(model.design), max_labels or MAX_VALUES // draw_count), len(model.design)
    attributes = {"subsampled": f"{len(rows):,} of {label_count:,} labels"} if len(rows) < label_count else {}
    if attributes and max_labels is None:
        warnings.warn(
            f"The log likelihood and the predictive draws cover a random {len(rows):,} of the {label_count:,} labels, "
            f"so arviz.loo sums over those alone. Pass max_labels={label_count} for all, "
            f"in {_BYTES_PER_VALUE * label_count * draw_count / 10**9:.1f} GB.",
            stacklevel=4,
        )
    outcomes, likelihood = model.outcomes.take(rows), model.likelihood
    is_integer = likelihood.is_categorical or likelihood.is_discrete
    log_density = np.empty((len(rows), draw_count))
    replicates = np.empty(log_density.shape, np.int32 if is_integer else np.float32)
    step = max(1, _BATCH_SIZE // (draw_count * likelihood.output_count))
    for batch in (slice(start, start + step) for start in range(0, len(rows), step)):
        _, latent, _, log_density[batch] = compute_pointwise(posterior, rows[batch])
        values = draw_replicates(likelihood, latent, outcomes.weight[batch], rng)
        replicates[batch] = values.clip(max=np.iinfo(np.int32).max) if is_integer else values
    conditioning = "the coefficients"
    if (integrated := integrate_pointwise(posterior, rows, log_density)) is not None:
        log_density = interpolate_log_density(posterior, integrated)
        conditioning = (
            "the other labels and the hyperparameters; the coefficients are integrated out "
            f"in {len(integrated.draw_indices):,} draws, between which the values are interpolated"
        )
    # Where every draw is certain of a label its log likelihoods tie at 0, and ArviZ's Pareto fit then gives NaN.
    log_density -= _TIE_BREAK * rng.random(log_density.shape, np.float32)

    def build_group(**arrays: np.ndarray) -> xarray.Dataset:
        variables = {name: (("sample", "row")[-values.ndim :], values.T) for name, values in arrays.items()}
        return xarray.Dataset(variables, {"row": labelled_rows[rows]}, attributes)

    constants = {name: getattr(outcomes, name) for name in ("weight", "exposure", "event")}
    return {
        "log_likelihood": build_group(y=log_density).assign_attrs(conditional_on=conditioning),
        "posterior_predictive": build_group(y=replicates),
        "observed_data": build_group(y=outcomes.y.astype(int if is_integer else float)),
        "constant_data": build_group(
            task=_build_coordinate(build_index(schema.task_names))[outcomes.task],
            **{name: values for name, values in constants.items() if (values != 1).any()},
        ),
    }


def _build_coordinate(index: pd.Index) -> np.ndarray:
    """Integers stay as they are. Other names become text, which netCDF can store and ArviZ can print."""
    return index.to_numpy() if pd.api.types.is_integer_dtype(index) else np.array(join_levels(index))
