"""Turn sums of outcomes into any built-in learner's evidence, and its evidence into sums."""

import numpy as np

from bayesarms.core import NoContexts, Undo
from bayesarms.core.types import ALL, Bools, Floats
from bayesarms.learners import Stack

WEIGHT, NOT_ZERO, SQUARES, TOTAL = range(4)
"""The kinds of sum. Those after `TOTAL` count the classes, if outcomes are classes."""


def rewrite(
    undo: Undo,
    stack: Stack,
    size: Floats,
    means: Floats,
    points: tuple[Floats, Floats] | None,
    dispersion: float,
) -> None:
    """Replace a stack's evidence by a few weighted outcomes with these sizes and means.

    `points` are the outcomes and their shares. Without them, outcomes are 0 and 1, or classes.
    """
    arms, mean = np.arange(len(size)), means[:, 0]
    y, shares = points or (np.array([0 * mean, 0 * mean + 1]), np.array([1 - mean, mean]))
    y = y.ravel()
    if stack.total.ndim > 1:
        mean = means[:, 1:] / np.maximum(means[:, 1:].sum(axis=1, keepdims=True), 1e-300)
        y, shares = np.eye(mean.shape[1]).repeat(len(arms), 0), mean.T
    weights = (shares * (size / dispersion)).ravel()
    stack.checkpoint(undo, ALL)
    stack.total[:] = (mean.T * stack.count).T
    stack.posterior.decay(0.0)
    stack.posterior.weaken_prior(dispersion)
    if (seen := weights > 0).any():
        ones = np.ones((np.count_nonzero(seen), 1))
        stack.posterior.update(np.resize(arms, len(y))[seen], ones, y[seen], weights[seen])


def three_points(
    mean: Floats, share: Floats, sums: Floats, origin: float, positive: bool
) -> tuple[Floats, Floats]:
    """0 and two other outcomes, and their shares, that have this mean and these sums' spread.

    `share` is that of the outcomes that are not 0.
    """
    weight = np.maximum(sums[:, WEIGHT], 1e-300)
    own_share, squares, own_mean = sums.T[NOT_ZERO : TOTAL + 1] / weight
    share = np.where(own_share > 1 - 1e-9, 1, share)
    amount = mean / np.maximum(share, 1e-300)
    own_amount = own_mean / np.maximum(own_share, 1e-300)
    variance = (squares - (own_mean - origin) ** 2) / np.maximum(own_share, 1e-300)
    spread = (variance - (1 - own_share).clip(0) * own_amount**2).clip(0)
    below = np.sqrt(spread)
    if positive:  # amounts stay positive, and keep their relative spread
        spread = spread * (amount / np.maximum(own_amount, 1e-9 * amount + 1e-300)) ** 2
        below = np.minimum(np.sqrt(spread), amount / 2)
    above = spread / np.maximum(below, 1e-300)
    lower = 1 - below / np.maximum(above + below, 1e-300)
    points = np.array([0 * mean, amount - below, amount + above])
    return points, np.array([1 - share, share * lower, share * (1 - lower)])


def sums_of(
    stack: Stack, arms: Bools, kinds: int, origin: float, clicks: bool
) -> tuple[Floats, Floats]:
    """Sums that would have given these arms their evidence, and the arms' mean outcomes."""
    count, total = stack.count[arms], stack.total[arms]
    sums = np.zeros((len(count), kinds))
    if total.ndim > 1:
        sums[:, TOTAL + 1 :], total = total, total @ class_values(total.shape[1])
    mean = total / np.maximum(count, 1e-300)
    if (known := stack.posterior.outcome_sums()) is not None:
        share, square = (known[arms, 1:] / np.maximum(known[arms, :1], 1e-300)).T
    elif clicks and (mean >= 0).all() and (mean <= 1).all():
        share = square = mean
    elif (variance := stack.posterior.outcome_variance(mean)) is not None:
        share, square = np.minimum(np.abs(mean), 1), variance + mean**2
    else:
        share, square = 1 + 0 * mean, _variances(stack)[arms] * count + mean**2
    sums[:, WEIGHT], sums[:, NOT_ZERO], sums[:, TOTAL] = count, count * share, total
    sums[:, SQUARES] = count * (square + origin * (origin - 2 * mean))
    return sums, mean


def class_values(classes: int) -> Floats:
    """Moves among classes are looked for in their mean rank, from 0 to 1."""
    return np.linspace(0, 1, classes)


def _variances(stack: Stack) -> Floats:
    marginals = stack.at(NoContexts(1), ALL)
    if not marginals.exact_moments or not stack.posterior.evidence:
        return np.zeros(len(stack.count))
    return np.nan_to_num(marginals.deviation()[:, 0] ** 2, posinf=0)
