"""The featurizer that hashes raw columns, and their crosses, to a fixed number of weights."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from bayesarms.core import CandidateSet, Columns, Contexts, Feedback, display
from bayesarms.core.types import ALL, Floats, Ints, Selection, Transformer
from bayesarms.features._featurizer import FEW_ROWS, Featurizer, SharedLearner
from bayesarms.features._hashing import hash_pairs, join_sides, with_tokens
from bayesarms.features._raw import read_item_cells
from bayesarms.inputs import cells, labels, read_cells, read_table, take_rows
from bayesarms.posteriors import BLOCK, MOST_RANK, Gaussian, Indexed, Marginals


class HashedFeaturizer(Featurizer):
    """An item, whether or not it is an arm, is its token and a row of cells."""

    def __init__(self, interactions: bool, bits: int) -> None:
        super().__init__(interactions, identity=False)
        self.bits, self._weights = bits, Columns(1 << bits)

    @property
    def settings(self) -> dict[str, Any]:
        return super().settings | {"bits": self.bits}

    @property
    def needs_features(self) -> bool:
        return not self.catalogue and self.item_columns is not None

    def read_contexts(self, X: Any, transformer: Transformer | None) -> Contexts:
        """The contexts, whose matrix holds their cells."""
        contexts = read_table(X, known := self.columns)
        if not contexts.rows:
            return contexts
        names = contexts.columns.names if contexts.columns else None
        table = read_cells(contexts.raw, names)
        if known and known.width != table.shape[1]:
            raise ValueError(f"X has {table.shape[1]} columns, but {known.width} are expected")
        if known and not known.names and names and not labels.is_default(names):
            raise ValueError(
                "X has named columns, but the rows before had no names, and HashedFeatures "
                "hashes a value with its column's name. Name the columns every time, or never"
            )
        raw = X if names and isinstance(X, list | tuple) else contexts.raw  # records keep names
        columns = contexts.columns or Columns(table.shape[1])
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

    def add(self, token: Any, features: Any = None) -> None:
        """All the arms have features, or none has and any columns come with the candidates."""
        if features is None and not self.catalogue:
            self.numbers.setdefault(token, len(self.numbers))
        elif self.numbers and not self.catalogue:
            raise ValueError("The other arms have no features: pass HashedFeatures(table=...)")
        else:
            super().add(token, features)

    def hash(self, contexts: Contexts, items: Floats, every: bool = False) -> Indexed:
        """Row i of the contexts with item i or with `every` item, as `with_tokens` gives them."""
        if items.shape[1] != 1 + self.item_width:
            raise ValueError(
                f"The items before had the columns {self.item_names or self.item_width}, and these "
                "have none. Pass candidates as a frame, or as a dict from each token to its columns"
            )
        X, names = contexts.matrix, contexts.columns.names if contexts.columns else None
        pairs = join_sides(X[:, None] if every else X, items)
        sides = names or tuple(range(X.shape[1])), self.item_names or tuple(range(self.item_width))
        return hash_pairs(pairs, *sides, self.bits, self.interactions)

    def _encode(self, candidates: CandidateSet, name: str) -> Floats:
        return read_item_cells(candidates, name)

    def _table(self, candidates: CandidateSet, numbers: Ints) -> Any:
        if candidates.features is None and not self.catalogue:
            return with_tokens(candidates.tokens, np.empty((len(numbers), 0)))
        return with_tokens(candidates.tokens, super()._table(candidates, numbers))

    def _blocks(self, feedback: Feedback) -> list[Ints]:
        """A log's rows in random blocks of bounded size, the same whatever order they came in."""
        contexts, items, arms = feedback.contexts, feedback.candidates.table, feedback.arms
        size = 1 + BLOCK // ((1 + contexts.matrix.shape[1]) * (1 + items.shape[1]))
        parts, keys = np.array_split(np.arange(len(arms)), -(-len(arms) // size)), []
        for rows in parts:
            indices, data, _ = self.hash(contexts.take(rows), items[arms[rows]])
            entries = (indices.astype(np.uint64) * cells.MIX ^ data.view(np.uint64)) * cells.MIX
            keys.append(entries.sum(axis=1, where=data != 0))
        others = ("outcomes", "weights", "importance", "exposures", "offsets")
        columns = [np.concatenate(keys), *(getattr(feedback, name) for name in others)]
        order = np.lexsort([column for column in columns if column is not None])
        np.random.default_rng(0).shuffle(order)
        return np.array_split(order, len(parts))
