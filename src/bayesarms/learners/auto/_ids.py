"""Effects of ids, and of other values that are too many to have a feature each, by hashing.

They are fitted to the residuals of the regression. A group is a column of the context crossed with
one of the item, where either may be the constant and the token counts as a column. Each value of
a group has a normal weight, for which a hash table keeps two sums. Each group is fitted to what
the others leave.

A group's variance is the one of `RATIOS` that would have predicted its rows best, each from the
rows before. Until that does better than chance the variance is 0, and the group has no effect.
"""

from functools import lru_cache
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from bayesarms.core.types import Bools, Floats, Ints
from bayesarms.features import CONSTANT, FIRST_AXIS, LABEL, ArmRows, find_terms
from bayesarms.inputs import cells
from bayesarms.inputs.cells import Cells

BUCKETS, GROUPS = 2**17, 2**10
"""There are this many weights for single values, as many for pairs, and this many variances."""

RATIOS = 2.0 ** np.arange(-10, 3, 1.5)
"""The variances that a group may have, as multiples of the noise."""

ID_SHAPES = {"id_sums": (2 * BUCKETS, 2), "id_gains": (GROUPS, len(RATIOS))}

LEAST_GAIN = 8.0
"""How much a group must add to the log likelihood."""

MOST_TERMS, BLOCK = 1_000, 200
"""How many terms a row has at most, and how many rows are judged by the same earlier sums."""


class IdEffects(NamedTuple):
    sums: Floats
    """For each bucket, the sums of a term's value squared, and of its value times the residual."""
    gains: Floats
    """For each group and ratio, by how much its predictions have lowered the squared error."""
    noise: float

    def predict(self, rows: ArmRows, every: bool) -> tuple[Any, Any]:
        """The mean and the variance of the effects on each row with its item, or `every` item."""
        if not (ratios := self._ratios(rows)).any():
            return 0.0, 0.0
        buckets, values, groups = _terms(rows, every, ratios > 0)
        sums = self.sums[buckets]
        shares = values / (1 / ratios[groups] + sums[..., 0])
        return np.vecdot(shares, sums[..., 1]), self.noise * np.vecdot(shares, values)

    def learn(self, rows: ArmRows, errors: Floats, weight: Floats, changed: list[Any]) -> None:
        """Add the regression's residuals. `changed` gets the buckets, with their old sums."""
        buckets, values, groups = _terms(rows, False, np.ones(GROUPS, dtype=bool))
        for at in (slice(start, start + BLOCK) for start in range(0, len(errors), BLOCK)):
            changed.append((buckets[at], old := self.sums[buckets[at]]))
            seen, totals, ratios = old[..., 0], values[at] * old[..., 1], self._ratios(rows)[groups]
            effects = totals * ratios / (1 + ratios * seen)
            left = errors[at, None] - effects.sum(axis=1, keepdims=True) + effects
            trials = totals / (1 / RATIOS[:, None, None] + seen)
            np.add.at(self.gains, groups, (weight[at] @ (trials * (2 * left - trials))).T)
            weighted, index = values[at] * weight[at, None], buckets[at].ravel()
            np.add.at(self.sums[:, 0], index, (weighted * values[at]).ravel())
            np.add.at(self.sums[:, 1], index, (weighted * left).ravel())

    def _ratios(self, rows: ArmRows) -> Floats:
        best = self.gains.max(axis=1)
        ratios = RATIOS[self.gains.argmax(axis=1)] * (best > 2 * LEAST_GAIN * self.noise)
        if not (rows.sharing.identity or rows.sharing.items):
            # Only tokens tell these items apart. Group 0 is theirs, and starts from a guess.
            ratios[0] = RATIOS[np.argmax(self.gains[0] / self.noise - np.log(RATIOS / 0.05) ** 2)]
        return np.asarray(ratios)


def rows_with_ids(rows: ArmRows) -> Ints:
    """The rows that may show an effect which the regression has no feature for.

    If items have both features and weights of their own, that takes a context with a label or a
    whole number. The codes of labels are whole numbers too.
    """
    whole = (rows.cells.codes == np.floor(rows.cells.codes)).any(axis=1)
    return np.flatnonzero(whole | (not (rows.sharing.identity and rows.sharing.items)))


def _terms(rows: ArmRows, every: bool, wanted: Bools) -> tuple[Ints, Floats, Ints]:
    """The buckets and values of each row's terms in the groups wanted, and each term's group."""
    items = rows.items
    if rows.sharing.identity:
        items = Cells(cells.FIRST_LABEL * (1.0 + rows.numbers[:, None])).beside(items.after(1))
    user, item = find_terms(rows.cells, tokens=False), find_terms(items, tokens=True)
    plan = _plan(user.slots, item.slots, rows.sharing.interactions, not rows.sharing.items)
    first, second, salts, groups, offsets = (each[wanted[plan[3]]] for each in plan)
    at = np.s_[:, None] if every else np.s_[:]
    keys = cells.scramble(user.labels.take(first, 1) + salts)[at] + item.labels.take(second, 1)
    buckets = cells.buckets_of(keys, BUCKETS) + offsets
    return buckets, user.values.take(first, 1)[at] * item.values.take(second, 1), groups


@lru_cache(64)
def _plan(users: Any, items: Any, interactions: bool, bare: bool) -> tuple[Any, ...]:
    """For each term: its slot on each side, its salt, its group, and where its buckets start.

    Labels are crossed with labels. If items are `bare` tokens, so are ranges and embeddings.
    The ends of lists of tags are cut first, since in most rows they are only padding.
    """
    (left, part), (right, item_part) = np.transpose(users), np.transpose(items)
    usable = np.outer(part == LABEL, item_part == LABEL)
    usable |= bare & (right == 0)
    pair = np.outer(left != CONSTANT, right != CONSTANT)
    usable[0, 0] = False  # the two constants
    first, second = np.nonzero(usable & (interactions | ~pair))
    depth = _places(users)[first] * _places(items)[second]
    order = np.lexsort([pair[first, second], depth])[:MOST_TERMS]
    first, second = first[order], second[order]
    names = (left[first] - CONSTANT) * 2**32 + right[second] * 2**16
    salts = cells.scramble((names + part[first]).view(np.uint64))
    groups = cells.buckets_of((names + part[first].clip(max=FIRST_AXIS)).view(np.uint64), GROUPS)
    return first, second, salts, groups, BUCKETS * pair[first, second]


def _places(slots: Any) -> Ints:
    """For each slot, its place in its cell's list of tags, from 1."""
    return np.array([place for _, run in groupby(slots) for place, _ in enumerate(run, 1)])
