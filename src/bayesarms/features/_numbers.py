"""Features of numbers and dates that depend on no unit: a line, curves and calendar cycles."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesarms.core.types import LARGEST, Floats
from bayesarms.inputs import cells

KNOTS = 65
"""How many quantiles describe a column of numbers."""

MOST_CURVES, CURVES_IN_ALL = 5, 64
"""How many cosines bend the effect of one column of numbers, and of all of them."""

DAY = 86_400
_PERIODS = np.array([1, 1 / 2, 1 / 3, 7, 7 / 2, 7 / 3, 365.2425]) * DAY
_STEPS = np.array([1, 1, 1, DAY, DAY, DAY, DAY])
"""The cycles of a date. Those of a week move a day at a time, so they span the seven weekdays."""

CYCLES = 2 * len(_PERIODS)
"""How many features the cycles of one date have."""


class Scales:
    """Measures some columns of numbers against their knots, which leave out the most extreme.

    Attributes:
        mean: Of each column. A constant's is exact.
        curved: The column of each curve.
    """

    def __init__(self, knots: Floats) -> None:
        offsets = knots - knots[:, :1]
        self.mean, self._deviation = knots[:, 0] + offsets.mean(axis=1), offsets.std(axis=1)
        distinct = (np.unique(each, return_counts=True) for each in knots)
        self._tables = [(values, positions_of(values, counts)) for values, counts in distinct]
        positions = self._positions(knots.T).T
        self._stretch = np.array([1 / (each.std() or 1) for each in positions])
        self._starts, self._widths = knots[:, :-1], np.diff(knots)
        self._slopes = np.diff(positions) / np.where(self._widths > 0, self._widths, np.inf)
        curved = np.flatnonzero([len(values) > 2 for values, _ in self._tables])
        count = min(MOST_CURVES, CURVES_IN_ALL // max(len(curved), 1))
        self.curved = curved.repeat(count)
        self._half_waves = np.tile(np.arange(1.0, 1 + count), len(curved))

    def __call__(self, values: Floats) -> tuple[Floats, Floats, Floats]:
        """The numbers standardised; their positions, with a deviation of 1; and their curves."""
        # A column that was constant has no scale. It still shows which way it has moved.
        scaled = np.sign(offsets := values - self.mean)
        np.divide(offsets, self._deviation, out=scaled, where=self._deviation > 0)
        positions = self._positions(values)
        angles = positions.take(self.curved, 1) * (np.pi * self._half_waves)
        return scaled, positions * self._stretch, np.cos(angles) / self._half_waves

    def _positions(self, values: Floats) -> Floats:
        """Where each number lies among its column's knots, from 0 to 1."""
        if len(values) > 4:
            found = [np.interp(x, *table) for x, table in zip(values.T, self._tables, strict=True)]
            return np.reshape(found, values.T.shape).T
        # For a few rows, a call for each column would take longer than trying every knot.
        covered = np.minimum(np.maximum(values[:, :, None] - self._starts, 0), self._widths)
        return np.asarray(np.vecdot(covered, self._slopes))


def cycles_of(dates: Floats) -> Floats:
    """For each row, the `CYCLES` of each of its cells. They are 0 for a cell that is no date."""
    if not dates.size:
        return dates
    dates = dates[:, :, None]
    angles = (cells.seconds_of(dates) // _STEPS * _STEPS) % _PERIODS * (2 * np.pi / _PERIODS)
    waves = np.concatenate([np.cos(angles), np.sin(angles)], axis=2)
    return np.asarray(waves * (cells.kinds_of(dates) == cells.DATE) / 2).reshape(len(dates), -1)


def knots_of(column: Floats, kind: int) -> Floats:
    """A value that only one row has is averaged with its neighbours, so that it is not kept."""
    values = np.sort(column[cells.kinds_of(column) == kind])
    if not len(values):
        return np.full(KNOTS, -LARGEST)  # so that every number is new
    at = ((np.arange(KNOTS) + 0.5) / KNOTS * len(values)).astype(int)
    below, knots, above = (values.take(at + step, mode="clip") for step in (-1, 0, 1))
    knots = np.where((below < knots) & (knots < above), (below + knots + above) / 3, knots)
    if knots[0] == knots[-1]:  # a rare flag is not a constant
        for end, rare in ((0, values[values < knots[1]]), (-1, values[values > knots[1]])):
            knots[end] = rare.mean() if len(rare) else knots[end]
    return np.sort(without_tiny(knots))


def positions_of(knots: Floats, counts: NDArray[Any]) -> Floats:
    """Where sorted numbers lie in [0, 1]: halfway between their ranks and their values.

    Ranks spread out a skewed column, and values keep its tail apart.
    """
    both = np.array([counts.cumsum() - counts / 2, knots])
    both -= both[:, :1]
    return np.asarray((both / both[:, -1:]).mean(axis=0) if both.any() else both[0])


def without_tiny(numbers: Floats) -> Floats:
    """With 0 for those so small that dividing by their differences could overflow."""
    return np.where(np.abs(numbers) > LARGEST**-2, numbers, 0)
