"""Tasks, subjects, classes and categories as integer codes. Only the distinct values are handled in Python."""

import re
import warnings
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayes_m2tv.data.spelling import (
    BOOLEAN_WORDS,
    fold_text,
    format_values,
    get_label_key,
    get_sort_key,
    has_case_variants,
    is_missing_marker,
    is_na_text,
    parse_number,
    to_native,
)

_UPPER_CASE_CODE = re.compile(r"[A-Z]{2,5}")
_LOWER_CASE_CODE = re.compile(r"[a-z]{2}|apac|emea|latam")
_NOT_CODES = BOOLEAN_WORDS.keys() | {"pos", "neg", "male", "high", "low", "good", "bad", "pass", "fail", "ok"}


def factorize(values: pd.Series, description: str) -> tuple[np.ndarray, pd.Index]:
    """Each row's index into the distinct values, or -1 where it is null. `description` names the values in messages."""
    try:
        return pd.factorize(values)
    except (TypeError, NotImplementedError) as error:
        raise ValueError(f"{description} must contain one scalar in each row, not lists, arrays or dicts.") from error


def count_codes(codes: np.ndarray, level_count: int) -> np.ndarray:
    """The number of rows with each code, excluding -1."""
    return np.bincount(codes + 1, minlength=level_count + 1)[1:]


def recode(codes: np.ndarray, code_table: ArrayLike, missing: float = -1) -> np.ndarray:
    """Look each code up in `code_table`; code -1 becomes `missing`."""
    return np.append(np.asarray(code_table, dtype=type(missing)), missing)[codes]


def learn_labels(
    values: pd.Series, description: str, *, keep_case: bool = False, required: bool = False
) -> tuple[tuple, np.ndarray]:
    """The sorted labels, each in its most common spelling, and each row's code (-1 where missing).

    Letter case is also kept for a Categorical, and where ignoring it would leave one label.
    `required` means that no row may be missing, so that "NA" beside any other name is a name.
    """
    codes, distinct = factorize(values, description)
    if isinstance(distinct.dtype, np.dtype) and distinct.dtype.kind in "biuf":
        numbers, ranks = np.unique(distinct.to_numpy(), return_inverse=True)
        return tuple(numbers.tolist()), recode(codes, ranks)
    spellings = [to_native(value) for value in distinct.tolist()]
    present = [index for index, spelling in enumerate(spellings) if not is_missing_marker(spelling)]
    na_indices = [index for index, spelling in enumerate(spellings) if is_na_text(spelling)]
    if na_indices and _is_na_label([spellings[index] for index in present], spellings[na_indices[0]], required):
        present += na_indices
    variants = _group_variants(spellings, present, keep_case or isinstance(values.dtype, pd.CategoricalDtype))
    if len(variants) == 1:
        variants = _group_variants(spellings, present, keep_case=True)
    merged_spellings = [[spellings[index] for index in indices] for indices in variants if len(indices) > 1]
    if not keep_case:
        _warn_merged(merged_spellings, description)
    labels, code_table = _encode_variants(spellings, count_codes(codes, len(spellings)), variants)
    return labels, recode(codes, code_table)


def match_labels(
    known: tuple, values: pd.Series, description: str, *, keep_case: bool = False, required: bool = False
) -> tuple[tuple, np.ndarray]:
    """The labels that are not in `known`, and each row's index into `known` followed by them (-1 where missing)."""
    codes, distinct = factorize(values, description)
    spellings = [to_native(value) for value in distinct.tolist()]
    case_sensitive = keep_case or has_case_variants(known)
    code_by_key = {get_label_key(name, keep_case=case_sensitive): code for code, name in enumerate(known)}
    present = [
        index
        for index, spelling in enumerate(spellings)
        if not is_missing_marker(spelling)
        or (is_na_text(spelling) and (any(map(is_na_text, known)) or _is_na_label(known, spelling, required)))
    ]
    variants = _group_variants(spellings, present, case_sensitive)
    labels, label_indices = _encode_variants(spellings, count_codes(codes, len(spellings)), variants)
    code_table = [code_by_key.get(get_label_key(name, keep_case=case_sensitive), -1) for name in labels]
    if -1 in code_table:
        _match_by_number(known, labels, code_table, across_types_only=keep_case)
    new = [index for index, code in enumerate(code_table) if code < 0]
    for code, index in enumerate(new, len(known)):
        code_table[index] = code
    return tuple(labels[index] for index in new), recode(codes, recode(label_indices, code_table))


def _is_na_label(others: Sequence[Hashable], spelling: str, required: bool) -> bool:
    """Whether "NA" is a label: it occurs among codes such as "EU", and not among numbers or yes and no."""
    names = [str(name).strip() for name in others if parse_number(name) is None]
    if required:
        return not others or any(fold_text(name) not in BOOLEAN_WORDS for name in names)
    pattern = _UPPER_CASE_CODE if spelling.isupper() else _LOWER_CASE_CODE
    code_count = sum(bool(pattern.fullmatch(name)) and name.lower() not in _NOT_CODES for name in names)
    return 2 * code_count >= len(others) > 0


def _group_variants(spellings: list, indices: Iterable[int], keep_case: bool) -> list[list[int]]:
    """The `indices` into `spellings`, grouped by the label that they spell."""
    variants = defaultdict(list)
    for index in indices:
        variants[get_label_key(spellings[index], keep_case=keep_case)].append(index)
    return list(variants.values())


def _encode_variants(spellings: list, counts: np.ndarray, variants: list[list[int]]) -> tuple[tuple, np.ndarray]:
    """The sorted labels, each in its most common spelling, and each spelling's code (-1 if it is in no group)."""

    def choose_spelling(indices: list[int]) -> Hashable:
        if len(indices) == 1:
            return spellings[indices[0]]
        return spellings[min(indices, key=lambda i: (-counts[i], len(repr(spellings[i])), repr(spellings[i])))]

    pairs = sorted(((choose_spelling(group), group) for group in variants), key=lambda pair: get_sort_key(pair[0]))
    code_table = [-1] * len(spellings)
    for code, (_, indices) in enumerate(pairs):
        for index in indices:
            code_table[index] = code
    return tuple(name for name, _ in pairs), np.array(code_table, dtype=np.intp)


def _warn_merged(merged_spellings: list[list], description: str) -> None:
    # 1, 1.0 and "1" are one value in several types, not several spellings.
    groups = [
        sorted(group) for group in merged_spellings if isinstance(get_label_key(group[0]), str) and _are_strings(group)
    ]
    if groups:
        warnings.warn(
            f"{description}: these spellings are merged: {'; '.join(format_values(group) for group in groups[:5])}"
            f"{f'; and {len(groups) - 5} more' if len(groups) > 5 else ''}. To keep them distinct, rename them; "
            "if they differ only in letter case, use a pandas Categorical or list the column in categorical_columns.",
            stacklevel=3,
        )


def _are_strings(values: list) -> bool:
    return all(isinstance(value, str) for value in values)


def _match_by_number(known: tuple, labels: tuple, code_table: list[int], *, across_types_only: bool) -> None:
    """Match 7 to "007", as when only one of two files was parsed, unless that is ambiguous or merges two labels."""
    candidates = defaultdict(list)
    for code, name in enumerate(known):
        candidates[parse_number(name)].append(code)
    matched = set(code_table)
    for index, name in enumerate(labels):
        number = parse_number(name) if code_table[index] < 0 else None
        if number is None or len(candidates[number]) != 1:
            continue
        code = candidates[number][0]
        if code not in matched and not (across_types_only and isinstance(name, str) == isinstance(known[code], str)):
            code_table[index] = code
            matched.add(code)
