"""The featurizer that multiplies the numbers of a context with those of an item."""

import numpy as np
from scipy import sparse

from bayesarms.core import CandidateSet, Columns, Contexts
from bayesarms.core.types import ALL, CELLS, Floats, Ints, Matrix, Selection
from bayesarms.features._featurizer import Featurizer, SharedLearner
from bayesarms.posteriors import (
    DiagonalCovariance,
    Factored,
    Gaussian,
    Marginals,
    Posterior,
    touched,
)


class CrossedFeaturizer(Featurizer):
    """Features for a regression, in three blocks. With z = [1, context], they are:

    1. z itself;
    2. z times each of the item's features, or just those features if there are no interactions;
    3. a block for each arm's identity, which holds z if items have no features and otherwise 1.

    A new arm's weights go at the end, so the earlier ones keep their places.
    """

    def pairs(
        self, learner: SharedLearner, contexts: Contexts, candidates: CandidateSet, arms: Ints
    ) -> Contexts:
        X = contexts.features.matrix
        posterior = self._posterior(learner, X.shape[1])
        wide = isinstance(posterior, DiagonalCovariance) and not posterior.passes
        make = self.sparse_pairs if wide or sparse.issparse(X) else self._dense_pairs
        matrix = make(X, candidates.numbers[arms], candidates.table.take(arms, axis=0))
        return Contexts(matrix, matrix, len(arms), Columns(matrix.shape[1]))

    def predict(
        self, learner: SharedLearner, contexts: Contexts, candidates: CandidateSet, arms: Selection
    ) -> Marginals:
        X = contexts.features.matrix
        if not isinstance(posterior := self._posterior(learner, X.shape[1]), Gaussian):
            return super().predict(learner, contexts, candidates, arms)
        numbers, table = candidates.numbers[arms], candidates.table[arms]
        return posterior.jointly(self._factored(X, numbers, table), 0)

    def cost(self, learner: SharedLearner, contexts: Contexts, arms: int) -> int:
        if sparse.issparse(X := contexts.features.matrix):
            return super().cost(learner, contexts, arms)
        return arms + self.width(X.shape[1], arms if learner.diagonal else None)

    def check_room(self, learner: SharedLearner, arms: int) -> None:
        if self.features:
            learner.check_columns(Columns(self.width(self.features.width, arms)), 1)

    def width(self, features: int, arms: int | None = None) -> int:
        """How many weights there are, or would be with this many arms."""
        crossed, own = self._blocks(features)
        arms = len(self.numbers) if arms is None else arms
        return 1 + features + crossed * self.item_width + own * arms

    def sparse_pairs(self, X: Matrix, numbers: Ints, table: Floats) -> Matrix:
        """Row i of X with the arm numbered numbers[i], whose features are table[i]; sparse."""
        rows, features = X.shape
        if rows > CELLS // 4:  # building a block takes several times the memory that it keeps
            parts = np.array_split(np.arange(rows), 2 + 4 * rows // CELLS)
            return sparse.vstack(
                [self.sparse_pairs(X[at], numbers[at], table[at]) for at in parts], "csr"
            )
        z = sparse.hstack([np.ones((rows, 1)), sparse.coo_array(X)], format="coo")
        row, column = z.row.astype(np.intp), z.col.astype(np.intp)
        crossed, own = (column < size for size in self._blocks(features))
        own &= numbers[row] >= 0
        blocks = [
            (z.data, row, column),
            (
                (z.data[crossed, None] * table[row[crossed]]).ravel(),
                np.repeat(row[crossed], self.item_width),
                self._crossed_columns(features, column[crossed]).ravel(),
            ),
            (z.data[own], row[own], self._own_columns(features, numbers[row[own]], column[own])),
        ]
        data, *cells = (np.concatenate(part) for part in zip(*blocks, strict=True))
        width = self.width(features)
        at = tuple(each.astype(np.int32 if width < 2**31 else np.intp) for each in cells)
        return sparse.csr_array((data, at), shape=(rows, width))

    def _posterior(self, learner: SharedLearner, features: int) -> Posterior:
        """The learner's posterior, widened if arms have been added since it last learned."""
        learned, width = learner.learned_columns(), self.width(features)
        seen = learned.width if learned else width
        earlier = (self.width(features, arms) for arms in range(len(self.numbers)))
        return learner.posterior(Columns(width), widen=seen != width and seen in earlier)

    def _factored(self, X: Matrix, numbers: Ints, table: Floats) -> Factored:
        """Every row of X with each of the arms with these numbers, whose features are `table`."""
        used, cut = touched(X)
        z = np.column_stack([np.ones(X.shape[0]), cut.toarray() if sparse.issparse(cut) else cut])
        index = np.concatenate([[0], used + 1])
        crossed, own = self._blocks(X.shape[1])
        owners = np.flatnonzero(numbers >= 0) if own and numbers.min() < 0 else ALL
        columns = [
            index,
            self._crossed_columns(X.shape[1], index[:crossed]).ravel(),
            self._own_columns(X.shape[1], numbers[owners, None], index[:own]).ravel(),
        ]
        return Factored(np.concatenate(columns), z, z[:, :crossed], table, z[:, :own], owners)

    def _dense_pairs(self, X: Floats, numbers: Ints, table: Floats) -> Floats:
        """`sparse_pairs` as an array. It is quicker to write each feature as one run of memory."""
        rows, features = X.shape
        crossed, own = self._blocks(features)
        result = np.zeros((self.width(features), rows))
        z, products = result[: 1 + features], result[1 + features :][: crossed * self.item_width]
        z[0], z[1:] = 1, X.T
        table = np.ascontiguousarray(table.T)
        np.multiply(z[:crossed, None], table, out=products.reshape(crossed, len(table), rows))
        if own:
            owners = np.flatnonzero(numbers >= 0)
            identities = self._own_columns(features, numbers[owners], np.arange(own)[:, None])
            result[identities, owners] = z[:own, owners]
        return result.T

    def _blocks(self, features: int) -> tuple[int, int]:
        """How many entries of z are crossed with an arm's features, and are in its own block."""
        crossed = 1 + features if self.interactions else 1
        return crossed, (1 if self.item_width else crossed) * self.identity

    def _crossed_columns(self, features: int, index: Ints) -> Ints:
        return 1 + features + index[:, None] * self.item_width + np.arange(self.item_width)

    def _own_columns(self, features: int, numbers: Ints, index: Ints) -> Ints:
        crossed, own = self._blocks(features)
        return 1 + features + crossed * self.item_width + numbers * own + index
