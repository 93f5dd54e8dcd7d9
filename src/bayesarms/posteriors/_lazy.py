"""A matrix of features that is too long to hold, and is made a block of rows at a time."""

from collections.abc import Callable

import numpy as np

from bayesarms.core.types import CELLS, Floats, Ints, Matrix, Selection

BLOCK = 4 * CELLS
"""How many numbers a block of rows holds."""


class LazyRows:
    """The matrix `make(rows)`. A slice of it is made at once, and any other selection is lazy."""

    def __init__(self, make: Callable[[Ints], Matrix], rows: Ints, width: int) -> None:
        self.make, self.rows, self.shape = make, rows, (len(rows), width)

    @classmethod
    def of(cls, X: Matrix) -> "LazyRows":
        return X if isinstance(X, cls) else cls(X.__getitem__, np.arange(X.shape[0]), X.shape[1])

    def then(self, change: Callable[[Matrix], Matrix], added: int = 0) -> "LazyRows":
        """These rows after a change to each block, which adds `added` columns."""
        return LazyRows(lambda rows: change(self.make(rows)), self.rows, self.shape[1] + added)

    def __getitem__(self, rows: Selection) -> Matrix:
        if isinstance(rows, slice):
            return self.make(self.rows[rows])
        return LazyRows(self.make, self.rows[rows], self.shape[1])

    def __matmul__(self, weights: Floats) -> Floats:
        return np.concatenate([self[block] @ weights for block in blocks(self)])


def blocks(X: Matrix) -> list[slice]:
    """The rows of any matrix, in pieces of bounded size."""
    step = max(256, BLOCK // max(X.shape[1], 1))
    return [slice(start, start + step) for start in range(0, X.shape[0], step)]
