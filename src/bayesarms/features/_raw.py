"""The featurizer that hands contexts and items on as cells, for a learner to encode itself."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bayesarms.core import CandidateSet, Contexts
from bayesarms.core.types import ALL, Floats, Ints, Selection, Transformer
from bayesarms.features._featurizer import Featurizer, SharedLearner, check_all_arms
from bayesarms.inputs import check_kinds, read_cells, read_table, read_transformed
from bayesarms.posteriors import Marginals


class Design(NamedTuple):
    """How a shared model's `ArmFeatures` tells arms apart. By default arms share no model."""

    shared: bool = False
    items: int = 0
    """How many of the last columns describe the arm."""
    interactions: bool = True
    identity: bool = True

    def own(self, features: int) -> int:
        """On how many of the first features an arm has weights of its own."""
        return features if self.interactions and not self.items else 1


@dataclass(frozen=True)
class ArmRows:
    """What a shared model passes for X: contexts, and arms that each have a number and features.

    An update pairs each row with the arm at its position. A pull pairs it with them all.
    """

    cells: Floats
    numbers: Ints
    items: Floats
    design: Design
    names: tuple[object, ...]
    """The names of the contexts' columns and then the items', for error messages."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.cells.shape

    def __getitem__(self, rows: Selection) -> "ArmRows":
        parts = self.cells[rows], self.numbers[rows], self.items[rows]
        return ArmRows(*parts, self.design, self.names)


class RawFeaturizer(Featurizer):
    """For `AutoLearner`. Columns may hold text, dates and gaps."""

    most_held = math.inf

    def read_contexts(self, X: Any, transformer: Transformer | None) -> Contexts:
        if transformer is None:
            return read_table(X, self.columns)
        return read_transformed(X, self.columns, transformer, self.features, numeric=False)

    def pairs(
        self, learner: SharedLearner, contexts: Contexts, candidates: CandidateSet, arms: Ints
    ) -> Contexts:
        columns = contexts.features.columns
        names = columns.names if columns else None
        cells = read_cells(contexts.features.raw, names)
        rows = ArmRows(
            cells,
            candidates.numbers[arms] * self.identity,
            candidates.table[arms],
            Design(True, self.item_width, self.interactions, self.identity),
            (*(names or range(cells.shape[1])), *(self.item_names or ())),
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
        if self.features and self.interactions and not self.item_columns:
            learner.check_columns(self.features, arms)

    def _encode(self, candidates: CandidateSet, name: str) -> Floats:
        return read_item_cells(candidates, name)

    def _encode_arms(self, arms: CandidateSet, name: str) -> Floats:
        rows, kinds = self._encode(arms, name), None
        if self.catalogue:
            kinds = check_kinds(np.array([*self.catalogue.values()]), None, arms.names, "table")
        check_kinds(rows, kinds, arms.names, name)
        return rows

    def _table(self, candidates: CandidateSet, numbers: Ints) -> Any:
        if self.identity:
            check_all_arms(candidates, numbers)
        return super()._table(candidates, numbers)


def read_item_cells(items: CandidateSet, name: str) -> Floats:
    """The cells of some items. Rows that come from a stored catalogue are cells already."""
    values = items.features
    if name != "candidates" and values.dtype == float and np.isfinite(values).all():
        return np.asarray(values)
    return read_cells(values, items.names, name)
