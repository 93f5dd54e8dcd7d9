"""One worker's copy of a bandit's agent, with its retired arms and the age of its evidence."""

import math
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from copy import copy
from functools import cached_property
from itertools import chain
from typing import Any

from bayesarms.agents import Account, engine_of
from bayesarms.core import Arm, Contexts, Request, Undo
from bayesarms.learners import Adapter, Stackable, gather, handle_of, stackable_of
from bayesarms.serving.db import Logged, SavedAgent, plain_tokens, to_json
from bayesarms.serving.replica._deciding import Decider
from bayesarms.serving.replica._template import Template
from bayesarms.storage import dump


class Replica:
    """The agent at one version. Its retired arms are set aside, with the time of their evidence."""

    dirty = False
    """Whether the agent holds something other than the changes up to `version`."""

    incomplete_from: int | None = None
    """The first change that this worker's code could not repeat in full."""

    long_decay_at = -1
    """The latest version at which the evidence aged by more than a half-life in one step."""

    def __init__(self, template: Template, snapshot: SavedAgent, version: int, epoch: int) -> None:
        self.template, self.version, self.epoch = template, version, epoch
        self.agent, header = template.restore(snapshot.agent), snapshot.header
        self.engine = engine_of(self.agent)
        self.model, self.settings = self.engine.model, template.settings
        if template.budget and not self.engine.account:
            self.engine.account = Account(template.budget, self.model)
        self.engine.set_budget(template.budget)
        retimed = header.get("timing", self.settings.timing) != self.settings.timing
        self.needs_relearning: bool = header.get("needs_relearning", False) or retimed
        self.declared: list[Any] = template.reader.value(header["declared"])
        self.retired: dict[Any, tuple[Arm[Any], float]] = {}
        self.aged_at: float = header["aged_at"]
        # The latest clock reading seen, and when evidence dated in the future will be current.
        self._latest_now, self._future = -math.inf, math.inf
        self.order = template.reader.value(header.get("order")) or list(self.model.arms)
        self.stored_shape: dict[str, Any] = {"columns": None, "features": None}
        self.decider = Decider(self.agent)
        for token in template.reader.value(header["retired"]):
            self._set_aside(token)
        self._arms_changed(reorder=True)

    def request(self, *arguments: Any) -> Request:
        with self.engine.lock:
            return self.engine.request(*arguments)

    @cached_property
    def stratum(self) -> int:
        """A checksum of the arms in play. Verdicts compare only decisions that have the same."""
        tokens = self.template.shipped or self.model.arms
        return zlib.crc32(to_json(sorted(map(to_json, plain_tokens(tokens)))).encode())

    def holding_rows(self) -> list[Any]:
        """The learners, of outcomes or costs, that still hold some of the contexts they learned."""
        model, costs = self.model, self.engine.account and self.engine.account.costs
        learners = [*map(self.learner_of, self.order)] if model.needs_arms else model.learners()
        learners = [*learners, *(costs.learners() if costs else ())]
        unfixed = (e for e in learners if not getattr(e, "encoding_fixed_", True))
        return [e for e in unfixed if self.template.contextual and handle_of(e).learned()]

    def knows(self, token: Any) -> bool:
        with self.engine.lock:
            return token in self.model.arms or token in self.retired

    def retires(self, tokens: Iterable[Any]) -> bool:
        """Whether any of these arms is retired."""
        with self.engine.lock:
            return any(token in self.retired for token in tokens)

    def learner_of(self, token: Any) -> Stackable:
        with self.engine.lock:
            if token in self.retired and self.model.needs_arms:
                return stackable_of(self.retired[token][0])
            return self.model.learner_of(token)

    @contextmanager
    def including(self, rows: Sequence[Logged]) -> Iterator[None]:
        """Hold the lock, with the retired arms of these decisions back in the agent."""
        with self.engine.lock:
            slates = {row.tokens for row in rows} if self.retired else ()
            wanted = chain(*map(self.template.tokens, slates))
            back = []
            try:
                for token in [token for token in dict.fromkeys(wanted) if token in self.retired]:
                    self.engine.expect(None)  # as in `retire`
                    self._bring_back(token)
                    back.append(token)
                yield
            finally:
                for token in back:
                    self._set_aside(token)

    def add(self, arm: Arm[Any], features: Any = None) -> None:
        """Add this arm, or bring back the retired one with its token."""
        with self.engine.lock:
            if revived := (token := arm.action_token) in self.retired:
                self._bring_back(token, features)
            else:
                self.model.add(arm, features)
                self.order.append(token)
            self._arms_changed(reorder=revived or token in self.template.model.arms)

    def retire(self, token: Any) -> None:
        with self.engine.lock:
            self.engine.expect(None)  # or its learner would keep its open decisions for good
            self._set_aside(token)
            self._arms_changed()

    def age(self, now: float) -> None:
        """Decay the evidence to the present. Evidence from the future is taken to be of now."""
        with self.engine.lock:
            self.decay_to(now, now)
            if (ahead := self.aged_at - now) > self.template.clock_tolerance:
                self.retired = {t: (arm, at - ahead) for t, (arm, at) in self.retired.items()}
                self.aged_at = now

    def misdated(self, now: float) -> bool:
        """Whether to reload it: the clock went back, or reached evidence that was ahead of it."""
        return max(self._latest_now - now, now - self._future) > self.template.clock_tolerance

    def warm_up(self) -> None:
        """Gather the learners into their stacks, which the next request would otherwise do."""
        with self.engine.lock, suppress(ValueError):  # an arm may not fit, until it is retired
            if features := self.model.features:
                self.model.observations(Contexts(None, None, 1, features), self.model.candidates)

    def snapshot(self) -> SavedAgent:
        with self.engine.lock:
            lists = {"declared": self.declared, "retired": self.retired, "order": self.order}
            header: dict[str, Any] = {name: plain_tokens(tokens) for name, tokens in lists.items()}
            model, serving = self.model, self.model.arms
            try:  # the retired arms are only to be saved, so they need not fit the others
                if self.retired:
                    model.arms = serving | {token: self._aged(token) for token in self.retired}
                    model.reorder([])
                content = dump(self.agent, choices=False)
            finally:
                if self.retired:
                    model.arms = serving
                    model.reorder([])
        header |= {"aged_at": self.aged_at, "needs_relearning": self.needs_relearning}
        return SavedAgent(header | {"timing": self.settings.timing}, content)

    def decay_to(self, time: float, now: float) -> None:
        """Decay the evidence to this time, unless that is still to come."""
        self._latest_now, tolerance = max(self._latest_now, now), self.template.clock_tolerance
        if (latest := max(time, self.aged_at)) > now + 3 * tolerance:
            self._future = min(self._future, latest - 2 * tolerance)
        if (time := min(time, now)) > self.aged_at:
            if half_life := self.template.half_life:
                self.decider.pools.clear()
                if time - self.aged_at > half_life:
                    self.long_decay_at = self.version
                self.agent.decay(decay_rate=0.5, steps=(time - self.aged_at) / half_life)
            self.aged_at = float(time)

    def _set_aside(self, token: Any) -> None:
        arm = self.model.arm(token)
        self.model.remove(token)
        self.retired[arm.action_token] = arm, self.aged_at
        if arm.learner is not None:  # it keeps its own row of evidence, not the whole stack
            handle = handle_of(stackable_of(arm))
            handle.move(copy(handle).evidence)

    def _bring_back(self, token: Any, features: Any = None) -> None:
        self.model.add(self._aged(token), features)
        del self.retired[token]

    def _aged(self, token: Any) -> Arm[Any]:
        """A retired arm, once its evidence has caught up with the others' decay."""
        arm, aged_at = self.retired[token]
        if arm.learner is not None and self.template.half_life and aged_at < self.aged_at:
            learner = stackable_of(arm)
            if handle_of(learner).learned() or isinstance(learner, Adapter):
                factor = 0.5 ** ((self.aged_at - aged_at) / self.template.half_life)
                gather([learner], handle_of(learner).learned_columns()).decay(Undo(), factor)
            self.retired[token] = arm, self.aged_at
        return arm

    def _arms_changed(self, reorder: bool = False) -> None:
        if reorder:  # masks are written against the code's order; then comes the order of arrival
            self.model.reorder([*self.template.order, *self.order])
        # Other code, with a lower floor, may have added more arms than this floor allows.
        floor, even = self.template.floor, 1 / max(self.engine.least_offered(), 1)
        self.engine.floor = floor if isinstance(floor, Mapping) else min(floor, even)
        vars(self).pop("stratum", None)
        self.decider.pools.clear()
