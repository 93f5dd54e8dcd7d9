"""Weigh explanations of how the arms' means have moved from one block of outcomes to the next.

An explanation is a regime, which says how much the means move together and scatter apart, and the
time of the latest jump, at which each arm's mean changed by itself. A Kalman filter follows the
means under each explanation, and its likelihood weighs it. docs/drift.md has the method.

Means are on the scale of a link, such as log odds, in units in which a jump has the size `JUMP`.
"""

from typing import NamedTuple

import numpy as np

from bayesarms.core.types import Floats

JUMP = 0.3
"""The standard deviation of an arm's jump."""

LARGE_JUMP = 0.01
"""The chance of a jump that is far larger than that. It is taken to be as large as it looks."""

TIMES = 12
"""How many times of the latest jump are followed. The first stands for no jump at all."""

NEW_REGIME = 0.1
"""The chance that the regime changes at a jump."""

TREND = 2.5
"""A trend counts from this many standard errors, as steady traffic has at 1 look in 80."""

LAG, LEANING = 3.2, -0.5
"""Errors of prediction lag from this many standard errors: more than a trend needs, as it is final.

They are counted from where errors usually lean, since a policy picks high guesses.
"""

GROWING = 1.0
"""Errors that lag count as a trend only if they also grow, by this many standard errors."""

VAGUE = 100.0
"""The variance of a mean before any outcome."""

_REGIMES = np.array(
    [
        [0.55, 0, 0, 0],
        [0.08, 0.03, 0, 0],
        [0.08, 0.3, 0, 0],
        [0.05, 0.01, 0.04, 0],
        [0.08, 0.1, 0.15, 0],
        [0.03, 1, 0.5, 0],
        [0.01, 1, 3, 0],
        [0.03, 0, 0, 0.05],
        [0.05, 0, 0, 0.25],
        [0.02, 0.1, 0.15, 0.25],
        [0.02, 0.1, 0.3, 0.8],
    ]
)
"""A row for each regime, the first of which is steady: its prior probability; the variance that a
shared random walk gains as the traffic grows e-fold; the deviation of a shared level that lasts for
one block; and that of each arm's own scatter in one block."""

_PRIOR, _WALK, _LEVEL, _SCATTER = _REGIMES.T[:, :, None]
_SHARED = _WALK[:, 0] > 0


class Explanations(NamedTuple):
    """Arrays have the axes (regimes, times of the latest jump, arms), or the first of those."""

    probability: Floats
    mean: Floats
    variance: Floats
    """Of each arm's mean, apart from the error that all arms share."""
    common: Floats
    """The variance of that shared error."""
    jumped_at: Floats
    """Of shape (times,): the start of the first block after the jump."""
    steady_prior: Floats
    """What the probability that nothing has moved would be, if there had been no data."""

    @classmethod
    def before_data(cls, arms: int) -> "Explanations":
        probability = np.zeros((len(_REGIMES), TIMES))
        probability[:, :1] = _PRIOR
        mean, never = np.zeros((*probability.shape, arms)), np.full(TIMES, -np.finfo(float).max)
        return cls(
            probability, mean, mean + VAGUE, 0 * probability, never, np.array(_PRIOR.item(0))
        )

    @property
    def against_steady(self) -> float:
        """The Bayes factor. While nothing moves, it ever exceeds k with probability under 1 / k."""
        return float(self.steady_prior / max(self.probability[0, 0], 1e-300))

    @property
    def shared_drift(self) -> float:
        """The probability that the arms move together."""
        return float(self.probability[_SHARED].sum())

    @property
    def scatter(self) -> float:
        """The expected variance of an arm's own scatter in one block."""
        return float((self.probability * _SCATTER**2).sum())

    @property
    def scatter_is_sure(self) -> bool:
        return bool(self.probability[_SCATTER[:, 0] > 0].sum() > 0.95)

    def likeliest(self, power: float, shared: bool) -> "Explanations":
        """Sharpened by a power. `shared` keeps only the regimes in which arms move together."""
        probability = (self.probability + 1e-60) * (_SHARED[:, None] | (not shared))
        sharpened = np.outer(
            *((probability.sum(axis) / probability.sum()) ** power for axis in (1, 0))
        )
        sharpened[sharpened < 0.01 * sharpened.max()] = 0
        return self._replace(probability=sharpened / sharpened.sum())

    def level_variance(self, growth: float) -> float:
        """The expected variance of the shared level's next step."""
        return float((self.probability * (_WALK * growth + 2 * _LEVEL**2)).sum())

    def after(
        self, z: Floats, precision: Floats, start: float, growth: float, free: bool
    ) -> "Explanations":
        """Observe a block: each arm's mean z, with its precision, which is 0 for an absent arm.

        `growth` is the block's share of all the traffic so far. If its level is `free`, only the
        differences between its arms count.
        """
        state = (
            self._with_jump(z, precision, start, growth / (1 + 10 * growth)) if growth < 1 else self
        )
        probability, mean, variance, common, jumped_at, steady_prior = state
        lasting = common + _WALK * growth
        shared = lasting + _LEVEL**2 + VAGUE * free
        # Given the error that they share, the arms are independent.
        weight = precision / (1 + precision * (variance + _SCATTER[:, :, None] ** 2))
        errors = z - mean
        total, pull = weight.sum(axis=2), np.vecdot(weight, errors)
        left = shared / (1 + shared * total)
        level = left * pull
        misfit = np.vecdot(weight, errors**2) - level * pull + np.log1p(shared * total)
        misfit -= np.log(weight[:, :, precision > 0]).sum(axis=2)
        logs = np.log(probability + 1e-300) - misfit / 2
        probability = np.exp(logs - logs.max())

        gain, kept = variance * weight, lasting / (shared + 1e-300)
        loading = kept[:, :, None] - gain  # how each new mean depends on the shared error
        mean = mean + gain * errors + loading * level[:, :, None]
        variance = np.maximum(variance * (1 - gain), 1e-30)  # a huge weight rounds the gain to 1
        # Keep the part of that dependence that is common, and count the rest as each arm's own.
        usual = np.vecdot(loading, 1 / variance) / (1 / variance).sum(axis=2)
        variance += (loading - usual[:, :, None]) ** 2 * left[:, :, None] + 1e-12
        common = usual**2 * left + lasting * (1 - kept)
        probability /= probability.sum()
        return Explanations(probability, mean, variance, common, jumped_at, steady_prior)

    def _with_jump(
        self, z: Floats, precision: Floats, start: float, chance: float
    ) -> "Explanations":
        """Let the means jump now. The least likely earlier time joins its nearest neighbour."""
        probability, mean, variance, common, jumped_at = (each.copy() for each in self[:5])
        by_regime = (probability + 1e-300).sum(axis=1, keepdims=True)
        shares = ((probability + 1e-300) / by_regime)[:, None]
        centre = shares @ mean
        spread = shares @ (variance + (mean - centre) ** 2)
        order = jumped_at[1:].argsort().tolist()
        rank = int(probability[:, 1:].sum(axis=0)[order].argmin())
        freed, heir = 1 + order[rank], 1 + order[rank - 1 if rank else 1]
        probability[:, heir] += probability[:, freed]
        probability *= 1 - chance
        probability[:, freed] = chance * (by_regime + NEW_REGIME * (_PRIOR - by_regime))[:, 0]
        common[:, freed] = np.vecdot(shares[:, 0], common)
        mean[:, freed], variance[:, freed] = centre[:, 0], spread[:, 0] + JUMP**2
        squares = (z - centre[:, 0]) ** 2
        if (large := squares * precision > 16 * (1 + precision * variance[:, freed])).any():
            variance[:, freed] += large * squares
            probability[:, freed] *= LARGE_JUMP ** large.sum(axis=1)
        jumped_at[freed] = start
        return Explanations(
            probability, mean, variance, common, jumped_at, self.steady_prior * (1 - chance)
        )


def block_weights(
    z: Floats, precision: Floats, after_jump: Floats, probability: Floats, comparable: bool
) -> Floats:
    """How much each block's evidence counts toward each arm's present mean: (arms, blocks).

    `after_jump` has a row of flags for each possible time of the latest jump, which has that
    `probability`. The weighted evidence has the mean and the variance of the mixture over those
    times. Unless the blocks are `comparable`, their levels differ, and z tells nothing of a jump.
    """
    before_jump = 1 - after_jump
    new, old = precision @ after_jump.T + 1e-300, precision @ before_jump.T + 1e-300
    new_mean, old_mean = (precision * z) @ after_jump.T / new, (precision * z) @ before_jump.T / old
    observed = comparable * ((new_mean - old_mean) ** 2 - 4 / new - 4 / old)
    size = np.maximum(np.maximum(observed, observed.max(axis=0)), 2 * JUMP**2)
    kept = 1 / (1 + old * size)  # of the evidence from before the jump
    total = new + kept * old
    means = (new * new_mean + kept * old * old_mean) / total
    apart = comparable * (means - (means @ probability)[:, None]) ** 2
    shares = probability / total / ((1 / total + apart) @ probability)[:, None]
    return np.asarray(shares @ after_jump + (shares * kept) @ before_jump)


def largest_move(z: Floats, precision: Floats) -> float:
    """The mean squared change of the arms' means, net of noise, at the time that shows it best."""
    before, sums = precision.cumsum(axis=1) + 1e-300, (precision * z).cumsum(axis=1)
    after = np.maximum(before[:, -1:] - before, 1e-9)
    moves = (sums[:, -1:] - sums) / after - sums / before
    sureness = before * after / (before + after)
    squares = (sureness * moves**2 - 1).sum(axis=0, where=sureness > 1e-6)
    best = squares.argmax()
    return max(float(squares[best] / (sureness[:, best].sum() + 1e-9)), JUMP**2 / 4)


def levels_differ(z: Floats, precision: Floats) -> bool:
    """Whether the blocks' levels differ by far more than chance, once each arm's mean is out."""
    means = np.vecdot(precision, z) / (precision.sum(axis=1) + 1e-300)
    errors = (precision * (z - means[:, None])).sum(axis=0)
    freedom = z.shape[1] - 1
    return bool(errors**2 @ (1 / (precision.sum(axis=0) + 1e-300)) > freedom + 9 + 5 * freedom**0.5)


def trend(z: Floats, precision: Floats, about_own_means: bool = True) -> float:
    """By how many standard errors the arms rise together, from their own means or else from 0."""
    traffic = precision.sum(axis=0)
    times = traffic.cumsum() - traffic / 2
    middles = about_own_means * (precision @ times) / (precision.sum(axis=1) + 1e-300)
    times = times - middles[:, None]
    return float(np.vdot(precision * times, z) / np.sqrt(np.vdot(precision, times**2) + 1e-9))


def trend_fits_better(standard_errors: float, found: Explanations) -> bool:
    """Whether a straight trend of this size has a higher Bayes factor than all the explanations.

    None of them is smooth, so they would often take a slow rise for a jump of each arm.
    """
    squares = 1 + standard_errors**2  # its unknown slope is given a prior of the size seen
    return bool(squares - 2 - np.log(squares) > 2 * np.log(found.against_steady))


def lag_grows(errors: Floats, precision: Floats) -> bool:
    """Whether errors of prediction show a trend. A model's own bias stays or fades instead."""
    lag = trend(errors, precision, about_own_means=False) - LEANING
    return abs(lag) > LAG and trend(errors, precision) * np.sign(lag) > GROWING
