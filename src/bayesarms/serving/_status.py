"""How a bandit is doing, for a health check or a dashboard."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from bayesarms.agents import Budget, BudgetStatus
from bayesarms.serving._bandit import Bandit, utc
from bayesarms.serving._delays import comparable_until
from bayesarms.serving.db import DECISIONS, HOUR, THIS_BANDIT, Row, id_at, read_sums
from bayesarms.serving.replica import Settings

DAY = 24 * HOUR

SURPRISE = 25
"""It is a problem if this many rewards or decisions were expected, and hardly any came."""

OFF_PACE = 0.15
"""A budget may be ahead or behind by this share, as traffic varies by the hour and day."""

MOST_ROWS = 50_000
"""No check reads more decisions than this."""


@dataclass(frozen=True)
class Status:
    """What `DurableAgent.status` found. If the database is away, what it holds is None or empty.

    Attributes:
        backlog: How many decisions are due, and not yet learned.
        lag: For how many seconds the oldest of those has been due; 0 if there is none.
        failed: How many decisions could not be learned, and wait to be tried again.
        unlogged: How many decisions this worker has served without logging them.
        connected: Whether the database answered, and this worker is logging its decisions.
        behind: How many stored changes this worker's copy of the agent lacks, if that is known.
        problems: A sentence for each thing that is wrong. It is empty when the bandit is healthy.
        decisions: How many decisions have been learned and not excluded, pruned ones too.
        arms: The tokens being served.
        paused: The tokens of the arms that have been removed, and can be resumed.
        shipped: The token that everyone gets, or None.
        budget: How its budget stands, if it has one.
        comparable_until: If some arms' late rewards take longer than others', the time after which
            decisions are too young for a verdict. Otherwise None.

    Examples:
        >>> status = Status(backlog=0, lag=0.0, failed=0, unlogged=0, connected=True, behind=0)
        >>> status.connected and not status.problems
        True
    """

    backlog: int | None
    lag: float | None
    failed: int | None
    unlogged: int
    connected: bool
    behind: int | None
    problems: tuple[str, ...] = ()
    decisions: int | None = None
    arms: tuple[Any, ...] = ()
    paused: tuple[Any, ...] = ()
    shipped: Any = None
    budget: BudgetStatus | None = None
    comparable_until: datetime | None = None


def read_status(bandit: Bandit, unlogged: int, connected: bool, version: int | None) -> Status:
    """`version` is that of this worker's copy of the agent, if it has one."""
    now, (head, arms) = bandit.poll()[1], bandit.arms()
    settings, found = Settings(**json.loads(head.settings)), bandit.journal.backlog(now)
    serving, paused = (tuple(t for t, (_, on) in arms.items() if on == s) for s in (True, False))
    lag = 0.0 if found.since is None else max(now - found.since, 0.0)
    latest = bandit.decisions.latest()
    problems = [*_stopped_rewards(bandit, now), *_late_rewards(bandit, now)]
    if found.failed:
        problems.append(
            f"{found.failed:,} decisions could not be learned. The workers' log says why."
        )
    # An idle bandit keeps its last few decisions until its next request, which does no harm.
    if latest and lag > 600 and (found.due >= 1000 or latest.decided_at > found.since + 600):
        problems.append(
            f"A backlog of {found.due:,} decisions has gone unlearned for {lag / 60:,.0f} minutes."
        )
    if latest and latest.candidates is None and not settings.shipped:
        problems += _starved_arms(bandit, settings, serving, latest)
    if (spend := read_budget(bandit, budget := settings.read_budget(bandit.reader))) and budget:
        problems += _off_pace(budget, spend, bandit.ledger.fetch().started_at, now)
    if not connected:
        problems.append("This worker is serving decisions that it cannot log.")
    behind = None if version is None else max(head.version - version, 0)
    shipped = next((t for t in bandit.reader.value(list(settings.shipped)) if t in serving), None)
    until = None if (time := comparable_until(bandit, now)) is None else utc(time)
    counts = found.due, lag, found.failed, unlogged, connected, behind
    return Status(*counts, tuple(problems), head.decisions, serving, paused, shipped, spend, until)


def read_budget(bandit: Bandit, budget: Budget | None) -> BudgetStatus | None:
    if budget is None:
        return None
    row = bandit.ledger.fetch()
    allowed = budget.total or (budget.average or 0.0) * row.decisions
    remaining = allowed - row.spent - row.reserved
    return BudgetStatus(row.spent, remaining, row.price, round(row.decisions))


def _off_pace(budget: Budget, status: BudgetStatus, began: float, now: float) -> Iterator[str]:
    """Slow spending is no problem while the price is 0, since the best arms then cost little."""
    if budget.total is None:
        if status.decisions >= 200 and -status.remaining > OFF_PACE * status.spent:
            yield f"The budget is off pace, as it is well over its average. {status}"
        return
    used, due = 1 - status.remaining / (budget.total or 1), None
    if budget.until:
        due = min((now - began) / max(budget.until.timestamp() - began, 1e-9), 1)
    elif budget.decisions:
        due = min(status.decisions / budget.decisions, 1)
    if due is None:
        if used >= 1:
            yield f"The budget is used up. {status}"
    elif used > due + OFF_PACE or (used < due - OFF_PACE and status.price > 0):
        yield f"The budget is off pace: {used:.0%} is used, {due:.0%} of the way through."


def _stopped_rewards(bandit: Bandit, now: float) -> Iterator[str]:
    """Rewards may be slow or come in a daily batch, so the silence must outlast their delays."""

    def count(where: str, time: float) -> Row:
        rows = f"SELECT rewarded_at, excluded {DECISIONS} AND id {where} :id ORDER BY id DESC"
        kept = f"FROM ({rows} LIMIT {MOST_ROWS}) AS these WHERE excluded IS NULL"
        query = f"SELECT count(*) AS size, count(rewarded_at) AS rewarded {kept}"
        return bandit.decisions.read(query, id=id_at(time))[0]

    rewarded = f"{DECISIONS} AND rewarded_at IS NOT NULL ORDER BY 1 DESC LIMIT 1000"
    recent = bandit.decisions.read(f"SELECT rewarded_at, decided_at {rewarded}")
    if not recent:
        if (size := count("<", now - DAY - 2 * HOUR).size) >= 500:
            yield f"No reward has come for {size:,} decisions that are over a day old."
        return
    last, usual = recent[0].rewarded_at, 2 * max(at - decided for at, decided in recent)
    if now - last > min(max(usual, HOUR / 2), DAY + 2 * HOUR):
        before, size = count("<", last + 1), count(">", last + 1).size
        if size * before.rewarded >= SURPRISE * max(before.size, 1) and before.rewarded >= 5:
            when = f"{utc(last):%Y-%m-%d %H:%M} UTC, {size:,} decisions ago"
            yield f"Rewards have stopped: no reward has come since {when}."


def _late_rewards(bandit: Bandit, now: float) -> Iterator[str]:
    since = (now - DAY) // HOUR
    query = f"SELECT late FROM bayesarms_refusals WHERE {THIS_BANDIT} AND hour >= :hour"
    if (late := sum(row.late for row in bandit.decisions.read(query, hour=int(since)))) >= 10:
        rows = f"SELECT 1 {DECISIONS} AND rewarded_at >= :since LIMIT {4 * late + 1}"
        query = f"SELECT count(*) FROM ({rows}) AS these"
        if (accepted := bandit.decisions.read(query, since=since * HOUR)[0][0]) <= 4 * late:
            yield (
                f"{late:,} of the last day's {late + accepted:,} rewards were refused as late. "
                "The reward window may be too short."
            )


def _starved_arms(
    bandit: Bandit, settings: Settings, serving: tuple[Any, ...], latest: Row
) -> Iterator[str]:
    """Arms far below their floors over the last day, or since the last change."""
    even = 0 if settings.budget else settings.even_share / max(len(serving), 1)  # it yields to one
    if not (floor := bandit.reader.value(settings.min_probability) or even):
        return
    history = bandit.journal.history()
    times = [row.time for row in history if row.kind in ("arm", "setting", "ship")]
    since = latest.decided_at - (settings.reward_window or 0) - DAY
    created = next((row.time for row in history if row.kind == "created"), -1)
    since = max([since, *(time + HOUR for time in times if time > created + 1)])
    trials: Counter[Any] = Counter()
    if settings.reward_window and settings.default_reward is not None:
        for row in read_sums(bandit.journal, since, 10**6):
            trials[bandit.reader.value(json.loads(row.arm))] += row.trials
    else:  # the sums count only the decisions that were rewarded
        rows = f"SELECT tokens {DECISIONS} AND id > :id ORDER BY id DESC LIMIT {MOST_ROWS}"
        query = f"SELECT tokens, count(*) FROM ({rows}) AS these GROUP BY tokens"
        for slate, count in bandit.decisions.read(query, id=id_at(since)):
            trials[bandit.reader.value(json.loads(slate)[0])] += count
    total = trials.total()
    for token in serving:
        least = floor.get(token, 0) if isinstance(floor, Mapping) else floor
        if least * total >= 2 * SURPRISE and trials[token] < least * total / 3:
            yield (
                f"Arm {token!r} has had {trials[token] / total:.2%} of recent traffic, far below "
                f"its floor of {least:.2%}. It may seldom be available."
            )
