"""The view for a policy that is called with samples of the caller's own, or with a plain list."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from bayesarms.core import Arm, Columns, Contexts, NoContexts, Roster, checks
from bayesarms.core.types import ALL, Floats, Ints, Selection, Token
from bayesarms.inputs import as_array, as_floats
from bayesarms.learners import copy_to_stack, seat_of, stackable_of
from bayesarms.models._arm_view import ArmView, sample_quantile
from bayesarms.models._candidates import CandidateView
from bayesarms.models._model import Parts, Source, Tallies


def view_of(
    samples: Any, arms: Sequence[Arm[Token]], rng: np.random.Generator
) -> tuple[Floats, ArmView[Token]]:
    """The arguments of `select`, checked unless they are just what an agent made."""
    if type(arms) in (CandidateView, SampledView) and samples is arms.samples:  # type: ignore[attr-defined]
        return samples, arms  # type: ignore[return-value]
    draws = as_floats(as_array(samples))
    if draws.ndim != 3 or len(draws) != len(arms) or not len(arms):
        raise ValueError(
            f"samples must have shape (arms, rows, draws) with one or more arms, "
            f"got {draws.shape} for {len(arms)} arms"
        )
    if (bad := np.isnan(draws).any(axis=(1, 2))).any():
        raise ValueError(f"The samples of arm {arms[int(bad.argmax())].action_token!r} hold NaN")
    return draws, SampledView(draws, arms, rng)


class SampledView(ArmView[Token]):
    """The samples stand for the posterior. The arms' learners give whatever they cannot.

    Arms with no learners count as seen once each, at the mean of their samples.
    """

    def __init__(
        self, samples: Floats, arms: Sequence[Arm[Token]], rng: np.random.Generator
    ) -> None:
        self.samples, self._arms, self._rng = samples, arms, rng
        self._has_learners = (
            isinstance(arms, ArmView) or getattr(arms[0], "learner", None) is not None
        )

    def __len__(self) -> int:
        return len(self._arms)

    def take(self, positions: Ints | int) -> Any:
        arms = np.fromiter(self._arms, dtype=object)[positions]
        return arms.tolist() if np.ndim(positions) else arms

    @property
    def round(self) -> int:
        return self._learned.round if self._has_learners else len(self) + 1

    @property
    def counts(self) -> Floats:
        return self._learned.counts if self._has_learners else np.ones(self.samples.shape[:2])

    @property
    def averages(self) -> Floats:
        return self._learned.averages if self._has_learners else self.means

    @property
    def means(self) -> Floats:
        return self.means_from(self.samples)

    @property
    def deviations(self) -> Floats:
        return self.samples.std(axis=2) if self.samples.shape[2] else self._learned.deviations

    @property
    def exact_moments(self) -> bool:
        return not self.samples.shape[2] and self._learned.exact_moments

    @property
    def exact_quantiles(self) -> bool:
        return not self.samples.shape[2] and self._learned.exact_quantiles

    def draw(self, size: int) -> Floats:
        return self._learned.draw(size)

    def quantiles(self, level: float) -> Floats:
        if self.samples.shape[2]:
            return sample_quantile(self.samples, checks.level("level", level))
        return self._learned.quantiles(level)

    def means_from(self, samples: Floats) -> Floats:
        return samples.mean(axis=2) if self.samples.shape[2] else self._learned.means_from(samples)

    @cached_property
    def _learned(self) -> ArmView[Token]:
        if isinstance(self._arms, ArmView):
            return self._arms
        return CandidateView(_Copies(self._arms), NoContexts(self.samples.shape[1]), ALL, self._rng)


class _Copies(Source):
    """Copies of the learners of some arms that are in no agent, read with no context."""

    def __init__(self, arms: Sequence[Arm[Any]]) -> None:
        self._roster, self._stacks = Roster(arms), []
        for arm in arms:
            if arm.learner is None:
                raise ValueError(f"Arm {arm.action_token!r} has no learner; pass samples instead")
            columns = seat_of(learner := stackable_of(arm)).learned_columns() or Columns(1)
            self._stacks.append(copy_to_stack([learner], columns))

    @property
    def roster(self) -> Roster:
        return self._roster

    def outcomes(self, contexts: Contexts, arms: Selection) -> Parts:
        return [(slice(i, i + 1), s.at(contexts, ALL)) for i, s in enumerate(self._stacks)]

    def tallies(self, contexts: Contexts, arms: Selection) -> Tallies:
        stacks = enumerate(self._stacks)
        return [(slice(i, i + 1), s.count[:, None], s.total[:, None]) for i, s in stacks]

    def observations(self, contexts: Contexts) -> float:
        return float(sum(stack.count.sum() for stack in self._stacks))
