"""The policy under evaluation, as action probabilities for a few rows of the log at a time."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from itertools import repeat
from typing import Any

import numpy as np
from scipy import sparse

from bayesarms.agents import BaseAgent, by_token, engine_of, has_learned
from bayesarms.core import CandidateSet, Feedback, checks, group_rows
from bayesarms.core.types import Floats, Ints, Matrix
from bayesarms.evaluation._logged import ROUNDING, Logged, Slates
from bayesarms.inputs import (
    as_array,
    as_floats,
    as_matrix,
    is_missing,
    labels,
    read_by_arm,
    read_candidates,
    read_contexts,
    read_tokens,
    take_rows,
)

_CELLS = 2**20
"""How many pairs of row and arm are held at a time."""

_DRAWS = 2**25
"""About a second's worth of posterior draws."""


class Target(ABC):
    """A policy over `tokens`."""

    tokens: list[Any]

    lists: CandidateSet | None = None
    """Each row's candidates, if they differ. The columns of probabilities then follow them."""

    cascade = False
    """Whether it takes visitors to stop at their first click."""

    slots = 1
    """How many slots' probabilities are worked out together."""

    runs = math.inf
    """If one estimate of the probabilities serves all rows: how many runs of the policy made it."""

    @property
    def width(self) -> int:
        """How many columns the probabilities have."""
        return self.lists.longest if self.lists else len(self.tokens)

    @abstractmethod
    def probabilities(self, rows: Ints, slot: int) -> Floats:
        """The arms' probabilities at these rows, which are all of one slot: (1 or rows, arms)."""

    def features(self, X: Any) -> Matrix:
        """X as numbers for the default reward model, or None if it must do without."""
        with suppress(ValueError):  # contexts that are not all numbers
            return None if X is None else read_contexts(X, None).matrix
        return None

    def chunks(self, rows: Ints) -> Iterator[Ints]:
        step = _CELLS // (self.width * self.slots) or 1
        return (rows[start : start + step] for start in range(0, len(rows), step))

    def indices(self, logged: list[Any]) -> Ints:
        """Each logged arm's index among the tokens, or -1 if the target lacks it."""
        index_of = {token: i for i, token in enumerate(self.tokens)}
        try:
            indices = np.fromiter(map(index_of.get, logged, repeat(-1)), np.intp, len(logged))
        except TypeError as error:
            raise ValueError(f"arm must hold one token per row, but has an {error}") from None
        for row in np.flatnonzero(indices < 0):
            if is_missing(logged[row]):
                raise ValueError(f"arm is missing in row {row}: it is {logged[row]!r}")
        if (indices < 0).all():
            raise ValueError(
                f"No arm in the log is one of the target's: row 0 has {logged[0]!r}, and the "
                f"target has {listed(self.tokens)}"
            )
        return indices

    def count(self, rows: Ints, used: Floats) -> Ints | int:
        """How many arms were on offer at these rows. `used` is 0 for arms never chosen."""
        if self.lists is None:
            return int(np.count_nonzero(used))
        return np.diff(np.asarray(self.lists.spans)[rows])[:, 0]

    def doubts(self, slates: Slates) -> list[str]:
        """Reasons why the target's slots may not add up to a slate."""
        return []

    def check_order(self, log: Logged, table: Any = None, **columns: Any) -> None:
        """Refuse labels that would pair the log's columns and tables otherwise than by position."""
        tables = {"target": table, "available": log.available, "offset": log.offset}
        by_row = {name: own for name, own in tables.items() if getattr(own, "ndim", 1) == 2}
        if getattr(log.offset, "shape", ())[1:] == (1,):  # a column, whose labels are tokens
            del by_row["offset"]
        if self.lists:
            by_row["candidates"] = log.candidates
        labels.check_aligned(set(self.tokens), **columns, X=log.X, **by_row)

    def columns(self, indices: Ints) -> Ints:
        """The column of each logged arm, or -1 if the target could not choose it there."""
        if self.lists is None:
            return indices
        found = self.lists.find([self.tokens[i] for i in indices.tolist()], "arm", strict=False)
        positions = self.lists.positions(np.arange(len(found)), found)
        return np.where((indices < 0) | (found < 0), -1, positions)


class AgentTarget(Target):
    """An agent as it stands, run on a random stream that is not its own.

    A policy with no closed form is run a few times for each row. That is unbiased, and the noise
    shows in the intervals like any other. An agent that learns does so in `batches` steps.
    """

    def __init__(self, agent: BaseAgent[Any], log: Logged, batches: int = 1) -> None:
        self.use(agent)
        engine, rows, X = self.engine, len(log.y), log.X
        if X is None and engine.contextual:
            raise ValueError(f"A {type(agent).__name__} needs the log's contexts: pass X")
        if log.offset is None and (log.needs_offset or engine.uses_offsets):
            raise ValueError(
                "This agent or log was served with offsets, so its choices depend on them. Pass "
                "every candidate's as offset=, or offset=0 to do without. A DurableAgent logs "
                "them with log_candidates=True"
            )
        self.rng = np.random.default_rng(0)
        offset = None if np.isscalar(log.offset) and log.offset == 0 else log.offset
        choices = log.top_k, log.available, log.candidates, offset
        with engine.lock:
            self.request = engine.request(X if engine.contextual else rows, *choices)
            contexts, offered = self.request.contexts, self.request.candidates
            self.tokens = list(offered.index)
            self.lists = None if offered.spans is None else offered
            self.cascade = engine.positions.setting == "cascade"
            self.slots = min(log.top_k or 1, self.width)
            _check_slots(log, self.slots)
            # Run the policy about as often as a second's worth of draws allows.
            size = engine.policy.samples_needed or 1
            affordable = _DRAWS // (engine.model.cost(contexts, self.width) * size)
            # Rows are alike if one set of probabilities serves them all.
            self.alike = contexts.constant and getattr(self.request.available, "ndim", 1) == 1
            if self.alike:
                most = max(40_000, 10 * rows) if batches == 1 else 4 * rows
                self.replicates = max(min(affordable, most) // batches, 64)
                exact = engine.chooser(self.request, self.rng).is_exact()
                self.runs = math.inf if exact else self.replicates * batches
            else:
                least = 16 // size or 1 if offered is self.arms else 16
                self.replicates = int(np.clip(affordable // rows, least, 200))

    def use(self, agent: BaseAgent[Any]) -> None:
        """Switches to another agent, which must have the same arms."""
        self.engine = engine_of(agent)
        self.arms = self.engine.model.candidates
        self.fixed: Floats | None = None

    def probabilities(self, rows: Ints, slot: int) -> Floats:
        if not self.alike:
            return self._by_slot(rows)[:, slot]
        if self.fixed is None:
            self.fixed = self._by_slot(rows[:1])
        return self.fixed[:, slot]

    def count(self, rows: Ints, used: Floats) -> Ints | int:
        if isinstance(mask := self.request.available, slice) or mask.ndim == 1:
            return super().count(rows, used)
        return np.asarray(np.count_nonzero(mask[rows], axis=1))

    def learn(
        self, log: Logged, rows: Ints, arms: Ints, probabilities: Floats, periods: Floats | None
    ) -> None:
        """Teach the agent these rows, as if it had chosen their arms with these probabilities."""
        offered, contexts = self.request.candidates, self.request.contexts.take(rows)
        arms = offered.at_rows(rows).find([self.tokens[arm] for arm in arms.tolist()], "arm")
        feedback = Feedback(offered, arms, contexts, log.y[rows], np.ones(len(rows)), rows)
        feedback.probabilities, feedback.offsets = probabilities, offered.offsets_of(rows, arms)
        feedback.slots = None if log.top_k is None or self.cascade else log.slots[rows]
        feedback.periods = None if periods is None else periods[rows]
        with self.engine.lock:
            if account := self.engine.account:
                known = float(by_token(account.budget.cost, offered.tokens)[arms].sum())
                account.charge(int((log.slots[rows] == 0).sum()), len(rows), known, known)
            self.engine.learn(feedback)
        self.fixed = None

    def _by_slot(self, rows: Ints) -> Floats:
        with self.engine.lock:
            if self.engine.model.candidates.known != self.arms.known:
                raise ValueError("The target's arms changed while it was being evaluated")
            chooser = self.engine.chooser(self.request.take(rows), self.rng)
            return chooser.probabilities(self.replicates)

    def features(self, X: Any) -> Matrix:
        contexts = self.request.contexts.features
        if contexts.constant:
            return super().features(X)
        if not hasattr(contexts.matrix, "shape"):
            with suppress(ValueError):  # contexts that are not all numbers
                return as_matrix(contexts.raw, "X")
            return None
        return contexts.matrix


class TableTarget(Target):
    """Probabilities that the user worked out: a row for each row of the log, or one for all."""

    def __init__(self, table: Any, log: Logged, arms: Any) -> None:
        names, self.table = read_by_arm(table, "target")
        self.table = self.table[None] if len(self.table.shape) == 1 else self.table
        shape = self.table.shape
        if len(shape) not in (2, 2 if log.top_k is None else 3) or not shape[-1]:
            raise ValueError(
                "target must be an agent, or action probabilities of shape (rows, arms) or (arms,),"
                f" or with slot (rows, slots, arms), got {type(table).__name__} of shape {shape}"
            )
        height, *slots, width = shape
        if names is not None and arms is not None:
            raise ValueError("arms is for a target with no labels, and this one names its arms")
        names = names if arms is None else read_tokens("arms", arms)
        if names is None and log.candidates is not None:
            offered = read_candidates(log.candidates, len(log.y), (), False)
            names, self.lists = list(offered.index), None if offered.spans is None else offered
        self.numbered, self.tokens = names is None, list(range(width)) if names is None else names
        if len(set(self.tokens)) < len(self.tokens) or self.width != width:
            raise ValueError(
                f"The target's {width} columns need a different arm each, got {listed(self.tokens)}"
            )
        if height != 1:
            checks.same_length(len(log.y), "reward", target=height)
        if slots:
            (self.slots,) = slots
            _check_slots(log, self.slots)
        for slot, rows in group_rows(log.slots):
            for chunk in self.chunks(rows if height > 1 else np.array([0])):
                self._check(chunk, slot)

    def probabilities(self, rows: Ints, slot: int) -> Floats:
        part = self.table if self.table.shape[0] == 1 else take_rows(self.table, rows)
        part = part[:, slot] if len(part.shape) == 3 else part
        return as_floats(part.toarray() if sparse.issparse(part) else as_array(part))

    def indices(self, logged: list[Any]) -> Ints:
        if self.numbered:  # ids that count from 1 would otherwise be off by one in silence
            known = set(self.tokens)
            for row, token in enumerate(logged):
                if not isinstance(token, int | float | np.number) or token not in known:
                    raise ValueError(
                        f"Row {row} of arm is {token!r}, which is not a column number of the "
                        f"target (0 to {len(known) - 1}). Name its columns with arms="
                    )
        return super().indices(logged)

    def doubts(self, slates: Slates) -> list[str]:
        """In one slate, an arm's probabilities add up to 1 at most, but for an estimate's noise."""
        if slates.ids is None and self.table.shape[0] > 1:
            return []
        rows = slates.rows[last := max(slates.rows)][-100:]
        total = sum(self.probabilities(np.maximum(rows - last + s, 0), s) for s in slates.rows)
        if np.maximum(total - 1, 0).sum(axis=1).mean() < 0.1 * len(slates.rows):
            return []
        return [
            "The target puts an arm in several slots of one slate. Give each slot its own "
            "probabilities, as action_probabilities does with top_k."
        ]

    def _check(self, rows: Ints, slot: int) -> None:
        table = self.probabilities(rows, slot)
        if not (valid := (table >= 0) & (table <= 1 + ROUNDING)).all():
            row, arm = np.argwhere(~valid)[0]
            raise ValueError(
                f"target must hold probabilities, but row {rows[row]} has {table[row, arm]} "
                + (f"in column {arm}" if self.lists else f"for arm {self.tokens[arm]!r}")
            )
        if (wrong := np.abs(table.sum(axis=1) - 1) > 1e-4).any():
            row = wrong.argmax()
            raise ValueError(
                f"Each row of target must sum to 1, but row {rows[row]} sums to "
                f"{table[row].sum():g}"
            )


def read_target(target: Any, log: Logged, arms: Any) -> Target:
    if isinstance(target, BaseAgent):
        if arms is not None:
            raise ValueError("arms names the columns of a matrix; an agent knows its own")
        policy = AgentTarget(target, log)
        if has_learned(policy.engine.digests, policy.tokens, policy.indices(log.arms), log.y):
            raise ValueError(
                "The agent has learned from this log, so it would be credited with luck that it "
                "has memorised. Evaluate it on other rows, or use replay(agent.fresh(), ...)"
            )
        return policy
    if log.available is not None:
        raise ValueError("available is for an agent; in a matrix, give unavailable arms 0")
    return TableTarget(target, log, arms)


def listed(tokens: list[Any]) -> str:
    more = f" and {len(tokens) - 5:,} more" if len(tokens) > 5 else ""
    return ", ".join(f"{token!r:.60}" for token in tokens[:5]) + more


def _check_slots(log: Logged, slots: int) -> None:
    if (last := log.slots.max()) >= slots:
        raise ValueError(f"The log has slot {last}, but the target fills only {slots}, from 0")
