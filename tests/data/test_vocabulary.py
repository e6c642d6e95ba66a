import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from bayes_m2tv import split_vocabulary

WORDS = sparse.csr_matrix([[1, 2, 0, 0, 0], [3, 0, 4, 0, 0], [5, 0, 6, 7, 0], [8, 0, 0, 0, 0]])
TASK = ["a", "a", "b", "c"]


def to_lists(views):
    return {name: view.toarray().tolist() for name, view in views.items()}


def test_common_view_has_words_used_by_every_task():
    assert to_lists(split_vocabulary(WORDS, TASK)) == {
        "common": [[1], [3], [5], [8]],
        "only a": [[2, 0], [0, 4], [0, 0], [0, 0]],
        "only b": [[0, 0], [0, 0], [6, 7], [0, 0]],
    }


def test_like_reuses_training_split_after_pickling():
    training = pickle.loads(pickle.dumps(split_vocabulary(WORDS, TASK)))
    views = split_vocabulary(np.tile([1, 2, 3, 4, 5], (2, 1)), ["new", "B "], like=training)
    assert to_lists(views) == {"common": [[1], [1]], "only a": [[0, 0], [0, 0]], "only b": [[0, 0], [3, 4]]}
    assert views.columns["only b"].tolist() == [2, 3]


def test_explicit_zero_is_ignored_and_input_is_unchanged():
    words = sparse.csr_array(([1.0, 0.0, 1.0, 2.0], [0, 1, 0, 1], [0, 2, 4]))
    assert to_lists(split_vocabulary(words, [(1, 2), (3, 4)])) == {"common": [[1], [1]], "only (3, 4)": [[0], [2]]}
    assert words.nnz == 4


@given(st.integers(0, 10**6), st.integers(1, 5))
def test_views_sum_to_input_matrix(seed, n_tasks):
    rng = np.random.default_rng(seed)
    words, task = rng.poisson(0.4, (12, 15)), rng.integers(n_tasks, size=12)
    views, total = split_vocabulary(sparse.coo_array(words), task), np.zeros(words.shape)
    for name, view in views.items():
        total[:, views.columns[name]] += view.toarray()
    np.testing.assert_array_equal(total, words)
    common = np.all([words[task == name].any(axis=0) for name in set(task)], axis=0)
    assert list(views.columns.get("common", [])) == list(np.flatnonzero(common))


def test_storage_does_not_grow_with_tasks_times_rows():
    words = sparse.random_array((10_000, 200_000), density=2e-5, random_state=np.random.default_rng(0))
    views = split_vocabulary(words, np.arange(10_000) % 500)
    assert sum(view.nnz for view in views.values()) == words.nnz
    assert sum(len(view.indptr) for view in views.values()) < 2 * words.nnz


@pytest.mark.parametrize(
    ("words", "task", "like", "message"),
    [
        (["some text"], ["a"], None, "document-term matrix"),
        (WORDS, TASK[:3], None, "each of the 4 rows"),
        (WORDS, "task", None, "each of the 4 rows"),
        (WORDS, ["a", "a", None, "b"], None, "missing in 1 of 4 rows"),
        (WORDS * 0, TASK, None, "empty"),
        (WORDS, TASK, {}, "earlier result"),
        (WORDS[:, :4], TASK, split_vocabulary(WORDS, TASK), "4 columns"),
    ],
)
def test_invalid_input_raises_value_error(words, task, like, message):
    with pytest.raises(ValueError, match=message):
        split_vocabulary(words, task, like=like)
