"""Decide what kind each column of a table is, and give it the features of that kind."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesarms.core.types import LARGEST, Bools, Floats, Ints
from bayesarms.features._categories import (
    Categories,
    hash_into,
    indicators,
    join_categories,
    numbered,
    tags_of,
)
from bayesarms.features._embeddings import (
    MOST_KEPT,
    column_of,
    embedding_lengths,
    fill_gaps,
    find_blocks,
    fit_reduction,
)
from bayesarms.features._numbers import CYCLES, KNOTS, Scales, cycles_of, knots_of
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

FARTHEST = 5.0
"""A standardised number is clipped to this size, so that an outlier cannot dominate a fit."""

MOST_LEVELS, RAREST_LEVEL = 128, 1 / 400
"""How many categories get a feature of their own, and how frequent each must be."""

MOST_AXES, AXES_IN_ALL = 48, 192
"""How many principal components are kept of one embedding, and of all of them."""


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
        knots = [knots_of(values[:, i], kinds[i]) for i in np.flatnonzero(kinds <= DATE)]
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
        cycles = np.repeat(self._dates, CYCLES)
        axes = [np.full(r.shape[1] - 1, column_of(key)) for key, r in self.reductions.items()]
        return np.concatenate([self.ordered, cycles, self.level_columns.astype(np.intp), *axes])

    @cached_property
    def curve_columns(self) -> Ints:
        return self.ordered[self._scales.curved]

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
        rows, mean = len(table), self._scales.mean
        values = table.values.take(self.ordered, axis=1)
        if usual:
            row, at = np.divmod(np.arange(rows * len(self._labelled)), len(self._labelled))
            found = Categories.of(row, columns := self._labelled[at], table.codes[row, columns])
        else:
            values = np.where(cells.kinds_of(values) == self.kinds[self.ordered], values, mean)
            found = self._categories(table)
        scaled, positions, curves = self._scales(values)
        cycles = cycles_of(table.values.take(self._dates, axis=1))
        levels, rare = indicators(found, self._levels, rows)
        embeddings = {key: self._centred(table, key) for key in self.reductions}
        components = [each @ self.reductions[key][:, 1:] for key, each in embeddings.items()]
        linear = np.concatenate([scaled, cycles, levels, *components], axis=1)
        place = np.minimum(np.maximum(linear, -FARTHEST, out=linear), FARTHEST, out=linear).copy()
        place[:, : len(mean)] = positions
        hashed = hash_into(rare, self.buckets, rows)
        return ColumnFeatures(linear, curves, hashed, place, embeddings, rare)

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
    def _scales(self) -> Scales:
        return Scales(self.knots)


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
