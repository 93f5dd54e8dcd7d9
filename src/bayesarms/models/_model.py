"""What an agent needs of the learners behind its arms."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from bayesarms.core import Arm, CandidateSet, Columns, Contexts, Feedback, Guard, Undo, unknown_arm
from bayesarms.core.types import Floats, Ints, RewardFunction, Selection, Transformer
from bayesarms.learners import Stack, Stackable, seat_of
from bayesarms.models._priors import FittedPrior
from bayesarms.posteriors import Marginals

Parts = list[tuple[Selection, Marginals]]
"""For each kind of learner among some arms: its positions among them, and its marginals."""

Tallies = list[tuple[Selection, Floats, Floats]]
"""Likewise its positions, and the counts and totals of its outcomes, of shape (arms, 1 or rows)."""


class Source(ABC):
    """What choices are drawn from and feedback goes to. `arms` are indices of candidates."""

    @property
    @abstractmethod
    def candidates(self) -> CandidateSet:
        """Its own arms."""

    @abstractmethod
    def outcomes(self, contexts: Contexts, candidates: CandidateSet, arms: Selection) -> Parts:
        """The posteriors of the mean outcome, before offsets and reward functions."""

    @abstractmethod
    def tallies(self, contexts: Contexts, candidates: CandidateSet, arms: Selection) -> Tallies:
        """The counts and totals of the outcomes seen so far."""

    @abstractmethod
    def observations(self, contexts: Contexts, candidates: CandidateSet) -> float:
        """How many outcomes have been seen in all."""

    @abstractmethod
    def learn(self, undo: Undo, feedback: Feedback) -> None:
        """Check the outcomes against their learners, and learn them."""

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
    needs_features = False
    """Whether candidates must come with features, rather than as tokens alone."""

    needs_arms = True
    """Whether it can score only its arms. If not, it may have none, and score any item."""

    most_offered: float = math.inf
    """A request is taken to offer at most this many arms, and a floor needs room for just those."""

    counts_by_arm = True
    """Whether it keeps a count and an average for at least some of what it may be offered."""

    item_columns: Columns | None = None
    """The columns that describe an item, if the model reads any."""

    fitted_priors: Sequence[FittedPrior] = ()
    """What `fit_prior` has found, for arms that are added later."""

    _candidates: CandidateSet | None = None

    def __init__(self) -> None:
        self.arms: dict[Any, Arm[Any]] = {}
        self.guard = Guard()

    @property
    def candidates(self) -> CandidateSet:
        if self._candidates is None:
            own = CandidateSet(list(self.arms))
            own.own, own.known = True, dict(self.arms)
            self._candidates = own.replace(**self._locate(own))
        return self._candidates

    def prepare(self, candidates: CandidateSet) -> CandidateSet:
        """A request's candidates with what the model knows of them. Refuses any it cannot score."""
        return candidates.replace(known=self.candidates.known, **self._locate(candidates))

    def shown(self, feedback: Feedback) -> Feedback:
        """The same feedback, with its candidates cut down to those shown and prepared afresh."""
        distinct, arms = feedback.arms, np.arange(len(feedback.arms))
        if len(arms) > 16:  # among fewer, repeats are not worth finding
            distinct, arms = np.unique(distinct, return_inverse=True)
        candidates = self.prepare(feedback.candidates.take(distinct))
        return replace(feedback, candidates=candidates, arms=arms)

    def check_known(self, token: Any) -> None:
        """Refuse a token whose outcomes the model has no place for."""
        self.arm(token)

    def check_not_removed(self, candidates: CandidateSet, arms: Ints) -> None:
        """Refuse to credit an earlier choice, if the learner of its arm has gone since."""

    def pair_features(self, contexts: Contexts, candidates: CandidateSet, arms: Ints) -> Any:
        """The learner's rows for these choices, or None if they can be made again at any time."""
        return None

    def features_of(self, token: Any) -> Floats | None:
        """The row of its table that describes an arm, if it has a table."""
        return None

    def set_features(self, token: Any, features: Floats) -> None:
        """Replace that row."""
        raise NotImplementedError

    def try_add(self, arm: Arm[Any], features: Any) -> Floats | None:
        """Raise as `add` would, but change nothing. Returns what `features_of` would then give."""
        self.add(arm, features)
        self.remove(arm.action_token)
        return None

    def new_arm(self, token: Any, reward_function: RewardFunction | None = None) -> Arm[Any]:
        """An arm with no evidence that is like the others, unless they differ."""
        functions = {arm.reward_function for arm in self.arms.values()}
        if reward_function is None and None not in functions and len(functions) > 1:
            raise ValueError(
                f"Each arm has a reward function of its own, so {token!r} needs one too: pass "
                "Arm(token, reward_function)"
            )
        shared = functions.pop() if len(functions) == 1 else None
        return Arm(token, reward_function or shared, self._new_learner(token))

    def labels(self) -> Iterator[Any]:
        """Every object that it uses as a name: tokens, classes of outcome and columns."""
        yield from self.arms
        for learner in self.learners():
            yield from learner.outcome_classes or ()
        for columns in filter(None, (self.columns, self.features, self.item_columns)):
            yield from columns.names or ()

    def differences(self, other: Self) -> Iterator[str]:
        """Why this model's evidence would mean something else with the other's features."""
        if (other.transformer is None) != (self.transformer is None):
            yield "it has no transformer" if self.transformer is None else "it has a transformer"
        names = getattr(other.transformer, "feature_names_in_", None)
        columns = other.columns if names is None else Columns.named(names)
        if self.columns and columns and not self.columns.fits(columns):
            yield f"it has {self.columns}, not {columns}"

    def widths(self, X: Any) -> tuple[int, int] | None:
        """How many features the user's code made before, and how many it now makes of X."""
        if self.transformer is None or not self.features:
            return None
        return self.features.width, np.shape(self.transformer.transform(X))[1]

    def predictions(self, feedback: Feedback) -> Floats:
        """The mean outcome that is now expected of each entry's arm, at its context."""
        arms, offsets = feedback.arms, feedback.offsets
        order, result = np.argsort(arms, kind="stable"), np.empty(len(arms))
        # A block may pair each of its rows with each of its arms, so it should have few arms.
        size = min(int(16 * np.sqrt(len(arms) / len(np.unique(arms)))), 1024)
        for rows in np.split(order, range(size, len(arms), size)):
            parts, own = self._paired(feedback.contexts.take(rows), feedback.candidates, arms[rows])
            means = np.empty((own.max() + 1, len(rows)))
            for at, marginals in parts:
                if offsets is not None:
                    marginals = marginals.shifted(offsets[None, rows])
                if marginals.exact_moments:
                    means[at] = marginals.mean()
                else:
                    means[at] = marginals.sample(np.random.default_rng(0), len(rows), 64).mean(2)
            result[rows] = means[own, np.arange(len(rows))]
        return result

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

    def bind(self, contexts: Contexts, candidates: CandidateSet) -> None:
        """Require later contexts and candidates to have the columns of these."""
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

    @abstractmethod
    def _locate(self, candidates: CandidateSet) -> dict[str, Any]:
        """The attributes to set on a `CandidateSet`: its `numbers`, and perhaps others."""

    def _paired(
        self, contexts: Contexts, candidates: CandidateSet, arms: Ints
    ) -> tuple[Parts, Ints]:
        """Posteriors at these rows, and the position among them of each row's own arm."""
        distinct, own = np.unique(arms, return_inverse=True)
        return self.outcomes(contexts, candidates, distinct), own

    def _check_new(self, arm: Arm[Any]) -> None:
        if arm.action_token in self.arms:
            raise ValueError(f"There is already an arm {arm.action_token!r}")

    def _new_learner(self, token: Any) -> Any:
        return None

    def _arms_changed(self) -> None:
        self._candidates = None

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
