"""A database whose every wait is bounded, and whose connections survive forks and outages."""

import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

import sqlalchemy as sa

from bayesarms.core import require
from bayesarms.serving.db._connection import Connection, Row
from bayesarms.serving.db._sqlite import SQLite

T = TypeVar("T")

QUEUED_AT: ContextVar[float | None] = ContextVar("QUEUED_AT", default=None)
"""When this call began to wait for a thread. In an outage, that counts toward its timeout."""


class OutageError(ConnectionError):
    """The database is away, as opposed to something that a user's own code connects to."""


class Database:
    """Outside a transaction, each statement is on disk when it returns."""

    def __init__(self, url: str | sa.URL, timeout: float) -> None:
        address = _read_url(url)
        self.sqlite = address.get_backend_name() == "sqlite"
        self.timeout, self.closed, self.failing = timeout, False, False
        host = "" if address.host is None else f"{address.host}:{address.port or 5432}"
        self.label = f"{address.get_backend_name()}://{host}/{address.database or ''}"
        self._connect: Callable[[float], Connection]
        if self.sqlite:
            self._connect = lambda deadline: SQLite(address, timeout, deadline)
            self._driver: Any = sqlite3
        else:
            self._driver = require("psycopg", "postgres")
            from bayesarms.serving.db._postgres import Connector

            self._connect = Connector(address, timeout)
        with _registry_lock:
            self._empty_the_pool()
            _databases.add(self)

    def run(self, work: Callable[[Connection], T], atomic: bool = False) -> T:
        """Do some work, all or none of it if `atomic`. It must be safe to repeat.

        Raises:
            OutageError: If the database is away, read-only or silent for `timeout` seconds.
        """
        if self.closed:
            raise ValueError("This DurableAgent is closed")
        began = (self.failing and QUEUED_AT.get()) or time.monotonic()
        deadline, turns = began + self.timeout, self._turns
        try:
            turns.get(timeout=max(deadline - time.monotonic(), 0))
            try:
                result = self._persist(work, atomic, deadline)
            finally:
                turns.put(None)
        except (Empty, TimeoutError, self._driver.Error) as error:
            if not self._is_outage(error):
                raise
            self.failing = True
            cause = str(error) or f"no answer within {self.timeout:g} s"
            raise OutageError(f"The database {self.label} is unavailable: {cause}") from error
        self.failing = False
        return result

    def read(self, sql: str, **values: Any) -> list[Row]:
        return self.run(lambda db: db.read(sql, **values))

    def write(self, sql: str, **values: Any) -> int:
        return self.run(lambda db: db.write(sql, **values))

    def close(self) -> None:
        """Close the idle connections. The others close when their work is done."""
        self.closed = True
        self._close_idle()

    def _persist(self, work: Callable[[Connection], T], atomic: bool, deadline: float) -> T:
        """Try twice, as idle connections may date from before a restart or a failover."""
        try:
            return self._attempt(work, atomic, deadline)
        except self._driver.Error as error:
            if self.sqlite or not self._is_outage(error) or time.monotonic() >= deadline:
                raise
            self._close_idle()
            # In a transaction we choose the isolation level, so no conflict can fail it again.
            return self._attempt(work, True, deadline)

    def _attempt(self, work: Callable[[Connection], T], atomic: bool, deadline: float) -> T:
        connection = self._take_idle() or self._connect(deadline)
        try:
            connection.deadline = deadline
            if atomic:
                connection.begin()
            result = work(connection)
            if atomic:
                connection.write("COMMIT")
            connection.finish()
        except BaseException:
            connection.close()  # which rolls back
            raise
        self._idle.append(connection)
        if self.closed:
            self._close_idle()
        return result

    def _take_idle(self) -> Connection | None:
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def _close_idle(self) -> None:
        while connection := self._take_idle():
            connection.close()

    def _is_outage(self, error: BaseException) -> bool:
        away = (Empty, TimeoutError, self._driver.OperationalError, self._driver.InterfaceError)
        # In order: read-only, as after a failover; and cut off for stalling in a transaction.
        refused = getattr(error, "sqlstate", None) in ("25006", "25P03")
        return isinstance(error, away) or refused or type(error) is sqlite3.DatabaseError

    def _empty_the_pool(self) -> None:
        """Work waits for one of a few turns. SQLite has just one writer, and so one turn."""
        self._idle: list[Connection] = []
        self._turns: SimpleQueue[None] = SimpleQueue()
        for _ in range(1 if self.sqlite else 5):
            self._turns.put(None)


def _read_url(url: str | sa.URL) -> sa.URL:
    wanted = "url must be like 'sqlite:///bandits.db' or 'postgresql://user@host/database'"
    try:
        address = sa.make_url(url)
    except (sa.exc.ArgumentError, ValueError):
        raise ValueError(wanted) from None  # the cause may quote a password
    if "@" in (address.host or ""):
        raise ValueError(f"{wanted}, with any @ in its password written as %40")
    if address.drivername in ("postgres", "postgresql", "postgresql+psycopg"):
        return address.set(drivername="postgresql+psycopg")
    if address.drivername not in ("sqlite", "sqlite+pysqlite"):
        raise ValueError(f"{wanted}, not {address.drivername}://...")
    return address


# SQLite's file locks do not pass to a child, though its belief that it holds them does, and that
# loses commits. So a fork waits until no SQLite connection is in use, and closes them all.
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
        database._empty_the_pool()  # closing the parent's connections would end its sessions
    _registry_lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)
