"""An agent's own clock, and the route from its feedback to whichever watch suits its learners."""

import math
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np

from bayesarms.core import Feedback, Undo
from bayesarms.core.types import Floats
from bayesarms.inputs import periods
from bayesarms.models.time._arrivals import Arrivals
from bayesarms.models.time._means import BEFORE_ALL, MeansWatch
from bayesarms.models.time._residuals import ResidualsWatch
from bayesarms.models.time._watch import Watch, Watched

FIRST_PERIOD = -1e10

MOST_NAMES = 4096
"""How many names of periods, such as "week 9", are remembered."""


class Timeline:
    """Periods are numbers in time order. One that has no label comes just after the latest."""

    now = FIRST_PERIOD
    """The period of the latest choices, and so of the outcomes that come before the next."""

    left = 0.0
    """How many more choices or outcomes this period takes."""

    owed = 0.0
    """How many choices have had no outcome, of this period or during a run of hits."""

    heard = FIRST_PERIOD
    """The period in which the latest outcomes came."""

    arrivals = Arrivals()

    def __init__(self, adapt: bool) -> None:
        self.adapt = adapt
        self.watch: Watch = MeansWatch()
        self.names: dict[float, float] = {}  # the period of each label that has no order of its own

    def tick(self, choices: int) -> None:
        """Count some choices. They start a period if the last one has had enough."""
        if self.left <= 0:
            self.now, self.left = self._next_period(), self.watch.size
            if self.arrivals.is_over or not self.arrivals.run:
                self.owed = 0.0  # some choices never get an outcome
        self.left -= 4 * choices - 3  # a batch that is not small is a period of its own
        self.owed += choices

    def learn(self, undo: Undo, model: Watched, feedback: Feedback, reads_contexts: bool) -> None:
        if not np.count_nonzero(feedback.weights):
            model.teach(undo, feedback)
            return
        if reads_contexts != (type(self.watch) is ResidualsWatch):
            undo.call(setattr, self, "watch", self.watch)
            self.watch = ResidualsWatch() if reads_contexts else MeansWatch()
        if (times := feedback.periods) is not None:
            self.watch.checkpoint(undo)
            self.watch.named_periods |= feedback.named_periods
            self.watch.has_timestamps |= feedback.named_periods or bool(times.item(0) > self.now)
            feedback = replace(feedback, periods=self._in_order(undo, times, feedback.period_order))
        if (weights := feedback.weights).size > 1 or weights.item() > 1:
            undo.call(setattr, self, "left", self.left)
            self.left -= float(weights.sum())  # one choice may be shown to many
        if not feedback.complete:
            self._count_outcomes(undo, model, feedback)
        self.watch.learn(undo, model, feedback, self.now)

    def count_arrivals(self, undo: Undo, model: Watched, hits: float, misses: float) -> None:
        """Keep the watch from judging outcomes that come sorted, until the rest have come too."""
        arrivals, owed, watch = self.arrivals, self.owed, self.watch
        undo.append((_restore, self, arrivals, owed, self.left, self.heard))
        if owed <= 1 == hits + misses and not (arrivals.run or watch.waiting):
            self.owed = 0.0  # this outcome came straight after its choice
            return
        if arrivals.is_over:
            if arrivals.out_of_order:
                watch.checkpoint(undo)
                watch.lose_order_since(arrivals.began)
                self.left = 0.0
            arrivals = arrivals.after_run()
        if watch.waiting and self.heard != self.now and not arrivals.waiting:
            watch.checkpoint(undo)
            watch.waiting = False
            watch.review_if_due(undo, model)  # the last batch has had all that it will get
        self.owed, self.heard = max(owed - hits - misses, 0.0), self.now
        self.arrivals = arrivals = arrivals.plus(hits, misses, self.now, self.owed)
        part_of_batch = self.left <= 0 and not (hits and misses)
        waiting = arrivals.out_of_order or bool(self.owed and (arrivals.waiting or part_of_batch))
        if watch.waiting != waiting:
            watch.checkpoint(undo)
            watch.waiting = waiting

    def merge(self, undo: Undo, model: Watched, other: "Timeline") -> None:
        """Add the blocks of an agent whose evidence has been added. Periods go by their labels."""
        mine, theirs = self.watch, copy(other.watch)
        theirs.flush()
        mine.checkpoint(undo)
        if isinstance(mine, MeansWatch) and isinstance(theirs, MeansWatch) and theirs.rows:
            names = {period: name for name, period in other.names.items()}
            times = np.array([names.get(start, start) for start in theirs.blocks.starts.tolist()])
            mine.merge(theirs, self._in_order(undo, times))
            mine.review(undo, model)
        elif isinstance(mine, ResidualsWatch) and isinstance(theirs, ResidualsWatch):
            mine.held += theirs.held / mine.fade

    def fresh(self) -> "Timeline":
        timeline = Timeline(self.adapt)
        timeline.now, timeline.names = self.now, self.names
        if isinstance(self.watch, ResidualsWatch):  # its evidence must be on the same scale
            watch = timeline.watch = ResidualsWatch()
            watch.dispersion, watch.level = self.watch.dispersion, self.watch.level
            watch.scatter = self.watch.scatter
        return timeline

    def start_from(self, tokens: list[Any], counts: Floats, sums: Floats, labels: Floats) -> None:
        """Take the sums by period of arms whose evidence has been adjusted for drift already."""
        assert isinstance(self.watch, MeansWatch)
        self.watch.rewritten = self.watch.named_periods = self.watch.drifts = True
        self.watch.add_sums(tokens, counts, sums, self._in_order(Undo(), labels))

    def _count_outcomes(self, undo: Undo, model: Watched, feedback: Feedback) -> None:
        weights, outcomes = feedback.weights, feedback.outcomes
        if outcomes.size == 1:
            misses = (weight := weights.item()) * (outcomes.item() == 0)
            self.count_arrivals(undo, model, weight - misses, misses)
        elif outcomes.dtype.kind in "biuf":
            missed = outcomes == 0
            self.count_arrivals(undo, model, float(weights @ ~missed), float(weights @ missed))

    def _next_period(self) -> float:
        watch = self.watch
        latest = [self.now, *watch.blocks.ends[-1:], *[*self.names.values()][-1:]]
        return _just_after(max(latest), named=False)

    def _in_order(self, undo: Undo, times: Floats, order: Sequence[float] = ()) -> Floats:
        """Give each new name the next period, in this order or else that in which they come."""
        if not (named := periods.is_hashed(times) & (times != BEFORE_ALL)).any():
            return times
        undo.call(setattr, self, "names", self.names)
        self.names, latest = dict(self.names), self._next_period()
        names = dict.fromkeys(times[named].tolist())
        for name in order or names:
            if name in names and name not in self.names:
                self.names[name] = latest = _just_after(latest, named=True)
        times = np.array([self.names.get(time, time) for time in times.tolist()])
        self.names = dict([*self.names.items()][-MOST_NAMES:])
        return times

    def __copy__(self) -> "Timeline":
        twin = object.__new__(Timeline)
        vars(twin).update(vars(self), watch=copy(self.watch))
        twin.watch.pending = list(self.watch.pending)
        return twin


def _restore(timeline: Timeline, *state: Any) -> None:
    timeline.arrivals, timeline.owed, timeline.left, timeline.heard = state


def _just_after(time: float, named: bool) -> float:
    """Names get the odd floats and other periods the even, so that merged agents never mix them."""
    time = math.nextafter(time, math.inf)
    return time if np.float64(time).view(np.int64) % 2 == named else math.nextafter(time, math.inf)
