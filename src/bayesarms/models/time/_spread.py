"""How outcomes spread within blocks and within arms, and the scale that makes events of them."""

from typing import NamedTuple

import numpy as np

from bayesarms.core.types import Floats
from bayesarms.models.time._evidence import NOT_ZERO, SQUARES, TOTAL, WEIGHT
from bayesarms.posteriors.events import Events


class Scale(NamedTuple):
    """Outcomes are shifted to be positive. Their moves from `centre` are counted in `unit`s."""

    weight: float
    """That of the outcomes from which it was worked out."""
    shift: float
    centre: float
    unit: float

    def still_suits(self, newer: "Scale") -> bool:
        """Whether neither the traffic nor the outcomes' level has doubled or halved since."""
        level = (newer.centre - newer.shift + self.shift) / self.centre
        traffic_is_alike = 0 < newer.weight < 2 * self.weight or newer.weight == 0 == self.weight
        return 0.5 < level < 2 and bool(newer.shift) == bool(self.shift) and traffic_is_alike


SCALE_OF_RATES = Scale(0.0, 0.0, 0.5, 1.0)


class Spread:
    """Means and squared deviations from sums by arm and block, whose squares are about `origin`.

    A cell is one arm in one block.
    """

    def __init__(self, sums: Floats, origin: float) -> None:
        self.cells, self.arms, self.origin = sums, sums.sum(axis=1), origin
        self.cell_means, self.cell_squares = self._means_and_squares(self.cells)
        self.arm_means, self.arm_squares = self._means_and_squares(self.arms)
        self.weight = float(self.arms[:, WEIGHT].sum())
        self.mean = float(sums[..., TOTAL].sum() / max(sums[..., WEIGHT].sum(), 1e-300))
        self.variance = float(self.arm_squares.sum() / max(self.weight, 1e-300))

    def _means_and_squares(self, sums: Floats) -> tuple[Floats, Floats]:
        weight = sums[..., WEIGHT]
        means = sums[..., TOTAL] / np.maximum(weight, 1e-300)
        return means, (sums[..., SQUARES] - weight * (means - self.origin) ** 2).clip(0)

    def is_of_clicks(self) -> bool:
        """Whether the sums are those of outcomes that are all 0 or 1."""
        ones = np.allclose(self.arms[:, [NOT_ZERO, SQUARES]].T, self.arms[:, TOTAL])
        return bool(self.origin == 0 and ones and 0 <= self.arm_means.max() <= 1)

    def successes(self) -> Events:
        weight, total = self.cells[..., WEIGHT], self.cells[..., TOTAL]
        return Events(weight, total, 0.0, 1.0, np.ones((1, 1)), bounded=True)

    def deviation(self, variance: float) -> float:
        """With little or no noise, as fixed costs have, a shift must still reach the lowest arm."""
        gap = np.abs(self.arm_means - self.mean).max(where=self.arms[:, WEIGHT] > 0, initial=0)
        return float(max(np.sqrt(variance), gap / 15, 1e-9 * abs(self.mean))) or 1.0

    def scale(self, deviation: float, signed: bool) -> Scale:
        """Positive outcomes near 0 stay as they are. Others are shifted to 20 deviations above."""
        far = 20 * deviation
        shift = far - self.mean if signed or not 0 < self.mean < far else 0.0
        centre = self.mean + shift
        unit = min(1.0, 0.5 * deviation / centre)  # a jump is a fraction of a deviation
        return Scale(self.weight, shift, centre, unit)

    def events(self, deviation: float, shift: float) -> Events:
        """A cell with an outlier, or an arm with large amounts, is noisier than the rest."""
        weight, total = self.cells[..., WEIGHT], self.cells[..., TOTAL]
        arm_totals = self.arms[:, TOTAL] + shift * self.arms[:, WEIGHT]
        cell_totals = weight * (self.arm_means[:, None] + shift)
        noise = np.maximum(
            (self.arm_squares / np.maximum(arm_totals, 1e-300))[:, None],
            self.cell_squares / np.maximum(cell_totals, 1e-300),
        )
        size = deviation**2 / (self.mean + shift)
        return Events(weight, total, shift, size, np.maximum(noise / size, 1), bounded=False)
