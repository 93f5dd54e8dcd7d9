"""One learner for all arms, which sees each pair of context and arm as a row of features."""

from collections.abc import Iterable, Iterator
from copy import copy
from itertools import chain
from typing import Any, Self

import numpy as np

from bayesarms.core import (
    Arm,
    CandidateSet,
    Columns,
    Contexts,
    Feedback,
    Guard,
    Undo,
    check_learner,
)
from bayesarms.core.types import ALL, Floats, Ints, Selection
from bayesarms.features import CrossedFeaturizer, FunctionFeaturizer, attach, make_featurizer
from bayesarms.learners import (
    Adapter,
    AutoLearner,
    Stack,
    Stackable,
    check_mergeable,
    check_outcomes,
    gather,
    handle_of,
    merge_learners,
    stackable,
    teach,
    without_evidence,
)
from bayesarms.models._model import Model, Parts, Tallies
from bayesarms.posteriors import Posterior


class SharedModel(Model):
    """The model of a `SharedModelAgent`. To its featurizer it is the `SharedLearner`."""

    independent = needs_arms = False
    most_offered = 100

    def __init__(self, arms: Iterable[Arm[Any]], arm_featurizer: Any, learner: Any) -> None:
        super().__init__()
        check_learner(learner)
        self.learner, self._stackable = learner, stackable(learner)
        if not self._stackable.reads_features:
            raise TypeError(f"A shared learner must read features, and {learner!r} does not")
        self._stackable.stack_key()
        self._share_lock(self._stackable)
        arms, covariance = list(arms), getattr(learner, "covariance", None)
        self.diagonal = isinstance(covariance, str) and covariance == "diagonal"
        self.accepts_frames, handle = self._stackable.accepts_frames, handle_of(self._stackable)
        tokens = [getattr(arm, "action_token", None) for arm in arms]
        raw = isinstance(self._stackable, AutoLearner)
        self.arm_featurizer, self.featurizer = make_featurizer(
            arm_featurizer, tokens, self, raw, handle.featurizer
        )
        if not isinstance(self.featurizer, FunctionFeaturizer):
            self.transformer = self.arm_featurizer.transformer
        self.featurizer.check_room(self, len(self.featurizer.numbers))
        self._tallies: Floats = np.zeros((0, 2))
        for arm in arms:
            self.add(arm)
        handle.featurizer = self.featurizer

    @property
    def columns(self) -> Columns | None:
        return self.featurizer.columns

    @columns.setter
    def columns(self, columns: Columns | None) -> None:
        self.featurizer.columns = columns

    @property
    def features(self) -> Columns | None:
        return self.featurizer.features

    @features.setter
    def features(self, features: Columns | None) -> None:
        self.featurizer.features = features

    @property
    def needs_features(self) -> bool:  # type: ignore[override]
        return self.featurizer.needs_features

    @property
    def item_columns(self) -> Columns | None:
        return self.featurizer.item_columns

    @item_columns.setter
    def item_columns(self, columns: Columns | None) -> None:
        self.featurizer.item_columns = columns

    @property
    def counts_by_arm(self) -> bool:  # type: ignore[override]
        return bool(self.featurizer.numbers)

    @property
    def arm_tallies(self) -> Floats:
        """The count and the total of the outcomes of every arm that there has been, by number."""
        if missing := len(self.featurizer.numbers) - len(self._tallies):
            self._tallies = np.vstack([self._tallies, np.zeros((missing, 2))])
        return self._tallies

    def learned_columns(self) -> Columns | None:
        return handle_of(self._stackable).learned_columns()

    def check_columns(self, columns: Columns, arms: int) -> None:
        self._stackable.check_columns(columns, arms)

    def posterior(self, columns: Columns | None, widen: bool = False) -> Posterior:
        return gather([self._stackable], columns, widen).posterior

    def add(self, arm: Arm[Any], features: Any = None) -> None:
        self._check_new(arm)
        if arm.learner is not None and arm.learner is not self.learner:
            raise ValueError(
                f"Arm {arm.action_token!r} has a learner of its own, which a SharedModelAgent "
                "would ignore. Leave it out, or use ContextualAgent"
            )
        if self.features and arm.action_token not in self.featurizer.numbers:
            self.featurizer.check_room(self, len(self.featurizer.numbers) + 1)
        self.featurizer.add(arm.action_token, features)
        self.arms[arm.action_token] = arm
        self._arms_changed()

    def try_add(self, arm: Arm[Any], features: Any) -> Floats | None:
        """It uses a copy of the featurizer, since an arm's place among the weights is for good."""
        if self.featurizer.awaits_columns:
            raise ValueError("No items have been described yet: first decide among some candidates")
        original, self.featurizer = self.featurizer, copy(self.featurizer)
        try:
            super().try_add(arm, features)
            return self.features_of(arm.action_token)
        finally:
            self.featurizer = original

    def features_of(self, token: Any) -> Floats | None:
        return self.featurizer.catalogue.get(token)

    def set_features(self, token: Any, features: Floats) -> None:
        self.featurizer.add(token, features)
        self._arms_changed()

    def labels(self) -> Iterator[Any]:
        return chain(super().labels(), self.featurizer.catalogue, self.featurizer.numbers)

    def differences(self, other: Self) -> Iterator[str]:
        return chain(super().differences(other), self.featurizer.differences(other.featurizer))

    def widths(self, X: Any) -> tuple[int, int] | None:
        if isinstance(self.featurizer, FunctionFeaturizer) and (learned := self.learned_columns()):
            made = self.arm_featurizer(self.read(X).raw, self.candidates.tokens[:1])
            return learned.width, np.shape(made)[1]
        return super().widths(X)

    def learners(self) -> list[Stackable]:
        return [self._stackable]

    def learner_of(self, token: Any) -> Stackable:
        return self._stackable

    def read(self, X: Any) -> Contexts:
        return self.featurizer.read_contexts(X, self.transformer)

    def bind(self, contexts: Contexts, candidates: CandidateSet) -> None:
        self.featurizer.bind(contexts, candidates)

    def check_known(self, token: Any) -> None:
        if token not in self.featurizer.numbers:  # it has never been an arm
            self.arm(token)

    def _outcomes(self, contexts: Contexts, candidates: CandidateSet, arms: Selection) -> Parts:
        featurizer = self.featurizer.bound_to(candidates)
        return [(ALL, featurizer.predict(self, contexts, candidates, arms))]

    def tallies(self, contexts: Contexts, candidates: CandidateSet, arms: Selection) -> Tallies:
        numbers = candidates.numbers[arms]
        tallies, known = np.zeros((len(numbers), 2)), numbers >= 0
        if self.featurizer.numbers:
            tallies[known] = self.arm_tallies[numbers[known]]
        return [(ALL, tallies[:, :1], tallies[:, 1:])]

    def observations(self, contexts: Contexts, candidates: CandidateSet) -> float:
        if not candidates.own and (candidates.numbers < 0).any():
            return handle_of(self._stackable).count
        if len(self.arms) == len(self.arm_tallies):
            return float(self.arm_tallies[:, 0].sum())
        return float(self.arm_tallies[:, 0].take(self.candidates.numbers).sum())

    def cost(self, contexts: Contexts, arms: int) -> int:
        return self.featurizer.cost(self, contexts, arms)

    def pair_features(self, contexts: Contexts, candidates: CandidateSet, arms: Ints) -> Any:
        return self.featurizer.pairs_to_keep(self, contexts, candidates, arms)

    def teach(self, undo: Undo, feedback: Feedback) -> Floats:
        y = check_outcomes(self._stackable, feedback.outcomes, feedback.rows)
        feedback = feedback.for_stack(feedback.arms, feedback.contexts, y)
        self._tally(undo, feedback)
        kept, learned = False, y.copy()
        for rows, pairs in self.featurizer.bound_to(feedback.candidates).batches(self, feedback):
            stack = gather([self._stackable], pairs.columns)
            part = feedback if isinstance(rows, slice) else feedback.take(rows)
            if part is not feedback and not kept:  # one copy takes less memory than one a block
                stack.checkpoint(undo, ALL)
                kept = True
            part = part.for_stack(np.zeros(pairs.rows, np.intp), pairs, part.outcomes)
            learned[rows] = teach(stack, Undo() if kept else undo, part).outcomes
        return learned

    def stacks(self) -> list[tuple[Stack, list[Any]]]:
        evidence = handle_of(self._stackable).evidence
        return [(gather([self._stackable], evidence.columns if evidence else None), [])]

    def expected(self, feedback: Feedback) -> tuple[Stack, float | None]:
        stack, X = self._rows_of(feedback)
        return stack, stack.posterior.expected(0, X)

    def predictions(self, feedback: Feedback) -> Floats:
        if not isinstance(self._stackable, AutoLearner):
            return super().predictions(feedback)
        stack, X = self._rows_of(feedback)
        means = stack.posterior.means(np.zeros_like(feedback.arms), X)
        offsets: Any = 0 if feedback.offsets is None else feedback.offsets
        return np.asarray(means + offsets + self.timeline.watch.mean_level)

    def _rows_of(self, feedback: Feedback) -> tuple[Stack, Any]:
        """The learner's stack, and what it reads for these outcomes."""
        ((_, pairs),) = self.featurizer.bound_to(feedback.candidates).batches(self, feedback)
        X = pairs.raw if self.accepts_frames else pairs.matrix
        return gather([self._stackable], pairs.columns), X

    def _decay(self, undo: Undo, factor: float) -> None:
        undo.keep(self._tallies, ALL)
        self._tallies *= factor
        handle = handle_of(self._stackable)
        if handle.learned() or isinstance(self._stackable, Adapter):
            gather([self._stackable], handle.learned_columns()).decay(undo, factor)

    def merge(self, undo: Undo, other: Self) -> None:
        learners, seen = (
            (self.learners(), other.learners()),
            (self.learned_columns(), other.learned_columns()),
        )
        columns = max(filter(None, seen), key=lambda c: (c.width, bool(c.names)), default=None)
        self._adopt_columns(undo, other)
        mine, theirs = self.featurizer, other.featurizer
        if mine.awaits_columns:
            undo.call(setattr, mine, "item_columns", None)
            mine.item_columns = theirs.item_columns
        arms = len(theirs.numbers)
        if (
            list(mine.numbers)[:arms] != list(theirs.numbers)
            or any(mine.differences(theirs))
            or theirs.numbers.keys() & mine.redescribed(theirs)
        ):
            raise ValueError(
                "The other agent's arms or features differ, if only in their order: start it from "
                "fresh(), and give candidates' columns in one order"
            )
        mine.check_merge(self, theirs, other)
        widen = isinstance(mine, CrossedFeaturizer)  # each arm that is added brings more weights
        check_mergeable(*learners, columns, widen)
        if handle_of(other._stackable).learned():
            gather(self.learners(), columns, widen)
        merge_learners(undo, *learners)
        undo.keep(self.arm_tallies, ALL)
        self.arm_tallies[:arms] += other.arm_tallies
        self.timeline.merge(undo, self, other.timeline)

    def fresh(self) -> Self:
        model = copy(self)
        model.learner, model.guard = without_evidence(self._stackable), Guard()
        model.arms = {token: Arm(token, arm.reward_function) for token, arm in self.arms.items()}
        model._stackable, model._tallies = stackable(model.learner), np.zeros((0, 2))
        handle_of(model._stackable).featurizer = model.featurizer = copy(self.featurizer)
        model.arm_featurizer = attach(self.arm_featurizer, model.featurizer)
        model.timeline = self.timeline.fresh()
        model._share_lock(model._stackable)
        return model

    def _tally(self, undo: Undo, feedback: Feedback) -> None:
        """Count the outcomes of the candidates that are arms. Nothing is kept for the others."""
        numbers, tallies = feedback.candidates.numbers[feedback.arms], self.arm_tallies
        if len(tallies) and (known := numbers >= 0).any():
            undo.keep(tallies, numbers[known])
            weights, exposures = feedback.weights, feedback.exposures
            sums = [
                weights if exposures is None else weights * exposures,
                weights * feedback.outcomes,
            ]
            np.add.at(tallies, numbers[known], np.column_stack(sums)[known])

    def _locate(self, candidates: CandidateSet) -> dict[str, Any]:
        return self.featurizer.locate(candidates)

    def _paired(
        self, contexts: Contexts, candidates: CandidateSet, arms: Ints
    ) -> tuple[Parts, Ints]:
        featurizer = self.featurizer.bound_to(candidates)
        marginals, own = featurizer.predict_pairs(self, contexts, candidates, arms)
        return [(ALL, marginals)], own

    def __getstate__(self) -> dict[str, Any]:
        own = {"arms": dict(self.arms), "_tallies": self._tallies.copy(), "_candidates": None}
        return vars(self) | own | {"timeline": copy(self.timeline)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """An array that was sent to a worker may be read-only."""
        vars(self).update(state, _tallies=np.array(state["_tallies"]))
