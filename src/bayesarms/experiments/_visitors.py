"""Read an experiment's columns into arrays, with an entry for each visitor or each row of sums."""

import re
from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from bayesarms.core import checks
from bayesarms.core.types import LARGEST, Floats, Ints
from bayesarms.inputs import (
    as_array,
    as_floats,
    for_each_row,
    in_range,
    is_column,
    is_missing,
    periods,
    read_tokens,
)

ROUNDING = 1e-6


class Outcomes(NamedTuple):
    """One metric. Each entry stands for `trials` visitors."""

    values: Floats  # their mean, of shape (1, entries); for a ratio, numerators over denominators
    trials: Floats
    squares: Floats | None = None  # of their deviations from that mean, if entries are sums
    binary: bool = False
    signed: bool = False  # whether an outcome may be negative

    def take(self, rows: Ints) -> "Outcomes":
        squares = None if self.squares is None else self.squares[rows]
        return self._replace(values=self.values[:, rows], trials=self.trials[rows], squares=squares)


@dataclass
class Visitors:
    """The columns that `compare` works on. Arm 0 is the control."""

    arms: Ints
    trials: Floats
    reward: Outcomes
    guardrails: dict[str, Outcomes]
    probability: Floats | None
    covariates: Floats | None  # of shape (entries, columns), with NaN for gaps

    def take(self, rows: Ints) -> "Visitors":
        columns = {k: v[rows] for k, v in vars(self).items() if isinstance(v, np.ndarray)}
        costs = {name: cost.take(rows) for name, cost in self.guardrails.items()}
        return replace(self, reward=self.reward.take(rows), guardrails=costs, **columns)


class Reader:
    """Checks columns, and reduces each to the entries that count.

    Rows of no trials are dropped. After `merge_units`, outcomes are summed over a unit's rows, and
    every other column is read at its earliest row. `first` lists those rows, and `units` has the
    one that each row belongs to.
    """

    def __init__(self, size: int, trials: Any) -> None:
        self.size, self.rows = size, np.arange(size)
        self.units: Ints | None = None
        self.first: Any = slice(None)
        self.trials: Floats | None = None
        if trials is not None:
            counts = self.numbers("trials", trials, 0)
            self.rows, self.trials = np.flatnonzero(counts), counts[counts > 0]

    def numbers(self, name: str, values: Any, low: float = -LARGEST, high: float = LARGEST) -> Any:
        self._refuse_name(name, values)
        column = for_each_row(name, values, self.size, "reward")
        kept = column if len(self.rows) == self.size else column[self.rows]
        return in_range(name, kept, low, high, self.rows)

    def labels(self, name: str, values: Any) -> tuple[Any, Ints]:
        """An array of the distinct labels, and each entry's index in it."""
        self._refuse_name(name, values)
        if not is_column(values) and not isinstance(values, tuple):
            label = None if values is None else periods.single(name, values)
            return np.fromiter([label], object), np.zeros(len(self.rows), np.intp)[self.first]
        checks.same_length(self.size, "reward", **{name: len(values)})
        read = periods.distinct if name == "period" else periods.group
        found, places = read(name, values, self.rows)
        return found, places[self.first]

    def arms(self, arm: Any, control: Hashable) -> tuple[list[Any], Ints]:
        """Numbers the arms: the control first, then the others, with "arm 2" before "arm 10"."""
        found, arms = self.labels("arm", arm)
        keys = tokens = read_tokens("arm", found)
        if control not in tokens or not len(arms):
            seen = f"The arms are {tokens[:20]}" if len(arms) else "There are no observations"
            raise ValueError(f"The control {control!r} has no observations. {seen}")
        if len(tokens) == 1:
            raise ValueError(f"The control {control!r} is the only arm with observations")
        if all(isinstance(token, str) for token in tokens):
            keys = [re.sub(r"\d+", lambda n: n[0].zfill(20), token) for token in tokens]
        order = list(range(len(tokens)))
        with suppress(TypeError):
            order = sorted(order, key=keys.__getitem__)
        order.sort(key=lambda i: tokens[i] != control)
        return [tokens[i] for i in order], np.argsort(order)[arms]

    def merge_units(self, unit: Any, arms: Ints, times: Ints) -> int:
        """Makes each unit one entry. Returns how many units were seen in several arms."""
        if not is_column(unit):
            raise TypeError(f"unit must be a column, with a label for each row, got {unit!r:.80}")
        found, units = self.labels("unit", unit)
        earliest = np.full(len(found), np.iinfo(np.intp).max)
        np.minimum.at(earliest, units, times * len(units) + np.arange(len(units)))
        earliest %= len(units)
        self.units, self.first = earliest[units], np.sort(earliest)
        return len(np.unique(units[arms != arms[self.units]]))

    def outcomes(self, name: str, column: Any, per: Any, squares: Any, cap: Any) -> Outcomes:
        """Reads one metric. `cap` applies only to the reward."""
        values = [self.numbers(name, column)]
        denominator = "per" if name == "reward" else f"{name}[1]"
        trials = self.trials if per is None else self.numbers(denominator, per, 0)
        if trials is not None and self.trials is not None and self.units is None:
            return self._sums(name, values[0], trials, squares)
        values += [] if trials is None else [trials]
        if self.units is not None:
            values = [np.bincount(self.units, own)[self.first] for own in values]
        table = np.array(values)
        if cap is not None and name == "reward":
            table[0] = table[0].clip(max=cap)
        binary = len(table) == 1 and bool(((table == 0) | (table == 1)).all())
        return Outcomes(table, np.broadcast_to(1.0, table.shape[1]), None, binary, table.min() < 0)

    def probability(self, given: Any, tokens: list[Any], arms: Ints) -> Floats | None:
        if given is None:
            return None
        if not isinstance(given, Mapping):
            column = self.numbers("probability", given, 1 / LARGEST, 1 + ROUNDING)
            return np.asarray(column[self.first].clip(max=1))
        shares = [checks.positive(f"probability[{t!r}]", given.get(t)) for t in tokens]
        total = sum(checks.number(f"probability[{t!r}]", p, 0) for t, p in given.items())
        return np.asarray(np.divide(shares, total)[arms])

    def covariates(self, given: Any) -> Floats | None:
        if given is None:
            return None
        self._refuse_name("covariate", given)
        table = np.atleast_1d(as_array(given))
        checks.same_length(self.size, "reward", covariate=len(table))
        table = table.reshape(self.size, -1)[rows := self.rows[self.first]]
        values = as_floats(table)
        suspect = np.isinf(values) | (np.isnan(values) & (table.dtype == object))
        for row, column in np.argwhere(suspect):
            if not is_missing(value := table.item(row, column)):
                raise ValueError(
                    f"covariate must hold finite numbers or gaps, but row {rows[row]} has "
                    f"{value!r}. Pass a column of labels as stratum"
                )
        return values

    def _sums(self, name: str, totals: Floats, trials: Floats, squares: Any) -> Outcomes:
        """Rows of sums. A ratio's denominator takes the place of its trials."""
        mean = totals / np.where(trials > 0, trials, 1)
        if squares is None:
            raw, wrong = totals, (np.abs(totals - totals.round()) > ROUNDING) | (totals < 0)
            wrong |= totals > trials
        else:
            raw = self.numbers("squares", squares, 0, LARGEST**2)
            wrong = raw < totals * mean * (1 - 1e-4)
        if wrong.any():
            i = wrong.argmax()
            key = "" if name == "reward" else ", as a dict by metric"
            raise ValueError(
                f"With trials, {name} counts successes, but row {self.rows[i]} has {totals[i]:g} "
                f"in {trials[i]:g} trials. For amounts, pass squares={key}: each row's sum of its "
                "visitors' squared outcomes"
                if squares is None
                else f"squares must sum each visitor's squared outcome, but row {self.rows[i]} has "
                f"{raw[i]:g}, and its {name} needs at least {totals[i] * mean[i]:g}"
            )
        binary = bool((raw == totals).all())
        return Outcomes(mean[None], trials, (raw - totals * mean).clip(0), binary, not binary)

    @staticmethod
    def _refuse_name(name: str, values: Any) -> None:
        if isinstance(values, str):
            raise TypeError(f"{name} must be a column, not its name: pass frame[{values!r}]")
