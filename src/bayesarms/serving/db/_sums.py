"""Sums of the first slot's outcomes by hour and arm, kept as decisions are learned."""

import hashlib
import json
import math
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from bayesarms.serving.db._connection import THIS_BANDIT, Row
from bayesarms.serving.db._database import Queries
from bayesarms.serving.db._rows import Logged, read_seen_slots, to_json

HOUR = 3600

_ADD = (
    "INSERT INTO bayesarms_sums AS s VALUES "
    "(:bandit, :hour, :digest, :stratum, :band, :arm, :trials, :total, :squares, :inverse) "
    "ON CONFLICT (bandit, hour, digest, stratum, band) DO UPDATE SET trials = s.trials + :trials, "
    "total = s.total + :total, squares = s.squares + :squares, inverse = s.inverse + :inverse"
)
_KEY, _SUMS = ("hour", "arm", "stratum", "band"), ("trials", "total", "squares", "inverse")


def sum_changes(added: Sequence[Logged], removed: Sequence[Logged] = ()) -> list[dict[str, Any]]:
    """What learning and unlearning these decisions adds to each sum.

    A contextual agent's arms get different visitors, so its sums are also split into bands of
    like probability. Candidates may be countless, so all of them count as the arm "".
    """
    cells: dict[tuple[Any, ...], list[float]] = defaultdict(lambda: [0.0] * len(_SUMS))
    for sign, rows in ((1, added), (-1, removed)):
        for row, slate, chances, outcomes in zip(rows, *read_seen_slots(rows, None), strict=True):
            if not slate or (y := outcomes[0]) is None:
                continue
            y, chance = float(y) if isinstance(y, int | float) else 0.0, max(chances[0], 1e-12)
            arm, stratum = ("", 0) if row.candidates else (_first(row.tokens), row.stratum or 0)
            band = 1 + round(-2 * math.log2(chance)) if row.context else 0
            cell = cells[int(row.decided_at // HOUR), arm, stratum, band]
            cell[0] += sign
            cell[1] += sign * y
            cell[2] += sign * min(y * y, 1e290)
            cell[3] += sign / chance
    return [dict(zip(_KEY + _SUMS, (*key, *sums), strict=True)) for key, sums in cells.items()]


def add_sums(bandit: Queries, changes: list[dict[str, Any]]) -> None:
    bandit.write_many(_ADD, [{"digest": _digest(change["arm"]), **change} for change in changes])
    total = "UPDATE bayesarms_bandits SET decisions = decisions + :count WHERE name = :bandit"
    bandit.write(total, count=round(sum(change["trials"] for change in changes)))


def read_sums(bandit: Queries, since: float, hours: int) -> list[Row]:
    """The sums for spans of so many hours, from the hour that holds `since`."""
    sums = ", ".join(f"sum({name}) AS {name}" for name in _SUMS)
    return bandit.read(
        f"SELECT arm, hour / {hours:d} * {hours * HOUR:d} AS start, stratum, band, {sums} "
        f"FROM bayesarms_sums WHERE {THIS_BANDIT} AND hour >= :hour AND trials > 0 AND arm <> '' "
        "GROUP BY 2, 1, 3, 4 ORDER BY 2",
        hour=int(since // HOUR),
    )


@lru_cache(4096)
def _first(tokens: str) -> str:
    return to_json(json.loads(tokens)[0])


@lru_cache(4096)
def _digest(arm: str) -> str:
    """A token may be too long for an index."""
    return hashlib.blake2b(arm.encode(), digest_size=8).hexdigest()
