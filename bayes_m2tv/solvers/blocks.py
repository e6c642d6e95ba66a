"""Many labels on few columns: each task's rows are compressed once, and Woodbury's identity links the tasks.

Compressed rows lie in blocks of one size. Small tasks share a block, so the cost follows the rows, not the tasks.
"""

from typing import Annotated, NamedTuple, Self

import numpy as np
import scipy.linalg

from bayes_m2tv.model.arrays import Array, allocate_aligned, get_namespace
from bayes_m2tv.model.hyperparameters import Covariance
from bayes_m2tv.solvers.bordered import Bordered, factorize_bordered
from bayes_m2tv.solvers.linear_algebra import compute_row_gram
from bayes_m2tv.solvers.solver import Columns, RowArray, Shape

_RELATIVE_JITTER = 1e-12
# This solver has more kernels than the others, each with a fixed cost.
_OVERHEAD_COST = 1e7
_MAX_ARRAY_SIZE = 250_000_000
# Products of matrices of this size run at half the speed of large ones, and row passes this many times slower.
_SMALL_PRODUCT_SIZE, _ROW_PASS_PENALTY = 60, 8


class BlockFactor(NamedTuple):
    """B = diag(B_b) + L L', in the compressed rows."""

    system: Bordered
    root_weight: Annotated[Array, "tasks"]
    common_scales: Annotated[Array, "common_columns"]

    @property
    def log_determinant(self) -> Annotated[Array, ""]:
        return self.system.log_determinant


class Blocks(NamedTuple):
    tile_task: Annotated[Array, "tiles"]
    tile_block: Annotated[Array, "tiles"]
    slot_task: Annotated[Array, "blocks size"]
    """The task of each compressed row. An unused slot has zeros for its columns."""
    basis: Annotated[Array, "outputs tiles tile_size size"]
    """Q_t, an orthonormal basis of the task's weighted kernel and own columns, in the task's slots."""
    kernel: Annotated[Array, "outputs blocks size kernel_columns"]
    own: Annotated[Array, "outputs blocks size own_columns"]
    common: Annotated[Array, "outputs blocks size common_columns"]
    """The weighted columns in that basis."""
    remainder: Annotated[Array, "outputs common_columns rows"]
    """The part of the weighted common columns outside it."""
    remainder_gram: Annotated[Array, "outputs common_columns*common_columns tasks"]
    kernel_scale: Annotated[Array, "kernel_columns"]
    own_scale: Annotated[Array, "own_columns"]
    common_scale: Annotated[Array, "common_columns"]
    score_basis: Annotated[Array, "kernel_columns views*rank"]

    @classmethod
    def estimate_cost(cls, shape: Shape) -> float:
        varying = shape.kernel_columns + shape.own_columns
        size = min(varying, int(shape.task_labels.max()))
        shared = shape.kernel_rank * shape.kernel_columns + shape.common_columns
        block_count = int(_pack_tasks(shape.task_labels.clip(max=size), size).max()) // size + 1
        if shape.subjects or max(block_count * size * shared, shape.tasks * shape.common_columns**2) > _MAX_ARRAY_SIZE:
            return np.inf
        small_products = (
            (1 + _SMALL_PRODUCT_SIZE / size) * block_count * size**2 * (7 * size + 6 * varying + 6 * shared)
        )
        large_products = 6 * block_count * size * (shared**2 + shape.kernel_columns**2) + 3 * shared**3
        row_passes = _ROW_PASS_PENALTY * (
            8 * shape.labels * (size + shape.common_columns) + 4 * shape.tasks * shape.common_columns**2
        )
        return _OVERHEAD_COST + small_products + large_products + row_passes + 8 * shape.kernel_columns**3

    @classmethod
    def build(cls, columns: Columns, task_count: int, precision: RowArray, previous: Self | None) -> Self:
        (tile_count, tile_size, kernel_count), output_count = columns.kernel.shape, len(precision)
        row_count, varying_count = tile_count * tile_size, kernel_count + columns.own.shape[2]
        *varying, pooled = (
            np.asarray(part).reshape(row_count, -1) for part in (columns.kernel, columns.own, columns.common)
        )
        edges = np.searchsorted(columns.row_task, np.arange(task_count + 1))
        size, common_count = min(varying_count, int(np.diff(edges).max())), pooled.shape[1]
        widths = np.diff(edges).clip(max=size)
        blocks, starts = np.divmod(_pack_tasks(widths, size), size)
        slot_task = np.zeros((blocks.max() + 1, size), int)
        basis = allocate_aligned((output_count, row_count, size))
        remainder = allocate_aligned((output_count, common_count, row_count))
        compressed = np.zeros((output_count, *slot_task.shape, varying_count + common_count))
        remainder_gram = np.zeros((output_count, common_count**2, task_count))
        for output, task in np.ndindex(output_count, task_count):
            if (rows := slice(edges[task], edges[task + 1])).start < rows.stop:
                root = np.sqrt(precision[output, rows, None])
                weighted, outside = root * np.hstack([part[rows] for part in varying]), root * pooled[rows]
                q, r = scipy.linalg.qr(weighted, mode="economic", check_finite=False)
                inside = q.T @ outside
                outside -= q @ inside
                block, slots = blocks[task], slice(starts[task], starts[task] + widths[task])
                basis[output, rows, slots], compressed[output, block, slots] = q, np.hstack([r, inside])
                slot_task[block, slots], remainder[output, :, rows] = task, outside.T
                remainder_gram[output, :, task] = (outside.T @ outside).ravel()
        kernel, own, common = map(np.ascontiguousarray, np.split(compressed, [kernel_count, varying_count], 3))
        tiled = basis.reshape(output_count, tile_count, tile_size, size)
        scale_indices = columns.kernel_scale, columns.own_scale, columns.common_scale
        return cls(
            columns.tile_task,
            blocks[columns.tile_task],
            slot_task,
            tiled,
            kernel,
            own,
            common,
            remainder,
            remainder_gram,
            *scale_indices,
            columns.score_basis,
        )

    def factorize(self, covariance: Covariance, task_weight: Array) -> BlockFactor:
        xp, scales = get_namespace(task_weight, covariance.scales), covariance.scales
        output_count, block_count, size, _ = self.kernel.shape
        own, shared = (part[self.slot_task] for part in covariance.tasks)
        linked = self.score_basis @ covariance.views.to_matrix() @ self.score_basis.T
        variances = scales[self.kernel_scale] ** 2 + _RELATIVE_JITTER * (linked.diagonal() + scales[0] ** 2)
        root_weight, common_scales = xp.sqrt(task_weight), scales[self.common_scale]
        kernel = self.kernel @ xp.linalg.cholesky(linked + xp.diag(variances))
        slot_weight, is_same_task = (
            root_weight[self.slot_task, None],
            self.slot_task[:, None] == self.slot_task[..., None],
        )
        private = slot_weight * xp.concatenate([kernel * own[..., None], self.own * scales[self.own_scale]], 3)
        spread = (kernel[:, :, :, None] * shared[..., None]).reshape(output_count, block_count, size, -1)
        loadings = slot_weight * xp.concatenate([spread, self.common * common_scales], 3)
        outside = self.remainder_gram.reshape(-1, len(task_weight)) @ task_weight
        outside = outside.reshape(output_count, *2 * common_scales.shape) * xp.outer(common_scales, common_scales)
        corner = xp.eye(loadings.shape[3]) + xp.pad(outside, ((0, 0), (spread.shape[3], 0), (spread.shape[3], 0)))
        system = factorize_bordered(xp.eye(size) + is_same_task * compute_row_gram(private), loadings, corner)
        return BlockFactor(system, root_weight, common_scales)

    def solve(self, factor: BlockFactor, values: RowArray) -> RowArray:
        xp = get_namespace(values, factor.root_weight)
        output_count, tile_count, tile_size, _ = self.basis.shape
        by_tile = (values.reshape(output_count, tile_count, 1, tile_size) @ self.basis)[:, :, 0]
        compressed = xp.zeros(self.kernel.shape[:3])
        if xp is np:
            np.add.at(compressed, (slice(None), self.tile_block), by_tile)
        else:
            compressed = compressed.at[:, self.tile_block].add(by_tile)
        root_weight = xp.repeat(factor.root_weight[self.tile_task], tile_size)
        first_common = factor.system.corner.shape[1] - len(factor.common_scales)
        outside = (self.remainder @ (values * root_weight)[..., None])[..., 0] * factor.common_scales
        residual, shared = factor.system.solve(compressed, -xp.pad(outside, ((0, 0), (first_common, 0))))
        fitted = (self.basis @ (compressed - residual)[:, self.tile_block, :, None]).reshape(values.shape)
        return (
            values
            - fitted
            - root_weight * ((factor.common_scales * shared[:, None, first_common:]) @ self.remainder)[:, 0]
        )

    def compute_inverse_diagonal(self, factor: BlockFactor) -> RowArray:
        _, tile_count, tile_size, size = self.basis.shape
        edges, diagonals = np.searchsorted(self.tile_task, np.arange(len(factor.root_weight) + 1)) * tile_size, []
        for output, inverse_root in enumerate(factor.system.core.invert_root()):
            basis, first_common = self.basis[output].reshape(-1, size), len(inverse_root) - len(factor.common_scales)
            for task in np.flatnonzero(np.diff(edges)):
                rows, block = slice(edges[task], edges[task + 1]), self.tile_block[edges[task] // tile_size]
                loadings = basis[rows] @ factor.system.solved_border[output, block]
                loadings[:, first_common:] += (
                    self.remainder[output, :, rows].T * factor.root_weight[task] * factor.common_scales
                )
                private = ((basis[rows] - basis[rows] @ factor.system.block_inverse[output, block]) * basis[rows]).sum(
                    1
                )
                diagonals.append(1 - private - ((loadings @ inverse_root.T) ** 2).sum(1))
        return np.concatenate(diagonals).reshape(-1, tile_count * tile_size)


def _pack_tasks(widths: Annotated[np.ndarray, "tasks"], size: int) -> Annotated[np.ndarray, "tasks"]:
    """Each task's first slot, counted over all blocks, by first-fit-decreasing bin packing."""
    used, first_slots = np.zeros(len(widths), int), np.zeros(len(widths), int)
    for task in np.argsort(-widths, kind="stable")[: np.count_nonzero(widths)]:
        block = np.argmax(used + widths[task] <= size)
        first_slots[task] = block * size + used[block]
        used[block] += widths[task]
    return first_slots
