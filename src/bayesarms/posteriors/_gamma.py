"""Gamma posteriors of a Poisson rate."""

from typing import Self

import numpy as np

from bayesarms.core.types import Floats, Ints, Matrix, Selection
from bayesarms.posteriors._base import Marginals
from bayesarms.posteriors._periods import Exposed
from bayesarms.posteriors._quantiles import gamma_quantile


class Gamma(Exposed):
    """Gamma(alpha + events, rate beta + exposure). The prior has a row (alpha, beta) per arm."""

    parts = ("count",)

    def __init__(self, prior: Floats) -> None:
        super().__init__(prior)
        self.evidence = {"events_exposure": self.counts}

    def at(self, X: Matrix, arms: Selection) -> "GammaMarginals":
        parameters = self.prior[arms] + self.counts[arms]
        return GammaMarginals(parameters[:, :1], parameters[:, 1:])

    def update(self, arms: Ints, X: Matrix, y: Floats, weight: Floats) -> None:
        np.add.at(self.counts[:, 0], arms, weight * y)
        np.add.at(self.counts[:, 1], arms, weight)

    def exposure(self) -> Floats:
        return self.counts[:, None].copy()

    def with_exposure(self, counts: Floats) -> Self:
        twin = type(self)(self.prior)
        twin.counts[:] = counts[:, 0]
        return twin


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
