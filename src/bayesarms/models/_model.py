"""What an agent needs of the learners behind its arms."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Self

import numpy as np

from bayesarms.core import Arm, CandidateSet, Columns, Contexts, Feedback, Guard, Undo, unknown_arm
from bayesarms.core.types import ALL, Floats, Ints, RewardFunction, Selection, Transformer
from bayesarms.inputs import as_floats
from bayesarms.learners import Adapter, Stack, Stackable, check_outcomes, handle_of
from bayesarms.models._priors import FittedPrior
from bayesarms.models.time import MeansWatch, Timeline
from bayesarms.posteriors import Marginals, estimated_mean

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
    def drifts(self) -> bool:
        """Whether the arms are compared only within periods, so that one alone teaches nothing."""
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

    contextual = True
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
    _known_traits: tuple[bool, bool, bool] | None = None

    def __init__(self) -> None:
        self.arms: dict[Any, Arm[Any]] = {}
        self.guard, self.timeline = Guard(), Timeline(adapt=True)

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

    @property
    def drifts(self) -> bool:
        watch = self.timeline.watch
        return watch.drifts and not watch.level

    @property
    def changes_outcomes(self) -> bool:
        """Whether some learner is a subclass that may change the outcomes before it learns them."""
        return self._traits()[2]

    def learn(self, undo: Undo, feedback: Feedback) -> None:
        reads_features, can_adapt, _ = self._traits()
        if self.timeline.adapt and can_adapt and feedback.watched:
            self.timeline.learn(undo, self, feedback, reads_features and self.contextual)
        else:
            self.teach(undo, feedback)

    def outcomes(self, contexts: Contexts, candidates: CandidateSet, arms: Selection) -> Parts:
        return self._at_mean_level(self._outcomes(contexts, candidates, arms))

    def decay(self, undo: Undo, factor: float) -> None:
        self._decay(undo, factor)
        self.timeline.watch.checkpoint(undo)
        self.timeline.watch.decay(factor)

    def scale(self, undo: Undo, factor: float) -> None:
        """Make the evidence count for more or less, though it stays as many outcomes."""
        for stack, _ in self.stacks():
            stack.checkpoint(undo, ALL)
            stack.posterior.decay(factor)

    @contextmanager
    def reviewed(self) -> Iterator[None]:
        """Within the block, evidence that is being adjusted allows for the latest outcomes too."""
        watch, undo = self.timeline.watch, Undo()
        try:
            if (
                isinstance(watch, MeansWatch)
                and watch.unreviewed
                and not watch.waiting
                and (watch.rewritten or watch.named_periods)
            ):
                watch.review(undo, self)
            yield
        finally:
            undo.roll_back()

    def unlearn(self, feedback: Feedback) -> bool:
        """See `Engine.unlearn`. It works where the blocks hold all of the evidence."""
        watch = self._means_watch()
        if watch is None or not (len(watch.blocks.starts) or watch.pending):
            return False
        y = self._checked(feedback)
        with Undo() as undo:
            watch.checkpoint(undo)
            watch.review(undo, self)  # so that the blocks hold any evidence that a learner brought
            watch.record(feedback, y, self.timeline.now, sign=-1)
            seen = feedback.weights * (1 if feedback.exposures is None else feedback.exposures)
            tokens = feedback.candidates.token_array[feedback.arms].tolist()
            for stack, own in self.stacks():
                stack.checkpoint(undo, ALL)
                rows = CandidateSet(own).find(tokens, "arm", strict=False)
                taken = np.bincount(rows + 1, seen, len(own) + 1)[1:]  # other stacks' arms are -1
                stack.count[:] = (stack.count - taken).clip(0)
            watch.rewritten = True
            watch.review(undo, self)
        return True

    def expect(self, feedback: Feedback | None) -> None:
        """See `Engine.expect`. It does nothing unless the arms have one mean each."""
        if (watch := self._means_watch()) and (feedback or watch.provisional is not None):
            with Undo() as undo:
                watch.checkpoint(undo)
                watch.expect(feedback, self._checked(feedback) if feedback else None)
                watch.review(undo, self)

    def _means_watch(self) -> MeansWatch | None:
        reads_features, can_adapt, changes_outcomes = self._traits()
        watch = self.timeline.watch
        built_in = not any(isinstance(learner, Adapter) for learner in self.learners())
        suits = (
            can_adapt
            and built_in
            and not changes_outcomes
            and not (reads_features and self.contextual)
        )
        return watch if suits and self.timeline.adapt and isinstance(watch, MeansWatch) else None

    def _checked(self, feedback: Feedback) -> Floats:
        first = self.learners()[0]
        return (
            check_outcomes(first, feedback.outcomes)
            if first.outcome_classes
            else as_floats(feedback.outcomes)
        )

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
            for at, marginals in self._at_mean_level(parts):
                if offsets is not None:
                    marginals = marginals.shifted(offsets[None, rows])
                means[at] = estimated_mean(marginals, len(rows))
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
    def teach(self, undo: Undo, feedback: Feedback) -> Floats:
        """Check the outcomes against their learners, and add them. Returns them as learned."""

    @abstractmethod
    def stacks(self) -> list[tuple[Stack, list[Any]]]:
        """Each stack that may hold evidence, with the tokens of its rows if they are arms'."""

    @abstractmethod
    def expected(self, feedback: Feedback) -> tuple[Stack, float | None]:
        """For one outcome: its learner's stack, and `Posterior.expected` there."""

    @abstractmethod
    def _outcomes(self, contexts: Contexts, candidates: CandidateSet, arms: Selection) -> Parts: ...

    @abstractmethod
    def _decay(self, undo: Undo, factor: float) -> None: ...

    @abstractmethod
    def merge(self, undo: Undo, other: Self) -> None:
        """Add another model's evidence."""

    @abstractmethod
    def fresh(self) -> Self:
        """The same arms and priors, with no evidence."""

    def fit_prior(self, undo: Undo) -> None:
        """Refit the prior that the arms' learners share."""
        raise NotImplementedError

    def only_stack(self) -> Stack | None:
        """The stack of all the arms in order, if there is just one. For use without contexts."""
        return None

    def learn_one(self, undo: Undo, arm: int, y: float) -> bool:
        """Fast path of `learn`, for a plain outcome of its own arm. False if it does not apply."""
        return False

    @abstractmethod
    def _locate(self, candidates: CandidateSet) -> dict[str, Any]:
        """The attributes to set on a `CandidateSet`: its `numbers`, and perhaps others."""

    def _paired(
        self, contexts: Contexts, candidates: CandidateSet, arms: Ints
    ) -> tuple[Parts, Ints]:
        """Posteriors at these rows, and the position among them of each row's own arm."""
        distinct, own = np.unique(arms, return_inverse=True)
        return self._outcomes(contexts, candidates, distinct), own

    def _check_new(self, arm: Arm[Any]) -> None:
        if arm.action_token in self.arms:
            raise ValueError(f"There is already an arm {arm.action_token!r}")

    def _at_mean_level(self, parts: Parts) -> Parts:
        if level := self.timeline.watch.mean_level:
            return [(at, part.shifted(np.full((1, 1), level))) for at, part in parts]
        return parts

    def _traits(self) -> tuple[bool, bool, bool]:
        """Whether any learner reads features, all can decay, and any overrides `partial_fit`."""
        if self._known_traits is None:
            learners = self.learners()
            reads = any(each.reads_features for each in learners)
            decays = all(hasattr(getattr(each, "learner", each), "decay") for each in learners)
            if any(each.outcome_classes for each in learners):
                # No one number can follow a mix of kinds.
                decays &= not reads and len({each.stack_key() for each in learners}) == 1
            self._known_traits = reads, decays, any(e.overrides_partial_fit for e in learners)
        return self._known_traits

    def _new_learner(self, token: Any) -> Any:
        return None

    def _arms_changed(self) -> None:
        self._candidates = self._known_traits = None

    def _share_lock(self, learner: Stackable) -> None:
        """Agents that share a learner share a lock, and the learner's own methods take it too."""
        handle = handle_of(learner)
        if handle.contextual is not True and handle.contextual is not self.contextual:
            handle.contextual = self.contextual
            handle.move(handle.evidence, handle.row)  # marks it stale: the prior may depend on this
        if handle.guard is None:
            handle.guard = self.guard
        elif not self.arms:
            self.guard = handle.guard
        else:
            self.guard.share_with(handle.guard)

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
