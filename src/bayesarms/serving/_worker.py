"""One process's part in a bandit: open it, change it, and keep up with it."""

import math
import threading
import time
from collections.abc import Callable
from typing import Any

from bayesarms.core import Guard, checks
from bayesarms.serving._threads import Chore, logger
from bayesarms.serving.codec import Codec
from bayesarms.serving.db import BATCH, Database, Decisions, Journal, Row, prepare, to_json
from bayesarms.serving.replica import (
    Early,
    Learning,
    Replica,
    SlowError,
    Template,
    checked,
    fit_code,
)
from bayesarms.storage import NotLentError

MOST_SKEW = 5.0
"""A machine's clock that is more seconds than this from PostgreSQL's is corrected."""

PATIENCE = 0.05
"""For how many seconds a request searches for rows that fail, before a thread takes over."""


class Worker:
    """Requests decide from `replica`. In the background, a second copy learns and they swap."""

    replica: Replica
    _early: Early | None = None

    def __init__(
        self,
        database: Database,
        name: str,
        template: Template,
        clock: Callable[[], float],
        interval: float,
        background: bool,
    ) -> None:
        self.template, self.journal = template, Journal(database, name)
        self.decisions = Decisions(database, name)
        self.codec = Codec(database, name, template.reader)
        self.learning = Learning(self.journal, self.codec, template)
        self._clock, self._skew = clock, 0.0
        self._interval, self._background = interval, background
        self._spare: Replica | None = None
        self._left: int | None = None  # the version at which a change was last seen pending
        self._synced_at = -math.inf
        self._lock, self._forks = threading.Lock(), Guard.forks
        self._chore = Chore(self._sync_off_the_request_path, max(interval, 0.1))

    def open(self, migrate: bool, period: float | None, window: float | None) -> None:
        """Make the tables and the bandit if they are not there, and check that the code fits."""
        prepare(self.journal.database)
        if self.journal.find() is None:
            self.journal.create(checked(self.template, self.template.first(self.now())))
        head, now = self._poll()
        offset, stored = now - head.time, head.clock_offset
        # A clock that agrees with the database's overrules the one that happened to come first.
        if stored is None or abs(offset) <= MOST_SKEW < abs(stored):
            self.journal.settle("clock_offset", offset, stored)
        while True:
            replica, changed = fit_code(self.learning, self.example, now, migrate)
            if not changed:
                break
            snapshot = checked(self.template, replica.snapshot())
            migrate = not self.journal.save(snapshot, replica.version, replica.epoch, migrated=True)
        replica.check()
        if period not in (None, head.period):
            self.journal.settle("period", period, head.period)
        replica.period = period or head.period
        replica.age(now)
        if window and self.template.early:
            self._early = Early(self.decisions, window)
        self.replica = replica
        if self._background:
            self._chore.start()

    def close(self) -> None:
        self._chore.stop(self.journal.database.timeout)

    def now(self) -> float:
        return checks.number("clock()", self._clock(), 0, 1e10) + self._skew

    def current(self) -> Replica:
        """The replica, after a bounded sync if it is stale and nothing else is seeing to it."""
        if self._background:
            self._chore.start()  # anew, after a fork
        if self._background or 0 <= self.now() - self._synced_at < self._interval:
            return self.replica
        if not self._chore.running and (lock := self._own_lock()).acquire(blocking=False):
            try:
                self._step_or_stay(PATIENCE)
            except SlowError:
                self._chore.start()
            finally:
                lock.release()
        return self.replica

    def sync(self) -> None:
        with self._own_lock():
            if self._early:
                self._early.expire()
            while self._step():
                pass

    def refreshed(self, replica: Replica) -> Replica | None:
        """A copy with the latest arms and columns, or None if this one has them."""
        head = self.journal.head()
        if head.edited > replica.version or head.epoch != replica.epoch:
            with self._own_lock():
                self._step(seal=False)
            return self.replica
        return replica if replica.adopt(head) else None

    def bind(self, replica: Replica) -> bool:
        """Fix for every worker the columns that this copy has seen; say whether any were new.

        If another worker was quicker, the copy takes that one's instead.
        """
        if not (news := replica.new_shape()):
            return False
        try:
            replica.check_size()
        except ValueError:
            replica.dirty, self._synced_at = True, -math.inf  # it has taken on these columns
            raise
        for column, (old, new) in news.items():
            self.journal.settle(column, new, old)
        replica.adopt(self.journal.head())
        return True

    def example(self) -> Any:
        """The latest context that was logged, as a table, or None."""
        text = self.decisions.latest_context()
        return None if text is None else self.codec.read([text])

    def edit(self, describe: Callable[[Replica], dict[str, Any]]) -> None:
        """Add a change of the arms to the journal. `describe` checks it, and changes nothing."""
        with self._own_lock():
            while True:
                self._step(seal=False)
                replica = self.replica
                body = to_json(describe(replica))
                if self.journal.edit(replica.version, replica.epoch, body):
                    break
            self._step(seal=False)

    def prune(self, older_than: float) -> int:
        self.sync()
        before = self.now() - older_than
        if self.journal.holds_older(before):
            with self._own_lock():
                self._step(seal=False, save=True)
        self.journal.prune(before)
        deleted = self.decisions.prune(before)
        self.codec.prune(min(before, self.journal.head().time))
        return deleted

    def _own_lock(self) -> threading.Lock:
        if self._forks != Guard.forks:  # the thread that held the lock did not come along
            self._lock, self._forks = threading.Lock(), Guard.forks
        return self._lock

    def _poll(self) -> tuple[Row, float]:
        asked_at, head = time.time(), self.journal.head()
        if self._clock is time.time and not self.journal.database.sqlite:
            skew = head.time - min(max(head.time, asked_at), time.time())
            self._skew = skew if abs(skew) > MOST_SKEW else 0.0
        return head, self.now()

    def _sync_off_the_request_path(self) -> float | None:
        with self._own_lock():
            more = self._step_or_stay(math.inf)
        if self._background:
            return 0.001 if more else max(self._interval, 0.01)
        return None

    def _step_or_stay(self, patience: float) -> bool:
        try:
            return self._step(wait=False, patience=patience)
        except NotLentError as error:
            self._synced_at = self.now()
            logger.warning("Serving an old state, as this code lacks %s", error.what)
            return False

    def _step(
        self, seal: bool = True, wait: bool = True, patience: float = math.inf, save: bool = False
    ) -> bool:
        """Learn a batch of what is due and catch up; say whether more may be due.

        Without `wait`, another worker's batch is left to it, unless it is still there next time.
        """
        learning, (head, now) = self.learning, self._poll()
        if self.decisions.doubtful:
            self.decisions.recover()
        due, sealed = seal and head.learn_at is not None and head.learn_at <= now, None
        if due and not head.pending:
            sealed, head = self.journal.seal(now, wait), self.journal.head()
        replica = learning.catch_up(self._spare if self._background else self.replica, head, now)
        helps = head.pending and (wait or sealed or self._left == head.version)
        self._left = head.version if head.pending else None
        if helps:
            replica = learning.learn_pending(replica, now, patience)
            head, now = self._poll()
            replica = learning.catch_up(replica, head, now)
        replica.age(now)
        learning.save(replica, head, now, save)
        more = due and (bool(wait or helps) if sealed is None else sealed == BATCH)
        if self._early and not (more and wait):
            self._early.apply(replica, now)
        if self._background:
            replica.warm_up()
            self._spare = self.replica
        self.replica = replica
        self._synced_at = -math.inf if more or not seal else now
        return more
