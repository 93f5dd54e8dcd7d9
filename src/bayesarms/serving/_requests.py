"""From a request to logged decisions, or to those that its key or its unit already has."""

import hashlib
import json
import re
from collections.abc import Sequence
from functools import lru_cache
from numbers import Integral
from typing import Any, NamedTuple
from uuid import UUID

from bayesarms.agents import Decision
from bayesarms.serving._connection import Row
from bayesarms.serving._replica import Replica
from bayesarms.serving._text import plain_tokens, to_json
from bayesarms.serving._worker import Worker

Name = str | int | UUID
"""A key, a unit or an event. One that is not text stands for its text."""

_TEXT = re.compile(r"[^\x00\ud800-\udfff]{1,255}")


class Call(NamedTuple):
    """The arguments of `decide`. `X` is the contexts or, for an `Agent`, a number of rows."""

    X: Any
    top_k: int | None
    available: Any
    key: str | None
    unit: str | None


class Requests:
    """`retract` is whether a call that fails is served all the same, and so must not be logged."""

    def __init__(self, worker: Worker, window: float | None, retract: bool) -> None:
        self._worker, self._log = worker, worker.decisions
        self._window, self._retract = window, retract
        self._slate_text = lru_cache(1024)(lambda tokens: to_json(plain_tokens(tokens)))

    def decide(self, call: Call) -> list[Decision[Any]]:
        worker, replaces = self._worker, None
        replica = worker.current()
        if call.unit and (earlier := self._decisions(self._log.by_unit(call.unit))):
            if replica.retires(earlier[0].tokens):  # unless it has just been brought back
                replica = worker.refreshed(replica) or replica
            if not replica.retires(earlier[0].tokens):
                return earlier
            replaces = earlier[0].id
        try:
            chosen, checksums, contexts, layout = self._choose(replica, call)
        except ValueError:  # the arms or columns may have changed, since the first call or just now
            if call.key and (first := self._log.by_key(call.key)):
                return self._decisions(first)
            if not (newer := worker.refreshed(replica)):
                raise
            chosen, checksums, contexts, layout = self._choose(newer, call)
        if not chosen:
            return []
        now = worker.now()
        if layout:
            worker.codec.keep(*layout, now)
        rows: list[dict[str, Any]] = [
            {
                "bandit": self._log.name,
                "id": self._log.new_id(now),
                "key": call.key,
                "part": part,
                "decided_at": now,
                "closes_at": None if self._window is None else now + self._window,
                "tokens": self._slate_text(decision.tokens),
                "probabilities": f"[{','.join(map(repr, decision.probabilities))}]",
                "default_reward": worker.template.default,
                "context": context,
                "available": checksums[part],
            }
            for part, (decision, context) in enumerate(zip(chosen, contexts, strict=True))
        ]
        if quicker := self._log.append(rows, call.unit, replaces, self._retract):
            return self._decisions(quicker)
        return [
            Decision(d.tokens, d.probabilities, d.context, row["id"])
            for d, row in zip(chosen, rows, strict=True)
        ]

    def _choose(
        self, replica: Replica, call: Call
    ) -> tuple[list[Decision[Any]], list[int | None], Sequence[str | None], tuple[str, str] | None]:
        """Decisions, the checksums and contexts to log with them, and those contexts' layout."""
        request = call.X, call.top_k, call.available
        if not self._worker.template.contextual:
            chosen, checksums = replica.decide(*request)
            return chosen, checksums, [None] * len(chosen), None
        texts, layout = self._worker.codec.write(call.X, replica.model.columns)
        chosen, checksums = replica.decide(*request) if texts else ([], [])
        if self._worker.bind(replica):
            texts, layout = self._worker.codec.write(call.X, replica.model.columns)
            chosen, checksums = replica.decide(*request) if texts else ([], [])
        return chosen, checksums, texts, layout

    def _decisions(self, rows: Sequence[Row]) -> list[Decision[Any]]:
        return [
            Decision(
                tuple(self._worker.template.tokens(row.tokens)),
                tuple(json.loads(row.probabilities)),
                row.context and self._worker.codec.read([row.context]),
                row.id,
            )
            for row in rows
        ]


def read_name(argument: str, value: Any) -> str:
    if not isinstance(value, str | Integral | UUID) or not _TEXT.fullmatch(text := str(value)):
        raise ValueError(
            f"{argument} must be text of 1 to 255 characters, no NUL, got {value!r:.80}"
        )
    return text


def read_unit(unit: Any) -> str:
    """The database holds only a hash of a unit, which is often personal data."""
    return hashlib.sha256(read_name("unit", unit).encode()).hexdigest()[:32]
