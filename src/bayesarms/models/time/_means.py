"""Watch arms that have one mean each, and make their evidence again from the blocks."""

from typing import Any

import numpy as np

from bayesarms.core import Feedback, Undo
from bayesarms.core.types import Floats, Ints
from bayesarms.learners import Stack
from bayesarms.models.time._blocks import Blocks
from bayesarms.models.time._evidence import (
    NOT_ZERO,
    SQUARES,
    TOTAL,
    WEIGHT,
    class_values,
    rewrite,
    sums_of,
    three_points,
)
from bayesarms.models.time._spread import SCALE_OF_RATES, Scale, Spread
from bayesarms.models.time._watch import (
    FEW_BLOCKS,
    LATE,
    MOST_PERIODS,
    REFUTED,
    SURE,
    Watch,
    Watched,
    scaled,
)
from bayesarms.posteriors import changes, delays
from bayesarms.posteriors.changes import Explanations
from bayesarms.posteriors.events import Events

BEFORE_ALL = -1e12
"""The time of evidence that a learner brought with it."""

MOST_GONE = 1_000
"""The rows of removed arms are dropped once there are more than this."""

COUNTED, HELD, HELD_TOTAL, DELAYS = range(4)
"""The columns of `totals`: the count that a row's learner should have; the weight and the total
that a user's learner holds; and, once there are late rewards, their weight by bin of delay."""

LIKELY_DRIFT = 0.3
"""Once steady means are refuted, arms are compared within blocks if shared drift is this likely."""

SHARPENING = 3
"""Explanations count by this power of their probabilities.

There may always have been a jump just now. At face value, that doubt would keep a policy exploring
among arms that it knows well.
"""


class MeansWatch(Watch):
    """The blocks hold all that these learners know, so nothing that it does is for good."""

    origin = lowest = 0.0
    """`SQUARES` are about the origin, so that they keep their digits if outcomes are far from 0."""

    scale: tuple[float, ...] = tuple(SCALE_OF_RATES)
    """The `Scale` of the explanations, as plain data."""

    clock = 0.0
    """When the latest late reward came."""

    rewritten = False
    """Whether the learners' evidence may differ from the plain sums."""

    provisional: Floats | None = None
    """The outcomes so far of decisions that are still open. They are never saved."""

    def __init__(self) -> None:
        super().__init__()
        self.totals: Floats = np.zeros((0, DELAYS))  # see `COUNTED`

    def learn(self, undo: Undo, model: Watched, feedback: Feedback, now: float) -> None:
        y = model.teach(
            undo, feedback if self.dispersion == 1 else scaled(feedback, 1 / self.dispersion)
        )
        plain = feedback.exposures is None and feedback.importance is None
        if y.shape == (1,) and plain and feedback.arrived is None:
            token = feedback.candidates.tokens[feedback.arms.item()]
            time = now if feedback.periods is None else feedback.periods.item()
            self.record_one(undo, model, token, time, y.item(), feedback.weights.item())
            return
        self.checkpoint(undo)
        self.record(feedback, y, now)
        if feedback.arrived is not None and y.ndim == 1:
            self._note_late(feedback, y)
            self.unreviewed = np.inf
        self.unreviewed += (
            np.inf if feedback.named_periods and len(y) > 1 else float(feedback.weights.sum())
        )
        self.review_if_due(undo, model)

    def record_one(
        self, undo: Undo, model: Watched, token: Any, time: float, y: float, weight: float = 1.0
    ) -> None:
        """Gather a learned outcome in a list, as arrays would take most of the time."""
        undo.append((_cut, self, len(self.pending), self.unreviewed))
        self.pending.append((token, time, y, weight / self.fade))
        self.unreviewed += weight
        self.review_if_due(undo, model)

    def record(self, feedback: Feedback, y: Floats, now: float, sign: float = 1.0) -> None:
        """Add outcomes to the blocks or, with the sign -1, take them out."""
        self.flush()
        rows, times, values = self._tabulate(feedback, y, now)
        if sign > 0 and feedback.named_periods:
            self._check_not_pooled(rows, times, values[:, WEIGHT])
        exposures = 1 if feedback.exposures is None else feedback.exposures
        self._count(rows, sign * feedback.weights * exposures)
        largest = self.blocks.sums[..., WEIGHT].max(initial=0) if sign < 0 else 0
        self._add(rows, times, sign * values)
        if sign < 0:  # a cell that has been emptied keeps no rounding errors
            sums = self.blocks.sums
            self.blocks = self.blocks._replace(sums=sums * (sums[..., [WEIGHT]] > 1e-9 * largest))

    def lose_order_since(self, period: float) -> None:
        self.flush()
        if not self.named_periods:
            self.blocks, self.late = self.blocks.pooled_since(period), np.inf

    def expect(self, feedback: Feedback | None, y: Floats | None) -> None:
        """Replace the provisional outcomes. Their periods are cohorts, which are never pooled."""
        self.provisional = None
        if feedback is not None and y is not None and len(y):
            self.flush()
            rows, times, values = self._tabulate(feedback, y, 0.0)
            cohorts, cohort_of = np.unique(times, return_inverse=True)
            self.provisional = np.zeros((len(self.rows), len(cohorts), values.shape[1]))
            np.add.at(self.provisional, (rows, cohort_of), values)

    def _note_late(self, feedback: Feedback, y: Floats) -> None:
        """These decisions were first learned as silent. Count their rewards by their delays."""
        assert feedback.periods is not None and feedback.arrived is not None
        tokens, index = self._tokens_of(feedback.candidates, feedback.arms)
        columns = DELAYS + delays.bin_of(feedback.arrived - feedback.periods)
        missing = DELAYS + len(delays.EDGES) - self.totals.shape[1]
        self.totals, self.clock = np.pad(self.totals, ((0, 0), (0, missing))), feedback.arrived
        np.add.at(self.totals, (self._row_of(tokens)[index], columns), feedback.weights * (y != 0))

    def add_sums(self, tokens: list[Any], counts: Floats, sums: Floats, times: Floats) -> None:
        """Add these arms' counts, and their sums in blocks that start at these times."""
        self._count(rows := self._row_of(tokens), counts)
        if len(times):
            self.late = np.inf
            self._add(
                rows.repeat(len(times)), np.tile(times, len(rows)), sums.reshape(-1, sums.shape[2])
            )

    def merge(self, other: "MeansWatch", times: Floats) -> None:
        """Add another's blocks, which start at these times."""
        self.flush()
        sums, theirs = other.blocks.sums.copy(), other.origin
        self.origin = self.origin if self.blocks.starts.size else theirs
        move = (self.origin + theirs) * sums[..., WEIGHT] - 2 * sums[..., TOTAL]
        sums[..., SQUARES] += (self.origin - theirs) * move
        self.named_periods |= other.named_periods
        self.add_sums(list(other.rows), other.totals[:, COUNTED], sums, times)
        self.lowest = min(self.lowest, other.lowest)
        self.rewritten |= other.rewritten

    def review(self, undo: Undo, model: Watched) -> None:
        """Weigh the blocks, and give the learners the evidence that then counts."""
        self._start_review(undo)
        stacks = [(stack, self._row_of(tokens)) for stack, tokens in model.stacks()]
        for stack, rows in stacks:
            self._reconcile(stack, rows)
        self._drop_gone(stacks)
        if not len(self.blocks.starts):
            nothing = np.zeros((1, self.blocks.sums.shape[2]))
            self._add(np.zeros(1, np.intp), np.full(1, BEFORE_ALL), nothing)
        sums, settled = self._sums()
        events = self._as_events(
            Spread(sums, self.origin), stacks[0][0].posterior, len(stacks) == 1
        )
        weights, current = self._explain(*events.working(*self.scale[2:]), settled)
        compare_within = (self.drifts and settled > 1) or self.provisional is not None
        changed = compare_within or settled < sums.shape[1] or self.dispersion > 1
        changed |= bool((weights != 1).any())
        if changed or self.rewritten:
            traffic, sums = sums[..., WEIGHT].sum(axis=0) * current, sums * weights[:, :, None]
            if compare_within and not self.drifts:  # then only open cohorts need keeping apart
                starts, settled = np.r_[0, len(self.blocks.ends) : len(traffic)], 1
                traffic, sums = np.add.reduceat(traffic, starts), np.add.reduceat(sums, starts, 1)
            reference = _reference(traffic, settled) if compare_within else None
            self._replace_evidence(undo, stacks, events, sums, reference)
        self.rewritten = changed

    def _explain(self, z: Floats, precision: Floats, settled: int) -> tuple[Floats, Floats]:
        """Decide whether the arms drift, and report what is found. Returns `_block_weights`."""
        steady, self.drifts = (np.ones_like(z), np.ones(z.shape[1])), self.named_periods
        if self.named_periods and changes.levels_differ(z, precision):
            self._report("shared")
        if settled < 2:
            return steady
        found = self._weigh(z, precision, settled)
        trend = changes.trend(z[:, :settled], precision[:, :settled]) * (settled > FEW_BLOCKS)
        if found.against_steady > REFUTED:
            # A trend may be shared, or the busiest arm's own, so old blocks count for less too.
            if smooth := changes.trend_fits_better(trend, found):
                self._report("shared")
            else:
                self._report_jump(found)
            self.drifts |= smooth or found.shared_drift > LIKELY_DRIFT
            return self._block_weights(found, z, precision)
        # A slow trend makes a false winner long before steady means are refuted.
        self.drifts |= abs(trend) > changes.TREND
        return steady

    def _replace_evidence(
        self,
        undo: Undo,
        stacks: list[tuple[Stack, Ints]],
        events: Events,
        sums: Floats,
        reference: Floats | None,
    ) -> None:
        """Give each learner what these sums say of its mean. See `Events.means` for `reference`."""
        size, means = events.means(sums[..., WEIGHT], sums[..., TOTAL:], reference)
        if not events.bounded:  # a level may be in how many outcomes are 0, or in the rest
            sales = events._replace(shift=0.0, size=1.0, bounded=True)
            shares = sales.means(sums[..., WEIGHT], sums[..., [NOT_ZERO]], reference)[1].clip(0, 1)
        for stack, rows in stacks:
            if not stack.posterior.evidence:
                self._discount(undo, stack, rows, size[rows], means[rows, 0], events)
                continue
            points = None
            if not events.bounded:
                own = means[rows, 0], shares[rows, 0], sums[rows].sum(axis=1)
                points = three_points(*own, self.origin, self.lowest >= 0)
            rewrite(undo, stack, size[rows], means[rows], points, self.dispersion)

    def _block_weights(
        self, found: Explanations, z: Floats, precision: Floats
    ) -> tuple[Floats, Floats]:
        """Each cell's weight, and each block's chance of being after the latest jump."""
        if found.shared_drift > SURE and not self.named_periods:
            self._report("shared")
        likely = found.likeliest(SHARPENING, self.drifts and not self.named_periods)
        if likely.scatter * precision.max() > 1 and found.scatter_is_sure:
            self._report("variance")
        discount = 1 / (1 + precision * likely.scatter)
        ends = np.append(self.blocks.ends, np.full(z.shape[1] - len(self.blocks.ends), np.inf))
        # The jump may have come inside its first block, which later ones soon make needless.
        first = ends.searchsorted(found.jumped_at)
        first += (first > 0) & (first < len(ends) - 1)
        after_jump = 1.0 * (np.arange(len(ends)) >= first[:, None])
        times = likely.probability.sum(axis=0)
        weights = changes.block_weights(z, precision * discount, after_jump, times, not self.drifts)
        return discount * weights, times @ after_jump

    def _sums(self) -> tuple[Floats, int]:
        """The sums of all blocks, open decisions' last, and how many blocks have all their rewards.

        Where an arm's rewards come late, its recent outcomes count as partly seen.
        """
        sums, ends = self.blocks.sums.copy(), self.blocks.ends
        sums[..., :TOTAL] = sums[..., :TOTAL].clip(0)
        settled, late = len(ends), self.totals[: len(sums), DELAYS:]
        if late.any():
            ages = max(self.clock, ends[-1]) - (ends + self.blocks.starts) / 2
            sums[..., WEIGHT] *= delays.completeness(late, sums[..., NOT_ZERO], ages)
            # A delay may lie anywhere in its bin, so a settled block is a whole bin older.
            surely = delays.completeness(late, sums[..., NOT_ZERO], ages / delays.EDGES[1])
            settled = max(int((surely.min(axis=0) > 0.9).sum()), 1)
        if self.provisional is not None:
            sums = np.hstack([sums, _with_rows(self.provisional, len(sums))])
        return sums, settled

    def _as_events(self, spread: Spread, posterior: Any, one_kind: bool) -> Events:
        """Also finds the dispersion, and keeps the scale up to date."""
        variance, bounded = spread.variance, spread.is_of_clicks() and self.lowest >= 0
        if one_kind and (allowed := posterior.outcome_variance(spread.cell_means)) is not None:
            freedom = (spread.cells[..., WEIGHT] - 1).clip(0)
            self._find_dispersion(
                spread.cell_squares.sum(),
                float((freedom * allowed).sum()),
                freedom.sum(),
                float(spread.arms[:, NOT_ZERO].sum()),
            )
            variance = self.dispersion * posterior.outcome_variance(np.array(spread.mean)).item()
            bounded |= bool(posterior.outcome_variance(np.array(2.0)) < 0)  # no mean is above 1
        if bounded:
            self._keep_scale(SCALE_OF_RATES)
            return spread.successes()
        deviation = spread.deviation(variance)
        scale = self._keep_scale(spread.scale(deviation, signed=self.lowest < 0))
        return spread.events(deviation, scale.shift)

    def _keep_scale(self, newer: Scale) -> Scale:
        """The last scale if it still suits. A newer one means weighing all the blocks again."""
        if not Scale(*self.scale).still_suits(newer):
            self.scale, self.late = tuple(newer), np.inf
        return Scale(*self.scale)

    def _discount(
        self, undo: Undo, stack: Any, rows: Ints, size: Floats, mean: Floats, events: Events
    ) -> None:
        """Decay a user's learners, until the error of what each holds is within its uncertainty."""
        held, totals = self.totals[rows, HELD].clip(1e-300), self.totals.copy()
        errors = totals[rows, HELD_TOTAL] / held - mean
        errors -= self.drifts * np.average(errors, weights=held)  # a shared error changes no choice
        target = np.minimum(size, events.variance(mean) / np.maximum(errors**2, 1e-300))
        for arm in np.flatnonzero((target < 0.8 * held) & (held > 1)).tolist():
            if hasattr(learner := stack.posterior.adapters[arm].learner, "decay"):
                stack.posterior.checkpoint(undo, slice(arm, arm + 1))
                learner.decay(decay_rate=(factor := float(target[arm] / held[arm])))
                totals[rows[arm], [HELD, HELD_TOTAL]] *= factor
        self.totals = totals

    def _reconcile(self, stack: Stack, rows: Ints) -> None:
        """Put first in the blocks any evidence that did not come through this agent."""
        self._count(rows, 0 * stack.count)
        if not (odd := ~np.isclose(stack.count, self.totals[rows, COUNTED], 1e-6)).any():
            return
        count = stack.count[odd]
        self.totals, sums = self.totals.copy(), self.blocks.sums.copy()
        recorded = sums[..., TOTAL].sum()
        clicks = 0 < recorded == sums[..., SQUARES].sum() == sums[..., NOT_ZERO].sum()
        brought, mean = sums_of(stack, odd, sums.shape[2], self.origin, clicks)
        self.totals[rows[odd]] = 0
        self.totals[rows[odd], COUNTED] = count
        # If the agent has only added to what a learner brought, its own blocks stay.
        own = sums[rows[odd]].sum(axis=1)
        grown = count > own[:, WEIGHT]
        sums[rows[odd][~grown]] = 0
        if (known := stack.posterior.outcome_sums()) is not None:  # it may have been discounted
            kept = known[odd, 0] / np.maximum(count, 1e-300)
            brought *= np.where(own[:, WEIGHT] > 0, 1, kept)[:, None]
        brought -= own * grown[:, None]
        self.totals[rows[odd], HELD:DELAYS] = own[:, [WEIGHT, TOTAL]] * grown[:, None]
        self.lowest = min(self.lowest, float(mean.min()))
        self.blocks, self.late = self.blocks._replace(sums=sums), np.inf
        self._add(rows[odd], np.full(len(count), BEFORE_ALL), brought)

    def _drop_gone(self, stacks: list[tuple[Stack, Ints]]) -> None:
        present = np.concatenate([rows for _, rows in stacks])
        if len(self.rows) > len(present) + MOST_GONE:
            tokens = {row: token for token, row in self.rows.items()}
            self.rows = {tokens[row]: new for new, row in enumerate(present.tolist())}
            self.blocks = self.blocks._replace(sums=self.blocks.sums[present])
            self.totals, self.watched = self.totals[present], present[:0]
            for _, rows in stacks:
                rows[:] = self._row_of([tokens[row] for row in rows.tolist()])

    def _tabulate(self, feedback: Feedback, y: Floats, now: float) -> tuple[Ints, Floats, Floats]:
        tokens, index = self._tokens_of(feedback.candidates, feedback.arms)
        weights = feedback.weights * (1 if feedback.importance is None else feedback.importance)
        times = np.full(len(y), now) if feedback.periods is None else feedback.periods
        return self._row_of(tokens)[index], times, self._values(y, weights, feedback.exposures)

    def _values(self, y: Floats, weights: Floats, exposures: Floats | None = None) -> Floats:
        classes, y = (y, y @ class_values(y.shape[1])) if y.ndim > 1 else (y[:, None][:, :0], y)
        if not self.blocks.starts.size:
            far_from_zero = exposures is None and abs(y[0]) > 1e3 * np.ptp(y) > 0
            self.origin = float(y[0]) if far_from_zero else 0.0
            self.blocks = Blocks(np.zeros((len(self.totals), 0, 4 + classes.shape[1])))
        self.lowest = min(self.lowest, float(y.min()))
        seen = np.ones_like(y) if exposures is None else exposures
        squares = (y - self.origin) ** 2 - (1 - seen) * self.origin**2
        return np.column_stack([seen, y != 0, squares, y, classes]) * weights[:, None]

    def _add_pending(self, columns: list[Any]) -> None:
        rows, (times, y, weights) = self._row_of(columns[0]), np.array(columns[1:])
        self._count(rows, weights)
        self._add(rows, times, self._values(y, weights))

    def _add(self, rows: Ints, times: Floats, values: Floats) -> None:
        super()._add(rows, times, values)
        self.outcomes += float(values[:, WEIGHT].sum()) * self.fade
        for column, kind in ((HELD, WEIGHT), (HELD_TOTAL, TOTAL)):
            self.totals[:, column] += np.bincount(rows, values[:, kind], len(self.totals))

    def _count(self, rows: Ints, weights: Floats) -> None:
        """Add to the rows' counts, in a new array with room for all the rows."""
        totals = np.zeros((len(self.rows), self.totals.shape[1]))
        totals[: len(self.totals)] = self.totals
        totals[:, COUNTED] += np.bincount(rows, weights, len(totals))
        self.totals = totals
        if len(self.blocks.sums) < len(totals):
            self.blocks = self.blocks._replace(sums=_with_rows(self.blocks.sums, len(totals)))

    def _decay_totals(self, factor: float) -> None:
        self.totals = self.totals * factor

    def _check_not_pooled(self, rows: Ints, times: Floats, weights: Floats) -> None:
        """Refuse an arm's history, if the other arms' periods have been pooled without it."""
        blocks = self.blocks
        if len(blocks.starts) < MOST_PERIODS / 2:
            return
        at = (blocks.starts.searchsorted(times, "right") - 1).clip(0)
        pooled = (blocks.starts[at] < blocks.ends[at]) & (times <= blocks.ends[at])
        last = len(blocks.sums) - 1
        missed = pooled & ((rows > last) | (blocks.sums[rows.clip(max=last), at, WEIGHT] == 0))
        if len(np.unique(at[missed])) > 8 and weights[missed].sum() > LATE * blocks.traffic.sum():
            raise ValueError(
                "These outcomes are from early periods, which have been pooled without this arm. "
                "Pass all the arms of a period together, or the whole history in one call"
            )


def _reference(traffic: Floats, settled: int) -> Floats:
    """How much each block counts toward the level at which means are given.

    Only settled blocks do, unless they hold under a tenth of the traffic. Then the next help.
    """
    so_far = traffic.cumsum()
    return np.diff(so_far.clip(max=max(so_far[settled - 1], so_far[-1] / 10)), prepend=0)


def _with_rows(sums: Floats, rows: int) -> Floats:
    return np.pad(sums, ((0, rows - len(sums)), (0, 0), (0, 0)))


def _cut(watch: Watch, length: int, unreviewed: float) -> None:
    del watch.pending[length:]
    watch.unreviewed = unreviewed
