"""Columns of numbers, from numeric dtypes or text."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayes_m2tv.data.labels import count_codes, factorize, recode
from bayes_m2tv.data.spelling import BOOLEANS, fold_text, format_values, is_missing_marker
from bayes_m2tv.data.units import split_units

_FORMATTED_NUMBER = re.compile(r"[-+(\u2212]?[$€£¥]?\s?[0-9]([0-9.']|,(?!\s)|\s(?=[0-9]))*\s?[%$€£¥]?\)?")
_CENSORED = re.compile(r"([<>]=?|[≤≥])\s*[-+]?[.,]?[0-9].*")
_DOT_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}\.[0-9]{3}(?![0-9])")
_MIN_MEASUREMENT_VALUES = 10
_MIN_CODE_LENGTH = 3


@dataclass(frozen=True)
class ParsedNumbers:
    """The result of reading a column as numbers."""

    numbers: np.ndarray
    """NaN where the value is missing or invalid."""
    invalid: tuple = ()
    """The distinct values that are neither missing nor numbers in `unit`."""
    numeric: bool = True
    """Whether the column holds quantities, as opposed to words or codes such as "007"."""
    unit: str = ""
    """The unit or currency of the values, in lower case."""
    zero_padded: tuple = ()
    """The distinct integers that are written with leading zeros."""

    def validate_numbers(self, description: str, advice: str = "") -> np.ndarray:
        """The numbers, or a ValueError that names the invalid values."""
        if censored := [value for value in self.invalid if _CENSORED.fullmatch(str(value).strip())]:
            raise ValueError(
                f"{description} mixes numbers with limits such as {format_values(censored)}. Replace each limit with a "
                "number, such as half a detection limit, or list the column in categorical_columns."
            )
        if self.invalid:
            unit = f" in one unit ({self.unit!r})" if self.unit else ""
            raise ValueError(
                f"{description} must contain numbers{unit}, but has {format_values(self.invalid)}. {advice}".strip()
            )
        if np.isinf(self.numbers).any():
            raise ValueError(f"{description} contains infinity. Use NaN for a missing value.")
        return self.numbers


def parse_numbers(values: pd.Series, description: str, unit: str | None = None) -> ParsedNumbers:
    """Read a column of any type as float64, without a copy where it already is. Durations become days.

    With `unit=None` every value must have the most common unit. With a fitted `unit`, a unitless number is valid too.
    """
    if values.dtype == object:
        values = values.infer_objects()
    if values.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {description} holds complex numbers.")
    if values.dtype.kind == "m":
        values = values.astype("timedelta64[us]") / pd.Timedelta(days=1)
    if values.dtype.kind in "biuf":
        if isinstance(values.dtype, np.dtype):
            return ParsedNumbers(values.to_numpy(dtype=np.float64))
        return ParsedNumbers(values.to_numpy(dtype=np.float64, na_value=np.nan))
    codes, distinct = factorize(values, description)
    spellings = distinct.to_numpy(dtype=object)
    counts = count_codes(codes, len(spellings))
    texts = np.array([str(spelling).strip() for spelling in spellings], dtype=object)
    numbers = np.array(pd.to_numeric(texts, errors="coerce"), dtype=np.float64)
    is_unitless = ~np.isnan(numbers)
    zero_padded = tuple(text for text in texts[is_unitless] if text[0] == "0" and len(text) > 1 and text.isdigit())
    is_code = bool(zero_padded) and _are_codes(texts[is_unitless], numbers[is_unitless], zero_padded)
    is_text = ~is_unitless
    is_text[is_text] = [not is_missing_marker(text) and text != "None" for text in texts[is_text]]
    if all(fold_text(text) in BOOLEANS for text in texts[is_text]):
        numbers[is_text] = [BOOLEANS[fold_text(text)] for text in texts[is_text]]
        return ParsedNumbers(recode(codes, numbers, np.nan), numeric=not is_code, zero_padded=zero_padded)

    units = np.full(len(texts), "", dtype=object)
    numbers[is_text], units[is_text] = split_units(texts[is_text].tolist(), unit)
    has_unit = units != ""
    is_valid = is_unitless.copy()
    if unit is None:
        unit = str(pd.Series(counts[has_unit]).groupby(units[has_unit]).sum().idxmax()) if has_unit.any() else ""
        if counts[is_unitless].sum() > counts[has_unit].sum():
            unit = ""
        if unit:
            is_valid &= numbers == 0
        if unit in ("€", "eur"):
            numbers[_find_dot_thousands(texts, has_unit)] = np.nan
    is_valid |= has_unit & (units == unit) & ~np.isnan(numbers)
    is_invalid = (is_unitless | is_text) & ~is_valid
    numeric = _are_quantities(texts, counts, is_unitless | has_unit, is_text & ~has_unit)
    numbers[is_invalid] = np.nan
    return ParsedNumbers(recode(codes, numbers, np.nan), tuple(spellings[is_invalid]), numeric and not is_code, unit)


def _are_quantities(texts: np.ndarray, counts: np.ndarray, is_number: np.ndarray, is_other: np.ndarray) -> bool:
    """Whether most rows are numbers, or most distinct values are, as in a laboratory column that is mostly "ND"."""
    # "1,5" cannot be read safely and must not become a category. Without a number beside it, "<18" is a category.
    patterns = (_FORMATTED_NUMBER, _CENSORED) if is_number.any() else (_FORMATTED_NUMBER,)
    is_quantity = is_number.copy()
    for pattern in patterns:
        is_quantity[is_other] |= np.array([bool(pattern.fullmatch(text)) for text in texts[is_other]], dtype=bool)
    is_word = is_other & ~is_quantity
    is_measurement = is_quantity.sum() >= _MIN_MEASUREMENT_VALUES * max(1, is_word.sum() / 2)
    return bool(counts[is_quantity].sum() > counts[is_word].sum() or is_measurement)


def _are_codes(texts: np.ndarray, numbers: np.ndarray, zero_padded: tuple) -> bool:
    """Whether zero-padded integers are codes, as "02134" is, and not numbers, as an age of "08" is."""
    if (numbers[np.isfinite(numbers)] % 1).any():
        return False
    length = max(map(len, zero_padded))
    is_fixed_length = length == _MIN_CODE_LENGTH and all(len(text) == length for text in texts)
    return length > _MIN_CODE_LENGTH or is_fixed_length or 2 * len(zero_padded) > len(texts)


def _find_dot_thousands(texts: np.ndarray, has_unit: np.ndarray) -> np.ndarray:
    """Which texts are ambiguous like "€1.200": every dot in the column could separate thousands."""
    has_dot = has_unit & np.array(["." in text for text in texts])
    return has_dot & all(_DOT_THOUSANDS.search(text) for text in texts[has_dot])
