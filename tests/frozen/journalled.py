"""The bandits in served-2.sqlite, which has rows in every table. Running this module wrote it."""

from datetime import datetime, timedelta
from pathlib import Path

import pandas as pd
import polars as pl
from scipy import sparse

import bayesarms as ba
from bayesarms.serving import DurableAgent
from tests.frozen.served import NOON, SIZES, START, WINDOW, clicks

PATH = Path(__file__).parent / "served-2.sqlite"

VISITORS = [
    pd.DataFrame(
        {"size": pd.Series(["l"], ["ann"], SIZES), "age": 3.5, "at": datetime(2024, 7, 2, 9)}
    ),
    pl.DataFrame({"size": ["m"], "age": [None], "at": NOON}, schema_overrides={"age": pl.Float64}),
]
WIDE_ROW = sparse.csr_array(([2.0], ([0], [7])), shape=(1, 2**14))


def orders():
    return ba.Agent([ba.Arm(t, learner=ba.ZeroInflated()) for t in "AB"], ba.TopTwoThompson())


def offers():
    return ba.ContextualAgent([ba.Arm("A", learner=ba.AutoLearner())], ba.ThompsonUCB())


def wide_arm(token):
    return ba.Arm(token, learner=ba.NormalRegressor(1.0, covariance="diagonal"))


def wide():
    """Large enough that its changes stay in the journal, with no new snapshot."""
    agent = ba.ContextualAgent(map(wide_arm, "AB"), ba.ThompsonSampling())
    agent.update(WIDE_ROW, 1, arm="A")
    return agent


def freeze():
    def serve(agent, name, **options):
        url = f"sqlite:///{PATH}"
        options |= {"reward_window": WINDOW, "clock": lambda: now}
        return DurableAgent(agent, url, name=name, **options)

    now = START
    with serve(orders(), "orders", period=timedelta(seconds=30)) as live:
        live.add_reward(*live.decide(available=["A"], unit="ann"), 20, event="first")
        live.decide(available=["B"])
        now += 60
        live.sync()
        live.add_reward(*live.decide(available=["B"], unit="bo"), 5, event="second")
    with serve(clicks(), "slates") as live:
        (slate,) = live.decide(top_k=3, key="slate")
        live.add_reward(slate, 1, slot=0)
        live.mark_seen(slate, slots=2)
    with serve(offers(), "offers") as live:
        for y, X in enumerate(VISITORS, 1):
            live.reward(*live.decide(X), y)
    now = START
    with serve(wide(), "wide") as live:
        live.reward(*live.decide(WIDE_ROW, available=["B"]), 2)
        now += 60
        live.sync()
        live.add_arm(wide_arm("C"))
        live.remove_arm("A")


if __name__ == "__main__" and not PATH.exists():
    freeze()
