"""How long a test will take, found by simulating it."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from bayesarms.core import checks
from bayesarms.core.types import Floats
from bayesarms.experiments._lifts import LEAST_VISITORS, Rule, contrasts
from bayesarms.experiments._sums import Cells, Pairs, divide, pair_sums

CONTROL_FLOOR = 0.4
RUNS, DRAWS = 2000, 32
MOST_ARMS, MOST_VISITORS = 50, 1e13


@dataclass(frozen=True)
class Plan:
    """How long a test takes.

    Attributes:
        periods: The number of periods within which the better arm wins with the given power.
        visitors: The visitors in those periods, to all arms together.
        typical_periods: The number of periods within which it wins half of the time.
        control_floor: The control's `min_probability`. With two arms or one look it is 0, since
            the traffic is then split evenly.

    >>> plan(base_rate=0.03, lift=0.2, arms=3, per_period=5000).control_floor
    0.4
    """

    periods: int
    visitors: int
    typical_periods: int
    control_floor: float


def plan(
    *,
    lift: float,
    per_period: int,
    base_rate: float | None = None,
    mean: float | None = None,
    std: float | None = None,
    arms: int = 2,
    power: float = 0.8,
    level: float = 0.95,
    peek: bool = True,
) -> Plan:
    """Say how long `compare` will take to name a better arm as the winner.

    It simulates the design that the manual recommends: `TopTwoThompson`, a floor of 40% for the
    control if there are over two arms, and a new split and a look after each period. One arm has
    the lift, and the others equal the control. For one look it assumes an even split.

    Args:
        lift: The smallest lift worth finding, relative to the control: 0.1 is 10% more.
        per_period: The visitors in a period, to all arms together.
        base_rate: The control's conversion rate. For amounts, pass `mean` and `std` instead.
        mean: The control's mean outcome, over all its visitors.
        std: The standard deviation of a visitor's outcome in the control. The better arm's
            variance is taken to rise with its mean.
        arms: The number of arms, counting the control, from 2 to 50.
        power: The probability of finding the better arm in time, from 0.05 to 0.99.
        level: The level that `compare` will be given.
        peek: False for a test with one look, at its end.

    Returns:
        The length of the test, which is the same on every call.

    Raises:
        ValueError: If an argument is out of range, or the test needs over 10¹³ visitors.

    >>> 10 < plan(base_rate=0.03, lift=0.2, arms=3, per_period=5000).periods < 20
    True
    """
    level, lift = checks.level("level", level), checks.positive("lift", lift)
    power = checks.number("power", power, 0.05, 0.99)
    per_period = round(checks.number("per_period", per_period, 1, MOST_VISITORS))
    if checks.integer("arms", arms, 2) > MOST_ARMS:
        raise ValueError(f"arms must be at most {MOST_ARMS}, got {arms}")
    if (base_rate is None) == (mean is None) or (mean is None) != (std is None):
        raise ValueError("Pass base_rate for conversions, or both mean and std for amounts")
    binary = mean is None
    base = checks.level("base_rate", base_rate) if binary else checks.number("mean", mean)
    means = np.full((arms, 1), base)
    means[-1] += (gap := lift * abs(base))
    if binary and base + gap > 1:
        raise ValueError(
            f"A lift of {lift:g} takes a rate of {base:g} above 1. A lift of 10% is 0.1"
        )
    variances = means * (1 - means)
    if not binary:
        variances[:] = checks.positive("std", std) ** 2
        variances[-1] *= 1 + lift  # as when more visitors buy
    if 100 * arms * variances[0, 0] > MOST_VISITORS * gap**2:
        raise ValueError(f"A lift of {lift:g} on a mean of {base:g} is too small to find")
    if not peek:
        z = (ndtri([power, 0.5]) - ndtri((1 - level) / 2 / (arms - 1))).clip(0)
        each = np.maximum(z**2 * (variances[0] + variances[-1]) / gap**2, LEAST_VISITORS)
        periods, typical = np.ceil(arms * each / per_period).astype(int).tolist()
        return Plan(periods, periods * per_period, typical, 0.0)

    rng, floor = np.random.default_rng(0), CONTROL_FLOOR if arms > 2 else 0.0
    totals, trials = np.zeros((2, arms, RUNS))
    sums, won = [np.zeros(())] * len(Pairs._fields), np.zeros(RUNS, dtype=bool)
    elapsed, periods, typical = 0, 0, 0
    while not (periods and typical):
        # Long tests are simulated several periods at a time, which changes little.
        step = max(1, elapsed // 25, int(variances[0, 0] / gap**2 / per_period))
        posterior = (totals + base) / (trials + 1), np.sqrt(variances / (trials + 1))
        split = (1 - floor) * _top_two(*posterior, rng)
        split[0] += floor
        shown = rng.multinomial(step * per_period, split.T).T
        cells = _draw_cells(1.0 * shown, means, None if binary else variances, rng)
        totals, trials, elapsed = totals + shown * cells.mean[0], trials + shown, elapsed + step
        sums = [old + new for old, new in zip(sums, pair_sums(cells), strict=True)]
        lifts, _, better = contrasts(Pairs(*sums), cells.extreme, Rule(1 - level, True), not binary)
        enough = Pairs(*sums).visitors[:, -1].min(axis=0) >= LEAST_VISITORS
        won |= better[-1] & np.isfinite(lifts.lift[-1]) & enough
        periods = periods or elapsed * bool(won.mean() >= power)
        typical = typical or elapsed * bool(won.mean() >= 0.5)
    return Plan(periods, periods * per_period, typical, floor)


def _draw_cells(
    shown: Floats, means: Floats, variances: Floats | None, rng: np.random.Generator
) -> Cells:
    """A period's sums for each arm and run: of conversions, or of amounts with these variances."""
    if variances is None:
        mean = divide(1.0 * rng.binomial(shown.astype(int), means), shown)
        return Cells(shown, shown, mean[None], (shown * mean * (1 - mean))[None, None], np.ones(()))
    mean = rng.normal(means, np.sqrt(divide(variances, shown)))
    squares = (shown - 1).clip(0) * variances
    return Cells(shown, shown, mean[None], squares[None, None], np.sqrt(variances[0]))


def _top_two(mean: Floats, deviation: Floats, rng: np.random.Generator) -> Floats:
    """The split of top-two sampling in each run, of shape (arms, runs), from normal posteriors."""
    draws = mean + deviation * rng.standard_normal((DRAWS, *mean.shape))
    best = draws == draws.max(axis=1, keepdims=True)
    # The leader may win every draw, so give the closest other arm a small probability too.
    leader = best.sum(axis=0).argmax(axis=0)
    gaps = (draws - np.take_along_axis(draws, leader[None, None], axis=1)).max(axis=0)
    np.put_along_axis(gaps, leader[None], -np.inf, axis=0)
    p_best = (best.sum(axis=0) + 0.01 * (gaps == gaps.max(axis=0))) / (DRAWS + 0.01)
    odds = p_best / (1 - p_best)
    split = p_best * (1 + odds.sum(axis=0) - odds)
    return np.asarray(split / split.sum(axis=0))
