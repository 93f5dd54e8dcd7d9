"""Features that are added after the first rows, for values that those rows did not show.

An addition is a pair of a column and a code. The code is the label of a new category, tag or gap;
the length of a new embedding; or `RANGE`, for the numbers beyond the column's first range. Earlier
rows had few such values or none, so they count as 0, and their sums stay valid.
"""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesarms.core.types import Floats, Ints
from bayesarms.features._categories import (
    Categories,
    indicators,
    join_categories,
    keys_of,
    numbered,
    tags_of,
)
from bayesarms.features._columns import ColumnEncoding
from bayesarms.features._embeddings import project
from bayesarms.features._numbers import positions_of, without_tiny
from bayesarms.inputs import cells
from bayesarms.inputs.cells import DATE, FIRST_LABEL, LABEL, Cells

RANGE = 0.0

WINDOW, OFTEN = 2_000, 5
"""A value is added once it has come `OFTEN` times in about the last `WINDOW` rows."""

MOST_ADDED, CURVES, AXES = 256, 6, 64
"""The budget of added features, in which a category counts as 4; and a range's and embedding's."""

COUNTERS, BINS = 8_192, 64

Addition = tuple[float, float]


class Novelties(NamedTuple):
    """What some rows have that the first rows lacked."""

    found: Categories
    weight: Floats
    """How much each entry counts toward being added."""
    embeddings: dict[Addition, tuple[Ints, Floats]]


def find_novelties(
    columns: ColumnEncoding, table: Cells, rare: Categories, growth: "Growth"
) -> Novelties:
    """In a column that varied at first, an odd value is more often a stray, so it counts less."""
    read, low, high = columns.limits
    values, codes, blank = table.values.take(read, 1), table.codes.take(read, 1), columns.blank
    rare = rare.where(rare.labels >= FIRST_LABEL)
    parts, weights = [rare], [np.ones(len(rare.rows))]

    def add(rows: Ints, where: Ints, code: Floats | float, stray: float) -> None:
        parts.append(Categories.of(rows, where, code + np.zeros(len(rows))))
        weights.append(np.where(blank[where], 1, stray))

    if (beyond := (values < FIRST_LABEL) & ((values < low) | (values > high))).any():
        rows, at = np.nonzero(beyond)
        add(rows, read[at], RANGE, 1 / 4)
        dates = (cells.kinds_of(values[rows, at]) == DATE) & (columns.kinds[read[at]] != DATE)
        hours = cells.seconds_of(values[rows, at][dates]) // 3600
        for cycle in (hours % 24 // 3 + 0.5, hours // 24 % 7 + 10.5):
            add(rows[dates], read[at][dates], cells.as_labels(cycle), 1 / 20)
    if len(growth.labelled):
        labelled = np.isin(read, growth.labelled)
        codes[:, labelled] = cells.as_labels(codes[:, labelled])
    if (text := (cells.kinds_of(codes) == LABEL) > columns.categorical[read]).any():
        rows, at = np.nonzero(text)
        add(rows, read[at], codes[rows, at], 1 / 20)
    for column in table.details:
        if not columns.categorical[column]:
            add(*tags_of(table, column)[:3], 1 / 20)
    embeddings = {}
    for key, rows, numbers in columns.unknown_embeddings(table):
        embeddings[float(key), float(numbers.shape[1])] = rows, numbers
        add(rows, np.full(len(rows), key), numbers.shape[1], 1)
    return Novelties(join_categories(parts), np.concatenate(weights), embeddings)


@dataclass(frozen=True, eq=False)
class Growth:
    """The additions. Each has a flag, and then any features of its numbers."""

    additions: Floats = field(default_factory=lambda: np.empty((0, 2)))
    ranges: dict[int, Floats] = field(default_factory=dict)
    """For each column with a `RANGE`, the histogram that its features were fitted to."""

    @cached_property
    def names(self) -> list[Addition]:
        return [(column, code) for column, code in self.additions.tolist()]

    @cached_property
    def labelled(self) -> Floats:
        """The columns that have added categories."""
        return np.unique(self.additions[cells.kinds_of(self.additions[:, 1]) == LABEL, 0])

    @cached_property
    def starts(self) -> Ints:
        """Where each addition's features start, and where the last ones end."""
        return np.append(0, _widths(self.additions[:, 1]).cumsum())

    @cached_property
    def numbers(self) -> dict[int, int]:
        return numbered(*self.additions.T)

    def __call__(self, table: Cells, novel: Novelties) -> Floats:
        features = np.zeros((len(table), self.starts[-1]))
        flags = indicators(novel.found, self.numbers, len(table))[0]
        features[:, self.starts[:-1]] = flags
        for i in np.flatnonzero((self.additions[:, 1] < FIRST_LABEL) & flags.any(axis=0)):
            (column, code), own = self.names[i], slice(self.starts[i], self.starts[i + 1])
            if code == RANGE:
                rows = np.flatnonzero(flags[:, i])
                features[rows, own] = self._curves(int(column), table.values[rows, int(column)])
            else:
                rows, numbers = novel.embeddings[column, code]
                features[rows, own.start + 1 : own.stop] = 2 * project(numbers, AXES)
        return features

    def in_terms_of(self, old: "Growth") -> Floats:
        """The matrix that turns the old features of the rows seen so far into these."""
        matrix = np.zeros((old.starts[-1], self.starts[-1]))
        for j, name in enumerate(self.names):
            if name in old.names:
                i, column = old.names.index(name), int(name[0])
                block = matrix[
                    old.starts[i] : old.starts[i + 1], self.starts[j] : self.starts[j + 1]
                ]
                block[:] = np.eye(len(block))
                if name[1] == RANGE and not np.array_equal(old.ranges[column], self.ranges[column]):
                    knots, counts = old.ranges[column]
                    pair = (g._curves(column, knots) * counts[:, None] ** 0.5 for g in (old, self))
                    block[:] = np.linalg.lstsq(next(pair), next(pair), rcond=1e-6)[0]
        return matrix

    def _curves(self, column: int, values: Floats) -> Floats:
        knots = self.ranges[column][0]
        return np.transpose([np.interp(values, knots, curve) for curve in self._tables[column]])

    @cached_property
    def _tables(self) -> dict[int, Floats]:
        """Each range's features at its knots: the flag, a straight line and cosines."""
        tables, frequencies = {}, np.arange(1, 1 + CURVES)[:, None]
        for column, (knots, counts) in self.ranges.items():
            waves = np.cos(np.pi * frequencies * positions_of(knots, counts)) / frequencies
            table = np.vstack([knots - knots[0], waves])
            table -= np.average(table, axis=1, weights=counts)[:, None]
            table[0] /= np.average(table[0] ** 2, weights=counts) ** 0.5 or 1
            tables[column] = np.vstack([np.ones(len(knots)), table.clip(-5, 5)])
        return tables


@dataclass(frozen=True, eq=False)
class Sightings:
    """Counts of novel values, from which the additions follow. They hold no value itself."""

    recent: Floats = field(default_factory=lambda: np.zeros(1))
    """Fading counts. A column and a code hash to two, and the lesser is their count."""
    histograms: dict[int, Floats] = field(default_factory=dict)
    """For each column with a `RANGE`: the middles of some bins, and their counts."""

    def see(
        self, table: Cells, novel: Novelties, weight: Floats, growth: Growth
    ) -> tuple["Sightings", Growth]:
        """Count these rows. It returns `growth` itself, unless that must change."""
        found, total = novel.found, float(np.add.reduce(weight)) / WINDOW
        counters, amounts = _counters(found.keys), weight[found.rows] * novel.weight / max(total, 1)
        recent = self.recent * math.exp(-total) if len(self.recent) > 1 else np.zeros(COUNTERS)
        for each in counters:
            np.add.at(recent, each, amounts)
        counts = np.minimum(recent[counters[0]], recent[counters[1]]) + 0.5
        if not (growth.ranges or np.count_nonzero(counts >= OFTEN)):
            return Sightings(recent), growth
        often = counts >= OFTEN + 4 * recent.mean()  # some of a count comes from other values
        additions = _most_frequent(growth, np.column_stack(found.where(often)[1:3]), recent)
        histograms = {}
        for column in additions[additions[:, 1] == RANGE, 0].astype(int).tolist():
            rows = found.rows[(found.columns == column) & (found.labels == RANGE)]
            old = self.histograms.get(column, np.empty((2, 0)))
            histograms[column] = _count(old, table.values[rows, column], weight[rows])
        return _settle(Sightings(recent, histograms), additions, growth)

    def merge(self, other: "Sightings", mine: Growth, theirs: Growth) -> tuple["Sightings", Growth]:
        """The counts of two learners together, and the additions that serve both."""
        recent = np.maximum(self.recent, other.recent) + np.zeros(COUNTERS)
        additions, histograms = _most_frequent(mine, theirs.additions, recent), {}
        for column in additions[additions[:, 1] == RANGE, 0].astype(int).tolist():
            first, second = (
                each.histograms.get(column, np.empty((2, 0))) for each in (self, other)
            )
            histograms[column] = first if np.array_equal(first, second) else _count(first, *second)
        return _settle(Sightings(recent, histograms), additions, mine)


def _settle(sightings: Sightings, additions: Floats, growth: Growth) -> tuple[Sightings, Growth]:
    """Fit a range anew once its count has doubled, or enough numbers have come beyond it."""
    ranges = {}
    for column, (middles, counts) in sightings.histograms.items():
        ranges[column] = sightings.histograms[column]
        if (old := growth.ranges.get(column)) is not None:
            (low, high), seen = old[0, [0, -1]], old[1].sum()
            beyond = counts[np.abs(middles - (low + high) / 2) > 0.65 * (high - low)].sum()
            if counts.sum() < 2 * seen and beyond <= min(seen / 50, 16):
                ranges[column] = old
    same = additions is growth.additions and all(ranges[c] is growth.ranges[c] for c in ranges)
    return sightings, growth if same else Growth(additions, ranges)


def _most_frequent(growth: Growth, candidates: Floats, recent: Floats) -> Floats:
    """The additions that fit the budget. To displace one, a value must be twice as frequent."""
    if not (new := sorted({*map(tuple, candidates.tolist())} - {*growth.names})):
        return growth.additions
    every, old = np.vstack([growth.additions, new]), len(growth.additions)
    scores = recent.take(_counters(keys_of(*every.T))).min(axis=0)
    scores[:old] = 2 * scores[:old] + OFTEN
    order = np.argsort(-scores, kind="stable")
    kept = np.sort(order[_widths(every[order, 1]).clip(4).cumsum() <= MOST_ADDED])
    return every[kept] if kept[-1] >= old else growth.additions


def _counters(keys: NDArray[np.uint64]) -> tuple[Ints, Ints]:
    return np.divmod(cells.buckets_of(keys, COUNTERS**2), COUNTERS)


def _widths(codes: Floats) -> Ints:
    return np.select([codes == RANGE, codes < FIRST_LABEL], [2 + CURVES, 1 + AXES], 1)


def _count(histogram: Floats, values: Floats, weight: Floats) -> Floats:
    """Add to a histogram whose bins are the floats with the same leading bits.

    They suit any unit and any skew. Bins are joined in pairs until there are few enough, and a
    bin's middle ends in a 1 and then zeros, which tells how wide the bins are.
    """
    if not len(values):
        return histogram
    bits = (np.append(histogram[0], without_tiny(values)) + 0.0).view(np.int64)
    weight, first = np.append(histogram[1], weight), int(bits[0])
    shift = (first & -first).bit_length() if histogram.size else 24
    while len(np.unique(bits >> shift)) > BINS:
        shift += 1
    middles, index = np.unique((bits >> shift << shift | 1 << shift - 1).view(float), False, True)
    return np.array([middles, np.bincount(index, weight)])
