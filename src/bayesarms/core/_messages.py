"""What goes into an agent and what comes back: a request, its choices, and feedback on them."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesarms.core._candidates import CandidateSet
from bayesarms.core._contexts import Contexts
from bayesarms.core.types import ALL, Bools, Floats, Ints


class ChosenWithOffsets(list[Any]):
    """A log's column of arms, if they were chosen with offsets that the log does not hold."""


class LoggedSlots(np.ndarray[Any, Any]):
    """A log's column of slots, which also says which of them were reported `seen`."""

    seen: Any = None

    def __getitem__(self, rows: Any) -> Any:
        if isinstance(part := super().__getitem__(rows), LoggedSlots) and self.seen is not None:
            part.seen = self.seen[rows]
        return part


class Request(NamedTuple):
    """A checked request: one choice, or one slate, for each row of the contexts."""

    contexts: Contexts
    candidates: CandidateSet
    available: NDArray[Any] | slice = ALL
    """The candidates that may be chosen: sorted indices, or a mask of shape (rows, candidates)."""
    top_k: int | None = None

    def take(self, rows: Ints) -> "Request":
        available = self.available
        if not isinstance(available, slice) and available.ndim == 2:
            available = available[rows]
        return Request(
            self.contexts.take(rows), self.candidates.at_rows(rows), available, self.top_k
        )


@dataclass(slots=True)
class Pull:
    """The choices that `update` credits when it is not told the arm."""

    candidates: CandidateSet
    slates: Ints
    """Indices of candidates, of shape (rows, slots), with -1 where a row ran out of them."""
    ranked: bool = False
    """Whether slates were asked for, rather than one arm a row."""
    probabilities: Floats | None = None
    """Those of the choices. They are kept only if the policy weights outcomes by them."""
    selected: bool = False
    """Whether the user named the arm, with `select_for_update`."""
    updated: bool = False
    """Whether there has been an update since."""
    ambiguous: bool = False
    """Whether it and the pull before it are batches of one shape, with no update since either."""

    def tokens(self) -> list[Any]:
        """A token for each row, or a list of them if the rows are ranked."""
        tokens, slates = self.candidates.tokens, self.slates
        if self.ranked:
            return [[tokens[arm] for arm in slate if arm >= 0] for slate in slates.tolist()]
        if len(slates) == 1:
            return [tokens[slates.item()]]
        chosen: list[Any] = self.candidates.token_array[slates[:, 0]].tolist()
        return chosen


@dataclass(slots=True)
class Feedback:
    """Outcomes to learn. Every array has an entry for each outcome, or is None if unknown."""

    candidates: CandidateSet
    arms: Ints
    """The index among the candidates of the arm that earned each outcome."""
    contexts: Contexts
    outcomes: NDArray[Any]
    weights: Floats
    rows: Ints
    """The rows of the user's input that they came from."""
    probabilities: Floats | None = None
    """The probabilities with which the arms were chosen."""
    slots: Ints | None = None
    """Where in their slates the arms stood."""
    offsets: Floats | None = None
    """What was added to the arms' predictions."""
    periods: Floats | None = None
    """When the arms were shown, as `periods.number` gives it."""
    seen: Bools | None = None
    """Whether the slots are known to have been seen."""
    exposures: Floats | None = None
    """The chances that the slots were seen, from the agent's `positions`."""
    arrived: float | None = None
    """For late rewards, when they came. `periods` are then the decisions' times in seconds."""
    importance: Floats | None = None
    """Importance weights. They scale the evidence, but not the count of outcomes."""
    costs: Floats | None = None
    """What was reported as their costs, with NaN for any that was not."""
    named_periods: bool = False
    """Whether the user gave those periods, and so expects their levels to differ."""
    period_order: Sequence[float] = ()
    """The distinct periods in time order, which the numbers of names do not show."""
    foreign: bool = False
    """Whether another system chose the arms, with those probabilities."""
    watched: bool = True
    """Whether to look for change. A policy that weights its outcomes expects change by itself."""
    complete: bool = False
    """Whether silence is known to be among the outcomes, so that no misses are still to come."""

    def for_stack(self, rows: Ints, contexts: Contexts, outcomes: Floats) -> "Feedback":
        """As a learner gets it: with its stack rows for arms, its own X and checked outcomes."""
        if rows is self.arms and contexts is self.contexts and outcomes is self.outcomes:
            return self
        return Feedback(self.candidates, rows, contexts, outcomes, *_REST_OF_FEEDBACK(self))

    def take(self, outcomes: Ints) -> "Feedback":
        """Just these outcomes, which may repeat."""
        parts = (getattr(self, field.name) for field in fields(self))
        taken: list[Any] = [p[outcomes] if isinstance(p, np.ndarray) else p for p in parts]
        result = Feedback(*taken)
        result.contexts = self.contexts.take(outcomes)
        return result


_REST_OF_FEEDBACK = attrgetter(*(field.name for field in fields(Feedback)[4:]))
