"""Let decisions whose windows are open count provisionally, each among others of its age."""

import math
from itertools import chain

import numpy as np

from bayesarms.core.types import Floats
from bayesarms.inputs import as_array, as_floats
from bayesarms.serving._threads import logger
from bayesarms.serving.codec import read_seen_slots
from bayesarms.serving.db import Decisions
from bayesarms.serving.replica._replica import Replica

RECOUNT = 1e-3
"""The part of the window after which the open decisions are counted again."""

MOST_PERIODS = 200

_AGES = np.union1d(np.arange(1, 32) / 32, 2 ** -np.arange(5.5, 12, 0.5))
"""Where cohorts meet, as parts of the window. The young change fastest, so theirs are narrow."""


class Early:
    """The open decisions as they were last counted: an entry for each slot of those alike."""

    def __init__(self, decisions: Decisions, window: float) -> None:
        self._decisions, self._window = decisions, window
        self.expire()

    def expire(self) -> None:
        self._counted_at = -math.inf

    def apply(self, replica: Replica, now: float) -> None:
        """Give the counts to a copy that has caught up, and so holds none of these decisions."""
        if not 0 <= now - self._counted_at < RECOUNT * self._window:
            self._count(replica, now)
        cohorts, counts, times, closing, seen = self._cells.T
        # Those that were about to close may since have been learned.
        counts = counts * (1 - closing * (replica.version != self._version))
        if half_life := replica.template.half_life:
            counts = counts * 0.5 ** (np.maximum(now - times, 0) / half_life)
        try:
            where = self._tokens, self._slots, seen > 0, cohorts.astype(np.intp)
            replica.expect(*where, self._outcomes, counts)
        except ValueError as error:  # a worker with other code has added an arm of another kind
            if self._counted_at == now:
                logger.warning("Open decisions do not count: %s", error)

    def _count(self, replica: Replica, now: float) -> None:
        soon = now + RECOUNT * self._window
        rows = self._decisions.unlearned(self._edges(now, replica.period).tolist(), soon)
        tokens, _, outcomes = read_seen_slots(rows, replica.template.reader)
        cells = np.array(
            [(r.cohort, r.size, r.time, r.closing, r.seen is not None) for r in rows], float
        ).reshape(-1, 5)
        cells[:, 0] = np.unique(cells[:, 0], return_inverse=True)[1]
        self._cells = cells.repeat([len(slate) for slate in tokens], axis=0)
        self._tokens = list(chain(*tokens))
        self._slots = np.array([slot for slate in tokens for slot in range(len(slate))], np.intp)
        self._outcomes = as_floats(as_array(list(chain(*outcomes))))
        self._counted_at, self._version = now, replica.version

    def _edges(self, now: float, period: float | None) -> Floats:
        """The times at which one cohort ends and the next begins. So does each period."""
        edges = now - self._window * _AGES
        if period is None:
            return np.sort(edges)
        step = period * math.ceil(self._window / period / MOST_PERIODS)
        return np.union1d(edges, np.arange(now // step * step, now - self._window, -step))
