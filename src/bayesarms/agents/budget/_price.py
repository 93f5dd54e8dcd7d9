"""Find the price of cost at which recent requests would have spent a given amount."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bayesarms.core.types import Floats

REQUESTS = 300
"""How many of the latest rows the price is fitted to."""

SPREAD = 0.03
"""A choice is made at random at a price that is this much lower or higher.

Once the posterior is sure, spend jumps at one price, and only a mix of the two sides can meet a
budget in between.
"""

NOT_OFFERED = -1e200


class Price(NamedTuple):
    """What a unit of cost is worth in reward, and how the choices mix its two sides."""

    value: float = 0.0
    low_chance: float = 1.0
    """The probability of choosing at the lower price."""
    even_share: float = 0.0
    """What the budget leaves of the agent's even share."""

    @property
    def sides(self) -> tuple[float, float]:
        return self.value * (1 - SPREAD), self.value * (1 + SPREAD)


def with_rows(recent: Floats, added: Floats) -> Floats:
    """Both have shape (3, rows, candidates): drawn rewards, drawn costs and expected costs."""
    rows = np.zeros((3, recent.shape[1] + added.shape[1], max(recent.shape[2], added.shape[2])))
    rows[0] = NOT_OFFERED
    rows[:, : recent.shape[1], : recent.shape[2]] = recent
    rows[:, recent.shape[1] :, : added.shape[2]] = added
    return rows[:, -REQUESTS:]


def spend_at(recent: Floats, price: float, slots: int) -> float:
    """The mean cost of a row, if its slots go to the highest rewards less price times cost."""
    values, drawn_costs, costs = recent
    scores, rows = price * drawn_costs - values, np.arange(len(costs))[:, None]
    best = scores.argmin(axis=1)[:, None] if slots == 1 else scores.argsort(axis=1)[:, :slots]
    return float(costs[rows, best].sum()) / len(costs)


def thriftiest_price(recent: Floats, slots: int) -> float:
    """The price at which the rows spend least.

    If costs are drawn, that is not the highest, which favours untried arms whose draws are low.
    """
    values = recent[0][recent[0] > NOT_OFFERED]
    scale = float(np.ptp(values) or 1.0) / (float(recent[1].max()) or 1.0)
    if np.array_equal(recent[1], recent[2]):
        return 1e5 * scale
    prices = scale * np.append(2 ** np.arange(-2, 4, 0.5), 1e5)
    return float(min(prices, key=lambda price: spend_at(recent, price, slots)))


def find_price(spend: Callable[[float], float], target: float, most: float) -> tuple[float, float]:
    """The price, up to `most`, at which `spend` meets `target`; and its lower side's chance."""
    if spend(0.0) <= target:
        return 0.0, 1.0
    low, high = 1e-10 * most, most
    for _ in range(11):  # by bisection of the logarithm, to about 1%
        middle = (low * high) ** 0.5
        low, high = (middle, high) if spend(middle) > target else (low, middle)
    dear, cheap = map(spend, Price(high).sides)
    return high, float(np.clip((target - cheap) / (dear - cheap), 0, 1)) if dear > cheap else 0.0
