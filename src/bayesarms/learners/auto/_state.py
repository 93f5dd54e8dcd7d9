"""The state that the `AutoLearner`s of one agent share: encoding, prior and held rows."""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from bayesarms.core.types import Floats
from bayesarms.features import Design, Encoding
from bayesarms.inputs import cells

LEARNER, ARM, WEIGHT, MEAN, SQUARES, FIRST_CELL = range(6)
"""The columns of a matrix of rows. `SQUARES` is the outcomes' sum of squares about `MEAN`."""


@dataclass(frozen=True, eq=False)
class SharedState:
    """The encoding and the fitted prior. It is immutable, so copies and checkpoints share it."""

    encoding: Encoding
    design: Design
    kinds: Floats
    held: Floats
    """The rows so far, until the encoding is fixed."""
    variances: Floats
    origin: float
    """The evidence is about outcomes less this, so that a large offset loses no precision."""
    fixed: bool = False
    binary: bool = True
    """Whether every outcome has been 0 or 1."""
    encoded: int = 0
    """How many distinct contexts the encoding was fitted to."""
    next_review: int = 0
    """How many held rows make it time to combine the equal ones, and perhaps encode anew."""
    level: float = 0.0
    unit: float = 0.0
    """The variance of the outcomes, or 0 while they are all equal."""
    noise: float = 0.5
    spread: float = 0.0
    determined: float = 0.0

    @cached_property
    def arrays(self) -> dict[str, Floats]:
        arrays = {f.name: np.asarray(getattr(self, f.name), float) for f in fields(self)[1:]}
        arrays |= {f"encoding_{name}": a for name, a in self.encoding.to_arrays().items()}
        return arrays | ({"basis": self.encoding.fingerprint} if self.fixed else {})

    @classmethod
    def from_arrays(cls, arrays: dict[str, Floats]) -> "SharedState":
        own = {name[9:]: array for name, array in arrays.items() if name.startswith("encoding_")}
        shared, items, interactions, identity = arrays["design"].tolist()
        design = Design(bool(shared), int(items), bool(interactions), bool(identity))
        values: list[Any] = [
            f.type(arrays[f.name]) if isinstance(f.type, type) else arrays[f.name]
            for f in fields(cls)[2:]
        ]
        return cls(Encoding.from_arrays(own), design, *values)


def combine(rows: Floats) -> tuple[Floats, Floats, Floats]:
    """One row for each arm and context; then the distinct contexts, and the weight of each."""
    first, context = cells.distinct_rows(rows[:, FIRST_CELL:])
    keys = (rows[:, LEARNER] + rows[:, ARM]).astype(np.int64) * len(first) + context
    _, kept, group = np.unique(keys, return_index=True, return_inverse=True)
    combined, weight = rows[kept], rows[:, WEIGHT]
    combined[:, WEIGHT] = np.bincount(group, weight)
    offsets = rows[:, MEAN] - combined[group, MEAN]  # exactly 0 where outcomes are equal
    shift = np.bincount(group, weight * offsets) / combined[:, WEIGHT]
    combined[:, MEAN] += shift
    squares = rows[:, SQUARES] + weight * (offsets - shift[group]) ** 2
    combined[:, SQUARES] = np.bincount(group, squares)
    return combined, rows[first, FIRST_CELL:], np.bincount(context, weight).astype(float)


def sample_contexts(blocks: Iterable[Floats], most: int) -> tuple[Floats, bool]:
    """The combined rows of at most `most` contexts, and whether those are all the rows.

    The contexts with the lowest hashes are kept, so the order of the rows makes no difference.
    """
    kept: list[Floats] = []
    limit = np.inf
    for rows in blocks:
        below = rows[cells.row_hashes(rows[:, FIRST_CELL:]) < limit]
        rows, contexts, _ = combine(np.vstack([*kept, below]))
        if len(contexts) > most:
            limit = np.sort(cells.row_hashes(contexts))[most]
        kept = [rows[cells.row_hashes(rows[:, FIRST_CELL:]) < limit]]
    return kept[0], limit == np.inf
