"""Frames of pandas and polars as a layout, which is stored once, and a short text for each row.

Arrow carries every typed column. It has no type for a column of Python objects, so those cells
are tagged JSON, and a categorical column's categories belong to the layout.
"""

import importlib
import io
import json
import zlib
from base64 import b64decode, b64encode
from collections.abc import Iterator, Sequence
from datetime import datetime, time, timezone
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa

from bayesarms.serving.db import plain_tokens, to_json
from bayesarms.storage import NotPlainError, Reader, Writer

Layout = dict[str, Any]
Column = Any
"""An Arrow array, or a list of Python objects."""


class CellWriter(Writer):
    """Adds to the file format's values those that only contexts hold."""

    def value(self, value: Any) -> Any:
        kind = type(value)
        if kind is datetime and isinstance(value.tzinfo, ZoneInfo) and value.tzinfo.key:
            return {"zoned": [value.isoformat(), value.tzinfo.key]}
        if kind is time:
            return {"time": value.isoformat()}
        if kind.__module__.startswith("pandas"):
            if kind.__name__ in ("NAType", "NaTType"):
                return {"pandas": repr(value).strip("<>")}
            if type(getattr(value, "tz", None)).__module__.startswith("dateutil"):
                value = value.tz_convert(timezone(value.utcoffset()))  # it has no name to read back
            if kind.__name__ in ("Timestamp", "Timedelta", "Period", "Interval"):
                return {"pandas": _write_index(_pandas().Index([value]))}
        return super().value(value)


class CellReader(Reader):
    def value(self, data: Any) -> Any:
        match data:
            case {"zoned": [text, zone]}:
                return datetime.fromisoformat(text).astimezone(ZoneInfo(zone))
            case {"time": text}:
                return time.fromisoformat(text)
            case {"pandas": "NA" | "NaT" as name}:
                return getattr(_pandas(), name)
            case {"pandas": index}:
                return _read_index(index)[0]
        return super().value(data)


WRITER, READER = CellWriter(), CellReader()


def library_of(X: Any) -> str | None:
    """The library of a frame or a series that can be logged."""
    for kind in type(X).__mro__:
        library = kind.__module__.partition(".")[0]
        if library in ("pandas", "polars") and kind.__name__ in ("DataFrame", "Series"):
            return library
    return None


def write_frame(X: Any) -> tuple[Layout, list[str]]:
    layout, columns = _split(X)
    layout["schema"], rows = _pack(columns, [slice(row, row + 1) for row in range(len(X))])
    return layout, rows


def read_frame(layout: Layout, rows: Sequence[str], reader: Reader) -> Any:
    """`reader` knows the column names that are not plain data."""
    columns = _unpack(layout["schema"], rows)
    join = _join_pandas if layout["library"] == "pandas" else _join_polars
    frame = join(layout, columns, reader.value(layout["names"]))
    if "series" not in layout:
        return frame
    return frame[frame.columns[0]].rename(reader.value(layout["series"]))


def survives(X: Any, reader: Reader) -> bool:
    """Whether X comes back from the log with the same types and values."""
    layout, rows = write_frame(X)
    back = read_frame(json.loads(to_json(layout)), rows, reader)
    if write_frame(back) != (layout, rows) and not back.equals(X):
        return False
    return _types(back) == _types(X)


def parts(X: Any) -> Iterator[tuple[str, Any]]:
    """Each part of X that may be to blame for a refusal, with what errors call it."""
    frame = X if hasattr(X, "columns") else X.to_frame()
    for at, name in enumerate(frame.columns):
        pandas = library_of(X) == "pandas"
        column = frame.iloc[:, [at]].reset_index(drop=True) if pandas else frame.select(frame[name])
        yield f"its column {name!r}", column
    if library_of(X) == "pandas":
        yield "its index", frame.iloc[:, :0]


def _types(X: Any) -> list[Any]:
    types = list(X.dtypes) if hasattr(X, "columns") else [X.dtype]
    return types + ([level.dtype for level in _levels(X.index)] if hasattr(X, "iloc") else [])


def _split(X: Any) -> tuple[Layout, list[Column]]:
    library = library_of(X)
    frame = X if hasattr(type(X), "columns") else X.to_frame()
    layout, columns = (_split_pandas if library == "pandas" else _split_polars)(frame)
    layout |= {"library": library, "names": plain_tokens(frame.columns)}
    if frame is not X:
        layout["series"] = WRITER.token(X.name)
    return layout, columns


def _pack(columns: list[Column], cuts: list[slice]) -> tuple[str, list[str]]:
    """The Arrow schema and, for each cut, its cells as JSON, a line break and its Arrow batch."""
    loose = [column for column in columns if isinstance(column, list)]
    typed = {str(at): c for at, c in enumerate(columns) if not isinstance(c, list)}
    batch, rows = pa.RecordBatch.from_pydict(typed), []
    for cut in cuts:
        cells = to_json([WRITER.value(column[cut]) for column in loose]).encode()
        message = batch[cut].serialize().to_pybytes() if typed else b""
        rows.append(_text(zlib.compress(b"%b\n%b" % (cells, message), wbits=-15)))
    return _text(batch.schema.serialize()), rows


def _unpack(schema: str, rows: Sequence[str]) -> list[Column]:
    fields = pa.ipc.read_schema(pa.py_buffer(b64decode(schema)))
    cuts = [zlib.decompress(b64decode(row), -15).split(b"\n", 1) for row in rows]
    columns: list[Column] = [
        [cell for cut in column for cell in READER.value(cut)]
        for column in zip(*(json.loads(cells) for cells, _ in cuts), strict=True)
    ]
    if len(fields):
        batches = [pa.ipc.read_record_batch(pa.py_buffer(message), fields) for _, message in cuts]
        table = pa.Table.from_batches(batches).combine_chunks()
        for at, column in zip(table.column_names, table.columns, strict=True):
            columns.insert(int(at), column)
    return columns


def _text(content: Any) -> str:
    return b64encode(content).decode()


def _pandas() -> Any:
    return importlib.import_module("pandas")


def _levels(index: Any) -> list[Any]:
    return [index.get_level_values(level) for level in range(index.nlevels)]


def _split_pandas(frame: Any) -> tuple[Layout, list[Column]]:
    series = [*_levels(frame.index), *(column for _, column in frame.items())]
    types, columns = zip(*map(_split_column, series), strict=True)
    names = {"index": frame.index.names, "header": frame.columns.names}
    return {"types": types} | {key: plain_tokens(it) for key, it in names.items()}, list(columns)


def _split_column(column: Any) -> tuple[list[Any], Column]:
    """A description of the column's dtype, and its values."""
    pandas, dtype = _pandas(), column.dtype
    if isinstance(dtype, np.dtype):
        values = column.to_numpy()
        return ["numpy", dtype.str], values.tolist() if dtype.kind == "O" else pa.array(values)
    if isinstance(dtype, pandas.CategoricalDtype):
        categories = _write_index(dtype.categories)
        return ["category", categories, bool(dtype.ordered)], pa.array(column.array.codes)
    if isinstance(dtype, pandas.SparseDtype):
        if dtype.subtype.kind in "biu" and pandas.isna(dtype.fill_value):  # no such dense column
            return ["gaps", dtype.subtype.str, WRITER.value(dtype.fill_value)], list(column.array)
        dense = np.asarray(column.array.to_dense(), dtype.subtype)
        inner, values = _split_column(pandas.Series(dense, dtype=dense.dtype))
        return ["sparse", inner, WRITER.value(dtype.fill_value)], values
    if not hasattr(dtype, "__from_arrow__"):
        raise NotPlainError(f"Arrow has no type for {dtype}")
    values = pa.array(column.array)
    if isinstance(values, pa.ChunkedArray):
        values = values.combine_chunks()
    if isinstance(dtype, pandas.ArrowDtype):
        return ["arrow"], values
    if isinstance(dtype, pandas.StringDtype):
        return ["string", dtype.storage, dtype.na_value is pandas.NA], values
    if isinstance(zone := getattr(dtype, "tz", None), ZoneInfo):  # pandas 2 reads a name with pytz
        return ["named", str(dtype), zone.key], values
    return ["named", str(dtype)], getattr(values, "storage", values)


def _join_column(described: list[Any], values: Column) -> Any:
    pandas = _pandas()
    match described:
        case ["numpy", "|O"]:
            return pandas.Series(np.fromiter(values, object, len(values)), dtype=object)
        case ["numpy", name]:
            return pandas.Series(values.to_numpy().astype(name))
        case ["category", categories, ordered]:
            dtype = pandas.CategoricalDtype(_read_index(categories), ordered)
            return pandas.Series(pandas.Categorical.from_codes(values.to_numpy(), dtype=dtype))
        case ["sparse", inner, fill]:
            dense = _join_column(inner, values)
            return dense.astype(pandas.SparseDtype(dense.dtype, READER.value(fill)))
        case ["gaps", name, fill]:
            dtype, cells = pandas.SparseDtype(name, READER.value(fill)), np.array(values, object)
            return pandas.Series(pandas.arrays.SparseArray(cells, dtype=dtype))
        case ["arrow"]:
            dtype = pandas.ArrowDtype(values.type)
        case ["string", storage, usual]:
            dtype = pandas.StringDtype(storage, **{} if usual else {"na_value": np.nan})
        case ["named", name, zone]:
            dtype = pandas.DatetimeTZDtype(pandas.api.types.pandas_dtype(name).unit, ZoneInfo(zone))
        case _:
            dtype = pandas.api.types.pandas_dtype(described[1])
    return pandas.Series(dtype.__from_arrow__(values))


def _join_pandas(layout: Layout, columns: list[Column], names: list[Any]) -> Any:
    pandas, series = _pandas(), list(map(_join_column, layout["types"], columns))
    index_names, header = READER.value(layout["index"]), READER.value(layout["header"])
    levels = [pandas.Index(level, dtype=level.dtype) for level in series[: len(index_names)]]
    frame = pandas.DataFrame(dict(enumerate(series[len(levels) :])), index=series[0].index)
    index = levels[0] if len(levels) == 1 else pandas.MultiIndex.from_arrays(levels)
    frame.index = index.set_names(index_names)
    frame.columns = pandas.Index(names, tupleize_cols=len(header) > 1).set_names(header)
    return frame


def _write_index(index: Any) -> list[Any]:
    described, values = _split_column(index.to_flat_index())
    return [described, *_pack([values], [slice(None)])]


def _read_index(written: list[Any]) -> Any:
    described, schema, rows = written
    values = _join_column(described, _unpack(schema, rows)[0])
    return _pandas().Index(values, dtype=values.dtype, tupleize_cols=False)


def _split_polars(frame: Any) -> tuple[Layout, list[Column]]:
    """An empty frame, in polars' own format, holds the dtypes."""
    polars, columns = importlib.import_module("polars"), []

    def portable(dtype: Any) -> Any:
        if dtype in (polars.Categorical, polars.Enum) or str(dtype).endswith("Int128"):
            return polars.String
        if dtype == polars.Struct:
            return polars.Struct({field.name: portable(field.dtype) for field in dtype.fields})
        if dtype == polars.Array:
            return polars.Array(portable(dtype.inner), dtype.size)
        return polars.List(portable(dtype.inner)) if dtype == polars.List else dtype

    for column in frame.get_columns():
        if column.dtype == polars.Object:
            columns.append(column.to_list())
        else:
            columns.append(column.cast(portable(column.dtype)).rechunk().to_arrow())
    typed = {name: dtype for name, dtype in frame.schema.items() if dtype != polars.Object}
    empty = polars.DataFrame(schema=typed).write_ipc_stream(None)
    return {"types": _text(empty.getvalue())}, columns


def _join_polars(layout: Layout, columns: list[Column], names: list[Any]) -> Any:
    polars = importlib.import_module("polars")
    types = polars.read_ipc_stream(io.BytesIO(b64decode(layout["types"]))).schema
    return polars.DataFrame(
        polars.Series(name, values).cast(types[name])
        if name in types
        else polars.Series(name, values, polars.Object)
        for name, values in zip(names, columns, strict=True)
    )
