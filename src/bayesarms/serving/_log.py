"""Logged decisions as columns."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesarms.core import checks
from bayesarms.core.types import Floats
from bayesarms.serving._connection import Row
from bayesarms.serving._contexts import Codec
from bayesarms.serving._rewards import read_slots
from bayesarms.storage import Reader

_KEYS = ("arm", "reward", "probability", "X")


@dataclass(frozen=True, eq=False, repr=False)
class Log(Mapping[str, Any]):
    """Learned decisions, oldest first. It unpacks as `evaluate(agent, **log)`.

    Attributes:
        arm: The token served.
        reward: Its outcome, or `default_reward` where none came.
        probability: The probability with which the arm was chosen.
        X: The contexts, in the kind of table that they came in; None for an `Agent`.
        id: The decision's id.
        time: When it was made, in seconds since the epoch.

    Examples:
        >>> log = Log(["A"], np.array([1.0]), np.array([0.5]), None, ["17"], np.array([0.0]))
        >>> log, list(log)
        (Log(<1 decisions>), ['arm', 'reward', 'probability', 'X'])
    """

    arm: list[Any]
    reward: NDArray[Any]
    probability: Floats
    X: Any
    id: list[str]
    time: Floats

    def __getitem__(self, key: str) -> Any:
        if key not in _KEYS:
            raise KeyError(key)
        return getattr(self, key)

    def __iter__(self) -> Iterator[str]:
        return iter(_KEYS)

    def __len__(self) -> int:
        return len(_KEYS)

    def __repr__(self) -> str:
        return f"Log(<{len(self.id):,} decisions>)"


def read_log(batches: Iterable[Sequence[Row]], reader: Reader, codec: Codec, slot: int) -> Log:
    arm, reward, probability, contexts, ids, times = [], [], [], [], [], []
    for rows in batches:
        for row, slate, probabilities, outcomes in zip(
            rows, *read_slots(rows, reader), strict=True
        ):
            if slot < len(slate):
                arm.append(slate[slot])
                reward.append(outcomes[slot])
                probability.append(probabilities[slot])
                contexts.append(row.context)
                ids.append(row.id)
                times.append(row.decided_at)
    X = codec.read(contexts) if contexts and contexts[0] is not None else None
    if isinstance(X, list) and checks.is_column(X[0]):
        X = checks.array(X)
    return Log(arm, checks.array(reward), np.array(probability), X, ids, np.array(times))
