"""The arms' outcomes under an `AutoLearner`, as policies draw them and summaries report them."""

from copy import copy

import numpy as np
from scipy.special import ndtri

from bayesarms.core.types import Floats
from bayesarms.posteriors import Clipped, Marginals


class JointNormal(Marginals):
    """Normal outcomes that are correlated within a row.

    The errors of a row's arms are `root` @ z + `apart` * z', for standard normal z and z'. `root`
    has shape (rows, arms, any), and the other arrays (arms, rows).
    """

    click_noise: Floats | None = None
    """For 0/1 outcomes, the one variance that each arm was fitted with, of shape (arms, 1)."""

    _whole_root: Floats | None = None  # before `centre`

    def __init__(self, location: Floats, apart: Floats, root: Floats) -> None:
        self.location, self.apart, self.root = location, apart, root

    def centre(self, shares: Floats, variance: float) -> None:
        """Replace the error of the arms' mean, weighted by `shares`, by one with this variance.

        Their differences stay as they are. An error that all arms share changes no choice, but it
        makes them look equally uncertain to a policy, which then explores too little.
        """
        self._whole_root = self.root
        self.root = self.root - (shares @ self.root)[:, None]
        self.root[:, :, -1] += variance**0.5  # the last column is common to the arms

    def reported(self) -> Marginals:
        """With the whole error. Rates lie in [0, 1], and are noisier nearer 1/2 than usual."""
        result: Marginals
        root = self.root if self._whole_root is None else self._whole_root
        if self.click_noise is None:
            result = JointNormal(self.location, self.apart, root)
        else:
            rates = self.location.clip(0, 1)
            wider = np.sqrt((rates * (1 - rates) / self.click_noise).clip(1))
            result = Clipped(
                JointNormal(rates, wider * self.apart, wider.T[:, :, None] * root), (0.0, 1.0)
            )
        result.knows_unit, result.widened = self.knows_unit, self._whole_root is not None
        return result

    def shifted(self, offsets: Floats) -> "JointNormal":
        twin = copy(self)
        twin.location = self.location + offsets
        return twin

    def sample(self, rng: np.random.Generator, rows: int, size: int) -> Floats:
        draws = rng.standard_normal((len(self.location), rows, size))
        draws *= self.apart[:, :, None]
        draws += (self.root @ rng.standard_normal((rows, self.root.shape[2], size))).swapaxes(0, 1)
        draws += self.location[:, :, None]
        return draws

    def mean(self) -> Floats:
        return self.location

    def deviation(self) -> Floats:
        return np.asarray(np.sqrt(self.apart**2 + np.vecdot(self.root, self.root).T))

    def quantile(self, level: float | Floats) -> Floats:
        return np.asarray(self.location + self.deviation() * ndtri(level))
