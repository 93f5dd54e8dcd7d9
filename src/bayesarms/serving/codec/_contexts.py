"""Rows of context as text for the log, and back to exactly what they were."""

import hashlib
import importlib
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np
from scipy import sparse

from bayesarms.core import Columns
from bayesarms.inputs import as_array, as_floats, as_frame, count_rows, match_columns, take_rows
from bayesarms.serving.codec import _frames
from bayesarms.serving.codec._frames import READER, WRITER
from bayesarms.serving.db import Database, to_json
from bayesarms.storage import NotPlainError, Reader

RESTAMP_AFTER = 3600.0
"""A layout that is in use is stamped so often, in seconds, so that pruning spares it."""

# A row's text starts with its form: a digest, or the keys that come before its own values.
_FORM = re.compile(r'\w+:|\{.*?,"(?:index|at|values)":')
_KEEP = (
    "INSERT INTO bayesarms_layouts VALUES (:bandit, :digest, :now, :body) ON CONFLICT (bandit, "
    "digest) DO UPDATE SET used_at = :now WHERE bayesarms_layouts.used_at < :now"
)


class Codec:
    """A frame's row is `<digest of its layout>:<values>`. Any other row is a JSON object."""

    def __init__(self, database: Database, name: str, reader: Reader) -> None:
        self._database, self._name, self._reader = database, name, reader
        self._stamped: dict[str, float] = {}
        self._layout = lru_cache(256)(self._fetch_layout)

    def write(self, X: Any, expected: Columns | None) -> tuple[list[str], tuple[str, str] | None]:
        """A text for each row and, for a frame, the layout to `keep` before they are logged.

        A frame's columns are put in the order expected, so that all rows of a log line up.
        """
        if not count_rows(X):
            return [], None
        if not _frames.library_of(X):
            return [_write_row(at, row) for at, row in enumerate(_split(X))], None
        X = match_columns(X, expected)[0]
        try:
            layout, rows = _frames.write_frame(X)
            digest = hashlib.sha256((body := to_json(layout)).encode()).hexdigest()[:16]
            if digest in self._stamped or _frames.survives(X, self._reader):
                return [f"{digest}:{row}" for row in rows], (digest, body)
        except Exception as error:  # Arrow, pandas and polars each have many kinds
            raise self._refusal(X) from error
        raise self._refusal(X)

    def keep(self, digest: str, body: str, now: float) -> None:
        if not 0 <= now - self._stamped.get(digest, -np.inf) < RESTAMP_AFTER:
            self._database.write(_KEEP, bandit=self._name, digest=digest, now=now, body=body)
            if len(self._stamped) > 10_000:
                self._stamped = {}
            self._stamped[digest] = now

    def prune(self, before: float) -> None:
        """Delete the layouts that no decision uses, and that no worker believes to be stored."""
        ours, unused = "WHERE bandit = :bandit", f"used_at + {2 * RESTAMP_AFTER} <"
        oldest_decision = f"SELECT decided_at FROM bayesarms_decisions {ours} ORDER BY id LIMIT 1"
        oldest_copy = f"SELECT min(oldest) FROM bayesarms_changes {ours}"
        self._database.write(
            f"DELETE FROM bayesarms_layouts {ours} AND {unused} :before "
            f"AND {unused} {{database_time}} AND {unused} coalesce(({oldest_decision}), :before) "
            f"AND {unused} coalesce(({oldest_copy}), :before)",
            bandit=self._name,
            before=before,
        )

    def read(self, texts: Sequence[str]) -> Any:
        """One table. It is exact if the rows have one form; or else it has types that suit all."""
        if len(groups := group_alike(texts)) > 1:
            tables = [self.read([texts[position] for position in group]) for group in groups]
            return take_rows(_concatenate(tables), np.argsort(np.concatenate(groups)))
        if texts[0].startswith("{"):
            return _join([json.loads(text) for text in texts])
        digests, rows = zip(*(text.split(":") for text in texts), strict=True)
        return _frames.read_frame(self._layout(digests[0]), rows, self._reader)

    def _fetch_layout(self, digest: str) -> _frames.Layout:
        query = "SELECT body FROM bayesarms_layouts WHERE bandit = :bandit AND digest = :digest"
        if not (rows := self._database.read(query, bandit=self._name, digest=digest)):
            raise LookupError(f"The layout {digest} is missing from bayesarms_layouts")
        return dict(json.loads(rows[0].body))

    def _refusal(self, X: Any) -> TypeError:
        for name, part in _frames.parts(X):
            try:
                if not _frames.survives(part, self._reader):
                    return TypeError(f"X cannot be logged: {name} would not come back as it is")
            except Exception as error:
                return TypeError(f"X cannot be logged, because of {name}: {error}")
        return TypeError("X cannot be logged: its column names would not come back as they are")


def group_alike(*columns: Sequence[str | None]) -> list[list[int]]:
    """The positions of the rows that came in the same kinds of table, with the same types."""
    groups: dict[tuple[str, ...], list[int]] = {}
    forms = (
        [form[0] if text and (form := _FORM.match(text)) else "" for text in c] for c in columns
    )
    for position, key in enumerate(zip(*forms, strict=True)):
        groups.setdefault(key, []).append(position)
    return list(groups.values())


def _split(X: Any) -> list[dict[str, Any]]:
    if isinstance(X, list | tuple):
        return [{"kind": "list", "values": row} for row in X]
    if as_frame(X) is not None:
        raise TypeError(f"X cannot be logged: a frame must be of pandas or polars, not {type(X)}")
    if not sparse.issparse(X):
        array = as_array(X) if np.ma.is_masked(X) else np.asarray(X)
        dtype: Any = array.dtype.kind if array.dtype.kind in "STU" else array.dtype.str
        if array.dtype.names:
            dtype = [field for field in array.dtype.descr if field[0]]  # the others are padding
        elif array.dtype.kind not in "biufmMSTUO" or array.dtype.char == "g":
            raise TypeError(f"X cannot be logged: an array of {array.dtype} is not plain data")
        form: dict[str, Any] = {"kind": "array", "dtype": dtype, "shape": list(array.shape[1:])}
        plain = array.astype(np.int64) if array.dtype.kind in "mM" else array
        return [{**form, "values": row} for row in plain.reshape(len(array), -1).tolist()]
    matrix = sparse.csr_array(X)
    if matrix.ndim != 2:
        raise ValueError(f"X must have shape (rows, features), got shape {matrix.shape}")
    at, values, ends = matrix.indices.tolist(), matrix.data.tolist(), matrix.indptr.tolist()
    form = {"kind": "sparse", "width": int(matrix.shape[1]), "dtype": matrix.dtype.name}
    return [{**form, "at": at[cut], "values": values[cut]} for cut in map(slice, ends, ends[1:])]


def _write_row(at: int, row: dict[str, Any]) -> str:
    try:
        return to_json({name: WRITER.value(part) for name, part in row.items()})
    except NotPlainError as error:
        raise TypeError(f"X cannot be logged, because of row {at}: {error}") from None


def _join(rows: list[dict[str, Any]]) -> Any:
    first = {name: READER.value(part) for name, part in rows[0].items()}
    values = [READER.value(row["values"]) for row in rows]
    match first["kind"]:
        case "list":
            return values
        case "array" if "dtype" in first:
            cells, dtype = [cell for row in values for cell in row], np.dtype(first["dtype"])
            flat = np.fromiter(cells, object) if dtype.kind == "O" else np.array(cells, dtype)
            return flat.reshape(len(rows), *first["shape"])
        case "sparse":
            data = np.array([value for row in values for value in row], first.get("dtype"))
            at = [column for row in rows for column in row["at"]]
            ends = np.cumsum([0, *map(len, values)])
            return sparse.csr_array((data, at, ends), shape=(len(rows), first["width"]))
        case "array":
            return as_array(values)
    return _schema_1_frame(first, values, [READER.value(row.get("index")) for row in rows])


def _schema_1_frame(form: dict[str, Any], rows: list[Any], index: list[Any]) -> Any:
    """Schema 1 named each column's type, or listed its categories and whether they are ordered."""
    library, columns = importlib.import_module(form["kind"]), {}
    for name, kind, *values in zip(form["names"], form["types"], *rows, strict=True):
        if form["kind"] == "pandas":
            dtype = library.CategoricalDtype(*kind) if isinstance(kind, list) else kind
            columns[name] = library.Series(values, index, object if kind == "category" else dtype)
            continue
        dtype = library.Enum(kind[0]) if isinstance(kind, list) else getattr(library, kind, None)
        columns[name] = library.Series(name, values, dtype, strict=False)
        if timed := re.match(r"(Datetime|Duration)\(time_unit=", str(kind)):
            unit_and_zone = re.findall(r"'(.*?)'", kind)
            columns[name] = columns[name].cast(getattr(library, timed[1])(*unit_and_zone))
    return library.DataFrame(columns)


def _concatenate(tables: Sequence[Any]) -> Any:
    """A sparse matrix if any table is one; or else a frame, an array or a list."""
    if any(map(sparse.issparse, tables)):
        matrices = [t if sparse.issparse(t) else as_floats(as_array(t)) for t in tables]
        return sparse.vstack(list(map(sparse.csr_array, matrices)), format="csr")
    libraries = list(map(_frames.library_of, tables))
    if len(set(map(type, tables))) == 1 and libraries[0]:
        options = {"how": "vertical_relaxed"} if libraries[0] == "polars" else {}
        with suppress(Exception):  # polars finds no common type for some columns
            return importlib.import_module(libraries[0]).concat(list(tables), **options)
    frames = [as_frame(table) for table in tables]
    if all(frame is None for frame in frames):
        if all(isinstance(table, np.ndarray) for table in tables):
            return np.concatenate(tables)
        return [row for table in tables for row in table]
    names = next(frame for frame in frames if frame is not None).columns
    rows = [
        [row[name] for name in names] if isinstance(row, dict) else list(row)
        for table, frame in zip(tables, frames, strict=True)
        for row in (table if frame is None else frame.rows())
    ]
    if "pandas" in libraries:
        return importlib.import_module("pandas").DataFrame(rows, columns=names)
    polars, columns = importlib.import_module("polars"), []
    for name, *values in zip(names, *rows, strict=True):
        kinds = {float if type(v) is int else type(v) for v in values if v is not None}
        typed = len(kinds) < 2 and kinds.isdisjoint((list, dict))
        columns.append(polars.Series(name, values, None if typed else polars.Object, strict=False))
    return polars.DataFrame(columns)
