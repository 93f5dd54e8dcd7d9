"""Dirichlet posteriors of the shares of several classes."""

import numpy as np
from scipy.special import softmax

from bayesarms.core.types import Floats, Ints, Matrix, Selection
from bayesarms.posteriors._base import Posterior
from bayesarms.posteriors._beta import BetaMarginals


class Dirichlet(Posterior):
    """Dirichlet(alphas + class counts). Outcomes are one-hot rows."""

    def __init__(self, prior: Floats) -> None:
        self.prior = prior
        self.counts = np.zeros_like(prior)
        self.evidence = {"outcomes": self.counts}

    def at(self, X: Matrix, arms: Selection) -> "DirichletMarginals":
        return DirichletMarginals((self.prior[arms] + self.counts[arms])[:, None])

    def update(self, arms: Ints, X: Matrix, y: Floats, weight: Floats) -> None:
        np.add.at(self.counts, arms, weight[:, None] * y)


class DirichletMarginals(BetaMarginals):
    """The share of each class, which has a Beta distribution.

    Results have a last axis of classes. They are not the moments or quantiles of a reward, which
    only the arm's reward function can give, so none is marked as exact.
    """

    exact_moments = exact_quantiles = False

    def __init__(self, alphas: Floats) -> None:
        super().__init__(alphas, alphas.sum(axis=-1, keepdims=True) - alphas)

    def sample(self, rng: np.random.Generator, rows: int, size: int) -> Floats:
        # Gamma(a) = Gamma(a + 1) * U ** (1 / a), in logs: small alphas would underflow to 0 / 0.
        alphas = self.a[:, :, None]
        shape = (len(alphas), rows, size, alphas.shape[-1])
        logs = np.log(rng.standard_gamma(alphas + 1, shape))
        return np.asarray(softmax(logs - rng.standard_exponential(shape) / alphas, axis=-1))
