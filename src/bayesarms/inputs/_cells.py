"""Read a table as the user has it into `Cells`."""

import re
from array import array
from collections import deque
from collections.abc import Callable, Set
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import lru_cache
from itertools import chain
from numbers import Integral, Real
from operator import itemgetter
from typing import Any

import numpy as np
from scipy import sparse

from bayesarms.core import Columns, Contexts
from bayesarms.core.types import CELLS, LARGEST, Floats
from bayesarms.inputs import cells
from bayesarms.inputs._arrays import EXACT, as_array, as_table, is_missing
from bayesarms.inputs._contexts import match_columns, table_values
from bayesarms.inputs._frames import count_rows, take_rows
from bayesarms.inputs.cells import MISSING, Cells

MOST_COLUMNS, LONGEST_EMBEDDING, MOST_TAGS = 5_000, 4_096, 256

_NUMBERS: Any = (Real, Decimal, np.bool_)
_LISTS: Any = (list, tuple, Set, range, deque, array)
_FLOATS: Any = (float, np.floating, Decimal)
_PLAIN = {float, int, bool}
_EPOCH = datetime(1970, 1, 1)
_NUMERAL = re.compile(r"\s*[-+]?(\d{1,15}(\.\d*)?|\.\d+)([eE][-+]?\d+)?\s*", re.ASCII)
_AMOUNT = re.compile(
    r"\s*([-+]?)[$€£¥₹]? ?([1-9]\d{0,2}(?:,\d{3})+|\d+)(\.\d+)? ?[%$€£]?\s*", re.ASCII
)
_MOMENT = re.compile(r"\d{4}[-/]\d\d[-/]\d\d|\d\d:\d\d")
_TRUTHS = {"false": 0.0, "true": 1.0}

Reading = tuple[float, Any]
"""A cell's code, and its details."""


def read_table(X: Any, expected: Columns | None) -> Contexts:
    """Match X to the columns seen before. Records become rows, and values stay as they are."""
    names = (expected and expected.names) or ()
    if names[1:] and type(X) is list and {*map(type, X)} == {dict}:
        with suppress(KeyError):  # the long way says which names differ
            values = np.fromiter(chain.from_iterable(map(itemgetter(*names), X)), object)
            if len(values) == sum(map(len, X)):
                return Contexts(values.reshape(len(X), -1), None, len(X), expected)
    X, columns = match_columns(X, expected, as_lists=True)
    if isinstance(X, list | tuple) or (hasattr(X, "__array__") and not hasattr(X, "shape")):
        X = as_table(X)
    rows = count_rows(X)
    columns = columns or expected or (Columns(X.shape[1]) if len(X.shape) == 2 else None)
    return Contexts(
        sparse.csr_array(X) if sparse.issparse(X) else X, None, rows, columns, take_rows
    )


def read_cells(X: Any, names: Any = None, name: str = "X") -> Cells:
    """The cells of a frame, an array or a list of rows. Errors call the columns by `names`."""
    if type(X) is np.ndarray and X.dtype == object and X.ndim == 2 and 0 < X.size <= 1_000:
        with suppress(TypeError, ValueError, OverflowError):  # the long way names the column
            if (table := _read_request(X)) is not None:
                return table
    if not count_rows(X):
        return Cells(np.empty((0, 0)))
    shape: Any = getattr(X, "shape", ())
    if len(shape) == 2:
        if shape[1] > MOST_COLUMNS:
            raise ValueError(
                f"AutoLearner and HashedFeatures take at most {MOST_COLUMNS:,} columns, but {name} "
                f"has {shape[1]:,}, from {_called(names, 0)} to {_called(names, shape[1] - 1)}. "
                "Pass categories as they are, not one-hot encoded; for wide sparse features, use "
                "BayesianGLM or NormalRegressor with covariance='diagonal'"
            )
        if shape[0] > CELLS and not sparse.issparse(X):  # a cell as an object is 5 times as large
            rows, codes, parts = getattr(X, "iloc", X), np.empty(shape), []
            for i in range(0, shape[0], CELLS):
                part = read_cells(rows[i : i + CELLS], names, name)
                codes[i : i + CELLS] = part.codes
                parts.append(Cells(np.empty((len(part), 0)), part.details))
            return Cells(codes, Cells.stack(parts).details)
    values, categorical = table_values(X)
    if values.ndim != 2 or not values.size:
        raise ValueError(
            f"{name} must have shape (rows, features), got shape {values.shape}. Reshape your "
            "data: [x] is one row, and x.reshape(-1, 1) is one feature"
        )
    if values.dtype != object and not categorical and (codes := _plain(values)) is not None:
        return Cells(codes)
    columns, details = [], {}
    for i, column in enumerate(values.T.tolist()):
        try:
            codes, found = _read_column(column, _read_label if i in categorical else _read_cell)
        except (TypeError, ValueError, OverflowError) as error:
            raise ValueError(f"Column {_called(names, i)} of {name} {error}") from None
        columns.append(codes)
        if found is not None:
            details[i] = found
    return Cells(np.array(columns).T, details)


def _read_request(X: Any) -> Cells | None:
    """A quick way for one row, or for a few of plain text, since it makes no columns."""
    codes, found = X.ravel().tolist(), {}
    if len(X) > 1 and {*map(type, codes)} != {str}:
        return None
    for i, value in enumerate(codes):
        if not (type(value) is float and -EXACT < value < EXACT):
            codes[i], details = _read_text(value) if type(value) is str else _read_cell(value)
            if len(details):
                found[i] = np.array([details])
    return None if found and len(X) > 1 else Cells(np.array(codes).reshape(X.shape), found)


def _plain(values: Any) -> Any:
    """The codes of an array of numbers and NaN, or None if some are too large for a float."""
    codes = np.array(values, dtype=float)
    if np.abs(codes).max() < EXACT:
        return codes
    return None if (np.abs(codes) >= EXACT).any() else np.where(np.isnan(codes), MISSING, codes)


def _read_column(values: list[Any], read: Callable[[Any], Reading]) -> tuple[Any, Floats | None]:
    """A column's codes, and its details if it has any."""
    kinds = {*map(type, values)}
    if read is _read_cell and kinds <= _PLAIN and (codes := _plain(values)) is not None:
        return codes, None
    if read is _read_cell and kinds == {str}:
        read = _read_text
    codes, details = zip(*map(read, values), strict=True)
    if not any(lengths := [*map(len, details)]):
        return codes, None
    padded = np.full((len(values), max(lengths)), MISSING)
    padded[np.arange(max(lengths)) < np.array(lengths)[:, None]] = np.concatenate(details)
    return codes, padded


def _read_cell(value: Any) -> Reading:
    if isinstance(value, str):
        return _read_text(value)
    if type(value) in _PLAIN and abs(value) < EXACT:
        return float(value), ()
    if isinstance(value, cells.Cell):
        return value.code, value.details
    if isinstance(value, _LISTS) or len(getattr(value, "shape", ())):
        return _read_list(value)
    if isinstance(value, np.ndarray):  # which has no dimensions, as from `squeeze`
        return _read_cell(value[()]) if value is not np.ma.masked else (MISSING, ())
    if isinstance(value, np.datetime64 | np.timedelta64):
        value = value.astype(f"{value.dtype.kind}8[us]").item()
    if is_missing(value):
        return MISSING, ()
    if isinstance(value, _NUMBERS):
        if not abs(float(value) if isinstance(value, np.floating) else value) <= LARGEST:
            raise ValueError(f"holds {value!r:.40}. Numbers may be up to 1e+50; use NaN for gaps")
        if isinstance(value, Integral | Decimal) and abs(whole := int(value)) >= EXACT:
            return cells.label_cell(str(whole)), (float(value),)  # an id, which must not round
        return float(value), ()
    if isinstance(value, date):
        clock = value.time() if isinstance(value, datetime) else time()
        return cells.date_cell((datetime.combine(value, clock) - _EPOCH).total_seconds()), ()
    if isinstance(value, timedelta):
        return value.total_seconds(), ()
    if isinstance(value, time):
        return 3600.0 * value.hour + 60 * value.minute + value.second, ()
    if hasattr(value, "start_time") and hasattr(value, "freq"):  # a pandas Period
        return cells.label_cell(str(value)), _read_cell(value.start_time)[:1]
    if isinstance(value, complex | dict) or " at 0x" in str(value):
        raise TypeError(f"holds {value!r:.60}, which is not a real number, a date or a label")
    return cells.label_cell(str(value)), ()


@lru_cache(4096)
def _read_text(text: str) -> Reading:
    """A label, with the number or the date that it spells."""
    label, amount = cells.label_cell(text), _AMOUNT.fullmatch(text)
    numeral = "".join(amount.groups("")).replace(",", "") if amount else text
    if _NUMERAL.fullmatch(numeral) and abs(float(numeral)) < EXACT:
        return label, (float(numeral),)
    if _MOMENT.match(text):
        with suppress(ValueError):
            kind = time if text[2] == ":" else datetime
            moment = kind.fromisoformat(text.replace("/", "-").removesuffix(" UTC"))
            return label, _read_cell(moment)[:1]
    return label, (_TRUTHS[text.lower()],) if text.lower() in _TRUTHS else ()


def _read_label(value: Any) -> Reading:
    """A tag, or a value of a categorical column. It is never taken for a number."""
    if isinstance(value, list | dict | np.ndarray):
        raise TypeError(f"holds {value!r:.60} inside a list, which may hold tags or numbers")
    if is_missing(value):
        return MISSING, ()
    if isinstance(value, _NUMBERS):
        value = int(value) if value % 1 == 0 else float(value)
    return cells.label_cell(str(value)), ()


def _read_list(value: Any) -> Reading:
    """An embedding, or else tags. Integers are tags unless they look like counts or bytes."""
    if len(value) > LONGEST_EMBEDDING:
        raise ValueError(
            f"holds a list of {len(value):,} values. An embedding may have {LONGEST_EMBEDDING:,}"
        )
    items = [*value] if isinstance(value, Set) else value
    items = items if type(items) is np.ndarray and items.dtype.kind == "f" else as_array(items)
    if items.ndim != 1:
        raise TypeError("holds lists inside a list, which may hold tags or numbers")
    if items.dtype == object and any(isinstance(item, _FLOATS) for item in items):
        numbers = [np.nan if is_missing(item) else item for item in items]
        if all(isinstance(item, _NUMBERS) for item in numbers):
            items = np.array(numbers, float)
    if items.size and items.dtype != object and (items.dtype.kind in "bf" or _are_counts(items)):
        items = items.astype(float)
        if not np.abs(items).max() <= LARGEST:
            if (np.abs(items) > LARGEST).any():
                raise ValueError("holds an embedding with a number beyond 1e+50")
            if np.isnan(items).all():
                return MISSING, ()
            items = np.nan_to_num(items)
        return cells.hashed_cell(items.tobytes(), cells.EMBEDDING), items
    tags = np.array(sorted({_read_label(item)[0] for item in items.tolist()} - {MISSING}))
    if len(tags) > MOST_TAGS:
        raise ValueError(f"holds a list of {len(tags):,} tags, and the limit is {MOST_TAGS}")
    return cells.hashed_cell(tags.tobytes(), cells.TAGS), tags


def _are_counts(items: Any) -> bool:
    """Whether these integers are unlike ids: negative, flags, often 0, or many small ones.

    Ids may be signed hashes, and a list of them may be padded at one end with 0 or -1.
    """
    low, high = int(items.min()), int(items.max())
    if max(high, -low) >= 2**16:
        return False
    if high < (256 if len(items) > 64 else 2) and len(items) > 2:
        return True
    is_id = items > 0
    padded = low >= -1 and np.count_nonzero(np.diff(is_id)) == 1
    return not padded and bool(low < 0 or np.count_nonzero(~is_id) > 1)


def _called(names: Any, column: int) -> str:
    return repr(names[column] if names and column < len(names) else column)
