"""An agent's state, and the two routes through it: a request in, and feedback back."""

import threading
import warnings
from collections.abc import Callable, Mapping
from copy import copy, deepcopy
from typing import Any, Generic, Self

import numpy as np

from bayesarms.agents._choosing import Chooser
from bayesarms.agents._decision import Decision, decisions
from bayesarms.agents._feedback import Pull
from bayesarms.agents._offers import OfferChooser, described, read_offer, shared
from bayesarms.agents._summary import Summary, summarise
from bayesarms.core import (
    NO_ARMS,
    Contexts,
    Feedback,
    Guard,
    NoContexts,
    Policy,
    Request,
    Undo,
    checks,
    declared_method,
)
from bayesarms.core.types import ALL, Floats, Floor, Ints, Seed, Token
from bayesarms.inputs import Offer, as_column, in_range, labels, read_available, read_offsets
from bayesarms.learners import Snapshot
from bayesarms.models import Model, Positions, SharedModel, Source

MOST_ROWS = 100_000_000
SHORTLIST = 100
ONE_ROW = NoContexts(1)


class _ThisThread(threading.local):
    latest: Pull | None = None


class Engine(Generic[Token]):
    """What agents, serving, simulation and evaluation all work through. Callers hold `lock`.

    An argument `X` is the user's contexts, or without `contextual` a number of rows.
    """

    floor: Floor
    positions = Positions()
    had_offsets = False
    seeded: bool
    _rng: np.random.Generator
    _forks: int

    def __init__(self, model: Model, contextual: bool, policy: Policy) -> None:
        self.model, self.contextual, self.policy = model, contextual, policy
        self.floor, self.thread = 0.0, _ThisThread()

    @property
    def lock(self) -> Any:
        return self.model.guard.lock

    @property
    def rng(self) -> np.random.Generator:
        if self._forks != Guard.forks:
            self._forks = Guard.forks
            if not self.seeded:
                self._rng = np.random.default_rng()
        return self._rng

    def seed(self, seed: Seed) -> None:
        self._rng = checks.generator("random_seed", seed)
        self.seeded, self._forks = seed is not None, Guard.forks

    def least_offered(self, added: int = 0) -> int:
        """For how many arms a floor needs room. Of a catalogue, a request may offer just some."""
        arms = len(self.model.arms) + added
        return min(arms, SHORTLIST) if isinstance(self.model, SharedModel) else arms

    def check_floor(self, floor: Floor, added: int = 0) -> None:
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
        contexts, offer = self.read(X), None
        if candidates is not None or offset is not None:
            by_row = {"candidates": candidates} if getattr(candidates, "ndim", 0) == 1 else {}
            by_row |= {"offset": offset} if getattr(offset, "ndim", 0) == 2 else {}
            labels.check_aligned(X=X, **by_row)
            offer = read_offer(self.model, candidates, contexts.rows)
            if offset is not None:
                offer = read_offsets(offset, offer, contexts.rows, candidates)
            offer.listed = candidates is not None
        if available is None:
            if candidates is None and (arms := len(self.model.arms)) > SHORTLIST:
                self._warn_if_all_floor(arms)
            return Request(contexts, ALL, top_k, offer)
        if candidates is not None:
            raise ValueError("Pass candidates or available, not both: leave out what is not there")
        if getattr(available, "ndim", 1) == 2:
            labels.check_aligned(X=X, available=available)
        allowed = read_available(self.model.roster, available, contexts.rows)
        return Request(contexts, allowed, top_k, offer)

    def chooser(self, request: Request, rng: np.random.Generator) -> Chooser:
        if request.offer is None:
            return Chooser(self.policy, self.model, self.floor, rng, request)
        return OfferChooser(self.policy, shared(self.model), self.floor, rng, request)

    def pull(self, request: Request) -> Pull:
        """Choose, and remember the choice for this thread's next `update`."""
        chooser = self.chooser(request, self.rng)
        slates, probabilities = choose_to_learn(chooser)
        self.bind(request.contexts, request.offer)
        ranked = request.top_k is not None
        pull = Pull(chooser.roster, slates, ranked, probabilities, request.offer)
        self.thread.latest = pull
        return pull

    def decide(self, request: Request) -> list[Decision[Token]]:
        chooser = self.chooser(request, self.rng)
        slates, probabilities = chooser.decide()
        result = decisions(chooser.roster, slates, probabilities, request.contexts)
        if request.offer is not None and result:
            result = described(result, shared(self.model), request, slates)
        self.bind(request.contexts, request.offer)
        return result

    def summarise(self, X: Any, level: float) -> Summary[Token]:
        if not self.model.arms and isinstance(self.model, SharedModel):
            raise ValueError(
                "There is no arm available to summarise. For candidates, see action_probabilities"
            )
        level, contexts = checks.level("level", level), self.request(X).contexts
        if contexts.rows != 1:
            raise ValueError(f"X must be one row, got {contexts.rows}")
        return summarise(self.model, contexts, level, self.positions.widen(self.model))

    def learn(self, feedback: Feedback, from_log: bool = False) -> None:
        """Learn all of it or, if anything is refused or interrupted, none."""
        if feedback.contexts.rows:
            positions = self.positions
            if positions.setting:
                positions, discounted = positions.learn(self.model, feedback)
                if from_log:
                    positions.check_log(feedback)
                feedback = discounted
            learn(self.policy, self.model, feedback, self._probabilities_now)
            self.positions = positions
            self.bind(feedback.contexts, feedback.offer)

    def bind(self, contexts: Contexts, offer: Offer | None = None) -> None:
        """Hold later contexts, and candidates, to the columns of these."""
        if self.contextual and contexts.rows:
            self.model.bind(contexts)
            if offer is not None:
                shared(self.model).bind_items(offer.lists[0])
                self.had_offsets |= offer.offsets is not None

    def fresh(self) -> "Engine[Token]":
        engine: Engine[Token] = Engine(self.model.fresh(), self.contextual, deepcopy(self.policy))
        engine.seed(self.rng.spawn(1)[0])
        engine.floor, engine.seeded = self.floor, self.seeded
        engine.positions = Positions(self.positions.setting)
        return engine

    def _warn_if_all_floor(self, arms: int) -> None:
        if not isinstance(self.floor, Mapping) and self.floor * arms > 1 + 1e-12:
            warnings.warn(
                f"min_probability={self.floor} for each of {arms} arms adds up to more than 1, so "
                "every choice is random. Lower it, or pass candidates",
                stacklevel=5,
            )

    def _probabilities_now(self, feedback: Feedback) -> Floats:
        """For a log. A probability may be an estimate, so each arm gets one at each context."""
        contexts, arms, offer = feedback.contexts, feedback.arms, feedback.offer
        cells = arms + (0 if contexts.constant else feedback.rows * (arms.max() + 1))
        _, first, inverse = np.unique(cells, return_index=True, return_inverse=True)
        chooser = self.chooser(Request(contexts, offer=offer).take(first), np.random.default_rng(0))
        return chooser.probabilities_of(arms[first])[inverse]

    def _state(self) -> dict[str, Any]:
        return {**vars(self), "thread": self.thread.latest}

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = memo[id(self)] = object.__new__(type(self))
        with self.lock:
            twin.__setstate__(deepcopy(self._state(), memo))
        return twin

    def __getstate__(self) -> dict[str, Any]:
        """Pickle reads this after the lock is released, so it gets copies made under the lock."""
        with self.lock:
            snapshot = Snapshot(self.model.learners())
            return {**self._state(), "model": copy(self.model), "snapshot": snapshot}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, thread=_ThisThread(), _forks=-1)  # as if forked
        self.thread.latest = state["thread"]
        if snapshot := vars(self).pop("snapshot", None):
            snapshot.restore()


def choose_to_learn(chooser: Chooser) -> tuple[Ints, Floats | None]:
    """Slates, with their probabilities if the policy will weight their outcomes by them."""
    if hasattr(chooser.policy, "importance_weights"):
        return chooser.decide()
    return chooser.choose(), None


def learn(
    policy: Policy,
    source: Source,
    feedback: Feedback,
    find_probabilities: Callable[[Feedback], Floats] | None = None,
) -> None:
    """The one route to learning. The last argument serves feedback that has no probabilities."""
    importance, undo = None, Undo()
    if hasattr(policy, "importance_weights") and (
        weigh := declared_method(policy, "importance_weights")
    ):
        probabilities = feedback.probabilities
        if probabilities is None and find_probabilities:
            probabilities = find_probabilities(feedback)
        weights = as_column("importance_weights", weigh(probabilities))
        checks.same_length(len(feedback.arms), "y", importance_weights=len(weights))
        importance = in_range("importance_weights", weights, 0)
    try:
        source.learn(undo, feedback, importance)
    except BaseException:
        undo.roll_back()
        raise
