"""A learner for each arm, stacked with the others of its kind."""

from collections import Counter
from collections.abc import Iterable
from copy import copy
from typing import Any, Self

import numpy as np

from bayesarms.core import (
    Arm,
    CandidateSet,
    Columns,
    Contexts,
    Feedback,
    Undo,
    UnknownArmError,
    group_rows,
)
from bayesarms.core.types import ALL, Floats, Ints, Selection, Transformer
from bayesarms.inputs import check_transformer, read_contexts, read_table, read_transformed
from bayesarms.learners import (
    Adapter,
    AutoLearner,
    Key,
    Stack,
    Stackable,
    check_evidence,
    check_mergeable,
    check_outcomes,
    gather,
    handle_of,
    merge_learners,
    same_prior,
    stackable_of,
    teach,
    without_evidence,
)
from bayesarms.learners.auto import AnyOutcome
from bayesarms.models._model import Model, Parts, Tallies, best_known
from bayesarms.models._priors import fit_priors
from bayesarms.posteriors import Beta


class Groups:
    """An agent's arms, grouped by the stack keys of their learners."""

    stacks: list[Stack] | None = None
    """A stack for each group, once there have been `features` to gather them for."""

    features: Columns | None = None

    def __init__(self, learners: list[Stackable]) -> None:
        by_key: dict[Key, list[int]] = {}
        first_bases: dict[Key, float] = {}
        for index, learner in enumerate(learners):
            key, evidence = learner.stack_key(), handle_of(learner).evidence
            basis = evidence.basis if evidence else None
            if basis is not None and basis != first_bases.setdefault(key, basis):
                key = (*key, basis)  # it was fitted apart from the others, so it stays apart
            key = (*key, learner.overrides_partial_fit, learner.has_own_prior)
            by_key.setdefault(key, []).append(index)
        self.learners = [[learners[index] for index in group] for group in by_key.values()]
        self.indices = [np.array(group) for group in by_key.values()]
        self.group_of, self.row_of = np.zeros((2, len(learners)), dtype=np.intp)
        for group, indices in enumerate(self.indices):
            self.group_of[indices], self.row_of[indices] = group, range(len(indices))
        self.need_numbers = any(_needs_numbers(first) for first, *_ in self.learners)
        self.need_table = any(isinstance(first, AutoLearner) for first, *_ in self.learners)
        self.seen: Columns | None = None
        for handle in map(handle_of, learners):
            self.seen = best_known(self.seen, handle.learned_columns())

    def gather(self, features: Columns | None) -> list[Stack]:
        if self.stacks is None or features != self.features:
            self.stacks = [gather(learners, features) for learners in self.learners]
            self.features = features
        return self.stacks

    def split(self, arms: Selection) -> list[tuple[int, Selection, Any]]:
        """For each group among these arms: its number, its positions, and its stack's rows."""
        if len(self.learners) == 1:
            return [(0, ALL, arms)]
        if isinstance(arms, slice):
            return [(group, indices, ALL) for group, indices in enumerate(self.indices)]
        return [(g, at, self.row_of[arms[at]]) for g, at in group_rows(self.group_of[arms])]


class SeparateModel(Model):
    """The model of an `Agent` and of a `ContextualAgent`."""

    _cached: Groups | None = None
    _implied: Columns | None = None  # the features that the arms added so far are made for
    _not_numbers: bool | None = None  # whether the first contexts had anything but numbers

    def __init__(
        self,
        arms: Iterable[Arm[Any]],
        transformer: Transformer | None = None,
        columns: Columns | None = None,
    ) -> None:
        super().__init__()
        check_transformer(transformer)
        self.transformer, self.columns, self.features = transformer, columns, columns
        self.contextual = columns is None
        self._owners: dict[int, Any] = {}  # the token of each learner, by its id
        self._sizes: Counter[Key] = Counter()
        for arm in arms:
            bare = arm.learner is None
            self.add(Arm(arm.action_token, arm.reward_function, AutoLearner()) if bare else arm)

    @property
    def independent(self) -> bool:
        return all(stack.posterior.independent for stack in self._groups().stacks or ())

    def add(self, arm: Arm[Any], features: Any = None) -> None:
        self._check_new(arm)
        token = arm.action_token
        arm = self.new_arm(token, arm.reward_function) if arm.learner is None else arm
        if features is not None:
            raise ValueError("features are for the arms of a SharedModelAgent")
        if id(arm.learner) in self._owners:
            raise ValueError(
                f"Arms {self._owners[id(arm.learner)]!r} and {token!r} have the same learner "
                "object. Clone it for each arm (sklearn.base.clone), or use SharedModelAgent"
            )
        learner = stackable_of(arm)
        key = learner.stack_key()
        if arm.reward_function is None and learner.outcome_classes:
            raise ValueError(f"Arm {token!r} needs a reward_function to price its classes")
        if learner.reads_features or handle_of(learner).learned():
            try:
                self._implied = self._check_fit(learner, self._sizes[key] + 1)
            except ValueError as error:
                raise ValueError(f"Arm {token!r} does not fit this agent: {error}") from None
        for prior in self.fitted_priors:
            prior.apply_to(learner)
        self._share_lock(learner)
        self.arms[token], self._owners[id(arm.learner)] = arm, token
        self._sizes[key] += 1
        self._arms_changed()

    def remove(self, token: Any) -> None:
        arm = self.arm(token)
        evidence = handle_of(stackable_of(arm)).evidence
        self._sizes[evidence.key if evidence else stackable_of(arm).stack_key()] -= 1
        del self._owners[id(arm.learner)]
        super().remove(token)

    def learners(self) -> list[Stackable]:
        return [stackable_of(arm) for arm in self.arms.values()]

    def learner_of(self, token: Any) -> Stackable:
        return stackable_of(self.arm(token))

    def read(self, X: Any) -> Contexts:
        groups = self._groups()
        expected = best_known(self.features, groups.seen)
        if self.transformer is None:
            if groups.need_table and not groups.need_numbers:
                return read_table(X, expected)
            return read_contexts(X, expected, groups.need_numbers)
        return read_transformed(X, self.columns, self.transformer, expected, groups.need_numbers)

    def bind(self, contexts: Contexts, candidates: CandidateSet) -> None:
        if self._not_numbers is None:
            self._not_numbers, features = False, contexts.features
            try:
                read_contexts(features.raw, None, numeric=features.matrix is None)
            except ValueError:  # its message quotes someone's row, so it is not kept
                self._not_numbers = True
        elif self.transformer is None and contexts.columns is self.columns is self.features:
            return
        super().bind(contexts, candidates)

    def _outcomes(self, contexts: Contexts, candidates: CandidateSet, arms: Selection) -> Parts:
        arms = arms if candidates.own else candidates.numbers[arms]
        stacks = (groups := self._groups()).gather(contexts.features.columns)
        if len(stacks) == 1:
            return [(ALL, stacks[0].at(contexts, arms))]
        return [(at, stacks[group].at(contexts, rows)) for group, at, rows in groups.split(arms)]

    def tallies(self, contexts: Contexts, candidates: CandidateSet, arms: Selection) -> Tallies:
        arms = arms if candidates.own else candidates.numbers[arms]
        stacks = (groups := self._groups()).gather(contexts.features.columns)
        return [
            (at, stacks[group].count[rows, None], stacks[group].total[rows, None])
            for group, at, rows in groups.split(arms)
        ]

    def observations(self, contexts: Contexts, candidates: CandidateSet) -> float:
        tallies = self.tallies(contexts, self.candidates, ALL)
        return float(sum(count.sum() for _, count, _ in tallies))

    def check_not_removed(self, candidates: CandidateSet, arms: Ints) -> None:
        for arm in candidates.arm_array[np.unique(arms)]:
            if self.arms.get(arm.action_token) is not arm:
                token = arm.action_token
                raise UnknownArmError(f"Arm {token!r} has been removed since it was chosen")

    def teach(self, undo: Undo, feedback: Feedback) -> Floats:
        groups, candidates = self._groups(), feedback.candidates
        arms = feedback.arms if candidates.own else candidates.numbers[feedback.arms]
        if len(groups.learners) == 1:
            y = check_outcomes(groups.learners[0][0], feedback.outcomes, feedback.rows)
            (stack,) = groups.gather(feedback.contexts.features.columns)
            return teach(stack, undo, feedback.for_stack(arms, feedback.contexts, y)).outcomes
        batches, learned = [], np.empty(len(arms))
        for group, at, rows in groups.split(arms):
            part = feedback.take(np.asarray(at))
            y = check_outcomes(groups.learners[group][0], part.outcomes, part.rows)
            batches.append((group, at, rows, y, part))
        stacks = groups.gather(feedback.contexts.features.columns)
        for group, at, rows, y, part in batches:
            if len(batches) > 1 and isinstance(groups.learners[group][0], Adapter):
                stacks[group].checkpoint(undo, np.unique(rows))  # a later group may yet fail
            y = teach(stacks[group], undo, part.for_stack(rows, part.contexts, y)).outcomes
            learned[at] = y if y.ndim == 1 else np.nan
        return learned

    def stacks(self) -> list[tuple[Stack, list[Any]]]:
        groups, tokens = self._groups(), self.candidates.token_array
        stacks = groups.gather(self._known_features())
        return [
            (stack, tokens[at].tolist()) for stack, at in zip(stacks, groups.indices, strict=True)
        ]

    def expected(self, feedback: Feedback) -> tuple[Stack, float | None]:
        features = feedback.contexts.features
        arm = feedback.candidates.numbers.item(feedback.arms.item())
        stack, *others = self._groups().gather(features.columns)
        X = features.raw if stack.accepts_frames else features.matrix
        return stack, None if others else stack.posterior.expected(arm, X)

    def predictions(self, feedback: Feedback) -> Floats:
        features, arms = feedback.contexts.features, feedback.candidates.numbers[feedback.arms]
        stack, *others = self._groups().gather(features.columns)
        quick = stack.accepts_frames and not (others or features.constant)
        if not quick or (means := stack.posterior.means(arms, features.raw)) is None:
            return super().predictions(feedback)
        offsets = 0 if feedback.offsets is None else feedback.offsets
        return np.asarray(means + offsets + self.timeline.watch.mean_level)

    def _decay(self, undo: Undo, factor: float) -> None:
        for stack in self._stacks_with_evidence():
            stack.decay(undo, factor)

    def merge(self, undo: Undo, other: Self) -> None:
        self._adopt_columns(undo, other)
        features, theirs = self._known_features() or other._known_features(), other.learners()
        # An arm that only the other agent has is no loss, so long as it has learned nothing.
        pairs = [
            (self.learner_of(token), learner)
            for token, learner in zip(other.arms, theirs, strict=True)
            if token in self.arms or handle_of(learner).learned() or isinstance(learner, Adapter)
        ]
        mine, theirs = [own for own, _ in pairs], [learner for _, learner in pairs]
        check_mergeable(mine, theirs, features)
        self._stacks_with_evidence(features)
        merge_learners(undo, mine, theirs)
        self.timeline.merge(undo, self, other.timeline)

    def fit_prior(self, undo: Undo) -> None:
        self._stacks_with_evidence()
        self.fitted_priors = fit_priors(undo, self._groups().learners, self.fitted_priors)

    def fresh(self) -> Self:
        arms = [
            Arm(arm.action_token, arm.reward_function, without_evidence(stackable_of(arm)))
            for arm in self.arms.values()
        ]
        model = type(self)(arms, self.transformer, None if self.contextual else self.columns)
        model.columns, model.features = self.columns, self.features
        model.fitted_priors, model.timeline = self.fitted_priors, self.timeline.fresh()
        return model

    def only_stack(self) -> Stack | None:
        stacks = self._cached and self._cached.stacks
        if not stacks or stacks[0].stale:
            stacks = self._groups().gather(self.features)
        return stacks[0] if len(stacks) == 1 else None

    def learn_one(self, undo: Undo, arm: int, y: float) -> bool:
        stack, timeline = self.only_stack(), self.timeline
        watch: Any = timeline.watch
        if stack is None or stack.subclasses or watch.dispersion != 1:
            return False
        kind = type(stack.posterior)
        if not ((kind is Beta and 0 <= y <= 1) or kind is AnyOutcome):
            return False
        if timeline.adapt:
            timeline.count_arrivals(undo, self, 1.0 if y else 0.0, 0.0 if y else 1.0)
        stack.learn_one(undo, arm, None, y)
        if timeline.adapt:
            watch.record_one(undo, self, self.candidates.tokens[arm], timeline.now, y)
        return True

    def _locate(self, candidates: CandidateSet) -> dict[str, Any]:
        if candidates.own:
            return {"numbers": candidates.indices}
        if candidates.features is not None:
            raise ValueError(
                "An agent with a model for each arm has no use for the features of candidates. "
                "Pass only tokens, or use a SharedModelAgent, whose one model can score any item"
            )
        return {"numbers": self.candidates.find(candidates.tokens, "candidates")}

    def _new_learner(self, token: Any) -> Any:
        if not (learners := self.learners()):
            return AutoLearner()
        if not all(same_prior(learners[0], other) for other in learners[1:]):
            raise ValueError(
                f"The arms have different learners or priors, so it is not clear what {token!r} "
                "should have. Pass Arm(token, learner=...)"
            )
        return without_evidence(learners[0])

    def _check_fit(self, learner: Stackable, alike: int) -> Columns | None:
        """Refuse a learner that is made for other features, and say what is then known of them."""
        if self._not_numbers and _needs_numbers(learner):
            raise ValueError(
                f"For {learner!r}, X must hold numbers, but this agent's contexts have had text, "
                "gaps or other values. Give the arm an AutoLearner"
            )
        own, known = _made_for(learner), best_known(self.features, self._implied)
        if own and known and not own.fits(known):  # the arm that implied them may be gone
            known = self.features
            for other in self.learners():
                known = best_known(known, _made_for(other))
        if evidence := handle_of(learner).learned():
            check_evidence(evidence, learner, known)
        if columns := best_known(known, own):
            learner.check_columns(columns, alike)
        return columns

    def _groups(self) -> Groups:
        """Only a stack notices a change of parameters, so groups that have none are made anew."""
        groups = self._cached
        if groups is not None and groups.stacks is not None:
            for stack in groups.stacks:
                if stack.stale:
                    break
            else:
                return groups
        groups = self._cached = Groups(self.learners())
        return groups

    def _known_features(self) -> Columns | None:
        groups = self._groups()
        return best_known(self.features, groups.seen) or groups.features

    def _stacks_with_evidence(self, features: Columns | None = None) -> list[Stack]:
        """Every stack that may hold some. A regressor cannot be stacked before any X."""
        features, groups = features or self._known_features(), self._groups()
        ready = [group for group in groups.learners if features or not _needs_width(group[0])]
        if len(ready) == len(groups.learners):
            return groups.gather(features)
        return [gather(learners, None) for learners in ready]

    def _arms_changed(self) -> None:
        self._candidates = self._known_traits = self._cached = None

    def __getstate__(self) -> dict[str, Any]:
        """Each learner is pickled with its own row, so the stacks are left out."""
        own = {"arms": dict(self.arms), "timeline": copy(self.timeline)}
        return vars(self) | own | {"_cached": None, "_owners": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._owners = {id(arm.learner): token for token, arm in self.arms.items()}


def _needs_numbers(learner: Stackable) -> bool:
    return learner.reads_features and not learner.accepts_frames


def _needs_width(learner: Stackable) -> bool:
    return _needs_numbers(learner) and not isinstance(learner, Adapter)


def _made_for(learner: Stackable) -> Columns | None:
    """The features that a learner's evidence or prior is about, if either says."""
    if evidence := handle_of(learner).learned():
        return evidence.columns
    return None if (width := learner.prior_width()) is None else Columns(width)
