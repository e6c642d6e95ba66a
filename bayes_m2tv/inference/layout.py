"""From the model's terms and labelled rows to a solver's arrays, and from its coefficients back to the terms."""

from typing import Annotated, NamedTuple

import numpy as np
import scipy.linalg
from scipy import sparse

from bayes_m2tv.data.dataset import Matrix, to_dense
from bayes_m2tv.model.arrays import allocate_aligned
from bayes_m2tv.model.likelihoods.likelihood import Labels
from bayes_m2tv.model.model import Model
from bayes_m2tv.model.terms.views import Views
from bayes_m2tv.solvers.choice import SOLVERS, choose_solver
from bayes_m2tv.solvers.solver import Columns, Shape

SHARINGS = ("kernel", "own", "common")
# A sparse term of up to this many columns goes into any solver as dense columns.
_MAX_DENSE_LEVELS = 64
_MAX_TILE_SIZE, _TILES_PER_TASK = 128, 3


class Layout(NamedTuple):
    """One model's rows and columns, as a solver takes them."""

    solver: str
    cost: float
    """Floating-point operations for one gradient."""
    label_index: Annotated[np.ndarray, "rows"]
    """Each row's index among the model's labels; -1 for padding, a missing cell or a compressed row."""
    is_observed: Annotated[np.ndarray, "rows"]
    labels: Labels
    columns: Columns
    indexed: Annotated[sparse.csr_array, "rows levels"]
    """Sparse columns that stay outside the solver."""
    indexed_scale: Annotated[np.ndarray, "levels"]
    slices: dict[str, tuple[str, slice]]
    """For each term, the field of `Coefficients` that holds it, and its columns there."""


def build_layout(model: Model, solver: str | None = None, compress: bool = True) -> Layout:
    """`solver` overrides the cost model. With `compress`, sufficient statistics may replace Gaussian rows."""
    matrices = {term.name: term.compute_columns(model.design) for term in model.terms}
    shape = measure_shape(model, matrices)
    solver = solver or choose_solver(shape)[0]
    fields: dict[str, list[tuple[Matrix, np.ndarray]]] = {name: [] for name in (*SHARINGS, "indexed")}
    slices: dict[str, tuple[str, slice]] = {}
    for term in model.terms:
        matrix, local = matrices[term.name], term.get_scale_indices(matrices[term.name].shape[1])
        field = "indexed" if _is_indexed(matrix) and solver != "examples" else term.sharing
        start = sum(part.shape[1] for part, _ in fields[field])
        fields[field].append((matrix, model.offset_scale_indices(term, local)))
        slices[term.name] = field, slice(start, start + matrix.shape[1])
    task, labels = model.design.task, model.likelihood.encode(model.outcomes)
    scales = {
        name: np.concatenate([np.zeros(0, int), *(scale for _, scale in parts)]) for name, parts in fields.items()
    }
    dense = np.hstack([to_dense(part) for name in SHARINGS for part, _ in fields[name]])
    indexed = sparse.hstack([sparse.csr_array((len(task), 0)), *(part for part, _ in fields["indexed"])], format="csr")
    is_compressed = compress and solver == "blocks" and model.likelihood.is_gaussian and not indexed.shape[1]
    if is_compressed:
        dense, task, labels = _compress_rows(dense, task, labels)
        indexed = sparse.csr_array((len(task), 0))
    subject = None if model.error_subject is None else np.unique(model.error_subject, return_inverse=True)[1]
    row_subject: np.ndarray | None
    if solver == "kronecker" and subject is not None:
        index = np.full((model.task_count, subject.max() + 1), -1)
        index[task, subject] = np.arange(len(task))
        tile_task, tile_rows = np.arange(model.task_count), np.broadcast_to(index.max(0), index.shape)
        row_subject = np.tile(np.arange(index.shape[1]), model.task_count)
    else:
        tile_size = 1 if solver == "examples" else len(task) // (_TILES_PER_TASK * model.task_count)
        index, tile_task = _tile_rows(task, int(np.clip(tile_size, 1, _MAX_TILE_SIZE)))
        tile_rows, row_subject = index, None if subject is None else subject[index.ravel()]
    index, views = index.ravel(), model.terms[0]
    assert isinstance(views, Views)
    score_basis = views.get_score_basis()
    edges = np.cumsum([len(scales[name]) for name in SHARINGS[:2]])
    kernel, own, common = (_gather_tiles(part, tile_rows) for part in np.split(dense, edges, 1))
    columns = Columns(
        tile_task,
        kernel,
        own,
        common,
        scales["kernel"],
        scales["own"],
        scales["common"],
        np.pad(score_basis, ((0, len(scales["kernel"]) - len(score_basis)), (0, 0))),
        row_subject,
        0 if subject is None else int(subject.max()) + 1,
    )
    return Layout(
        solver=solver,
        cost=SOLVERS[solver].estimate_cost(shape) * model.likelihood.output_count,
        label_index=np.full(len(index), -1) if is_compressed else index,
        is_observed=index >= 0,
        labels=Labels(*(field[index] for field in labels)),
        columns=columns,
        indexed=sparse.csr_array(sparse.diags_array(1.0 * (index >= 0)) @ indexed[index]),
        indexed_scale=scales["indexed"],
        slices=slices,
    )


def _is_indexed(matrix: Matrix) -> bool:
    return sparse.issparse(matrix) and matrix.shape[1] > _MAX_DENSE_LEVELS


def measure_shape(model: Model, matrices: dict[str, Matrix]) -> Shape:
    widths = dict.fromkeys((*SHARINGS, "indexed"), 0)
    for term in model.terms:
        widths["indexed" if _is_indexed(matrices[term.name]) else term.sharing] += matrices[term.name].shape[1]
    structure, subject = model.structure, model.error_subject
    return Shape(
        task_labels=structure.label_counts.astype(int),
        kernel_columns=widths["kernel"],
        own_columns=widths["own"],
        common_columns=widths["common"],
        level_count=widths["indexed"],
        scores=len(model.design.views) * len(model.features.block),
        scales=len(structure.scale_prior),
        kernel_rank=structure.kernel_rank,
        subjects=0 if subject is None else len(np.unique(subject)),
        is_aligned_gaussian=model.is_aligned and model.likelihood.is_gaussian and not widths["own"] + widths["common"],
    )


def _tile_rows(task: np.ndarray, tile_size: int) -> tuple[Annotated[np.ndarray, "tiles tile_size"], np.ndarray]:
    """Each tile's row indices, padded with -1, and its task."""
    counts = np.bincount(task)
    tile_counts, order = -(-counts // tile_size), np.argsort(task, kind="stable")
    shifts = np.cumsum(tile_counts * tile_size - counts) - (tile_counts * tile_size - counts)
    index = np.full(tile_counts.sum() * tile_size, -1)
    index[np.arange(len(task)) + shifts[task[order]]] = order
    return index.reshape(-1, tile_size), np.repeat(np.arange(len(counts)), tile_counts)


def _gather_tiles(matrix: np.ndarray, tile_rows: Annotated[np.ndarray, "tiles tile_size"]) -> np.ndarray:
    """The rows of `matrix` at `tile_rows`, with zeros for an index of -1."""
    tiles = allocate_aligned((*tile_rows.shape, matrix.shape[1]))
    tiles[...] = matrix[tile_rows]
    tiles[tile_rows < 0] = 0.0
    return tiles


def _compress_rows(dense: np.ndarray, task: np.ndarray, labels: Labels) -> tuple[np.ndarray, np.ndarray, Labels]:
    """Each task's weighted rows and outcomes become the R of their QR decomposition, which has the same likelihood."""
    order, counts, parts = np.argsort(task, kind="stable"), np.bincount(task), []
    for rows in np.split(order, np.cumsum(counts)[:-1]):
        weighted = np.column_stack([dense[rows], labels.value[rows]]) * np.sqrt(labels.weight[rows, None])
        parts.append(scipy.linalg.qr(weighted, mode="r", check_finite=False)[0][: weighted.shape[1]])
    stacked = np.vstack(parts)
    zeros = np.zeros(len(stacked))
    return (
        stacked[:, :-1],
        np.repeat(np.arange(len(counts)), list(map(len, parts))),
        Labels(stacked[:, -1], zeros + 1, zeros, zeros),
    )
