"""How a bandit is doing, for a health check or a dashboard."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Status:
    """What `DurableAgent.status` found. The first three are None if the database is away.

    Attributes:
        backlog: How many decisions are due, and not yet learned.
        lag: For how many seconds the oldest of those has been due; 0 if there is none.
        failed: How many decisions could not be learned, and wait to be tried again.
        unlogged: How many decisions this worker has served without logging them.
        connected: Whether the database answered, and this worker is logging its decisions.
        behind: How many stored changes this worker's copy of the agent lacks, if that is known.

    Examples:
        >>> status = Status(backlog=0, lag=0.0, failed=0, unlogged=0, connected=True, behind=0)
        >>> status.connected and status.lag < 60
        True
    """

    backlog: int | None
    lag: float | None
    failed: int | None
    unlogged: int
    connected: bool
    behind: int | None
