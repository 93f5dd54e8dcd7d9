"""What the defaults cost against a well-chosen learner, a restart, and a steady model."""

import pickle
import time
from pathlib import Path

import numpy as np

import bayesarms as ba
from benchmarks._common import figure, mean_error, ratio_error, table

ARMS, BATCHES, BATCH, SHOWN_TO, RUNS = 5, 50, 1_000, 10, 60
BAND_BATCHES, BAND_BATCH, BAND_RUNS = 50, 200, 6

KINDS = {
    "Clicks": (ba.BetaBernoulli, 0.03, lambda mean, rng: rng.random(len(mean)) < mean),
    "Revenue": (
        ba.ZeroInflated,
        1.8,
        lambda mean, rng: (
            (rng.random(len(mean)) < mean / 60) * 60 * rng.lognormal(-0.5, 1, len(mean))
        ),
    ),
    "Counts": (ba.GammaPoisson, 0.3, lambda mean, rng: rng.poisson(mean)),
}


def steady_run(kind, seed, named, adapt=True):
    """The regret over an even split's, in its two parts, and how many final intervals cover."""
    (learner, typical, draw), rng = KINDS[kind], np.random.default_rng(seed)
    means = typical * np.exp(rng.normal(0, 0.2, ARMS))
    arms = [ba.Arm(arm, learner=learner()) for arm in range(ARMS)] if named else range(ARMS)
    agent = ba.Agent(arms, ba.ThompsonUCB(), rng, min_probability=0.02 / ARMS, adapt=adapt)
    lost = 0.0
    for _ in range(BATCHES):
        shown = np.repeat(agent.pull(BATCH // SHOWN_TO), SHOWN_TO)
        agent.update(draw(means[shown], rng), arm=shown)
        lost += (means.max() - means[shown]).sum() / typical
    summary = agent.summary()
    return lost, np.mean((summary.lower <= means) & (means <= summary.upper))


def against_named():
    rows = []
    for kind, (learner, *_) in KINDS.items():
        default, named, steady = (
            np.transpose([steady_run(kind, seed, *options) for seed in range(RUNS)])
            for options in [(False,), (True,), (True, False)]
        )
        ratios = ratio_error(default[0], named[0]), ratio_error(named[0], steady[0])
        rows.append([kind, f"`{learner.__name__}`", *ratios, mean_error(100 * default[1])])
    header = ["Outcome", "Named learner", "Default over named", "Named over `adapt=False`"]
    return table([*header, "Default's intervals cover, %"], rows)


def play_bands(agent, turn, rng):
    """Each arm pays 20% in one band of age, and 10% elsewhere. Gives the clicks lost."""
    lost = 0.0
    for _ in range(BAND_BATCHES):
        age = rng.uniform(18, 68, BAND_BATCH)
        right = np.array(agent.pull(age[:, None])) == ((age - 18) // 10 + turn) % ARMS
        agent.update(age[:, None], rng.random(BAND_BATCH) < 0.1 + 0.1 * right)
        lost += 0.1 * (~right).sum()
    return lost


def after_a_change():
    lost = []
    for seed in range(BAND_RUNS):
        rng = np.random.default_rng(seed)
        agents = [
            ba.ContextualAgent(range(ARMS), None, rng, adapt=adapt) for adapt in (True, False)
        ]
        first = [play_bands(agent, 0, rng) for agent in agents]  # as good as a restart
        lost.append([first[0], *(play_bands(agent, 1, rng) for agent in agents)])
    restarted, *others = np.transpose(lost)
    return [ratio_error(each, restarted) for each in others]


def long_run():
    agent, rng, rows = ba.Agent(range(ARMS), random_seed=0), np.random.default_rng(0), []
    rates, times = 0.03 * np.exp(rng.normal(0, 0.2, ARMS)), []
    for batch in range(1, 10_001):
        rates = rng.permutation(rates) if batch % 400 == 0 else rates
        start = time.process_time()
        shown = np.repeat(agent.pull(BATCH // 100), 100)
        agent.update(rng.random(BATCH) < rates[shown], arm=shown)
        times.append(time.process_time() - start)
        if batch in (500, 1_000, 10_000):
            size = len(pickle.dumps(agent)) / 1e3
            recent = 1e3 * np.array(times[-400:])
            rows.append([f"{batch * BATCH:,}", *map(figure, (size, recent.mean(), recent.max()))])
    return table(["Outcomes", "State, kB", "Mean ms a batch", "Longest ms"], rows)


def run(data: Path | None = None) -> str:
    adapting, steady = after_a_change()
    return f"""## What the defaults cost

**Steady traffic.** Five arms have means of 0.03 clicks, 1.8 in revenue (3% buy, and amounts are
lognormal) or 0.3 events, times exp(N(0, 0.2²)). Every agent plays `ThompsonUCB` with 2% split
evenly, for {BATCHES} batches of {BATCH:,} visitors. Ratios of regret, over {RUNS} runs:

{against_named()}

**A change, with context.** Each of five arms pays 20% in one band of age and 10% elsewhere. After
{BAND_BATCHES * BAND_BATCH:,} visitors, the arms move on by one band. Over as many again, the
default `ContextualAgent` has {adapting} times the regret of a new agent, and with `adapt=False`,
{steady} times ({BAND_RUNS} runs).

**A long run.** The default agent gets batches of {BATCH:,}, and its five rates are permuted every
400.

{long_run()}"""
