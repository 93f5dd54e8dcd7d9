"""Fit a hierarchy's prior to its evidence, by MacKay's updates.

A group's variance becomes (its weights' sum of squares + a guess) / (how many of its weights the
data determines + 1). The guess is the smallest effect that the data so far could detect. So the
variance of a group that explains nothing shrinks as data comes, but never reaches 0.
"""

from typing import Any, NamedTuple

import numpy as np

from bayesarms.core.types import Bools, Floats, Ints
from bayesarms.features import Encoding, Family
from bayesarms.learners.auto.hierarchy import Hierarchy, Variances, sum_like

ITERATIONS = 4
"""Each refit starts from the last, so a few are enough."""

SHARED_GUESS, OWN_GUESS, IDENTITY_GUESS = 30.0, 0.5, 3.0
"""Guesses, in units of the squared error of an arm's average outcome.

An effect that the arms share changes no choice, so a generous guess costs little. One that differs
between the arms must be explored.
"""

FEW_ROWS = 7.0
"""With only about this many rows for each arm, any group may explain a third of the variance."""

UNTRIED = 1e-3
"""A group that has varied in less than this fraction of the rows is judged by those alone."""

FAMILY_STRENGTH = 2.0
"""A group's variance is drawn toward its family's, as if by this many more weights."""

UNUSUAL_NOISE = 1.5
"""An arm with more than this many times the usual noise is drawn less toward the others."""

NOISE_STRENGTH = 10.0
"""An arm's noise is drawn toward that of all the arms, as if by this many more rows."""


class Relevance(NamedTuple):
    """A fitted prior. Variances are fractions of `unit`, so they hold in any unit of outcome."""

    level: float
    """The mean of all the outcomes."""
    unit: float
    """Their variance."""
    variances: Floats
    """Of each group's shared weights and own weights, of shape (2, groups)."""
    noise: float
    """Of all the arms together."""
    spread: float
    determined: float
    """The sum of squares of the arms' own constants, and how many the data determines."""
    arm_noise: Floats
    arm_weight: Floats
    """Each arm's own noise, and how much it had seen. Both are 0 for an arm that came later."""

    def prior(self, encoding: Encoding, own: int) -> Variances:
        shared, each = self.variances[:, encoding.groups] * self.unit
        each = np.tile(each[:own], (len(self.arm_weight), 1))
        # A few arms say little about another, so an arm with few rows keeps a wide prior.
        arms, weight = self.determined + 1, self.arm_weight
        typical = (self.spread + _guess(IDENTITY_GUESS, _average(weight))) / arms
        each[:, 0] = self.unit * np.maximum(typical, _guess(IDENTITY_GUESS, weight) / arms**2)
        # So does an arm whose outcomes vary far more than the others', as at a higher click rate.
        excess = (self.arm_noise - UNUSUAL_NOISE * self.noise) * _guess(IDENTITY_GUESS, weight)
        each[:, 0] = np.maximum(each[:, 0], 2 * self.unit * excess)
        # An arm is never taken to be less noisy than the rest: its rare outcomes may be to come.
        return Variances(self.level, shared, each, self.unit * self.arm_noise.clip(self.noise))


def refit(cross: Floats, rest: Floats, encoding: Encoding, fit: Relevance) -> Relevance:
    """Improve a prior whose `level`, `unit` and `arm_weight` are those of this evidence."""
    own, groups, families = cross.shape[1], encoding.groups, encoding.families
    weight, total = fit.arm_weight, fit.arm_weight.sum()
    # Items share their features' weights, so it is all their rows together that determine those.
    each = _average(weight)
    guesses = _guess(SHARED_GUESS, each if own == len(groups) else total), _guess(OWN_GUESS, each)
    # An added feature is judged by the rows that have had it.
    rows, added = added_weight(cross, rest, encoding).repeat(3), families == Family.ADDED
    of_arm = rows * each / total
    late = _guess(SHARED_GUESS, of_arm if own > 1 else rows), _guess(OWN_GUESS, of_arm)
    for _ in range(ITERATIONS):
        prior = fit.prior(encoding, own)
        posterior = Hierarchy(cross, rest, prior)
        means, variances = posterior.own_weights()
        shared = (1 - np.diagonal(posterior.covariance) / prior.shared).clip(0)
        determined = (1 - variances / prior.own).clip(0)
        sums: list[Any] = [
            np.bincount(groups[: len(values)], values, len(families))
            for values in (posterior.mean**2, shared, (means**2).sum(0), determined.sum(0))
        ]
        fitted = np.array(
            [
                _pool(sums[2 * i] / fit.unit, sums[2 * i + 1], families, guess)
                for i, guess in enumerate(guesses)
            ]
        )
        for i, guess in enumerate(late):
            fitted[i, added] = (sums[2 * i][added] / fit.unit + guess) / (
                sums[2 * i + 1][added] + 1
            )
        if own == len(groups):  # what matters to some arm may well matter to them all
            fitted[0] = fitted.max(axis=0)
        fitted[0, 0] = 1

        errors = _squared_errors(cross, rest, posterior.mean, means) / fit.unit
        free = sum_like(rest, weight - determined.sum(1) - shared.sum() * weight / total).clip(0)
        doubt = 2 / (1 + total / 20)  # imaginary rows of noise keep the estimate above 0
        noise = max((errors.sum() + doubt) / (free.sum() + doubt), 1e-12)
        arm_noise = (errors + NOISE_STRENGTH * noise) / (free + NOISE_STRENGTH)
        fit = fit._replace(
            variances=fitted,
            noise=noise,
            spread=sums[2][0] / fit.unit,
            determined=sums[3][0],
            arm_noise=arm_noise * (len(rest) == len(weight)) + np.zeros_like(weight),
        )
    return fit._replace(variances=np.maximum(fit.variances, _untried(cross, rest, encoding)))


def added_weight(cross: Floats, rest: Floats, encoding: Encoding) -> Floats:
    """How many rows each of the encoding's additions has applied to."""
    return np.asarray(cross[:, 0, encoding.flags].sum(axis=0))


def _untried(cross: Floats, rest: Floats, encoding: Encoding) -> Floats:
    """The least variance of each group, which is 0 unless its features have hardly ever varied.

    Rows in which a flag was never set, or no category was new, say nothing of what one would do.
    """
    groups, weight = encoding.groups, cross[:, 0, 0]
    squares = np.append(np.einsum("aii->i", cross[:, :, : cross.shape[1]]), rest.sum(0).diagonal())
    rows, scale = np.zeros(len(encoding.families)), np.ones(len(encoding.families))
    scale[groups[: len(encoding.scale)]] = encoding.scale**2
    np.add.at(rows, groups, squares[:-1] / scale[groups])
    linear = np.isin(encoding.families, [Family.CONTEXT, Family.ITEM])
    untried = linear & (rows < UNTRIED * weight.sum())
    return np.asarray(untried * _guess(OWN_GUESS, rows * _average(weight) / weight.sum()) / scale)


def explained(cross: Floats, rest: Floats, posterior: Hierarchy, sets: list[Bools]) -> Floats:
    """The variance, over the rows seen, of what each set of features adds to the estimates.

    The first row is for the shared weights and the second for the arms' own. The constant stands
    for the differences between the arms at the average context.
    """
    own, means, weight = cross.shape[1], posterior.own_weights()[0], cross[:, 0, 0]
    top = cross.sum(axis=0)
    gram = np.block([[top], [top[:, own:].T, rest.sum(axis=0)]])
    average, sums = gram[0] / weight.sum(), np.zeros((2, len(sets)))

    def squares(grams: Floats, weights: Floats, index: Ints) -> float:
        """Of the weights' effects about their value at the average context."""
        index, weights = np.append(0, index), weights[:, index]
        weights = np.column_stack([-weights @ average[index[1:]], weights])
        return float(np.einsum("ai,aij,aj->", weights, grams[:, index[:, None], index], weights))

    for i, index in enumerate(map(np.flatnonzero, sets)):
        if 0 in index:
            levels = means @ average[:own]
            sums[1, i] = weight @ (levels - np.average(levels, weights=weight)) ** 2
        else:
            sums[0, i] = squares(gram[None], posterior.mean[None], index)
            sums[1, i] = squares(cross, means, index[index < own])
    return np.asarray(sums.clip(0) / weight.sum())


def _average(weight: Floats) -> float:
    """Over the arms that have seen anything."""
    return float(weight.sum() / max(np.count_nonzero(weight), 1))


def _guess(factor: float, weight: Floats | float) -> Floats:
    weight = np.maximum(weight, 1)
    return np.asarray(np.minimum(1 / 3, factor / weight + (FEW_ROWS / weight) ** 2))


def _pool(squares: Floats, determined: Floats, family: Ints, guess: Floats) -> Floats:
    """The variance of each group, between its own estimate and its family's."""
    alone = np.bincount(family)[family] == 1
    pull = np.where(alone, 1, FAMILY_STRENGTH / (FAMILY_STRENGTH + determined))
    sums = (np.bincount(family, pull * values, len(Family)) for values in (squares, determined))
    typical = ((next(sums) + guess) / (next(sums) + 1))[family]
    drawn = (squares + FAMILY_STRENGTH * typical) / (determined + FAMILY_STRENGTH)
    return np.where(alone, typical, drawn)


def _squared_errors(cross: Floats, rest: Floats, shared: Floats, means: Floats) -> Floats:
    """The residual sum of squares of each arm, or of them all if `rest` is summed."""
    own = cross.shape[1]
    first, last = shared[:own] + means, np.append(shared[own:], -1)
    products = (cross[:, :, :own] @ first[:, :, None])[:, :, 0] + 2 * cross[:, :, own:] @ last
    return np.asarray(sum_like(rest, np.vecdot(first, products)) + rest @ last @ last).clip(0)
