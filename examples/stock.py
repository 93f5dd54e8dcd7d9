"""Sell 400 units in 30 days, at the price that earns most from them."""

import numpy as np

from bayesarms import Agent, Arm, Budget

STOCK, DAYS, VISITORS = 400, 30, 500

for budget in (None, Budget(total=STOCK, decisions=DAYS * VISITORS, cost_per_outcome=1)):
    arms = [Arm(price, lambda rate, price=price: price * rate) for price in (19, 29, 39, 59, 79)]
    agent = Agent(arms, random_seed=0, budget=budget)
    rng, left, revenue, days = np.random.default_rng(0), STOCK, 0, 0
    while left and days < DAYS:
        prices = np.array(agent.pull(VISITORS))
        sold = rng.random(VISITORS) < 0.2 * np.exp(-(prices - 19) / 20)
        sold &= sold.cumsum() <= left
        agent.update(sold)
        left, revenue, days = left - sold.sum(), revenue + prices @ sold, days + 1
    print(f"{'With' if budget else 'Without'} a budget: {revenue:,} in {days} days, {left} left")
