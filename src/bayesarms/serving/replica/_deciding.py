"""Make decisions from a worker's copy of the agent, within the budget that all workers share."""

from typing import Any

from bayesarms.agents import BaseAgent, Decision, engine_of
from bayesarms.core import Request
from bayesarms.core.types import ALL
from bayesarms.serving.db import Charge, Row

MOST_AHEAD = 1_000
"""The most decisions that are drawn ahead for one kind of request."""

MOST_POOLS = 64
"""The most kinds of request for which they are kept."""


class Decider:
    def __init__(self, agent: BaseAgent[Any]) -> None:
        self.engine = engine_of(agent)
        # Decisions that were drawn ahead. Clear it whenever the agent changes.
        self.pools: dict[Any, tuple[int, list[Decision[Any]]]] = {}
        self._rng = self.engine.rng
        self._times_left = 0.0  # under a budget with `until`: the time left over the time passed

    def decide(self, *arguments: Any) -> tuple[list[Decision[Any]], list[Request], Charge | None]:
        """Decisions for the arguments of `Engine.request`, that request, and any cost of them.

        The request comes in pieces, each with only the arms that any budget could then pay for.
        """
        with (engine := self.engine).lock:
            request, account = engine.request(*arguments), engine.account
            rows = request.contexts.rows
            if not account:
                single = rows == 1 and not engine.contextual
                return [self._draw(request)] if single else engine.decide(request), [request], None
            spent, reserved, total = account.spent, account.open_cost, account.budget.total
            if account.budget.until:  # traffic is taken to go on at its average rate so far
                account.decisions_left = max(account.decisions, rows) * self._times_left
            account.served = []
            try:
                chosen, pieces = engine.decide(request), account.served
            finally:
                del account.served
            known, expected = account.spent - spent, account.open_cost - reserved
            limit = 1e308
            if total is not None and known + expected > 0:
                limit = max(total - known - expected, (spent + reserved) * (1 + 1e-12))
            return chosen, pieces, Charge(known, expected, len(chosen), account.price.value, limit)

    def follow_ledger(self, ledger: Row, now: float) -> None:
        """Take on what all the workers have spent."""
        with self.engine.lock:
            if account := self.engine.account:
                account.spent, account.open_cost = ledger.spent, ledger.reserved
                account.decisions = ledger.decisions
                if until := account.budget.until:
                    left, passed = max(until.timestamp() - now, 0), now - ledger.started_at
                    self._times_left = left / max(passed, left / 200, 1e-9)
                    account.decisions_left = account.decisions * self._times_left

    def _draw(self, request: Request) -> Decision[Any]:
        """One decision with no context. They are drawn ahead, as many cost little more than one."""
        engine, available = self.engine, request.candidates.indices[request.available]
        if engine.rng is not self._rng or len(self.pools) > MOST_POOLS:  # forked, or too many
            self._rng, self.pools = engine.rng, {}
        key = (request.top_k, None if request.available is ALL else available.tobytes())
        size, pool = self.pools.get(key, (2, []))
        if not pool:
            size = min(8 * size, MOST_AHEAD, max(2**20 // len(available), 1))
            pool = engine.decide(request._replace(contexts=engine.read(size)))
            self.pools[key] = size, pool
        return pool.pop()
