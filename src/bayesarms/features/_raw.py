"""The featurizers that read contexts and items as cells: their base, and `AutoLearner`'s."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bayesarms.core import CandidateSet, Contexts
from bayesarms.core.types import ALL, Floats, Ints, Selection, Transformer
from bayesarms.features._featurizer import Featurizer, SharedLearner, check_all_arms
from bayesarms.features._hashing import token_labels
from bayesarms.inputs import read_cells, read_table, read_transformed
from bayesarms.inputs.cells import MISSING, Cells
from bayesarms.posteriors import Marginals


class Sharing(NamedTuple):
    """What the arms of an `AutoLearner` share. By default each has a learner of its own."""

    shared: bool = False
    items: int = 0
    """How many of the last columns describe the arm."""
    interactions: bool = True
    identity: bool = True

    def own(self, features: int) -> int:
        """On how many of the first features an arm has weights of its own."""
        return features if self.interactions and self.identity and not self.items else 1


@dataclass(frozen=True)
class ArmRows:
    """What a shared model passes for X: contexts, and arms that each have a number and features.

    An update pairs each row with the arm at its position. A pull pairs it with them all.
    """

    cells: Cells
    numbers: Ints
    items: Cells
    """A column of tokens, and then the arms' features."""
    sharing: Sharing

    @property
    def shape(self) -> tuple[int, ...]:
        return self.cells.codes.shape

    @property
    def size(self) -> int:
        """How many numbers a pair takes."""
        return self.cells.size + self.items.size

    def __getitem__(self, rows: Selection) -> "ArmRows":
        return ArmRows(self.cells[rows], self.numbers[rows], self.items[rows], self.sharing)


class CellFeaturizer(Featurizer):
    """Columns may hold text, dates, tags, embeddings and gaps. An item need have only a token.

    A candidate's row of `table` is its token and its cells. The catalogue has packed rows.
    """

    reads_tokens = True
    """Whether an item's token may have an effect of its own, if its identity has no weight."""

    @property
    def needs_features(self) -> bool:
        return not self.catalogue and self.item_columns is not None

    def add(self, token: Any, features: Any = None) -> None:
        """All the arms have features, or none has and any columns come with the candidates."""
        if self.identity or self.catalogue or (features is not None and not self.numbers):
            super().add(token, features)
        elif features is None:
            self.numbers.setdefault(token, len(self.numbers))
        else:
            raise ValueError("The other arms have no features: give the featurizer a table")

    def _encode(self, candidates: CandidateSet, name: str) -> Cells:
        return read_cells(candidates.features, candidates.names, name)

    def _encode_arms(self, arms: CandidateSet, name: str) -> list[Floats]:
        return self._encode(arms, name).pack()

    def _join(self, rows: list[Floats]) -> Cells:
        return Cells.unpack(rows, self.item_width)

    def _table(self, candidates: CandidateSet, numbers: Ints) -> Cells:
        if self.identity:  # which stands in for the token
            check_all_arms(candidates, numbers)
        hashed = self.reads_tokens and not self.identity
        labels = token_labels(candidates.tokens) if hashed else np.full(len(numbers), MISSING)
        tokens = Cells(labels[:, None])
        if candidates.features is None and not (self.catalogue or self.identity):
            return tokens
        return tokens.beside(super()._table(candidates, numbers))

    def _check_items(self, items: Cells) -> None:
        if items.width != 1 + self.item_width:
            raise ValueError(
                f"The items before had the columns {self.item_names or self.item_width!r:.200}, "
                "and these have none. Pass candidates as a frame, or as a dict from each token to "
                "its features"
            )


class RawFeaturizer(CellFeaturizer):
    """Hands the cells on to an `AutoLearner`, which encodes them itself."""

    most_held = math.inf

    def read_contexts(self, X: Any, transformer: Transformer | None) -> Contexts:
        if transformer is None:
            return read_table(X, self.columns)
        return read_transformed(X, self.columns, transformer, self.features, numeric=False)

    def pairs(
        self, learner: SharedLearner, contexts: Contexts, candidates: CandidateSet, arms: Ints
    ) -> Contexts:
        self._check_items(candidates.table)
        columns = contexts.features.columns
        rows = ArmRows(
            read_cells(contexts.features.raw, columns.names if columns else None),
            candidates.numbers[arms] * self.identity,
            candidates.table[arms],
            Sharing(True, self.item_width, self.interactions, self.identity),
        )
        return Contexts(rows, None, contexts.rows, columns)

    def predict(
        self, learner: SharedLearner, contexts: Contexts, candidates: CandidateSet, arms: Selection
    ) -> Marginals:
        pairs = self.pairs(learner, contexts, candidates, candidates.indices[arms])
        return learner.posterior(pairs.columns).at(pairs.raw, ALL)

    def predict_pairs(
        self, learner: SharedLearner, contexts: Contexts, candidates: CandidateSet, arms: Ints
    ) -> tuple[Marginals, Ints]:
        distinct, own = np.unique(arms, return_inverse=True)
        return self.predict(learner, contexts, candidates, distinct), own

    def cost(self, learner: SharedLearner, contexts: Contexts, arms: int) -> int:
        return arms

    def check_room(self, learner: SharedLearner, arms: int) -> None:
        if self.features and self.interactions and self.identity and not self.item_columns:
            learner.check_columns(self.features, arms)
