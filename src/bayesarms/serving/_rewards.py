"""Check a reward when it arrives, so that learning never meets one that it must refuse."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from bayesarms.agents import slate_outcomes
from bayesarms.core import checks
from bayesarms.learners import Stackable, check_outcomes
from bayesarms.serving._rows import to_json
from bayesarms.serving._store import Row
from bayesarms.storage import Reader, Writer

Reason = Literal["unknown", "invalid", "conflict", "late"]


class RewardError(ValueError):
    """A reward was refused, and nothing has changed.

    Attributes:
        reason: `"unknown"` if no decision has that id, `"invalid"` if the arm cannot have that
            outcome, `"conflict"` if another was recorded, or `"late"` if the window has closed.
    """

    def __init__(self, message: str, reason: Reason) -> None:
        super().__init__(message, reason)
        self.reason = reason

    def __str__(self) -> str:
        return str(self.args[0])


def write_reward(members: Mapping[Any, Stackable], slate: Sequence[Any], y: Any) -> str:
    """One outcome for each slot's learner, as text that is the same whenever the outcomes are."""
    try:
        pairs = zip(slate, slate_outcomes(y, slate, members), strict=True)
        return to_json([outcome(members[token], value) for token, value in pairs])
    except ValueError as error:
        raise RewardError(str(error), "invalid") from None


def outcome(member: Stackable, y: Any) -> Any:
    """A checked outcome, ready for JSON."""
    (encoded,) = check_outcomes(member, checks.array(y).reshape(1))
    if classes := member.outcome_classes:
        return Writer().token(classes[encoded.argmax()])
    return float(encoded) + 0.0  # -0.0 becomes 0.0


def read_slots(rows: Sequence[Row], reader: Reader) -> tuple[list[Any], list[Any], list[Any]]:
    """The tokens, probabilities and outcomes of logged decisions: for each, a list a decision."""

    def column(texts: list[str]) -> Any:
        return reader.value(json.loads(f"[{','.join(texts)}]"))

    tokens = column([row.tokens for row in rows])
    texts = [
        row.reward or f"[{','.join([row.default_reward] * len(slate))}]"
        for row, slate in zip(rows, tokens, strict=True)
    ]
    return tokens, column([row.probabilities for row in rows]), column(texts)
