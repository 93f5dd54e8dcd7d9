"""The statements that read, exclude and prune one bandit's decisions in bulk.

Pruning has three steps, any of which may be repeated after a crash. Decisions are marked with a
rising number in `folded`, and take no more rewards. Their evidence is folded into the checkpoint,
which records the latest number that it holds. Then they are deleted.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from bayesarms.serving.db._connection import THIS_BANDIT, Row
from bayesarms.serving.db._database import Queries, atomic
from bayesarms.serving.db._decisions import BATCH, DECISIONS, KEEP_LEARNED, id_at
from bayesarms.serving.db._journal import BANDIT, LOCK_BANDIT, SET_BANDIT
from bayesarms.serving.db._ledger import settle_costs
from bayesarms.serving.db._rows import LOGGED, Logged, as_learned

_THESE = f"WHERE {THIS_BANDIT} AND id IN ids"
_LEARNED = "learned_at IS NOT NULL AND excluded IS NULL AND coalesce(folded, 0) = 0"
_BETWEEN = "id < :last AND decided_at >= :since AND decided_at < :until"
_SETTLED = (
    "(learn_at IS NULL OR error IS NOT NULL) "
    "AND (learned_at IS NOT NULL OR closes_at IS NULL OR closes_at <= :now)"
)


class Archive(Queries):
    def learned(self, since: float, until: float, closed: float = -1) -> Iterator[Sequence[Row]]:
        """The learned decisions made in that time, oldest first, a batch at a time.

        With `closed`, also those whose silence is not learned, unless they are open at that time.
        """
        silent = "default_reward IS NULL AND excluded IS NULL AND coalesce(closes_at, 0) <= :closed"
        kept = f"({_LEARNED} OR {silent}) AND decided_at BETWEEN :since AND :until"
        times = {"since": since, "until": until, "closed": closed}
        return self._pages(f"{LOGGED}, offered", kept, id_at(since), **times)

    def latest_learned(self, count: int) -> list[Row]:
        """The end of what `learned` gives."""
        query = f"SELECT {LOGGED} {DECISIONS} AND {_LEARNED} ORDER BY id DESC LIMIT {count:d}"
        return self.read(query)[::-1]

    def not_in_checkpoint(self, folded: int, marked: int | None = None) -> Iterator[list[Logged]]:
        """The decisions that a checkpoint lacks, as they were learned: all, or those `marked`."""
        which = "OR folded IS NULL" if marked is None else "AND folded <= :marked"
        counted = "learned_at IS NOT NULL AND (excluded IS NULL OR learned_as IS NOT NULL)"
        where = f"{counted} AND (folded > 0 AND folded > :folded {which})"
        for rows in self._pages(f"{LOGGED}, learned_as", where, "", folded=folded, marked=marked):
            yield list(map(as_learned, rows))

    def metrics(self, since: float) -> list[Row]:
        """The `amount` of each `metric` of each decision's `id`."""
        ours = f"FROM bayesarms_metrics WHERE {THIS_BANDIT} AND id >= :first"
        query = f"SELECT id, metric, sum(amount) AS amount {ours} GROUP BY id, metric"
        return self.read(query, first=id_at(since))

    def open_cohorts(self, edges: Sequence[float]) -> list[Row]:
        """The open decisions, by the `cohort` of windows that close between two of these times.

        Those that are alike make one row, with their `size`, their mean `time` of deciding, and
        when their `first` and `last` windows close.
        """
        alike, times = "tokens, reward, default_reward, seen, reached", range(1, len(edges))
        cases = " ".join(f"WHEN learn_at <= :edge{at} THEN :edge{at - 1}" for at in times)
        return self.read(
            f"SELECT CASE {cases} END AS cohort, {alike}, '[]' AS probabilities, count(*) AS size, "
            f"avg(decided_at) AS time, min(learn_at) AS first, max(learn_at) AS last {DECISIONS} "
            f"AND learn_at > :edge0 AND learn_at <= :edge{times[-1]} AND learned_at IS NULL "
            f"AND excluded IS NULL AND error IS NULL GROUP BY 1, {alike}",
            **{f"edge{at}": edge for at, edge in enumerate(edges)},
        )

    def between(self, since: float, until: float) -> Iterator[list[str]]:
        """The ids of the decisions made in that time. An id may be a little ahead of its time."""
        times = {"since": since, "until": until, "last": id_at(until + 120)}
        for rows in self._pages("id", _BETWEEN, id_at(since), **times):
            yield [row.id for row in rows]

    @atomic
    def exclude(self, ids: list[str], now: float) -> int:
        """Mark decisions as excluded, and as due if their outcomes must be unlearned."""
        self.read(LOCK_BANDIT)  # first, as in every change of many decisions
        statement = (
            f"UPDATE bayesarms_decisions SET excluded = 1, {KEEP_LEARNED}, error = NULL, "
            f"learn_at = CASE WHEN learned_at IS NOT NULL THEN :now ELSE learn_at END {_THESE}"
        )
        return self.write(f"{statement} AND excluded IS NULL AND folded IS NULL", ids=ids, now=now)

    @atomic
    def mark(self, ids: list[str], now: float, fold: bool, pruning: bool) -> int:
        """Mark those of these decisions that are settled, and count them.

        Without `fold`, their evidence is not to enter the checkpoint.
        """
        self.write(SET_BANDIT("marked = marked + 1"))
        settled = f"{_THESE} AND coalesce(folded, 0) = 0 AND {_SETTLED}"
        query = f"SELECT max(decided_at) FROM bayesarms_decisions {settled}"
        if (latest := self.read(query, ids=ids, now=now)[0][0]) is None:
            return 0
        if pruning:
            self.write(SET_BANDIT("pruned_until = :at") + " AND pruned_until < :at", at=latest)
        statement = (
            "UPDATE bayesarms_decisions SET learn_at = NULL, learned_as = NULL, "
            f"excluded = {'CASE WHEN folded = 0 THEN 1 ELSE excluded END' if fold else 1}, "
            f"folded = (SELECT marked {BANDIT}) {settled}"
        )
        count = self.write(statement, ids=ids, now=now)
        unpaid = f"SELECT id {DECISIONS} AND id IN ids AND folded > 0 AND reserved IS NOT NULL"
        if rows := self.read(unpaid, ids=ids):
            settle_costs(self, [row.id for row in rows])
        return count

    def delete(self, folded: int) -> None:
        """Delete the decisions that are marked up to this number, in short transactions."""
        page = f"SELECT id {DECISIONS} AND folded > 0 AND folded <= :folded LIMIT {BATCH}"

        def work() -> int:
            ids = [row.id for row in self.read(page, folded=folded)]
            for table in ("decisions", "events", "metrics") if ids else ():
                self.write(f"DELETE FROM bayesarms_{table} {_THESE}", ids=ids)
            return len(ids)

        while self.database.transaction(work):
            pass

    def _pages(self, columns: str, where: str, after: str, **values: Any) -> Iterator[list[Row]]:
        page = f"SELECT {columns} {DECISIONS} AND id > :after AND {where} ORDER BY id LIMIT {BATCH}"
        while rows := self.read(page, after=after, **values):
            yield rows
            after = rows[-1].id
