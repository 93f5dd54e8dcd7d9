"""The posterior of `AutoLearner` in an agent that has no context.

Each arm keeps a few sums, which serve three models. The outcomes so far choose among them:

- all 0 or 1: a Beta rate, as `BetaBernoulli` has;
- some 0 and none negative, as revenue and counts are: a rate times an amount, as `ZeroInflated`;
- anything else: a Student t, whose prior is made from all the arms' outcomes.

With many arms, the prior of the rate comes from all of them too.
"""

import numpy as np

from bayesarms.core import Undo
from bayesarms.core.types import ALL, Floats, Ints, Matrix, Selection
from bayesarms.posteriors import Beta, Marginals, Posterior, Predictor, RateTimesAmount, moments

SHAPES = {"outcomes": (2,), "amounts": (3,), "kinds": (2,)}
"""One arm's evidence: how many outcomes were not 0 and how many were; the moments of the first
sort; and how many outcomes were not 0 or 1, and how many were negative."""

FAINT = 1e-9
"""Outcomes whose weight has decayed below this do not count toward the choice of model."""

FEWEST = 10
"""With fewer outcomes than this, their variance is too rough a unit to stop a test by."""

NOISE_STRENGTH = 4.0
"""An arm's variance is drawn toward that of all the arms, as if by this many outcomes."""

MANY_ARMS = 16
"""With more arms than this, learning one by one that all rates are low would cost much traffic."""


class AnyOutcome(Posterior):
    def __init__(self, arms: int) -> None:
        self.rate = Beta(np.ones((arms, 2)))
        self.amounts, self.kinds = np.zeros((arms, 3)), np.zeros((arms, 2))
        self.evidence = {"outcomes": self.rate.counts, "amounts": self.amounts, "kinds": self.kinds}

    @property
    def independent(self) -> bool:  # type: ignore[override]
        return self._model() is self.rate

    @property
    def shared(self) -> dict[str, Floats]:
        """The pooled prior follows from the evidence, so there is none to keep."""
        return {}

    def _model(self) -> Posterior:
        """The model that suits the outcomes so far. For the Student t, that is this object."""
        if len(self.kinds) > MANY_ARMS:
            self.rate.prior[:, 1] = _prior_zeros(self.rate.counts)
        if not np.count_nonzero(self.kinds):
            return self.rate
        not_clicks, negative = self.kinds.sum(axis=0).tolist()
        if not_clicks < FAINT:
            return self.rate
        if negative >= FAINT or self.rate.counts[:, 1].max() < FAINT:
            return self
        revenue, (sales, total, squares) = RateTimesAmount(self.rate.prior), self.amounts.T
        revenue.counts[:] = self.rate.counts
        revenue.amounts.T[:] = total, squares + total * moments.ratio(total, sales)
        return revenue

    def as_beta(self) -> Beta | None:
        return self.rate if self._model() is self.rate else None

    def at(self, X: Matrix, arms: Selection) -> Marginals:
        if (model := self._model()) is self:
            return self._student(arms)
        marginals = model.at(X, arms)
        if not np.count_nonzero(self.amounts):  # zeros alone may be revenue, in any unit
            marginals.knows_unit = False
        return marginals

    def at_pairs(self, X: Matrix, arm: int, rows: int) -> Marginals:
        return self.at(X, np.full(len(X) // rows, arm))

    def update(self, arms: Ints, X: Matrix, y: Floats, weight: Floats) -> None:
        size, not_zero = len(self.kinds), y != 0
        self.rate.overdrawn |= bool((weight < 0).any())  # as positions can make it
        self.rate.update(arms, X, not_zero.astype(float), weight)
        arms, y, weight = arms[not_zero], y[not_zero], weight[not_zero]
        moments.add(self.amounts, ALL, moments.of_rows(arms, y, weight, size))
        self.kinds.T[:] += [np.bincount(arms, weight * kind, size) for kind in (y != 1, y < 0)]

    def update_one(self, undo: Undo, arm: int, X: Matrix, y: float, weight: float) -> None:
        self.rate.update_one(undo, arm, X, float(y != 0), weight)
        if y != 0:
            moments.add_one(undo, self.amounts, arm, y, weight)
            if y != 1:
                undo.add(self.kinds, (arm, 0), weight)
                undo.add(self.kinds, (arm, 1), weight * (y < 0))

    def merge(self, arms: Ints, evidence: dict[str, Floats]) -> None:
        self.rate.merge(arms, evidence)
        moments.add(self.amounts, arms, evidence["amounts"])
        self.kinds[arms] += evidence["kinds"]

    def outcome_sums(self) -> Floats:
        sales, total, squares = self.amounts.T
        squares = squares + total * moments.ratio(total, sales)
        return np.column_stack([self.rate.counts.sum(axis=1), sales, squares])

    def moments(self) -> Floats:
        """The moments of all of each arm's outcomes, zeros included."""
        every = self.amounts.copy()
        if np.count_nonzero(zeros := self.rate.counts[:, 1]):
            moments.add(every, ALL, np.outer(np.maximum(zeros, 0), [1, 0, 0]))
        return every

    def _student(self, arms: Selection) -> Predictor:
        """Each arm's mean, under a prior made from all the arms.

        Shifting or scaling the outcomes changes no choice.
        """
        count, total, squares = self.moments().T
        average, trust = moments.ratio(total, count), np.minimum(count, 1)
        level = trust.dot(average) / trust.sum()
        between = trust.dot((average - level) ** 2) / trust.sum()
        # Until arms have repeated outcomes, the gaps between arms are all that shows the noise.
        free = count - trust
        pooled = (squares.sum() + between / (1 + free.sum())) / (1 + free.sum())
        varies = pooled > 1e-28 * level**2 and count.sum() > 1.5  # long decay leaves no spread
        pooled = pooled if varies else level**2
        # No arm is taken to be less noisy than the rest, as its rare outcomes may be yet to come.
        noise = np.maximum((squares + NOISE_STRENGTH * pooled) / (free + NOISE_STRENGTH), pooled)
        strength = noise / (between + noise)  # how many outcomes the prior is worth
        mean = average + (level - average) * strength / (count + strength)
        scale, shape = np.sqrt(noise / (count + strength)), (free + NOISE_STRENGTH)[arms, None] / 2
        marginals = Predictor(mean[arms, None], scale[arms, None], (shape, shape), None)
        marginals.knows_unit = bool(varies and count.sum() >= FEWEST)
        return marginals


def _prior_zeros(counts: Floats) -> float:
    """The b of a Beta(1, b) prior that is no lower, and no narrower, than the arms' rates are."""
    events, trials = counts[:, 0], counts[:, 0] + np.maximum(counts[:, 1], 0)
    rates = events / np.maximum(trials, 1)
    mean = (rates.sum() + 1) / (np.minimum(trials, 1).sum() + 2)
    # This mean square of the rates is free of the noise in each.
    square = rates @ (np.maximum(events - 1, 0) / np.maximum(trials - 1, 1))
    spread = square / max(int(np.count_nonzero(trials > 1)), 1) - mean**2
    strength = mean * (1 - mean) / max(spread, mean**2)
    # It moves in steps, so that draws can be kept from one choice to the next.
    return float(2 ** (int(2 * np.log2(max(strength, 1))) / 2))


def teach(regression: Posterior, arms: Ints, evidence: dict[str, Floats]) -> None:
    """Give a regression on a constant the same evidence, as three weighted outcomes an arm."""
    count, total, squares = evidence["amounts"].T
    mean, deviation = moments.ratio(total, count), np.sqrt(moments.ratio(squares, count).clip(0))
    y = np.concatenate([mean - deviation, mean + deviation, 0 * mean])
    weight = np.concatenate([count / 2, count / 2, evidence["outcomes"][:, 1]])
    if (seen := weight > 0).any():
        regression.update(np.tile(arms, 3)[seen], np.ones((seen.sum(), 1)), y[seen], weight[seen])
