"""Regret and false certainty when rates move, with no option given."""

from functools import partial

import numpy as np

import bayesarms as ba

ARMS, BATCHES, BATCH, RUNS = 5, 200, 1_000, 30
PROBLEMS = ("Steady", "Shared", "Falls", "Rises", "Shuffle", "Wander")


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


def ours(make, decay=1.0):
    def play(rates, rng):
        agent, shown = make(rng), []
        for now in rates:
            arms = np.array(agent.pull(BATCH))
            agent.update(rng.random(BATCH) < now[arms])
            if decay < 1:
                agent.decay(decay_rate=decay)
            shown.append(np.bincount(arms, minlength=ARMS))
        return np.array(shown)

    return play


def named(learner, policy, rng, arms=ARMS, **options):
    return ba.Agent([ba.Arm(i, learner=learner()) for i in range(arms)], policy(), rng, **options)


def regret(play, problem, runs=RUNS):
    """Summed regret over an even split's, and its standard error."""
    lost, even = [], []
    for run in range(runs):
        rates = rates_of(problem, rng := np.random.default_rng([PROBLEMS.index(problem), run]))
        gaps = rates.max(axis=1, keepdims=True) - rates
        lost.append((play(rates, rng) * gaps).sum())
        even.append(BATCH * gaps.mean(axis=1).sum())
    ratio = sum(lost) / sum(even)
    return ratio, np.std(np.array(lost) - ratio * np.array(even), ddof=1) / np.mean(
        even
    ) / runs**0.5


DAYS, VISITORS = 28, 5_000
LEARNERS = {
    "`AutoLearner`": (ba.AutoLearner, "clicks"),
    "`BetaBernoulli`": (ba.BetaBernoulli, "clicks"),
    "`GammaPoisson`": (ba.GammaPoisson, "counts"),
    "`ZeroInflated`": (ba.ZeroInflated, "revenue"),
    "`DirichletCategorical`": (partial(ba.DirichletCategorical, {0: 1, 1: 1}), "clicks"),
    "`NormalRegressor`": (ba.NormalRegressor, "clicks"),
    "`NormalInverseGammaRegressor`": (ba.NormalInverseGammaRegressor, "clicks"),
    "`BayesianGLM`": (ba.BayesianGLM, "clicks"),
}
OUTCOMES = {
    "clicks": lambda rate, rng: 1 * (rng.random(len(rate)) < rate),
    "revenue": lambda rate, rng: (rng.random(len(rate)) < rate) * rng.lognormal(3.6, 1, len(rate)),
    "counts": lambda rate, rng: rng.poisson(rate),
}
TRAFFIC = {
    "Steady": lambda day, arms, rng: np.full(arms, 0.03),
    "Shared drift": lambda day, arms, rng: np.full(arms, 0.024 + 0.015 * day / (DAYS - 1)),
    "Excess variance": lambda day, arms, rng: 0.03 * rng.lognormal(0, 0.25, arms),
}


def falsely_sure(name, traffic, arms, seed, contextual=False, adapt=True):
    """Whether one of some equal arms ends with a `p_best` over 95%."""
    rng, (learner, outcome) = np.random.default_rng(seed), LEARNERS[name]
    worth = (lambda shares: shares[..., 1]) if learner().outcome_classes else None
    kind = ba.ContextualAgent if contextual else ba.Agent
    own = [ba.Arm(arm, worth, learner()) for arm in range(arms)]
    agent = kind(own, ba.ThompsonSampling(), rng, adapt=adapt)
    for day in range(DAYS):
        X = [
            np.column_stack([np.ones(VISITORS), rng.integers(2, size=VISITORS) - 0.5])
        ] * contextual
        shown = np.array(agent.pull(*X or [VISITORS]))
        agent.update(*X, OUTCOMES[outcome](TRAFFIC[traffic](day, arms, rng)[shown], rng))
    return agent.summary(*[[[1, 0]]] * contextual).p_best.max() > 0.95, bool(agent.changes_)
