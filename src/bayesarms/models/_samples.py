"""The view for a policy that is called with the caller's own samples, as by a wrapper."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bayesarms.core import Arm, checks
from bayesarms.core.types import Floats, Ints, Token
from bayesarms.inputs import as_array, as_floats
from bayesarms.learners import handle_of, stackable_of
from bayesarms.models._arm_view import ArmView, sample_quantile
from bayesarms.models._candidate_view import CandidateView


def view_of(samples: Any, arms: Sequence[Arm[Token]]) -> tuple[Floats, ArmView[Token]]:
    """The arguments of `select`, checked unless they are just what an agent made."""
    if type(arms) in (KnownView, CandidateView, SampledView) and samples is arms.samples:  # type: ignore[attr-defined]
        return samples, arms  # type: ignore[return-value]
    draws = as_floats(as_array(samples))
    if draws.ndim != 3 or len(draws) != len(arms) or not len(arms):
        raise ValueError(
            f"samples must have shape (arms, rows, draws) with one or more arms, "
            f"got {draws.shape} for {len(arms)} arms"
        )
    if (bad := np.isnan(draws).any(axis=(1, 2))).any():
        raise ValueError(f"The samples of arm {arms[int(bad.argmax())].action_token!r} hold NaN")
    if draws.shape[2]:
        return draws, SampledView(draws, arms)
    if not isinstance(arms, CandidateView | SampledView):
        raise ValueError("With a list of arms, samples must hold at least one draw for each")
    return draws, arms


class SampledView(ArmView[Token]):
    """Takes every statistic of the posterior from the samples, and only counts from the arms."""

    exact_moments = exact_quantiles = False

    def __init__(self, samples: Floats, arms: Sequence[Arm[Token]]) -> None:
        self.samples, self._arms = samples, arms

    def __len__(self) -> int:
        return len(self._arms)

    def take(self, positions: Ints | int) -> Any:
        arms = np.fromiter(self._arms, dtype=object)[positions]
        return arms.tolist() if np.ndim(positions) else arms

    @property
    def round(self) -> int:
        return getattr(self._arms, "round", None) or int(self.counts[:, 0].sum()) + 1

    @property
    def counts(self) -> Floats:
        if isinstance(self._arms, ArmView):
            return self._arms.counts
        counts = [1 if a.learner is None else handle_of(stackable_of(a)).count for a in self._arms]
        return np.outer(counts, np.ones(self.samples.shape[1]))

    @property
    def averages(self) -> Floats:
        return self._arms.averages if isinstance(self._arms, ArmView) else self.means

    @property
    def means(self) -> Floats:
        return self.means_from(self.samples)

    @property
    def deviations(self) -> Floats:
        return np.asarray(self.samples.std(axis=2))

    def draw(self, size: int) -> Floats:
        if not isinstance(self._arms, ArmView):
            raise ValueError("A list of arms has no posterior to draw from: pass more samples")
        return self._arms.draw(size)

    def quantiles(self, level: float) -> Floats:
        return sample_quantile(self.samples, checks.level("level", level))

    def means_from(self, samples: Floats) -> Floats:
        return np.asarray(samples.mean(axis=2))


class KnownView(SampledView[Token]):
    """One row of arms whose statistics are given, for a policy that reads them and changes none."""

    means: Any = None
    deviations: Any = None
    counts: Any = None

    def __init__(self, *parts: Any) -> None:
        self.samples, self._arms, self.means, self.deviations, self.counts = parts

    def take(self, positions: Any) -> Any:
        return [self._arms[positions.item()]]
