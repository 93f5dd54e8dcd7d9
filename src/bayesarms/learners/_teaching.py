"""Teach a stack: through any `partial_fit` that a subclass overrides, and allowing for exposures.

An exposure is the chance that an outcome was seen at all. An outcome y with exposure c counts as c
views of y / c, so an arm's mean is its total over its summed exposures, and evidence still adds up.
"""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np

from bayesarms.core import Contexts, Feedback, Undo, group_rows
from bayesarms.core.types import Floats, Ints
from bayesarms.learners._adapter import AdapterPosterior
from bayesarms.learners._gathering import stack_of
from bayesarms.learners._stack import Stack, handle_of
from bayesarms.learners.auto import Adaptive, AnyOutcome
from bayesarms.posteriors import Beta, Gaussian, Indexed, Posterior, RateTimesAmount


def teach(stack: Stack, undo: Undo, feedback: Feedback) -> Feedback:
    """Add feedback, whose `arms` are rows of the stack. Returns it as it was learned."""
    if not stack.subclasses:
        _teach(stack, undo, feedback)
        return feedback
    learned = replace(feedback, outcomes=feedback.outcomes.copy(), weights=feedback.weights.copy())
    for row, at in group_rows(feedback.arms[counted := np.flatnonzero(feedback.weights)]):
        part = _teach_subclass(stack.subclasses[row], undo, feedback.take(at := counted[at]))
        if len(part.weights) == len(at):
            learned.outcomes[at], learned.weights[at] = part.outcomes, part.weights
    return learned


def _teach_subclass(learner: Any, undo: Undo, feedback: Feedback) -> Feedback:
    """Call its `partial_fit`. When that calls its parent's, add what only the agent knows."""
    handle, features, y = handle_of(learner), feedback.contexts.features, feedback.outcomes
    X = features.raw if learner.accepts_frames or features.matrix is None else features.matrix
    X = np.ones((len(y), 1)) if features.constant else X.tocsr() if isinstance(X, Indexed) else X
    importance = 1 if feedback.importance is None else np.maximum(feedback.importance, 1e-300)
    learned = [feedback.take(feedback.rows[:0])]

    def learn(own_X: Any, outcomes: Floats, weights: Floats, read: Callable[[], Contexts]) -> None:
        contexts = feedback.contexts if own_X is X or features.constant else read()
        if len(outcomes) == len(y):
            part = replace(feedback, weights=weights / importance)
        elif feedback.offsets is None and feedback.exposures is None:
            part = feedback.take(np.zeros(len(outcomes), np.intp))
            part.weights, part.importance, contexts = weights, None, read()
        else:
            raise ValueError(
                f"{type(learner).__name__}.partial_fit must pass on a row for each of its rows, so "
                "that each keeps its offset and slot. To leave one out, give it the weight 0"
            )
        stack, row = stack_of(learner, contexts.features.columns)
        learned.append(part.for_stack(np.full(len(outcomes), row), contexts, outcomes))
        _teach(stack, undo, learned[-1])

    own = {name: copy(value) for name, value in vars(learner).items() if name != "_handle"}
    undo.call(vars(learner).update, own)
    undo.call(handle.move, copy(handle).evidence)
    labels = (
        np.fromiter(classes, object)[y.argmax(1)] if (classes := learner.outcome_classes) else y
    )
    handle.on_partial_fit = learn
    try:
        learner.partial_fit(X, labels, sample_weight=feedback.weights * importance)
    finally:
        handle.on_partial_fit = None
    return learned[-1]


def _teach(stack: Stack, undo: Undo, feedback: Feedback) -> None:
    if feedback.exposures is None:
        stack.learn(undo, feedback)
        return
    posterior, y, weights = stack.posterior, feedback.outcomes, feedback.weights
    at, outcomes, views = _as_if_seen(stack, feedback.arms, y, weights, feedback.exposures)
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


def _as_if_seen(
    stack: Stack, rows: Ints, y: Floats, weights: Floats, exposures: Floats
) -> tuple[Ints, Floats, Floats]:
    """Converts outcomes and their exposures to equivalent weighted rows that were surely seen.

    Returns the index of the outcome that each row stands for, its y, and its number of views.
    """
    posterior, every = stack.posterior, np.arange(len(y))
    if isinstance(posterior, RateTimesAmount | AnyOutcome):
        sold = np.flatnonzero(y)  # a sale stays whole, and takes away some zeros
        views = np.append(np.where(y != 0, 1, exposures), exposures[sold] - 1)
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
        return posterior.prior.noise is not None or bool(posterior.units and not posterior.link)
    return isinstance(posterior, Adaptive)


def _takes_only_rates(posterior: AdapterPosterior) -> bool:
    """A subclass that overrides `partial_fit` may still pass its outcomes on to its base."""
    return tuple(getattr(posterior.adapters[0].learner, "outcome_range", None) or ()) == (0, 1)
