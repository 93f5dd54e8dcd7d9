"""An agent whose decisions, rewards and evidence live in a database."""

import json
import re
import time
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from numbers import Integral
from typing import Any, Generic, Self
from uuid import UUID

from sqlalchemy import URL

from bayesarms.agents import Agent, BaseAgent, Decision, Summary, engine_of
from bayesarms.core import Arm, checks
from bayesarms.core.types import Token
from bayesarms.serving import _arms
from bayesarms.serving._database import Database
from bayesarms.serving._log import Log, read_log
from bayesarms.serving._replica import Replica
from bayesarms.serving._rewards import RewardError, write_reward
from bayesarms.serving._rows import read_rows, to_json, write_rows
from bayesarms.serving._state import Template, write_tokens
from bayesarms.serving._store import Row, Store
from bayesarms.serving._worker import Worker

_ID = re.compile(r"[0-9a-f]{32}")
_TEXT = re.compile(r"[^\x00\ud800-\udfff]{1,255}")


class DurableAgent(Generic[Token]):
    """Serves one bandit from any number of threads, processes and machines.

    A decision is on disk before it is returned and a reward before it is acknowledged, and each
    is learned exactly once. While the database is away, calls raise `ConnectionError`.

    Args:
        agent: The arms, learners and policy. It is a template: it stays untouched, its evidence
            counts only when the bandit is first created, and its seed is not used.
        url: The database: `sqlite:///path` or `postgresql://user:password@host/database`.
        name: The bandit's name. Many can share a database.
        reward_window: How long a decision waits for its reward. It is learned when that ends.
            With None it is learned once its reward has come, and never without one.
        default_reward: The outcome of a decision whose window closes in silence.
        half_life: Halve the weight of an outcome each time that it grows this much older.
        sync_interval: How stale a worker may be before a call makes it catch up.
        migrate: If the agent's arms, priors or arm features are not the stored ones, adopt them
            and keep the evidence. Otherwise that is an error.
        clock: Gives the time in seconds since the epoch.
    """

    def __init__(
        self,
        agent: BaseAgent[Token],
        url: str | URL = "sqlite:///bandits.db",
        *,
        name: str = "default",
        reward_window: timedelta | None = timedelta(minutes=30),
        default_reward: Any = 0.0,
        half_life: timedelta | None = None,
        sync_interval: timedelta = timedelta(seconds=1),
        migrate: bool = False,
        clock: Callable[[], float] = time.time,
    ) -> None:
        if not isinstance(agent, BaseAgent):
            raise TypeError(f"agent must be one of bayesarms' three agents, got {agent!r:.80}")
        self._window = checks.optional(_period)("reward_window", reward_window)
        self._interval, self._clock = _period("sync_interval", sync_interval, zero=True), clock
        self._template = Template(agent, checks.optional(_period)("half_life", half_life))
        self._contextual = not isinstance(agent, Agent)
        self._store = Store(Database(url), _text("name", name))
        silence = () if reward_window is None else (default_reward,)
        try:
            self._worker = Worker(self._store, self._template, silence, self._now(), migrate)
        except BaseException:
            self.close()
            raise

    def decide(
        self,
        X: Any = None,
        *,
        n: int | None = None,
        top_k: int | None = None,
        available: Any = None,
        key: str | int | UUID | None = None,
    ) -> list[Decision[Token]]:
        """Choose and log, as the agent's `decide` chooses. Each `Decision` has an `id`.

        Args:
            X: The contexts of a contextual agent.
            n: For an `Agent`, how many choices to make: one by default.
            top_k: Make each choice a slate of this many arms.
            available: The tokens that may be chosen, or a boolean mask of shape (rows, arms).
            key: Names the request. A repeat gets the first call's decisions, whatever it asks.
        """
        now, key = self._now(), None if key is None else _text("key", key)
        replica = self._worker.current(now, self._interval)
        try:
            chosen, contexts = self._choose(replica, X, n, top_k, available)
        except ValueError:  # the arms or columns may have changed, since the first call or just now
            if key is not None and (first := self._store.by_key(key)):
                return self._decisions(first)
            if self._store.poll(now)[0] == replica.state.version:
                raise
            chosen, contexts = self._choose(self._worker.reload(), X, n, top_k, available)
        closes_at = None if self._window is None else now + self._window
        rows: list[dict[str, Any]] = [
            {
                "bandit": self._store.name,
                "id": self._store.new_id(now),
                "key": key,
                "part": part,
                "decided_at": now,
                "closes_at": closes_at,
                "due_at": closes_at,
                "tokens": write_tokens(decision.tokens),
                "probabilities": to_json(decision.probabilities),
                "default_reward": self._worker.default,
                "context": context,
            }
            for part, (decision, context) in enumerate(zip(chosen, contexts, strict=True))
        ]
        if rows and (earlier := self._store.append(rows, key)):
            return self._decisions(earlier)
        return [
            Decision(d.tokens, d.probabilities, d.context, row["id"])
            for d, row in zip(chosen, rows, strict=True)
        ]

    def reward(self, decision: str | Decision[Token], y: Any) -> bool:
        """Record the outcome of a decision, given by its id. A slate takes one value a slot.

        Returns:
            True, or False if the same outcome had already been recorded.

        Raises:
            RewardError: If the id is unknown, or the outcome invalid, conflicting or late.
        """
        id_ = decision.id if isinstance(decision, Decision) else decision
        row = self._store.find(id_) if isinstance(id_, str) and _ID.fullmatch(id_) else None
        if id_ is None or row is None:
            raise RewardError(f"{self._store.name!r} has no decision {id_!r:.80}", "unknown")
        tokens, members = self._template.tokens(row.tokens), self._worker.replica.members
        if not all(token in members for token in tokens):
            members = self._worker.reload().members
        value = write_reward(members, tokens, y)
        if row.reward is None:
            if self._store.reward(id_, value, self._now()):
                return True
            row = self._store.find(id_)  # another worker may have been quicker
        if row is None or row.reward is None:
            raise RewardError(f"The reward window of decision {id_} has closed", "late")
        if row.reward != value:
            raise RewardError(f"Decision {id_} already has the reward {row.reward}", "conflict")
        return False

    def sync(self) -> None:
        """Learn all that is due, and pick up what other workers have learned or changed."""
        self._worker.sync(self._now())

    @property
    def arms(self) -> list[Arm[Token]]:
        """The arms being served, in the order that masks use. Their learners are for reading."""
        return self._worker.current(self._now(), self._interval).agent.arms

    def summary(self, X: Any = None, *, level: float = 0.95) -> Summary[Token]:
        """Who is winning, after a sync. A contextual agent takes one row of X."""
        self.sync()
        engine = engine_of(self._worker.replica.agent)
        with engine.lock:
            return engine.summarise(self._request(X, None), level)

    def snapshot(self) -> Any:
        """An ordinary agent with all that is known after a sync, to save, evaluate or simulate."""
        self.sync()
        replica = Replica(self._template, self._store.state())
        replica.age(self._now())
        return replica.agent

    def log(self, *, since: datetime | None = None, slot: int = 0) -> Log:
        """The decisions that have been learned, after a sync; of slates, the arm in one slot."""
        if since is not None and not isinstance(since, datetime):
            raise TypeError(f"since must be a datetime, got {since!r}")
        slot = checks.integer("slot", slot, least=0)
        self.sync()
        batches = self._store.learned(since.timestamp() if since else 0.0)
        return read_log(batches, self._template.reader, slot)

    def add_arm(self, arm: Arm[Token], features: Any = None) -> None:
        """Add a copy of an arm for every worker. A retired arm comes back with its evidence."""
        if not isinstance(arm, Arm):
            raise TypeError(f"arm must be an Arm, got {arm!r}")
        self._worker.change(lambda state: _arms.add(state, self._template.agent, arm, features))

    def remove_arm(self, token: Token) -> None:
        """Retire an arm for every worker. Its outstanding rewards are still learned."""
        self._worker.change(lambda state: _arms.retire(state, token))

    def prune(self, older_than: timedelta) -> int:
        """Delete old decisions, and say how many. What was learned from them stays.

        Their ids and keys are forgotten. A decision whose window is still open is kept.
        """
        before = self._now() - _period("older_than", older_than, zero=True)
        self.sync()
        return self._store.prune(before)

    def close(self) -> None:
        """Close the connections. Nothing is held back in memory, so a crash loses no more."""
        self._store.database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        agent, store = self._worker.replica.agent, self._store
        return f"DurableAgent({agent!r}, {store.database.label!r}, name={store.name!r})"

    def _now(self) -> float:
        return checks.number("clock()", self._clock(), 0, 1e10)

    def _request(self, X: Any, n: int | None) -> Any:
        """What the agent takes first: the contexts, or a number of rows."""
        if self._contextual and (X is None or n is not None):
            raise TypeError("This agent chooses by context: pass X, and no n")
        if X is not None and n is not None:
            raise TypeError("This agent takes no context: pass only n")
        return X if X is not None else 1 if n is None else n

    def _choose(
        self, replica: Replica, X: Any, n: int | None, top_k: int | None, available: Any
    ) -> tuple[list[Decision[Token]], Sequence[str | None]]:
        """Decisions, and their contexts as they will be logged."""
        request = self._request(X, n)
        if not self._contextual:
            if type(request) is int and request == 1:
                top_k = None if top_k is None else checks.integer("top_k", top_k)
                return [replica.draw(top_k, available)], [None]
            chosen = replica.decide(request, top_k, available)
            return chosen, [None] * len(chosen)
        if not (texts := write_rows(X, replica.columns)):
            return [], []
        logged = read_rows(texts)  # decide on just what will be learned from
        chosen = replica.decide(logged, top_k, available)
        if engine_of(replica.agent).model.columns == replica.columns:
            return chosen, texts
        self._worker.change(lambda state: state.bind(logged))
        return self._choose(self._worker.replica, X, n, top_k, available)

    def _decisions(self, rows: Sequence[Row]) -> list[Decision[Token]]:
        return [
            Decision(
                tuple(self._template.tokens(row.tokens)),
                tuple(json.loads(row.probabilities)),
                row.context and read_rows([row.context]),
                row.id,
            )
            for row in rows
        ]


def _period(name: str, value: Any, zero: bool = False) -> float:
    if not isinstance(value, timedelta) or value < timedelta(0) or not (value or zero):
        raise ValueError(f"{name} must be a positive timedelta, got {value!r}")
    return value.total_seconds()


def _text(name: str, value: Any) -> str:
    if not isinstance(value, str | Integral | UUID) or not _TEXT.fullmatch(text := str(value)):
        raise ValueError(f"{name} must be text of 1 to 255 characters, no NUL, got {value!r:.80}")
    return text
