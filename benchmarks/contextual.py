"""Regret with context: five classification sets played as bandits."""

from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import bayesianbandits as bb
import numpy as np
import pandas as pd
import vowpalwabbit
from joblib import Parallel, delayed

import bayesarms as ba
from benchmarks._common import mean_error, table
from benchmarks._peers import vowpal_text

SETS, SHUFFLES, ROUNDS = ["mushroom", "shuttle", "adult", "pendigits", "segment"], 3, 5000

METHOD = """\
## Regret with context

One arm a class, which pays 1 if it is the row's. Numeric columns are standardised, the others are
one-hot encoded, and a constant is added. The figure is the share of the first 5,000 rounds lost,
over three shuffles that all libraries share.

Ours is one configuration for all five sets: a `ContextualAgent` of `BayesianGLM()` arms under
`ThompsonUCB()`, all defaults. Vowpal Wabbit gets the best of eight settings for each set:
`--cbify K --cb_explore_adf --loss0 -1 --loss1 0`, with SquareCB (`--gamma_scale 1000
--gamma_exponent 0.5`) or optimistic RegCB (`--mellowness 0.001`), and `-l` of 0.1, 0.5, 2 or 8.
bayesianbandits plays `UpperConfidenceBound(0.68)`."""

EXPLORERS = [
    "--squarecb --gamma_scale 1000 --gamma_exponent 0.5",
    "--regcbopt --mellowness 0.001 --cb_type mtr --cb_min_cost -1 --cb_max_cost 0",
]


def load(path: Path, shuffle: int) -> tuple[Any, Any, int]:
    frame = pd.read_csv(path)
    labels, classes = pd.factorize(frame.pop("label"), sort=True)
    numbers = frame.select_dtypes("number")
    frame[numbers.columns] = (numbers - numbers.mean()) / numbers.std().replace(0, 1)
    X = pd.get_dummies(frame).assign(constant=1).to_numpy(float)
    rows = np.random.default_rng(shuffle).permutation(len(X))[:ROUNDS]
    return X[rows], labels[rows], len(classes)


def agent_loss(library: Any, learner: Any, policy: Any, X: Any, y: Any, classes: int) -> float:
    arms = [library.Arm(i, learner=learner()) for i in range(classes)]
    agent, lost = library.ContextualAgent(arms, policy, random_seed=0), 0
    for row, label in zip(X[:, None], y, strict=True):
        (arm,) = agent.pull(row)
        agent.update(row, np.array([float(arm == label)]))
        lost += arm != label
    return lost / len(y)


def vowpal_loss(options: str, X: Any, y: Any, classes: int) -> float:
    base = f"--cbify {classes} --cb_explore_adf --loss0 -1 --loss1 0 --quiet"
    model, lost = vowpalwabbit.Workspace(f"{base} {options}"), 0
    for row, label in zip(X[:, None], y, strict=True):
        example = model.parse(f"{label + 1} {vowpal_text(row)}")
        model.learn(example)
        lost += example.get_multiclass_prediction() != label + 1
        model.finish_example(example)
    return lost / len(y)


def losses(data: Path, play: Any) -> Any:
    """The share of rounds lost, of shape (sets, shuffles)."""
    games = product(SETS, range(SHUFFLES))
    calls = (delayed(play)(*load(data / f"{name}.csv.gz", shuffle)) for name, shuffle in games)
    return np.reshape(Parallel(-1)(calls), (len(SETS), SHUFFLES))


def run(data: Path) -> str:
    settings = [f"{explorer} -l {rate}" for explorer in EXPLORERS for rate in (0.1, 0.5, 2, 8)]
    every = np.array([losses(data, partial(vowpal_loss, options)) for options in settings])
    vowpal = every[every.mean(axis=2).argmin(axis=0), range(len(SETS))]
    agents = {
        "**bayesarms: logistic, `ThompsonUCB()`**": (ba, ba.BayesianGLM, ba.ThompsonUCB()),
        "bayesarms: logistic, exact quantile 0.68": (
            ba,
            ba.BayesianGLM,
            ba.UpperConfidenceBound(samples=None),
        ),
        "bayesarms: logistic, Thompson": (ba, ba.BayesianGLM, ba.ThompsonSampling()),
        "bayesianbandits: normal-inverse-gamma": (
            bb,
            bb.NormalInverseGammaRegressor,
            bb.UpperConfidenceBound(),
        ),
        "bayesianbandits: logistic": (
            bb,
            partial(bb.BayesianGLM, alpha=1.0, link="logit"),
            bb.UpperConfidenceBound(),
        ),
    }
    results = {name: losses(data, partial(agent_loss, *parts)) for name, parts in agents.items()}
    results["Vowpal Wabbit, best setting for each set"] = vowpal
    rows = [
        [name, *(f"{each:.3f}" for each in lost.mean(axis=1)), mean_error(lost.mean(axis=0))]
        for name, lost in results.items()
    ]
    ours = next(iter(results.values())).mean()
    rival = min(lost.mean() for name, lost in results.items() if name.startswith("bayesianbandits"))
    ratios = (
        f"We make {ours / vowpal.mean():.0%} as many wrong choices as Vowpal Wabbit, and "
        f"{ours / rival:.0%} as many as the better bayesianbandits row."
    )
    return f"{METHOD}\n\n{table(['', *SETS, 'Mean'], rows)}\n\n{ratios}"
