"""The one account of a bandit's budget, which all of its workers spend.

A decision's known cost is spent when it is logged. The rest of its expected cost is `reserved`
until it is reported or the decision settles. From then on, its `charged` is part of what is spent.
"""

from typing import NamedTuple

from bayesarms.serving.db._connection import THIS_BANDIT, Row
from bayesarms.serving.db._database import Queries

_UPDATE = "UPDATE bayesarms_budgets SET {} WHERE bandit = :bandit".format
# Once every reservation is released, their sum is 0 and not what rounding has left of it.
_SPEND = (
    "spent = spent + :spent, reserved = "
    "CASE WHEN reserved + :reserved > 1e-9 * reserved THEN reserved + :reserved ELSE 0 END"
)
_ONE = f"WHERE {THIS_BANDIT} AND id = :id"


class Charge(NamedTuple):
    """What a request adds to the account. It stands only if at most `limit` was used before."""

    spent: float
    reserved: float
    decisions: int
    price: float
    limit: float


class OutspentError(Exception):
    """Other workers have spent what this request counted on."""


class Ledger(Queries):
    latest: Row | None = None
    """The account as this worker last saw it."""

    def open(self, spent: float, decisions: float, now: float) -> None:
        insert = "INSERT INTO bayesarms_budgets VALUES (:bandit, :spent, 0, :decisions, 0, :now)"
        self.write(f"{insert} ON CONFLICT DO NOTHING", spent=spent, decisions=decisions, now=now)

    def fetch(self) -> Row:
        (self.latest,) = self.read("SELECT * FROM bayesarms_budgets WHERE bandit = :bandit")
        return self.latest

    def charge(self, charge: Charge) -> None:
        """Call it in the transaction that logs the decisions."""
        statement = _UPDATE(f"{_SPEND}, decisions = decisions + :decisions, price = :price")
        if not self.write(f"{statement} AND spent + reserved <= :limit", **charge._asdict()):
            raise OutspentError
        self.fetch()

    def report(self, id_: str, event: str, amount: float) -> tuple[bool, dict[str, float]]:
        """Record a cost unless its event is known. Returns whether it was new, and all of them."""
        insert = "INSERT INTO bayesarms_metrics VALUES (:bandit, :id, 'cost', :event, :amount)"
        new = self.write(f"{insert} ON CONFLICT DO NOTHING", id=id_, event=event, amount=amount)
        query = f"SELECT event, amount FROM bayesarms_metrics {_ONE} AND metric = 'cost'"
        query += " AND event LIKE 'slot=%'"  # a user's own metric may have this name too
        return bool(new), dict(self.read(query, id=id_))

    def incur(self, locked: Row, amount: float, cost: str | None) -> None:
        """Replace what a decision was expected or known to cost by this amount."""
        update = "UPDATE bayesarms_decisions SET charged = :amount, reserved = NULL, cost = :cost"
        self.write(f"{update} {_ONE}", id=locked.id, amount=amount, cost=cost)
        before = locked.charged if locked.reserved is None else 0.0
        self.write(_UPDATE(_SPEND), spent=amount - before, reserved=-(locked.reserved or 0.0))


def settle_costs(bandit: Queries, ids: list[str]) -> None:
    """Spend what these decisions are taken to cost, where nothing was reported."""
    these = f"WHERE {THIS_BANDIT} AND id IN ids AND reserved IS NOT NULL"
    query = f"SELECT sum(charged), sum(reserved) FROM bayesarms_decisions {these}"
    ((spent, reserved),) = bandit.read(query, ids=ids)
    if reserved is not None:
        bandit.write(f"UPDATE bayesarms_decisions SET reserved = NULL {these}", ids=ids)
        bandit.write(_UPDATE(_SPEND), spent=spent, reserved=-reserved)
