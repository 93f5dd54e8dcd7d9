"""Exponential weights on average rewards, for rewards that an adversary may set."""

from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np

from bayesarms.core import checks
from bayesarms.core.types import Floats
from bayesarms.models import ArmView
from bayesarms.policies._parameters import CheckedPolicy


@dataclass
class EXP3A(CheckedPolicy):
    """Draw from p = (1 - gamma) softmax(eta * mean) + gamma / K, and reweight what is learned.

    A reward counts 1 / (p + ix_gamma) times, where p is its arm's probability when it was chosen.
    A log's rows use the current p. Slates are drawn from p without replacement. The weights change
    the posteriors' widths, so a summary's intervals and `can_stop` are not calibrated.

    Args:
        gamma: The share of choices made uniformly.
        eta: How sharply higher means are favoured. An arm that leads by 1 / eta is played e times
            as often, so click rates need an eta in the hundreds.
        ix_gamma: Bounds the weights; None means eta / 2. A smaller value learns faster, but
            an adversary can mislead it more.
        samples: How many draws estimate a mean that has no closed form.

    Raises:
        ValueError: If a parameter is out of range.

    >>> from bayesarms import Agent, Arm, BetaBernoulli
    >>> arms = [Arm("new", learner=BetaBernoulli()), Arm("old", learner=BetaBernoulli(60, 40))]
    >>> Agent(arms, EXP3A(eta=10)).action_probabilities().round(2)
    array([[0.27, 0.73]])
    """

    gamma: float = 0.0
    eta: float = 1.0
    ix_gamma: float | None = None
    samples: int = 100

    _checks: ClassVar = {
        "gamma": checks.fraction,
        "eta": checks.positive,
        "ix_gamma": checks.optional(partial(checks.number, low=0)),
        "samples": checks.integer,
    }

    anonymous = True

    def scores(self, samples: Floats, arms: ArmView[Any], rng: np.random.Generator) -> Floats:
        # With Gumbel noise on their logarithms, the arms' order is a draw without replacement.
        logs = self._log_probabilities(samples, arms)
        return logs + rng.gumbel(size=logs.shape)

    def probabilities(self, samples: Floats, arms: ArmView[Any], slot: int) -> Floats | None:
        """Each arm's probability of filling this slot, where it has a closed form."""
        return None if slot else np.exp(self._log_probabilities(samples, arms))

    def importance_weights(self, probabilities: Floats) -> Floats:
        """How many times each outcome counts, given the probability of its choice."""
        offset = self.eta / 2 if self.ix_gamma is None else self.ix_gamma
        return np.asarray(1 / np.maximum(probabilities + offset, 1e-12))

    def draws_needed(self, arms: ArmView[Any]) -> int:
        """0, unless some arm's mean has no closed form and must be estimated from draws."""
        return 0 if arms.exact_moments else self.samples

    def _log_probabilities(self, samples: Floats, arms: ArmView[Any]) -> Floats:
        """The logs of the arms' probabilities, which keep their order where those round to 0."""
        logits = self.eta * arms.means_from(samples)
        logits -= logits.max(axis=0)
        logs = logits - np.log(np.exp(logits).sum(axis=0))
        if not self.gamma:
            return np.asarray(logs)
        return np.asarray(np.log((1 - self.gamma) * np.exp(logs) + self.gamma / len(arms)))
