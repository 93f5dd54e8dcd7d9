"""Upper confidence bounds from posterior quantiles."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from bayesarms.core import checks
from bayesarms.core.types import Floats
from bayesarms.models import ArmView, sample_quantile
from bayesarms.policies._parameters import CheckedPolicy
from bayesarms.policies._ranking import slot_probabilities


@dataclass(frozen=True)
class Kaufmann:
    """The quantile 1 - 1 / (t log^c horizon) of round t."""

    horizon: int | None
    c: float

    def __call__(self, t: int) -> float:
        return 1 - 1 / (t * (math.pow(math.log(self.horizon), self.c) if self.horizon else 1))


@dataclass
class UpperConfidenceBound(CheckedPolicy):
    """Pick the arm with the highest posterior quantile.

    Args:
        alpha: The quantile's level, or a function of the round t that gives it.
        samples: How many draws estimate the quantile. None takes the exact one.

    Raises:
        ValueError: If a parameter is out of range.

    >>> from bayesarms import Agent, Arm, BetaBernoulli
    >>> arms = [Arm("new", learner=BetaBernoulli()), Arm("old", learner=BetaBernoulli(60, 40))]
    >>> Agent(arms, UpperConfidenceBound(0.9, samples=None)).pull()
    ['new']
    """

    alpha: float | Callable[[int], float] = 0.68
    samples: int | None = 1000

    _checks: ClassVar = {
        "alpha": lambda name, value: value if callable(value) else checks.level(name, value),
        "samples": checks.optional(checks.integer),
    }

    anonymous = concentrates = True

    @classmethod
    def kaufmann(cls, horizon: int | None = None, c: float = 0) -> Self:
        """Bayes-UCB: the exact quantile at 1 - 1 / (t log^c horizon), in round t.

        Args:
            horizon: How many rounds there will be. It is needed only if `c` is not 0.
            c: The power of the horizon's logarithm. A larger value explores more.

        Returns:
            The policy.

        Raises:
            ValueError: If `c` is over 100, or if it is not 0 and `horizon` is missing or under 3.

        >>> UpperConfidenceBound.kaufmann().alpha(100)
        0.99
        """
        c = checks.number("c", c, 0, 100)
        if c or horizon is not None:
            horizon = checks.integer("horizon", horizon, least=3 if c else 1)
        return cls(Kaufmann(horizon, c), samples=None)

    def scores(self, samples: Floats, arms: ArmView[Any], rng: np.random.Generator) -> Floats:
        if self.samples is None:
            return arms.quantiles(self._level(arms))
        return sample_quantile(samples, self._level(arms))

    def probabilities(self, samples: Floats, arms: ArmView[Any], slot: int) -> Floats | None:
        """Each arm's probability of filling this slot, where it has a closed form."""
        if self.samples is None and arms.exact_quantiles:
            return slot_probabilities(arms.quantiles(self._level(arms)), slot)
        return None

    def _level(self, arms: ArmView[Any]) -> float:
        if not callable(self.alpha):
            return self.alpha
        # A schedule may reach 0 or 1, where quantiles are infinite.
        return min(max(checks.fraction("alpha(t)", self.alpha(arms.round)), 1e-12), 1 - 1e-12)
