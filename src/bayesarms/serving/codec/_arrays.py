"""Arrays, sparse matrices and lists of rows as a JSON object for each row."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from bayesarms.inputs import as_array, as_frame
from bayesarms.serving.codec._cells import WRITER
from bayesarms.serving.codec._migrations import READER, read_1_0_frame
from bayesarms.serving.db import to_json
from bayesarms.storage import NotPlainError


def write_rows(X: Any) -> list[str]:
    texts = []
    for at, row in enumerate(_split(X)):
        try:
            texts.append(to_json({name: WRITER.value(part) for name, part in row.items()}))
        except NotPlainError as error:
            raise TypeError(f"X cannot be logged, because of row {at}: {error}") from None
    return texts


def read_rows(texts: Sequence[str]) -> Any:
    """The table that has these rows, which are all of one kind, dtype and shape."""
    rows = [json.loads(text) for text in texts]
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
    return read_1_0_frame(first, values, [READER.value(row.get("index")) for row in rows])


def _split(X: Any) -> list[dict[str, Any]]:
    if isinstance(X, list | tuple):
        return [{"kind": "list", "values": row} for row in X]
    if as_frame(X) is not None:
        raise TypeError(f"X cannot be logged: {type(X)} is not of pandas, polars or Arrow")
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
