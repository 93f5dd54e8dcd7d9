"""A choice, with what is needed to learn from it later and to evaluate other policies on it."""

from collections.abc import Iterable
from copy import deepcopy
from dataclasses import dataclass, field
from itertools import pairwise, repeat
from typing import Any, Generic

import numpy as np

from bayesarms.core import CandidateSet, Contexts, Request
from bayesarms.core.types import Floats, Ints, Token
from bayesarms.inputs import take_rows
from bayesarms.models import Model

UNLOGGED = "unlogged-"
"""How the id starts of a decision that a `DurableAgent` served in an outage."""


@dataclass(frozen=True, slots=True)
class Decision(Generic[Token]):
    """One row's choice.

    Attributes:
        tokens: The slate, best first; one token without `top_k`.
        probabilities: The probability that each of those arms had of being in its slot.
        context: A copy of the row of X, as a table of one row; None for an `Agent`.
        id: Its name in a `DurableAgent`'s log; otherwise None.
        features: With `candidates`, what described the slate's items when they were chosen: a dict
            by token, or the rows that your own featurizer made. Otherwise None.
        offsets: With `offset`, that of each slot's item. Otherwise None.
        period: When it was made, by the agent's own clock, which only gives an order.

    >>> from bayesarms import Agent, Arm, BetaBernoulli, EpsilonGreedy
    >>> agent = Agent([Arm(t, learner=BetaBernoulli()) for t in "AB"], EpsilonGreedy())
    >>> (decision,) = agent.decide()
    >>> decision.probability
    0.5
    >>> agent.reward(decision, 1)
    """

    tokens: tuple[Token, ...]
    probabilities: tuple[float, ...]
    context: Any = field(default=None, compare=False)
    id: str | None = None
    features: Any = field(default=None, compare=False, repr=False)
    offsets: tuple[float, ...] | None = field(default=None, repr=False)
    period: float | None = field(default=None, compare=False, repr=False)

    @property
    def token(self) -> Token:
        """The arm in the first slot."""
        return self.tokens[0]

    @property
    def probability(self) -> float:
        """The probability with which that arm was drawn."""
        return self.probabilities[0]

    @property
    def logged(self) -> bool:
        """Whether a `DurableAgent` has it in its log. One that was served in an outage is not."""
        return self.id is not None and not self.id.startswith(UNLOGGED)


def decisions(model: Model, request: Request, slates: Ints, table: Floats) -> list[Decision[Any]]:
    """A decision for each slate, without the slots that its row had no arm for."""
    candidates, lengths = request.candidates, (slates >= 0).sum(axis=1).tolist()
    tokens = zip(*candidates.token_array[slates].T.tolist(), strict=True)
    probabilities = zip(*table.T.tolist(), strict=True)
    features: Iterable[Any] = repeat(None)
    offsets: Iterable[Any] = repeat(None)
    if len(slates) and not (candidates.own and candidates.offsets is None):
        rows, arms = np.nonzero(slates >= 0)[0], slates[slates >= 0]
        spans = [np.arange(*ends) for ends in pairwise([0, *np.cumsum(lengths)])]
        if (values := candidates.offsets_of(rows, arms)) is not None:
            offsets = [tuple(values[span].tolist()) for span in spans]
        if not candidates.own:
            features = _features(model, request.contexts.take(rows), candidates, arms, spans)
    each = zip(
        tokens, probabilities, lengths, _rows(request.contexts), features, offsets, strict=False
    )
    return [
        Decision(slate[:length], own[:length], context, None, described, added, model.timeline.now)
        for slate, own, length, context, described, added in each
    ]


def _features(
    model: Model, contexts: Contexts, candidates: CandidateSet, arms: Ints, spans: list[Ints]
) -> list[Any]:
    """What describes each slate's items now, since their features may change before the reward."""
    if (pairs := model.pair_features(contexts, candidates, arms)) is not None:
        return [deepcopy(take_rows(pairs, span)) for span in spans]
    shown = candidates.take(arms)
    if shown.features is not None and shown.features.dtype == object:
        shown = shown.replace(features=np.frompyfunc(_own_cell, 1, 1)(shown.features))
    records = list(zip(shown.tokens, shown.records(), strict=True))
    return [dict(records[span[0] : span[-1] + 1]) for span in spans]


def _own_cell(cell: Any) -> Any:
    """Tags and embeddings are copied, since the caller may change them in place."""
    return cell.copy() if isinstance(cell, list | set | np.ndarray) else cell


def _rows(contexts: Contexts) -> Iterable[Any]:
    """Copies, since the caller may reuse X long before the reward comes."""
    if contexts.constant:
        return repeat(None)
    raw = contexts.raw
    if isinstance(raw, np.ndarray):  # NumPy 2.0 crashes on a deep copy of variable-width text
        return (raw.copy() if raw.dtype.kind == "T" else deepcopy(raw))[:, None]
    if isinstance(raw, list | tuple):
        return ([row] for row in deepcopy(raw))
    return (take_rows(raw, row) for row in np.arange(contexts.rows)[:, None])
