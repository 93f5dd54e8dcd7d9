"""From a matrix of cells to the features of a regression, in groups that each get a variance."""

from dataclasses import dataclass, fields, replace
from enum import IntEnum
from functools import cached_property
from hashlib import blake2b

import numpy as np

from bayesarms.core.types import Bools, Floats, Ints
from bayesarms.features._columns import ColumnEncoding, ColumnFeatures

LANDMARKS, COMPONENTS = 256, 128
"""The kernel is measured against this many rows, and kept to this many principal components."""

MOST_PRODUCTS = 400
"""How many products of a context's feature and an item's there may be."""


class Family(IntEnum):
    """Kinds of feature. The groups of a family have variances that are alike."""

    CONSTANT = 0
    CONTEXT = 1
    CONTEXT_CURVES = 2
    ITEM = 3
    ITEM_CURVES = 4
    KERNEL = 5
    PRODUCTS = 6


@dataclass(frozen=True, eq=False)
class Encoding:
    """Features: 1, each column's own, a Matérn-3/2 kernel of whole rows, and products.

    A row is a context's columns and then, in a model that all arms share, an item's. Every
    feature but the first is centred, and each family has a mean square of 1 in all.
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

    @classmethod
    def fit(cls, cells: Floats, weight: Floats, items: int, interactions: bool) -> "Encoding":
        """Fit to distinct rows, of which the last `items` columns describe an item."""
        columns = ColumnEncoding.fit(cells, weight)
        parts, is_item = columns(cells), np.arange(cells.shape[1])[::-1] < items
        of_item = is_item[columns.linear_columns]
        in_kernel = np.ones_like(of_item) if interactions else ~of_item
        rows = np.random.default_rng(0).permutation(len(cells))[:LANDMARKS]
        landmarks = parts.place[rows] * in_kernel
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
            _components(_matern(distances / length)),
            *_product_axes(parts.linear - linear_mean, of_item & interactions),
            linear_mean,
            mean=np.zeros(1),
            scale=np.ones(1),
        )
        features, family = raw._assemble(parts), raw.families[raw.groups]
        mean = features.mean(axis=0) * (family != Family.CONSTANT)
        squares = np.bincount(family, ((features - mean) ** 2).mean(axis=0))
        return replace(raw, mean=mean, scale=np.where(squares > 1e-9, squares, 1)[family] ** -0.5)

    @classmethod
    def from_arrays(cls, arrays: dict[str, Floats]) -> "Encoding":
        columns = ColumnEncoding(*(arrays[field.name] for field in fields(ColumnEncoding)))
        return cls(columns, *(arrays[field.name] for field in fields(cls)[1:]))

    def to_arrays(self) -> dict[str, Floats]:
        own = {field.name: getattr(self, field.name) for field in fields(self)[1:]}
        return own | {f.name: getattr(self.columns, f.name) for f in fields(self.columns)}

    @cached_property
    def fingerprint(self) -> Floats:
        content = b"".join(array.tobytes() for array in self.to_arrays().values())
        return np.array(float(int.from_bytes(blake2b(content, digest_size=6).digest())))

    @property
    def constant(self) -> bool:
        """Whether it has seen one row only, as with no context. Its one feature is then 1."""
        return len(self.landmarks) == 1

    @cached_property
    def families(self) -> Ints:
        """The family of each group: a column's linear features, a column's curves, or others."""
        shift = (Family.ITEM - Family.CONTEXT) * self.is_item.astype(int)
        others = [Family.CONSTANT, Family.CONTEXT, Family.KERNEL, Family.PRODUCTS]
        return np.concatenate([others, Family.CONTEXT + shift, Family.CONTEXT_CURVES + shift])

    @cached_property
    def groups(self) -> Ints:
        """The group of each feature."""
        if self.constant:
            return np.zeros(1, dtype=np.intp)
        products = self.context_axes.shape[1] * self.item_axes.shape[1]
        others = np.repeat(range(4), [1, self.columns.buckets, self.components.shape[1], products])
        curves = len(self.is_item) + self.columns.curve_columns
        return np.concatenate([others, 4 + self.columns.linear_columns, 4 + curves])

    def features_of(self, column: int) -> Bools:
        """Which features come from this column alone."""
        return np.isin(self.groups, [4 + column, 4 + len(self.is_item) + column])

    def __call__(self, cells: Floats) -> Floats:
        if self.constant:
            return np.ones((len(cells), 1))
        return (self._assemble(self.columns(cells)) - self.mean) * self.scale

    def _assemble(self, parts: ColumnFeatures) -> Floats:
        ones = np.ones((len(parts.linear), 1))
        if self.constant:
            return ones
        kernel = _matern(_distances(parts.place * self.in_kernel, self.landmarks) / self.length)
        centred = parts.linear - self.linear_mean
        products = (centred @ self.context_axes)[:, :, None] * (centred @ self.item_axes)[:, None]
        nonlinear = [kernel @ self.components, products.reshape(len(ones), -1)]
        return np.hstack([ones, parts.hashed, *nonlinear, parts.linear, parts.curves])


def _distances(a: Floats, b: Floats) -> Floats:
    squares = np.vecdot(a, a)[:, None] + np.vecdot(b, b) - 2 * a @ b.T
    return np.asarray(np.sqrt(np.maximum(squares, 0)))


def _matern(distances: Floats) -> Floats:
    scaled = 3**0.5 * distances
    return np.asarray((1 + scaled) * np.exp(-scaled))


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
