"""An agent whose decisions, rewards and evidence live in a database."""

import re
import time
from collections import ChainMap
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from typing import Any, Generic, Literal, Self

from sqlalchemy import URL

from bayesarms.agents import UNLOGGED, BaseAgent, Decision, Summary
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
from bayesarms.inputs import count_rows
from bayesarms.serving._comparing import check_comparable, compare_log
from bayesarms.serving._log import Log, read_log
from bayesarms.serving._outages import Outages
from bayesarms.serving._requests import Call, Name, Requests, read_name, read_unit
from bayesarms.serving._rewards import RewardError, Rewards
from bayesarms.serving._status import Status
from bayesarms.serving._threads import logger
from bayesarms.serving._worker import Worker
from bayesarms.serving.db import Database, OutageError
from bayesarms.serving.replica import Template, addition, retirement

_ID = re.compile(r"[0-9a-f]{32}")
_UNLOGGED_ID = re.compile(UNLOGGED + r"[0-9a-f]{23}")
_DEFAULT_WINDOW = timedelta(minutes=30)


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
            With None it is learned once its reward has come, and never without one. A unit's
            window starts at its first visit, so with units you will want days, not minutes.
        default_reward: The outcome of a decision whose window closes in silence.
        half_life: Halve the weight of an outcome each time that it grows this much older.
        sync_interval: How stale a worker may be before it catches up.
        migrate: If the agent's arms, priors, arm features or positions are not the stored ones,
            adopt them and keep the evidence. Otherwise that is an error.
        clock: Gives the time in seconds since the epoch.
        background: Learn in a thread, on a second copy of the agent, so that no request waits.
        timeout: The longest wait for the database, in seconds.
        on_outage: With `"serve"`, `decide` answers from memory while the database is away.
            Those decisions are not `logged`, and are never learned.
        period: Compare arms only within periods of this length, counted from 1970 in UTC, so that
            drift cannot mislead. It is stored: every worker follows the latest length given.
        learn_early: Count decisions provisionally while their windows are open, each against
            others of its age. This and `period` need arms that are all `BetaBernoulli`, all
            `GammaPoisson` or all `ZeroInflated`.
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
        reward_window: timedelta | None = _DEFAULT_WINDOW,
        default_reward: Outcomes = 0.0,
        half_life: timedelta | None = None,
        sync_interval: timedelta = timedelta(seconds=1),
        migrate: bool = False,
        clock: Callable[[], float] = time.time,
        background: bool = False,
        timeout: float | timedelta = 30.0,
        on_outage: Literal["raise", "serve"] = "raise",
        period: timedelta | None = None,
        learn_early: bool = False,
        log_candidates: bool = False,
    ) -> None:
        if not isinstance(agent, BaseAgent):
            raise TypeError(f"agent must be one of bayesarms' three agents, got {agent!r:.80}")
        if on_outage not in ("raise", "serve"):
            raise ValueError(f"on_outage must be 'raise' or 'serve', got {on_outage!r}")
        window = checks.optional(_seconds)("reward_window", reward_window)
        interval = _seconds("sync_interval", sync_interval, zero=True)
        timeout = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
        self._database = Database(url, checks.number("timeout", timeout, 0.001, 86_400))
        silence = () if window is None else (default_reward,)
        if learn_early and window is None:
            raise ValueError("learn_early needs a reward_window; with none, rewards count at once")
        length = checks.optional(_seconds)("period", period)
        halving = checks.optional(_seconds)("half_life", half_life)
        self._template = Template(agent, halving, silence, bool(learn_early))
        self._name, self._serves = read_name("name", name), on_outage == "serve"
        self._window_is_default = reward_window is _DEFAULT_WINDOW
        self._worker = Worker(
            self._database, self._name, self._template, clock, interval, bool(background)
        )
        self._requests = Requests(self._worker, window, self._serves, bool(log_candidates))
        self._outages = Outages(self._worker.decisions)
        try:
            self._worker.open(migrate, length, window)
        except BaseException:
            self.close()
            raise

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
                decision, whatever they ask, until one of its arms is retired. Its reward window
                starts at the first visit, and the default of 30 minutes is rarely long enough.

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

    def reward(self, decision: str | Decision[Token], y: Outcomes) -> bool:
        """Record the whole outcome of a decision. Nothing can then be added to it.

        Args:
            decision: The decision, or its id.
            y: The outcome. A slate takes one value a slot.

        Returns:
            True; or False if the same outcome was already recorded, or the decision not logged.

        Raises:
            RewardError: If the id is unknown, or the outcome invalid, conflicting or late.
        """
        rewards, replica = self._rewards(decision), self._worker.replica
        arms = ChainMap[Any, Any](replica.model.arms, replica.retired)
        return rewards is not None and rewards.record(y, arms)

    def add_reward(
        self,
        decision: str | Decision[Token],
        y: Number,
        *,
        event: Name | None = None,
        slot: int | None = None,
        cap: float | None = None,
    ) -> bool:
        """Add to a decision's outcome while its window is open, as for an order or a click.

        Args:
            decision: The decision, or its id.
            y: The amount. A negative one, such as a refund, must leave a valid outcome.
            event: Names what happened, so that it counts once for this decision. It is needed
                unless the outcome has a limit.
            slot: For a slate, which slot, counted from 0.
            cap: Where the outcome stops. One that lies between 0 and 1 stops at 1 in any case.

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
        return rewards is not None and rewards.add(y, event, slot, cap)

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
        """Forget a unit, so that its next visit is a first one. Its decision stays, unlinked.

        Args:
            unit: As it was given to `decide`.

        Returns:
            Whether it was known.
        """
        return self._worker.decisions.forget(read_unit(unit))

    def sync(self) -> None:
        """Learn all that is due, and pick up what other workers have learned or changed."""
        self._worker.sync()
        self._outages.away = False

    def status(self) -> Status:
        """How the bandit and this worker are doing. It learns nothing and takes no lock.

        Returns:
            The backlog, its lag, and the counts of failed and of unlogged decisions.

        Raises:
            ConnectionError: If the database is away, unless `on_outage` is `"serve"`.
        """
        worker, outages = self._worker, self._outages
        try:
            found = worker.journal.backlog(now := worker.now())
        except OutageError:
            if not self._serves:
                raise
            return Status(None, None, None, outages.unlogged, False, None)
        lag = 0.0 if found.since is None else max(now - found.since, 0.0)
        behind = max(found.version - worker.replica.version, 0)
        return Status(found.due, lag, found.failed, outages.unlogged, not outages.ongoing, behind)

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
        replica = self._worker.learning.load(now := self._worker.now())
        replica.age(now)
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
        if since is not None and not isinstance(since, datetime):
            raise TypeError(f"since must be a datetime, got {since!r}")
        slot = None if slot is None else checks.integer("slot", slot, least=0)
        self.sync()
        batches = self._worker.decisions.learned(since.timestamp() if since else 0.0)
        return read_log(batches, self._template.reader, self._worker.codec, slot)

    def compare(
        self, *, control: Token, level: float = 0.95, since: datetime | None = None
    ) -> Comparison:
        """Each arm's lift over a control, and a verdict, as from `bayesarms.experiments.compare`.

        It reads the decisions whose windows have closed and that have not been pruned, and of a
        slate the first slot. Arms are compared only within runs of 200 decisions in one period
        (a day, if none is set), so the split may move at any time, and only among decisions that
        had the same arms `available`.

        Args:
            control: The token of the arm to beat.
            level: The probability that all the intervals hold at every look.
            since: Leave out the decisions made earlier.

        Returns:
            The comparison of all the arms in the log, including retired ones.

        Raises:
            ValueError: If the control has no such decisions, the agent chooses by context, or
                its arms have reward functions.
        """
        check_comparable(self._template)
        log = self.log(since=since)
        restricted = self._worker.decisions.restricted(since.timestamp() if since else 0.0)
        return compare_log(log, restricted, control, self._worker.replica.period, level)

    def add_arm(self, arm: Arm[Token], features: Numbers | None = None) -> None:
        """Add a copy of an arm for every worker. A retired arm comes back with its evidence.

        Args:
            arm: The arm. Its learner may already have evidence.
            features: For a `SharedModelAgent`, its row of the `ArmFeatures` table.

        Raises:
            ValueError: If other workers could not serve it or learn from it. Nothing is stored.
        """
        if not isinstance(arm, Arm):
            raise TypeError(f"arm must be an Arm, got {arm!r}")
        example = self._worker.example()
        self._worker.edit(lambda replica: addition(replica, arm, features, example))

    def remove_arm(self, token: Token) -> None:
        """Retire an arm for every worker. Its outstanding rewards are still learned.

        Args:
            token: The arm's token.

        Raises:
            KeyError: If no such arm is being served.
            ValueError: If it is the last one.
        """
        self._worker.edit(lambda replica: retirement(replica, token))

    def prune(self, older_than: timedelta) -> int:
        """Delete old decisions. What was learned from them stays, and so do units' arms.

        Their ids, keys and events are forgotten. A decision whose window is still open is kept.

        Args:
            older_than: The age beyond which they go.

        Returns:
            How many were deleted.
        """
        return self._worker.prune(_seconds("older_than", older_than, zero=True))

    def close(self) -> None:
        """Close the connections. Nothing is held back in memory, so a crash loses no more."""
        self._outages.close()
        self._worker.close()
        self._database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        agent, label = self._worker.replica.agent, self._database.label
        return f"DurableAgent({agent!r}, {label!r}, name={self._name!r})"

    def _rows(self, X: Any, n: int | None) -> Any:
        """What the agent takes first: the contexts, or a number of rows."""
        if self._template.contextual and (X is None or n is not None):
            raise TypeError("This agent chooses by context: pass X, and no n")
        if X is not None and n is not None:
            raise TypeError("This agent takes no context: pass only n")
        return X if X is not None else 1 if n is None else n

    def _unit(self, unit: Name, rows: Any) -> str:
        contextual = self._template.contextual
        if (count := count_rows(rows) if contextual else checks.integer("n", rows)) != 1:
            raise ValueError(f"A unit has one decision, but this call asks for {count}")
        if self._window_is_default:
            self._window_is_default = False
            logger.warning(
                "Rewards count only for 30 minutes after a unit's first visit. Pass reward_window"
            )
        return read_unit(unit)

    def _rewards(self, decision: str | Decision[Token]) -> Rewards | None:
        """None for a decision that was served in an outage."""
        worker, id_ = self._worker, decision.id if isinstance(decision, Decision) else decision
        if isinstance(id_, str) and _UNLOGGED_ID.fullmatch(id_):
            return None
        row = worker.decisions.find(id_) if isinstance(id_, str) and _ID.fullmatch(id_) else None
        if row is None:
            raise RewardError(f"{self._name!r} has no decision {id_!r:.80}", "unknown")
        tokens, replica = self._template.tokens(row.tokens), worker.replica
        if replica.model.needs_arms and not all(map(replica.knows, tokens)):
            replica = worker.refreshed(replica) or replica
        learners = [replica.learner_of(token) for token in tokens]
        return Rewards(worker.decisions, row, tokens, learners, worker.now())


def _kept(argument: Any) -> Any:
    """A request may be read more than once, which an iterator does not allow."""
    return list(argument) if isinstance(argument, Iterator) else argument


def _seconds(name: str, value: Any, zero: bool = False) -> float:
    if not isinstance(value, timedelta) or value < timedelta(0) or not (value or zero):
        raise ValueError(f"{name} must be a positive timedelta, got {value!r}")
    return value.total_seconds()
