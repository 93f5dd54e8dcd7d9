"""Logged decisions as columns."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesarms.core import ChosenWithOffsets
from bayesarms.core.types import ALL, Floats, Ints
from bayesarms.inputs import as_array, is_column
from bayesarms.serving.codec import Codec, read_offered, read_seen_slots
from bayesarms.serving.db import Row
from bayesarms.storage import Reader

_KEYS = ("arm", "reward", "probability", "X")
_IF_USED = ("slot", "top_k", "candidates", "offset")


@dataclass(frozen=True, eq=False, repr=False)
class Log(Mapping[str, Any]):
    """Learned decisions, oldest first. It unpacks as `evaluate(agent, **log)`.

    The last four attributes are None, and are not among its keys, unless they were used.

    Attributes:
        arm: The token served.
        reward: Its outcome, or `default_reward` where none came.
        probability: The probability with which the arm was chosen.
        X: The contexts, in the kind of table that they came in; None for an `Agent`.
        id: The decision's id.
        time: When it was made, in seconds since the epoch.
        slot: The slot of the slates that these rows are about, or each row's own.
        top_k: The length of the longest slate.
        candidates: Each row's candidates, if the agent has `log_candidates`.
        offset: Their offsets, likewise.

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
    slot: int | Ints | None = None
    top_k: int | None = None
    candidates: list[Any] | None = None
    offset: list[Any] | None = None

    def __getitem__(self, key: str) -> Any:
        if key not in list(self):
            raise KeyError(key)
        return getattr(self, key)

    def __iter__(self) -> Iterator[str]:
        return iter([*_KEYS, *(key for key in _IF_USED if getattr(self, key) is not None)])

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return f"Log(<{len(set(self.id)):,} decisions>)"


def read_log(
    batches: Iterable[Sequence[Row]], reader: Reader, codec: Codec, slot: int | None
) -> Log:
    """A row for this slot of each decision, or for each of its slots in turn, if it was seen."""
    arm, reward, probability, contexts, ids, times, slots, top_k = [], [], [], [], [], [], [], 1
    offered: list[str | None] = []
    unlogged = False
    for rows in batches:
        unlogged |= any(row.offsets and not row.offered for row in rows)
        top_k = max(top_k, *(row.probabilities.count(",") + 1 for row in rows))
        for row, slate, probabilities, outcomes in zip(
            rows, *read_seen_slots(rows, reader), strict=True
        ):
            for at in range(len(slate))[ALL if slot is None else slice(slot, slot + 1)]:
                arm.append(slate[at])
                reward.append(outcomes[at])
                probability.append(probabilities[at])
                contexts.append(row.context)
                ids.append(row.id)
                times.append(row.decided_at)
                slots.append(at)
                offered.append(row.offered)
    X = codec.read(contexts) if contexts and contexts[0] is not None else None
    if isinstance(X, list) and is_column(X[0]):
        X = as_array(X)
    arm = ChosenWithOffsets(arm) if unlogged else arm
    log = Log(arm, as_array(reward), np.array(probability), X, ids, np.array(times))
    candidates, offset = read_offered(offered, reader)
    log = replace(log, candidates=candidates, offset=offset)
    if top_k > 1:
        log = replace(log, slot=np.array(slots, np.intp) if slot is None else slot, top_k=top_k)
    return log
