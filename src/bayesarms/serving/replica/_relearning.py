"""Keep the checkpoint, and learn the agent again from it and the log.

That is how outcomes are taken back from learners that cannot simply subtract them.
"""

import time
from collections.abc import Callable

from bayesarms.serving._threads import logger
from bayesarms.serving.db import Archive, Logged, Row
from bayesarms.serving.replica._checks import checked
from bayesarms.serving.replica._columns import adopt_columns
from bayesarms.serving.replica._learning import Learning
from bayesarms.serving.replica._replica import Replica

REST = 10
"""After relearning, workers wait this many times as long before they do it again unasked."""


class Relearning:
    """Each method that returns False has lost a race and changed nothing, so it can be retried."""

    def __init__(self, learning: Learning) -> None:
        self._learning, self._journal = learning, learning.journal
        self._archive = Archive(self._journal.database, self._journal.name)
        self._longest = 0.0

    def relearn(self, head: Row, now: float) -> bool:
        """Replace the snapshot. Other workers seal no change meanwhile, unless this one dies."""
        began, lease = time.monotonic(), head.paused_until

        def renew() -> bool:
            nonlocal lease
            self._longest = max(self._longest, elapsed := time.monotonic() - began)
            old, lease = lease, head.time + elapsed + 2 + 2 * self._longest
            return self._journal.replace("paused_until", lease, old)

        if head.pending or lease > head.time or not renew():
            return False
        try:
            if not (replica := self._checkpoint(head)):
                return False
            if replica.aged_at > now:
                replica.age(now)
            for rows in self._archive.not_in_checkpoint(head.folded):
                self._teach(replica, rows, now)
                renew()
            replica.needs_relearning = False  # the checkpoint may date from other settings
            saved, old = checked(self._learning.template, replica.snapshot()), head.checkpoint
            return self._learning.snapshots.save(saved, head.version, head.epoch, "relearned", old)
        finally:
            rest = head.time + (REST + 1) * (time.monotonic() - began)
            self._journal.replace("relearn_after", rest, head.relearn_after)
            self._journal.replace("paused_until", 0, lease)

    def fold(self, head: Row, now: float, drop_rows: bool) -> bool:
        """Move the evidence of the marked decisions into the checkpoint, and delete them.

        With `drop_rows`, or any such evidence, the checkpoint's learners keep only their sums.
        """
        marked = self._archive.not_in_checkpoint
        if drop_rows or next(marked(head.folded, head.marked), None):
            if not (replica := self._checkpoint(head)):
                return False
            for rows in marked(head.folded, head.marked):
                self._teach(replica, rows, now)
            for learner in replica.holding_rows():
                learner.fix_encoding()
            if not self._save(replica, head, head.marked):
                return False
        self._archive.delete(head.marked)
        return True

    def migrate(self, change: Callable[[Replica], None]) -> bool:
        """Make the same change to the checkpoint as `migrate=True` makes to the agent."""
        if not (replica := self._checkpoint(head := self._journal.head())):
            return False
        change(replica)
        return self._save(replica, head, head.folded)

    def _checkpoint(self, head: Row) -> Replica | None:
        """The checkpoint with today's arms, or None if it has just been replaced."""
        learning = self._learning
        if not (saved := learning.snapshots.load(head.checkpoint, head.checkpoint_size)):
            return None
        replica = Replica(learning.template, saved, head.version, head.epoch)
        adopt_columns(replica, head)
        for change in self._journal.edits(head.checkpoint_version, head.version):
            learning.edit(replica, change)
        return replica

    def _teach(self, replica: Replica, rows: list[Logged], now: float) -> None:
        if failures := self._learning.learn(replica, [rows], now)[1]:
            message = "%d decisions can no longer be learned. %s: %s"
            logger.error(message, len(failures), *min(failures.items()))

    def _save(self, replica: Replica, head: Row, folded: int) -> bool:
        saved = checked(self._learning.template, replica.snapshot())
        return self._learning.snapshots.save_checkpoint(saved, head, folded)
