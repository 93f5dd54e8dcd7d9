"""Connections to SQLite."""

import os
import sqlite3
import time
from contextlib import closing, suppress
from functools import lru_cache, partial
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import sqlite

from bayesarms.serving.db._connection import Connection

MOST_WAL_BYTES = 4 * 2**20

LOOK_EVERY = 16
"""How many writes pass between looks at the size of the write-ahead log."""

WORDS = {
    "locked": "",
    "unless_locked": "",
    "ids": "IN (SELECT value FROM json_each(:ids))",
    "database_time": "(julianday('now') - 2440587.5) * 86400",
    "name": "TEXT",
    "bytes": "BLOB",
    "clustered": "WITHOUT ROWID",
}


class SQLite(Connection):
    def __init__(self, address: sa.URL, timeout: float, deadline: float) -> None:
        dialect: Any = sqlite.dialect()
        dialect.dbapi = sqlite3
        (path,), options = dialect.create_connect_args(address)
        options |= {"timeout": min(timeout, 0.05), "isolation_level": None}
        self._open = partial(sqlite3.connect, path, **options | {"check_same_thread": False})
        self._connection, self.timeout, self.deadline = self._open(), timeout, deadline
        self._writes = LOOK_EVERY
        try:
            ((mode,),) = self.read("PRAGMA journal_mode = WAL")
            self._path = self.read("PRAGMA database_list")[0].file
            if mode != "wal" or not self._path:
                raise ValueError(
                    "url must name a file that workers can lock and share: a database in memory "
                    "would not outlive a crash"
                )
            self.write("PRAGMA synchronous = FULL")
            self.read("PRAGMA wal_autocheckpoint = 0")  # see `finish`
            self.read(f"PRAGMA journal_size_limit = {MOST_WAL_BYTES}")
        except BaseException:
            self.close()
            raise

    def begin(self) -> None:
        self.write("BEGIN IMMEDIATE")

    def lock_schema(self, migrating: bool) -> None:
        """The transaction already has the only lock that there is."""

    def has_table(self, name: str) -> bool:
        return bool(self.read("SELECT name FROM sqlite_master WHERE name = :name", name=name))

    def finish(self) -> None:
        """Checkpoint a long write-ahead log, while a second connection keeps all writers out.

        Most releases before 3.51.3 can lose commits if a write restarts the log just as a
        checkpoint begins (the WAL-reset bug), and automatic checkpoints leave room for that.
        """
        if self._writes < LOOK_EVERY:
            return
        self._writes = 0
        with suppress(OSError, sqlite3.OperationalError):  # if it is busy, a later write will do
            if os.path.getsize(f"{self._path}-wal") > MOST_WAL_BYTES:
                with closing(self._open()) as guard:
                    guard.execute("BEGIN IMMEDIATE")
                    self._connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()

    def close(self) -> None:
        self._connection.close()

    def _execute(self, sql: str, values: dict[str, Any] | list[Any]) -> Any:
        """SQLite waits only briefly for a lock, and for some not at all, so this asks again."""
        connection = self._connection
        execute = connection.execute if isinstance(values, dict) else connection.executemany
        self._writes += not sql.startswith("SELECT")
        while True:
            try:
                return execute(_in_dialect(sql), values)
            except sqlite3.OperationalError as error:
                busy = error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_BUSY
                if not busy or time.monotonic() > self.deadline:
                    raise
                time.sleep(0.001)


@lru_cache(256)
def _in_dialect(sql: str) -> str:
    return sql.format_map(WORDS)
