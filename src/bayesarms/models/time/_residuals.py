"""Watch a model that reads contexts, by the errors of what it predicts before it learns."""

import zlib
from collections.abc import Container
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from bayesarms.core import Feedback, Undo, group_rows
from bayesarms.core.types import Floats, Ints
from bayesarms.inputs import as_floats
from bayesarms.learners import Stack
from bayesarms.models.time._blocks import Blocks
from bayesarms.models.time._watch import REFUTED, Watch, Watched, scaled
from bayesarms.posteriors import changes
from bayesarms.posteriors.changes import Explanations

WEIGHT, SLOPE, SQUARES, ERROR = range(4)
"""The kinds of sum. A slope is that of the mean in the prediction, which is 1 with no link."""

GROUPS = 16
"""Arms and items are watched in this many groups."""

MOST_ROWS = 5_000
"""Of a longer call, a sample of this many rows is watched."""

UNSETTLED = 2.0
"""A group's errors hold that of its mean prediction, whose variance is this over its information.

Information is the precision that outcomes give a mean. A rare click gives little.
"""

OPTIMISM, MOST_WEIGHTS = 0.5, 1_000
"""A wide prior overrates the chosen arms, by this number over the information for each weight.

That error is shared by all the arms, and fades, so it would look like drift.
"""

SETTLED = 100
"""With this much information for each weight, errors that last are taken for a trend."""

LEAST_STEP = 0.03
"""The level may move by this variance in a block. One that lags would favour the busiest arm."""

MODEL_ERROR = 1.2
"""Errors of prediction hold the model's own error too, so they must exceed the noise by this."""


class ResidualsWatch(Watch):
    """The blocks cannot rebuild such a model, so it decays the evidence and offsets what comes."""

    held = 0.0
    """The weight of the outcomes that the model holds."""

    scatter = 1.0
    """How many outcomes count as one, because each arm's mean scatters from block to block."""

    signed = False
    """Whether any outcome has been negative."""

    recent: tuple[float, float] = (0.0, 0.0)
    """The sums of the errors and of the slopes since the level was last moved."""

    def learn(self, undo: Undo, model: Watched, feedback: Feedback, now: float) -> None:
        """A log is learned a block at a time, so that each is learned at its own level."""
        if feedback.periods is None or feedback.weights.sum() < 2 * self.size:
            self._learn(undo, model, feedback, now)
            return
        values = feedback.weights[:, None]
        blocks = Blocks(values[:0, :0, None]).plus(
            0 * feedback.arms, feedback.periods, values, self.size
        )
        for _, rows in group_rows(blocks.starts.searchsorted(feedback.periods, "right")):
            part = feedback if len(rows) == len(values) else feedback.take(rows)
            self._learn(undo, model, part, now)

    def lose_order_since(self, period: float) -> None:
        """The model learned the hits first, which biased its errors, so they are all dropped."""
        self.flush()
        self._forget_blocks()
        self.unreviewed, self.recent = 0.0, (0.0, 0.0)

    def _learn(self, undo: Undo, model: Watched, feedback: Feedback, now: float) -> None:
        weights, y = feedback.weights, as_floats(feedback.outcomes)
        weight = weights.item() if len(y) == 1 else float(weights.sum())
        finite = np.count_nonzero(np.isfinite(y)) == len(y)
        # A prediction says little if the call outweighs all before it, or a subclass changes y.
        afterwards = weight > self.held * self.fade or not finite or model.changes_outcomes
        if not afterwards:
            self._watch(undo, model, feedback, y, now, weight)
        excess = self.dispersion * self.scatter
        taught = feedback if excess == 1 else scaled(feedback, 1 / excess)
        if self.level:
            taught = replace(taught, offsets=_offsets_plus(feedback, self.level))
        y = model.teach(undo, taught)
        if afterwards and y.ndim == 1:
            self.checkpoint(undo)
            if not self.changes:  # the learners may have come with evidence of their own
                count = sum(float(stack.count.sum()) for stack, _ in model.stacks())
                self.held = (count - weight) / self.fade
            self._watch(undo, model, feedback, y, now, weight)

    def _watch(
        self, undo: Undo, model: Watched, feedback: Feedback, y: Floats, now: float, weight: float
    ) -> None:
        """Record the errors of these outcomes, and review the evidence if that is due."""
        undo.call(self._cut, len(self.pending), self.unreviewed, self.held, self.outcomes)
        self.unreviewed, self.outcomes = self.unreviewed + weight, self.outcomes + weight
        self.held += weight / self.fade
        if not self.signed and (y.item() if len(y) == 1 else y.min()) < 0:
            undo.call(setattr, self, "signed", False)
            self.signed = True
        if len(y) > MOST_ROWS:
            sample = np.linspace(0, len(y) - 1, MOST_ROWS).astype(np.intp)
            feedback, y = feedback.take(sample), y[sample]
        if not self._record_one(model, feedback, y, now):
            self.checkpoint(undo)
            self.flush()
            link = model.stacks()[0][0].posterior.link if len(model.stacks()) == 1 else None
            offsets = _offsets_plus(feedback, self.level - self.mean_level)
            mean = model.predictions(replace(feedback, offsets=offsets if offsets.any() else None))
            tokens, index = self._tokens_of(feedback.candidates, feedback.arms)
            times = np.full(len(y), now) if feedback.periods is None else feedback.periods
            seen = 1 if feedback.exposures is None else feedback.exposures
            weights = feedback.weights * (1 if feedback.importance is None else feedback.importance)
            slopes = 1 + 0 * y if link is None else link.variance(mean)
            rows = self._groups(tokens, feedback.candidates.known)[index]
            self._record(rows, times, y - seen * mean, weights, seen * slopes)
        self.review_if_due(undo, model)

    def _record_one(self, model: Watched, feedback: Feedback, y: Floats, now: float) -> bool:
        """Fast path for one plain outcome. Returns False if it does not apply."""
        if len(y) > 1 or not (feedback.exposures is feedback.importance is None):
            return False
        stack, mean = model.expected(feedback)
        if mean is None:
            return False
        mean += self.level + (0 if feedback.offsets is None else feedback.offsets.item())
        token, slope = feedback.candidates.tokens[feedback.arms.item()], 1.0
        if link := stack.posterior.link:
            slope = link.variance(mean := float(link.mean(mean)))
        time = now if feedback.periods is None else feedback.periods.item()
        weight, is_arm = feedback.weights.item() / self.fade, token in feedback.candidates.known
        self.pending.append((token, is_arm, time, y.item() - mean, weight, slope))
        return True

    def _cut(self, length: int, *counts: float) -> None:
        del self.pending[length:]
        self.unreviewed, self.held, self.outcomes = counts

    def _add_pending(self, columns: list[Any]) -> None:
        tokens, are_arms, *numbers = columns
        self._record(self._groups(tokens, set(compress(tokens, are_arms))), *np.array(numbers))

    def _groups(self, tokens: list[Any], arms: Container[Any]) -> Ints:
        """The first arms each have a group of their own. Other tokens are spread by a hash."""
        self._row_of([t for t in dict.fromkeys(tokens) if t in arms][: GROUPS - len(self.rows)])
        hashes = (zlib.crc32(ascii(token).encode()) % GROUPS for token in tokens)
        return np.fromiter(map(self.rows.get, tokens, hashes), np.intp, len(tokens))

    def _record(
        self, rows: Ints, times: Floats, errors: Floats, weights: Floats, slopes: Floats
    ) -> None:
        """The errors are kept as they would be with no level, so that the level's moves show."""
        values = np.column_stack([1 + 0 * errors, slopes, errors**2, errors + self.level * slopes])
        self._add(rows, times, values * weights[:, None])
        error, slope = self.recent
        self.recent = error + float(weights @ errors), slope + float(weights @ slopes)

    def _decay_totals(self, factor: float) -> None:
        self.held *= factor

    def review(self, undo: Undo, model: Watched) -> None:
        self._start_review(undo)
        stacks, traffic = [stack for stack, _ in model.stacks()], self.blocks.traffic
        posterior, one_kind = stacks[0].posterior, len(stacks) == 1
        weights = posterior.weights_in_use * len(stacks[0].count)
        # The latest half of the traffic shows the noise, with less of the model's own error.
        latest = self.blocks.sums[:, traffic.cumsum() > traffic.sum() / 2].sum(axis=(0, 1))
        if not latest[SQUARES] > 0 < latest[SLOPE]:
            return
        if one_kind and self.held > 10 * weights:
            self._allow_for_noise(undo, model, posterior, latest)
        noise, unit = self._noise_and_unit(stacks, latest)
        z, plain, outliers = self._mean_errors(noise, unit)
        by_outcome = plain.sum() / traffic.sum()
        precision = plain / (1 + plain * self._model_error(weights, by_outcome))
        outcomes_per_weight = self.held / weights
        # A cell with an outlier counts for less. That biases skewed errors, so not in a trend.
        robust = precision / (1 + precision * outliers)
        found = self._weigh(z, robust, len(traffic))
        scattered = precision / (1 + precision * found.scatter)
        trend = by_outcome * outcomes_per_weight > SETTLED and changes.lag_grows(z, scattered)
        if self._past_misleads(found, changes.trend(z, robust), trend):
            # Each weight is left about as uncertain as the errors have moved.
            move = changes.largest_move(z, robust)
            self._forget(undo, model, 1 / (1 + 4 * move * by_outcome * outcomes_per_weight))
            return
        self._allow_for_scatter(undo, model, found, plain)
        if (self.drifts or self.named_periods) and one_kind and posterior.takes_offsets:
            step = max(found.level_variance(traffic[-1] / traffic.sum()), LEAST_STEP) * unit**2
            if not self.named_periods:  # the level might take up what a young model has to learn
                step *= precision[:, -1].sum() / (plain[:, -1].sum() + 1e-300)
            self._move_level(step / noise, 1.5 if posterior.link else np.inf)
        self.recent = 0.0, 0.0

    def _past_misleads(self, found: Explanations, slope: float, trend: bool) -> bool:
        """Report what is found. True after a jump, or if it has been pooling different levels."""
        smooth = changes.trend_fits_better(slope, found)
        if not smooth and self._report_jump(found):
            return True
        if shared := found.against_steady > REFUTED and (smooth or found.shared_drift > 0.5):
            self._report("shared")
        pooled, self.drifts = not self.drifts, bool(self.drifts or shared or trend)
        return pooled and self.drifts and not self.named_periods

    def _forget(self, undo: Undo, model: Watched, kept: float) -> None:
        model.scale(undo, kept)
        self.held, self.recent = self.held * kept, (0.0, 0.0)
        self._forget_blocks()

    def _noise_and_unit(self, stacks: list[Stack], latest: Floats) -> tuple[float, float]:
        """The variance of an error for each unit of slope, and the unit in which means move."""
        linked, noise = stacks[0].posterior.link is not None, latest[SQUARES] / latest[SLOPE]
        if linked and len(stacks) == 1:
            noise = max(noise, 1.0)
        unit = 0.5 * np.sqrt(noise * latest[WEIGHT] / latest[SLOPE])
        if linked:
            return noise, min(unit, 1.0)
        count, total = np.sum([(stack.count.sum(), stack.total.sum()) for stack in stacks], axis=0)
        if not self.signed and total > 0 < count:  # rare events move by a share of their mean
            return noise, min(unit, total / count)
        return noise, unit

    def _mean_errors(self, noise: float, unit: float) -> tuple[Floats, Floats, Floats]:
        """Each cell's mean error in units, its precision, and the variance that outliers add."""
        sums = self.blocks.sums
        slopes = np.maximum(sums[..., SLOPE], 1e-9 * sums[..., WEIGHT])  # a sure guess may be wrong
        # Errors were larger while the model knew less.
        so_far = sums[..., SQUARES].sum(axis=0).cumsum() / (slopes.sum(axis=0).cumsum() + 1e-300)
        noises = np.maximum(so_far, noise)
        return (
            sums[..., ERROR] / np.maximum(slopes, 1e-300) / unit,
            unit**2 * slopes / noises,
            (sums[..., SQUARES] - noises * slopes).clip(0) / (unit * slopes + 1e-150) ** 2,
        )

    def _model_error(self, weights: int, information_by_outcome: float) -> Floats:
        """For each block, the variance that a model which is still learning adds to its cells."""
        held = np.maximum(self.held - self.blocks.traffic[::-1].cumsum()[::-1], 0) + 1
        information = information_by_outcome * held
        optimism = OPTIMISM * min(weights, MOST_WEIGHTS) / information
        return np.asarray(len(self.blocks.sums) * (UNSETTLED / information + optimism**2))

    def _move_level(self, step: float, most: float) -> None:
        """Follow the recent errors. `step` is the variance of the level's move, over the noise."""
        (error, slope), latest = self.recent, float(self.blocks.traffic[-1])
        self.level += float(np.clip(error * step / (1 + step * slope), -most, most))
        self.mean_level += (self.level - self.mean_level) * latest / max(self.held, latest)

    def _allow_for_scatter(
        self, undo: Undo, model: Watched, found: Explanations, precision: Floats
    ) -> None:
        """Discount the evidence if each arm's mean scatters from block to block."""
        scatter = 1.0
        if found.against_steady > REFUTED:
            scatter = float(precision.sum() / (precision / (1 + precision * found.scatter)).sum())
        if abs(scatter / self.scatter - 1) > 0.3:
            model.scale(undo, self.scatter / scatter)
            self.scatter = scatter
        if self.scatter > 1 and found.scatter_is_sure:
            self._report("variance")

    def _allow_for_noise(self, undo: Undo, model: Watched, posterior: Any, latest: Floats) -> None:
        if (allowed := posterior.outcome_variance(np.array(0.5))) is None:
            return
        before, allowed = self.dispersion, latest[SLOPE] * (1 if posterior.link else allowed.item())
        self._find_dispersion(latest[SQUARES] / MODEL_ERROR, allowed, latest[WEIGHT], latest[SLOPE])
        if self.dispersion > 1:
            self.dispersion *= MODEL_ERROR
        if abs(self.dispersion / before - 1) > 0.1:
            model.scale(undo, before / self.dispersion)
        else:
            self.dispersion = before


def _offsets_plus(feedback: Feedback, level: float) -> Floats:
    given = np.zeros(len(feedback.arms)) if feedback.offsets is None else feedback.offsets
    return given + level
