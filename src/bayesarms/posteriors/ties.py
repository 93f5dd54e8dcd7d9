"""Treat numbers that differ only by rounding as equal.

Arms with the same posterior can get scores that differ in their last digits, depending on the
processor and on how many rows are scored together. Unless those count as tied, rounding would pick
the winner, and an arm's probability would depend on the batch that it was computed in.
"""

from typing import Any

import numpy as np

from bayesarms.core.types import Bools, Floats

ROUNDING = 1e-11
"""Numbers are tied if they differ by less than this share of their size."""


def lowest_tie(values: Any) -> Any:
    """The lowest number that ties with each of these."""
    return values * (1 - np.copysign(ROUNDING, values))


def tied(values: Floats, others: Floats) -> Bools:
    """Whether each number ties with its counterpart."""
    return np.asarray((values >= lowest_tie(others)) & (values <= -lowest_tie(-others)))


def equalised(values: Floats) -> Floats:
    """A copy in which the numbers that tie along the first axis are exactly equal."""
    order = values.argsort(axis=0)
    ascending = np.take_along_axis(values, order, axis=0)
    starts_group = np.ones(values.shape, dtype=bool)
    starts_group[1:] = ascending[:-1] < lowest_tie(ascending[1:])
    result = np.empty_like(values)
    lowest_of_group = np.maximum.accumulate(np.where(starts_group, ascending, -np.inf))
    np.put_along_axis(result, order, lowest_of_group, axis=0)
    return result
