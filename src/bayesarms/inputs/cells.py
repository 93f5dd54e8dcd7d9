"""A table of any values as float arrays, in which each cell's code tells its own kind.

No input is larger than 1e50, or about 2**166, so the floats above are free to stand for the other
kinds. Scaling by a power of two is exact. Such arrays can be cut, joined, sorted and saved like
any other, and they hold no text. The codes are part of the file format.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from hashlib import blake2b
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesarms.core.types import Bools, Floats, Ints, Selection

NUMBER, DATE, LABEL, GAP, TAGS, EMBEDDING = range(6)
"""The kinds of cell, in the order of their codes."""

MISSING = 2.0**400
"""The cell of a gap."""

MIX = np.array(0x9E3779B97F4A7C15, np.uint64)
"""An odd multiplier that spreads bits upward."""

FIRST_LABEL = 2.0**300
"""Only numbers and dates have codes below this."""

_HALF = np.array(32, np.uint64)
_DATES = 2.0**200
_STARTS = np.array([_DATES, FIRST_LABEL, MISSING, 2.0**500, 2.0**600])
_MARK = 2.0**700  # in a packed row, a multiple of this starts the details of a column
_EPOCH = 2.0**40  # seconds, which makes every date positive


@dataclass(frozen=True, eq=False)
class Cells:
    """A table: a code for each cell, and details for the cells that one code cannot describe."""

    codes: Floats
    details: dict[int, Floats] = field(default_factory=dict)
    """For some columns, a row for each cell, padded with `MISSING`. It has an embedding's numbers,
    the labels of tags, or the number or date that a label spells."""

    @classmethod
    def stack(cls, tables: Sequence["Cells"]) -> "Cells":
        """The rows of these tables, one after another."""
        codes, details = np.concatenate([table.codes for table in tables]), {}
        for column in {column for table in tables for column in table.details}:
            parts = [table.details.get(column, table.codes[:, :0]) for table in tables]
            details[column] = padded = np.full(
                (len(codes), max(p.shape[1] for p in parts)), MISSING
            )
            for part, end in zip(parts, np.cumsum([*map(len, parts)]), strict=True):
                padded[end - len(part) : end, : part.shape[1]] = part
        return cls(codes, details)

    @classmethod
    def unpack(cls, rows: Sequence[Floats], width: int) -> "Cells":
        """The inverse of `pack`."""
        flat, starts = np.concatenate([[], *rows]), np.cumsum([0, *map(len, rows)])[:-1]
        marks, details = np.flatnonzero(flat >= _MARK), {}
        for mark in np.unique(flat[marks]):
            at = marks[flat[marks] == mark, None]
            places = np.arange(int(flat[at + 1].max()))
            found = np.where(
                places < flat[at + 1], flat.take(at + 2 + places, mode="clip"), MISSING
            )
            details[int(mark / _MARK) - 1] = padded = np.full((len(rows), len(places)), MISSING)
            padded[starts.searchsorted(at[:, 0], "right") - 1] = found
        return cls(flat[starts[:, None] + np.arange(width)], details)

    def pack(self) -> list[Floats]:
        """Each row as one array: its codes, and then a mark, a length and details for some."""
        rows = [*self.codes]
        for column, details in sorted(self.details.items()):
            for i, length in enumerate((details != MISSING).sum(axis=1).tolist()):
                if length:
                    head = [(1 + column) * _MARK, length]
                    rows[i] = np.concatenate([rows[i], head, details[i, :length]])
        return rows

    def beside(self, other: "Cells") -> "Cells":
        moved = {self.width + column: rows for column, rows in other.details.items()}
        return Cells(np.concatenate([self.codes, other.codes], axis=1), self.details | moved)

    def after(self, start: int) -> "Cells":
        """The columns from `start` on."""
        details = {column - start: rows for column, rows in self.details.items() if column >= start}
        return Cells(self.codes[:, start:], details)

    def __getitem__(self, rows: Selection | Bools) -> "Cells":
        details = self.details and {column: each[rows] for column, each in self.details.items()}
        return Cells(self.codes[rows], details)

    def __len__(self) -> int:
        return len(self.codes)

    @property
    def width(self) -> int:
        return int(self.codes.shape[1])

    @property
    def size(self) -> int:
        """How many numbers a row takes."""
        return self.width + sum(each.shape[1] for each in self.details.values())

    @property
    def values(self) -> Floats:
        """The codes, with a number or a date in place of each label that spells one."""
        return self._spelled if self.details else self.codes

    @cached_property
    def _spelled(self) -> Floats:
        values = self.codes.copy()
        for column, details in self.details.items():
            spelled = (self.codes[:, column] < MISSING) & (details[:, 0] < FIRST_LABEL)
            values[spelled, column] = details[spelled, 0]
        return values


@dataclass(frozen=True)
class Cell:
    """A cell that has been read already."""

    code: float
    details: Floats


def as_objects(row: Any) -> Any:
    """A packed row as a list of `Cell`, which can be read again. Any other row stays as it is."""
    if type(row) is not np.ndarray or row.dtype != float or not (row >= _DATES).any():
        return row
    if not np.isfinite(row).all():
        return row
    table = Cells.unpack([row.ravel()], int(np.append(row >= _MARK, True).argmax()))
    return [
        Cell(code, table.details.get(i, row[None, :0])[0]) for i, code in enumerate(*table.codes)
    ]


def date_cell(seconds: float) -> float:
    """The cell of a time, in seconds since 1970 on the local clock."""
    return (seconds + _EPOCH) * _DATES


@lru_cache(4096)
def label_cell(text: str) -> float:
    """The cell of a category: a 48-bit hash, which is the same in every process."""
    return hashed_cell(text.encode(errors="surrogatepass"), LABEL)


def hashed_cell(content: bytes, kind: int) -> float:
    """The cell of a label, a list of tags or an embedding that has this content."""
    number = 1 + int.from_bytes(blake2b(content, digest_size=6).digest())
    return number * float(_STARTS[kind - 1])


def as_labels(codes: Floats) -> Floats:
    """The codes, with each number as the label that spells it, so that 7 and "7" are one."""
    numeric, labels = codes < _DATES, codes.copy()
    if numeric.any():
        distinct, index = np.unique(codes[numeric], return_inverse=True)
        texts = (str(int(each) if each % 1 == 0 else each) for each in distinct.tolist())
        labels[numeric] = np.fromiter(map(label_cell, texts), float)[index]
    return labels


def scramble(bits: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """One round of a hash. The top bits of the result depend on all of these."""
    return (bits ^ bits >> _HALF) * MIX


def buckets_of(keys: NDArray[np.uint64], count: int) -> Ints:
    """A number below `count` for each key, by its hash."""
    return (scramble(scramble(keys)) >> _HALF).view(np.int64) % count


def seconds_of(cells: Floats) -> Floats:
    """The inverse of `date_cell`."""
    return cells / _DATES - _EPOCH


def kinds_of(cells: Floats) -> Ints:
    """The kind of each cell."""
    return _STARTS.searchsorted(cells, side="right")


def row_hashes(cells: Floats) -> Floats:
    """For each row, a number from 0 to 1 that looks random and is the same for equal rows."""
    hashes = np.zeros(len(cells), np.uint64)
    for column in cells.T:
        hashes ^= (column + 0.0).view(np.uint64)  # the sum makes -0 and 0 one number
        hashes = scramble(scramble(hashes))
    return hashes / 2.0**64


def distinct_rows(cells: Floats) -> tuple[Ints, Ints]:
    """One row of each set of equal rows, in sorted order, and the set that each row is in."""
    order = np.lexsort(cells.T)
    ordered, starts = cells[order], np.ones(len(cells), dtype=bool)
    starts[1:] = (ordered[1:] != ordered[:-1]).any(axis=1)
    sets = np.empty_like(order)
    sets[order] = starts.cumsum() - 1
    return order[starts], sets
