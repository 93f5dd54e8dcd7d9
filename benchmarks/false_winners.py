"""How often one of some equal arms looks like a sure winner, when traffic is not steady."""

from functools import partial
from pathlib import Path

import numpy as np

import bayesarms as ba
from benchmarks._common import table

RUNS, CONTEXTUAL_RUNS = 150, 75
DAYS, VISITORS, SHOWN_TO = 28, 5_000, 10
CHOICES = VISITORS // SHOWN_TO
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
        X = np.column_stack([np.ones(CHOICES), rng.integers(2, size=CHOICES) - 0.5])
        shown = np.repeat(agent.pull(X if contextual else CHOICES), SHOWN_TO)
        y = OUTCOMES[outcome](TRAFFIC[traffic](day, arms, rng)[shown], rng)
        agent.update(*[X.repeat(SHOWN_TO, axis=0)] * contextual, y, arm=shown)
    return agent.summary(*[[[1, 0]]] * contextual).p_best.max() > 0.95


METHOD = f"""## False certainty

Equal arms get {DAYS} days of {VISITORS:,} visitors, under Thompson sampling, with no period given.
Each choice is shown to {SHOWN_TO} of them. Their rate is 3%; or rises from 2.4% to 3.9%; or is
multiplied each day, for each arm, by exp(N(0, 0.25²)). A figure is the share of {RUNS} runs
({CONTEXTUAL_RUNS} with a context) that end with a `p_best` over 95%. Near 5%, its standard error is
2 points. With two arms, a correct posterior gives that by chance in some runs."""


def run(data: Path | None = None) -> str:
    def row(name, runs=RUNS, **options):
        return [
            f"{np.mean([falsely_sure(name, traffic, arms, s, **options) for s in range(runs)]):.0%}"
            if arms == 3 or not options
            else ""
            for traffic, arms in cases
        ]

    cases = [*((each, 3) for each in list(TRAFFIC)[1:]), *((each, 2) for each in TRAFFIC)]
    rows = [[name, *row(name)] for name in LEARNERS]
    for name in ("`AutoLearner`", "`NormalInverseGammaRegressor`", "`BayesianGLM`"):
        rows.append([f"{name}, with a context", *row(name, CONTEXTUAL_RUNS, contextual=True)])
    rows.append(["`BetaBernoulli`, `adapt=False`", *row("`BetaBernoulli`", adapt=False)])
    header = [f"{traffic}, {arms} arms" for traffic, arms in cases]
    return "\n\n".join([METHOD, table(["Learner", *header], rows)])
