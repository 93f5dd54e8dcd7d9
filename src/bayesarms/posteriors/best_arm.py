"""Each arm's probability of being the best, the expected loss of keeping it, and its mean."""

import numpy as np
from scipy.special import ndtr

from bayesarms.core.types import LARGEST, Bools, Floats
from bayesarms.posteriors import ties

_SCORES = np.linspace(-6, 6, 401)
_DENSITY = np.exp(-(_SCORES**2) / 2)

LEVELS: Floats = ndtr(_SCORES)
"""The levels of the quantiles that `from_quantiles` takes."""

PROBES: Floats = ndtr(np.array([0.0, 5.0, 6.0]))
"""The levels of the quantiles that `has_no_mean` takes. The first is the median."""


def integrable(quantiles: Floats) -> bool:
    """Whether `from_quantiles` can use these: none is NaN, and no single value has any mass.

    Quantiles in the far tails may be equal through rounding.
    """
    steps = np.diff(quantiles)
    return bool((steps >= 0).all() and (steps[:, np.abs(_SCORES[1:]) < 5] > 0).all())


def from_quantiles(quantiles: Floats) -> tuple[Floats, Floats, Floats]:
    """Each arm's probability of being best, expected loss and mean, if the arms are independent.

    They are found by quadrature over `quantiles`, of shape (arms, levels).
    """
    points = np.unique(quantiles)
    scores = np.array([np.interp(points, own, _SCORES, -np.inf, np.inf) for own in quantiles])
    below = ndtr(scores)
    # Sum, over the intervals, the chance that the arm is in one and all the others are below it.
    wins = (np.diff(below) * _product_of_others((below[:, 1:] + below[:, :-1]) / 2)).sum(axis=1)
    # E[best - arm] is the area where the arm is below x and some other arm is not.
    losses = np.trapezoid(below * (1 - _product_of_others(below)), points)
    return wins / wins.sum(), np.asarray(losses), quantiles @ _DENSITY / _DENSITY.sum()


def from_draws(draws: Floats) -> tuple[Floats, Floats, Floats]:
    """The same results for any arms, from joint draws of shape (arms, size).

    Arms that tie in a draw share its win.
    """
    best = draws.max(axis=0)
    losses, won = best - draws, draws >= ties.lowest_tie(best)
    return won @ (1 / won.sum(axis=0)) / draws.shape[1], losses.mean(axis=1), draws.mean(axis=1)


def has_no_mean(quantiles: Floats) -> Bools:
    """Whether each arm's upper tail is as heavy as a Cauchy's, so that it has no mean.

    In a tail that has a mean, distance times the chance of going further falls towards 0.
    """
    near, far = ((quantiles[:, 1:] - quantiles[:, :1]) * (1 - PROBES[1:])).T
    return np.asarray((far > 0.99 * near) & (near > 0) | (far > LARGEST))


def _product_of_others(probabilities: Floats) -> Floats:
    """For each arm, the product of all the other arms' probabilities."""
    probabilities = np.maximum(probabilities, 1e-300)
    return np.asarray(probabilities.prod(axis=0) / probabilities)
