"""The statements on a bandit's two saved agents, each stored in pieces.

The snapshot is the agent as of a recent change. The checkpoint has only the evidence that the log
lacks: what the agent started with, and what it learned from decisions that have been pruned.
"""

import json
import secrets
from typing import Any, NamedTuple

import pyarrow as pa

from bayesarms.serving.db._connection import THIS_BANDIT, Row
from bayesarms.serving.db._database import Queries
from bayesarms.serving.db._journal import (
    BANDIT,
    CHANGE_COST,
    CHANGES,
    LOCK_BANDIT,
    PENDING,
    SET_BANDIT,
)
from bayesarms.serving.db._rows import to_json

PIECE = 4 * 2**20

_PIECES = f"FROM bayesarms_snapshots WHERE {THIS_BANDIT}"
_ADD_PIECE = (
    "INSERT INTO bayesarms_snapshots VALUES (:bandit, :id, :part, :unpacked, :content) "
    "ON CONFLICT DO NOTHING"
)
_REPLACE = (
    "UPDATE bayesarms_bandits SET snapshot = :id, size = :size, saved = :version, replay_cost = 0, "
    "epoch = :epoch WHERE name = :bandit AND epoch = :replaces AND "
)
_WHEN = {
    "learned": "saved < :version",
    "migrated": "saved <= :version",
    "relearned": f"version = :version AND checkpoint = :old AND NOT EXISTS (SELECT 1 {PENDING})",
}


class SavedAgent(NamedTuple):
    """An agent's file with every arm that it has had, and what serving knows of it."""

    header: dict[str, Any]
    agent: bytes


class Snapshots(Queries):
    def load(self, id_: str, size: int) -> SavedAgent | None:
        """None if it has been replaced meanwhile. With a size of 0, only the header is read."""
        query = f"SELECT unpacked, content {_PIECES} AND snapshot = :id AND part = :part"
        pieces: list[Any] = []
        while not pieces or sum(map(len, pieces[1:])) < size:
            if not (found := self.read(query, id=id_, part=len(pieces))):
                if self.read(f"SELECT 1 {BANDIT} AND :id IN (snapshot, checkpoint)", id=id_):
                    raise ValueError(f"Rows of the stored bandit {self.name!r} are missing")
                return None
            unpacked, content = found[0]
            pieces.append(content if unpacked is None else pa.decompress(content, unpacked, "lz4"))
        return SavedAgent(json.loads(pieces[0]), b"".join(pieces[1:]))

    def create(self, saved: SavedAgent) -> bool:
        """Make the bandit, unless another worker is quicker."""
        statement = (
            "INSERT INTO bayesarms_bandits (name, snapshot, size, checkpoint, checkpoint_size) "
            "VALUES (:bandit, :id, :size, :id, :size) ON CONFLICT DO NOTHING"
        )
        return self._save(saved, f"{0:024x}", statement)

    def claim(self, head: Row) -> bool:
        """Take on the writing of a large snapshot, so that other workers do not write one too."""
        statement = SET_BANDIT("replay_cost = 0") + " AND replay_cost >= :cost"
        return bool(self.write(statement, cost=head.replay_cost))

    def save(self, saved: SavedAgent, version: int, epoch: int, how: str, old: str = "") -> bool:
        """Replace the snapshot, unless a later one is there.

        An agent that was "migrated", or "relearned" from the `old` checkpoint, starts an epoch,
        which makes every worker load it. One that just "learned" the journal's changes does not.
        """
        values = {"version": version, "epoch": epoch + (how != "learned"), "replaces": epoch}
        order = f"{values['epoch']:08x}{version:016x}"
        return self._save(saved, order, _REPLACE + _WHEN[how], old=old, **values)

    def save_checkpoint(self, saved: SavedAgent, head: Row, folded: int) -> bool:
        """Replace the checkpoint, unless it has changed since this head."""
        statement = (
            "UPDATE bayesarms_bandits SET checkpoint = :id, checkpoint_size = :size, folded = "
            ":folded, checkpoint_version = :version WHERE name = :bandit AND checkpoint = :old"
        )
        number = int(head.checkpoint.split("-")[1]) + 1 if "-" in head.checkpoint else 1
        values = {"old": head.checkpoint, "version": head.version, "folded": folded}
        return self._save(saved, f"checkpoint-{number:012d}-", statement, **values)

    def _save(self, saved: SavedAgent, order: str, adopt: str, **values: Any) -> bool:
        """Write the pieces, each in a short transaction. The last one also runs `adopt`.

        Ids sort by `order` as they supersede one another, so what dead workers left is swept up.
        """
        content, id_ = memoryview(saved.agent), order + secrets.token_hex(4)
        values |= {"id": id_, "size": len(content)}
        header = {"part": 0, "unpacked": None, "content": to_json(saved.header).encode()}

        def finish() -> bool:
            before = self.read(LOCK_BANDIT)
            if not (self.write(adopt, **values) or id_ in (before[0] if before else ())):
                return False
            self.write_many(_ADD_PIECE, [piece | values, header | values])
            # Workers that are a little behind should not have to load a large agent anew.
            last = before[0].saved if before and len(content) > CHANGE_COST else 2**62
            needless = f"(decisions > 0 OR version <= (SELECT checkpoint_version {BANDIT}))"
            covered = f"version <= :last AND version <= (SELECT saved {BANDIT})"
            self.write(f"DELETE {CHANGES} AND {covered} AND {needless}", last=last)
            return True

        for part, start in enumerate(range(0, len(content), PIECE), 1):
            raw = content[start : start + PIECE]
            packed = pa.compress(raw, "lz4", asbytes=True)
            piece = {"part": part, "unpacked": len(raw), "content": packed}
            if start + PIECE < len(content):
                self.write(_ADD_PIECE, **piece, **values)
        adopted = self.database.transaction(finish)
        self._sweep("" if adopted else id_)
        return adopted

    def _sweep(self, failed: str) -> None:
        """Delete the pieces of agents that have been superseded, or of one that was not adopted."""
        snapshot, checkpoint = (f"(SELECT {name} {BANDIT})" for name in ("snapshot", "checkpoint"))
        old = f"snapshot < {snapshot} OR snapshot > 'checkpoint' AND snapshot < {checkpoint}"
        some = f"{_PIECES} AND snapshot <> {checkpoint} AND (snapshot = :id OR {old}) LIMIT 8"
        statement = f"DELETE {_PIECES} AND (snapshot, part) IN (SELECT snapshot, part {some})"
        while self.write(statement, id=failed) == 8:
            pass
