"""Make arms of tokens, and keep the arms that were removed so that they can be resumed."""

from collections.abc import Iterable
from copy import copy, deepcopy
from typing import Any, NamedTuple

from bayesarms.core import Arm
from bayesarms.inputs import read_tokens
from bayesarms.learners import handle_of, stackable_of

MOST_REMOVED = 1_000
"""How many of the latest removed arms can be resumed by their tokens."""


class Removed(NamedTuple):
    arm: Arm[Any]
    decay: float = 1.0
    """The factor by which the other arms' evidence has decayed since."""


def read_arms(arms: Iterable[Any]) -> list[Arm[Any]]:
    """A token stands for `Arm(token)`."""
    if isinstance(arms, str | bytes) or not isinstance(arms, Iterable):
        raise TypeError(f"arms must be a list of tokens or of Arm objects, got {arms!r}")
    return [as_arm(arm) for arm in read_tokens("arms", arms)]


def as_arm(arm: Any) -> Arm[Any]:
    if hasattr(arm, "partial_fit"):
        raise TypeError(f"{arm!r} is a learner, not an arm. Write Arm(token, learner=...)")
    return arm if isinstance(arm, Arm) else Arm(arm)


def set_aside(removed: dict[Any, Removed], arm: Arm[Any]) -> None:
    if arm.learner is not None:  # it keeps its own row of evidence, and not the whole stack
        handle = handle_of(stackable_of(arm))
        handle.move(copy(handle).evidence)
    removed[arm.action_token] = Removed(arm)
    if len(removed) > MOST_REMOVED:
        del removed[next(iter(removed))]


def resumed(arm: Arm[Any], removed: Removed) -> Arm[Any]:
    """The removed arm, with any new reward function, once its evidence has caught up on decay."""
    old = removed.arm
    if old.learner is not None and removed.decay < 1:
        old = Arm(old.action_token, old.reward_function, deepcopy(old.learner))
        old.learner.decay(decay_rate=removed.decay)
    return Arm(old.action_token, arm.reward_function, old.learner) if arm.reward_function else old
