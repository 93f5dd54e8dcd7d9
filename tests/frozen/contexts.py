"""The contexts in contexts-2.sqlite and contexts-3.sqlite, of every type that a log can hold.

Releases 1.1.0 and 2.0.0 wrote those files by running this module with the file's name.
"""

import sys
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

from bayesarms.serving import DurableAgent
from tests.frozen.served import START, WINDOW, reader

HERE = Path(__file__).parent
NEW_YORK = ZoneInfo("America/New_York")
NOON = datetime(2024, 7, 1, 12)
WORDS = ["", "it's\n\x00", "猫", None]
TIMES = pd.Series([NOON, datetime(2024, 11, 3, 0, 30), datetime(1969, 1, 1), None], dtype="M8[us]")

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


TABLES = {
    "pandas": pd.DataFrame(dict(enumerate(PANDAS))),
    "polars": pl.DataFrame({str(at): column for at, column in enumerate(POLARS)}),
    **{f"index {at}": pd.DataFrame({"a": range(4)}, index) for at, index in enumerate(INDEXES)},
    "objects": pd.DataFrame({"a": [1, "n/a"], "tags": [["x"], []], "vector": [[0.5] * 40, None]}),
    "gaps": pd.DataFrame({"a": [np.nan, 3]}).astype(pd.SparseDtype(int, np.nan)),
    "pandas series": pd.Series(["a", None], [5, 6], "category", "text"),
    "polars series": pl.Series("n", [1, None]),
    "records": [{"at": pd.Timestamp(NOON, tz=NEW_YORK), "wait": pd.Timedelta(5), "n": pd.NA}],
}


def agent():
    return reader(lambda X: np.ones((len(X), 1)))


def freeze(path):
    for name, X in TABLES.items():
        options = {"name": name, "reward_window": WINDOW, "clock": lambda: START}
        with DurableAgent(agent(), f"sqlite:///{path}", **options) as live:
            live.decide(X)


if __name__ == "__main__" and not (HERE / sys.argv[1]).exists():
    freeze(HERE / sys.argv[1])
