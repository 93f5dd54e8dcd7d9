"""Estimate each slot's chance of being seen, from similar items shown in different slots.

A stratum is a set of views that have the same mean outcome when they are seen, such as all the
views of one arm. Slots are compared only within a stratum, so it does not matter that the best
items are shown first. docs/maths.md has the method.
"""

from typing import NamedTuple

import numpy as np

from bayesarms.core.types import ALL, Bools, Floats, Ints
from bayesarms.posteriors._base import Marginals

MOST_CELLS = 50_000
"""Past this many strata times slots, the smaller strata are folded into `closed`."""

PRIOR = 0.25
"""The weight, in typical outcomes, of the prior that neighbouring slots have equal chances."""


class SlotCounts(NamedTuple):
    """Evidence about the slots. Its arrays are replaced, never changed."""

    strata: Floats = np.zeros(0)
    """The sorted ids of the strata that have a row in `table`."""
    table: Floats = np.zeros((0, 1, 2))
    """Each stratum's sum of outcomes and number of views, of shape (strata, slots, 2)."""
    closed: Floats = np.zeros((1, 1))
    """The summed `_comparisons` of the strata that were dropped from `table` to save memory."""
    sizes: Floats = np.zeros(2)
    """The sum of all the outcomes, and of their squares."""

    def chances(self) -> Floats:
        """Each slot's chance of being seen, relative to the first slot's.

        This is the Mantel-Haenszel rate ratio, extended from two groups to many.
        """
        pairs = self._pairs()
        # On average pairs[s, t] * chances[t] equals pairs[t, s] * chances[s]. Sum that over t.
        balance = np.diag(pairs.sum(axis=0)) - pairs
        return np.append(1.0, np.linalg.solve(balance[1:, 1:], pairs[1:, 0]))

    def variances(self) -> Floats:
        """The approximate variance of the logarithm of each slot's chance.

        The comparisons link the slots in a graph, and the variances are the diagonal of the inverse
        of its Laplacian, with the first slot held fixed.
        """
        pairs = self._pairs()
        links = np.sqrt(pairs * pairs.T)
        return np.append(0, np.linalg.inv((np.diag(links.sum(axis=0)) - links)[1:, 1:]).diagonal())

    def confounded(self) -> Ints:
        """The slots whose chances are far less certain than they would be with shuffled slates."""
        variances, outcomes = self.variances(), self.table[:, :, 0].sum(axis=0) * self._per_typical
        return np.flatnonzero((variances > 0.1**2) & (variances * outcomes > 10))

    def outcome_weights(self, strata: Floats, slots: Ints) -> Floats:
        """Weights that discount outcomes in slots whose chances are uncertain.

        If the log of a slot's chance has variance v, then n outcomes there give a log rate with
        variance 1 / n + v, so they are worth n / (1 + n v) outcomes. Here n is the expected number
        for the stratum's views, so that the weight hardly depends on the outcomes themselves.
        """
        outcomes, views = self.table.sum(axis=0).T
        per_view = self.variances() * outcomes * self._per_typical / np.maximum(views, 1e-300)
        rows, known = self._find(strata)
        own = np.where(known, self.table[rows, slots, 1], 0)
        return np.asarray(1 / (1 + own * per_view[slots]))

    def added_variances(self, strata: Floats) -> Floats:
        """The variance that the uncertain chances add to the log of each stratum's rate.

        It is an average over the slots in which the stratum was seen. An unknown stratum gets the
        average over all views.
        """
        seen = self.table[:, :, 1] * self.chances()
        own, known = self._find(strata)
        mix = np.where(known[:, None], seen[own], seen.sum(axis=0))
        return np.asarray(mix @ self.variances() / np.maximum(mix.sum(axis=1), 1e-300))

    def plus(self, other: "SlotCounts") -> "SlotCounts":
        strata, slots = np.union1d(self.strata, other.strata), max(self.slots, other.slots)
        table, closed = np.zeros((len(strata), slots, 2)), np.zeros((slots, slots))
        for part in (self, other):
            rows = ALL if len(part.strata) == len(strata) else strata.searchsorted(part.strata)
            table[rows, : part.slots] += part.table
            closed[: part.slots, : part.slots] += part.closed
        if len(strata) * slots > MOST_CELLS:
            largest = np.argsort(-table[:, :, 1].sum(axis=1), kind="stable")
            kept, rest = np.split(largest, [MOST_CELLS // (2 * slots)])
            closed += _comparisons(table[rest])
            strata, table = strata[np.sort(kept)], table[np.sort(kept)]
        return SlotCounts(strata, table, closed, self.sizes + other.sizes)

    def scaled(self, factor: float) -> "SlotCounts":
        return SlotCounts(self.strata, *(array * factor for array in self[1:]))

    @property
    def slots(self) -> int:
        return len(self.closed)

    @property
    def _per_typical(self) -> float:
        """One over the size of a typical outcome, which is 1 for clicks."""
        total, squares = self.sizes
        return float(total / squares) if squares > 1e-200 else 0.0

    def _find(self, strata: Floats) -> tuple[Ints, Bools]:
        rows = self.strata.searchsorted(strata).clip(max=len(self.strata) - 1)
        return rows, self.strata[rows] == strata

    def _pairs(self) -> Floats:
        """The `_comparisons` of different slots, counted in typical outcomes, plus the prior."""
        slots, pairs = self.slots, (self.closed + _comparisons(self.table)) * self._per_typical
        neighbours = np.eye(slots, k=1) + np.eye(slots, k=-1)
        return np.asarray(pairs * (1 - np.eye(slots)) + PRIOR * neighbours)


class WithUncertainChances(Marginals):
    """Marginals that are widened for the uncertainty of the slots' chances.

    Each arm's draws are multiplied by log-normal noise, and capped at `ceiling`.
    """

    exact_quantiles = False

    def __init__(self, marginals: Marginals, variances: Floats, ceiling: float) -> None:
        self.marginals, self.spread, self.ceiling = marginals, np.sqrt(variances), ceiling
        self.exact_moments, self.knows_unit = marginals.exact_moments, marginals.knows_unit

    def sample(self, rng: np.random.Generator, rows: int, size: int) -> Floats:
        draws = self.marginals.sample(rng, rows, size)
        factors = rng.lognormal(0, self.spread[:, None, None], draws.shape)
        return np.minimum(draws * factors, self.ceiling)

    def mean(self) -> Floats:
        """The mean before widening: the noise adds uncertainty, and must not move the estimate."""
        return self.marginals.mean()


def tabulate(strata: Floats, slots: Ints, y: Floats, weight: Floats) -> SlotCounts:
    """Sums these outcomes by stratum and slot.

    It takes their absolute values, since any outcome but 0 shows that the slot was seen.
    """
    names, rows = np.unique(strata, return_inverse=True)
    width, sizes = int(slots.max()) + 1, weight * np.abs(y)
    sums = [np.bincount(rows * width + slots, each, len(names) * width) for each in (sizes, weight)]
    table = np.stack(sums, axis=1, dtype=float).reshape(len(names), width, 2)
    totals = np.array([sizes.sum(), sizes @ np.abs(y)])
    return SlotCounts(names, table, np.zeros((width, width)), totals)


def _comparisons(table: Floats) -> Floats:
    """Entry [s, t] sums each stratum's outcomes in slot s times its share of views in slot t."""
    outcomes, views = table[:, :, 0], table[:, :, 1]
    return np.asarray(outcomes.T @ (views / np.maximum(views.sum(axis=1, keepdims=True), 1e-300)))
