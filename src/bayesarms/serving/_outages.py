"""Keep deciding while the database is away."""

import secrets
import time
from dataclasses import replace
from typing import Any

from bayesarms.agents import UNLOGGED, Decision
from bayesarms.serving._threads import BackgroundTask, logger
from bayesarms.serving.db import Decisions

PROBE_EVERY = 0.1


class Outages:
    """Tracks an outage. After a slow failure, requests skip the database until a probe succeeds."""

    def __init__(self, decisions: Decisions) -> None:
        self._decisions, self._probe = decisions, BackgroundTask(self._try_again, PROBE_EVERY)
        self.away, self.unlogged = False, 0

    @property
    def ongoing(self) -> bool:
        return self.away or self._probe.running

    def note(self, error: Exception, began: float) -> None:
        if not self._probe.running:
            logger.warning("Serving decisions that are not logged. %s", error)
        self.away |= time.monotonic() - began > min(self._decisions.database.timeout / 2, 0.25)

    def mark(self, chosen: list[Decision[Any]]) -> list[Decision[Any]]:
        """These decisions, with ids by which any worker knows that they were not logged."""
        self._probe.start()
        self.unlogged += len(chosen)
        return [replace(d, id=UNLOGGED + secrets.token_hex(12)[1:]) for d in chosen]

    def close(self) -> None:
        self._probe.stop(0)

    def _try_again(self) -> None:
        self._decisions.recover()
        self.away = False
