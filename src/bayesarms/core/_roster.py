"""An agent's arms at one moment."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesarms.core._arm import Arm
from bayesarms.core.types import Bools, Ints


class UnknownArmError(KeyError, ValueError):
    """A token that names no arm is both a missing key and a bad value."""

    __str__ = ValueError.__str__


class Roster:
    """Arms in order. Inside an agent, an arm is known by its index here. It never changes."""

    def __init__(self, arms: Iterable[Arm[Any]]) -> None:
        self.arms = list(arms)
        self.tokens = [arm.action_token for arm in self.arms]
        self.index = {token: index for index, token in enumerate(self.tokens)}

    @cached_property
    def token_array(self) -> NDArray[Any]:
        return np.fromiter(self.tokens, dtype=object, count=len(self.tokens))

    @cached_property
    def arm_array(self) -> NDArray[Any]:
        return np.fromiter(self.arms, dtype=object, count=len(self.arms))

    @cached_property
    def index_of_arm(self) -> dict[Arm[Any], int]:
        return {arm: index for index, arm in enumerate(self.arms)}

    @cached_property
    def indices(self) -> Ints:
        return np.arange(len(self.arms))

    @cached_property
    def single_slates(self) -> Ints:
        """For each arm, the slates of one row that chose just it: shape (arms, 1, 1)."""
        return self.indices[:, None, None]

    @cached_property
    def has_reward_function(self) -> Bools | None:
        """A flag for each arm, or None if no arm has one."""
        flags = [arm.reward_function is not None for arm in self.arms]
        return np.array(flags) if any(flags) else None

    def find(self, tokens: list[Any], name: str) -> Ints:
        """The index of each token. `name` is the argument that they came in."""
        try:
            return np.fromiter(map(self.index.__getitem__, tokens), np.intp, len(tokens))
        except (KeyError, TypeError):
            row = next(row for row, token in enumerate(tokens) if token not in self)
            raise unknown_arm(tokens[row], self.tokens, f" (row {row} of {name})") from None

    def __contains__(self, token: object) -> bool:
        try:
            return token in self.index
        except TypeError:
            return False

    def __reduce__(self) -> tuple[Any, ...]:
        """Without the cached arrays, which can be made again."""
        return Roster, ((),), {"arms": self.arms, "tokens": self.tokens, "index": self.index}


def unknown_arm(token: Any, tokens: Iterable[Any], where: str = "") -> UnknownArmError:
    known = [repr(token) for token, _ in zip(tokens, range(9), strict=False)]
    listed = ", ".join(known[:8]) + (", ..." if len(known) > 8 else "")
    return UnknownArmError(f"There is no arm {token!r}{where}. The arms are {listed or 'all gone'}")
