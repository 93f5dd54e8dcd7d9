"""`DurableAgent`: how it opens a bandit, decides and takes rewards."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from datetime import timedelta
from enum import Enum
from functools import cached_property
from typing import Any, Literal

from sqlalchemy import URL

from bayesarms.agents import UNLOGGED, BaseAgent, Decision
from bayesarms.core import checks, display
from bayesarms.core.types import (
    Available,
    Candidates,
    Number,
    Numbers,
    Offsets,
    Outcomes,
    Table,
    Token,
)
from bayesarms.inputs import as_array, count_rows
from bayesarms.serving._arguments import Name, read_name, read_seconds, read_unit
from bayesarms.serving._controls import Controls
from bayesarms.serving._reports import Reports
from bayesarms.serving._requests import Call, Requests
from bayesarms.serving._rewards import Rewards
from bayesarms.serving._worker import Worker
from bayesarms.serving.db import Database, OutageError, names, plain_tokens, prepare
from bayesarms.serving.replica import Template

_UNLOGGED_ID = re.compile(UNLOGGED + r"[0-9a-f]{23}")


class Stored(Enum):
    """The default of a setting that follows what is stored. None is a value, so it cannot serve."""

    STORED = "as stored"

    def __repr__(self) -> str:
        return "<as stored>"


STORED = Stored.STORED


def bandits(url: str | URL, *, timeout: float | timedelta = 30.0) -> list[str]:
    """List a database's bandits. It writes nothing.

    Args:
        url: The database.
        timeout: The longest wait for it, in seconds.

    Returns:
        Their names, in order.

    Raises:
        FileNotFoundError: If there is no such SQLite file.
        ConnectionError: If the database is away.

    Examples:
        >>> import tempfile
        >>> from bayesarms import Agent
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     DurableAgent(Agent(["A", "B"]), url := f"sqlite:///{folder}/a.db", name="x").close()
        ...     bandits(url)
        ['x']
    """
    with closing(Database(url, _timeout(timeout), "ro")) as database:
        return database.run(names)


class DurableAgent(Reports[Token], Controls[Token]):
    """Serves one bandit from any number of threads, processes and machines.

    A decision is on disk before it is returned and a reward before it is acknowledged, and each
    is learned exactly once. While the database is away, calls raise `ConnectionError`.

    The window, default reward, half-life and period are stored with the bandit, as are the agent's
    budget, floors and built-in policy. One that is left out follows what is stored. One that is
    given, None too, replaces it for every worker.

    Args:
        agent: The arms, learners and policy. It is a template: it stays untouched, its evidence
            counts only when the bandit is first created, and its seed is not used.
        url: The database: `sqlite:///path` or `postgresql://user:password@host/database`.
        name: The bandit's name. Many can share a database.
        reward_window: A deadline for a decision's reward, after which it is learned. If none was
            ever given, a decision is learned after 30 minutes, and a later reward corrects that.
            With None it is learned once its reward has come, and never without one.
        default_reward: The outcome of a decision that gets no reward: at first 0. With None, such
            a decision is not learned.
        half_life: Halve the weight of an outcome each time that it grows this much older.
        sync_interval: How stale a worker may be before it catches up.
        migrate: If the agent's arms, priors, arm features or positions are not the stored ones,
            adopt them and keep the evidence. Otherwise that is an error.
        clock: Gives the time in seconds since the epoch.
        background: Learn in a thread, on a second copy of the agent, so that no request waits.
        timeout: The longest wait for the database, in seconds.
        on_outage: With `"serve"`, `decide` answers from memory while the database is away.
            Those decisions are not `logged`, and are never learned.
        period: Make the agent's periods this long, counted from 1970 in UTC. By default it
            chooses their length itself.
        learn_early: For an `Agent`, let open decisions inform choices, each compared with others
            of its age.
        log_candidates: Log every request's whole list of candidates and offsets, so that `log` can
            give them to `evaluate`. Otherwise only the slate's are logged, which learning needs.

    Raises:
        ValueError: If an argument is invalid, or the agent does not fit the stored bandit.
        ConnectionError: If the database is away, whatever `on_outage` is.

    Examples:
        >>> import tempfile
        >>> from bayesarms import Agent, Arm, BetaBernoulli, ThompsonSampling
        >>> agent = Agent([Arm(t, learner=BetaBernoulli()) for t in "AB"], ThompsonSampling())
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     url, week = f"sqlite:///{folder}/bandits.db", timedelta(days=7)
        ...     with DurableAgent(agent, url, reward_window=week) as live:
        ...         (decision,) = live.decide(unit="visitor-9")
        ...         live.decide(unit="visitor-9") == [decision]
        ...         live.add_reward(decision.id, 1, event="order-17")
        ...         live.add_reward(decision.id, 1, event="order-17")
        ...         live.status().backlog
        True
        True
        False
        0
    """

    _whole_lists = False

    def __init__(
        self,
        agent: BaseAgent[Token],
        url: str | URL = "sqlite:///bandits.db",
        *,
        name: str = "default",
        reward_window: timedelta | Stored | None = STORED,
        default_reward: Outcomes | Stored | None = STORED,
        half_life: timedelta | Stored | None = STORED,
        sync_interval: timedelta = timedelta(seconds=1),
        migrate: bool = False,
        clock: Callable[[], float] = time.time,
        background: bool = False,
        timeout: float | timedelta = 30.0,
        on_outage: Literal["raise", "serve"] = "raise",
        period: timedelta | Stored | None = STORED,
        learn_early: bool = True,
        log_candidates: bool = False,
    ) -> None:
        _check_agent("agent", agent)
        if on_outage not in ("raise", "serve"):
            raise ValueError(f"on_outage must be 'raise' or 'serve', got {on_outage!r}")
        lengths = {"reward_window": reward_window, "half_life": half_life, "period": period}
        given: dict[str, Any] = {
            key: checks.optional(read_seconds)(key, length)
            for key, length in lengths.items()
            if length is not STORED
        }
        if reward_window is not STORED:
            given["accepts_late"] = False
        if default_reward is not STORED:
            if (values := as_array(default_reward)).size != 1:
                raise ValueError(f"default_reward must be one outcome, got {default_reward!r:.80}")
            (given["default_reward"],) = plain_tokens(values.reshape(1).tolist())
        interval = read_seconds("sync_interval", sync_interval, zero=True)
        template = Template(agent)
        self._connect(Database(url, _timeout(timeout)), name, clock, agent)
        self._serves, self._whole_lists = on_outage == "serve", bool(log_candidates)
        self._worker = Worker(self._bandit, template, interval, bool(background), bool(learn_early))
        try:
            self._worker.start(given, migrate)
        except BaseException:
            self.close()
            raise

    @classmethod
    def open(
        cls,
        url: str | URL,
        name: str = "default",
        *,
        like: BaseAgent[Any] | None = None,
        read_only: bool = False,
        timeout: float | timedelta = 30.0,
        clock: Callable[[], float] = time.time,
    ) -> "DurableAgent[Any]":
        """Open a stored bandit, with its own agent and settings. It never creates one.

        The agent is loaded by the first call that needs it. `status`, `history`, `settings`,
        `totals`, `log`, `compare`, `ship`, pausing and resuming work even if it needs missing code.

        Args:
            url: The database.
            name: The bandit's name.
            like: An agent that supplies the parts that are code, as for `bayesarms.load`.
            read_only: Write nothing, and so learn nothing that other workers have not. Calls that
                would write raise `PermissionError`.
            timeout: The longest wait for the database, in seconds.
            clock: Gives the time in seconds since the epoch.

        Returns:
            A worker like any other.

        Raises:
            ValueError: If there is no such bandit, or `like` does not fit it.
            FileNotFoundError: If there is no such SQLite file.
        """
        if like is not None:
            _check_agent("like", like)
        self = cls.__new__(cls)
        database = Database(url, _timeout(timeout), "ro" if read_only else "rw")
        self._connect(database, name, clock, like)

        def check() -> None:
            if like is not None:
                self._worker = self._join(like)

        try:
            if self._bandit.name not in (known := database.run(names)):
                advice = display.suggest(self._bandit.name, known)
                raise ValueError(f"{database.label} has no bandit {name!r}. {advice}")
            prepare(database, check)
            check()
        except BaseException:
            self.close()
            raise
        return self

    def decide(
        self,
        X: Table | None = None,
        *,
        n: int | None = None,
        top_k: int | None = None,
        available: Available[Token] | None = None,
        candidates: Candidates | None = None,
        offset: Offsets | None = None,
        key: Name | None = None,
        unit: Name | None = None,
    ) -> list[Decision[Token]]:
        """Choose and log, as the agent's `decide` chooses.

        Args:
            X: The contexts of a contextual agent, of shape (rows, columns).
            n: For an `Agent`, how many choices to make: one by default.
            top_k: Make each choice a slate of this many arms.
            available: The tokens that may be chosen, or a boolean mask of shape (rows, arms).
            candidates: For a `SharedModelAgent`, the items to choose from, as for its `pull`.
            offset: Likewise, a number to add to each one's prediction.
            key: Names the request. A repeat gets the first call's decisions, whatever it asks.
            unit: Names the visitor, for a call of one row. Later visits get the first visit's
                decision. While its arm is paused or unavailable, or another is shipped, it shows
                another arm under the same id, so that the unit still counts once, for its first.

        Returns:
            A `Decision` for each row, with an `id`.

        Raises:
            TypeError: If a column of X or `candidates` would not come back from the log as it is.
            ValueError: If the agent refuses the request.
        """
        key = None if key is None else read_name("key", key)
        rows = self._rows(X, n)
        if unit is not None:
            contextual, unit = self._worker.template.contextual, read_unit(unit)
            if (count := count_rows(rows) if contextual else checks.integer("n", rows)) != 1:
                raise ValueError(f"A unit has one decision, but this call asks for {count}")
        call = Call(rows, top_k, _kept(available), _kept(candidates), _kept(offset), key, unit)
        began = time.monotonic()
        if not self._outages.away or self._database.closed:
            try:
                return self._requests.decide(call)
            except OutageError as error:
                if not self._serves:
                    raise
                self._outages.note(error, began)
        return self._outages.mark(self._worker.replica.decider.decide(*call.request)[0])

    def reward(
        self, decision: str | Decision[Token], y: Outcomes, *, cost: Numbers | None = None
    ) -> bool:
        """Record the whole outcome of a decision. Nothing can then be added to it.

        Args:
            decision: The decision, or its id.
            y: The outcome. A slate takes one value a slot.
            cost: What it cost, if the budget learns costs; likewise. It may come with a repeat of
                the outcome. Until it does, the decision is taken to cost what was expected.

        Returns:
            True; or False if the same outcome was already recorded, or the decision not logged.

        Raises:
            RewardError: If the id is unknown, or the outcome invalid, conflicting or late.
        """
        rewards = self._rewards(decision)
        return rewards is not None and rewards.record(y, cost)

    def add_reward(
        self,
        decision: str | Decision[Token],
        y: Number,
        *,
        event: Name | None = None,
        slot: int | None = None,
        cap: float | None = None,
        metric: str | None = None,
        cost: Number | None = None,
    ) -> bool:
        """Add to a decision's outcome, as for an order or a click.

        Args:
            decision: The decision, or its id.
            y: The amount. A negative one, such as a refund, must leave a valid outcome.
            event: Names what happened, so that it counts once for this decision. It is needed
                unless the outcome has a limit.
            slot: For a slate, which slot, counted from 0.
            cap: Where the outcome stops. One that lies between 0 and 1 stops at 1 in any case.
            metric: Add to this other metric, which is logged for `compare` and is not learned.
            cost: What the event cost, if the budget learns costs.

        Returns:
            True; or False for a repeat, for an outcome that is at its limit and an addition with
            no event, or if the decision was not logged.

        Raises:
            RewardError: As `reward` does. It is a conflict if `reward` has given the whole
                outcome, or if the event was recorded with another amount or slot.
            ValueError: If there is no reward window, or neither an event nor a limit.
        """
        event = None if event is None else read_name("event", event)
        if (rewards := self._rewards(decision)) is None:
            return False
        if metric not in (None, "reward"):
            if (slot, cap, cost) != (None, None, None):
                raise ValueError("A metric is for the whole decision, with no slot, cap or cost")
            return rewards.add_metric(y, read_name("metric", metric), event or "")
        return rewards.add(y, event, slot, cap, cost)

    def mark_seen(self, decision: str | Decision[Token], slots: int) -> bool:
        """Say that only the first slots of a slate were seen, so that the rest are not learned.

        Args:
            decision: The decision, or its id.
            slots: How many were seen, perhaps 0. The greatest number reported stands, and a slot
                with an added reward, or any outcome but the default, counts as seen.

        Returns:
            True; or False if as many were already reported, or the decision was not logged.

        Raises:
            RewardError: If the id is unknown, `slots` invalid or the window closed.
        """
        rewards = self._rewards(decision)
        return rewards is not None and rewards.mark_seen(slots)

    def __repr__(self) -> str:
        where = f"{self._database.label!r}, name={self._bandit.name!r}"
        if not self._loaded:
            return f"DurableAgent.open({where})"
        return f"DurableAgent({self._worker.replica.agent!r}, {where})"

    @cached_property
    def _requests(self) -> Requests:
        return Requests(self._worker, self._serves, self._whole_lists)

    def _rewards(self, decision: str | Decision[Token]) -> Rewards | None:
        """None for a decision that was served in an outage."""
        id_ = decision.id if isinstance(decision, Decision) else decision
        unlogged = isinstance(id_, str) and _UNLOGGED_ID.fullmatch(id_)
        return None if unlogged else Rewards(self._worker, id_)


def _kept(argument: Any) -> Any:
    """A request may be read more than once, which an iterator does not allow."""
    return list(argument) if isinstance(argument, Iterator) else argument


def _timeout(value: float | timedelta) -> float:
    seconds = value.total_seconds() if isinstance(value, timedelta) else value
    return checks.number("timeout", seconds, 0.001, 86_400)


def _check_agent(name: str, agent: Any) -> None:
    if not isinstance(agent, BaseAgent):  # it may be a URL with a password, so it is not shown
        raise TypeError(
            f"{name} must be one of bayesarms' three agents, got a {type(agent).__name__}"
        )
