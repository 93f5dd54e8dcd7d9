"""The statements that log one bandit's decisions, tie them to units, and record their rewards.

Tokens, contexts and rewards are text here. When a learned decision changes, it keeps the outcome
that was learned in `learned_as`, and falls due again, so that the journal can correct it.
"""

import secrets
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from bayesarms.serving.db._connection import THIS_BANDIT, Connection, Row, select
from bayesarms.serving.db._database import Database, OutageError, Queries
from bayesarms.serving.db._sums import HOUR

BATCH = 5_000
"""How many decisions are learned, read or pruned at a time."""

DECISIONS = f"FROM bayesarms_decisions WHERE {THIS_BANDIT}"
KEEP_LEARNED = (
    "learned_as = coalesce(learned_as, CASE WHEN learned_at IS NOT NULL AND excluded IS NULL THEN "
    "coalesce(reward, '') || '\n' || coalesce(CAST(seen AS TEXT), '') || '\n' || "
    "coalesce(CAST(reached AS TEXT), '') END)"
)
_ONE = f"WHERE {THIS_BANDIT} AND id = :id"
_SET = f"UPDATE bayesarms_decisions SET {{}} {_ONE}".format
_OPEN = (
    "folded IS NULL AND (accepts_late = 1 "
    "OR learned_at IS NULL AND (closes_at IS NULL OR closes_at > :now))"
)
# With no window, a rewarded decision is due at once by any clock, in the order of deciding.
_REWARDED = f"{KEEP_LEARNED}, rewarded_at = :now, learn_at = coalesce(closes_at, decided_at - 1e10)"
_REWARD = _SET(f"reward = :value, {_REWARDED}") + f" AND reward IS NULL AND {_OPEN}"
_UNIT = f"FROM bayesarms_units WHERE {THIS_BANDIT} AND unit = :unit"
_ASKED = "context, candidates, offsets"
_BY_KEY = f"SELECT id, tokens, probabilities, {_ASKED} {DECISIONS} AND key = :key ORDER BY part"
_BY_UNIT = (
    f"SELECT u.id, u.tokens, u.probabilities, moved, folded, decided_at, {_ASKED} "
    "FROM bayesarms_units AS u "
    "LEFT JOIN bayesarms_decisions AS d ON d.bandit = u.bandit AND d.id = u.id "
    "WHERE u.bandit = :bandit AND u.unit = :unit"
)
_ASSIGN = (
    "INSERT INTO bayesarms_units VALUES (:bandit, :unit, :id, :tokens, :probabilities, NULL) "
    "ON CONFLICT DO NOTHING"
)
_FIND = (
    "SELECT id, tokens, reward, default_reward, reached, seen, closes_at, charged, reserved "
    f"{DECISIONS} AND id = :id AND coalesce(folded, 0) = 0"
)
_LOCK = select(_FIND).with_for_update()


class Decisions(Queries):
    def __init__(self, database: Database, name: str) -> None:
        super().__init__(database, name)
        self._latest = 0
        self.unconfirmed: dict[str, tuple[list[dict[str, Any]], str | None]] = {}

    def new_id(self, now: float) -> str:
        """Ids sort by time, so the log grows at its end, and are too random to be guessed."""
        micros = _micros(now)
        if 0 <= self._latest - micros < 60e6:  # but a clock that was far ahead is forgotten
            micros = self._latest + 1
        self._latest = micros
        return f"{micros:014x}{secrets.token_hex(9)}"

    def append(
        self,
        rows: list[dict[str, Any]],
        unit: str | None,
        retract: bool,
        pay: Callable[[], None] | None,
    ) -> list[Row]:
        """Log one call's decisions, or return those that its key or its unit already has.

        `pay` runs in the same transaction. With `retract`, a call that raises does not stay in the
        log. It commits apart from inserting, so that a frozen server commits nothing when it thaws;
        and if the commit itself gets no answer, `recover` undoes it.
        """
        first, inserted, insert = rows[0], False, _insert(tuple(rows[0]))

        def work(db: Connection) -> list[Row]:
            nonlocal inserted
            if not db.write(insert, **first):
                return db.read(_BY_KEY, **first) if "key" in first else []
            if unit and not db.write(_ASSIGN, unit=unit, **first):
                db.write(f"DELETE FROM bayesarms_decisions {_ONE}", **first)
                return db.read(_BY_UNIT, bandit=self.name, unit=unit)
            if rows[1:]:
                db.write_many(insert, rows[1:])
            if pay:
                pay()
            inserted = True
            return []

        try:
            return self.database.run(work, atomic=bool(retract or unit or pay or rows[1:]))
        except OutageError:
            if retract and inserted:
                self.unconfirmed[first["id"]] = rows, unit
            raise

    def recover(self) -> None:
        """Undo the appends whose commits got no answer. It raises if the log is away."""
        unconfirmed = self.unconfirmed.copy()
        unused = f"DELETE {DECISIONS} AND id = :id AND reward IS NULL AND learned_at IS NULL"

        def work(db: Connection) -> None:
            self.write(f"DELETE {DECISIONS} AND id = ''")  # tests that the log can be written
            for rows, unit in unconfirmed.values():
                # This waits for the commit, if it is still under way.
                db.write(_insert(tuple(rows[0])), **rows[0])
                if db.write_many(unused, rows) and unit:
                    db.write(f"DELETE {_UNIT} AND id = :id", unit=unit, **rows[0])

        self.database.run(work, atomic=True)
        for id_ in unconfirmed:
            self.unconfirmed.pop(id_, None)

    def by_key(self, key: str) -> list[Row]:
        return self.read(_BY_KEY, key=key)

    def by_unit(self, unit: str) -> list[Row]:
        return self.read(_BY_UNIT, unit=unit)

    def move(self, unit: str, moved: str, old: str | None) -> int:
        """Record what a unit is shown instead of its first arms, unless another worker has."""
        where = f"WHERE {THIS_BANDIT} AND unit = :unit AND coalesce(moved, '') = :old"
        statement = f"UPDATE bayesarms_units SET moved = :moved {where}"
        return self.write(statement, unit=unit, moved=moved, old=old or "")

    def close(self, id_: str, now: float) -> None:
        """End a decision's window now, and for good."""
        due = "learn_at = CASE WHEN learn_at > :now THEN :now ELSE learn_at END"
        self.write(_SET(f"accepts_late = NULL, closes_at = :now, {due}"), id=id_, now=now)

    def forget(self, unit: str, id_: str) -> None:
        self.write(f"DELETE {_UNIT} AND id = :id", unit=unit, id=id_)

    def latest(self) -> Row | None:
        query = f"SELECT decided_at, context, candidates {DECISIONS} ORDER BY id DESC LIMIT 1"
        return next(iter(self.read(query)), None)

    def find(self, id_: str, lock: bool = False) -> Row | None:
        """A decision, unless it is being erased. A lock lasts until the transaction ends."""
        return next(iter(self.read(_LOCK if lock else _FIND, id=id_)), None)

    def reward(self, id_: str, value: str, now: float) -> bool:
        """Record a whole outcome, if the decision has none and its window is open."""
        return bool(self.write(_REWARD, id=id_, value=value, now=now))

    def events(self, id_: str) -> list[Row]:
        query = f"SELECT event, slot, amount FROM bayesarms_events {_ONE} ORDER BY event"
        return self.read(query, id=id_)

    def add_event(self, **values: Any) -> bool:
        """Record an event, and the locked decision's new outcome, unless its window has closed."""
        update = _SET(f"reward = :value, reached = :reached, {_REWARDED}") + f" AND {_OPEN}"
        insert = "INSERT INTO bayesarms_events VALUES (:bandit, :id, :event, :slot, :amount, :now)"
        return bool(self.write(update, **values) and self.write(insert, **values))

    def mark_seen(self, id_: str, slots: int, now: float) -> bool:
        due = "learn_at = CASE WHEN learned_at IS NULL THEN learn_at ELSE closes_at END"
        statement = _SET(f"seen = :slots, {KEEP_LEARNED}, {due}")
        statement += f" AND (seen IS NULL OR seen < :slots) AND {_OPEN}"
        return bool(self.write(statement, id=id_, slots=slots, now=now))

    def add_metric(self, id_: str, now: float, **event: Any) -> tuple[bool, float | None]:
        """Record the `amount` of an `event` of a `metric`.

        Returns whether it was new, and the amount that stands, which is None if it came too late.
        """
        insert = (
            "INSERT INTO bayesarms_metrics SELECT bandit, id, :metric, :event, :amount "
            f"{DECISIONS} AND id = :id AND (closes_at IS NULL OR {_OPEN}) ON CONFLICT DO NOTHING"
        )
        added = self.write(insert, id=id_, now=now, **event)
        where = f"{_ONE} AND metric = :metric AND event = :event"
        rows = self.read(f"SELECT amount FROM bayesarms_metrics {where}", id=id_, **event)
        return bool(added), rows[0].amount if rows else None

    def count_refusal(self, now: float) -> None:
        self.write(
            "INSERT INTO bayesarms_refusals AS r VALUES (:bandit, :hour, 1) "
            "ON CONFLICT (bandit, hour) DO UPDATE SET late = r.late + 1",
            hour=int(now // HOUR),
        )


@lru_cache(64)
def _insert(columns: tuple[str, ...]) -> str:
    """Each parameter takes time, so a decision names only the columns that it uses."""
    return (
        f"INSERT INTO bayesarms_decisions (folded, {', '.join(columns)}) "
        f"VALUES (NULL, :{', :'.join(columns)}) ON CONFLICT DO NOTHING"
    )


def id_at(seconds: float) -> str:
    """The ids of the decisions made from this time on sort after this text."""
    return f"{_micros(seconds):014x}"


def _micros(seconds: float) -> int:
    return max(int(seconds * 1e6), 0)
