"""The tables, the queries on them, and the migrations between schemas."""

from bayesarms.serving.db._archive import Archive
from bayesarms.serving.db._connection import THIS_BANDIT, Row
from bayesarms.serving.db._database import QUEUED_AT, Database, OutageError, Queries
from bayesarms.serving.db._decisions import DECISIONS, Decisions, id_at
from bayesarms.serving.db._journal import CHANGE_COST, MOST_CHANGES, Journal
from bayesarms.serving.db._ledger import Charge, Ledger, OutspentError
from bayesarms.serving.db._rows import Logged, NameReader, plain_tokens, read_seen_slots, to_json
from bayesarms.serving.db._schema import names, prepare
from bayesarms.serving.db._snapshots import PIECE, SavedAgent, Snapshots
from bayesarms.serving.db._sums import HOUR, read_sums

__all__ = [
    "CHANGE_COST",
    "DECISIONS",
    "HOUR",
    "MOST_CHANGES",
    "PIECE",
    "QUEUED_AT",
    "THIS_BANDIT",
    "Archive",
    "Charge",
    "Database",
    "Decisions",
    "Journal",
    "Ledger",
    "Logged",
    "NameReader",
    "OutageError",
    "OutspentError",
    "Queries",
    "Row",
    "SavedAgent",
    "Snapshots",
    "id_at",
    "names",
    "plain_tokens",
    "prepare",
    "read_seen_slots",
    "read_sums",
    "to_json",
]
