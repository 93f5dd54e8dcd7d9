"""What PostgreSQL needs besides SQLAlchemy's defaults: timeouts that hold if the server freezes."""

import math
import os
import threading
import time
from collections import deque
from collections.abc import Generator
from concurrent.futures import Future
from typing import Any

import psycopg
import sqlalchemy as sa

from bayesarms.serving.db._connection import DEADLINE


def configure(engine: sa.Engine, timeout: float, mode: str) -> str:
    """Bound the engine's waits, and return the statement that begins a transaction.

    In that transaction each statement sees all commits. If the worker freezes, the server ends
    the transaction, and so frees its locks.
    """
    known = {option.keyword.decode() for option in psycopg.pq.Conninfo.get_defaults()}
    if unknown := sorted(engine.url.query.keys() - known):
        raise ValueError(
            f"PostgreSQL has no option {unknown[0]!r}, which the url gives. To choose a schema, "
            "write ?options=-csearch_path%3Dname"
        )
    sa.event.listen(engine, "do_connect", _Connector(timeout).connect)
    milliseconds = math.ceil(1000 * timeout)
    return (
        f"BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL statement_timeout = {milliseconds}; "
        f"SET LOCAL idle_in_transaction_session_timeout = {max(milliseconds, 2000)}"
    )


class _Connector:
    """Opens connections in threads, since neither name look-ups nor libpq heed a short timeout.

    An attempt that outlasts its caller is left for the next caller. So a URL with several hosts
    gets past a silent one, and an outage does not pile up threads.
    """

    def __init__(self, timeout: float) -> None:
        self._timeout, self._pid = timeout, os.getpid()
        self._attempts: deque[Future[_Connection]] = deque()

    def connect(self, dialect: Any, record: Any, arguments: Any, options: Any) -> "_Connection":
        if self._pid != os.getpid():
            self._pid, self._attempts = os.getpid(), deque()
        try:
            while (attempt := self._attempts.pop()).done() and attempt.exception():
                pass  # an old failure says nothing of how the server is now
        except IndexError:
            attempt = Future()
            threading.Thread(target=self._open, args=(attempt, options), daemon=True).start()
        try:
            return attempt.result(max(DEADLINE.get() - time.monotonic(), 0))
        except TimeoutError:
            self._attempts.append(attempt)
            raise

    def _open(self, attempt: "Future[_Connection]", options: dict[str, Any]) -> None:
        options = {"connect_timeout": min(math.ceil(self._timeout), 5), **options}
        options |= {"client_encoding": "utf8", "autocommit": True, "cursor_factory": _Cursor}
        connection = None
        try:
            connection = _Connection.connect(**options)
            DEADLINE.set(time.monotonic() + self._timeout)
            if connection.info.parameter_status("server_encoding") == "SQL_ASCII":
                raise ValueError("The database has the encoding SQL_ASCII. Create one with UTF8")
            # A pooler announces a process id of its own. Its sessions are shared, so leave them be.
            ((pid,),) = connection.execute("SELECT pg_backend_pid()")
            if pid == connection.info.backend_pid:
                connection.execute(f"SET statement_timeout = {math.ceil(1000 * self._timeout)}")
            else:
                connection.prepare_threshold = None
            attempt.set_result(connection)
        except Exception as error:
            if connection:
                connection.close()
            invalid = connection is None and isinstance(error, psycopg.ProgrammingError)
            attempt.set_exception(ValueError(f"url is invalid: {error}") if invalid else error)


class _Connection(psycopg.Connection[Any]):
    """The server cannot enforce a timeout while it is frozen, so the client does."""

    def wait(self, gen: Any, *arguments: Any, **options: Any) -> Any:
        return super().wait(_until_deadline(gen), *arguments, **options)


def _until_deadline(steps: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
    try:
        wanted = next(steps)
        while True:  # psycopg resumes this ten times a second, even if the socket is not ready
            ready = yield wanted
            if not ready and time.monotonic() > DEADLINE.get():
                raise psycopg.errors.ConnectionTimeout("it did not answer in time")
            wanted = steps.send(ready)
    except StopIteration as done:
        return done.value


class _Cursor(psycopg.Cursor[Any]):
    def execute(self, query: Any, params: Any = None, **_: Any) -> Any:
        """Prepare only inserts: a plan made while the log was tiny would go on scanning it."""
        prepare = query.startswith("INSERT")
        try:
            return super().execute(query, params or None, prepare=prepare, binary=bool(params))
        except psycopg.errors.UntranslatableCharacter as error:
            raise ValueError(f"The database's encoding cannot hold this text: {error}") from None
