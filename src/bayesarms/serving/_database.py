"""Connections that survive forks and outages, and transactions that mean the same everywhere."""

import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager, closing, nullcontext
from typing import Any, TypeVar

import sqlalchemy as sa

from bayesarms.core import require

T = TypeVar("T")

PATIENCE = 30
"""How many seconds to wait for another worker's lock, or for a server that has gone quiet."""

_OUTAGES = (sa.exc.OperationalError, sa.exc.InterfaceError, sa.exc.TimeoutError)
_POSTGRESQL_DEFAULTS = {"connect_timeout": "5", "tcp_user_timeout": str(1000 * PATIENCE)}


class Database:
    """Outside a transaction, each statement is on disk when it returns."""

    def __init__(self, url: str | sa.URL) -> None:
        address = _address(url)
        self.sqlite, self.closed = address.get_backend_name() == "sqlite", False
        host = "" if address.host is None else f"{address.host}:{address.port or 5432}"
        self.label = f"{address.get_backend_name()}://{host}/{address.database or ''}"
        self.engine = sa.create_engine(
            address,
            isolation_level="AUTOCOMMIT",
            hide_parameters=True,
            max_overflow=0,
            connect_args={"timeout": PATIENCE} if self.sqlite else {},
        )
        self._turn: AbstractContextManager[Any] = _sqlite_turn if self.sqlite else nullcontext()
        sa.event.listen(self.engine, "connect", _set_up_sqlite if self.sqlite else _set_up_postgres)
        with _sqlite_turn:
            _open.add(self)

    def run(self, work: Callable[[sa.Connection], T], atomic: bool = False) -> T:
        """Do some work, all or none of it if `atomic`. It must be safe to repeat."""
        return self._persist(lambda: self._attempt(work, atomic))

    def write(self, statement: str, values: Any) -> int:
        """Run compiled SQL, and count the rows written.

        It goes straight to the driver, since a Connection costs about as much as a fast commit.
        """
        return self._persist(lambda: self._write(statement, values))

    def close(self) -> None:
        with self._turn:
            self.closed = True
            self.engine.dispose()

    def _persist(self, attempt: Callable[[], T]) -> T:
        """A pooled connection may date from before a restart, so a lost one gets a second try."""
        if self.closed:
            raise ValueError("This DurableAgent is closed")
        try:
            try:
                return attempt()
            except sa.exc.DBAPIError as error:
                if not error.connection_invalidated:
                    raise
                return attempt()
        except sa.exc.SQLAlchemyError as error:
            cause = getattr(error, "orig", error)
            if not isinstance(error, _OUTAGES) and type(cause) is not sqlite3.DatabaseError:
                raise
            raise ConnectionError(f"The database {self.label} is unavailable: {cause}") from error

    def _write(self, statement: str, values: Any) -> int:
        failure, lost = self.engine.dialect.loaded_dbapi.Error, False
        try:
            with self._turn, closing(self.engine.raw_connection()) as pooled:
                connection: Any = pooled.driver_connection
                try:
                    return int(connection.execute(statement, values).rowcount)
                except failure:
                    if lost := getattr(connection, "broken", False):
                        pooled.invalidate()
                        self.engine.dispose()
                    raise
        except failure as error:
            raise sa.exc.DBAPIError.instance(
                statement, None, error, failure, connection_invalidated=lost
            ) from error

    def _attempt(self, work: Callable[[sa.Connection], T], atomic: bool) -> T:
        with self._turn, self.engine.connect() as connection:  # closing it rolls back
            if not atomic:
                return work(connection)
            begin = "BEGIN IMMEDIATE" if self.sqlite else "BEGIN ISOLATION LEVEL READ COMMITTED"
            connection.exec_driver_sql(begin)
            result = work(connection)
            connection.exec_driver_sql("COMMIT")
            return result


def _address(url: str | sa.URL) -> sa.URL:
    wanted = "url must be like 'sqlite:///bandits.db' or 'postgresql://user@host/database'"
    try:
        address = sa.make_url(url)
    except (sa.exc.ArgumentError, ValueError):
        raise ValueError(wanted) from None  # the cause may quote a password
    if "@" in (address.host or ""):
        raise ValueError(f"{wanted}, with any @ in its password written as %40")
    if address.drivername in ("postgres", "postgresql", "postgresql+psycopg"):
        require("psycopg", "postgres")
        query = {**_POSTGRESQL_DEFAULTS, **address.query}
        return address.set(drivername="postgresql+psycopg", query=query)
    if address.drivername not in ("sqlite", "sqlite+pysqlite"):
        raise ValueError(f"{wanted}, not {address.drivername}://...")
    if not address.database or ":memory:" in address.database or "mode" in address.query:
        raise ValueError("url must name a file: a database in memory would not outlive a crash")
    return address


def _set_up_sqlite(connection: sqlite3.Connection, _: Any) -> None:
    deadline = time.monotonic() + PATIENCE
    while True:  # when workers start at once, SQLite does not wait for the lock that this needs
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            break
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
    connection.execute("PRAGMA synchronous = FULL")


def _set_up_postgres(connection: Any, _: Any) -> None:
    # A plan made while the log was tiny would go on scanning it. JIT would overreact to the ban.
    connection.execute("SET enable_seqscan = off; SET jit = off")
    # A worker that freezes, or whose machine vanishes, must not keep the bandit's lock.
    connection.execute(f"SET idle_in_transaction_session_timeout = '{10 * PATIENCE}s'")
    connection.commit()


# SQLite's file locks do not pass to a child, though its belief that it holds them does, and that
# loses commits. So a fork waits until no SQLite connection is in use, and closes them all.
_sqlite_turn = threading.RLock()
_open: "weakref.WeakSet[Database]" = weakref.WeakSet()


def _before_fork() -> None:
    _sqlite_turn.acquire()
    for database in _open:
        if database.sqlite:
            database.engine.dispose()


def _in_child() -> None:
    for database in _open:
        database.engine.dispose(close=False)
    _sqlite_turn.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_sqlite_turn.release, after_in_child=_in_child
    )
