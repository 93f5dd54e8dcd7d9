"""Fill a database with two weeks of a few simulated bandits. `make dashboard` serves them."""

import sys
import time

import numpy as np

from bayesarms import Agent, Arm, BayesianGLM, Budget, ContextualAgent
from bayesarms.serving import DurableAgent

URL = sys.argv[1] if sys.argv[1:] else "sqlite:///dashboard.db"
STEPS, STEP = 56, 6 * 3600
RNG = np.random.default_rng(0)


def simulate(name, agent, rate, visitors, events=None):
    """`rate` gives the chance of a reward from the step, the arm and the visitor's context."""
    now = time.time() - STEPS * STEP
    with DurableAgent(agent, URL, name=name, clock=lambda: now) as live:
        for step in range(STEPS):
            if events and step in events:
                events[step](live)
            size = RNG.poisson(visitors * (1 + 0.4 * np.sin(step * np.pi / 2)))
            X = np.eye(2)[RNG.integers(2, size=size)]  # new visitors and returning ones
            decisions = (
                live.decide(X) if isinstance(agent, ContextualAgent) else live.decide(n=size)
            )
            for decision, x in zip(decisions, X, strict=True):
                if RNG.random() < rate(step, decision.token, x):
                    live.reward(decision, 1)
            now += STEP
            live.sync()
        print(f"{name}: {live.status().decisions:,} decisions")


def main():
    buttons = {"Buy now": 0.05, "Add to basket": 0.075, "Get yours": 0.058, "Continue": 0.04}
    simulate(
        "checkout-button",
        Agent(list(buttons), min_probability=0.1),
        lambda step, arm, x: buttons[arm],
        visitors=400,
        events={36: lambda live: live.remove_arm("Continue")},
    )
    offers = {"nothing": (0.04, 0.08), "10% off": (0.12, 0.09), "gift": (0.05, 0.14)}
    arms = [Arm(offer, learner=BayesianGLM()) for offer in offers]
    budget = Budget(total=2400, decisions=5600, cost={"10% off": 0.5, "gift": 1})
    agent = ContextualAgent(arms, min_probability=0.1, budget=budget)
    simulate("welcome-offer", agent, lambda step, arm, x: x @ offers[arm], visitors=50)
    # This one's tracking broke three days ago.
    subjects = Agent(["Your weekly picks", "New this week"])
    simulate("email-subject", subjects, lambda step, arm, x: 0.1 * (step < STEPS - 12), 50)
    DurableAgent(Agent(["A", "B"]), URL, name="search-ranking").close()


if __name__ == "__main__":
    main()
