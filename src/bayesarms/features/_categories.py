"""The categories, tags and gaps of a table, and their features."""

from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesarms.core.types import Bools, Floats, Ints
from bayesarms.inputs import cells
from bayesarms.inputs.cells import MISSING, TAGS, Cells


class Categories(NamedTuple):
    """The categories, tags and gaps of a table, with an entry for each."""

    rows: Ints
    columns: Ints
    labels: Floats
    keys: NDArray[np.uint64]

    @classmethod
    def of(cls, rows: Ints, columns: Ints, labels: Floats) -> "Categories":
        return cls(rows, columns, labels, keys_of(columns, labels))

    def where(self, kept: Bools) -> "Categories":
        return Categories(self.rows[kept], self.columns[kept], self.labels[kept], self.keys[kept])


def keys_of(columns: NDArray[Any], labels: Floats) -> NDArray[np.uint64]:
    """One integer for each pair of a column and a label."""
    return labels.view(np.uint64) + columns.astype(np.int64).view(np.uint64) * cells.MIX


def numbered(columns: Floats, labels: Floats) -> dict[int, int]:
    """From the key of each pair to its position, counting from 1."""
    return {key: i for i, key in enumerate(keys_of(columns, labels).tolist(), 1)}


def indicators(found: Categories, numbers: dict[int, int], rows: int) -> tuple[Floats, Categories]:
    """For each row, 1 for each `numbered` key that it has; and the categories that have none."""
    result = np.zeros((rows, 1 + len(numbers)))
    index = np.fromiter(map(numbers.get, found.keys.tolist(), repeat(0)), np.intp)
    result[found.rows, index] = 1
    return result[:, 1:], found.where(index == 0)


def join_categories(parts: list[Categories]) -> Categories:
    return Categories(*map(np.concatenate, zip(*parts, strict=True))) if parts[1:] else parts[0]


def tags_of(table: Cells, column: int) -> Categories:
    listed = cells.kinds_of(table.codes[:, column, None]) == TAGS
    rows, places = np.nonzero(listed & (table.details[column] != MISSING))
    return Categories.of(rows, np.full(len(rows), column), table.details[column][rows, places])


def hash_into(found: Categories, buckets: int, rows: int) -> Floats:
    """For each row, two signed buckets for each of its categories, so that few collide in both."""
    if not len(found.rows):
        return np.zeros((rows, buckets))
    bits = np.array([first := cells.scramble(found.keys), cells.scramble(first)])
    signed = (bits >> 48).view(np.int64) % (2 * buckets) + 2 * buckets * found.rows
    counts = np.bincount(signed.ravel(), minlength=2 * buckets * rows)
    return np.asarray((counts[1::2] - counts[::2]) * 0.5**0.5).reshape(rows, -1)
