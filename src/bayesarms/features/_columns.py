"""Features of one column at a time: numbers, curves, calendar cycles, categories and embeddings."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesarms.core.types import LARGEST, Bools, Floats, Ints
from bayesarms.features._embeddings import MOST_KEPT, fill_gaps, find_blocks, fit_reduction
from bayesarms.inputs import cells
from bayesarms.inputs.cells import (
    DATE,
    EMBEDDING,
    FIRST_LABEL,
    GAP,
    LABEL,
    MISSING,
    NUMBER,
    TAGS,
    Cells,
)

KNOTS = 65
"""How many quantiles describe a column of numbers."""

FARTHEST = 5.0
"""A standardised number is clipped to this size, so that an outlier cannot dominate a fit."""

MOST_CURVES, CURVES_IN_ALL = 5, 64
"""How many cosines bend the effect of one column of numbers, and of all of them."""

MOST_LEVELS, RAREST_LEVEL = 128, 1 / 400
"""How many categories get a feature of their own, and how frequent each must be."""

MOST_AXES, AXES_IN_ALL = 48, 192
"""How many principal components are kept of one embedding, and of all of them."""

DAY = 86_400
_PERIODS = np.array([1, 1 / 2, 1 / 3, 7, 7 / 2, 7 / 3, 365.2425]) * DAY
_STEPS = np.array([1, 1, 1, DAY, DAY, DAY, DAY])
"""The cycles of a date. Those of a week move a day at a time, so they span the seven weekdays."""


class Categories(NamedTuple):
    """The categories, tags and gaps of a table, with an entry for each."""

    rows: Ints
    columns: Ints
    labels: Floats
    keys: NDArray[np.uint64]

    @classmethod
    def of(cls, rows: Ints, columns: Ints, labels: Floats) -> "Categories":
        return cls(rows, columns, labels, keys_of(columns, labels))

    def where(self, kept: Bools) -> "Categories":
        return Categories(self.rows[kept], self.columns[kept], self.labels[kept], self.keys[kept])


class ColumnFeatures(NamedTuple):
    """Arrays with a row for each row of cells."""

    linear: Floats
    curves: Floats
    hashed: Floats
    """Buckets for the categories that have no feature of their own, rare gaps among them."""
    place: Floats
    """Coordinates in which the distance between two rows is meaningful."""
    embeddings: dict[int, Floats]
    """Each embedding in full, less its mean."""
    rare: Categories
    """The categories that have no feature of their own."""


@dataclass(frozen=True, eq=False)
class ColumnEncoding:
    """What the first rows showed of each column. Features do not depend on a column's unit."""

    kinds: Floats
    knots: Floats
    """For each column of numbers or dates: its quantiles, of shape (such columns, KNOTS)."""
    level_columns: Floats
    level_cells: Floats
    numerals: Floats = field(default_factory=lambda: np.empty(0))
    """The columns of whole numbers that came as text, which are categories as well."""
    blocks: dict[int, Floats] = field(default_factory=dict)
    """The numeric columns that together are one embedding, under the bitwise NOT of the first."""
    reductions: dict[int, Floats] = field(default_factory=dict)
    """The mean and the principal axes of each block, and of each column of embeddings."""

    @classmethod
    def fit(cls, table: Cells, weight: Floats, is_item: Bools) -> "ColumnEncoding":
        values, kinds = table.values, _column_kinds(table)
        sides = (np.flatnonzero((kinds == NUMBER) & (is_item == side)) for side in (False, True))
        blocks = {~int(b[0]): b for columns in sides for b in find_blocks(values, columns)}
        listed, reductions = np.flatnonzero(kinds == EMBEDDING).tolist(), {}
        axes = min(MOST_AXES, 1 + AXES_IN_ALL // max(len(listed) + len(blocks), 1))
        for column in listed:
            lengths = embedding_lengths(table, column)
            length = np.bincount(lengths[lengths > 0]).argmax()
            rows = table.details[column][lengths == length, :length]
            reductions[column] = fit_reduction(rows, axes, standardise=False)[0]
        for key, block in blocks.items():
            reductions[key], alone = fit_reduction(fill_gaps(values[:, block]), axes, True)
            kinds[np.setdiff1d(block, block[alone][:MOST_KEPT])] = EMBEDDING
        knots = [_quantiles(values[:, i], kinds[i]) for i in np.flatnonzero(kinds <= DATE)]
        numerals = [i for i in sorted(table.details) if kinds[i] == NUMBER and _are_codes(table, i)]
        draft = cls(
            kinds.astype(float),
            np.reshape(knots, (-1, KNOTS)),
            np.empty(0),
            np.empty(0),
            np.array(numerals, float),
            {key: block.astype(float) for key, block in blocks.items()},
            reductions,
        )
        found = draft._categories(table)
        _, first, index = np.unique(found.keys, return_index=True, return_inverse=True)
        frequency = np.bincount(index, weight[found.rows]) / weight.sum()
        order = np.lexsort([found.labels[first], found.columns[first], -frequency])[:MOST_LEVELS]
        kept = first[order[frequency[order] >= RAREST_LEVEL]]
        return replace(
            draft, level_columns=1.0 * found.columns[kept], level_cells=found.labels[kept]
        )

    @cached_property
    def linear_columns(self) -> Ints:
        """The column that each linear feature comes from. For a block, that is its first."""
        cycles = np.repeat(self._dates, 2 * len(_PERIODS))
        axes = [np.full(r.shape[1] - 1, column_of(key)) for key, r in self.reductions.items()]
        return np.concatenate([self.ordered, cycles, self.level_columns.astype(np.intp), *axes])

    @cached_property
    def curve_columns(self) -> Ints:
        return self.ordered[self._waves[0]]

    @cached_property
    def buckets(self) -> int:
        return 32 if self.categorical.any() or (self.kinds == GAP).any() else 8

    @cached_property
    def categorical(self) -> Bools:
        return np.asarray((self.kinds == LABEL) | np.isin(range(len(self.kinds)), self.numerals))

    @cached_property
    def ordered(self) -> Ints:
        """The columns of numbers or dates that have features of their own."""
        return np.flatnonzero(self.kinds <= DATE)

    @cached_property
    def blank(self) -> Bools:
        """Which columns were empty, or held one number."""
        blank = np.zeros(len(self.kinds), dtype=bool)
        blank[self.ordered] = self.knots[:, 0] == self.knots[:, -1]
        return np.asarray(blank | (self.kinds == GAP))

    @cached_property
    def limits(self) -> tuple[Ints, Floats, Floats]:
        """The columns outside blocks, and the least and greatest numbers that their knots suit."""
        low, high = np.full((2, len(self.kinds)), np.inf)
        margin = (self.knots[:, -1] - self.knots[:, 0]) / 4
        low[self.ordered], high[self.ordered] = (
            self.knots[:, 0] - margin,
            self.knots[:, -1] + margin,
        )
        read = self.kinds != EMBEDDING
        read[[key for key in self.reductions if key >= 0]] = True
        return np.flatnonzero(read), low[read], high[read]

    def are_usual(self, table: Cells) -> bool:
        """Whether every cell is a category, or a number within `limits`, as its column expects."""
        (low, high), codes = self._usual, table.codes
        return not (table.details or np.count_nonzero((codes < low) | (codes > high)))

    def __call__(self, table: Cells, usual: bool = False) -> ColumnFeatures:
        """If the cells are known to be `usual`, it need not look for the other kinds."""
        rows, (mean, deviation) = len(table), self._moments
        values = table.values.take(self.ordered, axis=1)
        if usual:
            row, at = np.divmod(np.arange(rows * len(self._labelled)), len(self._labelled))
            found = Categories.of(row, columns := self._labelled[at], table.codes[row, columns])
        else:
            values = np.where(cells.kinds_of(values) == self.kinds[self.ordered], values, mean)
            found = self._categories(table)
        # A column that was constant has no scale. It still shows which way it has moved.
        scaled = np.sign(offsets := values - mean)
        np.divide(offsets, deviation, out=scaled, where=deviation > 0)
        position = self._interpolate(values)
        curved, angles, heights = self._waves
        curves = np.cos(position.take(curved, 1) * angles) * heights
        levels, rare = indicators(found, self._levels, rows)
        embeddings = {key: self._centred(table, key) for key in self.reductions}
        components = [each @ self.reductions[key][:, 1:] for key, each in embeddings.items()]
        linear = np.concatenate([scaled, self._cycles(table), levels, *components], axis=1)
        place = np.minimum(np.maximum(linear, -FARTHEST, out=linear), FARTHEST, out=linear).copy()
        place[:, : len(mean)] = position * self._stretch
        return ColumnFeatures(linear, curves, self._hash(rare, rows), place, embeddings, rare)

    @cached_property
    def _usual(self) -> tuple[Floats, Floats]:
        """The least and the greatest usual code of each column. Some tables have none."""
        _, low, high = self.limits
        if self.reductions or len(self.numerals) or (self.kinds == GAP).any():
            return np.array(np.inf), np.array(np.inf)
        labelled = self.categorical
        return np.where(labelled, FIRST_LABEL, low), np.where(labelled, MISSING, high)

    @cached_property
    def _labelled(self) -> Ints:
        return np.flatnonzero(self.categorical)

    def _interpolate(self, values: Floats) -> Floats:
        """Where each number lies among its column's knots, from 0 to 1."""
        if len(values) > 4:
            found = [
                np.interp(x, *table) for x, table in zip(values.T, self._positions, strict=True)
            ]
            return np.reshape(found, values.T.shape).T
        # For a few rows, a call for each column would take longer than trying every knot.
        starts, widths, slopes = self._segments
        return np.asarray(
            np.vecdot(np.minimum(np.maximum(values[:, :, None] - starts, 0), widths), slopes)
        )

    @cached_property
    def _segments(self) -> tuple[Floats, Floats, Floats]:
        widths, rises = np.diff(self.knots), np.diff(self._knot_positions)
        return self.knots[:, :-1], widths, rises / np.where(widths > 0, widths, np.inf)

    @cached_property
    def _knot_positions(self) -> Floats:
        return self._interpolate(self.knots.T).T

    def unknown_embeddings(self, table: Cells) -> Iterator[tuple[int, Ints, Floats]]:
        """Those that have no axes here. Each gives its key, its rows and its numbers."""
        for key, reduction in self.reductions.items():
            if reduction.shape[1] == 1:  # it was constant or empty
                centred = self._centred(table, key)
                yield key, (rows := np.flatnonzero(centred.any(axis=1))), centred[rows]
        for column, details in table.details.items():
            lengths = embedding_lengths(table, column)
            for length in {*lengths.tolist()} - {0, len(self.reductions.get(column, ()))}:
                yield column, (rows := np.flatnonzero(lengths == length)), details[rows, :length]

    def _centred(self, table: Cells, key: int) -> Floats:
        """An embedding less its mean, or 0 where it is missing or has another length."""
        mean = self.reductions[key][:, 0]
        if key in self.blocks:
            values = table.values[:, self.blocks[key].astype(np.intp)]
            return np.where(values <= LARGEST, values - mean, 0)
        centred = np.zeros((len(table), len(mean)))
        if (rows := embedding_lengths(table, key) == len(mean)).any():
            centred[rows] = table.details[key][rows, : len(mean)] - mean
        return centred

    def _categories(self, table: Cells) -> Categories:
        """In a column that is not categorical, any value of another kind is a gap."""
        read, kinds, categorical = self._read
        found, codes = (
            cells.kinds_of(table.values.take(read, axis=1)),
            table.codes.take(read, axis=1),
        )
        odd = (found != kinds) & ((found != NUMBER) | (kinds != EMBEDDING))  # a block holds numbers
        rows, at = np.nonzero(np.where(categorical, found <= GAP, odd | (kinds == GAP)))
        labels = np.where(categorical[at], codes[rows, at], MISSING)
        # Only release 1.1 gave a column the kind GAP. It read any value there as a category.
        labels = np.where(kinds[at] == GAP, codes[rows, at], cells.as_labels(labels))
        parts = [tags_of(table, column) for column in table.details if self.categorical[column]]
        return join_categories([Categories.of(rows, read[at], labels), *parts])

    def _cycles(self, table: Cells) -> Floats:
        if not len(self._dates):
            return table.codes[:, :0]
        dates = table.values[:, self._dates, None]
        angles = (cells.seconds_of(dates) // _STEPS * _STEPS) % _PERIODS * (2 * np.pi / _PERIODS)
        waves = np.concatenate([np.cos(angles), np.sin(angles)], axis=2)
        return np.asarray(waves * (cells.kinds_of(dates) == DATE) / 2).reshape(len(table), -1)

    def _hash(self, rare: Categories, rows: int) -> Floats:
        """Two buckets for each category, so that few collide in both."""
        if not len(rare.rows):
            return np.zeros((rows, self.buckets))
        size = 2 * self.buckets  # with a sign
        bits = np.array([first := cells.scramble(rare.keys), cells.scramble(first)])
        signed = (bits >> 48).view(np.int64) % size + size * rare.rows
        counts = np.bincount(signed.ravel(), minlength=size * rows)
        return np.asarray((counts[1::2] - counts[::2]) * 0.5**0.5).reshape(rows, -1)

    @cached_property
    def _read(self) -> tuple[Ints, Floats, Bools]:
        """The columns that may hold a category or a gap; their kinds; and which are categorical.

        A block's first column stands for it.
        """
        read = self.kinds != EMBEDDING
        read[[column_of(key) for key in self.reductions]] = True
        return np.flatnonzero(read), self.kinds[read], self.categorical[read]

    @cached_property
    def _levels(self) -> dict[int, int]:
        return numbered(self.level_columns, self.level_cells)

    @cached_property
    def _dates(self) -> Ints:
        return np.flatnonzero(self.kinds == DATE)

    @cached_property
    def _moments(self) -> tuple[Floats, Floats]:
        """From the knots, which leave out the most extreme values. A constant's are exact."""
        offsets = self.knots - self.knots[:, :1]
        return self.knots[:, 0] + offsets.mean(axis=1), offsets.std(axis=1)

    @cached_property
    def _positions(self) -> list[tuple[Floats, Floats]]:
        """Each column's distinct knots, and where they lie."""
        tables = (np.unique(quantiles, return_counts=True) for quantiles in self.knots)
        return [(knots, positions_of(knots, counts)) for knots, counts in tables]

    @cached_property
    def _stretch(self) -> Floats:
        """What gives each column's positions a deviation of 1."""
        return np.array([1 / (positions.std() or 1) for positions in self._knot_positions])

    @cached_property
    def _waves(self) -> tuple[Ints, Floats, Floats]:
        """For each curve: its column among the ordered ones, its frequency and its height."""
        curved = np.flatnonzero([len(knots) > 2 for knots, _ in self._positions])
        count = min(MOST_CURVES, CURVES_IN_ALL // max(len(curved), 1))
        halves = np.tile(np.arange(1.0, 1 + count), len(curved))
        return curved.repeat(count), np.pi * halves, 1 / halves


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


def column_of(key: int) -> int:
    """The column of an embedding's key. A block's is its first."""
    return max(key, ~key)


def keys_of(columns: NDArray[Any], labels: Floats) -> NDArray[np.uint64]:
    """One integer for each pair of a column and a label."""
    return labels.view(np.uint64) + columns.astype(np.int64).view(np.uint64) * cells.MIX


def numbered(columns: Floats, labels: Floats) -> dict[int, int]:
    """From the key of each pair to its position, counting from 1."""
    return {key: i for i, key in enumerate(keys_of(columns, labels).tolist(), 1)}


def indicators(found: Categories, numbers: dict[int, int], rows: int) -> tuple[Floats, Categories]:
    """For each row, 1 for each `numbered` key that it has; and the categories that have none."""
    result = np.zeros((rows, 1 + len(numbers)))
    index = np.fromiter(map(numbers.get, found.keys.tolist(), repeat(0)), np.intp)
    result[found.rows, index] = 1
    return result[:, 1:], found.where(index == 0)


def join_categories(parts: list[Categories]) -> Categories:
    return Categories(*map(np.concatenate, zip(*parts, strict=True))) if parts[1:] else parts[0]


def tags_of(table: Cells, column: int) -> Categories:
    listed = cells.kinds_of(table.codes[:, column, None]) == TAGS
    rows, places = np.nonzero(listed & (table.details[column] != MISSING))
    return Categories.of(rows, np.full(len(rows), column), table.details[column][rows, places])


def embedding_lengths(table: Cells, column: int) -> Ints:
    """For each row; 0 where the cell is no embedding."""
    listed = cells.kinds_of(table.codes[:, column]) == EMBEDDING
    details = table.details.get(column, table.codes[:, :0])
    return np.asarray(listed * np.count_nonzero(details != MISSING, axis=1))


def _column_kinds(table: Cells) -> Ints:
    """The kind of most of each column's distinct values. An empty column counts as numbers."""
    ordered = np.sort(table.values, axis=0)
    kinds = cells.kinds_of(ordered)
    kinds[1:][ordered[1:] == ordered[:-1]] = GAP
    kinds[kinds == TAGS] = LABEL
    choices = np.array([NUMBER, DATE, EMBEDDING, LABEL])
    return np.asarray(choices[np.argmax([(kinds == k).sum(axis=0) for k in choices], axis=0)])


def _are_codes(table: Cells, column: int) -> bool:
    """Whether a column's numbers are whole, and mostly came as text."""
    numeric = cells.kinds_of(table.values[:, column]) == NUMBER
    values, codes = table.values[numeric, column], table.codes[numeric, column]
    return bool(2 * (values != codes).sum() > len(values) and (values % 1 == 0).all())


def _quantiles(column: Floats, kind: int) -> Floats:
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
