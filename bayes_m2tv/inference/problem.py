"""The arrays that compiled code takes: the model's constants, Gaussian pseudo-data for the labels, and a solver."""

from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayes_m2tv.inference.layout import Layout
from bayes_m2tv.model.arrays import Array, get_namespace
from bayes_m2tv.model.hyperparameters import Covariance, Structure
from bayes_m2tv.model.likelihoods import LIKELIHOODS
from bayes_m2tv.model.likelihoods.likelihood import Labels, Likelihood
from bayes_m2tv.model.model import Model
from bayes_m2tv.solvers.choice import SOLVERS
from bayes_m2tv.solvers.solver import Columns, RowArray, Solver

ALL_ROWS = slice(None)

for _likelihood in LIKELIHOODS.values():
    jax.tree_util.register_dataclass(_likelihood)


class Sites(NamedTuple):
    """Pseudo-data: each label's likelihood is approximated by N(value; η, 1 / precision)."""

    value: RowArray
    precision: RowArray
    noise: Annotated[Array, "tasks"]
    """The noise at which `precision` holds. It scales with noise⁻²."""
    level_precision: Annotated[Array, "outputs levels"]
    level_shift: Annotated[Array, "outputs levels"]
    """What the labels say about each indexed coefficient u: the message exp(shift u - precision u² / 2)."""
    stretch_weights: Annotated[Array, "scales|0"]
    stretch_floor: Annotated[Array, ""]
    """Separable labels let η grow with the scales, so the pseudo-data stretch by √(floor + weights · scales²).

    Labels that are not separable have a floor of 1, and weights of 0.
    """

    @property
    def is_stretched(self) -> bool:
        return bool(self.stretch_weights.any())


class IndexedColumns(NamedTuple):
    """A sparse matrix of rows × levels, entry by entry."""

    row: Annotated[Array, "entries"]
    level: Annotated[Array, "entries"]
    value: Annotated[Array, "entries"]
    scale_index: Annotated[Array, "levels"]


class Problem(NamedTuple):
    structure: Structure
    likelihood: Likelihood
    labels: Labels
    is_observed: Annotated[Array, "rows"]
    missing_cells: Annotated[Array, "missing_cells"]
    """Rows that have columns and no label, whose values the sampler imputes."""
    columns: Columns
    indexed: IndexedColumns
    sites: Sites
    solver: Solver
    is_exact: bool
    """Whether the pseudo-data are the likelihood."""

    @property
    def has_indexed_terms(self) -> bool:
        return len(self.indexed.scale_index) > 0

    @property
    def is_scale_invariant(self) -> Array | np.bool_:
        """Whether B is the same under any common factor on all scales."""
        return self.sites.stretch_floor == 0

    def compute_task_weight(self, covariance: Covariance) -> Annotated[Array, "tasks"]:
        return (self.sites.noise / (covariance.noise * self.compute_stretch(covariance))) ** 2

    def count_task_rows(self) -> Annotated[Array, "tasks"]:
        """Each task's labels and missing cells."""
        return jnp.asarray(self.structure.label_counts).at[self.columns.row_task[self.missing_cells]].add(1)

    def compute_pseudo_data(self, covariance: Covariance) -> RowArray:
        return self.sites.value * self.compute_stretch(covariance)

    def compute_root_precision(self, covariance: Covariance) -> RowArray:
        xp = get_namespace(covariance.noise, self.sites.precision)
        return xp.sqrt(self.sites.precision * self.compute_task_weight(covariance)[self.columns.row_task])

    def compute_log_likelihood(
        self,
        eta: Annotated[Array, "outputs *batch rows"],
        covariance: Covariance,
        parameters: Array,
        rows: slice = ALL_ROWS,
    ) -> Annotated[Array, "*batch rows"]:
        labels, noise = Labels(*(field[rows] for field in self.labels)), covariance.noise[self.columns.row_task[rows]]
        density = self.likelihood.compute_log_density(labels, eta, noise, parameters)
        return get_namespace(density).where(self.is_observed[rows], density, 0.0)

    def copy_stretch(self, sites: Sites) -> Problem:
        """This problem with the stretch of `sites`."""
        return self._replace(
            sites=self.sites._replace(stretch_weights=sites.stretch_weights, stretch_floor=sites.stretch_floor)
        )

    def compute_stretch(self, covariance: Covariance) -> Array | float:
        weights = self.sites.stretch_weights
        return (weights @ covariance.scales[:-1] ** 2 + self.sites.stretch_floor) ** 0.5 if len(weights) else 1.0


def build_gaussian_sites(model: Model, layout: Layout) -> Sites:
    """The labels themselves for a Gaussian likelihood, and otherwise a rough start."""
    value = model.likelihood.guess_eta(layout.labels) * layout.is_observed
    precision = np.broadcast_to(np.where(layout.is_observed, layout.labels.weight, 1.0), value.shape)
    level_precision = precision @ layout.indexed.power(2)
    return Sites(
        value=value,
        precision=precision.copy(),
        noise=np.ones(model.task_count),
        level_precision=level_precision,
        level_shift=np.zeros_like(level_precision),
        stretch_weights=np.zeros(len(model.structure.scale_prior) * model.structure.has_gain),
        stretch_floor=np.array(1.0),
    )


def build_problem(model: Model, layout: Layout, sites: Sites, previous: Problem | None = None) -> Problem:
    entries, columns = layout.indexed.tocoo(), layout.columns
    has_columns = np.full(len(layout.is_observed), layout.solver == "kronecker")
    return Problem(
        structure=model.structure,
        likelihood=model.likelihood,
        labels=layout.labels,
        is_observed=layout.is_observed,
        missing_cells=np.flatnonzero(has_columns & ~layout.is_observed),
        columns=columns,
        indexed=IndexedColumns(entries.row, entries.col, entries.data, layout.indexed_scale),
        sites=sites,
        solver=SOLVERS[layout.solver].build(columns, model.task_count, sites.precision, previous and previous.solver),
        is_exact=bool(model.likelihood.is_gaussian),
    )


def build_dense_problem(problem: Problem) -> Problem:
    """Without the indexed terms, for sites that already stand for them. Those sites are then taken as exact."""
    indexed = IndexedColumns(*(field[:0] for field in problem.indexed))
    empty = problem.sites.level_precision[:, :0]
    sites = problem.sites._replace(level_precision=empty, level_shift=empty)
    return problem._replace(indexed=indexed, sites=sites, is_exact=True)
