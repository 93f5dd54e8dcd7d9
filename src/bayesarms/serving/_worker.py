"""One process's part in a bandit: open it, and keep up with it."""

import math
import threading
import time
from functools import partial
from typing import Any

from bayesarms.core import Guard
from bayesarms.serving._bandit import MOST_SKEW, Bandit
from bayesarms.serving._threads import BackgroundTask, logger
from bayesarms.serving.codec import Codec
from bayesarms.serving.db import Row, prepare, to_json
from bayesarms.serving.replica import (
    FEW,
    Learning,
    OpenDecisions,
    Relearning,
    Replica,
    SlowError,
    Template,
    addition,
    adopt_columns,
    check_servable,
    check_size,
    checked,
    fit_code,
    follow_code,
    new_columns,
)
from bayesarms.storage import MissingCodeError

PATIENCE = 0.05
"""For how many seconds a request searches for rows that fail, before a thread takes over."""

SKIPPED_REST = 10.0
"""A `sync` that was asked for cuts short up to so many seconds of the rest after relearning."""


class Worker:
    """Requests decide from `replica`. In the background, a second copy learns and they swap."""

    replica: Replica

    def __init__(
        self, bandit: Bandit, template: Template, interval: float, background: bool, early: bool
    ) -> None:
        self.bandit, self.template, self.journal = bandit, template, bandit.journal
        self.codec = Codec(bandit.database, bandit.name, template.reader)
        self.learning = Learning(self.journal, self.codec, template)
        self.relearning = Relearning(self.learning)
        self._open = OpenDecisions(bandit.archive) if early and not template.contextual else None
        self._interval, self._background = interval, background
        self._spare: Replica | None = None
        self._seen_pending: int | None = None  # the version, if the last step saw a change pending
        self._synced_at = -math.inf
        self._lock, self._forks = threading.Lock(), Guard.forks
        self._task = BackgroundTask(self._sync_off_the_request_path, max(interval, 0.1))

    def start(self, given: dict[str, Any], migrate: bool) -> None:
        """Make the tables and the bandit if need be, check the code, and store the settings."""
        bandit, template = self.bandit, self.template

        def fit() -> tuple[Replica, bool]:
            template.follow(to_json(template.merged(self.journal.head().settings, given)))
            replica, changed = fit_code(self.learning, self.example, bandit.now(), migrate)
            check_servable(replica)
            return replica, changed

        prepare(bandit.database, lambda: self.journal.find() and fit())
        if self.journal.find() is None:
            template.follow(to_json(template.merged("{}", given)))
            if bandit.snapshots.create(checked(template, template.first(bandit.now()))):
                self.journal.note((bandit.now(), "created", "Created."))
        head, now = bandit.poll()
        offset, stored = now - head.time, head.clock_offset
        # Record this clock's offset from the database's if none is, or if only this one agrees.
        if stored is None or abs(offset) <= MOST_SKEW < abs(stored):
            self.journal.replace("clock_offset", offset, stored)
        while (fitted := fit())[1]:
            replica, saved = fitted[0], checked(template, fitted[0].snapshot())
            adopted = self.relearning.migrate(partial(follow_code, code=template.model))
            if adopted and bandit.snapshots.save(saved, replica.version, replica.epoch, "migrated"):
                migrate = False
                self.journal.note((now, "arm", "Adopted the arms and priors of new code."))
        if account := fitted[0].engine.account:
            bandit.ledger.open(account.spent, account.decisions, now)
        bandit.configure(lambda stored: template.merged(stored, given), defaults=template.left_out)
        self._serve(fitted[0])

    def join(self) -> None:
        """Serve the bandit just as it is stored."""
        self._serve(fit_code(self.learning, self.example, self.poll()[1], None)[0])

    def close(self) -> None:
        self._task.stop(self.journal.database.timeout)

    def poll(self) -> tuple[Row, float]:
        """The bandit's row and the time. It also takes on any change of the stored settings."""
        head, now = self.bandit.poll()
        self.template.follow(head.settings)
        return head, now

    def current(self) -> Replica:
        """The replica, after a short sync if it is stale and no other thread is syncing."""
        if self._background:
            self._task.start()  # anew, after a fork
        if self._background or 0 <= self.bandit.now() - self._synced_at < self._interval:
            return self.replica
        if not self._task.running and (lock := self._own_lock()).acquire(blocking=False):
            try:
                self._try_step(PATIENCE)
            except SlowError:
                self._task.start()
            finally:
                lock.release()
        return self.replica

    def sync(self, thorough: bool = False) -> None:
        """A `thorough` sync relearns and counts the open decisions, however long that takes."""
        with self._own_lock():
            if self._open:
                self._open.expire(thorough)
            while self._step(thorough=thorough):
                pass

    def refreshed(self, replica: Replica) -> Replica | None:
        """A copy with the latest arms, settings and columns, or None if this one has them."""
        head = self.poll()[0]
        outdated = head.edited > replica.version or head.epoch != replica.epoch
        if outdated or replica.settings is not self.template.settings:
            with self._own_lock():
                self._step(seal=False)
            return self.replica
        return replica if adopt_columns(replica, head) else None

    def update(self, replica: Replica, now: float) -> None:
        """Bring a copy's decay and its budget up to the present."""
        replica.age(now)
        if replica.engine.account:
            replica.decider.follow_ledger(self.bandit.ledger.fetch(), now)

    def bind(self, replica: Replica) -> bool:
        """Fix for every worker the columns that this copy has seen; say whether any were new.

        If another worker was quicker, the copy takes that one's instead.
        """
        stored = replica.stored_shape
        if not (changed := new_columns(replica)):
            return False
        try:
            check_size(replica)
        except ValueError:
            replica.dirty, self._synced_at = True, -math.inf  # it has taken on these columns
            raise
        for column, new in changed.items():
            self.journal.replace(column, new, stored[column])
        adopt_columns(replica, self.journal.head())
        return True

    def example(self) -> Any:
        """The latest context that was logged, as a table, or None."""
        row = self.bandit.decisions.latest()
        return self.codec.decode([row.context]) if row and row.context else None

    def add(self, arm: Any, features: Any) -> None:
        """Check an arm, and put it in the journal."""
        example = self.example()
        with self._own_lock():
            while True:
                self._step(seal=False)
                change = addition(replica := self.replica, arm, features, example)
                token = self.template.reader.value(change["add"])
                text = f"{'Resumed' if replica.knows(token) else 'Added'} arm {token!r}."
                note = self.bandit.now(), "arm", text
                if self.journal.edit(replica.version, replica.epoch, to_json(change), note):
                    break
            self._step(seal=False)

    def _serve(self, replica: Replica) -> None:
        self.update(replica, self.bandit.now())
        self.replica = replica
        if self._background:
            self._task.start()

    def _own_lock(self) -> threading.Lock:
        if self._forks != Guard.forks:  # the thread that held the lock did not come along
            self._lock, self._forks = threading.Lock(), Guard.forks
        return self._lock

    def _sync_off_the_request_path(self) -> float | None:
        with self._own_lock():
            more = self._try_step(math.inf)
        if self._background:
            return 0.001 if more else max(self._interval, 0.01)
        return None

    def _try_step(self, patience: float) -> bool:
        try:
            return self._step(patience=patience)
        except MissingCodeError as error:
            self._synced_at = self.bandit.now()
            logger.warning("Serving an old state, as this code lacks %s", error.what)
            return False

    def _step(
        self, seal: bool = True, patience: float | None = None, thorough: bool = False
    ) -> bool:
        """Learn a batch of what is due and catch up; say whether more may be due.

        A step that nobody asked for has `patience`, in seconds. It does not wait for other workers,
        and leaves another's batch to it unless that is still pending at the next step.

        Raises:
            SlowError: If `patience` is finite, and there is work that a request should not do.
        """
        wait, patience = patience is None, math.inf if patience is None else patience
        learning, writes = self.learning, not self.bandit.database.read_only
        head, now = self.poll()
        if self.bandit.decisions.unconfirmed:
            self.bandit.decisions.recover()
        began = now
        free = writes and head.paused_until <= head.time  # no worker is relearning
        if writes and seal and wait and not free:
            time.sleep(0.02)
            return True
        due, sealed = seal and free and head.learn_at is not None and head.learn_at <= now, None
        if due and not head.pending:
            sealed, head = self.journal.seal(now, wait), self.journal.head()
        replica = learning.catch_up(self._spare if self._background else self.replica, head, now)
        helps = writes and head.pending and (wait or sealed or self._seen_pending == head.version)
        self._seen_pending = head.version if head.pending else None
        if helps:
            replica = learning.learn_pending(replica, now, patience)
            head, now = self.poll()
            replica = learning.catch_up(replica, head, now)
        # What fell due during this step is left, or a sync under heavy traffic would never end.
        left = head.learn_at is not None and head.learn_at <= began
        more = bool(due and left and (wait or helps))
        rested = thorough or head.relearn_after <= head.time + SKIPPED_REST * wait
        ready = seal and free and rested and not (more or replica.incomplete_from)
        if replica.needs_relearning and ready:
            if patience < math.inf:
                raise SlowError
            more = not self.relearning.relearn(head, now)
            head, now = self.poll()
            replica = learning.catch_up(replica, head, now)
        self.update(replica, now)
        if writes:
            learning.save(replica, head, now)
        window = replica.settings.reward_window or 0  # one under 1 s is over by the next sync
        if self._open and window >= 1 and not (more and wait):
            if patience < math.inf and self._open.size > FEW and self._open.stale(now, window):
                raise SlowError
            self._open.apply(replica, now, window)
        if self._background:
            replica.warm_up()
            self._spare = self.replica
        self.replica = replica
        self._synced_at = -math.inf if more or not seal else now
        return more
