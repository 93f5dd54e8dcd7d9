"""Beta posteriors of a rate between 0 and 1."""

from itertools import starmap

import numpy as np

from bayesarms.core import Undo
from bayesarms.core.types import ALL, Floats, Ints, Matrix, Selection
from bayesarms.posteriors._base import Marginals, Posterior
from bayesarms.posteriors._quantiles import beta_quantile

FEW_ARMS = 16
"""Up to this many arms, one scalar draw for each is quicker than NumPy's call for an array."""


class Beta(Posterior):
    """Beta(alpha + successes, beta + failures). The prior has a row (alpha, beta) for each arm."""

    overdrawn = False
    """Whether the count of failures may be negative.

    An outcome in a slot that is rarely seen adds less than one trial, so an arm can have more
    successes than trials. Negative failures are then read as 0.
    """

    def __init__(self, prior: Floats) -> None:
        self.prior, self.counts = prior, np.zeros_like(prior)
        self.evidence = {"outcomes": self.counts}
        self.may_tie = bool(prior.min() < 0.5)  # draws with a tiny shape round to 0 or 1

    def parameters(self, arms: Selection) -> Floats:
        """A row (alpha, beta) for each of these arms."""
        if self.overdrawn:
            return self.prior[arms] + np.maximum(self.counts[arms], 0)
        if isinstance(arms, slice):
            return self.prior + self.counts if arms is ALL else self.prior[arms] + self.counts[arms]
        return self.prior.take(arms, axis=0) + self.counts.take(arms, axis=0)

    def at(self, X: Matrix, arms: Selection) -> "BetaMarginals":
        shapes = self.parameters(arms).T.copy()  # NumPy is quicker on contiguous arrays
        return BetaMarginals(shapes[0, :, None], shapes[1, :, None])

    def winner(self, rng: np.random.Generator, arms: Selection) -> int:
        """Draws once for each of these arms, and returns the index of the highest.

        It does not break ties at random, so it must not be used if `may_tie` is set.
        """
        parameters = self.parameters(arms)
        if len(parameters) <= FEW_ARMS:
            draws = list(starmap(rng.beta, parameters.tolist()))
            best = max(draws)
            if draws.count(best) == 1:
                return draws.index(best)
        # A Beta draw is g / (g + h) for gamma draws g and h, so it rises with g / h.
        gammas = rng.standard_gamma(parameters)
        return int((gammas[:, 0] / gammas[:, 1]).argmax())

    def update(self, arms: Ints, X: Matrix, y: Floats, weight: Floats) -> None:
        np.add.at(self.counts[:, 0], arms, weight * y)
        np.add.at(self.counts[:, 1], arms, weight * (1 - y))

    def update_one(self, undo: Undo, arm: int, X: Matrix, y: float, weight: float) -> None:
        if y:
            undo.add(self.counts, (arm, 0), weight * y)
        if y != 1:
            undo.add(self.counts, (arm, 1), weight * (1 - y))

    def merge(self, arms: Ints, evidence: dict[str, Floats]) -> None:
        self.overdrawn |= bool((evidence["outcomes"] < 0).any())
        super().merge(arms, evidence)

    def outcome_variance(self, mean: Floats) -> Floats:
        return mean * (1 - mean)

    def outcome_sums(self) -> Floats:
        return np.column_stack([self.counts.sum(axis=1), self.counts[:, 0], self.counts[:, 0]])


class BetaMarginals(Marginals):
    def __init__(self, a: Floats, b: Floats) -> None:
        self.a, self.b, self.total = a, b, a + b

    def sample(self, rng: np.random.Generator, rows: int, size: int) -> Floats:
        return rng.beta(self.a[:, None], self.b[:, None], (len(self.a), rows, size))

    def mean(self) -> Floats:
        return self.a / self.total

    def deviation(self) -> Floats:
        return np.asarray(np.sqrt(self.a * self.b / (self.total + 1.0)) / self.total)

    def quantile(self, level: float | Floats) -> Floats:
        return beta_quantile(self.a, self.b, level)
