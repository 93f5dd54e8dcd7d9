"""Any outcomes by arm and block as counts of events, to look for moves and to allow for them."""

from typing import NamedTuple

import numpy as np
from scipy.special import logit

from bayesarms.core.types import Floats
from bayesarms.posteriors import exposure


class Events(NamedTuple):
    """Any outcomes as counts of events in trials, which a level that the arms share multiplies.

    An outcome y is (y + shift) / size events. The shift makes outcomes positive, and the size
    gives the events a Poisson's variance, which `noise` multiplies in each cell.
    """

    weight: Floats
    total: Floats
    shift: float
    size: float
    noise: Floats
    bounded: bool
    """Whether events are successes, so that a level multiplies their odds."""

    def variance(self, mean: Floats) -> Floats:
        return mean * (1 - mean) if self.bounded else self.size * (mean + self.shift)

    def working(self, centre: float, unit: float) -> tuple[Floats, Floats]:
        """Each cell's mean on the scale of the link, and its precision.

        The mean is 0 where the shifted outcomes average `centre`, and is counted in `unit`s.
        """
        events, trials = self._counts(self.weight, self.total)
        overall = (events.sum() + 0.5) / (trials.sum() + 1)
        rates = ((events.sum(axis=1) + 1) / (trials.sum(axis=1) + 1 / overall))[:, None]
        guess = rates * (events.sum(axis=0) + 1) / ((trials * rates).sum(axis=0) + 1)
        # Linearise at that guess, or at the nearest rate within three deviations of the cell's own.
        some = trials + 1e-9
        half = 3 * np.sqrt(events * (1 - self.bounded * events / some) + 2.25)
        low, high = ((events + 4.5 + side * half) / (some + 9 * self.bounded) for side in (-1, 1))
        rate = guess.clip(low, high).clip(1e-9 * overall, 1 - 1e-9 if self.bounded else None)
        slope = rate * (1 - rate) if self.bounded else rate
        link = logit if self.bounded else np.log
        z = link(rate) - link(centre / self.size) + (events - trials * rate) / (some * slope)
        return z / unit, trials * slope / self.noise * unit**2

    def means(
        self, weight: Floats, totals: Floats, reference: Floats | None
    ) -> tuple[Floats, Floats]:
        """The weight of each arm's evidence, and its mean of each of the last axis of `totals`.

        With a `reference` weight for each block, arms are compared within blocks, at that level.
        """
        if reference is None:
            size = weight.sum(axis=1)
            return size, totals.sum(axis=1) / np.maximum(size, 1e-300)[:, None]
        fits = (
            exposure.fit(np.stack(self._counts(weight, total), axis=2), self.bounded)
            for total in np.moveaxis(totals, 2, 0)
        )
        events, trials = np.array([exposure.adjusted(fit, reference) for fit in fits]).T
        return trials[:, 0], events / np.maximum(trials, 1e-300) * self.size - self.shift

    def _counts(self, weight: Floats, total: Floats) -> tuple[Floats, Floats]:
        events = ((total + self.shift * weight) / self.size).clip(0)
        return events, np.maximum(weight, events) if self.bounded else weight
