"""Posteriors of an outcome that is mostly 0: a rate of sales times the mean amount of a sale."""

from typing import NamedTuple

import numpy as np

from bayesarms.core.types import Bools, Floats, Ints, Matrix, Selection
from bayesarms.posteriors._base import Marginals, Posterior
from bayesarms.posteriors._quantiles import beta_quantile

LEAST_STRENGTH, MOST_STRENGTH = 1.5, 10.0
"""The weight of the pooled mean amount in an arm's estimate, counted in sales.

It is least when the arms' amounts are far apart, and most when they are alike.
"""

DISPERSION_STRENGTH = 2.0
"""The weight, in sales, of the prior that the amounts' standard deviation equals their mean."""

POOLED_STRENGTH = 10.0
"""The weight, in sales, of all the arms' dispersion in the estimate of one arm's."""

LEAST_SALES = 1e-9
"""An arm whose count of sales has decayed below this is treated as having none."""


class Amounts(NamedTuple):
    """Inverse-gamma posteriors of the arms' mean amounts."""

    mean: Floats
    shape: Floats
    wary_shape: Floats | None = None
    """If some arm has had rare large sales: the shape if all had twice as many again."""


class RateTimesAmount(Posterior):
    """A Beta rate of sales times a mean amount, whose prior is pooled over the arms.

    The prior of the rate has a row (alpha, beta) for each arm.
    """

    independent = False

    def __init__(self, prior: Floats) -> None:
        self.prior, self.counts = prior, np.zeros_like(prior)
        self.sales = self.counts[:, 0]  # the other column counts the zeros
        self.amounts = np.zeros_like(prior)  # the sum of the sales, and of their squares
        self.evidence = {"outcomes": self.counts, "amounts": self.amounts}

    @property
    def shared(self) -> dict[str, Floats]:
        """Empty: the pooled prior is worked out from the arms' evidence, so it is not stored."""
        return {}

    def at(self, X: Matrix, arms: Selection) -> "GammaRatio":
        a, b = (self.prior[arms] + np.maximum(self.counts[arms], 0)).T[:, :, None]
        amounts = self.mean_amounts()
        # Approximate the Beta rate by a gamma distribution with the same mean and variance.
        mean = a / (a + b) * amounts.mean[arms, None]
        marginals = GammaRatio(mean, a * (a + b + 1) / b, amounts.shape[arms, None])
        marginals.knows_unit = bool(self._sold().any())
        marginals.wary_q = None if amounts.wary_shape is None else amounts.wary_shape[arms, None]
        return marginals

    def update(self, arms: Ints, X: Matrix, y: Floats, weight: Floats) -> None:
        np.add.at(self.counts, (arms, (y == 0).astype(np.intp)), weight)
        np.add.at(self.amounts, arms, np.column_stack([weight * y, weight * y * y]))

    def outcome_sums(self) -> Floats:
        return np.column_stack([self.counts.sum(axis=1), self.sales, self.amounts[:, 1]])

    def mean_amounts(self) -> Amounts:
        """The posterior of each arm's mean amount.

        Amounts are modelled as gamma, so an estimate rests on the arm's plain average. Until some
        arm has a sale, every mean is taken to be 1, which favours no arm.
        """
        sold = self._sold()
        if not sold.any():
            return Amounts(np.ones(len(sold)), np.full(len(sold), MOST_STRENGTH + 1))
        sales, (total, squares) = self.sales * sold, self.amounts.T * sold
        pooled = total.sum() / sales.sum()
        average = np.divide(total, sales, out=np.full_like(total, pooled), where=sold)

        # Dispersion is variance over squared mean. An arm's is never taken to be below that of
        # all the arms, since its large orders may be yet to come.
        errors = (squares / np.maximum(average**2, 1e-300) - sales).clip(0)
        freedom = (sales - 1).clip(0)
        overall = (errors.sum() + DISPERSION_STRENGTH) / (freedom.sum() + DISPERSION_STRENGTH)
        own = (errors + POOLED_STRENGTH * overall) / (freedom + POOLED_STRENGTH)
        dispersion = np.maximum(own, overall)
        precision, gaps = sales / dispersion, np.log(average / pooled)

        reliability = precision / (precision + 1)
        spread = (reliability * gaps**2).sum() / reliability.sum()
        strength = max(LEAST_STRENGTH, 1 / (1 / MOST_STRENGTH + spread))
        # Shrinking in logs keeps an arm with small amounts from being inflated by others.
        mean = pooled * np.exp(gaps * precision / (precision + strength))
        own = ((errors + POOLED_STRENGTH) / (freedom + POOLED_STRENGTH))[sold]
        rare = own.max() - 3 * max(own.min(), 1)
        wary = sales / (dispersion + 2 * rare) + strength + 1 if rare > 0 else None
        return Amounts(mean, precision + strength + 1, wary)

    def _sold(self) -> Bools:
        return (self.sales > LEAST_SALES) & (self.amounts[:, 0] > 0)


class GammaRatio(Marginals):
    """A gamma variable of shape p over another of shape q > 2, scaled to have this mean."""

    wary_q: Floats | None = None
    """A smaller q for summaries, which allows for rare large sales."""

    def __init__(self, mean: Floats, p: Floats, q: Floats) -> None:
        self.location, self.p, self.q, self.scale = mean, p, q, mean * (q - 1) / p

    def reported(self) -> Marginals:
        if self.wary_q is None:
            return self
        wary = GammaRatio(self.location, self.p, self.wary_q)
        wary.widened = True
        return wary

    def sample(self, rng: np.random.Generator, rows: int, size: int) -> Floats:
        shape = (len(self.p), rows * size)
        ratio = rng.standard_gamma(self.p, shape) / rng.standard_gamma(self.q, shape)
        return (self.scale * ratio).reshape(-1, rows, size)

    def mean(self) -> Floats:
        return self.location

    def deviation(self) -> Floats:
        return np.asarray(self.location * np.sqrt((self.p + self.q - 1) / self.p / (self.q - 2)))

    def quantile(self, level: float | Floats) -> Floats:
        # The ratio is x / (1 - x) for a Beta x. Its own quantile keeps the digits of 1 - x.
        part = beta_quantile(self.p, self.q, level)
        remainder = beta_quantile(self.q, self.p, 1 - level)
        return np.asarray(self.scale * part / remainder)
