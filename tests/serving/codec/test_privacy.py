"""What is stored for a row holds nothing of the other rows of the table that it was cut from."""

import re
import sqlite3
import zlib
from base64 import b64decode
from contextlib import closing, suppress

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sqlalchemy as sa

import bayesarms as ba
from bayesarms.serving.codec._frames import library_of, write_frame
from tests.frozen.contexts import agent
from tests.serving.conftest import sqlite_only
from tests.serving.helpers import WINDOW

PEOPLE = [f"{name}@example.com" for name in ("ann", "bob", "cat", "dan", "eve", "fay")]
LISTS, RECORDS = [[person] for person in PEOPLE], [{"to": person} for person in PEOPLE]
CODED = pa.array(PEOPLE).dictionary_encode()

ARROW = [
    *(pa.array(PEOPLE, t()) for t in (pa.string, pa.large_string, pa.string_view)),
    *(pa.array(PEOPLE, t) for t in (pa.binary(), pa.binary(15), pa.binary_view())),
    *(pa.array(LISTS, t(pa.string())) for t in (pa.list_, pa.large_list, pa.list_view)),
    *(pa.array(LISTS, pa.list_(t, 1)) for t in (pa.string(), pa.string_view())),
    pa.array(RECORDS),
    pa.array([[(person, 1)] for person in PEOPLE], pa.map_(pa.string(), pa.int8())),
    CODED,
    pa.ListArray.from_arrays(range(7), CODED),
    pa.StructArray.from_arrays([CODED], ["to"]),
    pa.RunEndEncodedArray.from_arrays(range(1, 7), PEOPLE),
    pa.array(np.frombuffer("".join(p[:8] for p in PEOPLE).encode(), np.int64)),
]
FRAMES = [
    *(pa.table({"to": column}) for column in ARROW),
    *(pd.DataFrame({"to": pd.arrays.ArrowExtensionArray(column)}) for column in ARROW),
    *(
        table
        for dtype in (None, object, "string[python]", "string[pyarrow]", "category")
        for table in (
            pd.DataFrame({"to": PEOPLE}, dtype=dtype),
            pd.DataFrame({"n": range(6)}, pd.Index(PEOPLE, dtype)),
            pd.Series(PEOPLE, dtype=dtype),
        )
    ),
    pd.DataFrame({"to": pd.Categorical(PEOPLE, ordered=True), "cc": LISTS, "bcc": RECORDS}),
    pd.DataFrame({"n": range(6)}, pd.MultiIndex.from_arrays([PEOPLE, PEOPLE])),
    *(
        pl.DataFrame({"to": pl.Series(values, dtype=dtype)})
        for inner in (pl.String, pl.Categorical, pl.Enum(PEOPLE))
        for values, dtype in [
            (PEOPLE, inner),
            (LISTS, pl.List(inner)),
            (LISTS, pl.Array(inner, 1)),
            (RECORDS, pl.Struct({"to": inner})),
        ]
    ),
    pl.DataFrame({"to": pl.Series(LISTS, dtype=pl.List(pl.Enum(PEOPLE)))}).to_arrow(),
    pl.DataFrame({"to": pl.Series(PEOPLE, dtype=pl.Object)}),
    pl.Series("to", PEOPLE).cast(pl.Binary),
]


def gives_rows(X):
    """No agent takes a table whose own library cannot take a row of it, as with Arrow views."""
    try:
        return isinstance(X, pl.DataFrame | pl.Series) or len(X[2:3].take([0]))
    except pa.ArrowNotImplementedError:
        return False


TABLES = list(filter(gives_rows, FRAMES))
TABLES += np.array(PEOPLE), RECORDS


def decodings(content):
    """These bytes, and all that base 64, hexadecimal and deflation hide in them, at any depth."""
    yield content
    with suppress(zlib.error):
        yield from decodings(zlib.decompress(content, -15))
    for text in re.findall(rb"[A-Za-z0-9+/]{16,}=*", content):
        for decode in (b64decode, lambda text: bytes.fromhex(text.decode())):
            with suppress(ValueError):
                yield from decodings(decode(text))


def people_in(url):
    """Whose addresses are anywhere in any table."""
    with closing(sqlite3.connect(sa.make_url(url).database)) as db:
        tables = db.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        cells = [c for (t,) in tables for row in db.execute(f"SELECT * FROM {t}") for c in row]
        pieces = db.execute("SELECT content, unpacked FROM bayesarms_snapshots WHERE unpacked")
        cells += [pa.decompress(*piece, "lz4", asbytes=True) for piece in pieces]
    return people_among(cell if isinstance(cell, bytes) else str(cell).encode() for cell in cells)


def people_among(cells):
    everything = b"".join(content for cell in cells for content in decodings(cell))
    return [person for person in PEOPLE if person[:8].encode() in everything]


@sqlite_only
def test_a_row_is_stored_without_its_neighbours(start, clock, url):
    for at, X in enumerate(TABLES):
        with start(agent(), name=str(at)) as live:
            live.decide(X[2:3])
            clock.now += WINDOW
            assert len(live.log().X) == 1 and live.status().failed == 0, X
    assert people_in(url) == [PEOPLE[2]]


@pytest.mark.parametrize("X", FRAMES, ids=library_of)
def test_nor_with_the_other_rows_of_its_request(X):
    schema, rows = write_frame(X)
    assert people_among([str(schema).encode(), rows[2].encode()]) == [PEOPLE[2]]


@sqlite_only
@pytest.mark.parametrize("library", [pd, pl])
def test_nor_is_a_row_that_a_featurizer_made(start, clock, url, library):
    def featurizer(X, tokens, features=None):
        table = library.DataFrame({"to": PEOPLE, "kind": PEOPLE})
        if library is pd:
            return table.astype({"kind": "category"}).iloc[list(tokens)]
        return table.cast({"kind": pl.Enum(PEOPLE)})[list(tokens)]

    live = start(ba.SharedModelAgent([], ba.ThompsonSampling(), featurizer, ba.AutoLearner()))
    (decision,) = live.decide([[1.0]], candidates=range(6))
    assert people_in(url) == [PEOPLE[decision.token]]
