"""Beta posteriors of a rate between 0 and 1."""

from itertools import starmap
from typing import Any

import numpy as np

from bayesarms.core import Undo
from bayesarms.core.types import ALL, Floats, Ints, Matrix, Selection
from bayesarms.posteriors._base import Marginals, Posterior
from bayesarms.posteriors._quantiles import beta_quantile

FEW_ARMS = 16
"""Up to this many arms, one scalar draw for each is quicker than NumPy's call for an array."""

MOST_USES = 32
"""Kept draws are all made again after this many choices, so that a poor set cannot last."""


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
        prior, counts = self.prior, self.counts
        if arms is not ALL:
            rows = np.arange(len(prior))[arms] if isinstance(arms, slice) else arms
            prior, counts = prior.take(rows, axis=0), counts.take(rows, axis=0)
        return prior + (np.maximum(counts, 0.0) if self.overdrawn else counts)

    def at(self, X: Matrix, arms: Selection) -> "BetaMarginals":
        shapes = self.parameters(arms).T.copy()  # NumPy is quicker on contiguous arrays
        return BetaMarginals(shapes[0, :, None], shapes[1, :, None])

    def as_beta(self) -> "Beta":
        return self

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
    def __init__(self, a: Any, b: Any) -> None:
        self.a: Floats = a
        self.b: Floats = b
        self.total: Floats = a + b

    def sample(self, rng: np.random.Generator, rows: int, size: int) -> Floats:
        return rng.beta(self.a[:, None], self.b[:, None], (len(self.a), rows, size))

    def mean(self) -> Floats:
        return self.a / self.total

    def deviation(self) -> Floats:
        deviation: Floats = (self.a * self.b / (self.total + 1.0)) ** 0.5 / self.total
        return deviation

    def quantile(self, level: float | Floats) -> Floats:
        return beta_quantile(self.a, self.b, level)


class KeptDraws:
    """Draws and moments of Beta posteriors, kept between choices for the arms that do not change.

    They suit only a policy that averages many draws. One that acts on a single draw would never
    come back to an arm whose draw was low.
    """

    def __init__(self, parameters: Floats, draws: Floats, uses: int = 0) -> None:
        self.parameters, self.draws, self.uses = parameters, draws, uses
        marginals = BetaMarginals(parameters[:, :1], parameters[:, 1:])
        self.means, self.deviations = marginals.mean(), marginals.deviation()

    @classmethod
    def drawn(cls, parameters: Floats, rng: np.random.Generator, size: int) -> "KeptDraws":
        marginals = BetaMarginals(parameters[:, :1], parameters[:, 1:])
        return cls(parameters, marginals.sample(rng, 1, size))

    def renewed(self, parameters: Floats, rng: np.random.Generator, size: int) -> "KeptDraws":
        """For the next choice. Choices with no outcome between them share no draws."""
        if self.uses < MOST_USES and self.draws.shape == (len(parameters), 1, size):
            changed = (parameters != self.parameters).nonzero()[0].tolist()
            if 0 < len(changed) <= 1 + len(parameters) // 4:
                for arm in changed:
                    one = BetaMarginals(*parameters[arm].tolist())
                    self.draws[arm] = rng.beta(one.a, one.b, size)
                    self.means[arm, 0], self.deviations[arm, 0] = one.mean(), one.deviation()
                self.parameters, self.uses = parameters, self.uses + 1
                return self
        return self.drawn(parameters, rng, size)
