"""Information-directed sampling, in its variance form."""

from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np

from bayesarms.core import checks
from bayesarms.core.types import Floats, Ints
from bayesarms.models import ArmView
from bayesarms.policies._parameters import CheckedPolicy
from bayesarms.policies._ranking import top
from bayesarms.posteriors import ties


@dataclass
class InformationDirectedSampling(CheckedPolicy):
    """Draw from the mix of arms with the least squared regret per unit of information.

    An arm's information is how much its mean varies with which arm is best. Under a shared model
    that includes what it reveals about other arms. Later slots are filled by posterior mean.
    The best mix never needs more than two arms.

    Args:
        samples: How many joint draws estimate the regrets and the information.

    Raises:
        ValueError: If a parameter is out of range.

    >>> from bayesarms import Agent, Arm, BetaBernoulli
    >>> arms = [Arm("A", learner=BetaBernoulli(1, 99)), Arm("B", learner=BetaBernoulli(99, 1))]
    >>> Agent(arms, InformationDirectedSampling()).pull()
    ['B']
    """

    samples: int = 1000

    _checks: ClassVar = {"samples": partial(checks.integer, least=2)}

    anonymous = concentrates = True

    def scores(self, samples: Floats, arms: ArmView[Any], rng: np.random.Generator) -> Floats:
        scores = samples.mean(axis=2)
        first, second, probability = best_mix(*regret_and_information(samples, rng), rng)
        picks = np.where(rng.random(len(probability)) < probability, second, first)
        scores[picks, np.arange(len(picks))] = np.inf
        return np.asarray(scores)


def regret_and_information(draws: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Each of shape (arms, rows)."""
    arms, rows, size = draws.shape
    means = draws.mean(axis=2)
    regret = draws.max(axis=0).mean(axis=1) - ties.equalised(means)
    best = top(draws.reshape(arms, -1), 1, rng).reshape(rows, size)  # ties go at random
    # Group the draws by their row and their best arm, leaving out the groups that are empty.
    cells = (best + arms * np.arange(rows)[:, None]).ravel()
    order = np.argsort(cells, kind="stable")
    occurring, starts, counts = np.unique(cells[order], return_index=True, return_counts=True)
    centred = (draws - means[:, :, None]).reshape(arms, -1)
    spread = np.add.reduceat(centred[:, order], starts, axis=1) ** 2 / (counts * size)
    row_starts = np.searchsorted(occurring, arms * np.arange(rows))
    return np.maximum(regret, 0), ties.equalised(np.add.reduceat(spread, row_starts, axis=1))


def best_mix(
    regret: Floats, information: Floats, rng: np.random.Generator
) -> tuple[Ints, Ints, Floats]:
    """For each row, the two arms to mix and the probability of the second.

    The least ratio of squared regret to information is always reached with at most two arms.
    """
    row = np.arange(regret.shape[1])
    # An arm can be in the mix only if it gives more information than all arms with less regret.
    order = np.lexsort((rng.random(regret.shape), regret), axis=0)
    gains = information[order, row]
    useful = np.ones(gains.shape, dtype=bool)
    useful[1:] = gains[1:] > np.maximum.accumulate(gains, axis=0)[:-1]
    kept = np.argsort(~useful, axis=0, kind="stable")[: useful.sum(axis=0).max()]
    kept_arms = order[np.where(useful[kept, row], kept, 0), row]

    i, j = np.triu_indices(len(kept_arms))
    cost, gain = regret[kept_arms, row], information[kept_arms, row]
    more_cost, more_gain = cost[j] - cost[i], gain[j] - gain[i]
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        probability = np.nan_to_num(cost[i] / more_cost - 2 * gain[i] / more_gain).clip(0, 1)
        ratio = (cost[i] + probability * more_cost) ** 2 / (gain[i] + probability * more_gain)
    best = np.where(np.isnan(ratio), 0, ratio).argmin(axis=0)  # 0 / 0 is a sure best arm
    return kept_arms[i[best], row], kept_arms[j[best], row], probability[best, row]
