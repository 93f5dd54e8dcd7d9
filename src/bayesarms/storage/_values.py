"""Python values as JSON, with their types kept and no code run to read them back.

What JSON has no word for is an object with one key, its tag: `{"tuple": [1, "a"]}`.
"""

import math
from collections import deque
from collections.abc import Callable, Iterable
from datetime import date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

import numpy as np
from numpy.typing import NDArray

_AS_IS = frozenset({type(None), bool, int, str})
_COLLECTIONS: dict[str, Any] = {"tuple": tuple, "set": set, "frozenset": frozenset}
_TEXTS: dict[str, tuple[type, Callable[[Any], str], Callable[[str], Any]]] = {
    "float": (float, repr, float),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "uuid": (UUID, str, UUID),
    "decimal": (Decimal, str, Decimal),
    "date": (date, date.isoformat, date.fromisoformat),
    "datetime": (datetime, datetime.isoformat, datetime.fromisoformat),
}
_TAGS = {kind: tag for tag, (kind, _, _) in _TEXTS.items()}
_BIT_GENERATORS = ("PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64")


class NotPlainError(TypeError):
    """A value is not data that can be written out."""


class MissingCodeError(ValueError):
    """A saved agent needs some code that `like` does not have."""

    def __init__(self, what: str) -> None:
        super().__init__(
            f"The saved agent needs {what}, which is code and so is not in the file. "
            "Pass like=, an agent that has it"
        )
        self.what = what


class Writer:
    """Encodes values. Arrays go to the end of `arrays` if it is given, and otherwise in line."""

    def __init__(self, arrays: bytearray | None = None) -> None:
        self.arrays = arrays

    def token(self, value: Any) -> Any:
        """Plain data, or else the name by which an equal object can be found again."""
        try:
            return self.value(value)
        except NotPlainError:
            if (name := name_of(value)) is None:
                raise TypeError(
                    f"{value!r} cannot be saved: it is not plain data, and its repr would not "
                    "identify it in another process"
                ) from None
            return {"lent": name}

    def value(self, value: Any) -> Any:
        kind = type(value)
        if kind in _AS_IS or (kind is float and math.isfinite(value)):
            return value
        if kind is list:
            return [self.value(item) for item in value]
        if tag := _TAGS.get(kind):
            return {tag: _TEXTS[tag][1](value)}
        if kind in (tuple, set, frozenset):
            return {kind.__name__: [self.value(item) for item in value]}
        if kind is dict:
            return {"dict": [[self.token(k), self.value(v)] for k, v in value.items()]}
        if kind is deque:
            return {"deque": [self.value(list(value)), value.maxlen]}
        if kind is timedelta:
            return {"timedelta": [value.days, value.seconds, value.microseconds]}
        if kind is np.ndarray:
            return {"array": self._array(value)}
        if isinstance(value, np.generic):
            return {"scalar": Writer()._array(np.asarray(value))}
        if kind is np.random.SeedSequence:
            return {"seeds": self.value({"n_children_spawned": 0, **value.state})}
        if kind is np.random.Generator and type(value.bit_generator).__name__ in _BIT_GENERATORS:
            bits = value.bit_generator
            return {"generator": self.value([bits.seed_seq, bits.state])}
        raise NotPlainError(f"a {kind.__name__} is not plain data")

    def _array(self, array: NDArray[Any]) -> list[Any]:
        dtype = array.dtype.newbyteorder("<")
        if dtype.kind not in "biufmMSUO" or dtype.char == "g":
            raise NotPlainError(f"an array of {dtype} is not plain data")
        if self.arrays is None or dtype.kind not in "biuf":
            items = array.astype(np.int64) if dtype.kind in "mM" else array
            name = dtype.kind if dtype.kind in "SU" else dtype.str
            return [name, list(array.shape), self.value(items.ravel().tolist())]
        offset = len(self.arrays)
        self.arrays += array.astype(dtype, copy=False).tobytes()
        return [dtype.str, list(array.shape), offset]


class Reader:
    """Decodes values. Tokens that were saved by name are looked up among `tokens`."""

    def __init__(
        self, arrays: bytes | memoryview = b"", tokens: Iterable[Any] = (), reseed: bool = False
    ) -> None:
        self.arrays, self.unread, self.reseed = arrays, len(arrays), reseed
        named = [token for token in tokens if type(token) not in _AS_IS]
        enums = {type(token) for token in named if isinstance(token, Enum)}
        self.named_tokens = {name_of(t): t for t in (*named, *(m for enum in enums for m in enum))}

    def value(self, data: Any) -> Any:
        if type(data) is list:
            return [self.value(item) for item in data]
        if type(data) is not dict:
            return data
        ((tag, body),) = data.items()
        if tag in _TEXTS:
            return _TEXTS[tag][2](body)
        if tag in _COLLECTIONS:
            return _COLLECTIONS[tag](self.value(body))
        match tag:
            case "dict":
                return dict(self.value(body))
            case "deque":
                return deque(*self.value(body))
            case "timedelta":
                return timedelta(*body)
            case "array":
                return self._array(*body)
            case "scalar":
                return self._array(*body)[()]
            case "seeds":
                state = self.value(body)
                if state["pool_size"] > 1024:
                    raise ValueError("it claims an absurd pool of entropy")
                return np.random.SeedSequence(**state)
            case "generator":
                return np.random.default_rng() if self.reseed else _generator(*self.value(body))
            case "lent":
                if body not in self.named_tokens:
                    raise MissingCodeError(f"the token {body}")
                return self.named_tokens[body]
        raise ValueError(f"it has a value of the unknown type {tag!r}")

    def _array(self, name: str, shape: list[int], source: Any) -> NDArray[Any]:
        dtype, size = np.dtype(name), math.prod(map(int, shape))
        if dtype.kind not in "biufmMO" and name not in ("S", "U"):
            raise ValueError(f"it has an array of the unknown type {name!r}")
        if type(source) is list:
            items = self.value(source)
            flat = np.fromiter(items, object) if dtype.kind == "O" else np.array(items, dtype)
            return flat.reshape(shape)
        self.unread -= size * dtype.itemsize
        if size < 0 or self.unread < 0:
            raise ValueError(f"it claims an array of shape {shape}, which is more than it holds")
        flat = np.frombuffer(self.arrays, dtype, size, source)
        return flat.astype(dtype.newbyteorder("=")).reshape(shape)


def name_of(token: Any) -> str | None:
    """What identifies an object from one process to the next, if anything does."""
    if isinstance(token, Enum) and token.name:
        return f"{type(token).__name__}.{token.name}"
    name = getattr(token, "__qualname__", None) or repr(token)
    return None if " at 0x" in name or "<lambda>" in name else name


def _generator(seeds: Any, state: dict[str, Any]) -> np.random.Generator:
    if state["bit_generator"] not in _BIT_GENERATORS:
        raise ValueError(f"it has the unknown generator {state['bit_generator']!r}")
    bits = getattr(np.random, state["bit_generator"])(seeds)
    bits.state = state
    return np.random.Generator(bits)
