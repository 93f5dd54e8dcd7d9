"""Run statements, each with a deadline.

SQLAlchemy opens the connections and compiles the statements. Its own `execute` and its pool would
together cost a third of the decisions a second, so statements run on the driver's cursor.
"""

import math
import time
from collections import namedtuple
from contextvars import ContextVar
from functools import lru_cache
from typing import Any

import sqlalchemy as sa

Row = Any
"""A row of a result, with an attribute for each column."""

Statement = str | sa.Select[Any]
"""SQL that both databases understand, with `:name` parameters and perhaps `IN ids` for a list of
decisions; or a query that `select` made."""

THIS_BANDIT = "bandit = (SELECT CAST(:bandit AS TEXT))"
"""The subquery hides the name from PostgreSQL's planner. Shown a name that its statistics lack,
it would expect one row, and scan the whole log."""

DEADLINE: ContextVar[float] = ContextVar("DEADLINE", default=math.inf)
"""When this thread's next statement must have answered, by `time.monotonic`."""


class Connection:
    """Each answer gives the next statement `timeout` seconds."""

    def __init__(self, engine: sa.Engine, timeout: float, read_only: bool) -> None:
        opened = engine.raw_connection()
        self.raw: Any = opened.driver_connection
        opened.detach()  # or a forked child would close its parent's connection
        self.dialect, self.timeout, self._read_only = engine.dialect, timeout, read_only

    def has_table(self, name: str) -> bool:
        if self.dialect.name == "sqlite":
            return bool(self.read("SELECT 1 FROM sqlite_master WHERE name = :name", name=name))
        visible = "SELECT 1 FROM pg_class WHERE relname = :name AND pg_table_is_visible(oid)"
        return bool(self.read(visible, name=name))

    def read(self, sql: Statement, **values: Any) -> list[Row]:
        cursor = self._execute(sql, values)
        row = _row_type(*[column[0] for column in cursor.description])
        return list(map(row._make, cursor.fetchall()))

    def write(self, sql: str, **values: Any) -> int:
        """Run a statement, and count the rows that it changed."""
        if self._read_only:
            raise PermissionError("This bandit was opened with read_only=True")
        return int(self._execute(sql, values).rowcount)

    def write_many(self, sql: str, rows: list[dict[str, Any]]) -> int:
        """Run a statement for each row of values, with a new deadline for every thousand."""
        starts = range(0, len(rows), 1000)
        return sum(self._execute(sql, rows[start : start + 1000]).rowcount for start in starts)

    def _execute(self, sql: Statement, values: Any) -> Any:
        text, cursor = _compile(sql, self.dialect), self.raw.cursor()
        if isinstance(values, list):
            cursor.executemany(text, values)
        elif "ids" in values:  # thousands of parameters would be slow, and ids are hexadecimal
            assert "".join(values["ids"]).isalnum()
            listed = "','".join(values["ids"])
            cursor.execute(text.replace("IN ids", f"IN ('{listed}')"), values)
        else:
            cursor.execute(text, values)
        DEADLINE.set(time.monotonic() + self.timeout)
        return cursor


def select(query: str, *columns: Any) -> sa.Select[Any]:
    """A query to which SQLAlchemy can add what differs between databases, such as a row lock."""
    return sa.select(*columns, sa.text(query.removeprefix("SELECT ")))


@lru_cache(512)
def _compile(sql: Statement, dialect: sa.Dialect) -> str:
    return str((sa.text(sql) if isinstance(sql, str) else sql).compile(dialect=dialect))


@lru_cache(256)
def _row_type(*names: str) -> Any:
    return namedtuple("Row", names, rename=True)
