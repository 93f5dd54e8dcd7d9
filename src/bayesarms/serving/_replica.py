"""One worker's copy of a bandit, which it decides from."""

from typing import Any

from bayesarms.agents import Decision, engine_of
from bayesarms.core import NoContexts
from bayesarms.serving._state import Template
from bayesarms.serving._store import Stored

MOST_AHEAD = 1_000
MOST_POOLS = 64


class Replica:
    """One version of the state, without its retired arms."""

    def __init__(self, template: Template, stored: Stored) -> None:
        self.state = state = template.open(stored)
        self.agent, self._engine = state.agent, engine_of(state.agent)
        model = self._engine.model
        self.columns, self._half_life = model.columns, template.half_life
        self.members = {token: model.learner_of(token) for token in model.arms}
        for token in state.retired:
            self.agent.remove_arm(token)
        declared = [arm.action_token for arm in template.agent.arms]
        model.reorder(declared)  # masks are written against the code's order, not the stored one
        self.agent.min_probability = template.agent.min_probability
        self._pools: dict[Any, tuple[int, list[Decision[Any]]]] = {}
        self._rng = self.agent.rng

    def age(self, now: float) -> None:
        """Forget in memory only. The stored state catches up when it next learns."""
        with self._engine.lock:
            self.state.age(now, self._half_life)
            if self._half_life:
                self._pools.clear()

    def decide(self, X: Any, top_k: int | None, available: Any) -> list[Decision[Any]]:
        with self._engine.lock:
            return self._engine.decide(self._engine.request(X, top_k, available))

    def draw(self, top_k: int | None, available: Any) -> Decision[Any]:
        """One decision with no context. They are drawn ahead, as many cost little more than one."""
        engine = self._engine
        with engine.lock:
            if engine.rng is not self._rng or len(self._pools) > MOST_POOLS:  # forked, or too many
                self._rng, self._pools = engine.rng, {}
            request = engine.request(1, top_k, available)
            candidates = engine.model.roster.indices[request.candidates]
            key = (top_k, None if available is None else candidates.tobytes())
            size, pool = self._pools.get(key, (2, []))
            if not pool:
                size = min(8 * size, MOST_AHEAD, max(2**20 // len(candidates), 1))
                pool = engine.decide(request._replace(contexts=NoContexts(size)))
                self._pools[key] = size, pool
            return pool.pop()
