"""A logged decision as learning reads it, and values as JSON text with the file format's tags."""

import json
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from bayesarms.serving.db._connection import Row
from bayesarms.storage import Reader, Writer

to_json = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode


class Logged(NamedTuple):
    """The columns that learning needs. A change stores them in this order, so add at the end."""

    id: str
    decided_at: float
    tokens: str
    probabilities: str
    context: str | None
    reward: str | None
    default_reward: str | None
    seen: int | None
    reached: int | None
    candidates: str | None = None
    offsets: str | None = None
    stratum: int | None = None
    cost: str | None = None


LOGGED = ", ".join(Logged._fields)


class NameReader(Reader):
    """Reads a token that needs code which is not at hand, such as an enum's member, as its name."""

    def value(self, data: Any) -> Any:
        if type(data) is dict and "lent" in data:
            return self.named_tokens.get(data["lent"], data["lent"])
        return super().value(data)


def plain_tokens(tokens: Iterable[Any]) -> list[Any]:
    """Tokens as JSON data."""
    return list(map(Writer().token, tokens))


def as_learned(row: Row) -> Logged:
    """A decision with the outcome that was learned, if it has changed since, or else as it is."""
    logged = Logged(*row[: len(Logged._fields)])
    if row.learned_as is None:
        return logged
    reward, seen, reached = (part or None for part in row.learned_as.split("\n"))
    return logged._replace(reward=reward, seen=seen and int(seen), reached=reached and int(reached))


def read_seen_slots(rows: Sequence[Row], reader: Reader | None) -> tuple[list[Any], ...]:
    """The tokens, probabilities and outcomes of the slots that were seen, by decision.

    An outcome is None if none came and there is no default. With no reader, values stay JSON data.
    """

    def column(texts: list[str]) -> Any:
        joined = f"[{','.join(texts)}]"  # most have no tagged value, and need no second pass
        return reader.value(json.loads(joined)) if reader and "{" in joined else json.loads(joined)

    tokens = column([row.tokens for row in rows])
    probabilities = column([row.probabilities for row in rows])
    outcomes = column([row.reward or "null" for row in rows])
    defaults = column([row.default_reward or "null" for row in rows])
    for at, (row, default) in enumerate(zip(rows, defaults, strict=True)):
        if row.reward is None:
            outcomes[at] = [default] * len(tokens[at])
        elif row.reached is not None:  # slots with no event have the default
            outcomes[at] = [default if y is None else y for y in outcomes[at]]
        if row.seen is not None:  # a slot with an outcome was seen, as were those before it
            blank = default or 0, None
            reported = [slot + 1 for slot, y in enumerate(outcomes[at]) if y not in blank]
            for slates in (tokens, probabilities, outcomes):
                del slates[at][max(row.seen, row.reached or 0, *reported) :]
    return tokens, probabilities, outcomes
