"""Learn outcomes that were seen only with some chance, and are 0 otherwise.

An outcome y whose exposure is c counts as c views of y / c. So an arm's mean is its total over its
summed exposures, and evidence still adds up.
"""

from copy import copy
from dataclasses import replace

import numpy as np

from bayesarms.core import Feedback, Undo
from bayesarms.core.types import Floats, Ints
from bayesarms.learners._adapter import AdapterPosterior
from bayesarms.learners._stack import Stack
from bayesarms.learners.auto import Adaptive
from bayesarms.posteriors import Beta, Gaussian, Posterior, RateTimesAmount


def teach(stack: Stack, undo: Undo, feedback: Feedback) -> None:
    """Add feedback to a stack. Its `arms` are rows of the stack, and its outcomes are checked."""
    if feedback.exposures is None:
        stack.learn(undo, feedback)
        return
    posterior, y, weights = stack.posterior, feedback.outcomes, feedback.weights
    at, outcomes, views = as_if_seen(stack, feedback.arms, y, weights, feedback.exposures)
    seen = feedback.take(at) if len(at) > len(y) else copy(feedback)
    seen.outcomes, seen.weights = outcomes, seen.weights * views
    if isinstance(posterior, Beta):
        posterior.overdrawn = True
    elif _fits_its_noise(posterior) and weights.any():
        # It divides its errors by the summed weights, which must therefore count the rows.
        scale = np.full(len(y), weights.sum() / (weights @ views))
        seen.importance = scale if seen.importance is None else scale * seen.importance
    clicks = isinstance(posterior, Adaptive) and (not posterior.evidence or posterior.state.binary)
    stack.learn(undo, seen)
    if clicks and isinstance(posterior, Adaptive) and posterior.evidence:
        posterior.state = replace(posterior.state, binary=bool(((y == 0) | (y == 1)).all()))


def as_if_seen(
    stack: Stack, rows: Ints, y: Floats, weights: Floats, exposures: Floats
) -> tuple[Ints, Floats, Floats]:
    """Converts outcomes and their exposures to equivalent weighted rows that were surely seen.

    Returns the index of the outcome that each row stands for, its y, and its number of views.
    """
    posterior, every = getattr(stack.posterior, "plain", stack.posterior), np.arange(len(y))
    if isinstance(posterior, RateTimesAmount):  # a sale stays whole, and takes away some zeros
        sold = np.flatnonzero(y)
        views = np.append(np.where(y > 0, 1, exposures), exposures[sold] - 1)
        return np.append(every, sold), np.append(y, 0 * sold), views
    if isinstance(posterior, AdapterPosterior) and _takes_only_rates(posterior):
        # A click stays whole, and silence counts by the chance that it was seen, given the silence.
        arms = len(stack.count)
        clicks = stack.total + np.bincount(rows, weights * y, arms)
        views = stack.count + np.bincount(rows, weights * exposures, arms)
        rate = (clicks / (np.maximum(views, clicks) + 1))[rows]
        seen = exposures * (1 - rate) / np.maximum(1 - exposures * rate, 1 - rate)
        views = y + (1 - y) * seen
        return every, y / np.maximum(views, 1e-300), views
    return every, y / exposures, exposures


def _fits_its_noise(posterior: Posterior) -> bool:
    if isinstance(posterior, Gaussian):
        return posterior.prior.noise is not None
    return isinstance(posterior, Adaptive)


def _takes_only_rates(posterior: AdapterPosterior) -> bool:
    """A subclass that overrides `partial_fit` may still pass its outcomes on to its base."""
    return tuple(getattr(posterior.adapters[0].learner, "outcome_range", None) or ()) == (0, 1)
