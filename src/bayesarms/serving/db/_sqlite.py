"""What SQLite needs besides SQLAlchemy's defaults: durable commits, and safe checkpoints."""

import os
import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import sqlalchemy as sa

from bayesarms.serving.db._connection import DEADLINE

MOST_WAL_BYTES = 4 * 2**20

CHECK_EVERY = 16
"""How many rows are changed between two checks of the size of the write-ahead log."""

BEGIN = "BEGIN IMMEDIATE"

_NOT_A_FILE = (
    "url must name a file that workers can lock and share: a database in memory would not outlive "
    "a crash"
)


def configure(engine: sa.Engine, timeout: float, mode: str) -> str:
    """Set up the engine's connections, and return the statement that begins a transaction."""
    (path,), given = engine.dialect.create_connect_args(engine.url)
    query = ""
    if given.get("uri"):
        parts = urlsplit(path)
        path, query = unquote(parts.path), parts.query
    if path in ("", ":memory:") or "mode=memory" in query:
        raise ValueError(_NOT_A_FILE)
    if mode != "rwc" and not os.path.exists(path):
        raise FileNotFoundError(f"There is no database {path}")
    # The path is made absolute now, in case the process changes its directory.
    uri = f"{Path(path).absolute().as_uri()}?mode={mode}&{query}"

    def connect(*_: Any) -> _Connection:
        options: Any = {"uri": True, "timeout": 0, "check_same_thread": False}
        return sqlite3.connect(uri, factory=_Connection, **options)

    sa.event.listen(engine, "do_connect", connect)
    return BEGIN


class _Connection(sqlite3.Connection):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._next_check, run = 0, self.cursor().execute
        try:
            read_only = "?mode=ro&" in arguments[0]
            ((mode,),) = [("wal",)] if read_only else run("PRAGMA journal_mode = WAL")
            self._path = run("PRAGMA database_list").fetchall()[0][2]
            if mode != "wal" or not self._path:
                raise ValueError(_NOT_A_FILE)
            limit = f"journal_size_limit = {MOST_WAL_BYTES}"
            for setting in ("synchronous = FULL", "fullfsync = 1", "wal_autocheckpoint = 0", limit):
                run(f"PRAGMA {setting}").fetchall()
        except BaseException:
            self.close()
            raise

    def cursor(self) -> sqlite3.Cursor:  # type: ignore[override]
        return _Cursor(self)

    def checkpoint(self) -> None:
        """Checkpoint a long write-ahead log, while a second connection keeps all writers out.

        Most releases before 3.51.3 can lose commits if a write restarts the log just as a
        checkpoint begins (the WAL-reset bug). Automatic checkpoints allow that, so they are off.
        """
        if self.total_changes < self._next_check:
            return
        self._next_check = self.total_changes + CHECK_EVERY
        with suppress(OSError, sqlite3.OperationalError):  # if it is busy, a later write will do
            if os.path.getsize(f"{self._path}-wal") > MOST_WAL_BYTES:
                with closing(sqlite3.connect(self._path, timeout=0.05)) as guard:
                    guard.execute(BEGIN)
                    self.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()


class _Cursor(sqlite3.Cursor):
    def execute(self, sql: str, values: Any = (), /) -> Any:
        """Retry until the deadline.

        SQLite's own wait does not cover every kind of lock. It also sleeps ever longer, so a
        writer that has waited keeps losing to those that have just come.
        """
        while True:
            try:
                return super().execute(sql, values)
            except sqlite3.OperationalError as error:
                busy = error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_BUSY
                if not busy or time.monotonic() > DEADLINE.get():
                    raise
                time.sleep(0.0003)
