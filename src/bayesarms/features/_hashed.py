"""The featurizer that hashes raw columns, and their crosses, to a fixed number of weights."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from bayesarms.core import CandidateSet, Columns, Contexts, Feedback, display
from bayesarms.core.types import ALL, Ints, Selection, Transformer
from bayesarms.features._featurizer import FEW_ROWS, SharedLearner
from bayesarms.features._hashing import find_terms, hash_pairs
from bayesarms.features._raw import CellFeaturizer
from bayesarms.inputs import cells, labels, read_cells, read_table, take_rows
from bayesarms.inputs.cells import Cells
from bayesarms.posteriors import BLOCK, MOST_RANK, Gaussian, Indexed, Marginals


class HashedFeaturizer(CellFeaturizer):
    """An item, whether or not it is an arm, is its token and a row of cells."""

    coarse = False
    """Whether it reads cells as release 1.1 did, because its weights come from that release."""

    def __init__(self, interactions: bool, bits: int) -> None:
        super().__init__(interactions, identity=False)
        self.bits, self._weights = bits, Columns(1 << bits)

    @property
    def settings(self) -> dict[str, Any]:
        return super().settings | {"bits": self.bits}

    def read_contexts(self, X: Any, transformer: Transformer | None) -> Contexts:
        """The contexts, whose matrix holds their cells."""
        contexts = read_table(X, known := self.columns)
        if not contexts.rows:
            return contexts
        names = contexts.columns.names if contexts.columns else None
        table = read_cells(contexts.raw, names)
        if known and known.width != table.width:
            raise ValueError(f"X has {table.width} columns, but {known.width} are expected")
        if known and not known.names and names and not labels.is_default(names):
            raise ValueError(
                "X has named columns, but the rows before had no names, and HashedFeatures "
                "hashes a value with its column's name. Name the columns every time, or never"
            )
        raw = X if names and isinstance(X, list | tuple) else contexts.raw  # records keep names
        columns = contexts.columns or Columns(table.width)
        return Contexts(raw, table, contexts.rows, columns, take_rows)

    def pairs(
        self, learner: SharedLearner, contexts: Contexts, candidates: CandidateSet, arms: Ints
    ) -> Contexts:
        matrix = self.hash(contexts, candidates.table[arms]).tocsr()
        return Contexts(matrix, matrix, len(arms), self._weights)

    def predict(
        self, learner: SharedLearner, contexts: Contexts, candidates: CandidateSet, arms: Selection
    ) -> Marginals:
        if not isinstance(posterior := learner.posterior(self._weights), Gaussian):
            return super().predict(learner, contexts, candidates, arms)
        every = self.hash(contexts, candidates.table[arms], every=True)
        return posterior.at_pairs(every, 0, contexts.rows)

    def batches(
        self, learner: SharedLearner, feedback: Feedback
    ) -> Iterator[tuple[Selection, Contexts]]:
        """A diagonal posterior holds all the rows of an update, so a long log goes in blocks."""
        contexts, candidates, arms = feedback.contexts, feedback.candidates, feedback.arms
        if learner.diagonal and len(arms) == 1:  # making a SciPy array would take most of the time
            row = self.hash(contexts, candidates.table[arms])
            yield ALL, Contexts(row, row, 1, self._weights)
        elif learner.diagonal and len(arms) > FEW_ROWS:
            with display.progress("Learning", len(arms)) as advance:
                for rows in self._blocks(feedback):
                    yield rows, self.pairs(learner, contexts.take(rows), candidates, arms[rows])
                    advance(len(rows))
        else:
            yield from super().batches(learner, feedback)

    def cost(self, learner: SharedLearner, contexts: Contexts, arms: int) -> int:
        few = contexts.rows == 1 and arms <= MOST_RANK
        return arms if few else super().cost(learner, contexts, arms)

    def check_room(self, learner: SharedLearner, arms: int) -> None:
        learner.check_columns(self._weights, 1)

    def check_merge(self, learner: SharedLearner, other: Self, theirs: SharedLearner) -> None:
        if theirs.learned_columns() and self.coarse != other.coarse:
            raise ValueError(
                "One of these agents comes from release 1.1, which hashed numbers otherwise. Start "
                "the other from its fresh()"
            )
        if learner.diagonal and learner.learned_columns() and theirs.learned_columns():
            raise ValueError(
                "Hashed agents that learned apart cannot be merged, since a diagonal covariance "
                "would count their shared effects twice. Pass both logs to one agent's update, or "
                "use SharedModelAgent() with its defaults, which merges"
            )

    def hash(self, contexts: Contexts, items: Cells, every: bool = False) -> Indexed:
        """The features of row i of the contexts with item i, or with `every` item."""
        self._check_items(items)
        X, names = contexts.matrix, contexts.columns.names if contexts.columns else None
        sides = names or tuple(range(X.width)), self.item_names or tuple(range(self.item_width))
        terms = find_terms(X, False, self.coarse), find_terms(items, True, self.coarse)
        return hash_pairs(*terms, sides, self.bits, self.interactions, every)

    def _blocks(self, feedback: Feedback) -> list[Ints]:
        """A log's rows, sorted and then dealt into blocks, so that each block is like the whole."""
        contexts, items, arms = feedback.contexts, feedback.candidates.table, feedback.arms
        first = self.hash(contexts.take(np.arange(100)), items[arms[:100]]).data.shape[1]
        size = 1 + BLOCK // max((1 + contexts.matrix.width) * (1 + items.width), first // 8)
        parts, keys = np.array_split(np.arange(len(arms)), -(-len(arms) // size)), []
        for rows in parts:
            indices, data, _ = self.hash(contexts.take(rows), items[arms[rows]])
            entries = (indices.astype(np.uint64) * cells.MIX ^ data.view(np.uint64)) * cells.MIX
            keys.append(entries.sum(axis=1, where=data != 0))
        others = ("outcomes", "weights", "importance", "exposures", "offsets")
        columns = [np.concatenate(keys), *(getattr(feedback, name) for name in others)]
        order = np.lexsort([column for column in columns[::-1] if column is not None])
        return [order[start :: len(parts)] for start in range(len(parts))]
