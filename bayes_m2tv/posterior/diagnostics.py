"""How well the engine did: R-hat and ESS for the sampler, and the ELBO and Pareto k for the variational engine."""

import numpy as np
import pandas as pd

from bayes_m2tv.data.schema import Schema
from bayes_m2tv.inference.diagnostics import Diagnostics, compute_diagnostics
from bayes_m2tv.posterior.averages import compute_mean_slopes
from bayes_m2tv.posterior.coefficients import Columns
from bayes_m2tv.posterior.findings import Findings
from bayes_m2tv.posterior.labelling import build_index, build_multi_index, concat_by_class, join_levels
from bayes_m2tv.posterior.parameters import compute_paper_parameters, split_by_class
from bayes_m2tv.posterior.posterior import Fit
from bayes_m2tv.posterior.predictor import build_linear_predictors
from bayes_m2tv.posterior.quantities import Quantities


def build_diagnostics_table(fit: Fit, schema: Schema) -> pd.DataFrame:
    """With several outputs, the paper's parameters are common to all, and repeat under each class."""
    if (approximation := fit.approximation) is not None:
        figures = {
            "elbo": approximation.elbo[-1] if len(approximation.elbo) else np.nan,
            "steps": approximation.steps,
            "pareto_k": approximation.pareto_k,
            "levelled_off": approximation.has_levelled_off,
        }
        return pd.DataFrame(figures, pd.Index(["variational"], name="engine"))
    parameters = [compute_paper_parameters(posterior, schema) for posterior in split_by_class(fit.posterior)]
    tables = [
        _diagnose_output(Findings(fit, output), schema, parameters[output % len(parameters)])
        for output in range(fit.model.likelihood.output_count)
    ]
    return concat_by_class(tables, schema)


def _diagnose_output(findings: Findings, schema: Schema, parameters: dict[str, Quantities]) -> pd.DataFrame:
    fit, quantities = findings.fit, findings.compute_quantities(schema) | _label_averages(findings, schema) | parameters
    if findings.posterior is not fit.posterior:
        # `converged_` was judged on every draw, and this table must agree with it.
        eta = build_linear_predictors(fit.posterior)[findings.output](fit.probes)
        quantities["eta"] = quantities["eta"]._replace(values=eta)
    chain_count = fit.posterior.shape[0]
    rows = [
        compute_diagnostics(values.reshape(len(values), chain_count, values.shape[1] // chain_count))
        for _, values in quantities.values()
    ]
    codes, names = pd.Index([name for part in quantities.values() for name in join_levels(part.labels)]).factorize()
    kinds = np.repeat(np.arange(len(quantities)), [len(part.labels) for part in quantities.values()])
    index = build_multi_index(quantity=(list(quantities), kinds), name=(names, codes))
    return pd.DataFrame(np.hstack(rows).T, index, list(Diagnostics._fields))


def _label_averages(findings: Findings, schema: Schema) -> dict[str, Quantities]:
    columns, (tasks, means) = findings.leading_columns, findings.task_means
    features = Columns(findings.model, schema).build_index(np.array([0 * columns, columns])).droplevel("task")
    return {
        "mean_slope": Quantities(features, compute_mean_slopes(findings.predictor, columns)),
        "task_mean": Quantities(build_index(schema.task_names)[tasks], means),
    }
