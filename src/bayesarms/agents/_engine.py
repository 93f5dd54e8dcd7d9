"""An agent's state, and the two routes through it: a request in, and feedback back."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy, deepcopy
from dataclasses import replace
from functools import partial
from operator import methodcaller
from typing import Any, Generic, Self, cast

import numpy as np

from bayesarms.agents._arms import Removed
from bayesarms.agents._choosing import Chooser
from bayesarms.agents._credit import Credit
from bayesarms.agents._decision import Decision, decisions
from bayesarms.agents._digests import MOST_DIGESTS
from bayesarms.agents._foreign import Sums, inverse_probability_weights
from bayesarms.agents._shortcut import Shortcut
from bayesarms.agents._summary import Summary, summarise
from bayesarms.agents.budget import Account, Budget, BudgetChooser
from bayesarms.core import (
    CHOOSING,
    NO_ARMS,
    CandidateSet,
    Contexts,
    Feedback,
    Guard,
    NoContexts,
    Policy,
    Pull,
    Request,
    Undo,
    checks,
    declared,
    declared_method,
)
from bayesarms.core.types import ALL, Floats, Floor, Ints, Seed, Token
from bayesarms.inputs import (
    as_column,
    as_floats,
    in_range,
    labels,
    read_available,
    read_candidates,
    read_offsets,
    read_weights,
)
from bayesarms.learners import FrozenCopy, handle_of, stackable_of
from bayesarms.models import Model, Positions, Source

MOST_ROWS = 100_000_000
ONE_ROW = NoContexts(1)


class Engine(Generic[Token]):
    """What agents, serving, simulation and evaluation all work through. Callers hold `lock`.

    An argument `X` is the user's contexts, or without `contextual` a number of rows.
    """

    floor: Floor
    even_share = 0.0
    """The share of the traffic that is split evenly, unless a floor or a policy was given."""
    left_out: frozenset[str] = frozenset()
    """Which of `policy` and `min_probability` were never given, so that stored ones can apply."""
    account: Account | None = None
    positions = Positions()
    uses_offsets = False
    """Whether it has chosen or learned with offsets."""
    digests: tuple[int, ...] = ()
    """Of the latest large logs that it learned, so that it is never evaluated on them."""
    period_resolution: str | None = None
    """Whether its periods have been labelled by days or by times of day."""
    random_seed: Seed
    shortcut: Shortcut
    _rng: np.random.Generator
    _forks: int

    def __init__(self, model: Model, contextual: bool, policy: Policy) -> None:
        self.model, self.contextual, self.policy = model, contextual, policy
        self.floor, self.credit = 0.0, Credit()
        self.removed: dict[Any, Removed] = {}
        self.inverse_sums: Sums = {}

    @property
    def lock(self) -> Any:
        return self.model.guard.lock

    @property
    def rng(self) -> np.random.Generator:
        if self._forks != Guard.forks:
            self._forks = Guard.forks
            if self.random_seed is None:
                self.seed(None)
        return self._rng

    def seed(self, seed: Seed) -> None:
        self._rng = checks.generator("random_seed", seed)
        self.random_seed, self._forks, self.shortcut = seed, Guard.forks, Shortcut()

    def least_offered(self, added: int = 0) -> float:
        """For how many arms a floor needs room."""
        return min(len(self.model.arms) + added, self.model.most_offered)

    def check_floor(self, floor: Floor, added: int = 0) -> None:
        for least in floor.values() if isinstance(floor, Mapping) else [floor]:
            checks.fraction("min_probability", least)
        if isinstance(floor, Mapping):
            if sum(floor.values()) > 1 + 1e-12:
                raise ValueError(f"min_probability={floor} adds up to more than 1")
        elif floor * self.least_offered(added) > 1 + 1e-12:
            arms = len(self.model.arms) + added
            raise ValueError(
                f"min_probability={floor} for each of {arms} arms adds up to more than 1"
            )

    def read(self, X: Any) -> Contexts:
        if self.contextual:
            return self.model.read(X)
        if type(X) is int and X == 1:
            return ONE_ROW
        if checks.integer("n", X, least=0) > MOST_ROWS:
            raise ValueError(f"n must be at most {MOST_ROWS:,} in one call, got {X:,}")
        return NoContexts(int(X))

    def request(
        self,
        X: Any,
        top_k: int | None = None,
        available: Any = None,
        candidates: Any = None,
        offset: Any = None,
    ) -> Request:
        if candidates is None and not self.model.arms:
            raise ValueError(f"There is no arm available: {NO_ARMS}")
        if top_k is not None:
            top_k = checks.integer("top_k", top_k)
            self.positions.check_length("top_k", top_k)
        contexts, offered = self.read(X), self.model.candidates
        if candidates is not None or offset is not None:
            offered = self._read_candidates(X, contexts.rows, candidates, offset)
        if available is None:
            return Request(contexts, offered, ALL, top_k)
        if offered.spans is not None:
            raise ValueError("Each row has its own candidates: leave out those not available")
        if getattr(available, "ndim", 1) == 2:
            labels.check_aligned(X=X, available=available)
        return Request(contexts, offered, read_available(offered, available, contexts.rows), top_k)

    def chooser(
        self, request: Request, rng: np.random.Generator, shortcut: Shortcut | None = None
    ) -> Chooser:
        plain = Chooser(self.policy, self.model, self.floor, rng, request, self.even_share)
        return BudgetChooser(plain, self.account, self.model, shortcut) if self.account else plain

    def choose(
        self, request: Request, method: Callable[[Chooser], tuple[Ints, Any]]
    ) -> tuple[Ints, Any]:
        """Slates and any probabilities, from a method of a chooser. Any budget pays for them."""
        if (account := self.account) is None:
            return method(self.chooser(request, self.rng))
        if account.budget.until and account.decisions_left is None:
            raise ValueError("A Budget with until= needs a DurableAgent. Here, pass decisions=")
        rows, done, parts = request.contexts.rows, 0, list[tuple[Ints, Any]]()
        with Undo() as undo:
            undo.call(setattr, account, "__dict__", vars(account).copy())
            while done < rows or not parts:  # in pieces, if the whole might cost more than is left
                size = int(min(account.rows_at_once(request), rows - done))
                part = request if size == rows else request.take(np.arange(done, done + size))
                chooser = cast(
                    BudgetChooser,
                    self.chooser(
                        part, self.rng, self.shortcut if method is choose_to_learn else None
                    ),
                )
                parts.append(method(chooser))
                chooser.charge(parts[-1][0])
                done += size
        return parts[0] if len(parts) == 1 else _joined(parts)

    def set_budget(self, budget: Budget | None) -> None:
        """What has been spent and learned stays."""
        if not isinstance(budget, Budget | None):
            raise TypeError(f"budget must be a Budget, got {budget!r}")
        account = Account(budget, self.model) if budget else None
        if account and budget:
            account.check(self.model, self.policy, self.floor)
            for costs in (budget.cost, budget.cost_per_outcome):
                for token in costs if isinstance(costs, dict) and self.model.arms else ():
                    if token not in self.removed and not self.account:
                        self.model.check_known(token)
            if old := self.account:
                costs = old.costs if old.costs and account.costs else account.costs
                vars(account).update(vars(old), budget=budget, costs=costs, priced_at=-np.inf)
        self.account = account

    def pull(self, request: Request) -> Pull:
        """Choose, and remember the choice for the next `update`."""
        slates, probabilities = self.choose(request, choose_to_learn)
        self.bind(request.contexts, request.candidates, request.candidates.offsets)
        pull = Pull(request.candidates, slates, request.top_k is not None, probabilities)
        self.credit.remember(pull)
        self.model.timeline.tick(len(slates))
        return pull

    def decide(self, request: Request) -> list[Decision[Token]]:
        slates, probabilities = self.choose(request, methodcaller("decide"))
        self.model.timeline.tick(len(slates))
        result = decisions(self.model, request, slates, probabilities)
        self.bind(request.contexts, request.candidates, request.candidates.offsets)
        return result

    def feedback(
        self, contexts: Contexts, shown: CandidateSet, outcomes: Any, weights: Any = None
    ) -> Feedback:
        """Feedback on earlier decisions. `shown` has the item of each outcome, in order.

        Its `own` says that they were chosen from the agent's arms, though some may have gone since.
        """
        arms = rows = np.arange(len(shown))
        own, weights = self.model.candidates, read_weights(weights, len(rows))
        if shown.own and own.index.keys() >= {*shown.tokens}:
            shown, arms = own, own.find(shown.tokens, "the decision")
        elif shown.own:
            for token in shown.tokens:
                self.model.check_known(token)
        return Feedback(shown, arms, contexts, outcomes, weights, rows)

    def summarise(self, X: Any, level: float) -> Summary[Token]:
        if not (self.model.arms or self.model.needs_arms):
            raise ValueError(
                "There is no arm available to summarise. For candidates, see action_probabilities"
            )
        level, contexts = checks.level("level", level), self.request(X).contexts
        if contexts.rows != 1:
            raise ValueError(f"X must be one row, got {contexts.rows}")
        with self.model.reviewed():
            summary = summarise(self.model, contexts, level, self.positions.widen(self.model))
        return replace(summary, budget=self.account.status) if self.account else summary

    def learn(self, feedback: Feedback, from_log: bool = False) -> None:
        """Learn all of it or, if anything is refused or interrupted, none."""
        if not feedback.contexts.rows:
            return
        model, positions = self.model, self.positions
        if hasattr(self.policy, "importance_weights") and feedback.probabilities is None:
            feedback.probabilities = self._probabilities_now(feedback)
        if feedback.candidates is not model.candidates:
            feedback = model.shown(feedback)
        given = feedback
        if positions.setting:
            positions, discounted = positions.learn(model, feedback)
            if from_log:
                positions.check_log(feedback)
            feedback = discounted
        sums = self.inverse_sums
        if feedback.foreign:
            feedback.importance, sums = inverse_probability_weights(feedback, sums)
        learn(
            self.policy,
            model,
            feedback,
            partial(self.account.settle, model=model, feedback=given) if self.account else None,
        )
        self.positions, self.inverse_sums = positions, sums
        self.bind(feedback.contexts, feedback.candidates, feedback.offsets)

    def add_digests(self, digests: Sequence[int]) -> None:
        self.digests = (*self.digests, *digests)[-MOST_DIGESTS:]

    def unlearn(self, feedback: Feedback) -> bool:
        """Take learned outcomes back, if the learners keep sums. Otherwise return False."""
        weighted = hasattr(self.policy, "importance_weights") or self.positions.setting == "learn"
        return not weighted and self.model.unlearn(self._discounted(feedback))

    def expect(self, feedback: Feedback | None) -> None:
        """Count these outcomes of open decisions provisionally, in place of any others."""
        self.model.expect(feedback and self._discounted(feedback))

    def _discounted(self, feedback: Feedback) -> Feedback:
        if feedback.candidates is not self.model.candidates:
            feedback = self.model.shown(feedback)
        if not self.positions.setting:
            return feedback
        return self.positions.discounted(replace(feedback, outcomes=as_floats(feedback.outcomes)))

    def bind(self, contexts: Contexts, candidates: CandidateSet, offsets: Floats | None) -> None:
        """Record, after a call has succeeded, what later calls must agree with."""
        if self.contextual and contexts.rows:
            self.model.bind(contexts, candidates)
            if offsets is not None and offsets.any():
                self.uses_offsets = True

    def has_history(self) -> bool:
        """Whether it has learned or spent anything."""
        removed = (stackable_of(each.arm) for each in self.removed.values() if each.arm.learner)
        learned = any(handle_of(each).count for each in (*self.model.learners(), *removed))
        return learned or bool(self.account and self.account.decisions)

    def fresh(self) -> "Engine[Token]":
        engine: Engine[Token] = Engine(self.model.fresh(), self.contextual, deepcopy(self.policy))
        engine.seed(None if self.random_seed is None else self.rng.spawn(1)[0])
        engine.floor, engine.even_share = self.floor, self.even_share
        engine.left_out, engine.period_resolution = self.left_out, self.period_resolution
        engine.positions, engine.uses_offsets = Positions(self.positions.setting), self.uses_offsets
        engine.account = self.account and self.account.fresh(engine.model)
        return engine

    def _read_candidates(self, X: Any, rows: int, candidates: Any, offset: Any) -> CandidateSet:
        by_row = {"candidates": candidates} if getattr(candidates, "ndim", 0) == 1 else {}
        by_row |= {"offset": offset} if getattr(offset, "ndim", 0) == 2 else {}
        labels.check_aligned(X=X, **by_row)
        model, offered = self.model, self.model.candidates
        if candidates is not None:
            offered = model.prepare(
                read_candidates(candidates, rows, model.arms, model.needs_features)
            )
            if needs_counts(self.policy) and (offered.numbers < 0).any():
                raise no_counts(self.policy)
        if offset is None:
            return offered
        return offered.replace(offsets=read_offsets(offset, offered, rows, candidates))

    def _probabilities_now(self, feedback: Feedback) -> Floats:
        """For a log. A probability may be an estimate, so each arm gets one at each context."""
        contexts, arms, offered = feedback.contexts, feedback.arms, feedback.candidates
        if offered.tokens is not self.model.candidates.tokens:
            offered = self.model.prepare(offered.replace(own=False))
        cells = arms + (0 if contexts.constant else feedback.rows * (arms.max() + 1))
        _, first, inverse = np.unique(cells, return_index=True, return_inverse=True)
        request = Request(contexts.take(first), offered.at_rows(feedback.rows[first]))
        chooser = self.chooser(request, np.random.default_rng(0))
        return chooser.probabilities_of(arms[first])[inverse]

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = memo[id(self)] = object.__new__(type(self))
        with self.lock:
            twin.__setstate__(deepcopy(vars(self), memo))
        return twin

    def __getstate__(self) -> dict[str, Any]:
        """Pickle reads this after the lock is released, so it gets copies made under the lock."""
        with self.lock:
            frozen = FrozenCopy(self.model.learners())
            return vars(self) | {
                "model": copy(self.model),
                "removed": {**self.removed},
                "account": deepcopy(self.account),
                "shortcut": deepcopy(self.shortcut),
                "frozen": frozen,
            }

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _forks=-1)  # as if forked
        if frozen := vars(self).pop("frozen", None):
            frozen.restore()


def choose_to_learn(chooser: Chooser) -> tuple[Ints, Floats | None]:
    """Slates, with their probabilities if the policy will weight their outcomes by them."""
    if hasattr(chooser.policy, "importance_weights"):
        return chooser.decide()
    return chooser.choose(), None


def _joined(parts: list[tuple[Ints, Any]]) -> tuple[Ints, Any]:
    """Pieces of a batch as one. A later piece may have had fewer arms to fill its slots with."""
    slots = max(slates.shape[1] for slates, _ in parts)

    def stacked(arrays: Sequence[Any], fill: int) -> Any:
        return np.vstack(
            [np.pad(a, ((0, 0), (0, slots - a.shape[1])), constant_values=fill) for a in arrays]
        )

    slates, probabilities = zip(*parts, strict=True)
    return stacked(slates, -1), None if probabilities[0] is None else stacked(probabilities, 0)


def learn(
    policy: Policy, source: Source, feedback: Feedback, then: Callable[[Undo], None] | None = None
) -> None:
    """The one route to learning: apply any importance weights, and change all or nothing."""
    if hasattr(policy, "importance_weights") and (
        weigh := declared_method(policy, "importance_weights")
    ):
        weights = as_column("importance_weights", weigh(feedback.probabilities))
        checks.same_length(len(feedback.arms), "y", importance_weights=len(weights))
        feedback.importance, feedback.watched = in_range("importance_weights", weights, 0), False
    undo = Undo()
    try:
        source.learn(undo, feedback)
        if then:
            then(undo)
    except BaseException:
        undo.roll_back()
        raise


def needs_counts(policy: Policy) -> bool:
    return bool(declared(policy, "needs_counts", *CHOOSING))


def no_counts(policy: Policy) -> ValueError:
    return ValueError(
        f"{policy!r} needs each arm's own outcomes, and none are kept for candidates that are not "
        "arms. Use a policy that reads the posterior, such as ThompsonUCB()"
    )
