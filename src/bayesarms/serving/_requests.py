"""From a request to logged decisions, or to those that its key or its unit already has."""

import json
import zlib
from collections.abc import Sequence
from functools import lru_cache, partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from bayesarms.agents import BudgetSpent, Decision
from bayesarms.core import Request
from bayesarms.core.types import Selection
from bayesarms.serving._rewards import outcome_cost
from bayesarms.serving._worker import Worker
from bayesarms.serving.codec import Definitions, read_decision, write_offered, write_shown
from bayesarms.serving.db import Charge, OutspentError, Row, plain_tokens, to_json
from bayesarms.serving.replica import Replica
from bayesarms.storage import MissingCodeError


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
    """With `retract`, a call that fails is served anyway, so any rows that it logged are undone."""

    def __init__(self, worker: Worker, retract: bool, whole_lists: bool) -> None:
        self._worker, self._log = worker, worker.bandit.decisions
        self._retract, self._whole_lists = retract, whole_lists
        self._slate_text = lru_cache(1024)(self._write_tokens)

    def decide(self, call: Call) -> list[Decision[Any]]:
        worker, replica, retried = self._worker, self._worker.current(), False
        while True:
            try:
                return self._decide(replica, call)
            except OutspentError:
                worker.update(replica, worker.bandit.now())
            except (ValueError, BudgetSpent):  # the bandit may have changed since this copy synced
                if call.key and (first := self._log.by_key(call.key)):
                    return self._decisions(first)
                if retried or not ((newer := worker.refreshed(replica)) or replica.engine.account):
                    raise
                worker.update(replica := newer or replica, worker.bandit.now())
                retried = True

    def _decide(self, replica: Replica, call: Call) -> list[Decision[Any]]:
        if call.unit and (known := self._log.by_unit(call.unit)):
            return [self._revisit(replica, call, call.unit, known[0])]
        chosen, asked, definitions, charge = self._choose(replica, call)
        if not chosen:
            return []
        worker, settings, now = self._worker, replica.settings, self._worker.bandit.now()
        if definitions:
            worker.codec.keep(definitions, now)
        common: dict[str, Any] = {"bandit": self._log.name, "decided_at": now}
        if call.key:
            common["key"] = call.key
        if settings.reward_window:
            common["closes_at"] = now + settings.reward_window
        if default := worker.template.default:
            common |= {"default_reward": default, "learn_at": common["closes_at"]}
        if settings.accepts_late:
            common["accepts_late"] = 1
        budget = worker.template.budget
        if charge and budget and (budget.cost is None or budget.cost_per_outcome is not None):
            reserved = common["reserved"] = charge.reserved / len(chosen)
            common["learn_at"] = common.get("closes_at")  # settling releases it, even unlearned
            # What each will be charged if no reward comes.
            silence = json.loads(default or "null")
            for own, slate in zip(asked, (d.tokens for d in chosen), strict=True):
                outcomes, learns = [silence] * len(slate), budget.learns_costs
                own["charged"] = reserved if learns else outcome_cost(budget, slate, outcomes)
        rows = [
            {
                "id": self._log.new_id(now),
                "part": part,
                "tokens": self._slate_text(decision.tokens),
                "probabilities": f"[{','.join(map(repr, decision.probabilities))}]",
                **common,
                **asked[part],
            }
            for part, decision in enumerate(chosen)
        ]
        ledger = worker.bandit.ledger
        pay = partial(ledger.charge, charge) if charge else None
        quicker = self._log.append(rows, call.unit, self._retract, pay)  # another worker's rows
        if charge and ledger.latest:
            replica.decider.follow_ledger(ledger.latest, now)
        if quicker:
            return self._decisions(quicker)
        return [
            Decision(d.tokens, d.probabilities, d.context, row["id"], d.features, d.offsets)
            for d, row in zip(chosen, rows, strict=True)
        ]

    def _revisit(self, replica: Replica, call: Call, unit: str, row: Row) -> Decision[Any]:
        """A unit's first decision, showing other arms if its own cannot be served.

        It keeps its id, so the unit counts once, for its first arm, and the move biases no arm.
        """
        (first,), template = self._decisions([row]), self._worker.template
        if _can_serve(replica, call, first.tokens):
            return first
        if row.moved:
            tokens, probabilities = map(tuple, template.tokens(row.moved))
            if _can_serve(replica, call, tokens):
                return Decision(tokens, probabilities, first.context, first.id)
        if newer := self._worker.refreshed(replica):
            return self._revisit(newer, call, unit, row)
        (other,), _, charge = replica.decider.decide(
            *call._replace(top_k=len(first.tokens)).request
        )
        moved = f"[{self._slate_text(other.tokens)},{to_json(other.probabilities)}]"

        def move() -> None:
            if self._log.move(unit, moved, row.moved) and charge:
                self._worker.bandit.ledger.charge(charge._replace(reserved=0.0, decisions=0))

        self._log.database.transaction(move)
        return self._decide(replica, call)[0]

    def _choose(
        self, replica: Replica, call: Call
    ) -> tuple[list[Decision[Any]], list[dict[str, Any]], Definitions, Charge | None]:
        """Decisions, the columns that say what each was asked, their definitions, and any cost."""
        codec, definitions = self._worker.codec, Definitions()
        if not self._worker.template.contextual:
            chosen, pieces, charge = replica.decider.decide(*call.request)
            return chosen, [{"stratum": s} for p in pieces for s in _strata(replica, p)], {}, charge
        if not (texts := codec.encode(call.X, replica.model.columns, definitions)):
            return [], [], {}, None
        if call.candidates is not None and replica.model.columns is None:
            self._check_loggable(replica, call)
        chosen, pieces, charge = replica.decider.decide(*call.request)
        if self._worker.bind(replica):
            self._worker.update(replica, self._worker.bandit.now())  # those choices cost nothing
            texts = codec.encode(call.X, replica.model.columns, definitions := {})
            chosen, pieces, charge = replica.decider.decide(*call.request)
        strata = [each for piece in pieces for each in _strata(replica, piece)]
        rows = [{"context": t, "stratum": s} for t, s in zip(texts, strata, strict=True)]
        if call.candidates is not None or call.offset is not None:
            lists: Any = [None] * len(rows)
            if self._whole_lists:
                parts = (write_offered(p.candidates, p.contexts.rows, definitions) for p in pieces)
                lists = chain(*parts)
            for row, decision, offered in zip(rows, chosen, lists, strict=True):
                row.update(write_shown(decision, codec, definitions), offered=offered)
        return chosen, rows, definitions, charge

    def _check_loggable(self, replica: Replica, call: Call) -> None:
        """The first candidates fix the columns for good, so they must not be refused after that."""
        request = replica.request(*call.request)
        self._write_tokens(tuple(request.candidates.index))
        write_offered(request.candidates, request.contexts.rows, {})

    def _write_tokens(self, tokens: tuple[Any, ...]) -> str:
        text = to_json(plain_tokens(tokens))
        try:
            self._worker.template.tokens(text)
        except MissingCodeError as error:
            raise TypeError(
                f"Candidates cannot be logged: other workers cannot know {error.what}"
            ) from None
        return text

    def _decisions(self, rows: Sequence[Row]) -> list[Decision[Any]]:
        return [read_decision(row, self._worker.codec) for row in rows]


def _can_serve(replica: Replica, call: Call, tokens: tuple[Any, ...]) -> bool:
    """Whether a returning unit may be shown this slate again."""
    shipped = replica.template.shipped
    if call.available is not None or call.candidates is not None:
        request = replica.request(*call.request)
        offered = set(request.candidates.token_array[request.available].tolist())
        if not offered.issuperset(tokens):
            return False
        shipped = [token for token in shipped if token in offered]
    shipped = [token for token in shipped if replica.knows(token) and not replica.retires([token])]
    return not replica.retires(tokens) and shipped in ([], [tokens[0]])


def _strata(replica: Replica, request: Request) -> list[int]:
    """For each row, a checksum of the arms that it could get."""

    def checksum(indices: Selection) -> int:
        if not offered.own:  # each request numbers its candidates anew
            names = sorted(map(str, offered.token_array[indices]))
            return zlib.crc32(ascii(names).encode(), replica.stratum)
        if isinstance(indices, slice) or len(indices) == len(offered):
            return replica.stratum
        return zlib.crc32(indices.astype("<i8").tobytes(), replica.stratum)

    offered, available, rows = request.candidates, request.available, request.contexts.rows
    if offered.spans is not None:
        return [checksum(slice(*span)) for span in offered.spans.tolist()]
    if isinstance(available, slice) or available.ndim == 1:
        return [checksum(available)] * rows
    return [checksum(np.flatnonzero(mask)) for mask in available]
