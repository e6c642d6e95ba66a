"""Format 1's ridge term for wide views, which a draw does not store. Saved predictions depend on this arithmetic.

Its mean given a draw is rebuilt within the labelled rows' span, or read from moments. The remainder is normal noise,
along a unit vector that is hashed from the row.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Annotated

import numpy as np
from scipy import sparse

from bayes_m2tv.data.dataset import to_dense
from bayes_m2tv.features.features import Design
from bayes_m2tv.features.scaling import ScaledView
from bayes_m2tv.posterior.linear_predictor import RowDraws
from bayes_m2tv.serialization.format_1.new_tasks import LoadedTask
from bayes_m2tv.serialization.format_1.posterior import ConvertedPosterior

_HASH_WIDTH, _HASH_OFFSET, _NOISE_STREAM = 64, 1e-9, 0
_SPAN_TOLERANCE = 1e-9
_MAX_REBUILT_SIZE, _CHUNK_SIZE = 2**25, 2**21


class Ridge:
    def __init__(self, posterior: ConvertedPosterior, new_tasks: Sequence[LoadedTask]) -> None:
        self.posterior, self.new_tasks = posterior, new_tasks
        self.model, self.draws = posterior.model, posterior.flat
        first_ridge_scale = self.draws["decay"].shape[1]
        self._scales = self.draws["scales"][:, first_ridge_scale : first_ridge_scale + len(self.model.design.views)]
        self._rebuilt: dict[int, np.ndarray] = {}

    def add_draws(self, design: Design, task_rows: dict[int, np.ndarray], eta: RowDraws) -> None:
        add_mean = self._add_span_part if self.posterior.spans else self._add_moment_means
        variance = add_mean(design, task_rows, eta)
        for task, rows in task_rows.items():
            if task >= self.model.task_count:
                norms = np.column_stack([view.take(rows).compute_squared_norms() for view in design.views]).clip(0)
                prior_variance = norms @ self._scales.T**2
                if self.model.features.clusters is not None:
                    # A new task has no clusters, so their term's variance joins the remainder.
                    prior_variance += design.own[rows, :1] * self.draws["scales"][:, -1] ** 2
                variance[rows] += prior_variance * self.new_tasks[task - self.model.task_count].spread ** 2
        eta += np.sqrt(variance, out=variance) * (self._hash_rows(design.views) @ self._noise)

    def _add_span_part(self, design: Design, task_rows: dict[int, np.ndarray], eta: RowDraws) -> RowDraws:
        """Add the term within the span to `eta`, and return the variance outside the span, which is the prior's."""
        parts = self._compute_coordinates(design.views)
        norms = np.column_stack([view.compute_squared_norms() for view in design.views])
        outside = norms - np.column_stack([(part**2).sum(1) for part in parts])
        outside[outside <= _SPAN_TOLERANCE * (1 + np.abs(norms))] = 0.0
        coordinates, variance, tasks = np.hstack(parts), outside @ self._scales.T.astype(float) ** 2, list(task_rows)
        chunk_length = max(1, _MAX_REBUILT_SIZE // (self.posterior.draw_count * max(coordinates.shape[1], 1)))
        for start in range(0, len(tasks), chunk_length):
            for task, coefficients in self._compute_span_coefficients(
                tasks[start : start + chunk_length], chunk_length
            ).items():
                rows = task_rows[task]
                eta[rows] += coordinates[rows] @ coefficients.T
                variance[rows] *= (self._compute_task_root(task) ** 2).sum(1)
        return variance

    def _add_moment_means(self, design: Design, task_rows: dict[int, np.ndarray], eta: RowDraws) -> RowDraws:
        """Add the term's mean to `eta`, and return its variance."""
        variance, output = np.zeros_like(eta), self.posterior.output
        for task, rows in task_rows.items():
            weights = self._compute_task_weights(task).mean(0)
            for index, view in enumerate(view.take(rows) for view in design.views):
                mean, sd = (
                    moment[output].reshape(-1, len(weights)) for moment in self.posterior.moments[f"ridge {index}"]
                )
                used = np.flatnonzero(weights)
                eta[rows] += view.dot(mean[:, used] @ weights[used, None])
                variance[rows] += view.values**2 @ (sd[:, used] ** 2 @ np.abs(weights[used, None]))
        return variance

    def _compute_coordinates(self, views: Sequence[ScaledView]) -> list[np.ndarray]:
        """A span can have many more anchors than columns, and then projecting onto its basis is cheaper."""
        return [
            view.dot(span.anchors.transposed_dot(span.whitening))
            if len(view.offset) <= len(span.whitening)
            else span.compute_coordinates(view)
            for view, span in zip(views, self.posterior.spans, strict=True)
        ]

    def _compute_task_weights(self, task: int) -> Annotated[np.ndarray, "draws tasks"]:
        """The task as a combination of the fitted tasks."""
        task_count = self.model.task_count
        if task >= task_count:
            return self.new_tasks[task - task_count].compute_weights()
        return np.broadcast_to(1.0 * (np.arange(task_count) == task), (self.posterior.draw_count, task_count))

    def _compute_task_root(self, task: int) -> Annotated[np.ndarray, "draws tasks+graph_rank"]:
        weights = self._compute_task_weights(task)
        shared = np.einsum("st,stq->sq", weights, self.draws["task_shared"])
        return np.hstack([weights * self.draws["task_own"], shared])

    def _compute_span_coefficients(self, tasks: list[int], max_cached_tasks: int) -> dict[int, np.ndarray]:
        if (stored := self.draws.get("ridge/coefficients")) is not None:
            return {task: np.einsum("st,stm->sm", self._compute_task_weights(task), stored) for task in tasks}
        # Threads share the cache, so it is replaced and never mutated.
        cached = self._rebuilt
        if not cached.keys() >= set(tasks):
            total = self.model.task_count + len(self.new_tasks)
            selected_tasks = list(range(total)) if total <= max_cached_tasks else tasks
            cached = self._rebuilt = dict(zip(selected_tasks, self._rebuild_coefficients(selected_tasks), strict=True))
        return {task: cached[task] for task in tasks}

    def _rebuild_coefficients(self, tasks: list[int]) -> Annotated[np.ndarray, "tasks draws coordinates"]:
        """Matheron's rule, from each draw's seed and dual: e = τ root noise + τ² K X' dual."""
        draws, design, task_count = self.draws, self.model.design, self.model.task_count
        parts = self._compute_coordinates(design.views)
        coordinates, view = np.hstack(parts), np.repeat(np.arange(len(parts)), [part.shape[1] for part in parts])
        roots = np.stack([self._compute_task_root(task) for task in tasks], 1)
        shape, result = (len(view), roots.shape[2]), np.empty((len(tasks), len(roots), len(view)), np.float32)
        chunk_length = max(1, _CHUNK_SIZE // (shape[0] * shape[1] + 1))
        for chunk in (slice(start, start + chunk_length) for start in range(0, len(roots), chunk_length)):
            generators = (np.random.RandomState(np.random.PCG64(int(seed))) for seed in draws["ridge/seed"][chunk])
            white = np.stack([rng.standard_normal(shape).T for rng in generators])
            update, scales = np.zeros((len(white), task_count, len(view))), self._scales[chunk][:, None, view]
            for task in np.unique(design.task):
                rows = np.flatnonzero(design.task == task)
                update[:, task] = draws["ridge/dual"][chunk, rows] @ coordinates[rows]
            update *= scales
            white[:, :task_count] += draws["task_own"][chunk, :, None] * update
            white[:, task_count:] += draws["task_shared"][chunk].mT @ update
            result[:, chunk] = (roots[chunk] @ white * scales).swapaxes(0, 1)
        return result

    def _hash_rows(self, views: Sequence[ScaledView]) -> Annotated[np.ndarray, "rows hash_width"]:
        hashed = np.full((len(views[0].present), _HASH_WIDTH), _HASH_OFFSET)
        for view, matrix in zip(views, self._hash_matrices, strict=True):
            hashed += to_dense(view.values @ matrix)
            hashed -= np.outer(view.present, view.offset @ matrix)
        return hashed / np.linalg.norm(hashed, axis=1, keepdims=True)

    @cached_property
    def _hash_matrices(self) -> list[sparse.csr_array]:
        rng, matrices = np.random.RandomState(0), []
        for width in map(len, self.model.features.basis):
            entries = (rng.standard_normal(width), rng.randint(_HASH_WIDTH, size=width), np.arange(width + 1))
            matrices.append(sparse.csr_array(entries, shape=(width, _HASH_WIDTH)))
        return matrices

    @cached_property
    def _noise(self) -> Annotated[np.ndarray, "hash_width draws"]:
        return self.posterior.draw_noise((_NOISE_STREAM,), (_HASH_WIDTH,)).T
