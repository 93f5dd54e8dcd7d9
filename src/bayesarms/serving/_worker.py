"""One process's part in a bandit: open it, change it, and keep up with it."""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any

from bayesarms.core import Guard
from bayesarms.serving import _arms
from bayesarms.serving._fitting import fit_code
from bayesarms.serving._replica import Replica
from bayesarms.serving._rewards import outcome
from bayesarms.serving._rows import to_json
from bayesarms.serving._state import State, Template, logger
from bayesarms.serving._store import Store, Stored
from bayesarms.storage import NotLentError


class Worker:
    """`silence` holds the default reward, if there is a window for it to follow."""

    replica: Replica

    def __init__(
        self, store: Store, template: Template, silence: tuple[Any, ...], now: float, migrate: bool
    ) -> None:
        self.store, self.template, self.silence = store, template, silence
        self._synced_at: float | None = None
        self._syncing, self._forks = threading.Lock(), Guard.forks

        store.create(lambda: self._checked(template.first(now)))
        fit = partial(fit_code, store.name, template, store.latest_context())
        if migrate:
            store.change(lambda stored: self._checked(fit(stored, migrate=True).stored()))
        fit(stored := store.state(), migrate=False)
        self.replica = Replica(template, self._checked(stored))
        member = next(iter(self.replica.members.values()))
        self.default = to_json(outcome(member, *silence)) if silence else None

    def current(self, now: float, interval: float) -> Replica:
        """The replica, after a bounded sync if it is stale and no other thread is at it."""
        if self._synced_at is None or not 0 <= now - self._synced_at < interval:
            if self._forks != Guard.forks:  # the thread that held the lock did not come along
                self._syncing, self._forks = threading.Lock(), Guard.forks
            if (lock := self._syncing).acquire(blocking=False):
                try:
                    self._synced_at = None if self._step(now, wait=False) else now
                except NotLentError as error:
                    self._synced_at = now
                    logger.warning("Serving an old state, as this code lacks %s", error.what)
                finally:
                    lock.release()
        return self.replica

    def sync(self, now: float) -> None:
        while self._step(now, wait=True):
            pass
        self._synced_at = now

    def change(self, edit: Callable[[State], Any]) -> None:
        """Edit the stored state, if every worker with this code could use the result."""

        def apply(stored: Stored) -> Stored:
            edit(state := self.template.open(stored))
            try:
                return self._checked(state.stored())
            except NotLentError as error:
                message = f"Other workers cannot know {error.what}: {_arms.HOW_TO_DECLARE}"
                raise ValueError(message) from None

        self.store.change(apply)
        self._synced_at = None
        self.reload()

    def reload(self) -> Replica:
        """Of two threads that race here the older state may win, until the next sync."""
        self.replica = replica = Replica(self.template, self.store.state())
        return replica

    def _step(self, now: float, wait: bool) -> bool:
        """Learn a batch of what is due and catch up; say whether more may be due."""
        version, due = self.store.poll(now)
        more = due and self.store.fold(partial(self.template.learn, now=now), now, wait)
        if due or version != self.replica.state.version:
            self.reload()
        self.replica.age(now)
        return more

    def _checked(self, stored: Stored) -> Stored:
        """Refuse a state that could not be served, aged or given the default reward."""
        replica = Replica(self.template, stored)
        if self.template.half_life:
            replica.agent.decay(decay_rate=1.0)  # a user's learner may not know how
        kinds = {member.stack_key(): member for member in replica.members.values()}
        for member in kinds.values() if self.silence else ():
            try:
                outcome(member, *self.silence)
            except ValueError as error:
                raise ValueError(f"default_reward does not suit every arm: {error}") from None
        return stored
