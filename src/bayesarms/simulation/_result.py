"""What a simulation found."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesarms.core import display
from bayesarms.core.types import Floats
from bayesarms.simulation._plot import Curves, plot_simulation

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class SimulationResult(display.PrintsAsTable):
    """Arrays by agent's name, with a row per run. It prints as a table of the final regret.

    Attributes:
        regret: The expected reward lost against each step's best arm, summed so far: (runs, steps).
        pulls: How often each arm was chosen: (runs, arms).
        estimates: Each arm's posterior mean at the end: (runs, arms).
        truth: Each arm's expected reward at the end. With contexts, this and the estimates are
            averages over the last 200 steps.
        spend: For each agent with a budget, what it has spent so far: (runs, steps).

    >>> from bayesarms import UCB1, Agent, Arm, BetaBernoulli
    >>> from bayesarms.simulation import BernoulliBandit, simulate
    >>> agent = Agent([Arm(t, learner=BetaBernoulli()) for t in "AB"], UCB1())
    >>> simulate({"UCB1": agent}, BernoulliBandit([0, 1]), steps=3).pulls
    {'UCB1': array([[1., 2.]])}
    """

    regret: dict[str, Floats]
    pulls: dict[str, Floats]
    estimates: dict[str, Floats]
    truth: dict[str, Floats]
    spend: dict[str, Floats] = field(default_factory=dict)
    _tokens: list[Any] = field(kw_only=True)

    def plot(self) -> "Figure":
        """Draw regret over time, estimated against true reward, shares of pulls, and any spend.

        Returns:
            A matplotlib figure. It needs the `plot` extra.
        """
        orders = {name: np.argsort(truth, kind="stable") for name, truth in self.truth.items()}

        def by_rank(values: dict[str, Floats], name: str) -> Floats:
            return np.asarray(np.take_along_axis(values[name], orders[name], axis=1).mean(axis=0))

        curves = [
            Curves(
                str(name),
                regret.mean(axis=0),
                np.nan_to_num(_standard_error(regret)),
                by_rank(self.estimates, name),
                by_rank(self.pulls, name) / self.pulls[name].sum(axis=1).mean(),
                self.spend[name].mean(axis=0) if name in self.spend else None,
            )
            for name, regret in self.regret.items()
        ]
        first, *others = np.unique(np.vstack(list(orders.values())), axis=0).tolist()
        ticks = None if others else [str(self._tokens[index]) for index in first]
        truth = np.mean([by_rank(self.truth, name) for name in self.truth], axis=0)
        return plot_simulation(curves, truth, ticks)

    def _table(self) -> tuple[list[str], list[list[str]]]:
        finals = {str(name): regret[:, -1] for name, regret in self.regret.items()}
        least = min((final.mean() for final in finals.values() if final.any()), default=1.0)
        decimals = max(1, 2 - int(np.floor(np.log10(least))))
        rows = []
        for name, final in finals.items():
            figures = (final.mean(), _standard_error(final), np.quantile(final, 0.95))
            rows.append([name, *(f"{x:,.{decimals}f}".replace("nan", "-") for x in figures)])
        return ["agent", "mean regret", "standard error", "95th percentile"], rows


def _standard_error(runs: Floats) -> Floats:
    if len(runs) < 2:
        return np.full(runs.shape[1:], np.nan)
    return np.asarray(runs.std(axis=0, ddof=1) / np.sqrt(len(runs)))
