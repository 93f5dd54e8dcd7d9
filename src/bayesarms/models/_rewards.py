"""From what the arms' outcomes are to what they are worth, through their reward functions."""

from collections.abc import Callable
from typing import Any

import numpy as np

from bayesarms.core import Arm, CandidateSet, Contexts
from bayesarms.core.types import ALL, Floats, Selection
from bayesarms.inputs import as_array, as_floats
from bayesarms.models._model import Parts, Source
from bayesarms.posteriors import Marginals, estimated_mean

Widen = Callable[[Selection, Marginals], Marginals]
"""Adds to some arms' posteriors a doubt that their learners know nothing of."""

UNTRIED = 1e-9
"""An arm whose count has decayed below this is untried again."""

_PROBES = np.array([0.001, 0.05, 0.25, 0.5, 0.75, 0.95, 0.999])
"""The levels at which a reward function must rise for quantiles to be passed through it."""


def reward_marginals(
    source: Source, contexts: Contexts, candidates: CandidateSet, arms: Selection
) -> Marginals:
    """The posteriors of these arms' mean rewards. A statistic with no closed form is NaN."""
    parts = _with_offsets(source, contexts, candidates, arms)
    marginals = parts[0][1]
    plain = candidates.has_reward_function is None and candidates.outcome_charges is None
    if len(parts) > 1 or not (plain and marginals.exact_moments and marginals.exact_quantiles):
        marginals = Rewards(candidates, arms, parts, contexts)
    return (
        marginals if candidates.charges is None else Charged(marginals, candidates.charges.T[arms])
    )


def mean_outcomes(source: Source, contexts: Contexts, candidates: CandidateSet) -> Floats:
    """The candidates' posterior means before reward functions, of shape (rows or 1, candidates)."""
    if contexts.constant:
        contexts = contexts.take(np.zeros(1, int))
    means = np.empty((len(candidates), contexts.rows))
    for at, part in _with_offsets(source, contexts, candidates, ALL):
        means[at] = estimated_mean(part, contexts.rows)
    return means.T


def reported_marginals(
    source: Source, contexts: Contexts, candidates: CandidateSet, widen: Widen | None = None
) -> Marginals:
    """`reward_marginals` of all the candidates, for a user to read rather than for a policy."""
    parts = [(at, part.reported()) for at, part in _with_offsets(source, contexts, candidates, ALL)]
    if widen:
        parts = [(at, widen(at, part)) for at, part in parts]
    return Rewards(candidates, ALL, parts, contexts)


def _with_offsets(
    source: Source, contexts: Contexts, candidates: CandidateSet, arms: Selection
) -> Parts:
    parts = source.outcomes(contexts, candidates, arms)
    if (offsets := candidates.offsets) is None:
        return parts
    return [(at, part.shifted(offsets[:, arms].T[at])) for at, part in parts]


def counts(source: Source, contexts: Contexts, candidates: CandidateSet, arms: Selection) -> Floats:
    """How many outcomes these arms have seen, of shape (arms, 1 or rows)."""
    parts = source.tallies(contexts, candidates, arms)
    if len(parts) == 1:
        return parts[0][1].copy()
    result = np.empty((sum(len(count) for _, count, _ in parts), 1))
    for positions, count, _ in parts:
        result[positions] = count
    return result


def average_rewards(
    source: Source, contexts: Contexts, candidates: CandidateSet, arms: Selection
) -> Floats:
    """What each arm's average outcome is worth at each row, or NaN if it is untried."""
    indices = candidates.indices[arms]
    result = np.full((len(indices), contexts.rows), np.nan)
    for positions, count, total in source.tallies(contexts, candidates, arms):
        average = (total.T / np.where(count < UNTRIED, np.nan, count).T).T
        if average.ndim == 2:
            result[positions] = average
        for row, position, arm in _with_functions(candidates, arms, positions):
            if count[row, 0] >= UNTRIED:
                outcome = np.repeat(average[row : row + 1], contexts.rows, axis=1)
                result[position] = reward_of(arm, outcome, contexts, finite=False)[0]
    return result


class Rewards(Marginals):
    """The marginals of several kinds of learner as one, after the arms' reward functions."""

    def __init__(
        self,
        candidates: CandidateSet,
        arms: Selection,
        parts: Parts,
        contexts: Contexts,
    ) -> None:
        self.parts = [(at, part, _with_functions(candidates, arms, at)) for at, part in parts]
        self.contexts, self.shape = contexts, (len(candidates.indices[arms]), contexts.rows)
        plain = not any(functions for _, _, functions in self.parts)
        charges = candidates.outcome_charges
        self.charges = None if charges is None else charges[arms, None]  # for a unit of outcome
        self.knows_unit = all(part.knows_unit for _, part in parts)
        self.widened = any(part.widened for _, part in parts)
        self.exact_moments = plain and all(part.exact_moments for _, part in parts)
        self.exact_quantiles = (
            plain and charges is None and all(part.exact_quantiles for _, part in parts)
        )

    def sample(self, rng: np.random.Generator, rows: int, size: int) -> Floats:
        result = np.empty((*self.shape, size))
        for positions, marginals, functions in self.parts:
            draws = marginals.sample(rng, rows, size)
            charged = None if self.charges is None else self.charges[positions, :, None] * draws
            if draws.ndim == 3:
                result[positions] = draws
            for row, position, arm in functions:
                result[position] = reward_of(arm, draws[row].swapaxes(0, 1), self.contexts).T
            if charged is not None:
                result[positions] -= charged
        return result

    def mean(self) -> Floats:
        means = self._moment(lambda marginals: marginals.mean())
        return means if self.charges is None else means * (1 - self.charges)

    def deviation(self) -> Floats:
        deviations = self._moment(lambda marginals: marginals.deviation())
        return deviations if self.charges is None else deviations * np.abs(1 - self.charges)

    def quantile(self, level: float | Floats) -> Floats:
        """A rising reward function keeps outcomes in order, so it maps their quantiles."""
        probed = any(functions for _, _, functions in self.parts)
        levels = np.union1d(level, _PROBES) if probed else np.unique(level)
        grid = np.full((len(levels), *self.shape), np.nan)
        for positions, marginals, functions in self.parts:
            if marginals.exact_quantiles and self.charges is None:
                grid[:, positions] = marginals.quantile(levels[:, None, None])
                for _, position, arm in functions:
                    values = reward_of(arm, grid[:, position].copy(), self.contexts, finite=False)
                    rising = (values[1:] >= values[:-1]).all(0) & np.isfinite(values).all(0)
                    grid[:, position] = np.where(rising, values, np.nan)
        return grid[np.searchsorted(levels, np.squeeze(level))]

    def _moment(self, statistic: Callable[[Marginals], Floats]) -> Floats:
        result = np.full(self.shape, np.nan)
        for positions, marginals, functions in self.parts:
            if marginals.exact_moments and len(functions) < len(result[positions, 0]):
                result[positions] = statistic(marginals)
                result[[position for _, position, _ in functions]] = np.nan
        return result


class Charged(Marginals):
    """Rewards less what a budget charges for them, which has shape (arms, rows or 1)."""

    def __init__(self, rewards: Marginals, charges: Floats) -> None:
        self.rewards, self.charges = rewards, charges
        self.exact_moments, self.exact_quantiles = rewards.exact_moments, rewards.exact_quantiles

    def sample(self, rng: np.random.Generator, rows: int, size: int) -> Floats:
        return self.rewards.sample(rng, rows, size) - self.charges[:, :, None]

    def mean(self) -> Floats:
        return self.rewards.mean() - self.charges

    def deviation(self) -> Floats:
        return self.rewards.deviation()

    def quantile(self, level: float | Floats) -> Floats:
        return self.rewards.quantile(level) - self.charges


def _with_functions(
    candidates: CandidateSet, arms: Selection, positions: Selection
) -> list[tuple[int, int, Arm[Any]]]:
    """The arms of a part that have a reward function, with their rows there and positions."""
    if candidates.has_reward_function is None:
        return []
    indices = candidates.indices[arms]
    at = np.arange(len(indices))[positions]
    rows = np.flatnonzero(candidates.has_reward_function[indices[at]]).tolist()
    return [(row, at.item(row), candidates.arm_array[indices[at[row]]]) for row in rows]


def reward_of(arm: Arm[Any], outcomes: Floats, contexts: Contexts, finite: bool = True) -> Floats:
    """What outcomes of shape (size, rows), or (size, rows, classes), are worth to an arm."""
    function, shape = arm.reward_function, outcomes.shape[:2]
    assert function is not None
    try:
        result = function(outcomes, **({"X": contexts.raw} if arm.reads_contexts else {}))
    except Exception as error:
        error.add_note(
            f"The reward function of arm {arm.action_token!r} was given an array of shape "
            f"{outcomes.shape}. To combine it with a column of a frame, use .to_numpy()"
        )
        raise
    values = as_floats(as_array(result))
    if values.ndim and values.shape != shape:
        raise ValueError(
            f"The reward function of arm {arm.action_token!r} must return shape "
            f"(size, rows) = {shape}, got {values.shape}"
        )
    if not (np.isfinite(values) if finite else ~np.isnan(values)).all():
        raise ValueError(f"The reward function of arm {arm.action_token!r} gave NaN or inf")
    return values if values.ndim else np.full(shape, values)
