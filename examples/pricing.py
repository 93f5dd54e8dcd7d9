"""Choose a price each day while what customers will pay drifts."""

from functools import partial

import matplotlib.pyplot as plt
import numpy as np
from scipy.special import expit

from bayesarms import Agent, Arm

PRICES = np.array([10, 14, 18, 22, 26, 30])
DAYS, VISITORS, RUNS = 365, 300, 3

# The price that half of the interested visitors accept rises until midsummer, then falls again.
ACCEPTED = 24 - 8 * np.cos(2 * np.pi * np.arange(DAYS) / DAYS)
CONVERSION = 0.4 * expit((ACCEPTED[:, None] - PRICES) / 3)  # (days, prices)
REVENUE = CONVERSION * PRICES


def sell(adapt, rng):
    """A year of trading: the share of each day's visitors who were offered each price."""
    arms = [Arm(p, partial(np.multiply, p)) for p in PRICES.tolist()]
    agent = Agent(arms, random_seed=rng, adapt=adapt)
    shares = []
    for conversion in CONVERSION:
        offers = (np.array(agent.pull(VISITORS))[:, None] == PRICES).sum(axis=0)
        agent.update_counts(arm=PRICES, successes=rng.binomial(offers, conversion), trials=offers)
        shares.append(offers / VISITORS)
    return shares


def main():
    figure, axes = plt.subplots(figsize=(7, 3.5), layout="constrained")
    axes.plot(PRICES[REVENUE.argmax(axis=1)], "k--", linewidth=1, label="Best price")
    best = REVENUE.max(axis=1).sum()
    print("Revenue lost against each day's best price, with its standard error")
    print(f"{'Best fixed price':18}{1 - REVENUE.sum(axis=0).max() / best:6.1%}")
    for name, adapt in {"adapt=False": False, "Default": True}.items():
        shares = np.array([sell(adapt, rng) for rng in np.random.default_rng(0).spawn(RUNS)])
        lost = 1 - (shares * REVENUE).sum(axis=(1, 2)) / best
        print(f"{name:18}{lost.mean():6.1%} +/- {lost.std(ddof=1) / np.sqrt(RUNS):.1%}")
        axes.plot(shares.mean(axis=0) @ PRICES, linewidth=1, label=name)
    axes.set(xlabel="Day", ylabel="Average price offered")
    figure.legend(loc="outside right upper", frameon=False)
    figure.savefig("pricing.png")
    print("Saved pricing.png")


if __name__ == "__main__":
    main()
