"""The calls of a `DurableAgent`, awaited."""

import asyncio
import contextvars
import os
import threading
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from functools import partial, wraps
from inspect import getattr_static
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, cast

from sqlalchemy import URL

from bayesarms.agents import BaseAgent
from bayesarms.core.types import Token
from bayesarms.serving._durable import DurableAgent
from bayesarms.serving.db import QUEUED_AT

P = ParamSpec("P")
T = TypeVar("T")


def _awaited(
    method: Callable[Concatenate[Any, P], T],
) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]:
    @wraps(method)
    async def call(self: "AsyncDurableAgent[Any]", /, *args: P.args, **kwargs: P.kwargs) -> T:
        decides = method is DurableAgent.decide
        return await self._run(lambda: method(self._open(), *args, **kwargs), decides)

    return call


class AsyncDurableAgent(Generic[Token]):
    """A `DurableAgent` for async code: the same arguments, calls and properties, awaited.

    Each call runs in a thread of this agent's own, so the event loop never waits for the database
    or for learning. For the same reason the database is opened, and the arguments are checked, by
    `async with` or else by the first call. A call that is cancelled takes effect wholly or not at
    all, so repeat it with the same `key` or `event`.

    Args:
        agent: The arms, learners and policy.
        url: The database.
        **options: Those of `DurableAgent`.

    Examples:
        >>> import asyncio, tempfile
        >>> from bayesarms import Agent, Arm, BetaBernoulli, ThompsonSampling
        >>> agent = Agent([Arm("A", learner=BetaBernoulli())], ThompsonSampling())
        >>> async def visit(url):
        ...     async with AsyncDurableAgent(agent, url) as live:
        ...         (decision,) = await live.decide()
        ...         return await live.reward(decision.id, 1)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     asyncio.run(visit(f"sqlite:///{folder}/bandits.db"))
        True
    """

    def __init__(
        self, agent: BaseAgent[Token], url: str | URL = "sqlite:///bandits.db", **options: Any
    ) -> None:
        self._build = partial(DurableAgent, agent, url, **options)
        self._live: DurableAgent[Token] | None = None
        self._pid, self._closed = 0, False
        self._failure: tuple[float, Exception] | None = None
        self._start_threads()

    @classmethod
    def open(cls, url: str | URL, name: str = "default", **options: Any) -> Self:
        """Open a stored bandit, as `DurableAgent.open` does.

        Args:
            url: The database.
            name: The bandit's name.
            **options: Those of `DurableAgent.open`.

        Returns:
            An agent that connects on `async with` or at its first call.
        """
        self = cls(cast(Any, None))
        self._build = partial(DurableAgent.open, url, name, **options)
        return self

    decide = _awaited(DurableAgent.decide)
    reward = _awaited(DurableAgent.reward)
    add_reward = _awaited(DurableAgent.add_reward)
    mark_seen = _awaited(DurableAgent.mark_seen)
    forget = _awaited(DurableAgent.forget)
    sync = _awaited(DurableAgent.sync)
    status = _awaited(DurableAgent.status)
    summary = _awaited(DurableAgent.summary)
    snapshot = _awaited(DurableAgent.snapshot)
    log = _awaited(DurableAgent.log)
    compare = _awaited(DurableAgent.compare)
    add_arm = _awaited(DurableAgent.add_arm)
    remove_arm = _awaited(DurableAgent.remove_arm)
    set_budget = _awaited(DurableAgent.set_budget)
    ship = _awaited(DurableAgent.ship)
    exclude = _awaited(DurableAgent.exclude)
    history = _awaited(DurableAgent.history)
    totals = _awaited(DurableAgent.totals)
    prune = _awaited(DurableAgent.prune)

    arms = _awaited(getattr_static(DurableAgent, "arms").fget)
    settings = _awaited(getattr_static(DurableAgent, "settings").fget)
    budget = _awaited(getattr_static(DurableAgent, "budget").fget)
    budget_ = _awaited(getattr_static(DurableAgent, "budget_").fget)

    async def close(self) -> None:
        """Finish the calls that are under way, and close the connections."""
        self._closed = True
        await asyncio.shield(asyncio.to_thread(self._close))

    async def __aenter__(self) -> Self:
        await self._run(self._open)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _run(self, work: Callable[[], T], decides: bool = False) -> T:
        if self._closed:
            raise ValueError("This AsyncDurableAgent is closed")
        self._start_threads()
        context = contextvars.copy_context()
        context.run(QUEUED_AT.set, time.monotonic())
        threads = self._deciders if decides else self._threads
        return await asyncio.get_running_loop().run_in_executor(threads, context.run, work)

    def _start_threads(self) -> None:
        """Threads do not survive a fork, so each process has its own."""
        if self._pid != os.getpid():
            self._opening, self._threads = threading.Lock(), ThreadPoolExecutor(8, "bayesarms")
            # Other calls may wait for learning or for the database, and `decide` must not.
            self._deciders, self._pid = ThreadPoolExecutor(8, "bayesarms"), os.getpid()

    def _open(self) -> DurableAgent[Token]:
        """Calls that waited for an attempt share its failure. Later ones try again."""
        with self._opening:
            if self._failure and self._failure[0] > (QUEUED_AT.get() or 0):
                raise self._failure[1]
            try:
                self._live = self._live or self._build()
            except Exception as error:
                self._failure = time.monotonic(), error
                raise
            return self._live

    def _close(self) -> None:
        self._start_threads()
        self._threads.shutdown()
        self._deciders.shutdown()
        if self._live:
            self._live.close()
