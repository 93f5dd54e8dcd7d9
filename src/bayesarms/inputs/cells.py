"""A table of numbers, dates, labels and gaps as one float matrix, whose cells tell their own kind.

No input is larger than 1e50, or about 2**166, so the floats above are free to stand for the other
kinds. Scaling by a power of two is exact. Such a matrix can be cut, joined, sorted and saved like
any other, and it holds no text. The codes are part of the file format.
"""

from functools import lru_cache
from hashlib import blake2b

import numpy as np

from bayesarms.core.types import Floats, Ints

NUMBER, DATE, LABEL, GAP = range(4)
"""The kinds of cell, in the order of their codes."""

MISSING = 2.0**400
"""The cell of a gap."""

MIX = np.uint64(0x9E3779B97F4A7C15)
"""An odd multiplier that spreads bits upward."""

FIRST_LABEL = 2.0**300
"""Only labels and gaps have cells of this or more."""

_DATES = 2.0**200
_STARTS = np.array([_DATES, FIRST_LABEL, MISSING])
_EPOCH = 2.0**40  # seconds, which makes every date positive


def date_cell(seconds: float) -> float:
    """The cell of a time, in seconds since 1970 on the local clock."""
    return (seconds + _EPOCH) * _DATES


@lru_cache(4096)
def label_cell(text: str) -> float:
    """The cell of a category: a 48-bit hash, which is the same in every process."""
    digest = blake2b(text.encode(errors="surrogatepass"), digest_size=6).digest()
    return (1 + int.from_bytes(digest)) * FIRST_LABEL


def seconds_of(cells: Floats) -> Floats:
    """The inverse of `date_cell`."""
    return cells / _DATES - _EPOCH


def kinds_of(cells: Floats) -> Ints:
    """The kind of each cell."""
    return _STARTS.searchsorted(cells, side="right")


def example_of(kinds: Floats) -> Floats:
    """One row whose cells have these kinds."""
    return np.append(0.0, _STARTS)[None, kinds.astype(int)]


def row_hashes(cells: Floats) -> Floats:
    """For each row, a number from 0 to 1 that looks random and is the same for equal rows."""
    hashes = np.zeros(len(cells), np.uint64)
    for column in cells.T:
        hashes ^= (column + 0.0).view(np.uint64)  # the sum makes -0 and 0 one number
        for _ in range(2):
            hashes = (hashes ^ (hashes >> np.uint64(32))) * MIX
    return hashes / 2.0**64


def distinct_rows(cells: Floats) -> tuple[Ints, Ints]:
    """One row of each set of equal rows, in sorted order, and the set that each row is in."""
    order = np.lexsort(cells.T)
    ordered, starts = cells[order], np.ones(len(cells), dtype=bool)
    starts[1:] = (ordered[1:] != ordered[:-1]).any(axis=1)
    sets = np.empty_like(order)
    sets[order] = starts.cumsum() - 1
    return order[starts], sets
