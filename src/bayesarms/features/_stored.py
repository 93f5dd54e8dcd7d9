"""Dataclasses of arrays as the flat dicts of floats in which they are saved and merged."""

from dataclasses import fields, is_dataclass
from typing import Any, TypeVar, get_origin

import numpy as np

from bayesarms.core.types import Floats

Part = TypeVar("Part")


def to_arrays(part: Any, prefix: str = "") -> dict[str, Floats]:
    """The fields of a nested dataclass keep their own names, and a dict's are `name:key`."""
    arrays: dict[str, Floats] = {}
    for field in fields(part):
        if is_dataclass(value := getattr(part, field.name)):
            arrays |= to_arrays(value, prefix)
        elif isinstance(value, dict):
            arrays |= {f"{prefix}{field.name}:{key}": array for key, array in value.items()}
        else:
            arrays[prefix + field.name] = np.asarray(value, float)
    return arrays


def from_arrays(kind: type[Part], arrays: dict[str, Floats], prefix: str = "") -> Part:
    """The inverse of `to_arrays`. A field that was not stored gets its default."""
    values: dict[str, Any] = {}
    described: Any = kind
    for field in fields(described):
        name = prefix + field.name
        if isinstance(field.type, type) and is_dataclass(field.type):
            values[field.name] = from_arrays(field.type, arrays, prefix)
        elif get_origin(field.type) is dict:
            keys = (key for key in arrays if key.startswith(f"{name}:"))
            values[field.name] = {int(key[len(name) + 1 :]): arrays[key] for key in keys}
        elif name in arrays:
            values[field.name] = arrays[name]
    return kind(**values)
