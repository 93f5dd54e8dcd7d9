"""What serving needs of a connection, whichever database is behind it."""

import time
from abc import ABC, abstractmethod
from collections import namedtuple
from functools import lru_cache
from typing import Any

Row = Any
"""A row of a result, with an attribute for each column."""


class Connection(ABC):
    """SQL has `:name` parameters and, where the dialects differ, `{names}` from its `WORDS`."""

    timeout: float
    deadline: float
    """When the next statement must have answered, by `time.monotonic`."""

    def read(self, sql: str, **values: Any) -> list[Row]:
        cursor = self._execute(sql, values)
        row = _row_type(*(column[0] for column in cursor.description))
        rows = list(map(row._make, cursor.fetchall()))
        self.deadline = time.monotonic() + self.timeout
        return rows

    def write(self, sql: str, **values: Any) -> int:
        """Run a statement, and count the rows that it changed."""
        changed = int(self._execute(sql, values).rowcount)
        self.deadline = time.monotonic() + self.timeout
        return changed

    def write_many(self, sql: str, rows: list[dict[str, Any]]) -> None:
        """Run a statement for each row of values, a thousand to a wait."""
        for start in range(0, len(rows), 1000):
            self._execute(sql, rows[start : start + 1000])
            self.deadline = time.monotonic() + self.timeout

    @abstractmethod
    def begin(self) -> None:
        """Start a transaction that will write, and in which each statement sees all commits."""

    @abstractmethod
    def lock_schema(self, migrating: bool) -> None:
        """Keep other workers from creating or migrating tables, until this transaction ends."""

    @abstractmethod
    def has_table(self, name: str) -> bool: ...

    @abstractmethod
    def finish(self) -> None:
        """Tidy up after a piece of work that has been committed."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _execute(self, sql: str, values: dict[str, Any] | list[Any]) -> Any:
        """The driver's cursor, after the statement has run."""


@lru_cache(256)
def _row_type(*names: str) -> Any:
    return namedtuple("Row", names, rename=True)
