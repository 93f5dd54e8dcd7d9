"""Sums of outcomes by row and by block of time, in bounded room."""

from typing import NamedTuple

import numpy as np

from bayesarms.core.types import Floats, Ints

SHORT = 16
"""A period with fewer outcomes than this shares a block with its neighbours."""


class Blocks(NamedTuple):
    """A block holds the periods from its start to its end. The arrays are never changed."""

    sums: Floats
    """Of shape (rows, blocks, kinds of sum). The first kind is the outcomes' weight."""
    starts: Floats = np.zeros(0)
    ends: Floats = np.zeros(0)

    @property
    def traffic(self) -> Floats:
        return np.asarray(self.sums[:, :, 0].sum(axis=0))

    def plus(self, rows: Ints, times: Floats, values: Floats, size: float) -> "Blocks":
        """With `values` added at these rows and times. Short periods pool to `size`, if any."""
        periods, period_of = np.unique(times, return_inverse=True)
        before = self.starts.searchsorted(periods, "right") - 1
        starts = self.starts
        if (new := periods > np.append(self.ends, -np.inf)[before]).any():
            weights = np.bincount(period_of, np.abs(values[:, 0])).astype(float)
            starts = np.union1d(
                starts, self._openings(periods[new], weights[new], before[new], size)
            )
        block_of, old = starts.searchsorted(periods, "right") - 1, starts.searchsorted(self.starts)
        sums = np.zeros((max(len(self.sums), rows.max() + 1), len(starts), values.shape[1]))
        ends = starts.copy()
        if len(old):
            sums[: len(self.sums), old], ends[old] = self.sums, self.ends
        np.maximum.at(ends, block_of, periods)
        cells = rows * len(starts) + block_of[period_of]
        for kind, column in enumerate(values.T):
            added = np.bincount(cells, column, len(sums) * len(starts))
            sums[:, :, kind] += added.reshape(len(sums), -1)
        return Blocks(sums, starts, ends)

    def within(self, most: int) -> "Blocks":
        """At most so many blocks. Neighbours that split their traffic alike are pooled first.

        That loses nothing, whatever their levels. Next come those that are short for their age.
        """
        if len(self.starts) <= most:
            return self
        traffic, pairs = self.traffic + 1e-300, 2 * np.arange(len(self.starts) // 2)
        split, both = self.sums[:, :, 0] / traffic, traffic[pairs] + traffic[pairs + 1]
        age = traffic[::-1].cumsum()[::-1][pairs]
        unlike = ((split[:, pairs] - split[:, pairs + 1]) ** 2).sum(axis=0)
        loss = both * (unlike + both / age)
        firsts = np.setdiff1d(np.arange(len(traffic)), pairs[loss.argsort()[: len(pairs) // 2]] + 1)
        return self._pooled(firsts).within(most)

    def pooled_since(self, period: float) -> "Blocks":
        """The blocks that start in this period or later become one."""
        kept = min(int(self.starts.searchsorted(period)) + 1, len(self.starts))
        return self._pooled(np.arange(kept))

    def _pooled(self, firsts: Ints) -> "Blocks":
        sums, ends = np.add.reduceat(self.sums, firsts, 1), np.maximum.reduceat(self.ends, firsts)
        return Blocks(sums, self.starts[firsts], ends)

    def _openings(self, periods: Floats, weights: Floats, gaps: Ints, size: float) -> Floats:
        """Those of these new periods that start a block. `gaps` has the block before each."""
        if not size:
            return periods
        total, last = weights.sum(), len(self.starts) - 1
        size, so_far = max(size, total / 256), self.sums[:, last:, 0].sum()
        filled = (so_far + weights.cumsum() - weights) // size
        joins = weights < max(SHORT, total / 2048)
        joins[1:] &= (np.diff(filled) == 0) & (np.diff(gaps) == 0)
        joins[0] &= gaps[0] == last >= 0 and filled[0] == 0
        return np.asarray(periods[~joins])
