"""The calls of `DurableAgent` that change a bandit for every worker."""

import json
import math
from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Any

from bayesarms.agents import engine_of
from bayesarms.agents.budget import Budget, BudgetStatus
from bayesarms.core import Arm, unknown_arm
from bayesarms.core.types import Numbers, Token
from bayesarms.inputs import read_tokens
from bayesarms.serving._arguments import Name, read_seconds, read_time, read_unit
from bayesarms.serving._bandit import utc
from bayesarms.serving._connected import Connected
from bayesarms.serving._status import read_budget
from bayesarms.serving.db import to_json
from bayesarms.serving.replica import checked, plain_budget


class Controls(Connected[Token]):
    @property
    def budget(self) -> Budget | None:
        """The budget that all workers spend. Assigning another is `set_budget`."""
        return self._bandit.settings().read_budget(self._bandit.reader)

    @budget.setter
    def budget(self, budget: Budget | None) -> None:
        self.set_budget(budget)

    @property
    def budget_(self) -> BudgetStatus | None:
        """What all workers have `spent`, what is `remaining`, and the latest `price`."""
        return read_budget(self._bandit, self.budget)

    def set_budget(self, budget: Budget | None) -> None:
        """Replace the budget for every worker. What has been spent still counts.

        Args:
            budget: The new budget, or None for none.

        Raises:
            KeyError: If it names an arm that the bandit has never had.
            ValueError: If the policy or the floors cannot go with it.
        """
        self._refresh()
        trial = self._worker.learning.load(now := self._bandit.now())
        for token in list(trial.retired):
            trial.add(Arm(token))
        trial.engine.floor = engine_of(self._worker.template.agent).floor
        trial.engine.account = None  # so that it is checked as an agent's first budget is
        trial.engine.set_budget(budget)
        self._bandit.ledger.open(0.0, 0.0, now)
        self._bandit.configure(lambda old: json.loads(old) | {"budget": plain_budget(budget)})
        self._refresh()

    def add_arm(self, arm: Arm[Token] | Token, features: Numbers | None = None) -> None:
        """Add a copy of an arm for every worker, or resume a paused one with its evidence.

        Args:
            arm: The arm, whose learner may have evidence; or a token, for an arm like the others.
            features: For a `SharedModelAgent`, its row of the `ArmFeatures` table.

        Raises:
            ValueError: If other workers could not serve it or learn from it. Nothing is stored.
        """
        bare = not (self._loaded or isinstance(arm, Arm) or features is not None)
        if bare and self._bandit.known_as(arm) in self._bandit.arms()[1]:
            self._set_served(arm, True)  # which needs none of the agent's code
        else:
            self._worker.add(arm, features)

    def remove_arm(self, token: Token) -> None:
        """Pause an arm for every worker. Its outstanding rewards are still learned.

        Args:
            token: The arm's token.

        Raises:
            KeyError: If no such arm is being served.
            ValueError: If it is the last one, or is shipped.
        """
        self._set_served(token, False)
        self._refresh()

    def ship(self, token: Token | None) -> None:
        """Give everyone this arm, returning units too, wherever it is available.

        Args:
            token: The arm, which heads any slate. None lets the policy choose again.

        Raises:
            KeyError: If no such arm is being served.
        """
        bandit = self._bandit
        shipped, text = [], "Stopped shipping, so the policy chooses again."
        if token is not None:
            serving = {each: plain for each, (plain, state) in bandit.arms()[1].items() if state}
            if bandit.known_as(token) not in serving:
                raise unknown_arm(token, serving)
            shipped, text = [serving[bandit.known_as(token)]], f"Shipped arm {token!r} to everyone."
        if shipped or bandit.settings().shipped:
            bandit.configure(lambda old: json.loads(old) | {"shipped": shipped}, ("ship", text))
        self._refresh()

    def exclude(
        self,
        *,
        since: datetime | None = None,
        until: datetime | None = None,
        units: Iterable[Name] | None = None,
    ) -> int:
        """Take decisions out of the evidence, the log and the verdicts, as if they were never made.

        It cannot be undone. If it is interrupted, call it again.

        Args:
            since: Exclude the decisions made from this time on.
            until: Exclude those made before this time. Later decisions are never affected.
            units: Exclude the decisions of these units, within any times that are given.

        Returns:
            How many were newly excluded.

        Raises:
            ValueError: If nothing is given, or some of the decisions have been pruned.
        """
        if since is None and until is None and units is None:
            raise ValueError("Say what to exclude: since, until or units")
        if isinstance(units, str):
            raise TypeError(f"units must be a list, such as [{units!r}]")
        start, end = read_time("since", since, 0), read_time("until", until, 1e10)
        if since and until and start >= end:
            raise ValueError(f"since must be before until, got {since} and {until}")
        bandit = self._bandit
        hashes = None if units is None else list(map(read_unit, read_tokens("units", units)))
        head, now = bandit.poll()
        if hashes is None:
            reaches_pruned, batches = start <= head.pruned_until, bandit.archive.between(start, end)
        else:
            rows = [row for unit in hashes for row in bandit.decisions.by_unit(unit)]
            rows = [r for r in rows if r.decided_at is None or start <= r.decided_at < end]
            reaches_pruned = any(r.decided_at is None or r.folded is not None for r in rows)
            batches = ([r.id for r in rows[at : at + 1000]] for at in range(0, len(rows), 1000))
        if reaches_pruned:
            raise ValueError(
                f"Some of the decisions made up to {utc(head.pruned_until):%Y-%m-%d %H:%M:%S} UTC "
                "have been pruned, or were learned before the database was migrated, so they "
                "cannot be excluded. Nothing was changed"
            )
        if count := sum(bandit.archive.exclude(ids, now) for ids in batches):
            text = f" from {utc(start):%Y-%m-%d %H:%M:%S} UTC" if since else ""
            text += f" until {utc(end):%Y-%m-%d %H:%M:%S} UTC" if until else ""
            text += "" if hashes is None else f" of {len(hashes):,} units"
            bandit.journal.note((now, "exclude", f"Excluded {count:,} decisions{text}."))
        self._sync_if_possible(thorough=True)
        return count

    def prune(self, older_than: timedelta) -> int:
        """Delete old decisions. What was learned from them stays, and so do units' arms.

        Their contexts, ids, keys and events are erased, and they take no more rewards.
        A decision whose window is still open is kept.

        Args:
            older_than: The age beyond which they go.

        Returns:
            How many were deleted.
        """
        age, worker = read_seconds("older_than", older_than, zero=True), self._worker
        worker.sync()
        (head, now), archive = worker.poll(), self._bandit.archive
        batches = archive.between(0, now - age)
        count = sum(archive.mark(ids, now, fold=True, pruning=True) for ids in batches)
        if worker.journal.head().pruned_until >= 0:
            self._erase(now - age, drop_rows=bool(count))
        worker.codec.prune(min(now - age, head.time))
        return count

    def forget(self, unit: Name, *others: Name) -> bool:
        """Settle a unit's decision, and erase its context, key and events from every table.

        The decision's id is then unknown, and the unit's next visit is a first one. A contextual
        agent learns again from the rest of the log, since its sums would give the context away.

        Args:
            unit: As it was given to `decide`.
            *others: More units. One call for many learns the log only once.

        Returns:
            Whether any was known.
        """
        worker, log = self._worker, self._bandit.decisions
        hashes, contextual = list(map(read_unit, (unit, *others))), worker.template.contextual
        if not (rows := {hashed: row for hashed in hashes for row in log.by_unit(hashed)}):
            return False
        while ids := [row.id for row in rows.values() if log.find(row.id)]:
            for id_ in ids:
                log.close(id_, self._bandit.now())
            worker.sync()
            self._bandit.archive.mark(ids, self._bandit.now(), fold=not contextual, pruning=False)
        in_checkpoint = any(row.folded == 0 for row in rows.values())
        self._erase(math.inf, drop_rows=in_checkpoint, relearn=contextual)
        for hashed, row in rows.items():  # last, so that a retry finishes after a crash
            log.forget(hashed, row.id)
        return True

    def _erase(self, before: float, drop_rows: bool, relearn: bool = False) -> None:
        """Delete the marked decisions, and their copies in the journal and in learners."""
        worker, journal = self._worker, self._bandit.journal
        worker.sync()
        while not worker.relearning.fold(*worker.poll(), drop_rows):
            pass
        if relearn or worker.replica.holding_rows():
            while not worker.relearning.relearn(*worker.poll()):
                worker.sync()
        version = journal.head().version
        while journal.erase(before) and journal.head().saved < version:
            # A new copy is aged only to its latest decision, however long the bandit has been idle.
            if (replica := worker.learning.load(self._bandit.now())).incomplete_from:
                raise ValueError("This code cannot learn all of the journal, so it cannot erase it")
            saved = checked(worker.template, replica.snapshot())
            self._bandit.snapshots.save(saved, replica.version, replica.epoch, "learned")
        worker.sync()

    def _set_served(self, token: Any, served: bool) -> None:
        """Pause an arm, or resume one."""
        bandit = self._bandit
        while True:
            head, arms = bandit.arms()
            serving = [each for each, (_, state) in arms.items() if state]
            plain, state = arms.get(bandit.known_as(token), (None, served))
            if state == served:
                if served:
                    raise ValueError(f"There is already an arm {token!r}")
                raise unknown_arm(token, serving)
            if not served and len(serving) == 1:
                raise ValueError(f"Arm {token!r} is the last one: add another before it is removed")
            if not served and plain in json.loads(head.settings).get("shipped", ()):
                raise ValueError(f"Arm {token!r} is shipped: first ship another, or None")
            note = bandit.now(), "arm", f"{'Resumed' if served else 'Paused'} arm {token!r}."
            body = to_json({"add" if served else "retire": plain})
            if bandit.journal.edit(head.version, head.epoch, body, note):
                return
