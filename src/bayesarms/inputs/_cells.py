"""Read a table as the user has it into a matrix of cells."""

from datetime import date, datetime, time, timedelta
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse

from bayesarms.core import Columns, Contexts
from bayesarms.core.types import CELLS, LARGEST, Floats
from bayesarms.inputs import cells
from bayesarms.inputs._arrays import as_array, is_missing
from bayesarms.inputs._contexts import match_columns, table_values
from bayesarms.inputs._frames import count_rows, take_rows

MOST_COLUMNS = 1_000

_KINDS = ("numbers", "dates", "text or categories")
_NUMBERS: Any = (Real, Decimal, np.bool_)
_PLAIN = {float, int, bool}
_EPOCH = datetime(1970, 1, 1)


def read_table(X: Any, expected: Columns | None) -> Contexts:
    """Match X to the columns seen before. Records become rows, and values stay as they are."""
    one = X[0] if type(X) is list and len(X) == 1 and type(X[0]) is dict else {}
    if expected and tuple(one) == expected.names and str in map(type, one.values()):
        # The usual request has no names to match, and no numeric array to try for.
        return Contexts(np.fromiter(one.values(), object, len(one))[None], None, 1, expected)
    X, columns = match_columns(X, expected, as_lists=True)
    if isinstance(X, list | tuple) or (hasattr(X, "__array__") and not hasattr(X, "shape")):
        X = as_array(X)
        if columns and X.ndim != 2 and {*map(len, X)} == {columns.width}:  # a field holds a list
            X = np.array([np.fromiter(row, object) for row in X])
    rows = count_rows(X)
    columns = columns or expected or (Columns(X.shape[1]) if len(X.shape) == 2 else None)
    return Contexts(
        sparse.csr_array(X) if sparse.issparse(X) else X, None, rows, columns, take_rows
    )


def read_cells(X: Any, names: Any = None, name: str = "X") -> Floats:
    """The cells of a frame, an array or a list of rows. Errors call the columns by `names`."""
    small = type(X) is np.ndarray and X.dtype == object and X.ndim == 2 and X.size <= MOST_COLUMNS
    if small and {*map(type, texts := X.ravel().tolist())} == {str}:  # a request that is all text
        return np.fromiter(map(cells.label_cell, texts), float).reshape(X.shape)
    if not count_rows(X):
        return np.empty((0, 0))
    shape: Any = getattr(X, "shape", ())
    if len(shape) == 2:
        _check_width(shape[1], name)
        if shape[0] > CELLS and not sparse.issparse(X):  # a cell as an object is 5 times as large
            rows, table = getattr(X, "iloc", X), np.empty(shape)
            for i in range(0, shape[0], CELLS):
                table[i : i + CELLS] = read_cells(rows[i : i + CELLS], names, name)
            return table
    values, categorical = table_values(X)
    if values.ndim != 2 or not values.size:
        raise ValueError(
            f"{name} must have shape (rows, features), got shape {values.shape}. Reshape your "
            "data: [x] is one row, and x.reshape(-1, 1) is one feature"
        )
    _check_width(values.shape[1], name)
    if values.dtype != object and not categorical and float(np.abs(values).max()) <= LARGEST:
        return values.astype(float)
    result = np.empty(values.shape)
    for i, column in enumerate(values.T.tolist()):
        try:
            result[:, i] = _read_column(column, i in categorical)
        except (TypeError, ValueError, OverflowError) as error:
            raise ValueError(f"Column {_called(names, i)} of {name} {error}") from None
    return result


def _check_width(columns: int, name: str = "X") -> None:
    if columns > MOST_COLUMNS:
        raise ValueError(
            f"AutoLearner and HashedFeatures take at most {MOST_COLUMNS:,} columns, but {name} has "
            f"{columns:,}. Pass categories as they are, not one-hot encoded; for wide sparse "
            "features, use BayesianGLM or NormalRegressor with covariance='diagonal'"
        )


def check_kinds(table: Floats, known: Floats | None, names: Any, name: str = "X") -> Floats:
    """The kind of each column, which must be one throughout and any that is `known` from before."""
    if known is not None and len(known) != table.shape[1]:
        raise ValueError(f"{name} has {table.shape[1]} features, but {len(known)} are expected")
    if len(table) > CELLS:
        for start in range(0, len(table), CELLS):
            known = check_kinds(table[start : start + CELLS], known, names, name)
        return np.asarray(known)
    found = cells.kinds_of(table)
    kinds = found.min(axis=0)
    if known is not None:
        kinds = np.where(known == cells.GAP, kinds, known.astype(np.intp))
    if (wrong := (found != kinds) & (found != cells.GAP)).any():
        row, column = np.argwhere(wrong)[0].tolist()
        usual, other = _KINDS[kinds[column]], _KINDS[found[row, column]]
        raise ValueError(
            f"Column {_called(names, column)} of {name} has held {usual}, but now has {other}. "
            "Give it one type throughout, with None or NaN for gaps"
        )
    return np.asarray(kinds, dtype=float)


def _read_column(values: list[Any], categorical: bool) -> Any:
    if not categorical and set(map(type, values)) <= _PLAIN and len(values) > 8:
        numbers = np.array(values, dtype=float)
        if not (np.abs(numbers) > LARGEST).any():
            return np.where(np.isnan(numbers), cells.MISSING, numbers)
    try:
        distinct = dict.fromkeys(values)
    except TypeError:
        raise TypeError("holds lists or dicts. Give each part a column of its own") from None
    codes = {value: _read_cell(value, categorical) for value in distinct}
    return [codes[value] for value in values]


def _read_cell(value: Any, categorical: bool) -> float:
    if isinstance(value, str):
        return cells.label_cell(value)
    if isinstance(value, np.datetime64 | np.timedelta64):
        value = value.astype(f"{value.dtype.kind}8[us]").item()
    if is_missing(value):
        return cells.MISSING
    if isinstance(value, _NUMBERS):
        if categorical:
            return cells.label_cell(str(int(value) if value % 1 == 0 else float(value)))
        if not abs(float(value) if isinstance(value, np.floating) else value) <= LARGEST:
            raise ValueError(f"holds {value!r:.40}. Numbers may be up to 1e+50; use NaN for gaps")
        return float(value)
    if categorical:
        return cells.label_cell(str(value))
    if isinstance(value, date):
        clock = value.time() if isinstance(value, datetime) else time()
        return cells.date_cell((datetime.combine(value, clock) - _EPOCH).total_seconds())
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, time):
        return 3600.0 * value.hour + 60 * value.minute + value.second
    if isinstance(value, complex) or " at 0x" in str(value):
        raise TypeError(f"holds {value!r:.60}, which is not a real number, a date or a label")
    return cells.label_cell(str(value))


def _called(names: Any, column: int) -> str:
    return repr(names[column] if names and column < len(names) else column)
