"""Read numbers, tokens and weights from lists, arrays and the columns of frames."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesarms.core import checks
from bayesarms.core.types import LARGEST, Floats, Ints
from bayesarms.inputs._frames import as_frame, frame_values, is_pandas

EXACT = 2.0**53
"""Integers below this size are exact as floats."""


def as_array(values: Any) -> NDArray[Any]:
    """A numeric array if the values are all numbers, and otherwise an array of the objects."""
    if is_pandas(values):  # narwhals fails on a time zone beside a number
        values = values.to_numpy()
    elif (frame := as_frame(values)) is not None:
        values = frame_values(frame)
    elif isinstance(values, np.ma.MaskedArray) and values.dtype.kind not in "mM":
        values = np.ma.filled(values.astype(object), math.nan)
    try:
        result = np.asarray(values)
    except ValueError:  # rows of unequal length
        return np.fromiter(values, dtype=object)
    if result.dtype.kind in "mM":  # as objects, times can turn into plain integers
        return result.astype(str).astype(object)
    if result.dtype.kind in "biuf":
        return result
    if isinstance(values, list | tuple) and result.ndim > 1:  # one row may be an array of times
        values = [as_array(row) if hasattr(row, "dtype") else row for row in values]
    return np.asarray(values, dtype=object)


def as_table(rows: Any) -> NDArray[Any]:
    """Rows as an array in which a cell may hold a list, and large integers stay exact."""
    values = as_array(rows)
    if values.ndim == 2 and not is_rounded(values):
        return values
    listed = all(isinstance(row, list | tuple | np.ndarray) for row in rows)
    same_length = listed and len({*map(len, rows)}) == 1
    if same_length and (values.ndim < 3 or type(rows[0]) in (list, tuple)):
        return np.array([np.fromiter(row, object) for row in rows])
    return values


def is_rounded(values: NDArray[Any]) -> bool:
    """Whether these numbers include one so large that a float may not hold it exactly."""
    return values.dtype != object and bool((np.abs(values) >= EXACT).any())


def as_column(name: str, values: Any) -> NDArray[Any]:
    """One value per row, from a scalar, a sequence or a table of one column."""
    result = as_array(values)
    if result.ndim > 2 or (result.ndim == 2 and result.shape[1] != 1 and len(result)):
        raise ValueError(f"{name} must hold one value per row, got shape {result.shape}")
    return result.reshape(-1)


def as_floats(values: NDArray[Any]) -> Floats:
    """The values as floats, with NaN for whatever is not a number."""
    if values.dtype != object:
        return values.astype(float, copy=False)
    return np.array([checks.as_float(value) for value in values.flat]).reshape(values.shape)


def in_range(
    name: str,
    values: NDArray[Any],
    low: float = -LARGEST,
    high: float = LARGEST,
    rows: Ints | None = None,
) -> Floats:
    """A column of numbers from low to high. `rows` are its row numbers as the user knows them."""
    result = as_floats(values)
    valid = (result >= low) & (result <= high)
    if not valid.all():
        bad = int(valid.argmin())
        raise ValueError(
            f"{name} must be a number in [{low:g}, {high:g}], "
            f"but row {bad if rows is None else rows[bad]} is {values.item(bad)!r}"
        )
    return result


def for_each_row(name: str, values: Any, rows: int, of: str) -> NDArray[Any]:
    """A column as long as the one called `of`, which has `rows` rows. A scalar serves every row."""
    if not (given := as_array(values)).ndim:
        return np.full(rows, given)
    checks.same_length(rows, of, **{name: len(given := as_column(name, given))})
    return given


def read_weights(sample_weight: Any, rows: int) -> Floats:
    """One weight per row. A scalar serves every row."""
    if sample_weight is None:
        return np.ones(rows)
    return in_range("sample_weight", for_each_row("sample_weight", sample_weight, rows, "y"), 0)


def is_column(values: Any) -> bool:
    """Whether this is a list, range, array or Series: a token per row, rather than one token."""
    if isinstance(values, list | range) or hasattr(values, "to_pylist"):
        return True
    return len(getattr(values, "shape", ())) > 0


def is_missing(value: Any) -> bool:
    """None, or not plainly equal to itself: NaN and NaT differ, and pandas' NA gives NA."""
    equal = value == value
    return value is None or (equal is not True and equal is not np.True_)


def read_tokens(name: str, values: Iterable[Any]) -> list[Any]:
    """A collection of tokens as a list of plain Python values."""
    shape = getattr(values, "shape", ())
    if len(shape) > 1:
        return list(as_column(name, values).tolist())
    if isinstance(values, np.ndarray) and values.dtype.kind not in "mM":
        return list(values.tolist())
    if hasattr(values, "to_pylist"):
        return list(values.to_pylist())
    return list(values.to_list() if hasattr(values, "to_list") else values)
