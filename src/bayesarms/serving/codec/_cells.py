"""Python objects in a context as JSON data: the file format's values, and a few more."""

import importlib
from base64 import b64decode, b64encode
from collections.abc import Callable
from datetime import datetime, time
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from bayesarms.storage import Reader, Writer

PACKED_FROM = 32
"""A sequence of this many floats or more, such as an embedding, is written as bytes."""

_FLOATS = ({float}, {np.float16}, {np.float32}, {np.float64})
_SEQUENCES: dict[str, Callable[[Any], Any]] = {
    "list": np.ndarray.tolist,
    "tuple": lambda array: tuple(array.tolist()),
    "ndarray": np.array,
}
_PANDAS_ARGUMENTS: dict[str, Callable[[Any], dict[str, Any]]] = {
    "Timestamp": lambda x: {"ts_input": x.to_pydatetime(warn=False), "nanosecond": x.nanosecond},
    "Timedelta": lambda x: {"value": x.to_timedelta64()},
    "Period": lambda x: {"ordinal": x.ordinal, "freq": x.freqstr},
    "Interval": lambda x: {"left": x.left, "right": x.right, "closed": x.closed},
}


class CellWriter(Writer):
    def value(self, value: Any) -> Any:
        kind, name = type(value), type(value).__name__
        is_sequence = kind in (list, tuple) or (kind is np.ndarray and value.ndim == 1)
        if is_sequence and len(value) >= PACKED_FROM and set(map(type, value)) in _FLOATS:
            array = np.array(value, type(value[0]))
            return {"floats": [name, array.dtype.str, b64encode(array.tobytes()).decode()]}
        if kind is datetime and isinstance(value.tzinfo, ZoneInfo) and value.tzinfo.key:
            return {"zoned": [value.isoformat(), value.tzinfo.key]}
        if kind is time:
            return {"time": value.isoformat()}
        if name in ("NAType", "NaTType"):
            return {"pandas": repr(value).strip("<>")}
        if name in _PANDAS_ARGUMENTS and kind.__module__.startswith("pandas"):
            return {"pandas": [name, self.value(_PANDAS_ARGUMENTS[name](value))]}
        return super().value(value)


class CellReader(Reader):
    def value(self, data: Any) -> Any:
        match data:
            case {"floats": [name, dtype, text]}:
                return _SEQUENCES[name](np.frombuffer(b64decode(text), dtype))
            case {"zoned": [text, zone]}:
                return datetime.fromisoformat(text).astimezone(ZoneInfo(zone))
            case {"time": text}:
                return time.fromisoformat(text)
            case {"pandas": "NA" | "NaT" as name}:
                return getattr(importlib.import_module("pandas"), name)
            case {"pandas": [name, arguments]} if name in _PANDAS_ARGUMENTS:
                return getattr(importlib.import_module("pandas"), name)(**self.value(arguments))
        return super().value(data)


WRITER = CellWriter()
