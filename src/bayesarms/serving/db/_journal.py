"""Every statement about one bandit's state: a snapshot of its agent, and the changes since.

A change is a batch of decisions, or an arm added or retired. One transaction moves due decisions
into a pending change, where they can no longer be rewarded. Any worker may then learn it, holding
no lock, and the first to finish confirms it by raising the bandit's version. So each decision is
in exactly one change, and each copy of the agent applies each change exactly once.
"""

import json
import secrets
from collections.abc import Mapping
from typing import Any, NamedTuple

import pyarrow as pa
import sqlalchemy as sa

from bayesarms.serving.db._connection import THIS_BANDIT, Connection, Row, Statement, select
from bayesarms.serving.db._database import Database
from bayesarms.serving.db._decisions import BATCH, LOGGED, Logged
from bayesarms.serving.db._schema import check_version
from bayesarms.serving.db._text import to_json

RETRY_AFTER = 600.0
"""How many seconds pass before a decision that could not be learned is tried again."""

CHANGE_COST = 32 * 2**10
"""Replaying a change costs about as much as loading this many bytes, besides its own."""

MOST_CHANGES = 500
"""So many changes, however small, count as costing as much as the snapshot."""

PIECE = 4 * 2**20

_BANDIT = "FROM bayesarms_bandits WHERE name = :bandit"
_CHANGES = f"FROM bayesarms_changes WHERE {THIS_BANDIT}"
_DECISIONS = f"FROM bayesarms_decisions WHERE {THIS_BANDIT}"
_PIECES = f"FROM bayesarms_snapshots WHERE {THIS_BANDIT}"
_PENDING = f"{_CHANGES} AND version = bayesarms_bandits.version + 1"
_DUE_SINCE = "CASE WHEN learn_at < 0 THEN rewarded_at ELSE learn_at END"
_HEAD = select(
    "SELECT *, (SELECT version FROM bayesarms_schema) AS schema_version, "
    f"(SELECT decisions {_PENDING}) AS pending, "
    f"(SELECT min(learn_at) {_DECISIONS} AND learn_at IS NOT NULL) AS learn_at {_BANDIT}",
    sa.cast(sa.extract("epoch", sa.func.now()), sa.Double).label("time"),
)
_LOCK_BANDIT = select(f"SELECT version, edited, epoch, saved, snapshot {_BANDIT}").with_for_update()
_TRY_LOCK_BANDIT = _LOCK_BANDIT.with_for_update(skip_locked=True)
_LOCK_DUE = select(
    f"SELECT {LOGGED}, {_DUE_SINCE} {_DECISIONS} AND learn_at <= :now "
    "ORDER BY learn_at, id LIMIT :batch"
).with_for_update()
_ADD_CHANGE = (
    "INSERT INTO bayesarms_changes VALUES (:bandit, :version, :count, :oldest, :since, :body)"
)
_ADD_PIECE = "INSERT INTO bayesarms_snapshots VALUES (:bandit, :id, :part, :unpacked, :content)"


class Snapshot(NamedTuple):
    """A saved agent with every arm that it has had, and what serving knows of it."""

    header: dict[str, Any]
    agent: bytes


class Journal:
    def __init__(self, database: Database, name: str) -> None:
        self.database, self.name = database, name

    def find(self) -> Row | None:
        """The bandit's row, with the database's `time`, what is `pending` and any `learn_at`."""
        for head in self._read(_HEAD):
            check_version(head.schema_version)
            return head
        return None

    def head(self) -> Row:
        if (head := self.find()) is None:
            raise ValueError(f"The bandit {self.name!r} is no longer in {self.database.label}")
        return head

    def settle(self, column: str, value: Any, old: Any = None) -> None:
        """Set a column of the bandit's row, unless another worker has changed it from `old`."""
        where = f"WHERE name = :bandit AND {column} {'IS NULL' if old is None else '= :old'}"
        self._write(f"UPDATE bayesarms_bandits SET {column} = :value {where}", value=value, old=old)

    def change(self, version: int) -> str | None:
        rows = self._read(f"SELECT body {_CHANGES} AND version = :version", version=version)
        return rows[0].body if rows else None

    def seal(self, now: float, wait: bool) -> int | None:
        """Move a batch of due decisions into a pending change, and count them.

        It gives None if a change is pending or, without `wait`, if another worker is at it.
        """
        lock = _LOCK_BANDIT if wait else _TRY_LOCK_BANDIT

        def work(db: Connection) -> int | None:
            if not (locked := db.read(lock, bandit=self.name)):
                return None
            values = {"bandit": self.name, "now": now, "version": locked[0].version + 1}
            if db.read(f"SELECT version {_CHANGES} AND version = :version", **values):
                return None
            if rows := db.read(_LOCK_DUE, batch=BATCH, **values):
                body = to_json({"learn": [[Logged(*row[:-1]).stored() for row in rows]]})
                oldest, since = min(row.decided_at for row in rows), rows[0][-1]
                db.write(
                    _ADD_CHANGE, count=len(rows), oldest=oldest, since=since, body=body, **values
                )
                db.write(
                    "UPDATE bayesarms_decisions SET learned_at = :now, learn_at = NULL, "
                    f"error = NULL WHERE {THIS_BANDIT} AND id IN :ids",
                    ids=[row.id for row in rows],
                    **values,
                )
            return len(rows)

        return self.database.run(work, atomic=True)

    def confirm(
        self, version: int, sealed: str, body: str, failures: Mapping[str, str], now: float
    ) -> bool:
        """Confirm the pending change as `body`, and say whether it now stands so.

        The decisions that could not be learned go back, with their reasons, to be tried later.
        """
        values = {"bandit": self.name, "version": version}

        def work(db: Connection) -> bool:
            if not self._advance(db, version, body):
                return False
            if body != sealed:
                where = f"WHERE {THIS_BANDIT} AND version = :version"
                db.write(f"UPDATE bayesarms_changes SET body = :body {where}", body=body, **values)
            retry = {"bandit": self.name, "retry_at": now + RETRY_AFTER}
            db.write_many(
                "UPDATE bayesarms_decisions SET learned_at = NULL, learn_at = :retry_at, "
                f"error = :error WHERE {THIS_BANDIT} AND id = :id",
                [{"id": id_, "error": error, **retry} for id_, error in failures.items()],
            )
            return True

        return self.database.run(work, atomic=True) or self.change(version) == body

    def edit(self, known: int, epoch: int, body: str) -> bool:
        """Add a change of the arms, unless one is pending or they have changed since `known`."""

        def work(db: Connection) -> bool:
            (row,) = db.read(_LOCK_BANDIT, bandit=self.name)
            values = {"bandit": self.name, "version": row.version + 1, "body": body}
            if row.edited > known or row.epoch != epoch:  # perhaps by a first attempt at this
                same = f"SELECT 1 {_CHANGES} AND version > :known AND body = :body"
                return bool(db.read(same, known=known, **values))
            if not db.write(
                f"{_ADD_CHANGE} ON CONFLICT DO NOTHING", count=0, oldest=None, since=None, **values
            ):
                return False
            db.write(
                "UPDATE bayesarms_bandits SET edited = :version WHERE name = :bandit", **values
            )
            return self._advance(db, row.version + 1, body)

        return self.database.run(work, atomic=True)

    def load(self, head: Row) -> Snapshot | None:
        """The head's snapshot, or None if it has been replaced meanwhile."""
        query = f"SELECT unpacked, content {_PIECES} AND snapshot = :id AND part = :part"
        pieces: list[Any] = []
        while sum(map(len, pieces[1:])) < head.size:
            if not (found := self._read(query, id=head.snapshot, part=len(pieces))):
                return None
            unpacked, content = found[0]
            pieces.append(content if unpacked is None else pa.decompress(content, unpacked, "lz4"))
        return Snapshot(json.loads(pieces[0]), b"".join(pieces[1:]))

    def create(self, snapshot: Snapshot) -> None:
        """Make the bandit, unless another worker is quicker."""
        self._save(
            snapshot,
            {"version": 0, "epoch": 0},
            "INSERT INTO bayesarms_bandits (name, snapshot, size) VALUES (:bandit, :id, :size) "
            "ON CONFLICT DO NOTHING",
        )

    def claim(self, head: Row) -> bool:
        """Take on the writing of a large snapshot, so that other workers do not write one too."""
        where = "WHERE name = :bandit AND replay_cost >= :cost"
        statement = f"UPDATE bayesarms_bandits SET replay_cost = 0 {where}"
        return bool(self._write(statement, cost=head.replay_cost))

    def save(self, snapshot: Snapshot, version: int, epoch: int, migrated: bool = False) -> bool:
        """Replace the snapshot, unless a later one is there. A migrated one starts an epoch."""
        statement = (
            "UPDATE bayesarms_bandits SET snapshot = :id, size = :size, saved = :version, "
            "replay_cost = 0, epoch = :epoch WHERE name = :bandit AND epoch = :replaces "
            f"AND saved {'<=' if migrated else '<'} :version"
        )
        values = {"version": version, "epoch": epoch + migrated, "replaces": epoch}
        return self._save(snapshot, values, statement)

    def holds_older(self, before: float) -> bool:
        """Whether a change that is not in the snapshot holds a decision from before then."""
        query = f"SELECT 1 {_CHANGES} AND oldest < :before AND version > (SELECT saved {_BANDIT})"
        return bool(self._read(f"{query} LIMIT 1", before=before))

    def prune(self, before: float) -> None:
        """Delete the copies of old decisions that the snapshot has made needless."""
        saved = f"version <= (SELECT saved {_BANDIT})"
        self._write(f"DELETE {_CHANGES} AND oldest < :before AND {saved}", before=before)

    def backlog(self, now: float) -> Row:
        """How many decisions are `due` and `since` when, how many `failed`, and the `version`."""
        return self._read(
            f"SELECT count(*) + coalesce((SELECT (SELECT decisions {_PENDING}) {_BANDIT}), 0) "
            f"AS due, coalesce((SELECT (SELECT due_since {_PENDING}) {_BANDIT}), "
            f"min({_DUE_SINCE})) AS since, "
            f"(SELECT count(*) {_DECISIONS} AND error IS NOT NULL) AS failed, "
            f"(SELECT version {_BANDIT}) AS version "
            f"{_DECISIONS} AND learn_at <= :now AND error IS NULL",
            now=now,
        )[0]

    def _advance(self, db: Connection, version: int, body: str) -> bool:
        statement = (
            "UPDATE bayesarms_bandits SET version = :version, "
            f"replay_cost = replay_cost + :cost + size / {MOST_CHANGES} "
            "WHERE name = :bandit AND version = :version - 1"
        )
        cost = CHANGE_COST + len(body)
        return bool(db.write(statement, bandit=self.name, version=version, cost=cost))

    def _save(self, snapshot: Snapshot, values: dict[str, Any], adopt: str) -> bool:
        """Write the pieces, each in a short transaction. The last one also runs `adopt`."""
        content = memoryview(snapshot.agent)
        # Ids sort as snapshots supersede one another, so what dead workers left is swept up too.
        id_ = f"{values['epoch']:08x}{values['version']:016x}{secrets.token_hex(4)}"
        values = {"bandit": self.name, "id": id_, "size": len(content), **values}
        header = {"part": 0, "unpacked": None, "content": to_json(snapshot.header).encode()}
        sweep = (
            f"DELETE {_PIECES} AND (snapshot, part) IN "
            f"(SELECT snapshot, part {_PIECES} AND {{which}} LIMIT 8)"
        )

        def add(db: Connection, piece: dict[str, Any]) -> None:
            db.write(f"{_ADD_PIECE} ON CONFLICT DO NOTHING", **piece, **values)

        def finish(db: Connection) -> tuple[bool, str | None]:
            before = db.read(_LOCK_BANDIT, **values)
            adopted = db.write(adopt, **values) or (before and before[0].snapshot == id_)
            if adopted:
                add(db, piece)
                add(db, header)
                # Workers that are a little behind should not have to load a large agent anew.
                small = len(content) <= CHANGE_COST or not before
                last = values["version"] if small else before[0].saved
                db.write(f"DELETE {_CHANGES} AND version <= :last", last=last, **values)
            statement = sweep.format(which="snapshot < :id" if adopted else "snapshot = :id")
            return bool(adopted), statement if db.write(statement, **values) == 8 else None

        for part, start in enumerate(range(0, len(content), PIECE), 1):
            raw = content[start : start + PIECE]
            packed = pa.compress(raw, "lz4", asbytes=True)
            piece = {"part": part, "unpacked": len(raw), "content": packed}
            if start + PIECE < len(content):
                self.database.run(lambda db: add(db, piece))  # noqa: B023
        adopted, unfinished = self.database.run(finish, atomic=True)
        while unfinished and self.database.write(unfinished, **values):
            pass
        return adopted

    def _read(self, sql: Statement, **values: Any) -> list[Row]:
        return self.database.read(sql, bandit=self.name, **values)

    def _write(self, sql: str, **values: Any) -> int:
        return self.database.write(sql, bandit=self.name, **values)
