"""Running moments of outcomes: a weight, a total, and a sum of squares about the mean.

An array of moments has these three columns. All three scale with the weights. Squares about the
mean keep their precision however far from 0 the outcomes are, but they add only through `add`.
"""

import numpy as np

from bayesarms.core import Undo
from bayesarms.core.types import Floats, Ints, Selection


def of_rows(arms: Ints, y: Floats, weight: Floats, size: int) -> Floats:
    """The moments of each of `size` arms, where arms[i] gave y[i], weight[i] times."""
    count, total = np.array([np.bincount(arms, each, size) for each in (weight, weight * y)], float)
    errors = y - ratio(total, count)[arms]
    return np.column_stack([count, total, np.bincount(arms, weight * errors**2, size)])


def add(moments: Floats, arms: Selection, other: Floats) -> None:
    """Add a row of `other` to each of these distinct arms, by Chan's formula."""
    (mine, my_total, _), (theirs, their_total, _) = moments[arms].T, other.T
    gap = ratio(my_total, mine) - ratio(their_total, theirs)
    moments[arms, 2] += mine * ratio(theirs, mine + theirs) * gap**2
    moments[arms] += other


def add_one(undo: Undo, moments: Floats, arm: int, y: float, weight: float) -> None:
    """`add` for a single outcome, without arrays."""
    count, total = moments.item(arm, 0), moments.item(arm, 1)
    if count > 0 < count + weight and (error := y - total / count):
        undo.add(moments, (arm, 2), count * weight / (count + weight) * error**2)
    undo.add(moments, (arm, 0), weight)
    undo.add(moments, (arm, 1), weight * y)


def ratio(top: Floats, bottom: Floats) -> Floats:
    """top / bottom, or 0 where the bottom is 0."""
    return np.divide(top, bottom, out=np.zeros(len(top)), where=bottom != 0)
