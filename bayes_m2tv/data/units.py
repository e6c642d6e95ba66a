"""Numbers that are written with a unit or a currency, such as "3 kg" and "USD 1,200"."""

import re
import unicodedata
from collections import Counter

import numpy as np

_CURRENCY = (
    r"[a-z]{0,3}[$¢£¤¥₠-⃀฿៛֏؋৳]|rs\.?|kr\.?|zł|rp|usd|eur|gbp|jpy|cny|rmb|inr|chf|cad|aud|nzd|sek|nok|dkk|pln|czk|huf|"
    r"brl|mxn|ars|clp|cop|zar|ngn|kes|egp|rub|uah|try|ils|aed|sar|krw|hkd|twd|sgd|thb|idr|myr|php|vnd|pkr|bdt"
)
_UNIT = re.compile(
    rf"{_CURRENCY}|[%‰円元]|°[cf]?|[kmμnp]?g|[kcmμn]?m[23]?|[mdcμ]?l|[mμn]?s|[kmgt]b|[kmg]?hz|[kmg]?wh?|k|t|h|lb|oz|in|ft|"
    r"mi|mph|kph|min|sec|hr|yr|mmhg|kcal|bpm|ppm|sq\.? ?(ft|m)|second|minute|hour|day|week|month|year|"
    rf"([a-zμ]{{0,4}}|{_CURRENCY})/[a-zμ]{{1,3}}[23]?"
)
_QUANTITY = re.compile(
    rf"(?P<sign>[-+]?)(?P<prefix>{_CURRENCY})? ?(?P<inner_sign>-?)"
    r"(?P<number>[0-9]([0-9,.' ]*[0-9])?(e[-+]?[0-9]+)?|\.[0-9]+) ?"
    rf"(?P<suffix>{_CURRENCY}|sq\.? ?(ft|m)|([^\W\d_]|[%‰°/])+[23]?)?\.?"
)
_NUMBER = re.compile(r"([0-9]*|[1-9][0-9]{0,2}([,' ][0-9]{3})+)(\.[0-9]+)?(e[-+]?[0-9]+)?")
_ORDINAL_SUFFIXES = ("st", "nd", "rd", "th")
_MIN_UNKNOWN_UNIT_VALUES = 3


def split_units(texts: list[str], fitted_unit: str | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The number (NaN if it is malformed) and the unit ("" if there is none) of each distinct text.

    A suffix that is not a known unit counts only if it is `fitted_unit` or most texts share it,
    unlike in "1 Poor", "2 Fair" and "3B".
    """
    pairs = [_split_unit(text) for text in texts]
    units = {
        unit
        for unit, count in Counter(unit for _, unit in pairs if unit).items()
        if unit == fitted_unit
        or _UNIT.fullmatch(unit)
        or (count >= _MIN_UNKNOWN_UNIT_VALUES and 2 * count > len(texts) and unit not in _ORDINAL_SUFFIXES)
    }
    numbers = np.array([number if unit in units else np.nan for number, unit in pairs], dtype=np.float64)
    return numbers, np.array([unit if unit in units else "" for _, unit in pairs], dtype=object)


def _split_unit(text: str) -> tuple[float, str]:
    match = _QUANTITY.fullmatch(unicodedata.normalize("NFKC", text).lower().replace("\N{MINUS SIGN}", "-"))
    if match is None:
        return np.nan, ""
    suffix = match["suffix"] or ""
    if len(suffix) > 2 and "/" not in suffix:
        suffix = suffix.removesuffix("s")
    # "$5k" and "$5m" keep their suffixes, and so are different units from "$5".
    unit = f"{match['prefix']}/{suffix}" if match["prefix"] and suffix else match["prefix"] or suffix
    if not _NUMBER.fullmatch(match["number"]):
        return np.nan, unit
    number = float(re.sub("[,' ]", "", match["number"]))
    return -number if "-" in (match["sign"], match["inner_sign"]) else number, unit
