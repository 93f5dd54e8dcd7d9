"""The learner for outcomes that are mostly 0 and otherwise positive."""

from collections.abc import Sequence
from typing import Any, Self

from bayesarms.core import Columns
from bayesarms.core.types import LARGEST, Ints
from bayesarms.learners._counting import _AlphaBeta, _named, _priors
from bayesarms.learners._stack import Key, handle_of
from bayesarms.posteriors import Posterior, RateTimesAmount, fit_beta


class ZeroInflated(_AlphaBeta):
    """Revenue per visitor, in any unit: a rate of sales times the mean amount of a sale.

    Outcomes are 0, or the amount of a sale. The arms of an agent pool what they learn of amounts,
    so an arm with no sale yet stays in play. Until some arm has one the unit is unknown: estimates
    take a sale to be worth about 1, and a summary's `can_stop` is false.

    Args:
        alpha: How many sales the prior of the rate is worth.
        beta: How many zeros.
        random_state: Seeds `sample`. An agent draws from its own stream instead.

    Raises:
        ValueError: If an outcome is negative; or at first use, if `alpha` or `beta` is not
            positive.

    >>> learner = ZeroInflated().fit([[1]] * 3, [0, 40, 60], sample_weight=[96, 1, 1])
    >>> round(learner.rate_, 3), round(learner.amount_, 1), learner.predict([[1]])
    (0.03, 50.0, array([1.5]))
    """

    outcome_range = (0.0, LARGEST)
    _nonnegative = ("outcomes", "amounts")

    @property
    def rate_(self) -> float:
        """The posterior mean of the rate of sales."""
        sales, zeros = self._parameters()
        return sales / (sales + zeros)

    @property
    def amount_(self) -> float:
        """The posterior mean of the amount of a sale."""
        with handle_of(self).locked():
            stack, row = self._stack()
            posterior = stack.posterior
            assert isinstance(posterior, RateTimesAmount)
            return float(posterior.mean_amounts().mean[row])

    def stack_key(self) -> Key:
        return self._checked_key("ZeroInflated")

    def make_posterior(self, learners: Sequence[Self], columns: Columns | None) -> Posterior:
        return RateTimesAmount(_priors(learners))

    def evidence_shapes(self, columns: Columns | None) -> dict[str, tuple[int, ...]]:
        return {"outcomes": (2,), "amounts": (2,)}

    def fitted_prior(self, posterior: Any, rows: Ints) -> dict[str, Any] | None:
        return _named(*fit_beta(posterior.counts[rows].clip(0))) if len(rows) > 1 else None
