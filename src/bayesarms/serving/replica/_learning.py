"""Bring a copy of the agent up to date with the journal, and add to the journal what it learns."""

import json
import math
import time
from base64 import b64decode
from collections.abc import Sequence
from typing import Any

import numpy as np

from bayesarms.core import Arm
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
    Snapshots,
    read_seen_slots,
)
from bayesarms.serving.replica._checks import read_back
from bayesarms.serving.replica._columns import adopt_columns
from bayesarms.serving.replica._feedback import read_feedback
from bayesarms.serving.replica._replica import Replica
from bayesarms.serving.replica._template import Template
from bayesarms.storage import MissingCodeError

BELIEVED_AFTER = 4 * MOST_CHANGES
"""After so many changes with no snapshot, even a worker that doubts its own copy writes one."""

Part = Sequence[Logged]


class SlowError(Exception):
    """Finding the decisions that cannot be learned would take longer than was allowed."""


class Learning:
    def __init__(self, journal: Journal, codec: Codec, template: Template) -> None:
        self.journal, self.codec, self.template = journal, codec, template
        self.snapshots = Snapshots(journal.database, journal.name)

    def load(self, now: float) -> Replica:
        """A new copy, from the snapshot and the changes since."""
        head = self.journal.head()
        while True:
            if snapshot := self.snapshots.load(head.snapshot, head.size):
                replica = Replica(self.template, snapshot, head.saved, head.epoch)
                # A snapshot from the future was decayed too far, by a worker whose clock is wrong.
                ahead = replica.aged_at > now + 3 * self.template.clock_tolerance
                replica.needs_relearning |= ahead and not self._jumped(head, now)
                if self._replay(replica, head, now):
                    return replica
            before, head = head, self.journal.head()  # a newer snapshot may have replaced them
            if head.snapshot == before.snapshot:
                raise ValueError(f"Rows of the stored bandit {self.journal.name!r} are missing")

    def catch_up(self, replica: Replica | None, head: Row, now: float) -> Replica:
        """The same copy with the latest changes, or a new one if that is cheaper or needed."""
        if (
            replica is None
            or replica.dirty
            or replica.epoch != head.epoch
            or replica.settings is not self.template.settings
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
        replica.dirty, before = True, {(c.kind, c.began) for c in replica.agent.changes_}
        learned, failures, half_done = self._apply(replica, change, now, patience)
        if failures or half_done:
            change["learn"] = learned
        found = [c for c in replica.agent.changes_ if (c.kind, c.began) not in before]
        notes = [(now, "change", str(each)) for each in found]
        if failures:
            message = "%d decisions could not be learned, and will be tried again. %s: %s"
            logger.error(message, len(failures), *next(iter(failures.items())))
        if not self.journal.confirm(version, sealed, change, failures, now, notes) or half_done:
            return self.load(now)
        replica.version, replica.dirty = version, False
        return replica

    def save(self, replica: Replica, head: Row, now: float) -> None:
        """Write a snapshot, once the changes since the last one cost more to load than it does.

        A snapshot cannot be taken back. So a copy that lacks some decisions writes none, nor does
        one whose evidence was decayed by a clock that jumped, with or against the database's.
        """
        if replica.version <= head.saved or head.replay_cost < head.size:
            return
        jumped = self._jumped(head, now)
        unsound = jumped or replica.long_decay_at >= head.saved or replica.incomplete_from
        if unsound and head.version - head.saved < BELIEVED_AFTER:
            return
        if head.size > PIECE // 16 and not self.snapshots.claim(head):
            return
        try:
            read_back(self.template, snapshot := replica.snapshot())
        except Exception as error:  # a user's learner may raise anything
            logger.error("No snapshot was written, so starting will grow slower: %s", error)
            return
        if self.snapshots.save(snapshot, replica.version, replica.epoch, "learned"):
            replica.incomplete_from = None
            if jumped:
                self.journal.replace("clock_offset", now - head.time, head.clock_offset)

    def _jumped(self, head: Row, now: float) -> bool:
        """Whether this worker's clock has moved against the database's by enough to matter."""
        jump = abs(now - head.time - (head.clock_offset or 0))
        return bool(jump > max(self.template.clock_tolerance, 15))

    def _replay(self, replica: Replica, head: Row, now: float) -> bool:
        """Apply the confirmed changes that it lacks, or say that they are no longer stored."""
        adopt_columns(replica, head)
        for version in range(replica.version + 1, head.version + 1):
            if (body := self.journal.change(version)) is None:
                return False
            change, replica.dirty = json.loads(body), True
            if "learn" in change:
                failures = list(self._apply(replica, change, now, math.inf)[1].values())
            else:
                failures = self.edit(replica, change)
            if failures:
                logger.error("This worker cannot repeat change %d fully: %s", version, failures[0])
                replica.incomplete_from = replica.incomplete_from or version
            replica.version, replica.dirty = version, False
        return True

    def edit(self, replica: Replica, change: dict[str, Any]) -> list[str]:
        """Retire an arm, or add one that `addition` has described. Returns any failure."""
        template, learner, features = self.template, None, None
        try:
            token = template.reader.value(change.get("add", change.get("retire")))
            if "agent" in change:
                learner = template.restore(b64decode(change["agent"])).arms[0].learner
            if "features" in change:
                features = np.frombuffer(b64decode(change["features"]), "<f8")
            if "retire" in change:
                replica.retire(token)
            else:
                replica.add(Arm(token, template.reward_function(token), learner), features)
        except MissingCodeError:
            replica.dirty = False  # nothing has changed, and this worker stays where it is
            raise
        except Exception as error:
            return [ascii(error)]
        return []

    def _apply(
        self, replica: Replica, change: dict[str, Any], now: float, patience: float
    ) -> tuple[list[Part], dict[str, str], bool]:
        """Unlearn and learn a change's decisions. It returns what `learn` does.

        Corrections that cannot be made exactly wait until the agent is next relearned.
        """
        # A logistic learner's update depends on how far it has decayed, so all copies must agree.
        with replica.engine.lock:
            replica.decay_to(change.get("time", 0), now)
        stored = [[Logged(*row) for row in part] for part in change["learn"]]
        if not (old := {row[0]: Logged(*row) for row in change.get("unlearn", ())}):
            return self.learn(replica, stored, now, patience)
        new = {row.id: row for part in stored for row in part if row.id in old}
        # A late reward that equals the default changes nothing.
        skipped = {id_ for id_ in new if _outcome(new[id_]) == _outcome(old[id_])}
        wrong = [row for row in old.values() if row.id not in skipped]
        if wrong and ("relearn" in change or not self._unlearn(replica, wrong, now)):
            replica.needs_relearning, skipped = True, set(new)
        # A reward that replaces a silent 0 is learned apart, with the time at which it came.
        silent = {row.id for row in wrong if row.reward is None and row.default_reward == "0.0"}
        late, apart = [new[id_] for id_ in sorted(new.keys() & silent - skipped)], silent | skipped
        stored = [[row for row in part if row.id not in apart] for part in stored]
        learned, failures, half_done = self.learn(replica, stored, now, patience)
        more = self.learn(replica, [late], now, patience, arrived=change["time"])
        learned += [*more[0], [new[id_] for id_ in sorted(skipped)]]
        return learned, failures | more[1], half_done or more[2]

    def _unlearn(self, replica: Replica, rows: Part, now: float) -> bool:
        """Take these outcomes back, if that can be done exactly."""
        if replica.needs_relearning or self.template.contextual:
            return False
        with replica.including(rows):
            replica.decider.pools.clear()
            feedback = read_feedback(replica, rows, None, self.codec, now)
            return not len(feedback.arms) or replica.engine.unlearn(feedback)

    def learn(
        self,
        replica: Replica,
        stored: Sequence[Part],
        now: float,
        patience: float = math.inf,
        arrived: float | None = None,
    ) -> tuple[list[Part], dict[str, str], bool]:
        """The parts that were learned, why the other decisions were not, and whether a failure
        may have left a user's learner half changed.

        A user's code may raise on some rows. Halving finds those, so that they hold up no others.
        """
        parts: list[Part] = []
        for rows in stored:
            groups = group_alike([row.context for row in rows], [row.candidates for row in rows])
            parts += ([rows[at] for at in group] for group in groups)
        parts.reverse()
        learned, failures, half_done, deadline = [], {}, False, time.monotonic() + patience
        while parts:
            part, feedback = parts.pop(), None
            try:
                X = part[0].context and self.codec.decode([row.context or "" for row in part])
                with replica.including(part):
                    feedback = read_feedback(replica, part, X, self.codec, now)
                    feedback.arrived, feedback.complete = arrived and min(arrived, now), True
                    replica.decider.pools.clear()
                    replica.engine.learn(feedback)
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


def _outcome(row: Logged) -> Any:
    return read_seen_slots([row], None)[2], row.seen is None
