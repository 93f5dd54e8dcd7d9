"""Read a log's columns, and work out how its rows make up slates."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from bayesarms.core import ChosenWithOffsets, checks, group_rows
from bayesarms.core.types import LARGEST, Floats, Ints
from bayesarms.inputs import (
    as_column,
    as_floats,
    count_rows,
    for_each_row,
    in_range,
    is_column,
    read_tokens,
)

ROUNDING = 1e-6
"""How far above 1 a probability may be, as after a sum in single precision."""


class Logged(NamedTuple):
    """A checked log. Without slates, every slot is 0 and `top_k` is None."""

    arms: list[Any]
    y: Floats
    propensity: Floats
    slots: Ints
    top_k: int | None
    X: Any
    needs_offset: bool  # whether it was served with offsets that it does not hold
    # What the target may choose from, which only it can read:
    available: Any
    candidates: Any
    offset: Any


def read_log(
    arm: Any, reward: Any, probability: Any, slot: Any, top_k: Any, X: Any, *choices: Any
) -> Logged:
    y = in_range("reward", as_column("reward", reward))
    if not len(y):
        raise ValueError("The log is empty: reward has no rows")
    arms = read_tokens("arm", arm) if is_column(arm) else [arm] * len(y)
    checks.same_length(len(y), "reward", arm=len(arms))
    propensity = as_floats(given := for_each_row("probability", probability, len(y), "reward"))
    if not (valid := (propensity >= 1 / LARGEST) & (propensity <= 1 + ROUNDING)).all():
        row = int(valid.argmin())
        raise ValueError(f"probability must be in (0, 1], but row {row} is {given.item(row)!r}")
    if X is not None:
        checks.same_length(len(y), "reward", X=count_rows(X))
    X = sparse.csr_array(X) if sparse.issparse(X) else X
    slots, top_k = _read_slots(slot, top_k, len(y))
    needs_offset = isinstance(arm, ChosenWithOffsets)
    return Logged(arms, y, np.minimum(propensity, 1), slots, top_k, X, needs_offset, *choices)


class Slates:
    """How to add up the slots of a log. `rows` has the rows of each slot, by its number.

    If slots run 0, 1, 2, 0, 1, ..., each run is a slate, and a slot that it lacks earned nothing.
    In any other order it is not known which rows go together, and every slate has every slot.
    `shares` has the share of the slates that have each slot, and `length` their mean length.
    """

    def __init__(self, slots: Ints) -> None:
        self.rows = dict(group_rows(slots))
        self.counts = counts = np.array([len(rows) for rows in self.rows.values()])
        self.ids, self.shares = None, np.ones(len(counts))
        if len(counts) > 1 and ((slots[1:] == 0) | (np.diff(slots) == 1)).all():
            self.ids = np.cumsum(slots == 0) - (slots[0] == 0)
            self.shares = counts / (self.ids[-1] + 1)
        self.length = float(self.shares.sum())

    def total(self, terms: list[Floats]) -> tuple[float, float]:
        """From each slot's terms, the mean of a slate's sum and the variance of that mean."""
        if self.ids is None:  # standard errors add up if the slots move as one, and never to more
            error = sum(math.sqrt(own.var() / len(own)) for own in terms)
            return float(sum(own.mean() for own in terms)), error**2
        sums = np.zeros(self.ids[-1] + 1)
        for rows, own in zip(self.rows.values(), terms, strict=True):
            sums[self.ids[rows]] += own
        return float(sums.mean()), float(sums.var()) / len(sums)

    def product_above(self, factors: Floats) -> Floats:
        """For each row, the product of the factors of the rows above it in its slate."""
        result = np.ones(len(factors))
        for rows in list(self.rows.values())[1:]:
            result[rows] = result[rows - 1] * factors[rows - 1]
        return result

    def single_clicks(self, y: Floats) -> bool:
        """Whether no slate has two rewards, though slots that were independent would give many."""
        if self.ids is None or np.bincount(self.ids, y != 0).max() > 1:
            return False
        clicks = np.array([np.count_nonzero(y[rows]) for rows in self.rows.values()], float)
        pairs = (clicks.sum() ** 2 - clicks @ clicks) / 2 / (self.ids[-1] + 1)
        return bool(pairs >= 10)

    def doubts(self, top_k: int) -> list[str]:
        """Why the total of several slots may not be a slate's."""
        reasons, least, most = [], self.counts.min(), self.counts.max()
        if lacking := top_k - len(self.rows):
            reasons.append(f"The total leaves out {lacking} of {top_k} slots, which have no rows.")
        if self.ids is None and most - least > 4 * math.sqrt(most + least):
            reasons.append(
                f"Slots have from {least:,} to {most:,} rows, but the total counts each in every "
                "slate. Sort the log by request and then by slot."
            )
        return reasons


def _read_slots(slot: Any, top_k: Any, rows: int) -> tuple[Ints, int | None]:
    top_k = checks.optional(checks.integer)("top_k", top_k)
    if slot is None:
        if (top_k or 1) > 1:
            raise ValueError("top_k needs slot: where in its slate each row's arm stood, from 0")
        return np.broadcast_to(0, rows), None
    values = as_floats(given := for_each_row("slot", slot, rows, "reward"))
    valid = (values >= 0) & (values < (top_k or 2**31)) & (values.round() == values)
    if not valid.all():
        row, below = int(valid.argmin()), f", below top_k={top_k}" if top_k else ""
        raise ValueError(
            f"slot must be a whole number that counts from 0{below}, but row {row} is "
            f"{given.item(row)!r}"
        )
    if top_k is None and 0 < values.min() < values.max():
        raise ValueError(
            "No row has slot 0. If these slots count from 1, subtract 1; if not, pass top_k"
        )
    return values.astype(np.intp), top_k or int(values.max()) + 1
