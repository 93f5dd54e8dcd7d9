"""The shops in shops-2.sqlite and shop-1.bayesarms. Running this module wrote them."""

from pathlib import Path

import pandas as pd

import bayesarms as ba
from bayesarms.serving import DurableAgent
from tests.frozen.served import START, WINDOW

PATH = Path(__file__).parent / "shops-2.sqlite"
FILE = Path(__file__).parent / "shop-1.bayesarms"

USER, OFFSETS, OUTCOMES = [{"age": 0.5}], {"hat": 0.1, "cap": -0.3}, {"hat": 1.0, "cap": 0.0}
PRICED = pd.DataFrame({"price": [1.0, -0.5], "new": [0.0, 1.0]}, ["hat", "cap"])
RAW = PRICED.assign(colour=["red", None])


def shop(name):
    featurizer = {
        "plain": ba.ArmFeatures(),
        "hashed": ba.HashedFeatures(bits=8),
        "function": lambda X, tokens, candidates: candidates["price"][:, None],
    }[name]
    learner = ba.NormalRegressor(1.0, covariance="diagonal" if name == "hashed" else "full")
    return ba.SharedModelAgent([], ba.ThompsonSampling(), featurizer, learner, positions=[1, 0.5])


def request(name):
    return {"candidates": RAW if name == "hashed" else PRICED, "offset": OFFSETS}


def taught(agent):
    agent.update(USER * 2, [1, 0], arm=["hat", "cap"], slot=[0, 1], **request("plain"))
    return agent


def freeze():
    """Each shop has one slate that is learned, and one whose window is still open."""
    options = {"reward_window": WINDOW, "clock": lambda: now, "log_candidates": True}
    for name in ("plain", "hashed", "function"):
        now = START
        with DurableAgent(shop(name), f"sqlite:///{PATH}", name=name, **options) as live:
            for key in ("learned", "open"):
                live.reward(*live.decide(USER, top_k=2, key=key, **request(name)), OUTCOMES)
                live.sync()
                now = START + 60
    taught(shop("plain")).save(FILE)


if __name__ == "__main__" and not PATH.exists():
    freeze()
