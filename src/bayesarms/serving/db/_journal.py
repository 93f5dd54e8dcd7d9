"""The statements on a bandit's own row, its history, and its journal of changes.

A change is a batch of decisions, or an arm added or retired. One transaction moves due decisions
into a pending change. Any worker may then learn it, holding no lock, and the first to finish
confirms it by raising the bandit's version. So each outcome is in exactly one change, and each copy
of the agent applies each change exactly once. A corrected outcome is unlearned in a later change.
"""

import json
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

import sqlalchemy as sa

from bayesarms.serving.db._connection import THIS_BANDIT, Row, select
from bayesarms.serving.db._database import Queries, atomic
from bayesarms.serving.db._decisions import BATCH, DECISIONS
from bayesarms.serving.db._ledger import settle_costs
from bayesarms.serving.db._rows import LOGGED, Logged, as_learned, to_json
from bayesarms.serving.db._schema import check_version
from bayesarms.serving.db._sums import add_sums, sum_changes

RETRY_AFTER = 600.0
"""How many seconds pass before a decision that could not be learned is tried again."""

CHANGE_COST = 32 * 2**10
"""Replaying a change costs about as much as loading this many bytes, besides its own."""

MOST_CHANGES = 500
"""So many changes, however small, count as costing as much as the snapshot."""

BATCH_BYTES = 16 * 2**20
"""A batch ends once its contexts are this large."""

BANDIT = "FROM bayesarms_bandits WHERE name = :bandit"
SET_BANDIT = "UPDATE bayesarms_bandits SET {} WHERE name = :bandit".format
CHANGES = f"FROM bayesarms_changes WHERE {THIS_BANDIT}"
PENDING = f"{CHANGES} AND version = bayesarms_bandits.version + 1"
LOCK_BANDIT = select(
    f"SELECT version, edited, epoch, saved, snapshot, checkpoint, columns {BANDIT}"
).with_for_update()
_TRY_LOCK_BANDIT = LOCK_BANDIT.with_for_update(skip_locked=True)
_DUE_SINCE = "CASE WHEN learn_at < 0 OR rewarded_at > learn_at THEN rewarded_at ELSE learn_at END"
_HEAD = select(
    "SELECT *, (SELECT version FROM bayesarms_schema) AS schema_version, "
    f"(SELECT decisions {PENDING}) AS pending, "
    f"(SELECT min(learn_at) {DECISIONS} AND learn_at IS NOT NULL) AS learn_at {BANDIT}",
    sa.cast(sa.extract("epoch", sa.func.now()), sa.Double).label("time"),
)
_DUE = f"{DECISIONS} AND learn_at <= :now ORDER BY learn_at, id LIMIT :batch"
_SIZES = f"SELECT coalesce(length(context), 0) + coalesce(length(candidates), 0) {_DUE}"
_LOCK_DUE = select(
    f"SELECT {LOGGED}, learned_as, excluded, reserved, rewarded_at > closes_at AS was_late, "
    f"{_DUE_SINCE} AS since {_DUE}"
).with_for_update()
_ADD_CHANGE = (
    "INSERT INTO bayesarms_changes VALUES (:bandit, :version, :count, :oldest, :since, :body)"
)
_SET_CHANGE = f"UPDATE bayesarms_changes SET {{}} WHERE {THIS_BANDIT} AND version = :version".format
_HISTORY = f"FROM bayesarms_history WHERE {THIS_BANDIT}"
_NOTE = (
    "INSERT INTO bayesarms_history "
    f"SELECT :bandit, coalesce(max(number), 0) + 1, :time, :kind, :sentence {_HISTORY}"
)

Note = tuple[float, str, str]
"""An entry for the history: its time, its kind and a sentence."""


class Journal(Queries):
    def find(self) -> Row | None:
        """The bandit's row, with the database's `time`, what is `pending` and any `learn_at`."""
        for head in self.read(_HEAD):
            check_version(head.schema_version)
            return head
        return None

    def head(self) -> Row:
        if (head := self.find()) is None:
            raise ValueError(f"The bandit {self.name!r} is no longer in {self.database.label}")
        return head

    @atomic
    def replace(self, column: str, value: Any, old: Any, notes: Sequence[Note] = ()) -> bool:
        """Set a column of the bandit's row, unless another worker has changed it from `old`."""
        unchanged = f" AND {column} {'IS NULL' if old is None else '= :old'}"
        if changed := self.write(SET_BANDIT(f"{column} = :new") + unchanged, new=value, old=old):
            self.note(*notes)
        return bool(changed)

    @atomic
    def note(self, *notes: Note) -> None:
        for time, kind, sentence in notes:
            self.read(LOCK_BANDIT)
            self.write(_NOTE, time=time, kind=kind, sentence=sentence)

    def history(self) -> list[Row]:
        return self.read(f"SELECT time, kind, sentence {_HISTORY} ORDER BY number")

    def change(self, version: int) -> str | None:
        rows = self.read(f"SELECT body {CHANGES} AND version = :version", version=version)
        return rows[0].body if rows else None

    def edits(self, after: int, until: int) -> list[dict[str, Any]]:
        """The changes of the arms between these versions. They outlast snapshots."""
        query = f"SELECT body {CHANGES} AND version > :after AND version <= :until"
        rows = self.read(f"{query} AND decisions = 0 ORDER BY version", after=after, until=until)
        return [json.loads(row.body) for row in rows]

    @atomic
    def seal(self, now: float, wait: bool) -> int | None:
        """Move a batch of due decisions into a pending change, and count them.

        It gives None if a change is pending or, without `wait`, if another worker is at it.
        """
        if not (locked := self.read(LOCK_BANDIT if wait else _TRY_LOCK_BANDIT)):
            return None
        version, batch = locked[0].version + 1, BATCH
        if self.read(f"SELECT version {CHANGES} AND version = :version", version=version):
            return None
        if locked[0].columns:
            sizes = accumulate(row[0] for row in self.read(_SIZES, batch=BATCH, now=now))
            batch = max(sum(size <= BATCH_BYTES for size in sizes), 1)
        if not (rows := self.read(_LOCK_DUE, batch=batch, now=now)):
            return 0
        learn = [row[: len(Logged._fields)] for row in rows if not row.excluded]
        unlearn = [as_learned(row) for row in rows if row.learned_as]
        change: dict[str, Any] = {"learn": [learn], "unlearn": unlearn, "time": now}
        if any(row.excluded and row.was_late for row in rows):
            change["relearn"] = True  # the delays that were learned cannot be subtracted
        body = to_json(change)
        times = {"oldest": min(row.decided_at for row in rows), "since": rows[0].since}
        self.write(_ADD_CHANGE, version=version, count=len(rows), body=body, **times)
        statement = (
            "UPDATE bayesarms_decisions SET learned_at = :now, learn_at = NULL, "
            f"learned_as = NULL, error = NULL WHERE {THIS_BANDIT} AND id IN ids"
        )
        self.write(statement, ids=[row.id for row in rows], now=now)
        if unpaid := [row.id for row in rows if row.reserved is not None]:
            settle_costs(self, unpaid)
        return len(rows)

    def confirm(
        self,
        version: int,
        sealed: str,
        change: dict[str, Any],
        failures: Mapping[str, str],
        now: float,
        notes: Sequence[Note],
    ) -> bool:
        """Confirm the pending change as it was learned, and say whether it now stands so.

        The decisions that could not be learned go back, with their reasons, to be tried later.
        """
        body, learned = to_json(change), [Logged(*row) for part in change["learn"] for row in part]
        sums = sum_changes(learned, [Logged(*row) for row in change.get("unlearn", ())])

        def work() -> bool:
            if not self._advance(version, body):
                return False
            if body != sealed:
                self.write(_SET_CHANGE("body = :body"), body=body, version=version)
            self.write_many(
                "UPDATE bayesarms_decisions SET learned_at = NULL, learned_as = NULL, "
                f"learn_at = :retry, error = :why WHERE {THIS_BANDIT} AND id = :id",
                [{"id": k, "why": why, "retry": now + RETRY_AFTER} for k, why in failures.items()],
            )
            add_sums(self, sums)
            self.note(*notes)
            return True

        return self.database.transaction(work) or self.change(version) == body

    @atomic
    def edit(self, known: int, epoch: int, body: str, note: Note) -> bool:
        """Change the arms, ahead of any pending change, unless they changed after `known`."""
        (row,) = self.read(LOCK_BANDIT)
        if row.edited > known or row.epoch != epoch:  # perhaps by this call, before a retry
            same = f"SELECT 1 {CHANGES} AND version > :known AND body = :body"
            return bool(self.read(same, known=known, body=body))
        self.write(_SET_CHANGE("version = version + 1"), version=(version := row.version + 1))
        self.write(_ADD_CHANGE, version=version, count=0, oldest=None, since=None, body=body)
        self.write(SET_BANDIT("edited = :version"), version=version)
        self.note(note)
        return self._advance(version, body)

    def erase(self, before: float) -> bool:
        """Delete the copies of decisions from before then, and say whether any are still needed."""
        old = f"{CHANGES} AND oldest < :before AND version <= (SELECT {{}} {BANDIT})".format
        self.write(f"DELETE {old('saved')}", before=before)
        return bool(self.read(f"SELECT 1 {old('version')} LIMIT 1", before=before))

    def backlog(self, now: float) -> Row:
        """How many decisions are `due` and `since` when, and how many have `failed`."""
        return self.read(
            f"SELECT count(*) + coalesce((SELECT (SELECT decisions {PENDING}) {BANDIT}), 0) "
            f"AS due, coalesce((SELECT (SELECT due_since {PENDING}) {BANDIT}), "
            f"min({_DUE_SINCE})) AS since, "
            f"(SELECT count(*) {DECISIONS} AND error IS NOT NULL) AS failed "
            f"{DECISIONS} AND learn_at <= :now AND error IS NULL",
            now=now,
        )[0]

    def _advance(self, version: int, body: str) -> bool:
        cost = f"replay_cost = replay_cost + :cost + size / {MOST_CHANGES}"
        statement = SET_BANDIT(f"version = :version, {cost}") + " AND version = :version - 1"
        return bool(self.write(statement, version=version, cost=CHANGE_COST + len(body)))
