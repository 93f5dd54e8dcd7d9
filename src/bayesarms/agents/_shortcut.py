"""The fast path for one choice among Beta arms, by `ThompsonSampling` or `ThompsonUCB`."""

from typing import Any

import numpy as np

from bayesarms.agents._floors import ANCHOR, LEADER_LEVEL
from bayesarms.core.types import ALL, Floats, Selection
from bayesarms.models import KnownView, Model
from bayesarms.policies import ThompsonSampling, ThompsonUCB
from bayesarms.posteriors import KeptDraws

FEWEST_DRAWS = 32
"""With fewer, `ThompsonUCB` explores by their noise, so it needs new ones for every choice."""


class Shortcut:
    """Does what a `Chooser` with no floor would, but keeps `ThompsonUCB`'s draws between calls."""

    kept: KeptDraws | None = None
    """It is part of the random stream: it is saved with it, and dropped when that is seeded."""

    def choose(
        self,
        policy: Any,
        model: Model,
        rng: np.random.Generator,
        even_share: float,
        available: Selection,
        charges: Floats | None = None,
    ) -> int | None:
        """An arm's index, or None if it does not apply. `charges` are taken off the rewards."""
        stack, arms, kind = model.only_stack(), model.candidates, type(policy)
        if not (stack and (beta := stack.posterior.as_beta())) or beta.may_tie:
            return None
        if arms.has_reward_function is not None:
            return None
        if kind is ThompsonSampling and not (vars(policy) or even_share) and charges is None:
            at: int = beta.winner(rng, available)
            return at if isinstance(available, slice) else available.item(at)
        if not _averages_draws(policy) or (model.drifts and charges is not None):
            return None
        if even_share and rng.random() < even_share:
            return int(rng.permutation(arms.indices[available])[0])
        if model.drifts and rng.random() < ANCHOR:
            lowest = beta.at(None, available).quantile(LEADER_LEVEL)
            return int(arms.indices[available][lowest.argmax()])
        draw = self.kept.renewed if self.kept else KeptDraws.drawn
        kept = self.kept = draw(beta.parameters(ALL), rng, policy.samples)
        draws, means = kept.draws, kept.means
        if charges is not None:
            draws, means = draws - charges[:, None], means - charges
        parts = [draws, arms.arm_array, means, kept.deviations, stack.count[:, None]]
        view: KnownView[Any] = KnownView(
            *(parts if available is ALL else [part[available] for part in parts])
        )
        (chosen,) = policy.select(view.samples, view, rng)
        return arms.index[chosen.action_token]


def _averages_draws(policy: Any) -> bool:
    """Whether it chooses as `ThompsonUCB` does, with enough draws and no method replaced."""
    kind = type(policy)
    return (
        getattr(kind, "scores", None) is ThompsonUCB.scores
        and kind.select is ThompsonUCB.select
        and kind.samples_needed is ThompsonUCB.samples_needed
        and len(vars(policy)) == 1
        and policy.samples >= FEWEST_DRAWS
    )
