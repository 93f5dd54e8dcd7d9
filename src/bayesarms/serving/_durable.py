"""An agent whose decisions, rewards and evidence live in a database."""

import difflib
import json
import re
import time
from collections import ChainMap
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import closing, suppress
from datetime import datetime, timedelta
from enum import Enum
from functools import cached_property, partial
from typing import Any, Generic, Literal, Self

from sqlalchemy import URL

from bayesarms.agents import UNLOGGED, BaseAgent, Budget, BudgetStatus, Decision, Summary, engine_of
from bayesarms.core import Arm, checks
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
from bayesarms.experiments import Comparison
from bayesarms.inputs import as_array, count_rows, read_tokens
from bayesarms.serving._bandit import Bandit, Event, utc
from bayesarms.serving._comparing import compare_log, read_totals
from bayesarms.serving._log import Log, read_log
from bayesarms.serving._outages import Outages
from bayesarms.serving._requests import Call, Name, Requests, read_name, read_unit
from bayesarms.serving._rewards import RewardError, Rewards
from bayesarms.serving._status import Status, read_budget, read_status
from bayesarms.serving._worker import Worker
from bayesarms.serving.db import HOUR, Database, OutageError, names, plain_tokens, prepare
from bayesarms.serving.replica import Template, addition, plain_budget
from bayesarms.storage import MissingCodeError, restore

_ID = re.compile(r"[0-9a-f]{32}")
_UNLOGGED_ID = re.compile(UNLOGGED + r"[0-9a-f]{23}")


class Stored(Enum):
    """The default of a setting that follows what is stored. None cannot be: it is a value."""

    STORED = "as stored"

    def __repr__(self) -> str:
        return "<as stored>"


STORED = Stored.STORED
Metric = str | tuple[str, str]
"""The name of a metric, or of two for their ratio."""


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


class DurableAgent(Generic[Token]):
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
            key: checks.optional(_seconds)(key, length)
            for key, length in lengths.items()
            if length is not STORED
        }
        if reward_window is not STORED:
            given["accepts_late"] = False
        if default_reward is not STORED:
            if (values := as_array(default_reward)).size != 1:
                raise ValueError(f"default_reward must be one outcome, got {default_reward!r:.80}")
            (given["default_reward"],) = plain_tokens(values.reshape(1).tolist())
        interval, template = _seconds("sync_interval", sync_interval, zero=True), Template(agent)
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
        self, database = (
            cls.__new__(cls),
            Database(url, _timeout(timeout), "ro" if read_only else "rw"),
        )
        self._connect(database, name, clock, like)

        def check() -> None:
            if like is not None:
                self._worker = self._join(like)

        try:
            if self._bandit.name not in (known := database.run(names)):
                near = difflib.get_close_matches(self._bandit.name, known)
                advice = (
                    f"Did you mean {' or '.join(map(repr, near))}?"
                    if near
                    else f"It has {known[:20] or 'none'}"
                )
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
        unit = None if unit is None else self._unit(unit, rows)
        call = Call(rows, top_k, _kept(available), _kept(candidates), _kept(offset), key, unit)
        began = time.monotonic()
        if not self._outages.away or self._database.closed:
            try:
                return self._requests.decide(call)
            except OutageError as error:
                if not self._serves:
                    raise
                self._outages.note(error, began)
        return self._outages.mark(self._worker.replica.decide(*call.request)[0])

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
        rewards, replica = self._rewards(decision), self._worker.replica
        arms = ChainMap[Any, Any](replica.model.arms, replica.retired)
        return rewards is not None and rewards.paying(
            self._bandit, partial(rewards.record, y, arms), cost, None, None
        )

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
        rewards = self._rewards(decision)
        if rewards and metric not in (None, "reward"):
            if (slot, cap, cost) != (None, None, None):
                raise ValueError("A metric is for the whole decision, with no slot, cap or cost")
            return rewards.add_metric(y, read_name("metric", metric), event or "")
        return rewards is not None and rewards.paying(
            self._bandit, partial(rewards.add, y, event, slot, cap), cost, event, slot
        )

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

    def forget(self, unit: Name) -> bool:
        """Settle a unit's decision, and erase its context, key and events from every table.

        The decision's id is then unknown, and the unit's next visit is a first one.

        Args:
            unit: As it was given to `decide`.

        Returns:
            Whether it was known.
        """
        return self._worker.forget(read_unit(unit))

    def sync(self) -> None:
        """Learn all that is due, and pick up what other workers have learned or changed."""
        self._worker.sync()
        self._outages.away = False

    def status(self) -> Status:
        """How the bandit and this worker are doing. It learns nothing and takes no lock.

        Returns:
            Its problems, its arms, its backlog, and other counts.

        Raises:
            ConnectionError: If the database is away, unless `on_outage` is `"serve"`.
        """
        outages, version = self._outages, self._worker.replica.version if self._loaded else None
        try:
            return read_status(self._bandit, outages.unlogged, not outages.ongoing, version)
        except OutageError as error:
            if not self._serves:
                raise
            return Status(None, None, None, outages.unlogged, False, None, (f"{error}",))

    def history(self) -> list[Event]:
        """What has happened to the bandit.

        Returns:
            Its arms, settings, ships, exclusions and the changes that it found, oldest first.
        """
        return self._bandit.history()

    @property
    def budget(self) -> Budget | None:
        """The budget that all workers spend. Assigning another is `set_budget`."""
        return self._bandit.settings().read_budget(self._bandit.reader)

    @budget.setter
    def budget(self, budget: Budget | None) -> None:
        self.set_budget(budget)

    @property
    def budget_(self) -> BudgetStatus | None:
        """What all workers have `spent`, what is `remaining`, and the latest `price`."""
        return read_budget(self._bandit, self.budget)

    def set_budget(self, budget: Budget | None) -> None:
        """Replace the budget for every worker. What has been spent still counts.

        Args:
            budget: The new budget, or None for none.

        Raises:
            ValueError: If the policy or the floors cannot go with it.
        """
        self._refresh()
        engine = self._worker.learning.load(now := self._bandit.now()).engine
        engine.floor = engine_of(self._worker.template.agent).floor
        engine.set_budget(budget)
        self._bandit.ledger.open(0.0, 0.0, now)
        self._bandit.configure(lambda old: json.loads(old) | {"budget": plain_budget(budget)})
        self._refresh()

    @property
    def settings(self) -> dict[str, Any]:
        """The stored settings by their names, with the policy as text."""
        stored = self._bandit.settings()
        return self._bandit.readable(stored) | {"has_reward_functions": stored.has_reward_functions}

    @property
    def arms(self) -> tuple[Arm[Token], ...]:
        """The arms being served, in the order that masks use. Their learners are for reading."""
        try:
            replica = self._worker.replica if self._outages.away else self._worker.current()
        except OutageError:
            if not self._serves:
                raise
            replica = self._worker.replica
        return replica.agent.arms

    def summary(self, X: Table | None = None, *, level: float = 0.95) -> Summary[Token]:
        """Who is winning, after a sync.

        Args:
            X: For a contextual agent, one row.
            level: The probability that each interval holds.

        Returns:
            The summary of the arms being served.
        """
        rows = self._rows(X, None)
        self.sync()
        return self._worker.replica.summarise(rows, level)

    def snapshot(self) -> Any:
        """Copy all that is known after a sync, to save, evaluate or simulate.

        Returns:
            An ordinary agent of the template's class, without the retired arms.
        """
        self.sync()
        replica = self._worker.learning.load(now := self._bandit.now())
        self._worker.update(replica, now)
        return replica.agent

    def log(self, *, since: datetime | None = None, slot: int | None = 0) -> Log:
        """The decisions that have been learned, after a sync.

        Args:
            since: Leave out those made earlier.
            slot: Of slates, which slot to give, where it was seen. None gives a row for each.

        Returns:
            Their arms, rewards, probabilities and contexts, oldest first.

        Raises:
            TypeError: If `since` is not a datetime.
        """
        start, slot = (
            _timestamp("since", since, 0),
            None if slot is None else checks.integer("slot", slot, least=0),
        )
        self._sync_if_possible()
        return read_log(self._bandit, start, slot)

    def totals(
        self, *, since: datetime | None = None, every: timedelta = timedelta(hours=1)
    ) -> dict[str, Any]:
        """The first slot's learned outcomes by arm and time. It reads no decision, so it is quick.

        Pruned decisions count. Excluded ones do not, nor do those among `candidates`.

        Args:
            since: Start from the hour that holds this time.
            every: The length of a row's period, in whole hours.

        Returns:
            The columns arm, period, stratum, trials, reward, squares and probability, which unpack
            into `bayesarms.experiments.compare`. An arm may have several rows in a period.
        """
        hours, rest = divmod(_seconds("every", every), HOUR)
        if rest:
            raise ValueError(f"every must be a whole number of hours, got {every}")
        return read_totals(self._bandit, _timestamp("since", since, 0), int(hours))

    def compare(
        self,
        *,
        control: Token,
        since: datetime | None = None,
        metric: str | None = None,
        per: str | None = None,
        guardrails: Iterable[Metric] | Mapping[str, Metric] | None = None,
        segment: Hashable | None = None,
        covariate: Hashable | list[Hashable] | None = None,
        probability: bool = False,
        goal: Literal["higher", "lower"] = "higher",
        cap: float | None = None,
        peek: bool = True,
        level: float = 0.95,
    ) -> Comparison:
        """Each arm's lift over a control, and a verdict, as from `bayesarms.experiments.compare`.

        It reads the log, and of a slate the first slot. Arms are compared only among decisions
        that were close in time and could get the same arms, so the split may move at any time.

        Args:
            control: The token of the arm to beat.
            since: Leave out the decisions made earlier.
            metric: The name of the metric to judge, if not the reward.
            per: The name of a metric to divide it by.
            guardrails: The names of metrics that a winner must not raise. A pair is a ratio.
            segment: A column of X, each of whose values gets its own verdict.
            covariate: Columns of X that predict the outcome, to narrow the intervals.
            probability: Weight by the logged probabilities, which also gives `served`. That is
                always done for a contextual agent.
            goal: Whether a "higher" or a "lower" outcome is better.
            cap: An outcome above this counts as this.
            peek: False if this is the only look, at an end fixed in advance.
            level: The probability that all of a metric's intervals hold.

        Returns:
            The comparison of all the arms in the log, including paused ones.

        Raises:
            ValueError: If the control has no learned decisions, a name is unknown, or the arms
                have reward functions and no `metric` is named.
        """
        named: dict[str, Any] = {
            "metric": metric,
            "per": per,
            "guardrails": guardrails,
            "segment": segment,
        }
        named |= {"covariate": covariate, "probability": probability}
        options = {"control": control, "goal": goal, "cap": cap, "peek": peek, "level": level}
        return compare_log(self.log(since=since), self._bandit.settings(), named, **options)

    def add_arm(self, arm: Arm[Token] | Token, features: Numbers | None = None) -> None:
        """Add a copy of an arm for every worker, or resume a paused one with its evidence.

        Args:
            arm: The arm, whose learner may have evidence; or a token, for an arm like the others.
            features: For a `SharedModelAgent`, its row of the `ArmFeatures` table.

        Raises:
            ValueError: If other workers could not serve it or learn from it. Nothing is stored.
        """
        if not (self._loaded or isinstance(arm, Arm) or features is not None) and (
            self._bandit.known_as(arm) in self._bandit.arms()[1]
        ):
            self._bandit.set_served(arm, True)
            return
        example = self._worker.example()
        self._worker.add(lambda replica: addition(replica, arm, features, example))

    def remove_arm(self, token: Token) -> None:
        """Pause an arm for every worker. Its outstanding rewards are still learned.

        Args:
            token: The arm's token.

        Raises:
            KeyError: If no such arm is being served.
            ValueError: If it is the last one, or is shipped.
        """
        self._bandit.set_served(token, False)
        self._refresh()

    def ship(self, token: Token | None) -> None:
        """Give everyone this arm, returning units too, wherever it is available.

        Args:
            token: The arm, which heads any slate. None lets the policy choose again.

        Raises:
            KeyError: If no such arm is being served.
        """
        self._bandit.ship(token)
        self._refresh()

    def exclude(
        self,
        *,
        since: datetime | None = None,
        until: datetime | None = None,
        units: Iterable[Name] | None = None,
    ) -> int:
        """Take decisions out of the evidence, the log and the verdicts, as if they were never made.

        It cannot be undone. If it is interrupted, call it again.

        Args:
            since: Exclude the decisions made from this time on.
            until: Exclude those made before this time. Later decisions are never affected.
            units: Exclude the decisions of these units, within any times that are given.

        Returns:
            How many were newly excluded.

        Raises:
            ValueError: If nothing is given, or some of the decisions have been pruned.
        """
        if since is None and until is None and units is None:
            raise ValueError("Say what to exclude: since, until or units")
        if isinstance(units, str):
            raise TypeError(f"units must be a list, such as [{units!r}]")
        start, end = _timestamp("since", since, 0), _timestamp("until", until, 1e10)
        if start >= end:
            raise ValueError(f"since must be before until, got {since} and {until}")
        hashes = None if units is None else list(map(read_unit, read_tokens("units", units)))
        words = [(" from", since, start), (" until", until, end)]
        text = "".join(f"{word} {utc(at):%Y-%m-%d %H:%M:%S} UTC" for word, on, at in words if on)
        text += "" if hashes is None else f" of {len(hashes):,} units"
        count = self._bandit.exclude(start, end, hashes, text)
        self._sync_if_possible(thorough=True)
        return count

    def prune(self, older_than: timedelta) -> int:
        """Delete old decisions. What was learned from them stays, and so do units' arms.

        Their contexts, ids, keys and events are erased, and they take no more rewards.
        A decision whose window is still open is kept.

        Args:
            older_than: The age beyond which they go.

        Returns:
            How many were deleted.
        """
        return self._worker.prune(_seconds("older_than", older_than, zero=True))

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

    def __repr__(self) -> str:
        where = f"{self._database.label!r}, name={self._bandit.name!r}"
        return (
            f"DurableAgent({self._worker.replica.agent!r}, {where})"
            if self._loaded
            else f"DurableAgent.open({where})"
        )

    def _connect(
        self,
        database: Database,
        name: str,
        clock: Callable[[], float],
        agent: BaseAgent[Any] | None,
    ) -> None:
        labels = list(engine_of(agent).model.labels()) if agent else ()
        self._database, self._serves, self._whole_lists = database, False, False
        self._bandit = Bandit(database, read_name("name", name), clock, labels)
        self._outages = Outages(self._bandit.decisions)

    @cached_property
    def _worker(self) -> Worker:
        """For a bandit that was opened with no code, its stored agent is the template."""
        policy = self._bandit.settings().policy or {}
        if ("own" in policy or policy.get("lent")) and not self._database.read_only:
            raise MissingCodeError("its policy")
        return self._join(
            restore(self._bandit.saved(whole=True)[1].agent, "The stored agent", None)
        )

    @cached_property
    def _requests(self) -> Requests:
        return Requests(self._worker, self._serves, self._whole_lists)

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

    def _unit(self, unit: Name, rows: Any) -> str:
        contextual = self._worker.template.contextual
        if (count := count_rows(rows) if contextual else checks.integer("n", rows)) != 1:
            raise ValueError(f"A unit has one decision, but this call asks for {count}")
        return read_unit(unit)

    def _rewards(self, decision: str | Decision[Token]) -> Rewards | None:
        """None for a decision that was served in an outage."""
        worker, id_ = self._worker, decision.id if isinstance(decision, Decision) else decision
        if isinstance(id_, str) and _UNLOGGED_ID.fullmatch(id_):
            return None
        row = (
            self._bandit.decisions.find(id_)
            if isinstance(id_, str) and _ID.fullmatch(id_)
            else None
        )
        if row is None:
            raise RewardError(f"{self._bandit.name!r} has no decision {id_!r:.80}", "unknown")
        tokens, replica = worker.template.tokens(row.tokens), worker.replica
        if replica.model.needs_arms and not all(map(replica.knows, tokens)):
            replica = worker.refreshed(replica) or replica
        learners = [replica.learner_of(token) for token in tokens]
        return Rewards(self._bandit.decisions, row, tokens, learners, self._bandit.now())


def _kept(argument: Any) -> Any:
    """A request may be read more than once, which an iterator does not allow."""
    return list(argument) if isinstance(argument, Iterator) else argument


def _seconds(name: str, value: Any, zero: bool = False) -> float:
    if not isinstance(value, timedelta) or value < timedelta(0) or not (value or zero):
        raise ValueError(f"{name} must be a positive timedelta, got {value!r}")
    return value.total_seconds()


def _timeout(value: float | timedelta) -> float:
    seconds = value.total_seconds() if isinstance(value, timedelta) else value
    return checks.number("timeout", seconds, 0.001, 86_400)


def _timestamp(name: str, value: datetime | None, default: float) -> float:
    if value is not None and not isinstance(value, datetime):
        raise TypeError(f"{name} must be a datetime, got {value!r}")
    return default if value is None else value.timestamp()


def _check_agent(name: str, agent: Any) -> None:
    if not isinstance(agent, BaseAgent):  # it may be a URL with a password, so it is not shown
        raise TypeError(
            f"{name} must be one of bayesarms' three agents, got a {type(agent).__name__}"
        )
