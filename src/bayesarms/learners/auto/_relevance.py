"""Fit a hierarchy's prior to its evidence: a variance for each group of features, and the noise.

Most groups explain nothing, and a few explain much. So a group's variance is probably a guess that
shrinks as data comes, and otherwise anywhere above it. The evidence weighs these possibilities: a
chance pattern leaves the variance near the guess, and a real one raises it at once.

Most features have a prior so narrow that the data could hardly move their weights. They are omitted
from the solution, whose cost is cubic. Each is still judged alone, against the residuals, so it
comes back once it explains something.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from bayesarms.core.types import Floats, Ints
from bayesarms.features import Encoding, Family
from bayesarms.learners.auto.hierarchy import Hierarchy, Variances, sum_like

MOST_ITERATIONS, SETTLED = 5, 0.1
"""A refit ends once an iteration changes how far the weights are determined by this fraction."""

SHARED_GUESS, OWN_GUESS, IDENTITY_GUESS = 30.0, 0.1, 3.0
"""Guesses, in units of the squared error of an arm's average outcome.

An effect that the arms share changes no choice, so a generous guess costs little. One that differs
between the arms must be explored, so its guess is the smallest.
"""

LATE_GUESS = 2.0
"""For own weights on features that were added, or have hardly ever varied."""

UNTRIED = 1e-3
"""A group that has varied in less than this fraction of the rows is judged by those alone."""

SURPRISE = 0.4
"""The chance that a whole family's variance is above the guess, and that one group's is apart."""

LARGEST_VARIANCE, STEPS = 3.0, 14
"""The variances that are tried rise from the guess to this, in equal ratios."""

LEANING = 0.25
"""The chance of each is in proportion to this power of it, as slight effects are often chance."""

FEW_ROWS = 7.0
"""With only about this many rows for each arm, any group may explain a third of the variance."""

LEAST_OWN, LEAST_SHARED = 0.1, 2.0
"""A feature is solved for if the data's precision about a weight is this many times the prior's."""

ROWS_TO_COME = 30
"""A category or flag is judged as if it had this many more rows, since it may be about to come."""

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


class _Weights(NamedTuple):
    """What the data says of each weight, with the others free. Arrays are (arms or 1, features)."""

    slopes: Floats
    curvatures: Floats
    """Of the log likelihood, at a weight of 0."""

    def moments(self, prior: Floats) -> tuple[Floats, Floats]:
        """The posterior means and variances, given these prior variances."""
        variances = prior / (1 + prior * self.curvatures)
        return variances * self.slopes, variances

    def determined(self, prior: Floats) -> Floats:
        """How far the data determines each weight, from 0 to 1."""
        return 1 - 1 / (1 + prior * self.curvatures)

    def with_solved(
        self, kept: Ints, prior: Floats, means: Floats, variances: Floats
    ) -> "_Weights":
        """Replace the entries of the kept features, in place, by those that give these moments."""
        self.slopes[:, kept] = means / variances
        self.curvatures[:, kept] = (1 / variances - 1 / prior[:, kept]).clip(0)
        return self


def refit(cross: Floats, rest: Floats, encoding: Encoding, fit: Relevance) -> Relevance:
    """Improve a prior whose `level`, `unit` and `arm_weight` are those of this evidence."""
    own, weight, total = cross.shape[1], fit.arm_weight, fit.arm_weight.sum()
    guesses = _guesses(cross, rest, encoding)
    if not fit.determined:  # the first fit
        fit = fit._replace(variances=guesses)
    for _ in range(MOST_ITERATIONS):
        prior = fit.prior(encoding, own)
        kept = select_features(cross, rest, encoding, prior)
        shared, each, errors = _fit_weights(cross, rest, prior, kept)
        fitted = fit.variances.copy()
        fitted[0] = _fit_variances(shared, encoding, fit.unit, guesses[0], guesses[0])
        if own > 1:
            fitted[1] = _fit_variances(each, encoding, fit.unit, guesses[1], fitted[0])
            fitted[0] = fitted.max(axis=0)  # what matters to some arm may well matter to them all
        # It goes only halfway, or two groups that say the same would both come and go in turn.
        fitted = np.sqrt(fitted * fit.variances)
        fitted[0, 0] = 1

        means, determined = each.moments(prior.own)[0], each.determined(prior.own)
        common = shared.determined(prior.shared)[:, kept].sum()
        used = determined[:, kept[:own]].sum(axis=1) + common * weight / total
        free = sum_like(rest, weight - used).clip(0)
        doubt = 2 / (1 + total / 20)  # imaginary rows of noise keep the estimate above 0
        noise = max((errors.sum() / fit.unit + doubt) / (free.sum() + doubt), 1e-12)
        arm_noise = (errors / fit.unit + NOISE_STRENGTH * noise) / (free + NOISE_STRENGTH)
        fit = fit._replace(
            variances=fitted,
            noise=noise,
            spread=float(means[:, 0] @ means[:, 0]) / fit.unit,
            determined=determined[:, 0].sum(),
            arm_noise=arm_noise * (len(rest) == len(weight)) + np.zeros_like(weight),
        )
        before, after = (
            np.append(shared.determined(p.shared), each.determined(p.own))
            for p in (prior, fit.prior(encoding, own))
        )
        if np.abs(after - before).sum() < SETTLED * before.sum():
            break
    return fit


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
) -> tuple[_Weights, _Weights, Floats]:
    """The shared weights, the arms' own, and the residual sums of squares."""
    own, noise = cross.shape[1], prior.noise[:, None]
    posterior = Hierarchy(cross, rest, prior, kept)
    own_means, own_variances = posterior.own_weights()
    weights = np.zeros((len(cross), cross.shape[2]))
    weights[:, kept], weights[:, -1] = -posterior.mean, 1
    weights[:, kept[:own]] -= own_means
    # The sums of each feature, and of the outcome, times the residuals.
    first = (cross @ weights[:, :, None])[:, :, 0]
    last = (weights[:, None, :own] @ cross[:, :, own:])[:, 0]
    last = sum_like(rest, last) + rest @ weights[0, own:]
    errors = sum_like(rest, np.vecdot(first, weights[:, :own])) + last @ weights[0, own:]

    # An omitted feature is fitted to those residuals: first its shared weight, then the arms' own.
    slopes, curvatures = first / noise, np.einsum("aii->ai", cross[:, :, :own]) / noise
    shared = _Weights(
        np.append(slopes.sum(axis=0), last[0, :-1] / noise[0])[None],
        np.append(curvatures.sum(axis=0), rest[0].diagonal()[:-1] / noise[0])[None],
    )
    mean, variance = (each[:, :own] for each in shared.moments(prior.shared))
    each = _Weights(slopes - curvatures * mean, curvatures * (1 - curvatures * variance).clip(0))
    return (
        shared.with_solved(
            kept, prior.shared[None], posterior.mean, posterior.covariance.diagonal()
        ),
        each.with_solved(kept[:own], prior.own, own_means, own_variances),
        errors.clip(0),
    )


def _fit_variances(
    weights: _Weights, encoding: Encoding, unit: float, guesses: Floats, hints: Floats
) -> Floats:
    """Each group's variance. One that would explain much at its variance in `hints` is likelier to.

    So the arms are soon suspected to differ in a column that matters to the one that is shown most.
    """
    groups, families = encoding.groups, encoding.families
    squares, curvatures = weights.slopes**2 * unit, weights.curvatures * unit

    def by_group(values: Floats) -> Floats:
        return np.asarray(np.bincount(groups, values.sum(axis=0), len(families)), float)

    def log_likelihood(variances: Floats) -> Floats:
        gain = 1 + variances[groups] * curvatures
        return by_group(squares * variances[groups] / gain - np.log(gain)) / 2

    trials = np.geomspace(guesses, guesses + LARGEST_VARIANCE, STEPS)
    likelihood = softmax([*map(log_likelihood, trials)], axis=0)
    information = by_group(curvatures)
    sizes = softmax(np.log(trials) * LEANING, axis=0)
    members = families[:, None] == np.arange(len(Family))
    # A group has the level of its family, unless it is an exception, which may have any.
    share = hints * information + 1e-9
    rate = SURPRISE * share / np.bincount(families, share)[families]
    usual, exception = (1 - rate) * likelihood, rate * likelihood * sizes
    either = usual + exception.sum(axis=0)
    prior = SURPRISE * sizes + (1 - SURPRISE) * (trials == trials[0])
    prior = np.log(prior) @ members / members.sum(axis=0).clip(1)
    levels = softmax(prior + np.log(either) @ members, axis=0)[:, families]
    chances = usual * levels / either + exception * (levels / either).sum(axis=0)
    # The one variance that shrinks a typical weight as much as the trials do on average.
    chances /= 1 + trials * by_group(curvatures**2) / np.maximum(information, 1e-300)
    return np.asarray(np.average(trials, axis=0, weights=chances))


def _guesses(cross: Floats, rest: Floats, encoding: Encoding) -> Floats:
    """For each group's shared weights and own weights, from the rows that say anything of it.

    Rows in which a flag was never set, or from before a feature was added, do not.
    """
    groups, families, weight = encoding.groups, encoding.families, cross[:, 0, 0]
    added, scale = families == Family.ADDED, np.ones(len(families))
    scale[groups[: len(encoding.scale)]] = encoding.scale**2
    rows = np.bincount(groups, _sums_of_squares(cross, rest), len(families)) / scale
    late = added | (np.isin(families, _LINEAR) & (rows < UNTRIED * weight.sum()))
    rows[added] = added_weight(cross[:, 0], encoding).repeat(3)
    rows[~late], scale[~late] = weight.sum(), 1
    of_arm = rows * _average(weight) / weight.sum()
    # Items share their features' weights, so it is all their rows together that determine those.
    shared = _guess(SHARED_GUESS, of_arm if cross.shape[1] > 1 else rows)
    shared[0] = 1
    return np.array([shared, _guess(np.where(late, LATE_GUESS, OWN_GUESS), of_arm)]) / scale


def added_weight(sums: Floats, encoding: Encoding) -> Floats:
    """How many rows each of the encoding's additions has applied to, given each arm's sums."""
    return np.asarray(sums[:, encoding.flags].sum(axis=0))


def _average(weight: Floats) -> float:
    """Over the arms that have seen anything."""
    return float(weight.sum() / max(np.count_nonzero(weight), 1))


def _guess(factor: Floats | float, weight: Floats | float) -> Floats:
    weight = np.maximum(weight, 1)
    return np.asarray(np.minimum(1 / 3, factor / weight + (FEW_ROWS / weight) ** 2))


def _sums_of_squares(cross: Floats, rest: Floats) -> Floats:
    """Of each feature, over all the arms."""
    first = np.einsum("aii->i", cross[:, :, : cross.shape[1]])
    return np.append(first, np.einsum("aii->i", rest))[:-1]
