"""Divide a log into strata: groups of rows within which the split of the traffic held still."""

import re
from typing import Any

import numpy as np
from scipy.special import chdtrc

from bayesarms.core.types import Floats, Ints
from bayesarms.experiments._visitors import Visitors
from bayesarms.inputs import periods

MOST_CELLS = 5_000_000
"""The most arms times strata. Each takes about 300 bytes while it is compared."""

MOST_LOOKS = 120
"""The most points in time that the history has."""

BLOCK = 200
"""Even a bandit's split hardly moves within so many consecutive visitors."""


def stratify(
    visitors: Visitors, arms: int, labels: Any, times: Ints, groups: Ints
) -> tuple[Ints, Ints, Any]:
    """Numbers the strata in time order, and groups them into looks: the points of the history.

    `labels` are the periods, `times` each row's index in them, and `groups` its `stratum`. Returns
    each row's stratum, each look's first stratum, and each look's last period if there are periods.
    """
    block = max(min(BLOCK, int(visitors.trials.sum() ** 0.5)), 10 * arms)
    sizes = np.bincount(times, visitors.trials)
    if labels is None and visitors.reward.squares is not None:
        # Rows of sums that list the arms in turn are a table with a line for each period.
        rounds = np.cumsum(visitors.arms == visitors.arms[0])
        if rounds[-1] > 2 and _hold_every_arm(rounds - 1, visitors.arms, arms, once=True):
            times = rounds - 1
    short = labels is not None and sizes.mean() < 5 * arms
    if short and not _hold_every_arm(times, visitors.arms, arms):  # timestamps: pool into blocks
        _check_time_order(labels)
        blocks = _renumber((sizes.cumsum() - sizes).astype(np.intp) // block)
        times, labels = blocks[times], labels[np.flatnonzero(np.diff(blocks, append=-1))]
    strata = _renumber(times * (groups.max() + 1) + groups)
    strata = _split_where_moving(strata, visitors, arms, block)
    if arms * (count := int(strata.max()) + 1) > MOST_CELLS:
        raise ValueError(
            f"{arms:,} arms times {count:,} periods and strata is over the limit of "
            f"{MOST_CELLS:,}. Use longer periods, or fewer strata"
        )
    time_of = np.empty(count, np.intp)
    time_of[strata] = times
    held = np.unique(time_of)
    ends = held[np.unique(np.linspace(len(held) - 1, 0, MOST_LOOKS).round().astype(int))]
    starts = np.append(0, time_of.searchsorted(ends[:-1], side="right"))
    return strata, starts, None if labels is None else labels[ends]


def _check_time_order(labels: Any) -> None:
    """Refuses text such as "1/30/2026 8:05 PM", which is left in the order of its rows."""
    first = labels[0]
    unread = ":" in str(first) and periods.is_hashed(np.array(periods.number(first)))
    if unread and len({re.sub(r"\d+", "", str(label)) for label in labels}) > 1:
        raise ValueError(
            f"period has few rows a label, so they must be put in time order, but {first!r} "
            "is not read as a time. Pass timestamps, or text such as '2026-01-30 20:05:00'"
        )


def _renumber(keys: Ints) -> Ints:
    """Each key's rank among the distinct keys."""
    if keys.max() > 2 * len(keys):
        return np.unique(keys, return_inverse=True)[1]
    return (np.cumsum(np.bincount(keys) > 0) - 1)[keys]


def _hold_every_arm(times: Ints, arm: Ints, arms: int, once: bool = False) -> bool:
    """Whether nine in ten pairs of period and arm have a row, or with `once` exactly one."""
    if (needed := 0.9 * arms * (times.max() + 1)) > len(arm):
        return False
    rows = np.bincount(times * arms + arm)
    return bool(np.count_nonzero(rows == 1 if once else rows) >= needed)


def _split_where_moving(strata: Ints, visitors: Visitors, arms: int, block: int) -> Ints:
    """Cuts strata, in place, into blocks of consecutive rows if the split moves along the rows."""
    sizes = np.bincount(strata)
    if sizes.max() < 2 * block:
        return strata
    order = np.argsort(strata.astype(np.min_scalar_type(len(sizes))), kind="stable")
    arm, parent = visitors.arms[order], strata[order]
    if not _may_be_time_order(arm, visitors.reward.values[0][order]):
        return strata
    position = np.arange(len(arm)) - (sizes.cumsum() - sizes)[parent]
    blocks = np.cumsum(position % block == 0) - 1
    counts = np.bincount(blocks * arms + arm, minlength=arms * (blocks[-1] + 1)).reshape(-1, arms)
    position, parent = position[starts := position % block == 0] // block, parent[starts]
    totals = np.add.reduceat(counts, np.flatnonzero(position == 0))
    shares = totals / sizes[:, None]
    # Pearson's test on ever longer runs of blocks, since a slow movement shows only in long ones.
    for length in 2 ** np.arange(int(position.max()).bit_length()):
        cuts = np.flatnonzero(position % length == 0)
        seen, share = np.add.reduceat(counts, cuts), shares[parent[cuts]]
        expected = share * seen.sum(axis=1, keepdims=True)
        statistic = ((seen - expected) ** 2 / np.maximum(expected, 1)).sum()
        freedom = (np.count_nonzero(share, axis=1) - 1) @ (position[cuts] > 0)
        if freedom and chdtrc(freedom, statistic) < 1e-4:
            strata[order] = blocks
            break
    return strata


def _may_be_time_order(arm: Ints, y: Floats) -> bool:
    """False if the rows are grouped by arm or sorted by outcome, even within parts of the log."""
    runs = np.diff(np.flatnonzero(np.diff(arm)))
    steps, high = np.diff(y), np.mean(y > y.mean())
    # Random assignment leaves half or more of the runs with one row, whatever the split.
    interleaved = len(runs) >= 10 and np.mean(runs == 1) > 0.25
    # In a random order, outcomes step up, and down, at least len(y) * high * (1 - high) times.
    turns = min(np.count_nonzero(steps > 0), np.count_nonzero(steps < 0))
    return bool(interleaved and turns >= 0.25 * len(y) * high * (1 - high))
