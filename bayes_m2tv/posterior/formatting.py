"""Numbers and names as a reader expects them, for the summary and the report."""

import math

from bayes_m2tv.data.spelling import to_printable

_SIGNIFICANT_DIGITS, _MAX_SIGNIFICANT_DIGITS = 3, 12
# Outside this range, positional notation is too long to read.
_MIN_POSITIONAL, _MAX_POSITIONAL = 1e-6, 1e15
_MAX_NAME_LENGTH = 40


def format_number(value: float, digits: int = _SIGNIFICANT_DIGITS, is_signed: bool = False) -> str:
    """With `digits` significant digits and thousands separators: "25,800", "0.0312", or "+1.50" if `is_signed`."""
    sign = "+" if is_signed else ""
    if value == 0:
        return "0"
    if not _MIN_POSITIONAL <= abs(value) < _MAX_POSITIONAL:
        return f"{value:{sign}.{digits}g}"
    rounded = float(f"{value:.{digits}g}")
    return f"{rounded:{sign},.{max(0, digits - 1 - _get_exponent(rounded))}f}"


def format_interval(mean: float, lower: float, upper: float, is_signed: bool = False) -> str:
    """Such as "25,800 (21,300 to 30,400)". The three end at the same decimal place, which resolves the interval."""
    size, width = max(abs(mean), abs(lower), abs(upper)), upper - lower
    if _MIN_POSITIONAL <= size < _MAX_POSITIONAL and width > 0:
        digits = min(max(_SIGNIFICANT_DIGITS, _get_exponent(size) - _get_exponent(width) + 2), _MAX_SIGNIFICANT_DIGITS)
        decimals, sign = digits - 1 - _get_exponent(size), "+" if is_signed else ""
        texts = [f"{round(value, decimals):{sign}z,.{max(0, decimals)}f}" for value in (mean, lower, upper)]
    else:
        texts = [format_number(value, is_signed=is_signed) for value in (mean, lower, upper)]
    return "{} ({} to {})".format(*texts)


def format_count(count: int, noun: str, plural: str | None = None) -> str:
    """Such as "1 label" or "1,200 labels"."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def format_name(name: object) -> str:
    """On one line, and at most `_MAX_NAME_LENGTH` characters long."""
    text = to_printable(name)
    return text if len(text) <= _MAX_NAME_LENGTH else f"{text[: _MAX_NAME_LENGTH - 3]}..."


def _get_exponent(value: float) -> int:
    return math.floor(math.log10(abs(value)))
