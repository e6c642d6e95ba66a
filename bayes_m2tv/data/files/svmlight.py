"""SVMlight files, with `qid` as the task."""

import io
import warnings
from typing import NamedTuple

import numpy as np
from scipy import sparse
lazy from sklearn.datasets import load_svmlight_file

from bayes_m2tv.data.files.source import get_extension, prefix_errors, read_text
from bayes_m2tv.data.files.writing import FilePath

SVMLIGHT_EXTENSIONS = {".svm", ".svmlight", ".libsvm"}
MAX_FEATURE_NUMBER = 2**25
# scikit-learn's time grows with the square of the number of lines that have a qid.
_BATCH_LINE_COUNT = 2000


class SparseRows(NamedTuple):
    """The content of an SVMlight file."""

    X: sparse.csr_array
    """Feature number j is column j, so a one-based file has an empty column 0."""
    y: np.ndarray
    """The labels; NaN for an unlabelled row."""
    task: np.ndarray | None
    """Each row's `qid`, if the file has them."""


def is_svmlight(path: FilePath) -> bool:
    """Whether `path` has an SVMlight extension."""
    return get_extension(path) in SVMLIGHT_EXTENSIONS


def read_svmlight(path: FilePath, n_features: int | None = None) -> SparseRows:
    """Read a local SVMlight file, gzipped or not. If `n_features` is given, X has exactly that width."""
    with prefix_errors(path):
        lines = read_text(path).encode().splitlines()
        starts = range(0, len(lines), _BATCH_LINE_COUNT)
        batches = [_parse_lines(lines[start : start + _BATCH_LINE_COUNT], start + 1) for start in starts]
        if not any(len(labels) for _, labels, _ in batches):
            raise ValueError("the file has no rows")
        blocks, labels, qids = zip(*batches, strict=True)
        y, task = np.concatenate(labels), np.concatenate(qids)
        if 0 < len(task) < len(y):
            raise ValueError(f"only {len(task)} of its {len(y)} rows have a qid")
        width = n_features or max(block.shape[1] for block in blocks)
        if width > MAX_FEATURE_NUMBER + 1:
            raise ValueError(f"feature number {width - 1:,} exceeds the limit of {MAX_FEATURE_NUMBER:,}")
    if unseen_count := sum(int((block.indices >= width).sum()) for block in blocks):
        warnings.warn(
            f"ignored {unseen_count:,} values of features above {width - 1}, the largest seen in fitting", stacklevel=2
        )
    for block in blocks:
        block.resize(block.shape[0], width)
    return SparseRows(sparse.csr_array(sparse.vstack(blocks, format="csr")), y, task if len(task) else None)


def _parse_lines(lines: list[bytes], first_line: int) -> tuple[sparse.csr_matrix, np.ndarray, np.ndarray]:
    try:
        return load_svmlight_file(io.BytesIO(b"\n".join(lines)), zero_based=True, query_id=True)
    except (ValueError, OverflowError, IndexError) as error:
        # scikit-learn's error has no line number, so parse each line alone to find it.
        if len(lines) > 1:
            for offset, line in enumerate(lines):
                _parse_lines([line], first_line + offset)
        raise ValueError(f"line {first_line} is not `label qid:task number:value ...` ({error!s:.100})") from error
