"""From a weighted log to estimates, their intervals, and reasons to doubt them."""

import math
from typing import Any

import numpy as np
from scipy.special import ndtri

from bayesarms.core.types import Floats
from bayesarms.evaluation._result import Estimate, Evaluation
from bayesarms.evaluation._targets import listed

LEAST_ROWS = 100
LEAST_EVENTS = 10
TOLERANCE = 0.01
"""The share of the target's choices that the log may miss and still be reliable."""


class Weighted:
    """Rewards `y`, each with the target's probability of its arm over the logged one.

    `unseen` is the target's share of choices on each arm that the log never shows, and `noise` the
    variance that comes of estimating the target's probabilities.
    """

    def __init__(
        self, weight: Floats, y: Floats, unseen: dict[Any, float], noise: float, level: float
    ) -> None:
        self.weight, self.y, self.unseen, self.noise, self.level = weight, y, unseen, noise, level
        self.low, self.high = reward_range(y)
        self.z = float(ndtri((1 + level) / 2))
        # True weights average 1. Whatever they fall short by, past chance, the log has not seen.
        self.mass, self.mass_error = float(weight.mean()), float(weight.std()) / math.sqrt(len(y))
        self.missing = max(sum(unseen.values()), 1 - self.mass - self.z * self.mass_error)

    def evaluation(self, robust: Floats) -> Evaluation:
        """`robust` holds each row's term of the doubly robust estimate."""
        weight, y = self.weight, self.y
        ipw = self._estimate(weight * y, weight.max(), centred=False)
        snipw = Estimate(math.nan, self.low, self.high)
        if self.mass:
            scaled = weight / self.mass
            value = (scaled * y).mean()
            snipw = self._estimate(value + scaled * (y - value), scaled.max())
        dr = self._estimate(robust, weight.max())
        return Evaluation(ipw, snipw, dr, effective(weight), self._doubts(snipw.value), self.level)

    def _estimate(self, terms: Floats, heaviest: float, centred: bool = True) -> Estimate:
        """The mean of the terms, with a normal interval that fears what the log has not shown.

        Each end is worked out as if the log had one more row, with the heaviest weight and the
        most extreme reward on that side, and as if all the missing choices earned that reward.
        A `centred` estimator weights a reward's distance from about its own value, not from 0.
        """
        rows, value = len(terms), float(terms.mean())
        origin = value if centred else 0.0
        reach = np.array([self.low, self.high]) - origin
        sides = np.array([-1, 1])
        extra = np.maximum(np.maximum(sides * reach * heaviest, 0) + sides * (origin - value), 0)
        error = np.sqrt(terms.var() / rows + (extra / rows) ** 2 + self.noise)
        margin = self.z * error + extra / rows + self.missing * np.maximum(sides * reach, 0)
        lower, upper = (value + sides * margin).tolist()
        if self.low >= 0:
            lower = max(lower, min(value, 0.0))
        if (self.low, self.high) == (0, 1):
            upper = min(upper, max(value, 1.0))
        return Estimate(value, lower, upper)

    def _doubts(self, value: float) -> tuple[str, ...]:
        weight, y, reasons = self.weight, self.y, []
        if (share := sum(self.unseen.values())) > TOLERANCE:
            arms = listed(sorted(self.unseen, key=self.unseen.__getitem__, reverse=True))
            reasons.append(
                f"The target gives {share:.1%} of its choices to arms that the log never "
                f"shows: {arms}."
            )
        gap = max(self.mass - 1, 1 - share - self.mass)
        if gap > max(4 * self.mass_error, TOLERANCE):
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
        return tuple(reasons)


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
