"""`AutoLearner` on raw frames: its regret, and the honesty of its intervals."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy.special import expit, logit

from bayesarms import (
    Agent,
    Arm,
    AutoLearner,
    BayesianGLM,
    BetaBernoulli,
    ContextualAgent,
    NormalInverseGammaRegressor,
    ThompsonUCB,
)
from benchmarks._common import mean_error, table

SETS, SHUFFLES, ROUNDS = ["mushroom", "shuttle", "adult", "pendigits", "segment"], 2, 5000
PROBLEMS, RUNS = ["Flat", "Main effect", "Bands", "Money", "Logistic"], 6
VISITORS, BATCH = 40_000, 200
RATES = np.array([0.02, 0.025, 0.03, 0.033, 0.036])

TEXT = """\
## Learning with no tuning

Every agent here plays `ThompsonUCB()`, and every learner has its defaults. `AutoLearner` gets the
raw frame. The linear learners get standardised numbers, one-hot categories and a constant.

**Classification**, as under [regret with context](#regret-with-context): the fraction of the
first 5,000 rounds lost, over two shuffles.

{classification}

**Weak signals.** The contexts are 40,000 shuffled rows of `adult` without its label, served in
batches of 200 to five arms. The figure is regret over an even split's regret, in {runs} runs.

- *Flat*: click rates of 2.0, 2.5, 3.0, 3.3 and 3.6% for everyone.
- *Main effect*: the same, with 0.7 times the standardised age added to every logit.
- *Bands*: 3%, but each arm pays 6% in one band of age, cut at 25, 33, 42 and 52.
- *Money*: 1,000 plus 10 times three standardised columns, with standard normal weights for each
  arm, and noise of 100.
- *Logistic*: a logit that is linear in those columns, around a rate of 20%, with weights of
  deviation 0.7. This is `BayesianGLM`'s own model.

The linear learner is `BayesianGLM`, and for money `NormalInverseGammaRegressor`. Coverage is how
often `AutoLearner`'s 95% interval holds the truth at the end of a run, over every arm at 1,000
contexts that it has not seen.

{weak}

**Many arms, no context.** 200 click rates from Beta(2, 98) get 1,000 decisions of 20 views each,
in 20 runs.

{many}"""


def contextual(arms: int, learner: Callable[[], Any], seed: int) -> ContextualAgent[int]:
    return ContextualAgent([Arm(i, learner=learner()) for i in range(arms)], ThompsonUCB(), seed)


def prepare(frame: pd.DataFrame) -> pd.DataFrame:
    numbers = frame.select_dtypes("number")
    scaled = (numbers - numbers.mean()) / numbers.std().replace(0, 1)
    return pd.get_dummies(frame.assign(**scaled)).assign(constant=1).astype(float)


def rounds_lost(path: Path, shuffle: int, raw: bool) -> float:
    frame = pd.read_csv(path)
    labels, classes = pd.factorize(frame.pop("label"), sort=True)
    frame = frame if raw else prepare(frame)
    agent, lost = contextual(len(classes), AutoLearner if raw else BayesianGLM, 0), []
    for row in np.random.default_rng(shuffle).permutation(len(frame))[:ROUNDS]:
        X = frame.iloc[row : row + 1]
        lost.append(agent.pull(X) != [labels[row]])
        agent.update(X, not lost[-1])
    return float(np.mean(lost))


def classification(data: Path) -> str:
    rows = []
    for name, raw in (("`AutoLearner`", True), ("`BayesianGLM`", False)):
        games = [(data / f"{each}.csv.gz", i, raw) for each in SETS for i in range(SHUFFLES)]
        lost = np.reshape(
            Parallel(-1)(delayed(rounds_lost)(*game) for game in games), (-1, SHUFFLES)
        )
        rows.append([name, *(f"{x:.3f}" for x in lost.mean(axis=1)), mean_error(lost.mean(axis=0))])
    return table(["", *SETS, "Mean"], rows)


def true_means(problem: str, people: pd.DataFrame, rng: np.random.Generator) -> Any:
    """Of shape (people, arms)."""
    z = prepare(people[["age", "education_num", "hours_per_week"]]).to_numpy()[:, :3]
    linear, band = z @ rng.normal(size=(3, 5)), np.digitize(people.age, [25, 33, 42, 52])
    return {
        "Flat": np.tile(RATES, (len(people), 1)),
        "Main effect": expit(logit(RATES) + 0.7 * z[:, :1]),
        "Bands": np.where(band[:, None] == np.arange(5), 0.06, 0.03),
        "Money": 1000 + 10 * linear,
        "Logistic": expit(logit(0.2) + 0.7 * linear),
    }[problem]


def weak_run(data: Path, problem: str, player: str, seed: int) -> tuple[float, float]:
    """Regret over an even split's, and how often the final intervals cover."""
    rng, money = np.random.default_rng(seed), problem == "Money"
    people = pd.read_csv(data / "adult.csv.gz").drop(columns="label")
    people = people.iloc[rng.permutation(len(people))]
    means = true_means(problem, people, rng)
    noise = rng.normal(size=(len(means), 1)) if money else rng.random((len(means), 1))
    outcomes = means + 100 * noise if money else noise < means
    linear = NormalInverseGammaRegressor if money else BayesianGLM
    agent = contextual(5, linear if player == "linear" else AutoLearner, seed)
    if player != "raw":
        people = prepare(people) if player == "linear" else people[[]].assign(constant=1)
    regret = 0.0
    for start in range(0, VISITORS, BATCH):
        rows, X = np.arange(start, start + BATCH), people.iloc[start : start + BATCH]
        arms = agent.pull(X)
        agent.update(X, outcomes[rows, arms])
        regret += (means[rows].max(axis=1) - means[rows, arms]).sum()
    even = (means.max(axis=1) - means.mean(axis=1))[:VISITORS].sum()
    lower, upper = (
        np.transpose([arm.learner.quantiles(people.iloc[-1000:], level) for arm in agent.arms])
        for level in (0.025, 0.975)
    )
    return regret / even, np.mean((lower <= means[-1000:]) & (means[-1000:] <= upper))


def weak_signals(data: Path) -> str:
    players = {"raw": "`AutoLearner`", "none": "`AutoLearner`, no context", "linear": "Linear"}
    results = {}
    for player in players:
        calls = (delayed(weak_run)(data, p, player, seed) for p in PROBLEMS for seed in range(RUNS))
        results[player] = np.reshape(Parallel(-1)(calls), (len(PROBLEMS), RUNS, 2))
    rows = [[name, *map(mean_error, results[player][:, :, 0])] for player, name in players.items()]
    rows.append(["Coverage", *(f"{each:.0%}" for each in results["raw"][:, :, 1].mean(axis=1))])
    return table(["", *PROBLEMS], rows)


def clicks_lost(learner: Callable[[], Any], seed: int) -> float:
    rng = np.random.default_rng(seed)
    rates, lost = rng.beta(2, 98, size=200), 0.0
    agent = Agent([Arm(i, learner=learner()) for i in range(200)], ThompsonUCB(), seed)
    for _ in range(1000):
        (arm,) = agent.pull()
        agent.update_counts([arm], [rng.binomial(20, rates[arm])], [20])
        lost += 20 * (rates.max() - rates[arm])
    return lost


def many_arms() -> str:
    rows = [
        [f"`{learner.__name__}`", mean_error([*map(partial(clicks_lost, learner), range(20))])]
        for learner in (AutoLearner, BetaBernoulli)
    ]
    return table(["", "Clicks lost"], rows)


def run(data: Path) -> str:
    return TEXT.format(
        classification=classification(data),
        runs=RUNS,
        weak=weak_signals(data),
        many=many_arms(),
    )
