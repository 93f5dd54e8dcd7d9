"""Regret away from the three standard problems: late rewards, many arms, and other units."""

from functools import partial
from pathlib import Path

import numpy as np

import bayesarms as ba
from benchmarks._common import mean_error, table
from benchmarks._regret import Problem, cell, uniform

METHOD = """\
## Late rewards, many arms and other units

Variations on Uniform, with 1,000 steps and 500 runs, but 2,000 steps and 100 runs for 200 arms.
Gaussian arms have means drawn from N(0, 1) and noise 1. Cells are as above."""

UNITS = """\
The Gaussian problem in other units, under Thompson sampling with `NormalInverseGammaRegressor`.
Regret is converted back to the first units. The textbook prior is `mu=0, b=0.1`, and the scaled one
is that prior in the reward's own units."""

POLICIES = {
    "`ThompsonSampling()`": ba.ThompsonSampling(),
    "`kaufmann()`": ba.UpperConfidenceBound.kaufmann(),
    "`BayesianUCB()`": ba.BayesianUCB(),
    "`ThompsonUCB()`": ba.ThompsonUCB(),
}
MEANS = np.random.default_rng(2026).normal(size=(500, 10))


def in_units(shift: float, scale: float, **prior: float) -> np.ndarray:
    learner = partial(ba.NormalInverseGammaRegressor, **prior)
    problem = Problem(shift + scale * MEANS, 1000, noise=scale, learner=learner)
    return problem.play({"": ba.ThompsonSampling()})[""][:, -1] / scale


def run(data: Path | None) -> str:
    problems = {
        "Rewards 10 steps late": Problem(uniform(500), 1000, delay=10),
        "Rewards 100 steps late": Problem(uniform(500), 1000, delay=100),
        "200 arms": Problem(uniform(100, arms=200), 2000),
        "Gaussian, noise known": Problem(MEANS, 1000, noise=1, learner=ba.NormalRegressor),
        "Gaussian, noise unknown": Problem(
            MEANS, 1000, noise=1, learner=ba.NormalInverseGammaRegressor
        ),
    }
    rows = [
        [name, *map(cell, problem.play(POLICIES).values())] for name, problem in problems.items()
    ]
    return "\n\n".join([METHOD, table(["Problem", *POLICIES], rows), UNITS, units()])


def units() -> str:
    rows = []
    for name, shift, scale in (("y", 0, 1), ("1000 + 50 y", 1000, 50), ("1e-6 y", 0, 1e-6)):
        priors = {}, {"mu": 0}, {"mu": shift, "b": 0.1 * scale**2}
        rows.append([name, *(mean_error(in_units(shift, scale, **prior)) for prior in priors)])
    return table(["Reward", "No prior given", "Textbook prior", "Scaled prior"], rows)
