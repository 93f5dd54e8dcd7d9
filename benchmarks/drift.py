"""Regret when rates move, with no option given, beside the peers' remedies."""

from functools import partial
from pathlib import Path

import bayesianbandits as bb
import numpy as np
from river import bandit, proba, utils

import bayesarms as ba
from benchmarks._common import table

ARMS, BATCHES, BATCH, SHOWN_TO, RUNS, PEER_RUNS = 5, 200, 1_000, 10, 30, 10
PROBLEMS = ("Steady", "Shared", "Falls", "Rises", "Shuffle", "Wander")
CHOICES = BATCH // SHOWN_TO

METHOD = f"""## Rates that move

Five arms have click rates of 3% times exp(N(0, 0.2²)), for {BATCHES} batches of {BATCH:,} visitors.
Each choice is shown to {SHOWN_TO} of them. No period is given. A figure is the regret over an even
split's, summed over {RUNS} runs, or {PEER_RUNS} for the peers.

- **Shared:** all rates rise by 60% over the run, and by 25% in two batches of every seven.
- **Falls:** halfway, the best arm drops to the worst one's rate.
- **Rises:** halfway, the worst arm rises to 1.3 times the best.
- **Shuffle:** the rates are permuted every 50 batches.
- **Wander:** each log rate takes a step of N(0, 0.025²) in every batch.

The peers need to be told how fast to forget. Their settings here are not tuned."""


def rates_of(problem, rng):
    """The arms' click rates in each batch."""
    rates = np.tile(0.03 * np.exp(rng.normal(0, 0.2, ARMS)), (BATCHES, 1))
    time, first, half = np.arange(BATCHES)[:, None], rates[0].copy(), BATCHES // 2
    if problem == "Shared":
        rates *= (1 + 0.6 * time / BATCHES) * np.where(time % 7 > 4, 1.25, 1)
    elif problem == "Falls":
        rates[half:, first.argmax()] = first.min()
    elif problem == "Rises":
        rates[half:, first.argmin()] = 1.3 * first.max()
    elif problem == "Shuffle":
        for start in range(50, BATCHES, 50):
            rates[start:] = rng.permutation(first)
    elif problem == "Wander":
        rates *= np.exp(rng.normal(0, 0.025, rates.shape).cumsum(axis=0))
    return rates


def ours(make, rates, rng):
    """How many choices each arm got in each batch."""
    agent, chosen = make(rng), []
    for now in rates:
        chosen.append(choices := np.bincount(agent.pull(CHOICES), minlength=ARMS))
        views = SHOWN_TO * choices
        agent.update_counts(range(ARMS), rng.binomial(views, now), views)
    return np.array(chosen)


def named(policy, rng, adapt=True):
    arms = [ba.Arm(arm, learner=ba.BetaBernoulli()) for arm in range(ARMS)]
    return ba.Agent(arms, policy, rng, adapt=adapt)


def river_window(rates, rng):
    reward = utils.Rolling(proba.Beta(seed=int(rng.integers(2**31))), window_size=20_000)
    policy, ids, chosen = bandit.ThompsonSampling(reward, seed=0), list(range(ARMS)), []
    for now in rates:
        arms = np.array([policy.pull(ids) for _ in range(CHOICES)])
        chosen.append(np.bincount(arms, minlength=ARMS))
        arms = arms.repeat(SHOWN_TO)
        for arm, click in zip(arms.tolist(), (rng.random(BATCH) < now[arms]).tolist(), strict=True):
            policy.update(arm, click)
    return np.array(chosen)


def bayesianbandits_decay(rates, rng):
    learners = [bb.DirichletClassifier({0: 1.0, 1: 1.0}, random_state=rng) for _ in range(ARMS)]
    arms = [bb.Arm(i, lambda draws: draws[..., 1], each) for i, each in enumerate(learners)]
    agent, chosen = bb.ContextualAgent(arms, bb.ThompsonSampling(), random_seed=rng), []
    for now in rates:
        chosen.append(choices := np.bincount(agent.pull(np.ones((CHOICES, 1))), minlength=ARMS))
        for arm in np.flatnonzero(choices).tolist():
            clicks = 1 * (rng.random(SHOWN_TO * choices[arm]) < now[arm])
            agent.select_for_update(arm).update(np.ones((len(clicks), 1)), clicks)
        agent.decay(decay_rate=0.98)
    return np.array(chosen)


def regret(play, problem, runs):
    """Summed regret over an even split's, and its standard error."""
    lost, even = np.zeros((2, runs))
    for run in range(runs):
        rates = rates_of(problem, rng := np.random.default_rng([PROBLEMS.index(problem), run]))
        gaps = rates.max(axis=1, keepdims=True) - rates
        lost[run], even[run] = (play(rates, rng) * gaps).sum(), CHOICES * gaps.mean(axis=1).sum()
    ratio = lost.sum() / even.sum()
    return ratio, np.std(lost - ratio * even, ddof=1) / even.mean() / runs**0.5


OURS = {
    "`Agent(tokens)`": lambda rng: ba.Agent(range(ARMS), random_seed=rng),
    "`BetaBernoulli`, `ThompsonSampling`": partial(named, ba.ThompsonSampling()),
    "The same, `adapt=False`": partial(named, ba.ThompsonSampling(), adapt=False),
}
PEERS = {
    "river: Thompson, an arm's latest 20,000 outcomes": river_window,
    "bayesianbandits: Thompson, decay of 0.98 a batch": bayesianbandits_decay,
}


def run(data: Path | None = None) -> str:
    players = [(name, partial(ours, make), RUNS) for name, make in OURS.items()]
    rows = []
    for name, play, runs in players + [(name, play, PEER_RUNS) for name, play in PEERS.items()]:
        ratios, errors = np.transpose([regret(play, problem, runs) for problem in PROBLEMS])
        cells = [*zip(ratios, errors, strict=True), (ratios.mean(), np.linalg.norm(errors) / 6)]
        rows.append([name, *(f"{ratio:.3f} ± {error:.3f}" for ratio, error in cells)])
    return "\n\n".join([METHOD, table(["Agent", *PROBLEMS, "Mean"], rows)])
