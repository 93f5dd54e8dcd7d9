"""Short tests, beside the table that Bandit Bench publishes."""

from pathlib import Path

import numpy as np

import bayesarms as ba
from benchmarks._common import mean_error, ratio_error, table
from benchmarks._regret import Problem

RUNS, DEFAULT_RUNS = 2000, 200
METHOD = f"""\
## Short tests: Bandit Bench

DataWraith's [Bandit Bench](https://github.com/DataWraith/banditbench) ranks over 100 policies and
settings on 10 Bernoulli arms and 500 steps. These are its four problems with random rates, in
{RUNS:,} runs from Beta(1, 1) priors, or {DEFAULT_RUNS} for the default agent. Rows marked as
published are that table's; we did not rerun them. Its best is a different setting from problem to
problem, picked after the fact."""
CAVEAT = """\
Our Thompson sampling matches the published one on the last two problems only, so the ratios of the
first two are not strictly comparable."""

POLICIES = {
    "`ThompsonSampling()`": ba.ThompsonSampling(),
    "`ThompsonUCB()`": ba.ThompsonUCB(),
    "`BayesianUCB()`": ba.BayesianUCB(),
}
PUBLISHED_THOMPSON = ["28.9", "40.5", "37.7", "12.4"]
PUBLISHED_BEST = ["0.56", "0.60", "0.55", "0.56"]


def run(data: Path | None) -> str:
    rng, shape = np.random.default_rng(2026), (RUNS, 10)
    problems = {
        "U(0, 1)": rng.uniform(0, 1, shape),
        "U(0.25, 0.75)": rng.uniform(0.25, 0.75, shape),
        "Beta(1, 8)": rng.beta(1, 8, shape),
        "Beta(8, 1)": rng.beta(8, 1, shape),
    }
    played = [Problem(rates, 500).play(POLICIES) for rates in problems.values()]
    regret = {name: [result[name][:, -1] for result in played] for name in POLICIES}
    baseline, *others = POLICIES
    default = [Problem(rates, 500).play_default(DEFAULT_RUNS)[:, -1] for rates in problems.values()]
    paired = [each[:DEFAULT_RUNS] for each in regret[baseline]]
    rows = [
        [f"Regret of {baseline}", *map(mean_error, regret[baseline])],
        ["Regret of Thompson sampling, as published", *PUBLISHED_THOMPSON],
        *(
            [f"{name}, over Thompson's", *map(ratio_error, regret[name], regret[baseline])]
            for name in others
        ),
        ["`Agent(tokens)`, over Thompson's", *map(ratio_error, default, paired)],
        ["The table's best, over its Thompson's, as published", *PUBLISHED_BEST],
    ]
    return "\n\n".join([METHOD, table(["Rates from", *problems], rows), CAVEAT])
