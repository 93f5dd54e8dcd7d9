"""The part of a stored bandit that lives in the code."""

import json
import math
from collections.abc import Iterable
from typing import Any

from bayesarms.agents import BaseAgent, engine_of, twin_of
from bayesarms.core.types import RewardFunction
from bayesarms.learners import Adapter, Stackable
from bayesarms.serving.codec import plain_outcome
from bayesarms.serving.db import Snapshot, plain_tokens, to_json
from bayesarms.storage import Reader, dump, restore


class Template:
    """What the code brings to a stored bandit: its functions, policy, half-life and default.

    `silence` holds the default reward, if there is a window for it to follow. `early` says
    whether open decisions count.
    """

    def __init__(
        self, agent: BaseAgent[Any], half_life: float | None, silence: tuple[Any, ...], early: bool
    ) -> None:
        self.agent, engine = twin_of(agent), engine_of(agent)
        self.model, self.contextual = engine.model, engine.contextual
        self.floor, self.order = engine.floor, list(engine.model.arms)
        self.half_life, self.reader = half_life, Reader(tokens=engine.model.labels())
        self.clock_tolerance = math.inf if half_life is None else half_life / 100
        self._silence, self.early = silence, early
        # Then it is the first candidates, not the code, that say what describes an item.
        self.no_table = all(self.model.features_of(token) is None for token in self.model.labels())
        self.default = self.check(engine.model.learners()[:1])
        if agent.positions and silence and silence[0] != 0:
            raise ValueError(
                "With positions, default_reward must be 0, which is what a slot gives when it is "
                f"not seen. Got {silence[0]!r}"
            )

    def first(self, now: float) -> Snapshot:
        header = {"declared": plain_tokens(self.order), "retired": [], "aged_at": now}
        return Snapshot(header, dump(self.agent, choices=False))

    def check(self, learners: Iterable[Stackable]) -> str | None:
        """The default reward as text, unless some of these learners could not take it, or age."""
        default = None
        for learner in {learner.stack_key(): learner for learner in learners}.values():
            if self.half_life and not hasattr(own := own_learner(learner), "decay"):
                raise TypeError(f"half_life needs a decay method, which {own!r:.80} lacks")
            try:
                default = to_json(plain_outcome(learner, *self._silence)) if self._silence else None
            except ValueError as error:
                raise ValueError(f"default_reward does not suit every arm: {error}") from None
        return default

    def reward_function(self, token: Any) -> RewardFunction | None:
        declared = self.model.arms.get(token)
        return declared.reward_function if declared else None

    def restore(self, content: bytes) -> BaseAgent[Any]:
        agent: BaseAgent[Any] = restore(content, "The stored agent", self.agent, follow=True)
        return agent

    def tokens(self, text: str) -> list[Any]:
        return list(self.reader.value(json.loads(text)))


def own_learner(learner: Stackable) -> Any:
    """The learner as its user wrote it, out of any adapter."""
    return learner.learner if isinstance(learner, Adapter) else learner
