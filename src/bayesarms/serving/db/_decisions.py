"""Every statement about one bandit's decisions: logging, units, rewards, reading and pruning.

Tokens, contexts and rewards are text here. A decision changes only while it is not yet learned.
"""

import secrets
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from bayesarms.serving.db._connection import THIS_BANDIT, Connection, Row, Statement, select
from bayesarms.serving.db._database import Database, OutageError

BATCH = 5_000
"""How many decisions are learned, read or pruned at a time."""


class Logged(NamedTuple):
    """The columns that learning needs. A change stores them in this order, so add at the end."""

    id: str
    decided_at: float
    tokens: str
    probabilities: str
    context: str | None
    reward: str | None
    default_reward: str | None
    seen: int | None
    reached: int | None
    candidates: str | None = None
    offsets: str | None = None

    def stored(self) -> tuple[Any, ...]:
        """Without the last two if they are unused, so that workers that lack them can read it."""
        return self if self.candidates or self.offsets else self[:-2]


LOGGED = ", ".join(Logged._fields)

_ITS = f"FROM bayesarms_decisions WHERE {THIS_BANDIT}"
_ONE = f"WHERE {THIS_BANDIT} AND id = :id"
_OPEN = "learned_at IS NULL AND (closes_at IS NULL OR closes_at > :now)"
_UNIT = f"FROM bayesarms_units WHERE {THIS_BANDIT} AND unit = :unit"
_APPEND = (
    "INSERT INTO bayesarms_decisions (bandit, id, key, part, decided_at, closes_at, learn_at, "
    "tokens, probabilities, default_reward, context, available, candidates, offsets, offered) "
    "VALUES (:bandit, :id, :key, :part, :decided_at, :closes_at, :closes_at, :tokens, "
    ":probabilities, :default_reward, :context, :available, :candidates, :offsets, :offered) "
    "ON CONFLICT DO NOTHING"
)
_ASKED = "context, candidates, offsets"
_BY_KEY = f"SELECT id, tokens, probabilities, {_ASKED} {_ITS} AND key = :key ORDER BY part"
_BY_UNIT = (
    f"SELECT u.id, u.tokens, u.probabilities, {_ASKED} FROM bayesarms_units AS u "
    "LEFT JOIN bayesarms_decisions AS d ON d.bandit = u.bandit AND d.id = u.id "
    "WHERE u.bandit = :bandit AND u.unit = :unit"
)
_ASSIGN = (
    "INSERT INTO bayesarms_units VALUES (:bandit, :unit, :id, :tokens, :probabilities) "
    "ON CONFLICT (bandit, unit) DO UPDATE SET id = :id, tokens = :tokens, "
    "probabilities = :probabilities WHERE bayesarms_units.id = :replaces"
)
_LOCK_FOR_EVENT = select(
    f"SELECT id {_ITS} AND id = :id AND {_OPEN} AND (reward IS NULL OR reached IS NOT NULL)"
).with_for_update()


class Decisions:
    def __init__(self, database: Database, name: str) -> None:
        self.database, self.name, self._latest = database, name, 0
        self.doubtful: dict[str, tuple[list[dict[str, Any]], str | None]] = {}

    def new_id(self, now: float) -> str:
        """Ids sort by time, so the log grows at its end, and are too random to be guessed."""
        micros = _micros(now)
        if 0 <= self._latest - micros < 60e6:  # but a clock that was far ahead is forgotten
            micros = self._latest + 1
        self._latest = micros
        return f"{micros:014x}{secrets.token_hex(9)}"

    def append(
        self, rows: list[dict[str, Any]], unit: str | None, replaces: str | None, retract: bool
    ) -> list[Row]:
        """Log one call's decisions, or return those that its key or its unit already has.

        With `retract`, a call that raises does not stay in the log. It commits apart from
        inserting, so that a frozen server commits nothing when it thaws; and if the commit itself
        gets no answer, `recover` undoes it.
        """
        first, inserted = rows[0], False

        def work(db: Connection) -> list[Row]:
            nonlocal inserted
            if not db.write(_APPEND, **first):
                return db.read(_BY_KEY, **first) if first["key"] else []
            if unit and not db.write(_ASSIGN, unit=unit, replaces=replaces, **first):
                db.write(f"DELETE FROM bayesarms_decisions {_ONE}", **first)
                return db.read(_BY_UNIT, bandit=self.name, unit=unit)
            db.write_many(_APPEND, rows[1:])
            inserted = True
            return []

        try:
            return self.database.run(work, atomic=retract or bool(unit) or len(rows) > 1)
        except OutageError:
            if retract and inserted:
                self.doubtful[first["id"]] = rows, unit
            raise

    def recover(self) -> None:
        """Undo the doubtful appends. It returns only if the log can be written."""
        doubtful = self.doubtful.copy()

        def work(db: Connection) -> None:
            db.write(f"DELETE {_ITS} AND id = ''", bandit=self.name)
            for rows, unit in doubtful.values():
                db.write(_APPEND, **rows[0])  # this waits for the commit, if it is still under way
                unused = f"DELETE {_ITS} AND id = :id AND reward IS NULL AND learned_at IS NULL"
                if db.write_many(unused, rows) and unit:
                    db.write(f"DELETE {_UNIT} AND id = :id", unit=unit, **rows[0])

        self.database.run(work, atomic=True)
        for id_ in doubtful:
            self.doubtful.pop(id_, None)

    def by_key(self, key: str) -> list[Row]:
        return self._read(_BY_KEY, key=key)

    def by_unit(self, unit: str) -> list[Row]:
        return self._read(_BY_UNIT, unit=unit)

    def forget(self, unit: str) -> bool:
        return bool(self._write(f"DELETE {_UNIT}", unit=unit))

    def latest_context(self) -> str | None:
        rows = self._read(f"SELECT context {_ITS} ORDER BY id DESC LIMIT 1")
        return rows[0].context if rows else None

    def find(self, id_: str) -> Row | None:
        columns = "id, tokens, reward, default_reward, reached, seen, closes_at"
        query = f"SELECT {columns} {_ITS} AND id = :id"
        return next(iter(self._read(query, id=id_)), None)

    def reward(self, id_: str, value: str, now: float) -> bool:
        """Record a whole outcome, if the decision has none and its window is open."""
        statement = (
            "UPDATE bayesarms_decisions SET reward = :value, rewarded_at = :now, "
            # With no window it is due at once by any clock, in the order of deciding.
            "learn_at = coalesce(closes_at, decided_at - 1e10) "
            f"{_ONE} AND reward IS NULL AND {_OPEN}"
        )
        return bool(self._write(statement, id=id_, value=value, now=now))

    def events(self, id_: str) -> list[Row]:
        query = f"SELECT event, slot, amount FROM bayesarms_events {_ONE} ORDER BY event"
        return self._read(query, id=id_)

    def add_event(self, id_: str, event: dict[str, Any], known: int, now: float) -> bool:
        """Record an event and the outcome with it, if the decision still has just `known` events.

        `event` has the keys event, slot, amount, value (the outcome) and reached.
        """
        values = {"bandit": self.name, "id": id_, "now": now, **event}

        def work(db: Connection) -> bool:
            if not db.read(_LOCK_FOR_EVENT, **values):
                return False
            if db.read(f"SELECT count(*) FROM bayesarms_events {_ONE}", **values)[0][0] != known:
                return False
            db.write(
                "INSERT INTO bayesarms_events VALUES (:bandit, :id, :event, :slot, :amount, :now)",
                **values,
            )
            db.write(
                "UPDATE bayesarms_decisions SET reward = :value, reached = :reached, "
                f"rewarded_at = coalesce(rewarded_at, :now) {_ONE}",
                **values,
            )
            return True

        return self.database.run(work, atomic=True)

    def mark_seen(self, id_: str, slots: int, now: float) -> bool:
        statement = (
            f"UPDATE bayesarms_decisions SET seen = :slots {_ONE} "
            f"AND (seen IS NULL OR seen < :slots) AND {_OPEN}"
        )
        return bool(self._write(statement, id=id_, slots=slots, now=now))

    def learned(self, since: float) -> Iterator[Sequence[Row]]:
        """The learned decisions made since then, oldest first, a batch at a time."""
        page = (
            f"SELECT {LOGGED}, offered {_ITS} AND id > :after AND learned_at IS NOT NULL "
            f"AND decided_at >= :since ORDER BY id LIMIT {BATCH}"
        )
        after = f"{_micros(since):014x}"
        while rows := self._read(page, after=after, since=since):
            yield rows
            after = rows[-1].id

    def restricted(self, since: float) -> dict[str, int]:
        """For each decision since then that was limited to some arms, the checksum of that set."""
        query = f"SELECT id, available {_ITS} AND decided_at >= :since AND available IS NOT NULL"
        return {row.id: row.available for row in self._read(query, since=since)}

    def unlearned(self, edges: Sequence[float], soon: float) -> list[Row]:
        """The `size` and mean `time` of each set of waiting decisions that are alike.

        Their `cohort` is how many of the sorted edges came before them. They are `closing` if
        their windows end by `soon`.
        """
        cases = " ".join(f"WHEN decided_at < {edge!r} THEN {at}" for at, edge in enumerate(edges))
        alike = "tokens, reward, default_reward, seen, reached"
        query = (
            f"SELECT CASE {cases} ELSE {len(edges)} END AS cohort, closes_at <= :soon AS closing, "
            f"{alike}, '[]' AS probabilities, count(*) AS size, avg(decided_at) AS time {_ITS} "
            "AND learn_at IS NOT NULL AND closes_at IS NOT NULL AND error IS NULL "
            f"GROUP BY 1, 2, {alike}"
        )
        return self._read(query, soon=soon)

    def prune(self, before: float) -> int:
        """Delete old decisions in short transactions, sparing those that wait to be learned."""
        old = (
            f"{_ITS} AND id > :after AND id <= :last AND decided_at < :before "
            "AND (learn_at IS NULL OR error IS NOT NULL)"
        )
        values = {"bandit": self.name, "before": before, "after": ""}

        def work(db: Connection) -> int:
            page = select(f"SELECT id {old} ORDER BY id LIMIT {BATCH}").with_for_update()
            if not (rows := db.read(page, last=f"{_micros(before):014x}", **values)):
                return 0
            ids = {"bandit": self.name, "ids": [row.id for row in rows]}
            db.write(f"DELETE FROM bayesarms_events WHERE {THIS_BANDIT} AND id IN :ids", **ids)
            db.write(f"DELETE {_ITS} AND id IN :ids", **ids)
            lasts.append(rows[-1].id)
            return len(rows)

        deleted, lasts = 0, list[str]()
        while count := self.database.run(work, atomic=True):
            deleted, values["after"] = deleted + count, lasts[-1]
        return deleted

    def _read(self, sql: Statement, **values: Any) -> list[Row]:
        return self.database.read(sql, bandit=self.name, **values)

    def _write(self, sql: str, **values: Any) -> int:
        return self.database.write(sql, bandit=self.name, **values)


def _micros(seconds: float) -> int:
    return max(int(seconds * 1e6), 0)
