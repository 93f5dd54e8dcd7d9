"""Let open decisions count provisionally, each among others of its age."""

import math

import numpy as np

from bayesarms.core import Feedback, NoContexts
from bayesarms.core.types import Floats
from bayesarms.inputs import as_array
from bayesarms.serving.db import Archive, read_seen_slots
from bayesarms.serving.replica._replica import Replica

RECOUNT = 1e-3
"""The part of the window after which `FEW` open decisions are counted again. More are counted
less often in proportion, so that the work in each second does not grow with their number."""

FEW = 2_000
MOST_PERIODS = 200

_AGES = np.union1d(np.arange(33) / 32, 2 ** -np.arange(5.5, 12, 0.5))
"""Where cohorts meet, as parts of the window. The young change fastest, so theirs are narrow."""


class OpenDecisions:
    """Counts of the open decisions, by cohort, slot, arm and outcome so far."""

    def __init__(self, archive: Archive) -> None:
        self._archive, self._counted_at, self.size = archive, -math.inf, 0

    def expire(self, however_many: bool = False) -> None:
        if however_many or self.size <= FEW:
            self._counted_at = -math.inf

    def stale(self, now: float, window: float) -> bool:
        wait = min(RECOUNT * max(self.size / FEW, 1), 1 / 16) * window
        return not 0 <= now - self._counted_at < wait

    def apply(self, replica: Replica, now: float, window: float) -> None:
        """Give the counts to a copy that has caught up, less those whose windows have closed."""
        if self.stale(now, window):
            self._count(replica, now, window)
        cohorts, counts, times, first, last, seen, slots = self._cells.T
        counts = counts * np.clip((last - now) / np.maximum(last - first, 1e-9), 0, 1)
        if half_life := replica.template.half_life:
            counts = counts * 0.5 ** (np.maximum(now - times, 0) / half_life)
        with replica.engine.lock:
            offered, rows = replica.model.candidates, np.arange(len(counts))
            arms = offered.find(self._tokens, "arm", strict=False)
            feedback = Feedback(offered, arms, NoContexts(len(rows)), self._outcomes, counts, rows)
            feedback.slots, feedback.seen = slots.astype(np.intp), seen > 0
            feedback.periods, counted = cohorts - window, rows[(arms >= 0) & (counts > 0)]
            replica.engine.expect(feedback.take(counted) if len(counted) else None)
            replica.decider.pools.clear()

    def _count(self, replica: Replica, now: float, window: float) -> None:
        edges, rows = _edges(now, window, replica.settings.period).tolist(), []
        step = max(len(edges) * FEW // max(self.size, 1), 1)  # others' queries get in between
        for start in range(0, len(edges) - 1, step):
            rows += self._archive.open_cohorts(edges[start : start + step + 1])
        tokens, _, outcomes = read_seen_slots(rows, replica.template.reader)
        # A paused arm leaves a gap in its slates, so each seen slot of a cascade stands alone.
        cascade = replica.agent.positions == "cascade"
        slots = [
            (token, y, (r.cohort, r.size, r.time, r.first, r.last, r.seen is not None, slot))
            for r, slate, ys in zip(rows, tokens, outcomes, strict=True)
            for at, (token, y) in enumerate(zip(slate, ys, strict=True))
            if y is not None and not (cascade and any(ys[:at]))
            for slot in [0 if cascade else at]
        ]
        self._tokens, self._outcomes = [s[0] for s in slots], as_array([s[1] for s in slots])
        self._cells = np.array([s[2] for s in slots], float).reshape(-1, 7)
        self._counted_at, self.size = now, sum(row.size for row in rows)


def _edges(now: float, window: float, period: float | None) -> Floats:
    """The closing times at which one cohort ends and the next begins. So does each period."""
    edges = np.append(now + window * (1 - _AGES[1:]), 1e18)
    if period is None:
        return np.sort(edges)
    step = period * math.ceil(window / period / MOST_PERIODS)
    return np.union1d(edges, np.arange(now // step * step, now - window, -step) + window - 1e-3)
