"""Frames as Arrow: a schema, which is stored once, and a record batch for each row.

What is written for a row holds that row's values alone. Arrow has no type for a column of Python
objects, so each of its cells is JSON text. So is a categorical's cell, which has its code and its
value, because the categories that a row does not use may be other people's data.
"""

import json
import re
import zlib
from base64 import b64decode, b64encode
from collections.abc import Iterable, Sequence
from importlib import import_module
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa

from bayesarms.serving.codec._cells import WRITER, CellReader
from bayesarms.serving.db import plain_tokens, to_json
from bayesarms.storage import Reader

Schema = dict[str, Any]
"""A frame's `library`, `names`, `dtypes` and Arrow `schema`, as JSON data."""

# One row taken from an array of these types would still refer to the values of the other rows.
_SHARES_VALUES = re.compile(r"dictionary<|run_end_encoded<|(string|binary|list)_view")


def library_of(X: Any) -> str | None:
    """The library of a frame or a series, or None for any other kind of table."""
    for kind in type(X).__mro__:
        library = kind.__module__.partition(".")[0]
        is_frame = kind.__name__ in ("DataFrame", "Series", "Table", "RecordBatch")
        if is_frame and library in ("pandas", "polars", "pyarrow"):
            return library
    return None


def write_frame(X: Any) -> tuple[Schema, list[str]]:
    """The schema of X, and a text for each row."""
    library, frame = library_of(X), X if hasattr(type(X), "columns") else X.to_frame()
    names = frame.column_names if library == "pyarrow" else list(frame.columns)
    schema: Schema = {"library": library, "names": plain_tokens(names), "dtypes": []}
    if frame is not X:
        schema["series"] = WRITER.token(X.name)
    columns = [(f"column {name!r}", frame[name]) for name in names]
    if library == "pandas":
        index = frame.index
        schema |= {"index": plain_tokens(index.names), "header": plain_tokens(frame.columns.names)}
        columns[:0] = [("index", index.get_level_values(at)) for at in range(index.nlevels)]
    arrays = {}
    for at, (label, column) in enumerate(columns):
        try:
            dtype, array = _TO_ARROW[library](column)
            if _SHARES_VALUES.search(str(array.type)):
                array = pa.array(array.to_pylist(), _plain_type(array.type))
        except Exception as error:  # Arrow, pandas and polars each raise many kinds
            raise TypeError(f"X cannot be logged, because of its {label}: {error}") from error
        arrays[str(at)] = array
        schema["dtypes"].append(dtype)
    (batch,) = pa.table(arrays).combine_chunks().to_batches()
    # `take` copies a row. A slice would share its buffers, and be written with its neighbours.
    messages = (batch.take([row]).serialize() for row in range(len(batch)))
    rows = [b64encode(zlib.compress(message, wbits=-15)).decode() for message in messages]
    return schema | {"schema": b64encode(batch.schema.serialize()).decode()}, rows


def read_frame(schema: Schema, rows: Sequence[str], reader: Reader) -> Any:
    """The frame that has these rows. `reader` knows the column names that are not plain data."""
    table = read_batches(schema["schema"], [zlib.decompress(b64decode(row), -15) for row in rows])
    convert = {"pandas": to_pandas, "polars": _to_polars}.get(schema["library"])
    columns = list(map(convert, schema["dtypes"], table.columns)) if convert else table.columns
    return build_frame(schema, columns, reader)


def read_batches(arrow_schema: str, batches: Iterable[bytes]) -> Any:
    stream = pa.ipc.open_stream(b"".join([b64decode(arrow_schema), *batches]))
    return stream.read_all().combine_chunks()


def build_frame(schema: Schema, columns: list[Any], reader: Reader) -> Any:
    """A frame or a series with the schema's names. For pandas, the index's levels come first."""
    library, names = import_module(schema["library"]), reader.value(schema["names"])
    if schema["library"] == "pyarrow":
        return pa.table(columns, names)
    if schema["library"] == "polars":
        frame = library.DataFrame(dict(zip(names, columns, strict=True)))
    else:
        levels, header = reader.value(schema["index"]), reader.value(schema["header"])
        frame = library.DataFrame(dict(enumerate(columns))).set_index(list(range(len(levels))))
        frame.index.names = levels
        frame.columns = library.Index(names, tupleize_cols=len(header) > 1).set_names(header)
    return frame[names[0]].rename(reader.value(schema["series"])) if "series" in schema else frame


def _plain_type(kind: Any) -> Any:
    """An Arrow type for the same values, with no dictionary or view at any depth."""
    if isinstance(kind, pa.DictionaryType | pa.RunEndEncodedType):
        return _plain_type(kind.value_type)
    if isinstance(kind, pa.StructType):
        return pa.struct([(field.name, _plain_type(field.type)) for field in kind])
    if isinstance(kind, pa.MapType):
        return pa.map_(_plain_type(kind.key_type), _plain_type(kind.item_type))
    if hasattr(kind, "value_type"):
        return pa.list_(_plain_type(kind.value_type), getattr(kind, "list_size", -1))
    return {pa.string_view(): pa.string(), pa.binary_view(): pa.binary()}.get(kind, kind)


def _from_pandas(column: Any) -> tuple[Any, Any]:
    """What `to_pandas` needs to know of the dtype, which may be nothing, and an Arrow array."""
    pandas, dtype = import_module("pandas"), column.dtype
    if isinstance(dtype, pandas.SparseDtype):
        return _from_pandas(pandas.Series(np.asarray(column)))
    if isinstance(dtype, pandas.CategoricalDtype):
        codes = column.array.codes
        values = iter(dtype.categories[codes[codes >= 0]])
        cells = ([code, next(values) if code >= 0 else None] for code in codes.tolist())
        return [len(dtype.categories), bool(dtype.ordered)], _write_cells(cells)
    if dtype == np.dtype(object):
        return "object", _write_cells(column)
    if isinstance(dtype, np.dtype | pandas.DatetimeTZDtype):
        return None, pa.array(column)
    array = pa.array(column.array)
    if isinstance(dtype, pandas.ArrowDtype):
        return "arrow", array
    return str(dtype), getattr(array, "storage", array)


def to_pandas(dtype: Any, array: Any) -> Any:
    pandas = import_module("pandas")
    match dtype:
        case None:
            return array.to_pandas()
        case "arrow":
            return array.to_pandas(types_mapper=pandas.ArrowDtype)
        case "object":
            return pandas.Series(_read_cells(array), dtype=object)
        case [size, ordered]:
            values, categories = _read_categorical(array, size)
            return pandas.Series(values, dtype=pandas.CategoricalDtype(categories, ordered))
    if isinstance(kind := pandas.api.types.pandas_dtype(dtype), np.dtype):
        return array.to_pandas()  # pandas 2 does not know the "str" that pandas 3 logs
    return pandas.Series(kind.__from_arrow__(array))


def _from_polars(column: Any) -> tuple[Any, Any]:
    """What `_to_polars` needs to know of the dtype, which may be nothing, and an Arrow array."""
    polars, dtype = import_module("polars"), column.dtype
    if dtype == polars.Enum:
        cells = zip(column.to_physical().cast(int).fill_null(-1), column, strict=True)
        return [len(dtype.categories), True], _write_cells(map(list, cells))
    if dtype == polars.Object:
        return "object", _write_cells(column)
    if dtype == polars.Categorical or str(dtype).endswith("Int128"):
        return dtype.base_type().__name__, column.cast(str).to_arrow()
    return None, column.to_arrow()


def _to_polars(dtype: Any, array: Any) -> Any:
    polars = import_module("polars")
    match dtype:
        case None:
            return polars.Series(array)
        case "object":
            return polars.Series(_read_cells(array), dtype=polars.Object)
        case [size, _]:
            values, categories = _read_categorical(array, size)
            return polars.Series(values, dtype=polars.Enum(categories))
    return polars.Series(array).cast(getattr(polars, dtype))


_TO_ARROW: dict[str | None, Any] = {
    "pandas": _from_pandas,
    "polars": _from_polars,
    "pyarrow": lambda column: (None, column),
}


def _write_cells(cells: Iterable[Any]) -> Any:
    return pa.array([to_json(WRITER.value(cell)) for cell in cells], pa.large_string())


def _read_cells(array: Any) -> list[Any]:
    return list(map(CellReader().value, map(json.loads, array.to_pylist())))


def _read_categorical(array: Any, size: int) -> tuple[list[Any], list[Any]]:
    """The values, and `size` categories among which each value has the code that it came with.

    Placeholders stand for the categories that no row uses, so that a transformer that reads the
    codes learns what it saw when it decided.
    """
    cells = _read_cells(array)
    values, used = [value for _, value in cells], dict(cell for cell in cells if cell[0] >= 0)
    pairs = dict.fromkeys((code, value) for code, value in cells if code >= 0)
    distinct = list(dict.fromkeys(value for _, value in pairs))
    if not len(pairs) == len(used) == len(distinct):  # the requests had different categories
        return values, distinct
    numeric = distinct and all(isinstance(value, Real) for value in distinct)
    placeholders = (code - 2**53 if numeric else f"<not logged {code}>" for code in range(size))
    return values, [used.get(code, placeholder) for code, placeholder in enumerate(placeholders)]
