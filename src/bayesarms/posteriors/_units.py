"""The prior of a regression that was given none. It takes its units from the data.

A row's features, at their usual sizes, may together move the outcome by about its own root mean
square. So multiplying the outcomes or a feature by any number changes no choice.
"""

from typing import NamedTuple

import numpy as np

from bayesarms.core.types import LARGEST, Floats, Matrix

FIRST_ROWS = 256
"""The sizes of the features are taken from about this many rows."""

GROWTH = 1.5
"""The prior is fitted again whenever the data, or its variance, has grown by this factor."""

LINKED_VARIANCE = 8.0
"""Under a link, the weights have at least this variance together: a rate may be 1 in 1,000."""


class Units(NamedTuple):
    """What has been seen of the data's sizes."""

    sizes: Floats
    """For each feature, the weight of the rows where it is not 0, and its sum of squares."""
    seen: float = 0.0
    mean: float = 0.0
    squares: float = 0.0
    """The weight of the outcomes, their mean, and their sum of squares about it."""
    fitted_at: float = 0.0
    fitted_variance: float = 0.0
    mean_square: float = 1.0
    noise: float = 1.0
    """As of the latest fit: the weight and the variance of the outcomes, and what it found."""

    @property
    def variance(self) -> float:
        return self.squares / self.seen

    @property
    def is_due(self) -> bool:
        return self.seen >= GROWTH * self.fitted_at or self.variance > GROWTH * self.fitted_variance

    def plus(self, X: Matrix, y: Floats, weight: Floats) -> "Units":
        """With these rows. X is None if the features are to keep their sizes."""
        sizes = self.sizes
        if X is not None:
            own = weight[: X.shape[0]]
            sizes = sizes + np.array([(X != 0).T @ own, (X**2).T @ own])
        if len(y) == 1:
            added, mean, squares = weight.item(), y.item(), 0.0
        else:
            mean = float(weight @ y) / (added := float(weight.sum()))
            squares = float(weight @ (y - mean) ** 2)
        return self.pooled(sizes, added, mean, squares)

    def pooled(self, sizes: Floats, added: float, mean: float, squares: float) -> "Units":
        """With these sizes, and more outcomes of this weight, mean and sum of squares."""
        seen, gap = self.seen + added, mean - self.mean
        squares += self.squares + gap**2 * added * self.seen / seen
        return Units(sizes, seen, self.mean + gap * added / seen, squares, *self[4:])

    def fitted(self, errors: float, explained: float) -> "Units":
        """`errors` is the residual sum of squares of so many outcomes. Others vary as all do."""
        mean_square = self.variance + self.mean**2 or 1.0
        variance = self.variance if self.variance > 1e-24 * mean_square else mean_square
        others = max(self.seen - explained, 0) + 2
        noise = (errors + others * variance) / (explained + others)
        noise = min(max(noise, 1 / LARGEST), LARGEST)
        return Units(*self[:4], self.seen, self.variance, mean_square, noise)

    def precision(self, linked: bool) -> Floats:
        """Each weight's prior precision.

        A feature's size is its root mean square where it is not 0. So a standardised number has
        the size 1, and so has a flag, however rare it is.
        """
        rows, squares = self.sizes
        if not len(squares):
            return np.array(1.0 if linked else 1 / self.mean_square)
        squared = np.divide(squares, rows, out=np.ones(len(squares)), where=squares > 1e-200)
        if linked:
            return np.asarray(squared / max(LINKED_VARIANCE / len(squared), 1))
        per_row = rows.sum() / max(rows.max(), min(self.fitted_at, FIRST_ROWS), 1)
        return np.asarray(squared / self.mean_square * max(per_row, 1))
