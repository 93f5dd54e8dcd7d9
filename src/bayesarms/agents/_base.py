"""What the three agents share: their arms, and the calls that are alike in all."""

from collections import ChainMap
from collections.abc import Hashable
from copy import deepcopy
from dataclasses import replace
from functools import singledispatch
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar, cast

import numpy as np

from bayesarms.agents._arms import Removed, as_arm, resumed, set_aside
from bayesarms.agents._decision import Decision
from bayesarms.agents._engine import Engine
from bayesarms.agents._settings import WithSettings
from bayesarms.agents._updates import add_costs, learn_in_periods
from bayesarms.agents.budget import Budget
from bayesarms.core import Arm, CandidateSet, Policy, Pull, Undo, checks
from bayesarms.core.types import Floats, Floor, Numbers, Outcomes, Seed, SlotChances, Token
from bayesarms.inputs import (
    periods,
    read_contexts,
    read_list,
    read_offsets,
    read_periods,
    slate_outcomes,
)
from bayesarms.models import Model, read_positions
from bayesarms.models.time import Change
from bayesarms.policies import ThompsonSampling

AnyAgent = TypeVar("AnyAgent", bound="BaseAgent[Any]")


class BaseAgent(WithSettings[Token]):
    """The public face of an engine. Every call takes the engine's lock."""

    kind: ClassVar[str]
    """The name of the built-in agent that this is, or is a subclass of."""

    def __init__(
        self,
        model: Model,
        contextual: bool,
        policy: Policy | None,
        seed: Seed,
        min_probability: Floor | None,
        positions: SlotChances | None,
        adapt: bool,
        budget: Budget | None,
    ) -> None:
        if model.needs_arms and not model.arms:
            raise ValueError("arms must hold at least one Arm")
        self._engine = Engine(model, contextual, ThompsonSampling())
        self._engine.positions = read_positions(positions)
        self._engine.positions.check_learners(arm.learner for arm in model.arms.values())
        self._configure(
            policy=policy,
            random_seed=seed,
            min_probability=min_probability,
            adapt=adapt,
            budget=budget,
        )

    @property
    def arms(self) -> tuple[Arm[Token], ...]:
        """The arms, in the order that masks and probabilities use."""
        with self._engine.lock:
            return tuple(self._engine.model.arms.values())

    @property
    def arm_to_update(self) -> Arm[Token] | None:
        """The arm of this thread's or task's latest pull or selection, if that was just one."""
        latest = self._engine.credit.latest()
        if latest is None or latest.slates.size != 1:
            return None
        return cast(Arm[Token], latest.candidates.arm_array[latest.slates.item()])

    @property
    def positions_(self) -> Floats | None:
        """Each slot's chance of being seen, or None unless those are given or learned.

        Learned chances are relative to the first slot's, and reach the last slot seen so far.
        """
        return (
            None if self.positions in (None, "cascade") else self._engine.positions.chances.copy()
        )

    @property
    def changes_(self) -> tuple[Change, ...]:
        """What it has found of those, oldest first."""
        return self._engine.model.timeline.watch.changes

    @property
    def budget_(self) -> Any:
        """A `BudgetStatus` with what is `spent` and `remaining` and the `price`, or None."""
        with self._engine.lock:
            return self._engine.account and self._engine.account.status

    def arm(self, token: Token) -> Arm[Token]:
        """Look up an arm.

        Args:
            token: Its token.

        Returns:
            The arm, whose learner is a live view of what it has learned.

        Raises:
            KeyError: If there is no such arm. The error is a `ValueError` too.
        """
        return self._engine.model.arm(token)

    def add_arm(self, arm: Arm[Token] | Token) -> None:
        """Add an arm, with whatever its learner already knows.

        Args:
            arm: The arm, or its token. If it has no learner, it resumes the removed arm with that
                token, or else gets a new learner like the other arms'.

        Raises:
            ValueError: If its token or its learner is in use, its prior or evidence does not fit
                the agent's features, or `min_probability` leaves no room for it.
        """
        self._add_arm(arm, None)

    def remove_arm(self, token: Token) -> None:
        """Remove an arm. It keeps its evidence, and `add_arm(token)` resumes it.

        Args:
            token: Its token.

        Raises:
            KeyError: If there is no such arm.
        """
        with self._engine.lock:
            arm = self.arm(token)
            self._engine.model.remove(token)
            set_aside(self._engine.removed, arm)

    def select_for_update(self, token: Token) -> Self:
        """Make an arm the one that this thread's or task's next `update` credits.

        Args:
            token: Its token.

        Returns:
            This agent, so that `update` can follow.

        Raises:
            KeyError: If there is no such arm.
        """
        with self._engine.lock:
            token, arms = self.arm(token).action_token, self._engine.model.candidates
            self._engine.credit.remember(
                Pull(arms, arms.single_slates[arms.index[token]], selected=True)
            )
        return self

    def reward(
        self,
        decision: Decision[Token],
        y: Outcomes,
        *,
        period: Hashable = None,
        cost: Numbers | None = None,
    ) -> None:
        """Learn a decision's outcome, at any time and from any thread.

        Args:
            decision: One of those that `decide` returned.
            y: Its outcome. A slate takes one per slot, in its order or in a dict by token.
            period: A label for when the decision was made, if you give `update` such labels.
            cost: What it cost, if the budget learns costs. A slate takes one for each slot.

        Raises:
            ValueError: If an outcome is refused, or an arm with a learner of its own has been
                removed. Nothing is learned.
        """
        if not isinstance(decision, Decision):
            raise TypeError(f"decision must be one Decision from decide(), got {decision!r:.80}")
        engine, tokens, features = self._engine, list(decision.tokens), decision.features
        rows = np.zeros(len(tokens), dtype=np.intp)
        if isinstance(features, dict):
            shown = read_list({token: features[token] for token in tokens}, ())
        else:
            shown = CandidateSet(tokens).replace(own=features is None)
        with engine.lock:
            outcomes = slate_outcomes(
                y, tokens, ChainMap[Any, Any](engine.model.arms, dict.fromkeys(tokens))
            )
            contexts = engine.read(decision.context if engine.contextual else 1).take(rows)
            if not (features is None or isinstance(features, dict)):
                contexts.transformed = read_contexts(features, None, numeric=False)
            feedback = engine.feedback(contexts, shown, outcomes)
            feedback.probabilities, feedback.slots = np.array(decision.probabilities), feedback.rows
            if decision.offsets is not None:
                feedback.offsets = read_offsets(list(decision.offsets), shown, 1)[0]
            if period is not None:
                feedback.periods, _ = read_periods(period, replace(feedback, rows=rows))
                feedback.named_periods = True
            elif decision.period is not None:
                feedback.periods = np.full(len(tokens), decision.period)
            by_slot = cost if cost is None else slate_outcomes(cost, tokens, dict.fromkeys(tokens))
            add_costs(engine, feedback, by_slot, {})
            learn_in_periods(engine, feedback, period, from_log=False)

    def decay(self, *, decay_rate: float, steps: float = 1) -> None:
        """Multiply all evidence by `decay_rate ** steps`. The prior stays.

        Args:
            decay_rate: The share of the evidence that one step keeps, from 0 to 1.
            steps: How many steps have passed. It need not be whole.

        Raises:
            TypeError: If a learner has no `decay`. Nothing is then forgotten.
        """
        factor = checks.decay_factor(decay_rate, steps)
        with self._engine.lock, Undo() as undo:
            self._engine.model.decay(undo, factor)
            if (account := self._engine.account) and account.costs:
                account.costs.decay(undo, factor)
            self._engine.positions = self._engine.positions.decayed(factor)
            removed = self._engine.removed.items()
            self._engine.removed = {t: Removed(arm, old * factor) for t, (arm, old) in removed}

    def fresh(self) -> Self:
        """Make a worker whose evidence can be merged back later.

        Returns:
            An agent with the same arms, priors and policy, no evidence, and a stream of its own.

        Raises:
            TypeError: If a learner has no `decay` to forget its evidence with.
        """
        agent = object.__new__(type(self))
        with self._engine.lock:
            vars(agent).update(vars(self), _engine=self._engine.fresh())
        return agent

    def merge(self, other: Self) -> None:
        """Add another agent's evidence, arm by arm. Its priors are not added.

        Args:
            other: An agent of the same kind, as from `fresh`. It stays as it is.

        Raises:
            TypeError: If it is another kind of agent, or a learner has no `merge`.
            ValueError: If its arms, learners, features or `positions` differ. Nothing is added.
        """
        if not isinstance(other, BaseAgent) or other.kind != self.kind:
            raise TypeError(f"other must be a {type(self).__name__}, got {type(other).__name__}")
        mine, theirs = self._engine, other._engine
        if theirs.lock is mine.lock:
            raise ValueError("These agents share learners, so evidence would be counted twice")
        first, second = sorted((mine.lock, theirs.lock), key=id)
        with first, second, Undo() as undo:
            positions = mine.positions.merged(theirs.positions)
            resolution = periods.agreed(mine.period_resolution, theirs.period_resolution)
            mine.model.merge(undo, theirs.model)
            if mine.account and theirs.account:
                mine.account.merge(undo, theirs.account)
            mine.add_digests(theirs.digests)
            mine.period_resolution = resolution
            mine.positions, mine.uses_offsets = positions, mine.uses_offsets or theirs.uses_offsets

    def save(self, path: str | PathLike[str]) -> None:
        """Write the agent to a file, atomically and without pickle. `bayesarms.load` reads it.

        Args:
            path: The file. Its folder must exist.

        Raises:
            TypeError: If a token, or the state of your own learner or policy, is not plain data.
        """
        write_agent(self, Path(path))

    def __sklearn_clone__(self) -> Self:
        return self.fresh()

    def _add_arm(self, given: Arm[Token] | Token, features: Any) -> None:
        engine, arm = self._engine, as_arm(given)
        with engine.lock:
            if arm.learner is None and (removed := engine.removed.get(arm.action_token)):
                arm = resumed(arm, removed)
            if not (isinstance(given, Arm) or arm.reward_function or arm.learner):
                arm = engine.model.new_arm(arm.action_token)
            engine.check_floor(engine.floor, added=1)
            engine.positions.check_learners([arm.learner])
            engine.model.add(arm, features)
            engine.removed.pop(arm.action_token, None)

    def _pull(self, X: Any, top_k: int | None, *choices: Any) -> list[Any]:
        """`choices` are `available` and, with contexts, `candidates` and `offset`."""
        engine = self._engine
        with engine.model.guard.lock:
            pull = engine.pull(engine.request(X, top_k, *choices))
        return pull.tokens()

    def _decide(self, X: Any, top_k: int | None, *choices: Any) -> list[Decision[Token]]:
        with self._engine.lock:
            return self._engine.decide(self._engine.request(X, top_k, *choices))

    def _probabilities(self, X: Any, top_k: int | None, *choices: Any) -> Floats:
        with self._engine.lock:
            request = self._engine.request(X, top_k, *choices)
            result = self._engine.chooser(request, np.random.default_rng(0)).probabilities()
        return result[:, 0] if top_k is None else result

    def __copy__(self) -> Self:
        """A copy that shared its learners would not be one, so it is always deep."""
        return deepcopy(self)

    def __repr__(self) -> str:
        tokens = [repr(arm.action_token) for arm in self.arms]
        arms = f"[{', '.join(tokens)}]" if len(tokens) <= 8 else f"<{len(tokens):,} arms>"
        floor = f", min_probability={self.min_probability}" if self._engine.floor else ""
        positions = f", positions={self.positions!r}" if self.positions else ""
        return f"{type(self).__name__}(arms={arms}, policy={self.policy!r}{floor}{positions})"


def engine_of(agent: BaseAgent[Token]) -> Engine[Token]:
    return agent._engine


def twin_of(agent: AnyAgent) -> AnyAgent:
    """An agent over the same arms and learners, whose policy and floor stay as they are now."""
    engine, twin = agent._engine, object.__new__(type(agent))
    vars(twin).update(vars(agent), _engine=Engine(engine.model, engine.contextual, engine.policy))
    twin.rng, own = None, twin._engine
    own.even_share, own.account = engine.even_share, engine.account
    own.floor, own.positions, own.uses_offsets = engine.floor, engine.positions, engine.uses_offsets
    return twin


def with_model(kind: type[AnyAgent], model: Model, contextual: bool, policy: Policy) -> AnyAgent:
    """An agent around a model that is ready, such as a stored one."""
    agent = object.__new__(kind)
    BaseAgent.__init__(
        agent, model, contextual, policy, None, 0.0, None, model.timeline.adapt, None
    )
    return agent


@singledispatch
def write_agent(agent: object, path: Path) -> None:
    """What `save` calls. The storage package, which stands above this one, registers it."""
    raise NotImplementedError
