"""One learner for all arms, which sees each pair of context and arm as a row of features."""

from collections.abc import Iterable
from copy import copy, deepcopy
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
    has_parameter,
)
from bayesarms.core.types import ALL, Floats, Ints, Selection
from bayesarms.features import ArmFeatures, HashedFeatures, Layout
from bayesarms.inputs import read_contexts
from bayesarms.learners import (
    Adapter,
    AutoLearner,
    Stackable,
    check_mergeable,
    gather,
    merge_learners,
    seat_of,
    stackable,
    without_evidence,
)
from bayesarms.models._listing import Listing
from bayesarms.models._model import Model, Parts, Tallies

OUR_CALLS = ArmFeatures.__call__, HashedFeatures.__call__
"""A featurizer with any other `__call__` is taken as a user's function."""


class SharedModel(Model):
    """The model of a `SharedModelAgent`. The layout numbers its arms, and `arm_tallies` follow."""

    independent = False

    def __init__(self, arms: Iterable[Arm[Any]], featurizer: Any, learner: Any) -> None:
        super().__init__()
        check_learner(learner)
        if not callable(featurizer):
            raise TypeError(f"arm_featurizer must be callable, got {featurizer!r}")
        self.featurizer = featurizer
        self.learner, self._stackable = learner, stackable(learner)
        if not self._stackable.reads_features:
            raise TypeError(f"A shared learner must read features, and {learner!r} does not")
        self._stackable.stack_key()
        self._share_lock(self._stackable)
        arms, covariance = list(arms), getattr(learner, "covariance", None)
        self.full_covariance = not (isinstance(covariance, str) and covariance == "diagonal")
        self.has_layout = type(featurizer).__call__ in OUR_CALLS
        self.reads_candidates = not self.has_layout and has_parameter(featurizer, "candidates")
        self._raw = self.has_layout and isinstance(self._stackable, AutoLearner)
        layout = (self.featurizer if self.has_layout else ArmFeatures(identity=True))._layout(
            [getattr(arm, "action_token", None) for arm in arms],
            self.full_covariance,
            self._raw,
        )
        if self.has_layout:
            self.featurizer = copy(featurizer) if self.featurizer.in_agent else featurizer
            self.transformer, layout = self.featurizer.transformer, self._existing_layout_or(layout)
        if layout.bits:  # the number of weights is known already
            self._stackable.check_columns(Columns(layout.width(0)), 1)
        self.layout = layout
        self._tallies: Floats = np.zeros((0, 2))
        for arm in arms:
            self.add(arm)

    @property
    def layout(self) -> Layout:
        """The featurizer and the learner keep it too, so that a weight has just one meaning."""
        return self._layout

    @layout.setter
    def layout(self, layout: Layout) -> None:
        self._layout, self._candidates, layout.for_function = layout, None, not self.has_layout
        if self.has_layout:
            self.featurizer.own_layout, self.featurizer.in_agent = layout, True
            seat_of(self._stackable).layout, layout.raw = layout, self._raw

    @property
    def columns(self) -> Columns | None:
        return self._layout.columns

    @columns.setter
    def columns(self, columns: Columns | None) -> None:
        self._layout.columns = columns

    @property
    def features(self) -> Columns | None:
        return self._layout.features

    @features.setter
    def features(self, features: Columns | None) -> None:
        self._layout.features = features

    @property
    def arm_tallies(self) -> Floats:
        """The count and the total of the outcomes of every arm that there has been, by number."""
        if missing := len(self.layout.numbers) - len(self._tallies):
            self._tallies = np.vstack([self._tallies, np.zeros((missing, 2))])
        return self._tallies

    @arm_tallies.setter
    def arm_tallies(self, tallies: Floats) -> None:
        self._tallies = tallies

    def add(self, arm: Arm[Any], features: Any = None) -> None:
        self._check_new(arm)
        if arm.learner is not None and arm.learner is not self.learner:
            raise ValueError(
                f"Arm {arm.action_token!r} has a learner of its own, which a SharedModelAgent "
                "would ignore. Leave it out, or use ContextualAgent"
            )
        if features is not None and not (
            self.has_layout and (self.layout.table_width or self.layout.is_open)
        ):
            raise ValueError("features needs an arm_featurizer that is ArmFeatures with a table")
        if self.has_layout and self.features and arm.action_token not in self.layout.numbers:
            # A number is never given back, so one that the learner has no room for is refused.
            arms = len(self.layout.numbers) + 1
            if not self._raw:
                width = self.layout.width(self.features.width, arms)
                self._stackable.check_columns(Columns(width), 1)
            elif self.layout.interactions and not self.layout.table_width:
                self._stackable.check_columns(self.features, arms)
        self.layout.add(arm.action_token, features)
        self.arms[arm.action_token] = arm
        self._arms_changed()

    def learners(self) -> list[Stackable]:
        return [self._stackable]

    def learner_of(self, token: Any) -> Stackable:
        return self._stackable

    def read(self, X: Any) -> Contexts:
        if self.has_layout:
            contexts: Contexts = self.featurizer._read(X, self.layout)
            return contexts
        return read_contexts(X, self.columns, numeric=False)

    @property
    def needs_features(self) -> bool:  # type: ignore[override]
        layout = self.layout
        needs_columns = layout.table_width > 0 or (layout.is_open and not layout.bits)
        return self.has_layout and not layout.catalogue and needs_columns

    def bind(self, contexts: Contexts, candidates: CandidateSet) -> None:
        self.columns = contexts.columns
        self.features = contexts.features.columns if self.has_layout else contexts.columns
        if not candidates.own and (self.layout.is_open or self.reads_candidates):
            self.layout.bind(candidates)
            self._candidates = None

    def outcomes(self, contexts: Contexts, candidates: CandidateSet, arms: Selection) -> Parts:
        return [(ALL, Listing(self, candidates).marginals(contexts, arms))]

    def tallies(self, contexts: Contexts, candidates: CandidateSet, arms: Selection) -> Tallies:
        numbers = candidates.numbers[arms]
        tallies, known = np.zeros((len(numbers), 2)), numbers >= 0
        if self.layout.numbers:
            tallies[known] = self.arm_tallies[numbers[known]]
        return [(ALL, tallies[:, :1], tallies[:, 1:])]

    def observations(self, contexts: Contexts, candidates: CandidateSet) -> float:
        if not candidates.own and (candidates.numbers < 0).any():
            return seat_of(self._stackable).count
        if len(self.arms) == len(self.arm_tallies):
            return float(self.arm_tallies[:, 0].sum())
        return float(self.arm_tallies[:, 0].take(self.candidates.numbers).sum())

    def cost(self, contexts: Contexts, arms: int) -> int:
        return Listing(self, self.candidates).cost(contexts, arms)

    def learn(self, undo: Undo, feedback: Feedback) -> None:
        if feedback.periods is not None:
            self.exposed_stack()
        Listing(self, feedback.candidates).learn(undo, feedback, feedback.importance)

    def pair_features(self, contexts: Contexts, candidates: CandidateSet, arms: Ints) -> Any:
        if self.has_layout or self.reads_candidates:
            return None
        return Listing(self, candidates).pairs(contexts, arms)[1].raw

    def check_known(self, token: Any) -> None:
        if token not in self.layout.numbers:  # it has never been an arm
            self.arm(token)

    def _locate(self, candidates: CandidateSet) -> dict[str, Any]:
        numbers, table = self.layout.numbers_of(candidates.tokens), None
        if self.has_layout or self.reads_candidates:
            candidates = self.layout.in_order(candidates)
        if self.has_layout and candidates.tokens:
            table = self.layout.bound_to(candidates).table_of(candidates, numbers)
        columns = {"features": candidates.features, "names": candidates.names}
        return {"numbers": numbers, "table": table, **columns}

    def _paired(
        self, contexts: Contexts, candidates: CandidateSet, arms: Ints
    ) -> tuple[Parts, Ints]:
        if self.layout.raw:
            return super()._paired(contexts, candidates, arms)
        stack, pairs = Listing(self, candidates).pairs(contexts, arms)
        return [(ALL, stack.at(pairs, ALL))], np.zeros_like(arms)

    def decay(self, undo: Undo, factor: float) -> None:
        undo.keep(self._tallies, ALL)
        self._tallies *= factor
        seat = seat_of(self._stackable)
        if seat.learned() or isinstance(self._stackable, Adapter):
            gather([self._stackable], seat.learned_columns()).decay(undo, factor)

    def merge(self, undo: Undo, other: Self) -> None:
        learners = self.learners(), other.learners()
        seen = filter(None, (seat_of(learner).learned_columns() for (learner,) in learners))
        columns = max(seen, key=lambda c: (c.width, c.names is not None), default=None)
        self._adopt_columns(undo, other)
        mine, theirs = self.layout, other.layout
        if theirs.table_width and not mine.table_width and (mine.is_open or self.reads_candidates):
            undo.call(vars(mine).update, dict(vars(mine)))
            mine.set_columns(theirs.table_width, theirs.names)
        arms = len(theirs.numbers)
        if (
            list(mine.numbers)[:arms] != list(theirs.numbers)
            or mine.bits != theirs.bits
            or (mine.interactions, mine.identity) != (theirs.interactions, theirs.identity)
            or (
                theirs.table_width
                and (mine.table_width, mine.names) != (theirs.table_width, theirs.names)
            )
            or (arms and self.has_layout and not np.array_equal(mine.table[:arms], theirs.table))
        ):
            raise ValueError(
                "The other agent's arms or features differ, if only in their order: start it from "
                "fresh(), and give candidates' columns in one order"
            )
        widen = self.has_layout and not self._raw
        check_mergeable(*learners, columns, widen)
        if seat_of(other._stackable).learned():
            gather(self.learners(), columns, widen)
        merge_learners(undo, *learners)
        undo.keep(self.arm_tallies, ALL)
        self.arm_tallies[:arms] += other.arm_tallies

    def fresh(self) -> Self:
        model = copy(self)
        model.learner, model.guard = without_evidence(self._stackable), Guard()
        model.arms = {token: Arm(token, arm.reward_function) for token, arm in self.arms.items()}
        model.featurizer = copy(self.featurizer) if self.has_layout else self.featurizer
        model._stackable = stackable(model.learner)
        model.layout, model._tallies = deepcopy(self.layout), np.zeros((0, 2))
        model._share_lock(model._stackable)
        model._arms_changed()
        return model

    def _existing_layout_or(self, layout: Layout) -> Layout:
        """The layout that the learner's weights already have, if any, or else this new one."""
        seat = seat_of(self._stackable)
        shared: Layout | None = seat.layout
        called: Layout | None = self.featurizer.own_layout
        learned = seat.learned()
        if shared and shared.join(layout):
            return shared
        if called and not (shared and learned) and (learned or not self.featurizer.in_agent):
            return deepcopy(called)
        if learned and (shared or layout.identity):
            raise ValueError(
                "The learner was fitted on other features than this ArmFeatures makes. Pass the "
                "featurizer that made them, or a learner with no evidence"
            )
        return layout

    def __getstate__(self) -> dict[str, Any]:
        own = {"arms": dict(self.arms), "_tallies": self._tallies.copy(), "_candidates": None}
        return vars(self) | own

    def __setstate__(self, state: dict[str, Any]) -> None:
        """An array that was sent to a worker may be read-only."""
        vars(self).update(state, _tallies=np.array(state["_tallies"]))
