"""Items that a shared model can score and learn from: its own arms, or a request's candidates."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from bayesarms.core import CandidateSet, Columns, Contexts, Feedback, Undo, display
from bayesarms.core.types import ALL, CELLS, Floats, Ints, Selection
from bayesarms.features import HashedLayout, with_tokens
from bayesarms.inputs import read_contexts
from bayesarms.learners import Stack, check_outcomes, gather, seat_of, updater
from bayesarms.posteriors import BLOCK, MOST_RANK, DiagonalCovariance, Gaussian, LazyRows, Marginals

if TYPE_CHECKING:
    from bayesarms.models._shared import SharedModel

FEW_ROWS = 1_000

MOST_KEPT = 10_000_000
"""A user's featurizer may be slow, so up to this many of its numbers are made once and kept."""


class Listing:
    """A shared model over some items, which are the model's own arms if `items` is None.

    `numbers` has each item's number in the layout, or -1 if it has never been an arm. Nothing is
    kept for such an item: it has no weight of its own and no tallies.
    """

    def __init__(self, model: "SharedModel", items: CandidateSet) -> None:
        self.model, self.layout, self.items = model, model.layout, items
        (self.learner,), self.numbers, self.table = model.learners(), items.numbers, items.table
        if model.has_layout:
            self.layout = self.layout.bound_to(items)

    @cached_property
    def cells(self) -> Floats:
        """What a `HashedLayout` reads of each item."""
        return with_tokens(self.items.tokens, self.table)

    def cost(self, contexts: Contexts, arms: int) -> int:
        """A draw takes a number for each arm and one for each weight that the rows touch."""
        X = contexts.features.matrix
        if self.layout.raw or (self.layout.bits and contexts.rows == 1 and arms <= MOST_RANK):
            return arms
        if X is None or sparse.issparse(X) or self.layout.bits:  # it may grow with the rows
            return max(arms, CELLS // 32)
        return arms + self.layout.width(X.shape[1], None if self.model.full_covariance else arms)

    def learn(self, undo: Undo, feedback: Feedback, importance: Floats | None) -> None:
        arms, weights, offsets = feedback.arms, feedback.weights, feedback.offsets
        y = check_outcomes(self.learner, feedback.outcomes, feedback.rows)
        numbers, tallies = self.numbers[arms], self.model.arm_tallies
        if len(tallies) and (known := numbers >= 0).any():
            undo.keep(tallies, numbers[known])
            views = weights if feedback.exposures is None else weights * feedback.exposures
            np.add.at(tallies, numbers[known], np.column_stack([views, weights * y])[known])
        if self.layout.bits and not self.model.full_covariance:
            self._learn_hashed(undo, feedback, y, importance)
            return
        stack, pairs = self._lazy_pairs(feedback.contexts, arms)
        update = updater(stack, feedback.exposures)
        update(undo, np.zeros_like(arms), pairs, y, weights, importance, offsets=offsets)

    def pairs(self, contexts: Contexts, arms: Ints) -> tuple[Stack, Contexts]:
        """The learner's stack, and its rows: the features of row i of the contexts with arms[i]."""
        learner, layout = self.learner, self.layout
        if layout.raw:
            columns = contexts.features.columns
            given = layout.arm_rows(contexts.features, self.numbers[arms], self.table[arms])
            return gather([learner], columns), Contexts(given, None, contexts.rows, columns)
        if isinstance(layout, HashedLayout):
            stack, matrix = self._stack(contexts), layout.hash(contexts, self.cells[arms]).tocsr()
            return stack, Contexts(matrix, matrix, len(arms), stack.columns)
        if self.model.has_layout:
            X, stack = contexts.features.matrix, self._stack(contexts)
            wide = isinstance(stack.posterior, DiagonalCovariance) and not stack.posterior.passes
            thin = sparse.issparse(X) or wide
            make = layout.pairs if thin else layout.dense_pairs
            matrix = make(X, self.numbers[arms], self.table.take(arms, axis=0))
            return stack, Contexts(matrix, matrix, len(arms), stack.columns)
        result, seen = self._featurize(contexts, arms), seat_of(learner).learned_columns()
        try:
            pairs = read_contexts(result, seen, not learner.accepts_frames)
        except ValueError as error:
            raise ValueError(f"arm_featurizer's result is the learner's X, and {error}") from None
        if pairs.rows != contexts.rows:
            raise ValueError(
                "arm_featurizer(X, tokens) must return one row for each row of X, paired with the "
                f"token at the same position: {contexts.rows} rows, but it gave {pairs.rows}"
            )
        return gather([learner], pairs.columns), pairs

    def _learn_hashed(
        self, undo: Undo, feedback: Feedback, y: Floats, importance: Floats | None
    ) -> None:
        """A diagonal posterior holds all the rows of an update, so a long log goes in blocks."""
        layout, contexts, arms = self.layout, feedback.contexts, feedback.arms
        assert isinstance(layout, HashedLayout)
        stack = self._stack(contexts)
        columns: tuple[Any, ...] = (
            y,
            feedback.weights,
            importance,
            feedback.exposures,
            feedback.offsets,
        )

        def learn(undo: Undo, contexts: Contexts, rows: Selection) -> None:
            part: list[Any] = [each if each is None else each[rows] for each in columns]
            y, weights, importance, exposures, offsets = part
            X = layout.hash(contexts, self.cells[arms[rows]])
            alone = len(y) == 1 and weights[0] and importance is exposures is offsets is None
            matrix = X if alone and isinstance(stack.posterior, DiagonalCovariance) else X.tocsr()
            pairs, update = (
                Contexts(matrix, matrix, len(y), stack.columns),
                updater(stack, exposures),
            )
            update(undo, np.zeros(len(y), np.intp), pairs, y, weights, importance, offsets=offsets)

        if len(arms) <= FEW_ROWS:
            learn(undo, contexts, ALL)
            return
        stack.checkpoint(undo, ALL)
        with display.progress("Learning", len(arms)) as advance:
            for rows in layout.blocks(contexts, self.cells, arms, *columns):
                learn(Undo(), contexts.take(rows), rows)
                advance(len(rows))

    def marginals(self, contexts: Contexts, arms: Selection) -> Marginals:
        if self.layout.raw:
            stack, given = self.pairs(contexts, self.items.indices[arms])
            return stack.posterior.at(given.raw, ALL)
        if self.model.has_layout and isinstance(
            posterior := self._stack(contexts).posterior, Gaussian
        ):
            if isinstance(self.layout, HashedLayout):
                every = self.layout.hash(contexts, self.cells[arms], every=True)
                return posterior.at_pairs(every, 0, contexts.rows)
            X = contexts.features.matrix
            return posterior.jointly(self.layout.design(X, self.numbers[arms], self.table[arms]), 0)
        indices, rows = self.items.indices[arms], contexts.rows
        repeated = contexts.take(np.repeat(np.arange(rows), len(indices)))
        stack, pairs = self.pairs(repeated, np.tile(indices, rows))
        X = pairs.raw if stack.accepts_frames else pairs.matrix
        return stack.posterior.at_pairs(X, 0, rows)

    def _featurize(self, contexts: Contexts, arms: Ints) -> Any:
        """What the user's function makes of each pair."""
        items, function = self.items, self.model.featurizer
        if contexts.transformed:
            return contexts.transformed.raw
        tokens = self.items.token_array[arms].tolist()
        if not self.model.reads_candidates:
            return function(contexts.raw, tokens)
        columns = None
        if items is not None and items.features is not None:
            names = items.names or range(items.features.shape[1])
            columns = dict(zip(names, items.features[arms].T, strict=True))
        return function(contexts.raw, tokens, candidates=columns)

    def _stack(self, contexts: Contexts) -> Stack:
        """The stack for the layout's features, widened if arms have come since it last learned."""
        layout, features = self.layout, contexts.features.matrix.shape[1]
        columns, width = seat_of(self.learner).learned_columns(), layout.width(features)
        seen = columns.width if columns else width
        earlier = (layout.width(features, arms) for arms in range(len(layout.numbers)))
        return gather([self.learner], Columns(width), widen=seen != width and seen in earlier)

    def _lazy_pairs(self, contexts: Contexts, arms: Ints) -> tuple[Stack, Contexts]:
        """`pairs`, but a long log's are made whenever they are read, if the posterior allows it."""

        def pairs_at(rows: Ints) -> tuple[Stack, Contexts]:
            try:
                return self.pairs(contexts.take(rows), arms[rows])
            except ValueError as error:
                error.add_note(f"The log is read in blocks, and this one starts at row {rows[0]}")
                raise

        if len(arms) > FEW_ROWS and not self.layout.raw:
            stack, first = pairs_at(np.arange(FEW_ROWS))
            most = BLOCK if self.model.has_layout else MOST_KEPT
            if stack.posterior.passes and len(arms) * (width := first.matrix.shape[1]) > most:
                X = LazyRows(lambda rows: pairs_at(rows)[1].matrix, np.arange(len(arms)), width)
                return stack, Contexts(X, X, len(arms), first.columns)
        return self.pairs(contexts, arms)
