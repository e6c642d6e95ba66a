"""Normalization of single values and names."""

import datetime
import re
import unicodedata
from collections.abc import Collection, Hashable, Iterable
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

_MISSING_MARKERS = frozenset({"", "?", "n/a", "#n/a", "#na", "<na>", "nan", "null"})
_INTEGER = re.compile(r"-?(0|[1-9][0-9]{0,99})(\.0*)?")
_DECIMAL = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?", re.IGNORECASE)
BOOLEANS = {"true": True, "false": False}
BOOLEAN_WORDS = BOOLEANS | {"yes": True, "no": False, "y": True, "n": False}


def fold_text(name: Any) -> str:
    """`str(name)` in Unicode form NFKC, case-folded and with whitespace collapsed."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).split()).casefold()


def is_missing_marker(value: Any) -> bool:
    """Whether `value` is a string that denotes a missing value. "none" is an ordinary category."""
    return isinstance(value, str) and (value.strip().casefold() in _MISSING_MARKERS or is_na_text(value))


def is_na_text(value: Any) -> bool:
    """Whether `value` is "NA" or "na". "Na" is sodium."""
    return isinstance(value, str) and value.strip() in ("NA", "na")


def to_native(value: Any) -> Any:
    """Convert NumPy scalars, also within tuples, to Python scalars."""
    if isinstance(value, tuple):
        return tuple(to_native(part) for part in value)
    if isinstance(value, np.datetime64 | np.timedelta64):
        return value.astype(f"{value.dtype.char}8[us]").item()
    return value.item() if isinstance(value, np.generic) else value


def get_label_key(value: Any, *, keep_case: bool = False) -> Hashable:
    """A key that every spelling of one label shares: "Zurich " and "zurich", "1" and 1.0, but not "007" and "7"."""
    if isinstance(value, tuple):
        return tuple(get_label_key(part, keep_case=keep_case) for part in value)
    if isinstance(value, datetime.date):
        value = str(value).removesuffix(" 00:00:00")
    if not isinstance(value, str):
        return value
    text = value.strip() if keep_case else fold_text(value)
    if _INTEGER.fullmatch(text):
        return int(text.partition(".")[0])
    if _DECIMAL.fullmatch(text) and repr(float(text)) == text:
        return float(text)
    return text if keep_case else BOOLEANS.get(text, text)


def has_case_variants(labels: Collection[Hashable]) -> bool:
    """Whether two labels differ only in letter case, as "AA" and "Aa" do. Matching must then be case-sensitive."""
    return len({get_label_key(label) for label in labels}) < len(labels)


def find_name_indices(names: Iterable[Any], known: Iterable[Hashable], kind: str) -> list[int | None]:
    """Each name's index into `known`, or None. `kind="task"` matches by `get_label_key`; any other exactly."""
    known = list(known)
    get_key = partial(get_label_key, keep_case=has_case_variants(known)) if kind == "task" else to_native
    index_by_key = {get_key(name): index for index, name in enumerate(known)}
    return [index_by_key.get(get_key(name)) for name in names]


def parse_number(value: Any) -> Real | float | None:
    """The numeric value of a label, such as 7 for "007"; None if it is not a number."""
    if not isinstance(value, str):
        return value if isinstance(value, Real) else None
    text = value.strip()
    if not _DECIMAL.fullmatch(text):
        return None
    return int(text) if text.isdigit() and len(text) <= 100 else float(text)


def get_sort_key(value: Any) -> tuple:
    """A sort key for labels of mixed types: numbers by value, then text, tuples and the rest."""
    number = parse_number(value)
    if number is not None:
        return (0, number, str(value))
    if isinstance(value, str):
        return (1, value.strip())
    if isinstance(value, tuple):
        return (2, tuple(get_sort_key(part) for part in value))
    if isinstance(value, datetime.timedelta):
        return (3, value)
    return (4, type(value).__name__, str(value))


def format_values(values: Any, limit: int = 5) -> str:
    """The reprs of the first `limit` values and the count of the rest, for a message."""
    values = list(values)
    text = ", ".join(_truncate_text(repr(to_native(value))) for value in values[:limit])
    return text if len(values) <= limit else f"{text} and {len(values) - limit} more"


def to_printable(name: Any) -> str:
    """`str(name)` with each non-printable character replaced by a space."""
    return "".join(character if character.isprintable() else " " for character in str(name))


def _truncate_text(text: str) -> str:
    return text if len(text) <= 80 else text[:77] + "..."
