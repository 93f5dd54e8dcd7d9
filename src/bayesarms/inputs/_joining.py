"""Join tables of any kinds, one below another."""

import importlib
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from scipy import sparse

from bayesarms.inputs._arrays import as_array, as_floats
from bayesarms.inputs._frames import as_frame


def join_tables(tables: Sequence[Any]) -> Any:
    """A sparse matrix if any table is one; or else a frame, an array or a list, in that order."""
    if any(map(sparse.issparse, tables)):
        matrices = [t if sparse.issparse(t) else as_floats(as_array(t)) for t in tables]
        return sparse.vstack(list(map(sparse.csr_array, matrices)), format="csr")
    if all(isinstance(table, np.ndarray) for table in tables):
        return np.concatenate(tables)
    kinds = {type(table).__module__.partition(".")[0] for table in tables}
    if kinds in ({"pandas"}, {"polars"}, {"pyarrow"}):
        library = importlib.import_module(*kinds)
        with suppress(Exception):  # polars and Arrow find no common type for some columns
            if kinds == {"pyarrow"}:
                return library.concat_tables(tables, promote_options="permissive")
            options = {"how": "vertical_relaxed"} if kinds == {"polars"} else {}
            return library.concat(tables, **options)
    frames = [as_frame(table) for table in tables]
    if all(frame is None for frame in frames):
        return [row for table in tables for row in table]
    names = next(frame for frame in frames if frame is not None).columns
    rows = [
        [row[name] for name in names] if isinstance(row, dict) else list(row)
        for table, frame in zip(tables, frames, strict=True)
        for row in (table if frame is None else frame.rows())
    ]
    if "pandas" in kinds:
        return importlib.import_module("pandas").DataFrame(rows, columns=names)
    if "polars" not in kinds:
        return [dict(zip(names, row, strict=True)) for row in rows]
    polars, columns = importlib.import_module("polars"), []
    for name, *values in zip(names, *rows, strict=True):
        types = {float if type(v) is int else type(v) for v in values if v is not None}
        typed = len(types) < 2 and types.isdisjoint((list, dict))
        columns.append(polars.Series(name, values, None if typed else polars.Object, strict=False))
    return polars.DataFrame(columns)
