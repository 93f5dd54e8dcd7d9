"""Check and record rewards as they arrive, so that learning never has to refuse one."""

import json
import re
import secrets
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from fractions import Fraction
from functools import partial
from typing import Any, Literal

from bayesarms.agents import Budget, by_token
from bayesarms.core import checks
from bayesarms.inputs import as_array, in_range, slate_outcomes
from bayesarms.serving._worker import Worker
from bayesarms.serving.codec import plain_outcome
from bayesarms.serving.db import Row, to_json

_ID = re.compile(r"[0-9a-f]{32}")

Reason = Literal["unknown", "invalid", "conflict", "late"]


class RewardError(ValueError):
    """A reward was refused, and nothing has changed.

    Attributes:
        reason: `"unknown"` if no decision has that id, `"invalid"` if the arm cannot have that
            outcome, `"conflict"` if another was recorded, or `"late"` if the window has closed.

    Examples:
        >>> RewardError("The window has closed", "late").reason
        'late'
    """

    def __init__(self, message: str, reason: Reason) -> None:
        super().__init__(message, reason)
        self.reason = reason

    def __str__(self) -> str:
        return str(self.args[0])


class Rewards:
    """Records the outcomes of one logged decision. Each method says whether anything was new."""

    def __init__(self, worker: Worker, id_: Any) -> None:
        self.bandit, self.log, replica = worker.bandit, worker.bandit.decisions, worker.replica
        if not (isinstance(id_, str) and _ID.fullmatch(id_) and (row := self.log.find(id_))):
            raise RewardError(f"{self.bandit.name!r} has no decision {id_!r:.80}", "unknown")
        self.row, self.tokens = row, worker.template.tokens(row.tokens)
        if replica.model.needs_arms and not all(map(replica.knows, self.tokens)):
            replica = worker.refreshed(replica) or replica
        self.learners = [replica.learner_of(token) for token in self.tokens]
        self.replica, self.now = replica, self.bandit.now()

    def record(self, y: Any, cost: Any) -> bool:
        # y may be labelled by the slate's tokens, or by any of the agent's arms.
        arms: Any = dict.fromkeys(self.tokens), self.replica.model.arms, self.replica.retired
        with _invalid():
            outcomes = slate_outcomes(y, self.tokens, ChainMap(*arms))
            value = to_json(list(map(plain_outcome, self.learners, outcomes)))
        if cost is None and self.row.charged is None:  # one statement will do
            return self._record(value)
        return self._under_lock(partial(self._record, value), cost, None, None)

    def add(self, y: Any, event: str | None, slot: int | None, cap: Any, cost: Any) -> bool:
        if self.row.closes_at is None:
            raise ValueError("add_reward needs a reward_window, or no outcome would ever be final")
        at, amount, limit = self._read_addition(y, slot, cap)
        if event is None and limit is None:
            raise ValueError(
                "add_reward needs an event, such as the order's id, so that a retry counts once; "
                "or else a cap"
            )
        name = event or secrets.token_hex(16)

        def work() -> bool:
            if self.row.reward is not None and self.row.reached is None:
                raise self._conflict(f"was given its whole outcome, {self.row.reward}, by reward()")
            events = self.log.events(self.row.id)
            for known in events:
                if known.event == name:
                    if (known.slot, known.amount) == (at, amount):
                        return False
                    raise self._conflict(f"has the event {name!r} with another amount or slot")
            outcomes = json.loads(self.row.reward or "null") or [None] * len(self.tokens)
            amounts = [amount, *(known.amount for known in events if known.slot == at)]
            total = float(sum(map(Fraction, map(str, amounts))))  # so 1.1 + 2.2 - 3.3 is 0
            if limit is not None or amount < 0:  # a refund must not lift an earlier cap
                total = min(total, max(0 if amount < 0 else limit or 0, outcomes[at] or 0))
            if event is None and total == outcomes[at]:
                return False
            with _invalid(f"With {amount:g} added, "):
                outcomes[at] = plain_outcome(self.learners[at], total)
            if self.replica.agent.positions == "cascade":  # the slots above were passed over
                outcomes[:at] = [y or 0.0 for y in outcomes[:at]]
            added = {"event": name, "slot": at, "amount": amount, "value": to_json(outcomes)}
            added["reached"] = max(at + 1, self.row.reached or 0)
            if not self.log.add_event(id=self.row.id, now=self.now, **added):
                raise self._late()
            return True

        return self._under_lock(work, cost, event, slot)

    def add_metric(self, y: Any, metric: str, event: str) -> bool:
        amount = _amount(y)
        values = {"metric": metric, "event": event, "amount": amount}
        new, stands = self.log.add_metric(self.row.id, self.now, **values)
        if stands is None:
            raise self._late()
        if stands != amount:
            raise self._conflict(f"already has {stands:g} for this event of the metric {metric!r}")
        return new

    def mark_seen(self, slots: int) -> bool:
        with _invalid():
            slots = min(checks.integer("slots", slots, least=0), len(self.tokens))
        if self.log.mark_seen(self.row.id, slots, self.now):
            return True
        self._read_again()
        if self.row.seen is None or self.row.seen < slots:
            raise self._late()
        return False

    def _record(self, value: str) -> bool:
        if self.row.reward is None:
            if self.log.reward(self.row.id, value, self.now):
                return True
            self._read_again()  # another worker may have been quicker
        if self.row.reward is None:
            raise self._late()
        sums = self.row.reward.replace("null", self.row.default_reward or "null")
        if value not in (self.row.reward, sums):  # a slot with no event has the default
            raise self._conflict(f"already has the reward {self.row.reward}")
        return False

    def _under_lock(self, record: Callable[[], bool], cost: Any, event: Any, slot: Any) -> bool:
        """Lock the decision, and record an outcome and its cost in one transaction.

        A late outcome raises only after the commit, since its cost and its refusal still count.
        """
        pays = cost is not None or self.row.charged is not None
        budget = self.bandit.settings().read_budget(self.bandit.reader) if pays else None
        costs = {} if cost is None else self._read_costs(budget, cost, event, slot)

        def work() -> tuple[bool, RewardError | None]:
            before, new, late = self._read_again(lock=True), False, None
            try:
                new = record()
            except RewardError as error:
                if (late := error).reason != "late":
                    raise
            if costs:
                new |= self._report_costs(costs, before)
            elif budget and new and not budget.learns_costs:
                default = json.loads(before.default_reward or "null")
                given = json.loads(self._read_again().reward)
                outcomes = [default if y is None else y for y in given]
                self.bandit.ledger.incur(before, outcome_cost(budget, self.tokens, outcomes), None)
            return new, late

        new, late = self.bandit.database.transaction(work)
        if late:
            raise late
        return new

    def _report_costs(self, costs: dict[str, float], before: Row) -> bool:
        ledger, any_new = self.bandit.ledger, False
        for key, amount in costs.items():
            new, reported = ledger.report(before.id, key, amount)
            if reported[key] != amount:
                raise self._conflict(f"already has the cost {reported[key]:g}")
            any_new |= new
        by_slot: list[Any] = [None] * len(self.tokens)
        for key, amount in reported.items():
            at = int(key.partition(":")[0].removeprefix("slot="))
            by_slot[at] = (by_slot[at] or 0.0) + amount
        if before.charged is not None:
            ledger.incur(before, sum(filter(None, by_slot)), to_json(by_slot))
        return any_new

    def _read_addition(self, y: Any, slot: Any, cap: Any) -> tuple[int, float, float | None]:
        """The slot, the amount, and where the outcome stops."""
        slots, cap = len(self.tokens), checks.optional(checks.positive)("cap", cap)
        with _invalid():
            if slot is None and slots > 1:
                raise ValueError(f"This decision is a slate of {slots}: say which slot")
            if (slot := checks.integer("slot", slot or 0, least=0)) >= slots:
                raise ValueError(f"slot must be below {slots}, got {slot}")
            if self.learners[slot].outcome_classes is not None:
                raise ValueError("Outcomes that are classes cannot be added up: use reward()")
        bounded = self.learners[slot].outcome_range[1] == 1
        return slot, _amount(y), min(cap or 1, 1) if bounded else cap

    def _read_costs(
        self, budget: Budget | None, cost: Any, event: str | None, slot: int | None
    ) -> dict[str, float]:
        """Each cost under the name by which it counts once. A whole outcome has one a slot."""
        if budget and not budget.learns_costs:
            raise ValueError("cost= needs a Budget that has neither cost nor cost_per_outcome")
        with _invalid("cost is invalid: "):
            whole = event is None and slot is None
            given = slate_outcomes(cost, self.tokens, set(self.tokens)) if whole else [cost]
            amounts = in_range("cost", as_array(given).reshape(len(given)), 0).tolist()
        return {f"slot={slot or at:d}:{event or ''}": amount for at, amount in enumerate(amounts)}

    def _read_again(self, lock: bool = False) -> Row:
        if (row := self.log.find(self.row.id, lock)) is None:
            raise RewardError(f"Decision {self.row.id} has been deleted", "unknown")
        self.row = row
        return row

    def _late(self) -> RewardError:
        self.log.count_refusal(self.now)
        return RewardError(f"The reward window of decision {self.row.id} has closed", "late")

    def _conflict(self, why: str) -> RewardError:
        return RewardError(f"Decision {self.row.id} {why}", "conflict")


def outcome_cost(budget: Budget, tokens: Sequence[Any], outcomes: Sequence[Any]) -> float:
    """What a slate's outcomes cost under `cost_per_outcome`. None stands for no outcome."""
    return float(by_token(budget.cost_per_outcome, list(tokens)) @ [y or 0.0 for y in outcomes])


def _amount(y: Any) -> float:
    with _invalid():
        if (given := as_array(y)).size != 1:
            raise ValueError(f"y must be one number, got shape {given.shape}")
        return float(in_range("y", given.reshape(1)).item()) + 0.0


@contextmanager
def _invalid(prefix: str = "") -> Iterator[None]:
    """Turns a ValueError into a RewardError whose reason is "invalid"."""
    try:
        yield
    except ValueError as error:
        raise RewardError(f"{prefix}{error}", "invalid") from None
