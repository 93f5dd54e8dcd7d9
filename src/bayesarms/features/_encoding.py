"""From a table to the features of a regression, in groups that each get a variance."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property
from itertools import product

import numpy as np
from scipy import sparse
from scipy.linalg import block_diag

from bayesarms.core.types import Bools, Floats, Ints, Matrix
from bayesarms.features._columns import ColumnEncoding, ColumnFeatures
from bayesarms.features._embeddings import column_of, directions
from bayesarms.features._growth import RANGE, Growth, Novelties, find_novelties
from bayesarms.inputs.cells import Cells

LANDMARKS, COMPONENTS = 256, 128
"""The kernel is measured against this many points, and kept to this many principal components."""

AT_ONCE = 128
"""How many rows the kernel takes at a time, so that their distances stay in the cache."""

NEIGHBOURS = 4
"""A landmark is the average of this many rows that are alike, so that it is nobody's own."""

MOST_PRODUCTS, MOST_ADDED_PRODUCTS = 400, 256
"""How many products of a context's feature and an item's there may be, at first and later."""


class Family(IntEnum):
    """Kinds of feature. The groups of a family have variances that are alike."""

    CONSTANT = 0
    CONTEXT = 1
    CONTEXT_CURVES = 2
    ITEM = 3
    ITEM_CURVES = 4
    KERNEL = 5
    PRODUCTS = 6
    SIMILARITY = 7
    ADDED = 8


@dataclass(frozen=True, eq=False)
class Encoding:
    """Features: 1, each column's own, a Matérn-3/2 kernel of whole rows, and products.

    A row is a context's columns and then, in a model that all arms share, an item's. The
    features that were fitted to the first rows are centred, but for the 1, and each family of them
    has a mean square of 1 in all. Those of `growth` come after them.
    """

    columns: ColumnEncoding
    is_item: Floats
    """1 for each column that describes the item."""
    in_kernel: Floats
    """1 for each coordinate of `place` that the kernel reads."""
    landmarks: Floats
    length: Floats
    components: Floats
    context_axes: Floats
    item_axes: Floats
    """The linear features are projected on these two sets of axes before they are multiplied."""
    linear_mean: Floats
    mean: Floats
    scale: Floats
    growth: Growth = field(default_factory=Growth)

    @classmethod
    def fit(cls, table: Cells, weight: Floats, items: int, interactions: bool) -> "Encoding":
        """Fit to distinct rows, of which the last `items` columns describe an item."""
        is_item = np.arange(table.width)[::-1] < items
        columns = ColumnEncoding.fit(table, weight, is_item)
        parts = columns(table)
        of_item = is_item[columns.linear_columns]
        in_kernel = np.ones_like(of_item) if interactions else ~of_item
        landmarks = _landmarks(parts.place * in_kernel)
        distances = _distances(landmarks, landmarks)
        apart = distances[distances > 1e-5]
        length = np.array(np.median(apart) if len(apart) else 1.0)
        linear_mean = parts.linear.mean(axis=0)
        raw = cls(
            columns,
            is_item.astype(float),
            in_kernel.astype(float),
            landmarks,
            length,
            _components(_matern(distances, length)),
            *_product_axes(parts.linear - linear_mean, of_item & interactions),
            linear_mean,
            mean=np.zeros(1),
            scale=np.ones(1),
        )
        features, family = np.hstack(raw._blocks(parts)), raw.families[raw.groups]
        mean = features.mean(axis=0) * (family != Family.CONSTANT)
        features -= mean
        squares = np.bincount(family, np.einsum("ij,ij->j", features, features)) / len(features)
        return replace(raw, mean=mean, scale=np.where(squares > 1e-9, squares, 1)[family] ** -0.5)

    @property
    def constant(self) -> bool:
        """Whether it has seen one row only, as with no context. Its one feature is then 1."""
        return len(self.landmarks) == 1

    @cached_property
    def families(self) -> Ints:
        """The family of each group: a column's linear features, a column's curves, or others."""
        shift = (Family.ITEM - Family.CONTEXT) * self.is_item.astype(int)
        first = [Family.CONSTANT, Family.CONTEXT, Family.KERNEL, Family.PRODUCTS]
        last = [Family.SIMILARITY] * len(self._alike) + [Family.ADDED] * 3 * len(self.growth.names)
        groups = [first, Family.CONTEXT + shift, Family.CONTEXT_CURVES + shift, last]
        return np.concatenate(groups).astype(np.intp)

    @cached_property
    def group_names(self) -> list[Hashable]:
        """They stay the same as the encoding changes. An addition has three groups: its linear
        features, its curves, and its products."""
        added = [(*name, part) for name in self.growth.names for part in range(3)]
        return [*range(4 + 2 * len(self.is_item)), *self._alike, *added]

    @cached_property
    def groups(self) -> Ints:
        """The group of each feature."""
        if self.constant:
            return np.zeros(1, dtype=np.intp)
        products = self.context_axes.shape[1] * self.item_axes.shape[1]
        others = np.repeat(range(4), [1, self.columns.buckets, self.components.shape[1], products])
        curves = len(self.is_item) + self.columns.curve_columns
        alike = 4 + 2 * len(self.is_item) + np.arange(len(self._alike))
        added = 4 + 2 * len(self.is_item) + len(alike) + self._added[2]
        return np.concatenate([others, 4 + self.columns.linear_columns, 4 + curves, alike, added])

    @cached_property
    def columns_of_groups(self) -> Ints:
        """The column that each group comes from, or -1 if it mixes several."""
        own = np.tile(np.arange(len(self.is_item)), 2)
        added = [[column_of(int(column))] * 2 + [-1] for column, _ in self.growth.names]
        return np.concatenate([[-1] * 4, own, [-1] * len(self._alike), *added]).astype(np.intp)

    @cached_property
    def roles(self) -> Ints:
        """`families`, with each later group in the family that it would have had from the start."""
        columns, roles = self.columns_of_groups, self.families.copy()
        added = roles == Family.ADDED
        linear = np.where(self.is_item[columns[added]], Family.ITEM, Family.CONTEXT)
        roles[added] = linear + np.arange(added.sum()) % 3
        roles[(columns < 0) & (self.families > Family.PRODUCTS)] = Family.PRODUCTS
        return roles

    @property
    def flags(self) -> Ints:
        """For each addition, the feature that is 1 wherever it applies."""
        return len(self.scale) + self.growth.starts[:-1]

    def __call__(self, table: Cells) -> tuple[Floats, Novelties]:
        """The features of these rows, and what they have that the first rows lacked."""
        usual = self.columns.are_usual(table) and not self._labels_numbers
        parts = self.columns(table, usual)
        if usual:
            novel = Novelties(parts.rare, np.ones(len(parts.rare.rows)), {})
        else:
            novel = find_novelties(self.columns, table, parts.rare, self.growth)
        features = np.empty((len(table), len(self.groups)))
        fitted, features[:, len(self.scale) :] = features[:, : len(self.scale)], 0
        np.concatenate(self._blocks(parts), axis=1, out=fitted)
        fitted -= self.mean
        fitted *= self.scale
        if not self.growth.numbers.keys().isdisjoint(novel.found.keys.tolist()):
            axes = (parts.linear - self.linear_mean) @ self._scaled_axes
            factors = np.concatenate([features[:, :1], axes, self.growth(table, novel)], axis=1)
            first, second = (factors.take(self._added[i], axis=1) for i in (0, 1))
            features[:, len(self.scale) :] = first * second
        return features, novel

    def in_terms_of(self, old: "Encoding") -> Matrix:
        """The sparse matrix that turns features into these, from the same with another growth."""
        blocks = np.eye(1 + self._scaled_axes.shape[1]), self.growth.in_terms_of(old.growth)
        factors = block_diag(*blocks)
        first, second = (factors[np.ix_(old._added[i], self._added[i])] for i in (0, 1))
        return sparse.block_diag([sparse.eye_array(len(self.scale)), first * second], "csr")

    def _blocks(self, parts: ColumnFeatures) -> list[Floats]:
        """The features that were fitted to the first rows, before they are centred and scaled."""
        ones = np.ones((len(parts.linear), 1))
        if self.constant:
            return [ones]
        blocks = [ones, parts.hashed, self._kernel(parts.place * self.in_kernel)]
        if self.item_axes.size:
            centred = parts.linear - self.linear_mean
            context, item = centred @ self.context_axes, centred @ self.item_axes
            blocks.append(np.einsum("ri,rj->rij", context, item).reshape(len(ones), -1))
        pairs = ([directions(parts.embeddings[key]) for key in pair] for pair in self._alike)
        cosines = [np.vecdot(*pair)[:, None] for pair in pairs]
        return [*blocks, parts.linear, parts.curves, *cosines]

    def _kernel(self, place: Floats) -> Floats:
        result = np.empty((len(place), self.components.shape[1]))
        for at in (slice(start, start + AT_ONCE) for start in range(0, len(place), AT_ONCE)):
            distances = _distances(place[at], self.landmarks, self._squares)
            np.matmul(_matern(distances, self.length), self.components, out=result[at])
        return result

    @cached_property
    def _labels_numbers(self) -> bool:
        """Whether a column of numbers has gained categories, which its numbers may then spell."""
        return not self.columns.categorical[self.growth.labelled.astype(np.intp)].all()

    @cached_property
    def _squares(self) -> Floats:
        return np.asarray(np.vecdot(self.landmarks, self.landmarks))

    @cached_property
    def _alike(self) -> list[tuple[int, int]]:
        """A context's embedding and an item's of one length may share a space: use their cosine."""
        lengths = {key: len(each) for key, each in self.columns.reductions.items()}
        sides = ([k for k in lengths if self.is_item[column_of(k)] == side] for side in (0, 1))
        pairs = product(*sides) if self.item_axes.size else ()
        return [(context, item) for context, item in pairs if lengths[context] == lengths[item]]

    @cached_property
    def _scaled_axes(self) -> Floats:
        """The context's axes and then the item's, leading ones first, in the features' scale."""
        linear = len(self.scale) - len(self._alike) - len(self.columns.curve_columns)
        scale = self.scale[linear - len(self.linear_mean) : linear, None]
        return np.hstack([self.context_axes[:, ::-1], self.item_axes[:, ::-1]]) * scale

    @cached_property
    def _added(self) -> tuple[Ints, Ints, Ints]:
        """Each added feature is a product of two of [1, axes, `growth`]. Returns those two, and
        its group among the additions'. If products are too many, the plainest are kept."""
        counts, growth = (self.context_axes.shape[1], self.item_axes.shape[1]), self.growth
        owner = np.repeat(np.arange(len(growth.names)), np.diff(growth.starts))
        place, first = np.arange(len(owner)) - growth.starts[owner], 1 + sum(counts)
        curved = (growth.additions[owner, 1] == RANGE) & (place > 1)
        columns = [column_of(int(column)) for column in growth.additions[owner, 0]]
        side = np.concatenate([[-1], np.repeat([0, 1], counts), self.is_item[columns]])
        rank = np.concatenate([[0], *map(np.arange, counts), 2 + place * (1 + curved) // 2])
        left, right = np.nonzero(np.outer(side == 0, side == 1) & bool(self.item_axes.size))
        order = np.argsort(rank[left] + rank[right], kind="stable")
        kept = order[np.maximum(left, right)[order] >= first][:MOST_ADDED_PRODUCTS]
        crossed = owner[np.maximum(left, right)[kept] - first]
        return (
            np.append(first + np.arange(len(owner)), left[kept]),
            np.append(0 * owner, right[kept]),
            np.append(3 * owner + curved, 3 * crossed + 2),
        )


def _landmarks(place: Floats) -> Floats:
    chosen = place[np.random.default_rng(0).permutation(len(place))[:LANDMARKS]]
    if len(place) <= 2 * NEIGHBOURS:
        return chosen
    # Rounding breaks ties alike in any unit.
    ranks = (1e5 * _distances(chosen, place)).round() * len(place) + np.arange(len(place))
    nearest = np.sort(ranks.argpartition(NEIGHBOURS, axis=1)[:, :NEIGHBOURS])
    return np.asarray(place[nearest].mean(axis=1))


def _distances(a: Floats, b: Floats, squares_of_b: Floats | None = None) -> Floats:
    squares = (-2 * a) @ b.T
    squares += np.vecdot(b, b) if squares_of_b is None else squares_of_b
    squares += np.vecdot(a, a)[:, None]
    return np.asarray(np.sqrt(np.maximum(squares, 0, out=squares), out=squares))


def _matern(distances: Floats, length: Floats) -> Floats:
    """The distances are overwritten."""
    distances *= -(3**0.5) / length.item()
    kernel = np.exp(distances)
    kernel *= np.subtract(1, distances, out=distances)
    return kernel


def _components(kernel: Floats) -> Floats:
    """Nyström's map from a row's kernel with each landmark to the leading components."""
    centred = kernel - kernel.mean(axis=0) - kernel.mean(axis=1)[:, None] + kernel.mean()
    values, vectors = np.linalg.eigh(centred)
    kept = np.flatnonzero(values > 1e-6)[-COMPONENTS:]
    return np.asarray(vectors[:, kept] / np.sqrt(values[kept]))


def _product_axes(linear: Floats, of_item: Bools) -> tuple[Floats, Floats]:
    """The principal axes of the contexts and of the items, as many as can be multiplied."""
    contexts, items = int((~of_item).sum()), int(of_item.sum())
    if not contexts or not items:
        return np.zeros((len(of_item), 0)), np.zeros((len(of_item), 0))
    items = min(items, max(int(MOST_PRODUCTS**0.5), MOST_PRODUCTS // contexts))

    def axes(side: Bools, count: int) -> Floats:
        vectors = np.linalg.eigh(linear[:, side].T @ linear[:, side])[1]
        return np.asarray(np.eye(len(side))[:, side] @ vectors[:, -count:])

    return axes(~of_item, MOST_PRODUCTS // items), axes(of_item, items)
