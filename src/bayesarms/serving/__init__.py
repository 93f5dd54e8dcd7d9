"""Serve a bandit from many processes, over SQLite or PostgreSQL. It needs the `sql` extra."""

from bayesarms.core import require

require("sqlalchemy", "sql")
require("pyarrow", "sql")

from bayesarms.serving._async import AsyncDurableAgent  # noqa: E402
from bayesarms.serving._durable import DurableAgent, bandits  # noqa: E402
from bayesarms.serving._log import Log  # noqa: E402
from bayesarms.serving._reports import Event  # noqa: E402
from bayesarms.serving._rewards import RewardError  # noqa: E402
from bayesarms.serving._status import Status  # noqa: E402

__all__ = ["AsyncDurableAgent", "DurableAgent", "Event", "Log", "RewardError", "Status", "bandits"]
