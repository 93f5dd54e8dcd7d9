"""The bandits in served-1.sqlite. Release 1.0.0 wrote that file by running this module."""

from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
from scipy import sparse
from sklearn.preprocessing import FunctionTransformer

import bayesarms as ba
from bayesarms.serving import DurableAgent

PATH = Path(__file__).parent / "served-1.sqlite"
START, WINDOW = 1.7e9, timedelta(seconds=60)

SIZES = pd.CategoricalDtype(["s", "m", "l"], ordered=True)
NOON = pl.Series([datetime(2024, 7, 1, 12)]).dt.replace_time_zone("America/New_York")
CONTEXTS = {
    "pandas": (
        lambda X: np.column_stack([X["size"].cat.codes, X["age"], X.index.map(len)]),
        [
            pd.DataFrame({"size": pd.Series(["l"], ["ann"], SIZES), "age": 3}),
            pd.DataFrame({"size": pd.Series(["m"], ["bo"], SIZES), "age": 0.5}),
        ],
    ),
    "polars": (
        lambda X: np.column_stack([X["at"].dt.hour(), X["wait"].to_physical()]),
        [pl.DataFrame({"at": NOON, "wait": pl.Series([7]).cast(pl.Duration("ms"))})],
    ),
    "others": (None, [sparse.csr_array([[0, 2.0]]), np.array([[1, 2]]), [[3, 4.5]]]),
}


def clicks(tokens="ABC"):
    arms = [ba.Arm(token, learner=ba.BetaBernoulli()) for token in tokens]
    return ba.Agent(arms, ba.ThompsonSampling())


def reader(function=None):
    arms = [ba.Arm("A", learner=ba.NormalRegressor(1.0))]
    transformer = function and FunctionTransformer(function)
    return ba.ContextualAgent(arms, ba.ThompsonSampling(), transformer=transformer)


def shared():
    features = ba.ArmFeatures({"A": [1.0], "B": [2.0]})
    arms = [ba.Arm("A"), ba.Arm("B")]
    return ba.SharedModelAgent(arms, ba.ThompsonSampling(), features, ba.NormalRegressor(1.0))


def freeze():
    def serve(agent, name, window=WINDOW):
        url = f"sqlite:///{PATH}"
        return DurableAgent(agent, url, name=name, reward_window=window, clock=lambda: now)

    now = START
    with serve(clicks(), "clicks") as live:
        live.reward(*live.decide(available=["A"], key="learned"), 1)
        now += 60
        live.add_arm(ba.Arm(("D", 1), learner=ba.BetaBernoulli()))
        live.reward(*live.decide(available=["C"], key="rewarded"), 1)
        live.decide(n=2, top_k=2, available=["B", ("D", 1)], key="slates")
        live.remove_arm("C")
    with serve(shared(), "shared", window=None) as live:
        live.reward(*live.decide([[1.0]], available=["A"]), 2)
        live.add_arm(ba.Arm("C"), [3.0])
        live.decide([[2.0]], available=["C"], key="silent")
    with serve(reader(), "stuck", window=None) as live:
        live.reward(*live.decide([[1.0]]), 2)
        live.sync()
        live.add_arm(ba.Arm("too wide", learner=ba.NormalRegressor(mu=[1, 2, 3])))
        live.remove_arm("too wide")
    for name, (function, tables) in CONTEXTS.items():
        with serve(reader(function), name) as live:
            for y, X in enumerate(tables, 1):
                live.reward(*live.decide(X), y)


if __name__ == "__main__" and not PATH.exists():
    freeze()
