"""Columns of dates and durations as days, from datetime dtypes, text or integers such as 20200131."""

import re
from datetime import date

import numpy as np
import pandas as pd

from bayes_m2tv.data.labels import count_codes, factorize, recode
from bayes_m2tv.data.numeric import parse_numbers
from bayes_m2tv.data.spelling import format_values, is_missing_marker

YEAR_FIRST, DAY_FIRST, MONTH_FIRST, DURATION = "year-first", "day-first", "month-first", "duration"

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"(?:{'|'.join(_MONTHS)})(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?"
_YEAR = r"[12]\d{3}"
_DAY = r"\d{1,2}(?:st|nd|rd|th)?(?: of)?"
_SEPARATOR = r"[-/., ]*"
_CALENDAR_DATE = "|".join(
    (
        r"\d{4} ?[-/.年] ?\d{1,2} ?[-/.月] ?\d{1,2}日?",
        rf"\d{{1,2}}[-/. ] ?\d{{1,2}}[-/. ] ?{_YEAR}",
        r"\d{1,2}/\d{1,2}/\d\d|\d\d-\d\d-\d\d|\d\d\.\d\d\.\d\d",
        rf"(?:{_DAY}{_SEPARATOR}{_MONTH}|{_MONTH}{_SEPARATOR}{_DAY}[-/., ]|{_MONTH}){_SEPARATOR}(?:{_YEAR}|\d\d)",
        rf"{_YEAR}{_SEPARATOR}{_MONTH}(?:{_SEPARATOR}\d{{1,2}})?",
        rf"{_YEAR}[-/年](?:0?[1-9]|1[0-2])月?|(?:0?[1-9]|1[0-2])[-/]{_YEAR}",
        rf"{_YEAR}[- ]?q[1-4]|q[1-4][- ]?{_YEAR}",
    )
)
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
_TIME = r"(?:[ t:]|, | at )\d{1,2}:\d\d(?::\d\d(?:\.\d+)?)? ?(?:[ap]m)? ?(?:z|utc|gmt|[-+]\d\d:?\d\d|[-+]\d\d)?"
_DATE = rf"{_WEEKDAY}(?:{_CALENDAR_DATE})(?:{_TIME})?"
_TIME_FIELDS = re.compile(r"\D+(\d+):(\d\d)(?::([\d.]+))? ?([ap]m)? ?(?:z|utc|gmt|([-+])(\d\d):?(\d\d)?)?")
_CLOCK_TIME = r"\d+:[0-5]\d(?::[0-5]\d(?:\.\d+)?)?"
_DURATION = (
    rf"-?(?:[\d.]+ ?(?:days?|d|hours?|hrs?|h|minutes?|mins?|m|seconds?|secs?|s),? ?)+(?:\+?{_CLOCK_TIME})?"
    rf"|-?{_CLOCK_TIME}|p(?:\d+d)?t(?:[\d.]+[hms])+|p\d+d"
)
_SEASON = re.compile(r"\d\d(\d\d)[-/](\d\d)")
_EPOCH = date(1970, 1, 1).toordinal()
_SECONDS_PER_DAY = 86_400
_CENTURY_PIVOT = 69
_YEAR_RANGE = (1800, 2199)
_MAX_SAMPLE_SIZE = 200
# By chance, 4% of eight-digit integers in `_YEAR_RANGE` are dates, and 12% of six-digit ones are months.
_MIN_INTEGER_DATES = {8: 3, 6: 6}
_MIN_VALID_FRACTION = 0.8


def infer_date_format(values: pd.Series, description: str) -> str | None:
    """The format of a column that is mostly dates or durations; None for any other column."""
    if values.dtype.kind == "m":
        return DURATION
    if values.dtype.kind == "M" or isinstance(values.dtype, pd.PeriodDtype):
        return YEAR_FIRST
    if values.dtype.kind in "bc" or isinstance(values.dtype, pd.SparseDtype):
        return None
    non_null = values.dropna()
    sample = non_null.iloc[:: 1 + len(non_null) // _MAX_SAMPLE_SIZE]
    if values.dtype.kind in "iuf":
        return YEAR_FIRST if _are_integer_dates(sample.to_numpy(dtype=np.float64)) else None
    codes, distinct = factorize(values, description)
    sample_indices = np.arange(0, len(distinct), 1 + len(distinct) // _MAX_SAMPLE_SIZE)
    texts = _normalize_texts(distinct[sample_indices]).dropna()
    counts = count_codes(codes, len(distinct))[sample_indices][texts.index]

    def is_majority(pattern: str) -> bool:
        matches = texts.str.fullmatch(pattern).to_numpy(dtype=bool)
        # Many distinct dates outweigh one frequent word such as "never".
        return bool(2 * counts[matches].sum() > counts.sum() or matches.sum() > 5 * (~matches).sum())

    if is_majority(_DATE) and not all(map(_is_season, texts)):
        return _infer_field_order(_split_time(_normalize_texts(distinct).dropna())[0].unique(), description)
    if is_majority(_DURATION):
        # "30 min" and "45 min" are numbers in one unit, and "5 m" beside "3 km" is not a duration.
        parsed = parse_numbers(values, description)
        return DURATION if parsed.invalid and parsed.unit != "m" else None
    return YEAR_FIRST if _are_integer_dates(pd.to_numeric(texts, errors="coerce").to_numpy(dtype=np.float64)) else None


def parse_days(values: pd.Series, description: str, date_format: str) -> np.ndarray:
    """Dates as days since 1970 in UTC, and durations as days."""
    if isinstance(values.dtype, pd.PeriodDtype):
        values = values.dt.to_timestamp()
    if values.dtype.kind == "m":
        return parse_numbers(values, description).numbers
    codes, distinct = factorize(values, description)
    if distinct.dtype.kind == "M":
        return recode(codes, _parse_iso_dates(distinct), np.nan)
    texts = _normalize_texts(distinct)
    days = (
        _parse_durations(texts, description)
        if date_format == DURATION
        else _parse_dates(texts, description, date_format)
    )
    invalid = distinct[np.isnan(days) & texts.notna().to_numpy()]
    if len(invalid):
        expected = {DURATION: "durations such as '2 days 04:30:00'", YEAR_FIRST: "dates such as 2024-01-31"}
        raise ValueError(
            f"{description} must contain {expected.get(date_format, f'{date_format} dates')}, but has "
            f"{format_values(invalid)}. Correct the value, leave it empty, or list the column in categorical_columns."
        )
    return recode(codes, days, np.nan)


def _normalize_texts(distinct: pd.Index) -> pd.Series:
    """Lower-case strings, with NaN for a missing marker."""
    texts = [None if is_missing_marker(value) else " ".join(str(value).split()).lower() for value in distinct.tolist()]
    return pd.Series(texts, dtype="str")


def _is_season(text: str) -> bool:
    """Whether the text can name two consecutive years, as "2010-11" does."""
    match = _SEASON.fullmatch(text)
    return match is not None and (int(match[1]) + 1) % 100 == int(match[2])


def _are_integer_dates(numbers: np.ndarray) -> bool:
    """Whether nearly all distinct numbers are valid as YYYYMMDD, or as YYYYMM."""
    numbers = np.unique(numbers[np.isfinite(numbers)])
    for digit_count, min_count in _MIN_INTEGER_DATES.items():
        dates = numbers if digit_count == 8 else numbers.clip(0, 10**6) * 100 + 1
        year, month, day = dates // 10_000, dates // 100 % 100, dates % 100
        is_valid = (_YEAR_RANGE[0] <= year) & (year <= _YEAR_RANGE[1]) & (numbers % 1 == 0)
        is_valid &= (month >= 1) & (month <= 12) & (day >= 1) & (day <= 31)
        # Consecutive codes such as 200101 to 200108 lie in one "year", where days are linear in them anyway.
        if is_valid.sum() >= max(min_count, _MIN_VALID_FRACTION * len(numbers)):
            return digit_count == 8 or len(np.unique(year[is_valid])) > 1
    return False


def _split_time(texts: pd.Series) -> tuple[pd.Series, pd.Series]:
    """The date and the time of day ("" if there is none) of each text."""
    times = texts.str.replace(rf"^.*?({_TIME})?$", r"\1", regex=True)
    return texts.str.replace(rf"{_TIME}$", "", regex=True), times


def _infer_field_order(texts: list[str], description: str) -> str:
    """Whether the day or the month comes first in dates such as 03/14/2021; `YEAR_FIRST` if none has that form."""
    texts = [text for text in texts if re.fullmatch(rf"{_WEEKDAY}\d{{1,2}}[-/. ]+\d{{1,2}}[-/. ]+\d+", text)]
    day_first, month_first = (
        np.array([_parse_date(text, order) for text in texts]) for order in (DAY_FIRST, MONTH_FIRST)
    )
    if np.array_equal(day_first, month_first, equal_nan=True):
        return YEAR_FIRST
    if np.array_equal(np.isnan(day_first), np.isnan(month_first)):
        example = texts[np.flatnonzero((day_first != month_first) & ~np.isnan(day_first))[0]]
        raise ValueError(
            f"{description} has dates such as {example!r}, and both day-first and month-first fit every row. "
            "Write them as 2024-01-31, or convert the column with pandas.to_datetime and its format argument."
        )
    return DAY_FIRST if np.isnan(day_first).sum() < np.isnan(month_first).sum() else MONTH_FIRST


def _parse_iso_dates(values: pd.Index | pd.Series) -> np.ndarray:
    dates = pd.DatetimeIndex(pd.to_datetime(values, format="ISO8601", utc=True, errors="coerce"))
    return (dates.tz_localize(None).to_numpy() - np.datetime64(0, "s")) / np.timedelta64(1, "D")


def _parse_dates(texts: pd.Series, description: str, date_format: str) -> np.ndarray:
    """Days since 1970; NaN for an invalid text. pandas' format="mixed" would swap day and month row by row."""
    texts = texts.str.replace(r"^(\d{4})(\d\d)(\d\d)(?:\.0)?$", r"\1-\2-\3", regex=True)
    texts = texts.str.replace(r"^(\d{4})(\d\d)(?:\.0)?$", r"\1-\2", regex=True)
    days = _parse_iso_dates(texts.str.upper())
    is_unparsed = np.isnan(days)
    is_unparsed[is_unparsed] = texts[is_unparsed].str.fullmatch(_DATE).to_numpy(dtype=bool)
    (date_codes, dates), (time_codes, times) = map(pd.factorize, _split_time(texts[is_unparsed]))
    order = _infer_field_order(dates.tolist(), description) if date_format == YEAR_FIRST else date_format
    days[is_unparsed] = recode(date_codes, [_parse_date(text, order) for text in dates.tolist()], np.nan)
    days[is_unparsed] += recode(time_codes, [_parse_time(text) for text in times.tolist()], np.nan)
    return days


def _parse_date(text: str, order: str) -> float:
    """Days since 1970 of a text that matches `_DATE` and has no time; NaN if there is no such date."""
    month_name, quarter = re.search(_MONTH, text), re.search(r"q(\d)", text)
    fields = re.findall(r"\d+", re.sub(r"q\d", " ", text))
    is_year_first = len(fields[0]) == 4
    year_text = fields.pop(0 if is_year_first else -1)
    numbers = [int(field) for field in fields]
    if month_name:
        numbers.insert(0, _MONTHS.index(month_name[0][:3]) + 1)
    elif quarter:
        numbers = [3 * int(quarter[1]) - 2]
    elif order == DAY_FIRST and not is_year_first:
        numbers.reverse()
    year = int(year_text)
    if len(year_text) == 2:
        # "Mar-21" may be a day of March or a month of 2021.
        if len(numbers) < 2:
            return np.nan
        year += 1900 if year >= _CENTURY_PIVOT else 2000
    month, day, *_ = *numbers, 1
    try:
        return date(year, month, day).toordinal() - _EPOCH
    except ValueError:
        return np.nan


def _parse_time(text: str) -> float:
    """The fraction of a day in UTC of a text that matches `_TIME` or is empty; NaN if there is no such time."""
    match = _TIME_FIELDS.fullmatch(text)
    if match is None:
        return 0.0
    hours, minutes, seconds, meridiem, sign, offset_hours, offset_minutes = match.groups("0")
    if int(hours) > 23 or int(minutes) > 59:
        return np.nan
    hour = int(hours) if meridiem == "0" else int(hours) % 12 + 12 * (meridiem == "pm")
    offset = (60 * int(offset_hours) + int(offset_minutes)) * (-1 if sign == "-" else 1)
    return (60 * (60 * hour + int(minutes) - offset) + float(seconds)) / _SECONDS_PER_DAY


def _parse_durations(texts: pd.Series, description: str) -> np.ndarray:
    """Days; NaN for an invalid text. "1:30" is an hour and a half."""
    has_two_fields = texts.str.fullmatch(r"-?\d+:\d\d")
    if has_two_fields.any() and texts.str.fullmatch(r"-?\d+:\d\d:.*").any():
        raise ValueError(
            f"{description} has durations such as {format_values(texts[has_two_fields], 1)}, which may be "
            "hours:minutes or minutes:seconds. Write every value as hours:minutes:seconds."
        )
    texts = texts.where(texts.str.fullmatch(_DURATION)).mask(has_two_fields, texts + ":00")
    texts = texts.mask(texts.str.startswith("p"), texts.str.upper())
    texts = texts.str.replace(r"(hr|min|sec)s", r"\1", regex=True).str.replace(r"d\b", "days", regex=True)
    return (pd.to_timedelta(texts, errors="coerce") / pd.Timedelta(days=1)).to_numpy(dtype=np.float64)
