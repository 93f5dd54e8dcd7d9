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
    """How many times the process has forked since the import, counted in the child."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        with _registry_lock:
            _guards.add(self)
        self._linked = weakref.WeakSet([self])

    def share_with(self, other: "Guard") -> None:
        """Makes `other`, and every guard that shares its lock, use this guard's lock instead."""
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
    """Takes every guard's lock, before a fork.

    If one is busy, it releases them all and waits for that one. Otherwise it could deadlock with a
    thread that holds one lock and waits for another.
    """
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
        with lock:  # wait until the busy lock is free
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
