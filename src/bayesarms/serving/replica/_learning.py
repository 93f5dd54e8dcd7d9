"""Bring a copy of the agent up to date with the journal, and add to the journal what it learns."""

import json
import math
import time
from collections.abc import Sequence

from bayesarms.serving._threads import logger
from bayesarms.serving.codec import Codec, group_alike
from bayesarms.serving.db import (
    CHANGE_COST,
    MOST_CHANGES,
    PIECE,
    Journal,
    Logged,
    OutageError,
    Row,
    to_json,
)
from bayesarms.serving.replica._replica import Replica
from bayesarms.serving.replica._template import Template
from bayesarms.storage import NotLentError

BELIEVED_AFTER = 4 * MOST_CHANGES
"""After so many changes with no snapshot, there can be no better worker to write one."""

Part = Sequence[Logged]


class SlowError(Exception):
    """Finding the decisions that cannot be learned would take longer than was allowed."""


class Learning:
    def __init__(self, journal: Journal, codec: Codec, template: Template) -> None:
        self.journal, self.codec, self.template = journal, codec, template

    def load(self, now: float) -> Replica:
        """A new copy, from the snapshot and the changes since."""
        head = self.journal.head()
        while True:
            if snapshot := self.journal.load(head):
                replica = Replica(self.template, snapshot, head.saved, head.epoch)
                if self._replay(replica, head, now):
                    return replica
            before, head = head, self.journal.head()
            if head.snapshot == before.snapshot:
                raise ValueError(f"Rows of the stored bandit {self.journal.name!r} are missing")

    def catch_up(self, replica: Replica | None, head: Row, now: float) -> Replica:
        """The same copy with the latest changes, or a new one if that is cheaper or needed."""
        if (
            replica is None
            or replica.dirty
            or replica.epoch != head.epoch
            or replica.misdated(now)
            or (replica.version < head.saved and head.size <= CHANGE_COST)
            or (replica.incomplete_from or math.inf) <= head.saved
            or not self._replay(replica, head, now)
        ):
            return self.load(now)
        return replica

    def learn_pending(self, replica: Replica, now: float, patience: float) -> Replica:
        """Learn and confirm the next change, if it is pending.

        Raises:
            SlowError: If some decisions fail, and are not found within `patience` seconds.
        """
        version = replica.version + 1
        if (sealed := self.journal.change(version)) is None:
            return replica
        if "learn" not in (change := json.loads(sealed)):
            return self.catch_up(replica, self.journal.head(), now)
        replica.dirty = True
        learned, failures, half_done = self._learn(replica, change["learn"], now, patience)
        body = sealed
        if failures or half_done:
            body = to_json({"learn": [[row.stored() for row in part] for part in learned]})
        if failures:
            message = "%d decisions could not be learned, and will be tried again. %s: %s"
            logger.error(message, len(failures), *next(iter(failures.items())))
        if not self.journal.confirm(version, sealed, body, failures, now) or half_done:
            return self.load(now)
        replica.version, replica.dirty = version, False
        return replica

    def save(self, replica: Replica, head: Row, now: float, force: bool = False) -> None:
        """Write a snapshot, once the changes since the last one cost more to load than it does.

        A snapshot cannot be taken back. So a copy that lacks some decisions writes none, nor does
        one whose evidence was decayed by a clock that jumped, with or against the database's.
        """
        if replica.version <= head.saved or not (force or head.replay_cost >= head.size):
            return
        jump = abs(now - head.time - head.clock_offset)
        jumped = jump > max(self.template.clock_tolerance, 15)
        unsound = jumped or replica.leapt_at >= head.saved or replica.incomplete_from
        if unsound and head.version - head.saved < BELIEVED_AFTER:
            return
        if not force and head.size > PIECE // 16 and not self.journal.claim(head):
            return
        try:
            snapshot = replica.snapshot()
            Replica(self.template, snapshot, replica.version, replica.epoch)  # it can be read back
        except Exception as error:  # a user's learner may raise anything
            logger.error("No snapshot was written, so starting will grow slower: %s", error)
            return
        if self.journal.save(snapshot, replica.version, replica.epoch):
            replica.incomplete_from = None
            if jumped:
                self.journal.settle("clock_offset", now - head.time, head.clock_offset)

    def _replay(self, replica: Replica, head: Row, now: float) -> bool:
        """Apply the confirmed changes that it lacks, or say that they are no longer stored."""
        replica.adopt(head)
        for version in range(replica.version + 1, head.version + 1):
            if (body := self.journal.change(version)) is None:
                return False
            change, replica.dirty = json.loads(body), True
            if "learn" in change:
                failures = list(self._learn(replica, change["learn"], now, math.inf)[1].values())
            else:
                failures = self._edit(replica, change)
            if failures:
                logger.error(
                    "This worker cannot repeat change %d in full: %s", version, failures[0]
                )
                replica.incomplete_from = replica.incomplete_from or version
            replica.version, replica.dirty = version, False
        return True

    def _edit(self, replica: Replica, change: dict[str, object]) -> list[str]:
        try:
            replica.edit(change)
        except NotLentError:
            replica.dirty = False  # nothing has changed, and this worker stays where it is
            raise
        except Exception as error:
            return [ascii(error)]
        return []

    def _learn(
        self, replica: Replica, stored: list[list[Row]], now: float, patience: float
    ) -> tuple[list[Part], dict[str, str], bool]:
        """The parts that were learned, why the other decisions were not, and whether a failure
        may have left a user's learner half changed.

        A user's code may raise on some rows. Halving finds those, so that they hold up no others.
        """
        parts: list[Part] = []
        for rows in ([Logged(*row) for row in part] for part in stored):
            groups = group_alike([row.context for row in rows], [row.candidates for row in rows])
            parts += ([rows[at] for at in group] for group in groups)
        parts.reverse()
        learned, failures, half_done, deadline = [], {}, False, time.monotonic() + patience
        while parts:
            part, feedback = parts.pop(), None
            try:
                X = part[0].context and self.codec.read([row.context or "" for row in part])
                with replica.including(part):
                    feedback = replica.feedback(part, X, self.codec, now)
                    replica.learn(feedback)
                learned.append(part)
            except OutageError:
                raise
            except Exception as error:
                half_done |= feedback is not None
                if time.monotonic() > deadline:
                    raise SlowError from error
                if len(part) > 1:
                    parts += part[len(part) // 2 :], part[: len(part) // 2]
                else:
                    failures[part[0].id] = ascii(error)[:1000]
        return learned, failures, half_done
