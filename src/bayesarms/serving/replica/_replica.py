"""One worker's copy of a bandit's agent: it decides, and applies the journal's changes."""

import json
import math
import zlib
from base64 import b64decode
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from copy import copy
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from bayesarms.agents import Account, Decision, Summary, engine_of
from bayesarms.core import Arm, Columns, Contexts, Feedback, NoContexts, Request, Undo
from bayesarms.core.types import ALL, Bools, Floats, Ints
from bayesarms.inputs import as_array, read_contexts
from bayesarms.learners import Adapter, Stackable, gather, handle_of, stackable_of
from bayesarms.serving.codec import Codec, read_logged_items, read_logged_offsets
from bayesarms.serving.db import (
    Charge,
    Logged,
    Row,
    SavedAgent,
    plain_tokens,
    read_seen_slots,
    to_json,
)
from bayesarms.serving.replica._template import Template
from bayesarms.storage import dump

MOST_BYTES = 2 * 2**30
"""How much evidence a bandit may hold."""

_BESIDES_EVIDENCE = 2**26  # room in a snapshot for tokens and priors

MOST_AHEAD = 1_000
MOST_POOLS = 64


class Replica:
    """The agent at one version. Its retired arms are set aside, with the time of their evidence."""

    dirty = False
    """Whether the agent holds something other than the changes up to `version`."""

    incomplete_from: int | None = None
    """The first change that this worker's code could not repeat in full."""

    long_decay_at = -1
    """The latest version at which the evidence aged by more than a half-life in one step."""

    _times_left = 0.0
    """Under a budget with `until`, the time that is left over the time that has passed."""

    def __init__(self, template: Template, snapshot: SavedAgent, version: int, epoch: int) -> None:
        self.template, self.version, self.epoch = template, version, epoch
        self.agent, header = template.restore(snapshot.agent), snapshot.header
        self.engine = engine_of(self.agent)
        self.model, self.settings = self.engine.model, template.settings
        if template.budget and not self.engine.account:
            self.engine.account = Account(template.budget, self.model)
        self.engine.set_budget(template.budget)
        self.needs_relearning: bool = header.get("needs_relearning", False)
        self.declared: list[Any] = template.reader.value(header["declared"])
        self.retired: dict[Any, tuple[Arm[Any], float]] = {}
        self.aged_at: float = header["aged_at"]
        self._latest_now, self._future = -math.inf, math.inf
        self._order = template.reader.value(header.get("order")) or list(self.model.arms)
        self._stored: dict[str, Any] = {"columns": None, "features": None}
        self._pools: dict[Any, tuple[int, list[Decision[Any]]]] = {}
        self._rng = self.engine.rng
        for token in template.reader.value(header["retired"]):
            self._set_aside(token)
        self._arms_changed(reorder=True)

    def decide(self, *arguments: Any) -> tuple[list[Decision[Any]], Request, Charge | None]:
        """Decisions for the arguments of `Engine.request`, that request, and any cost of them."""
        with self.engine.lock:
            request, account = self.engine.request(*arguments), self.engine.account
            if not account:
                single = request.contexts.rows == 1 and not self.template.contextual
                return (
                    [self._draw(request)] if single else self.engine.decide(request),
                    request,
                    None,
                )
            spent, reserved, total = account.spent, account.open_cost, account.budget.total
            if account.budget.until:  # traffic is taken to go on at its average rate so far
                account.decisions_left = (
                    max(account.decisions, request.contexts.rows) * self._times_left
                )
            chosen = self.engine.decide(request)
            known, expected = account.spent - spent, account.open_cost - reserved
            limit = 1e308
            if total is not None and known + expected > 0:
                limit = max(total - known - expected, (spent + reserved) * (1 + 1e-12))
            return chosen, request, Charge(known, expected, len(chosen), account.price.value, limit)

    def follow_ledger(self, ledger: Row, now: float) -> None:
        """Take on what all the workers have spent."""
        with self.engine.lock:
            if account := self.engine.account:
                account.spent, account.open_cost = ledger.spent, ledger.reserved
                account.decisions = ledger.decisions
                if until := account.budget.until:
                    left, passed = max(until.timestamp() - now, 0), now - ledger.started_at
                    self._times_left = left / max(passed, left / 200, 1e-9)
                    account.decisions_left = account.decisions * self._times_left

    def request(self, *arguments: Any) -> Request:
        with self.engine.lock:
            return self.engine.request(*arguments)

    def summarise(self, X: Any, level: float) -> Summary[Any]:
        with self.engine.lock:
            return self.engine.summarise(X, level)

    @cached_property
    def stratum(self) -> int:
        """A checksum of the arms in play. Verdicts compare only decisions that have the same."""
        tokens = self.template.shipped or self.model.arms
        return zlib.crc32(to_json(sorted(map(to_json, plain_tokens(tokens)))).encode())

    def holding_rows(self) -> list[Any]:
        """The learners that still hold some of the contexts that they have learned."""
        learners = (
            map(self.learner_of, self._order) if self.model.needs_arms else self.model.learners()
        )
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

    def feedback(self, rows: Sequence[Logged], X: Any, codec: Codec, now: float) -> Feedback:
        """The outcomes of logged decisions, whose contexts are X. Call it `including` them."""
        tokens, probabilities, outcomes = read_seen_slots(rows, self.template.reader)
        owners = np.repeat(np.arange(len(rows)), [len(slate) for slate in tokens])
        times, weights = np.array([row.decided_at for row in rows]), None
        self.decay_to(times.max(), now)
        if half_life := self.template.half_life:  # an outcome is as old as its decision
            weights = 0.5 ** (np.maximum(min(self.aged_at, now) - times, 0) / half_life)[owners]
        contexts = self.engine.read(len(rows) if X is None else X).take(owners)
        shown, pairs = read_logged_items(rows, tokens, codec, self.template.reader)
        if pairs is not None:
            contexts.transformed = read_contexts(pairs, None, numeric=False)
        y = list(chain(*outcomes))
        known = [at for at, outcome in enumerate(y) if outcome is not None]
        y = (
            [y[known[0]] if outcome is None else outcome for outcome in y]
            if known
            else [0] * len(y)
        )
        feedback = self.engine.feedback(contexts, shown, as_array(y), weights)
        feedback.offsets = read_logged_offsets(rows, tokens)
        if any(row.cost for row in rows):
            costs = (
                json.loads(row.cost or "null") or [None] * len(slate)
                for row, slate in zip(rows, tokens, strict=True)
            )
            feedback.costs = np.array(
                [c for own, slate in zip(costs, tokens, strict=True) for c in own[: len(slate)]],
                float,
            )
        feedback.probabilities = np.array(list(chain(*probabilities)))
        feedback.slots = np.arange(len(owners)) - np.searchsorted(owners, owners)
        if isinstance(chances := self.agent.positions, tuple):  # a migration may have cut them
            feedback.slots = np.minimum(feedback.slots, len(chances) - 1)
        feedback.seen = np.array([row.seen is not None for row in rows])[owners]
        period = self.settings.period
        feedback.periods = (times // period * period if period else times)[owners]
        feedback.named_periods = bool(period)
        return feedback if len(known) == len(y) else feedback.take(np.array(known, np.intp))

    def learn(self, feedback: Feedback) -> None:
        self._pools.clear()
        self.engine.learn(feedback)

    def unlearn(self, rows: Sequence[Logged], codec: Codec, now: float) -> bool:
        """Take these outcomes back, if that can be done exactly."""
        with self.including(rows):
            self._pools.clear()
            feedback = self.feedback(rows, None, codec, now)
            return not len(feedback.arms) or self.engine.unlearn(feedback)

    def expect(
        self, tokens: list[Any], slots: Ints, seen: Bools, times: Floats, y: Any, weights: Floats
    ) -> None:
        """Count these outcomes provisionally, in place of any others. `times` name cohorts."""
        with self.engine.lock:
            offered = self.model.candidates
            arms, rows = offered.find(tokens, "arm", strict=False), np.arange(len(y))
            feedback = Feedback(offered, arms, NoContexts(len(y)), y, weights, rows, None, slots)
            feedback.seen, feedback.periods = seen, times
            counted = rows[(arms >= 0) & (weights > 0)]
            self.engine.expect(feedback.take(counted) if len(counted) else None)
            self._pools.clear()

    @contextmanager
    def including(self, rows: Sequence[Logged]) -> Iterator[None]:
        """Hold the lock, with the retired arms of these decisions back in the agent."""
        with self.engine.lock:
            slates = {row.tokens for row in rows} if self.retired else ()
            wanted = chain(*map(self.template.tokens, slates))
            back = []
            try:
                for token in [token for token in dict.fromkeys(wanted) if token in self.retired]:
                    self._bring_back(token)
                    back.append(token)
                yield
            finally:
                for token in back:
                    self._set_aside(token)

    def edit(self, change: dict[str, Any]) -> None:
        """Apply a change that `_arms` has described."""
        template, learner, features = self.template, None, None
        if "retire" in change:
            self.retire(template.reader.value(change["retire"]))
            return
        if "agent" in change:
            learner = template.restore(b64decode(change["agent"])).arms[0].learner
        if "features" in change:
            features = np.frombuffer(b64decode(change["features"]), "<f8")
        token = template.reader.value(change["add"])
        self.add(Arm(token, template.reward_function(token), learner), features)

    def add(self, arm: Arm[Any], features: Any = None) -> None:
        """Add this arm, or bring back the retired one with its token."""
        with self.engine.lock:
            if revived := (token := arm.action_token) in self.retired:
                self._bring_back(token, features)
            else:
                self.model.add(arm, features)
                self._order.append(token)
            self._arms_changed(reorder=revived or token in self.template.model.arms)

    def retire(self, token: Any) -> None:
        with self.engine.lock:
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
        """Whether the clock that aged it has since gone back, or reached what was its future."""
        return max(self._latest_now - now, now - self._future) > self.template.clock_tolerance

    def warm_up(self) -> None:
        """Gather the learners into their stacks, which the next request would otherwise do."""
        with self.engine.lock, suppress(ValueError):  # an arm may not fit, until it is retired
            if self.model.features:
                self.model.observations(
                    Contexts(None, None, 1, self.model.features), self.model.candidates
                )

    def adopt(self, head: Row) -> bool:
        """Take the columns that the bandit's row has fixed, and say whether they have changed."""
        if (stored := {name: getattr(head, name) for name in self._stored}) == self._stored:
            return False
        with self.engine.lock:
            model, self._stored = self.model, stored
            if head.columns is not None:
                width, names, *of_items = self.template.tokens(head.columns)
                model.columns = Columns(width, names and tuple(names))
                if of_items:
                    model.item_columns = Columns(of_items[0], of_items[1] and tuple(of_items[1]))
            if model.transformer is None:
                model.features = model.columns
            elif head.features and head.features != (model.features and model.features.width):
                model.features = Columns(head.features)
        return True

    def new_shape(self) -> dict[str, tuple[Any, Any]]:
        """What this copy knows of X and the bandit's row does not: each column's old and new."""
        model, shape = self.model, dict[str, Any]()
        if columns := model.columns:
            known = [columns.width, plain_tokens(columns.names or ()) or None]
            if (items := model.item_columns) and self.template.no_table:
                known += items.width, plain_tokens(items.names or ()) or None
            shape["columns"] = to_json(known)
        if model.transformer is not None and model.features:
            shape["features"] = model.features.width
        return {k: (self._stored[k], v) for k, v in shape.items() if v != self._stored[k]}

    def check(self) -> None:
        """Refuse a state that could not be served, aged, given the default reward or stored."""
        with self.engine.lock:
            if not isinstance(self.template.floor, Mapping):
                self.engine.check_floor(self.template.floor)
            if account := self.engine.account:
                account.check(self.model, self.engine.policy, self.engine.floor)
            self.template.check(self.model.learners())
            self.check_size()

    def check_size(self, new: Stackable | None = None) -> None:
        """Refuse learners whose evidence would outgrow the limit, once each has some."""

        def size(learner: Stackable) -> int:
            return 8 * sum(map(math.prod, learner.evidence_shapes(self.model.features).values()))

        if self.model.features is None or not self.model.needs_arms:
            return
        if new is None or size(new) * (len(self._order) + 1) > MOST_BYTES:
            learners = [*map(self.learner_of, self._order), *filter(None, [new])]
            _check_size(sum(map(size, learners)))

    def snapshot(self) -> SavedAgent:
        with self.engine.lock:
            lists = {"declared": self.declared, "retired": self.retired, "order": self._order}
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
        _check_size(len(content) - _BESIDES_EVIDENCE)
        return SavedAgent(
            header | {"aged_at": self.aged_at, "needs_relearning": self.needs_relearning},
            content,
        )

    def _draw(self, request: Request) -> Decision[Any]:
        """One decision with no context. They are drawn ahead, as many cost little more than one."""
        engine, available = self.engine, request.candidates.indices[request.available]
        if engine.rng is not self._rng or len(self._pools) > MOST_POOLS:  # forked, or too many
            self._rng, self._pools = engine.rng, {}
        key = (request.top_k, None if request.available is ALL else available.tobytes())
        size, pool = self._pools.get(key, (2, []))
        if not pool:
            size = min(8 * size, MOST_AHEAD, max(2**20 // len(available), 1))
            pool = engine.decide(request._replace(contexts=engine.read(size)))
            self._pools[key] = size, pool
        return pool.pop()

    def decay_to(self, time: float, now: float) -> None:
        """Decay the evidence to this time, unless that is still to come."""
        self._latest_now, tolerance = max(self._latest_now, now), self.template.clock_tolerance
        if (latest := max(time, self.aged_at)) > now + 3 * tolerance:
            self._future = min(self._future, latest - 2 * tolerance)
        if (time := min(time, now)) > self.aged_at:
            if half_life := self.template.half_life:
                self._pools.clear()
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
            self.model.reorder([*self.template.order, *self._order])
        # Other code, with a lower floor, may have added more arms than this floor allows.
        floor, even = self.template.floor, 1 / max(self.engine.least_offered(), 1)
        self.engine.floor = floor if isinstance(floor, Mapping) else min(floor, even)
        vars(self).pop("stratum", None)
        self._pools.clear()


def checked(template: Template, snapshot: SavedAgent) -> SavedAgent:
    """Refuse a snapshot that could not be read back and served."""
    _check_size(len(snapshot.agent) - _BESIDES_EVIDENCE)
    Replica(template, snapshot, 0, 0).check()
    return snapshot


def _check_size(size: int) -> None:
    if size > MOST_BYTES:
        raise ValueError(
            f"This agent's evidence needs {size / 2**20:,.0f} MiB, and a DurableAgent stores at "
            f"most {MOST_BYTES / 2**20:,.0f}. Use fewer arms or features, or a SharedModelAgent"
        )
