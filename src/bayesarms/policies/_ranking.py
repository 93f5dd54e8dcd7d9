"""Turn scores of shape (arms, rows) into slates, with ties broken at random."""

import numpy as np

from bayesarms.core.types import Floats, Ints
from bayesarms.posteriors import ties

FEW_SLOTS = 20


def top(scores: Floats, slots: int, rng: np.random.Generator) -> Ints:
    """The indices of each row's highest scores, best first, of shape (rows, slots)."""
    arms, rows = scores.shape
    if slots == 1:
        first: Ints = scores.argmax(0)[:, None]
        if rows == 1:  # a NaN makes the count below 0, and so reaches the error further down
            best = scores.item(first.item())
            if np.count_nonzero(scores >= best - ties.ROUNDING * abs(best)) == 1:
                return first
        else:
            lowest = ties.lowest_tie(scores.max(0))
            if np.count_nonzero(scores >= lowest) == rows and not np.isnan(lowest).any():
                return first
    if np.isnan(scores).any():
        raise ValueError("A policy's scores must not hold NaN")
    if rows > 1 and slots <= FEW_SLOTS and (untied := _top_unless_tied(scores, slots)) is not None:
        return untied
    # The arms of each row are shuffled first, so no tied arm has an advantage.
    order = rng.permuted(np.tile(np.arange(arms), (rows, 1)), axis=1)
    row, last = np.arange(rows)[:, None], _score_at(scores, slots - 1)
    scores = np.where(ties.tied(scores, last), last, scores)
    order = order[row, np.argpartition(-scores[order, row], slots - 1, axis=1)[:, :slots]]
    slates: Ints = order[row, np.argsort(-ties.equalised(scores[order, row].T).T, axis=1)]
    return slates


def _top_unless_tied(scores: Floats, slots: int) -> Ints | None:
    """A quicker `top` for a few slots. Returns None if there is a tie to break.

    It takes out each row's best arm once for each slot, and once more to find a tie for the last.
    """
    left, row = np.array(scores.T, order="C"), np.arange(scores.shape[1])
    slates, best = np.empty((len(row), slots + 1), np.intp), np.empty((len(row), slots + 1))
    for slot in range(slots + 1):
        slates[:, slot] = at = left.argmax(axis=1)
        best[:, slot], left[row, at] = left[row, at], -np.inf
    return slates[:, :-1] if (best[:, 1:] < ties.lowest_tie(best[:, :-1])).all() else None


def slot_probabilities(scores: Floats, slot: int) -> Floats:
    """Each arm's probability of being put in this slot by `top`, of shape (arms, rows)."""
    tied = ties.tied(scores, _score_at(scores, slot))
    return np.asarray(tied / tied.sum(axis=0))


def _score_at(scores: Floats, slot: int) -> Floats:
    """The score of the arm in this slot, for each row."""
    return np.asarray(-np.partition(-scores, slot, axis=0)[slot])
