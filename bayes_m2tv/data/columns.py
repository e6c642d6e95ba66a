"""One column of a table: inferring its kind, reading its values and encoding them as features."""

import re
import warnings
from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd
from scipy import sparse

from bayes_m2tv.data.dataset import Matrix
from bayes_m2tv.data.dates import infer_date_format, parse_days
from bayes_m2tv.data.labels import learn_labels, match_labels
from bayes_m2tv.data.numeric import parse_numbers
from bayes_m2tv.data.schema import Column
from bayes_m2tv.data.spelling import fold_text, format_values, is_missing_marker
from bayes_m2tv.data.tfidf import apply_tfidf, learn_tfidf
from bayes_m2tv.data.tokens import TOKENIZER_VERSION

MAX_DENSE_LEVELS = 100
BLANK_LEVEL = "(blank)"
_MIN_PADDED_VALUES_TO_WARN = 3
_MIN_QUANTITY_LEVELS_TO_WARN = 20
_QUANTITY_LIKE = re.compile(r"^\W*\d+[^\w]|\b(19|20)\d\d\b")
_CHECK_MARKS = ({"x"}, {"y"}, {"yes"})
_INVALID_VALUE_ADVICE = "Correct the value, leave it empty, or declare the column as categorical or ignored."


def learn_column(name: Hashable, values: pd.Series, declared_kind: str | None = None) -> tuple[Column, Matrix]:
    """The fitted `Column` and its values: numbers or category codes (NaN where missing), or tf-idf weights."""
    description = f"Column {name!r}"
    if declared_kind == "text":
        texts = _get_texts(values)
        words, idf, weights = learn_tfidf(texts)
        missing_fraction = texts.count("") / len(texts)
        return Column(name, "text", missing_fraction, True, words, idf, tokenizer_version=TOKENIZER_VERSION), weights
    if declared_kind is None and not isinstance(values.dtype, pd.CategoricalDtype):
        if date_format := infer_date_format(values, description):
            days = parse_days(values, description, date_format)
            return Column(name, "date", _compute_missing_fraction(days), date_format=date_format), days
        parsed = parse_numbers(values, description)
        if parsed.numeric:
            numbers = parsed.validate_numbers(description, _INVALID_VALUE_ADVICE)
            if len(parsed.zero_padded) >= _MIN_PADDED_VALUES_TO_WARN:
                warnings.warn(
                    f"{description} is read as numbers, despite leading zeros "
                    f"({format_values(parsed.zero_padded, 3)}). If they are codes, list it in categorical_columns.",
                    stacklevel=2,
                )
            missing_fraction, is_sparse = _compute_missing_fraction(numbers), isinstance(values.dtype, pd.SparseDtype)
            is_checkbox = 0 < missing_fraction < 1 and not is_sparse and np.nanmin(numbers) == np.nanmax(numbers) == 1
            if not is_checkbox:
                return Column(name, "number", missing_fraction, is_sparse, unit=parsed.unit), numbers
    levels, codes = learn_labels(values, description, keep_case=declared_kind is not None)
    is_missing = codes < 0
    if is_missing.any() and (len(levels) == 1 or (len(levels) < 4 and set(map(fold_text, levels)) in _CHECK_MARKS)):
        return Column(name, "category", 0.0, levels=(levels[0], BLANK_LEVEL), checkbox=True), is_missing.astype(float)
    numbers = np.where(is_missing, np.nan, codes)
    return Column(name, "category", float(is_missing.mean()), len(levels) > MAX_DENSE_LEVELS, levels), numbers


def warn_unparsed_quantities(column: Column) -> None:
    """Warn if a category's many levels look like numbers or dates in an unsupported format, such as "120/80"."""
    sample = column.levels[:: 1 + len(column.levels) // 1000]
    matches = [level for level in sample if isinstance(level, str) and _QUANTITY_LIKE.search(level)]
    if len(matches) >= max(_MIN_QUANTITY_LEVELS_TO_WARN, len(sample) / 2):
        warnings.warn(
            f"Column {column.name!r} is read as {len(column.levels)} categories, but values such as "
            f"{format_values(matches, 2)} look like numbers or dates. Convert it, or list it in categorical_columns.",
            stacklevel=2,
        )


def read_column(column: Column, values: pd.Series) -> tuple[Matrix, tuple, int]:
    """New values of a fitted column, the levels that are unseen in fitting, and the number of rows with them."""
    description = f"Column {column.name!r}"
    if column.kind == "text":
        return apply_tfidf(column, _get_texts(values)), (), 0
    if column.kind == "date":
        return parse_days(values, description, column.date_format), (), 0
    if column.kind == "number":
        parsed = parse_numbers(values, description, column.unit)
        return parsed.validate_numbers(description, "Correct the value or leave it empty."), (), 0
    unseen, codes = match_labels(column.levels, values, description)
    if column.checkbox:
        codes = np.where(codes < 0, 1, codes)
    is_unseen = codes >= len(column.levels)
    return np.where((codes < 0) | is_unseen, np.nan, codes), unseen, int(is_unseen.sum())


def sparsify_column(column: Column, values: Matrix) -> Matrix:
    """Convert a sparse column's values to its sparse features, which bounds memory. Others are returned unchanged."""
    if not column.sparse or not isinstance(values, np.ndarray):
        return values
    shape = (len(values), column.width)
    if column.kind == "category":
        rows = np.flatnonzero(~np.isnan(values))
        return sparse.coo_array((np.ones(len(rows)), (rows, values[rows].astype(np.intp))), shape=shape)
    rows = np.flatnonzero(np.nan_to_num(values))
    return sparse.coo_array((values[rows], (rows, np.zeros_like(rows))), shape=shape)


def assemble_features(columns: Sequence[Column], values: Sequence[Matrix]) -> Matrix:
    """The features of columns, concatenated. `values` come from `sparsify_column`, and are all dense or all sparse."""
    if columns[0].sparse:
        return sparse.csr_array(sparse.hstack(values, format="csr"))
    features = np.empty((values[0].shape[0], sum(column.width for column in columns)))
    start = 0
    for column, numbers in zip(columns, values, strict=True):
        block = features[:, start : start + column.width]
        if column.kind == "category":
            block[:] = numbers[:, None] == np.arange(column.width)
            block[np.isnan(numbers)] = np.nan
        else:
            block[:, 0] = numbers
        start += column.width
    return features


def _get_texts(values: pd.Series) -> list[str]:
    pairs = zip(values.tolist(), values.isna().tolist(), strict=True)
    return ["" if is_null or is_missing_marker(value) else str(value) for value, is_null in pairs]


def _compute_missing_fraction(numbers: np.ndarray) -> float:
    return float(np.count_nonzero(np.isnan(numbers)) / len(numbers))
