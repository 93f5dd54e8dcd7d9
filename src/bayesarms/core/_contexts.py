"""Rows of context, once they have been checked."""

from collections.abc import Callable, Hashable, Iterable
from operator import getitem
from typing import Any, NamedTuple

import numpy as np

from bayesarms.core.types import Ints, Matrix


class Columns(NamedTuple):
    """How many columns a table has, and their names if it came with any."""

    width: int
    names: tuple[Hashable, ...] | None = None

    @classmethod
    def named(cls, names: Iterable[Hashable]) -> "Columns":
        return cls(len(names := tuple(names)), names)

    def fits(self, other: "Columns") -> bool:
        """Whether the two may describe one table."""
        return self == other if self.names and other.names else self.width == other.width


class Contexts:
    """Rows of context, both as the user gave them (`raw`) and as numbers (`matrix`).

    `matrix` is None if no learner needs these rows as numbers.
    """

    constant = False
    """Whether all the rows are the same."""

    transformed: "Contexts | None" = None
    _taken: Ints | None = None  # the rows of `_raw` that count, if it has not been cut yet

    def __init__(
        self,
        raw: Any,
        matrix: Matrix,
        rows: int,
        columns: Columns | None,
        take_rows: Callable[[Any, Ints], Any] = getitem,
    ) -> None:
        self._raw, self.matrix, self.rows, self.columns = raw, matrix, rows, columns
        self._take_rows = take_rows

    @property
    def raw(self) -> Any:
        if self._taken is not None:  # cutting a frame is slow, and few calls need the result
            self._raw, self._taken = self._take_rows(self._raw, self._taken), None
        return self._raw

    @property
    def features(self) -> "Contexts":
        """What learners read: the transformer's output, or else these rows themselves."""
        return self.transformed or self

    def take(self, rows: Ints) -> "Contexts":
        matrix = None if self.matrix is None else self.matrix[rows]
        part = Contexts(self._raw, matrix, len(rows), self.columns, self._take_rows)
        part._taken = rows if self._taken is None else self._taken[rows]
        part.transformed = self.transformed and self.transformed.take(rows)
        return part


class NoContexts(Contexts):
    """Rows that all have the one feature 1. `matrix` holds just one of them."""

    constant = True
    matrix = np.ones((1, 1))
    columns = Columns(1)

    def __init__(self, rows: int) -> None:
        self.rows = rows

    @property
    def raw(self) -> Any:
        return np.ones((self.rows, 1))

    def take(self, rows: Ints) -> Contexts:
        return NoContexts(len(rows))
