"""Read labels that group rows, such as periods."""

import re
from collections.abc import Iterator, MappingView
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from inspect import isroutine
from itertools import compress, takewhile
from numbers import Real
from typing import Any

import numpy as np
from dateutil import parser

from bayesarms.core import checks, digest
from bayesarms.core.types import Bools, Floats, Ints
from bayesarms.inputs._arrays import is_column, is_missing, read_tokens

DAY = 86_400

_MONTH = re.compile("jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec", re.IGNORECASE)
_YEAR_LAST = re.compile(r"(\d\d?)[./-](\d\d?)(?:[./-](\d{4})|[./](\d\d))(?:,? (\d\d?:[\d:]+))?")


def group(name: str, values: Any, rows: Ints) -> tuple[Any, Ints]:
    """An array of the distinct labels in these rows of a column, and each row's index in it.

    Columns of numbers or times give sorted labels. Others give them in order of appearance.
    """
    dtype = str(getattr(values, "dtype", ""))
    whole = np.asarray(values if "int" in dtype.lower() else None)
    integers = whole.dtype.kind == "i" and whole.ndim == 1 and len(rows)
    if integers and np.ptp(1.0 * whole) < len(rows):
        # Fast path for ids from a narrow range, which need no sorting or hashing.
        low = int(whole.min())
        seen_ids = np.bincount(ids := whole[rows].astype(np.intp) - low) > 0
        return np.flatnonzero(seen_ids) + low, (np.cumsum(seen_ids) - 1)[ids]
    if hasattr(values, "factorize") and hasattr(values, "array"):  # a pandas Series or Index
        every_row = len(rows) == len(values) and (np.diff(rows) > 0).all()
        column = values if every_row else values.take(rows)
        places, labels = column.factorize(sort=values.dtype.kind in "biufM")
    elif hasattr(values, "arg_unique") and dtype in ("String", "Categorical"):  # polars
        column = values.gather(rows).cast(str)
        hashes = column.hash()  # 64 bits, which sort far faster than text
        first, ranks = hashes.arg_unique(), hashes.rank("dense").to_numpy()
        places = np.where(column.is_null(), -1, np.argsort(ranks[first])[ranks - 1])
        labels = column.gather(first)
    else:
        array = np.asarray(values if hasattr(values, "dtype") else None)
        if array.dtype.kind in "biufM" and array.ndim == 1 and (array == array).all():
            return np.unique(array[rows], return_inverse=True)
        every, seen = read_tokens(name, values), dict[Any, int]()
        places = np.array([seen.setdefault(every[row], len(seen)) for row in rows.tolist()], int)
        labels = np.fromiter(seen, object)
        places[np.fromiter(map(is_missing, labels), bool)[places]] = -1
    if (places < 0).any():
        raise ValueError(f"{name} is missing in row {rows[places.argmin()]}")
    return labels, places


def distinct(name: str, values: Any, rows: Ints) -> tuple[Any, Ints]:
    """As `group`, but the labels are in time order, and all spellings of one time are one label."""
    found, places = group(name, values, rows)
    if getattr(found.dtype, "kind", "O") in "biufM":
        return found, places
    labels = read_tokens(name, found)
    _check_called(name, *labels[:1])
    times: list[Any] = [_as_time(label) for label in labels]
    if (keys := _written_dates(name, labels)) or None in times:
        keys = keys or _ranks(labels)
    elif any(map(_is_day, labels)):  # beside whole days, a time stands for its day
        keys = [time.toordinal() for time in times]
        pairs = zip(labels, times, strict=True)
        labels = [label if _is_day(label) else time.date() for label, time in pairs]
    else:
        keys = [time.timestamp() for time in times]
    _, first, place_of = np.unique(keys, return_index=True, return_inverse=True)
    return np.fromiter(labels, object)[first], place_of[places]


def read(period: Any, rows: Ints) -> Floats:
    """The number that stands for each of these rows' periods, from one label or a column."""
    numbers, places = numbered(period, rows)
    return np.array(numbers)[places]


def numbered(period: Any, rows: Ints) -> tuple[list[float], Ints]:
    """The numbers of the distinct periods, in time order, and each row's index among them."""
    if is_column(period):
        labels, places = distinct("period", period, rows)
        return [number(label) for label in labels], places
    # A label such as (year, month, day) has up to three parts.
    if isinstance(period, tuple) and len(period) == rows.max(initial=-1) + 1 > 3:
        raise ValueError("period is a tuple, which is one label. For one a row, pass a list")
    return [number(single("period", period))], np.zeros(len(rows), np.intp)


def resolution(period: Any, numbers: Floats) -> str | None:
    """Whether a label or a column names "days" or "times of day". Midnight alone may be either.

    `numbers` is what `read` made of it.
    """
    if not len(numbers):
        return None
    label = next(iter(period)) if is_column(period) else single("period", period)
    if _is_day(label):
        return "days"
    return "times of day" if _as_time(label) and (numbers % DAY).any() else None


def agreed(before: str | None, now: str | None) -> str | None:
    """The one `resolution` of earlier labels and new ones."""
    if before and now and before != now:
        raise ValueError(
            f"period has {now}, but earlier calls gave {before}, so one day would be several "
            "periods. Label every call alike, as with timestamp.date()"
        )
    return now or before


def single(name: str, value: Any) -> Any:
    """The one label of all the rows."""
    if isinstance(value, Iterator | MappingView):
        raise TypeError(f"{name} is a {type(value).__name__}. For one label a row, pass a list")
    _check_called(name, value)
    if is_missing(label := value[()] if isinstance(value, np.ndarray) else value):
        raise ValueError(f"{name} is missing: it is {value!r}")
    return label


def number(label: Any) -> float:
    """A number that is the same in every process, and for every way to write one date or number.

    Times are seconds since the epoch, in UTC unless they say, and a span such as a day counts as
    its start. Other labels are hashed, and so is 01/02/2026, which alone could be either date.
    """
    if isinstance(label, timedelta | np.timedelta64):
        return float(np.timedelta64(label) / np.timedelta64(1, "s"))
    if time := _as_time(label):
        return time.timestamp()
    if isinstance(label, Real | Decimal | np.bool_):
        return checks.number("period", label)
    hash(label)  # a dict or a set is no label
    if isinstance(label, tuple | frozenset):
        parts = [number(part) for part in label]
        label = parts if isinstance(label, tuple) else sorted(parts)
    return digest(str(label).encode(errors="surrogatepass"))


def is_hashed(numbers: Floats) -> Bools:
    """Which results of `number` are hashes of names, and so say nothing about order in time."""
    return numbers < -1e11


def _check_called(name: str, label: Any = None) -> None:
    if isroutine(label):
        raise TypeError(f"{name} got the function {label.__name__}, not a label. Call it: add ()")


def _as_time(label: Any) -> datetime | None:
    """A date or a time, also as text or a pandas Period's start, with UTC if it has no zone."""
    label = getattr(label, "start_time", label)
    if isinstance(label, np.datetime64):
        label = label.astype("datetime64[us]")
    if _is_dotted(label):
        return _written_date(label, day_first=True)
    if isinstance(label, date | str | np.datetime64):
        with suppress(ValueError, ArithmeticError):
            if not _MONTH.search(text := str(label)):
                time = datetime.fromisoformat(text)
                return time.replace(tzinfo=time.tzinfo or UTC)
            # Text with no year gets year 1, and stays a name. A zone counts only by its offset.
            time = parser.parse(text, default=datetime.min, tzinfos=lambda _, offset: offset or 0)
            return time if time.year > 1 else None
    return None


def _is_day(label: Any) -> bool:
    """Whether a label names a whole day in figures. Every such spelling has no time of day."""
    if _MONTH.search(text := str(label)):
        return False
    return len(text) <= 10 and bool(_is_dotted(label) or ("-" in text and _as_time(text)))


def _is_dotted(label: Any) -> bool:
    """Whether this is text like 30.01.2026, which by convention has the day first."""
    return isinstance(label, str) and bool(re.match(r"\d\d?\.\d\d?\.\d{4}", label))


def _written_date(label: Any, day_first: bool) -> datetime | None:
    if isinstance(label, str) and (match := _YEAR_LAST.fullmatch(label)):
        day, month = match.group(1, 2) if day_first else match.group(2, 1)
        clock = (match[5] or "0:00").split(":")
        with suppress(ValueError, TypeError):
            fields: Any = map(int, [match[3] or f"20{match[4]}", month, day, *clock])
            return datetime(*fields).replace(tzinfo=UTC)
    return None


def _written_dates(name: str, labels: list[Any]) -> list[float]:
    """The times of labels such as 30.01.2026 or 1/30/2026, or nothing if they are not all dates."""
    readings = []
    for day_first in (True, False):
        times = takewhile(bool, (_written_date(label, day_first) for label in labels))
        if len(seconds := [time.timestamp() for time in times if time]) == len(labels):
            readings.append(seconds)
    if len({tuple(np.argsort(reading)) for reading in readings}) > 1:
        raise ValueError(
            f"{name} has dates such as {labels[0]!r}, whose order depends on whether the day or "
            "the month comes first. Pass dates, or text such as '2026-01-30'"
        )
    return readings[0] if readings else []


def _ranks(labels: list[Any]) -> Any:
    """Each label's rank, with "day 2" before "day 10". Names such as "Monday" keep their order.

    A number of four digits is a year, and counts first: "Q4 2025" is before "Q1 2026".
    """
    keys, order = labels, list(range(len(labels)))
    if all(isinstance(label, str | tuple) for label in labels):
        if len({re.sub(r"\d+", "", str(label)) for label in labels}) > 1:
            return order
        numerals = [re.findall(r"\d+", str(label)) for label in labels]
        years = [all(len(n) == 4 for n in column) for column in zip(*numerals, strict=False)]
        keys = [[*map(float, [*compress(each, years), *each])] for each in numerals]
    with suppress(TypeError):
        order = sorted(order, key=keys.__getitem__)
    return np.argsort(order)
