"""Problems without context, and tables of regret on them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesarms import Agent, BetaBernoulli
from bayesarms.simulation import BernoulliBandit, GaussianBandit, simulate
from benchmarks._common import agent_of, figure, mean_error


class Problem(NamedTuple):
    means: Any  # (runs, arms)
    steps: int
    trials: int = 1
    delay: int = 0
    noise: float | None = None
    learner: Any = BetaBernoulli

    def play(self, policies: Mapping[str, Any], runs: int | None = None) -> dict[str, Any]:
        """Each policy's cumulative regret in the first `runs` runs."""
        arms = self.means.shape[1]
        return self._play({n: agent_of(arms, p, self.learner) for n, p in policies.items()}, runs)

    def play_default(self, runs: int) -> Any:
        return self._play({"": Agent(range(self.means.shape[1]))}, runs)[""]

    def _play(self, agents: Mapping[str, Any], runs: int | None) -> dict[str, Any]:
        means = self.means[:runs]
        if self.noise is None:
            bandit: Any = BernoulliBandit(means, trials=self.trials)
        else:
            bandit = GaussianBandit(means, self.noise)
        options = {"random_seed": 2026, "delay": self.delay, "n_jobs": -1, "progress": False}
        return simulate(agents, bandit, self.steps, **options).regret


def uniform(runs: int, arms: int = 10) -> Any:
    return np.random.default_rng(2026).random((runs, arms))


def upworthy(data: Path) -> Any:
    rows = pd.read_csv(data / "upworthy.csv.gz").query("problem == 0")
    rows = rows[rows.groupby("test_id").arm.transform("size") == 4].sort_values(["test_id", "arm"])
    return (rows.clicks / rows.impressions).to_numpy().reshape(-1, 4)[:1000]


def cell(regret: Any) -> str:
    return f"{mean_error(regret[:, -1])} ({figure(np.quantile(regret[:, -1], 0.95))})"
