"""Fit a hierarchy's prior to its evidence, by MacKay's updates.

A group's variance becomes (its weights' sum of squares + a guess) / (how many of its weights the
data determines + 1). The guess is the smallest effect that the data so far could detect. So the
variance of a group that explains nothing shrinks as data comes, but never reaches 0.

Most features have a prior so narrow that the data could hardly move their weights. They are omitted
from the solution, whose cost is cubic. Each is still judged alone, against the residuals, so it
comes back once it explains something.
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
between the arms must be explored, so its guess is the smallest.
"""

RANGE_GUESS = 15.0
"""For own weights on a range or an embedding that was added, which has no family to draw on."""

FEW_ROWS = 7.0
"""With only about this many rows for each arm, any group may explain a third of the variance."""

UNTRIED = 1e-3
"""A group that has varied in less than this fraction of the rows is judged by those alone."""

LEAST_OWN, LEAST_SHARED = 0.1, 2.0
"""A feature is solved for if the data's precision about a weight is this many times the prior's."""

ROWS_TO_COME = 30
"""A category or flag is judged as if it had this many more rows, since it may be about to come."""

FAMILY_STRENGTH = 2.0
"""A group's variance is drawn toward its family's, as if by this many more weights."""

UNUSUAL_NOISE = 1.5
"""An arm with more than this many times the usual noise is drawn less toward the others."""

NOISE_STRENGTH = 10.0
"""An arm's noise is drawn toward that of all the arms, as if by this many more rows."""

_LINEAR = [Family.CONTEXT, Family.ITEM]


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
    rows, added = added_weight(cross[:, 0], encoding).repeat(3), families == Family.ADDED
    of_arm = rows * each / total
    factor = np.where(np.diff(encoding.growth.starts) > 1, RANGE_GUESS, OWN_GUESS).repeat(3)
    late = _guess(SHARED_GUESS, of_arm if own > 1 else rows), _guess(factor, of_arm)
    for _ in range(ITERATIONS):
        prior = fit.prior(encoding, own)
        kept = select_features(cross, rest, encoding, prior)
        moments, errors = _fit_weights(cross, rest, prior, kept)
        sums = [
            _by_group(squares / fit.unit, counts, groups, kept, old)
            for (squares, counts), old in zip(moments, fit.variances, strict=True)
        ]
        fitted = np.array([_pool(*sums[i], families, guesses[i]) for i in (0, 1)])
        for i, (squares, determined) in enumerate(sums):
            fitted[i, added] = (squares[added] + late[i]) / (determined[added] + 1)
        if own == len(groups):  # what matters to some arm may well matter to them all
            fitted[0] = fitted.max(axis=0)
        fitted[0, 0] = 1

        shared, determined = (count[:, kept[: count.shape[1]]].sum(axis=1) for _, count in moments)
        free = sum_like(rest, weight - determined - shared * weight / total).clip(0)
        doubt = 2 / (1 + total / 20)  # imaginary rows of noise keep the estimate above 0
        noise = max((errors.sum() / fit.unit + doubt) / (free.sum() + doubt), 1e-12)
        arm_noise = (errors / fit.unit + NOISE_STRENGTH * noise) / (free + NOISE_STRENGTH)
        fit = fit._replace(
            variances=fitted,
            noise=noise,
            spread=sums[1][0][0],
            determined=sums[1][1][0],
            arm_noise=arm_noise * (len(rest) == len(weight)) + np.zeros_like(weight),
        )
    return fit._replace(variances=np.maximum(fit.variances, _untried(cross, rest, encoding)))


def select_features(cross: Floats, rest: Floats, encoding: Encoding, prior: Variances) -> Ints:
    """The features that are worth solving for. Those that were added always are."""
    family, fitted = encoding.families[encoding.groups], len(encoding.scale)
    squares = _sums_of_squares(cross, rest)
    squares[:fitted] += ROWS_TO_COME * encoding.scale**2 * np.isin(family[:fitted], _LINEAR)
    arms = np.count_nonzero(cross[:, 0, 0])
    worth = prior.shared / LEAST_SHARED if cross.shape[1] > 1 else prior.shared / LEAST_OWN
    worth = np.maximum(worth, prior.own[0] / (arms * LEAST_OWN) * (cross.shape[1] > 1))
    always = (family == Family.CONSTANT) | (family > Family.PRODUCTS)
    return np.flatnonzero(always | (worth * squares > prior.noise.mean()))


def _fit_weights(
    cross: Floats, rest: Floats, prior: Variances, kept: Ints
) -> tuple[list[tuple[Floats, Floats]], Floats]:
    """For the shared weights and then the arms' own: the square of each one's mean, and how far
    the data determines it, from 0 to 1. Also returns the residual sums of squares."""
    own, noise = cross.shape[1], prior.noise[:, None]
    posterior = Hierarchy(cross, rest, prior, kept)
    own_means, own_variances = posterior.own_weights()
    weights = np.zeros((len(cross), cross.shape[2]))
    weights[:, kept], weights[:, -1] = posterior.mean, -1
    weights[:, kept[:own]] += own_means
    first = (cross @ weights[:, :, None])[:, :, 0]
    last = (weights[:, None, :own] @ cross[:, :, own:])[:, 0]
    last = sum_like(rest, last) + rest @ weights[0, own:]
    errors = sum_like(rest, np.vecdot(first, weights[:, :own])) + last @ weights[0, own:]
    # An omitted weight is fitted alone, from the slope and the curvature of the log likelihood.
    slope = np.append((first / noise).sum(axis=0), last[0, :-1] / noise[0])
    curvature = _sums_of_squares(cross, rest) / noise.mean()
    moments = []
    for variance, slopes, curvatures, mean, left in (
        (prior.shared[None], slope, curvature, posterior.mean, posterior.covariance.diagonal()),
        (
            prior.own,
            first / noise,
            np.einsum("aii->ai", cross[:, :, :own]) / noise,
            own_means,
            own_variances,
        ),
    ):
        remaining = variance / (1 + variance * curvatures)
        means, solved = remaining * slopes, kept[: variance.shape[1]]
        means[:, solved], remaining[:, solved] = mean, left
        moments.append((means**2, (1 - remaining / variance).clip(0)))
    return moments, errors.clip(0)


def _by_group(
    squares: Floats, counts: Floats, groups: Ints, kept: Ints, old: Floats
) -> tuple[Any, Any]:
    """Each group's sum of squared weights, and how many of its weights the data determines.

    Omitted features may raise the `old` variance, but not lower it: the kept ones may have taken
    up their effect.
    """
    index = groups + len(old)
    index[kept] -= len(old)
    total, count = (
        np.bincount(index[: each.shape[1]], each.sum(axis=0), 2 * len(old)).reshape(2, -1)
        for each in (squares, counts)
    )
    return total.sum(axis=0), count[0] + np.minimum(count[1], total[1] / old)


def added_weight(sums: Floats, encoding: Encoding) -> Floats:
    """How many rows each of the encoding's additions has applied to, given each arm's sums."""
    return np.asarray(sums[:, encoding.flags].sum(axis=0))


def _untried(cross: Floats, rest: Floats, encoding: Encoding) -> Floats:
    """The least variance of each group, which is 0 unless its features have hardly ever varied.

    Rows in which a flag was never set, or no category was new, say nothing of what one would do.
    """
    groups, weight = encoding.groups, cross[:, 0, 0]
    rows, scale = np.zeros(len(encoding.families)), np.ones(len(encoding.families))
    scale[groups[: len(encoding.scale)]] = encoding.scale**2
    np.add.at(rows, groups, _sums_of_squares(cross, rest) / scale[groups])
    untried = np.isin(encoding.families, _LINEAR) & (rows < UNTRIED * weight.sum())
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


def _guess(factor: Floats | float, weight: Floats | float) -> Floats:
    weight = np.maximum(weight, 1)
    return np.asarray(np.minimum(1 / 3, factor / weight + (FEW_ROWS / weight) ** 2))


def _pool(squares: Floats, determined: Floats, family: Ints, guess: Floats) -> Floats:
    """The variance of each group, between its own estimate and its family's."""
    alone = np.bincount(family)[family] == 1
    pull = np.where(alone, 1, FAMILY_STRENGTH / (FAMILY_STRENGTH + determined))
    total, count = (np.bincount(family, pull * each, len(Family)) for each in (squares, determined))
    typical = ((total + guess) / (count + 1))[family]
    drawn = (squares + FAMILY_STRENGTH * typical) / (determined + FAMILY_STRENGTH)
    return np.where(alone, typical, drawn)


def _sums_of_squares(cross: Floats, rest: Floats) -> Floats:
    """Of each feature, over all the arms."""
    first = np.einsum("aii->i", cross[:, :, : cross.shape[1]])
    return np.append(first, np.einsum("aii->i", rest))[:-1]
