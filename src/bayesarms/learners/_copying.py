"""Whole learners: emptied of their evidence, merged with others, and copied at one moment."""

from collections.abc import Sequence
from copy import copy, deepcopy
from typing import Any

import numpy as np

from bayesarms.core import Columns, Undo, declared_method, parameter_names
from bayesarms.learners._adapter import CORE, Adapter
from bayesarms.learners._base import StackedLearner
from bayesarms.learners._gathering import check_evidence, find_evidence
from bayesarms.learners._stack import Evidence, Stack, Stackable, handle_of


def without_evidence(learner: Stackable) -> Any:
    """A copy of a learner that has only its prior."""
    if not isinstance(learner, Adapter):
        twin = copy(learner)
        twin._handle = None
        vars(twin).pop("_rng", None)
        twin, handle = deepcopy(twin), handle_of(learner)
        if handle.evidence and handle.evidence.basis is not None:  # so that the two can be merged
            blank = handle.evidence.take([handle.row])
            for array in blank.arrays.values():
                array[:] = 0
            handle_of(twin).move(blank)
        return twin
    if not hasattr(learner.learner, "decay"):
        raise TypeError(f"{type(learner.learner).__name__} has no decay method to forget with")
    own = deepcopy(learner.learner)
    own.decay(decay_rate=0.0)
    return own


def same_prior(first: Stackable, second: Stackable) -> bool:
    """A user's learner keeps its settings among its evidence, so only its class is compared."""
    if not (isinstance(first, StackedLearner) and type(first) is type(second)):
        return first.stack_key() == second.stack_key()
    names = (name for name in parameter_names(first.__class__) if name != "random_state")
    pairs = ((getattr(first, name), getattr(second, name)) for name in names)
    return all(mine is theirs or np.array_equal(mine, theirs) for mine, theirs in pairs)


def check_mergeable(
    mine: Sequence[Stackable],
    theirs: Sequence[Stackable],
    columns: Columns | None,
    widen: bool = False,
) -> None:
    """Refuse to add the evidence of each of `theirs` to the learner at its position in `mine`."""
    for own, other in zip(mine, theirs, strict=True):
        if isinstance(other, Adapter) and not declared_method(other.learner, "merge", *CORE):
            raise TypeError(
                f"{type(other.learner).__name__} cannot be merged: it has no merge method, or "
                "has overridden sample or partial_fit since it got one. Declare merge(other)"
            )
        if evidence := handle_of(other).learned():
            check_evidence(evidence, own, columns, widen)
        elif isinstance(other, Adapter) and own.stack_key() != other.stack_key():
            raise ValueError(f"The evidence of {other!r} does not fit {own!r}")


def merge_learners(undo: Undo, mine: Sequence[Stackable], theirs: Sequence[Stackable]) -> None:
    """Add what `check_mergeable` has passed. Each of `mine` is in a stack, if it gains anything."""
    moves: dict[tuple[Evidence | None, Evidence], list[tuple[int, int]]] = {}
    for target, source in zip(map(handle_of, mine), map(handle_of, theirs), strict=True):
        if evidence := source.learned():
            moves.setdefault((target.evidence, evidence), []).append((target.row, source.row))
    for (stack, evidence), pairs in moves.items():
        assert isinstance(stack, Stack)
        own_rows, rows = np.array(pairs).T
        stack.merge_part(undo, own_rows, evidence.take(rows))
    memo: dict[int, Any] = {}
    for own, other in zip(mine, theirs, strict=True):
        if isinstance(own, Adapter) and isinstance(other, Adapter):
            own.checkpoint(undo, memo)
            own.learner.merge(other.learner)


class FrozenCopy:
    """A copy of what some learners know at one moment.

    Pickle reads the learners one by one, after the agent's lock is released. So an agent's pickle
    also holds this copy, made under the lock, which then replaces what each learner brought.
    """

    def __init__(self, learners: Sequence[Stackable]) -> None:
        memo: dict[int, Any] = {}
        self.learners = list(learners)
        self.evidence = [(at, e.take(rows)) for e, (at, rows) in find_evidence(learners).items()]
        self.states = [
            (a, a.copy_state(memo, only_data=True)) for a in learners if isinstance(a, Adapter)
        ]

    def restore(self) -> None:
        handles = [handle_of(learner) for learner in self.learners]
        for handle in handles:
            if handle.known():
                handle.move(None)
        for positions, evidence in self.evidence:
            for row, position in enumerate(positions):
                handles[position].move(evidence, row)
        memo: dict[int, Any] = {}
        for adapter, state in self.states:  # copied, as arrays sent to a worker may be read-only
            adapter.restore_state(deepcopy(state, memo))
