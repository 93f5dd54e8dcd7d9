"""A database whose every wait is bounded, and whose connections survive forks and outages."""

import importlib
import os
import re
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from queue import Empty, SimpleQueue
from typing import Any, Concatenate, ParamSpec, TypeVar

import sqlalchemy as sa

from bayesarms.core import require
from bayesarms.serving.db._connection import DEADLINE, Connection, Row, Statement

T = TypeVar("T")
P = ParamSpec("P")

QUEUED_AT: ContextVar[float | None] = ContextVar("QUEUED_AT", default=None)
"""When this call began to wait for a thread. In an outage, that counts toward its timeout."""

_TRANSACTION: ContextVar[Connection | None] = ContextVar("_TRANSACTION", default=None)
"""The connection on which this thread has begun a transaction, if it has."""


class OutageError(ConnectionError):
    """The database is unavailable. A plain `ConnectionError` could come from a user's own code."""


class Database:
    """Outside a transaction, each statement is on disk when it returns.

    As in SQLite, `mode` is "ro" to read, "rw" to write too, and "rwc" to create what is missing.
    """

    def __init__(self, url: str | sa.URL, timeout: float, mode: str = "rwc") -> None:
        address, self.read_only = _read_url(url), mode == "ro"
        self.sqlite = address.get_backend_name() == "sqlite"
        self.timeout, self.closed, self.failing = timeout, False, False
        host = "" if address.host is None else f"{address.host}:{address.port or 5432}"
        self.label = f"{address.get_backend_name()}://{host}/{address.database or ''}"
        self._driver: Any = sqlite3 if self.sqlite else require("psycopg", "postgres")
        self._size = 1 if self.sqlite else 5  # SQLite has just one writer
        try:
            self._engine = sa.create_engine(
                address,
                isolation_level="AUTOCOMMIT",
                poolclass=sa.NullPool,
                paramstyle="named" if self.sqlite else "pyformat",
            )
        except (sa.exc.ArgumentError, TypeError, ValueError):  # the cause may quote a password
            options = ", ".join(address.query)
            raise ValueError(f"url has an invalid or repeated option, among: {options}") from None
        backend = importlib.import_module("._sqlite" if self.sqlite else "._postgres", __package__)
        self._begin: str = backend.configure(self._engine, timeout, mode)
        with _registry_lock:
            self._start_afresh()
            _databases.add(self)

    def run(self, work: Callable[[Connection], T], atomic: bool = False) -> T:
        """Do some work, all or none of it if `atomic`. It must be safe to repeat.

        Work that is run from within atomic work becomes part of its transaction.

        Raises:
            OutageError: If the database is away, read-only or silent for `timeout` seconds.
        """
        if (outer := _TRANSACTION.get()) is not None:
            return work(outer)
        if self.closed:
            raise ValueError("This DurableAgent is closed")
        began = (self.failing and QUEUED_AT.get()) or time.monotonic()
        deadline, turns = began + self.timeout, self._turns
        try:
            turns.get(timeout=max(deadline - time.monotonic(), 0))
            try:
                result = self._run_with_retry(work, atomic, deadline)
            finally:
                turns.put(None)
        except (Empty, TimeoutError, self._driver.Error) as error:
            if getattr(error, "sqlstate", None) == "42501":  # the role lacks a privilege
                raise PermissionError(f"The database {self.label} refused: {error}") from error
            if not self._is_outage(error):
                raise
            self.failing = True
            if not self.sqlite:  # the other connections are likely to be as dead as this one
                self._close_idle()
            cause = str(error) or f"no answer within {self.timeout:g} s"
            raise OutageError(f"The database {self.label} is unavailable: {cause}") from error
        self.failing = False
        return result

    def transaction(self, work: Callable[[], T]) -> T:
        """Do several pieces of work, all or none of them."""
        return self.run(lambda db: work(), atomic=True)

    def close(self) -> None:
        """Close the idle connections. The others close when their work is done."""
        self.closed = True
        self._close_idle()

    def _run_with_retry(self, work: Callable[[Connection], T], atomic: bool, deadline: float) -> T:
        """Try twice, as idle connections may date from before a restart or a failover."""
        try:
            return self._attempt(work, atomic, deadline)
        except self._driver.Error as error:
            if self.sqlite or not self._is_outage(error) or time.monotonic() >= deadline:
                raise
            self._close_idle()
            # A transaction sets its own isolation level, so the retry cannot fail to serialise.
            return self._attempt(work, True, deadline)

    def _attempt(self, work: Callable[[Connection], T], atomic: bool, deadline: float) -> T:
        DEADLINE.set(deadline)
        db = self._connection()
        token = _TRANSACTION.set(db if atomic else None)
        try:
            if atomic:
                db.write(self._begin)
            result = work(db)
            if atomic:
                db.write("COMMIT")
            if self.sqlite:
                db.raw.checkpoint()
        except BaseException:
            db.raw.close()  # which rolls back without waiting
            raise
        finally:
            _TRANSACTION.reset(token)
        db.timeout = self.timeout
        self._idle.append(db)
        if self.closed:
            self._close_idle()
        return result

    def _connection(self) -> Connection:
        try:
            return self._idle.pop()
        except IndexError:  # `suppress` would cost every statement a microsecond
            pass
        try:
            return Connection(self._engine, self.timeout, self.read_only)
        except sa.exc.DBAPIError as error:
            raise error.orig or error from None

    def _close_idle(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().raw.close()

    def _is_outage(self, error: BaseException) -> bool:
        away = (Empty, TimeoutError, self._driver.OperationalError, self._driver.InterfaceError)
        # 25006: the server is read-only, as after a failover. 25P03: it ended an idle transaction.
        refused = getattr(error, "sqlstate", None) in ("25006", "25P03")
        return isinstance(error, away) or refused or type(error) is sqlite3.DatabaseError

    def _start_afresh(self) -> None:
        """Forget the idle connections without closing them, which would end a parent's sessions.

        Work takes a turn before it takes a connection, so a fork can wait until none is in use.
        """
        self._idle: list[Connection] = []
        self._turns: SimpleQueue[None] = SimpleQueue()
        for _ in range(self._size):
            self._turns.put(None)


class Queries:
    """The base of a set of statements about one bandit, whose name they know as `:bandit`."""

    def __init__(self, database: Database, name: str) -> None:
        self.database, self.name = database, name

    def read(self, sql: Statement, **values: Any) -> list[Row]:
        return self.database.run(lambda db: db.read(sql, bandit=self.name, **values))

    def write(self, sql: str, **values: Any) -> int:
        return self.database.run(lambda db: db.write(sql, bandit=self.name, **values))

    def write_many(self, sql: str, rows: list[dict[str, Any]]) -> int:
        values = [{"bandit": self.name, **row} for row in rows]
        return self.database.run(lambda db: db.write_many(sql, values), atomic=True)


def atomic(method: Callable[Concatenate[Any, P], T]) -> Callable[Concatenate[Any, P], T]:
    """Runs a method of `Queries` as one transaction. It must be safe to repeat."""

    def call(self: Queries, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self.database.transaction(lambda: method(self, *args, **kwargs))

    return call


def _read_url(url: str | sa.URL) -> sa.URL:
    wanted = "url must be like 'sqlite:///bandits.db' or 'postgresql://user@host/database'"
    try:
        address = sa.make_url(url)
    except (sa.exc.ArgumentError, ValueError):
        raise ValueError(wanted) from None  # the cause may quote a password
    if "@" in (address.host or ""):
        raise ValueError(f"{wanted}, with any @ in its password written as %40")
    if re.search(r"[;& ]\s*(password|pwd)\s*=", f"{address.host}/{address.database}", re.I):
        raise ValueError(f"{wanted}, with any password after the user's name and a colon")
    if address.drivername in ("postgres", "postgresql", "postgresql+psycopg"):
        return address.set(drivername="postgresql+psycopg")
    if address.drivername not in ("sqlite", "sqlite+pysqlite"):
        raise ValueError(f"{wanted}, not {address.drivername}://...")
    if address.username or address.password or address.host or address.port:
        raise ValueError(f"{wanted}, with three slashes before a file's path")
    return address


# A child does not inherit SQLite's file locks, but its connections act as if it did, which loses
# commits. So a fork waits until no SQLite connection is in use, and closes them all.
_registry_lock = threading.RLock()
_databases: "weakref.WeakSet[Database]" = weakref.WeakSet()


def _before_fork() -> None:
    _registry_lock.acquire()
    for database in _databases:
        if database.sqlite:
            database._turns.get()
            database._close_idle()


def _in_parent() -> None:
    for database in _databases:
        if database.sqlite:
            database._turns.put(None)
    _registry_lock.release()


def _in_child() -> None:
    for database in _databases:
        database._start_afresh()
    _registry_lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)
