"""Gamma posteriors of a Poisson rate."""

import numpy as np

from bayesarms.core import Undo
from bayesarms.core.types import Floats, Ints, Matrix, Selection
from bayesarms.posteriors._base import Marginals, Posterior
from bayesarms.posteriors._quantiles import gamma_quantile


class Gamma(Posterior):
    """Gamma(alpha + events, rate beta + exposure). The prior has a row (alpha, beta) per arm."""

    def __init__(self, prior: Floats) -> None:
        self.prior, self.counts = prior, np.zeros_like(prior)
        self.evidence = {"events_exposure": self.counts}
        self._given, self._dispersion = prior, 1.0

    @property
    def shared(self) -> dict[str, Floats] | None:
        return None if self._dispersion == 1 else {"dispersion": np.array(self._dispersion)}

    def weaken_prior(self, dispersion: float) -> None:
        """The prior counts events too. At full weight it would pull the mean toward its own."""
        self.prior, self._dispersion = self._given / dispersion, dispersion

    def merge(self, arms: Ints, evidence: dict[str, Floats]) -> None:
        self.weaken_prior(max(self._dispersion, float(evidence.get("dispersion", 1))))
        super().merge(arms, evidence)

    def checkpoint(self, undo: Undo, arms: Selection, X: Matrix = None) -> None:
        undo.call(self.weaken_prior, self._dispersion)
        super().checkpoint(undo, arms)

    def at(self, X: Matrix, arms: Selection) -> "GammaMarginals":
        parameters = self.prior[arms] + self.counts[arms]
        return GammaMarginals(parameters[:, :1], parameters[:, 1:])

    def update(self, arms: Ints, X: Matrix, y: Floats, weight: Floats) -> None:
        np.add.at(self.counts[:, 0], arms, weight * y)
        np.add.at(self.counts[:, 1], arms, weight)

    def outcome_variance(self, mean: Floats) -> Floats:
        return mean


class GammaMarginals(Marginals):
    def __init__(self, shape: Floats, rate: Floats) -> None:
        self.shape, self.rate = shape, rate

    def sample(self, rng: np.random.Generator, rows: int, size: int) -> Floats:
        draws = rng.standard_gamma(self.shape, (len(self.shape), rows * size)) / self.rate
        return draws.reshape(-1, rows, size)

    def mean(self) -> Floats:
        return self.shape / self.rate

    def deviation(self) -> Floats:
        return np.sqrt(self.shape) / self.rate

    def quantile(self, level: float | Floats) -> Floats:
        return gamma_quantile(self.shape, level) / self.rate
