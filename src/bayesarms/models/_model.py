"""What an agent needs of the learners behind its arms."""

from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np

from bayesarms.core import Arm, Columns, Contexts, Feedback, Guard, Roster, Undo, unknown_arm
from bayesarms.core.types import Bools, Floats, Ints, Selection, Transformer
from bayesarms.learners import Stack, Stackable, seat_of
from bayesarms.posteriors import Marginals

Parts = list[tuple[Selection, Marginals]]
"""For each kind of learner among some arms: its positions among them, and its marginals."""

Tallies = list[tuple[Selection, Floats, Floats]]
"""Likewise its positions, and the counts and totals of its outcomes, of shape (arms, 1 or rows)."""


class Source(ABC):
    """Arms that can be chosen from, and learn. An argument `arms` holds indices in the roster."""

    @property
    @abstractmethod
    def roster(self) -> Roster: ...

    @abstractmethod
    def outcomes(self, contexts: Contexts, arms: Selection) -> Parts:
        """The posteriors of the mean outcome, before reward functions."""

    @abstractmethod
    def tallies(self, contexts: Contexts, arms: Selection) -> Tallies:
        """The outcomes seen so far."""

    @abstractmethod
    def observations(self, contexts: Contexts) -> float:
        """How many outcomes all the arms have seen."""

    def learn(self, undo: Undo, feedback: Feedback, importance: Floats | None) -> None:
        """Check the outcomes, then learn each with its weight times its importance."""
        raise NotImplementedError

    def counted(self, arms: Selection) -> Bools:
        """Whether each arm's outcomes are tallied."""
        return np.ones(len(self.roster.indices[arms]), dtype=bool)

    def predictions(self, feedback: Feedback) -> Floats:
        """The mean outcome that is now expected of each entry's arm, at its context."""
        arms, offsets = feedback.arms, feedback.offsets
        order, result = np.argsort(arms, kind="stable"), np.empty(len(arms))
        # A block may pair each of its rows with each of its arms, so it should have few arms.
        size = min(int(16 * np.sqrt(len(arms) / len(np.unique(arms)))), 1024)
        for rows in np.split(order, range(size, len(arms), size)):
            parts, own = self._paired(feedback.contexts.take(rows), arms[rows])
            means = np.empty((own.max() + 1, len(rows)))
            for at, marginals in parts:
                if offsets is not None:
                    marginals = marginals.shifted(np.broadcast_to(offsets[rows], means.shape))
                if marginals.exact_moments:
                    means[at] = marginals.mean()
                else:
                    means[at] = marginals.sample(np.random.default_rng(0), len(rows), 64).mean(2)
            result[rows] = means[own, np.arange(len(rows))]
        return result

    def _paired(self, contexts: Contexts, arms: Ints) -> tuple[Parts, Ints]:
        """Posteriors at these rows, and the position among them of each row's own arm."""
        distinct, own = np.unique(arms, return_inverse=True)
        return self.outcomes(contexts, distinct), own

    @property
    def by_period(self) -> bool:
        """Whether the arms are compared only within periods or cohorts."""
        return False

    def cost(self, contexts: Contexts, arms: int) -> int:
        """How many numbers it takes to draw once for one row and so many arms."""
        return arms


class Model(Source):
    """Arms and their learners. Callers hold `guard.lock`. A method that raises changes nothing."""

    columns: Columns | None = None
    """The columns of X, once a call has succeeded with some."""

    features: Columns | None = None
    """The same after any transformer."""

    transformer: Transformer | None = None
    _roster: Roster | None = None

    def __init__(self) -> None:
        self.arms: dict[Any, Arm[Any]] = {}
        self.guard = Guard()

    @property
    def roster(self) -> Roster:
        if self._roster is None:
            self._roster = Roster(self.arms.values())
        return self._roster

    def arm(self, token: Any) -> Arm[Any]:
        try:
            return self.arms[token]
        except (KeyError, TypeError):
            raise unknown_arm(token, self.arms) from None

    def remove(self, token: Any) -> None:
        del self.arms[self.arm(token).action_token]
        self._arms_changed()

    def reorder(self, first: list[Any]) -> None:
        """Put the arms that have these tokens first, in this order."""
        self.arms = {token: self.arms[token] for token in first if token in self.arms} | self.arms
        self._arms_changed()

    def bind(self, contexts: Contexts) -> None:
        """Hold later contexts to the columns of these."""
        self.columns, self.features = contexts.columns, contexts.features.columns

    @property
    @abstractmethod
    def independent(self) -> bool:
        """Whether the arms' posteriors are."""

    @abstractmethod
    def add(self, arm: Arm[Any], features: Any = None) -> None:
        """Add an arm, unless it does not fit the others or the contexts."""

    @abstractmethod
    def learners(self) -> list[Stackable]:
        """Every learner, once."""

    @abstractmethod
    def learner_of(self, token: Any) -> Stackable:
        """The learner of an arm's outcomes."""

    @abstractmethod
    def read(self, X: Any) -> Contexts:
        """Check the user's contexts."""

    @abstractmethod
    def decay(self, undo: Undo, factor: float) -> None: ...

    @abstractmethod
    def merge(self, undo: Undo, other: Self) -> None:
        """Add another model's evidence."""

    @abstractmethod
    def fresh(self) -> Self:
        """The same arms and priors, with no evidence."""

    def fit_prior(self, undo: Undo) -> None:
        """Refit the prior that the arms' learners share."""
        raise NotImplementedError

    def exposed_stack(self, option: str = "period") -> Stack:
        """The stack of all the arms, if it can count by period. The error names the option."""
        raise ValueError(
            f"{option} needs arms that are all BetaBernoulli, all GammaPoisson or all "
            "ZeroInflated, with no method overridden. Otherwise make the time a feature of a "
            "contextual agent, and judge the arms with bayesarms.experiments.compare"
        )

    def only_stack(self) -> Stack | None:
        """The stack of all the arms in order, if there is just one and it is ready."""
        return None

    def _check_new(self, arm: Arm[Any]) -> None:
        if not isinstance(arm, Arm):
            raise TypeError(f"arms must be Arm objects, got {arm!r}")
        if arm.action_token in self.arms:
            raise ValueError(f"There is already an arm {arm.action_token!r}")

    def _arms_changed(self) -> None:
        self._roster = None

    def _share_lock(self, learner: Stackable) -> None:
        """Agents that share a learner share a lock, and the learner's own methods take it too."""
        seat = seat_of(learner)
        if seat.guard is None:
            seat.guard = self.guard
        elif not self.arms:
            self.guard = seat.guard
        else:
            self.guard.share_with(seat.guard)

    def _adopt_columns(self, undo: Undo, other: "Model") -> None:
        """Take on the columns of a model that is being merged in, unless they differ."""
        for name in ("columns", "features"):
            mine, theirs = getattr(self, name), getattr(other, name)
            if mine and theirs and not mine.fits(theirs):
                raise ValueError(f"Evidence about {theirs} does not fit an agent with {mine}")
            undo.call(setattr, self, name, mine)
            setattr(self, name, best_known(mine, theirs))


def best_known(first: Columns | None, second: Columns | None) -> Columns | None:
    """Of two accounts of the same columns, the first, unless only the second has their names."""
    return second if first is None or (second and second.names and not first.names) else first
