"""Arms' rates from counts by arm and group, where each group has a factor that all arms share.

A group is a period, or a cohort of one age. Its factor multiplies a Poisson rate, or the
odds of a rate that is `bounded` by 1. Counts have shape (arms, groups, 2): events, then trials.
Newton's method finds the arms' and the groups' effects, under weak normal priors.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from bayesarms.core.types import Floats

ARM_PRECISION, GROUP_PRECISION = 1 / 16, 1 / 4
"""Weak priors on the log scale. They only keep the fit finite where data is lacking."""


class Fit(NamedTuple):
    """The fitted counts. Arrays have shape (arms, groups), except for `effects`."""

    counts: Floats
    rate: Floats
    slope: Floats  # of the rate in the log factor, which is also one trial's variance
    effects: Floats  # the log factor of each group
    bounded: bool


def fit(counts: Floats, bounded: bool) -> Fit:
    """Fit an effect for each arm and for each group by Newton's method."""
    events, trials = counts[..., 0], counts[..., 1]
    hits, others = events.sum(axis=0), (trials - events if bounded else trials).sum(axis=0)
    overall = (hits.sum() + 0.5) / (others.sum() + 0.5)  # the odds, if the rate is bounded
    centre = np.log(overall)
    # Start each group from its own rate, with a little of the overall rate mixed in.
    groups = np.log((hits + overall / (1 + overall)) / (others + 1 / (1 + overall))) - centre
    arms = np.zeros(len(counts))
    for _ in range(100):
        predictor = centre + arms[:, None] + groups
        rate = expit(predictor) if bounded else np.exp(predictor)
        slope = rate * expit(-predictor) if bounded else rate
        errors = events - trials * rate
        arm_step, group_step = _solve(
            trials * slope,
            errors.sum(axis=1, keepdims=True) - ARM_PRECISION * arms[:, None],
            errors.sum(axis=0)[:, None] - GROUP_PRECISION * groups[:, None],
        )
        longest = np.abs(arm_step + group_step.T).max()
        if longest < 1e-5:
            break
        arms += arm_step[:, 0] / max(1, longest / 1.5)
        groups += group_step[:, 0] / max(1, longest / 1.5)
    return Fit(counts, rate, slope, groups, bounded)


def adjusted(fitted: Fit, reference: Floats) -> Floats:
    """Counts of shape (arms, 2) that say what the data does of each arm's rate in `reference`.

    `reference` weighs the groups. An arm's counts shrink by as much as the factors' uncertainty
    blurs its comparison with the leader, so that arms can be sampled independently.
    """
    counts = _standardised(fitted, reference)
    information = fitted.counts[..., 1] * fitted.slope
    total = information.sum(axis=1)
    events, trials = counts.T
    assured = (events - 2 * np.sqrt(events)) / np.maximum(trials, 1e-300)
    leader = np.where(trials > 0, assured, -np.inf).argmax()
    mix = information / np.maximum(total, 1e-300)[:, None]
    gaps = mix - mix[leader]
    gaps[leader] = mix[leader] - information.sum(axis=0) / max(total.sum(), 1e-300)
    _, solved = _solve(information, np.zeros((len(mix), 1)), gaps.T)
    blur = np.maximum((gaps * solved.T).sum(axis=1), 0) * total
    # The leader's own blur is that of the level. All arms share it, so it must not swamp them.
    blur[leader] = min(blur[leader], 1)
    return np.asarray(counts / (1 + blur[:, None]))


def _standardised(fitted: Fit, reference: Floats) -> Floats:
    """Counts with the estimate and precision of each arm's rate in `reference`, given the fit."""
    events, trials = fitted.counts[..., 0], fitted.counts[..., 1]
    reference = (reference + 1e-300) / (reference + 1e-300).sum()
    rate, slope = fitted.rate @ reference, fitted.slope @ reference
    variance = rate * (1 - rate) if fitted.bounded else rate
    size = variance * (trials * fitted.slope).sum(axis=1) / slope**2
    hits = size * rate + variance / slope * (events - trials * fitted.rate).sum(axis=1)
    return np.stack([np.clip(hits, 0, size if fitted.bounded else None), size], axis=1)


def _solve(information: Floats, of_arms: Floats, of_groups: Floats) -> tuple[Floats, Floats]:
    """Divide columns by the Hessian. Two of its blocks are diagonal, so the larger is removed."""
    # The priors grow with huge counts, whose rounding would otherwise swamp them.
    arms = information.sum(axis=1, keepdims=True) * (1 + 1e-12) + ARM_PRECISION
    groups = information.sum(axis=0)[:, None] * (1 + 1e-12) + GROUP_PRECISION
    if len(arms) > len(groups):
        return _eliminate(information, arms, groups, of_arms, of_groups)
    return _eliminate(information.T, groups, arms, of_groups, of_arms)[::-1]


def _eliminate(
    cross: Floats, large: Floats, small: Floats, of_large: Floats, of_small: Floats
) -> tuple[Floats, Floats]:
    scaled = (cross / large).T
    solved = np.linalg.solve(np.diagflat(small) - scaled @ cross, of_small - scaled @ of_large)
    return (of_large - cross @ solved) / large, solved
