"""Linear maps from a shared model's weights to a prediction for each arm and row."""

from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.linalg import block_diag

from bayesarms.core.types import ALL, CELLS, Bools, Floats, Ints, Matrix, Selection


class LinearMap(Protocol):
    """The features of every (arm, row) pair, which need not exist as an array."""

    columns: Ints
    """The weights that any pair touches."""

    def apply(self, weights: Floats) -> Floats:
        """Map weights of shape (rows or 1, columns, size) to (arms, rows, size)."""

    def squared(self) -> "LinearMap":
        """The design with every feature squared."""

    def factors(self, most: int) -> tuple[Floats, Floats] | None:
        """For one row: matrices of shape (arms, k) and (k, columns) whose product is the design.

        None unless it has such factors with k at most `most`.
        """
        return None


class Indexed(NamedTuple):
    """Sparse rows with equally many entries each, of which those in one column add up.

    For a few rows, making a SciPy array would take longer than the arithmetic.
    """

    indices: NDArray[np.int32]
    data: Floats
    width: int

    def tocsr(self) -> Matrix:
        (rows, each), size = self.data.shape, self.data.size
        starts = np.arange(0, size + 1, each, dtype=np.int32 if size < 2**31 else int)
        parts = self.data.ravel(), self.indices.ravel(), starts
        matrix = sparse.csr_array(parts, shape=(rows, self.width))
        matrix.eliminate_zeros()
        matrix.sum_duplicates()
        return matrix


def touched(X: Matrix) -> tuple[Ints, Matrix]:
    """The columns that X uses, and X cut down to them, in time that follows its non-zeros.

    A small result is an array, since a sparse one would spend its time on bookkeeping.
    """
    if isinstance(X, Indexed):
        (rows, each), order = X.data.shape, X.indices.argsort(axis=None)
        new = _are_new(indices := X.indices.take(order))
        columns = indices[new].astype(np.intp)
        if (size := rows * len(columns)) <= CELLS:
            cells = order // each * len(columns) + (new.cumsum() - 1)
            return columns, np.bincount(cells, X.data.take(order), size).reshape(rows, -1)
        X = X.tocsr()
    if not sparse.issparse(X):
        return np.arange(X.shape[1]), X
    columns = used_columns(X)
    indices = columns.searchsorted(X.indices).astype(X.indices.dtype)
    matrix = sparse.csr_array((X.data, indices, X.indptr), shape=(X.shape[0], len(columns)))
    return columns, matrix.toarray() if X.shape[0] * len(columns) <= CELLS else matrix


def used_columns(X: Matrix) -> Ints:
    """The columns that sparse rows use, in order. `np.unique` takes several times as long."""
    indices = np.sort(X.indices)
    return np.asarray(indices[_are_new(indices)], np.intp)


def _are_new(indices: NDArray[np.int32]) -> Bools:
    """Which of these sorted numbers differ from the one before."""
    new = np.empty(len(indices), dtype=bool)
    new[:1], new[1:] = True, indices[1:] != indices[:-1]
    return new


class Explicit(LinearMap):
    """A design given as a matrix of pairs: all the arms of the first row, then of the next."""

    def __init__(self, columns: Ints, pairs: Matrix, rows: int) -> None:
        self.columns, self.pairs, self.rows = columns, pairs, rows

    def apply(self, weights: Floats) -> Floats:
        arms = self.pairs.shape[0] // self.rows
        if len(weights) == 1:
            by_row = (self.pairs @ weights[0]).reshape(self.rows, arms, -1)
        else:
            by_row = np.stack(
                [self.pairs[row * arms : (row + 1) * arms] @ w for row, w in enumerate(weights)]
            )
        return np.asarray(by_row.transpose(1, 0, 2))

    def squared(self) -> "Explicit":
        return Explicit(self.columns, self.pairs**2, self.rows)

    def factors(self, most: int) -> tuple[Floats, Floats] | None:
        """With few arms and many features, as after hashing, the rank is the number of arms."""
        arms = self.pairs.shape[0]
        if self.rows > 1 or arms > min(most, len(self.columns) // 4):
            return None
        return np.eye(arms), self.pairs.toarray() if sparse.issparse(self.pairs) else self.pairs


class WithIntercept:
    """A design behind a first feature that is always 1."""

    def __init__(self, inner: LinearMap) -> None:
        self.inner = inner
        self.columns: Ints = np.concatenate([[0], inner.columns + 1])

    def apply(self, weights: Floats) -> Floats:
        return self.inner.apply(weights[:, 1:]) + weights[:, 0]

    def squared(self) -> "WithIntercept":
        return WithIntercept(self.inner.squared())

    def factors(self, most: int) -> tuple[Floats, Floats] | None:
        if (factors := self.inner.factors(most - 1)) is None:
            return None
        return np.insert(factors[0], 0, 1, axis=1), block_diag(1.0, factors[1])


class Factored:
    """Features that are products of a row's and an arm's, in blocks, and are never multiplied out.

    The blocks are `shared`; the outer product of `crossed` and the arm's row of `table`; and for
    each arm, `own` if it is that arm and zeros if not. The first, second and last have a row for
    each row of context. Only the arms among `owners` have a block of their own.
    """

    def __init__(
        self,
        columns: Ints,
        shared: Floats,
        crossed: Floats,
        table: Floats,
        own: Floats,
        owners: Selection = ALL,
    ) -> None:
        self.columns, self.owners = columns, owners
        self.shared, self.crossed, self.table, self.own = shared, crossed, table, own

    def apply(self, weights: Floats) -> Floats:
        (rows, first), (arms, traits) = self.shared.shape, self.table.shape
        draws, size = len(weights), weights.shape[2]
        second = first + self.crossed.shape[1] * traits
        blocks = weights[:, first:second].reshape(draws, self.crossed.shape[1], traits * size)
        slopes = (self.crossed[:, None] @ blocks).reshape(rows, traits, size)
        result = self.table @ slopes.transpose(1, 0, 2).reshape(traits, rows * size)
        result = result.reshape(arms, rows, size)
        result += (self.shared[:, None] @ weights[:, :first])[:, 0]
        if weights.shape[1] > second:
            by_arm = weights[:, second:].reshape(draws, -1, self.own.shape[1], size)
            result[self.owners] += (self.own[:, None, None] @ by_arm)[:, :, 0].transpose(1, 0, 2)
        return np.asarray(result)

    def factors(self, most: int) -> tuple[Floats, Floats] | None:
        """An arm's prediction is a shared term, plus a slope for each trait, plus its own term."""
        (rows, first), (arms, traits) = self.shared.shape, self.table.shape
        second = first + self.crossed.shape[1] * traits
        owned = (len(self.columns) - second) // max(self.own.shape[1], 1)
        if rows > 1 or (rank := 1 + traits + owned) > most:
            return None
        left, right = np.zeros((arms, rank)), np.zeros((rank, len(self.columns)))
        left[:, 0], left[:, 1 : 1 + traits], right[0, :first] = 1, self.table, self.shared
        slopes = self.crossed[0, :, None] * np.eye(traits)[:, None]
        right[1 : 1 + traits, first:second] = slopes.reshape(traits, second - first)
        if owned:
            left[np.arange(arms)[self.owners], np.arange(1 + traits, rank)] = 1
            right[1 + traits :, second:] = np.kron(np.eye(owned), self.own)
        return left, right

    def squared(self) -> "Factored":
        blocks = self.shared**2, self.crossed**2, self.table**2, self.own**2
        return Factored(self.columns, *blocks, self.owners)
