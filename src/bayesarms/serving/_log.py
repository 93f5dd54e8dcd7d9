"""Logged decisions as columns."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesarms.core import ChosenWithOffsets, LoggedSlots
from bayesarms.core.types import ALL, Floats, Ints
from bayesarms.inputs import as_array, is_column
from bayesarms.serving._bandit import Bandit
from bayesarms.serving.codec import read_offered
from bayesarms.serving.db import read_seen_slots

_KEYS = ("arm", "reward", "probability", "X")
_IF_USED = ("slot", "top_k", "candidates", "offset")


@dataclass(frozen=True, eq=False, repr=False)
class Log(Mapping[str, Any]):
    """Learned decisions, oldest first. It unpacks as `evaluate(agent, **log)`.

    `slot`, `top_k`, `candidates` and `offset` are None, and not among its keys, unless used.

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
        metrics: For each other metric by name, each row's total.
        stratum: A number that rows share if the same arms could be chosen for them.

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
    metrics: dict[str, Floats] = field(default_factory=dict)
    stratum: Ints | None = None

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
    bandit: Bandit, since: float, slot: int | None, until: float | None = None, silent: bool = False
) -> Log:
    """A row for this slot of each decision, or for each of its slots in turn, if it was seen.

    With `silent`, those that have no outcome and no default are kept, with a reward of None.
    """
    entries: list[tuple[Any, ...]] = []
    top_k = 1
    for batch in bandit.archive.learned(since, until or 1e10, bandit.now() if silent else -1):
        top_k = max(top_k, *(row.probabilities.count(",") + 1 for row in batch))
        for row, *slots in zip(batch, *read_seen_slots(batch, bandit.reader), strict=True):
            wanted = range(len(slots[0]))[ALL if slot is None else slice(slot, slot + 1)]
            known = (at for at in wanted if silent or slots[2][at] is not None)
            entries += [(row, at, *(each[at] for each in slots)) for at in known]
    rows, at, arm, probability, reward = ([entry[i] for entry in entries] for i in range(5))
    X = bandit.codec.decode([row.context for row in rows]) if rows and rows[0].context else None
    if isinstance(X, list) and is_column(X[0]):
        X = as_array(X)
    if any(row.offsets and not row.offered for row in rows):
        arm = ChosenWithOffsets(arm)
    ids, times = [row.id for row in rows], np.array([row.decided_at for row in rows])
    amounts: dict[str, dict[str, float]] = {}
    for id_, metric, amount in bandit.archive.metrics(since):
        amounts.setdefault(metric, {})[id_] = amount
    log = Log(
        *(arm, as_array(reward), np.array(probability), X, ids, times, None, None),
        *read_offered([row.offered for row in rows], bandit.codec),
        {name: np.array([own.get(id_, 0.0) for id_ in ids]) for name, own in amounts.items()},
        np.array([row.stratum or 0 for row in rows], np.int64),
    )
    if top_k == 1:
        return log
    column = np.array(at, np.intp).view(LoggedSlots)
    column.seen = np.array([row.seen is not None for row in rows], bool)
    whole = slot is None or (slot and column.seen.any())
    return replace(log, slot=column if whole else slot, top_k=top_k)
