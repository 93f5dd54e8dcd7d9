"""Upper confidence bounds from posterior deviations."""

from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np

from bayesarms.core import checks
from bayesarms.core.types import Floats
from bayesarms.models import ArmView
from bayesarms.policies._parameters import CheckedPolicy
from bayesarms.policies._ranking import slot_probabilities


@dataclass
class BayesianUCB(CheckedPolicy):
    """Try every arm, then pick the highest posterior mean + c standard deviations.

    Args:
        c: How many standard deviations. A larger value explores more.

    Raises:
        ValueError: If a parameter is out of range.

    >>> from bayesarms import Agent, Arm, BetaBernoulli
    >>> agent = Agent([Arm(t, learner=BetaBernoulli()) for t in "AB"], BayesianUCB())
    >>> agent.update_counts(["A", "B"], successes=[600, 2], trials=[1000, 5])
    >>> agent.pull()
    ['B']
    """

    c: float = 2.0

    _checks: ClassVar = {"c": partial(checks.number, low=0)}

    anonymous = concentrates = True

    def scores(self, samples: Floats, arms: ArmView[Any], rng: np.random.Generator) -> Floats:
        return self._bounds(arms)

    def probabilities(self, samples: Floats, arms: ArmView[Any], slot: int) -> Floats | None:
        """Each arm's probability of filling this slot, where it has a closed form."""
        return slot_probabilities(self._bounds(arms), slot) if arms.exact_moments else None

    def _bounds(self, arms: ArmView[Any]) -> Floats:
        bounds = arms.means + self.c * arms.deviations if self.c else arms.means
        return np.where(arms.untried, np.inf, np.minimum(bounds, np.finfo(float).max))
