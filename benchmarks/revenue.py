"""Revenue per visitor, which is mostly 0: regret, and whether the final summary is true."""

import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from joblib import Parallel, delayed

from bayesarms import (
    Agent,
    Arm,
    AutoLearner,
    NormalInverseGammaRegressor,
    ThompsonSampling,
    ZeroInflated,
)
from benchmarks._common import mean_error, table

RUNS, BATCHES = 300, [20] * 100 + [2000] * 29
MENU, MENU_PROBABILITIES = np.array([0.25, 1, 10]), np.array([0.6, 0.35, 0.05])

METHOD = f"""\
## Revenue

Four arms convert at about 3%, with mean orders of about 60; both differ between the arms by a
log-normal factor with a deviation of 0.1. Orders are log-normal with a deviation of 1, or come
from a menu: a quarter of the usual order, the usual one or ten times that, with probabilities
0.6, 0.35 and 0.05. Thompson sampling serves 60,000 visitors, in batches of 20 for the first 2,000
and then of 2,000, in {RUNS} runs. The normal learner is told the mean and the deviation of a
visitor's revenue, as [setting its prior](parts.md#priors) describes."""


def play(learner: Callable[[], Any], menu: bool, seed: int) -> tuple[float, float, float, bool]:
    rng = np.random.default_rng(seed)
    rates, orders = np.array([[0.03], [60]]) * rng.lognormal(0, 0.1, (2, 4))
    truth, regret = rates * orders * (MENU @ MENU_PROBABILITIES if menu else 1), 0.0
    agent = Agent([Arm(i, learner=learner()) for i in range(4)], ThompsonSampling(), seed)
    for size in BATCHES:
        arms = np.array(agent.pull(size))
        sizes = (
            rng.choice(MENU, size, p=MENU_PROBABILITIES) if menu else rng.lognormal(-0.5, 1, size)
        )
        agent.update((rng.random(size) < rates[arms]) * orders[arms] * sizes)
        regret += (truth.max() - truth[arms]).sum()
    with warnings.catch_warnings(action="ignore"):  # of a normal arm that has seen only zeros
        summary = agent.summary()
    covered = np.mean((summary.lower <= truth) & (truth <= summary.upper))
    wrong = np.delete(summary.p_best, truth.argmax()).max() > 0.95
    return regret, sum(BATCHES) * (truth.max() - truth.mean()), covered, wrong


def run(data: Path | None) -> str:
    learners = {
        "`ZeroInflated`": ZeroInflated,
        "`AutoLearner`": AutoLearner,
        "Normal": partial(NormalInverseGammaRegressor, mu=1.8, b=0.1 * 17**2),
    }
    rows = []
    for orders, menu in (("Log-normal", False), ("Menu", True)):
        for name, learner in learners.items():
            calls = (delayed(play)(learner, menu, seed) for seed in range(RUNS))
            regret, even, covered, wrong = np.transpose(Parallel(-1)(calls))
            total = regret.sum() / even.sum()
            terms = total + (regret - total * even) / even.mean()  # these give the ratio's error
            ratios = [mean_error(terms), mean_error(regret / even)]
            rows.append([orders, name, *ratios, f"{covered.mean():.1%}", f"{wrong.mean():.1%}"])
    header = [
        "Orders",
        "Learner",
        "Total regret over an even split's",
        "The same ratio, averaged by run",
        "95% intervals that cover",
        "Runs where a loser's `p_best` is over 95%",
    ]
    return f"{METHOD}\n\n{table(header, rows)}"
