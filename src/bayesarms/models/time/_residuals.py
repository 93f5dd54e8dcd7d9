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
from bayesarms.models.time._blocks import Blocks
from bayesarms.models.time._watch import REFUTED, Watch, Watched, scaled
from bayesarms.posteriors import changes
from bayesarms.posteriors.changes import Explanations

WEIGHT, SLOPE, SQUARES, ERROR = range(4)
"""The kinds of sum. A slope is that of the mean in the prediction, which is 1 with no link."""

GROUPS = 16
"""Arms and items are watched in this many groups."""

MOST_ROWS, AT_ONCE = 5_000, 1_000
"""Of a longer call, a sample of this many rows is watched. It is predicted in parts."""

UNSETTLED = 4.0
"""While a model is learning, its errors wander with this variance over its outcomes per weight."""

OPTIMISM, MOST_WEIGHTS = 2.0, 1_000
"""A wide prior overrates the chosen arms, by this number over the outcomes for each weight.

That error is shared by all the arms, and fades, so it would look like drift.
"""

LASTING = 2_400
"""A model of raw tables keeps choosing features, so an error lasts for about this many outcomes.

It does not average out over the smaller blocks within them.
"""

SETTLED = 200
"""With this many outcomes for each weight, errors that last are taken for a trend."""

KEPT_AT_DRIFT = 0.15
"""The share that is kept of evidence that was pooled over time, once the arms are seen to drift."""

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
            taught = replace(
                taught,
                offsets=self.level + (0 * y if feedback.offsets is None else feedback.offsets),
            )
        y = model.teach(undo, taught)
        if afterwards and y.ndim == 1:
            self.checkpoint(undo)
            self.held = (
                sum(float(stack.count.sum()) for stack, _ in model.stacks()) / self.fade
                if not self.changes
                else self.held + weight / self.fade
            )
            self.held -= weight / self.fade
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
            offsets = (
                self.level
                - self.mean_level
                + (0 * y if feedback.offsets is None else feedback.offsets)
            )
            mean = _predictions(
                model, replace(feedback, offsets=offsets if offsets.any() else None)
            )
            tokens, index = self._tokens_of(feedback.candidates, feedback.arms)
            times = np.full(len(y), now) if feedback.periods is None else feedback.periods
            seen = 1 if feedback.exposures is None else feedback.exposures
            weights = feedback.weights * (1 if feedback.importance is None else feedback.importance)
            slopes = 1 + 0 * y if link is None else link.variance(mean)
            rows = self._groups(tokens, feedback.candidates.known)[index]
            self._record(rows, times, y - seen * mean, weights, seen * slopes)
        if self.unreviewed >= self.size:
            self._review(undo, model)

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

    def _review(self, undo: Undo, model: Watched) -> None:
        self._start_review(undo)
        stacks, sums, traffic = model.stacks(), self.blocks.sums, self.blocks.traffic
        posterior, one_kind = stacks[0][0].posterior, len(stacks) == 1
        weights = posterior.weights_in_use * len(stacks[0][0].count)
        # The latest half of the traffic shows the noise, with less of the model's own error.
        latest = sums[:, traffic.cumsum() > traffic.sum() / 2].sum(axis=(0, 1))
        if not latest[SQUARES] > 0 < latest[SLOPE]:
            return
        if one_kind and self.held > 10 * weights:
            self._allow_for_noise(undo, model, posterior, latest)
        noise = latest[SQUARES] / latest[SLOPE]
        if posterior.link and one_kind:
            noise = max(noise, 1.0)
        unit = min(
            0.5 * np.sqrt(noise * latest[WEIGHT] / latest[SLOPE]), 1 if posterior.link else np.inf
        )
        unsettled = np.full(len(traffic), UNSETTLED * min(weights, 64))
        if stacks[0][0].accepts_frames:
            unsettled *= np.clip(LASTING / np.maximum(traffic, 1), 1, 6)
        if not (posterior.link or self.signed):  # rare events move by a share of their mean
            count, total = np.sum([(s.count.sum(), s.total.sum()) for s, _ in stacks], axis=0)
            unit = min(unit, total / count) if total > 0 < count else unit
        slopes = np.maximum(sums[..., SLOPE], 1e-9 * sums[..., WEIGHT])  # a sure guess may be wrong
        z = sums[..., ERROR] / np.maximum(slopes, 1e-300) / unit
        precision = unit**2 * slopes / noise
        held = np.maximum(self.held - traffic[::-1].cumsum()[::-1], 0) + 1
        optimism = len(sums) * (OPTIMISM * min(weights, MOST_WEIGHTS) / held) ** 2
        precision /= 1 + precision * (unsettled / held + optimism)
        # A cell with an outlier counts for less. That biases skewed errors, so not in a trend.
        trend = self.held > SETTLED * weights and changes.lag_grows(z, precision)
        precision /= (
            1
            + precision
            * (sums[..., SQUARES] - noise * slopes).clip(0)
            / (unit * slopes + 1e-150) ** 2
        )
        found = self._weigh(z, precision, len(traffic))
        if (jump := self._latest_jump(found)) is not None:
            self._forget_before(undo, model, jump, z, precision, weights)
        else:
            self._allow_for_moves(undo, model, found, precision, trend)
        error, slope = self.recent
        if (
            (self.drifts or self.named_periods)
            and one_kind
            and posterior.takes_offsets
            and slope > 0
        ):
            step = (
                max(found.level_variance(traffic[-1] / traffic.sum()), LEAST_STEP) * unit**2 * slope
            )
            move = error / slope * step / (step + noise)
            self.level += float(np.clip(move, -1.5, 1.5) if posterior.link else move)
            self.mean_level += (self.level - self.mean_level) * float(
                traffic[-1] / max(self.held, traffic[-1])
            )
        self.recent = 0.0, 0.0

    def _allow_for_moves(
        self, undo: Undo, model: Watched, found: Explanations, precision: Floats, trend: bool
    ) -> None:
        """Find shared drift and each arm's own scatter, and discount the evidence for them."""
        refuted, scatter = found.against_steady > REFUTED, 1.0
        if shared := refuted and found.shared_drift > 0.5:
            self._report("shared")
        if not self.drifts and (shared or trend):
            self.drifts = True
            if not self.named_periods:
                model.scale(undo, KEPT_AT_DRIFT)
        if refuted:
            variance = found.scatter
            scatter = float(precision.sum() / (precision / (1 + precision * variance)).sum())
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

    def _forget_before(
        self, undo: Undo, model: Watched, jump: float, z: Floats, precision: Floats, weights: int
    ) -> None:
        """Decay the evidence until each weight is about as uncertain as the jump was large."""
        after = self.blocks.ends >= jump
        new, old = precision @ after + 1e-300, precision @ ~after + 1e-300
        new_mean, old_mean = (precision * z) @ after / new, (precision * z) @ ~after / old
        both = new * old / (new + old)
        size = max(float(both @ (new_mean - old_mean) ** 2 / both.sum()), changes.JUMP**2 / 4)
        information = precision.sum() / self.blocks.traffic.sum() * self.held
        factor = weights / (weights + 4 * information * size)
        model.scale(undo, factor)
        self.held, self.recent = self.held * factor, (0.0, 0.0)
        self._forget()


def _predictions(model: Watched, feedback: Feedback) -> Floats:
    if (rows := len(feedback.arms)) <= AT_ONCE:
        return model.predictions(feedback)
    parts = np.split(np.arange(rows), range(AT_ONCE, rows, AT_ONCE))
    return np.concatenate([model.predictions(feedback.take(part)) for part in parts])
