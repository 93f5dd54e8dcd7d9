"""Play four policies on ten arms that pay 0.0, 0.1, ... 0.9, and draw what happened."""

import numpy as np

from bayesarms import UCB1, Agent, Arm, BayesianUCB, BetaBernoulli, EpsilonGreedy, ThompsonSampling
from bayesarms.simulation import BernoulliBandit, simulate

policies = {
    "Epsilon-greedy": EpsilonGreedy(0.01, initial_value=1.0),
    "UCB1": UCB1(),
    "Bayesian UCB": BayesianUCB(),
    "Thompson": ThompsonSampling(),
}
agents = {
    name: Agent([Arm(token, learner=BetaBernoulli()) for token in "ABCDEFGHIJ"], policy)
    for name, policy in policies.items()
}
ladder = BernoulliBandit(np.arange(10) / 10)

result = simulate(agents, ladder, steps=10_000, runs=200, random_seed=0)
print(result)
result.plot().savefig("demo.png", dpi=110)
print("Saved demo.png")
