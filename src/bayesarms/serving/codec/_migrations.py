"""Read the contexts that older releases logged. Their rows stay in the log as they were written."""

import json
import re
import zlib
from base64 import b64decode
from collections.abc import Sequence
from importlib import import_module
from typing import Any

from bayesarms.serving.codec._cells import CellReader
from bayesarms.serving.codec._frames import Schema, build_frame, read_batches, to_pandas
from bayesarms.storage import Reader


class AnyCellReader(CellReader):
    """Also reads pandas' scalars as release 1.1 wrote them: each as a column of one cell."""

    def value(self, data: Any) -> Any:
        match data:
            case {"pandas": [_, _, _] as column}:
                return _read_1_1_series(*column)[0]
        return super().value(data)


READER = AnyCellReader()


def read_1_0_frame(form: dict[str, Any], rows: list[Any], index: list[Any]) -> Any:
    """Release 1.0 wrote JSON, with each column's type, or its categories and if they have order."""
    library, columns = import_module(form["kind"]), {}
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


def read_1_1_frame(schema: Schema, rows: Sequence[str], reader: Reader) -> Any:
    """Release 1.1 described pandas' dtypes in lists, and kept polars' in an empty frame."""
    columns = _read_1_1_columns(schema["schema"], rows)
    if schema["library"] == "pandas":
        return build_frame(schema, list(map(_to_series, schema["types"], columns)), reader)
    polars = import_module("polars")
    series = [polars.Series(c, dtype=polars.Object if type(c) is list else None) for c in columns]
    dtypes = polars.read_ipc_stream(b64decode(schema["types"])).schema
    for at, name in enumerate(schema["names"]):
        series[at] = series[at].cast(dtypes[name]) if name in dtypes else series[at]
    return build_frame(schema, series, reader)


def _read_1_1_columns(arrow_schema: str, rows: Sequence[str]) -> list[Any]:
    """Lists and Arrow arrays. A row has its objects as JSON, a line break, and a record batch."""
    parts = [zlib.decompress(b64decode(row), -15).split(b"\n", 1) for row in rows]
    objects = zip(*(READER.value(json.loads(cells)) for cells, _ in parts), strict=True)
    columns = [[cell for cells in column for cell in cells] for column in objects]
    table = read_batches(arrow_schema, [batch for _, batch in parts])
    for position in table.column_names:
        columns.insert(int(position), table[position])
    return columns


def _read_1_1_series(dtype: list[Any], arrow_schema: str, rows: list[str]) -> Any:
    return _to_series(dtype, *_read_1_1_columns(arrow_schema, rows))


def _to_series(dtype: list[Any], values: Any) -> Any:
    pandas = import_module("pandas")
    match dtype:
        case ["sparse", dense, _]:
            return _to_series(dense, values)
        case _ if type(values) is list:
            return pandas.Series(values, dtype=object)
        case ["category", categories, ordered]:
            known = pandas.CategoricalDtype(_read_1_1_series(*categories), ordered)
            return pandas.Series(pandas.Categorical.from_codes(values.to_numpy(), dtype=known))
        case ["named", name] | ["arrow" as name]:
            return to_pandas(name, values)
        case ["string", _, True]:
            return to_pandas("string", values)
    return to_pandas(None, values)
