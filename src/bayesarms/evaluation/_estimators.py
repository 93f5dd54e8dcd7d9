"""From a weighted log to estimates, their intervals, and reasons to doubt them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from bayesarms.core import Estimate
from bayesarms.core.types import LARGEST, Floats
from bayesarms.evaluation._logged import Slates
from bayesarms.evaluation._result import Evaluation
from bayesarms.evaluation._targets import listed

LEAST_ROWS = 100
LEAST_EVENTS = 10
TOLERANCE = 0.01
"""The share of the target's choices that the log may miss and still be reliable."""

SIDES = np.array([-1, 1])
"""Arrays of two numbers are about an interval's lower end and its upper end."""


class Terms(NamedTuple):
    """One estimator on one slot's rows: the mean of `values`, and how far it might be off."""

    values: Floats
    one_more_row: Floats
    """How far one more row would move the mean, with the heaviest weight and an extreme reward."""
    worst_row: Floats
    """As `one_more_row`, but with the heaviest weight that was possible rather than seen."""
    missing: Floats
    """How far the choices that the log lacks would move the mean, with an extreme reward."""


@dataclass
class Weighted:
    """One slot's rows with their weights, and limits on what those rows may have failed to show."""

    weight: Floats  # the target's probability of each row's arm, over the logged one
    y: Floats
    robust: Floats  # each row's term of the doubly robust estimate
    low: float  # the lowest reward
    high: float
    unseen: dict[Any, float]  # the target's share of choices on each arm that the log never shows
    heaviest: float  # the most that a row might have weighed, or LARGEST if there is no limit
    noise: float  # variance that the rows do not show, as from estimated probabilities
    level: float

    def __post_init__(self) -> None:
        weight, y, level = self.weight, self.y, self.level
        self.z = float(ndtri((1 + level) / 2))
        # True weights average 1. A shortfall beyond chance is choices that the log lacks.
        self.mass, self.mass_error = float(weight.mean()), float(weight.std()) / math.sqrt(len(y))
        self.missing = max(sum(self.unseen.values()), 1 - self.mass - self.z * self.mass_error)
        scale = 1 / self.mass if self.mass else math.nan
        self.value = float(weight @ y) / len(y) * scale
        self.ipw = self._terms(weight * y, centred=False)
        self.snipw = self._terms(self.value + scale * weight * (y - self.value), scale)
        self.dr = self._terms(self.robust)

    def _terms(self, values: Floats, scale: float = 1.0, centred: bool = True) -> Terms:
        """A `centred` estimator weights a reward's distance from about its own value, not 0."""
        value = float(values.mean())
        origin = value if centred else 0.0
        reach = np.maximum(SIDES * (np.array([self.low, self.high]) - origin), 0)
        seen, possible = (
            np.maximum(reach * scale * heaviest + SIDES * (origin - value), 0) / len(values)
            for heaviest in (self.weight.max(), self.heaviest)
        )
        return Terms(values, seen, possible, self.missing * reach)

    def doubts(self) -> list[str]:
        weight, y, value, reasons = self.weight, self.y, self.value, []
        if (share := sum(self.unseen.values())) > TOLERANCE:
            arms = listed(sorted(self.unseen, key=self.unseen.__getitem__, reverse=True))
            reasons.append(
                f"The target gives {share:.1%} of its choices to arms that the log never "
                f"shows: {arms}."
            )
        gap = max(self.mass - 1, 1 - share - self.mass)
        errors = self.z if self.heaviest == LARGEST and self.mass < 1 else 4
        if gap > max(errors * self.mass_error, TOLERANCE):
            reasons.append(
                f"The weights average {self.mass:.3g}, not 1: the log lacks choices that the "
                "target makes, or its probabilities are wrong."
            )
        sway = weight.max() * max(self.high - value, value - self.low)
        others = np.linalg.norm(np.delete(weight * (y - value), weight.argmax()))
        if (size := effective(weight)) < LEAST_ROWS:
            short = len(y) < max(LEAST_ROWS, 2 * size)
            cause = "The log is short" if short else "A few heavy weights rule the log"
            reasons.append(
                f"{cause}: its {len(y):,} rows count for {size:.1f}, and {LEAST_ROWS} are needed."
            )
        elif 0 < 2 * others < sway:
            reasons.append(
                f"One row has the heavy weight {weight.max():,.1f}: its reward alone could move "
                f"the estimates by {sway / len(y):.2g}, over twice the other rows' standard error."
            )
        if self.mass:
            usual = np.quantile(y[weight > 0], 0.5, method="lower")
            if (events := effective(weight * (y != usual))) < LEAST_EVENTS:
                reasons.append(
                    f"Too few clicks or other rewards that differ from {usual:g}: after weighting "
                    f"they count for {events:.1f}, and {LEAST_EVENTS} are needed."
                )
        return reasons


def evaluation(parts: list[Weighted], slates: Slates, reasons: list[str]) -> Evaluation:
    """The estimates of a slate's reward, from those of its slots."""
    bounds = _bounds(parts, slates)
    ipw, snipw, dr = (
        _estimate(terms, parts, slates, bounds)
        for terms in zip(*((part.ipw, part.snipw, part.dr) for part in parts), strict=True)
    )
    size = min(effective(part.weight) for part in parts)
    return Evaluation(ipw, snipw, dr, size, tuple(reasons), parts[0].level)


def _bounds(parts: list[Weighted], slates: Slates) -> Floats:
    """An interval that holds however many of the target's choices the log could not have made.

    Such choices earn at most `high`, so the truth is at most the mean of `high + w (y - high)`.
    """
    totals = [
        slates.total([limit + part.weight * (part.y - limit) for part in parts])
        for limit in (parts[0].low, parts[0].high)
    ]
    values, variances = np.transpose(totals)
    return np.asarray(values + SIDES * parts[0].z * np.sqrt(variances))


def _interval(
    terms: Sequence[Terms], parts: list[Weighted], slates: Slates, bounds: Floats
) -> list[float]:
    """The mean of the terms, with a normal interval that allows for what the log has not shown.

    Each end is worked out as if the log had one more row, with the heaviest weight and the most
    extreme reward on that side, and as if all the missing choices earned that reward. A weight
    heavier than any seen moves an end no further than the `bounds`.
    """
    shares = slates.shares
    value, variance = slates.total([own.values for own in terms])
    errors = np.sqrt([part.noise for part in parts]).reshape(-1, len(shares)) @ shares
    row = (shares[:, None, None] * [(own.one_more_row, own.worst_row) for own in terms]).max(axis=0)
    missing = shares @ [own.missing for own in terms]
    usual, worst = parts[0].z * np.sqrt(variance + row**2 + errors @ errors) + row + missing
    margin = np.maximum(usual, np.minimum(worst, SIDES * (bounds - value)))
    return [value, *(value + SIDES * margin).tolist()]


def _estimate(
    terms: Sequence[Terms], parts: list[Weighted], slates: Slates, bounds: Floats
) -> Estimate:
    """`_interval`, kept within what rewards can be."""
    low, high = parts[0].low, parts[0].high
    value, lower, upper = _interval(terms, parts, slates, bounds)
    if math.isnan(value):
        return Estimate(value, low * slates.length, high * slates.length)
    if low >= 0:
        lower = max(lower, min(value, 0.0))
    if (low, high) == (0, 1):
        upper = min(upper, max(value, slates.length))
    return Estimate(value, lower, upper)


def gain(target: list[Weighted], baseline: list[Weighted], slates: Slates) -> Estimate:
    """The doubly robust difference. It is paired by row, so noise that the two share cancels."""
    terms = [
        Terms(
            ours.dr.values - theirs.dr.values,
            np.maximum(ours.dr.one_more_row, theirs.dr.one_more_row[::-1]),
            np.maximum(ours.dr.worst_row, theirs.dr.worst_row[::-1]),
            ours.dr.missing + theirs.dr.missing[::-1],
        )
        for ours, theirs in zip(target, baseline, strict=True)
    ]
    bounds = _bounds(target, slates) - _bounds(baseline, slates)[::-1]
    return Estimate(*_interval(terms, target + baseline, slates, bounds))


def reward_range(y: Floats) -> tuple[float, float]:
    """The rewards' extremes. If all are alike, they might also have been 0, or if 0, then 1."""
    low, high = float(y.min()), float(y.max())
    return (low, high) if low < high else (min(low, 0.0), max(high, 0.0) if high else 1.0)


def effective(weight: Floats) -> float:
    """How many equal weights would give a mean as steady as these do."""
    if not weight.any():
        return 0.0
    scaled = weight / weight.max()
    return float(scaled.sum() ** 2 / (scaled @ scaled))
