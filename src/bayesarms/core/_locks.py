"""A lock that survives pickling and forking."""

import os
import threading
import weakref
from typing import Any


class Guard:
    """Holds the re-entrant lock of an agent and its learners, and counts forks.

    A fork waits for every lock, so a child never inherits half an update, or a lock held by a
    thread that it does not have.
    """

    forks = 0
    """How many forks lie between the first process and this one."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        with _registry_lock:
            _guards.add(self)
        self._linked = weakref.WeakSet([self])

    def share_with(self, other: "Guard") -> None:
        """Give this lock to another guard, and to all that shared that one's."""
        if other.lock is not self.lock:
            for guard in list(other._linked):
                guard.lock, guard._linked = self.lock, self._linked
                self._linked.add(guard)

    def __reduce__(self) -> tuple[Any, ...]:
        return Guard, ()


_guards: "weakref.WeakSet[Guard]" = weakref.WeakSet()
_registry_lock = threading.RLock()
_held: list[Any] = []


def _acquire_all() -> None:
    """Take every lock or none, since another thread may hold one while it waits for the next."""
    while True:
        _registry_lock.acquire()
        _held.append(_registry_lock)
        for lock in [guard.lock for guard in _guards]:
            if not lock.acquire(blocking=False):
                break
            _held.append(lock)
        else:
            return
        _release_all()
        with lock:
            pass


def _release_all() -> None:
    locks = _held[::-1]
    _held.clear()
    for lock in locks:
        lock.release()


def _in_child() -> None:
    Guard.forks += 1
    _release_all()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_acquire_all, after_in_parent=_release_all, after_in_child=_in_child)
