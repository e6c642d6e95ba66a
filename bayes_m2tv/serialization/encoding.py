"""Labels, options and arrays as self-describing JSON, and back.

None, booleans, strings, finite floats, 64-bit integers and lists are encoded as themselves. Anything else becomes
`{tag: [part, ...]}`, where the parts are encoded in turn. Tags and their parts are the saved format: add to them,
but never change one.
"""

import datetime as dt
import math
import re
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
from scipy import sparse

from bayes_m2tv.serialization.archive import PLAIN_KINDS, Json

_MAX_MEMBER_NAME_LENGTH = 200


class _Codec(NamedTuple):
    """How instances of one class are split into parts and joined again."""

    value_type: type
    split: Callable[[Any], Iterable[Any]]
    join: Callable[..., Any]


def _split_datetime(value: dt.datetime) -> tuple[str, str | None]:
    return value.isoformat(), getattr(value.tzinfo, "key", None)


def _convert_zone(value: dt.datetime, zone: str | None) -> Any:
    return value if zone is None else value.astimezone(ZoneInfo(zone))


def _join_csr(shape: tuple[int, int], *arrays: np.ndarray) -> sparse.csr_array:
    matrix = sparse.csr_array(arrays, shape=shape)
    # SciPy's compiled loops do not check the indices.
    matrix.check_format(full_check=True)
    return matrix


def _split_column(column: pd.Series | pd.Index) -> tuple[Any, str]:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.array, "category"
    return column.to_numpy(dtype=None if isinstance(column.dtype, np.dtype) else object), str(column.dtype)


def _split_frame(frame: pd.DataFrame) -> tuple[Any, ...]:
    return frame.index, frame.columns, *(_split_column(column) for _, column in frame.items())


def _join_frame(index: pd.Index, names: pd.Index, *columns: tuple[Any, str]) -> pd.DataFrame:
    series = {column_index: pd.Series(values, dtype=dtype) for column_index, (values, dtype) in enumerate(columns)}
    return pd.DataFrame(series, index=range(len(index))).set_axis(index).set_axis(names, axis=1)


def _join_objects(shape: list[int], items: list[object]) -> np.ndarray:
    return np.fromiter(items, dtype=object).reshape(shape)


def _join_scalar(dtype: str, raw: bytes) -> np.generic:
    return np.frombuffer(raw, dtype=dtype)[0]


_CODECS = {
    "tuple": _Codec(tuple, iter, lambda *items: items),
    "frozenset": _Codec(frozenset, lambda items: sorted(items, key=repr), lambda *items: frozenset(items)),
    "dict": _Codec(dict, lambda d: (list(d), list(d.values())), lambda k, v: dict(zip(k, v, strict=True))),
    "int": _Codec(int, lambda n: [hex(n)], lambda text: int(text, 16)),
    "float": _Codec(float, lambda x: [repr(x)], float),
    "bytes": _Codec(bytes, lambda raw: [raw.hex()], bytes.fromhex),
    "slice": _Codec(slice, lambda s: (s.start, s.stop, s.step), slice),
    "range": _Codec(range, lambda r: (r.start, r.stop, r.step), range),
    "decimal": _Codec(Decimal, lambda x: [str(x)], Decimal),
    "uuid": _Codec(UUID, lambda x: [str(x)], UUID),
    "date": _Codec(dt.date, lambda day: [day.isoformat()], dt.date.fromisoformat),
    "time": _Codec(dt.time, lambda time: [time.isoformat()], dt.time.fromisoformat),
    "datetime": _Codec(
        dt.datetime, _split_datetime, lambda text, zone: _convert_zone(dt.datetime.fromisoformat(text), zone)
    ),
    "timedelta": _Codec(dt.timedelta, lambda value: (value.days, value.seconds, value.microseconds), dt.timedelta),
    "numpy.str": _Codec(np.str_, lambda text: [text.item()], np.str_),
    "numpy.bytes": _Codec(np.bytes_, lambda raw: [raw.item()], np.bytes_),
    "numpy.scalar": _Codec(np.generic, lambda x: (x.dtype.str, x.tobytes()), _join_scalar),
    "objects": _Codec(np.ndarray, lambda array: (list(array.shape), array.ravel().tolist()), _join_objects),
    "csr": _Codec(sparse.csr_array, lambda m: (m.shape, m.data, m.indices, m.indptr), _join_csr),
    "pandas.NA": _Codec(type(pd.NA), lambda _: (), lambda: pd.NA),
    "pandas.NaT": _Codec(type(pd.NaT), lambda _: (), lambda: pd.NaT),
    "pandas.Timestamp": _Codec(
        pd.Timestamp,
        lambda value: (*_split_datetime(value), value.unit),
        lambda text, zone, unit: _convert_zone(pd.Timestamp(text).as_unit(unit), zone),
    ),
    "pandas.Timedelta": _Codec(pd.Timedelta, lambda value: [value.to_timedelta64()], pd.Timedelta),
    "pandas.Period": _Codec(pd.Period, lambda p: (p.ordinal, p.freqstr), lambda n, f: pd.Period(ordinal=n, freq=f)),
    "pandas.Interval": _Codec(pd.Interval, lambda value: (value.left, value.right, value.closed), pd.Interval),
    "pandas.Categorical": _Codec(
        pd.Categorical, lambda c: (c.codes, c.categories, c.ordered), pd.Categorical.from_codes
    ),
    "pandas.RangeIndex": _Codec(
        pd.RangeIndex,
        lambda index: (index.start, index.stop, index.step, index.name),
        lambda start, stop, step, name: pd.RangeIndex(start, stop, step, name=name),
    ),
    "pandas.MultiIndex": _Codec(
        pd.MultiIndex,
        lambda index: (list(index.levels), list(index.codes), list(index.names)),
        lambda levels, codes, names: pd.MultiIndex(levels, codes, names=names),
    ),
    "pandas.Index": _Codec(
        pd.Index,
        lambda index: (*_split_column(index), index.name),
        lambda values, dtype, name: pd.Index(values, dtype=dtype, name=name, tupleize_cols=False),
    ),
    "pandas.Series": _Codec(
        pd.Series,
        lambda series: (*_split_column(series), series.index, series.name),
        lambda values, dtype, index, name: pd.Series(values, index=index, dtype=dtype, name=name),
    ),
    "pandas.DataFrame": _Codec(pd.DataFrame, _split_frame, _join_frame),
}
_TAGS = {codec.value_type: tag for tag, codec in _CODECS.items()}


def _get_tag(value: Any) -> str:
    # Other subclasses are rejected, since they would be decoded as their base class.
    for value_type in (type(value), *(base for base in (np.generic, pd.Index) if isinstance(value, base))):
        if value_type in _TAGS and not isinstance(value, np.void):
            return _TAGS[value_type]
    raise _build_save_error(value)


def _build_save_error(value: Any) -> ValueError:
    return ValueError(
        f"cannot save {value!r:.60}, of type {type(value).__name__}: "
        "labels must be text, numbers, dates, UUIDs or tuples of those"
    )


class Encoder:
    """Encodes values as JSON, and collects their arrays. An array that appears twice is collected once."""

    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        # `arrays` keeps each array alive, so its id is not reused.
        self._names_by_id: dict[int, str] = {}

    def encode(self, value: Any, path: str) -> Json:
        """`path` names the arrays in `value`. A value that cannot be saved raises ValueError."""
        value_type = type(value)
        if value is None or value_type is str or value_type is bool:
            return value
        if (value_type is int and value.bit_length() < 64) or (value_type is float and math.isfinite(value)):
            return value
        if value_type is list:
            return [self.encode(item, f"{path}/{index}") for index, item in enumerate(value)]
        if value_type is np.ndarray or value_type is np.memmap:
            if value.dtype.kind in PLAIN_KINDS:
                return {"array": [self._collect_array(value, path)]}
            if value.dtype.kind not in "OT":
                raise ValueError(f"cannot save an array of dtype {value.dtype}")
        tag = _get_tag(value)
        return {tag: self.encode(list(_CODECS[tag].split(value)), path)}

    def _collect_array(self, array: np.ndarray, path: str) -> str:
        if id(array) not in self._names_by_id:
            # A path can hold a user's column name, which need not be a safe file name.
            stem = re.sub(r"[^\w/]", "_", path)[:_MAX_MEMBER_NAME_LENGTH]
            name = f"{stem}-{len(self.arrays)}.npy" if f"{stem}.npy" in self.arrays else f"{stem}.npy"
            self.arrays[name], self._names_by_id[id(array)] = array, name
        return self._names_by_id[id(array)]


class Decoder:
    """The inverse of `Encoder`."""

    def __init__(self, arrays: Mapping[str, np.ndarray]) -> None:
        self.arrays = arrays

    def decode(self, node: Json) -> Any:
        if isinstance(node, list):
            return [self.decode(item) for item in node]
        if not isinstance(node, dict):
            return node
        ((tag, parts),) = node.items()
        return self.decode_tagged(tag, parts)

    def decode_tagged(self, tag: str, parts: list[Json]) -> Any:
        if tag == "array":
            return self.arrays[parts[0]]
        if tag not in _CODECS:
            raise ValueError(f"the manifest has the unknown tag {tag!r}")
        return _CODECS[tag].join(*self.decode(parts))
