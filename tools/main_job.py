"""The library's main job, as an installed copy with only the required dependencies must do it."""

import sys
from pathlib import Path

import numpy as np

import bayesarms as ba
from bayesarms.evaluation import evaluate
from bayesarms.experiments import compare
from bayesarms.simulation import BernoulliBandit, simulate

assert Path(ba.__file__).is_relative_to(sys.prefix), f"{ba.__file__} is not the installed copy"
assert Path(ba.__file__).with_name("py.typed").exists()

rates, readers = [0.05, 0.15], np.random.default_rng(0)
agent = ba.Agent(range(2), random_seed=0, min_probability=0.2)
log = []
for day in range(10):
    for decision in agent.decide(300):
        clicked = readers.random() < rates[decision.token]
        agent.reward(decision, clicked)
        log.append((day, decision.token, decision.probability, clicked))
day, arm, probability, reward = map(list, zip(*log, strict=True))

agent.save("agent.bayesarms")
assert ba.load("agent.bayesarms").summary().best == 1
assert compare(arm=arm, reward=reward, period=day, control=0).winner == 1
even_split = evaluate(agent.fresh(), arm=arm, reward=reward, probability=probability).dr
assert even_split.lower < np.mean(rates) < even_split.upper
assert "mean regret" in str(simulate({"ours": agent}, BernoulliBandit(rates), steps=50, runs=4))

agent = ba.ContextualAgent(["discount", "gift"], random_seed=0)
customers = [{"age": 23, "device": "phone"}, {"age": None, "device": "laptop"}]
for _ in range(50):
    offers = agent.pull(customers)
    agent.update(customers, [30 * (offers[0] == "discount"), 45 * (offers[1] == "gift")])
assert agent.action_probabilities(customers).argmax(axis=1).tolist() == [0, 1]

print(f"bayesarms {ba.__version__} does its main job on Python {sys.version.split()[0]}")
