"""From a request to logged decisions, or to those that its key or its unit already has."""

import hashlib
import json
import re
import zlib
from collections.abc import Sequence
from functools import lru_cache
from numbers import Integral
from typing import Any, NamedTuple
from uuid import UUID

import numpy as np

from bayesarms.agents import Decision
from bayesarms.core import Request
from bayesarms.core.types import Ints
from bayesarms.serving._worker import Worker
from bayesarms.serving.codec import Layouts, read_decision, write_offered, write_shown
from bayesarms.serving.db import Row, plain_tokens, to_json
from bayesarms.serving.replica import Replica
from bayesarms.storage import NotLentError

Name = str | int | UUID
"""A key, a unit or an event. One that is not text stands for its text."""

_TEXT = re.compile(r"[^\x00\ud800-\udfff]{1,255}")
_ASKED = ("context", "available", "candidates", "offsets", "offered")


class Call(NamedTuple):
    """The arguments of `decide`. `X` is the contexts or, for an `Agent`, a number of rows."""

    X: Any
    top_k: int | None
    available: Any
    candidates: Any
    offset: Any
    key: str | None
    unit: str | None

    @property
    def request(self) -> tuple[Any, ...]:
        return self[:5]


class Requests:
    """`retract` is whether a call that fails is served all the same, and so must not be logged."""

    def __init__(
        self, worker: Worker, window: float | None, retract: bool, whole_lists: bool
    ) -> None:
        self._worker, self._log = worker, worker.decisions
        self._window, self._retract, self._whole_lists = window, retract, whole_lists
        self._slate_text = lru_cache(1024)(self._write_tokens)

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
            chosen, asked, layouts = self._choose(replica, call)
        except ValueError:  # the arms or columns may have changed, since the first call or just now
            if call.key and (first := self._log.by_key(call.key)):
                return self._decisions(first)
            if not (newer := worker.refreshed(replica)):
                raise
            chosen, asked, layouts = self._choose(newer, call)
        if not chosen:
            return []
        now = worker.now()
        for layout in layouts.items():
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
                **asked[part],
            }
            for part, decision in enumerate(chosen)
        ]
        if quicker := self._log.append(rows, call.unit, replaces, self._retract):
            return self._decisions(quicker)
        return [
            Decision(d.tokens, d.probabilities, d.context, row["id"], d.features, d.offsets)
            for d, row in zip(chosen, rows, strict=True)
        ]

    def _choose(
        self, replica: Replica, call: Call
    ) -> tuple[list[Decision[Any]], list[dict[str, Any]], Layouts]:
        """Decisions, the columns that say what each was asked, and the layouts of any frames."""
        codec, asked = self._worker.codec, dict.fromkeys(_ASKED)
        if not self._worker.template.contextual:
            chosen, request = replica.decide(*call.request)
            return chosen, [asked | {"available": each} for each in _checksums(request)], {}
        texts, layout = codec.write(call.X, replica.model.columns)
        if not texts:
            return [], [], {}
        if call.candidates is not None and replica.model.columns is None:
            self._check_loggable(replica, call)
        chosen, request = replica.decide(*call.request)
        if self._worker.bind(replica):
            texts, layout = codec.write(call.X, replica.model.columns)
            chosen, request = replica.decide(*call.request)
        rows, layouts = (
            [asked | {"context": text} for text in texts],
            dict([layout] if layout else []),
        )
        if call.candidates is not None or call.offset is not None:
            lists: Any = [None] * len(rows)
            if self._whole_lists:
                lists = write_offered(request.candidates, len(rows))
            for row, decision, offered in zip(rows, chosen, lists, strict=True):
                row.update(write_shown(decision, codec, layouts), offered=offered)
        return chosen, rows, layouts

    def _check_loggable(self, replica: Replica, call: Call) -> None:
        """The first candidates fix the columns for good, so they must not be refused after that."""
        request = replica.request(*call.request)
        self._write_tokens(tuple(request.candidates.index))
        write_offered(request.candidates, request.contexts.rows)

    def _write_tokens(self, tokens: tuple[Any, ...]) -> str:
        text = to_json(plain_tokens(tokens))
        try:
            self._worker.template.tokens(text)
        except NotLentError as error:
            raise TypeError(
                f"Candidates cannot be logged: other workers cannot know {error.what}"
            ) from None
        return text

    def _decisions(self, rows: Sequence[Row]) -> list[Decision[Any]]:
        template, codec, result = self._worker.template, self._worker.codec, []
        for row in rows:
            tokens, probabilities = template.tokens(row.tokens), json.loads(row.probabilities)
            context = row.context and codec.read([row.context])
            shown = read_decision(row, tokens, codec, template.reader)
            result.append(Decision(tuple(tokens), tuple(probabilities), context, row.id, **shown))
        return result


def read_name(argument: str, value: Any) -> str:
    if not isinstance(value, str | Integral | UUID) or not _TEXT.fullmatch(text := str(value)):
        raise ValueError(
            f"{argument} must be text of 1 to 255 characters, no NUL, got {value!r:.80}"
        )
    return text


def read_unit(unit: Any) -> str:
    """The database holds only a hash of a unit, which is often personal data."""
    return hashlib.sha256(read_name("unit", unit).encode()).hexdigest()[:32]


def _checksums(request: Request) -> list[int | None]:
    """For each row, a number that stands for its available arms, or None if all are."""

    def checksum(indices: Ints) -> int | None:
        return (
            None
            if len(indices) == len(request.candidates)
            else zlib.crc32(indices.astype("<i8").tobytes())
        )

    available, rows = request.available, request.contexts.rows
    if isinstance(available, slice):
        return [None] * rows
    if available.ndim == 1:
        return [checksum(available)] * rows
    return [checksum(np.flatnonzero(mask)) for mask in available]
