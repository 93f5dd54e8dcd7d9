"""When an `AutoLearner`'s evidence has changed enough for its prior to be fitted again."""

import numpy as np

from bayesarms.core.types import Floats
from bayesarms.learners.auto._relevance import added_weight
from bayesarms.learners.auto._state import SharedState

REFIT_FACTOR = 1.6
"""The prior is refitted, and held rows are encoded anew, whenever the data has grown this much."""

FEWEST_OUTCOMES = 10
"""With fewer outcomes than this, their variance is too uncertain for `can_stop` to rely on."""

REFIT_SPACING = 100
"""Added features bring on a refit of the prior at most once in this many rows."""

CHECK_SPACING = 8
"""It looks for a noisy arm, or for an added feature that has grown, once in this many rows."""


class Totals:
    """The weight, mean and variance of all the outcomes, from sums that are always up to date.

    Args:
        first: Each arm's sums of the features, and then of the outcomes.
        rest: See `hierarchy`. Its last entry is the sum of the outcomes' squares.
        fit: Each arm's noise and weight at the last refit.
    """

    def __init__(self, first: Floats, rest: Floats, fit: Floats) -> None:
        self._first, self._squares, self._fit = first, rest[:, -1, -1], fit
        sums = first[:, 0], first[:, -1], self._squares, fit[:, 1]
        self.weight, total, squares, self._fitted = (float(np.add.reduce(each)) for each in sums)
        self.mean, square = total / (self.weight or 1), squares / (self.weight or 1)
        variance = square - self.mean * self.mean
        self.variance = variance if variance > 1e-12 * square else 0.0

    def need_refit(self, state: SharedState, latest: float) -> bool:
        """Whether it is time, now that rows of the `latest` weight have come."""
        if self.weight >= REFIT_FACTOR * self._fitted or self.variance > 2 * state.unit:
            return True
        new = self.weight - self._fitted
        return (new + 0.5) % CHECK_SPACING < latest and (
            self._has_noisy_arm(state.unit) or (new >= REFIT_SPACING and self._has_grown(state))
        )

    def _has_grown(self, state: SharedState) -> bool:
        """Whether the rows of some added feature have grown enough to refit its variance."""
        now = added_weight(self._first, state.encoding)[: len(state.added_weight)]
        return bool((now >= REFIT_FACTOR * state.added_weight + FEWEST_OUTCOMES).any())

    def _has_noisy_arm(self, unit: float) -> bool:
        """Whether an arm's data has grown, and varies far more than the last refit allowed for."""
        if not unit or len(self._squares) < len(self._first):  # then the arms have one noise
            return False
        weight, total, (noise, before) = self._first[:, 0], self._first[:, -1], self._fit.T
        noisy = weight * self._squares - total**2 > 2 * unit * np.maximum(noise, 1) * weight**2
        return bool((noisy & (weight >= REFIT_FACTOR * before + FEWEST_OUTCOMES)).any())
