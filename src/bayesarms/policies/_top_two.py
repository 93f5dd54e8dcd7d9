"""Top-two Thompson sampling (Russo)."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from bayesarms.core import checks
from bayesarms.core.types import Floats
from bayesarms.models import ArmView
from bayesarms.policies._parameters import CheckedPolicy
from bayesarms.policies._ranking import top
from bayesarms.posteriors import ties


@dataclass
class TopTwoThompson(CheckedPolicy):
    """Play the winner of a posterior draw, or else its challenger, to find the best arm soon.

    The challenger is the winner of the first further draw that the leader loses. The leader's
    rivals thus keep half of the traffic however clear its lead, so this policy earns less.

    Args:
        leader_probability: The probability of playing the leader.
        samples: How many draws to search. If the leader wins them all, the challenger is the arm
            that came closest.

    Raises:
        ValueError: If a parameter is out of range.

    >>> from bayesarms import Agent, Arm, BetaBernoulli
    >>> arms = [Arm(wins, learner=BetaBernoulli(wins, 100 - wins)) for wins in (90, 60, 10)]
    >>> Agent(arms, TopTwoThompson()).action_probabilities().round(1)
    array([[0.5, 0.5, 0. ]])
    """

    leader_probability: float = 0.5
    samples: int = 32

    _checks: ClassVar = {"leader_probability": checks.fraction, "samples": checks.integer}

    anonymous = True

    def scores(self, samples: Floats, arms: ArmView[Any], rng: np.random.Generator) -> Floats:
        scores, rows = samples[:, :, 0].copy(), np.arange(samples.shape[1])
        leader = top(scores, 1, rng)[:, 0]
        gaps = samples - samples[leader, rows]
        gaps[ties.tied(samples, samples[leader, rows])] = 0
        gaps[leader, rows] = -np.inf
        closest = gaps.max(axis=0)
        draw = np.where(closest > 0, np.inf, closest).argmax(axis=1)
        challenger = top(gaps[:, rows, draw], 1, rng)[:, 0]
        leads = rng.random(len(rows)) < self.leader_probability
        scores[np.where(leads, leader, challenger), rows] = np.inf
        return scores
