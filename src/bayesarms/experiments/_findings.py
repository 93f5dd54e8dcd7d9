"""What an experiment found, and the verdict in words."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bayesarms.core import Estimate, display
from bayesarms.core.types import Bools, Floats
from bayesarms.experiments._lifts import LEAST_PERIODS, LEAST_VISITORS, Lifts, Rule

STARVED = 0.2
"""The control is starved if its recent traffic is under this share of the busiest arm's, and any
arm is if its weighted rows count for less than this share of them."""


class Setting(NamedTuple):
    """What was asked for."""

    tokens: list[Any]
    rule: Rule
    level: float
    cap: float | None
    adjusted: bool  # for covariates or probabilities
    crossed: int = 0  # how many units were seen in several arms
    segment: bool = False  # whether this is one of several segments


class Metric(NamedTuple):
    """The reward or a guardrail. Arrays have an entry for each arm, with the control first."""

    history: Lifts  # of shape (arms, looks)
    difference: Lifts
    shown: Bools  # to beat the control, or for a guardrail to exceed it
    mean: Floats
    size: Floats  # the mean's denominator
    shared: Floats  # the arm's or the control's visitors in the periods they share, if fewer
    early: Bools  # whether they share too few periods of totals to tell how those scatter
    scatter: Floats  # the factor by which variation between periods raised the variance
    binary: bool
    signed: bool

    @property
    def latest(self) -> Lifts:
        return Lifts(*(part[:, -1] for part in self.history))

    @property
    def absolute(self) -> bool:
        """Whether differences say more than lifts: some mean is negative, or may well be."""
        unclear = ~(self.latest.lower >= -1) & (self.shared > 0)
        return self.signed and bool((self.mean < 0).any() or unclear.any())

    def effect(self, arm: int) -> tuple[str, str]:
        """The arm's lift and its interval as text, or its difference if that says more."""
        if not self.absolute:
            lift, lower, upper = (part[arm] for part in self.latest)
            return change(lift), interval(lower, upper)
        return self.gap(arm)

    def gap(self, arm: int) -> tuple[str, str]:
        """The arm's difference and its interval as text, in points if the metric is a rate."""
        values = np.array([part[arm] for part in self.difference]) * (100 if self.binary else 1)
        if np.isnan(values).any():
            return "unknown", "unknown"
        value, lower, upper = ("+" * int(v > 0) + display.number_as_text(v) for v in values)
        return value + " points" * self.binary, f"{lower} to {upper}"


@dataclass
class Findings:
    """All that a report shows. A look is the end of one of `periods`."""

    setting: Setting
    periods: list[Any] | None
    traffic: Floats  # observations between looks, of shape (arms, looks)
    reward: Metric
    guardrails: dict[str, Metric]
    mismatch: Floats  # each arm's visitors over those due by `probability`, or 1 if they agree
    efficiency: Floats  # the share of each arm's visitors that its weighted rows count for
    served: Estimate | None = None
    segments: dict[Any, "Findings"] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.tokens, self.direction = self.setting.tokens, self.setting.rule.direction
        self.sound = bool((self.mismatch == 1).all())
        undefined = ~np.isfinite(self.reward.history.lift)
        for part in self.reward.history:
            part[undefined] = np.nan
        # Name no winner over a control with no reward at all: its logging is probably broken.
        self.comparable = ~np.isnan(self.reward.difference.lift)
        self.comparable &= ~undefined[:, -1] | self.reward.absolute
        self.few = self.reward.shared < LEAST_VISITORS
        self.enough = ~self.few & ~self.reward.early

    def harms(self, arm: int) -> list[str]:
        """The guardrails that the arm is shown to raise."""
        return [str(k) for k, cost in self.guardrails.items() if cost.difference.lower[arm] > 0]

    @cached_property
    def ranking(self) -> list[int]:
        """The arms other than the control, from the best lift to those that have none."""
        effects = self.reward.difference if self.reward.absolute else self.reward.latest
        return list((1 + np.argsort(-self.direction * effects.lift[1:], kind="stable")).tolist())

    @cached_property
    def better(self) -> Bools:
        return self.reward.shown & self.comparable & self.enough & self.sound

    @cached_property
    def winner(self) -> int | None:
        return next((arm for arm in self.ranking if self.better[arm] and not self.harms(arm)), None)

    def leaders(self, count: int) -> list[int]:
        """The control, the winner and the best lifts, up to `count` arms in their own order."""
        return sorted(list(dict.fromkeys([0, self.winner or 0, *self.ranking]))[:count])

    def status(self, arm: int) -> str:
        best_case = max(self.direction * end[arm] for end in self.reward.difference[1:])
        cases = {
            "control": arm == 0,
            "winner": arm == self.winner,
            "not comparable": not self.sound,
            "harmful": bool(self.harms(arm)),
            "better": self.better[arm],
            "worse": self.comparable[arm] and self.enough[arm] and best_case < 0,
        }
        otherwise = "undecided" if self.comparable[arm] else "not comparable"
        return next((status for status, holds in cases.items() if holds), otherwise)

    def verdict(self) -> str:
        control = self._name(0)
        if self.winner is not None:
            effect = self._effect(self.winner)
            return f"{self._name(self.winner)} beats the control {control}, with {effect}."
        if not self.sound:
            return "No verdict: the arms' counts contradict their probabilities."
        if all(self.status(arm) in ("worse", "harmful") for arm in self.ranking):
            return f"Keep the control {control}: every other arm is worse, or raises a guardrail."
        return f"No winner yet: no arm has been shown to improve on the control {control}."

    def reasons(self) -> list[str]:
        """Sentences that say why there is no winner, and why any arm cannot win."""
        if not self.sound:
            arm = int(np.abs(self.mismatch - 1).argmax())
            return [
                f"Sample ratio mismatch: {self._name(arm)} has {self.mismatch[arm]:.3f} times the "
                "visitors that probability implies, which is beyond chance. Look for rows that "
                "were lost or doubled, and for visitors who had next to no chance of an arm."
            ]
        reasons = [
            "{} cannot win, because it raises {}. The change is {} (interval: {}).".format(
                self._name(arm), name, *cost.effect(arm)
            )
            for name, cost in self.guardrails.items()
            for arm in np.flatnonzero(cost.difference.lower > 0).tolist()
        ]
        apart = self.reward.shared == 0
        lacking = {
            "No lift for {}, which shared no period with the control. Arms must run side by side, "
            "in periods long enough to hold both.": apart,
            "No lift for {}: the control has no conversions in the periods that they share, or a "
            "denominator is 0. Check that outcomes are recorded, or wait for more.": (
                ~self.comparable & ~apart
            ),
            f"Too few visitors for {{}} to win: an arm and the control each need {LEAST_VISITORS} "
            "in the periods that they share.": self.comparable & self.few,
            f"Too few periods for {{}} to win: totals need {LEAST_PERIODS}, to show whether they "
            "vary more than their trials allow.": self.comparable & self.reward.early & ~self.few,
        }
        reasons += [text.format(self._names(arms)) for text, arms in lacking.items() if arms.any()]
        undecided = [arm for arm in self.ranking if self.status(arm) == "undecided"]
        if self.winner is None and undecided:
            reasons += self._why_undecided(undecided[0])
        if self.winner is None and (undecided or not self.comparable.all()):
            reasons += self._why_starved()
        return reasons

    def notes(self) -> list[str]:
        """What a reader should know before acting."""
        setting, scatter = self.setting, self.reward.scatter.max()
        notes = [] if self.winner is None else self._about_winner(self.winner)
        if self.served and self.sound and not np.isnan(self.served.value):
            notes.append(
                f"Against serving only the control, the traffic as served had a lift of "
                f"{change(self.served.value)} (interval: "
                f"{interval(self.served.lower, self.served.upper)})."
            )
        cases = {
            "Lower is better.": self.direction < 0,
            f"Outcomes above {setting.cap or 0:,g} count as that much.": setting.cap is not None,
            "Means are plain averages. Lifts also allow for who got which arm.": setting.adjusted,
            f"Visitors seen in several arms: {setting.crossed:,}. Each counts in their first.": (
                setting.crossed
            ),
            "Lifts vary between periods by more than chance allows, so the intervals are up to "
            f"{scatter**0.5:.1f} times as wide.": scatter > 1,
            "No arm has two rows in a period. If rows are totals, pass trials.": (
                self.traffic.max() == 1
            ),
            "The segments' intervals hold for all segments at once.": (
                self.segments or setting.segment
            ),
        }
        looks = "however often you look" if setting.rule.peek else "if this is your only look"
        last = f"The {100 * setting.level:.15g}% intervals hold for all arms at once, {looks}."
        return [*notes, *(note for note, applies in cases.items() if applies), last]

    def _about_winner(self, winner: int) -> list[str]:
        notes = [
            "A lift read at the moment of winning is overstated, so plan on less. The interval "
            "allows for that."
        ] * self.setting.rule.peek
        for name, cost in self.guardrails.items():
            upper = (cost.difference if cost.absolute else cost.latest).upper[winner]
            most = display.number_as_text(upper) if cost.absolute else change(upper)
            harm = f"a change of up to {most}" if upper < np.inf else "any rise"
            notes.append(f"For the winner's {name}, {harm} is not ruled out.")
        lower = 0 if self.direction > 0 else winner  # of the two, the arm with the lower mean
        size = abs(self.reward.difference.lift[winner]) * self.reward.size[lower]
        if not self.reward.binary and size < (self.setting.cap or np.inf):
            notes.append(
                "The verdict covers outcomes like those seen so far. One order or other outcome of "
                f"{display.number_as_text(size)} in every {self.traffic[lower].sum():,.0f} "
                f"visitors to {self._name(lower)} would undo it, and could have been missed."
            )
        return notes

    def _why_undecided(self, leader: int) -> list[str]:
        reasons = [
            f"The best undecided arm is {self._name(leader)}, with {self._effect(leader)}. "
            "That may still be no gain at all."
        ]
        worst_case = min(self.direction * end[leader] for end in self.reward.difference[1:])
        if worst_case > 0 and self.enough[leader]:
            reasons.append("Its interval leaves too little room for rare or large outcomes.")
        return reasons

    def _why_starved(self) -> list[str]:
        if (lopsided := self.efficiency < STARVED).any():
            return [
                f"Some visitors had next to no chance of {self._names(lopsided)}, so a few rows "
                "carry most of the weight. Give every arm a floor, such as "
                f"min_probability={0.5 / len(self.tokens):.2g}."
            ]
        so_far = self.traffic.sum(axis=0).cumsum()
        recent = self.traffic[:, so_far > so_far[-1] / 2].sum(axis=1)
        if recent[0] < STARVED * recent[1:].max():
            return [
                f"The control is starved: it got {percent(recent[0] / recent.sum())} of recent "
                "traffic, so more visitors to the other arms add little. Give it a floor, such "
                f"as min_probability={{{self.tokens[0]!r}: 0.4}}."
            ]
        return []

    def _name(self, arm: int) -> str:
        name = str(self.tokens[arm])
        return f"'{name}'" if name.isprintable() else repr(name)

    def _names(self, chosen: Bools) -> str:
        arms = np.flatnonzero(chosen)
        more = f" and {len(arms) - 5:,} more" if len(arms) > 5 else ""
        return ", ".join(map(self._name, arms[:5])) + more

    def _effect(self, arm: int) -> str:
        kind = "difference" if self.reward.absolute else "lift"
        return "a {} of {} (interval: {})".format(kind, *self.reward.effect(arm))


def percent(fraction: float) -> str:
    """Formats a fraction as a percentage, without ever rounding it up to 100%."""
    return ">99.9%" if fraction > 0.999 else f"{display.number_as_text(100 * fraction)}%"


def change(lift: float) -> str:
    """Formats a lift as a percentage, or as a multiple such as "2.50x" if it is 100% or more."""
    if not np.isfinite(lift):
        return "unknown"
    if lift >= 0.9995 or -1 <= lift <= -0.9995:
        return f"{1 + lift:,.2f}x"
    return f"{100 * lift:+.1f}%" if abs(lift) >= 0.001 or not lift else f"{100 * lift:+.2g}%"


def interval(lower: float, upper: float) -> str:
    if upper < np.inf:
        return f"{change(lower)} to {change(upper)}" if lower != -1 else f"at most {change(upper)}"
    return f"at least {change(lower)}" if lower > -1 else "unknown"
