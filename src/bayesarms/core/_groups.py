"""Group rows by a label."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesarms.core.types import Ints


def group_rows(labels: NDArray[Any]) -> Iterator[tuple[int, Ints]]:
    """Each distinct integer label, with the rows that carry it."""
    order = np.argsort(labels, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(labels[order])) + 1):
        if len(rows):
            yield int(labels[rows[0]]), rows
