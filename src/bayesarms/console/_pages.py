"""What the pages show. It comes from a bandit's sums and its agent, and never from its log."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any

from bayesarms.console._charts import intervals, traffic
from bayesarms.console._names import by_name, find_arm
from bayesarms.experiments import compare
from bayesarms.serving import DurableAgent, Event, Status, bandits
from bayesarms.storage import MissingCodeError

if TYPE_CHECKING:  # so that bayesarms.serving is first to miss its extra, and names it
    from sqlalchemy import URL

MOST_HOURLY_SUMS = 360_000
"""A page reads about this many at most, which is a month of 500 arms or eight years of five."""

MOST_SUMMARISED = 200
"""More arms are slow to summarise. Once all have outcomes, a page shows their differences."""


def statuses(url: "str | URL") -> dict[str, Status]:
    """Each bandit's status. One that cannot be read has the reason as its problem."""
    found = {}
    for name in bandits(url):
        try:
            with DurableAgent.open(url, name, read_only=True) as live:
                found[name] = live.status()
        except ValueError as error:
            found[name] = Status(None, None, None, 0, True, None, problems=(str(error),))
    return found


def bandit_page(url: "str | URL", name: str, control: str | None) -> dict[str, Any]:
    """The values of bandit.html. By default, the control is the first arm that has outcomes."""
    with DurableAgent.open(url, name, read_only=True) as live:
        status, history, settings = live.status(), live.history(), live.settings
        since, hours = _span(live, status, history)
        totals = live.totals(since=since, every=timedelta(hours=hours))
        settled = _before(status.comparable_until, totals, hours)
        served = set(settled["arm"])
        comparable = len(served) > 1 and not settings["has_reward_functions"]
        summary = comparison = estimates = refusal = None
        if len(status.arms) <= MOST_SUMMARISED or not (comparable and served >= {*status.arms}):
            with suppress(MissingCodeError, TypeError):  # it needs its user's code, or a context
                summary = live.summary()
    arms = by_name([*status.arms, *status.paused, *totals["arm"]])
    names = {token: text for text, token in arms.items()}
    controls = [text for text, token in arms.items() if token in served]
    if comparable:
        control = control if control is not None else controls[0]
        token = find_arm(control, arms)
        try:
            comparison = compare(**settled, control=token)
        except ValueError as error:  # the rest of the page still holds
            refusal = str(error)
    if summary is not None:
        labels = [names.get(token, str(token)) for token in summary.tokens]
        estimates = intervals(labels, summary.mean, summary.lower, summary.upper)
    elif comparison is not None:
        ends = comparison.difference_lower, comparison.difference_upper
        estimates = intervals([names[t] for t in comparison.tokens], comparison.difference, *ends)
    return {
        "status": status,
        "history": history[::-1],
        "settings": settings,
        "traffic": traffic(totals, names, hours) if totals["arm"] else None,
        "estimates": estimates,
        "summary": summary,
        "since": since,
        "controls": controls,
        "control": control,
        "refusal": refusal,
        "report": comparison and comparison.report(charts=False),
    }


def _before(until: datetime | None, totals: dict[str, Any], hours: int) -> dict[str, Any]:
    """The totals of the periods that have ended by then."""
    if until is None:
        return totals
    count = (totals["period"].astype(int) + hours * 3600 <= until.timestamp()).sum()
    return {name: None if column is None else column[:count] for name, column in totals.items()}


def _span(live: DurableAgent[Any], status: Status, history: list[Event]) -> tuple[Any, int]:
    """From when to read the sums, or None for all of them; and how many hours make a period."""
    now, arms = datetime.now(UTC), len(status.arms + status.paused)
    if history and history[0].kind == "created":
        age = (now - history[0].time) / timedelta(hours=1)
    else:  # it is older than its history, as after a migration
        age = 7 * 24 * len(set(live.totals(every=timedelta(weeks=1))["period"]))
    sums = min(age * arms, status.decisions or 0)
    if sums > MOST_HOURLY_SUMS:
        first = now - timedelta(hours=MOST_HOURLY_SUMS / arms)
        return first.replace(hour=0, minute=0, second=0, microsecond=0), 24
    return None, next(hours for hours in (1, 3, 6, 24) if sums <= hours * MOST_HOURLY_SUMS / 24)
