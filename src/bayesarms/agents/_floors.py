"""Give each candidate its least probability, by serving some slates at random."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from bayesarms.core import CHOOSING, Policy, checks, declared_method
from bayesarms.core.types import Floats, Floor, Ints
from bayesarms.models import CandidateView

BySlot = Callable[[int], Floats]
"""Gives each candidate's probability of being in a slot, of shape (candidates, 1 or rows)."""

ANCHOR = 1 / 3
"""An arm that is alone in its period teaches nothing. So with periods, the surest leader gets
this much of the traffic that a policy would otherwise give to one arm."""

LEADER_LEVEL = 0.025
"""The surest leader is the arm whose quantile at this level is highest."""

FEW_CANDIDATES, MOST_AT_RANDOM = 10, 0.2
"""Among more candidates than this that are not arms, one floor for all takes at most this share.

A request may bring any number of them, and their floors would otherwise take all the traffic.
"""


class Floors:
    """`first` is each candidate's chance of heading a random slate: (candidates, 1 or rows)."""

    def __init__(
        self,
        view: CandidateView[Any],
        policy: Policy,
        floor: Floor,
        even_share: float,
        anchored: bool,
    ) -> None:
        first = np.full((len(view), 1), even_share / len(view))
        if floor:
            first = _given(view, policy, floor, 1 - ANCHOR * anchored)
        if anchored:
            leads = np.arange(len(view))[:, None] == view.quantiles(LEADER_LEVEL).argmax(axis=0)
            first = first + leads * ANCHOR * (1 - first.sum(axis=0))
        self.first, self.share = first, first.sum(axis=0)
        self.later = (self.share - first) / max(len(first) - 1, 1)

    def replace(self, slates: Ints, luck: Floats, rng: np.random.Generator) -> None:
        """Make slates random, in place, where their uniform draw `luck` is within the floors."""
        candidates = len(self.first)
        first = (self.first.cumsum(axis=0) <= luck).sum(axis=0)
        if len(rows := np.flatnonzero(first < candidates)):
            keys = rng.random((len(rows), candidates))
            keys[np.arange(len(rows)), first[rows]] = -1
            slates[rows] = keys.argsort(axis=1)[:, : slates.shape[1]]

    def mixed(self, own: BySlot, slot: int) -> Floats:
        """The probabilities of being served in a slot, from the policy's own."""
        mixed = (1 - self.share) * own(slot) + (self.later if slot else self.first)
        return np.asarray(np.minimum(np.maximum(mixed, 0), 1))


def _given(view: CandidateView[Any], policy: Policy, floor: Floor, free: float) -> Floats:
    """`free` is the share of the remaining traffic that the policy gets to choose."""
    if isinstance(floor, Mapping):
        index, floors = view.candidates.index, np.zeros(len(view.candidates))
        for token in floor.keys() & index.keys():
            floors[index[token]] = floor[token]
        return floors[view.available].reshape(len(view), -1)
    # What the policy itself serves at random counts toward a floor for all arms.
    exploration = declared_method(policy, "exploration", *CHOOSING)
    own = free * checks.fraction("exploration", exploration(view)) if exploration else 0.0
    strangers = (view.candidates.numbers[view.available] < 0).reshape(len(view), -1).sum(axis=0)
    wanted = np.minimum(floor * len(view), np.where(strangers > FEW_CANDIDATES, MOST_AT_RANDOM, 1))
    share = np.maximum(wanted - own, 0) / max(1 - own, 1e-300)
    return np.broadcast_to(share / len(view), (len(view), len(share)))
