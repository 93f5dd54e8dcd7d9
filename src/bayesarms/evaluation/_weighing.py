"""Weigh a log's rows against a target policy, slot by slot."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from bayesarms.core import group_rows
from bayesarms.core.types import LARGEST, Floats, Ints
from bayesarms.evaluation._estimators import Weighted, evaluation, reward_range
from bayesarms.evaluation._logged import ROUNDING, Logged, Slates
from bayesarms.evaluation._models import Models
from bayesarms.evaluation._result import Evaluation
from bayesarms.evaluation._targets import Target

FOLDS = 3

CASCADE = (
    "In a cascade, a slot's reward depends on the items above it, which here are the log's and "
    "not the target's."
)


class Weighing:
    """Call `weigh` until every row has been weighed once, and then `evaluation`.

    Each slot has reward models of its own, and no row is predicted by one that was fitted to it.
    """

    def __init__(
        self, log: Logged, target: Target, reward_model: Any, reader: Target | None = None
    ) -> None:
        """`reader` is the target that turns contexts into numbers, if not this one."""
        features = (reader or target).features
        self.log, self.target, self.slates = log, target, Slates(log.slots)
        self.indices, self.limits = target.indices(log.arms), reward_range(log.y)
        self.columns = target.columns(self.indices)
        # Where each row has its own candidates, one model serves them all.
        own = (np.zeros_like(self.indices), 1) if target.lists else (self.indices, target.width)
        self.models = Models(own[0], log.y, own[1])
        fit = self.models.choose(reward_model, log.X, features)
        self.folds, self.predictors = np.empty(len(log.y), np.int32), list[Any]()
        for rows in self.slates.rows.values():
            folds = np.array_split(np.random.default_rng(0).permutation(rows), FOLDS)
            for i, fold in enumerate(folds):
                self.folds[fold] = len(self.predictors)
                self.predictors.append(fit(np.concatenate(folds[:i] + folds[i + 1 :])))
        # In a cascade, the rows down to a slate's first click are the ones that were seen.
        self.seen, self.attraction = np.ones(len(log.y), bool), None
        if target.cascade and self.slates.ids is not None:
            self.seen = self.slates.product_above(1.0 * (log.y == 0)) > 0
            if target.lists is None and not log.y[~self.seen].any():
                clicks = Models(self.indices, 1.0 * (log.y != 0), target.width)
                seen = np.random.default_rng(0).permutation(np.flatnonzero(self.seen))
                X = log.X if reward_model is None else None  # otherwise X may not be numbers
                self.attraction = clicks.choose(None, X, features)(seen)
        self.passing = np.ones(len(log.y))  # the chance to pass the target's item, over the log's
        self.weight, self.robust, self.errors = np.empty((3, len(log.y)))
        self.support = np.empty(len(log.y), np.int32)  # how many arms the target might choose
        # By slot and column: the sum of the target's probabilities, and the greatest of them.
        self.chosen, self.peaks = np.zeros((2, len(self.slates.rows), target.width))

    def weigh(self, rows: Ints, advance: Callable[[int], Any]) -> None:
        """Weighs these rows by the target's current probabilities, and reports progress."""
        for fold, at in group_rows(self.folds[rows]):
            for part in self.target.chunks(rows[at]):
                self._weigh(part, fold)
                advance(len(part))

    def evaluation(self, level: float, noise: Floats | float = 0.0) -> Evaluation:
        """`noise` is any variance of each slot's estimates that the rows do not show."""
        noises = np.broadcast_to(noise, len(self.chosen))
        y = self.log.y * (1 if self.attraction is None else self.slates.product_above(self.passing))
        self.parts = parts = {
            slot: self._weighted(rows, y[rows], at, noises[at], level)
            for at, (slot, rows) in enumerate(self.slates.rows.items())
        }
        slots, below = {}, [CASCADE] * (self.target.cascade and self.attraction is None)
        if not self.target.cascade and self.slates.single_clicks(self.log.y):
            below = [f"No slate has two clicks, as if visitors stop at their first. {CASCADE}"]
        for slot, part in parts.items():
            reasons = part.doubts() + (below if slot else [])
            slots[slot] = evaluation([part], Slates(np.zeros(1, np.intp)), reasons)
        if len(slots) == 1:
            (only,) = slots.values()
            return only if self.log.top_k is None else replace(only, slots=slots)
        reasons = self.slates.doubts(self.log.top_k or 1) + self.target.doubts(self.slates)
        reasons += [f"Slot {slot}: {why}" for slot, own in slots.items() for why in own.reasons]
        return replace(evaluation(list(parts.values()), self.slates, reasons), slots=slots)

    def _weigh(self, rows: Ints, fold: int) -> None:
        log, at = self.log, self.columns[rows]
        probabilities = self.target.probabilities(rows, int(log.slots[rows[0]]))
        predicted = self.predictors[fold](rows).clip(*self.limits)
        predicted = np.broadcast_to(predicted, (len(predicted), self.target.width))
        self.weight[rows] = weight = (at >= 0) * _pick(probabilities, at) / log.propensity[rows]
        self.errors[rows] = errors = log.y[rows] - _pick(predicted, at)
        self.robust[rows] = np.vecdot(probabilities, predicted) + weight * errors
        if self.attraction is not None:
            passing = 1 - self.attraction(rows).clip(0, 0.99)
            logged = np.where(at >= 0, _pick(passing, at), passing.mean(axis=1))
            self.passing[rows] = np.vecdot(probabilities, passing) / logged
        self.support[rows], slot = np.count_nonzero(probabilities, axis=1), fold // FOLDS
        self.chosen[slot] += probabilities.mean(axis=0) * len(rows)
        self.peaks[slot] = np.maximum(self.peaks[slot], probabilities.max(axis=0))

    def _weighted(self, rows: Ints, y: Floats, slot: int, noise: float, level: float) -> Weighted:
        unseen, shares = {}, self.chosen[slot] / len(rows)
        weight = self.weight[rows]
        robust = self.robust[rows] + weight * (y - self.log.y[rows])
        if self.target.lists is None:  # a row's own candidates need not all appear in the log
            absent = np.setdiff1d(np.flatnonzero(shares), self.indices[rows]).tolist()
            unseen = {self.target.tokens[index]: float(shares[index]) for index in absent}
            means = self.models.means(rows)
            noise += float(shares @ (means - shares @ means) ** 2) / self.target.runs
        elif weight.any():  # shift the one model from the log's mean reward to the target's
            filled = self.support[rows] > 0
            robust += (filled - weight) * np.average(self.errors[rows], weights=weight)
        heaviest = self._heaviest(rows, self.peaks[slot])
        return Weighted(weight, y, robust, *self.limits, unseen, heaviest, noise, level)

    def _heaviest(self, rows: Ints, peaks: Floats) -> float:
        """The largest weight possible: an arm's highest target probability over its logged one.

        There is no limit if the log gave some arms no chance. To detect that, weigh the rows for a
        policy that splits evenly: its weights average the share of the arms that had a chance.
        """
        at, propensity = self.columns[rows], self.log.propensity[rows]
        possible = (at >= 0) * peaks[at] / propensity
        # If the target allows every logged arm, it may have the log's own restrictions, so only
        # the arms that it might choose count as being on offer.
        arms = self.support[rows] if self.weight[rows].all() else self.target.count(rows, peaks)
        even = (possible > 0) / (propensity * np.maximum(arms, 1))
        short = 1 - even.mean() > 3 * even.std() / np.sqrt(len(rows)) + ROUNDING
        return LARGEST if short else float(possible.max())


def _pick(table: Floats, indices: Ints) -> Floats:
    """Each row's entry at its index, from a table of shape (1 or rows, arms)."""
    return np.take_along_axis(table, indices[:, None], axis=1)[:, 0]
