"""What logged probabilities add: weights, a check of the counts, and the lift as served."""

import numpy as np
from scipy.special import ndtri

from bayesarms.core import Estimate
from bayesarms.core.types import Floats
from bayesarms.experiments._lifts import Rule, lifts
from bayesarms.experiments._sums import Grid, divide
from bayesarms.experiments._visitors import Visitors

MISMATCH_RISK = 0.001
"""How often the counts of a sound test are taken to contradict its probabilities, at one look."""


def weigh(
    probability: Floats | None, trials: Floats, grid: Grid
) -> tuple[tuple[Floats, Floats] | None, Floats]:
    """The weights that `cell_sums` takes, and each arm's visitors over those that it should have.

    A row's weight is share / probability. The share is the arm's typical probability in the
    stretch of the log before, so it is fixed in advance, and a starved stretch counts for little.
    The weights are None if they would be equal within every cell. An arm whose count agrees with
    its probabilities gets exactly 1.
    """
    if probability is None:
        return None, np.ones(grid.shape[0])
    count, first, second = (grid.sum(trials / probability**power) for power in range(3))
    sizes = count.sum(axis=0)
    stretches = (sizes.cumsum() - sizes) // (10 * np.sqrt(sizes.sum()))
    _, starts, stretch = np.unique(stretches, return_index=True, return_inverse=True)
    own = divide(*(np.add.reduceat(part, starts, axis=1) for part in (first, second)))
    before = np.concatenate([own[:, :1], own[:, :-1]], axis=1)
    share = np.where(before > 0, before, own)[:, stretch]
    weight = share.ravel()[grid.cells] / probability

    # An arm that is absent where it should have had many visitors was not on offer there.
    expected = share * sizes * ((count > 0) | (share * sizes < 5))
    variance = np.maximum(grid.sum(trials * weight**2 * (1 - probability)), expected * (1 - share))
    seen, due = (share * first).sum(axis=1), expected.sum(axis=1)
    limit = -ndtri(MISMATCH_RISK / 2 / len(count)) * np.sqrt(variance.sum(axis=1)) + 1
    mismatch = np.where(np.abs(seen - due) > limit, divide(seen, due), 1)
    return None if np.allclose(first**2, count * second, 1e-9, 0) else (weight, share), mismatch


def efficiency(weight: Floats, trials: Floats, grid: Grid) -> Floats:
    """Each arm's effective sample size over its visitors, or 1 if it has none."""
    count, first, second = (grid.sum(trials * weight**power).sum(axis=1) for power in range(3))
    return np.where(count > 0, divide(first**2, count * second), 1)


@np.errstate(divide="ignore", invalid="ignore")
def served(visitors: Visitors, rule: Rule, scatter: float) -> Estimate | None:
    """The lift of all the traffic over what the control would have earned from the same visitors.

    The two means share the control's rows. Taking a multiple of the control's mean from the other
    leaves two that are uncorrelated, as `lifts` needs.
    """
    if (probability := visitors.probability) is None:
        return None
    arms, (values, trials, inner, _, signed) = visitors.arms, visitors.reward
    inverse, base = (arms == 0) / probability, values[1] if len(values) > 1 else np.ones(1)
    weights = np.array([np.ones(len(arms)), inverse])
    weights /= (weights @ (trials * base))[:, None]
    mean, control = means = weights @ (trials * values[0])
    errors, within = values[0] - means[:, None] * base, 0 if inner is None else inner
    covariance = (weights * errors * trials) @ (weights * errors).T + weights * within @ weights.T
    some_had_no_chance = trials.sum() - inverse @ trials > 5 * np.sqrt(inverse**2 @ trials)
    if some_had_no_chance or not abs(control) * covariance[0, 0] > 0:
        return Estimate(np.nan, np.nan, np.nan)
    # A few heavy rows may all have missed the large outcomes that the others show.
    pooled = covariance[0, 0] * (weights[1] ** 2 @ trials) / (weights[0] ** 2 @ trials)
    part = divide(covariance[0, 1], covariance[1, 1])
    own = [covariance[0, 0] - part * covariance[0, 1], max(covariance[1, 1], pooled)]
    limits = rule.squared_limits(control**2 / own[1] / scatter, trials.sum(), 1)
    variances = scatter * np.array(own)
    found = lifts(mean - part * control, control, variances, np.zeros(()), limits, signed=True)
    value, lower, upper = (np.array(found) + part * np.sign(control)).tolist()
    least = -np.inf if signed else -1
    return Estimate(value, float(np.fmax(lower, least)), float(np.fmin(upper, np.inf)))
