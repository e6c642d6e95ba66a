import datetime as dt
from decimal import Decimal
from fractions import Fraction
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from scipy import sparse

from bayes_m2tv.serialization.archive import read_archive, write_archive
from bayes_m2tv.serialization.encoding import Decoder, Encoder


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("encoding") / "saved.m2tv"


def round_trip(path, value):
    encoder = Encoder()
    write_archive(path, {"value": encoder.encode(value, "value")}, encoder.arrays)
    manifest, arrays = read_archive(path)
    return Decoder(arrays).decode(manifest["value"])


labels = st.one_of(
    st.none(), st.booleans(), st.integers(), st.floats(), st.text(), st.binary(), st.dates(), st.datetimes(),
    st.times().map(lambda time: time.replace(fold=0)), st.timedeltas(), st.decimals(allow_nan=False), st.uuids(),
).filter(lambda label: not getattr(label, "fold", 0))  # fmt: skip
trees = st.recursive(
    labels, lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(labels, inner), max_leaves=12
)


@given(trees)
def test_round_trip_preserves_any_tree_of_labels(path, tree):
    assert repr(round_trip(path, tree)) == repr(tree)


def test_round_trip_preserves_unusual_types(path):
    zurich = ZoneInfo("Europe/Zurich")
    values = [
        *(float("nan"), -float("inf"), -0.0, 2**63, slice(1, None, 2), range(2, 9), frozenset({1, 2}), UUID(int=7)),
        *(np.float32(0.1), np.float64("nan"), np.uint64(2**64 - 1), np.True_, np.str_(""), np.bytes_(b"a")),
        *(np.datetime64("2024-02-29"), dt.datetime(2024, 7, 1, tzinfo=zurich), Decimal("1.50"), {"array": [0]}),
        *(pd.Timestamp("2024-07-01 00:00:00.000000001", tz=zurich), pd.Timestamp("2024-01-01"), pd.NA, pd.NaT),
        *(pd.Timedelta("1ns"), pd.Period("2024Q1"), pd.Interval(0, 5)),
    ]
    assert repr(round_trip(path, values)) == repr(values)
    assert round_trip(path, -(10**5000)) == -(10**5000)


@given(hnp.arrays(hnp.scalar_dtypes() | hnp.unicode_string_dtypes(), hnp.array_shapes(min_dims=0, min_side=0)))
def test_round_trip_preserves_bytes_of_plain_array(path, array):
    loaded = round_trip(path, array.T)
    assert (loaded.dtype, loaded.shape, loaded.tobytes()) == (array.dtype, array.T.shape, array.T.tobytes())
    assert loaded.flags.writeable


def test_round_trip_preserves_object_array_and_sparse_matrix(path):
    pairs = np.fromiter([("a", 1), ("b", 2)], dtype=object)
    matrix = sparse.csr_array(np.array([[0, 1.5, 0], [0, 0, 0]]))
    pairs_loaded, matrix_loaded = round_trip(path, (pairs, matrix))
    assert (pairs_loaded.shape, pairs_loaded.tolist()) == ((2,), [("a", 1), ("b", 2)])
    assert isinstance(matrix_loaded, sparse.csr_array)
    assert matrix_loaded.toarray().tolist() == [[0, 1.5, 0], [0, 0, 0]]


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(2),
        pd.Index(["a", "a"], name="site"),
        pd.Index([("a", 1), ("b", 2)], tupleize_cols=False),
        pd.MultiIndex.from_tuples([("a", 1), ("b", 2)], names=["site", "wave"]),
        pd.CategoricalIndex(["b", "a"], categories=["b", "c", "a"], ordered=True),
        pd.to_datetime(["2024-01-01", "2024-03-05"], utc=True),
    ],
)
def test_round_trip_preserves_labelled_frames(path, index):
    graph = pd.DataFrame([[0, 0.5], [1, 0.0]], index=index, columns=index)
    series = pd.Series([1, None], index=index, dtype="Int64", name=("n", 1))
    graph_loaded, series_loaded = round_trip(path, (graph, series))
    pd.testing.assert_frame_equal(graph_loaded, graph)
    pd.testing.assert_series_equal(series_loaded, series)


def test_shared_array_is_stored_once(path):
    draws = np.zeros(100_000, np.float32)
    first, second = round_trip(path, [draws, draws])
    assert first is second
    assert 400_000 < path.stat().st_size < 401_000


def test_member_names_are_safe_and_distinct():
    encoder, paths = Encoder(), ["group a b", "group a_b", "group a.b", "group/../\0", "x" * 10**5, "x" * 10**4]
    nodes = [encoder.encode(np.array(index), path) for index, path in enumerate(paths)]
    assert Decoder(encoder.arrays).decode(nodes) == list(range(len(paths)))
    assert all(len(name) < 255 and not {"..", "\0"} & set(name.split("/")) for name in encoder.arrays)


@pytest.mark.parametrize("value", [Fraction(1, 3), np.array([object()]), np.zeros(1, "i,i")])
def test_unsupported_value_is_rejected(value):
    with pytest.raises(ValueError, match="cannot save"):
        Encoder().encode([value], "value")


@pytest.mark.parametrize(
    ("node", "message"),
    [({"set": []}, "unknown tag"), ({"csr": [{"tuple": [1, 2]}, [1.0], [7], [0, 1]]}, "indices")],
)
def test_invalid_node_is_rejected(node, message):
    with pytest.raises(ValueError, match=message):
        Decoder({}).decode(node)
