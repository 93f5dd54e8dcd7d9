"""A context comes back with its values, names and time zones, or is refused by name."""

import itertools
import re
import zlib
from datetime import timedelta

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.preprocessing import FunctionTransformer

from tests.frozen.contexts import INDEXES, NEW_YORK, NOON, PANDAS, POLARS
from tests.serving.conftest import sqlite_only
from tests.serving.helpers import WINDOW, assert_same, linear, sql


def cells(X):
    """The values of each row, with those of its index first."""
    if isinstance(X, list):
        return [list(row.values()) for row in X]
    frame = X if hasattr(type(X), "columns") else X.to_frame()
    if isinstance(frame, pl.DataFrame):
        return frame.rows()
    levels = [frame.index.get_level_values(level) for level in range(frame.index.nlevels)]
    columns = [*levels, *(column for _, column in frame.items())]
    return list(zip(*(column.astype(object).tolist() for column in columns), strict=True))


def spelled(value):
    """Older pyarrow gives a fixed offset from UTC back in pytz's class, which means the same."""
    return ascii(value).replace("pytz.FixedOffset(-180)", "UTC-03:00")


def fingerprints(X):
    """A number for each row, which any change of a value or of its Python type would change."""
    return np.array([[zlib.crc32(spelled(row).encode()) / 2**32, 1] for row in cells(X)])


def plain_dtypes(X):
    """The names of the dtypes, apart from those that may come back as their plain equivalents."""
    exotic = r"Sparse\[(\w+), .*|List\(Categorical\)|Enum\(.*"
    dtypes = X.dtypes if hasattr(type(X), "columns") else [X.dtype]
    plain = {"List": "List(String)", "Enum": "Enum"}
    return [re.sub(exotic, lambda m: m[1] or plain[m[0][:4]], str(dtype)) for dtype in dtypes]


def assert_same_values(back, X):
    assert type(back) is type(X)
    if isinstance(X, pd.DataFrame) and list(X.dtypes) == [pd.SparseDtype(int, np.nan)]:
        return np.testing.assert_array_equal(back.to_numpy(float), X.to_numpy(float))
    assert spelled(cells(back)) == spelled(cells(X))
    if not isinstance(X, list):
        assert spelled(plain_dtypes(back)) == spelled(plain_dtypes(X))
        assert list(getattr(back, "columns", ())) == list(getattr(X, "columns", ()))
        assert getattr(back, "name", None) == getattr(X, "name", None)
    if hasattr(X, "iloc"):
        assert back.index.names == X.index.names
    return None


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
                assert_same_values(again.context, X[at : at + 1])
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
def test_every_type_comes_back_and_the_schema_is_stored_once(start, clock, url, X):
    live = start(reader())
    for at in range(len(X)):
        live.decide(X[at : at + 1])
    clock.now += WINDOW
    assert_same_values(start(reader()).log().X, X)
    assert len(sql(url, "SELECT digest FROM bayesarms_definitions")) == 1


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
        pa.table({"n": [1, None], "tags": [["a"], []]}),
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


def test_pruning_drops_the_schemas_that_nothing_uses(start, clock, url):
    live = start(reader())
    for age in (1, 1.5, 1):
        clock.now += 86_400
        live.decide(pd.DataFrame({"age": [age]}))
    clock.now += WINDOW
    assert live.prune(timedelta(hours=1)) == 2
    assert len(sql(url, "SELECT digest FROM bayesarms_definitions")) == 1
    assert start(reader()).log().X["age"].tolist() == [1]
