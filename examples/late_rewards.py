"""Keep each decision until its outcome is known, and learn outcomes in any order."""

import heapq

import numpy as np

from bayesarms import Agent, Decision
from bayesarms.evaluation import evaluate

RATES = {"free shipping": 0.08, "10% off": 0.11, "gift wrap": 0.05}
HOURS, VISITORS = 200, 100


def main():
    rng = np.random.default_rng(0)
    agent = Agent(list(RATES), random_seed=1, min_probability=0.05)
    waiting: list[tuple[float, int, int, Decision[str]]] = []
    log = []
    for hour in range(HOURS):
        for visitor, decision in enumerate(agent.decide(VISITORS)):
            # The delay must not depend on the outcome, or the quicker outcome is overcounted.
            heapq.heappush(waiting, (hour + rng.uniform(1, 48), hour, visitor, decision))
        while waiting and waiting[0][0] <= hour:
            *_, decision = heapq.heappop(waiting)
            bought = rng.random() < RATES[decision.token]
            agent.reward(decision, bought)
            log.append((decision.token, bought, decision.probability))

    print(f"{len(log):,} outcomes learned, {len(waiting):,} still to come")
    print(agent.summary())
    offer, sales, probability = map(list, zip(*log, strict=True))
    even = dict.fromkeys(RATES, 1 / len(RATES))
    estimate = evaluate(even, arm=offer, reward=sales, probability=probability).dr
    print(f"Conversion was {np.mean(sales):.1%}.")
    print(f"By the log, an even split would have had {estimate.lower:.1%} to {estimate.upper:.1%}.")
    print(f"In truth it would have had {np.mean(list(RATES.values())):.1%}.")


if __name__ == "__main__":
    main()
