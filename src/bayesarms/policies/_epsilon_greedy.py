"""Epsilon-greedy."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np

from bayesarms.core import checks
from bayesarms.core.types import Floats
from bayesarms.models import ArmView
from bayesarms.policies._parameters import CheckedPolicy
from bayesarms.policies._ranking import slot_probabilities


@dataclass
class EpsilonGreedy(CheckedPolicy):
    """Pick at random with probability epsilon, and otherwise the highest posterior mean.

    Args:
        epsilon: The probability of a random choice, or a function of the round t that gives it.
        samples: How many draws estimate a mean that has no closed form.
        initial_value: If given, pick the highest observed average instead, with an untried arm
            counting as this value. A high one makes every arm be tried.

    Raises:
        ValueError: If a parameter is out of range.

    >>> from bayesarms import Agent, Arm, BetaBernoulli
    >>> arms = [Arm("new", learner=BetaBernoulli()), Arm("old", learner=BetaBernoulli(60, 40))]
    >>> Agent(arms, EpsilonGreedy(0.2)).action_probabilities()
    array([[0.1, 0.9]])
    """

    epsilon: float | Callable[[int], float] = 0.1
    samples: int = 1000
    _: KW_ONLY
    initial_value: float | None = None

    _checks: ClassVar = {
        "epsilon": lambda name, value: value if callable(value) else checks.fraction(name, value),
        "samples": checks.integer,
        "initial_value": checks.optional(checks.number),
    }

    anonymous = concentrates = True

    @property
    def needs_counts(self) -> bool:
        """Whether it ranks the arms by their observed averages, and not by their posteriors."""
        return self.initial_value is not None

    def scores(self, samples: Floats, arms: ArmView[Any], rng: np.random.Generator) -> Floats:
        scores = self._values(samples, arms)
        explores = rng.random(scores.shape[1]) < self._epsilon(arms)
        if count := np.count_nonzero(explores):
            scores[:, explores] = rng.random((len(scores), count))
        return scores

    def probabilities(self, samples: Floats, arms: ArmView[Any], slot: int) -> Floats | None:
        """Each arm's probability of filling this slot, where it has a closed form."""
        if self.draws_needed(arms):
            return None
        epsilon, greedy = self._epsilon(arms), self._values(samples, arms)
        return (1 - epsilon) * slot_probabilities(greedy, slot) + epsilon / len(arms)

    def draws_needed(self, arms: ArmView[Any]) -> int:
        """0, unless some arm's mean has no closed form and must be estimated from draws."""
        return 0 if self.initial_value is not None or arms.exact_moments else self.samples

    def exploration(self, arms: ArmView[Any]) -> float:
        """The share of rows that are served at random: epsilon, in this round."""
        return self._epsilon(arms)

    def _epsilon(self, arms: ArmView[Any]) -> float:
        if callable(self.epsilon):  # a schedule such as 10 / t starts above 1
            return min(checks.number("epsilon(t)", self.epsilon(arms.round), 0), 1.0)
        return self.epsilon

    def _values(self, samples: Floats, arms: ArmView[Any]) -> Floats:
        if self.initial_value is None:
            return arms.means_from(samples)
        averages = arms.averages
        return np.where(np.isnan(averages), self.initial_value, averages)
