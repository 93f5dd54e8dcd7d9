"""A context comes back from the log exactly as it went in, or is refused by name."""

import itertools
import zlib
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.preprocessing import FunctionTransformer

from tests.serving.conftest import sqlite_only
from tests.serving.helpers import WINDOW, assert_same, linear, sql

NEW_YORK = ZoneInfo("America/New_York")
NOON = datetime(2024, 7, 1, 12)
WORDS = ["", "it's\n\x00", "猫", None]
TIMES = pd.Series([NOON, datetime(2024, 11, 3, 0, 30), datetime(1969, 1, 1), None])

PANDAS = [
    *(pd.Series([0, 1, 127, 3], dtype=t) for t in ("int8", "uint64", "int64", "bool", "float16")),
    *(pd.Series([0.1, -0.0, np.nan, np.inf], dtype=t) for t in ("float32", "float64")),
    *(pd.Series([0, 1, None, 1], dtype=t) for t in ("Int64", "UInt8", "Float32", "boolean")),
    *(pd.Series(WORDS, dtype=t) for t in (None, object, "string[python]", "string[pyarrow]")),
    pd.Series([2**63 - 1, 2**53 + 1, None, 0], dtype="Int64"),
    pd.Series([None, np.nan, pd.NA, pd.NaT], dtype=object),
    pd.Series([1, "1", 1.0, True], dtype=object),
    pd.Series([[1, 2], {"a": None}, (3,), np.arange(2)], dtype=object),
    pd.Series([Decimal("1.10"), UUID(int=1), b"\xff", date(2024, 1, 1)], dtype=object),
    pd.Series([NOON.replace(tzinfo=NEW_YORK), time(1, 2), timedelta(1), "\ud800"], dtype=object),
    pd.Series(
        [pd.Timestamp(1, tz="UTC"), pd.Period("2024-01"), pd.Interval(0, 1), 0], dtype=object
    ),
    TIMES.astype("datetime64[s]"),
    TIMES.astype("datetime64[ns]") + pd.Timedelta(1),
    *(TIMES.dt.tz_localize(zone) for zone in (NEW_YORK, UTC, timezone(timedelta(hours=-3)))),
    TIMES.dt.to_period("M"),
    (TIMES - NOON).astype("timedelta64[ms]"),
    pd.Series(WORDS, dtype="category"),
    pd.Series(pd.Categorical(["l", "s", None, "l"], ["s", "m", "l"], ordered=True)),
    pd.Series(pd.Categorical([7, 299, None, 0], list(range(300)))),
    pd.Series(pd.Categorical([1, "a", None, (1, 2)])),
    pd.Series(pd.cut([1, 5, 9, 99], [0, 3, 6, 10])),
    pd.Series(pd.interval_range(0.0, 2.0, 4)),
    pd.Series(pd.arrays.SparseArray([0, 0, 3, 0])),
    pd.Series(pd.arrays.SparseArray([np.nan, 1.5, np.nan, 0])),
    pd.Series([Decimal("1.10"), None, 2, 3], dtype=pd.ArrowDtype(pa.decimal128(9, 2))),
    pd.Series([[1], [], None, [2, None]], dtype=pd.ArrowDtype(pa.list_(pa.int16()))),
    pd.Series(WORDS, dtype=pd.ArrowDtype(pa.string())),
]
INDEXES = [
    pd.RangeIndex(4),
    pd.Index(list("aabc"), name="who"),
    pd.Index([1, "a", None, (1, 2)], dtype=object),
    pd.period_range("2024-01", periods=4, freq="M"),
    pd.date_range("2024-03-09", periods=4, tz=NEW_YORK),
    pd.CategoricalIndex(list("xyxy")),
    pd.MultiIndex.from_arrays([[1, 1, 2, 2], list("abab")], names=["n", None]),
]
POLARS = [
    *(pl.Series([0, 1, None, 127], dtype=t) for t in (pl.Int8, pl.UInt64, pl.Int64, pl.Int128)),
    *(pl.Series([0.1, None, np.nan, -np.inf], dtype=t) for t in (pl.Float32, pl.Float64)),
    *(pl.Series(WORDS, dtype=t) for t in (pl.String, pl.Categorical, pl.Enum([*WORDS[:3], "z"]))),
    pl.Series([True, False, None, True]),
    pl.Series([None] * 4),
    pl.Series([b"\xff", b"", None, b"a"]),
    pl.Series([NOON] * 3 + [None]).dt.replace_time_zone("America/New_York"),
    pl.Series([1, 2, 3, None]).cast(pl.Datetime("ns")),
    *(pl.Series([1, 2, 3, None]).cast(t) for t in (pl.Duration("ms"), pl.Date, pl.Time)),
    pl.Series([Decimal("1.10"), None, Decimal(2), Decimal(3)], dtype=pl.Decimal(9, 2)),
    pl.Series([["a"], [], None, ["b", None]], dtype=pl.List(pl.Categorical)),
    pl.Series([[1, 2], [3, None], None, [5, 6]], dtype=pl.Array(pl.Int32, 2)),
    pl.Series([{"a": 1, "b": "x"}, {"a": None, "b": "y"}, None, {"a": 2, "b": None}]),
    pl.Series([1, "a", None, Decimal(1)], dtype=pl.Object),
]


def fingerprints(X):
    """A number for each row, which any change of a type, a value or a label would change."""
    if isinstance(X, pl.DataFrame):
        rows = [(X.schema, row) for row in X.rows()]
    else:
        levels = [X.index.get_level_values(level) for level in range(X.index.nlevels)]
        columns = [*levels, *(column for _, column in X.items())]
        types = [(str(c.name), repr(c.dtype), c.dtype.__class__) for c in columns]
        rows = [(types, [column.array[at] for column in columns]) for at in range(len(X))]
    return np.array([[zlib.crc32(ascii(row).encode()) / 2**32, 1] for row in rows])


def assert_identical(back, X):
    if isinstance(X, pl.DataFrame):
        assert back.schema == X.schema
    else:
        pd.testing.assert_frame_equal(back, X, check_exact=True, check_freq=False)
    assert (fingerprints(back) == fingerprints(X)).all()


@st.composite
def requests(draw):
    """Frames with the same names, whose columns may change type from one to the next."""
    pool, width, frames = draw(st.sampled_from([PANDAS, POLARS])), draw(st.integers(1, 3)), []
    names = ["a", 7, ("b", 1)] if pool is PANDAS else ["a", "b", "*"]
    for _ in range(draw(st.integers(1, 3))):
        columns = [pool[draw(st.integers(0, len(pool) - 1))] for _ in range(width)]
        rows = draw(st.lists(st.integers(0, 3), min_size=1, max_size=3))
        if pool is POLARS:
            frames.append(pl.DataFrame(dict(zip(names, columns, strict=False)))[rows])
        else:
            frame = pd.DataFrame(dict(zip(names, columns, strict=False)))
            frames.append(frame.set_axis(draw(st.sampled_from(INDEXES))).iloc[rows])
    return frames


def reader():
    return linear(transformer=FunctionTransformer(fingerprints))


NAMES = itertools.count()


@sqlite_only
@pytest.mark.filterwarnings("ignore:Creating SparseArray")  # pandas, joining unlike columns
@settings(
    max_examples=25,
    derandomize=True,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(requests())
def test_a_durable_agent_learns_from_frames_as_a_plain_one_does(start, clock, frames):
    name, plain = f"bandit {next(NAMES)}", reader()
    with start(reader(), name=name) as live, start(reader(), name=name) as other:
        for key, X in enumerate(frames):
            decisions = live.decide(X, key=key)
            for at, (decision, again) in enumerate(
                zip(decisions, other.decide(X, key=key), strict=True)
            ):
                assert_identical(again.context, X[at : at + 1])
                live.reward(decision, y := key - at)
                plain.update(X[at : at + 1], y, arm=decision.token)
        clock.now += WINDOW
        assert_same(other, plain, frames[0][:1])
        assert len(other.log().X) == sum(map(len, frames))


@pytest.mark.parametrize(
    "X",
    [
        pd.DataFrame(dict(enumerate(PANDAS))),
        pl.DataFrame({str(at): column for at, column in enumerate(POLARS)}),
    ],
    ids=["pandas", "polars"],
)
def test_every_type_comes_back_and_the_layout_is_stored_once(start, clock, url, X):
    live = start(reader())
    for at in range(len(X)):
        live.decide(X[at : at + 1])
    clock.now += WINDOW
    assert_identical(start(reader()).log().X, X)
    assert len(sql(url, "SELECT digest FROM bayesarms_layouts")) == 1


@sqlite_only
@pytest.mark.parametrize(
    "X",
    [
        np.array([[1.5, np.nan]], np.float32),
        np.array([[2**64 - 1]], np.uint64),
        np.array([["2024-01-01T00:00:00.000000001", "NaT"]], "datetime64[ns]"),
        np.array([["a", "bc"], ["", "d"]]),
        np.array([[None, [1], "a", np.nan]], object),
        np.arange(8).reshape(2, 2, 2),
        sparse.csr_array((np.int8([3]), np.int64([1]), np.int64([0, 1, 1])), shape=(2, 2)),
        [{"at": pd.Timestamp(NOON), "n": 1}, {"n": 1.0}],
        [(1, None), [NOON.replace(tzinfo=NEW_YORK)], "text"],
        pd.Series(["a", None], [5, 6], "category", "text"),
        pl.Series("n", [1, None]),
    ],
    ids=lambda X: type(X).__name__,
)
def test_so_does_every_other_kind_of_table(start, X):
    seen = []

    def ones(rows):
        seen.append((repr(rows), str(rows)))
        return np.ones((rows.shape[0] if hasattr(rows, "shape") else len(rows), 1))

    live = start(linear(transformer=FunctionTransformer(ones)), reward_window=None)
    for decision in live.decide(X):
        live.reward(decision, 1)
    live.sync()
    assert set(seen) == {(repr(X), str(X))} and len(seen) > 1


@sqlite_only
@pytest.mark.parametrize(
    ("X", "culprit"),
    [
        (pd.DataFrame({"fine": [1], "odd": [object()]}), "column 'odd'"),
        (pd.DataFrame({"fine": [1], "odd": [1j]}), "column 'odd'"),
        (pd.DataFrame({"odd": pd.Categorical([print])}), "column 'odd'"),
        (pd.DataFrame({"fine": [1]}, index=[object()]), "index"),
        (pl.DataFrame({"fine": [1], "odd": pl.Series([object()])}), "column 'odd'"),
        ([[1], [object()]], "row 1"),
    ],
)
def test_what_would_not_come_back_is_refused_by_name(start, url, X, culprit):
    with pytest.raises(TypeError, match=f"X cannot be logged.*{culprit}"):
        start(reader()).decide(X)
    assert not sql(url, "SELECT * FROM bayesarms_decisions")


def test_pruning_drops_the_layouts_that_nothing_uses(start, clock, url):
    live = start(reader())
    for town in ("Ayr", "Bath", "Ayr"):
        clock.now += 86_400
        live.decide(pd.DataFrame({"town": pd.Categorical([town])}))
    clock.now += WINDOW
    assert live.prune(timedelta(hours=1)) == 2
    assert len(sql(url, "SELECT digest FROM bayesarms_layouts")) == 1
    assert start(reader()).log().X["town"].tolist() == ["Ayr"]
