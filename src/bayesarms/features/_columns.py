"""Features of one column at a time: scaled numbers, curves, calendar cycles and categories."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesarms.core.types import Bools, Floats, Ints
from bayesarms.inputs import DATE, GAP, LABEL, MIX, kinds_of, seconds_of

KNOTS = 65
"""How many quantiles describe a column of numbers."""

FARTHEST = 5.0
"""A standardised number is clipped to this size, so that an outlier cannot dominate a fit."""

MOST_CURVES, CURVES_IN_ALL = 5, 64
"""How many cosines bend the effect of one column of numbers, and of all of them."""

MOST_LEVELS, RAREST_LEVEL = 128, 1 / 400
"""How many categories get a feature of their own, and how frequent each must be."""

DAY = 86_400
_PERIODS = np.array([1, 1 / 2, 1 / 3, 7, 7 / 2, 7 / 3, 365.2425]) * DAY
_STEPS = np.array([1, 1, 1, DAY, DAY, DAY, DAY])
"""The cycles of a date. Those of a week move a day at a time, so they span the seven weekdays."""


class ColumnFeatures(NamedTuple):
    """Arrays with a row for each row of cells."""

    linear: Floats
    curves: Floats
    hashed: Floats
    """Buckets for the categories that have no feature of their own, rare gaps among them."""
    place: Floats
    """Coordinates in which the distance between two rows is meaningful."""


@dataclass(frozen=True, eq=False)
class ColumnEncoding:
    """The quantiles and frequent categories of each column. Features do not depend on its unit."""

    kinds: Floats
    knots: Floats
    """For each column of numbers or dates: its quantiles, of shape (such columns, KNOTS)."""
    level_columns: Floats
    level_cells: Floats

    @classmethod
    def fit(cls, cells: Floats, weight: Floats) -> "ColumnEncoding":
        cell_kinds = kinds_of(cells)
        kinds, levels = cell_kinds.min(axis=0), (np.arange(KNOTS) + 0.5) / KNOTS
        knots = []
        for column in np.flatnonzero(kinds <= DATE):
            values = np.sort(cells[cell_kinds[:, column] <= DATE, column])
            quantiles = values[(levels * len(values)).astype(int)]
            if quantiles[0] == quantiles[-1]:  # a rare flag is not a constant
                quantiles[[0, -1]] = values[[0, -1]]
            knots.append(quantiles)
        found = []
        for column in np.flatnonzero((cell_kinds >= LABEL).any(axis=0) & (kinds != GAP)):
            rows = cell_kinds[:, column] >= LABEL
            labels, index = np.unique(cells[rows, column], return_inverse=True)
            frequency = np.bincount(index, weight[rows]) / weight.sum()
            found += [(-f, column, label) for f, label in zip(frequency, labels, strict=True)]
        kept = np.reshape(sorted(found)[:MOST_LEVELS], (-1, 3))
        kept = kept[-kept[:, 0] >= RAREST_LEVEL]
        return cls(kinds.astype(float), np.reshape(knots, (-1, KNOTS)), kept[:, 1], kept[:, 2])

    @cached_property
    def linear_columns(self) -> Ints:
        """The column that each linear feature comes from."""
        cycles = np.repeat(self._dates, 2 * len(_PERIODS))
        return np.concatenate([self._ordered, cycles, self._levelled])

    @cached_property
    def curve_columns(self) -> Ints:
        return np.repeat(self._ordered[self._curved], len(self._frequencies))

    @cached_property
    def buckets(self) -> int:
        return 32 if (self.kinds >= LABEL).any() else 8

    def __call__(self, cells: Floats) -> ColumnFeatures:
        known = kinds_of(cells) <= DATE
        mean, deviation = self._moments
        values = np.where(known[:, self._ordered], cells[:, self._ordered], mean)
        # A column that was constant has no scale. It still shows which way it has moved.
        scaled = np.sign(values - mean)
        np.divide(values - mean, deviation, out=scaled, where=deviation > 0)
        position = np.empty_like(values)
        for i, (knots, positions) in enumerate(self._positions):
            position[:, i] = np.interp(values[:, i], knots, positions)
        waves = np.cos(np.pi * position[:, self._curved, None] * self._frequencies)
        levels = cells[:, self._levelled] == self.level_cells
        others = [self._cycles(cells, known), levels]
        return ColumnFeatures(
            linear=np.hstack([scaled.clip(-FARTHEST, FARTHEST), *others]),
            curves=(waves / self._frequencies).reshape(len(cells), -1),
            hashed=self._hash(cells, ~known | (self.kinds == GAP), levels),
            place=np.hstack([position * self._stretch, *others]),
        )

    def _cycles(self, cells: Floats, known: Bools) -> Floats:
        if not len(self._dates):
            return cells[:, :0]
        seconds = seconds_of(cells[:, self._dates, None])
        angles = (seconds // _STEPS * _STEPS) % _PERIODS * (2 * np.pi / _PERIODS)
        waves = np.concatenate([np.cos(angles), np.sin(angles)], axis=2)
        return np.asarray(waves * known[:, self._dates, None] / 2).reshape(len(cells), -1)

    def _hash(self, cells: Floats, categorical: Bools, levels: Bools) -> Floats:
        """Two buckets for each category that is no level, so that few collide in both."""
        hashed = np.zeros((len(cells), self.buckets))
        if categorical.any():
            rows, level = np.nonzero(levels)
            categorical[rows, self._levelled[level]] = False
            rows, columns = np.nonzero(categorical)
            bits = cells[rows, columns].view(np.uint64) + columns.astype(np.uint64) * MIX
            for _ in range(2):
                bits = (bits ^ bits >> np.uint64(32)) * MIX
                bucket, sign = divmod((bits >> np.uint64(48)).astype(int) % (2 * self.buckets), 2)
                np.add.at(hashed, (rows, bucket), (2 * sign - 1) * 0.5**0.5)
        return hashed

    @cached_property
    def _ordered(self) -> Ints:
        return np.flatnonzero(self.kinds <= DATE)

    @cached_property
    def _dates(self) -> Ints:
        return np.flatnonzero(self.kinds == DATE)

    @cached_property
    def _levelled(self) -> Ints:
        return self.level_columns.astype(np.intp)

    @cached_property
    def _moments(self) -> tuple[Floats, Floats]:
        """From the knots, which leave out the most extreme values. A constant's are exact."""
        offsets = self.knots - self.knots[:, :1]
        return self.knots[:, 0] + offsets.mean(axis=1), offsets.std(axis=1)

    @cached_property
    def _positions(self) -> list[tuple[Floats, Floats]]:
        """Each column's distinct knots, and where they lie in [0, 1].

        That is halfway between their ranks and their values. Ranks spread out a skewed column,
        and values keep its tail apart.
        """
        tables = []
        for quantiles in self.knots:
            knots, counts = np.unique(quantiles, return_counts=True)
            both = np.array([counts.cumsum() - counts / 2, knots])
            both -= both[:, :1]
            tables.append((knots, (both / both[:, -1:]).mean(axis=0) if both.any() else both[0]))
        return tables

    @cached_property
    def _stretch(self) -> Floats:
        """What gives each column's positions a deviation of 1."""
        pairs = zip(self.knots, self._positions, strict=True)
        return np.array([1 / (np.interp(knots, *table).std() or 1) for knots, table in pairs])

    @cached_property
    def _curved(self) -> Ints:
        return np.flatnonzero([len(knots) > 2 for knots, _ in self._positions])

    @cached_property
    def _frequencies(self) -> Floats:
        return np.arange(1.0, 1 + min(MOST_CURVES, CURVES_IN_ALL // max(len(self._curved), 1)))
