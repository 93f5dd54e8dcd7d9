"""Thompson sampling."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesarms.core.types import Floats
from bayesarms.models import ArmView
from bayesarms.policies._base import ScoringPolicy


@dataclass
class ThompsonSampling(ScoringPolicy):
    """Take one posterior draw for each arm, and pick the highest.

    Each arm is played as often as it is likely to be the best, so batches and late rewards still
    get a spread of arms.

    >>> from bayesarms import Agent, Arm, BetaBernoulli
    >>> arms = [Arm("A", learner=BetaBernoulli(2, 1)), Arm("B", learner=BetaBernoulli(1, 1))]
    >>> Agent(arms, ThompsonSampling()).action_probabilities().round(1)
    array([[0.7, 0.3]])
    """

    anonymous = True

    def scores(self, samples: Floats, arms: ArmView[Any], rng: np.random.Generator) -> Floats:
        return samples[:, :, 0]
