"""What a simulation found."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesarms.core import display
from bayesarms.core.types import Floats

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

        figure = display.figure((13, 4.2))
        regret, estimates, shares, *spend = figure.subplots(1, 4 if self.spend else 3)
        arms, width = np.arange(1, len(self._tokens) + 1), 0.8 / len(self.regret)
        for i, (name, runs) in enumerate(self.regret.items()):
            steps, colour = np.unique(np.linspace(0, runs.shape[1] - 1, 500).astype(int)), f"C{i}"
            mean = runs[:, steps].mean(axis=0)
            band = 1.96 * np.nan_to_num(_standard_error(runs[:, steps]))
            regret.plot(steps + 1, mean, color=colour)
            regret.fill_between(steps + 1, mean - band, mean + band, color=colour, alpha=0.2, lw=0)
            estimates.plot(arms, by_rank(self.estimates, name), "o", color=colour, ms=4, alpha=0.8)
            share = by_rank(self.pulls, name) / self.pulls[name].sum(axis=1).mean()
            shares.bar(arms + (i + 0.5) * width - 0.4, share, width, color=colour)
            if name in self.spend:
                spend[0].plot(steps + 1, self.spend[name][:, steps].mean(axis=0), color=colour)
                spend[0].set(title="Spend", xlabel="Step", ylabel="Mean, so far")
        truth = np.mean([by_rank(self.truth, name) for name in self.truth], axis=0)
        (true_line,) = estimates.plot(arms, truth, "k--", linewidth=1, zorder=0)
        regret.set(title="Cumulative regret", xlabel="Step", ylabel="Mean, with 95% band")
        estimates.set(title="Estimated and true reward", ylabel="Mean reward at the end")
        shares.set(title="Share of pulls", ylabel="Share of all steps")
        first, *others = np.unique(np.vstack(list(orders.values())), axis=0).tolist()
        ticks = [str(self._tokens[index]) for index in first]
        for axes in (estimates, shares):
            axes.set_xlabel("Arm, from worst to best")
            axes.xaxis.get_major_locator().set_params(integer=True)
            if not others and len(ticks) <= 20:  # name the arms if every run ranks them alike
                tilt = 45 if max(map(len, ticks)) > 3 else 0
                axes.set_xticks(arms, ticks, parse_math=False, rotation=tilt)
        labels, handles = [*map(str, self.regret), "True reward"], [*regret.lines, true_line]
        display.legend(figure, handles, labels, loc="outside lower center", ncols=6)
        return figure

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
