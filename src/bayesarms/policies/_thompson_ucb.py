"""TS-UCB (Baek and Farias), with a wider radius for arms with few outcomes."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, ClassVar

import numpy as np

from bayesarms.core import checks
from bayesarms.core.types import Floats
from bayesarms.models import ArmView
from bayesarms.policies._parameters import CheckedPolicy

WIDENING = 0.3
"""An arm's radius grows by this share for each factor of e by which it trails in outcomes.

Without it, a good arm that starts badly can wait thousands of rounds for another try.
"""

_LEAST_RADIUS = np.array(1e-150)


@dataclass
class ThompsonUCB(CheckedPolicy):
    """Estimate the best reward from posterior draws, and pick the arm likeliest to reach it.

    That is the arm whose mean falls short of it by the fewest deviations. It wastes fewer pulls
    than Thompson sampling on average, but its rare bad runs are worse, and it spreads a batch less.

    Args:
        samples: How many draws estimate the best reward. With fewer, it explores more.

    Raises:
        ValueError: If a parameter is out of range.

    >>> from bayesarms import Agent, Arm, BetaBernoulli
    >>> arms = [Arm("new", learner=BetaBernoulli()), Arm("old", learner=BetaBernoulli(60, 40))]
    >>> Agent(arms, ThompsonUCB(samples=1000)).pull()
    ['new']
    """

    samples: int = 32

    _checks: ClassVar = {"samples": checks.integer}

    anonymous = concentrates = True

    def scores(self, samples: Floats, arms: ArmView[Any], rng: np.random.Generator) -> Floats:
        best = np.maximum.reduce(samples).dot(_equal_weights(samples.shape[2]))
        seen = np.log1p(arms.counts)
        # For one row, plain numbers are quicker than arrays that must be broadcast.
        best, most = (
            (best.item(), seen.item(seen.argmax())) if len(best) == 1 else (best, seen.max(0))
        )
        radius = arms.deviations * (1 / WIDENING + most - seen)  # a common factor changes no rank
        scores: Floats = (arms.means - best) / np.maximum(radius, _LEAST_RADIUS)
        return scores


@lru_cache(8)
def _equal_weights(size: int) -> Floats:
    return np.full(size, 1 / size)
