import gzip

import numpy as np
import pytest
from scipy import sparse

from bayes_m2tv.data.files import read_svmlight


@pytest.fixture
def read_content(tmp_path):
    def read_content(text, **options):
        (tmp_path / "t.svm.gz").write_bytes(gzip.compress(text.encode()))
        return read_svmlight(tmp_path / "t.svm.gz", **options)

    return read_content


def test_read_svmlight_returns_features_labels_and_tasks(read_content):
    X, y, task = read_content("\ufeff# mail\r\n+1 qid:4 1:0.5 3:2 # first\r\n\r\nnan qid:2 2:1\r\n")
    assert isinstance(X, sparse.csr_array)
    assert X.toarray().tolist() == [[0, 0.5, 0, 2], [0, 0, 1, 0]]
    np.testing.assert_array_equal(y, [1, np.nan])
    assert task.tolist() == [4, 2]


def test_feature_number_equals_column_index(read_content):
    assert read_content("1 0:7 2:5\n").X.toarray().tolist() == [[7, 0, 5]]
    assert read_content("1 2:5\n", n_features=4).X.toarray().tolist() == [[0, 0, 5, 0]]
    assert read_content("1 2:5\n").task is None


def test_features_beyond_n_features_are_ignored_with_warning(read_content):
    with pytest.warns(UserWarning, match="ignored 2 values of features above 1"):
        assert read_content("1 1:3 2:5 9:1\n", n_features=2).X.toarray().tolist() == [[0, 3]]


def test_row_order_is_preserved_across_batches(read_content):
    X, y, task = read_content("".join(f"{row} qid:{row % 3} {row}:1\n" for row in range(4500)))
    assert X.indices.tolist() == y.tolist() == list(range(4500))
    assert task.tolist() == [0, 1, 2] * 1500


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no rows"),
        ("# only a comment\n", "no rows"),
        ("1 qid:1 1:1\n1 1:1\n", "only 1 of its 2 rows have a qid"),
        ("1 1:1\n" * 2500 + "1 1:0,5\n", "line 2501"),
        ("1 2:1 1:1\n", "line 1 .*sorted"),
        ("1 99999999999:1\n", "line 1"),
        ("1 999999999:1\n", "exceeds the limit"),
    ],
    ids=lambda value: value[:20],
)
def test_invalid_file_raises_value_error(read_content, text, message):
    with pytest.raises(ValueError, match=message):
        read_content(text)
