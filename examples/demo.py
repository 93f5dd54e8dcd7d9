"""Play the default agent and four textbook policies on ten arms, and draw what happened."""

from io import BytesIO
from itertools import chain, repeat

import numpy as np
from matplotlib.image import imread, imsave

from bayesarms import UCB1, Agent, Arm, BayesianUCB, BetaBernoulli, EpsilonGreedy, ThompsonSampling
from bayesarms.simulation import BernoulliBandit, simulate

STEPS, RUNS = 4_000, 12
TOKENS, RATES = list("ABCDEFGHIJ"), np.arange(10) / 10


class Overtaken(BernoulliBandit):
    """Halfway, the rates are reversed."""

    def rounds(self, runs, rng):
        _, rates = next(super().rounds(runs, rng))
        return chain(repeat((None, rates), STEPS // 2), repeat((None, rates[:, ::-1])))


policies = {
    "Epsilon-greedy": EpsilonGreedy(0.01, initial_value=1.0),
    "UCB1": UCB1(),
    "Bayesian UCB": BayesianUCB(),
    "Thompson": ThompsonSampling(),
}
agents = {
    name: Agent([Arm(token, learner=BetaBernoulli()) for token in TOKENS], policy, adapt=False)
    for name, policy in policies.items()
} | {"Default agent": Agent(TOKENS)}
problems = {
    "Ten arms pay 0.0, 0.1, ... 0.9": BernoulliBandit(RATES),
    "The best arm changes halfway": Overtaken(RATES),
}

panels = []
for title, bandit in problems.items():
    result = simulate(agents, bandit, STEPS, runs=RUNS, random_seed=0)
    print(title, result, "", sep="\n")
    figure, image = result.plot(), BytesIO()
    figure.suptitle(title, fontweight="bold")
    figure.savefig(image, dpi=100)
    panels.append(imread(BytesIO(image.getvalue())))
imsave("demo.png", np.vstack(panels))
print("Saved demo.png")
