"""The base of `DurableAgent`: an open bandit, and a worker that is started when a call needs it."""

from contextlib import suppress
from functools import cached_property
from typing import Any, Generic, Self

from bayesarms.agents import BaseAgent, engine_of
from bayesarms.core.types import Token
from bayesarms.serving._arguments import read_name
from bayesarms.serving._bandit import Bandit
from bayesarms.serving._outages import Outages
from bayesarms.serving._worker import Worker
from bayesarms.serving.db import Database
from bayesarms.serving.replica import Template
from bayesarms.storage import MissingCodeError, restore


class Connected(Generic[Token]):
    _serves = False
    """Whether calls answer from memory while the database is away."""

    def sync(self) -> None:
        """Learn all that is due, and pick up what other workers have learned or changed."""
        self._worker.sync()
        self._outages.away = False

    def close(self) -> None:
        """Close the connections. Nothing is held back in memory, so a crash loses no more."""
        self._outages.close()
        if self._loaded:
            self._worker.close()
        self._database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _connect(self, database: Database, name: str, clock: Any, agent: Any) -> None:
        labels = list(engine_of(agent).model.labels()) if agent else ()
        self._database = database
        self._bandit = Bandit(database, read_name("name", name), clock, labels)
        self._outages = Outages(self._bandit.decisions)

    @cached_property
    def _worker(self) -> Worker:
        """For a bandit that was opened with no code, its stored agent is the template."""
        policy = self._bandit.settings().policy or {}
        if ("own" in policy or policy.get("lent")) and not self._database.read_only:
            raise MissingCodeError("its policy")
        saved = self._bandit.saved(whole=True)[1]
        agent = restore(saved.agent, "The stored agent", None)
        engine_of(agent).model.reorder(list(self._bandit.arms()[1]))  # paused ones are saved last
        return self._join(agent)

    @property
    def _loaded(self) -> bool:
        return "_worker" in vars(self)

    def _join(self, agent: BaseAgent[Any]) -> Worker:
        worker = Worker(self._bandit, Template(agent), 1.0, background=False, early=True)
        worker.join()
        return worker

    def _refresh(self) -> None:
        if self._loaded:
            self._worker.refreshed(self._worker.replica)

    def _sync_if_possible(self, thorough: bool = False) -> None:
        """Without its code, or the right to write, the learning is left to the other workers."""
        if not self._database.read_only:
            with suppress(*[] if self._loaded else [MissingCodeError]):
                self._worker.sync(thorough)

    def _rows(self, X: Any, n: int | None) -> Any:
        """What the agent takes first: the contexts, or a number of rows."""
        if self._worker.template.contextual and (X is None or n is not None):
            raise TypeError("This agent chooses by context: pass X, and no n")
        if X is not None and n is not None:
            raise TypeError("This agent takes no context: pass only n")
        return X if X is not None else 1 if n is None else n
