"""Decimal commas and thousands separators: normalizing numbers, and rejecting ambiguous ones."""

import warnings
from collections.abc import Iterable
from typing import NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayes_m2tv.data.spelling import is_missing_marker

_OTHER_MARK = {".": ",", ",": "."}
_GROUPING_CHARACTERS = " '’\u00a0\u202f"
_ACCOUNTING = r"^(\([\d.,]+\)|[\d.,]+-)$"
_WITH_UNIT = (
    r"^(?P<prefix>(?:[-+]?\p{Sc}\pZ?|[A-Z]{3}\pZ)?)(?P<number>.*?)(?P<suffix>(?:\pZ?[\p{Sc}%]|\pZ[\pL°/²³]{1,6})?)$"
)


class _Evidence(NamedTuple):
    """What a numeric column's values show about its decimal mark."""

    examples: dict[str, str]
    """For each mark, a value that is a number only with that mark."""
    ambiguous_value: str | None
    """A value such as 1,234, which is a different number with each mark."""
    has_fixed_precision: bool
    """Whether there are several values, all ambiguous, as in a column rounded to three decimal places."""
    has_unit: bool


def normalize_numbers(
    table: pd.DataFrame, names: Iterable[str], separator: str | None, decimal: str | None
) -> pd.DataFrame:
    """Rewrite the numbers in the string columns among `names` with a decimal point and no thousands separators.

    A column's own values decide its mark, then `decimal`, then the other columns. `separator` is None for a
    format with typed numbers, whose decimal points are no evidence about its text cells.
    """
    columns = {name: pa.chunked_array(table[name]) for name in names if isinstance(table[name].dtype, pd.StringDtype)}
    evidence_by_name = {
        name: evidence for name in columns if (evidence := _find_evidence(name, columns[name], separator is None))
    }
    file_marks = {mark for evidence in evidence_by_name.values() for mark in evidence.examples}
    rewritten = {}
    for name, evidence in evidence_by_name.items():
        # `parse_numbers` reads $1,234.50 itself, so units need rewriting only in a file with decimal commas.
        if evidence.has_unit and "," not in {*file_marks, decimal} and separator != ";":
            continue
        mark = _choose_mark(name, evidence, file_marks, separator, decimal)
        if (column := _rewrite_numbers(columns[name], mark)) is not columns[name]:
            rewritten[name] = column.to_pandas()
    return pd.DataFrame(dict(table.items()) | rewritten, copy=False) if rewritten else table


def _choose_mark(
    name: str, evidence: _Evidence, file_marks: set[str], separator: str | None, decimal: str | None
) -> str:
    examples, value = evidence.examples, evidence.ambiguous_value
    if len(examples) > 1:
        raise ValueError(f"column {name!r} mixes decimal marks, as in {examples['.']!r} and {examples[',']!r}")
    if "," in examples and "." in file_marks and separator == "," and decimal != ",":
        raise ValueError(
            f"column {name!r} has {examples[',']!r}, but other columns have decimal points; "
            "pass --decimal , if it is a number, or name the column in --categorical"
        )
    if (mark := next(iter(examples), decimal)) or value is None:
        return mark or "."
    advice = "specify the decimal mark with --decimal . or --decimal ,"
    mark = "," if "," in value else "."
    if file_marks == {mark} or (mark == "." and not file_marks and separator != ";"):
        return mark
    # Another column's mark alone does not make this one a thousands separator: the file's separator must agree.
    is_conventional = (separator == ";") == (mark == ".")
    if file_marks == {_OTHER_MARK[mark]} and is_conventional and (separator == "," or not evidence.has_fixed_precision):
        warnings.warn(f"in column {name!r}, read {value!r} as {value.replace(mark, '')}; {advice}", stacklevel=2)
        return _OTHER_MARK[mark]
    raise ValueError(f"in column {name!r}, {value!r} could have a decimal mark or a thousands separator; {advice}")


def _match_numbers(values: pa.Array, mark: str) -> pa.Array:
    grouped = rf"[1-9]\d{{0,2}}([{_OTHER_MARK[mark]}{_GROUPING_CHARACTERS}]\d{{3}})+"
    pattern = rf"^[-+−]?((\d+|{grouped})([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?$"
    return pc.match_substring_regex(values, pattern)


def _split_units(values: pa.Array) -> list[pa.Array]:
    """The prefix, the number and the suffix of each value, such as "", "1,5" and " kg"."""
    return pc.extract_regex(pc.utf8_trim_whitespace(values), f"(?s){_WITH_UNIT}").flatten()


def _find_evidence(name: str, column: pa.ChunkedArray, has_typed_numbers: bool) -> _Evidence | None:
    """None for a column of text, or of numbers that have no marks."""
    distinct, counts = column.drop_null().value_counts().flatten()
    values = pc.utf8_trim_whitespace(distinct)
    if not pc.any(pc.match_substring_regex(values, rf"[.,(−{_GROUPING_CHARACTERS}]\d|\d-$")).as_py():
        return None
    has_unit = 2 * pc.match_substring_regex(values, r"^[-+−]?[\d.,]+$").true_count <= len(values)
    if has_unit:
        numbers = _split_units(values)[1]
        has_unit = pc.and_(pc.not_equal(numbers, values), pc.match_substring_regex(numbers, r"\d$")).true_count > 0
        values = numbers if has_unit else values
    point, comma = _match_numbers(values, "."), _match_numbers(values, ",")
    accounting = pc.match_substring_regex(values, _ACCOUNTING)
    is_number = pc.or_(pc.or_(point, comma), accounting)
    words = distinct.filter(pc.invert(is_number)).to_pylist(), counts.filter(pc.invert(is_number)).to_pylist()
    # In a mostly numeric column, `parse_numbers` reports the remaining words later.
    word_count = sum(count for word, count in zip(*words, strict=True) if not is_missing_marker(word))
    if pc.sum(counts.filter(is_number), min_count=0).as_py() <= word_count:
        return None
    if accounting.true_count:
        raise ValueError(
            f"column {name!r} has {distinct.filter(accounting)[0].as_py()!r}; "
            "write negative numbers with a leading minus sign, or name the column in --categorical"
        )
    examples = {".": values.filter(pc.and_not(point, comma)), ",": values.filter(pc.and_not(comma, point))}
    if has_typed_numbers:
        examples["."] = examples["."].filter(pc.match_substring(examples["."], ","))
    ambiguous = values.filter(pc.and_(pc.and_(point, comma), pc.match_substring_regex(values, "[.,]")))
    return _Evidence(
        {mark: matches[0].as_py() for mark, matches in examples.items() if len(matches)},
        ambiguous[0].as_py() if len(ambiguous) else None,
        1 < len(ambiguous) == is_number.true_count,
        has_unit,
    )


def _rewrite_numbers(column: pa.ChunkedArray, mark: str) -> pa.ChunkedArray:
    grouping = f"[{_OTHER_MARK[mark]}{_GROUPING_CHARACTERS}]"
    if mark == "." and not pc.any(pc.match_substring_regex(column, f"{grouping}|−")).as_py():
        return column
    prefix, number, suffix = _split_units(column)
    normalized = pc.replace_substring(pc.replace_substring_regex(number, grouping, ""), mark, ".")
    normalized = pc.replace_substring(normalized, "−", "-")
    joined = pc.binary_join_element_wise(prefix, normalized, suffix, pa.scalar("", normalized.type))
    return pc.if_else(_match_numbers(number, mark), joined, column)
