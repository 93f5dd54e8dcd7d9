"""Regret without context, on three problems."""

from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from scipy.special import betainc

import bayesarms as ba
from benchmarks._common import IMAGES, table
from benchmarks._regret import Problem, cell, uniform, upworthy

METHOD = """\
## Regret without context

Mean regret, with the 95th percentile of runs in brackets; lower is better. Priors are Beta(1, 1).
The peers' Thompson sampling, UCB and epsilon-greedy are the same algorithms as ours.

- **Ladder:** 10 arms paying 0.0, 0.1, ... 0.9; 10,000 steps; 1,000 runs.
- **Uniform:** 10 rates drawn from U(0, 1) for each run; 1,000 steps; 2,000 runs.
- **Upworthy:** the first 1,000 four-headline tests with `problem == 0`, by `test_id`. A headline's
  rate is its clicks over its impressions. 14,000 impressions, one choice for each 20; clicks lost.
  Each test is played five times, since one pass moves the mean by about 0.5.

The quantile and Gittins rows get 200 runs of Ladder and one pass of Upworthy; IDS, which is slower
still, gets 30, 200 and 400 runs, and the default agent 10, 100 and 400. That agent splits 2% of its
traffic evenly, which on Ladder costs 90. The last two rows were tried and left out."""

IDS, WINNER, BASELINE = "InformationDirectedSampling()", "ThompsonUCB()", "ThompsonSampling()"
DEFAULT, DEFAULT_RUNS = "Agent(tokens)", {"Ladder": 10, "Uniform": 100, "Upworthy": 400}


class PlainTSUCB(ba.ScoringPolicy):
    samples_needed, anonymous = 4, True

    def scores(self, samples: Any, arms: Any, rng: Any) -> Any:
        return (arms.means - samples.max(axis=0).mean(axis=1)) / arms.deviations


class OptimisticGittins(ba.ScoringPolicy):
    """The index x = mean + discount * E[max(x - rate, 0)], by Newton's method, for Beta(1, 1)."""

    samples_needed, anonymous = 0, True

    def scores(self, samples: Any, arms: Any, rng: Any) -> Any:
        mean, total, discount = arms.means, arms.counts + 2, 1 - 1 / (arms.round + 100)
        a, b = mean * total, (1 - mean) * total
        x = np.minimum(mean + 1.5 * arms.deviations, 1)
        for _ in range(4):
            below = betainc(a, b, x)
            gap = mean + discount * (x * below - mean * betainc(a + 1, b, x)) - x
            x = np.clip(x + gap / (1 - discount * below), 0, 1)
        return x


POLICIES = {
    "Even split": ba.EpsilonGreedy(1.0),
    "UCB1()": ba.UCB1(),
    "EpsilonGreedy(0.01, initial_value=1)": ba.EpsilonGreedy(0.01, initial_value=1),
    BASELINE: ba.ThompsonSampling(),
    "UpperConfidenceBound.kaufmann()": ba.UpperConfidenceBound.kaufmann(),
    "BayesianUCB()": ba.BayesianUCB(),
    IDS: ba.InformationDirectedSampling(),
    WINNER: ba.ThompsonUCB(),
    "Plain TS-UCB, 4 draws": PlainTSUCB(),
    "Optimistic Gittins index, one step": OptimisticGittins(),
}
SLOW = ["UpperConfidenceBound.kaufmann()", "Optimistic Gittins index, one step"]


def run(data: Path) -> str:
    problems = {
        "Ladder": (Problem(np.tile(np.arange(10) / 10, (1000, 1)), 10_000), 200, 30),
        "Uniform": (Problem(uniform(2000), 1000), None, 200),
        "Upworthy": (Problem(np.tile(upworthy(data), (5, 1)), 700, trials=20), 1000, 400),
    }
    results = {}
    for title, (problem, slow_runs, ids_runs) in problems.items():
        results[title] = {
            **problem.play({n: p for n, p in POLICIES.items() if n not in (IDS, *SLOW)}),
            **problem.play({name: POLICIES[name] for name in SLOW}, slow_runs),
            **problem.play({IDS: POLICIES[IDS]}, ids_runs),
            DEFAULT: problem.play_default(DEFAULT_RUNS[title]),
        }
    chart(results)
    rows = [
        [f"`{name}`" if name.endswith(")") else name, *(cell(r[name]) for r in results.values())]
        for name in (DEFAULT, *POLICIES)
    ]
    ladder, base = (results["Ladder"][name][:, -1] for name in (WINNER, BASELINE))
    tail = (
        f"On Ladder, the 99th percentile is {np.quantile(ladder, 0.99):,.0f} for `{WINNER}` and "
        f"{np.quantile(base, 0.99):,.0f} for `{BASELINE}`; their worst runs lose "
        f"{ladder.max():,.0f} and {base.max():,.0f}."
    )
    parts = [METHOD, table(["Policy", *results], rows), tail, "![Regret over time](img/regret.png)"]
    return "\n\n".join(parts)


def chart(results: dict[str, dict[str, Any]]) -> None:
    figure, panels = plt.subplots(1, 3, figsize=(12, 3.8), layout="constrained")
    for axes, (title, result) in zip(panels, results.items(), strict=True):
        for name in (BASELINE, "UpperConfidenceBound.kaufmann()", "BayesianUCB()", WINNER):
            regret = result[name]
            mean, band = regret.mean(axis=0), 1.96 * regret.std(axis=0) / np.sqrt(len(regret))
            axes.plot(mean, label=name)
            axes.fill_between(np.arange(len(mean)), mean - band, mean + band, alpha=0.2)
        axes.set(title=title, xlabel="Choice")
    panels[0].set_ylabel("Mean regret, with 95% band")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    figure.savefig(IMAGES / "regret.png", dpi=90)
