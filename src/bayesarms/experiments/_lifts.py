"""Differences and lifts over a control, and their intervals. See docs/maths.md."""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, chdtri, stdtrit

from bayesarms.core.types import Bools, Floats
from bayesarms.experiments._sums import Pairs

_SCALES = np.array([0.02, 0.15, 0.7])
_WEIGHTS = np.array([0.125, 0.75, 0.125])
"""The intervals are tightest for lifts of these sizes, with these weights, and hold for any."""

_DECIDING_SHARE = 0.8
"""Under peeking, the share of the error rate that goes to the end that decides wins and harms."""

LEAST_VISITORS = 50
"""The normal approximation is not trusted to name a winner with fewer, in the arm or control."""

LEAST_PERIODS = 4
"""Fewer periods of totals cannot show whether they scatter more than their trials allow."""


class Lifts(NamedTuple):
    """Each arm's lift over the control, or its difference from it, and the ends of its interval."""

    lift: Floats
    lower: Floats
    upper: Floats


class Rule(NamedTuple):
    """How a metric is judged."""

    risk: float  # that any arm's interval misses
    peek: bool
    direction: int = 1  # 1 to look for a rise, and -1 for a fall

    def squared_limits(self, precision: Floats, freedom: Floats, arms: int) -> list[Floats]:
        """The squared z-scores at the lower and the upper end of an interval."""
        if not self.peek:
            return [stdtrit(freedom, self.risk / 2 / arms) ** 2] * 2
        shares = (_DECIDING_SHARE, 1 - _DECIDING_SHARE)[:: self.direction]
        return [_squared_limit(precision, 2 * share * self.risk / arms) for share in shares]


@np.errstate(divide="ignore", invalid="ignore", over="ignore")
def contrasts(
    sums: Pairs, extreme: Floats, rule: Rule, signed: bool, scatter: Floats | float = 1.0
) -> tuple[Lifts, Lifts, Bools]:
    """Intervals for all arms at once, from `pair_sums` added up over the strata.

    Returns the lifts, the differences, and whether each arm is shown to differ in the rule's
    direction. That last is judged by the larger of two variances. The arms' own are too small while
    one has yet to see its large outcomes, and the pooled one is too small when the arm with less
    traffic varies more. `extreme` is the largest deviation of a visitor in any arm. Each arm's
    variance is at least what two such deviations would give.
    """
    (arm, control), plain, pooled, slope = _linearise(sums, sums)
    # If all outcomes are equal, allow for a deviation as large as they are, or 1 if they are 0.
    alike = np.where((arm == 0) & (control == 0), slope, (abs(arm) + abs(control)) / 2)
    extreme = np.where(extreme > 0, extreme * slope, alike)
    floor = 2 * extreme**2 * sums.leverage / sums.visitors / sums.weight**2
    plain, own, pooled = plain * scatter, np.maximum(plain * scatter, floor), pooled * scatter
    cautious = np.maximum(own.sum(axis=0), pooled)

    precision = ((arm + control) / 2) ** 2 / np.where(pooled > 0, pooled, cautious)
    # If the mean is near 0, measure effects against a fifth of a standard deviation in its place.
    precision = np.where(signed & (precision < 25), np.fmax(precision, sums.weight / 25), precision)
    welch = (not rule.peek) & (plain > 0).all(axis=0)
    own, pooled = np.where(welch, plain, own), np.where(welch, 0, pooled)
    freedom = own.sum(axis=0) ** 2 / (own**2 / np.maximum(sums.visitors - 1, 1)).sum(axis=0)
    limits = rule.squared_limits(precision, freedom, len(arm))

    gap, error = arm - control, np.sqrt(np.maximum(own.sum(axis=0), pooled))
    differences = Lifts(gap, gap - np.sqrt(limits[0]) * error, gap + np.sqrt(limits[1]) * error)
    shown = rule.direction * gap > np.sqrt(limits[rule.direction < 0] * cautious)
    return lifts(arm, control, own, pooled, limits, signed), differences, shown


@np.errstate(divide="ignore", invalid="ignore", over="ignore")
def lifts(
    arm: Floats, control: Floats, own: Floats, pooled: Floats, limits: list[Floats], signed: bool
) -> Lifts:
    """Fieller's interval: a ratio r is ruled out when arm - r * control is too far from 0."""
    sign = np.where(control < 0, -1, 1)
    arm, control, ends = sign * arm, sign * control, []
    for side, limit in zip((-sign, sign), limits, strict=True):
        of_arm, of_control = np.array([arm, control]) ** 2 - limit * own
        # The pooled variance grows with r, as that of positive outcomes does. Near 0 it need not.
        positive = (arm >= 0) & ((not signed) | ((of_arm > 0) & (of_control > 0)))
        wider = np.where(positive, 1, np.fmax(pooled / own.sum(axis=0), 1))
        of_arm, of_control = np.array([arm, control]) ** 2 - limit * own * wider
        by_own = _root(of_control, arm * control, of_arm, side)
        by_pooled = _root(control**2, arm * control + limit * pooled / 2, arm**2, side)
        end = np.where(positive, side * np.fmax(side * by_own, side * by_pooled), by_own)
        # A ratio whose denominator may be 0 has no bound, except from below if it is positive.
        end = np.where(of_control > 0, end, np.where(positive & (side < 0), end, side * np.inf))
        ends.append(np.where(positive & (side < 0) & (of_arm <= 0), 0, end))
    known = ~np.isnan(arm - control)
    return Lifts(*(np.where(known, sign * (r - 1), np.nan) for r in (arm / control, *ends)))


@np.errstate(divide="ignore", invalid="ignore", over="ignore")
def scatter_of_periods(parts: Pairs) -> Floats:
    """How many times more each arm's effect varies between periods than chance allows, or else 1.

    `parts` has each period's own sums. The effect may hold still as a lift or as a difference.
    """
    whole = Pairs(*(part.sum(axis=-1, keepdims=True) for part in parts))
    (arm, control), own, pooled, _ = _linearise(parts, whole)
    ratio = arm.sum(axis=-1, keepdims=True) / control.sum(axis=-1, keepdims=True)
    gap = (arm - control).sum(axis=-1, keepdims=True) * parts.weight / whole.weight
    variance = np.maximum(own.sum(axis=0), pooled)
    # Satterthwaite's degrees of freedom: periods with little weight count for little.
    count = variance.sum(axis=-1) ** 2 / (variance**2).sum(axis=-1)
    errors = np.array([(arm - ratio * control) / np.sqrt((1 + ratio**2) / 2), arm - control - gap])
    statistic = count * np.fmin(*(errors**2).sum(axis=-1)) / variance.sum(axis=-1)
    refuted = (count > 2) & (chdtrc(count - 1, statistic) < 0.02)
    return np.where(refuted, statistic / chdtri(count - 1, 0.75), 1)[:, None]


def _linearise(sums: Pairs, whole: Pairs) -> tuple[Floats, Floats, Floats, Floats]:
    """What `sums` add to the two means of `whole`, to their variances and to the pooled variance.

    A ratio is linearised about its value in `whole`, which is the delta method. The last result
    converts a deviation of the numerator to the metric's unit.
    """
    total = np.concatenate([whole.total, whole.total.mean(axis=0, keepdims=True)])
    if total.shape[1] == 1:
        gradient, offset = np.ones_like(total) / whole.weight, np.zeros(())
    else:
        ratio = total[:, 0] / total[:, 1]
        gradient = np.stack([np.ones_like(ratio), -ratio], axis=1) / total[:, 1:]
        offset = ratio[:2] * sums.weight / whole.weight
    products = gradient[:, None] * gradient[:, :, None]
    return (
        (gradient[:2] * sums.total).sum(axis=1) + offset,
        (products[:2] * sums.variance).sum(axis=(1, 2)).clip(0),
        (products[2] * sums.pooled).sum(axis=(0, 1)).clip(0),
        gradient[2, 0] * whole.weight,
    )


def _root(a: Floats, b: Floats, c: Floats, side: Floats) -> Floats:
    """The smaller (side -1) or larger root of a r² - 2 b r + c. The smaller is right at a = 0."""
    root = np.sqrt(np.maximum(b**2 - a * c, 0))
    return np.where((side < 0) & (b >= 0), c / (b + root), (b + side * root) / a)


def _squared_limit(precision: Floats, risk: float) -> Floats:
    """The squared z-score that a true lift ever exceeds with probability at most `risk`.

    It is where a mixture of Robbins's normal-mixture martingales reaches 1 / risk. `precision`
    is one over the variance of the estimated lift.
    """
    gain = np.nan_to_num(precision).clip(1e-6, 1e100)[..., None] * _SCALES**2
    slope, start = gain / (1 + gain) / 2, np.log(_WEIGHTS * risk) - np.log1p(gain) / 2
    limit = (-start / slope).min(axis=-1)
    for _ in range(4):  # Newton's method on a convex function, from above
        parts = np.exp(start + slope * limit[..., None])
        total = parts.sum(axis=-1)
        limit = limit - np.log(total) * total / (parts * slope).sum(axis=-1)
    return np.asarray(limit)
