"""Split a vocabulary into the view common to all tasks and each task's own view."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from bayes_m2tv.data.groups import learn_tasks
from bayes_m2tv.data.labels import match_labels

COMMON_VIEW = "common"


class VocabularyViews(dict[str, sparse.csr_array | sparse.csc_array]):
    """A dict from view name to matrix that also stores the split."""

    columns: dict[str, np.ndarray]
    """Each view's columns of the document-term matrix."""
    task_names: tuple[Hashable, ...]
    n_words: int


def split_vocabulary(words: Any, task: Any, *, like: VocabularyViews | None = None) -> VocabularyViews:
    """Split a document-term matrix into views for `fit`.

    "common" holds the words that every task uses. "only <task>" holds that task's other words, and is empty in
    the rows of other tasks. A view with no words is omitted. For new rows, pass the training rows' result as
    `like` to get the same views and columns; a new task then has only the common view.
    """
    if np.ndim(words) != 2:
        raise ValueError(f"words must be a 2-D document-term matrix; got ndim={np.ndim(words)}")
    words = sparse.csr_array(words, dtype=float, copy=True)
    words.sum_duplicates()
    words.eliminate_zeros()
    if not pd.api.types.is_list_like(task) or len(task) != words.shape[0]:
        raise ValueError(f"task must have one value for each of the {words.shape[0]} rows of words")
    names, codes = learn_tasks(pd.Series(task), words.shape[0])
    if like is not None and not isinstance(like, VocabularyViews):
        raise ValueError(f"like must be an earlier result of split_vocabulary; got {type(like).__name__}")
    if like is not None and words.shape[1] != like.n_words:
        raise ValueError(f"words has {words.shape[1]} columns, but like.n_words={like.n_words}")

    views = VocabularyViews()
    views.n_words = words.shape[1]
    if like is None:
        views.task_names, views.columns = names, _learn_columns(words, codes, names)
    else:
        views.task_names, views.columns = like.task_names, like.columns
        new, codes = match_labels(like.task_names, pd.Series(task), "The task", required=True)
        names = like.task_names + new
    rows = pd.Series(codes).groupby(codes).indices
    own_rows = {_format_view_name(names[code]): task_rows for code, task_rows in rows.items()}
    for name, columns in views.columns.items():
        if name == COMMON_VIEW:
            views[name] = words[:, columns]
        else:
            views[name] = _build_task_view(words, own_rows.get(name, np.empty(0, int)), columns)
    return views


def _format_view_name(task: Hashable) -> str:
    return f"only {task}"


def _learn_columns(words: sparse.csr_array, codes: np.ndarray, names: tuple[Hashable, ...]) -> dict[str, np.ndarray]:
    if not words.nnz:
        raise ValueError("words is empty: no document has a word")
    entry_task = np.repeat(codes, np.diff(words.indptr))
    task_uses_word = sparse.csr_array(
        (np.ones(words.nnz, bool), (entry_task, words.indices)), (len(names), words.shape[1])
    )
    is_common = np.bincount(task_uses_word.indices, minlength=words.shape[1]) == len(names)
    task_columns = {
        _format_view_name(name): columns[~is_common[columns]]
        for name, columns in zip(names, np.split(task_uses_word.indices, task_uses_word.indptr[1:-1]), strict=True)
    }
    views = {COMMON_VIEW: np.flatnonzero(is_common)} | task_columns
    return {name: columns for name, columns in views.items() if len(columns)}


def _build_task_view(words: sparse.csr_array, rows: np.ndarray, columns: np.ndarray) -> sparse.csc_array:
    """CSC storage and a binary search of `columns` make the cost independent of other tasks' rows and words."""
    entries = words[rows].tocoo()
    indices = np.searchsorted(columns, entries.col).clip(max=len(columns) - 1)
    is_in_view = columns[indices] == entries.col
    return sparse.csc_array(
        (entries.data[is_in_view], (rows[entries.row[is_in_view]], indices[is_in_view])), (words.shape[0], len(columns))
    )
