"""One process's part in a bandit: open it, change it, and keep up with it."""

import math
import threading
import time
from collections.abc import Callable
from typing import Any

from bayesarms.core import Guard
from bayesarms.serving._bandit import MOST_SKEW, Bandit
from bayesarms.serving._threads import BackgroundTask, logger
from bayesarms.serving.codec import Codec
from bayesarms.serving.db import Row, prepare, to_json
from bayesarms.serving.replica import (
    FEW,
    REST,
    Learning,
    OpenDecisions,
    Relearning,
    Replica,
    SlowError,
    Template,
    checked,
    fit_code,
    follow_code,
)
from bayesarms.storage import MissingCodeError

PATIENCE = 0.05
"""For how many seconds a request searches for rows that fail, before a thread takes over."""


class Worker:
    """Requests decide from `replica`. In the background, a second copy learns and they swap."""

    replica: Replica

    def __init__(
        self, bandit: Bandit, template: Template, interval: float, background: bool, early: bool
    ) -> None:
        self.bandit, self.template, self.journal = bandit, template, bandit.journal
        self.codec = Codec(bandit.database, bandit.name, template.reader)
        self.learning = Learning(self.journal, self.codec, template)
        self._relearning = Relearning(self.learning)
        self._open = OpenDecisions(bandit.archive) if early and not template.contextual else None
        self._interval, self._background = interval, background
        self._spare: Replica | None = None
        self._left: int | None = None  # the version at which a change was last seen pending
        self._synced_at = -math.inf
        self._lock, self._forks = threading.Lock(), Guard.forks
        self._task = BackgroundTask(self._sync_off_the_request_path, max(interval, 0.1))

    def start(self, given: dict[str, Any], migrate: bool) -> None:
        """Make the tables and the bandit if need be, check the code, and store the settings."""
        bandit, template = self.bandit, self.template

        def fit() -> tuple[Replica, bool]:
            template.follow(to_json(template.merged(self.journal.head().settings, given)))
            replica, changed = fit_code(self.learning, self.example, bandit.now(), migrate)
            replica.check()
            return replica, changed

        prepare(bandit.database, lambda: self.journal.find() and fit())
        if self.journal.find() is None:
            template.follow(to_json(template.merged("{}", given)))
            if bandit.snapshots.create(checked(template, template.first(bandit.now()))):
                self.journal.note((bandit.now(), "created", "Created."))
        head, now = bandit.poll()
        offset, stored = now - head.time, head.clock_offset
        # A clock that agrees with the database's overrules the one that happened to come first.
        if stored is None or abs(offset) <= MOST_SKEW < abs(stored):
            self.journal.replace("clock_offset", offset, stored)
        while (fitted := fit())[1]:
            replica, saved = fitted[0], checked(template, fitted[0].snapshot())
            if self._relearning.migrate(lambda checkpoint: follow_code(checkpoint, template.model)):
                migrate = not bandit.snapshots.save(
                    saved, replica.version, replica.epoch, "migrated"
                )
                if not migrate:
                    self.journal.note((now, "arm", "Adopted the arms and priors of new code."))
        if account := fitted[0].engine.account:
            bandit.ledger.open(account.spent, account.decisions, now)
        bandit.configure(lambda stored: template.merged(stored, given))
        self._serve(fitted[0])

    def join(self) -> None:
        """Serve the bandit just as it is stored."""
        self._serve(fit_code(self.learning, self.example, self._poll()[1], None)[0])

    def close(self) -> None:
        self._task.stop(self.journal.database.timeout)

    def current(self) -> Replica:
        """The replica, after a bounded sync if it is stale and nothing else is seeing to it."""
        if self._background:
            self._task.start()  # anew, after a fork
        if self._background or 0 <= self.bandit.now() - self._synced_at < self._interval:
            return self.replica
        if not self._task.running and (lock := self._own_lock()).acquire(blocking=False):
            try:
                self._step_or_stay(PATIENCE)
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
        head = self._poll()[0]
        outdated = head.edited > replica.version or head.epoch != replica.epoch
        if outdated or replica.settings is not self.template.settings:
            with self._own_lock():
                self._step(seal=False)
            return self.replica
        return replica if replica.adopt(head) else None

    def update(self, replica: Replica, now: float) -> None:
        """Bring a copy's decay and its budget up to the present."""
        replica.age(now)
        if replica.engine.account:
            replica.follow_ledger(self.bandit.ledger.fetch(), now)

    def bind(self, replica: Replica) -> bool:
        """Fix for every worker the columns that this copy has seen; say whether any were new.

        If another worker was quicker, the copy takes that one's instead.
        """
        if not (changed := replica.new_shape()):
            return False
        try:
            replica.check_size()
        except ValueError:
            replica.dirty, self._synced_at = True, -math.inf  # it has taken on these columns
            raise
        for column, (old, new) in changed.items():
            self.journal.replace(column, new, old)
        replica.adopt(self.journal.head())
        return True

    def example(self) -> Any:
        """The latest context that was logged, as a table, or None."""
        text = self.bandit.decisions.latest_context()
        return None if text is None else self.codec.decode([text])

    def add(self, describe: Callable[[Replica], dict[str, Any]]) -> None:
        """Put an arm in the journal. `describe` checks it, and changes nothing."""
        with self._own_lock():
            while True:
                self._step(seal=False)
                replica = self.replica
                token = self.template.reader.value((change := describe(replica))["add"])
                text = f"{'Resumed' if replica.knows(token) else 'Added'} arm {token!r}."
                note = self.bandit.now(), "arm", text
                if self.journal.edit(replica.version, replica.epoch, to_json(change), note):
                    break
            self._step(seal=False)

    def prune(self, older_than: float) -> int:
        self.sync()
        head, now = self._poll()
        archive, before = self.bandit.archive, now - older_than
        count = sum(archive.mark(ids, now, True, True) for ids in archive.between(0, before))
        if self.journal.head().pruned_until >= 0:
            self._erase(before, drop_rows=bool(count))
        self.codec.prune(min(before, head.time))
        return count

    def forget(self, unit: str) -> bool:
        """The unit's own row goes last, so that a retry finishes what a crash has left."""
        decisions, archive = self.bandit.decisions, self.bandit.archive
        for row in (rows := decisions.by_unit(unit)):
            while decisions.find(row.id):
                decisions.close(row.id, self.bandit.now())
                self.sync()
                # In the checkpoint, the sums of one context would give it away.
                archive.mark([row.id], self.bandit.now(), not self.template.contextual, False)
            self._erase(math.inf, drop_rows=row.folded == 0)
            decisions.forget(unit, row.id)
        return bool(rows)

    def _erase(self, before: float, drop_rows: bool) -> None:
        """Delete the marked decisions, and their copies in the journal and in learners."""
        self.sync()
        while not self._relearning.fold(*self._poll(), drop_rows):
            pass
        while self.replica.holding_rows() and not self._relearning.relearn(*self._poll()):
            self.sync()
        version = self.journal.head().version
        while self.journal.erase(before) and self.journal.head().saved < version:
            # A new copy is aged only to its latest decision, however long the bandit has been idle.
            if (replica := self.learning.load(self.bandit.now())).incomplete_from:
                raise ValueError("This code cannot learn all of the journal, so it cannot erase it")
            saved = checked(self.template, replica.snapshot())
            self.bandit.snapshots.save(saved, replica.version, replica.epoch, "learned")
        self.sync()

    def _serve(self, replica: Replica) -> None:
        self.update(replica, self.bandit.now())
        self.replica = replica
        if self._background:
            self._task.start()

    def _own_lock(self) -> threading.Lock:
        if self._forks != Guard.forks:  # the thread that held the lock did not come along
            self._lock, self._forks = threading.Lock(), Guard.forks
        return self._lock

    def _poll(self) -> tuple[Row, float]:
        head, now = self.bandit.poll()
        self.template.follow(head.settings)
        return head, now

    def _sync_off_the_request_path(self) -> float | None:
        with self._own_lock():
            more = self._step_or_stay(math.inf)
        if self._background:
            return 0.001 if more else max(self._interval, 0.01)
        return None

    def _step_or_stay(self, patience: float) -> bool:
        try:
            return self._step(wait=False, patience=patience)
        except MissingCodeError as error:
            self._synced_at = self.bandit.now()
            logger.warning("Serving an old state, as this code lacks %s", error.what)
            return False

    def _step(
        self,
        seal: bool = True,
        wait: bool = True,
        patience: float = math.inf,
        thorough: bool = False,
    ) -> bool:
        """Learn a batch of what is due and catch up; say whether more may be due.

        Without `wait`, another worker's batch is left to it, unless it is still there next time.

        Raises:
            SlowError: If `patience` is finite, and there is work that a request should not do.
        """
        learning, (head, now), writes = (
            self.learning,
            self._poll(),
            not self.bandit.database.read_only,
        )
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
        helps = writes and head.pending and (wait or sealed or self._left == head.version)
        self._left = head.version if head.pending else None
        if helps:
            replica = learning.learn_pending(replica, now, patience)
            head, now = self._poll()
            replica = learning.catch_up(replica, head, now)
        # What fell due during this step is left, or a sync under heavy traffic would never end.
        left = head.learn_at is not None and head.learn_at <= began
        more = bool(due and left and (wait or helps))
        rested = thorough or head.relearn_after <= head.time + REST * wait
        if (
            replica.needs_relearning
            and seal
            and free
            and rested
            and not (more or replica.incomplete_from)
        ):
            if patience < math.inf:
                raise SlowError
            more = not self._relearning.relearn(head, now)
            head, now = self._poll()
            replica = learning.catch_up(replica, head, now)
        self.update(replica, now)
        if writes:
            learning.save(replica, head, now)
        window = replica.settings.reward_window or 0
        if (
            self._open and window >= 1 and not (more and wait)
        ):  # a shorter one is over by the next sync
            if patience < math.inf and self._open.size > FEW and self._open.stale(now, window):
                raise SlowError
            self._open.apply(replica, now, window)
        if self._background:
            replica.warm_up()
            self._spare = self.replica
        self.replica = replica
        self._synced_at = -math.inf if more or not seal else now
        return more
