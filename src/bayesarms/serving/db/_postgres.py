"""Connections to PostgreSQL, directly or through a pooler in transaction mode."""

import math
import os
import re
import threading
import time
from collections import deque
from collections.abc import Generator
from concurrent.futures import Future
from functools import lru_cache
from typing import Any

import psycopg
import sqlalchemy as sa
from sqlalchemy.dialects.postgresql.psycopg import PGDialect_psycopg

from bayesarms.serving.db._connection import Connection

MIGRATION_SECONDS = 3600
"""How long a statement of a migration may work, once it has its locks."""

WORDS = {
    "locked": "FOR UPDATE",
    "unless_locked": "FOR UPDATE SKIP LOCKED",
    "ids": """= ANY(string_to_array(translate(:ids, '[]" ', ''), ','))""",
    "database_time": "CAST(extract(epoch FROM clock_timestamp()) AS DOUBLE PRECISION)",
    "name": 'TEXT COLLATE "C"',
    "bytes": "BYTEA",
    "clustered": "",
}

_SCHEMA_LOCK = 0x62617965  # names an advisory lock


class Connector:
    """Opens connections in threads, since neither name look-ups nor libpq heed a short timeout.

    An attempt that outlasts its caller is left for the next one. So a URL with several hosts
    gets past a silent one, and an outage does not pile up threads.
    """

    def __init__(self, address: sa.URL, timeout: float) -> None:
        dialect: Any = PGDialect_psycopg
        self._timeout, self._pid = timeout, os.getpid()
        self._options = {
            "connect_timeout": min(math.ceil(timeout), 5),
            **dialect().create_connect_args(address)[1],
            "client_encoding": "utf8",
        }
        self._attempts: deque[Future[PostgreSQL]] = deque()

    def __call__(self, deadline: float) -> "PostgreSQL":
        if self._pid != os.getpid():
            self._pid, self._attempts = os.getpid(), deque()
        try:
            while (attempt := self._attempts.pop()).done() and attempt.exception():
                pass  # it says nothing of how the server is now
        except IndexError:
            threading.Thread(target=self._open, args=(attempt := Future(),), daemon=True).start()
        try:
            return attempt.result(max(deadline - time.monotonic(), 0))
        except TimeoutError:
            self._attempts.append(attempt)
            raise

    def _open(self, attempt: "Future[PostgreSQL]") -> None:
        try:
            attempt.set_result(PostgreSQL(self._options, self._timeout))
        except Exception as error:
            attempt.set_exception(error)


class _Bounded(psycopg.Connection[Any]):
    """The server cannot enforce a timeout while it is frozen, so the client does."""

    deadline = math.inf

    def wait(self, gen: Any, *arguments: Any, **options: Any) -> Any:
        return super().wait(self._until_deadline(gen), *arguments, **options)

    def _until_deadline(self, steps: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        try:
            wanted = next(steps)
            while True:  # psycopg resumes this ten times a second, whether or not it has news
                ready = yield wanted
                if not ready and time.monotonic() > self.deadline:
                    raise psycopg.errors.ConnectionTimeout("it did not answer in time")
                wanted = steps.send(ready)
        except StopIteration as done:
            return done.value


class PostgreSQL(Connection):
    def __init__(self, options: dict[str, Any], timeout: float) -> None:
        self._connection = _Bounded.connect(autocommit=True, **options)
        self._cursor, self._direct = self._connection.cursor(), False
        self.timeout = self._usual_timeout = timeout
        self.deadline, self._milliseconds = time.monotonic() + timeout, math.ceil(1000 * timeout)
        try:
            ((pid, encoding),) = self.read(
                "SELECT pg_backend_pid(), current_setting('server_encoding')"
            )
            if encoding == "SQL_ASCII":
                raise ValueError("The database has the encoding SQL_ASCII. Create one with UTF8")
            # A pooler announces a process id of its own. Its sessions are not ours to change.
            self._direct = pid == self._connection.info.backend_pid
            if self._direct:
                self.write(f"SET statement_timeout = {self._milliseconds}")
            else:
                self._connection.prepare_threshold = None
        except BaseException:
            self.close()
            raise

    def begin(self) -> None:
        """The server ends the transaction of a worker that freezes, and so frees its locks."""
        self.write(
            "BEGIN ISOLATION LEVEL READ COMMITTED; "
            f"SET LOCAL statement_timeout = {self._milliseconds}; "
            f"SET LOCAL idle_in_transaction_session_timeout = {max(self._milliseconds, 2000)}"
        )

    def lock_schema(self, migrating: bool) -> None:
        self.read(f"SELECT pg_advisory_xact_lock({_SCHEMA_LOCK})")
        if migrating:
            self.write("LOCK TABLE bayesarms_bandits, bayesarms_decisions")
            self.timeout = MIGRATION_SECONDS
            self.write(f"SET LOCAL statement_timeout = {1000 * MIGRATION_SECONDS}")

    def has_table(self, name: str) -> bool:
        """It asks the catalogue itself, since the session's cache of it may be out of date."""
        query = "SELECT oid FROM pg_class WHERE relname = :name AND pg_table_is_visible(oid)"
        return bool(self.read(query, name=name))

    def finish(self) -> None:
        self.timeout = self._usual_timeout

    def close(self) -> None:
        self._connection.close()

    def _execute(self, sql: str, values: dict[str, Any] | list[Any]) -> Any:
        self._connection.deadline, cursor = self.deadline, self._cursor
        try:
            if isinstance(values, list):
                cursor.executemany(_in_dialect(sql), values)
                return cursor
            # Only inserts are prepared: a plan made while the log was tiny would go on scanning it.
            prepare = self._direct and sql.startswith("INSERT")
            return cursor.execute(
                _in_dialect(sql), values or None, prepare=prepare, binary=bool(values)
            )
        except psycopg.errors.UntranslatableCharacter as error:
            raise ValueError(f"The database's encoding cannot hold this text: {error}") from None


@lru_cache(256)
def _in_dialect(sql: str) -> str:
    # Shown a name that its statistics lack, the planner expects one row, and scans the whole log.
    sql = sql.replace("bandit = :bandit", "bandit = (SELECT CAST(:bandit AS TEXT))")
    return re.sub(r":(\w+)", r"%(\1)s", sql.format_map(WORDS))
