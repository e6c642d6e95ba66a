"""Joint draws of η for any rows and tasks. Noise is keyed by what it belongs to, so batches of rows agree."""

import zlib
from collections.abc import Sequence
from dataclasses import replace
from enum import IntEnum
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Annotated

import numpy as np
from scipy import sparse

from bayes_m2tv.data.dataset import Matrix
from bayes_m2tv.features.features import Design
from bayes_m2tv.features.scaling import ScaledView
from bayes_m2tv.model.terms.clusters import WordClusters
from bayes_m2tv.model.terms.term import SKETCH_WIDTH, PriorColumns, Term, build_sketch
from bayes_m2tv.model.terms.views import Views
from bayes_m2tv.posterior.new_tasks import NewTask
from bayes_m2tv.posterior.posterior import Posterior

type RowDraws = Annotated[np.ndarray, "rows draws"]

_CHUNK_SIZE = 2**22
_CACHED_NOISE_ARRAYS = 64
# A column that was missing in at most this share of the labelled rows counts as complete.
_MAX_COMPLETE_MISSING_SHARE = 0.02


class _Stream(IntEnum):
    PRIOR_COLUMNS = 200
    NEW_TASK = 201
    COMPONENTS = 202
    MOMENTS = 203
    DONORS = 204


class LinearPredictor:
    """One output's η, as (rows, chains × draws). Task codes from the fitted count on index `new_tasks`."""

    is_joint_over_tasks = True
    """False in a subclass whose noise depends on the row alone, and so repeats in every task."""

    def __init__(self, posterior: Posterior, new_tasks: Sequence[NewTask] = (), output: int = 0) -> None:
        self.posterior, self.model, self.new_tasks, self.output = posterior, posterior.model, new_tasks, output
        self._draw_keyed_noise = lru_cache(_CACHED_NOISE_ARRAYS)(self._draw_keyed_noise)  # type: ignore[method-assign]

    def __call__(self, design: Design, terms: Sequence[Term] | None = None) -> RowDraws:
        return compute_output_etas([self], design, terms)[0]

    def add_term(
        self, term: Term, columns: Matrix, design: Design, task_rows: dict[int, np.ndarray], eta: RowDraws
    ) -> None:
        if term.name in self.posterior.moments:
            mean, sd = (values[self.output] for values in self.posterior.moments[term.name])
            noise = self._draw_term_noise(_Stream.MOMENTS, term, (), (SKETCH_WIDTH,))
            eta += (columns @ mean)[:, None] + (columns * sd @ build_sketch(len(sd), 0)).toarray() @ noise.T
        elif term.sharing == "common":
            used = np.unique(columns.indices) if sparse.issparse(columns) else slice(None)
            eta += columns[:, used] @ self._get_stored(term)[:, 0, used].T
        else:
            new_coefficients = self._draw_new_coefficients(
                term, [task for task in task_rows if task >= self.model.task_count]
            )
            for task, rows in task_rows.items():
                coefficients = new_coefficients[task] if task in new_coefficients else self._get_stored(term)[:, task]
                eta[_simplify_index(rows)] += columns[rows] @ coefficients.T
        for prior_columns in term.compute_prior_columns(design):
            self._add_prior_columns(term, prior_columns, task_rows, eta)
        if isinstance(term, WordClusters):
            self._borrow_clusters(term, design, task_rows, eta)

    def _get_stored(self, term: Term) -> Annotated[np.ndarray, "draws tasks columns"]:
        return self.posterior.flat[f"coefficients/{term.name}"][:, self.output]

    def _get_scales(self, term: Term, indices: np.ndarray | int) -> np.ndarray:
        return self.posterior.flat["scales"][:, self.model.scale_offsets[term.name] + indices] * (indices >= 0)

    def _draw_term_noise(self, stream: _Stream, term: Term, key: tuple[int, ...], shape: tuple[int, ...]) -> np.ndarray:
        return self.posterior.draw_noise((stream, zlib.crc32(term.name.encode()), self.output, *key), shape)

    def _draw_new_coefficients(self, term: Term, tasks: list[int]) -> dict[int, Annotated[np.ndarray, "draws columns"]]:
        stored, coefficients = self._get_stored(term), {}
        for task in tasks:
            scales = self._get_scales(term, term.get_scale_indices(stored.shape[2]))
            coefficients[task] = scales * self._draw_term_noise(_Stream.NEW_TASK, term, (task,), stored.shape[2:])
        if tasks and isinstance(term, Views):
            shape, basis = (len(self.model.structure.views.pairs), term.basis[0].shape[1]), term.get_score_basis()
            step = max(1, _CHUNK_SIZE // (shape[0] * shape[1] * self.posterior.draw_count))
            for chunk in (tasks[start : start + step] for start in range(0, len(tasks), step)):
                white = np.stack([self._draw_term_noise(_Stream.COMPONENTS, term, (task,), shape) for task in chunk], 2)
                for task, scores in zip(chunk, self._correlate_components(white).swapaxes(0, 1), strict=True):
                    coefficients[task] += scores @ basis.T
        if term.sharing == "kernel":
            for task in tasks:
                links, weight, spread = self.new_tasks[task - self.model.task_count]
                coefficients[task] = spread[:, None] * coefficients[task] + weight[:, None] * (
                    links.astype(stored.dtype) @ stored
                )
        return coefficients

    def _correlate_components(self, white: Annotated[np.ndarray, "draws pairs tasks rank"]) -> np.ndarray:
        step = max(1, _CHUNK_SIZE // (max(white.shape[1], self.model.truncation) * white.shape[3] ** 2))
        chunks = [slice(start, start + step) for start in range(0, len(white), step)]
        return np.concatenate(
            [self.posterior.compute_view_covariance(chunk).correlate(white[chunk]) for chunk in chunks]
        )

    def _add_prior_columns(
        self, term: Term, columns: PriorColumns, task_rows: dict[int, np.ndarray], eta: RowDraws
    ) -> None:
        scale, keys = self._get_scales(term, columns.scale_index), tuple(columns.keys.tolist())
        if term.sharing == "common":
            eta += columns.values @ (self._draw_keyed_noise(term.name, 0, keys) * scale)
            return
        for task, rows in task_rows.items():
            if (values := columns.values[rows]).any():
                noise = sum(
                    self._draw_keyed_noise(term.name, source, keys) * weight
                    for source, weight in self._get_noise_sources(task)
                )
                eta[rows] += values @ noise * scale

    def _get_noise_sources(self, task: int) -> list[tuple[int, Annotated[np.ndarray, "draws"]]]:
        """A task's row of K's root. A new task's own source includes the own parts of the tasks that it follows."""
        own, shared = self.posterior.flat["task_own"], self.posterior.flat["task_shared"]
        if task < self.model.task_count:
            own_weight, shared_weights = own[:, task], shared[:, task]
        else:
            links, weight, spread = self.new_tasks[task - self.model.task_count]
            own_weight, shared_weights = (
                np.sqrt(spread**2 + weight**2 * (own**2 @ links**2)),
                weight[:, None] * (links @ shared),
            )
        return [*enumerate(shared_weights.T), (shared.shape[2] + task, own_weight)]

    def _draw_keyed_noise(
        self, term_name: str, source: int, keys: tuple[int, ...]
    ) -> Annotated[np.ndarray, "keys draws"]:
        prefix = (_Stream.PRIOR_COLUMNS, zlib.crc32(term_name.encode()), self.output, source)
        return np.array([self.posterior.draw_noise((*prefix, key)) for key in keys], np.float32)

    def _borrow_clusters(self, term: Term, design: Design, task_rows: dict[int, np.ndarray], eta: RowDraws) -> None:
        """A task without labels cannot interpret its clusters, so its rows join the labelled tasks', weighted by K."""
        features, coefficients, source_tasks = self.model.features, self._get_stored(term), self._labelled_tasks
        assert features.clusters is not None
        for task in np.setdiff1d(list(task_rows), source_tasks):
            rows = task_rows[task]
            chosen = design.take(rows)
            if task < self.model.task_count:
                shared = self.posterior.flat["task_shared"]
                weights = np.einsum("sq,stq->ts", shared[:, task], shared[:, source_tasks])
                # What is borrowed replaces the share of the task's own term that it has in common with the others.
                eta[rows] -= chosen.own[:, 1:] @ (
                    coefficients[:, task].T * (1 - self.posterior.flat["task_own"][:, task])
                )
            else:
                links, weight, _ = self.new_tasks[task - self.model.task_count]
                weights = np.outer(links[source_tasks], weight) * self.model.task_count
            words = features.stack_unweighted_words(chosen)
            for source_task, weight in zip(source_tasks, weights / len(source_tasks), strict=True):
                memberships = (
                    features.clusters.compute_memberships(words, np.full(len(rows), source_task)) * chosen.own[:, :1]
                )
                eta[rows] += memberships @ (coefficients[:, source_task].T * weight)

    @cached_property
    def _labelled_tasks(self) -> np.ndarray:
        return np.unique(self.model.design.task)

    def add_missing_features(self, design: Design, task_rows: dict[int, np.ndarray], eta: RowDraws) -> None:
        """In each draw, missing cells take the values of one random labelled row, in place of the column's mean."""
        linear_terms = [term for term in self.model.terms if term.is_linear_in_views]
        for view, cells in enumerate(design.missing):
            if cells is None or not cells.any() or (donors := self._donors[view]) is None:
                continue
            has_view = self.model.features.scalers[view].has
            for task, rows in task_rows.items():
                columns = np.flatnonzero(cells[rows].any(0) & donors.any(1))
                if len(columns) and (task >= len(has_view) or has_view[task]):
                    values, zeros = sparse.eye_array(cells.shape[1], format="csr")[columns], np.zeros(len(columns))
                    unit_rows = ScaledView(values, np.zeros(cells.shape[1]), zeros)
                    slopes = self(build_view_design(design, np.full(len(columns), task), view, unit_rows), linear_terms)
                    eta[rows] += cells[rows][:, columns] @ (slopes * donors[columns])

    @cached_property
    def _donors(self) -> list[Annotated[np.ndarray, "view_columns draws"] | None]:
        """Centred. Without an error scale, the fit has absorbed the uncertainty of columns that it saw missing."""
        design = self.model.design
        donors: list[np.ndarray | None] = []
        rows = (self.posterior.draw_noise((_Stream.DONORS,), uniform=True) * len(design)).astype(int)
        for view, cells in zip(design.views, design.missing or [None] * len(design.views), strict=True):
            if cells is None:
                donors.append(None)
                continue
            share, values = cells.mean(0), view.values[rows].T
            is_used = (share < 1) & (self.model.likelihood.has_noise | (share <= _MAX_COMPLETE_MISSING_SHARE))
            donors.append(
                (values - values.mean(1, keepdims=True)) * (is_used / np.sqrt(np.where(is_used, 1 - share, 1)))[:, None]
            )
        return donors


def compute_output_etas(
    predictors: Sequence[LinearPredictor], design: Design, terms: Sequence[Term] | None = None
) -> Annotated[np.ndarray, "outputs rows draws"]:
    """The sum of `terms`. The default is all of them, with the uncertainty that missing features add."""
    etas = np.zeros((len(predictors), len(design), predictors[0].posterior.draw_count))
    order = np.argsort(design.task, kind="stable")
    tasks, starts = np.unique(design.task[order], return_index=True)
    task_rows = dict(zip(tasks.tolist(), np.split(order, starts[1:]), strict=True))
    # By the term's identity, since the outputs of a converted model can have different terms of one name.
    columns: dict[int, Matrix] = {}
    for predictor, eta in zip(predictors, etas, strict=True):
        for term in predictor.model.terms if terms is None else terms:
            if id(term) not in columns:
                columns[id(term)] = term.compute_columns(design)
            predictor.add_term(term, columns[id(term)], design, task_rows, eta)
        if terms is None:
            predictor.add_missing_features(design, task_rows, eta)
    return etas


def _simplify_index(rows: np.ndarray) -> np.ndarray | slice:
    """A slice if the ascending `rows` are consecutive, so that an update in place makes no copy."""
    return slice(rows[0], rows[-1] + 1) if rows[-1] - rows[0] == len(rows) - 1 else rows


def build_blank_design(like: Design, task: np.ndarray) -> Design:
    """Rows on which the intercepts, the word clusters and every term that is linear in the views are 0."""
    row_count, widths = len(task), [len(view.offset) for view in like.views]
    views = tuple(
        ScaledView(sparse.csr_array((row_count, width)), np.zeros(width), np.zeros(row_count)) for width in widths
    )
    return Design(task, views, np.zeros((row_count, like.own.shape[1])), np.zeros((row_count, like.common.shape[1])))


def build_view_design(like: Design, task: np.ndarray, index: int, view: ScaledView) -> Design:
    """A blank design, with `view` as the view at `index`."""
    blank = build_blank_design(like, task)
    return replace(blank, views=(*blank.views[:index], view, *blank.views[index + 1 :]))


def build_direction_design(
    like: Design, task: np.ndarray, directions: Annotated[sparse.csr_array, "rows columns"]
) -> Design:
    """A blank design whose rows are `directions` in the stacked views. Its linear terms give slopes along them."""
    blank, edges = build_blank_design(like, task), np.cumsum([0, *(len(view.offset) for view in like.views)])
    spans = zip(blank.views, pairwise(edges), strict=True)
    return replace(blank, views=tuple(replace(view, values=directions[:, first:last]) for view, (first, last) in spans))
