"""Rows of context as JSON text, and back to the kind of table that they came in."""

import importlib
import json
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

import numpy as np
from scipy import sparse

from bayesarms.core import Columns, as_frame, checks, count_rows, match_columns
from bayesarms.storage import NotPlainError, Reader, Writer

MOST_CATEGORIES = 100
"""Every row logs its columns' categories, so a column with more is logged as plain values."""

_PLAIN = (str, int, float, bool)
_WRITER, _READER = Writer(), Reader()
to_json = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode


def write_rows(X: Any, expected: Columns | None) -> list[str]:
    """A frame's columns are put in the order expected, so that all rows of a log line up."""
    count_rows(X)
    if sparse.issparse(X):
        rows = _sparse_rows(X)
    elif isinstance(X, list | tuple):
        rows = [{"kind": "list", "values": row} for row in X]
    elif as_frame(X) is not None:
        rows = _frame_rows(match_columns(X, expected)[0])
    else:
        array = checks.array(X)
        rows = [{"kind": "array", "values": row} for row in array.tolist()]
    try:
        return [to_json({name: _WRITER.value(part) for name, part in row.items()}) for row in rows]
    except NotPlainError as error:
        raise TypeError(f"X cannot be logged: {error}") from None


def read_rows(texts: Sequence[str]) -> Any:
    """One table. Rows of several kinds make a sparse matrix if any is, or else a frame."""
    rows = [{name: _READER.value(part) for name, part in json.loads(t).items()} for t in texts]
    kinds = {row["kind"]: row for row in rows}
    if "sparse" in kinds:
        return _sparse(rows, kinds["sparse"]["width"])
    values = [row["values"] for row in rows]
    if frame := kinds.get("pandas") or kinds.get("polars"):
        alike = all(row.get("types") == frame["types"] for row in rows)
        index = [row.get("index") for row in rows]
        return _frame(frame, list(zip(*values, strict=True)), index, alike)
    return checks.array(values) if "array" in kinds else values


def _sparse_rows(X: Any) -> list[dict[str, Any]]:
    matrix = sparse.csr_array(X)
    if matrix.ndim != 2:
        raise ValueError(f"X must have shape (rows, features), got shape {matrix.shape}")
    at, values, ends = matrix.indices.tolist(), matrix.data.tolist(), matrix.indptr.tolist()
    return [
        {"kind": "sparse", "width": int(matrix.shape[1]), "at": at[cut], "values": values[cut]}
        for cut in map(slice, ends, ends[1:])
    ]


def _sparse(rows: list[dict[str, Any]], width: int) -> Any:
    at = [column for row in rows for column in row.get("at", range(width))]
    values = [value for row in rows for value in row["values"]]
    ends = np.cumsum([0, *(len(row["values"]) for row in rows)])
    return sparse.csr_array((checks.array(values), at, ends), shape=(len(rows), width))


def _frame_rows(X: Any) -> list[dict[str, Any]]:
    frame = as_frame(X)
    assert frame is not None
    if (kind := str(frame.implementation)) not in ("pandas", "polars"):
        raise TypeError(f"X cannot be logged: a frame must be of pandas or polars, not {kind}")
    form = {"kind": kind, "names": list(frame.columns), "types": [_type(t) for t in X.dtypes]}
    if kind == "polars":
        return [{**form, "values": list(row)} for row in X.iter_rows()]
    pandas = importlib.import_module("pandas")

    def plain(value: Any) -> Any:
        if value is pandas.NA or value is pandas.NaT:
            return None
        if isinstance(value, datetime | timedelta) and type(value) not in (datetime, timedelta):
            return value.to_pydatetime() if isinstance(value, datetime) else value.to_pytimedelta()  # type: ignore[attr-defined]
        return value

    return [
        {**form, "index": plain(index), "values": [plain(value) for value in row]}
        for index, row in zip(X.index.tolist(), X.to_numpy(dtype=object).tolist(), strict=True)
    ]


def _type(dtype: Any) -> Any:
    """A type's name or, for a few fixed categories, [their list, whether they are ordered]."""
    if type(dtype).__name__ in ("CategoricalDtype", "Enum"):
        categories = dtype.categories.to_list()
        if len(categories) <= MOST_CATEGORIES and all(type(c) in _PLAIN for c in categories):
            return [categories, bool(getattr(dtype, "ordered", True))]
    return str(dtype)


def _dtype(library: Any, saved: Any) -> Any:
    if library.__name__ == "polars":
        return getattr(library, saved, None) if isinstance(saved, str) else library.Enum(saved[0])
    if isinstance(saved, str):
        return "object" if saved == "category" else saved or None
    return library.CategoricalDtype(*saved)


def _frame(form: dict[str, Any], columns: list[Any], index: list[Any], alike: bool) -> Any:
    library = importlib.import_module(form["kind"])
    types = form["types"] if alike else [""] * len(columns)
    parts = zip(form["names"], map(list, columns), types, strict=True)
    if form["kind"] == "polars":
        return library.DataFrame(
            library.Series(name, values, _dtype(library, kind), strict=False)
            for name, values, kind in parts
        )
    series = {
        name: library.Series(values, dtype=_dtype(library, kind)).array
        for name, values, kind in parts
    }
    return library.DataFrame(series, index=index)
