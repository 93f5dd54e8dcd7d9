"""Test three headlines, check each day, and stop once keeping the leader risks little."""

import numpy as np

from bayesarms import Agent

RATES = {"Plain": 0.020, "Question": 0.025, "List": 0.022}
VIEWS_A_DAY, MAX_LOSS = 2000, 1e-4


def main():
    rng = np.random.default_rng(0)
    agent = Agent(list(RATES), random_seed=1)
    day = 0
    while not (summary := agent.summary()).can_stop(MAX_LOSS):
        shown = agent.pull(VIEWS_A_DAY)
        agent.update(rng.random(VIEWS_A_DAY) < [RATES[headline] for headline in shown])
        day += 1

    print(f"Stopped after {day} days. Keep {summary.best!r}.")
    print(summary)
    summary.plot().savefig("stopping.png")
    print("Saved stopping.png")


if __name__ == "__main__":
    main()
