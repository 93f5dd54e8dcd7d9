"""What goes into an agent and what comes back: a request for choices, and feedback on them."""

from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesarms.core._contexts import Contexts
from bayesarms.core.types import ALL, Bools, Floats, Ints


class Request(NamedTuple):
    """A checked request: one choice, or one slate, for each row of the contexts."""

    contexts: Contexts
    candidates: NDArray[Any] | slice = ALL
    """The sorted indices of the arms to choose from, or a mask of shape (rows, arms)."""
    top_k: int | None = None
    offer: Any = None
    """The request's own candidates and offsets, which then stand in for the agent's arms."""

    def take(self, rows: Ints) -> "Request":
        candidates = self.candidates
        if not isinstance(candidates, slice) and candidates.ndim == 2:
            candidates = candidates[rows]
        return Request(
            self.contexts.take(rows), candidates, self.top_k, self.offer and self.offer.take(rows)
        )


@dataclass(slots=True)
class Feedback:
    """Outcomes to learn. Every field has an entry for each outcome, or is None if unknown."""

    arms: Ints
    """Indices in the agent's roster or, if there is an offer, in its tokens."""
    contexts: Contexts
    outcomes: NDArray[Any]
    """As the user gave them. Each is checked against its own arm's learner."""
    weights: Floats
    rows: Ints
    """The rows of the user's input that they came from, for errors to name."""
    probabilities: Floats | None = None
    """Those with which the arms were chosen."""
    slots: Ints | None = None
    """Where in their slates the arms stood."""
    periods: Floats | None = None
    """When the arms were shown, as `periods.number` gives it."""
    offer: Any = None
    """The candidates that the arms were among, which say what their features were."""
    offsets: Floats | None = None
    """What was added to the arms' predictions, if the offer does not say."""
    seen: Bools | None = None
    """Whether the slots are known to have been seen."""
    exposures: Floats | None = None
    """The chances that they were, which the agent's `positions` gives before the model learns."""

    def take(self, outcomes: Ints) -> "Feedback":
        """Just these outcomes, which may repeat."""
        parts = (getattr(self, field.name) for field in fields(self))
        taken: list[Any] = [
            part[outcomes] if isinstance(part, np.ndarray) else part and part.take(outcomes)
            for part in parts
        ]
        return Feedback(*taken)
