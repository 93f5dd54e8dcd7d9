"""The tables, the queries on them, and the migrations between schemas."""

from bayesarms.serving.db._connection import Row
from bayesarms.serving.db._database import QUEUED_AT, Database, OutageError
from bayesarms.serving.db._decisions import BATCH, Decisions, Logged
from bayesarms.serving.db._journal import CHANGE_COST, MOST_CHANGES, PIECE, Journal, Snapshot
from bayesarms.serving.db._schema import prepare
from bayesarms.serving.db._text import plain_tokens, to_json

__all__ = [
    "BATCH",
    "CHANGE_COST",
    "MOST_CHANGES",
    "PIECE",
    "QUEUED_AT",
    "Database",
    "Decisions",
    "Journal",
    "Logged",
    "OutageError",
    "Row",
    "Snapshot",
    "plain_tokens",
    "prepare",
    "to_json",
]
