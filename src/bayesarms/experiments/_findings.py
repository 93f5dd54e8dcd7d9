"""What an experiment found, and the verdict in words."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bayesarms.core import display
from bayesarms.core.types import Bools, Floats
from bayesarms.experiments._lifts import Lifts

STARVED = 0.2
"""The control is starved if its recent traffic is under this share of the busiest arm's."""


class Metric(NamedTuple):
    """The reward or a guardrail. Arrays have an entry for each arm, with the control first."""

    history: Lifts  # of shape (arms, looks)
    mean: Floats
    overlaps: Bools  # whether the arm shares a period with the control
    binary: bool

    @property
    def latest(self) -> Lifts:
        return Lifts(*(part[:, -1] for part in self.history))


@dataclass
class Findings:
    """All that a report shows. A look is the end of one of `periods`."""

    tokens: list[Any]
    periods: list[Any] | None
    traffic: Floats  # observations between looks, of shape (arms, looks)
    reward: Metric
    guardrails: dict[str, Metric]
    level: float

    def __post_init__(self) -> None:
        # Name no winner over a control with no reward at all: its logging is probably broken.
        undefined = ~np.isfinite(self.reward.history.lift)
        for part in self.reward.history:
            part[undefined] = np.nan

    def harms(self, arm: int) -> list[str]:
        """The guardrails that the arm is shown to raise."""
        return [str(name) for name, cost in self.guardrails.items() if cost.latest.lower[arm] > 0]

    @cached_property
    def ranking(self) -> list[int]:
        """The arms other than the control, from the highest lift to those that have none."""
        return list((1 + np.argsort(-self.reward.latest.lift[1:], kind="stable")).tolist())

    @cached_property
    def winner(self) -> int | None:
        lower = self.reward.latest.lower
        return next((arm for arm in self.ranking if lower[arm] > 0 and not self.harms(arm)), None)

    def leaders(self, count: int) -> list[int]:
        """The control, the winner and the highest lifts, up to `count` arms in their own order."""
        return sorted(list(dict.fromkeys([0, self.winner or 0, *self.ranking]))[:count])

    def status(self, arm: int) -> str:
        lift, lower, upper = (part[arm] for part in self.reward.latest)
        cases = {
            "control": arm == 0,
            "winner": arm == self.winner,
            "harmful": bool(self.harms(arm)),
            "not comparable": np.isnan(lift),
            "better": lower > 0,
            "worse": upper < 0,
        }
        return next((status for status, holds in cases.items() if holds), "undecided")

    def verdict(self) -> str:
        control = self._name(0)
        if self.winner is not None:
            lift = self._lift(self.reward, self.winner)
            return f"{self._name(self.winner)} beats the control {control}, with a lift of {lift}."
        if all(self.status(arm) in ("worse", "harmful") for arm in self.ranking):
            return f"Keep the control {control}: every other arm is worse, or raises a guardrail."
        return f"No winner yet: no arm has been shown to improve on the control {control}."

    def reasons(self) -> list[str]:
        """Sentences that say why there is no winner, and why any arm cannot win."""
        reasons = [
            f"{self._name(arm)} cannot win, because it raises {name}. The change is "
            f"{self._lift(cost, arm)}."
            for name, cost in self.guardrails.items()
            for arm in np.flatnonzero(cost.latest.lower > 0).tolist()
        ]
        if (apart := ~self.reward.overlaps).any():
            reasons.append(
                f"No lift for {self._names(apart)}, which shared no period with the control. "
                "Arms must run side by side, in periods long enough to hold both."
            )
        if (undefined := np.isnan(self.reward.latest.lift) & ~apart).any():
            lack = "has no conversions" if self.reward.mean[0] >= 0 else "has no positive mean"
            reasons.append(
                f"No lift for {self._names(undefined)}: the control {lack} in the periods that "
                "they share. Check that its outcomes are recorded, or wait for more."
            )
        undecided = [arm for arm in self.ranking if self.status(arm) == "undecided"]
        if self.winner is None and undecided:
            reasons += self._why_undecided(undecided[0])
        return reasons

    def notes(self) -> list[str]:
        """What a reader should know before acting."""
        notes = []
        if self.winner is not None:
            notes.append(
                "A lift read at the moment of winning is overstated, so plan on less. The "
                "interval allows for that."
            )
            for name, cost in self.guardrails.items():
                upper = cost.latest.upper[self.winner]
                harm = f"a change of up to {change(upper)}" if upper < np.inf else "any rise"
                notes.append(f"For the winner's {name}, {harm} is not ruled out.")
        if self.periods is None:
            notes.append("No periods were given, so this assumes that the split never moved.")
        elif self.traffic.max() == 1:
            notes.append("No arm has two rows in a period. If rows are totals, pass trials.")
        level = f"{100 * self.level:.15g}%"
        return [*notes, f"The {level} intervals hold for all arms at once, however often you look."]

    def _why_undecided(self, leader: int) -> list[str]:
        reasons = [
            f"The best undecided arm is {self._name(leader)}, with a lift of "
            f"{self._lift(self.reward, leader)}. That may still be no gain at all."
        ]
        so_far = self.traffic.sum(axis=0).cumsum()
        recent = self.traffic[:, so_far > so_far[-1] / 2].sum(axis=1)
        if recent[0] < STARVED * recent[1:].max():
            reasons.append(
                f"The control is starved: it got {percent(recent[0] / recent.sum())} of recent "
                "traffic, so more visitors to the other arms add little. Give it a floor, such "
                f"as min_probability={{{self.tokens[0]!r}: 0.4}}."
            )
        return reasons

    def _name(self, arm: int) -> str:
        name = str(self.tokens[arm])
        return f"'{name}'" if name.isprintable() else repr(name)

    def _names(self, chosen: Bools) -> str:
        arms = np.flatnonzero(chosen)
        more = f" and {len(arms) - 5:,} more" if len(arms) > 5 else ""
        return ", ".join(map(self._name, arms[:5])) + more

    def _lift(self, metric: Metric, arm: int) -> str:
        lift, lower, upper = (part[arm] for part in metric.latest)
        return f"{change(lift)} (interval: {interval(lower, upper)})"


def percent(fraction: float) -> str:
    """Formats a fraction as a percentage, without ever rounding it up to 100%."""
    return ">99.9%" if fraction > 0.999 else f"{display.number_as_text(100 * fraction)}%"


def change(lift: float) -> str:
    """Formats a lift as a percentage, or as a multiple such as "2.50x" if it is 100% or more."""
    if not np.isfinite(lift):
        return "unknown"
    if abs(lift) >= 0.9995:
        return f"{1 + lift:,.2f}x"
    return f"{100 * lift:+.1f}%" if abs(lift) >= 0.001 or not lift else f"{100 * lift:+.2g}%"


def interval(lower: float, upper: float) -> str:
    if upper < np.inf:
        return f"{change(lower)} to {change(upper)}" if lower != -1 else f"at most {change(upper)}"
    return f"at least {change(lower)}" if lower > -1 else "unknown"
