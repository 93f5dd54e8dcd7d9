"""A bandit's state in memory: the agent with every arm that it has had, and how it learns."""

import json
import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from bayesarms.agents import BaseAgent, engine_of, named_feedback, twin_of
from bayesarms.core import Contexts, checks
from bayesarms.models import SharedModel
from bayesarms.serving._rewards import read_slots
from bayesarms.serving._rows import read_rows, to_json
from bayesarms.serving._store import Row, Stored
from bayesarms.storage import Reader, Writer, dump, lent_objects, restore

logger = logging.getLogger("bayesarms.serving")


@dataclass
class State:
    agent: BaseAgent[Any]
    declared: list[Any]  # the arms of the code, rather than of add_arm
    retired: list[Any]
    aged_at: float  # the time up to which the evidence has been decayed
    features: int | None = None  # how many numbers the code makes of a context
    version: int = 0

    def stored(self) -> Stored:
        content = dump(self.agent, choices=False)  # how to choose is up to each worker
        declared, retired = write_tokens(self.declared), write_tokens(self.retired)
        return Stored(self.version, self.aged_at, self.features, declared, retired, content)

    def bind(self, X: Any) -> None:
        """Fix the columns of X for every worker."""
        engine = engine_of(self.agent)
        engine.bind(engine.read(X))

    def count_features(self, contexts: Contexts, place: int) -> int:
        """The width of the first context, after any transformer or featurizer function."""
        model, matrix = engine_of(self.agent).model, contexts.features.matrix
        if isinstance(model, SharedModel) and not model.has_layout:
            matrix = model.pairs(contexts.take(np.array([0])), np.array([place]))[1].matrix
        return 0 if matrix is None else int(matrix.shape[1])

    def age(self, now: float, half_life: float | None) -> None:
        if now > self.aged_at:
            if half_life:
                self.agent.decay(decay_rate=0.5, steps=(now - self.aged_at) / half_life)
            self.aged_at = now


class Template:
    """What the code brings to a stored state: its functions, its policy and its half-life."""

    def __init__(self, agent: BaseAgent[Any], half_life: float | None) -> None:
        self.agent, self.half_life = twin_of(agent), half_life
        self.reader = Reader(tokens=lent_objects(agent))

    def first(self, now: float) -> Stored:
        return State(self.agent, [arm.action_token for arm in self.agent.arms], [], now).stored()

    def open(self, stored: Stored) -> State:
        agent = restore(stored.agent, "The stored agent", self.agent, follow=True)
        declared, retired = self.tokens(stored.declared), self.tokens(stored.retired)
        return State(agent, declared, retired, stored.aged_at, stored.features, stored.version)

    def tokens(self, text: str) -> list[Any]:
        return list(self.reader.value(json.loads(text)))

    def learn(
        self, stored: Stored, rows: Sequence[Row], now: float
    ) -> tuple[Stored, dict[str, str]]:
        """The state after these decisions, and why any could not be learned.

        A user's code may raise on some rows. Halving finds those, so that they hold up no others.
        """
        failures, parts = {}, [rows]
        while parts:
            part, state = parts.pop(), self.open(stored)
            try:
                state.age(now, self.half_life)
                self._teach(state, part)
                stored = state.stored()
            except Exception as error:
                if len(part) > 1:
                    parts += part[len(part) // 2 :], part[: len(part) // 2]
                else:
                    failures[part[0].id] = ascii(error)
        if failures:
            message = "%d decisions could not be learned, and will be tried again. %s: %s"
            logger.error(message, len(failures), *next(iter(failures.items())))
        return stored, failures

    def _teach(self, state: State, rows: Sequence[Row]) -> None:
        engine, (tokens, chances, outcomes) = engine_of(state.agent), read_slots(rows, self.reader)
        owner = np.repeat(np.arange(len(rows)), [len(slate) for slate in tokens])
        weight = None
        if self.half_life:  # an outcome is as old as its decision, whenever it is learned
            ages = state.aged_at - np.array([row.decided_at for row in rows])
            weight = 0.5 ** (np.maximum(ages, 0) / self.half_life)[owner]
        X = len(rows) if rows[0].context is None else read_rows([row.context for row in rows])
        y = checks.array(list(chain(*outcomes)))
        contexts = engine.read(X).take(owner)
        feedback = named_feedback(engine.model.roster, contexts, y, weight, list(chain(*tokens)))
        features = state.count_features(contexts, feedback.arms[0])
        if state.features and features != state.features:
            raise ValueError(f"The code makes {features} features, but {state.features} are stored")
        state.features = features
        feedback.probabilities = np.array(list(chain(*chances)))
        engine.learn(feedback)


def write_tokens(tokens: Iterable[Any]) -> str:
    writer = Writer()
    return to_json([writer.token(token) for token in tokens])
