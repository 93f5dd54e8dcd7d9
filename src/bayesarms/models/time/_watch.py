"""What is common to watching a model with and without contexts: blocks, and what they show."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Literal, Protocol

import numpy as np

from bayesarms.core import CandidateSet, Feedback, Undo
from bayesarms.core.types import Floats, Ints
from bayesarms.learners import Stack
from bayesarms.models.time._blocks import Blocks
from bayesarms.posteriors.changes import Explanations

REFUTED = 30.0
"""The Bayes factor at which a steady model is given up. Steady traffic reaches it under 1 in 30."""

SURE = 0.95
"""The probability at which a jump is reported."""

WATCHED = 32
"""Moves are looked for among this many of the busiest rows."""

LATE = 0.02
"""Old blocks are weighed again once this share of all the outcomes has reached them late."""

MOST_BLOCKS, MOST_PERIODS = 192, 400
"""How many blocks are kept, and how many if the user gives periods."""

MOST_CELLS = 2**18
"""With very many arms, fewer blocks are kept, so that arms times blocks stays near this."""

FEW_BLOCKS = 4
"""So few are always weighed from the start."""

MOST_CHANGES = 100

Kind = Literal["arms", "shared", "variance"]
_SENTENCES = {
    "arms": "The arms changed after about {:,.0f} outcomes, so earlier ones count for less.",
    "shared": "The arms move together over time, so they are compared within periods.",
    "variance": "Outcomes vary more than the learner's model allows, so each counts for less.",
}


@dataclass(frozen=True)
class Change:
    """Something that an agent has found in its outcomes. It prints as a sentence.

    Attributes:
        kind: `"arms"` if the arms' means jumped, `"shared"` if they move together, or `"variance"`
            if outcomes vary more than the learner's model allows.
        began: About how many outcomes came before it began. It is 0 if that is not known.
        found: How many outcomes the agent had learned when it found it.

    >>> print(Change("arms", began=41_000, found=44_000))
    The arms changed after about 41,000 outcomes, so earlier ones count for less.
    """

    kind: Kind
    began: float
    found: float

    def __str__(self) -> str:
        return _SENTENCES[self.kind].format(self.began)


class Watched(Protocol):
    """What a watch needs of a model."""

    @property
    def changes_outcomes(self) -> bool: ...

    def stacks(self) -> list[tuple[Stack, list[Any]]]:
        """Each stack of its learners, with the tokens of the rows."""

    def predictions(self, feedback: Feedback) -> Floats: ...

    def expected(self, feedback: Feedback) -> tuple[Stack, float | None]: ...

    def teach(self, undo: Undo, feedback: Feedback) -> Floats: ...

    def scale(self, undo: Undo, factor: float) -> None: ...


class Watch(ABC):
    """Sums by block of time, and the weights of the explanations of them.

    Apart from `pending`, its attributes are replaced and never changed, so a shallow copy keeps
    its state. They are all plain data, and are saved by name.
    """

    blocks: Blocks

    outcomes = unreviewed = late = 0.0
    """The weight of all the outcomes, those since the last review, and those that came late."""

    dispersion = 1.0
    """How many outcomes count as one, because they vary more than the learner's model allows."""

    named_periods = False
    """Whether the user has given periods. The arms are then always compared within them."""

    has_timestamps = False
    """Whether any periods are not from the agent's own clock, and so may need to be pooled."""

    drifts = False
    """Whether the arms are compared only within blocks."""

    level = mean_level = 0.0
    """What is added to predictions as outcomes are learned, and as choices are made."""

    size = 32.0
    """The weight of the outcomes that makes a block, and makes a review due."""

    waiting = False
    """Whether reviews are put off, because the latest outcomes are only the hits or the misses."""

    fade = 1.0
    """Decay that has yet to be applied to the blocks."""

    def __init__(self) -> None:
        self.pending: list[tuple[Any, ...]] = []  # single outcomes that are not yet in the blocks
        self.rows: dict[Any, int] = {}
        self.changes: tuple[Change, ...] = ()
        self._forget_blocks()

    @abstractmethod
    def learn(self, undo: Undo, model: Watched, feedback: Feedback, now: float) -> None:
        """Teach the model, and review its evidence if that is due. `now` stands for no period."""

    @abstractmethod
    def review(self, undo: Undo, model: Watched) -> None:
        """Weigh the blocks, and change how much the model's evidence counts if they call for it."""

    def review_if_due(self, undo: Undo, model: Watched) -> None:
        if self.unreviewed >= self.size and not self.waiting:
            self.review(undo, model)

    @abstractmethod
    def lose_order_since(self, period: float) -> None:
        """Stop judging by the order of the outcomes since then, as hits came ahead of misses."""

    @abstractmethod
    def _add_pending(self, columns: list[Any]) -> None:
        """Add the pending outcomes, which are given column by column, to the blocks."""

    def checkpoint(self, undo: Undo) -> None:
        undo.call(setattr, self, "__dict__", vars(self).copy())

    def flush(self) -> None:
        if pending := self.pending:
            self.pending = []
            self._add_pending([*zip(*pending, strict=True)])
        if self.fade != 1:
            self.blocks = self.blocks._replace(sums=self.blocks.sums * self.fade)
            self._decay_totals(self.fade)
            self.fade = 1.0

    def decay(self, factor: float) -> None:
        self.fade *= factor
        if self.fade < 1e-6:
            self.flush()

    def _decay_totals(self, factor: float) -> None:  # noqa: B027
        """Apply decay to any other weights that a subclass keeps."""

    def _forget_blocks(self) -> None:
        self.blocks = Blocks(np.zeros((0, 0, 4)))
        self.watched: Ints = np.zeros(0, np.intp)
        self.explanations: tuple[Explanations, ...] = ()
        """Those before the latest block that was weighed, and those after it."""
        self.weighed_to = -np.inf  # the start of that block
        self.reported_to = -np.inf  # what that was when a jump was last reported
        self.weighed = 0.0  # and its traffic then

    def _row_of(self, tokens: list[Any]) -> Ints:
        if new := [token for token in dict.fromkeys(tokens) if token not in self.rows]:
            first = max(self.rows.values(), default=-1) + 1
            self.rows = self.rows | {token: first + i for i, token in enumerate(new)}
        return np.fromiter(map(self.rows.__getitem__, tokens), np.intp, len(tokens))

    def _tokens_of(self, candidates: CandidateSet, arms: Ints) -> tuple[list[Any], Ints]:
        """The distinct tokens of these arms, and the index of each arm's."""
        distinct, index = np.unique(arms, return_inverse=True)
        return candidates.token_array[distinct].tolist(), index

    def _add(self, rows: Ints, times: Floats, values: Floats) -> None:
        self.late += float(np.abs(values[times < self.weighed_to, 0]).sum())
        blocks = self.blocks.plus(rows, times, values, self.size * self.has_timestamps)
        most = MOST_PERIODS if self.named_periods else MOST_BLOCKS
        self.blocks = blocks.within(max(min(most, MOST_CELLS // len(blocks.sums)), 8))

    def _start_review(self, undo: Undo) -> None:
        self.checkpoint(undo)
        self.flush()
        self.unreviewed, total = 0.0, self.blocks.traffic.sum()
        self.size = max(min(total / 16, 512.0), 32.0, 2.0 * len(self.blocks.sums))

    def _weigh(self, z: Floats, precision: Floats, count: int) -> Explanations:
        """The explanations after the first `count` blocks, whose means and precisions these are."""
        starts, traffic = self.blocks.starts, self.blocks.traffic
        recent = self.blocks.sums[:, -8:, 0].sum(axis=1)
        busiest = np.sort(np.argsort(-recent, kind="stable")[:WATCHED])
        # Changing the rows means starting again, so with many it waits until they matter.
        missed = recent[busiest].sum() > 4 * recent[self.watched].sum()
        missed = missed or len(busiest) != len(self.watched)
        first = int(starts.searchsorted(self.weighed_to, "right")) - 1
        if missed or not FEW_BLOCKS <= first < count or self.late > LATE * traffic.sum():
            self.watched, self.late, first = busiest, 0.0, 0
            before = after = Explanations.before_data(len(busiest))
        elif traffic[first] == self.weighed:
            (before, after), first = self.explanations, first + 1
        else:
            before = after = self.explanations[0]
        z, precision = z[self.watched], precision[self.watched]
        growth = traffic / np.maximum(traffic.cumsum(), 1e-300)
        for block in range(first, count):
            step = z[:, block], precision[:, block], starts[block], growth[block]
            before, after = after, after.after(*step, self.named_periods)
        self.explanations = before, after
        self.weighed_to, self.weighed = float(starts[count - 1]), float(traffic[count - 1])
        return after

    def _report_jump(self, found: Explanations) -> bool:
        """Report a jump, if there has surely been one since the last. Returns whether there has."""
        traffic, probability = self.blocks.traffic, found.probability.sum(axis=0)
        since = np.append(traffic[::-1].cumsum()[::-1], 0)
        began = self.outcomes - since[self.blocks.starts.searchsorted(found.jumped_at)]
        reported = max((each.found for each in self.changes if each.kind == "arms"), default=0)
        is_new = began > reported + 2 * self.size * bool(reported)
        probability *= is_new & (found.jumped_at > max(self.blocks.starts[0], self.reported_to))
        if probability.sum() < SURE or found.against_steady < REFUTED:
            return False
        self._report("arms", float(began[probability.argmax()]))
        self.reported_to = self.weighed_to
        return True

    def _report(self, kind: Kind, began: float = 0.0) -> None:
        if kind == "arms" or all(each.kind != kind for each in self.changes):
            self.changes = (*self.changes[1 - MOST_CHANGES :], Change(kind, began, self.outcomes))

    def _find_dispersion(
        self, squares: float, allowed: float, freedom: float, events: float
    ) -> None:
        """Compare a sum of squared errors with what the learner's model allows."""
        ratio = squares / allowed if allowed > 0 else 0.0
        margin = 0.2 + 5 * np.sqrt(2 / max(freedom, 1e-9) + 1 / max(events, 1e-9))
        self.dispersion = ratio if ratio > (1.1 if self.dispersion > 1 else 1 + margin) else 1.0
        if self.dispersion > 1:
            self._report("variance")


def scaled(feedback: Feedback, factor: float) -> Feedback:
    """Feedback whose evidence counts for less, though it is as many outcomes."""
    importance = np.ones(len(feedback.arms)) if feedback.importance is None else feedback.importance
    return replace(feedback, importance=importance * factor)
