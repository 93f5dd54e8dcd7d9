"""The figure of a simulation."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bayesarms.core import display
from bayesarms.core.types import Floats

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Curves(NamedTuple):
    """One agent's part of a simulation's figure."""

    name: str
    regret: Floats  # (steps,), cumulative
    error: Floats  # (steps,)
    estimates: Floats  # (arms,)
    shares: Floats  # (arms,)
    spend: Floats | None  # (steps,), cumulative


def plot_simulation(
    agents: Sequence[Curves], truth: Floats, ticks: Sequence[str] | None
) -> "Figure":
    """Regret over time, estimates against the truth, and shares of pulls, for sorted arms."""
    panels = 3 + any(agent.spend is not None for agent in agents)
    figure = display.figure((13, 4.2))
    regret, estimates, shares, *spend = figure.subplots(1, panels)
    arms, width = np.arange(1, len(truth) + 1), 0.8 / len(agents)
    for i, agent in enumerate(agents):
        steps = np.unique(np.linspace(0, len(agent.regret) - 1, 500).astype(int))
        mean, band, colour = agent.regret[steps], 1.96 * agent.error[steps], f"C{i}"
        regret.plot(steps + 1, mean, color=colour)
        regret.fill_between(steps + 1, mean - band, mean + band, color=colour, alpha=0.2, lw=0)
        estimates.plot(arms, agent.estimates, "o", color=colour, markersize=4, alpha=0.8)
        shares.bar(arms + (i + 0.5) * width - 0.4, agent.shares, width, color=colour)
        if agent.spend is not None:
            spend[0].plot(steps + 1, agent.spend[steps], color=colour)
            spend[0].set(title="Spend", xlabel="Step", ylabel="Mean, so far")
    (true_line,) = estimates.plot(arms, truth, "k--", linewidth=1, zorder=0)
    regret.set(title="Cumulative regret", xlabel="Step", ylabel="Mean, with 95% band")
    estimates.set(title="Estimated and true reward", ylabel="Mean reward at the end")
    shares.set(title="Share of pulls", ylabel="Share of all steps")
    for axes in (estimates, shares):
        axes.set_xlabel("Arm, from worst to best")
        axes.xaxis.get_major_locator().set_params(integer=True)
        if ticks is not None and len(ticks) <= 20:
            tilt = 45 if max(map(len, ticks)) > 3 else 0
            axes.set_xticks(arms, ticks, parse_math=False, rotation=tilt)
    labels, handles = [*(agent.name for agent in agents), "True reward"], [*regret.lines, true_line]
    display.legend(figure, handles, labels, loc="outside lower center", ncols=6)
    return figure
