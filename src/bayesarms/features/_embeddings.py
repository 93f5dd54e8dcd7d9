"""Reduce embeddings, and blocks of many numeric columns, in time linear in their length."""

from functools import lru_cache

import numpy as np

from bayesarms.core.types import Bools, Floats, Ints
from bayesarms.inputs import cells
from bayesarms.inputs.cells import EMBEDDING, MISSING, Cells

WIDE = 128
"""A table's numeric columns are reduced together if there are at least this many."""

MOST_KEPT = 256
"""How many columns of such a block may keep features of their own."""

VARIANCE = 4.0
"""An embedding's components vary as much in all as this many standardised columns."""


def fit_reduction(rows: Floats, count: int, standardise: bool) -> tuple[Floats, Bools]:
    """The mean and then the principal axes, as the columns of a matrix.

    Also returns which coordinates move with no others, so that the axes say little of them.
    """
    mean = rows[0] + (rows - rows[0]).mean(axis=0)  # exact for a constant
    unit = rows.std(axis=0) if standardise else np.ones_like(mean)
    varies = unit > 1e-12 * np.abs(mean) * standardise
    centred = (rows - mean) / (unit := np.where(varies, unit, np.inf))
    # Subspace iteration, since a full decomposition takes time in the square of the length.
    basis = centred @ _signs(len(mean), count + 8)
    for _ in range(3):
        basis = np.linalg.qr(centred @ (centred.T @ basis))[0]
    _, sizes, axes = np.linalg.svd(basis.T @ centred, full_matrices=False)
    kept = np.flatnonzero(sizes > 1e-6 * sizes[0])[:count]
    variances, axes = sizes[kept] ** 2 / len(rows), axes[kept].T
    noise = 1.1 * (1 + (len(mean) / len(rows)) ** 0.5) ** 2  # the most that chance alone gives
    alone = axes**2 @ (variances * (variances > noise)) < 0.1 * varies
    scale = (VARIANCE / (variances.sum() or 1)) ** 0.5
    return np.column_stack([mean, axes * scale / unit[:, None]]), alone


def find_blocks(values: Floats, columns: Ints) -> list[Ints]:
    """Among these numeric columns, the blocks to reduce: one that varies, and one that does not.

    A column in a far larger unit than the rest, as an age is beside an embedding, is left out.
    """
    if len(columns) < WIDE:
        return []
    filled = fill_gaps(values[:, columns])
    varies = (spread := filled.std(axis=0)) > 1e-12 * np.abs(filled[0])
    alike = spread <= 4 * np.quantile(spread[varies], 0.9) if varies.any() else varies
    return [block for block in (columns[varies & alike], columns[~varies]) if len(block) >= WIDE]


def fill_gaps(values: Floats) -> Floats:
    """Each column's numbers, with their mean in place of anything else."""
    known = cells.kinds_of(values) == cells.NUMBER
    mean = np.sum(values, axis=0, where=known) / known.sum(axis=0).clip(1)
    return np.where(known, values, mean)


def column_of(key: int) -> int:
    """The column of an embedding's key. A block's is its first."""
    return max(key, ~key)


def embedding_lengths(table: Cells, column: int) -> Ints:
    """For each row; 0 where the cell is no embedding."""
    listed = cells.kinds_of(table.codes[:, column]) == EMBEDDING
    details = table.details.get(column, table.codes[:, :0])
    return np.asarray(listed * np.count_nonzero(details != MISSING, axis=1))


def directions(rows: Floats) -> Floats:
    """The rows scaled to length 1."""
    return np.asarray(rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-150))


def project(rows: Floats, count: int) -> Floats:
    """A reduction that needs no data: the rows' directions on fixed axes of random signs."""
    return np.asarray(directions(rows) @ _signs(rows.shape[1], count) / count**0.5)


@lru_cache(16)
def _signs(length: int, count: int) -> Floats:
    """They come from a hash, and not from a generator, because saved weights depend on them."""
    bits = np.arange(1, 1 + length * count, dtype=np.uint64) * cells.MIX
    top = cells.scramble(cells.scramble(bits)) >> np.uint64(63)
    return np.asarray(2.0 * top - 1).reshape(length, count)
