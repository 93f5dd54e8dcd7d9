"""Remember the latest pull of each thread and asyncio task, for `update` to credit."""

from contextvars import ContextVar
from typing import Any

from bayesarms.core import Pull

_unused: list[ContextVar[Any]] = []
"""A context never drops a variable, so those of agents that are gone are used again."""


class Credit:
    """One agent's latest pull in each context. A task starts with its parent's."""

    def __init__(self, latest: Pull | None = None) -> None:
        self._owner = object()
        try:
            self._variable = _unused.pop()
        except IndexError:
            self._variable = ContextVar("bayesarms_latest_pull", default=(None, None))
        self.remember(latest)

    def latest(self) -> Pull | None:
        owner, pull = self._variable.get()
        return pull if owner is self._owner else None

    def remember(self, pull: Pull | None) -> None:
        if pull is not None and len(pull.slates) > 1 and (earlier := self.latest()):
            pull.ambiguous = not earlier.updated and earlier.slates.shape == pull.slates.shape
        self._variable.set((self._owner, pull))

    def __reduce__(self) -> tuple[Any, ...]:
        return Credit, (self.latest(),)

    def __del__(self, unused: list[ContextVar[Any]] = _unused) -> None:
        unused.append(self._variable)
