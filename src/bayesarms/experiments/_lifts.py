"""Lifts over a control, with intervals that hold at every look. See docs/maths.md."""

from typing import NamedTuple

import numpy as np

from bayesarms.core.types import Floats

_SCALES = np.array([0.02, 0.15, 0.7])
_WEIGHTS = np.array([0.125, 0.75, 0.125])
"""The intervals are tightest for lifts of these sizes, with these weights, and hold for any."""

_LOWER_SHARE = 0.8
"""The share of the error rate that the lower end gets, since it decides wins and harms."""


class Cells(NamedTuple):
    """One metric's outcomes. Each array has shape (arms, strata), with the control first."""

    count: Floats  # type: ignore[assignment]
    total: Floats
    squares: Floats  # of deviations from the cell's own mean


class Lifts(NamedTuple):
    """Each arm's mean relative to the control's, less 1, and the ends of its interval."""

    lift: Floats
    lower: Floats
    upper: Floats


def binary_cells(successes: Floats, trials: Floats) -> Cells:
    return Cells(trials, successes, successes * (1 - successes / np.maximum(trials, 1e-300)))


def stratum_sums(cells: Cells) -> Floats:
    """What each stratum adds to the sums that `lifts` takes, of shape (6, arms - 1, strata).

    A stratum with n outcomes of an arm and m of the control has the weight n m / (n + m), the
    precision of their difference. Both means get that weight, so drift moves them alike.
    """
    count = np.where(cells.count > 0, cells.count, 1)
    mean, n, m = cells.total / count, count[1:], count[:1]
    weight = cells.count[1:] * cells.count[:1] / (n + m)
    squares = cells.squares[1:] + cells.squares[:1] + weight * (mean[1:] - mean[:1]) ** 2
    pooled = squares / np.maximum(n + m - 1, 1)
    # A cell's mean uses up one degree of freedom. Adding the pooled variance makes up for it.
    arm_variance = (cells.squares[1:] + pooled) * (weight / n) ** 2
    control_variance = (cells.squares[:1] + pooled) * (weight / m) ** 2
    means = weight * mean[1:], weight * mean[:1]
    return np.array([weight, *means, arm_variance, control_variance, weight * pooled])


def lifts(sums: Floats, level: float, binary: bool, signed: bool = False) -> Lifts:
    """Lifts whose intervals all hold at once, from `stratum_sums` added up over the strata.

    A ratio r is ruled out when arm - r * control is too far from 0 by two estimates of its
    variance. The arms' own variances are too small while one arm has yet to see its large
    outcomes; the pooled variance is too small when the arm with less traffic varies more.
    """
    weight, arm, control, arm_variance, control_variance, pooled = sums
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        middle = (arm + control) / 2
        # Outcomes that are all alike do not prove a variance of 0: allow for three more failures.
        pooled = pooled + np.where(binary | (pooled == 0), 3 * (middle / weight) ** 2, 0)
        ends = []
        for side, part in enumerate((_LOWER_SHARE, 1 - _LOWER_SHARE)):
            limit = _squared_limit(middle**2 / pooled, 2 * part * (1 - level) / len(arm))
            of_control, of_arm = (
                control**2 - limit * control_variance,
                arm**2 - limit * arm_variance,
            )
            own = _roots(of_control, arm * control, of_arm)[side]
            shared = _roots(control**2, arm * control + limit * pooled / 2, arm**2)[side]
            # There is no bound on a ratio whose denominator may be 0.
            if side:
                ends.append(np.where(of_control > 0, np.fmax(own, shared), np.inf))
            elif signed:
                ends.append(np.where(of_control > 0, np.fmin(own, shared), -np.inf))
            else:
                ends.append(np.where(of_arm > 0, np.fmin(own, shared), 0))
        known = (weight > 0) & (control >= 0)
        return Lifts(*(np.where(known, r - 1, np.nan) for r in (arm / control, *ends)))


def _roots(a: Floats, b: Floats, c: Floats) -> tuple[Floats, Floats]:
    """The roots of a r² - 2 b r + c. For b > 0 the first is the smaller, and is right at a = 0."""
    root = np.sqrt(np.maximum(b**2 - a * c, 0))
    return np.where(b >= 0, c / (b + root), (b - root) / a), (b + root) / a


def _squared_limit(precision: Floats, risk: float) -> Floats:
    """The squared z-score that a true lift ever exceeds with probability at most `risk`.

    It is where a mixture of Robbins's normal-mixture martingales reaches 1 / risk. `precision`
    is one over the variance of the estimated lift.
    """
    gain = np.maximum(np.nan_to_num(precision), 1e-6)[..., None] * _SCALES**2
    slope, start = gain / (1 + gain) / 2, np.log(_WEIGHTS * risk) - np.log1p(gain) / 2
    limit = (-start / slope).min(axis=-1)
    for _ in range(4):  # Newton's method on a convex function, from above
        parts = np.exp(start + slope * limit[..., None])
        total = parts.sum(axis=-1)
        limit = limit - np.log(total) * total / (parts * slope).sum(axis=-1)
    return np.asarray(limit)
