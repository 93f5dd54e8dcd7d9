"""Recognise a log that an agent has learned from, by digests that reveal none of its rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesarms.core import digest
from bayesarms.core.types import Ints
from bayesarms.inputs import as_floats

WINDOW = 256
"""A batch is known by the digests of a few runs of this many rows. A shorter one is not known."""

LONG = 2000
"""A batch of this many rows is also known in any order. Two shorter logs may count up alike."""

MOST_DIGESTS = 1024

_ODD = np.uint64(0x9E3779B97F4A7C15)


def batch_digests(tokens: Sequence[Any], arms: Ints, y: NDArray[Any]) -> list[int]:
    """`arms` has each row's index among the tokens, and `y` its outcome."""
    if len(arms) < WINDOW:
        return []
    rows = _row_hashes(tokens, arms, y)
    starts = np.unique(np.linspace(0, len(rows) - WINDOW, 4).astype(int))
    # Rows that hardly vary could turn up in any log.
    runs = [rows[i : i + WINDOW] for i in starts]
    found = [int(_run_hashes(run)[0]) for run in runs if np.count_nonzero(np.diff(run)) >= 10]
    return [*found, int(rows.sum())] if found and len(rows) >= LONG else found


def has_learned(digests: Sequence[int], tokens: Sequence[Any], arms: Ints, y: Any) -> bool:
    """Whether a log overlaps a batch with these digests, or one arm's rows do."""
    if not digests or len(arms) < WINDOW:
        return False
    rows = _row_hashes(tokens, arms, y)
    by_arm = rows[np.argsort(arms, kind="stable")]
    found = _run_hashes(rows), _run_hashes(by_arm), rows.sum(keepdims=True)
    return any(np.isin(part, np.array(digests, np.uint64)).any() for part in found)


def _row_hashes(tokens: Sequence[Any], arms: Ints, y: NDArray[Any]) -> NDArray[np.uint64]:
    used, index = np.unique(arms, return_inverse=True)
    names = [-digest(str(tokens[arm]).encode(errors="surrogatepass")) for arm in used]
    rows = np.array(names, np.uint64)[index] ^ (as_floats(y) + 0.0).view(np.uint64)
    for _ in range(2):
        rows = (rows ^ (rows >> 32)) * _ODD
    return np.asarray(rows)


def _run_hashes(rows: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """A hash of each run of `WINDOW` rows, built by joining runs of half the length."""
    for length in 2 ** np.arange(WINDOW.bit_length() - 1):
        rows = (rows[:-length] ^ (rows[:-length] >> 32)) * _ODD + rows[length:]
    return rows
