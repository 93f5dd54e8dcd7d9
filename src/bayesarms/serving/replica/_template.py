"""What a stored bandit is served with: the code's agent, and the stored settings."""

import json
import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from datetime import UTC
from typing import Any, NamedTuple

from bayesarms.agents import BaseAgent, Budget, engine_of, twin_of
from bayesarms.core.types import LARGEST, RewardFunction
from bayesarms.learners import Adapter, Stackable
from bayesarms.serving.codec import plain_outcome
from bayesarms.serving.db import NameReader, SavedAgent, plain_tokens, to_json
from bayesarms.storage import (
    MissingCodeError,
    Reader,
    Writer,
    dump,
    is_builtin,
    read_part,
    restore,
    write_part,
)


class Settings(NamedTuple):
    """The settings that live with a bandit, as JSON data. Lengths of time are in seconds."""

    reward_window: float | None = 1800.0
    accepts_late: bool = True
    """Whether a reward still counts after the window, as it does unless a window was given."""
    default_reward: Any = 0.0
    half_life: float | None = None
    period: float | None = None
    policy: dict[str, Any] | None = None
    min_probability: Any = None
    even_share: float = 0.0
    shipped: Any = ()
    """The token that everyone gets, in a list that is otherwise empty."""
    has_reward_functions: bool = False
    budget: Any = None

    @property
    def timing(self) -> list[float | None]:
        """What an outcome was learned under. It cannot be subtracted under anything else."""
        return [self.half_life, self.period]

    def read_budget(self, reader: Reader) -> Budget | None:
        return Budget(**reader.value(self.budget)) if self.budget else None


def plain_budget(budget: Budget | None) -> Any:
    """As JSON data. Its end is given a time zone, so that all machines agree on it."""
    until = budget and budget.until and budget.until.astimezone(UTC)
    return budget and Writer().value(vars(budget) | {"until": until})


class Template:
    """The code's functions and classes. Its agent takes on the stored policy and floors."""

    settings, text = Settings(), ""

    def __init__(self, agent: BaseAgent[Any]) -> None:
        self.agent, self._code = twin_of(agent), engine_of(twin_of(agent))
        self.model, self.contextual = self._code.model, self._code.contextual
        self.order, self.left_out = list(self.model.arms), set(engine_of(agent).left_out)
        self.reader = Reader(tokens=self.model.labels())
        # If the code has no table of items, the first request's candidates set their columns.
        self.no_table = all(self.model.features_of(token) is None for token in self.model.labels())

    def merged(self, stored: str, given: dict[str, Any]) -> dict[str, Any]:
        """The stored settings, with those that the arguments or the agent's own arguments give."""
        code, policy = self._code, self._code.policy
        own = {
            "policy": write_part(policy, Writer())
            if is_builtin(policy)
            else {"own": type(policy).__name__},
            "min_probability": Writer().value(code.floor),
            "even_share": code.even_share,
            "has_reward_functions": self.model.candidates.has_reward_function is not None,
        }
        given = given | ({"budget": plain_budget(code.account.budget)} if code.account else {})
        follows = self.left_out | ({"even_share"} if len(self.left_out) == 2 else set())
        return own | dict(json.loads(stored)) | {k: own[k] for k in own.keys() - follows} | given

    def follow(self, text: str) -> None:
        """Take on these settings. A policy that needs code which is not here is passed over."""
        if text == self.text:
            return
        settings, engine = Settings(**json.loads(text)), engine_of(self.agent)
        names, engine.policy = NameReader(tokens=self.model.labels()), self._code.policy
        if settings.policy and is_builtin(self._code.policy):
            with suppress(MissingCodeError):
                engine.policy = read_part(settings.policy, names, self._code.policy, "its policy")
        if settings.min_probability is not None:
            engine.floor = names.value(settings.min_probability)
            engine.even_share = settings.even_share
        self.shipped = names.value(list(settings.shipped))
        self.floor = dict.fromkeys(self.shipped, 1.0) or engine.floor
        self.budget = settings.read_budget(names)
        if self.budget and self.shipped:  # there is no choice to pace, but a total still holds
            total = LARGEST if self.budget.total is None else self.budget.total
            unpaced: dict[str, Any] = {"average": None, "decisions": None, "until": None}
            self.budget = replace(self.budget, total=total, **unpaced)
        self.settings, self.half_life = settings, settings.half_life
        self.clock_tolerance = math.inf if self.half_life is None else self.half_life / 100
        self.default, self.text = self.check(self.model.learners()[:1]), text

    def first(self, now: float) -> SavedAgent:
        order = plain_tokens(self.order)
        header = {"declared": order, "order": order, "retired": [], "aged_at": now}
        return SavedAgent(
            header | {"timing": self.settings.timing}, dump(self.agent, choices=False)
        )

    def check(self, learners: Iterable[Stackable]) -> str | None:
        """Refuse learners that cannot decay or take the default reward, and return that as text."""
        default, text = self.settings.default_reward if self.settings.reward_window else None, None
        if self.agent.positions and default not in (0, None):
            raise ValueError(
                "With positions, default_reward must be 0, which is what a slot gives when it is "
                f"not seen. Got {default!r}"
            )
        for learner in {learner.stack_key(): learner for learner in learners}.values():
            if self.half_life and not hasattr(own := own_learner(learner), "decay"):
                raise TypeError(f"half_life needs a decay method, which {own!r:.80} lacks")
            try:
                if default is not None:
                    text = to_json(plain_outcome(learner, self.reader.value(default)))
            except ValueError as error:
                raise ValueError(f"default_reward does not suit every arm: {error}") from None
        return text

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
