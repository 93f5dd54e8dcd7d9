"""Read labels that group rows, such as periods."""

import re
from collections.abc import Iterator, MappingView
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from bayesarms.core import checks, digest
from bayesarms.core.types import Floats, Ints
from bayesarms.inputs._arrays import is_column, is_missing, read_tokens


def distinct(name: str, values: Any, rows: Ints) -> tuple[list[Any], Ints]:
    """The distinct labels in these rows of a column, in order, and each row's place among them."""
    array = np.asarray(values if hasattr(values, "dtype") else None)
    if array.dtype.kind in "biufM" and array.ndim == 1 and (array == array).all():
        # Fast path for numbers or times with none missing.
        found, places = np.unique(array[rows], return_inverse=True)
        return list(found) if array.dtype.kind == "M" else found.tolist(), places
    every = read_tokens(name, values)
    column = [every[row] for row in rows.tolist()]
    labels = list(dict.fromkeys(column))
    for label in filter(is_missing, labels):
        row = next(row for row, other in zip(rows, column, strict=True) if other is label)
        raise ValueError(f"{name} is missing in row {row}")
    place_of = {label: place for place, label in enumerate(_in_order(labels))}
    return list(place_of), np.fromiter(map(place_of.__getitem__, column), np.intp, len(column))


def read(period: Any, rows: Ints) -> Floats:
    """The number that stands for each of these rows' periods, from one label or a column."""
    if is_column(period):
        labels, places = distinct("period", period, rows)
        return np.array([number(label) for label in labels])[places]
    # A label such as (year, month, day) has up to three parts.
    if isinstance(period, tuple) and len(period) == rows.max(initial=-1) + 1 > 3:
        raise ValueError("period is a tuple, which is one label. For one a row, pass a list")
    return np.full(len(rows), number(single("period", period)))


def single(name: str, value: Any) -> Any:
    """The one label of all the rows."""
    if isinstance(value, Iterator | MappingView):
        raise TypeError(f"{name} is a {type(value).__name__}. For one label a row, pass a list")
    if is_missing(label := value[()] if isinstance(value, np.ndarray) else value):
        raise ValueError(f"{name} is missing: it is {value!r}")
    return label


def number(label: Any) -> float:
    """A number that is the same in every process, and for every way to write one date or number.

    Times are seconds since the epoch, in UTC unless they say. Other labels are hashed.
    """
    if isinstance(label, np.datetime64):
        return float((label - np.datetime64(0, "s")) / np.timedelta64(1, "s"))
    if isinstance(label, timedelta | np.timedelta64):
        return float(np.timedelta64(label) / np.timedelta64(1, "s"))
    if isinstance(label, date | str):
        with suppress(ValueError):
            time = datetime.fromisoformat(str(label))
            return time.replace(tzinfo=time.tzinfo or UTC).timestamp()
    if isinstance(label, Real | Decimal | np.bool_):
        return checks.number("period", label)
    hash(label)  # a dict or a set is no label
    if isinstance(label, tuple | frozenset):
        parts = [number(part) for part in label]
        label = parts if isinstance(label, tuple) else sorted(parts)
    return digest(str(label).encode(errors="surrogatepass"))


def _in_order(labels: list[Any]) -> list[Any]:
    """Sorted, with "day 2" before "day 10". Names such as "Monday" stay in the order given."""
    if all(isinstance(label, str) for label in labels):
        if len({re.sub(r"\d+", "", label) for label in labels}) > 1:
            return labels
        return sorted(labels, key=lambda label: [float(n) for n in re.findall(r"\d+", label)])
    try:
        return sorted(labels)
    except TypeError:
        return labels
