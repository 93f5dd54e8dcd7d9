"""The interface between a shared model and whatever makes its learner's features."""

import math
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator
from copy import copy
from itertools import repeat
from typing import Any, Protocol, Self

import numpy as np

from bayesarms.core import CandidateSet, Columns, Contexts, Feedback, UnknownArmError
from bayesarms.core.types import ALL, CELLS, Floats, Ints, Selection, Transformer
from bayesarms.inputs import (
    as_matrix,
    in_column_order,
    read_contexts,
    read_features,
    read_transformed,
)
from bayesarms.posteriors import BLOCK, LazyRows, Marginals, Posterior

FEW_ROWS = 1_000
"""A log of more rows than this may be featurized a block at a time."""


class SharedLearner(Protocol):
    """What a featurizer needs of the learner that reads its features."""

    accepts_frames: bool
    diagonal: bool

    def learned_columns(self) -> Columns | None:
        """The features that its evidence is about, if it has any."""

    def check_columns(self, columns: Columns, arms: int) -> None:
        """Refuse features that its prior does not fit, or that it has no room for."""

    def posterior(self, columns: Columns | None, widen: bool = False) -> Posterior:
        """Its posterior. With `widen`, evidence about fewer features is about the first ones."""


class Featurizer(ABC):
    """Turns each pair of a context and a candidate into a row for the learner.

    It numbers the arms, and keeps their features in a `catalogue`. An arm keeps its number for
    good, so a weight never changes its meaning. `arms` arguments are indices of candidates.
    """

    columns: Columns | None = None
    """The columns of the contexts, once there have been some."""

    features: Columns | None = None
    """The same, after any transformer."""

    item_columns: Columns | None = None
    """The columns that describe an item, once a table or some candidates have given them."""

    most_held: float = BLOCK
    """A log whose features would take more numbers than this is featurized as it is read."""

    def __init__(self, interactions: bool, identity: bool) -> None:
        self.interactions, self.identity = interactions, identity
        self.catalogue: dict[Any, Floats] = {}
        self.numbers: dict[Any, int] = {}

    @property
    def settings(self) -> dict[str, Any]:
        """The options that give the weights their meaning."""
        return {"interactions": self.interactions, "identity": self.identity}

    @property
    def item_width(self) -> int:
        return self.item_columns.width if self.item_columns else 0

    @property
    def item_names(self) -> tuple[Hashable, ...] | None:
        return self.item_columns.names if self.item_columns else None

    @property
    def awaits_columns(self) -> bool:
        """Whether the first candidates will say which columns describe an item."""
        return not (self.item_columns or self.identity)

    @property
    def needs_features(self) -> bool:
        """Whether candidates must come with features, rather than as tokens alone."""
        return not self.catalogue and (self.item_columns is not None or self.awaits_columns)

    def read_contexts(self, X: Any, transformer: Transformer | None) -> Contexts:
        if transformer is None:
            return read_contexts(X, self.columns)
        return read_transformed(X, self.columns, transformer, self.features)

    @abstractmethod
    def pairs(
        self, learner: SharedLearner, contexts: Contexts, candidates: CandidateSet, arms: Ints
    ) -> Contexts:
        """The learner's rows: row i of the contexts with the candidate arms[i]."""

    def predict(
        self, learner: SharedLearner, contexts: Contexts, candidates: CandidateSet, arms: Selection
    ) -> Marginals:
        """The posterior of the mean outcome of every one of these arms at every context."""
        indices, rows = candidates.indices[arms], contexts.rows
        repeated = contexts.take(np.repeat(np.arange(rows), len(indices)))
        pairs = self.pairs(learner, repeated, candidates, np.tile(indices, rows))
        X = pairs.raw if learner.accepts_frames else pairs.matrix
        return learner.posterior(pairs.columns).at_pairs(X, 0, rows)

    def predict_pairs(
        self, learner: SharedLearner, contexts: Contexts, candidates: CandidateSet, arms: Ints
    ) -> tuple[Marginals, Ints]:
        """Posteriors at these contexts, and the position among them of each row's own arm."""
        pairs = self.pairs(learner, contexts, candidates, arms)
        X = pairs.raw if learner.accepts_frames else pairs.matrix
        return learner.posterior(pairs.columns).at(X, ALL), np.zeros_like(arms)

    def batches(
        self, learner: SharedLearner, feedback: Feedback
    ) -> Iterator[tuple[Selection, Contexts]]:
        """The outcomes to learn together, and the learner's rows for them: by default, all."""
        contexts, candidates, arms = feedback.contexts, feedback.candidates, feedback.arms

        def pairs_at(rows: Ints) -> Contexts:
            try:
                return self.pairs(learner, contexts.take(rows), candidates, arms[rows])
            except ValueError as error:
                error.add_note(f"The log is read in blocks, and this one starts at row {rows[0]}")
                raise

        if len(arms) > FEW_ROWS and self.most_held < math.inf:
            first = pairs_at(np.arange(FEW_ROWS))
            lazy = learner.posterior(first.columns).passes
            if lazy and len(arms) * (width := first.matrix.shape[1]) > self.most_held:
                X = LazyRows(lambda rows: pairs_at(rows).matrix, np.arange(len(arms)), width)
                yield ALL, Contexts(X, X, len(arms), first.columns)
                return
        yield ALL, self.pairs(learner, contexts, candidates, arms)

    def cost(self, learner: SharedLearner, contexts: Contexts, arms: int) -> int:
        """How many numbers one draw takes, for one row and so many arms."""
        return max(arms, CELLS // 32)  # a guess, since the weights touched may grow with the rows

    def check_room(self, learner: SharedLearner, arms: int) -> None:  # noqa: B027
        """Refuse so many arms, if the learner would have no room for their weights."""

    def check_merge(self, learner: SharedLearner, other: Self, theirs: SharedLearner) -> None:  # noqa: B027
        """Refuse to add the other learner's evidence to this one's, if the sum would be wrong."""

    def pairs_to_keep(
        self, learner: SharedLearner, contexts: Contexts, candidates: CandidateSet, arms: Ints
    ) -> Any:
        """The learner's rows for these choices, or None if they can be made again at any time."""
        return None

    def locate(self, candidates: CandidateSet) -> dict[str, Any]:
        """The attributes that a `CandidateSet` gets from the model: `numbers`, `table`, ..."""
        numbers = np.fromiter(map(self.numbers.get, candidates.tokens, repeat(-1)), np.intp)
        if candidates.features is not None and self.item_columns:
            candidates = in_column_order(candidates, self.item_columns)
        table = self.bound_to(candidates)._table(candidates, numbers)
        columns = {"features": candidates.features, "names": candidates.names}
        return {"numbers": numbers, "table": table, **columns}

    def bind(self, contexts: Contexts, candidates: CandidateSet) -> None:
        """Require later contexts and candidates to have the columns of these."""
        self.columns, self.features = contexts.columns, contexts.features.columns
        self.item_columns = self.bound_to(candidates).item_columns

    def bound_to(self, candidates: CandidateSet) -> Self:
        """This featurizer as `bind` will leave it, once the call has succeeded."""
        if candidates.features is None or not self.awaits_columns:
            return self
        trial = copy(self)
        trial.item_columns = Columns(candidates.features.shape[1], candidates.names)
        return trial

    def set_catalogue(self, table: CandidateSet) -> None:
        """Take the features of the arms, and of any that may be added later."""
        self.item_columns = Columns(table.features.shape[1], table.names)
        self.catalogue = dict(zip(table.tokens, self._encode_arms(table, "table"), strict=True))

    def add(self, token: Any, features: Any = None) -> None:
        """Number an arm, and record its features if it comes with any."""
        if features is not None:
            if not (self.item_columns or self.awaits_columns):
                raise ValueError(
                    "features needs an arm_featurizer that is ArmFeatures with a table"
                )
            row = read_features(token, features, self.item_columns)
            (self.catalogue[token],) = self._encode_arms(row, "features")
            self.item_columns = self.bound_to(row).item_columns
        elif self.awaits_columns:
            raise ValueError(f"Nothing describes arm {token!r}: use add_arm(arm, features=...)")
        elif self.item_columns and token not in self.catalogue:
            raise ValueError(
                f"table has no row for arm {token!r}. Add one, or use add_arm(arm, features=...)"
            )
        self.numbers.setdefault(token, len(self.numbers))

    def differences(self, other: "Featurizer") -> Iterator[str]:
        """Why this featurizer's weights would mean something else under the other."""
        if type(self) is not type(other):
            yield "its arm_featurizer is of another kind"
            return
        mine, theirs = self.settings, other.settings
        if not (other.awaits_columns or (self.awaits_columns and not other.catalogue)):
            mine["columns"], theirs["columns"] = self.item_columns, other.item_columns
        for name in mine:
            if mine[name] != theirs[name]:
                yield f"its arm features have {name}={mine[name]!r}, not {theirs[name]!r}"

    def redescribed(self, other: "Featurizer") -> list[Any]:
        """The tokens that both catalogues have, with different features."""
        both = (token for token in other.catalogue if token in self.catalogue)
        rows = ((t, self.catalogue[t], other.catalogue[t]) for t in both)
        return [
            t for t, a, b in rows if not np.array_equal(a[: self.item_width], b[: other.item_width])
        ]

    def _encode(self, candidates: CandidateSet, name: str) -> Any:
        """The candidates' features as this featurizer reads them. Errors call them `name`."""
        return np.asarray(as_matrix(candidates.features, name, Columns(0, candidates.names)))

    def _encode_arms(self, arms: CandidateSet, name: str) -> Any:
        """`_encode`, for rows that are to join the catalogue."""
        return self._encode(arms, name)

    def _join(self, rows: list[Floats]) -> Any:
        """Rows of the catalogue, in the form that `_encode` gives."""
        return np.array(rows).reshape(len(rows), self.item_width)

    def _table(self, candidates: CandidateSet, numbers: Ints) -> Any:
        """The features that candidates came with, or else those in the catalogue."""
        tokens = candidates.tokens
        if self.identity and not self.item_columns:
            check_all_arms(candidates, numbers)
            if candidates.features is not None:
                raise ValueError(
                    "candidates has columns, which ArmFeatures with arms and no table would "
                    "ignore. Pass only tokens, give it a table, or make the agent with no arms"
                )
            return self._join([np.empty(0)] * len(tokens))
        if candidates.features is not None:
            return self._encode(candidates, "candidates")
        if missing := [token for token in tokens if token not in self.catalogue]:
            raise UnknownArmError(
                f"The candidates {missing!r:.80} have no features: they are in no table. Pass "
                "candidates as a frame, or as a dict from each token to its features"
            )
        return self._join([self.catalogue[token] for token in tokens])

    def __getstate__(self) -> dict[str, Any]:
        """A copy gets its own catalogue and numbers."""
        return {**vars(self), "catalogue": dict(self.catalogue), "numbers": dict(self.numbers)}


def check_all_arms(candidates: CandidateSet, numbers: Ints) -> None:
    """Refuse a candidate that is no arm, for a model that needs every item's own weights."""
    if (numbers < 0).any():
        raise UnknownArmError(
            f"Candidate {candidates.tokens[numbers.argmin()]!r} is not an arm, and this model has "
            "weights for each arm. Add it as one, or tell items apart by their features alone: "
            "make the agent with no arms, or with ArmFeatures(table, identity=False)"
        )
