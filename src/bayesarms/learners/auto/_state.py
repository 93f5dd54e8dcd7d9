"""The state that the `AutoLearner`s of one agent share: encoding, prior and held rows."""

from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from functools import cached_property
from hashlib import blake2b
from typing import Any

import numpy as np

from bayesarms.core.types import Floats, Ints
from bayesarms.features import Encoding, Sharing, Sightings, from_arrays, to_arrays
from bayesarms.inputs import cells
from bayesarms.inputs.cells import Cells

LEARNER, ARM, WEIGHT, MEAN, SQUARES, FIRST_CELL = range(6)
"""The columns of a table of rows. `SQUARES` is the outcomes' sum of squares about `MEAN`."""


FIRST_VARIANCE = 0.2
"""The prior variance of a new group of features, as a fraction of the outcomes' variance."""


@dataclass(frozen=True, eq=False)
class SharedState:
    """The encoding and the fitted prior. It is immutable, so copies and checkpoints share it."""

    encoding: Encoding
    sharing: Sharing
    held: tuple[Cells, ...]
    """The rows so far, until the encoding is fixed. They are in pieces, so that adding is quick."""
    sightings: Sightings
    variances: Floats
    origin: float
    """The evidence is about outcomes less this, so that a large offset loses no precision."""
    added_weight: Floats = field(default_factory=lambda: np.empty(0))
    """How many rows each of the encoding's additions had at the last refit."""
    omitted: Floats = field(default_factory=lambda: np.empty(0))
    """The features that the solution leaves out, since the data could hardly move their weights."""
    basis: float = 0.0
    """Once the encoding is fixed, a fingerprint of it, leaving its growth aside."""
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
        arrays = {f.name: np.asarray(getattr(self, f.name), float) for f in fields(self)[4:]}
        arrays |= to_arrays(self.encoding, "encoding_") | to_arrays(self.sightings)
        arrays |= {"design": np.array(self.sharing, float), "held": self.rows.codes}
        arrays |= {f"held:{column}": details for column, details in self.rows.details.items()}
        return {name: array for name, array in arrays.items() if self.basis or name != "basis"}

    @classmethod
    def from_arrays(cls, arrays: dict[str, Floats]) -> "SharedState":
        shared, items, interactions, identity = arrays["design"].tolist()
        details = {int(name[5:]): each for name, each in arrays.items() if name.startswith("held:")}
        values: dict[str, Any] = {
            f.name: f.type(arrays[f.name]) if isinstance(f.type, type) else arrays[f.name]
            for f in fields(cls)[4:]
            if f.name in arrays
        }
        return cls(
            from_arrays(Encoding, arrays, "encoding_"),
            Sharing(bool(shared), int(items), bool(interactions), bool(identity)),
            (Cells(arrays["held"], details),),
            from_arrays(Sightings, arrays),
            **values,
        )

    @cached_property
    def rows(self) -> Cells:
        """The held rows in one table."""
        return Cells.stack(self.held)

    @property
    def kept(self) -> Ints:
        """The features that are solved for."""
        return np.delete(np.arange(len(self.encoding.groups)), self.omitted.astype(np.intp))

    def but(self, **changes: Any) -> "SharedState":
        """As `dataclasses.replace`, which is too slow to call for every row."""
        state = object.__new__(SharedState)
        vars(state).update(vars(self), **changes)
        for cached in ("arrays", "rows"):
            vars(state).pop(cached, None)
        return state

    def holding(self, rows: Cells) -> "SharedState":
        """With these rows held too. Pieces of like size are joined, so they stay few."""
        held = list(self.held)
        while held and len(held[-1]) <= len(rows):
            rows = Cells.stack([held.pop(), rows])
        return self.but(held=(*held, rows))

    def emptied(self) -> "SharedState":
        return self.but(held=(Cells(np.empty((0, self.held[0].width))),))

    def fixed(self) -> "SharedState":
        content = b"".join(array.tobytes() for array in to_arrays(self.encoding).values())
        digest = blake2b(content, digest_size=6).digest()
        return self.emptied().but(basis=1.0 + int.from_bytes(digest))

    def encoded_by(self, encoding: Encoding) -> "SharedState":
        """With another encoding. The groups and additions that remain keep what was fitted."""
        old = dict(zip(self.encoding.group_names, self.variances.T, strict=True))
        variances = [old.get(name, (FIRST_VARIANCE,) * 2) for name in encoding.group_names]
        weights = dict(zip(self.encoding.growth.names, self.added_weight, strict=True))
        added = np.array([weights.get(name, 0.0) for name in encoding.growth.names])
        omitted = self.omitted if encoding.scale is self.encoding.scale else np.empty(0)
        return self.but(
            encoding=encoding,
            variances=np.transpose(variances),
            added_weight=added,
            omitted=omitted,
        )


def combine(table: Cells) -> tuple[Cells, Cells, Floats]:
    """One row for each arm and context; then the distinct contexts, and the weight of each."""
    rows = table.codes
    first, context = cells.distinct_rows(rows[:, FIRST_CELL:])
    keys = (rows[:, LEARNER] + rows[:, ARM]).astype(np.int64) * len(first) + context
    _, kept, group = np.unique(keys, return_index=True, return_inverse=True)
    result, weight = table[kept], rows[:, WEIGHT]
    combined = result.codes
    combined[:, WEIGHT] = np.bincount(group, weight)
    offsets = rows[:, MEAN] - combined[group, MEAN]  # exactly 0 where outcomes are equal
    shift = np.bincount(group, weight * offsets) / combined[:, WEIGHT]
    combined[:, MEAN] += shift
    squares = rows[:, SQUARES] + weight * (offsets - shift[group]) ** 2
    combined[:, SQUARES] = np.bincount(group, squares)
    return result, table[first].after(FIRST_CELL), np.bincount(context, weight).astype(float)


def sample_contexts(blocks: Iterable[Cells], most: int) -> tuple[Cells, bool]:
    """The combined rows of at most `most` contexts, and whether those are all the rows.

    The contexts with the lowest hashes are kept, so the order of the rows makes no difference.
    """
    kept: list[Cells] = []
    limit = np.inf
    for rows in blocks:
        below = rows[cells.row_hashes(rows.codes[:, FIRST_CELL:]) < limit]
        rows, contexts, _ = combine(Cells.stack([*kept, below]))
        if len(contexts) > most:
            limit = np.sort(cells.row_hashes(contexts.codes))[most]
        kept = [rows[cells.row_hashes(rows.codes[:, FIRST_CELL:]) < limit]]
    return kept[0], limit == np.inf
