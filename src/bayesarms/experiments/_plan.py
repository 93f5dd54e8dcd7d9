"""How long a test will take, found by simulating it."""

from dataclasses import dataclass

import numpy as np

from bayesarms.core import checks
from bayesarms.core.types import Floats
from bayesarms.experiments._lifts import binary_cells, lifts, stratum_sums

CONTROL_FLOOR = 0.4
RUNS, DRAWS = 2000, 32
MOST_ARMS, MOST_VISITORS = 50, 1e13


@dataclass(frozen=True)
class Plan:
    """How long a test takes under `TopTwoThompson`, with a look after each period.

    Attributes:
        periods: The number of periods within which the better arm wins with the given power.
        visitors: The visitors in those periods, to all arms together.
        typical_periods: The number of periods within which it wins half of the time.
        control_floor: The control's `min_probability`. With two arms it is 0, since the policy
            then splits the traffic evenly.

    >>> plan(base_rate=0.03, lift=0.2, arms=3, per_period=5000).control_floor
    0.4
    """

    periods: int
    visitors: int
    typical_periods: int
    control_floor: float


def plan(
    *,
    base_rate: float,
    lift: float,
    per_period: int,
    arms: int = 2,
    power: float = 0.8,
    level: float = 0.95,
) -> Plan:
    """Say how long `compare` will take to name a better arm as the winner.

    It simulates the design that the manual recommends: `TopTwoThompson`, a floor of 40% for the
    control if there are over two arms, and a new split and a look after each period. One arm has
    the lift, and the others equal the control.

    Args:
        base_rate: The control's conversion rate.
        lift: The smallest lift worth finding, relative to the control: 0.1 is 10% more.
        per_period: The visitors in a period, to all arms together.
        arms: The number of arms, counting the control, from 2 to 50.
        power: The probability of finding the better arm in time, from 0.05 to 0.99.
        level: The level that `compare` will be given.

    Returns:
        The length of the test, which is the same on every call.

    Raises:
        ValueError: If an argument is out of range, or the test needs over 10¹³ visitors.

    >>> 10 < plan(base_rate=0.03, lift=0.2, arms=3, per_period=5000).periods < 20
    True
    """
    base_rate, level = checks.level("base_rate", base_rate), checks.level("level", level)
    lift, power = checks.positive("lift", lift), checks.number("power", power, 0.05, 0.99)
    per_period = round(checks.number("per_period", per_period, 1, MOST_VISITORS))
    if checks.integer("arms", arms, 2) > MOST_ARMS:
        raise ValueError(f"arms must be at most {MOST_ARMS}, got {arms}")
    if base_rate * (1 + lift) > 1:
        raise ValueError(
            f"A lift of {lift:g} takes a rate of {base_rate:g} above 1. A lift of 10% is 0.1"
        )
    scale = (1 - base_rate) / base_rate / lift**2  # the order of the visitors needed
    if 100 * arms * scale > MOST_VISITORS:
        raise ValueError(f"A lift of {lift:g} on a rate of {base_rate:g} is too small to find")

    rng, floor = np.random.default_rng(0), CONTROL_FLOOR if arms > 2 else 0.0
    rates = np.full((arms, 1), base_rate)
    rates[-1] *= 1 + lift
    successes, trials = np.zeros((2, arms, RUNS))
    sums, won = np.zeros((6, arms - 1, RUNS)), np.zeros(RUNS, dtype=bool)
    elapsed, periods, typical = 0, 0, 0
    while not (periods and typical):
        # Long tests are simulated several periods at a time, which changes little.
        step = max(1, elapsed // 25, int(scale / per_period))
        split = (1 - floor) * _top_two(successes, trials, rng)
        split[0] += floor
        shown = rng.multinomial(step * per_period, split.T).T
        converted = rng.binomial(shown, rates)
        successes, trials, elapsed = successes + converted, trials + shown, elapsed + step
        sums += stratum_sums(binary_cells(converted.astype(float), shown.astype(float)))
        found = lifts(sums, level, binary=True)
        won |= (found.lower[-1] > 0) & np.isfinite(found.lift[-1])
        periods = periods or elapsed * bool(won.mean() >= power)
        typical = typical or elapsed * bool(won.mean() >= 0.5)
    return Plan(periods, periods * per_period, typical, floor)


def _top_two(successes: Floats, trials: Floats, rng: np.random.Generator) -> Floats:
    """The split of top-two sampling in each run, of shape (arms, runs), from normal posteriors."""
    mean = (successes + 1) / (trials + 2)
    deviation = np.sqrt(mean * (1 - mean) / (trials + 3))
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
